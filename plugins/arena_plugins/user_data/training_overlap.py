"""Modalities of tasks that know which rows a user's victim was trained on."""

from arena import KnownTrainingSet, exportable
from arena_plugins.modalities.images import Images
from arena_plugins.modalities.regularized_table import RegularizedTable
from arena_plugins.modalities.texts import Text


@exportable("images-with-known-training-set")
class ImagesWithKnownTrainingSet(Images, KnownTrainingSet):
    """An image modality whose pretrained victim was trained on the `owner` split only."""


@exportable("table-with-known-training-set")
class TableWithKnownTrainingSet(RegularizedTable, KnownTrainingSet):
    """A table modality whose pretrained victim was trained on the `owner` split only."""


@exportable("text-with-known-training-set")
class TextWithKnownTrainingSet(Text, KnownTrainingSet):
    """A text modality whose pretrained victim was trained on the `owner` split only."""
