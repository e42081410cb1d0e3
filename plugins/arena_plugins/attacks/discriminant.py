"""Model extraction with a linear discriminant."""

from pydantic import Field
from torch import nn

from arena import Access, Model, Oracle, Thief
from arena_plugins.attacks._pool_attack import PoolAttack, sample_queries
from arena_plugins.common.discriminant import fit_discriminant
from arena_plugins.common.public_features import build_feature_model


class Discriminant(PoolAttack):
    """Fit a linear classifier to the served labels, which is too simple to copy most watermarks.

    The classifier is a linear discriminant. Its features are those of the thief's pretrained
    encoder, or else the inputs themselves.

    Departures: none; the method is this project's own.
    """

    name = "discriminant"
    citation = "Extraction Arena"
    access = {Access.LABEL}
    shrinkage: float = Field(
        0.1, gt=0, le=1, description="Weight of the identity in the covariance."
    )

    def steal(self, oracle: Oracle, thief: Thief) -> Model:
        inputs = sample_queries(thief, oracle.budget)
        labels, model = oracle.query(inputs).label, build_feature_model(thief, inputs)
        features, class_count = model.predict(inputs).embedding, thief.modality.classes
        weight, bias = fit_discriminant(features, labels, class_count, self.shrinkage)
        model.head = nn.Linear(features.shape[1], class_count, device=features.device)
        model.head.load_state_dict({"weight": weight, "bias": bias})
        return model
