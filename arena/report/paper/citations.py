"""The bibliography of the methods that a table or a figure shows."""

import dataclasses
from collections.abc import Iterable

from arena.report.formats.bibtex import render_bibliography
from arena.report.paper.labels import parse_label
from arena.report.paper.splitting import Facet
from arena.results.results import Results

KINDS_BY_COLUMN = {
    "task": ("task",),
    "victim": ("backbone",),
    "defense": ("defense",),
    "verifier": ("verifier",),
    "monitor": ("monitor",),
    "judge": ("verifier", "monitor"),
    "attack": ("attack",),
    "thief": ("backbone",),
    "worst_attack": ("attack",),
    "worst_thief": ("backbone",),
}


def render_cited_bibliography(results: Results, facets: Iterable[Facet]) -> str:
    """Return the BibTeX entries of the methods, tasks and backbones that `facets` name."""
    labels = {
        (column, label)
        for facet in facets
        for record in facet.records.values()
        for column, label in (record.source_keys | record.values).items()
        if column in KINDS_BY_COLUMN and isinstance(label, str)
    }
    used_methods = set()
    for column, label in labels:
        for index, stage in enumerate(parse_label(label)):
            kinds = ("evasion",) if index else KINDS_BY_COLUMN[column]
            used_methods |= {(kind, stage.method) for kind in kinds}
            # A parameter may select an auxiliary task, such as a thief's pool.
            used_methods |= {("task", parse_label(v)[0].method) for v in stage.parameters.values()}
    methods = [row for row in results["methods"] if (row["kind"], row["name"]) in used_methods]
    tables = results.tables | {"methods": methods}
    return render_bibliography(dataclasses.replace(results, tables=tables))
