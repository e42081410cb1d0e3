"""The recipes, baselines and label budgets from which a theft's utility is computed."""

from pathlib import Path
from statistics import fmean

import torch
from integration.control_spec import SPEC

import arena
from arena.planning.task_planner import MIN_LABEL_BUDGET
from arena.registry.resolver import ComponentResolver
from arena.workspace import load_registry


class RecipeProbe(arena.Attack):
    """Appends its trainer to the file `path`."""

    name = "recipe-probe"
    path: Path
    variant: int

    def steal(self, oracle, thief):
        with self.path.open("a") as stream:
            print(thief.trainer.seed, thief.trainer.recipe, file=stream)
        oracle.query(thief.draw(1))
        return thief.trainer.build(thief.pool)


def test_thieves_of_one_seed_share_one_recipe(tmp_path):
    attacks = [RecipeProbe(path=tmp_path / "trainers", variant=index) for index in range(3)]
    arena.run(SPEC, attacks=attacks, verifiers=[], seeds=[0, 1], workers=0)
    lines = (tmp_path / "trainers").read_text().splitlines()
    assert (len(lines), len(set(lines))) == (6, 2)


def test_fine_tuning_keeps_baseline_of_its_attack():
    attacks = ["copycat", "copycat+fine-tune[labels=30]", "copycat+fine-tune[labels=501,epochs=1]"]
    results = arena.run(SPEC, attacks=attacks, verifiers=[], seeds=[0, 1], workers=0)
    assert len({row["baseline"] for row in results["thefts"]}) == 1
    assert fmean(row["utility"] for row in results["thefts"] if row["true_labels"] == 30) > 0.8
    unranked = [row["attack"] for row in results["attacks"] if row["unranked"]]
    assert unranked == attacks[2:]


def test_default_label_budget_admits_every_builtin():
    resolver = ComponentResolver(load_registry())
    stages = resolver.resolve_list("attack", None) + resolver.resolve_list("evasion", None)
    assert max(stage.component.true_labels() for stage in stages) == MIN_LABEL_BUDGET


class NearestNeighbour(arena.Model):
    def __init__(self, labelled):
        super().__init__()
        self.labelled = labelled

    def forward(self, inputs, edit=None):
        nearest = torch.cdist(inputs.flatten(1), self.labelled.inputs.flatten(1)).argmin(1)
        logits = torch.nn.functional.one_hot(self.labelled.labels[nearest], 10).float()
        return arena.Output(logits[:, :0], logits)


class LabelsOnly(arena.Attack):
    """Discards its answer, and learns from true labels better than the thief's recipe does."""

    name = "labels-only"
    trains = False

    def true_labels(self):
        return 300

    def steal(self, oracle, thief):
        oracle.query(thief.draw(1))
        return NearestNeighbour(thief.labelled)


def test_attack_that_ignores_answers_has_no_utility():
    results = arena.run(SPEC, attacks=[LabelsOnly], verifiers=[], seeds=[0, 1], workers=0)
    assert [(row["accuracy"] > 0.9, row["utility"]) for row in results["thefts"]] == [(True, 0)] * 2
