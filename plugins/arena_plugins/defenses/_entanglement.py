"""The soft nearest neighbour loss (Frosst, Papernot and Hinton, ICML 2019), for any modality."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

MIN_TEMPERATURE, MAX_TEMPERATURE = 0.01, 100.0
"""The range of learned temperatures. Cosine distances are in [0, 2]."""


def soft_nearest_neighbour_loss(
    features: Tensor, groups: Tensor, temperature: Tensor | float
) -> Tensor:
    """Return the entanglement of `groups`: 0 if separated, about ln(group count) if evenly mixed.

    Each row of `features` samples another with probability ∝ exp(−cosine distance / `temperature`).
    The loss is the mean of −ln P(both are in the same group). Singleton groups are excluded.
    """
    with torch.autocast(features.device.type, enabled=False):
        normalized = F.normalize(features.flatten(1).float(), dim=1)
        logits = (normalized @ normalized.T - 1) / temperature
    off_diagonal = ~torch.eye(len(normalized), dtype=torch.bool, device=normalized.device)
    same_group = (groups[:, None] == groups) & off_diagonal
    # The fill value is finite because the gradient of a row of −inf is NaN.
    log_total, log_same_group = (
        logits.masked_fill(~mask, -1e30).logsumexp(1) for mask in (off_diagonal, same_group)
    )
    has_neighbour = same_group.any(1)
    return ((log_total - log_same_group) * has_neighbour).sum() / has_neighbour.sum().clamp_min(1)


class EntanglementLoss:
    """The mean soft nearest neighbour loss over layers, with a learned temperature per layer.

    A watermark subtracts it from its training loss. Each call also takes one gradient descent step
    on the log-temperatures, so the model must entangle the groups at the most separating scale.
    """

    def __init__(self, temperature: float = 0.1, lr: float = 0.1) -> None:
        self._initial_temperature, self._lr = temperature, lr
        self.temperatures: Tensor | None = None

    def __call__(self, activations: Sequence[Tensor], groups: Tensor) -> Tensor:
        """Return the loss and update `temperatures`.

        `activations` has one [n, ...] tensor per layer. `groups` [n] distinguishes the triggers
        from the task's inputs.
        """
        if self.temperatures is None:
            self.temperatures = torch.full(
                (len(activations),), self._initial_temperature, device=groups.device
            )
        with torch.enable_grad():
            log_temperatures = self.temperatures.log().requires_grad_()
            layer_losses = [
                soft_nearest_neighbour_loss(features, groups, temperature)
                for features, temperature in zip(activations, log_temperatures.exp(), strict=True)
            ]
            total_loss = torch.stack(layer_losses).sum()
            (gradient,) = torch.autograd.grad(total_loss, log_temperatures, retain_graph=True)
        updated_temperatures = (log_temperatures.detach() - self._lr * gradient).exp()
        self.temperatures = updated_temperatures.clamp(MIN_TEMPERATURE, MAX_TEMPERATURE)
        return total_loss / len(activations)
