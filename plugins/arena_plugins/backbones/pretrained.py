"""The backbone for pretrained Hugging Face and timm encoders."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import torch
from pydantic import Field, PrivateAttr, field_validator, model_validator
from torch import Tensor

from arena import Backbone, Download, InputError, Inputs, Modality, Model, Recipe
from arena_plugins.encoders import heads
from arena_plugins.encoders.features import EncoderConfig, FrozenEncoder
from arena_plugins.encoders.sources import (
    ModelSource,
    describe_error,
    download_source,
    resolve_source,
)
from arena_plugins.modalities.images import Images
from arena_plugins.modalities.texts import Texts

HUB_NAME_PATTERN = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)
CLASSIFIER_WIDTH = 256
SAMPLE_SIZE = 256
"""The number of training inputs from which the features' mean and scale are estimated."""
FROZEN_RECIPE = Recipe(
    epochs=6, min_steps=90, lr=5e-3, weight_decay=0.5, augment=False, bf16="never"
)
FINE_TUNING_RECIPE = Recipe(epochs=3, min_steps=100, batch_size=32, lr=5e-5)
FINE_TUNING_HEAD_GAIN = 50.0
"""The head's learning rate as a multiple of the encoder's, with `frozen=false`."""


@dataclass
class _PinnedSource:
    """The version that the planner resolved. Workers receive it with the backbone."""

    source: ModelSource | None = field(default=None, compare=False)


class Pretrained(Backbone):
    """A trained head on a pretrained Hugging Face or timm encoder, which is frozen by default.

    The embedding is a layer of the head, so it differs between models that share an encoder.
    """

    name = "pretrained"
    modalities = {"image", "text"}
    is_differentiable = True
    unseeded_parameters = {"revision"}
    model: str | Path = Field(description="A name on the Hugging Face Hub, or a local directory.")
    revision: str | None = Field(
        None, min_length=1, description="A branch, tag or commit on the Hub."
    )
    frozen: bool = Field(True, description="Train only the head, on cached features.")
    width: int | None = Field(
        None,
        ge=1,
        le=16384,
        description="Size of the embedding. If unset, 256, or without classes the encoder's.",
    )
    size: int | None = Field(
        None, ge=8, le=2048, description="Images: the encoder's input side in pixels."
    )
    prefix: str | None = Field(None, description="Text: prepended to each input, as E5 requires.")
    _pinned: _PinnedSource = PrivateAttr(default_factory=_PinnedSource)

    @field_validator("model")
    @classmethod
    def _parse_location(cls, model: str | Path) -> str | Path:
        """Return a directory as a `Path`, which keeps it out of the seeds, or else a Hub name."""
        if model and Path(model).expanduser().is_dir():
            return Path(model).expanduser()
        if isinstance(model, Path) or not HUB_NAME_PATTERN.fullmatch(model):
            raise ValueError("expected an existing directory, or a Hub name such as OWNER/NAME")
        return model

    @model_validator(mode="after")
    def _validate_revision(self) -> Self:
        if self.revision is not None and isinstance(self.model, Path):
            raise ValueError(f"revision={self.revision} requires a Hub name, got a directory")
        return self

    def resolve_revision(self) -> str:
        source = self._pinned.source = resolve_source(self.model, self.revision)
        name = self.model.absolute().name if isinstance(self.model, Path) else self.model
        return f"{name}@{source.revision}"

    def get_pinned_parameters(self) -> dict[str, str]:
        return {} if isinstance(self.model, Path) else {"revision": self._get_source().revision}

    def list_downloads(self) -> Sequence[Download]:
        return self._get_source().list_downloads()

    def unfit(self, modality: Modality) -> str | None:
        if reason := super().unfit(modality):
            return reason
        if modality.name not in (supported := self._get_source().modalities):
            return f"model={self.model} encodes {min(supported)} inputs, not {modality.name}"
        if isinstance(modality, Images) and modality.channels not in (1, 3):
            return f"requires 1 or 3 channels, got {modality.channels}"
        return None

    def validate_support(self, modality: Modality) -> None:
        """Download the model and encode one input, unless its features are already cached."""
        parameter = "size" if modality.name == "text" else "prefix"
        if (value := getattr(self, parameter)) is not None:
            raise InputError(
                f"pretrained: {parameter}={value} does not apply to {modality.name} tasks."
            )
        download_source(self._get_source(), self.revision)
        probe: Inputs = Texts(["probe"])
        if isinstance(modality, Images):
            probe = torch.full((1, modality.channels, modality.height, modality.width), 0.5)
        try:
            self._make_frozen_encoder(modality)(probe)
        except InputError:
            raise
        except Exception as error:
            with_size = f" with size={self.size}" if self.size else ""
            raise InputError(
                f"model={self.model} fails on {modality.name} inputs{with_size}: "
                f"{describe_error(error)}"
            ) from error

    def build(self, modality: Modality, inputs: Inputs) -> Model:
        frozen_encoder = self._make_frozen_encoder(modality)
        sample = frozen_encoder(inputs[:SAMPLE_SIZE]).cpu()
        gain = 1.0 if self.frozen else FINE_TUNING_HEAD_GAIN
        if modality.classes:
            width = self.width or CLASSIFIER_WIDTH
            head = heads.build_classifier_head(sample, width, modality.classes, gain)
        else:
            head = heads.build_embedding_head(sample, self.width or sample.shape[1], gain)
        encoder = frozen_encoder if self.frozen else frozen_encoder.config.load_encoder()
        return heads.EncoderModel(encoder, head, modality.name).train()

    def adapt(self, recipe: Recipe) -> Recipe:
        if self.frozen:
            return FROZEN_RECIPE
        return FINE_TUNING_RECIPE.but(augment=recipe.augment)

    def compute_loss(
        self, modality: Modality, model: Model, inputs: Inputs, labels: Tensor
    ) -> Tensor:
        """Without classes, use a loss that leaves `inputs` unchanged, so that the cache is hit."""
        if modality.classes:
            return super().compute_loss(modality, model, inputs, labels)
        return heads.compute_contrastive_loss(model, inputs)

    def _get_source(self) -> ModelSource:
        return self._pinned.source or resolve_source(self.model, self.revision)

    def _make_frozen_encoder(self, modality: Modality) -> FrozenEncoder:
        config = EncoderConfig(self._get_source(), modality.name, self.size, self.prefix)
        return FrozenEncoder(config, modality)
