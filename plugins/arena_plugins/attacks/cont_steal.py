"""Contrastive extraction of an encoder."""

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from arena import Access, Inputs, Model, Oracle, Output, Thief, imitation_loss
from arena_plugins.attacks._pool_attack import PoolImitationAttack, sample_queries
from arena_plugins.common.citations.attacks import SHA_2023


def compute_info_nce(first: Tensor, second: Tensor, temperature: float) -> Tensor:
    """Return the loss of matching row i of `first` and of `second`, among the rows of both."""
    directions = F.normalize(torch.cat([first, second]).float())
    similarities = (directions @ directions.T).float() / temperature
    indices = torch.arange(len(directions), device=directions.device)
    similarities = similarities.masked_fill(indices[:, None] == indices, -torch.inf)
    return F.cross_entropy(similarities, indices.roll(len(first)))


class ContSteal(PoolImitationAttack):
    """Train a copy to embed each input nearer to its served embedding than to other inputs'.

    Departures: each input is queried once; the authors' code queries a new augmented version in
    every epoch. The copy uses the task's training recipe. If its embedding has another width than
    the service's, a linear map between them is trained and then discarded. On a classification task
    the copy also trains on the served predictions, so that it can classify.
    """

    name = "cont-steal"
    citation = SHA_2023
    access = {Access.EMBEDDING}
    optional = {Access.LABEL, Access.PROBS}
    temperature: float = Field(0.5, gt=0, le=100, description="Temperature of the InfoNCE loss.")

    def steal(self, oracle: Oracle, thief: Thief) -> Model:
        inputs, trainer = sample_queries(thief, oracle.budget), self.get_trainer(thief)
        answer, model = oracle.query(inputs), trainer.build(inputs)
        predictions = answer.only(answer.fields - {Access.EMBEDDING})
        projection = trainer.build_projection(model, inputs, answer)

        def contrastive_loss(model: Model, batch: Inputs, indices: Tensor) -> Tensor:
            embedding, logits = model(batch)
            loss = compute_info_nce(
                projection(embedding), answer.embedding[indices], self.temperature
            )
            return loss + imitation_loss(Output(embedding, logits), predictions[indices])

        extra = list(projection.parameters())
        return trainer.fit(inputs, contrastive_loss, model=model, extra=extra)
