"""Finds a module's weights in a checkpoint, under the prefixes that training frameworks add."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

import torch
from torch import Tensor, nn

from arena.contracts.errors import InputError
from arena.io.checkpoints import STANDARD_LOCATIONS, StateDict, read_state_dicts

_WRAPPER_NAMES = {"module", "_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module"}
"""The attributes in which DDP, SWA, `torch.compile`, FSDP and checkpointing keep a module."""
_TRAINING_STATE = re.compile(r"n_averaged$|(\w+_)?(loss|criterion|metrics?|acc|accuracy)(_\w+)?\.")
"""Matches the keys that a training framework saves beside a model, and that inference ignores."""


def load_weights(
    module: nn.Module, path: Path, *, prefix: str | None = None, ignore_head: bool = False
) -> None:
    """Load the weights of `module` from the checkpoint `path`, or raise `InputError`.

    Args:
        module: The module to load in place.
        path: A safetensors or `torch.save` file.
        prefix: The dotted keys that precede the module's own, as in "state_dict.model". It is
            required if `path` has several models, or other weights beside the module's.
        ignore_head: Ignore the weights of submodules that `module` does not have.
    """
    expected = module.state_dict(keep_vars=True)
    own_keys = _index_by_unwrapped_key(expected)
    state = _select_state(read_state_dicts(path), own_keys, prefix, path)
    state = {own_keys.get(key, key): value for key, value in state.items()}
    mismatch = f"weights={path} does not match {type(module).__name__}"
    _fill_tied_weights(state, expected, mismatch)
    try:
        missing, unexpected = module.load_state_dict(state, strict=False)
    except RuntimeError as error:
        raise InputError(f"{mismatch}: {' '.join(str(error).split())[:400]}") from None
    children = {name for name, _ in module.named_children()}
    unexpected = [
        key
        for key in unexpected
        if _is_model_weight(key, state.get(key))
        and (not ignore_head or key.partition(".")[0] in children)
    ]
    for problem, keys in (("missing", missing), ("unexpected", unexpected)):
        if keys:
            raise InputError(f"{mismatch}: {problem} keys {_format_keys(keys)}.")


def _index_by_unwrapped_key(keys: Collection[str]) -> dict[str, str]:
    """Map each of `keys` without `_WRAPPER_NAMES` to the key itself, unless two would collide."""
    index = {_unwrap_key(key): key for key in keys}
    return index if len(index) == len(keys) else {key: key for key in keys}


def _unwrap_key(key: str) -> str:
    return ".".join(part for part in key.split(".") if part not in _WRAPPER_NAMES)


def _select_state(
    state_dicts: Mapping[str, StateDict], own_keys: Collection[str], prefix: str | None, path: Path
) -> StateDict:
    """Return the entries under the prefix with the most `own_keys`, with that prefix removed."""
    states = {
        location: {key: state[saved] for key, saved in _index_by_unwrapped_key(state).items()}
        for location, state in state_dicts.items()
    }
    match_counts = Counter(
        (location, key[:start])
        for location, state in states.items()
        for key in state
        for start in (0, *(dot.end() for dot in re.finditer(r"\.", key)))
        if key[start:] in own_keys
    )
    if not match_counts:
        raise InputError(
            f"weights={path} does not match the module: missing keys {_format_keys(own_keys)}. "
            f"It has {_format_keys([key for state in states.values() for key in state])}."
        )
    best_count = max(match_counts.values())
    matches = [match for match, count in match_counts.items() if count == best_count]
    location, key_prefix = _select_match(matches, prefix, path)
    state = states[location]
    others = [
        key
        for key, value in state.items()
        if not key.startswith(key_prefix) and _is_model_weight(key, value)
    ]
    if others and prefix is None:
        raise InputError(
            f"weights={path} also has {_format_keys(others)}, which the module lacks. If its "
            f"output does not depend on them, set weights_prefix={(location + key_prefix)[:-1]}."
        )
    return {key.removeprefix(key_prefix): state[key] for key in state if key.startswith(key_prefix)}


def _select_match(
    matches: list[tuple[str, str]], prefix: str | None, path: Path
) -> tuple[str, str]:
    """Return the (location, key prefix) in `matches` that `prefix` or convention identifies."""
    names = {match: _unwrap_key("".join(match)).rstrip(".") for match in matches}
    if prefix is not None:
        selected = [match for match in matches if names[match] == _unwrap_key(prefix).rstrip(".")]
    else:
        locations = {location for location, _ in matches}
        standard = next((name for name in STANDARD_LOCATIONS if name in locations), None)
        selected = [match for match in matches if standard in (None, match[0])]
    if len(selected) != 1:
        problem = "several models" if prefix is None else f"no model at weights_prefix={prefix}"
        options = _format_keys([name or '""' for name in names.values()], 8)
        raise InputError(f"weights={path} has {problem}. Set weights_prefix to one of: {options}.")
    return selected[0]


def _fill_tied_weights(state: StateDict, expected: StateDict, mismatch: str) -> None:
    """Add to `state` each key that shares its tensor in `expected` with a key that is present."""
    keys_by_tensor = defaultdict(list)
    for key, value in expected.items():
        if isinstance(value, Tensor):
            keys_by_tensor[id(value)].append(key)
    for keys in keys_by_tensor.values():
        present = [key for key in keys if isinstance(state.get(key), Tensor)]
        if len(keys) == 1 or not present:
            continue
        if not all(torch.equal(state[key], state[present[0]]) for key in present[1:]):
            raise InputError(
                f"{mismatch}: {_format_keys(present)} are one tensor in the module, but differ in "
                "the file."
            )
        state.update(dict.fromkeys(keys, state[present[0]]))


def _is_model_weight(key: str, value: object) -> bool:
    return isinstance(value, Tensor) and not _TRAINING_STATE.match(key)


def _format_keys(keys: Iterable[str], max_count: int = 4) -> str:
    names = list(keys)
    suffix = f" and {len(names) - max_count} more" if len(names) > max_count else ""
    return ", ".join(name[:80] for name in names[:max_count]) + suffix
