"""Writes a table so that no spreadsheet takes its text for a formula."""

import math
from contextlib import suppress
from datetime import datetime
from io import BytesIO
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import csv

from pipeline.errors import CohortError
from pipeline.tables.schema import TEXT
from pipeline.tables.spreadsheet.sheet import cell_text

SUFFIXES = (".csv", ".xlsx", ".parquet")
_EXCEL_ROWS = 1_048_575
_FORMULA = r"^\s*[-=+@]|^[\t\r]"
_HARMLESS = r"^[-+]?[\d.,]*([eE][-+]?\d+)?$"


def write_sheet(frame: pd.DataFrame, path: Path) -> None:
    """As CSV, Excel or Parquet, by the path's suffix."""
    table = pa.table([_array(frame[name]) for name in frame], names=[str(name) for name in frame])
    writers = dict(zip(SUFFIXES, (_write_csv, _write_workbook, pq.write_table), strict=True))
    writers[path.suffix.lower()](table, path)


def _array(cells: "pd.Series[Any]") -> pa.Array:
    """A column whose cells are of several types, or show none, is text."""
    with suppress(pa.ArrowException):
        if cells.dtype != object or cells.dropna().map(type).nunique() == 1:
            array = pa.array(cells, from_pandas=True)
            return array.cast(TEXT) if array.type in (pa.null(), pa.large_string()) else array
    return pa.array(map(cell_text, cells), TEXT)


def _write_csv(table: pa.Table, path: Path) -> None:
    names = shielded(pa.array(table.column_names, TEXT)).to_pylist()
    csv.write_csv(pa.table([shielded(column) for column in table.columns], names=names), path)


def shielded(column: pa.Array) -> pa.Array:
    """An apostrophe goes before any text that starts like a formula."""
    if pa.types.is_primitive(column.type) or pa.types.is_decimal(column.type):
        return column
    if column.type not in (TEXT, pa.large_string()):
        column = pa.array(map(cell_text, column.to_pylist()), TEXT)
    risky = pc.match_substring_regex(column, _FORMULA)
    if not pc.any(risky).as_py():
        return column
    risky = pc.and_not(risky, pc.match_substring_regex(column, _HARMLESS))
    return pc.if_else(risky, pc.utf8_replace_slice(column, 0, 0, "'"), column)


def _write_workbook(table: pa.Table, path: Path) -> None:
    from openpyxl import Workbook
    from openpyxl.writer.excel import ExcelWriter

    if table.num_rows > _EXCEL_ROWS:
        raise CohortError(f"An Excel sheet holds {_EXCEL_ROWS:,} rows at most. Write .csv or .parquet.")
    book = Workbook(write_only=True)
    sheet = book.create_sheet()
    sheet.freeze_panes = "A2"
    sheet.append([_cell(sheet, name) for name in table.column_names])
    for batch in table.to_batches(10_000):
        for row in zip(*(column.to_pylist() for column in batch.columns), strict=True):
            sheet.append([_cell(sheet, value) for value in row])
    # With no time in it, the same table gives the same bytes.
    book.properties.created = book.properties.modified = datetime(*ZipInfo().date_time)
    dated = BytesIO()
    ExcelWriter(book, ZipFile(dated, "w")).save()
    with ZipFile(dated) as source, ZipFile(path, "w") as target:
        for name in source.namelist():
            target.writestr(ZipInfo(name), source.read(name), ZIP_DEFLATED)


def _cell(sheet: Any, value: Any) -> Any:
    """What Excel cannot hold exactly (a long id, an offset from UTC, infinity) is written as text."""
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, KNOWN_TYPES, WriteOnlyCell

    is_inexact = (
        (isinstance(value, int) and abs(value) >= 10**15)
        or (isinstance(value, float) and not math.isfinite(value))
        or (isinstance(value, datetime) and value.tzinfo is not None)
    )
    if isinstance(value, KNOWN_TYPES) and not isinstance(value, str | bytes) and not is_inexact:
        return value
    cell = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub(" ", str(value)))
    cell.data_type, cell.number_format = "s", "@"
    return cell
