"""A report's tables, on the page and as files."""

import csv

import pandas as pd
import pytest

from pipeline.report.blocks import Page, ReportTable, Section
from pipeline.report.disclosure import Disclosure
from pipeline.report.layout import gathered
from pipeline.report.page import write_report
from tests.report.reading import table_rows


def written(folder, *rows, labels=1):
    grid = ReportTable("t", "Title", ["Row", "X"], rows, labels=labels, denominator="the 50 patients")
    write_report(folder, lambda _: Page("", "", [Section("", [grid])], dates=""), 5)
    with (folder / "report" / "t.csv").open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize(
    ("cell", "numbers"),
    [
        ("1,760", {"X": "1760"}),
        ("−0.10 (−0.31 to +0.11)", {"X": "-0.10", "X: lower": "-0.31", "X: upper": "0.11"}),
        ("9.5% (8.3% to 10.9%)", {"X": "0.095", "X: lower": "0.083", "X: upper": "0.109"}),
        ("420 (50%)", {"X": "420", "X: share": "0.50"}),
        ("24 of 63 (38%)", {"X": "24", "X: of": "63", "X: share": "0.38"}),
        ("38% (24 of 63)", {"X": "0.38", "X: count": "24", "X: of": "63"}),
        ("≤7", {"X": "", "X: note": "≤7"}),
        ("≤7 of 60", {"X": "", "X: of": "60", "X: note": "≤7 of 60"}),
        ("all but ≤7", {"X": "", "X: note": "all but ≤7"}),
        ("<0.001", {"X": "", "X: note": "<0.001"}),
        ("*", {"X": "", "X: note": "withheld"}),
        ("–", {"X": ""}),
        ("– (no cases)", {"X": "", "X: note": "– (no cases)"}),
        ("4,130: too few", {"X": "4130", "X: note": "4,130: too few"}),
        ("▲ 8 (4 to 14)", {"X": "8", "X: lower": "4", "X: upper": "14", "X: note": "▲ 8 (4 to 14)"}),
        ("=1+1", {"X": "'=1+1"}),
    ],
)
def test_a_csv_file_has_numbers_and_no_bound_passes_for_one(tmp_path, cell, numbers):
    assert written(tmp_path, ["a", cell]) == [{"Row": "a", **numbers, "Whom it counts": "the 50 patients"}]


def test_a_column_is_numeric_whatever_its_cells_and_a_label_stays_as_it_is(tmp_path):
    rows = written(tmp_path, ["1,000", "≤7"], ["5%", "1,500"], ["007", "=cmd"])
    assert [(row["Row"], row["X: note"]) for row in rows] == [("1,000", "≤7"), ("5%", ""), ("007", "'=cmd")]
    assert pd.read_csv(tmp_path / "report" / "t.csv")["X"].sum() == 1500


def test_rows_of_only_small_counts_are_one_sentence_on_the_page_and_rows_in_the_file(tmp_path):
    assert len(written(tmp_path, ["a", "≤7"], ["b", "10"], ["c", "≤7"], ["d", "≤7"], ["e", "*"])) == 5
    assert table_rows(tmp_path / "report.html", "t") == [["b", "10"], ["e", "*"]]
    page = (tmp_path / "report.html").read_text()
    assert "Every count is ≤7 for: a; c; d." in page and "Counts the 50 patients." in page


def test_a_withheld_count_is_not_called_small():
    grid = ReportTable("t", "T", ["Row", "X", "Y"], [[name, "≤7", "*"] for name in "abc"], denominator="all")
    assert gathered(grid, Disclosure(5)).note == "Every count is ≤7 or withheld for: a; b; c."
