"""A long log is in files, and equals the queries and answers that were added."""

import pickle

import pytest
import torch

from arena import Access, Answer, LazyTensor
from arena.contracts import query_log
from arena_plugins.modalities.images import Images, from_pixels, to_pixels


@pytest.mark.parametrize("rounded_batches", [(), (0, 1, 2, 3, 4), (0, 3, 4)])
def test_long_log_is_lazy_and_lossless(rounded_batches, monkeypatch, rng):
    monkeypatch.setattr(query_log, "MAX_RESIDENT_QUERIES", 10)
    log, batches, answers = query_log.QueryLog(Images(3, 1, 4, 4)), [], []
    for index in range(5):
        batch = torch.rand(7, 1, 4, 4, generator=rng)
        batches.append(from_pixels(to_pixels(batch)) if index in rounded_batches else batch)
        answers.append(Answer(probs=torch.rand(7, 3, generator=rng), embedding=batch.flatten(1)))
        log.append_queries(batches[-1], answers[-1])
    inputs, answer = log.read_queries()
    inputs, answer = pickle.loads(pickle.dumps((inputs, answer)))
    assert isinstance(inputs, LazyTensor) and torch.equal(inputs, torch.cat(batches))
    for field in Access:
        assert isinstance(answer.read(field), LazyTensor)
        assert torch.equal(answer.read(field), Answer.cat(answers).read(field))


def test_pickle_of_log_in_files_does_not_grow_with_its_rows(monkeypatch):
    monkeypatch.setattr(query_log, "MAX_RESIDENT_QUERIES", 10)
    log = query_log.QueryLog(Images(3, 1, 4, 4))
    for _ in range(10):
        log.append_queries(torch.zeros(1000, 1, 4, 4), Answer(probs=torch.ones(1000, 3)))
    assert len(pickle.dumps(log.read_queries())) < 10_000
