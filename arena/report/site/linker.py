"""Render text as HTML in which each mention of a method links to the method's page."""

from collections.abc import Iterable

from markupsafe import Markup, escape

from arena.report.method_links import MethodKey, format_method_path, get_text_parts
from arena.tables.raw import MethodRow


class MethodLinker:
    """Links to the pages of `methods`. `site_root` is the relative URL of the site's root."""

    def __init__(self, methods: Iterable[MethodRow], site_root: str = "") -> None:
        self._urls = {
            MethodKey(row["kind"], row["name"]): site_root
            + format_method_path(row["kind"], row["name"])
            for row in methods
        }

    def list_urls(self, kind: str) -> list[tuple[str, str]]:
        """Return the name and the URL of each method of `kind`."""
        return [(key.name, url) for key, url in self._urls.items() if key.kind == kind]

    def render_text(self, text: object) -> Markup:
        """Return `text` escaped, with a link for each of its methods that has a page."""
        fragments = []
        for part in get_text_parts(text):
            html = str(escape(part.text)).replace("[", "<wbr>[").replace("+", "<wbr>+")
            url = part.method and self._urls.get(part.method)
            fragments.append(f'<a href="{escape(url)}">{html}</a>' if url else html)
        return Markup("".join(fragments))
