"""The verifiers of EmbMarker and WARDEN."""

from pydantic import Field
from torch.nn import functional as F

from arena import Access, Claim, Judge, Suspect, Verifier
from arena_plugins.defenses import embmarker
from arena_plugins.modalities.texts import Texts


class EmbMarker(Verifier):
    """How much nearer to the secret target the suspect embeds trigger words than random words.

    The score is the difference in mean cosine. The target is the suspect's own embedding of the
    target text, as in the paper's test for transformed embeddings, so any width or rotation works.

    Departures: the verdict comes from the calibrated test that every verifier uses, not from a
    Kolmogorov-Smirnov test.
    """

    name = "embmarker"
    citation = embmarker.EmbMarker.citation
    modalities = {"text"}
    access = {Access.EMBEDDING}
    needs_key = embmarker.EMBMARKER_KEY
    texts: int = Field(20, ge=1, le=10_000, description="Texts of each kind, for each target.")

    def prepare(self, claim: Claim) -> Judge[Suspect]:
        key, text_count = claim.deployment.key, self.texts
        vocabulary = list(embmarker.count_documents(claim.data.inputs))
        strings = [
            " ".join(embmarker.sample_words(words, key.full_count, claim.rng))
            for words in [vocabulary, *key.word_groups]
            for _ in range(text_count)
        ]
        queries = Texts([*strings, *key.target_texts.strings], claim.rng.device)

        def score_suspect(suspect: Suspect) -> float:
            directions = F.normalize(suspect.query(queries).embedding)
            means = directions[: len(strings)].unflatten(0, (-1, text_count)).mean(1)
            gaps = ((means[1:] - means[0]) * directions[len(strings) :]).sum(1)
            return float(gaps.max())

        return score_suspect


class Warden(EmbMarker):
    """The largest `embmarker` score over the secret targets of the defense `warden`.

    Departures: those of `embmarker`. The controls take the same maximum, which corrects for the
    number of targets.
    """

    name = "warden"
    citation = embmarker.Warden.citation
    needs_key = embmarker.WARDEN_KEY
