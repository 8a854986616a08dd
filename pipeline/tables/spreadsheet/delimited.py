"""CSV files, with any of the usual separators. Every cell is kept as text."""

import csv
import re
from collections.abc import Collection, Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pipeline.errors import CohortError
from pipeline.tables.schema import TEXT
from pipeline.tables.spreadsheet.sheet import Sheet, column_names, find_header, require_size

_SEPARATORS = ",;\t|"
_BATCH_CELLS = 20_000
_Cells = tuple[pa.Table, NDArray[np.intp]]
"""The rows, and the line on which each starts."""


def read(path: Path, expect: Collection[str]) -> Sheet:
    headers = {
        separator: find_header((row for _, row in _rows(path, separator, strict=False)), expect)
        for separator in _SEPARATORS
    }
    separator = max(headers, key=headers.__getitem__)
    rows = islice(_rows(path, separator), -headers[separator][-1], None)
    names = column_names(next(rows, (0, []))[1])
    first = list(islice(rows, 1))
    plain = _plain(path, separator, names, first[0][0]) if first else None
    table, lines = plain or _careful(path, names, chain(first, rows))
    frame = table.to_pandas().set_axis(pd.Index(lines, dtype=int))
    return Sheet.tidied(path, frame, "." if separator == "," else None)


def _careful(path: Path, names: list[str], rows: Iterator[tuple[int, list[str]]]) -> _Cells:
    lines, batches, width = list[int](), [], len(names)
    while batch := list(islice(rows, 1 + _BATCH_CELLS // (1 + width))):
        for line, row in batch:
            if len(row) != width:
                raise CohortError(
                    f"{path}, line {line} has {len(row)} cells, and the header {width}. The file is cut short, a "
                    "cell with a separator in it lacks quotes, or the line is a note. Correct or remove it."
                )
            lines.append(line)
        require_size(path, len(lines), width)
        columns = zip(*(row for _, row in batch), strict=True)
        batches.append(pa.record_batch([pa.array(column, TEXT) for column in columns], names=names))
    return pa.Table.from_batches(batches, pa.schema((name, TEXT) for name in names)), np.array(lines, int)


def _plain(path: Path, separator: str, names: list[str], first_line: int) -> _Cells | None:
    """The same, ten times as quickly. None unless every line is one row, and no quotation marks hide anything."""
    from pyarrow import csv as arrow

    options = (
        arrow.ReadOptions(column_names=names, skip_rows=first_line - 1, use_threads=False),
        arrow.ParseOptions(delimiter=separator, quote_char=False, ignore_empty_lines=False),
        arrow.ConvertOptions(column_types=dict.fromkeys(names, TEXT)),
    )
    batches, count = [], 0
    try:
        with pa.OSFile(str(path)) as file:
            for batch in arrow.open_csv(file, *options):
                require_size(path, count := count + len(batch), len(names))
                columns = [_unquoted(column) for column in batch.columns]
                if any(column is None for column in columns):
                    return None
                batches.append(pa.record_batch(columns, names=names))
    except pa.ArrowInvalid:
        return None
    table, blank = pa.Table.from_batches(batches), np.arange(count)
    for column in table.columns:
        blank = blank[pc.equal(pc.utf8_trim_whitespace(column.take(blank)), "").to_numpy()]
    kept = np.delete(np.arange(count), blank)
    return table.take(kept) if len(blank) else table, first_line + kept


def _unquoted(cells: pa.Array) -> pa.Array | None:
    if (pc.max(pc.binary_length(cells)).as_py() or 0) > csv.field_size_limit():
        return None
    written = cells.buffers()[2].to_pybytes()
    cells = pc.ascii_ltrim(cells, " ") if b" " in written else cells
    if b'"' not in written:
        return cells
    is_simple = pc.all(pc.match_substring_regex(cells, r'^("[^"]*"|[^"]*)$')).as_py()
    return pc.ascii_trim(cells, '"') if is_simple else None


def cells(path: Path) -> list[str]:
    """An id holds no separator, so cutting at all of them loses none."""
    return re.split(f'[{_SEPARATORS}"\n]', path.read_text(encoding="utf-8-sig"))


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
