"""Render the static site's HTML pages and the files that they link to."""

import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING

from arena.report import provenance
from arena.report.collection import PublishedTournament
from arena.report.elements import Section
from arena.report.formatting import make_slug
from arena.report.glossary import GLOSSARY, find_glossary_term, format_term_id
from arena.report.method_links import link_label
from arena.report.site import figures, ranking_figures, table_layout
from arena.report.site.fidelity_figures import plot_fidelity
from arena.report.site.figures import RenderedFigure
from arena.report.site.linker import MethodLinker
from arena.report.site.match_details import MatchDetails
from arena.report.site.sweep_figures import plot_sweeps
from arena.report.site.table_files import TablePublisher
from arena.tables.rows import group_rows

if TYPE_CHECKING:
    from jinja2 import Environment


@functools.cache
def get_template_environment() -> "Environment":
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("arena.report.site"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.globals |= {
        "glossary": GLOSSARY,
        "find_glossary_term": find_glossary_term,
        "format_term_id": format_term_id,
        "format_method_ids": table_layout.format_method_ids,
        "lay_out_table": table_layout.lay_out_table,
        "link_label": link_label,
        "plain_linker": MethodLinker([]),
    }
    return environment


def render_tournament_site(tournament: PublishedTournament) -> dict[str, str | bytes]:
    """Return a tournament's page and all files that it loads or offers, by relative path.

    Unless `tournament.path` is the site's root, the page links to the index page there.
    """
    results, sections = tournament.results, tournament.sections
    site_root = "../" * len(tournament.path.parts)
    spec_toml = provenance.render_spec_toml(results)
    results_file_name, results_content = results.to_file(compress=results.archive is not None)
    files = {results_file_name: results_content, "spec.toml": spec_toml}
    environment = get_template_environment()
    linker = MethodLinker(results.typed_tables["methods"], site_root)
    render_rows = vars(environment.get_template("table.html").module)["render_rows"]
    publisher = TablePublisher(
        MatchDetails(results.typed_tables, results.spec["alpha"]),
        lambda table: str(render_rows(table, linker)),
    )
    published_sections = []
    with figures.use_figure_style():
        plotted_sections = [(section, list(_plot_section(section))) for section in sections]
        sweep_figures, notes = plot_sweeps(results)
        if sweep_figures:
            plotted_sections.append((Section("Sweeps", notes, []), sweep_figures))
        for section_number, (section, section_figures) in enumerate(plotted_sections, 1):
            figures_by_path = {}
            for figure_number, figure in enumerate(section_figures, 1):
                path = f"figures/{make_slug(section_number, str(figure_number), figure.title)}"
                files |= {f"{path}.svg": figure.svg, f"{path}.pdf": figure.pdf}
                figures_by_path[path] = figure
            tables = [
                publisher.add_table(table, section, section_number)
                for table in section.report_tables
            ]
            published_sections.append((section, tables, figures_by_path))
    html = environment.get_template("tournament.html").render(
        title=provenance.format_heading(results, tournament.path.name),
        purpose=provenance.get_purpose(results),
        site_root=site_root,
        linker=linker,
        partial_reason=results.partial,
        scale_description=provenance.describe_scale(results),
        sections=published_sections,
        filter_options=table_layout.list_filter_options(
            table for section in sections for table in section.report_tables
        ),
        methods_by_kind=group_rows(results["methods"], "kind"),
        run_descriptions=provenance.describe_runs(results),
        reproduce_command=provenance.REPRODUCE_COMMAND,
        spec_toml=spec_toml,
        results_file_name=results_file_name,
    )
    return {"index.html": html, **files, **publisher.files}


def _plot_section(section: Section) -> Iterator[RenderedFigure]:
    """Yield the figures of `section`: defenders, attacks, heat maps, then fidelity."""
    for board in section.boards:
        yield from ranking_figures.plot_defenders(board)
    for board in section.boards:
        yield from ranking_figures.plot_attacks(board)
    yield from (ranking_figures.plot_heat_map(board) for board in section.boards if board.attacks)
    yield from plot_fidelity(section.plotted_thefts)
