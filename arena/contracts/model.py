"""The model interface common to victims, null models and stolen models."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import torch
from torch import Tensor, nn

from arena.contracts import lazy_tensor
from arena.contracts.answer import Answer
from arena.contracts.batching import count_batch_rows
from arena.contracts.lazy_tensor import LazyTensor, materialize_inputs

if TYPE_CHECKING:
    from arena.contracts.data import Inputs

Edit: TypeAlias = Callable[[Tensor], Tensor]
"""A function applied to the embedding before the head."""


class Output(NamedTuple):
    """The result of a forward pass. An absent embedding or absent logits have zero columns."""

    embedding: Tensor  # [n, width]
    logits: Tensor  # [n, classes]

    def answer(self) -> Answer:
        """Convert this output to an `Answer` with every available field."""
        return Answer(
            probs=self.logits.float().softmax(1) if self.logits.shape[1] else None,
            embedding=self.embedding.float() if self.embedding.shape[1] else None,
        )


class Model(nn.Module):
    """A module that outputs an embedding and logits."""

    chunk: int = 128
    """The batch size of `predict` on the CPU, chosen to fit its cache. GPUs use 16 times this."""
    supports_channels_last: bool = True
    """Whether `Trainer.build` may convert the convolutions to channels-last, which is faster."""

    def forward(self, inputs: "Inputs", edit: Edit | None = None) -> Output:
        """Return the embedding, transformed by `edit` if given, and the logits computed from it."""
        raise TypeError(f"{type(self).__name__} must define forward(inputs, edit=None).")

    def prepare_training(self, inputs: "Inputs") -> None:
        """Inspect the training `inputs`. `Trainer.fit` calls this before building the optimizer."""

    def get_pretrained_encoder(self) -> nn.Module | None:
        """Return the public module that maps inputs to features [n, d], if the model has one."""
        return None

    @torch.no_grad()
    def predict(self, inputs: "Inputs", edit: Edit | None = None) -> Output:
        """Run `forward` on `inputs` in batches: in eval mode, without autocast or gradients."""
        batch_size = self.chunk * (1 if inputs.device.type == "cpu" else 16)
        if isinstance(inputs, LazyTensor):
            max_rows = count_batch_rows(inputs, lazy_tensor.MAX_MATERIALIZED_VALUES)
            batch_size = min(batch_size, max_rows)
        was_training = self.training
        self.eval()
        try:
            with torch.autocast(inputs.device.type, enabled=False):
                outputs = [
                    self(materialize_inputs(inputs[start : start + batch_size]), edit)
                    for start in range(0, len(inputs), batch_size)
                ]
        finally:
            self.train(was_training)
        return Output(*(torch.cat(tensors) for tensors in zip(*outputs, strict=True)))

    def answer(self, inputs: "Inputs") -> Answer:
        """Return the undefended answer to `inputs`."""
        return self.predict(inputs).answer()


class Network(Model):
    """A model in which `body` maps inputs to the embedding and `head` maps that to logits."""

    def __init__(self, body: nn.Module, head: nn.Module | None) -> None:
        super().__init__()
        self.body = body
        self.head = head

    def forward(self, inputs: "Inputs", edit: Edit | None = None) -> Output:
        embedding = self.body(inputs)
        if edit is not None:
            embedding = edit(embedding)
        return Output(embedding, embedding[:, :0] if self.head is None else self.head(embedding))
