"""Finds the table in a file, among titles, notes and other sheets.

The cells of a CSV file are all kept as text. Those of a workbook or of Parquet keep their types.
"""

import csv
import re
import zipfile
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.errors import CohortError
from pipeline.tables.schema import TEXT
from pipeline.tables.spreadsheet.sheet import ID_AS_FLOAT, Sheet, cell_text, name_key

MAX_BYTES, MAX_CELLS, MAX_COLUMNS = 4 * 2**30, 250_000_000, 16_384
"""A table is held in memory whole."""
MAX_UNPACKED_BYTES, MAX_SPANNED_CELLS = 2**30, 50_000_000
_WORKBOOKS, _PARQUET = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), (".parquet", ".pq")
_SEPARATORS = ",;\t|"
_SEARCHED_ROWS, _SUMMARY_ROWS, _BATCH_CELLS = 100, 3, 20_000
_SUMMARIES = ("total", "totals", "grandtotal", "sum", "mean", "average", "median", "summe", "gesamt")
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^<>]{0,99}?\br="([A-Z]{1,3})(\d{1,9})"[^<>]{0,99}(?<!/)>')


def read_sheet(path: Path, expect: Collection[str] = ()) -> Sheet:
    """The names in `expect` pick out the table's header."""
    with _reading(path) as suffix:
        if suffix in _PARQUET:
            sheet = _parquet(path)
        else:
            sheet = _workbook(path, expect) if suffix in _WORKBOOKS else _delimited(path, expect)
    if sheet.frame.columns.empty:
        raise CohortError(f"{path} is empty. Export the table again.")
    return sheet


def read_list(path: Path) -> list[str]:
    """Every cell of a list of ids, whatever its layout. A title or header comes back as one more entry."""
    with _reading(path) as suffix:
        if suffix in _PARQUET:
            cells = list(_parquet(path).frame.to_numpy(dtype=object).ravel())
        elif suffix in _WORKBOOKS:
            cells = [cell for rows in _worksheets(path, hidden=True) for row in rows for cell in row]
        else:  # an id holds no separator, so cutting at all of them loses none
            cells = re.split(f'[{_SEPARATORS}"\n]', path.read_text(encoding="utf-8-sig"))
    return [re.sub(ID_AS_FLOAT, r"\1", text) for text in map(cell_text, cells) if text]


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


def _parquet(path: Path) -> Sheet:
    with pq.ParquetFile(path) as file:
        _require_size(path, file.metadata.num_rows, file.metadata.num_columns)
        table = file.read()
    table = table.rename_columns(_column_names(table.column_names))
    frame = table.to_pandas(types_mapper=pd.ArrowDtype, ignore_metadata=True)
    return Sheet(path, frame.set_axis(frame.index + 1), usual_mark=".")


def _delimited(path: Path, expect: Collection[str]) -> Sheet:
    headers = {
        separator: _find_header((row for _, row in _rows(path, separator, strict=False)), expect)
        for separator in _SEPARATORS
    }
    separator = max(headers, key=headers.__getitem__)
    rows = islice(_rows(path, separator), -headers[separator][-1], None)
    names = _column_names(next(rows, (0, []))[1])
    lines, batches, width = list[int](), list[pa.Table](), len(names)
    while not batches or len(batches[-1]):  # Arrow holds the cells in far less memory than Python does
        cells = []
        for line, row in islice(rows, 1 + _BATCH_CELLS // (1 + width)):
            if len(row) != width:
                raise CohortError(
                    f"{path}, line {line} has {len(row)} cells, and the header {width}. The file is cut short, a "
                    "cell with a separator in it lacks quotes, or the line is a note. Correct or remove it."
                )
            lines.append(line)
            cells += row
        _require_size(path, len(lines), width)
        batches.append(pa.table([pa.array(cells[column::width], TEXT) for column in range(width)], names))
    frame = pa.concat_tables(batches).to_pandas().set_axis(pd.Index(lines, dtype=int))
    return _tidied(path, frame, "." if separator == "," else None)


def _rows(path: Path, separator: str, strict: bool = True) -> Iterator[tuple[int, list[str]]]:
    """The rows that hold something, each with the line on which it starts."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        reader, line = csv.reader(file, delimiter=separator, skipinitialspace=True, strict=strict), 1
        try:
            for row in reader:
                if any(map(str.strip, row)):
                    yield line, row
                line = reader.line_num + 1
        except csv.Error:
            if strict:
                raise CohortError(
                    f"{path}, line {line}: a quotation mark is not closed at the end of its cell, or a "
                    f"cell is over {csv.field_size_limit():,} characters. Correct that line."
                ) from None


def _workbook(path: Path, expect: Collection[str]) -> Sheet:
    sheets = list(_worksheets(path, hidden=False)) or [[]]
    headers = [_find_header(rows, expect) for rows in sheets]
    expected, _, earliness = best = max(headers)
    if (alike := sum(header[0] == expected > 0 for header in headers)) > 1:
        raise CohortError(
            f"{path} has {alike} sheets that could be the table. Save the one that you mean, or all "
            "their rows under one header, as a file of its own."
        )
    header, *rows = sheets[headers.index(best)][-earliness:] or [[]]
    body = {line: row for line, row in enumerate(rows, 2 - earliness) if any(map(cell_text, row))}
    frame = pd.DataFrame(list(body.values()), list(body), _column_names(header), dtype=object)
    return _tidied(path, frame.mask(frame == "").infer_objects(), usual_mark=None)


def _worksheets(path: Path, hidden: bool) -> Iterator[list[list[Any]]]:
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    if zipfile.is_zipfile(path):
        _require_span(path)
    with CalamineWorkbook.from_path(path) as book:
        for metadata in book.sheets_metadata:
            is_shown = metadata.visible == SheetVisibleEnum.Visible
            if metadata.typ == SheetTypeEnum.WorkSheet and (is_shown or hidden):
                sheet = book.get_sheet_by_name(metadata.name, load_merged_cells=True)
                rows = sheet.to_python(skip_empty_area=False)
                merged = [] if path.suffix.lower() == ".ods" else sheet.merged_cell_ranges
                # A cell that is merged over several rows, such as a site's name, holds for each of them.
                for (top, column), (bottom, right) in merged:
                    for row in rows[top + 1 : bottom + 1]:
                        if column == right < len(row):
                            row[column] = rows[top][column]
                yield rows


def _require_span(path: Path) -> None:
    """The reader sets memory aside for the whole rectangle up to a sheet's farthest cell."""
    from openpyxl.utils import column_index_from_string

    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise CohortError(f"{path} unpacks to over {MAX_UNPACKED_BYTES:,} bytes, the limit. Use CSV.")
        spanned = 0
        for name in archive.namelist():
            columns, rows = {b"A"}, 0
            for cell in _FILLED_CELL.finditer(archive.read(name)):
                columns.add(cell[1])
                rows = max(rows, int(cell[2]))
            spanned += rows * max(column_index_from_string(letters.decode()) for letters in columns)
    if spanned > MAX_SPANNED_CELLS:
        raise CohortError(
            f"{path} spans over {MAX_SPANNED_CELLS:,} cells, the limit for a workbook. Delete stray cells "
            "far from the table, or save it as CSV."
        )


def _require_size(path: Path, rows: int, columns: int) -> None:
    if columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise CohortError(
            f"{path} is over the limit of {MAX_CELLS:,} cells or {MAX_COLUMNS:,} columns. Split it, or "
            "remove what is not needed."
        )


def _find_header(rows: Iterable[Sequence[object]], expect: Collection[str]) -> tuple[int, int, int]:
    """The first of the rows with the most expected names, else with the most cells. Titles have fewer.

    It gives those two counts and minus the row's position, so the greatest of several answers is the likeliest.
    """
    wanted = {name_key(name) for name in expect}
    keys = ([key for key in map(name_key, row) if key] for row in islice(rows, _SEARCHED_ROWS))
    fits = ((len(wanted.intersection(row)), len(row), -position) for position, row in enumerate(keys))
    return max(fits, default=(0, 0, 0))


def _column_names(row: Sequence[object]) -> list[str]:
    """Distinct names. The second `age` becomes `age_`, which a search for `age` still finds, and refuses."""
    seen, names = Counter[str](), []
    for position, cell in enumerate(row, 1):
        name = str(cell).strip() or f"column_{position}"
        names.append(name + "_" * seen[name])
        seen[name] += 1
    return names


def _tidied(path: Path, frame: pd.DataFrame, usual_mark: str | None) -> Sheet:
    """Without the columns that have neither a name nor a value. A row of totals is refused."""
    nameless = [name for position, name in enumerate(frame, 1) if name == f"column_{position}"]
    empty = [name for name in nameless if frame[name].map(cell_text).isna().all()]
    for line, row in frame.tail(_SUMMARY_ROWS).iterrows():
        if name_key(next(filter(None, map(cell_text, row)), "")) in _SUMMARIES:
            raise CohortError(f"{path}, line {line} sums up the rows above it. Remove that line.")
    return Sheet(path, frame.drop(columns=empty), usual_mark)
