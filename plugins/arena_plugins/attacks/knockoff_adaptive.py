"""Knockoff Nets' adaptive strategy: a bandit selects the clusters of the pool to query."""

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from arena import Model, Oracle, Output, Thief
from arena_plugins.attacks._query_selection import (
    ActiveQuerySession,
    Breadth,
    Effort,
    RoundCount,
    sample_candidates,
    split_budget,
)
from arena_plugins.attacks.knockoff import Knockoff
from arena_plugins.common.clustering import assign_clusters


def compute_rewards(probs: Tensor, previous_mean: Tensor, surrogate_output: Output) -> Tensor:
    """Return the sum of the certainty, diversity and loss rewards, each rescaled to [0, 1].

    `probs` and `surrogate_output` are the victim's and the surrogate's outputs on a batch.
    `previous_mean` is the victim's mean probability vector on the previous batch.
    """
    top_prob, second_prob = probs.topk(2).values.T
    diversity = (probs - previous_mean).clamp_min(0).sum(1)
    loss = F.cross_entropy(surrogate_output.logits, probs, reduction="none")
    terms = torch.stack([top_prob - second_prob, diversity, loss], 1)
    minimum, maximum = terms.aminmax(dim=0)
    return ((terms - minimum) / (maximum - minimum).clamp_min(1e-12)).sum(1)


class GradientBandit:
    """A softmax policy over arms, with the learning rate 1 / (pull count of the arm)."""

    def __init__(self, arm_count: int, device: torch.device) -> None:
        self.preferences = torch.zeros(arm_count, device=device)
        self.pull_counts = torch.zeros(arm_count, device=device)

    @property
    def policy(self) -> Tensor:
        """The probability of each arm."""
        return self.preferences.softmax(0)

    def update_policy(self, arms: Tensor, rewards: Tensor) -> None:
        """Update from `arms` pulled under the current policy; `rewards.mean()` is the baseline."""
        pulls = F.one_hot(arms, len(self.pull_counts)).float()
        running_counts = self.pull_counts + pulls.cumsum(0)
        learning_rates = 1 / running_counts.gather(1, arms[:, None])[:, 0]
        self.preferences += (learning_rates * (rewards - rewards.mean())) @ (pulls - self.policy)
        self.pull_counts = running_counts[-1]


class KnockoffAdaptive(Knockoff):
    """Query in rounds, preferring the clusters of inputs whose answers were most informative.

    A gradient bandit selects the clusters. The reward is high for an answer that is confident,
    differs from the previous batch's mean, and gives the current surrogate a high loss.

    Departures: the paper chooses among the pool's classes. Our pool has no labels, so the choice is
    among k-means clusters, in the embedding of a model trained on a random first round. Queries are
    sent in batches and never repeat. Rewards are rescaled by each batch's range; the Adversarial
    Robustness Toolbox uses running z-scores. The departures of `knockoff` apply too.
    """

    name = "knockoff-adaptive"
    arms: int = Field(32, ge=1, le=1024, description="Number of clusters of the pool.")
    rounds: RoundCount = 10
    breadth: Breadth = 4
    effort: Effort = 0.25

    def steal(self, oracle: Oracle, thief: Thief) -> Model:
        pool = sample_candidates(thief, oracle.budget, self.breadth)
        query_count = min(oracle.budget, len(pool))
        first_size, *round_sizes = split_budget(query_count, self.rounds)
        session = ActiveQuerySession(
            oracle, self.get_trainer(thief), query_count, len(round_sizes) - 1, self.effort
        )
        probs = session.query_oracle(pool[:first_size]).probs
        if not round_sizes:
            return session.train_stolen_model()
        pool, surrogate = pool[first_size:], session.update_surrogate()
        row_arms = assign_clusters(F.normalize(surrogate.predict(pool).embedding), self.arms)
        bandit = GradientBandit(self.arms, row_arms.device)
        unqueried = torch.ones_like(row_arms, dtype=torch.float32)
        for round_number, size in enumerate(round_sizes, 1):
            # An arm's probability is divided among its unqueried rows; an exhausted arm gets none.
            remaining_counts = unqueried.new_zeros(self.arms).index_add_(0, row_arms, unqueried)
            arm_weights = bandit.policy.clamp_min(1e-12) / remaining_counts.clamp_min(1)
            indices = torch.multinomial(
                unqueried * arm_weights[row_arms], size, generator=thief.rng
            )
            unqueried[indices] = 0
            previous_mean, probs = probs.mean(0), session.query_oracle(pool[indices]).probs
            if round_number < len(round_sizes):
                rewards = compute_rewards(probs, previous_mean, surrogate.predict(pool[indices]))
                bandit.update_policy(row_arms[indices], rewards)
            if round_number + 1 < len(round_sizes):  # the last round needs no rewards
                surrogate = session.update_surrogate()
        return session.train_stolen_model()
