"""A verifier that looks for the service's peculiar answers in a suspect."""

import torch
from torch import Tensor
from torch.nn import functional as F

from arena import Access, Claim, InputError, Judge, Suspect, Verifier
from arena_plugins.common.answers import to_probabilities
from arena_plugins.verifiers._log_cache import LogCache


class ResidualLog(Verifier):
    """Whether the suspect repeats the labels served to a client where independent models disagree.

    The score is the cosine between the suspect's and the service's deviations from the reference
    models' mean probabilities, on the logged queries.

    Departures: none; the method is this project's own.
    """

    name = "residual-log"
    citation = "Extraction Arena"
    optional = {Access.PROBS}
    references = True
    reads_log = True
    log_access = {Access.LABEL}

    def prepare(self, claim: Claim) -> Judge[Suspect]:
        references, class_count = [*claim.strangers, *claim.twins], claim.modality.classes
        if not references:
            raise InputError(f"`{self.name}` requires a reference stranger or twin, got 0.")

        def read_log(suspect: Suspect) -> tuple[Tensor, Tensor]:
            log = suspect.log
            answers = [
                to_probabilities(model.query(log.inputs), class_count) for model in references
            ]
            consensus = torch.stack(answers).mean(0)
            return consensus, F.one_hot(log.answer.label, class_count) - consensus

        cache = LogCache(read_log)

        def score_suspect(suspect: Suspect) -> float:
            if Access.LABEL not in suspect.log.answer.fields:
                return 0.0
            consensus, served_residuals = cache.get_value(suspect)
            residuals = to_probabilities(suspect.query(suspect.log.inputs), class_count) - consensus
            return float(
                torch.cosine_similarity(residuals.flatten(), served_residuals.flatten(), 0)
            )

        return score_suspect
