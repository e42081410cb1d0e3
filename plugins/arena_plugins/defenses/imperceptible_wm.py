"""A graph watermark that encodes the owner's signature in small feature perturbations."""

import hashlib

import torch
from pydantic import Field
from torch import Tensor

from arena import Deployment, Inputs, Model, Owner, Split
from arena_plugins.common.citations.ownership import ZHANG_2024
from arena_plugins.common.sampling import sample_rows
from arena_plugins.common.triggers import append_triggers
from arena_plugins.defenses._graph_watermark import GraphWatermark


def encode_signature(signature: str, label_count: int, class_count: int) -> list[int]:
    """Return `label_count` class labels derived from the SHAKE-256 digest of `signature`."""
    digest = hashlib.shake_256(signature.encode()).digest(4 * label_count)
    return [int.from_bytes(digest[i : i + 4]) % class_count for i in range(0, len(digest), 4)]


class ImperceptibleWm(GraphWatermark):
    """Train the victim to give slightly altered graphs labels that encode the owner's signature.

    Each carrier graph's true label differs from its target label. Its edges are unchanged, and the
    bounded perturbation of its features is optimised jointly with the model.

    Departures: the paper classifies nodes, and a generator network makes trigger nodes that encode
    the owner's identity. Here whole graphs are the triggers, and their labels encode it. The
    changes to their features are trained together with the victim, with no generator.
    """

    name = "imperceptible-wm"
    citation = ZHANG_2024
    signature: str = Field("owner", min_length=1, description="Text that identifies the owner.")
    epsilon: float = Field(
        0.2, gt=0, le=10, description="Maximum perturbation, in standard deviations of the feature."
    )

    def deploy(self, owner: Owner) -> Deployment:
        rng, data = owner.rng, owner.data
        signature_labels = encode_signature(self.signature, self.triggers, owner.modality.classes)
        labels = data.labels.new_tensor(signature_labels)
        carriers = data.inputs[self._select_carriers(data.labels, labels, rng)]
        bound = self.epsilon * data.inputs.x.std(0)
        phase = torch.zeros_like(carriers.x, requires_grad=True)

        def build_triggers() -> Split:
            # The sine bounds the perturbation; frequency 5 lets a short training reach the bound.
            return Split(carriers.with_features(carriers.x + bound * (5 * phase).sin()), labels)

        def watermark_loss(model: Model, batch: Inputs, indices: Tensor) -> Tensor:
            trigger_batch = sample_rows(build_triggers(), self.per_batch, rng)
            combined = append_triggers(owner, batch, indices, trigger_batch)
            return owner.modality.loss(model, combined.inputs, combined.labels)

        model = owner.train(watermark_loss, extra=[phase])
        with torch.no_grad():
            return Deployment(self, model, build_triggers())

    @staticmethod
    def _select_carriers(
        true_labels: Tensor, target_labels: Tensor, rng: torch.Generator
    ) -> Tensor:
        """Return, for each of `target_labels`, the index of a row with a different true label.

        An index repeats only after all eligible rows have been selected.
        """
        priorities = torch.rand(len(true_labels), generator=rng, device=rng.device)
        indices = []
        for label in target_labels:
            indices.append(priorities.where(true_labels != label, torch.inf).argmin())
            priorities[indices[-1]] += 1
        return torch.stack(indices)
