"""Choose the source, the rows and the metrics that a table or a figure shows."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, NamedTuple

from arena.contracts.errors import InputError, make_unknown_name_error
from arena.registry.sweeps import normalize_value
from arena.report.formatting import MISSING_TEXT
from arena.report.paper.filters import Filters, filter_keys, split_parameter
from arena.report.paper.labels import LABEL_COLUMNS, parse_label, rename_label
from arena.report.paper.metric_styles import format_metric_title
from arena.report.paper.sources import Metric, Source, Value
from arena.results.results import Results
from arena.tables.rows import Row

DEFAULT_METRICS = {
    "defenders": ("rank", "uncaught_utility", "worst_attack", "worst_fpr", "accuracy_drop"),
    "attacks": ("rank", "uncaught_utility", "escape_rate", "fidelity"),
    "thefts": ("accuracy", "fidelity", "utility"),
    "ownership": ("auc", "tpr", "fpr", "uncaught_utility"),
    "monitoring": ("rejected", "benign_accepted", "uncaught_utility"),
    "deployments": ("accuracy", "accuracy_drop"),
    "judges": ("prepare_seconds",),
    "scores": ("score",),
}
"""Each table's default metrics. If none is named, the tables are tried in this order."""
SPEC_LISTS = {
    "task": ["tasks"],
    "victim": ["victims"],
    "defense": ["defenses"],
    "verifier": ["verifiers"],
    "monitor": ["monitors"],
    "judge": ["verifiers", "monitors"],
    "attack": ["attacks"],
    "thief": ["thieves"],
}
"""The spec's lists that give each key column its default order."""


class Record(NamedTuple):
    """One row of a selection."""

    source_keys: Row
    keys: Row
    """`source_keys`, with each selected parameter moved from its label to a key of its own."""
    values: dict[str, Value]


@dataclass
class Selection:
    """The chosen metrics at each combination of keys that passes the filters."""

    results: Results
    source: Source
    metrics: dict[str, Metric]
    records: list[Record]
    orders: dict[str, dict[Any, int]]
    """For each key, the display index of each of its values."""
    parameter_columns: dict[str, str] = field(default_factory=dict)
    """For each key that is a parameter, the key column that it was taken from."""
    names: Mapping[str, str] = field(default_factory=dict)

    def list_varying_keys(self, records: Sequence[Record] | None = None) -> list[str]:
        """Return the keys with several values in `records`, by default in all."""
        return [
            key
            for key in self.orders
            if len({record.keys[key] for record in records or self.records}) > 1
        ]

    def sort_values(
        self, keys: Sequence[str], combinations: Iterable[tuple[Any, ...]]
    ) -> list[tuple[Any, ...]]:
        """Return the distinct `combinations` of values of `keys`, in display order."""
        return sorted(
            set(combinations),
            key=lambda values: [self.orders[k][v] for k, v in zip(keys, values, strict=True)],
        )

    def format_key_value(self, key: str, value: Any) -> str:
        if value is None:
            return MISSING_TEXT
        if key in LABEL_COLUMNS:
            return rename_label(value, self.names)
        return f"{value:,}" if key == "budget" else self.names.get(value, value)

    def format_title(self, name: str) -> str:
        """Return the display name of the metric or key `name`."""
        if name in self.metrics:
            return self.names.get(name, format_metric_title(name, self.metrics[name]))
        return self.names.get(name, name)

    def describe_metrics(self) -> str:
        """Return the metrics' titles as the start of a sentence. Users' text keeps its case."""
        text = ", ".join(map(self.format_title, self.metrics))
        name, metric = next(iter(self.metrics.items()))
        return text if name in self.names or metric.is_logged else text[0].upper() + text[1:]

    def describe_keys(self, keys: Mapping[str, Any]) -> list[str]:
        """Return `KEY VALUE` for each non-null item of `keys`, other than the standard board."""
        return [
            f"{self.format_title(key)} {self.format_key_value(key, value)}"
            for key, value in keys.items()
            if value is not None and (key, value) != ("board", "standard")
        ]


def select_records(
    results: Results,
    sources: Sequence[Source],
    metric_names: Sequence[str],
    shown_keys: Sequence[str],
    filters: Filters,
    table: str | None = None,
) -> Selection:
    """Return the rows that pass `filters`, of the first source with the metrics and the keys.

    `shown_keys` are the key columns and the parameters that the caller lays out.
    """
    for names in (metric_names, shown_keys):
        if repeated := [name for name in names if names.count(name) > 1]:
            raise InputError(f"'{repeated[0]}' is selected twice.")
    source = _choose_source(sources, metric_names, [*shown_keys, *filters], table)
    metrics = {name: source.metrics[name] for name in metric_names or DEFAULT_METRICS[source.table]}
    source_keys, selected_values = filter_keys(source, filters)
    records = [
        Record(key, key.copy(), {name: item.compute_value(key) for name, item in metrics.items()})
        for key in source_keys
    ]
    orders = {
        column: _index_values(
            [*selected_values.get(column, ()), None],
            *(results.spec[name] or () for name in SPEC_LISTS.get(column, ())),
            sorted({key[column] for key in source_keys} - {None}),
        )
        for column in source.key_columns
    }
    selection = Selection(results, source, metrics, records, orders)
    for name in shown_keys:
        if name not in source.key_columns:
            _add_parameter_key(selection, name)
    return selection


def _index_values(*sequences: Iterable[Any]) -> dict[Any, int]:
    values = dict.fromkeys(value for sequence in sequences for value in sequence)
    return {value: index for index, value in enumerate(values)}


def _add_parameter_key(selection: Selection, name: str) -> None:
    """Move the parameter `name` from the labels of `selection` to a key of its own."""
    all_keys = [record.keys for record in selection.records]
    column, parts = split_parameter(name, selection.source, all_keys)
    ordered_parts = [parts.get(label, (label, None)) for label in selection.orders[column]]
    # One number may be written in several ways, such as 1 and 1.0.
    texts = {normalize_value(text): text for _, text in reversed(ordered_parts) if text is not None}
    for keys in all_keys:
        keys[column], text = parts.get(keys[column], (keys[column], None))
        keys[name] = None if text is None else texts[normalize_value(text)]
    values = list(_index_values(normalize_value(t) for _, t in ordered_parts if t is not None))
    if all(isinstance(value, Decimal) for value in values):
        values.sort()
    selection.orders[column] = _index_values(label for label, _ in ordered_parts)
    selection.orders[name] = _index_values(map(texts.__getitem__, values), [None])
    selection.parameter_columns[name] = column


def _list_key_names(source: Source) -> set[str]:
    parameter_names = {name for parameter in source.parameters for name in parameter.list_names()}
    return {*source.key_columns, *parameter_names}


def _choose_source(
    sources: Sequence[Source], metric_names: Sequence[str], keys: Sequence[str], table: str | None
) -> Source:
    if table is not None:
        tables = {source.table for source in sources}
        if table not in tables:
            raise make_unknown_name_error("or empty table", table, tables)
        sources = [source for source in sources if source.table == table]
    if not sources:
        raise InputError("The results have no finished rows to select from.")
    if not metric_names:
        sources = sorted(sources, key=lambda source: list(DEFAULT_METRICS).index(source.table))
    suffix = f" of {table}:" if table else ""
    known_metrics = {name for source in sources for name in source.metrics}
    for name in metric_names:
        if name not in known_metrics:
            if choices := sorted(n for n in known_metrics if n.endswith(f".metrics.{name}")):
                raise InputError(f"The metric '{name}' is ambiguous: write {' or '.join(choices)}.")
            raise make_unknown_name_error(f"metric{suffix}", name, known_metrics)
    key_columns = {column for source in sources for column in source.key_columns}
    for key in keys:
        if not any(key in _list_key_names(source) for source in sources):
            parameters = {parameter.name for source in sources for parameter in source.parameters}
            category = f"key column or parameter{suffix}"
            raise make_unknown_name_error(category, key, key_columns | parameters)
    with_metrics = [source for source in sources if source.metrics.keys() >= set(metric_names)]
    for source in with_metrics:
        # A key column precedes a parameter of the same name.
        if set(keys) <= _list_key_names(source) - (key_columns - set(source.key_columns)):
            return source
    if not with_metrics:
        raise InputError(f"No table has all of the metrics {', '.join(metric_names)}.")
    descriptions = [
        f"{source.table} has {', '.join(source.key_columns)}" for source in with_metrics
    ]
    raise InputError(
        f"No table has all of {', '.join([*metric_names, *keys])}. "
        f"As key columns, {'; '.join(descriptions)}."
    )


def set_display_names(
    selection: Selection, sources: Sequence[Source], names: Mapping[str, str]
) -> None:
    """Validate `names`, which may also rename what the filters exclude, and store them."""
    known_names = {name for source in sources for name in (*source.metrics, *source.key_columns)}
    labels = {
        key[index]
        for source in sources
        for index, column in enumerate(source.key_columns)
        if column in (*LABEL_COLUMNS, "role", "client_kind")
        for key in source.groups
    }
    labels |= {value for record in selection.records for value in record.keys.values()}
    for label in labels:
        if isinstance(label, str):
            known_names.add(label)
            for stage in parse_label(label):
                known_names |= {str(stage), stage.method, *stage.parameters}
    for name, text in names.items():
        if name not in known_names and name not in selection.orders:
            raise make_unknown_name_error("entrant or column", str(name), known_names)
        if not isinstance(text, str) or not text.strip():
            raise InputError(f"The display name of '{name}' must be non-empty text, got {text!r}.")
    selection.names = names
