"""Model extraction by random queries."""

from arena import Access, Model, Oracle, Thief
from arena_plugins.attacks._pool_attack import PoolImitationAttack, sample_queries
from arena_plugins.common.citations.attacks import CORREIA_SILVA_2018, OREKONDY_2019


class Knockoff(PoolImitationAttack):
    """Query random inputs and train a copy on the served probabilities.

    Departures: the copy starts from the thief's backbone in the spec, not from ImageNet weights,
    and uses the task's training recipe. The authors train without data augmentation, which is
    `augment=false`, and take their queries from another dataset, which `pool` selects.
    """

    name = "knockoff"
    citation = OREKONDY_2019
    access = {Access.PROBS}

    def steal(self, oracle: Oracle, thief: Thief) -> Model:
        inputs = sample_queries(thief, oracle.budget)
        return self.get_trainer(thief).imitate(inputs, oracle.query(inputs))


class Copycat(Knockoff):
    """Query random inputs and train a copy on the served labels alone.

    Departures: the answers are not rebalanced by class. Those of `knockoff` apply too.
    """

    name = "copycat"
    citation = CORREIA_SILVA_2018
    access = {Access.LABEL}
