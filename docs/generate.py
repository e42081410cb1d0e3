"""Generates the schema, the glossary, the README's findings, and parts of results.md and studies/.

Run `python docs/generate.py` after changing `arena/tables`, `arena/results/schema.py` or a board.
"""

import contextlib
import json
import re
import shlex
from pathlib import Path

from click.testing import CliRunner

from arena.cli.report import command as report_command
from arena.report.findings import list_findings
from arena.report.glossary import GLOSSARY
from arena.report.index_page import format_finding_markdown
from arena.results.columns import TABLES
from arena.results.results import Results
from arena.results.schema import EnvironmentSchema, JobsSchema, build_json_schema

DOCS_DIRECTORY = Path(__file__).parent
MARKER = "<!-- docs/generate.py writes the rest of this page. -->\n"
FINDINGS_START = "<!-- docs/generate.py writes this list from the boards' results files. -->\n"
FINDINGS_END = "<!-- End of the generated list. -->\n"
TABLE_PATTERN = re.compile(
    r"(<!-- arena report (.*) -->\n)(?s:.*?)(<!-- End of the generated table\. -->)"
)


def _format_type(field):
    """Return the type of the JSON Schema property `field` as Markdown."""
    options = field.get("anyOf", [field])
    names = [
        ", ".join(f"`{value}`" for value in option["enum"]) if "enum" in option else option["type"]
        for option in options
    ]
    return " or ".join(names)


def _format_section(title, description, name_header, fields):
    """Return a Markdown section with a table row for each (name, property) in `fields`."""
    lines = [f"### `{title}`", "", description, ""]
    lines += [f"| {name_header} | Type | Meaning |", "|---|---|---|"]
    lines += [
        f"| {name} | {_format_type(field)} | {field['description']} |" for name, field in fields
    ]
    return "\n".join(lines) + "\n"


def _generate_glossary():
    """Return the page of the terms that the boards define."""
    lines = ["# Glossary", "", "The terms of the boards and of this manual.", ""]
    lines += ["| Term | Meaning |", "|---|---|"]
    lines += (f"| {term} | {GLOSSARY[term]} |" for term in sorted(GLOSSARY, key=str.lower))
    return "\n".join(lines) + "\n"


def _generate_readme():
    """Return the README with the finding of each published board that has a title."""
    root, lines = DOCS_DIRECTORY.parent, []
    for path in sorted(root.glob("leaderboards/*/results.json*")):
        results = Results.load(path)
        if title := results.spec.get("title"):
            link = f"[{title}]({path.parent.relative_to(root).as_posix()}/README.md)"
            seed_count = len(results.spec["seeds"])
            lines += (
                f"- {link}, {seed_count} seeds. {format_finding_markdown(finding)}\n"
                for finding in list_findings(results)
            )
    before, _, rest = (root / "README.md").read_text(encoding="utf-8").partition(FINDINGS_START)
    _, after = rest.split(FINDINGS_END)
    return "".join([before, FINDINGS_START, *lines, FINDINGS_END, after])


def _generate_table(match):
    """Return a match of `TABLE_PATTERN` with the output of its command between the comments."""
    start, arguments, end = match.groups()
    with contextlib.chdir(DOCS_DIRECTORY.parent):
        result = CliRunner().invoke(report_command, shlex.split(arguments), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return f"{start}{result.stdout}\n{end}"


def generate_pages():
    """Return the text of each generated file, by its path from `DOCS_DIRECTORY`."""
    schema, sections = build_json_schema(), []
    for title, model in (("environment", EnvironmentSchema), ("jobs", JobsSchema)):
        properties = schema["$defs"][model.__name__]["properties"]
        fields = [(f"`{key}`", field) for key, field in properties.items()]
        sections.append(_format_section(title, model.__doc__, "Key", fields))
    for title, table in TABLES.items():
        properties = schema["$defs"][title]["properties"]
        fields = [
            (f"`{name}` ±" if f"{name}_low" in table.columns else f"`{name}`", properties[name])
            for name, column in table.columns.items()
            if not column.is_interval_bound
        ]
        sections.append(_format_section(title, table.description, "Column", fields))
    introduction = (DOCS_DIRECTORY / "results.md").read_text(encoding="utf-8").partition(MARKER)[0]
    studies = {
        f"studies/{path.name}": TABLE_PATTERN.sub(_generate_table, path.read_text(encoding="utf-8"))
        for path in DOCS_DIRECTORY.glob("studies/*.md")
    }
    return studies | {
        "results.md": "\n".join([introduction + MARKER, *sections]),
        "../README.md": _generate_readme(),
        "glossary.md": _generate_glossary(),
        "results.schema.json": json.dumps(schema, indent=1, ensure_ascii=False) + "\n",
    }


if __name__ == "__main__":
    for file_name, text in generate_pages().items():
        (DOCS_DIRECTORY / file_name).write_text(text, encoding="utf-8")
