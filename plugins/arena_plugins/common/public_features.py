"""Features of inputs that need no victim."""

from torch import Tensor, nn
from torch.nn import functional as F

from arena import Inputs, Modality, Network, Thief

MAX_FEATURE_COUNT = 1024


class PublicFeatures(nn.Module):
    """The output of `encoder`, or without one the modality's features, averaged down to 1,024."""

    def __init__(self, modality: Modality, encoder: nn.Module | None) -> None:
        super().__init__()
        self.modality, self.encoder = modality, encoder

    def forward(self, inputs: Inputs) -> Tensor:
        if self.encoder is not None:
            return self.encoder(inputs)
        features = self.modality.features(inputs)
        if features.shape[1] > MAX_FEATURE_COUNT:
            return F.adaptive_avg_pool1d(features, MAX_FEATURE_COUNT)
        return features


def compute_input_features(modality: Modality, inputs: Inputs) -> Tensor:
    """Return the modality's features of `inputs`, averaged down to 1,024, one batch at a time."""
    return Network(PublicFeatures(modality, None), None).predict(inputs).embedding


def build_feature_model(thief: Thief, inputs: Inputs) -> Network:
    """Return a model without a head. Its encoder is the thief's pretrained one, if it has one."""
    untrained = thief.trainer.build(inputs)
    model = Network(PublicFeatures(thief.modality, untrained.get_pretrained_encoder()), None)
    model.chunk = untrained.chunk
    return model
