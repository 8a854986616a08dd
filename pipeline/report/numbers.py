"""A table as a CSV file of numbers.

The numbers are read from the cells as the page prints them, so a file never holds a digit that the page does not.
"""

import csv
import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from pathlib import Path

import pyarrow as pa

from pipeline.report.blocks import Grid
from pipeline.report.wording import HIDDEN, NONE
from pipeline.tables.schema import TEXT
from pipeline.tables.spreadsheet.write import shielded

Cell = str | Decimal
_NUMBER = r"[+−-]?\d[\d,]*(?:\.\d+)?%?"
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
    """The numbers of a figure. What is no exact number, such as `≤7`, is left out, and `note` has the cell's text."""
    if not (found := _FIGURE.fullmatch(cell)):
        return None
    written = {"of" if name == "total" else name: text for name, text in found.groupdict().items() if text}
    own: dict[str, Cell] = {
        name: _number(text) for name, text in written.items() if re.fullmatch(_NUMBER, text)
    }
    if len(own) < len(written) and cell != NONE:
        own["note"] = "withheld" if cell == HIDDEN else cell
    return own


def _number(text: str) -> Decimal:
    """A percentage becomes a share of 1."""
    number = Decimal(text.replace(",", "").replace("−", "-").removesuffix("%"))
    return number.scaleb(-2) if text.endswith("%") else number


def _columns(head: str, cells: Sequence[str], is_label: bool) -> list[list[Cell]]:
    """Each with its header. A column with no figure at all stays text."""
    figures = [None if is_label else parts(cell) for cell in cells]
    if all(each is None for each in figures):
        return [[head, *cells]]
    rows = [{"note": cell} if own is None else own for cell, own in zip(cells, figures, strict=True)]
    names = {"value": head} | {
        part: f"{head}: {part}" for part in _PARTS if any(row.get(part, "") != "" for row in rows)
    }
    return [[name, *(row.get(part, "") for row in rows)] for part, name in names.items()]


def write_csv(path: Path, grid: Grid, remarks: Mapping[str, str]) -> None:
    """Each remark is a last column. The file has a byte-order mark, without which Excel garbles µ and ≤."""
    columns = [
        column
        for at, (head, *cells) in enumerate(zip(grid.header, *grid.rows, strict=True))
        for column in _columns(head, cells, at < grid.labels)
    ]
    columns += ([head, *[text] * len(grid.rows)] for head, text in remarks.items() if text)
    rows = list(zip(*columns, strict=True))
    texts = [cell for row in rows for cell in row if isinstance(cell, str)]
    safe = iter(shielded(pa.array(texts, TEXT)).to_pylist())
    with path.open("x", encoding="utf-8-sig", newline="") as file:
        csv.writer(file).writerows(
            [next(safe) if isinstance(cell, str) else f"{cell:f}" for cell in row] for row in rows
        )
