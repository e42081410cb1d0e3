"""VarDetect: a benign client's latents have the same distribution as the owner's."""

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from arena import Judge, Monitor, Transcript, Watch, iterate_batches
from arena_plugins.common.citations.defenses import PAL_2021
from arena_plugins.common.sampling import sample_indices

LATENT_SIZE = 32
HIDDEN_SIZE = 128
OUTLIER_MEAN = 5.0
MIN_NOISE_WEIGHT, MAX_NOISE_WEIGHT = 0.2, 0.3
BANDWIDTHS = (1, 5, 10, 15, 20)
HALF_BATCH_SIZE = 64
TRAINING_ROWS = 5_000
REFERENCE_ROWS = 200


class VarDetect(Monitor):
    """How far a client's queries are from the owner's data, in an autoencoder's latent space.

    The VAE learns to map the owner's data to N(0, I), and that data blended with Gaussian noise to
    N(5, I). The score is the largest maximum mean discrepancy between the latents of `buffer`
    consecutive queries and those of the owner's data.

    Departures: the variational autoencoder is a small fully connected network, so that it suits any
    task, and trains for a fixed number of steps. The noise that makes its training outliers is in
    units of each feature's range. The distance (maximum mean discrepancy) uses the latent means of
    a whole buffer of consecutive queries, not random subsamples. At most `buffers` buffers are
    read, spread over the transcript.
    """

    name = "vardetect"
    citation = PAL_2021
    access = frozenset()
    steps: int = Field(300, ge=1, le=1_000_000, description="Training steps of the VAE.")
    buffer: int = Field(100, ge=2, le=2000, description="Consecutive queries in a buffer.")
    buffers: int = Field(10, ge=1, le=1000, description="Maximum number of buffers scored.")

    def prepare(self, watch: Watch) -> Judge[Transcript]:
        modality, rng = watch.modality, watch.rng
        train_inputs = watch.data.inputs[sample_indices(watch.data, TRAINING_ROWS, rng)]
        encoder = train_encoder(modality.features(train_inputs), self.steps, rng)
        reference_latents, _ = encoder(modality.features(train_inputs[:REFERENCE_ROWS]))

        def score_transcript(transcript: Transcript) -> float:
            query_count, device = len(transcript), transcript.inputs.device
            buffer_size = min(self.buffer, query_count)
            buffer_count = min(self.buffers, -(-query_count // buffer_size))
            offsets = torch.linspace(query_count - buffer_size, 0, buffer_count, device=device)
            indices = offsets.long()[:, None] + torch.arange(buffer_size, device=device)
            features = modality.features(transcript.inputs[indices.flatten()])
            latents = torch.cat([encoder(batch)[0] for batch in iterate_batches(features)])
            buffers = latents.view(-1, buffer_size, LATENT_SIZE)
            return float(compute_mmd(buffers, reference_latents).max())

        return score_transcript


class VaeEncoder(nn.Module):
    """Maps features to the mean and standard deviation of the latent posterior."""

    feature_min: Tensor
    feature_mean: Tensor
    feature_range: Tensor

    def __init__(self, features: Tensor, rng: torch.Generator) -> None:
        super().__init__()
        statistics = [
            (batch.amin(0), batch.amax(0), batch.mean(0) * (len(batch) / len(features)))
            for batch in iterate_batches(features)
        ]
        minima, maxima, weighted_means = map(torch.stack, zip(*statistics, strict=True))
        feature_range = maxima.amax(0) - minima.amin(0)
        self.register_buffer("feature_min", minima.amin(0))
        self.register_buffer("feature_mean", weighted_means.sum(0))
        self.register_buffer("feature_range", torch.where(feature_range > 0, feature_range, 1))
        self.layers = _build_mlp(features.shape[1], 2 * LATENT_SIZE, rng)

    def normalize_features(self, features: Tensor) -> Tensor:
        return (features - self.feature_mean) / self.feature_range

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        mean, raw_std = self.layers(self.normalize_features(features)).chunk(2, dim=1)
        return mean, F.softplus(raw_std) + 1e-4


def train_encoder(features: Tensor, step_count: int, rng: torch.Generator) -> VaeEncoder:
    """Train the VAE on batches of half `features` and half outliers, and return its encoder."""
    device, width = features.device, features.shape[1]
    encoder, decoder = VaeEncoder(features, rng), _build_mlp(LATENT_SIZE, width, rng)
    optimizer = torch.optim.Adam([*encoder.parameters(), *decoder.parameters()], 3e-3, fused=True)
    prior_mean = torch.tensor([0, OUTLIER_MEAN], device=device)
    prior_mean = prior_mean.repeat_interleave(HALF_BATCH_SIZE)[:, None]
    with torch.enable_grad():
        for _ in range(step_count):
            shape = (2 * HALF_BATCH_SIZE,)
            indices = torch.randint(len(features), shape, generator=rng, device=device)
            batch = features[indices].clone()  # A lazy selection is read-only.
            unit_noise = torch.randn(HALF_BATCH_SIZE, width, generator=rng, device=device)
            noise_means, draws = torch.rand(2, HALF_BATCH_SIZE, 1, generator=rng, device=device)
            noise_weights = MIN_NOISE_WEIGHT + draws * (MAX_NOISE_WEIGHT - MIN_NOISE_WEIGHT)
            noise = encoder.feature_min + encoder.feature_range * (noise_means + unit_noise)
            outliers = batch[HALF_BATCH_SIZE:].lerp_(noise, noise_weights)
            outliers.clamp_(encoder.feature_min, encoder.feature_min + encoder.feature_range)
            mean, std = encoder(batch)
            latents = mean + std * torch.randn(mean.shape, generator=rng, device=device)
            divergence = ((mean - prior_mean).square() + std.square() - 2 * std.log() - 1).sum() / 2
            reconstruction_loss = F.mse_loss(
                decoder(latents), encoder.normalize_features(batch), reduction="sum"
            )
            loss = reconstruction_loss + divergence / 2
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    optimizer.zero_grad()
    return encoder.requires_grad_(False)


def compute_mmd(samples: Tensor, reference: Tensor) -> Tensor:
    """Return the Gaussian-kernel MMD between each of `samples` [m, n, d] and `reference` [r, d]."""
    reference = reference[None]
    squared_mmd = (
        _compute_kernel_mean(samples, samples)
        + _compute_kernel_mean(reference, reference)
        - 2 * _compute_kernel_mean(samples, reference)
    )
    return squared_mmd.clamp(min=0).sqrt()


def _compute_kernel_mean(x: Tensor, y: Tensor) -> Tensor:
    """Return the mean kernel value over all row pairs of `x` and `y`, summed over `BANDWIDTHS`."""
    squared_distances = torch.cdist(x, y).square_()
    # The clamp avoids subnormal floats, whose arithmetic is slow.
    kernel_means = [
        (squared_distances / (-2 * bandwidth**2)).clamp_(min=-60).exp_().mean((1, 2))
        for bandwidth in BANDWIDTHS
    ]
    return torch.stack(kernel_means).sum(0)


def _build_mlp(input_size: int, output_size: int, rng: torch.Generator) -> nn.Module:
    hidden_layer, output_layer = (
        nn.utils.skip_init(nn.Linear, *shape, device=rng.device)
        for shape in ((input_size, HIDDEN_SIZE), (HIDDEN_SIZE, output_size))
    )
    for layer in (hidden_layer, output_layer):
        nn.init.kaiming_uniform_(layer.weight, a=5**0.5, generator=rng)
        nn.init.zeros_(layer.bias)
    return nn.Sequential(hidden_layer, nn.LeakyReLU(0.2), output_layer)
