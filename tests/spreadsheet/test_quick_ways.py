"""Each quick way of reading gives what the careful one gives."""

from pathlib import Path
from unittest.mock import patch
from zoneinfo import ZoneInfo

import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from pipeline.errors import CohortError
from pipeline.tables.spreadsheet import Sheet, delimited, read_sheet
from pipeline.tables.spreadsheet.sheet import cell_text, parse_instant

CELLS = [
    "",
    " ",
    "1",
    " 2 ",
    "NA",
    '"x"',
    '""',
    ' "y"',
    '"a,b"',
    '"a""b"',
    '"a\nb"',
    'a"b',
    '"z" ',
    "é",
    "\xa0",
]
LINES = st.lists(st.sampled_from(CELLS), min_size=2, max_size=2).map(",".join) | st.sampled_from(
    ["", "1,2,3"]
)


def read(path):
    try:
        return read_sheet(path, ["a", "b"]).frame.to_dict("split")
    except CohortError as error:
        return str(error)


@settings(max_examples=120)
@given(
    st.sampled_from(["", "\ufeff", "Title\n\n"]),
    st.lists(LINES, max_size=4),
    st.sampled_from(["\n", "\r\n", "\r"]),
)
@example("Title\r\n\r\n", ["", '1,"x"', "", " ,\xa0", "2,", ""], "\r\n")
def test_a_csv_file_has_the_same_cells_and_lines(tmp_path_factory, before, lines, end):
    path = tmp_path_factory.getbasetemp() / "quick.csv"
    path.write_bytes((before + end.join(["a,b", *lines])).encode())
    quick = read(path)
    with patch.object(delimited, "_plain", return_value=None):
        assert quick == read(path)


def test_a_file_as_programs_write_it_is_read_the_quick_way(tmp_path):
    (path := tmp_path / "plain.csv").write_text('"a","b"\n"x",1\n\n"y",2\n')
    with patch.object(delimited, "_careful", side_effect=AssertionError):
        assert read(path) == {"index": [2, 4], "columns": ["a", "b"], "data": [["x", "1"], ["y", "2"]]}


def sheet(cells):
    return Sheet(Path("table.csv"), pd.DataFrame({"a": pd.Series(cells, dtype="str")}), ".")


def test_text_is_tidied_alike():
    cells = ["p1", " p2", "a b", "'=1", "'x", "", "e\u0301", "p3\n", None]
    assert sheet(cells).text("a").fillna("null").tolist() == [cell_text(each) or "null" for each in cells]


@pytest.mark.parametrize("zone", ["UTC", "Europe/Berlin", "America/Sao_Paulo"])
def test_dates_are_the_same_instants_also_where_the_clocks_change(zone):
    cells = [
        *("2024-03-31 02:30", "2024-10-27T02:30:00", "2018-11-04", "2039-07-01T10:00:00.25", "1969-12-31"),
        *("2024-07-01T10:00Z", "2024-07-01 10:00:00-03:30", "2016-12-31T23:59:60Z", "31.01.2024", "2024-02"),
    ]
    expected = [parse_instant(each, "day first", ZoneInfo(zone)) for each in cells]
    assert sheet(cells).instants("a", ZoneInfo(zone)).tolist() == expected
    with pytest.raises(CohortError, match="line 1: not a date"):
        sheet(["2024-02-28", "2024-02-30"]).instants("a")
