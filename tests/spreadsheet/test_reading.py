import zipfile
from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.errors import CohortError
from pipeline.tables.spreadsheet import read_list, read_sheet
from pipeline.tables.spreadsheet.sheet import parse_number


@pytest.fixture
def saved(tmp_path):
    def read(text, expect=("id", "LDH_U_L")):
        path = tmp_path / "table.csv"
        path.write_bytes(text.encode())
        return read_sheet(path, expect)

    return read


def book(path, **sheets):
    made = openpyxl.Workbook()
    made.remove(made.active)
    for name, rows in sheets.items():
        sheet = made.create_sheet(name)
        for row in rows:
            sheet.append(row)
    made.save(path)
    return path


@pytest.mark.parametrize(
    "text",
    [
        "id,LDH_U_L\n007,1234.5\n008,0.4\n",
        "\ufeffid,LDH_U_L\r\n007,1234.5\r\n008,0.4",
        "id,LDH_U_L\r007,1234.5\r008,0.4\r",
        "id;LDH_U_L\n007;1234,5\n008;0,4\n",
        "sep=;\nid;LDH_U_L;\n007;1.234,5;\n008;<0,4;\n;;\n",
        "id\tLDH_U_L\n007\t1\u00a0234,5\n008\t4E-1\n",
        'id, LDH_U_L\n 007 , "1,234.5"\n\n   \n008, ≤ 0.4\n',
        "Export of ward 3, north, by night\n\nLDH (U/L)|ID \n1234.5|007\n.4|008\n",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(saved, text):
    sheet = saved(text)
    assert len(sheet.frame.columns) == 2
    assert sheet.text("id").tolist() == ["007", "008"]
    assert sheet.numbers("LDH_U_L").tolist() == [1234.5, 0.4]


@pytest.mark.parametrize("batch_cells", [1, 7, 20_000])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_each_row_keeps_its_cells_and_its_line(saved, monkeypatch, end, batch_cells):
    monkeypatch.setattr("pipeline.tables.spreadsheet.read._BATCH_CELLS", batch_cells)
    lines = ["Title", "", "id,x", '"a,b", "y"', " ,\xa0", '"a""b",a"b', '"a\nb",', "é,1", ""]
    assert saved(end.join(lines)).frame.to_dict("split") == {
        "index": [4, 6, 7, 9],
        "columns": ["id", "x"],
        "data": [["a,b", "y"], ['a"b', 'a"b'], ["a\nb", ""], ["é", "1"]],
    }


@pytest.mark.parametrize("missing", ["", " ", "NA", "n/a", "NaN", "#N/A", "NULL", "-", "."])
def test_spellings_of_missing(saved, missing):
    np.testing.assert_equal(saved(f"id,x\n1,2.5\n2,{missing}\n").numbers("x").to_numpy(), [2.5, np.nan])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("id;x;y\n1;1.234;2,5\n2;980;3\n", [1234, 980]),
        ("id;x;y\n1;1.234;2.5\n2;980;3\n", [1.234, 980]),
        ("id;x;y\n1;1,234;2,5\n2;980;3\n", [1.234, 980]),
        ("id,x\n1,1.234\n2,980\n", [1.234, 980]),
        ('id,x\n1,"1,234"\n2,980.5\n', [1234, 980.5]),
    ],
)
def test_the_rest_of_the_file_tells_decimals_from_thousands(saved, text, expected):
    assert saved(text).numbers("x").tolist() == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id;x\n1;12\n2;7.531\n", "column x, line 3: its point or comma"),
        ('id,x\n1,12\n2,"7,531"\n', "column x, line 3: its point or comma"),
        ("id;x\n1;1.5\n2;2.5\n3;7531,5\n", "column x, line 4: not a number"),
        ('Title\nid,x\n"two\nlines",1\n\n2,about 7531\n', "column x, line 6: not a number"),
        ("id,x\n1,2\n7531\n", "line 3 has 1 cells"),
        ("id,x\n1,7531,5\n", "line 2 has 3 cells"),
        ('id,x\n1,"7531\n2,3\n', "line 2: a quotation mark"),
        ("id,x,X\n1,2,7531\n", "2 columns named like x"),
        ("id,x,x\n1,2,7531\n", "2 columns named like x"),
        ("id,y\n1,7531\n", "no column x"),
        ("id,x\n1,7531\nTotal:,7531\n", "line 3 sums up"),
        ("", "is empty"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named_without_its_value(saved, text, message):
    with pytest.raises(CohortError, match=message) as error:
        saved(text).numbers("x")
    assert "531" not in str(error.value).split("table.csv")[1]


@given(st.decimals(-(10**9), 10**9, places=2), st.sampled_from([",.", ".,", " ,", "'."]))
def test_any_number_in_any_notation(number, marks):
    text = f"{number:,}".translate(str.maketrans(",.", marks))
    assert parse_number(text, marks[1]) == float(number)


@pytest.mark.parametrize(
    "dates",
    [
        ("2024-02-01 13:30", "2024-01-31"),
        ("2024-02-01T12:30:00Z", "20240131"),
        ("01.02.2024 13:30", "31.1.2024"),
        ("01/02/2024 13:30:00", "31/01/2024"),
        ("2/1/2024 1:30 PM", "1/31/2024"),
        ("2024/02/01 13:30", "31 Jan 2024"),
    ],
)
def test_spellings_of_dates(saved, dates):
    sheet = saved("id,at\n1,{}\n2,{}\n3,NA\n".format(*dates))
    found = sheet.instants("at", ZoneInfo("Europe/Berlin")).tolist()
    assert found == [pd.Timestamp("2024-02-01T12:30Z"), pd.Timestamp("2024-01-30T23:00Z"), pd.NaT]


@pytest.mark.parametrize(
    ("dates", "message"),
    [
        (("01/01/2024", "01/02/2024"), "line 3: the day or the month"),
        (("31/01/2024", "01/31/2024"), "not a date like the others"),
        (("2024-01-31", "45322"), "line 3: not a date"),
        (("2024-01-31", "2024-02-30"), "line 3: not a date"),
    ],
)
def test_dates_are_not_guessed(saved, dates, message):
    with pytest.raises(CohortError, match=message):
        saved("id,at\n1,{}\n2,{}\n".format(*dates)).instants("at")


def test_a_workbook_with_notes_a_title_and_mixed_cells(tmp_path):
    rows = [["Export"], [], [None, "ID", "x", "at"], [None, 12, 1.234, datetime(2024, 1, 31, 8)], []]
    rows.append([None, "007", "<0,4", None])
    sheet = read_sheet(book(tmp_path / "a.XLSX", notes=[["id"]], data=rows), ["id", "x"])
    assert sheet.text("id").to_dict() == {4: "12", 6: "007"}
    assert sheet.numbers("x").tolist() == [1.234, 0.4]
    assert sheet.instants("at").tolist() == [pd.Timestamp("2024-01-31T08:00Z"), pd.NaT]


def test_a_merged_cell_holds_for_all_its_rows(tmp_path):
    made = openpyxl.load_workbook(
        book(tmp_path / "a.xlsx", data=[["site", "id"], ["a", 1], [None, 2], ["b", 3]])
    )
    made.active.merge_cells("A2:A3")
    made.save(tmp_path / "a.xlsx")
    assert read_sheet(tmp_path / "a.xlsx").text("site").tolist() == ["a", "a", "b"]


def test_two_sheets_of_patients_are_not_read_as_one_of_them(tmp_path):
    with pytest.raises(CohortError, match="2 sheets"):
        read_sheet(book(tmp_path / "a.xlsx", north=[["id"], [1]], south=[["id"], [2]]), ["id"])


def test_parquet_keeps_long_ids_and_a_named_index(tmp_path):
    frame = pd.DataFrame({"id": pd.array([2**60 + 1, None]), "ward": ["a", "b"], "x": [True, False]})
    frame.set_index("ward").to_parquet(tmp_path / "a.parquet")
    sheet = read_sheet(tmp_path / "a.parquet")
    assert sheet.text("id").dropna().tolist() == [str(2**60 + 1)]
    assert (sheet.text("ward").tolist(), sheet.numbers("x").tolist()) == (["a", "b"], [1, 0])


@pytest.mark.parametrize(
    "text", ["007\n008", "id\r\n007\r\n\r\n008 \r\n", '"007";"a, b, c"\n008;d, e, f, g\n']
)
def test_a_list_loses_no_entry(tmp_path, text):
    (tmp_path / "list.txt").write_text(text)
    assert {"007", "008"} <= set(read_list(tmp_path / "list.txt"))


@pytest.mark.parametrize("name", ["a.csv", "a.xlsx", "a.parquet", "absent.csv"])
def test_a_file_that_is_no_table(tmp_path, name):
    if name != "absent.csv":
        (tmp_path / name).write_bytes(b"PK\x03\x04\xff\xfe")
    with pytest.raises(CohortError, match=name):
        read_sheet(tmp_path / name)


def test_limits(tmp_path, saved, monkeypatch):
    stray = openpyxl.Workbook()
    stray.active["A1"], stray.active["XFD1048576"] = "id", "stray"
    stray.save(tmp_path / "stray.xlsx")
    with pytest.raises(CohortError, match="stray cells"):
        read_sheet(tmp_path / "stray.xlsx")
    monkeypatch.setattr("pipeline.tables.spreadsheet.read.MAX_UNPACKED_BYTES", 100)
    with zipfile.ZipFile(tmp_path / "big.xlsx", "w") as archive:
        archive.writestr("sheet.xml", " " * 101)
    with pytest.raises(CohortError, match="unpacks to over"):
        read_sheet(tmp_path / "big.xlsx")
    monkeypatch.setattr("pipeline.tables.spreadsheet.read.MAX_CELLS", 3)
    with pytest.raises(CohortError, match="limit of 3 cells"):
        saved("id,x\n1,2\n3,4\n")
