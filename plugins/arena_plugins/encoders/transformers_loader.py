"""Loads a transformers model from local safetensors files, without running the model's own code."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch

LOCAL_OPTIONS = {"local_files_only": True, "trust_remote_code": False}
UNUSED_MODULES = frozenset({"decoder", "pooler"})
"""The submodules whose weights a checkpoint may lack."""


@contextmanager
def silence_transformers() -> Iterator[None]:
    """Hide transformers' progress bars, and its report of the classifier weights it ignores."""
    from transformers.utils import logging

    with ExitStack() as stack:
        stack.callback(logging.set_verbosity, logging.get_verbosity())
        if logging.is_progress_bar_enabled():
            stack.callback(logging.enable_progress_bar)
        logging.set_verbosity_error()
        logging.disable_progress_bar()
        yield


def load_base_model(directory: Path) -> tuple[Any, bool]:
    """Return the float32 model without its task head, and whether its pooler, if any, is trained.

    Raise if another weight is missing, which transformers would initialise randomly.
    """
    from transformers import AutoModel

    model, report = AutoModel.from_pretrained(
        directory,
        use_safetensors=True,
        dtype=torch.float32,
        output_loading_info=True,
        **LOCAL_OPTIONS,
    )
    missing_keys = sorted(key for key in report["missing_keys"] if not key.endswith("mask_token"))
    if required := [key for key in missing_keys if key.partition(".")[0] not in UNUSED_MODULES]:
        raise ValueError(
            f"the checkpoint lacks {len(required)} weights of {type(model).__name__}, "
            f"such as {required[0]}"
        )
    return model, not missing_keys
