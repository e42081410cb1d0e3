"""DAWN's verification."""

from arena import Access, Claim, Judge, Rule, Ruled, Split, Suspect, Transcript, Verifier
from arena_plugins.common.citations.ownership import SZYLLER_2021
from arena_plugins.common.triggers import make_trigger_judge
from arena_plugins.defenses.dawn import QUERY_KEY, QueryKey
from arena_plugins.verifiers._log_cache import LogCache


def find_logged_triggers(key: QueryKey, log: Transcript) -> Split:
    """Return the distinct queries in `log` that `key` marks, with the altered labels served."""
    indices, hashes = key.find_triggers(log.inputs)
    index_by_hash = dict(zip(hashes.tolist(), indices.tolist(), strict=True))
    return Split(log.inputs, log.answer.label)[indices.new_tensor(list(index_by_hash.values()))]


class Dawn(Verifier):
    """The fraction of a client's mislabelled queries on which the suspect repeats the served label.

    If the client's log contains no marked query, every suspect scores 0.

    Departures: the verdict comes from the calibrated test that every verifier uses, with the
    paper's rule reported beside it. There is no cryptographic commitment to the triggers.
    """

    name = "dawn"
    citation = SZYLLER_2021
    needs_key = QUERY_KEY
    reads_log = True
    log_access = {Access.LABEL}

    def prepare(self, claim: Claim) -> Judge[Suspect]:
        key = claim.deployment.key
        cache = LogCache(lambda suspect: find_logged_triggers(key, suspect.log))

        def score_suspect(suspect: Suspect) -> float:
            triggers = cache.get_value(suspect)
            return make_trigger_judge(triggers)(suspect) if len(triggers) else 0.0

        return Ruled(score_suspect, Rule("more than half of the triggers match", threshold=0.5))
