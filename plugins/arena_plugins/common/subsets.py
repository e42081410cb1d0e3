"""Recognises the names of a dataset's predefined subsets, such as `x_train` or `val2017`."""

import re
from collections.abc import Sequence
from typing import Literal, TypeAlias

Subset: TypeAlias = Literal["train", "validation", "test"]
SUBSET_BY_WORD: dict[str, Subset] = {
    **dict.fromkeys(("train", "training", "trainval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "eval", "evaluation", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_WORD_REGEX = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_SUBSET_REGEX = re.compile(rf"[xy]?({'|'.join(SUBSET_BY_WORD)})(?:[xy]|set|data|images|labels)?")


def parse_subset(name: str) -> Subset | None:
    """Return the subset that the words of `name` denote, or `None` if not exactly one."""
    matches = (_SUBSET_REGEX.fullmatch(word.lower()) for word in _WORD_REGEX.findall(name))
    subsets = {SUBSET_BY_WORD[match[1]] for match in matches if match}
    return subsets.pop() if len(subsets) == 1 else None


def parse_path_subset(parts: Sequence[str]) -> Subset | None:
    """Return the subset of the last of the path components `parts` that denotes one."""
    return next(filter(None, map(parse_subset, reversed(parts))), None)


def remove_subset_word(name: str) -> str:
    """Return `name` in lower case, without its subset: `y` for `y_train`."""
    if parse_subset(name) is None:
        return name.lower()
    longest_first = sorted(SUBSET_BY_WORD, key=len, reverse=True)
    return re.sub("|".join(longest_first), "", name.lower()).strip("_- ")
