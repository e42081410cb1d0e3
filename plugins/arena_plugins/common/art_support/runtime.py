"""Imports ART, and seeds the global generators that its code draws from."""

import importlib
import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from arena import InputError

_GENERATOR_LOCK = threading.RLock()


def import_art(module_name: str = "art") -> Any:
    """Return ART's module `module_name`, or raise `InputError` with the installation command."""
    try:
        return importlib.import_module(module_name)
    except ImportError as error:
        raise InputError(
            f"The Adversarial Robustness Toolbox cannot be imported ({error}). "
            "Install the extra `art`: pip install '.[art]' in a clone"
        ) from None


@contextmanager
def seed_global_generators(rng: torch.Generator) -> Iterator[None]:
    """Seed the generators of NumPy, Python and torch's CPU from `rng`, and restore them on exit.

    NumPy's floating-point warnings are off, because ART's code divides by zero on valid inputs.
    """
    words = torch.randint(2**32, (4,), generator=rng, device=rng.device).tolist()
    with _GENERATOR_LOCK, torch.random.fork_rng(devices=[]), np.errstate(all="ignore"):
        numpy_state, python_state = np.random.get_state(), random.getstate()
        np.random.seed(words)
        random.seed(str(words))
        torch.default_generator.manual_seed(words[0] << 32 | words[1])
        try:
            yield
        finally:
            np.random.set_state(numpy_state)
            random.setstate(python_state)
