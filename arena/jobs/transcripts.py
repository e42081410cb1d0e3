"""Stores a transcript without copying the public inputs that it contains."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from arena.cache.hashing import hash_rows
from arena.contracts.answer import Answer
from arena.contracts.data import select_rows
from arena.contracts.oracle import Transcript
from arena.contracts.query_log import MAX_RESIDENT_QUERIES
from arena.jobs.context import JobContext
from arena.jobs.job import JobRef

INDEX_ENTRY_BYTES = 128


class PackedTranscript(NamedTuple):
    public_indices: Tensor
    """Each query's index in the public split, or -1. Empty if all are in `novel_inputs`."""
    novel_inputs: Any
    """The other queries as packed by the modality; `None` if there are none."""
    answer: Answer


def pack_transcript(context: JobContext, transcript: Transcript) -> PackedTranscript:
    """Replace the queries that are public inputs by their indices."""
    modality, public = context.data.modality, context.data.public.inputs
    index_by_hash = context.get_derived(
        "public indices",
        lambda: {row_hash: index for index, row_hash in enumerate(hash_rows(modality, public))},
        lambda mapping: INDEX_ENTRY_BYTES * len(mapping),
    )
    query_hashes = hash_rows(modality, transcript.inputs)
    index_array = np.fromiter((index_by_hash.get(h, -1) for h in query_hashes), np.int32)
    indices, novel_inputs = torch.from_numpy(index_array).to(context.device), None
    is_novel = indices < 0
    # A transcript in a file stays whole, so that it is stored by reference.
    if is_novel.all() or (is_novel.any() and len(transcript) > MAX_RESIDENT_QUERIES):
        indices, novel_inputs = indices[:0], modality.pack(transcript.inputs)
    elif is_novel.any():
        novel_inputs = modality.pack(transcript.inputs[is_novel.nonzero()[:, 0]])
    return PackedTranscript(indices, novel_inputs, transcript.answer)


def load_transcript(context: JobContext, theft: JobRef[Any]) -> Transcript:
    """Return the service's log of the job `theft`, with every field that was served."""
    indices, packed_inputs, answer = context.load_artifact(theft, "transcript")
    modality, public, indices = context.data.modality, context.data.public.inputs, indices.long()
    if packed_inputs is None:
        return Transcript(select_rows(public, indices), answer)
    novel_inputs, is_novel = modality.unpack(packed_inputs), indices < 0
    if not len(indices):
        return Transcript(novel_inputs, answer)
    inputs = modality.cat([public[indices[~is_novel]], novel_inputs])
    return Transcript(inputs[is_novel.int().argsort(stable=True).argsort()], answer)


def load_transcript_sample(context: JobContext, theft: JobRef[Any]) -> Transcript:
    """Return the log of `theft` for an evasion or a verifier, which reads all of it at once.

    A log longer than both the task's pool and `MAX_RESIDENT_QUERIES` is sampled down to the larger
    of the two. The sample keeps the order, and is the same in every job.
    """
    transcript = load_transcript(context, theft)
    sample_size = max(context.data.capacity or len(transcript), MAX_RESIDENT_QUERIES)
    return transcript.sample_in_order(sample_size, seed=0)
