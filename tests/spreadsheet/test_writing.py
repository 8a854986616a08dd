import csv
import zipfile

import openpyxl
import pandas as pd
import pytest

from pipeline.tables.spreadsheet import read_sheet, write_sheet
from pipeline.tables.spreadsheet.sheet import retyped

TEXTS = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "007", 'Créteil, "east"', "#N/A"]


def test_text_is_no_formula_in_a_csv_file(tmp_path):
    frame = pd.DataFrame({"=name": ["=1+1", "@A1", "-1.5", None], "x": [-1.5, 2, 3, None]})
    write_sheet(frame.assign(kind=frame["=name"].astype("category")), tmp_path / "a.csv")
    assert list(csv.reader((tmp_path / "a.csv").read_text().splitlines())) == [
        ["'=name", "x", "kind"],
        ["'=1+1", "-1.5", "'=1+1"],
        ["'@A1", "2", "'@A1"],
        ["-1.5", "3", "-1.5"],
        ["", "", ""],
    ]


def test_text_is_text_in_a_workbook(tmp_path):
    write_sheet(pd.DataFrame({"=name": TEXTS, "id": 2**60 + 1, "x": 1.5}), tmp_path / "a.xlsx")
    names, ids, numbers = openpyxl.load_workbook(tmp_path / "a.xlsx").active.columns
    assert [(cell.value, cell.data_type) for cell in names] == [(text, "s") for text in ["=name", *TEXTS]]
    assert (ids[1].value, numbers[1].value) == (str(2**60 + 1), 1.5)


def test_a_workbook_holds_no_time_of_writing(tmp_path):
    write_sheet(pd.DataFrame({"x": [1]}), tmp_path / "a.xlsx")
    properties = openpyxl.load_workbook(tmp_path / "a.xlsx").properties
    years = {member.date_time[0] for member in zipfile.ZipFile(tmp_path / "a.xlsx").infolist()}
    assert years | {properties.created.year, properties.modified.year} == {1980}


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".parquet"])
def test_what_is_written_reads_back(tmp_path, suffix):
    at = pd.Timestamp("2024-01-31T08:00Z")
    write_sheet(pd.DataFrame({"name": TEXTS, "x": 0.125, "at": at}), tmp_path / f"a{suffix}")
    sheet = read_sheet(tmp_path / f"a{suffix}")
    assert sheet.text("name").tolist() == TEXTS
    assert (set(sheet.numbers("x")), set(sheet.instants("at"))) == ({0.125}, {at})


def test_only_columns_that_lose_nothing_become_numbers(tmp_path):
    (tmp_path / "a.csv").write_text("id;code;n;share;wbc;ldh\n007;205.10;3;0.5;1,5;<10\n8;205.1;;2;2;20\n")
    frame = retyped(read_sheet(tmp_path / "a.csv"), ["wbc", "ldh"], others=True)
    assert frame.iloc[0].tolist() == ["007", "205.10", 3, 0.5, 1.5, "<10"]
