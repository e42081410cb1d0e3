"""The base class of evasions that modify the embedding, and an affine embedding wrapper."""

import torch
from torch import Tensor

from arena import Access, Edit, Evasion, Inputs, Modality, Model, Output


class EmbeddingTransformModel(Model):
    """Wraps `model` to output `(embedding − center) @ matrix`, with unchanged logits."""

    center: Tensor
    matrix: Tensor
    inverse: Tensor

    def __init__(self, model: Model, center: Tensor, matrix: Tensor) -> None:
        super().__init__()
        self.model, self.chunk = model, model.chunk
        self.register_buffer("center", center.float())
        self.register_buffer("matrix", matrix.float())
        self.register_buffer("inverse", torch.linalg.inv(matrix).float())

    def forward(self, inputs: Inputs, edit: Edit | None = None) -> Output:
        def edit_transformed_embedding(embedding: Tensor) -> Tensor:
            assert edit is not None
            return edit(self._transform_embedding(embedding)) @ self.inverse + self.center

        embedding, logits = self.model(inputs, None if edit is None else edit_transformed_embedding)
        return Output(self._transform_embedding(embedding), logits)

    def _transform_embedding(self, embedding: Tensor) -> Tensor:
        return (embedding - self.center) @ self.matrix


class EmbeddingEvasion(Evasion):
    """An evasion that modifies the embedding, and so requires `Access.EMBEDDING`."""

    def unfit(self, modality: Modality) -> str | None:
        if Access.EMBEDDING not in modality.fields:
            return f"changes the embedding, which models of {modality.name} tasks lack"
        return super().unfit(modality)
