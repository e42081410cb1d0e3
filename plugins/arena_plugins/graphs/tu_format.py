"""Reader for the text format of the TUDataset collection."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor

from arena import InputError, Split
from arena_plugins.graphs.batch import GraphBatch
from arena_plugins.graphs.tu_text import (
    RaggedRowsError,
    read_floats,
    read_integers,
    read_ragged_rows,
)

REQUIRED_SUFFIXES = ("A", "graph_indicator", "graph_labels")
OPTIONAL_SUFFIXES = ("node_labels", "node_attributes")
MAX_DEGREE = 63
MAX_CLASSES = 1000
MAX_VALUES = 2**30
"""The maximum number of one-hot node feature values: 4 GiB as float32."""
TEMPORAL_NOTE = (
    "Node labels were read as (time, label) pairs. A node's features are its first and last "
    "label; all times are ignored."
)
_EDGE_FILE_PATTERNS = ("[!.]*_A.txt", "raw/[!.]*_A.txt", "*/[!.]*_A.txt", "*/raw/[!.]*_A.txt")


def find_tu_files(directory: Path) -> dict[str, Path]:
    """Return the files of the single dataset in `directory` or a subdirectory, by name suffix."""
    matches = (sorted(directory.glob(pattern)) for pattern in _EDGE_FILE_PATTERNS)
    edge_files = next(filter(None, matches), [])
    if len(edge_files) != 1:
        raise InputError(
            f"{directory} must contain one TU dataset, directly or in raw/: NAME_A.txt, "
            "NAME_graph_indicator.txt and NAME_graph_labels.txt. "
            f"Files matching *_A.txt: {', '.join(file.name for file in edge_files) or 'none'}."
        )
    prefix = edge_files[0].name.removesuffix("A.txt")
    files = {
        suffix: edge_files[0].with_name(f"{prefix}{suffix}.txt")
        for suffix in REQUIRED_SUFFIXES + OPTIONAL_SUFFIXES
    }
    targets = edge_files[0].with_name(f"{prefix}graph_attributes.txt")
    if targets.is_file() and not files["graph_labels"].is_file():
        raise InputError(
            f"{targets} has regression targets, and only classification is supported. If its "
            f"values are classes, copy it to {files['graph_labels'].name}."
        )
    for suffix in REQUIRED_SUFFIXES:
        if not files[suffix].is_file():
            raise InputError(f"{files[suffix]} is missing; graph classification requires it.")
    return {suffix: file for suffix, file in files.items() if file.is_file()}


def read_tu_graphs(files: Mapping[str, Path], attributes: bool) -> tuple[Split, list[str]]:
    """Return the non-empty graphs in `files` with zero-based class indices, and dataset notes.

    Node features are the one-hot node labels, then the standardised node attributes if `attributes`
    is set or there are no node labels. Without either file, they are the one-hot degree.
    """
    if attributes and "node_attributes" not in files:
        raise InputError(f"attributes=true, but {files['A'].parent} has no *_node_attributes.txt.")
    raw_labels = read_integers(files["graph_labels"], column_count=1)[:, 0]
    graph_indices = _read_graph_indices(files, len(raw_labels))
    non_empty_indices, sizes = graph_indices.unique(return_counts=True)
    classes, labels = raw_labels[non_empty_indices].unique(return_inverse=True)
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise InputError(
            f"{files['graph_labels']} must contain 2 to {MAX_CLASSES} classes, got {len(classes)}."
        )
    # A batch requires consecutive nodes in each graph, which the format does not guarantee.
    node_order = graph_indices.argsort(stable=True)
    edges = node_order.argsort()[_read_edges(files["A"], graph_indices)]
    graphs = GraphBatch.from_edges(torch.empty(len(node_order), 0), sizes, edges)
    features, notes = _read_node_features(files, node_order, graphs.degree - 1, attributes)
    if empty_count := len(raw_labels) - len(labels):
        notes.append(f"Left out {empty_count:,} of {len(raw_labels):,} graphs that have no nodes.")
    return Split(graphs.with_features(features), labels), notes


def _read_graph_indices(files: Mapping[str, Path], graph_count: int) -> Tensor:
    """Return the zero-based graph index of each node."""
    numbers = read_integers(files["graph_indicator"], column_count=1)[:, 0]
    distinct = numbers.unique()
    # Mostly empty graphs indicate files of different datasets.
    if distinct[0] < 1 or distinct[-1] > graph_count or 2 * len(distinct) < graph_count:
        raise InputError(
            f"{files['graph_indicator']} must number the graphs from 1 to {graph_count}, because "
            f"{files['graph_labels'].name} has {graph_count} lines; got {len(distinct)} graphs, "
            f"from {int(distinct[0])} to {int(distinct[-1])}."
        )
    return numbers - 1


def _read_edges(file: Path, graph_indices: Tensor) -> Tensor:
    """Return the zero-based node indices of the edges in `file`, [2, edges]."""
    edges = read_integers(file, column_count=2).T - 1
    if edges.min() < 0 or edges.max() >= len(graph_indices):
        raise InputError(f"{file}: nodes must be numbered from 1 to {len(graph_indices)}.")
    if (crosses_graphs := graph_indices[edges[0]] != graph_indices[edges[1]]).any():
        source, target = edges[:, crosses_graphs][:, 0] + 1
        raise InputError(f"{file}: edge {source}, {target} connects two different graphs.")
    return edges


def _read_node_features(
    files: Mapping[str, Path], node_order: Tensor, degrees: Tensor, attributes: bool
) -> tuple[Tensor, list[str]]:
    """Return the features of the nodes at the row indices `node_order`, and dataset notes."""

    def reorder_rows(matrix: Tensor, file: Path) -> Tensor:
        if len(matrix) != len(node_order):
            raise InputError(f"{file} has {len(matrix)} lines for {len(node_order)} nodes.")
        return matrix[node_order]

    blocks, notes = [], []
    if file := files.get("node_labels"):
        try:
            node_labels = read_integers(file)
        except RaggedRowsError as error:
            node_labels = _read_temporal_labels(file, error)
            notes.append(TEMPORAL_NOTE)
        blocks.append(_encode_one_hot(reorder_rows(node_labels, file).unbind(1), file))
    if (file := files.get("node_attributes")) and (attributes or not blocks):
        values = reorder_rows(read_floats(file), file)
        std, mean = torch.std_mean(values, 0)
        blocks.append(((values - mean) / std.where(std > 0, 1)).float())
    if not blocks:
        blocks.append(_encode_one_hot([degrees.clamp(max=MAX_DEGREE)], files["A"]))
    return blocks[0] if len(blocks) == 1 else torch.cat(blocks, 1), notes


def _read_temporal_labels(file: Path, ragged_error: RaggedRowsError) -> Tensor:
    """Return each node's first and last label, from lines of `time, label, time, label, ...`."""
    labels = []
    for line_number, values in read_ragged_rows(file):
        times = values[::2]
        if len(values) % 2 or times != sorted(times) or not all(map(float.is_integer, values)):
            raise InputError(
                f"{ragged_error} Lines may differ in length only if all are integer (time, label) "
                f"pairs in time order, and line {line_number} is not."
            ) from None
        labels.append((values[1], values[-1]))
    return torch.tensor(labels, dtype=torch.float64).long()


def _encode_one_hot(columns: Sequence[Tensor], file: Path) -> Tensor:
    """Return the concatenated one-hot encodings of the categorical `columns`."""
    feature_count, feature_indices = 0, []
    for column in columns:
        categories, category_indices = column.unique(return_inverse=True)
        feature_indices.append(feature_count + category_indices)
        feature_count += len(categories)
    node_count = len(columns[0])
    if node_count * feature_count > MAX_VALUES:
        raise InputError(
            f"{file}: {node_count:,} nodes with {feature_count:,} categories exceed the limit of "
            f"{MAX_VALUES:,} feature values."
        )
    return torch.zeros(node_count, feature_count).scatter_(1, torch.stack(feature_indices, 1), 1)
