"""A guard's generators: secretly seeded ones, and forks of torch's global ones."""

import secrets
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from arena.jobs.context import JobContext
from arena.jobs.deployment import DeploymentRecord, deploy_defense
from arena.jobs.job import JobOutput
from arena.training.seeding import seed_global_generators

TWISTER_WORDS = slice(3, 3 + 624)
"""The Mersenne Twister's state within that of a CPU generator, which is viewed as int64."""
_GLOBAL_GENERATOR_LOCK = threading.RLock()


@contextmanager
def fork_torch_generators(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch's global generators, from which layers are initialised, then restore them.

    Those of Python and NumPy are not modified, because the host's other threads may be using them.
    """
    gpus = [device] if device.type == "cuda" else []
    with _GLOBAL_GENERATOR_LOCK, torch.random.fork_rng(devices=gpus):
        seed_global_generators(seed, device)
        yield


def randomize_generator(rng: torch.Generator) -> torch.Generator:
    """Set the state of `rng` from the system's randomness, and return `rng`.

    A CPU generator uses only 32 bits of a seed, few enough to try them all, so its whole state is
    replaced. A CUDA generator's state is its 64-bit seed.
    """
    rng.manual_seed(secrets.randbits(64))
    if rng.device.type == "cpu":
        state = rng.get_state()
        words = state.view(torch.int64)[TWISTER_WORDS]
        words.copy_(torch.tensor([secrets.randbits(32) for _ in words], device="cpu"))
        rng.set_state(state)
    return rng


def deploy_with_secret_key(context: JobContext, **arguments: Any) -> JobOutput[DeploymentRecord]:
    """Run `deploy_defense` with a generator that no seed reproduces."""
    randomize_generator(context.rng)
    return deploy_defense(context, **arguments)
