"""A handle to a frozen encoder, whose features are computed once for each input and cached."""

from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from importlib.metadata import version

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from arena import InputError, Inputs, Modality, RowCache
from arena_plugins.encoders.image_encoder import load_image_encoder
from arena_plugins.encoders.sources import ModelSource, describe_error
from arena_plugins.encoders.text_encoder import TextEncoder
from arena_plugins.encoders.transformers_loader import silence_transformers

FEATURE_VERSION = 1
"""Increment this when a change to this package alters an encoder's output."""
IMAGE_BATCH_SIZE = 16
MAX_LOADED_ENCODERS = 4


@dataclass(frozen=True)
class EncoderConfig:
    """Everything that determines an encoder. It holds no weights."""

    source: ModelSource
    modality_name: str
    size: int | None
    prefix: str | None

    def load_encoder(self) -> nn.Module:
        """Return a new encoder on the CPU, in eval mode."""
        directory = self.source.fetch_directory()
        try:
            # A cache miss must leave the global generator in the same state as a cache hit.
            with torch.random.fork_rng(devices=[]), torch.device("cpu"), silence_transformers():
                if self.modality_name == "text":
                    return TextEncoder(directory, self.prefix).eval()
                return load_image_encoder(directory, self.size).eval()
        except Exception as error:
            reason = describe_error(error)
            if "trust_remote_code" in str(error):
                reason = "it requires custom code, which is never run."
            raise InputError(f"Cannot load model={self.source.location}: {reason}") from error


class FrozenEncoder(nn.Module):
    """Returns cached features. A process loads the weights only for an input that is not cached.

    The weights are not parameters of this module, so they are never trained, copied or stored.
    """

    def __init__(self, config: EncoderConfig, modality: Modality) -> None:
        super().__init__()
        self.config, self.modality = config, modality

    def forward(self, inputs: Inputs) -> Tensor:
        if isinstance(inputs, Tensor) and inputs.requires_grad and torch.is_grad_enabled():
            return self._encode_inputs(inputs)

        @torch.no_grad()
        def compute_features(indices: list[int]) -> Tensor:
            return self._encode_inputs(inputs[torch.tensor(indices, device=inputs.device)])

        # An image's bytes do not determine its shape.
        row_shape = tuple(inputs.shape[1:]) if isinstance(inputs, Tensor) else None
        row_cache = _get_row_cache(self._identity, inputs.device.type, row_shape)
        features = row_cache.get_or_compute(self.modality.rows(inputs), compute_features)
        return features.to(inputs.device)

    @cached_property
    def _identity(self) -> tuple[object, ...]:
        config = self.config
        return config.source.revision, config.modality_name, config.size, config.prefix

    def _encode_inputs(self, inputs: Inputs) -> Tensor:
        encoder = _get_shared_encoder(self.config, inputs.device)
        if not isinstance(inputs, Tensor):
            return _run_in_float32(encoder, inputs)
        batches = inputs.split(IMAGE_BATCH_SIZE)
        if len(batches) == 1 or not inputs.requires_grad:
            return torch.cat([_run_in_float32(encoder, batch) for batch in batches])
        # Recomputing activations in the backward pass keeps only one batch of them in memory.
        return torch.cat(
            [checkpoint(_run_in_float32, encoder, batch, use_reentrant=False) for batch in batches]
        )


def _run_in_float32(encoder: nn.Module, inputs: Inputs) -> Tensor:
    with torch.autocast(inputs.device.type, enabled=False):
        return encoder(inputs)


@lru_cache(MAX_LOADED_ENCODERS)
def _get_shared_encoder(config: EncoderConfig, device: torch.device) -> nn.Module:
    return config.load_encoder().requires_grad_(False).to(device)


@cache
def _get_row_cache(identity: object, device_type: str, row_shape: object) -> RowCache:
    versions = FEATURE_VERSION, *map(version, ("timm", "torch", "torchvision", "transformers"))
    return RowCache(identity, versions, device_type, row_shape)
