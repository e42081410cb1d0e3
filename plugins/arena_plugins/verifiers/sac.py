"""Fingerprinting by the correlations between a model's outputs."""

from typing import Literal

from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from arena import Access, Claim, Judge, Modality, Probe, Suspect, Verifier
from arena_plugins.common.citations.ownership import GUAN_2022
from arena_plugins.modalities.images import Images
from arena_plugins.verifiers._probe_selection import find_victim_errors, sample_cutmix_images

CUTMIX_IMAGE_COUNT = 100


def compute_distance_matrix(outputs: Tensor) -> Tensor:
    """Return (1 − cosine) / 2 for each pair of rows of `outputs`."""
    directions = F.normalize(outputs)
    return (1 - directions @ directions.T) / 2


class Sac(Verifier):
    """Whether the suspect and the victim give similar outputs to the same pairs of inputs.

    The score is minus the mean absolute difference between their matrices of pairwise cosines.
    `probes=errors` is the paper's SAC-w, and `probes=cutmix` its SAC-m.

    Departures: the inputs are those that the victim misclassifies; the authors also consult other
    models to choose them. The outputs are probabilities; their code reads logits.
    """

    name = "sac"
    citation = GUAN_2022
    access = {Access.PROBS}
    probes: Literal["errors", "cutmix"] = Field("errors", description="The kind of probe.")
    n: int = Field(1000, ge=2, le=10_000, description="Maximum number of errors.")

    def unfit(self, modality: Modality) -> str | None:
        if self.probes == "cutmix" and not isinstance(modality, Images):
            return f"probes=cutmix works on image tasks, not {modality.name}"
        return None

    def prepare(self, claim: Claim) -> Judge[Suspect]:
        queries: Probe | Tensor = claim.probe()
        rows: Tensor | slice = slice(None)
        if self.probes == "errors":
            rows = find_victim_errors(claim, self.n)
        else:
            assert isinstance(claim.modality, Images)
            images = claim.verify.inputs
            queries = sample_cutmix_images(images, CUTMIX_IMAGE_COUNT, claim.modality, claim.rng)
        victim_probs = claim.victim.query(queries).probs[rows]

        def score_suspect(suspect: Suspect) -> float:
            matrix = compute_distance_matrix(suspect.query(queries).probs[rows])
            return -float(F.l1_loss(matrix, compute_distance_matrix(victim_probs)))

        return score_suspect
