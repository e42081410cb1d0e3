"""Render the pages that span a site's tournaments: the index page, and one for each method."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import PurePosixPath

from arena.report import index_page
from arena.report.collection import PublishedTournament
from arena.report.formatting import format_number, format_worst_fpr
from arena.report.method_links import format_method_path
from arena.report.method_profiles import build_method_profiles, list_methods
from arena.report.site.linker import MethodLinker
from arena.report.site.pages import get_template_environment


def _make_linker(tournaments: Sequence[PublishedTournament], site_root: str) -> MethodLinker:
    rows = (row for item in tournaments for row in item.results.typed_tables["methods"])
    return MethodLinker(rows, site_root)


def render_html_index(tournaments: Sequence[PublishedTournament]) -> str:
    """Return the site's front page."""
    entries = list(map(index_page.build_index_entry, tournaments))
    spec_names = [f"{item.path.name}.toml" for item in tournaments]
    commands = [
        index_page.format_command("run", PurePosixPath(name), "--out", entry.output_directory)
        for name, entry in zip(spec_names, entries, strict=True)
    ]
    methods_by_kind = {
        kind: {key.name: format_method_path(*key) for key in keys}
        for kind, keys in groupby(list_methods(tournaments), key=lambda key: key.kind)
    }
    template = get_template_environment().get_template("index.html")
    return template.render(
        title=index_page.TITLE,
        texts=index_page,
        linker=_make_linker(tournaments, ""),
        boards=[entry for entry in entries if not entry.tournament.is_study],
        studies=[entry for entry in entries if entry.tournament.is_study],
        methods_by_kind=methods_by_kind,
        reproductions=list(zip(entries, spec_names, commands, strict=True)),
    )


def render_method_pages(tournaments: Sequence[PublishedTournament]) -> dict[str, str]:
    """Return the page of each method of `tournaments`, by path relative to the site's root."""
    template = get_template_environment().get_template("method.html")
    linker = _make_linker(tournaments, "../")
    return {
        format_method_path(*profile.key): template.render(
            title=f"{profile.key.name} ({profile.key.kind})",
            profile=profile,
            linker=linker,
            home_title="All leaderboards" if tournaments[0].path.name else tournaments[0].title,
            format_number=format_number,
            format_worst_fpr=format_worst_fpr,
        )
        for profile in build_method_profiles(tournaments)
    }
