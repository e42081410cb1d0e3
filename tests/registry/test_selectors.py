import pytest

from arena.registry import selectors


@pytest.mark.parametrize(
    ("text", "params"),
    [
        ("a", {}),
        (" a [ x = 1e+3 , y=b c ] ", {"x": "1e+3", "y": "b c"}),
        ("a[pool=b[x=1,y=2],z=[1,2]]", {"pool": "b[x=1,y=2]", "z": ["1", "2"]}),
        ("a[path='x],y',who=o'neil]", {"path": "x],y", "who": "o'neil"}),
    ],
)
def test_parse_selector_handles_nesting_and_quotes(text, params):
    assert selectors.parse_selector(text) == ("a", params)
    assert len(selectors.split_selector(f"{text}+b[c=d+e]", "+")) == 2
