"""Builds the small plugins of the conformance tests from functions."""

from torch import nn

import arena
from arena import Access, Answer, Deployment
from arena.scaffold.templates import monitor as monitor_template

PREDICTION_FIELDS = {Access.LABEL, Access.PROBS}


def make_component(base, name, **attributes):
    return type("Generated", (base,), {"__module__": __name__, "name": name, **attributes})


def make_defense(name, compute_probs=None, **attributes):
    """Return a defense class that serves the probabilities `compute_probs(answer, rng)`."""
    if compute_probs:
        attributes["serve"] = lambda self, answer, rng: Answer(probs=compute_probs(answer, rng))
    defaults = {"access": {Access.PROBS}, "serves": PREDICTION_FIELDS}
    return make_component(arena.Defense, name, **defaults | attributes)


def make_deploy_defense(name, get_arguments):
    """Return a defense class that deploys `get_arguments(owner)`: a model and an optional key."""
    return make_defense(name, deploy=lambda self, owner: Deployment(self, *get_arguments(owner)))


def make_respond_defense(name, answer_inputs):
    """Return a defense class that responds with `answer_inputs(model, inputs)`."""
    return make_defense(
        name, respond=lambda self, deployment, inputs, rng: answer_inputs(deployment.model, inputs)
    )


def make_attack(name, steal, **attributes):
    attributes["steal"] = lambda self, oracle, thief: steal(oracle, thief)
    return make_component(arena.Attack, name, access={Access.LABEL}, **attributes)


def make_verifier(name, compute_score, **attributes):
    attributes["prepare"] = lambda self, claim: lambda suspect: compute_score(claim, suspect)
    return make_component(arena.Verifier, name, **attributes)


def make_monitor(name, compute_score):
    return make_component(arena.Monitor, name, prepare=lambda self, watch: compute_score)


def make_distance_monitor(sign):
    def prepare(self, watch):
        judge = monitor_template.Mine().prepare(watch)
        return lambda log: sign * judge(log)

    return make_component(arena.Monitor, "distance", prepare=prepare)


def make_backbone(name, *layers, network_class=arena.Network):
    def build(self, modality, inputs):
        body = nn.Sequential(nn.Flatten(), *layers)
        return network_class(body, nn.Linear(inputs[0].numel(), modality.classes))

    return make_component(arena.Backbone, name, build=build)


def make_task(name, load_data):
    return make_component(arena.Task, name, load=lambda self, data_dir, seed: load_data(data_dir))


def add_noise(answer, noise):
    return (answer.probs + noise).softmax(1)


def sample_noise(answer, rng):
    return answer.probs.new_empty(answer.probs.shape).normal_(generator=rng)


def steal_model(oracle, thief, query_count=None):
    inputs = thief.draw(query_count or oracle.budget)
    return thief.trainer.but(epochs=1, min_steps=0).imitate(inputs, oracle.query(inputs))


def prune_in_place(model):
    next(model.parameters()).data[0] = 0
    return model


def compute_agreement(claim, suspect):
    probe = claim.probe()
    return float((suspect.query(probe).label == claim.victim.query(probe).label).float().mean())


def compute_unique_fraction(log):
    return len(log.inputs.unique(dim=0)) / len(log)


def check_on_images(target):
    return arena.check(target, tasks=["sample-images"])
