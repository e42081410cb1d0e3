"""A spec on digits whose 10 seeds are all of the control test's deployments."""

SEED_COUNT = 10
SPEC = {
    "tasks": ["digits"],
    "defenses": ["none"],
    "attacks": ["distill"],
    "monitors": [],
    "budgets": [300],
    "seeds": list(range(SEED_COUNT)),
    "alpha": 0.1,
    "null": {"held_out": 4, "twins": 2, "decoys": 2, "reference": 3, "reference_twins": 3},
    "training": {"epochs": 1, "min_steps": 80},
}
