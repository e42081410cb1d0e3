"""Every built-in satisfies the conformance rules, on every modality that it declares."""

import dataclasses

import pytest

import arena
from arena.catalog import render_methods_page
from arena.conformance.fixtures import TaskFixture

# Selectors that run the same code with fewer iterations.
FAST_SELECTORS = {
    "art-attack": "art-attack[method=KnockoffNets,use_probability=true,nb_epochs=1]",
    "art-defense": "art-defense[method=GaussianNoise]",
    "active-thief": "active-thief[rounds=3]",
    "d-dae": "d-dae[shadows=1,steps=5]",
    "pbayes": "pbayes[shadows=1]",
    "dfme": "dfme[batch_size=16,width=2]",
    "disguide": "disguide[batch_size=32,width=2,replays=1]",
    "cross-filter": "cross-filter[folds=2]",
    "removalnet": "removalnet[steps=2,feature_steps=1]",
    "adversarial-training": "adversarial-training[steps=1]",
    "semi-supervised": "semi-supervised[ratio=1]",
    "decorrelate": "decorrelate[rounds=1,validation=50]",
    "fine-tune": "fine-tune[labels=64,epochs=1]",
    "ipguard": "ipguard[steps=50,lr=0.02]",
    "knockoff-adaptive": "knockoff-adaptive[rounds=3]",
    "uap": "uap[copies=1,decoys=1,encoder_steps=30]",
    "conferrable": "conferrable[models=1,steps=5,points=30]",
    "dataset-inference": "dataset-inference[directions=1,steps=50]",
    "deepjudge": "deepjudge[steps=2]",
    "margin": "margin[steps=1]",
    "vardetect": "vardetect[steps=5]",
}
COMPONENT_ROWS = [row for row in arena.components() if row["kind"] != "preset"]


@pytest.fixture
def report(monkeypatch):
    make_thief = TaskFixture.make_thief

    def make_fast_thief(fixture, stage):
        # No rule depends on the accuracy of a stolen model.
        thief = make_thief(fixture, stage)
        return dataclasses.replace(thief, trainer=thief.trainer.but(epochs=0.5, min_steps=3))

    monkeypatch.setattr(TaskFixture, "make_thief", make_fast_thief)
    methods = [row for row in COMPONENT_ROWS if row["kind"] != "task"]
    names = [
        row["name"]
        for row in methods
        if row["name"] in FAST_SELECTORS
        or not any(parameter["required"] for parameter in row["parameters"])
    ]
    return arena.check(*dict.fromkeys(FAST_SELECTORS.get(name, name) for name in names))


def test_check_passes_every_builtin_and_skips_none(report):
    assert report, str(report)
    assert [entry.subject for entry in report.checked if entry.notes or not entry.passed] == []
    methods = [row for row in COMPONENT_ROWS if row["kind"] not in ("task", "backbone")]
    checked_subjects = {entry.subject.partition("[")[0] for entry in report.checked}
    assert checked_subjects >= {f"{row['kind']} {row['name']}" for row in methods}


def test_check_passes_tasks_that_read_no_files():
    sample_names = [row["name"] for row in COMPONENT_ROWS if row["sample"]]
    arena.assert_conforms("digits", "boolean[bits=64]", *sample_names)


def test_catalog_lists_sample_tasks_but_methods_page_omits_them():
    assert "sample-images" in [row["name"] for row in COMPONENT_ROWS if row["sample"]]
    page = render_methods_page(COMPONENT_ROWS)
    assert "| digits |" in page and "| sample-" not in page
