"""Split a selection by the keys that its layout omits, so that no value is averaged over them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from arena.contracts.errors import InputError
from arena.report.formatting import format_count
from arena.report.paper.selection import Record, Selection
from arena.report.paper.sources import RANKING_TABLES
from arena.tables.rows import Row

RANKING_NOTES = {
    "defenders": "Values are the ranking's, over all attacks.",
    "attacks": "Values are the ranking's, over the defenders that all ranked attacks met.",
}


class Facet(NamedTuple):
    """The records of one table or panel: those that agree in the keys outside the layout."""

    keys: Row
    records: dict[tuple[Any, ...], Record]
    """The records by their values of the layout's keys."""


def split_selection(selection: Selection, shown_keys: Sequence[str]) -> list[Facet]:
    """Return a facet for each combination of the keys that are not among `shown_keys`.

    A null key other than `judge` means that the key does not apply, as `thief` does not to an
    attack that trains no network. Such a record is in every facet that agrees in its other keys.
    """
    split_keys = [key for key in selection.orders if key not in shown_keys]
    groups: dict[tuple[Any, ...], list[Record]] = {}
    for record in selection.records:
        groups.setdefault(tuple(record.keys[key] for key in split_keys), []).append(record)
    masks = dict.fromkeys(
        tuple(
            value is not None or key == "judge"
            for key, value in zip(split_keys, values, strict=True)
        )
        for values in groups
    )

    def list_members(values: tuple[Any, ...]) -> list[tuple[Any, ...]]:
        """Return the groups that equal `values` wherever their own keys apply."""
        generalizations = (
            tuple(value if applies else None for value, applies in zip(values, mask, strict=True))
            for mask in masks
        )
        return [general for general in dict.fromkeys(generalizations) if general in groups]

    members = {values: list_members(values) for values in groups}
    absorbed = {general for values in groups for general in members[values] if general != values}
    facets = []
    for values in selection.sort_values(split_keys, groups.keys() - absorbed):
        records: dict[tuple[Any, ...], Record] = {}
        for record in (record for general in members[values] for record in groups[general]):
            other = records.setdefault(tuple(record.keys[key] for key in shown_keys), record)
            if other is not record:
                first, second = other.source_keys, record.source_keys
                key = next(key for key in first if first[key] != second[key])
                raise InputError(
                    f"{key}={first[key]} and {key}={second[key]} would fill the same cell. "
                    f"Choose one with --where {key}=VALUE."
                )
        facets.append(Facet(dict(zip(split_keys, values, strict=True)), records))
    return facets


def list_split_keys(facets: Sequence[Facet]) -> list[str]:
    """Return the keys in which `facets` differ."""
    return [key for key in facets[0].keys if len({facet.keys[key] for facet in facets}) > 1]


def validate_facet_count(facets: Sequence[Facet], max_count: int, noun: str) -> None:
    """Raise `InputError`, naming the filters to add, if there are more than `max_count`."""
    if len(facets) > max_count:
        keys = list_split_keys(facets)
        options = ", ".join(f"--where {key}=VALUE" for key in keys)
        raise InputError(
            f"One {noun} for each {' and '.join(keys)} makes {format_count(len(facets), noun)}; "
            f"the limit is {max_count}. Narrow the selection with {options}."
        )


def describe_context(selection: Selection, keys: Row, records: Sequence[Record]) -> list[str]:
    """Return the caption's sentences on what `records` measure. `keys` is what they share."""
    results, source = selection.results, selection.source
    context = [*selection.describe_keys(keys), format_count(len(results.spec["seeds"]), "seed")]
    sentences = [f"For {', '.join(context)}."]
    if source.table in RANKING_TABLES:
        sentences.append(RANKING_NOTES[source.table])
    if source.table in ("ownership", "monitoring") and not any(r["thief"] for r in source.rows):
        thieves = {row["thief"] for row in results["thefts"]} - {None}
        if len(thieves) > 1:
            sentences.append(f"Format 1 pools the thief backbones {', '.join(sorted(thieves))}.")
    labels_by_reason: dict[str, dict[str, None]] = {}
    for record in records:
        if reason := get_unranked_reason(selection, record):
            label = " / ".join(
                selection.format_key_value(key, value)
                for key in ("defense", "judge", "attack")
                if (value := record.source_keys.get(key)) is not None
            )
            labels_by_reason.setdefault(reason, {})[label] = None
    sentences += [
        f"Not ranked ({reason}): {'; '.join(labels)}."
        for reason, labels in labels_by_reason.items()
    ]
    if results["failed"] or results.partial:
        sentences.append("Some jobs failed or were not run, so a value may have fewer seeds.")
    return sentences


def get_unranked_reason(selection: Selection, record: Record) -> str | None:
    return selection.source.get_rows(record.source_keys)[0].get("unranked")
