"""Migrates a results file of an earlier format. No value that the file holds is changed."""

from typing import Any

from arena.results.schema import validate_document
from arena.scoring.detection_metrics import FPR_COLUMNS
from arena.scoring.judge_scores import format_client_kind
from arena.tables.raw import ClientKind, SkipReason
from arena.tables.rows import Row, Tables, average_column, group_rows


def _make_null_intervals(*names: str) -> Row:
    return dict.fromkeys(f"{name}{suffix}" for name in names for suffix in ("", "_low", "_high"))


COLUMNS_ADDED_IN_FORMAT_2: dict[str, Row] = {
    "tasks": {"label_budget": None, "label_hash": None},
    "methods": {"revision": None},
    "thefts": {"true_labels": None, "no_query_accuracy": 0.0},
    "judges": {"calibration": "pool"},
    "scores": dict.fromkeys(("control_scores", "other_copy_fpr", "client_kind")),
    "skipped": {"reason_code": SkipReason.UNKNOWN.value},
    "defenders": dict.fromkeys(("calibration", "worst_thief", "worst_fpr_kind"))
    | _make_null_intervals("worst_fpr"),
    "attacks": {"true_labels": None},
    "ownership": {"thief": None, "calibration": "pool"} | _make_null_intervals("other_copy_fpr"),
    "monitoring": {"thief": None, "calibration": "pool"}
    | _make_null_intervals(*(f"{kind}_accepted" for kind in ClientKind)),
}


def migrate_format_1(document: dict[str, Any], source: object) -> None:
    """Validate the format 1 `document` and convert it to format 2, in place.

    Every verdict of format 1 is calibrated on a pool. Its `strict_*` columns are kept.
    """
    for table_name, defaults in COLUMNS_ADDED_IN_FORMAT_2.items():
        rows = document.get(table_name)
        for row in rows if isinstance(rows, list) else ():
            if isinstance(row, dict):
                row |= {name: value for name, value in defaults.items() if name not in row}
    document["format"] = 2
    validate_document(document, source)
    for row in document["thefts"]:
        row["no_query_accuracy"] = row["baseline"]
    for row in document["skipped"]:
        if row["reason"].startswith("the spec plays"):  # Format 1 has only the message.
            row["reason_code"] = SkipReason.EXCLUDED_BY_ONLY.value
    for row in document["monitoring"]:
        for suffix in ("", "_low", "_high"):
            row[f"uniform_accepted{suffix}"] = row[f"benign_accepted{suffix}"]
    _add_worst_fpr(document)


def _add_worst_fpr(tables: Tables) -> None:
    """Give each defender with a judge its highest mean false-accusation rate, with no interval."""
    key_columns = ("task", "victim", "budget", "defense")
    matches = {
        "verifier": group_rows(tables["ownership"], *key_columns, "verifier"),
        "monitor": group_rows(tables["monitoring"], *key_columns, "monitor"),
    }
    for row in tables["defenders"]:
        if row["kind"] is None:
            continue
        row["calibration"] = "pool"
        own = matches[row["kind"]].get((*(row[name] for name in key_columns), row["judge"]), [])
        rates: dict[str, float] = {}
        if row["kind"] == "monitor":
            if (accepted := average_column(own, "benign_accepted")) is not None:
                rates[format_client_kind(None)] = max(1 - accepted, 0)
        else:
            prefix = "strict_" if row["board"] == "strict" else ""
            for kind, column in FPR_COLUMNS.items():
                rate = average_column(({"rate": m.get(prefix + column)} for m in own), "rate")
                if rate is not None:
                    rates[kind] = rate
        if rates:
            row["worst_fpr_kind"] = max(rates, key=rates.__getitem__)
            row["worst_fpr"] = round(max(rates.values()), 6)
