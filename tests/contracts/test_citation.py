"""`Citation`, and the forms that `Component.citation` accepts."""

import re

import pytest

from arena import Citation, Defense, InputError

FIELDS = {"key": "doe2020", "authors": ["Jane Doe"], "title": "Why?", "year": 2020, "venue": "X"}


def define_defense(value):
    class Cited(Defense):
        name = "cited"
        citation = value

    return Cited


def test_component_formats_strings_citations_and_tuples():
    first = Citation(**FIELDS)
    authors = ["Le Roy, Ann", "B. Li", "C. Wu"]
    second = Citation(
        key="b", authors=authors, title="T", year=2021, entry_type="misc", arxiv="1.2"
    )
    assert define_defense("Doe, 2020").format_citation() == "Doe, 2020"
    assert define_defense("Doe, 2020").list_citations() == []
    assert define_defense(first).format_citation() == "Jane Doe. Why? X, 2020."
    assert define_defense((first, second)).list_citations() == [first, second]
    assert str(second) == "Ann Le Roy, B. Li and C. Wu. T. 2021. arXiv:1.2."


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ({"key": "doe 2020"}, "key='doe 2020'"),
        ({"authors": "Jane Doe and Li"}, "one name for each author"),
        ({"authors": []}, "authors=[]"),
        ({"title": " "}, "title must not be empty"),
        ({"year": "2020"}, "year='2020'"),
        ({"arxiv": 1812.02766}, "arxiv=1812.02766"),
        ({"entry_type": "book"}, "entry_type='book'"),
        ({"venue": ""}, "requires a venue"),
    ],
)
def test_invalid_field_is_rejected(override, message):
    with pytest.raises(InputError, match=re.escape(message)):
        Citation(**FIELDS | override)


def test_invalid_citation_is_rejected_at_class_definition():
    with pytest.raises(InputError, match=r"Cited\.citation must be"):
        define_defense({"title": "T"})
