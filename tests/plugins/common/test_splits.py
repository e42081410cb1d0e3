from itertools import combinations

import pytest
import torch

from arena import InputError, Split
from arena_plugins.common.splits import SplitTask, make_stratified_order
from arena_plugins.tasks.tu import Tu


class RowTask(SplitTask):
    name = "rows"
    enforces_minimum_size = True

    def load(self, data_dir, seed):
        raise NotImplementedError


def make_rows(values):
    return Split(values[:, None].float(), values % 2)


def get_values(split):
    return split.inputs[:, 0].long().tolist()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("max_copy_count", [2, 9])
def test_split_rows_keeps_all_copies_of_an_input_in_one_split(seed, max_copy_count):
    values = torch.arange(200).repeat_interleave(torch.arange(200) // 2 % max_copy_count + 1)
    splits, notes = RowTask(owner=60, test=50).split_rows(make_rows(values), seed)
    for first, second in combinations(splits.values(), 2):
        assert not set(get_values(first)) & set(get_values(second))
    assert sorted(v for split in splits.values() for v in get_values(split)) == values.tolist()
    assert (len(splits["owner"]), len(splits["test"])) == (60, 50)
    assert notes[0].startswith(f"{len(values) - 200} rows duplicate")


def test_split_rows_puts_oversized_group_in_remainder():
    values = torch.cat([torch.arange(100), torch.zeros(200, dtype=torch.int64)])
    splits, _ = RowTask(owner=30, verify=20, test=20).split_rows(make_rows(values), 0)
    assert get_values(splits["public"]).count(0) == 201


@pytest.mark.parametrize("protocol", ["disjoint", "paper"])
def test_split_rows_excludes_training_rows_that_are_in_test_set(protocol):
    splits, notes = RowTask(protocol=protocol).split_rows(
        make_rows(torch.arange(150)), 0, make_rows(torch.arange(120, 170).repeat(2))
    )
    assert max(get_values(splits["owner"]) + get_values(splits["public"])) < 120
    assert not set(get_values(splits["verify"])) & set(get_values(splits["test"]))
    assert "Excluded 30 training rows that are in the test set." in notes


def test_split_rows_without_duplicates_cuts_the_stratified_order():
    rows = make_rows(torch.arange(100))
    order = make_stratified_order(rows.labels, torch.Generator().manual_seed(0))
    splits, notes = RowTask().split_rows(rows, 0)
    for name, expected in zip(
        ("test", "verify", "owner", "public"), order.split([20, 15, 30, 35]), strict=True
    ):
        assert sorted(get_values(splits[name])) == sorted(expected.tolist())
    assert not notes


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (torch.arange(8).repeat(50), "4 distinct input.* in 200 row"),
        (torch.arange(30), "the `verify` split gets 4 and requires 8"),
    ],
)
def test_split_rows_rejects_too_few_distinct_inputs(values, message):
    with pytest.raises(InputError, match=message):
        RowTask().split_rows(make_rows(values), 0)


def test_tu_requires_ten_graphs_per_class(tmp_path, write_tu):
    with pytest.raises(InputError, match="require 10 per class"):
        Tu(path=write_tu(tmp_path, graph_count=12)).load(tmp_path, 0)


def test_tu_splits_share_no_graph(toy_dataset):
    assert any("duplicate" in note for note in toy_dataset.notes)
    splits = [toy_dataset.owner, toy_dataset.public, toy_dataset.verify, toy_dataset.test]
    graph_sets = [set(toy_dataset.modality.rows(split.inputs)) for split in splits]
    assert sum(map(len, graph_sets)) == len(set.union(*graph_sets))
