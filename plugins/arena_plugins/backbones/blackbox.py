"""The victim that can only be queried: a prediction function or an ONNX file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Self

from pydantic import ConfigDict, Field, PositiveFloat, model_validator

import arena
from arena import (
    CallPolicy,
    ExternalBackbone,
    ExternalModel,
    InputEncoder,
    InputError,
    Inputs,
    Modality,
    OutputFormat,
    Predictor,
)
from arena_plugins.backbones._input_encoders import ImageEncoder, TableEncoder, TextEncoder
from arena_plugins.modalities.images import Images
from arena_plugins.modalities.table import Table
from arena_plugins.user_data.base_task import OneOrMany

_LAYOUTS_BY_MODALITY = {
    "table": ("frame", "array"),
    "image": ("nchw", "nhwc", "flat", "uint8", "pil"),
    "text": (),
}


class Blackbox(ExternalBackbone):
    """Your own victim as a prediction function or an ONNX file, which is only queried.

    Each distinct row is sent once, and its answer is kept in the store.
    """

    model_config = ConfigDict(coerce_numbers_to_str=True)

    name = "blackbox"
    modalities = set(_LAYOUTS_BY_MODALITY)
    predict: Predictor | None = Field(
        None, description="module:function or file.py:function from a batch to its outputs."
    )
    onnx: Path | None = Field(None, description="An ONNX file, instead of `predict`.")
    returns: OneOrMany[Literal["label", "probs", "logits", "embedding"]] = Field(
        min_length=1, description="One of label, probs and logits, or embedding, or both."
    )
    output: str | None = Field(None, description="The name of that output, among several.")
    classes: OneOrMany[str] = Field((), description="The class of each unnamed output column.")
    labels: OneOrMany[str] = Field(
        (), description="The model's name for each of the task's classes, if they differ."
    )
    inputs: Literal["frame", "array", "nchw", "nhwc", "flat", "uint8", "pil"] | None = Field(
        None, description="The format of a batch. Default: frame for tables, nchw for images."
    )
    mean: OneOrMany[float] = Field((0.0,), description="Subtracted from each image channel.")
    std: OneOrMany[PositiveFloat] = Field((1.0,), description="Divisor applied after `mean`.")
    unseen: bool = Field(False, description="The model was trained on none of the task's rows.")
    version: str | None = Field(None, description="Change it to discard the cached answers.")
    # Excluded from seeds: raising a limit must not change which rows a run sends.
    max_calls: int | None = Field(
        None, ge=0, exclude=True, description="The most rows ever sent, retries included."
    )
    batch_size: int = Field(128, ge=1, le=65536, exclude=True, description="Rows per call.")
    retries: int = Field(0, ge=0, le=20, exclude=True, description="Repeats of a call that raises.")

    @model_validator(mode="after")
    def _validate_parameters(self) -> Self:
        if (self.predict is None) == (self.onnx is None):
            raise ValueError("set exactly one of predict and onnx")
        if len({kind == "embedding" for kind in self.returns}) < len(self.returns):
            raise ValueError(
                "returns takes one of label, probs and logits, and optionally embedding, got "
                f"returns={list(self.returns)}; probs and logits imply the label"
            )
        if self.predict and self.predict.unhashed_types and self.version is None:
            raise ValueError(
                f"{self.predict.name} uses a {self.predict.unhashed_types[0]} object that cannot "
                "be pickled, so a change of the model cannot be detected. Set version=1, and "
                "increase it whenever the model changes"
            )
        return self

    def files(self) -> Sequence[Path]:
        return arena.list_onnx_files(self.onnx.expanduser()) if self.onnx else []

    def excludes_evaluation_rows(self) -> bool:
        return self.unseen

    def unfit(self, modality: Modality) -> str | None:
        """Also loads the function, without calling it, and checks what it states about itself."""
        if reason := super().unfit(modality):
            return reason
        if not modality.classes and self.returns != ("embedding",):
            return "must have returns=embedding on a task without classes"
        if modality.classes and self.returns == ("embedding",):
            return "must return label, probs or logits on a task with classes"
        model = self._make_model(modality)
        function = model.predictor.load_function(self.version)
        if isinstance(model.encoder, TableEncoder):
            model.encoder.match_features(function)
        stated_names = arena.get_estimator_attribute(function, "classes_")
        if modality.classes and (stated_names is not None or self.classes):
            try:
                model.output_format.find_column_indices(stated_names)
            except ValueError as error:
                raise InputError(
                    f"{model.predictor.name} does not fit the task: {error}."
                ) from None
        return None

    def trained(self, modality: Modality, inputs: Inputs) -> ExternalModel:
        return self._make_model(modality)

    def _make_model(self, modality: Modality) -> ExternalModel:
        class_names = modality.class_names or tuple(map(str, range(modality.classes)))
        if self.labels and not len(set(self.labels)) == len(self.labels) == len(class_names):
            raise InputError(
                f"blackbox: labels must have a distinct name for each of the task's classes "
                f"{list(class_names[:20])}, got labels={list(self.labels)}."
            )
        predictor = self.predict or Predictor.from_onnx(self.files()[0])
        predictor.save_function()
        return ExternalModel(
            predictor,
            self.version,
            self._make_encoder(modality),
            OutputFormat(self.returns, self.labels or class_names, self.classes, self.output),
            CallPolicy(self.batch_size, self.retries, self.max_calls),
        )

    def _make_encoder(self, modality: Modality) -> InputEncoder:
        layouts = _LAYOUTS_BY_MODALITY[modality.name]
        if self.inputs not in (None, *layouts):
            raise InputError(
                f"blackbox: on a {modality.name} task, inputs must be "
                f"{' or '.join(layouts) or 'unset'}, got inputs={self.inputs}."
            )
        is_normalized = (self.mean, self.std) != ((0.0,), (1.0,))
        if is_normalized and (modality.name != "image" or self.inputs in ("uint8", "pil")):
            raise InputError("blackbox: mean and std apply only to images as nchw, nhwc or flat.")
        if isinstance(modality, Images):
            if {len(self.mean), len(self.std)} - {1, modality.channels}:
                raise InputError(
                    f"blackbox: mean and std must have 1 or {modality.channels} values, got "
                    f"mean={list(self.mean)}, std={list(self.std)}."
                )
            return ImageEncoder(modality, self.inputs or "nchw", self.mean, self.std)
        if isinstance(modality, Table):
            return TableEncoder(modality.list_columns(), self.inputs)
        return TextEncoder()
