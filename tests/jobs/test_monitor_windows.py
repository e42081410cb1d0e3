"""The windows in which a monitor reads a transcript that is longer than the pool."""

import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from arena.jobs import monitor_windows
from arena.jobs.monitor_windows import MAX_WINDOWS, sample_window_ends


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 3000), st.integers(1, 300))
def test_windows_are_in_range_and_cover_a_short_transcript(query_count, pool_size):
    ends = sample_window_ends(query_count, pool_size, torch.Generator().manual_seed(0))
    indices = monitor_windows.get_window_indices(ends)
    window_count, length = monitor_windows.get_window_shape(query_count, pool_size)
    assert ends == sorted(ends) and len(indices) == window_count * length
    assert indices.min() == 0 and indices.max() < query_count
    if query_count <= MAX_WINDOWS * pool_size:
        assert len(indices.unique()) == query_count


def test_any_query_of_a_long_transcript_may_be_read(rng):
    samples = [sample_window_ends(220, 10, rng) for _ in range(300)]
    indices = torch.cat([monitor_windows.get_window_indices(ends) for ends in samples])
    assert len(indices.unique()) == 220
