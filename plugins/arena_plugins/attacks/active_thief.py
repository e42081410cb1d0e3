"""ActiveThief: model extraction by active learning."""

from typing import Literal

import torch
from pydantic import Field
from torch import Tensor

from arena import Inputs, Model, Oracle, Thief
from arena_plugins.attacks._query_selection import (
    ActiveQuerySession,
    Breadth,
    Effort,
    RoundCount,
    sample_candidates,
    split_budget,
)
from arena_plugins.attacks.knockoff import Knockoff
from arena_plugins.common.citations.attacks import PAL_2020


def select_most_uncertain(probs: Tensor, count: int) -> Tensor:
    """Return the indices of the `count` rows of `probs` with the highest entropy."""
    return torch.special.entr(probs).sum(1).topk(min(count, len(probs))).indices


def select_k_centers(points: Tensor, centers: Tensor, count: int) -> Tensor:
    """Return `count` distinct indices into `points`, selected by greedy k-center search.

    Each selected point is the farthest from `centers` and from the points selected before it.
    """
    # Distances and norms are squared. Chunking bounds the memory of the distance matrix.
    chunks = points.split(max(2**22 // len(centers), 1))
    min_distances = torch.cat([torch.cdist(chunk, centers).amin(1) for chunk in chunks]).square()
    columns, norms = points.T.contiguous(), points.square().sum(1)
    indices = []
    for _ in range(count):
        index = min_distances.argmax(0, keepdim=True)
        distances = torch.addmm(norms + norms[index], points[index], columns, alpha=-2)[0]
        min_distances = torch.minimum(min_distances, distances).index_fill_(0, index, -torch.inf)
        indices.append(index)
    return torch.cat(indices)


class ActiveThief(Knockoff):
    """Query in rounds, choosing varied inputs on which the thief's current model is least sure.

    `uncertainty` selects the candidates with the highest entropy, and `k-center` covers the space
    of the surrogate's probability vectors. `both` applies `k-center` to the half of the candidates
    with the higher entropy.

    Departures: the default strategy shortlists the inputs whose predictions have the highest
    entropy. The paper's combined strategy shortlists those nearest to the decision boundary
    (DeepFool), which is not offered. Each round scores a random part of the pool, and continues to
    train the thief's model instead of retraining it. The shortlist has 3 times a round's queries,
    not about 10 times. No queries are spent on a validation set. The departures of `knockoff` apply
    too.
    """

    name = "active-thief"
    citation = PAL_2020
    strategy: Literal["uncertainty", "k-center", "both"] = Field(
        "both", description="Query selection strategy."
    )
    rounds: RoundCount = 10
    breadth: Breadth = 6
    effort: Effort = 0.5

    def steal(self, oracle: Oracle, thief: Thief) -> Model:
        pool = sample_candidates(thief, oracle.budget, self.breadth)
        query_count = min(oracle.budget, len(pool))
        first_size, *round_sizes = split_budget(query_count, self.rounds)
        session = ActiveQuerySession(
            oracle, self.get_trainer(thief), query_count, len(round_sizes), self.effort
        )
        session.query_oracle(pool[:first_size])
        # A FIFO queue of unqueried indices: each is scored once before any is scored twice.
        queue = torch.arange(first_size, len(pool), device=thief.rng.device)
        for size in round_sizes:
            indices, queue = queue[: self.breadth * size], queue[self.breadth * size :]
            surrogate = session.update_surrogate()
            selected = self.select_queries(surrogate, pool[indices], session.inputs, size)
            session.query_oracle(pool[indices[selected]])
            is_rejected = torch.ones_like(indices, dtype=torch.bool).index_fill_(0, selected, False)
            queue = torch.cat([queue, indices[is_rejected]])
        return session.train_stolen_model()

    def select_queries(
        self, surrogate: Model, candidates: Inputs, queried: Inputs, count: int
    ) -> Tensor:
        """Return the indices of the `count` `candidates` to query after the inputs `queried`."""
        probs = surrogate.answer(candidates).probs
        if self.strategy == "uncertainty":
            return select_most_uncertain(probs, count)
        shortlist_size = max(len(probs) // 2, count) if self.strategy == "both" else len(probs)
        shortlist = select_most_uncertain(probs, shortlist_size)
        return shortlist[select_k_centers(probs[shortlist], surrogate.answer(queried).probs, count)]
