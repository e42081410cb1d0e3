"""Applies a function to image records in threads, with few records in memory at a time."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from arena_plugins.user_data.image_records import ImageContent, ImageRecord

T = TypeVar("T")
MAX_THREADS = 8
CHUNK_BYTES = 1 << 22
MAX_CHUNK_RECORDS = 256


def map_record_chunks(
    function: Callable[[list[tuple[ImageRecord, ImageContent]]], T],
    records: Iterable[ImageRecord],
    output_bytes: int,
) -> Iterator[T]:
    """Yield `function(chunk)` for consecutive chunks of `records`, paired with their contents.

    `output_bytes` is the size of the result for one record.
    """
    thread_count = min(os.cpu_count() or 1, MAX_THREADS)
    pending: deque[Future[T]] = deque()
    executor = ThreadPoolExecutor(thread_count)
    try:
        for chunk in _read_chunks(records, output_bytes):
            pending.append(executor.submit(function, chunk))
            if len(pending) > 2 * thread_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        executor.shutdown(cancel_futures=True)


def _read_chunks(
    records: Iterable[ImageRecord], output_bytes: int
) -> Iterator[list[tuple[ImageRecord, ImageContent]]]:
    chunk, byte_count = [], 0
    for record in records:
        content = record.read_content()
        chunk.append((record, content))
        content_bytes = (
            len(content) if isinstance(content, bytes) else getattr(content, "nbytes", 0)
        )
        byte_count += output_bytes + content_bytes
        if byte_count >= CHUNK_BYTES or len(chunk) == MAX_CHUNK_RECORDS:
            yield chunk
            chunk, byte_count = [], 0
    if chunk:
        yield chunk
