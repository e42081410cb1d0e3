"""transformers and timm vision models, each with its own differentiable preprocessing."""

import inspect
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from arena_plugins.encoders.sources import read_config
from arena_plugins.encoders.transformers_loader import LOCAL_OPTIONS, load_base_model


def load_image_encoder(directory: Path, size: int | None) -> nn.Module:
    """Return a module that maps images in [0, 1] to features [n, width].

    `size` replaces the side, in pixels, of the images that the network receives.
    """
    if "architecture" in read_config(directory / "config.json", {}):
        return TimmEncoder(directory, size)
    return TransformersEncoder(directory, size)


class TimmEncoder(nn.Module):
    """A timm model's pooled features, after its evaluation transform."""

    def __init__(self, directory: Path, size: int | None) -> None:
        import timm

        super().__init__()
        if not (directory / "model.safetensors").is_file():
            raise ValueError("a timm model requires the single file model.safetensors")
        config = read_config(directory / "config.json", {})
        has_fixed_size = config.get("pretrained_cfg", config).get("fixed_input_size")
        options: dict[str, Any] = {"img_size": size} if size and has_fixed_size else {}
        self.model: Any = timm.create_model(f"local-dir:{directory}", pretrained=True, **options)
        self.model.reset_classifier(0)
        self.model.to(memory_format=torch.channels_last)
        data_config = timm.data.resolve_model_data_config(self.model)
        self.channel_count = data_config["input_size"][0]
        if size:
            data_config["input_size"] = (self.channel_count, size, size)
        self.transform = timm.data.create_transform(**data_config)

    def forward(self, images: Tensor) -> Tensor:
        return self.model(self.transform(images.expand(-1, self.channel_count, -1, -1)))


class TransformersEncoder(nn.Module):
    """A transformers model's pooled output, else its class token, else its mean over positions."""

    def __init__(self, directory: Path, size: int | None) -> None:
        from transformers import AutoImageProcessor

        super().__init__()
        self.model, self.has_trained_pooler = load_base_model(directory)
        if self.model.config.is_encoder_decoder:
            raise ValueError(f"{type(self.model).__name__} is not an image encoder")
        if hasattr(self.model.config, "mask_ratio"):
            self.model.config.mask_ratio = 0.0  # A masked autoencoder also masks in eval mode.
        self.has_class_token = any("cls_token" in name for name in self.model.state_dict())
        self.channel_count = getattr(self.model.config, "num_channels", 3)
        self.processor = AutoImageProcessor.from_pretrained(directory, **LOCAL_OPTIONS)
        self.size_options = {} if size is None else _scale_sizes(self.processor, size)

    def forward(self, images: Tensor) -> Tensor:
        pixel_values = self.processor(
            images.expand(-1, self.channel_count, -1, -1) * 255,
            input_data_format="channels_first",
            return_tensors="pt",
            **self.size_options,
        )["pixel_values"]
        encode = getattr(self.model, "get_image_features", self.model)
        options = {}
        if self.size_options and _has_position_interpolation(self.model):
            options["interpolate_pos_encoding"] = True
        output = encode(pixel_values=pixel_values, **options)
        if self.has_trained_pooler and output.get("pooler_output") is not None:
            return output.pooler_output.flatten(1)
        states = output.last_hidden_state
        if states.ndim == 4:
            return states.mean((2, 3))
        return states[:, 0] if self.has_class_token else states.mean(1)


def _has_position_interpolation(model: nn.Module) -> bool:
    return "interpolate_pos_encoding" in inspect.signature(model.forward).parameters


def _scale_sizes(processor: Any, size: int) -> dict[str, dict[str, int]]:
    """Return the processor's resize and crop lengths, scaled so that it outputs `size` pixels."""
    lengths = {"size": dict(processor.size)}
    if processor.do_center_crop:
        lengths["crop_size"] = dict(processor.crop_size)
    scale = size / min(lengths.get("crop_size", lengths["size"]).values())
    return {
        option: {name: round(length * scale) for name, length in values.items()}
        for option, values in lengths.items()
    }
