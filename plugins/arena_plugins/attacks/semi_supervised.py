"""Model extraction that also learns from the unqueried pool."""

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from arena import Access, Inputs, Model, Oracle, Output, Thief, imitation_loss
from arena_plugins.attacks._pool_attack import PoolImitationAttack, get_pool, sample_queries
from arena_plugins.attacks._strong_augmentation import augment_strongly
from arena_plugins.common.citations.attacks import JAGIELSKI_2020
from arena_plugins.common.citations.learning import SOHN_2020


class SemiSupervised(PoolImitationAttack):
    """Query a few images, and also train the copy on its own confident labels for the other images.

    The method is FixMatch. The copy labels a weakly augmented view of each unlabelled image. If its
    confidence reaches `threshold`, it is trained to give that label to a strongly augmented view.

    Departures: the extraction paper uses the semi-supervised method MixMatch; this uses its
    successor, FixMatch. The copy uses the task's training recipe, with no averaging of weights. The
    strong augmentation is an affine map, a change of colour and one grey square, in place of
    RandAugment. The unlabelled batch is 3 times the labelled one, not 7 times.
    """

    name = "semi-supervised"
    citation = (JAGIELSKI_2020, SOHN_2020)
    modalities = {"image"}
    access = {Access.LABEL}
    optional = {Access.PROBS}
    ratio: int = Field(3, ge=1, le=32, description="Unlabelled images per labelled one in a step.")
    threshold: float = Field(0.95, ge=0, le=1, description="Minimum confidence of a pseudo-label.")
    weight: float = Field(1.0, ge=0, description="Weight of the loss on unlabelled images.")

    def steal(self, oracle: Oracle, thief: Thief) -> Model:
        inputs = sample_queries(thief, oracle.budget)
        answer, pool, rng = oracle.query(inputs), get_pool(thief), thief.rng

        def fixmatch_loss(model: Model, batch: Inputs, indices: Tensor) -> Tensor:
            count = self.ratio * len(batch)
            pool_indices = torch.randint(len(pool), (count,), generator=rng, device=rng.device)
            weak_view = thief.modality.augment(pool[pool_indices], rng)
            with torch.no_grad():
                confidence, pseudo_labels = model(weak_view).logits.float().softmax(1).max(1)
            # One pass, so that batch normalisation sees both distributions as it does in FixMatch.
            embedding, logits = model(torch.cat([batch, augment_strongly(weak_view, rng)]))
            labelled_output = Output(embedding[: len(batch)], logits[: len(batch)])
            losses = F.cross_entropy(logits[len(batch) :].float(), pseudo_labels, reduction="none")
            unlabelled_loss = (losses * (confidence >= self.threshold)).mean()
            return imitation_loss(labelled_output, answer[indices]) + self.weight * unlabelled_loss

        return self.get_trainer(thief).fit(inputs, fixmatch_loss)
