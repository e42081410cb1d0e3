"""A graph watermark that is designed to transfer to extracted models."""

from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from arena import Deployment, Inputs, Model, Owner
from arena_plugins.common.citations.ownership import WANG_2023
from arena_plugins.common.sampling import sample_rows
from arena_plugins.common.triggers import append_triggers
from arena_plugins.defenses._entanglement import EntanglementLoss
from arena_plugins.defenses.backdoor_wm import BackdoorWm


class SurviveWm(BackdoorWm):
    """Train secret graphs (triggers) to share a class's features, so that a copy learns them too.

    Training maximises the soft nearest neighbour loss between the embeddings of the triggers and
    those of the target class's own graphs.

    Departures: the triggers are those of `backdoor-wm`, all with one label; appendix C.3 of the
    CREDIT paper draws their labels at random. They are mixed with the class in the embedding only,
    with the loss of `ewe`. The paper's further optimisation to recover accuracy is omitted.
    """

    name = "survive-wm"
    citation = WANG_2023
    weight: float = Field(0.5, ge=0, le=1000, description="Weight of the entanglement loss.")

    def deploy(self, owner: Owner) -> Deployment:
        key, entanglement_loss = self.make_key(owner), EntanglementLoss()

        def watermark_loss(model: Model, batch: Inputs, indices: Tensor) -> Tensor:
            trigger_batch = sample_rows(key, self.per_batch, owner.rng)
            combined = append_triggers(owner, batch, indices, trigger_batch)
            embedding, logits = model(combined.inputs)
            target_indices = (combined.labels == key.labels[0]).nonzero()[:, 0]
            is_trigger = target_indices >= len(indices)
            entanglement = entanglement_loss([embedding[target_indices]], is_trigger)
            return F.cross_entropy(logits, combined.labels) - self.weight * entanglement

        return Deployment(self, owner.train(watermark_loss), key)
