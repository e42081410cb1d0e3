"""Address the site's method pages and matches, and mark the methods that a text mentions."""

import functools
import hashlib
import re
import string
from collections.abc import Iterable
from typing import NamedTuple, Self
from urllib.parse import urlencode

from arena.registry.selectors import split_selector
from arena.report.paper.labels import parse_label
from arena.tables.derived import DefenderRow

MAX_SLUG_LENGTH = 60


class MethodKey(NamedTuple):
    """The `kind` and `name` of a row of the `methods` table."""

    kind: str
    name: str


class TextPart(NamedTuple):
    """A substring, with the method that it names, if any."""

    text: str
    method: MethodKey | None = None


class LinkedText(str):
    """Plain text whose `parts` record which substrings name methods.

    `str` operations return plain text. `join_text` and `format_text` preserve the parts.
    """

    parts: tuple[TextPart, ...]

    @classmethod
    def from_parts(cls, parts: Iterable[TextPart]) -> Self:
        nonempty_parts = tuple(part for part in parts if part.text)
        text = cls("".join(part.text for part in nonempty_parts))
        text.parts = nonempty_parts
        return text


def get_text_parts(text: object) -> tuple[TextPart, ...]:
    """Return the parts of a `LinkedText`, or `str(text)` as one part without a method."""
    return text.parts if isinstance(text, LinkedText) else (TextPart(str(text)),)


def join_text(separator: str, items: Iterable[object]) -> LinkedText:
    """Return `separator.join(items)`, preserving the methods that `items` mention."""
    parts = [part for item in items for part in (TextPart(separator), *get_text_parts(item))]
    return LinkedText.from_parts(parts[1:])


def format_text(template: str, **values: object) -> LinkedText:
    """Return `template.format(**values)`, preserving the methods that `values` mention."""
    items: list[object] = []
    for literal, name, format_spec, _ in string.Formatter().parse(template):
        items.append(literal)
        if name is not None:
            items.append(format(values[name], format_spec) if format_spec else values[name])
    return join_text("", items)


@functools.lru_cache(maxsize=1 << 14)
def link_label(kind: str, label: str) -> LinkedText:
    """Return `label`, such as `distill+whiten[x=1]`, with each stage's name marked as a method.

    The first stage is a method of `kind`, and each later stage is an evasion.
    """
    stages = parse_label(label)
    stage_texts = split_selector(label, "+") if len(stages) > 1 else [label.strip()]
    parts, linked_end, stage_end = [], 0, 0
    for index, (stage, stage_text) in enumerate(zip(stages, stage_texts, strict=True)):
        start = label.index(stage_text, stage_end)
        name = stage.method.strip()
        method = MethodKey("evasion" if index else kind, name)
        parts += [TextPart(label[linked_end:start]), TextPart(name, method)]
        linked_end, stage_end = start + len(name), start + len(stage_text)
    return LinkedText.from_parts([*parts, TextPart(label[linked_end:])])


def format_method_path(kind: str, name: str) -> str:
    """Return the path of a method's page, relative to the site's root. It needs no URL quoting.

    A name that is not a lowercase slug gains a hash, so paths differ on any file system.
    """
    stem = f"{kind}-{name}"
    slug = re.sub(r"[^a-z0-9_-]+", "-", stem.lower())[:MAX_SLUG_LENGTH]
    if slug != stem:
        slug += "." + hashlib.sha256(stem.encode(errors="surrogatepass")).hexdigest()[:10]
    return f"methods/{slug}.html"


def format_match_fragment(defender: DefenderRow, attack: str) -> str:
    """Return the URL fragment, with its `#`, that opens the match of `defender` and `attack`."""
    keys: dict[str, object] = {
        "task": defender["task"],
        "victim": defender["victim"],
        "budget": defender["budget"],
        "defense": defender["defense"],
    }
    if defender["kind"] is not None:
        keys[defender["kind"]] = defender["judge"]
    if defender["board"] != "standard":
        keys["board"] = defender["board"]
    return "#" + urlencode(keys | {"attack": attack})
