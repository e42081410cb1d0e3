"""Render the citations of a tournament's methods as a BibTeX file."""

import re
import unicodedata
from typing import NamedTuple
from urllib.parse import quote

from arena.report.formats.latex import ESCAPES
from arena.report.formatting import strip_control_characters
from arena.results.results import Results
from arena.tables.raw import MethodRow, Reference

VENUE_FIELDS = {
    "inproceedings": "booktitle",
    "article": "journal",
    "techreport": "institution",
    "misc": "howpublished",
}
"""The field that holds the venue, by entry type."""
ACCENT_COMMANDS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0323\u0326\u0327\u0328",
        [*"`'^~=u.\"rHvd", "textcommabelow", *"ck"],
        strict=True,
    )
)
"""The LaTeX command of each combining accent."""
LETTER_COMMANDS = dict(
    zip("ßæÆœŒøØłŁıđĐðÐþÞ", "ss ae AE oe OE o O l L i dj DJ dh DH th TH".split(), strict=True)  # noqa: SIM905
)
BIBTEX_ESCAPES = (
    ESCAPES
    | {letter: f"{{\\{command}}}" for letter, command in LETTER_COMMANDS.items()}
    # BibTeX counts escaped braces too, and abbreviates a given name at its hyphens.
    | {"{": r"\textbraceleft{}", "}": r"\textbraceright{}", "-": "-"}
    | {"‘": "`", "“": "``", "”": "''"}
)


class BibtexEntry(NamedTuple):
    """An entry whose field values are escaped."""

    entry_type: str
    fields: tuple[tuple[str, str], ...]


def render_bibliography(results: Results) -> str:
    """Return an ASCII `.bib` file with one entry for each publication that `results` cites.

    A comment above each entry lists the methods that cite it. A citation that is only text becomes
    a `@misc` note. Different entries with the same key get the suffixes `-2`, `-3` and so on.
    """
    preferred_keys: dict[BibtexEntry, str] = {}
    method_labels: dict[BibtexEntry, dict[str, None]] = {}
    for method in results.typed_tables["methods"]:
        for key, entry in _list_entries(method):
            preferred_keys.setdefault(entry, key)
            method_labels.setdefault(entry, {})[f"{method['kind']} {method['name']}"] = None
    blocks = []
    used_keys: set[str] = set()
    for entry, preferred_key in sorted(preferred_keys.items(), key=lambda item: item[1]):
        key, suffix = preferred_key, 1
        while key.lower() in used_keys:  # BibTeX compares keys without case.
            suffix += 1
            key = f"{preferred_key}-{suffix}"
        used_keys.add(key.lower())
        # BibTeX has no comment syntax: an @ starts an entry even after a %.
        comment = re.sub(r"[^ -~]|@", "?", ", ".join(method_labels[entry]))
        fields = entry.fields
        if "author" not in dict(fields):
            fields += (("key", _escape_text(key)),)  # Styles sort by it in place of the author.
        lines = [f"% {comment}", f"@{entry.entry_type}{{{key},"]
        lines += [f"  {name} = {{{value}}}," for name, value in fields]
        blocks.append("\n".join([*lines, "}\n"]))
    return "\n".join(blocks)


def _list_entries(method: MethodRow) -> list[tuple[str, BibtexEntry]]:
    """Return the preferred key and the entry of each publication that `method` cites."""
    if references := method.get("references"):
        return [(_sanitize_key(item["key"]), _build_entry(item)) for item in references]
    if not method["citation"].strip():
        return []
    entry = BibtexEntry("misc", (("note", _escape_text(method["citation"])),))
    return [(_sanitize_key(f"{method['kind']}-{method['name']}"), entry)]


def _build_entry(reference: Reference) -> BibtexEntry:
    entry_type = reference["entry_type"] if reference["entry_type"] in VENUE_FIELDS else "misc"
    arxiv, doi = _escape_url(reference["arxiv"]), _escape_url(reference["doi"])
    venue = reference["venue"] or (arxiv and f"arXiv:{reference['arxiv']}")
    fields = {
        "author": " and ".join(map(_escape_author, reference["authors"])),
        # The second pair of braces keeps a style from lowering the capitals.
        "title": f"{{{_escape_text(reference['title'])}}}",
        VENUE_FIELDS[entry_type]: _escape_text(venue),
        "year": str(reference["year"]),
        "eprint": arxiv,
        "archivePrefix": arxiv and "arXiv",
        "doi": doi,
        "url": _escape_url(reference["url"]),
    }
    return BibtexEntry(entry_type, tuple(item for item in fields.items() if item[1]))


def _sanitize_key(key: str) -> str:
    return re.sub(r"[^A-Za-z0-9_:./+-]+", "-", key) or "-"


def _escape_url(url: str) -> str:
    """Percent-encode the characters of `url` that BibTeX or `\\url` would interpret."""
    return quote(url, safe="%/:?#&=+,;()~@!*'")


def _escape_author(name: str) -> str:
    """Escape `name`, in braces if BibTeX would split it into several names or reject it."""
    escaped = _escape_text(name)
    is_literal = re.search(r"(?i)(^|\s)and(\s|$)|,.*,.*,|,$", escaped)
    return f"{{{escaped}}}" if is_literal else escaped


def _escape_text(text: str) -> str:
    """Return `text` as ASCII LaTeX. A character without a command becomes its code point."""
    normalized = " ".join(unicodedata.normalize("NFC", strip_control_characters(text)).split())
    return "".join(map(_escape_character, normalized))


def _escape_character(character: str) -> str:
    if character in BIBTEX_ESCAPES or character.isascii():
        return BIBTEX_ESCAPES.get(character, character)
    letter, *accents = list(unicodedata.normalize("NFD", character))
    if not (letter.isascii() and letter.isalpha() and set(accents) <= ACCENT_COMMANDS.keys()):
        return f"(U+{ord(character):04X})"
    for accent in accents:
        letter = f"\\{ACCENT_COMMANDS[accent]}{{{letter}}}"
    return f"{{{letter}}}"
