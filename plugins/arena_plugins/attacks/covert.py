"""Covert learning: membership queries that imitate the benign query distribution."""

import numpy as np
from pydantic import Field

from arena import Access, Attack, InputError, Model, Oracle, Thief
from arena_plugins.boolean.learners import fit_final_stage, select_best_hypothesis
from arena_plugins.boolean.masking import Masks, decode_parity
from arena_plugins.boolean.product_distribution import ProductDistribution
from arena_plugins.common.citations.attacks import CANETTI_2021, KARCHMER_2023
from arena_plugins.modalities.bits import BooleanModel, make_numpy_rng, query_labels, to_array

MAX_QUERY_BITS = 2**28
"""Limit on queries × bits. At the default `noise` the decoder uses about 3 bytes per bit."""


class Covert(Attack):
    """Learn a boolean function from related queries that are masked to look like random inputs.

    The queries are those of `goldreich-levin` under masks from learning parity with noise (LPN),
    sent in one shuffled batch. Some are benign *anchors*. Each other query is the XOR of `weight`
    secret anchors and sparse noise. XORing its label with its anchors' labels reveals which noise
    bits are relevant, and so a parity that correlates with the function. All labels then serve as
    random examples for learning the residual function. On a product distribution, which is
    estimated from public inputs, the masks are built on the uniform bits from which an input is
    sampled.

    Departures: the paper leaves the learning algorithm open. Here belief propagation finds one
    parity (an XOR of input bits) that correlates with the function, and a lookup table or decision
    trees learn the rest. A mask combines a small fixed number of other queries, so the paper's
    proof that the queries are undetectable does not apply. With biased input bits, the copy is
    fitted to the inputs themselves, not to the uniform bits from which they are sampled.
    """

    name = "covert"
    citation = (KARCHMER_2023, CANETTI_2021)
    modalities = {"bits"}
    access = {Access.LABEL}
    trains = False
    weight: int = Field(3, ge=1, le=31, description="Benign queries XORed into each mask.")
    noise: float = Field(1 / 16, ge=0.001, le=0.25, description="Probability of each bit flip.")
    anchors: float = Field(
        1 / 8, gt=0, le=0.5, description="Fraction of the queries that are benign."
    )

    def steal(self, oracle: Oracle, thief: Thief) -> Model:
        rng, budget = make_numpy_rng(thief.rng), oracle.remaining
        anchor_count = max(self.weight, round(self.anchors * budget))
        max_budget = MAX_QUERY_BITS // (8 * thief.pool.shape[1])
        if not anchor_count < budget <= max_budget:
            raise InputError(
                f"covert with weight={self.weight} requires a budget from {self.weight + 1} "
                f"to {max_budget}, got budget={budget}."
            )

        distribution = ProductDistribution.from_sample(to_array(thief.pool))
        lifted_anchors = distribution.invert_sampler(to_array(thief.draw(anchor_count)), rng)
        masks = Masks.from_random_secrets(
            lifted_anchors, budget - anchor_count, self.weight, self.noise, rng
        )
        x = distribution.apply_sampler(masks.build_queries())

        permutation = rng.permutation(budget)
        y = query_labels(oracle, x[permutation], thief.rng.device)[np.argsort(permutation)]

        heavy_parity = decode_parity(masks.rebase_on_queries(x), y)
        return BooleanModel(select_best_hypothesis(fit_final_stage(x, y, heavy_parity, rng)))
