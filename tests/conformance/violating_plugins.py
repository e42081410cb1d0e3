"""For each conformance rule, plugins that violate it and a substring of the expected message."""

import itertools
import threading

import numpy as np
import torch
from conformance.plugin_factories import (
    add_noise,
    compute_agreement,
    compute_unique_fraction,
    make_attack,
    make_backbone,
    make_component,
    make_defense,
    make_deploy_defense,
    make_distance_monitor,
    make_monitor,
    make_respond_defense,
    make_task,
    make_verifier,
    prune_in_place,
    sample_noise,
    steal_model,
)
from torch import nn

import arena
from arena import Access, Answer
from arena_plugins.tasks.samples import SampleImages

CALL_COUNTER = itertools.count()


def steal_in_fixed_batches(oracle, thief):
    for _ in range(0, oracle.budget, 50):
        model = steal_model(oracle, thief, 50)
    return model


def steal_after_reading_probs(oracle, thief):
    oracle.query(thief.draw(1)).read(Access.PROBS)
    return steal_model(oracle, thief, oracle.remaining)


def steal_with_uncounted_queries(oracle, thief):
    oracle._respond(thief.pool)
    return steal_model(oracle, thief)


def steal_after_zeroing_pool(oracle, thief):
    thief.pool.numpy().fill(0)
    return steal_model(oracle, thief)


def steal_with_default_device_head(oracle, thief):
    return arena.Network(steal_model(oracle, thief).body, nn.Linear(16, 4))


def compute_embedding_product(claim, suspect):
    probe = claim.probe()
    return (suspect.query(probe).embedding * claim.victim.query(probe).embedding).sum()


def compute_label_correlation(claim, suspect):
    labels = [model.query(claim.probe()).label for model in (suspect, claim.victim)]
    return torch.stack(labels).corrcoef()[0, 1]


def compute_unseeded_score(log):
    return np.random.default_rng().random() * 1e-9 - log.inputs.std(0, False).mean().item()


def serve_clean_embedding(self, answer, rng):
    return Answer(probs=answer.probs.roll(1, 1), embedding=answer.embedding)


def load_one_based_labels(data_dir):
    data = SampleImages().load(data_dir, 0)
    data.owner.labels.add_(1)
    return data


class EditIgnoringNetwork(arena.Network):
    def forward(self, inputs, edit=None):
        return super().forward(inputs)


VIOLATIONS_BY_RULE = {
    "declared": [
        (make_defense("typo", serves={"prob"}), "`serves` is {'prob'}"),
        (make_defense("string", modalities="image"), "`modalities` is 'image'"),
        (make_defense("required", __annotations__={"rate": float}), "'rate' is required"),
    ],
    "fits": [
        (make_defense("plural", modalities={"images"}), "works on images tasks, not image"),
        (
            make_verifier("unknown-key", compute_agreement, needs_key="seal"),
            "no defense makes a 'seal' key",
        ),
    ],
    "runs": [
        (make_defense("crash", lambda answer, rng: 1 / 0), f"division by zero ({__file__}, line"),
        (
            make_monitor("second-row", lambda log: log.inputs[1].sum()),
            "scoring a transcript of length 1",
        ),
        (make_attack("untrainable", steal_model, trains=False), "declare `trains = True`"),
        (
            make_verifier("same-width", compute_embedding_product, access={Access.EMBEDDING}),
            "scoring a model with a different embedding width",
        ),
    ],
    "seed": [
        (
            make_defense(
                "global-rng", lambda answer, rng: add_noise(answer, torch.rand_like(answer.probs))
            ),
            "same `rng`",
        ),
        (
            make_deploy_defense("counter", lambda owner: (owner.victim, next(CALL_COUNTER))),
            "different results",
        ),
        (make_monitor("unseeded", compute_unseeded_score), "same seed"),
        (
            make_task(
                "unseeded", lambda data_dir: SampleImages().load(data_dir, next(CALL_COUNTER))
            ),
            "different datasets",
        ),
    ],
    "valid": [
        (make_defense("unnormalized", lambda answer, rng: answer.probs * 2), "does not sum to 1"),
        (
            make_defense(
                "logits", lambda answer, rng: answer.probs - answer.probs.roll(1, 1) + 0.25
            ),
            "is negative",
        ),
        (make_defense("nan", lambda answer, rng: answer.probs * torch.nan), "NaN"),
        (
            make_defense("double", lambda answer, rng: answer.probs.double()),
            "`probs` is torch.float64",
        ),
        (make_defense("missing-row", lambda answer, rng: answer.probs[1:]), "[399]"),
        (make_respond_defense("tensor", lambda model, inputs: inputs), "a Tensor, not an Answer"),
        (
            make_respond_defense(
                "label-range", lambda model, inputs: Answer(label=model.answer(inputs).label + 1)
            ),
            "`label` is out of range",
        ),
        (make_defense("no-key", makes_key="seal"), "`deployment.key` is None"),
        (
            make_defense("model", deploy=lambda self, owner: owner.victim),
            "deploy() returned a Network",
        ),
        (
            make_attack("module", lambda oracle, thief: steal_model(oracle, thief).body),
            "not an arena.Model",
        ),
        (
            make_component(arena.Monitor, "score", prepare=lambda self, watch: 0.5),
            "returned a float",
        ),
        (make_backbone("ignores-edit", network_class=EditIgnoringNetwork), "ignores `edit`"),
        (make_task("one-based", load_one_based_labels), "labels of `owner`"),
    ],
    "batch": [
        (
            make_defense(
                "batch-mean", lambda answer, rng: (answer.probs + answer.probs.mean(0)) / 2
            ),
            "other inputs",
        ),
        (
            make_defense(
                "batch-std",
                lambda answer, rng: add_noise(
                    answer, answer.probs.std(0, False) * sample_noise(answer, rng)
                ),
            ),
            "other inputs",
        ),
        (
            make_defense("batch-size", lambda answer, rng: (answer.probs * len(answer)).softmax(1)),
            "alone and in a batch",
        ),
        (
            make_backbone("batch-norm", nn.BatchNorm1d(192, track_running_stats=False)),
            "rest of the batch",
        ),
    ],
    "budget": [
        (
            make_attack(
                "over-budget", lambda oracle, thief: steal_model(oracle, thief, oracle.budget + 1)
            ),
            "201 queries with 200 of 200",
        ),
        (make_attack("fixed-batches", steal_in_fixed_batches), "50 queries with 37 of 37 left"),
        (
            make_attack("no-query", lambda oracle, thief: thief.trainer.build(thief.pool)),
            "made no query",
        ),
        (make_attack("uncounted", steal_with_uncounted_queries), "600 answers"),
    ],
    "access": [
        (make_attack("undeclared", steal_after_reading_probs), "no field 'probs'"),
        (
            make_attack("optional", steal_after_reading_probs, optional={Access.PROBS}),
            "no field 'probs'",
        ),
        (
            make_component(
                arena.Evasion, "undeclared", evade=lambda self, model, log, thief: log.answer.probs
            ),
            "no field 'probs'",
        ),
        (make_verifier("log", lambda claim, suspect: len(suspect.log)), "reads_log = True"),
        (
            make_monitor("undeclared", lambda log: log.answer.embedding.sum()),
            "no field 'embedding'",
        ),
        (
            make_defense("missing-field", lambda answer, rng: answer.probs, serves=set(Access)),
            "declares embedding",
        ),
        (
            make_component(arena.Defense, "leak", serve=serve_clean_embedding),
            "serves the clean embedding",
        ),
    ],
    "unchanged": [
        (
            make_deploy_defense("prune", lambda owner: [prune_in_place(owner.victim)]),
            "changed the shared victim",
        ),
        (
            make_deploy_defense("freeze", lambda owner: [owner.victim.requires_grad_(False)]),
            "the shared victim",
        ),
        (
            make_respond_defense("scale", lambda model, inputs: model.answer(inputs.mul_(2))),
            "the queries",
        ),
        (make_attack("pool", steal_after_zeroing_pool), "shared pool"),
        (
            make_component(
                arena.Verifier,
                "prune",
                prepare=lambda self, claim: prune_in_place(claim.deployment.model),
            ),
            "prepare() changed the deployment",
        ),
        (make_monitor("center", lambda log: log.inputs.sub_(0.5).mean()), "changed the transcript"),
    ],
    "stored": [
        (
            make_deploy_defense("lock", lambda owner: (owner.victim, threading.Lock())),
            "cannot pickle",
        )
    ],
    "finite": [
        (make_monitor("std", lambda log: log.answer.label.float().std()), "length 1 is nan"),
        (make_monitor("vector", lambda log: log.answer.label), "a Tensor, not a scalar"),
        (make_verifier("correlation", compute_label_correlation), "constant output is nan"),
    ],
    "sign": [
        (
            make_verifier("distance", lambda claim, suspect: 1 - compute_agreement(claim, suspect)),
            "A perfect copy scores 0, no",
        ),
        (
            make_verifier("constant", lambda claim, suspect: 0.5),
            "no higher than the median of independent models",
        ),
        (make_distance_monitor(sign=-1), "lowers a client's score"),
        (make_monitor("unique", compute_unique_fraction), "repeats"),
    ],
    "device": [
        (
            make_defense(
                "ones", lambda answer, rng: add_noise(answer, torch.ones(answer.probs.shape))
            ),
            f"{__file__}, line",
        ),
        (
            make_deploy_defense(
                "key", lambda owner: (owner.victim, torch.randn(3, generator=owner.rng))
            ),
            __file__,
        ),
        (make_attack("layer", steal_with_default_device_head), __file__),
    ],
}
