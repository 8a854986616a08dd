"""Tables that people make and open: CSV, Excel and Parquet."""

import csv
import zipfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.errors import CohortError
from pipeline.tables.spreadsheet import delimited, workbook
from pipeline.tables.spreadsheet.sheet import MAX_BYTES, Sheet, cell_text, column_names, require_size
from pipeline.tables.spreadsheet.write import write_sheet

__all__ = ["Sheet", "read_list", "read_sheet", "write_sheet"]

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_PARQUET = (".parquet", ".pq")


def read_sheet(path: Path, expect: Collection[str] = ()) -> Sheet:
    """The table in a file. The names in `expect` pick out its header among titles, notes and other sheets."""
    with _reading(path) as suffix:
        if suffix in _PARQUET:
            sheet = _parquet(path)
        else:
            sheet = (workbook if suffix in _WORKBOOKS else delimited).read(path, expect)
    if sheet.frame.columns.empty:
        raise CohortError(f"{path} is empty. Export the table again.")
    return sheet


def read_list(path: Path) -> list[str]:
    """Every cell of a list of ids, whatever its layout. A title or header comes back as one more entry."""
    with _reading(path) as suffix:
        if suffix in _PARQUET:
            cells = list(_parquet(path).frame.to_numpy(dtype=object).ravel())
        else:
            cells = list((workbook if suffix in _WORKBOOKS else delimited).cells(path))
    return [text for text in map(cell_text, cells) if text]


def _parquet(path: Path) -> Sheet:
    with pq.ParquetFile(path) as file:
        require_size(path, file.metadata.num_rows, file.metadata.num_columns)
        table = file.read()
    table = table.rename_columns(column_names(table.column_names))
    frame = table.to_pandas(types_mapper=pd.ArrowDtype, ignore_metadata=True)
    return Sheet(path, frame.set_axis(frame.index + 1), usual_mark=".")


@contextmanager
def _reading(path: Path) -> Iterator[str]:
    from python_calamine import CalamineError

    try:
        if path.stat().st_size > MAX_BYTES:
            raise CohortError(f"{path} is over {MAX_BYTES:,} bytes, the limit for a table. Split it.")
        if not path.is_file():
            raise CohortError(f"{path} is a folder or a pipe. Give a CSV, Excel or Parquet file.")
        yield path.suffix.lower()
    except UnicodeDecodeError:
        raise CohortError(f"{path} is not text in UTF-8. Save it as 'CSV UTF-8', or as .xlsx.") from None
    except (OSError, csv.Error, CalamineError, zipfile.BadZipFile, pa.ArrowException) as error:
        cause = getattr(error, "strerror", None) or "it is cut short, password-protected or of another format"
        raise CohortError(f"{path} cannot be read: {cause}. Give a CSV, Excel or Parquet file.") from None
