import copy
import pickle

import numpy as np
import pytest
import torch
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

from arena import Access, Answer, InputError, LazyTensor, Oracle, Store, collect_batches
from arena.cache.artifacts import load_artifact, serialize_artifacts
from arena.cache.row_cache import activate_store
from arena.cache.store import CorruptEntryError
from arena.cache.value_snapshot import take_snapshot
from arena_plugins.common.adversarial import compute_input_gradient
from arena_plugins.modalities.images import Images, from_pixels

CPU = torch.device("cpu")
MODALITY = Images(classes=2, channels=3, height=4, width=5)
ROW_SIZE = 60
PIXELS = torch.from_numpy(np.random.default_rng(0).integers(0, 256, (100, 3, 4, 5), np.uint8))
IMAGES = from_pixels(PIXELS)


@pytest.fixture
def store(tmp_path):
    store = Store(tmp_path)
    store.create_directories()
    with activate_store(store):
        yield store


@pytest.fixture
def lazy(store, set_size_limits):
    set_size_limits(batch=10 * ROW_SIZE, resident=20 * ROW_SIZE)
    return MODALITY.unpack(collect_batches(PIXELS.split(7), len(PIXELS)))


def make_generator():
    return torch.Generator().manual_seed(0)


ROW_OPERATIONS = {
    "slice": lambda x: x[3:90:2][-30:],
    "empty slice": lambda x: x[:0],
    "integer": lambda x: x[-1],
    "index tensor": lambda x: x[torch.arange(99, -50, -3)],
    "list": lambda x: x[[5, 1, 5]],
    "array": lambda x: x[np.arange(40)],
    "mask": lambda x: x[torch.arange(100) % 3 == 0],
    "tuple": lambda x: x[:4, 0, :, 1:],
    "index_select": lambda x: x.index_select(0, torch.arange(50)),
    "flatten": lambda x: x.flatten(1).float()[7],
    "split": lambda x: x.split(30)[-1] + 1,
    "iteration": lambda x: torch.stack([row.sum() for row in x]),
    "no-op conversions": lambda x: x.detach().cpu().contiguous().to(CPU)[:2],
    "new_zeros": lambda x: x.new_zeros(3),
    "zeros_like": torch.zeros_like,
    "deepcopy": copy.deepcopy,
    "pickle": lambda x: pickle.loads(pickle.dumps(x)),
    "DataLoader": lambda x: next(iter(DataLoader(TensorDataset(x), 4)))[0],
    "cat": lambda x: MODALITY.cat([x[50:], IMAGES[:3] / 7, x[:0], x, IMAGES[:30]]),
    "abstract": lambda x: MODALITY.abstract(x, make_generator()),
    "perturb_inputs": lambda x: MODALITY.perturb_inputs(x, make_generator()),
    "adopt": lambda x: Images(2, 1, 8, 8).adopt(x, MODALITY),
}
FULL_OPERATIONS = {
    "arithmetic": lambda x: (1 - x * 2).clamp(0, 1),
    "reduction": lambda x: x.mean(0),
    "channel": lambda x: x[:, 1],
    "torch.cat": lambda x: torch.cat([x, x[:2]]),
    "clone": lambda x: x.clone().add_(1),
    "double": lambda x: x.double(),
    "numpy": lambda x: torch.tensor(np.asarray(x)),
    "convolution": lambda x: F.conv2d(x, torch.ones(1, 3, 2, 2)),
    "gradient": lambda x: compute_input_gradient(torch.square, x),
}


@pytest.mark.parametrize("name", ROW_OPERATIONS)
def test_row_operation_matches_tensor_without_reading_all_rows(name, request, set_size_limits):
    expected = ROW_OPERATIONS[name](IMAGES)
    lazy = request.getfixturevalue("lazy")
    set_size_limits(materialized=20 * ROW_SIZE)
    actual = ROW_OPERATIONS[name](lazy)
    set_size_limits(materialized=10**6)
    assert torch.equal(actual, expected)


@pytest.mark.parametrize("name", FULL_OPERATIONS)
def test_full_operation_matches_tensor_up_to_limit(name, lazy, set_size_limits):
    assert torch.equal(FULL_OPERATIONS[name](lazy), FULL_OPERATIONS[name](IMAGES))
    set_size_limits(materialized=20 * ROW_SIZE)
    with pytest.raises(InputError, match=r"shape \[100, 3, 4, 5\].*iterate_batches"):
        FULL_OPERATIONS[name](lazy)


def test_only_large_selections_are_lazy(lazy):
    assert type(lazy[:10]) is torch.Tensor and type(lazy[:11]) is LazyTensor
    assert list(MODALITY.rows(lazy)) == MODALITY.rows(IMAGES)
    assert MODALITY.rows(lazy)[3] == MODALITY.rows(IMAGES)[3]


def test_in_place_operation_raises(lazy):
    with pytest.raises(InputError, match="read-only"):
        lazy.add_(1)
    with pytest.raises(InputError, match="read-only"):
        torch.add(IMAGES, 1, out=lazy)
    lazy[torch.arange(3)].zero_()  # A copy, as with any tensor.
    assert torch.equal(lazy, IMAGES)


@pytest.mark.parametrize("index", [0, slice(3), (slice(None), 0)])
def test_write_to_view_is_detected(lazy, index):
    snapshot = take_snapshot(lazy)
    lazy[index] = 0
    assert take_snapshot(lazy) != snapshot
    with pytest.raises(InputError, match="read-only"):
        lazy[50:52]


def test_oracle_moves_small_queries_to_disk(lazy, store):
    oracle = Oracle(
        lambda x: Answer(label=torch.zeros(len(x)).long()), MODALITY, [Access.LABEL], 84
    )
    queries = IMAGES[:84] / 3
    for batch in queries.split(3):
        oracle.query(batch)
    assert len(list(store.scratch_directory.iterdir())) == 2
    assert torch.equal(oracle._get_service_log().inputs, queries)
    del oracle
    assert len(list(store.scratch_directory.iterdir())) == 1


def test_failed_write_leaves_no_file(lazy, store):
    def generate_batches():
        yield PIXELS[:50]
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        collect_batches(generate_batches(), 100)
    assert len(list(store.scratch_directory.iterdir())) == 1


def test_store_shares_verifies_and_prunes_file(lazy, store):
    for key in ("a" * 32, "b" * 32):
        store.write_entry(key, None, serialize_artifacts({"x": lazy[20:]}, {}))
    (file,) = (path for path in store.scratch_directory.iterdir() if path.stat().st_size == 6000)
    assert store.prune(days=1).bytes == 0
    first, second = (load_artifact(store, key * 32, "x", {}, CPU) for key in "ab")
    assert torch.equal(first, IMAGES[20:]) and first.segments[0].rows is second.segments[0].rows

    store.prune(days=0)
    assert not file.exists() and torch.equal(first, IMAGES[20:])
    store.write_entry("a" * 32, None, serialize_artifacts({"x": first}, {}))
    assert torch.equal(load_artifact(store, "a" * 32, "x", {}, CPU), IMAGES[20:])

    file.write_bytes(bytes(6000))
    with pytest.raises(CorruptEntryError):
        load_artifact(store, "a" * 32, "x", {}, CPU)
    assert store.read_record("a" * 32) is None


@pytest.mark.cuda
def test_lazy_tensor_moves_to_gpu_without_reading(lazy, store):
    device = torch.device("cuda:0")
    mixed = MODALITY.cat([lazy.to(device), IMAGES[:3].to(device)])
    store.write_entry("a" * 32, None, serialize_artifacts({"x": mixed}, {}))
    loaded = load_artifact(store, "a" * 32, "x", {}, device)
    assert isinstance(loaded, LazyTensor) and loaded.device == device
    assert torch.equal(loaded[torch.arange(98, 102, device=device)].cpu(), IMAGES[[98, 99, 0, 1]])
