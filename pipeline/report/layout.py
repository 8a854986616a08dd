"""How a table is laid out: on the page, and in its CSV file."""

import csv
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from pathlib import Path

import pyarrow as pa

from pipeline.report.blocks import ReportTable
from pipeline.report.charts import width_of
from pipeline.report.disclosure import Disclosure
from pipeline.report.wording import ABOUT, HIDDEN, NONE
from pipeline.tables.schema import TEXT
from pipeline.tables.spreadsheet.write import shielded

_PHONE, _PAPER = 358, 760
"""The room for a table, in pixels at the font size that the widths are worked out for."""
_PADDING, _LABEL_WIDTH = 10, 100
_FEWEST_GATHERED, _MOST_NAMED, _LONG = 3, 6, 14


def pieces(cell: str) -> tuple[str, str]:
    """A figure and its brackets. A line may break between the two."""
    figure, bracket, rest = cell.partition(" (")
    return figure, bracket.strip() + rest


def is_unbroken(piece: str) -> bool:
    """Numbers stay on one line, and words may wrap."""
    return not any(word.isalpha() and word not in ("to", "of") for word in piece.strip("()").split())


def classes(table: ReportTable) -> str:
    """`stacked` is too wide for a phone, which shows each row as a card. `crowded` is too wide for paper too."""
    columns = enumerate(zip(table.header, *table.rows, strict=False))
    width = sum(_PADDING + _least_width(head, cells, at < table.labels) for at, (head, *cells) in columns)
    styles = {"stacked": width > _PHONE, "crowded": width > _PAPER, "long": len(table.rows) > _LONG}
    return " ".join(["grid", *(name for name, applies in styles.items() if applies)])


def _least_width(head: str, cells: Sequence[str], is_label: bool) -> float:
    widths = [width_of(word, bold=True) for word in head.split()]
    for piece in {piece for cell in cells for piece in ([cell] if is_label else pieces(cell))}:
        if is_label or not is_unbroken(piece):
            widths += [min(width_of(piece), _LABEL_WIDTH), *map(width_of, piece.split())]
        else:
            widths.append(width_of(piece))
    return max(widths, default=0)


def gathered(table: ReportTable, disclosure: Disclosure) -> ReportTable:
    """Rows that have nothing but small counts become one sentence of the note, where there are several.

    The CSV file keeps them.
    """
    small = disclosure.written(0)

    def is_empty(row: Sequence[str]) -> bool:
        return small in row[table.labels :] and {*row[table.labels :]} <= {small, HIDDEN, NONE}

    empty = [", ".join(filter(None, row[: table.labels])) for row in table.rows if is_empty(row)]
    has_continued_rows = not all(row[0] for row in table.rows)
    if not disclosure.rounds or len(empty) < _FEWEST_GATHERED or has_continued_rows:
        return table
    withheld = " or withheld" if any(HIDDEN in row for row in table.rows if is_empty(row)) else ""
    rows = f" {len(empty)} more rows" if len(empty) > _MOST_NAMED else f": {'; '.join(empty)}"
    note = f"Every count is {small}{withheld} for{rows}. {table.note}"
    return replace(table, rows=[row for row in table.rows if not is_empty(row)], note=note.strip())


# A table as a CSV file of numbers. The numbers are read from the cells as the page prints them, so a file never holds
# a digit that the page does not.

Cell = str | Decimal
_NUMBER = rf"{ABOUT}?[+−-]?\d[\d,]*(?:\.\d+)?%?"
_PART = rf"(?:(?:all but )?[≤≥<>]?{_NUMBER}|{re.escape(HIDDEN)}|{NONE})"
_FIGURE = re.compile(
    rf"(?P<mark>[▲▼]\s)?(?P<value>{_PART})(?: of (?P<of>{_PART}))?"
    rf"(?: \((?:(?P<lower>{_PART}) to (?P<upper>{_PART})"
    rf"|(?P<count>{_PART}) of (?P<total>{_PART})|(?P<share>{_PART}))\))?"
    r"(?P<remark>[,:]?\s(?:\D.*))?"
)
_PARTS = ("lower", "upper", "count", "of", "share", "note")
"""The columns that can follow that of a figure."""


def parts(cell: str) -> dict[str, Cell] | None:
    """The numbers of a figure. What is no exact number, such as `≤7`, is left out, and `note` has the cell's text.

    So it has beside a number that is known only roughly.
    """
    if not (match := _FIGURE.fullmatch(cell)):
        return None
    written = {"of" if name == "total" else name: text for name, text in match.groupdict().items() if text}
    cells: dict[str, Cell] = {
        name: _number(text) for name, text in written.items() if re.fullmatch(_NUMBER, text)
    }
    if (len(cells) < len(written) and cell != NONE) or ABOUT in cell:
        cells["note"] = "withheld" if cell == HIDDEN else cell
    return cells


def _number(text: str) -> Decimal:
    """A percentage becomes a share of 1."""
    number = Decimal(text.replace(",", "").replace("−", "-").strip(f"{ABOUT}%"))
    return number.scaleb(-2) if text.endswith("%") else number


def _columns(head: str, cells: Sequence[str], is_label: bool) -> list[list[Cell]]:
    """Each with its header. A column with no figure at all stays text."""
    figures = [None if is_label else parts(cell) for cell in cells]
    if all(figure is None for figure in figures):
        return [[head, *cells]]
    rows = [{"note": cell} if figure is None else figure for cell, figure in zip(cells, figures, strict=True)]
    names = {"value": head} | {
        part: f"{head}: {part}" for part in _PARTS if any(row.get(part, "") != "" for row in rows)
    }
    return [[name, *(row.get(part, "") for row in rows)] for part, name in names.items()]


def write_csv(path: Path, table: ReportTable, remarks: Mapping[str, str]) -> None:
    """Each remark is a last column. The file has a byte-order mark, without which Excel garbles µ and ≤."""
    table = replace(table, rows=table.file_rows or table.rows)
    columns = [
        column
        for at, (head, *cells) in enumerate(zip(table.header, *table.rows, strict=True))
        for column in _columns(head, cells, at < table.labels)
    ]
    columns += ([head, *[text] * len(table.rows)] for head, text in remarks.items() if text)
    rows = list(zip(*columns, strict=True))
    texts = [cell for row in rows for cell in row if isinstance(cell, str)]
    safe = iter(shielded(pa.array(texts, TEXT)).to_pylist())
    with path.open("x", encoding="utf-8-sig", newline="") as file:
        csv.writer(file).writerows(
            [next(safe) if isinstance(cell, str) else f"{cell:f}" for cell in row] for row in rows
        )
