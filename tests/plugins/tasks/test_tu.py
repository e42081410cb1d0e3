import shutil

import pytest
import torch
from pydantic import ValidationError

from arena import Download, InputError
from arena_plugins.graphs import tu_format
from arena_plugins.tasks import tu
from arena_plugins.tasks.tu import Enzymes, Tu


@pytest.fixture(autouse=True)
def collection_directory(tmp_path, monkeypatch):
    """Replace the collection's URL with a local directory."""
    monkeypatch.setattr(tu, "COLLECTION_URL", (tmp_path / "site").as_uri())
    return tmp_path / "site"


def read_graphs(directory, attributes=False):
    return tu_format.read_tu_graphs(tu_format.find_tu_files(directory), attributes)[0]


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_read_tu_graphs_matches_torch_geometric(toy_directory):
    from torch_geometric.io import read_tu_data

    expected, slices, _ = read_tu_data(str(toy_directory), "TOY")
    actual = read_graphs(toy_directory)
    graphs = actual.inputs
    assert torch.equal(actual.labels, expected.y)
    assert torch.equal(graphs.ptr, slices["x"])
    assert torch.equal(graphs.x, expected.x[:, 2:])
    local_edges = graphs.edge_index - graphs.ptr[graphs.graph[graphs.edge_index]]
    assert torch.equal(local_edges.flip(0), expected.edge_index)


def test_tu_splits_are_stratified_and_cover_every_graph(toy_dataset, toy_directory):
    splits = [toy_dataset.owner, toy_dataset.public, toy_dataset.verify, toy_dataset.test]
    split_rows = [row for split in splits for row in toy_dataset.modality.rows(split.inputs)]
    assert sorted(split_rows) == sorted(
        toy_dataset.modality.rows(read_graphs(toy_directory).inputs)
    )
    assert all(split.labels.bincount().diff().abs() <= 1 for split in splits)


def test_read_tu_graphs_standardizes_attributes_and_zeroes_constant_ones(toy_directory):
    x = read_graphs(toy_directory, attributes=True).inputs.x
    assert x[:, 3].mean().item() == pytest.approx(0, abs=1e-5)
    assert x[:, 3].std().item() == pytest.approx(1, abs=1e-5)
    assert not x[:, 4].any()


def test_read_tu_graphs_uses_degree_for_featureless_nodes(tmp_path, write_tu):
    graphs = read_graphs(write_tu(tmp_path, node_labels=None, node_attributes=None)).inputs
    assert torch.equal(graphs.x.argmax(1) + 2, graphs.edge_index[0].bincount())


@pytest.mark.parametrize("relative_path", ["TU/ENZYMES/raw", "TU/ENZYMES", "ENZYMES"])
def test_load_reads_dataset_in_place_without_writing(tmp_path, write_tu, relative_path):
    write_tu(tmp_path / relative_path, "ENZYMES")
    before = sorted(tmp_path.rglob("*"))
    assert Enzymes().files(tmp_path) == Tu(name="ENZYMES").files(tmp_path)
    assert len(Enzymes().load(tmp_path, 0).test) == 24
    assert sorted(tmp_path.rglob("*")) == before


def test_tu_downloads_missing_dataset_or_reports_failure(tmp_path, write_tu, collection_directory):
    write_tu(collection_directory / "TOY")
    shutil.make_archive(collection_directory / "TOY", "zip", collection_directory, "TOY")
    data_dir = tmp_path / "data"
    assert len(Tu(name="TOY").load(data_dir, 0).test) == 24
    with pytest.raises(InputError, match=r"toys is not in .* spelling"):
        Tu(name="toys").files(data_dir)
    assert [directory.name for directory in (data_dir / "TU").iterdir()] == ["TOY"]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"A": None}, "must contain one TU dataset"),
        ({"graph_labels": None}, "TOY_graph_labels.txt is missing"),
        ({"A": lambda lines: []}, "Cannot read .*TOY_A.txt"),
        ({"A": lambda lines: ["from, to", *lines]}, "Cannot read .*TOY_A.txt.*'from'"),
        ({"A": lambda lines: ["1, 2, 3"]}, "3 values per line, expected 2"),
        ({"A": lambda lines: ["0, 1"]}, "numbered from 1"),
        ({"A": lambda lines: ["1, 99999"]}, "numbered from 1"),
        ({"A": lambda lines: [*lines, "1, 50"]}, "edge 1, 50 connects two different graphs"),
        ({"graph_indicator": reversed}, "connects two different graphs"),
        ({"graph_indicator": lambda lines: [n - 1 for n in lines]}, "120 graphs, from 0 to 119"),
        ({"graph_labels": lambda lines: lines * 3}, "has 360 lines; got 120 graphs"),
        ({"node_labels": lambda lines: [0, "0, 1", *lines[2:]]}, "line 2 has 2 values, and line 1"),
        ({"node_labels": lambda lines: ["5, 0, 1, 1", "0, 1"]}, "time order, and line 1 is not"),
        ({"node_attributes": lambda lines: [*lines[:4], 1, *lines[5:]]}, "line 5 has 1 values"),
        ({"graph_labels": lambda lines: lines[1:]}, "has 119 lines"),
        ({"graph_labels": lambda lines: [1] * 120}, "2 to 1000 classes, got 1"),
        ({"graph_labels": lambda lines: [0.5] * 120}, "Cannot read .*TOY_graph_labels.txt"),
        ({"node_labels": lambda lines: lines[:9]}, "has 9 lines for"),
        ({"node_attributes": lambda lines: ["nan, 1", *lines[1:]]}, "NaN or infinite"),
        ({"node_attributes": None}, "attributes=true, but"),
        ({"graph_count": 4}, "too few"),
    ],
)
def test_tu_rejects_invalid_directory_with_cause(tmp_path, write_tu, overrides, message):
    with pytest.raises(InputError, match=message):
        Tu(path=write_tu(tmp_path, **overrides), attributes=True).load(tmp_path, 0)


def assert_equal_graphs(actual, expected):
    assert torch.equal(actual.labels, expected.labels)
    for name in ("x", "sizes", "edge_index"):
        assert torch.equal(getattr(actual.inputs, name), getattr(expected.inputs, name))


@pytest.mark.parametrize("empty_index", [0, 50, 120])
def test_tu_excludes_graphs_without_nodes(tmp_path, write_tu, toy_directory, empty_index):
    write_tu(
        tmp_path,
        graph_indicator=lambda lines: [number + (number > empty_index) for number in lines],
        graph_labels=lambda lines: [*lines[:empty_index], 0, *lines[empty_index:]],
    )
    assert_equal_graphs(read_graphs(tmp_path), read_graphs(toy_directory))
    notes = Tu(path=tmp_path).load(tmp_path, 0).notes
    assert "Left out 1 of 121 graphs that have no nodes." in notes


def test_read_tu_graphs_groups_interleaved_nodes_and_keeps_isolated_ones(tmp_path):
    contents = {
        "graph_indicator": "2\n1\n2\n3\n1\n2\n",
        "A": "1, 3\n2, 5\n2, 5\n5, 5\n",
        "graph_labels": "7\n8\n7\n",
        "node_labels": "2\n0\n3\n5\n1\n4\n",
    }
    for suffix, text in contents.items():
        (tmp_path / f"G_{suffix}.txt").write_text(text)
    graphs = read_graphs(tmp_path).inputs
    assert graphs.sizes.tolist() == [2, 3, 1]
    assert torch.equal(graphs.x, torch.eye(6))
    assert graphs.edge_index.tolist() == [[1, 0, 3, 2], [0, 1, 2, 3]]


def test_tu_reads_first_and_last_of_temporal_node_labels(tmp_path, write_tu):
    write_tu(
        tmp_path,
        node_labels=lambda lines: [
            "0, 0, 5, 1",
            "0, 1",
            "0, 0",
            *(f"0, {line % 2}" for line in lines[3:]),
        ],
    )
    assert read_graphs(tmp_path).inputs.x[:3].tolist() == [[1, 0, 0, 1], [0, 1, 0, 1], [1, 0, 1, 0]]
    assert tu_format.TEMPORAL_NOTE in Tu(path=tmp_path).load(tmp_path, 0).notes


@pytest.mark.parametrize(
    "transform",
    [
        lambda lines: ["\ufeff" + f"{lines[0]}\r", *(f"{line}\r" for line in lines[1:]), " "],
        lambda lines: [f"{line}," for line in lines],
        lambda lines: [" ".join(f"{float(x):.18e}" for x in str(row).split(",")) for row in lines],
    ],
    ids=["windows", "trailing-comma", "savetxt"],
)
def test_read_tu_graphs_accepts_text_variants(tmp_path, write_tu, toy_directory, transform):
    suffixes = tu_format.REQUIRED_SUFFIXES + tu_format.OPTIONAL_SUFFIXES
    write_tu(tmp_path / "TOY", **dict.fromkeys(suffixes, transform))
    (tmp_path / "TOY" / "._TOY_A.txt").write_bytes(b"\0")
    assert_equal_graphs(read_graphs(tmp_path, True), read_graphs(toy_directory, True))


def test_tu_rejects_regression_dataset(tmp_path, write_tu):
    (write_tu(tmp_path) / "TOY_graph_labels.txt").rename(tmp_path / "TOY_graph_attributes.txt")
    with pytest.raises(InputError, match="has regression targets"):
        Tu(path=tmp_path).files(tmp_path)


def test_list_downloads_names_only_missing_datasets(tmp_path, write_tu, collection_directory):
    source = f"{collection_directory.as_uri()}/TOY.zip"
    assert Tu(name="TOY").list_downloads(tmp_path) == [Download(source, tmp_path / "TU" / "TOY")]
    assert len(Enzymes().list_downloads(tmp_path)) == 1 and not any(tmp_path.iterdir())
    directory = write_tu(tmp_path / "TOY")
    assert not Tu(name="TOY").list_downloads(tmp_path)
    assert not Tu(path=directory).list_downloads(tmp_path)


def test_tu_requires_exactly_one_valid_source(tmp_path):
    for parameters in ({}, {"name": "A", "path": tmp_path}, {"name": "../A"}):
        with pytest.raises(ValidationError):
            Tu(**parameters)
    with pytest.raises(InputError, match="is not a directory"):
        Tu(path=tmp_path / "absent").files(tmp_path)
