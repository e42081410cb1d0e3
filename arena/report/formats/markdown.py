"""Render a report as Markdown."""

import re
from collections.abc import Iterable

from arena.report import provenance
from arena.report.elements import ReportTable, Section
from arena.report.formatting import strip_control_characters
from arena.report.glossary import GLOSSARY
from arena.report.sections import build_sections
from arena.results.results import Results

DETAIL_ROW_LIMITS = (300, 100, 30)
"""A collapsed table has the first of these row limits with which the page fits `MAX_BYTES`."""
MAX_BYTES = 400_000
"""Code hosts truncate a README at about 500 kB."""


def escape_markdown(text: object) -> str:
    """Escape `text` so that Markdown renders it literally."""
    markup_pattern = r"[\\`*_<>|#&~$!]|\](?=[(\[:])|^[-+]|(?<=:)/|(?<=www)\."
    return re.sub(markup_pattern, r"\\\g<0>", strip_control_characters(text).strip())


def escape_paragraph(text: object) -> str:
    """Escape `text` for the start of a line, where a leading `1.` would begin a list."""
    return re.sub(r"^(\d+)([.)])(?= |$)", r"\1\\\2", escape_markdown(text))


def format_link(text: object, url: str) -> str:
    """Return a link to the percent-encoded `url`. No bracket in `text` ends the link text."""
    # The first alternative skips a character that is already escaped.
    label = re.sub(r"\\(.)|([\[\]])", r"\\\1\2", escape_markdown(text))
    return f"[{label}]({url})"


def format_code_block(code: str, language: str) -> str:
    """Return `code` between fences that are longer than any run of backticks in it."""
    fence = "`" * max([3, *(len(backticks) + 1 for backticks in re.findall("`+", code))])
    return f"{fence}{language}\n{code}\n{fence}"


def format_pipe_table(table: ReportTable, escaped_rows: Iterable[list[str]]) -> str:
    """Return a pipe table of `escaped_rows`, with the headers and column alignment of `table`."""
    return join_pipe_table(table.headers, table.numeric_columns, escaped_rows)


def join_pipe_table(
    headers: list[str], numeric_columns: list[bool], escaped_rows: Iterable[list[str]]
) -> str:
    delimiter_row = ["--:" if is_numeric else ":--" for is_numeric in numeric_columns]
    rows = [list(map(escape_markdown, headers)), delimiter_row, *escaped_rows]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def render_markdown(results: Results, sections: list[Section] | None = None) -> str:
    """Return the complete report of `results` as one Markdown page.

    `sections` is `build_sections(results)`, for a caller that already has it.
    """
    sections = sections or build_sections(results)
    for row_limit in DETAIL_ROW_LIMITS:
        page = _render_page(results, sections, row_limit)
        if len(page.encode(errors="replace")) <= MAX_BYTES:
            break
    return page


def _render_page(results: Results, sections: list[Section], row_limit: int) -> str:
    blocks = [f"# {escape_markdown(provenance.format_heading(results))}"]
    if purpose := provenance.get_purpose(results):
        blocks.append(escape_paragraph(purpose))
    blocks.append(escape_markdown(provenance.describe_scale(results)))
    if results.partial:
        blocks.append(f"**Partial:** {escape_markdown(results.partial)}.")
    for section in sections:
        blocks += [f"## {escape_markdown(section.title)}", *map(escape_markdown, section.notes)]
        for table in sorted(section.report_tables, key=lambda table: table.is_detail):
            blocks += _render_table(table, row_limit)
    glossary = "\n".join(f"- **{term}:** {definition}" for term, definition in GLOSSARY.items())
    blocks += ["## Glossary", glossary]
    blocks += ["## Sources", *map(escape_markdown, provenance.describe_runs(results))]
    blocks += _render_table(provenance.build_method_table(results), None)
    blocks.append(
        f"To reproduce it, save this as `spec.toml` and run `{provenance.REPRODUCE_COMMAND}`:"
    )
    blocks.append(format_code_block(provenance.render_spec_toml(results).rstrip("\n"), "toml"))
    return "\n\n".join(blocks) + "\n"


def _render_table(table: ReportTable, row_limit: int | None) -> list[str]:
    """Return the Markdown blocks of `table`, inside `<details>` if it is a detail table."""
    max_rows = row_limit if table.is_detail and not table.heat_map else None
    rows = [list(map(escape_markdown, row)) for row in table.rows[:max_rows]]
    for index in table.leader_indices or ():
        rows[index][:2] = [f"**{cell}**" for cell in rows[index][:2]]
    blocks = [escape_markdown(table.description)] if table.description else []
    blocks.append(format_pipe_table(table, rows))
    if omitted_count := len(table.rows) - len(rows):
        blocks.append(
            f"{omitted_count:,} more rows are in the results file, and in the other formats."
        )
    if table.is_detail:
        return [f"<details><summary>{table.title}</summary>", *blocks, "</details>"]
    return [f"### {table.title}", *blocks]
