import re
from urllib.parse import parse_qsl

import pytest

from arena.report.formatting import format_defender, format_names
from arena.report.method_links import (
    format_match_fragment,
    format_method_path,
    format_text,
    link_label,
)
from arena.report.site.linker import MethodLinker


def list_methods(text):
    return [tuple(part.method) for part in text.parts if part.method]


@pytest.mark.parametrize(
    ("label", "expected_names"),
    [
        ("distill+whiten[x=1]", ["distill", "whiten"]),
        ("a[text='b+c',pool=b] + b+b", ["a", "b", "b"]),
        (" padded ", ["padded"]),
        ("unbalanced[a+b", ["unbalanced[a+b"]),
    ],
)
def test_link_label_marks_each_stage_and_preserves_text(label, expected_names):
    text = link_label("attack", label)
    assert text == label
    assert [part.text for part in text.parts if part.method] == expected_names
    assert list_methods(text) == [
        ("evasion" if index else "attack", name) for index, name in enumerate(expected_names)
    ]


def test_method_paths_are_safe_and_distinct(markup_names):
    assert format_method_path("attack", "query-averaging") == "methods/attack-query-averaging.html"
    names = [*markup_names, "ab", "Ab", "a/b", "a-b", "../ab", "猫", "犬", "x" * 300, "x" * 301]
    paths = {format_method_path("attack", name) for name in names}
    assert len(paths) == len(names)
    assert all(re.fullmatch(r"methods/attack-[a-z0-9_.-]{1,80}\.html", path) for path in paths)


def test_linker_distinguishes_kinds_and_ignores_prose_and_unknown_methods():
    defender = format_defender({"defense": "copy[x=1]", "kind": "verifier", "judge": "copy"})
    names = format_names([defender, link_label("attack", "<b>")])
    text = format_text("A copy: {names}, {rate:.1f}.", names=names, rate=0.5)
    assert text == "A copy: copy[x=1] / copy and <b>, 0.5."
    methods = [{"kind": kind, "name": "copy"} for kind in ("defense", "verifier")]
    assert MethodLinker(methods, "../").render_text(text) == (
        'A copy: <a href="../methods/defense-copy.html">copy</a><wbr>[x=1] / '
        '<a href="../methods/verifier-copy.html">copy</a> and &lt;b&gt;, 0.5.'
    )


def test_match_fragments_are_distinct_and_preserve_labels(markup_results, markup_names):
    defenders = markup_results["defenders"]
    for attack in markup_names:
        fragments = {format_match_fragment(defender, attack) for defender in defenders}
        assert len(fragments) == len(defenders)
        assert {dict(parse_qsl(fragment[1:]))["attack"] for fragment in fragments} == {attack}
