"""The base class of watermarks for graph classification."""

from pydantic import Field

from arena import Access, Defense
from arena_plugins.common.triggers import TRIGGERS


class GraphWatermark(Defense):
    """A watermark whose key is a set of trigger graphs with their labels."""

    modalities = {"graph"}
    access = {Access.LABEL}
    makes_key = TRIGGERS
    trains = True
    triggers: int = Field(32, ge=1, le=10_000, description="Size of the trigger set.")
    per_batch: int = Field(8, ge=1, le=1024, description="Triggers appended to each batch.")
