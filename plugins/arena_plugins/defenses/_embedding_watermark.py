"""The base class of watermarks for text embedding services."""

from torch import Tensor
from torch.nn import functional as F

from arena import Access, Answer, Defense, Modality


class EmbeddingWatermark(Defense):
    """A watermark in the embeddings of a service that has no classes."""

    modalities = {"text"}
    access = {Access.EMBEDDING}
    serves = {Access.EMBEDDING}

    def unfit(self, modality: Modality) -> str | None:
        if modality.classes:
            return f"protects embedding services, and this task has {modality.classes} classes"
        return super().unfit(modality)


def make_marked_answer(marked: Tensor, clean: Tensor) -> Answer:
    """Return the directions of the embeddings `marked`, with the norms of `clean`."""
    return Answer(embedding=F.normalize(marked) * clean.norm(dim=1, keepdim=True))
