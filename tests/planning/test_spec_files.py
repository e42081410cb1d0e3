import pytest

from arena import InputError
from arena.planning.spec import read_spec


def test_read_spec_accepts_bom_and_crlf(tmp_path):
    (tmp_path / "s.toml").write_bytes(b'\xef\xbb\xbftasks = ["digits"]\r\n\r\nseeds = [1]\r\n')
    assert read_spec(tmp_path / "s.toml") == {"tasks": ["digits"], "seeds": [1]}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("tasks = [“digits”]", "line 2.*left double quotation mark"),
        ("alpha =\u00a00.1", "no-break space"),
        (r'tasks = ["table[path=C:\data\a.csv]"]', "Write paths with /"),
        ("alpha = 0,05", "alpha = 0,05"),
    ],
)
def test_read_spec_quotes_syntax_error(tmp_path, line, message):
    (tmp_path / "s.toml").write_text(f"seeds = [0]\n{line}\n", encoding="utf-8")
    with pytest.raises(InputError, match=message):
        read_spec(tmp_path / "s.toml")
