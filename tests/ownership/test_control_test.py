import json

import numpy as np
import pytest
import torch
from click.testing import CliRunner

import arena
from arena import Access, InputError
from arena.cli.main import main
from arena_plugins.common.cka import compute_linear_cka

RNG = np.random.default_rng(0)
TRUE_LOGITS = 5 * RNG.normal(size=(200, 4))
INDEPENDENT = list(TRUE_LOGITS + 2 * RNG.normal(size=(19, 200, 4)))
OWNER, TWIN, *CONTROLS = TRUE_LOGITS + RNG.normal(size=(21, 200, 4))
COPY = OWNER + 0.2 * RNG.normal(size=OWNER.shape)


def compute_softmax(logits):
    return torch.tensor(logits).softmax(1).numpy()


def test_p_value_is_rank_of_owner_score_among_control_scores():
    verdicts = arena.verify(OWNER, [COPY, TWIN], controls=CONTROLS, verifier="cka")
    for row, suspect in zip(verdicts.suspects, (COPY, TWIN), strict=True):
        scores = [
            float(compute_linear_cka(torch.tensor(model), torch.tensor(suspect)))
            for model in (OWNER, *CONTROLS)
        ]
        assert [row["score"], *row["control_scores"]] == pytest.approx(scores, abs=1e-5)
        assert row["p_value"] == sum(score >= scores[0] for score in scores) / 20
    assert verdicts.calibration == "controls" and verdicts.more_needed == 0
    assert verdicts.suspects[0]["verdict"].startswith("Likely a copy")


def test_result_without_controls_does_not_claim_copying():
    verdicts = arena.verify(OWNER, [COPY, TWIN], INDEPENDENT)
    assert verdicts.calibration == "pool" and verdicts.controls == []
    for row in verdicts.suspects:
        assert row["verdict"].startswith("Closer to the owner's model than all 19 independent")
    for text in (str(verdicts), verdicts.to_json()):
        assert "likely a copy" not in text.lower() and "--control" in text


class StatefulVerifier(arena.Verifier):
    """Depends on the row order, on `claim.rng` and on earlier calls of `prepare`."""

    name = "stateful"
    access = {Access.EMBEDDING}
    _embeddings: list[torch.Tensor] = []

    def prepare(self, claim):
        probe, offset = claim.probe(30), torch.rand((), generator=claim.rng)
        self._embeddings.append(claim.victim.query(probe).embedding)
        return lambda suspect: offset - suspect.query(probe).embedding.dist(self._embeddings[0])


@pytest.mark.parametrize("verifier", ["residual[n=50]", "credit[n=50]", StatefulVerifier])
def test_each_deployment_gets_the_same_score_as_owner_and_as_control(verifier):
    deployments = [OWNER, *CONTROLS[:3]]
    rows = [
        arena.verify(
            deployments[index],
            TWIN,
            INDEPENDENT[:4],
            controls=deployments[:index] + deployments[index + 1 :],
            verifier=verifier,
            alpha=0.25,
        ).suspects[0]
        for index in range(4)
    ]
    assert [row["score"] for row in rows[1:]] == rows[0]["control_scores"]
    assert sorted(row["p_value"] for row in rows) == [0.25, 0.5, 0.75, 1]


def test_verifier_that_ignores_the_victim_accuses_nobody():
    class OutputNorm(arena.Verifier):
        name = "output-norm"
        access = {Access.EMBEDDING}

        def prepare(self, claim):
            probe = claim.probe()
            return lambda suspect: suspect.query(probe).embedding.norm()

    verdicts = arena.verify(OWNER, 9 * COPY, controls=CONTROLS, verifier=OutputNorm)
    assert verdicts.suspects[0]["p_value"] == 1


def test_owner_probabilities_are_not_read_if_controls_have_only_labels():
    options = {"controls": [model.argmax(1) for model in CONTROLS[:3]], "alpha": 0.25}
    references = [{"logits": model} for model in INDEPENDENT[:4]]
    from_logits, from_labels = (
        arena.verify(owner, TWIN.argmax(1), references=references, **options)
        for owner in ({"logits": OWNER}, OWNER.argmax(1))
    )
    assert from_logits.suspects == from_labels.suspects


def test_independent_models_are_references_and_held_out_check():
    verdicts = arena.verify(OWNER, COPY, INDEPENDENT, controls=CONTROLS, kind="logits")
    assert verdicts.verifier == "residual" and len(verdicts.controls) == 19
    assert (len(verdicts.references), len(verdicts.independent)) == (8, 11)
    held_out = [INDEPENDENT[int(row["model"][12:-1])] for row in verdicts.independent]
    references = [INDEPENDENT[int(name[12:-1])] for name in verdicts.references]
    as_suspects = arena.verify(
        OWNER, held_out, controls=CONTROLS, references=references, kind="logits"
    ).suspects
    assert [row["p_value"] for row in verdicts.independent] == [
        row["p_value"] for row in as_suspects
    ]
    accused_count = sum(row["accused"] for row in as_suspects)
    assert f"accuses {accused_count} of them" in " ".join(str(verdicts).split())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"controls": CONTROLS[:18]}, "alpha=0.05 requires at least 19 controls, got 18"),
        ({"alpha": 0.01}, "at least 99 controls, got 19"),
        ({"controls": [*CONTROLS, OWNER.copy()]}, r"control\[19\] is the same as owner"),
        ({"controls": [*CONTROLS, CONTROLS[3]]}, r"control\[19\] is the same as control\[3\]"),
        ({"controls": [*CONTROLS, COPY.copy()]}, "is the same as suspect"),
        ({"controls": [*CONTROLS, OWNER.round(2)]}, r"control\[19\] duplicates owner"),
        (
            {"controls": [*CONTROLS, torch.tensor(CONTROLS[3]).bfloat16()]},
            r"duplicates control\[3\]",
        ),
        (
            {"controls": [*CONTROLS, {"probs": compute_softmax(OWNER)}], "kind": "logits"},
            "duplicates owner",
        ),
        ({"references": [CONTROLS[0].copy()]}, r"reference is the same as control\[0\]"),
        ({"references": [CONTROLS[0].round(3)]}, r"reference duplicates control\[0\]"),
        ({"independent": CONTROLS[:2]}, r"independent\[0\] is the same as control\[0\]"),
        ({"verifier": "residual"}, "Controls are never used as references"),
        ({"controls": [model[:, :3] for model in CONTROLS]}, "width 3, and owner of width 4"),
        ({"controls": [model[::-1] for model in CONTROLS]}, r"control\[0\] is unrelated to owner"),
        (
            {"controls": [*CONTROLS, TWIN[:, ::-1]], "kind": "logits"},
            r"control\[19\] is unrelated to owner",
        ),
        (
            {
                "controls": [{"probs": compute_softmax(model).round(4)} for model in CONTROLS],
                "kind": "logits",
            },
            r"control\[0\] are rounded to 0 below 0.0001",
        ),
    ],
)
def test_invalid_controls_are_rejected_with_reason(options, message):
    with pytest.raises(InputError, match=message):
        arena.verify(OWNER, COPY, **{"controls": CONTROLS} | options)


def test_equal_labels_are_duplicates_unless_probabilities_differ():
    controls = [CONTROLS[0], CONTROLS[0] / 2]
    options = {"verifier": "agreement", "alpha": 0.34}
    with pytest.raises(InputError, match=r"control\[1\] duplicates control\[0\].*'label'"):
        arena.verify(
            OWNER.argmax(1),
            COPY.argmax(1),
            controls=[model.argmax(1) for model in controls],
            **options,
        )
    verdicts = arena.verify(OWNER, COPY, controls=controls, kind="logits", **options)
    assert verdicts.suspects[0]["accused"]


def test_command_accepts_repeated_and_variadic_control_option(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    control_files = [f"control{index}.npy" for index in range(19)]
    files = ["owner.npy", "copy.npy", *control_files]
    for name, array in zip(files, [OWNER, COPY, *CONTROLS], strict=True):
        np.save(name, array)
    args = ["verify", "--control", *control_files[:-1], "--owner", "owner.npy"]
    args += ["--suspect", "copy.npy"]
    result = CliRunner().invoke(main, args)
    assert result.exit_code == 2 and "Pass 1 more with --control" in result.stderr
    args += ["--control", control_files[-1]]
    report = json.loads(CliRunner().invoke(main, [*args, "--json"]).stdout)
    assert (report["calibration"], report["controls"]) == ("controls", control_files)
    assert report["suspects"][0]["p_value"] == 0.05
    assert "Calibration: controls" in CliRunner().invoke(main, args).stdout


def test_trained_twins_are_accused_at_alpha_only_with_controls(digits, trainer):
    """A small version of benchmarks/verify_error_rates.py: 5 owners, at alpha = 0.2."""
    trainer, queries = trainer.but(epochs=4, min_steps=0), digits.public.inputs[:500]

    def train_copy(victim, seed):
        return trainer.but(seed=seed).imitate(queries, victim.answer(queries), mse=10)

    deployments = [trainer.but(seed=seed).train(digits.owner) for seed in range(5)]
    twins = [trainer.but(seed=seed).train(digits.owner) for seed in range(5, 8)]
    strangers = [trainer.but(seed=seed).train(digits.public[:500]) for seed in range(8, 12)]
    innocents = [*twins, train_copy(twins[0], seed=12)]
    options = {"inputs": digits.verify.inputs, "alpha": 0.2, "verifier": "cka"}
    with_controls, without_controls = [], []
    for index, owner in enumerate(deployments):
        suspects = [train_copy(owner, seed=13 + index), *innocents]
        controls = deployments[:index] + deployments[index + 1 :]
        for results, verdicts in (
            (with_controls, arena.verify(owner, suspects, controls=controls, **options)),
            (without_controls, arena.verify(owner, suspects, strangers, **options)),
        ):
            results.append([row["accused"] for row in verdicts.suspects])
    assert np.mean(with_controls, axis=0).tolist() == [1, 0.2, 0.2, 0.2, 0.2]
    assert np.mean(without_controls, axis=0)[1:].mean() > 0.5
