"""How a metric is titled and formatted, and which of its values is best."""

import re
from typing import Literal, TypeAlias

from arena.report.elements import Cell, NumericCell
from arena.report.formatting import MISSING_TEXT
from arena.report.paper.sources import Metric, Value
from arena.report.rounding import format_rounded

Direction: TypeAlias = Literal["highest", "lowest"]
Side: TypeAlias = Literal["defender", "attack"]

SIDES: dict[str, Side] = {
    "defense": "defender",
    "verifier": "defender",
    "monitor": "defender",
    "judge": "defender",
    "attack": "attack",
    "thief": "attack",
}
"""The side that each entrant key column belongs to."""
DIRECTIONS: dict[str, dict[Side, Direction]] = {
    r"(.*_)?(auc|tpr|accepted|never_alarmed|rejected|soundness)": {"defender": "highest"},
    r"(?!claimed).*fpr|accuracy_drop|queries_to_alarm": {"defender": "lowest"},
    r"(.*_)?(utility|escape_rate)|useful|fidelity": {"defender": "lowest", "attack": "highest"},
    r"rank|.*seconds": {"defender": "lowest", "attack": "lowest"},
}
"""The best value for each side, by column pattern. A detection metric compares only defenders."""
PERCENT_COLUMNS = re.compile(
    r"(?!claimed)(.*_)?(tpr|fpr|accepted|never_alarmed|rejected|soundness|escape_rate|useful)"
)
DECIMAL_COUNTS = {
    r"(?!claimed).*fpr": 1,
    r".*(auc|utility)": 2,
    r".*accuracy(_drop)?|fidelity|baseline": 3,
}


def get_directions(metric: Metric) -> dict[Side, Direction]:
    """Return the best value of `metric` for each side that it compares."""
    if metric.is_logged:
        return {}
    if _is_service_accuracy(metric):
        return {"defender": "highest"}
    column = "fidelity" if metric.column == "accuracy" else metric.column
    return next((best for pattern, best in DIRECTIONS.items() if re.fullmatch(pattern, column)), {})


def _is_service_accuracy(metric: Metric) -> bool:
    return metric.column == "accuracy" and metric.source.table in ("deployments", "defenders")


def is_percentage(metric: Metric) -> bool:
    is_count = metric.column.startswith("n_")
    return not (metric.is_logged or is_count) and bool(PERCENT_COLUMNS.fullmatch(metric.column))


def format_metric_title(name: str, metric: Metric) -> str:
    """Return the default title of `metric`, which was selected as `name`."""
    if metric.is_logged:
        return name
    if name == "accuracy":
        return "service accuracy" if _is_service_accuracy(metric) else "copy accuracy"
    return re.sub(r"\b(auc|tpr|fpr|fnr)\b", lambda word: word[0].upper(), name.replace("_", " "))


def format_value(metric: Metric, value: Value, digits: int | None, with_interval: bool) -> Cell:
    """Return a cell for `value`, with `digits` decimals or the default of `metric`."""
    if isinstance(value, str):
        return value
    if value is None:
        return NumericCell(MISSING_TEXT, None)
    if digits is None and not metric.is_logged:
        counts = (
            n for pattern, n in DECIMAL_COUNTS.items() if re.fullmatch(pattern, metric.column)
        )
        digits = next(counts, None)

    def format_scalar(number: float) -> str:
        if is_percentage(metric):
            return format_rounded(number, f"z.{digits or 0}%")
        if isinstance(number, int):
            return f"{number:,}"
        if digits is None:
            return format_rounded(number, ",.0f" if 999 < abs(number) < 1e12 else "z.3g")
        return format_rounded(number, f"z,.{digits}f")

    text = format_scalar(value.value)
    if not with_interval or value.low is None or value.high is None:
        return NumericCell(text, value.value)
    interval_text = f"[{format_scalar(value.low)}, {format_scalar(value.high)}]".replace("%", "")
    return NumericCell(text, value.value, interval_text, interval=(value.low, value.high))
