"""Fourier learning with unmasked membership queries."""

from pydantic import Field

from arena import Access, Attack, InputError, Model, Oracle, Thief
from arena_plugins.boolean.fourier import find_heavy_parity
from arena_plugins.boolean.goldreich_levin import (
    decode_candidates,
    find_influential_bits,
    make_probe_queries,
)
from arena_plugins.boolean.learners import fit_final_stage, select_best_hypothesis
from arena_plugins.common.citations.attacks import GOLDREICH_1989, KUSHILEVITZ_1993
from arena_plugins.modalities.bits import BooleanModel, make_numpy_rng, query_labels, to_array


class GoldreichLevin(Attack):
    """Learn a boolean function by flipping each bit of a few inputs, without hiding the pattern.

    The points form a random affine subspace. For each assignment of a parity's values on its
    basis, the labels of the neighbours vote on each bit of that parity. The remaining budget is
    used for benign queries, which validate the candidates and train the final stage of `covert`.

    Departures: the number of probed inputs is as large as the budget allows, not as a target
    accuracy requires. The copy is one parity (an XOR of input bits) combined with a lookup table,
    or else decision trees. Kushilevitz and Mansour take the sign of a weighted sum of all the
    parities that correlate with the function.
    """

    name = "goldreich-levin"
    citation = (GOLDREICH_1989, KUSHILEVITZ_1993)
    modalities = {"bits"}
    access = {Access.LABEL}
    trains = False
    share: float = Field(
        0.5, gt=0, le=0.9, description="Maximum fraction of the budget used for probes."
    )

    def steal(self, oracle: Oracle, thief: Thief) -> Model:
        rng, device = make_numpy_rng(thief.rng), thief.rng.device
        bit_count = 8 * thief.pool.shape[1]
        point_count = int(self.share * oracle.remaining) // (bit_count + 1)
        if point_count == 0:
            raise InputError(
                f"goldreich-levin requires {bit_count + 1} queries to probe one point, "
                f"which exceeds share={self.share:g} of budget={oracle.remaining}."
            )
        probe_labels = query_labels(
            oracle, make_probe_queries(bit_count, point_count.bit_length() - 1, rng), device
        )
        x = to_array(thief.draw(oracle.remaining))
        y = query_labels(oracle, x, device)
        heavy_parity = find_heavy_parity(x, y, decode_candidates(probe_labels, bit_count))
        return BooleanModel(
            select_best_hypothesis(
                fit_final_stage(
                    x, y, heavy_parity, rng, find_influential_bits(probe_labels, bit_count)
                )
            )
        )
