"""Each row is computed once, by whichever worker first needs it."""

import multiprocessing
import os
import pickle
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import arena
from arena.cache.row_cache import activate_store, clear_row_indices


@pytest.fixture
def store(tmp_path):
    clear_row_indices()
    return arena.Store(tmp_path)


def assert_squares(store, numbers, computed, identity="squares", delay=0):
    def compute_squares(indices):
        computed.update(numbers[index] for index in indices)
        time.sleep(delay)
        return torch.tensor([[numbers[index], numbers[index] ** 2] for index in indices])

    row_cache = pickle.loads(pickle.dumps(arena.RowCache(identity)))
    with activate_store(store):
        outputs = row_cache.get_or_compute([b"%d" % n for n in numbers], compute_squares, 4)
    assert outputs.tolist() == [[n, n**2] for n in numbers]


def test_rows_are_computed_once_across_calls_and_processes(store):
    computed = Counter()
    assert_squares(store, [3, 1, 3, 2], computed)
    clear_row_indices()
    assert_squares(store, list(range(10)), computed)
    assert computed == Counter(range(10))
    with activate_store(store):
        assert arena.RowCache("squares").count_missing([b"1", b"50", b"50"]) == 1
    assert_squares(store, [1], computed, identity="another function")
    assert computed[1] == 2


def test_concurrent_workers_share_the_work(store):
    counters = [Counter(), Counter()]
    with ThreadPoolExecutor(2) as threads:
        requests = zip([list(range(40)), list(range(50))], counters, strict=True)
        list(threads.map(lambda request: assert_squares(store, *request, delay=0.05), requests))
    assert counters[0] + counters[1] == Counter(range(50)) and all(counters)


def test_claim_of_killed_worker_expires(store):
    def exit_during_computation():
        with activate_store(store):
            arena.RowCache("squares").get_or_compute([b"1"], lambda indices: os._exit(9))

    worker = multiprocessing.get_context("fork").Process(target=exit_during_computation)
    worker.start()
    worker.join()
    assert worker.exitcode == 9 and list(store.row_directory.rglob("*.claim"))
    assert_squares(store, [1], computed := Counter())
    assert computed == {1: 1}


def test_corrupt_or_pruned_segment_is_recomputed(store):
    assert_squares(store, [1, 2], computed := Counter())
    (segment,) = store.root.rglob("*.npy")
    assert store.usage().bytes == segment.stat().st_size
    segment.write_bytes(segment.read_bytes()[:-1] + b"\x7f")
    clear_row_indices()
    assert_squares(store, [1, 2], computed)
    store.prune(0)
    clear_row_indices()
    assert_squares(store, [1, 2], computed)
    assert computed == {1: 3, 2: 3}
