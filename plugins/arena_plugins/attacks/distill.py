"""Model extraction by distilling embeddings."""

import torch
from pydantic import Field
from torch.nn import functional as F

from arena import Access, Answer, Inputs, Model, Oracle, Thief
from arena_plugins.attacks._pool_attack import PoolImitationAttack, sample_queries
from arena_plugins.common.citations.learning import ROMERO_2015
from arena_plugins.common.citations.ownership import SHEN_2026


class Distill(PoolImitationAttack):
    """Query random inputs and train a copy to match the served embeddings and probabilities.

    This is the attacker of the CREDIT paper. Without embeddings, it learns from what is served.

    Departures: embeddings and probabilities are learned together, not in two stages. The CREDIT
    paper, whose attacker this is, weights them `mse=10,kl=0.01` against its defense on CIFAR-10,
    and equally elsewhere. The default is `kl=1`, because 0.01 trains the last layer too slowly
    under SGD. That paper trains without data augmentation, which is `augment=false`.
    """

    name = "distill"
    citation = ROMERO_2015
    optional = set(Access)
    temperature: float = Field(4.0, gt=0, le=100, description="Distillation temperature.")
    kl: float = Field(1.0, ge=0, description="Weight of the KL divergence between outputs.")
    mse: float = Field(10.0, ge=0, description="Weight of the squared error between embeddings.")

    def steal(self, oracle: Oracle, thief: Thief) -> Model:
        inputs, answer = self.collect_training_data(oracle, thief)
        return self.get_trainer(thief).imitate(
            inputs, answer, temperature=self.temperature, kl=self.kl, mse=self.mse
        )

    def collect_training_data(self, oracle: Oracle, thief: Thief) -> tuple[Inputs, Answer]:
        """Return the training inputs and their answers, using at most `oracle.budget` queries."""
        inputs = sample_queries(thief, oracle.budget)
        return inputs, oracle.query(inputs)


class QueryAveraging(Distill):
    """Query each input several times and train on the mean answers, to cancel a defense's noise.

    It is the attack in appendix D.2 of the CREDIT paper. The budget covers `budget / repeats`
    distinct inputs. If only labels are served, the most frequent one is used.

    Departures: those of `distill`.
    """

    name = "query-averaging"
    citation = SHEN_2026
    repeats: int = Field(4, ge=1, le=1000, description="Queries per distinct input.")

    def collect_training_data(self, oracle: Oracle, thief: Thief) -> tuple[Inputs, Answer]:
        repeats = min(self.repeats, oracle.budget)
        inputs = sample_queries(thief, oracle.budget // repeats)
        answers = [oracle.query(inputs) for _ in range(repeats)]
        means = {
            field.value: torch.stack([answer.read(field) for answer in answers]).mean(0)
            for field in oracle.fields - {Access.LABEL}
        }
        if Access.LABEL in oracle.fields and Access.PROBS not in oracle.fields:
            labels = torch.stack([answer.label for answer in answers])
            means["label"] = F.one_hot(labels, thief.modality.classes).sum(0).argmax(1)
        return inputs, Answer(**means)
