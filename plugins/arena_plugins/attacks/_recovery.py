"""The base class of attacks that know the defense, and invert its perturbation."""

from abc import abstractmethod

import torch
from pydantic import Field
from torch import Tensor

from arena import Access, Answer, Inputs, Model, Oracle, Split, Thief
from arena_plugins.attacks._pool_attack import PoolImitationAttack, sample_queries
from arena_plugins.common.answers import to_probabilities
from arena_plugins.common.sampling import sample_indices

MAX_EXAMPLES_PER_SHADOW = 10_000


class RecoveryAttack(PoolImitationAttack):
    """Estimates the victim's probabilities from the served ones, then trains the copy on them.

    Its examples of the defense come from shadow models, which it trains on its own queries and
    deploys with its own keys. Those keys treat other classes than the victim's does, so every
    vector is sorted by its served probabilities, and the estimate is the same for all classes.
    """

    knows_defense = True
    access = {Access.LABEL}
    optional = {Access.PROBS}
    shadows: int = Field(3, ge=1, le=100, description="Models on which the defense is simulated.")

    @abstractmethod
    def recover_probs(
        self, served: Tensor, shadow_served: Tensor, shadow_clean: Tensor, rng: torch.Generator
    ) -> Tensor:
        """Return the clean rows of `served`, given that `shadow_clean` became `shadow_served`."""

    def steal(self, oracle: Oracle, thief: Thief) -> Model:
        inputs = sample_queries(thief, oracle.budget)
        probs = self.estimate_clean_probs(inputs, oracle.query(inputs), thief)
        return self.get_trainer(thief).imitate(inputs, Answer(probs=probs))

    def estimate_clean_probs(self, inputs: Inputs, answer: Answer, thief: Thief) -> Tensor:
        """Return the estimate of the undefended probabilities of `answer`."""
        data = Split(inputs, answer.label)
        examples = [self._simulate_defense(data, thief, index) for index in range(self.shadows)]
        shadow_served, shadow_clean = (torch.cat(rows) for rows in zip(*examples, strict=True))
        shadow_served, shadow_order = shadow_served.sort(dim=1, descending=True, stable=True)
        served = to_probabilities(answer, thief.modality.classes)
        served, order = served.sort(dim=1, descending=True, stable=True)
        clean = self.recover_probs(
            served, shadow_served, shadow_clean.gather(1, shadow_order), thief.rng
        )
        return clean.gather(1, order.argsort(1))

    def _simulate_defense(self, data: Split, thief: Thief, index: int) -> tuple[Tensor, Tensor]:
        """Return a shadow's served and clean probabilities, for its training rows and others."""
        training_data = data[sample_indices(data, (len(data) + 1) // 2, thief.rng)]
        shadow = thief.trainer.but(seed=thief.trainer.seed + 1 + index).train(training_data)
        deployment = thief.deploy_shadow(shadow, training_data)
        inputs = data.inputs[sample_indices(data, MAX_EXAMPLES_PER_SHADOW, thief.rng)]
        served = to_probabilities(deployment.answer(inputs, thief.rng), thief.modality.classes)
        return served, deployment.model.answer(inputs).probs
