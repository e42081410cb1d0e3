"""Render a report as booktabs tables for pdfLaTeX."""

import re
import unicodedata

from arena.report.elements import Cell, NumericCell, ReportTable
from arena.report.formatting import make_slug, strip_control_characters
from arena.report.glossary import GLOSSARY
from arena.report.provenance import describe_scale, format_heading, get_purpose
from arena.report.sections import build_sections
from arena.results.results import Results

MAX_LINES_PER_FLOAT = 40
"""A table with more text lines continues in another float."""
MAX_HEAT_MAP_COLUMNS = 10
"""A heat map with more attack columns continues in another float."""
WRAP_WIDTH = 45
"""A column with a cell of more characters is typeset as a paragraph column."""
PREAMBLE = r"""\documentclass{article}
\usepackage[T1]{fontenc}
\usepackage{lmodern,booktabs,graphicx}
\usepackage[margin=2cm]{geometry}
\setlength{\parindent}{0pt}
\setlength{\parskip}{1ex}
\begin{document}
"""
FIT_TO_LINE = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}"
ESCAPES = (
    {char: f"\\{char}" for char in "#$%&_{}"}
    # Braces prevent ligatures, and prevent [ and * from being parsed as arguments of \\.
    | {char: f"{{{char}}}" for char in "[]*-"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", '"': r"\textquotedbl{}"}
    | {"`": r"\textasciigrave{}", "–": "--", "—": "---", "…": r"\ldots{}", "’": "'"}
    | {"≤": r"$\le$", "≥": r"$\ge$", "↓": r"$\downarrow$", "↑": r"$\uparrow$", "−": "$-$"}
    | {"≈": r"$\approx$", "√": r"$\surd$", "∞": r"$\infty$", "→": r"$\to$", "·": r"$\cdot$"}
    | {chr(0x2080 + digit): f"$_{digit}$" for digit in range(10)}
    | {
        letter: "$\\" + (name if letter.islower() else name.title()) + "$"
        for letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"
        for name in [unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")]
    }
)


def escape_latex(text: object) -> str:
    """Escape `text` for LaTeX. A character that the fonts lack is replaced by its code point."""
    escaped = "".join(
        ESCAPES.get(char) or (char if ord(char) < 0x100 else f"(U+{ord(char):04X})")
        for char in strip_control_characters(text)
    )
    return re.sub(r"\{-\}(?!\{-\}|--)", "-", escaped)


def render_latex(results: Results) -> dict[str, str]:
    """Return a complete document, then a file for each table to `\\input`, by relative path."""
    table_files = {}
    blocks = [rf"\section*{{{escape_latex(format_heading(results))}}}"]
    if purpose := get_purpose(results):
        blocks.append(escape_latex(purpose))
    blocks.append(escape_latex(describe_scale(results)))
    if results.partial:
        blocks.append(rf"\textbf{{Partial:}} {escape_latex(results.partial)}.")
    blocks += [
        rf"\textbf{{{escape_latex(term)}:}} {escape_latex(definition)}"
        for term, definition in GLOSSARY.items()
    ]
    for section_number, section in enumerate(build_sections(results), 1):
        blocks.append(rf"\subsection*{{{escape_latex(section.title)}}}")
        blocks += map(escape_latex, section.notes)
        for table in section.report_tables:
            slug = make_slug(section_number, table.title)
            floats = render_floats(table, section.title, slug)
            table_files[f"tables/{slug}.tex"] = "\n".join(floats)
            # \clearpage flushes LaTeX's queue of pending floats, which has a fixed size.
            blocks += [f"{source}\\clearpage" for source in floats[:-1]] + floats[-1:]
        blocks.append(r"\clearpage")
    return {"leaderboard.tex": render_document(blocks), **table_files}


def render_document(blocks: list[str]) -> str:
    """Return a complete document whose paragraphs are the LaTeX sources `blocks`."""
    return PREAMBLE + "\n\n".join(blocks) + "\n\\end{document}\n"


def render_figure_float(stem: str, caption: str) -> str:
    """Return a `figure` float for `STEM.pdf`, labelled `fig:STEM`. `caption` is plain text."""
    return (
        "% Needs \\usepackage{graphicx} and \\usepackage[T1]{fontenc}.\n"
        "\\begin{figure}[!htbp]\n\\centering\n"
        f"{FIT_TO_LINE}{{\\includegraphics{{{stem}.pdf}}}}\n"
        f"\\caption{{{escape_latex(caption)}}}\\label{{fig:{stem}}}\n\\end{{figure}}\n"
    )


def render_floats(table: ReportTable, section_title: str, label: str) -> list[str]:
    """Split `table` into page-sized floats. Only the first has the description and `label`."""
    title, column_count = f"{table.title}: {section_title}.", len(table.headers)
    column_groups = [list(range(column_count))]
    if table.heat_map:
        column_groups = [
            [0, *range(start, min(start + MAX_HEAT_MAP_COLUMNS, column_count))]
            for start in range(1, column_count, MAX_HEAT_MAP_COLUMNS)
        ]
    floats: list[str] = []
    for column_indices in column_groups:
        for row_indices in _paginate_rows(table):
            if floats:
                caption = rf"\caption{{{escape_latex(title)} Continued.}}"
            else:
                caption_text = escape_latex(f"{title} {table.description}".strip())
                caption = rf"\caption{{{caption_text}}}\label{{tab:{label}}}"
            tabular = _render_tabular(table, column_indices, row_indices)
            floats.append(render_float(caption, tabular))
    return floats


def _paginate_rows(table: ReportTable) -> list[list[int]]:
    """Return the row indices of `table`, in groups that fit `MAX_LINES_PER_FLOAT` lines."""
    pages: list[list[int]] = []
    remaining_lines = 0
    for index, row in enumerate(table.rows):
        line_count = 1 + max(len(str(cell)) for cell in row) // WRAP_WIDTH
        if line_count > remaining_lines:
            pages.append([])
            remaining_lines = MAX_LINES_PER_FLOAT
        pages[-1].append(index)
        remaining_lines -= line_count
    return pages


def _render_tabular(table: ReportTable, column_indices: list[int], row_indices: list[int]) -> str:
    """Return a `tabular` environment with the cells at `row_indices` and `column_indices`."""
    rows, numeric_columns = [table.rows[index] for index in row_indices], table.numeric_columns
    column_spec, headers = "", []
    for index in column_indices:
        is_numeric = numeric_columns[index]
        if is_numeric:
            column_spec += "r"
        elif max(len(str(row[index])) for row in rows) > WRAP_WIDTH:
            column_spec += "p{7cm}"
        else:
            column_spec += "l"
        headers.append(_render_header(table.headers[index], is_numeric, bool(table.heat_map)))
    lines = [
        rf"\begin{{tabular}}{{{column_spec}}}",
        r"\toprule",
        " & ".join(headers) + r" \\ \midrule",
    ]
    for row_index, row in zip(row_indices, rows, strict=True):
        cells = [render_cell(row[index]) for index in column_indices]
        if row_index in (table.leader_indices or ()):
            cells[:2] = [rf"\textbf{{{cell}}}" for cell in cells[:2]]
        lines.append(" & ".join(cells) + r" \\")
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}"])


def _render_header(text: str, is_numeric: bool, is_heat_map: bool) -> str:
    """Return a header cell. To save width, a numeric one is rotated or split into two lines."""
    if is_numeric and is_heat_map:
        return rf"\rotatebox{{90}}{{{escape_latex(text)}}}"
    first_line, _, second_line = map(escape_latex, text.partition(" "))
    if is_numeric and second_line:
        return rf"\shortstack[r]{{{first_line}\\{second_line}}}"
    return escape_latex(text)


def render_cell(cell: Cell, is_bold: bool = False) -> str:
    """Return the source of `cell`. `is_bold` applies to a number, without its interval."""
    if not isinstance(cell, NumericCell):
        return escape_latex(cell)
    text = escape_latex(cell.text.replace("-", "−"))
    if is_bold:
        text = rf"\textbf{{{text}}}"
    interval_text = escape_latex(cell.interval_text.replace("-", "−"))
    return rf"{text} {{\scriptsize {interval_text}}}" if interval_text else text


def render_float(caption: str, tabular: str) -> str:
    """Return a `table` float that scales `tabular` down to the line width if it is wider."""
    return (
        "% Needs \\usepackage{booktabs,graphicx} and \\usepackage[T1]{fontenc}.\n"
        f"\\begin{{table}}[!htbp]\n\\centering\\small\\setlength{{\\tabcolsep}}{{4pt}}\n{caption}\n"
        f"\\smallskip\n{FIT_TO_LINE}{{%\n"
        f"{tabular}}}\n\\end{{table}}\n"
    )
