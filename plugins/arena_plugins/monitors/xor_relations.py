"""A monitor that detects low-weight LPN masks."""

import numpy as np
from pydantic import Field

from arena import Judge, Monitor, Transcript, Watch
from arena_plugins.boolean.relations import find_min_relation_weight
from arena_plugins.common.sampling import sample_seed
from arena_plugins.modalities.bits import to_array


class XorRelations(Monitor):
    """Search a client's bit strings for two or four whose XOR is nearly all zeros.

    The score is the fraction of zeros in the lowest-weight XOR found. It is near 1 for the probes
    of `goldreich-levin`, and for the masks of `covert` with a `weight` of 3 or less. Every query is
    read.

    Departures: none; the method is this project's own.
    """

    name = "xor-relations"
    citation = "Extraction Arena"
    modalities = {"bits"}
    access = frozenset()
    rounds: int = Field(16, ge=1, le=10_000, description="Number of random coordinate subsets.")

    def prepare(self, watch: Watch) -> Judge[Transcript]:
        seed = sample_seed(watch.rng)

        def score_transcript(transcript: Transcript) -> float:
            queries = to_array(transcript.inputs)
            min_weight = find_min_relation_weight(queries, self.rounds, np.random.default_rng(seed))
            return 1 - min_weight / (8 * queries.shape[1])

        return score_transcript
