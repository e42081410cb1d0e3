"""The trainable layers on top of an encoder, and the model that joins the two."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from arena import Edit, Inputs, Model, Network, Output
from arena_plugins.encoders.features import FrozenEncoder

CHUNK_SIZES = {"image": 128, "text": 1024}
CONTRASTIVE_TEMPERATURE = 0.05
DROPOUT_PROBABILITY = 0.1


class ScaledLinear(nn.Linear):
    """A linear layer whose output is multiplied by `gain`, which also scales Adam's steps."""

    def __init__(self, in_features: int, out_features: int, gain: float) -> None:
        super().__init__(in_features, out_features)
        self.gain = gain
        self.set_affine_map(self.weight, self.bias)

    @torch.no_grad()
    def set_affine_map(self, weight: Tensor, bias: Tensor) -> None:
        """Make the layer compute `inputs @ weight.T + bias`."""
        self.weight.copy_(weight / self.gain)
        self.bias.copy_(bias / self.gain)

    def forward(self, inputs: Tensor) -> Tensor:
        outputs = super().forward(inputs)
        return outputs if self.gain == 1 else outputs * self.gain


class Standardize(nn.Module):
    """Centres features on the mean of `sample`, and divides all of them by one scale."""

    mean: Tensor
    scale: Tensor

    def __init__(self, sample: Tensor) -> None:
        super().__init__()
        # The bound applies if all rows of `sample` are equal.
        min_scale = 0.01 * sample.square().mean().sqrt() + 1e-12
        self.register_buffer("mean", sample.mean(0))
        self.register_buffer("scale", sample.var(0, correction=0).mean().sqrt().maximum(min_scale))

    def forward(self, features: Tensor) -> Tensor:
        return (features - self.mean) / self.scale


class RmsNormalize(nn.Module):
    def forward(self, embedding: Tensor) -> Tensor:
        return F.rms_norm(embedding, embedding.shape[1:], eps=1e-12)


def build_classifier_head(sample: Tensor, width: int, class_count: int, gain: float) -> Network:
    """Return a network whose hidden layer is the embedding. `sample` is features [n, d]."""
    hidden_layer = ScaledLinear(sample.shape[1], width, gain)
    body = nn.Sequential(Standardize(sample), hidden_layer, nn.ReLU())
    return Network(body, ScaledLinear(width, class_count, gain))


def build_embedding_head(sample: Tensor, width: int, gain: float) -> Network:
    """Return an affine map that starts as a random rotation, and so preserves cosine similarity."""
    standardize, projection = Standardize(sample), ScaledLinear(sample.shape[1], width, gain)
    rotation = nn.init.orthogonal_(torch.empty_like(projection.weight))
    projection.set_affine_map(rotation, rotation @ standardize.mean / standardize.scale)
    body = nn.Sequential(standardize, nn.Dropout(DROPOUT_PROBABILITY), projection, RmsNormalize())
    return Network(body, None)


def compute_contrastive_loss(model: Model, inputs: Inputs) -> Tensor:
    """Return unsupervised SimCSE's loss: match each input to itself under other dropout masks."""
    first, second = (F.normalize(model(inputs).embedding.float(), dim=1) for _ in range(2))
    target_indices = torch.arange(len(inputs), device=inputs.device)
    return F.cross_entropy(first @ second.T / CONTRASTIVE_TEMPERATURE, target_indices)


class EncoderModel(Model):
    """Applies `head` to the features of `encoder`, which is frozen or trainable."""

    supports_channels_last = False

    def __init__(self, encoder: nn.Module, head: Network, modality_name: str) -> None:
        super().__init__()
        self.encoder, self.head = encoder, head
        self.chunk = CHUNK_SIZES[modality_name] if isinstance(encoder, FrozenEncoder) else 32

    def forward(self, inputs: Inputs, edit: Edit | None = None) -> Output:
        return self.head(self.encoder(inputs), edit)

    def get_pretrained_encoder(self) -> nn.Module:
        return self.encoder

    def prepare_training(self, inputs: Inputs) -> None:
        """Fill the feature cache in chunks, which is faster than one training batch at a time."""
        if isinstance(self.encoder, FrozenEncoder):
            for start in range(0, len(inputs), self.chunk):
                self.encoder(inputs[start : start + self.chunk])
