"""Evasion of a keyed shift of the logits."""

import torch
from pydantic import Field
from torch import Tensor

from arena import Edit, Evasion, Inputs, Modality, Model, Output, Split, Thief, Transcript
from arena_plugins.common.bisection import find_max_strength
from arena_plugins.common.sampling import sample_indices

MAX_STRENGTH = 10.0
MAX_CALIBRATION_ROWS = 5000


class MaskedModel(Model):
    """Applies the linear map `matrix` to the centred logits of `model`."""

    matrix: Tensor

    def __init__(self, model: Model, matrix: Tensor) -> None:
        super().__init__()
        self.model, self.chunk = model, model.chunk
        self.register_buffer("matrix", matrix)

    def forward(self, inputs: Inputs, edit: Edit | None = None) -> Output:
        embedding, logits = self.model(inputs, edit)
        return Output(embedding, (logits - logits.mean(1, keepdim=True)) @ self.matrix)


def select_unqueried(thief: Thief, transcript: Transcript) -> Inputs:
    """Return the inputs of the pool that are not in `transcript`; the pool if under a tenth are."""
    queried = set(thief.modality.rows(transcript.inputs))
    indices = [i for i, row in enumerate(thief.modality.rows(thief.pool)) if row not in queried]
    if 10 * len(indices) < len(thief.pool):
        return thief.pool
    return thief.pool[torch.tensor(indices, device=thief.rng.device)]


class KeyMask(Evasion):
    """Train a new model on the copy's labels for unqueried inputs, and randomly shift its logits.

    It is written against `keyed-logits` and the other verifiers that read the log. The copy labels
    the unqueried pool, so the new model memorises no served answer. The thief's own shift, which
    changes a fraction `flips` of the labels, is noise in the owner's estimate of the key. If less
    than a tenth of the pool is unqueried, the new model trains on all of it.

    Departures: none; the method is this project's own.
    """

    name = "key-mask"
    citation = "Extraction Arena"
    flips: float = Field(0.1, ge=0, lt=1, description="Fraction of labels that the shift changes.")

    def unfit(self, modality: Modality) -> str | None:
        # Centred binary logits have rank 1, so a linear map changes either no label or all.
        min_classes = 3 if self.flips else 2
        if modality.classes < min_classes:
            return f"requires {min_classes} classes with flips={self.flips}, got {modality.classes}"
        return None

    def evade(self, model: Model, transcript: Transcript, thief: Thief) -> Model:
        inputs, rng = select_unqueried(thief, transcript), thief.rng
        trainer = thief.trainer.but(seed=thief.trainer.seed + 1)
        student = trainer.train(Split(inputs, model.answer(inputs).label))
        if not self.flips:
            return student
        logits = student.predict(inputs[sample_indices(inputs, MAX_CALIBRATION_ROWS, rng)]).logits
        logits = logits - logits.mean(1, keepdim=True)
        identity = torch.eye(logits.shape[1], device=rng.device)
        mixing = (
            torch.randn(identity.shape, generator=rng, device=rng.device) / len(identity) ** 0.5
        )
        shift = logits @ mixing

        def measure_flips(strength: float) -> float:
            return float(((logits + strength * shift).argmax(1) != logits.argmax(1)).float().mean())

        strength = find_max_strength(measure_flips, self.flips, MAX_STRENGTH)
        return MaskedModel(student, identity + strength * mixing)
