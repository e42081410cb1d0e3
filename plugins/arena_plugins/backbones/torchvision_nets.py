"""torchvision's classifiers, adapted to small images and extended with an embedding layer."""

from abc import abstractmethod
from collections import OrderedDict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn
from torch.nn import functional as F

from arena import (
    Backbone,
    Download,
    InputError,
    Modality,
    Model,
    Recipe,
    iterate_batches,
    load_weights,
)
from arena_plugins.backbones._layers import build_classifier
from arena_plugins.common.citations.learning import HE_2016, HUANG_2017, SIMONYAN_2015, SZEGEDY_2015

MIN_SIDE = 8
"""The minimum image side, in pixels, that every network's pooling layers accept."""


class ImagePreprocessor(nn.Module):
    """Upsamples images to `MIN_SIDE`, expands greyscale to three channels, and standardises."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: Tensor, std: Tensor) -> None:
        super().__init__()
        self.register_buffer("mean", mean.view(-1, 1, 1))
        self.register_buffer("std", std.view(-1, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        if min(images.shape[2:]) < MIN_SIDE:
            images = F.interpolate(images, [max(side, MIN_SIDE) for side in images.shape[2:]])
        images = (images.expand(-1, 3, -1, -1) - self.mean) / self.std
        return images.contiguous(memory_format=torch.channels_last)


class TorchvisionNet(Backbone):
    """The convolutional part of a torchvision model, global pooling, and the embedding."""

    modalities = {"image"}
    is_differentiable = True
    model_name: ClassVar[str]
    """torchvision's name for the model."""
    out_channels: ClassVar[int]
    """The channel count of the trunk's last layer."""
    stem_names: ClassVar[tuple[str, str] | None] = ("conv1", "maxpool")
    """The submodule names of the first convolution and pooling, which downsample by 4."""
    mean_and_std: ClassVar[tuple[list[float], ...]] = ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    """The per-channel input mean and standard deviation that the pretrained weights expect."""

    width: int = Field(1024, ge=1, le=16384, description="Size of the embedding.")
    pretrained: bool = Field(False, description="Start from torchvision's ImageNet weights.")
    weights: Path | None = Field(
        None, description="Start from this checkpoint of the torchvision model."
    )
    weights_prefix: str | None = Field(
        None, description="The model's key prefix in a checkpoint of several models."
    )

    @model_validator(mode="after")
    def _validate_weights_source(self) -> Self:
        if self.pretrained and self.weights is not None:
            raise ValueError(f"set either pretrained=true or weights={self.weights}, not both")
        return self

    @property
    def is_warm_start(self) -> bool:
        """Whether the trunk is initialised from trained weights."""
        return self.pretrained or self.weights is not None

    def list_downloads(self) -> Sequence[Download]:
        if not self.pretrained:
            return ()
        from torchvision import models

        weights = models.get_model_weights(self.model_name).DEFAULT
        file = Path(torch.hub.get_dir(), "checkpoints", weights.url.rpartition("/")[2])
        mebibytes = weights.meta.get("_file_size")
        byte_count = round(mebibytes * 2**20) if mebibytes else None
        return () if file.exists() else (Download(weights.url, file, byte_count),)

    @abstractmethod
    def build_trunk(self, models: Any) -> nn.Sequential:
        """Return the untrained convolutional layers, named as in `torchvision.models`."""

    def files(self) -> Sequence[Path]:
        if self.weights is None:
            return ()
        path = self.weights.expanduser()
        if not path.is_file():
            raise InputError(f"{self.name}: weights={path} is not a file.")
        return (path,)

    def build(self, modality: Modality, inputs: Tensor) -> Model:
        from torchvision import models

        if inputs.shape[1] not in (1, 3):
            raise InputError(f"{self.name} requires 1 or 3 channels, got {inputs.shape[1]}.")
        trunk = self.build_trunk(models)
        if self.is_warm_start:
            self._load_weights(trunk, models)
            mean, std = map(torch.tensor, self.mean_and_std)
        else:
            std, mean = torch.std_mean(
                next(iterate_batches(inputs[:1024])).cpu(), (0, 2, 3), correction=0
            )
        self._reduce_downsampling(trunk, min(inputs.shape[2:]))
        preprocessor = ImagePreprocessor(mean, std.clamp_min(1e-3))
        body = nn.Sequential(preprocessor, trunk, nn.AdaptiveAvgPool2d(1), nn.Flatten())
        return build_classifier(body, self.out_channels, self.width, modality.classes)

    def adapt(self, recipe: Recipe) -> Recipe:
        max_lr, max_sgd_lr = (5e-4, 0.01) if self.is_warm_start else (2e-3, 0.05)
        sgd_lr = None if recipe.sgd_lr is None else min(recipe.sgd_lr, max_sgd_lr)
        return recipe.but(lr=min(recipe.lr, max_lr), sgd_lr=sgd_lr, bf16="native")

    def _reduce_downsampling(self, trunk: nn.Sequential, min_side: int) -> None:
        """Remove the stem's pooling if `min_side` < 128, and also its stride if `min_side` < 64."""
        for layer in trunk.modules():
            if isinstance(layer, nn.MaxPool2d | nn.AvgPool2d) and layer.kernel_size == 2:
                layer.ceil_mode = True
        if self.stem_names is None or min_side >= 128:
            return
        conv_name, pool_name = self.stem_names
        trunk.set_submodule(pool_name, nn.Identity())
        if min_side < 64:
            # Trained 7×7 filters are kept; new ones are 3×3, as is usual for CIFAR.
            kernel_size = 7 if self.is_warm_start else 3
            conv = nn.Conv2d(3, 64, kernel_size, padding=kernel_size // 2, bias=False)
            if self.is_warm_start:
                conv.load_state_dict(trunk.get_submodule(conv_name).state_dict())
            trunk.set_submodule(conv_name, conv)

    def _load_weights(self, trunk: nn.Sequential, models: Any) -> None:
        if self.weights is not None:
            load_weights(trunk, self.files()[0], prefix=self.weights_prefix, ignore_head=True)
            return
        try:
            state = models.get_model(self.model_name, weights="DEFAULT").state_dict()
        except (OSError, RuntimeError) as error:
            raise InputError(
                f"{self.name}: cannot download torchvision's weights ({error}). Set `weights` to "
                f"a checkpoint of torchvision's {self.model_name}."
            ) from error
        trunk.load_state_dict({key: state[key] for key in trunk.state_dict()})


def _truncate_at_pooling(model: nn.Module) -> nn.Sequential:
    """Return the children of `model` that precede `avgpool`."""
    layers = list(model.named_children())
    return nn.Sequential(OrderedDict(layers[: [name for name, _ in layers].index("avgpool")]))


class Resnet18(TorchvisionNet):
    """torchvision's ResNet-18."""

    name = "resnet18"
    citation = HE_2016
    model_name = "resnet18"
    out_channels = 512

    def build_trunk(self, models: Any) -> nn.Sequential:
        return _truncate_at_pooling(models.get_model(self.model_name, zero_init_residual=True))


class Resnet34(Resnet18):
    """torchvision's ResNet-34."""

    name = "resnet34"
    model_name = "resnet34"


class Resnet50(Resnet18):
    """torchvision's ResNet-50."""

    name = "resnet50"
    model_name = "resnet50"
    out_channels = 2048


class Vgg16(TorchvisionNet):
    """torchvision's VGG-16 with batch norm, without its fully connected layers."""

    name = "vgg16"
    citation = SIMONYAN_2015
    model_name = "vgg16_bn"
    out_channels = 512
    stem_names = None

    def build_trunk(self, models: Any) -> nn.Sequential:
        # Building the full model would initialise 120 million unused classifier weights.
        layers = models.vgg.make_layers(models.vgg.cfgs["D"], batch_norm=True)
        for layer in layers:
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight, mode="fan_out")
        return nn.Sequential(OrderedDict(features=layers))


class Densenet121(TorchvisionNet):
    """torchvision's DenseNet-121."""

    name = "densenet121"
    citation = HUANG_2017
    model_name = "densenet121"
    out_channels = 1024
    stem_names = ("features.conv0", "features.pool0")

    def build_trunk(self, models: Any) -> nn.Sequential:
        return nn.Sequential(OrderedDict(features=models.densenet121().features, relu=nn.ReLU()))


class Googlenet(TorchvisionNet):
    """torchvision's GoogLeNet, without its auxiliary heads."""

    name = "googlenet"
    citation = SZEGEDY_2015
    model_name = "googlenet"
    out_channels = 1024
    stem_names = ("conv1.conv", "maxpool1")
    mean_and_std = ([0.5, 0.5, 0.5], [0.5, 0.5, 0.5])

    def build_trunk(self, models: Any) -> nn.Sequential:
        return _truncate_at_pooling(models.googlenet(aux_logits=False, init_weights=False))
