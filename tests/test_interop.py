"""`arena.from_art`, and the selectors of the same adapters."""

import re
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from art.attacks import ExtractionAttack
from art.attacks.evasion import FastGradientMethod
from art.attacks.extraction import CopycatCNN, FunctionallyEquivalentExtraction, KnockoffNets
from art.defences import postprocessor as postprocessors
from art.defences.postprocessor import Postprocessor, ReverseSigmoid, Rounded
from art.estimators.classification import BlackBoxClassifier

import arena
from arena import Access, Answer, InputError, Oracle, Thief, from_art
from arena.planning.job_graph import JobGraph
from arena.registry.registry import Registry
from arena.registry.resolver import ComponentResolver
from arena_plugins.attacks import art_attack

PAGE = Path(__file__).parents[1] / "docs" / "art.md"
SPEC = {"tasks": ["digits"], "verifiers": [], "monitors": [], "seeds": [0], "budgets": [500]}
PROBS = (3 * torch.randn(50, 10, generator=torch.Generator().manual_seed(0))).softmax(1)


class Constant(Postprocessor):
    def __init__(self, output):
        super().__init__()
        self.output = output

    def __call__(self, preds):
        return self.output


class Rotating(Postprocessor):
    """Rolls the n-th answer by n classes."""

    call_count = 0

    def __call__(self, preds):
        self.call_count += 1
        return np.roll(preds, self.call_count, axis=1)


class OverBudget(ExtractionAttack):
    _estimator_requirements = ()

    def extract(self, x, y=None, **kwargs):
        self.estimator.predict(x)


def serve_probs(defense, probs=PROBS, seed=0):
    return defense.serve(Answer(probs=probs), torch.Generator().manual_seed(seed)).probs


def get_selector(component):
    return ComponentResolver(Registry()).to_selector(component.kind, component)


def make_art_victim():
    return BlackBoxClassifier(lambda x: np.ones((len(x), 2)), (3,), 2)


@pytest.fixture
def steal_model(digits, trainer):
    """A function that runs an attack on a label-only service, and returns its model and oracle."""

    def run_attack(attack, budget=20, seed=0):
        rng = torch.Generator().manual_seed(seed)
        oracle = Oracle(
            lambda inputs: Answer(label=inputs.flatten(1).argmax(1) % 10),
            digits.modality,
            {Access.LABEL},
            budget,
        )
        thief = Thief(
            modality=digits.modality,
            pool=digits.public.inputs,
            draw=lambda count: digits.draw(count, rng),
            trainer=trainer.with_step_count(2),
            rng=rng,
            labelled=digits.public[: attack.true_labels()],
        )
        return attack.steal(oracle, thief), oracle

    return run_attack


@pytest.mark.parametrize(
    "postprocessor",
    [ReverseSigmoid(0.5, 0.2), Rounded(1), postprocessors.HighConfidence(0.1)],
    ids=lambda item: type(item).__name__,
)
def test_defense_serves_normalized_output_of_art(postprocessor):
    expected = postprocessor(PROBS.numpy())
    actual = serve_probs(from_art(postprocessor))
    np.testing.assert_allclose(actual, expected / expected.sum(1, keepdims=True), atol=1e-6)


def test_class_labels_does_not_mix_rows():
    actual = serve_probs(from_art(postprocessors.ClassLabels))
    assert torch.equal(actual, torch.eye(10)[PROBS.argmax(1)])


def test_noise_is_that_of_art_and_depends_only_on_rng():
    defense = from_art(postprocessors.GaussianNoise, scale=0.05)
    np.random.seed(torch.randint(2**32, (4,), generator=torch.Generator().manual_seed(0)).tolist())
    expected = postprocessors.GaussianNoise(0.05)(PROBS.numpy())
    np.random.seed(1)
    np.testing.assert_allclose(serve_probs(defense), expected, atol=1e-6)
    assert np.random.random() == np.random.RandomState(1).random()
    assert not torch.equal(serve_probs(defense), serve_probs(defense, seed=1))


@pytest.mark.parametrize(
    ("output", "expected"),
    [([np.nan, -1, 2, 6], [0, 0, 0.25, 0.75]), ([0] * 4, [0.25] * 4), ([np.nan] * 4, [0.25] * 4)],
)
def test_invalid_probabilities_are_converted(output, expected):
    defense = from_art(Constant(np.array([output])))
    assert serve_probs(defense, PROBS[:1, :4]).tolist() == [expected]


@pytest.mark.parametrize(
    ("output", "message"), [([[np.inf, 1]], "infinity"), ([1], r"\(1, 2\); got int64 \(1,\)")]
)
def test_unconvertible_output_raises(output, message):
    with pytest.raises(InputError, match=message):
        serve_probs(from_art(Constant, output=np.array(output)), PROBS[:1, :2])


def test_state_of_subclass_is_per_client(digits, trainer, rng):
    inputs = digits.test.inputs[:1]
    deployment = arena.Deployment(from_art(Rotating()), trainer.build(digits.owner.inputs))
    first, second = deployment.open_client(rng), deployment.open_client(rng)
    labels = [int(client.answer(inputs, rng).label) for client in (first, first, second)]
    assert labels == [labels[0], (labels[0] + 1) % 10, labels[0]]


@pytest.mark.parametrize(
    ("selector", "sources"),
    [
        (
            "art-defense[method=ReverseSigmoid,beta=2.0]",
            [
                partial(from_art, ReverseSigmoid, beta=2),
                partial(from_art, ReverseSigmoid(2.0, 0.1)),
            ],
        ),
        (
            "art-attack[method=CopycatCNN,batch_size_fit=8,batch_size_query=1,nb_epochs=10]",
            [partial(from_art, CopycatCNN(make_art_victim(), batch_size_fit=8))],
        ),
        (
            "art-attack[method=KnockoffNets,accounts=2,reward=div,use_probability=True]",
            [partial(from_art, KnockoffNets, use_probability=True, reward="div", accounts=2)],
        ),
    ],
)
def test_class_instance_and_selector_give_equal_components(selector, sources):
    for component in (create() for create in sources):
        assert get_selector(component) == selector
        assert Registry().create_component(component.kind, selector) == component


def test_key_covers_arguments_state_and_art_version(monkeypatch):
    source = Constant(np.ones((1, 10)))
    components = [from_art(Rounded, decimals=1), from_art(Rounded, decimals=2), from_art(source)]
    source.output[0, 0] = 2
    components.append(from_art(source))
    source.fitted_value = 1
    components.append(from_art(source))
    monkeypatch.setattr("art.__version__", "0")
    components.append(from_art(Rounded, decimals=1))
    graph = JobGraph("")
    assert len({graph.hash_component(component) for component in components}) == len(components)
    assert serve_probs(components[2])[0, 0] == pytest.approx(0.1), "from_art must copy its source"
    with pytest.raises(InputError, match="distinct `version`"):
        arena.plan(SPEC, defenses=components[2:4])


@pytest.mark.parametrize(
    ("source", "parameters", "message"),
    [
        (FastGradientMethod, {}, "got art.attacks.evasion.fast_gradient.FastGradientMethod"),
        ("Rounded", {}, "got builtins.str"),
        (FunctionallyEquivalentExtraction, {}, "float64 logits"),
        (Rounded, {"decimal": 1}, "no parameter 'decimal'. Known: apply_fit"),
        (Rounded, {"decimals": 0}, "must be a positive integer"),
        (Rounded(), {"decimals": 1}, "an instance takes no constructor arguments"),
        (Rounded(apply_predict=False), {}, "apply_predict=False"),
        (KnockoffNets, {"sampling_strategy": "best"}, "either `random` or `adaptive`"),
        (CopycatCNN, {"classifier": None}, "no parameter 'classifier'"),
        (Constant(item for item in ()), {}, "cannot be pickled"),
    ],
)
def test_unsupported_source_is_refused(source, parameters, message):
    with pytest.raises(InputError, match=re.escape(message)):
        from_art(source, **parameters)


def test_selector_errors_name_the_cause(monkeypatch):
    create_defense = partial(Registry().create_component, "defense")
    with pytest.raises(InputError, match="one of ClassLabels, GaussianNoise"):
        create_defense("art-defense[method=CopycatCNN]")
    with pytest.raises(InputError, match="must be a subclass of art"):
        create_defense("art-defense[method=pathlib:Path]")
    monkeypatch.setitem(sys.modules, "art.defences.postprocessor", None)
    with pytest.raises(InputError, match=re.escape("pip install '.[art]'")):
        create_defense("art-defense[method=Rounded]")


def test_attack_is_skipped_on_graphs():
    attacks = [from_art(CopycatCNN), "copycat"]
    tournament = arena.plan(SPEC, tasks=["sample-graphs"], defenses=["none"], attacks=attacks)
    (row,) = tournament.skipped
    assert row["reason"] == "art-attack works on image and table tasks, not graph"


def test_adaptive_knockoff_declares_labels_and_is_seeded(steal_model):
    assert from_art(KnockoffNets).true_labels() == 0
    assert from_art(KnockoffNets, sampling_strategy="adaptive").true_labels() == 500
    # Five labels omit some classes, and one-hot answers make ART's reward NaN.
    attack = from_art(KnockoffNets, sampling_strategy="adaptive", labels=5)
    weights = [next(steal_model(attack, seed=seed)[0].parameters()) for seed in (0, 0, 1)]
    assert torch.equal(weights[0], weights[1]) and not torch.equal(weights[0], weights[2])


@pytest.mark.parametrize(("nb_stolen", "expected_count"), [(7, 7), (1000, 20)])
def test_query_count_is_at_most_budget(steal_model, nb_stolen, expected_count):
    _, oracle = steal_model(from_art(CopycatCNN, nb_stolen=nb_stolen))
    assert oracle.budget - oracle.remaining == expected_count


def test_subclass_cannot_exceed_budget(steal_model):
    with pytest.raises(arena.BudgetError):
        steal_model(from_art(OverBudget))


def test_inputs_above_limit_are_refused(steal_model, monkeypatch):
    monkeypatch.setattr(art_attack, "MAX_VALUES", 1000)
    with pytest.raises(InputError, match="limit of 1,000 values"):
        steal_model(from_art(CopycatCNN))


def test_single_row_leaves_batch_norm_statistics_unchanged():
    batch_norm = torch.nn.BatchNorm1d(3)
    module = art_attack._LogitsModule(arena.Network(batch_norm, torch.nn.Linear(3, 2)))
    assert module(torch.ones(1, 3)).shape == (1, 2)
    assert batch_norm.training and batch_norm.num_batches_tracked == 0


def test_documented_tournament_reaches_useful_fidelity_in_a_worker(monkeypatch, tmp_path):
    monkeypatch.setattr(arena, "run", partial(arena.run, workers=1, store=tmp_path))
    namespace = {}
    exec(re.search(r"(?s)```python\n(.*?)```", PAGE.read_text("utf-8"))[1], namespace)
    thefts = {row["defense"]: row for row in namespace["results"]["thefts"]}
    assert set(thefts) == {"none", "art-defense[method=ReverseSigmoid,beta=0.5]"}
    assert thefts["none"]["fidelity"] > 0.9 and thefts["none"]["queries"] == 500
