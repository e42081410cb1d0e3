"""Learning from benign queries alone."""

from arena import Access, Attack, Model, Oracle, Thief
from arena_plugins.boolean.learners import fit_passive_learners, select_best_hypothesis
from arena_plugins.common.citations.attacks import KARCHMER_2023
from arena_plugins.modalities.bits import BooleanModel, make_numpy_rng, query_labels, to_array


class Passive(Attack):
    """Learn a boolean function from benign queries alone: the baseline that no monitor can detect.

    It keeps the best of several learners: guess-and-eliminate over GF(2), and the final stage of
    `covert`, which is a Fourier search, a table over a few variables, a decision tree and boosted
    trees. Each estimates its error on held-out labels.

    Departures: the paper allows any efficient learning algorithm. This attack tries Gaussian
    elimination, a search for correlated parities, a lookup table, a decision tree and boosted
    trees.
    """

    name = "passive"
    citation = KARCHMER_2023
    modalities = {"bits"}
    access = {Access.LABEL}
    trains = False

    def steal(self, oracle: Oracle, thief: Thief) -> Model:
        x = to_array(thief.draw(oracle.remaining))
        y = query_labels(oracle, x, thief.rng.device)
        return BooleanModel(
            select_best_hypothesis(fit_passive_learners(x, y, make_numpy_rng(thief.rng)))
        )
