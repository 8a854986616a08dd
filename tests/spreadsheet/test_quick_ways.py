"""Each quick way of reading gives what the careful one gives."""

from pathlib import Path
from zoneinfo import ZoneInfo

import pandas as pd
import pytest

from pipeline.errors import CohortError
from pipeline.tables.spreadsheet import Sheet
from pipeline.tables.spreadsheet.sheet import cell_text, parse_instant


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
