"""A fully connected network."""

from pydantic import Field
from torch import Tensor, nn

from arena import Backbone, Modality, Model
from arena_plugins.backbones._layers import build_classifier
from arena_plugins.modalities.regularized_table import RegularizedTable


class LinearShortcut(nn.Module):
    """Adds a linear function of the input to the output of `body`."""

    def __init__(self, body: nn.Module, in_features: int, out_features: int) -> None:
        super().__init__()
        self.body = body
        self.shortcut = nn.Linear(in_features, out_features, bias=False)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.body(inputs) + self.shortcut(inputs)


class Mlp(Backbone):
    """Fully connected layers on the flattened input."""

    name = "mlp"
    modalities = {"image", "table"}
    is_differentiable = True
    hidden: int = Field(128, ge=1, le=16384, description="Units in each hidden layer.")
    depth: int = Field(1, ge=0, le=32, description="Hidden layers before the embedding.")
    width: int = Field(64, ge=1, le=16384, description="Size of the embedding.")

    def build(self, modality: Modality, inputs: Tensor) -> Model:
        layers: list[nn.Module] = [nn.Flatten()]
        in_features = inputs[0].numel()
        for _ in range(self.depth):
            layers += [nn.Linear(in_features, self.hidden, bias=False), nn.BatchNorm1d(self.hidden)]
            layers.append(nn.ReLU())
            in_features = self.hidden
        model = build_classifier(nn.Sequential(*layers), in_features, self.width, modality.classes)
        if isinstance(modality, RegularizedTable) and modality.linearity:
            # ReLU layers alone approximate a linear function slowly, and underfit many classes.
            model.body = LinearShortcut(model.body, inputs.shape[1], self.width)
        return model
