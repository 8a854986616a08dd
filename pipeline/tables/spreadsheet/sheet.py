"""A table as it was saved, whose columns are read as text, numbers or dates on request."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, tzinfo
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.types import is_bool_dtype, is_numeric_dtype, is_string_dtype

from pipeline.errors import CohortError
from pipeline.tables.schema import NUMBER
from pipeline.tables.spreadsheet.dates import ORDERS, parse_instant, plain_instants
from pipeline.tables.spreadsheet.header import name_key, unnamed
from pipeline.tables.spreadsheet.numbers import MARKS, MISSING, only_with, parse_number

_SHIELD = re.compile(r"^'(?=[-=+@])")
_PLAIN_TEXT = r"[!-&(-~]([ -~]*[!-~])?"
"""ASCII with no apostrophe before it and no blank at either end, which `cell_text` leaves as it is."""
_SUMMARIES = ("total", "totals", "grandtotal", "sum", "mean", "average", "median", "summe", "gesamt")
_SUMMARY_ROWS = 3


@dataclass(frozen=True)
class Sheet:
    """Its messages name a column and a line, and never a cell's value, which may be a patient's."""

    path: Path
    frame: pd.DataFrame
    """The cells as they were saved, indexed by line."""
    usual_mark: str | None
    """The decimal mark that the file's format implies, for a column with no comma in it."""

    @classmethod
    def tidied(cls, path: Path, frame: pd.DataFrame, usual_mark: str | None) -> Self:
        """Without the columns that have neither a name nor a value. A row of totals is refused."""
        nameless = [name for position, name in enumerate(frame, 1) if name == unnamed(position)]
        empty = [name for name in nameless if frame[name].map(cell_text).isna().all()]
        for line, row in frame.tail(_SUMMARY_ROWS).iterrows():
            if name_key(next(filter(None, map(cell_text, row)), "")) in _SUMMARIES:
                raise CohortError(f"{path}, line {line} sums up the rows above it. Remove that line.")
        return cls(path, frame.drop(columns=empty), usual_mark)

    def find(self, name: str) -> str | None:
        """The header of that name, whatever its case, blanks and punctuation."""
        found = [header for header in self.frame.columns if name_key(header) == name_key(name)]
        if len(found) > 1:
            raise CohortError(f"{self.path} has {len(found)} columns named like {name}. Rename all but one.")
        return found[0] if found else None

    def header(self, name: str) -> str:
        if found := self.find(name):
            return found
        raise CohortError(f"{self.path} has no column {name}. Add it, or correct its name in the header.")

    def text(self, name: str) -> "pd.Series[str]":
        """Trimmed; null where the cell is empty."""
        cells = self.frame[self.header(name)]
        if not is_string_dtype(cells.dtype) or cells.dtype == object:
            return _each(cells, cell_text).astype("str")
        text = cells.astype("str")
        is_plain = text.str.fullmatch(_PLAIN_TEXT)
        return (
            text if is_plain.all() else text.where(is_plain, _each(text[~is_plain], cell_text).astype("str"))
        )

    def numbers(self, name: str) -> "pd.Series[float]":
        cells = self.frame[self.header(name)]
        if is_numeric_dtype(cells) or is_bool_dtype(cells):
            return pd.Series(cells.to_numpy(dtype=float, na_value=np.nan), cells.index)
        if (plain := _plain_numbers(cells)) is not None:
            return plain
        usual = None if cells.astype("str").str.contains(",").any() else self.usual_mark
        readings = {mark: partial(_number, mark=mark) for mark in MARKS}
        wrong = "not a number like the others. Leave only the number, and remove rows of units or totals"
        vague = "its point or comma could mark decimals or thousands. Save it without thousands separators"
        return self._read(name, cells, readings, wrong, vague, lambda: self._mark or usual).astype(float)

    def instants(self, name: str, zone: tzinfo = UTC) -> "pd.Series[pd.Timestamp]":
        """In UTC. A time with no offset is in `zone`."""
        text = self.text(name)
        plain = plain_instants(text, zone)
        text = text[plain.isna()]
        cells = text.mask(text.str.casefold().isin(MISSING))
        readings = {order: partial(parse_instant, order=order, zone=zone) for order in ORDERS}
        wrong = "not a date like the others. Write dates as 2024-01-31"
        vague = "the day or the month could come first. Write dates as 2024-01-31"
        others = pd.to_datetime(self._read(name, cells, readings, wrong, vague), utc=True).dt.as_unit("us")
        return plain.fillna(others)

    def refuse(self, name: str, is_wrong: "pd.Series[bool]", problem: str) -> None:
        """Fails if any of a column's cells is wrong."""
        if count := int(is_wrong.sum()):
            more = f" and {count - 1:,} more" if count > 1 else ""
            raise CohortError(f"{self.path}, column {name}, line {is_wrong.idxmax()}{more}: {problem}.")

    def _read(
        self,
        name: str,
        cells: "pd.Series[Any]",
        readings: dict[str, "partial[Any]"],
        wrong: str,
        vague: str,
        settle: Callable[[], str | None] = lambda: None,
    ) -> "pd.Series[Any]":
        """A column is written in one way throughout. Of two that fit it and differ, `settle` may choose."""
        results = {way: _each(cells, read) for way, read in readings.items()}
        failed = {
            way: cells.notna() & np.equal(found.to_numpy(), np.array(None)) for way, found in results.items()
        }
        self.refuse(name, min(failed.values(), key=lambda each: each.sum()), wrong)
        first, *others = (found for way, found in results.items() if not failed[way].any())
        for other in others:
            differs = first.notna() & (first != other)
            if differs.any() and (way := settle()):
                return results[way]
            self.refuse(name, differs, vague)
        return first

    @cached_property
    def _mark(self) -> str | None:
        """The decimal mark that the other columns show, if they agree."""
        texts = [
            self.frame[name].astype("str") for name in self.frame if not is_numeric_dtype(self.frame[name])
        ]
        shown = [mark for mark in MARKS if _shows(mark, texts)]
        return shown[0] if len(shown) == 1 else None


def cell_text(cell: Any) -> str | None:
    """A whole number has no `.0`, and the apostrophe that kept a text from being a formula is dropped."""
    if isinstance(cell, str):
        return _SHIELD.sub("", unicodedata.normalize("NFC", cell).strip()) or None
    if pd.isna(cell) is True:
        return None
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def _each(cells: "pd.Series[Any]", read: Callable[[Any], Any]) -> "pd.Series[Any]":
    """Reads each distinct cell once."""
    codes, distinct = pd.factorize(cells)
    return pd.Series(
        np.array([*map(read, distinct.tolist()), None], dtype=object)[codes], cells.index, object
    )


def _number(cell: Any, mark: str) -> float | None:
    return float(cell) if isinstance(cell, int | float) else parse_number(str(cell), mark)


def _shows(mark: str, columns: Iterable["pd.Series[Any]"]) -> bool:
    return any(column.str.match(only_with(mark)).any() for column in columns)


def _plain_numbers(cells: "pd.Series[Any]") -> "pd.Series[float] | None":
    """The quick way, for text that holds only numbers with decimal points, as programs write them."""
    if isinstance(cells.dtype, pd.StringDtype) and _shows(".", [cells.head(1000)]):
        with suppress(pa.ArrowInvalid):
            values = pc.cast(pa.array(cells.mask(cells == "")), NUMBER)
            return pd.Series(values.to_numpy(zero_copy_only=False), cells.index)
    return None
