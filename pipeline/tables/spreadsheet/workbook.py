"""Excel and OpenDocument workbooks. A cell keeps its type."""

import re
import zipfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from pipeline.errors import CohortError
from pipeline.tables.spreadsheet.sheet import Sheet, cell_text, column_names, find_header

MAX_UNPACKED_BYTES = 2**30
MAX_SPANNED_CELLS = 50_000_000
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^<>]{0,99}?\br="([A-Z]{1,3})(\d{1,9})"[^<>]{0,99}(?<!/)>')


def read(path: Path, expect: Collection[str]) -> Sheet:
    sheets = dict(_sheets(path, hidden=False)) or {"": []}
    headers = {name: find_header(rows, expect) for name, rows in sheets.items()}
    chosen = max(headers, key=headers.__getitem__)
    expected, _, earliness = headers[chosen]
    alike = [name for name, header in headers.items() if header[0] == expected > 0]
    if len(alike) > 1:
        raise CohortError(
            f"{path} has {len(alike)} sheets that could be the table. Save the one that you mean, or all "
            "their rows under one header, as a file of its own."
        )
    header, *rows = sheets[chosen][-earliness:] or [[]]
    body = {line: row for line, row in enumerate(rows, 2 - earliness) if any(map(cell_text, row))}
    frame = pd.DataFrame(list(body.values()), list(body), column_names(header), dtype=object)
    return Sheet.tidied(path, frame.mask(frame == "").infer_objects(), usual_mark=None)


def cells(path: Path) -> Iterator[Any]:
    return (cell for _, rows in _sheets(path, hidden=True) for row in rows for cell in row)


def _sheets(path: Path, hidden: bool) -> Iterator[tuple[str, list[list[Any]]]]:
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    if zipfile.is_zipfile(path):
        _require_size(path)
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
                yield metadata.name, rows


def _require_size(path: Path) -> None:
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
