"""Loads a model's outputs from a file, an array or a callable, as arrays keyed by kind."""

import os
from collections.abc import Iterator, Mapping, Sequence, Set, ValuesView
from dataclasses import dataclass, field, replace
from numbers import Number
from pathlib import Path
from typing import Any

from numpy.typing import NDArray
from torch import nn

from arena.contracts.errors import InputError, make_unknown_name_error
from arena.io.arrays import read_arrays, to_array
from arena.io.csv_reader import fold
from arena.io.sheet_options import SheetOptions
from arena.ownership.column_filter import ColumnFilter, Table
from arena.ownership.function_runner import (
    ONNX_SUFFIX,
    load_function,
    reorder_columns,
    run_function,
)
from arena.ownership.module_runner import run_module
from arena.ownership.table_loader import (
    TABLE_SUFFIXES,
    convert_data_frame,
    is_data_frame,
    read_table,
)

ARRAY_NAMES_BY_KIND = {
    "embedding": ("embedding", "embeddings", "features"),
    "logits": ("logits", "logit"),
    "probs": ("probs", "probabilities", "proba"),
    "label": ("label", "labels", "predictions"),
}
"""The kinds of output, and the array names that declare each kind."""
KIND_BY_ARRAY_NAME = {name: kind for kind, names in ARRAY_NAMES_BY_KIND.items() for name in names}
UNDECLARED_KIND = ""
"""The key of an array whose kind has to be inferred from its values."""
SCORE_KINDS = ("logits", "probs")
SUPPORTED_SUFFIXES = (".npy", ".npz", ".safetensors", ONNX_SUFFIX, *TABLE_SUFFIXES)


def resolve_kind(name: str | None) -> str | None:
    """Return the kind that the user's `name` denotes, or `None` for `None`."""
    if name is not None and name.lower() not in KIND_BY_ARRAY_NAME:
        raise make_unknown_name_error("kind", name, ARRAY_NAMES_BY_KIND)
    return name and KIND_BY_ARRAY_NAME[name.lower()]


def split_kind_prefix(argument: str) -> tuple[str | None, str]:
    """Return the kind and the path of `KIND:PATH`, or `None` and `argument` if it has no kind."""
    prefix, _, remainder = argument.partition(":")
    kind = KIND_BY_ARRAY_NAME.get(prefix.lower()) if remainder else None
    return kind, remainder if kind else argument


def list_named_models(models: Any, role: str) -> list[tuple[str | None, Any]]:
    """Return each name and model in `models`: one model, a collection, or a mapping by name.

    Outside a mapping, a path has the name `None`, and an object is named after `role`.
    """
    if isinstance(models, Mapping) and not models.keys() & KIND_BY_ARRAY_NAME.keys():
        return [(str(name), model) for name, model in models.items()]
    items = [models]
    if isinstance(models, list | tuple | Set | Iterator | ValuesView | nn.ModuleList):
        items = list(models)
        if items and isinstance(items[0], Number):  # One model's labels.
            items = [items]
    names = [role] if len(items) == 1 else [f"{role}[{index}]" for index in range(len(items))]
    return [
        (None if isinstance(model, str | os.PathLike) else name, model)
        for name, model in zip(names, items, strict=True)
    ]


@dataclass(frozen=True)
class RawOutputs:
    """One model's unvalidated outputs."""

    name: str
    arrays: dict[str, NDArray[Any]]
    """The arrays by kind, or a single array under `UNDECLARED_KIND`."""
    source_id: object
    """The resolved path or the object `id`: equal for outputs loaded from the same source."""
    column_names: Sequence[str] = ()


@dataclass(frozen=True)
class OutputLoader:
    """Loads models with the options of `verify` that apply to all of them."""

    default_kind: str | None
    """The kind of unnamed arrays and of modules' outputs."""
    inputs: Any
    """The batch on which modules and functions run."""
    layer: str | None
    """The name of the submodule whose output is a module's embedding."""
    table_options: SheetOptions
    column_filter: ColumnFilter
    _retained_models: list[object] = field(default_factory=list)
    """References that prevent garbage collection, so that no two models have the same `id`."""
    _class_orders: dict[frozenset[str], list[str]] = field(default_factory=dict)
    """For each set of class names, its order in the first function that stated it."""

    def load_models(self, models: Any, role: str) -> Iterator[RawOutputs]:
        """Yield the outputs of `models`, which are as in `list_named_models`."""
        for name, model in list_named_models(models, role):
            yield from self.load_model(model, name, role)

    def load_model(self, model: Any, name: str | None, role: str) -> Iterator[RawOutputs]:
        """Yield the outputs of `model`; for a directory, those of each file."""
        self._retained_models.append(model)
        if isinstance(model, str | os.PathLike):
            yield from self._load_files(os.fspath(model), name, role)
        else:
            yield self._load_object(model, name or role, role)

    def _load_files(self, path_argument: str, name: str | None, role: str) -> Iterator[RawOutputs]:
        """Yield the outputs in `path_argument`: a file or directory, optionally as `KIND:PATH`."""
        prefix_kind, location = split_kind_prefix(path_argument)
        path = Path(location).expanduser()
        file_paths = [path]
        if path.is_dir():
            name = None
            file_paths = [
                entry
                for entry in sorted(path.iterdir())
                # Excel's lock files start with "~$".
                if not entry.name.startswith((".", "~$"))
                and entry.name.lower().endswith(SUPPORTED_SUFFIXES)
            ]
            if not file_paths:
                raise InputError(
                    f"The directory {path} contains no {', '.join(SUPPORTED_SUFFIXES)} file."
                )
        for file_path in file_paths:
            file_name = str(file_path)
            column_names: list[str] = []
            if function := load_function(file_path):
                outputs = self._load_function_outputs(function, name or file_name, prefix_kind)
                yield replace(outputs, source_id=file_path.resolve())
                continue
            if file_path.name.lower().endswith(TABLE_SUFFIXES):
                table = read_table(file_path, self.table_options, self.column_filter)
                array, column_names = self._select_outputs(table, role)
                arrays = self._assign_kinds({"": array}, file_name, prefix_kind)
            else:
                arrays = self._assign_kinds(read_arrays(file_path), file_name, prefix_kind)
                arrays = self._filter_arrays(arrays, file_name, role)
            yield RawOutputs(name or file_name, arrays, file_path.resolve(), column_names)

    def _load_object(self, model: Any, name: str, role: str) -> RawOutputs:
        """Return the outputs of `model`: a callable, a data frame, an array or a mapping."""
        if callable(model) and not isinstance(model, nn.Module):
            return self._load_function_outputs(model, name, None)
        if is_data_frame(model):
            array, column_names = self._select_outputs(convert_data_frame(model, name), role)
            arrays = self._assign_kinds({"": array}, name, None)
            return RawOutputs(name, arrays, id(model), column_names)
        values_by_name = model if isinstance(model, Mapping) else {"": model}
        if isinstance(model, nn.Module):
            returns: Any = self.default_kind if self.default_kind in SCORE_KINDS else None
            values_by_name = run_module(model, name, self.inputs, self.layer, returns)
        try:
            arrays = {str(key): to_array(values) for key, values in values_by_name.items()}
        except ValueError as error:
            raise InputError(f"{name} is not an array: {error}") from None
        arrays = self._assign_kinds(arrays, name, None)
        if not isinstance(model, nn.Module):
            arrays = self._filter_arrays(arrays, name, role)
        return RawOutputs(name, arrays, id(model))

    def _load_function_outputs(
        self, function: Any, name: str, prefix_kind: str | None
    ) -> RawOutputs:
        """Return the outputs of `function` on `inputs`, with named classes in one order."""
        kind: Any = prefix_kind or self.default_kind
        if isinstance(function, nn.Module):
            return replace(self, default_kind=kind)._load_object(function, name, "")
        prediction = run_function(function, name, self.inputs, kind)
        names = list(map(str, prediction.class_names or ()))
        names = self._class_orders.setdefault(frozenset(names), names)
        arrays = {kind or UNDECLARED_KIND: reorder_columns(prediction, names).values}
        # Each access to a method creates a new object.
        source_id = id(getattr(function, "__self__", function))
        return RawOutputs(name, arrays, source_id, list(map(fold, names)))

    def _assign_kinds(
        self, arrays: Mapping[str, NDArray[Any]], model_name: str, prefix_kind: str | None
    ) -> dict[str, NDArray[Any]]:
        """Key `arrays` by kind: from an array's name, else `prefix_kind`, else `default_kind`.

        Among named arrays, `prefix_kind` selects one.
        """
        known_names = [name for name in arrays if name.lower() in KIND_BY_ARRAY_NAME]
        arrays_by_kind = {KIND_BY_ARRAY_NAME[name.lower()]: arrays[name] for name in known_names}
        if prefix_kind:
            used_kinds = [prefix_kind]
        elif arrays_by_kind.keys() & SCORE_KINDS:
            used_kinds = [kind for kind in arrays_by_kind if kind != "label"]
        else:
            used_kinds = list(arrays_by_kind)
        for kind in used_kinds:
            names = [name for name in known_names if KIND_BY_ARRAY_NAME[name.lower()] == kind]
            if len(names) > 1:
                raise InputError(
                    f"{model_name} contains {' and '.join(names)}, and either could be the "
                    f"model's {kind}. Save only the model's output."
                )
        if prefix_kind and arrays_by_kind:
            if prefix_kind not in arrays_by_kind:
                raise InputError(
                    f"{model_name} contains {', '.join(arrays)}, but no {prefix_kind} array."
                )
            return {prefix_kind: arrays_by_kind[prefix_kind]}
        if arrays_by_kind:
            return arrays_by_kind
        if len(arrays) != 1:
            raise InputError(
                f"{model_name} contains the arrays {list(arrays)[:8]}. Save a single array, or "
                f"use the names {', '.join(ARRAY_NAMES_BY_KIND)}."
            )
        return {prefix_kind or self.default_kind or UNDECLARED_KIND: next(iter(arrays.values()))}

    def _select_outputs(self, table: Table, role: str) -> tuple[NDArray[Any], list[str]]:
        """Return the output columns of `table` as an array, and their names."""
        indices = self.column_filter.select_outputs(table, is_suspect=role == "suspect")
        is_complete = len(indices) == table.values.shape[1]
        names = [table.column_names[index] for index in indices] if table.column_names else []
        if indices[0] in table.text_columns:
            return table.text_columns[indices[0]], names
        return table.values if is_complete else table.values[:, indices], names

    def _filter_arrays(
        self, arrays: dict[str, NDArray[Any]], name: str, role: str
    ) -> dict[str, NDArray[Any]]:
        """Return `arrays` with only the output columns of each numeric matrix."""
        return {
            kind: self._select_outputs(Table(name, array, is_array=True), role)[0]
            if array.ndim == 2 and array.shape[1] > 1 and array.dtype.kind in "iuf"
            else array
            for kind, array in arrays.items()
        }
