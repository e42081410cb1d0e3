"""Which queries of a client a monitor reads, and at which lengths it scores them.

A benign client has no more distinct inputs than the task's pool. So a longer transcript is read in
windows of the pool's size, and each is compared with a benign client's window.
"""

import math

import torch
from torch import Tensor

MAX_HALVINGS = 5
MIN_CHECKPOINT = 16
MAX_WINDOWS = 8


def get_window_shape(query_count: int, pool_size: int | None) -> tuple[int, int]:
    """Return the number of windows and their length. `pool_size` is `None` if unbounded."""
    length = min(query_count, pool_size or query_count)
    return min(math.ceil(query_count / length), MAX_WINDOWS), length


def get_prefix_lengths(window_length: int) -> list[int]:
    """Return the lengths at which the first window is scored. Each doubles the previous one."""
    lengths = (window_length >> halvings for halvings in range(MAX_HALVINGS, 0, -1))
    return [length for length in lengths if length >= MIN_CHECKPOINT] + [window_length]


def sample_window_ends(query_count: int, pool_size: int | None, rng: torch.Generator) -> list[int]:
    """Return the end of each window, in ascending order.

    The windows cover all queries if `MAX_WINDOWS` suffice. Otherwise each window but the first is
    at a random position in its part of the transcript, so that a thief cannot avoid them.
    """
    window_count, length = get_window_shape(query_count, pool_size)
    ends = [length]
    part_length = math.ceil((query_count - length) / max(window_count - 1, 1))
    for index in range(1, window_count):
        latest_end = min(length + index * part_length, query_count)
        slack = max(latest_end - (index - 1) * part_length - 2 * length, 0)
        ends.append(
            latest_end - int(torch.randint(slack + 1, (), generator=rng, device=rng.device))
        )
    return ends


def get_window_indices(ends: list[int]) -> Tensor:
    """Return the indices of the queries in the windows with these `ends`, window by window."""
    return torch.cat([torch.arange(end - ends[0], end, device="cpu") for end in ends])
