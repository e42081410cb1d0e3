import bz2
import gzip

import numpy as np
import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from arena import InputError, read_sheet

PLAIN_CSV = "size,price,kind\n1,0.5,a\n2,1250.25,b\n3,-7.5,a\n"


def read_text_as_sheet(directory, text, column=None, **options):
    path = directory / "t.csv"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_sheet(path, column, **options)


@pytest.mark.parametrize(
    "text",
    [
        PLAIN_CSV,
        "\ufeff" + PLAIN_CSV.replace("\n", "\r\n"),
        PLAIN_CSV.replace("\n", "\r"),
        PLAIN_CSV.replace(",", "\t"),
        PLAIN_CSV.replace(",", " , "),
        PLAIN_CSV.replace("\n", ",\n"),
        PLAIN_CSV.replace("\n", "\n,,\n\n"),
        "sep=;\n" + PLAIN_CSV.replace(",", ";"),
        "Prices by kind,,\nExported,2024,\n\n" + PLAIN_CSV,
        "Kind\n" + PLAIN_CSV,
        PLAIN_CSV.encode("utf-16"),
        PLAIN_CSV.replace(",", ",\t"),
        "Size;Price;KIND\n1;0,5;a\n2;1.250,25;b\n3;−7,5;a\n",
        'size,price,kind\n1,.5,"a"\n2,"1,250.25",b\n+3,-7.5e0,a',
    ],
)
def test_read_sheet_returns_same_table_for_every_dialect(tmp_path, text):
    sheet = read_text_as_sheet(tmp_path, text, "kind")
    assert [name.lower() for name in sheet.names] == ["size", "price", "kind"]
    assert sheet.get_numbers(0).tolist() == [1, 2, 3]
    assert sheet.get_numbers(1).tolist() == [0.5, 1250.25, -7.5]
    assert sheet.columns[2].to_pylist() == ["a", "b", "a"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("size,kind\n", "no rows"),
        (PLAIN_CSV.encode("utf-16-le"), "NUL.*set encoding"),
        (PLAIN_CSV + "\n4,1\n", "line 6 has 2 cell"),
        (PLAIN_CSV + "4,1,5,a\n", "line 5 has 4 cell"),
        ('size,kind\n1,"a\n' + "2,b\n" * 30, "line 2: a quotation mark"),
        ("size;kind\n12;a\n1.250;b\n", "line 3, column 'size': '1.250' is ambiguous"),
        ('size,kind\n12,a\n"1,250",b\n', "'1,250' is ambiguous"),
        ('size,kind\n1,"a\n2,b\n', "line 2: .* not closed.*quoted=false"),
        ('size,kind\n1,"a\n2,b"\n3,c\n', "line 2: .* closed on line 3.*quoted=true"),
        ('kind,size\n"a,1\nb,2\n"c",3\n', "line 2: .* closed on line 4"),
        ("1,a\n2,kind\n3,kind\n4,a\n", "no header.*header=false"),
        ("1,kind\n2,a\n3,kind\n4,a\n", "no header"),
        ("x,a\ny,b\nx,b\ny,a\nx,kind\n", "no header"),
        ("size,kind\n1,2,a\n1,3,b\n", "the header has 2 cell"),
        ("a|kind,b\n1|x,y\n2|x,z\n", "ambiguous delimiter"),
        ("size,sort\n1,a\n", "no column 'kind'.*sort"),
    ],
)
def test_read_sheet_reports_cause_of_invalid_file(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_text_as_sheet(tmp_path, text, "kind").get_numbers(0)


@pytest.mark.parametrize(
    "header", ["", "a,b\n", "0,1\n", "3,8\n", "Outputs\n\n", "Outputs,\na,b\n"]
)
def test_read_sheet_keeps_first_numeric_row_and_skips_header(tmp_path, header):
    assert read_text_as_sheet(tmp_path, header + "2,0.5\n1.5,3\n").get_numbers(0).tolist() == [
        2,
        1.5,
    ]


@pytest.mark.parametrize("header", ["", "label\n", "My model\nPrediction\n"])
def test_read_sheet_keeps_unique_first_row_of_text_column(tmp_path, header):
    sheet = read_text_as_sheet(tmp_path, header + "owl\ncat\ndog\ncat\n")
    assert sheet.columns[0].to_pylist() == ["owl", "cat", "dog", "cat"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
def test_read_sheet_decodes_common_encodings(tmp_path, encoding):
    sheet = read_text_as_sheet(tmp_path, "€,Größe\n1,Évry – Ã\n".encode(encoding), "größe")
    assert (sheet.names[0], sheet.columns[1].to_pylist()) == ("€", ["Évry – Ã"])


@pytest.mark.parametrize(
    ("text", "options", "expected_cells"),
    [
        ("size,kind\n1,да\n".encode("cp1251"), {"encoding": "cp1251"}, ["да"]),
        ('size,kind\n1,"a\n2,b"\n', {"quoted": False}, ['"a', 'b"']),
        ('size,kind\n1,"a\n2,b"\n', {"quoted": True}, ["a\n2,b"]),
        ('size,kind\n1,"a\nb"\n2,5" pipe\n', {}, ["a\nb", '5" pipe']),
        ("size:kind\n1:a,b\n", {"delimiter": ":"}, ["a,b"]),
        ("1,kind\n2,a\n", {"header": False}, ["kind", "a"]),
        ("5,6\n\n7,kind\n2,a\n", {"header": 3}, ["a"]),
        (",size,kind\n0,1,a\n1,2,Kind\n2,3,a\n", {}, ["a", "Kind", "a"]),
        ("size,kind\n1,kind\n2,decoy\n3,kind\n", {}, ["kind", "decoy", "kind"]),
        ("2019,2020,kind\n1,2,a\n3,4,b\n", {}, ["a", "b"]),
        ("size,kind\nr1,2,a\nr2,2,b\n", {}, ["a", "b"]),
    ],
)
def test_read_sheet_returns_every_data_row(tmp_path, text, options, expected_cells):
    sheet = read_text_as_sheet(tmp_path, text, "kind", **options)
    assert sheet.columns[-1].to_pylist() == expected_cells
    assert sheet.names[-1] == ("" if options.get("header") is False else "kind")


@pytest.mark.parametrize(("decimal", "expected"), [(".", 1.25), (",", 1250)])
def test_decimal_resolves_ambiguous_number(tmp_path, decimal, expected):
    sheet = read_text_as_sheet(tmp_path, "size;kind\n1.250;a\n", "kind", decimal=decimal)
    assert sheet.get_numbers(0).tolist() == [expected]


@pytest.mark.parametrize(("suffix", "compress"), [("gz", gzip.compress), ("bz2", bz2.compress)])
def test_read_sheet_decompresses_up_to_size_limit(tmp_path, monkeypatch, suffix, compress):
    path = tmp_path / f"t.csv.{suffix}"
    path.write_bytes(compress(PLAIN_CSV.encode()))
    assert read_sheet(path, "kind").get_numbers(0).tolist() == [1, 2, 3]
    monkeypatch.setattr("arena.io.row_reader.MAX_BYTES", 20)
    with pytest.raises(InputError, match="limit of 20 bytes"):
        read_sheet(path, "kind")


def test_read_sheet_requires_sheet_name_only_if_several_have_cells(tmp_path):
    workbook, path = openpyxl.Workbook(), tmp_path / "t.xlsx"
    worksheet = workbook.create_sheet("Data")
    for row in (["Title"], [], [None, "size", "kind"], [None, 1.234, "a"], [None, 2, 7]):
        worksheet.append(row)
    workbook.save(path)
    sheet = read_sheet(path, "kind")
    assert (sheet.get_numbers(0).tolist(), sheet.lines.tolist()) == ([1.234, 2], [4, 5])
    workbook["Sheet"].append(["notes"])
    workbook.save(path)
    with pytest.raises(InputError, match=r"set sheet to one of \['Sheet', 'Data'\]"):
        read_sheet(path, "kind")
    assert read_sheet(path, "kind", sheet="Data").columns[1].to_pylist() == ["a", "7"]


@settings(max_examples=30, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=6, max_size=6),
    st.sampled_from([(",", "."), (" ", "."), ("\t", "."), (";", "."), (";", ","), ("\t", ",")]),
)
def test_sheet_numbers_round_trip_with_any_delimiter_and_decimal_mark(
    tmp_path_factory, values, dialect
):
    delimiter, decimal_mark = dialect
    rows = np.reshape(values, (3, 2))
    text = "\n".join(
        delimiter.join(f"{value:.17e}".replace(".", decimal_mark) for value in row) for row in rows
    )
    sheet = read_text_as_sheet(tmp_path_factory.mktemp("sheet"), text)
    assert np.array_equal(np.stack([sheet.get_numbers(0), sheet.get_numbers(1)], 1), rows)
