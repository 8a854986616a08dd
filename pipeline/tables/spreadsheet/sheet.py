"""A table as it was saved, whose columns are read as text, numbers or dates on request."""

import re
import unicodedata
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.types import is_bool_dtype, is_numeric_dtype, is_string_dtype

from pipeline.errors import CohortError
from pipeline.study.dates import parse_moment
from pipeline.tables.schema import NUMBER

MARKS = (".", ",")
MISSING = frozenset({"", "-", "--", "–", "—", ".", "?", "na", "n/a", "n.a.", "#n/a", "nan", "null", "none"})
COMPARATOR = "[<>]=?|[≤≥]"
_WORDS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0, "inf": float("inf"), "-inf": float("-inf")}
_FORMS = {
    mark: re.compile(
        rf"(?:{COMPARATOR})? *([-+]?)(\d*|[1-9]\d{{0,2}}(?:[{other} '’]\d{{3}})+)"
        rf"(?:[{mark}](\d*))?(e[-+]?\d+)?",
        re.ASCII,
    )
    for mark, other in (MARKS, MARKS[::-1])
}
# Spellings that a number keeps. An id such as 007, a code such as 205.10 and 16 digits are none of them.
_WHOLE = r"(0|-?[1-9]\d{0,14})?"
_DECIMAL = rf"({_WHOLE}|-?(0|[1-9]\d{{0,14}})\.(0|\d*[1-9])(e-\d+)?)"
_NUMERIC = ("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y")
_NAMED = ("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y")
ORDERS = {"day first": ("%d/%m/%Y", "%d-%m-%Y"), "month first": ("%m/%d/%Y", "%m-%d-%Y")}
_CLOCKS = ("%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p")
_PARTS = re.compile(r"(.{8,20}?)(?:,? (\d?\d:\d\d.*))?")
_DAY, _TIME = r"(19[7-9]|20[0-3])\d-\d\d-\d\d", r"[T ]([01]\d|2[0-3]):[0-5]\d(:[0-5]\d(\.\d{1,6})?)?"
_OFFSET = r"(Z|[+-](0\d|1[0-4]):[0-5]\d)"
ID_AS_FLOAT = r"^(\d+)\.0$"
"""pandas writes 1001.0 for the id 1001 if its column has a gap."""
_SHIELD = re.compile(r"^'(?=[-=+@])")
_PLAIN_TEXT = r"[!-&(-~]([ -~]*[!-~])?"
"""ASCII with no apostrophe before it and no blank at either end, which `cell_text` leaves as it is."""


@dataclass(frozen=True)
class Sheet:
    """Its messages name a column and a line, and never a cell's value, which may be a patient's."""

    path: Path
    frame: pd.DataFrame
    """The cells as they were saved, indexed by line."""
    usual_mark: str | None
    """The decimal mark that the file's format implies, for a column with no comma in it."""

    def find(self, name: str) -> str | None:
        """The header of that name, whatever its case, blanks and punctuation."""
        headers = [header for header in self.frame.columns if name_key(header) == name_key(name)]
        if len(headers) > 1:
            raise CohortError(f"{self.path} has {len(headers)} columns named like {name}. Keep only one.")
        return headers[0] if headers else None

    def header(self, name: str) -> str:
        if header := self.find(name):
            return header
        raise CohortError(f"{self.path} has no column {name}. Add it, or correct its name in the header.")

    def text(self, name: str) -> "pd.Series[str]":
        """Trimmed; null where the cell is empty."""
        cells = self.frame[self.header(name)]
        if not is_string_dtype(cells.dtype) or cells.dtype == object:
            return _by_distinct_cell(cells, cell_text).astype("str")
        text = cells.astype("str")
        is_plain = text.str.fullmatch(_PLAIN_TEXT)
        return text.where(is_plain, _by_distinct_cell(text[~is_plain], cell_text).astype("str"))

    def ids(self, name: str) -> "pd.Series[str]":
        return self.text(name).str.replace(ID_AS_FLOAT, r"\1", regex=True)

    def numbers(self, name: str) -> "pd.Series[float]":
        cells = self.frame[self.header(name)]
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
        plain = _plain_instants(text, zone)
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
        results = {way: _by_distinct_cell(cells, read) for way, read in readings.items()}
        failed = {
            way: cells.notna() & np.equal(read.to_numpy(), np.array(None)) for way, read in results.items()
        }
        self.refuse(name, min(failed.values(), key=lambda failures: failures.sum()), wrong)
        first, *others = (values for way, values in results.items() if not failed[way].any())
        for other in others:
            differs = first.notna() & (first != other)
            if differs.any() and (way := settle()):
                return results[way]
            self.refuse(name, differs, vague)
        return first

    @cached_property
    def _mark(self) -> str | None:
        """The decimal mark that the other columns show, if they agree."""
        shown = [mark for mark in MARKS if any(_shows(mark, self.frame[name]) for name in self.frame)]
        return shown[0] if len(shown) == 1 else None


def name_key(name: object) -> str:
    """A name without its case, blanks and punctuation: `MCHC (g/L)` is `MCHC_g_L`."""
    plain = unicodedata.normalize("NFKC", str(name)).casefold().replace("%", "percent")
    return "".join(filter(str.isalnum, plain))


def cell_text(cell: Any) -> str | None:
    """A whole number has no `.0`, and the apostrophe that kept a text from being a formula is dropped."""
    if isinstance(cell, str):
        return _SHIELD.sub("", unicodedata.normalize("NFC", cell).strip()) or None
    if pd.isna(cell) is True:
        return None
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def _by_distinct_cell(cells: "pd.Series[Any]", read: Callable[[Any], Any]) -> "pd.Series[Any]":
    codes, distinct = pd.factorize(cells)
    results = np.array([*map(read, distinct.tolist()), None], dtype=object)
    return pd.Series(results[codes], cells.index, object)


def _plain_numbers(cells: "pd.Series[Any]") -> "pd.Series[float] | None":
    """The quick way, for numbers as programs write them. None for any other column."""
    if is_numeric_dtype(cells) or is_bool_dtype(cells):
        return pd.Series(cells.to_numpy(dtype=float, na_value=np.nan), cells.index)
    if isinstance(cells.dtype, pd.StringDtype) and _shows(".", cells.head(1000)):
        with suppress(pa.ArrowInvalid):
            values = pc.cast(pa.array(cells.mask(cells == "")), NUMBER)
            return pd.Series(values.to_numpy(zero_copy_only=False), cells.index)
    return None


def _number(cell: Any, mark: str) -> float | None:
    return float(cell) if isinstance(cell, int | float) else parse_number(str(cell), mark)


def _shows(mark: str, cells: "pd.Series[Any]") -> bool:
    """Whether there is a number in which `mark` cannot be grouping thousands."""
    pattern = rf"^\s*-?(\d+[{mark}](\d{{1,2}}|\d{{4,}})|0[{mark}]\d+)\s*$"
    return not is_numeric_dtype(cells) and bool(cells.astype("str").str.match(pattern).any())


def parse_number(text: str, mark: str) -> float | None:
    """NaN for a spelling of "missing", and None for what is no number. `<0.4` gives its bound."""
    text = unicodedata.normalize("NFKC", text).casefold().replace("−", "-").strip()
    if text in MISSING:
        return float("nan")
    form = _FORMS[mark].fullmatch(text)
    if form is None or not (form[2] or form[3]):
        return _WORDS.get(text)
    sign, whole, fraction, exponent = form.groups("")
    return float(f"{sign}{''.join(filter(str.isdigit, whole))}.{fraction}{exponent}")


def _plain_instants(text: "pd.Series[str]", zone: tzinfo) -> "pd.Series[pd.Timestamp]":
    """The quick way, for dates as programs write them. The others are null, as are times at a change of the clocks."""
    local, with_offset = (
        pd.to_datetime(text.where(text.str.fullmatch(form)), format="ISO8601", errors="coerce", utc=utc)
        for form, utc in ((f"{_DAY}({_TIME})?", False), (f"{_DAY}{_TIME}{_OFFSET}", True))
    )
    local = local.dt.as_unit("us").dt.tz_localize(zone, ambiguous="NaT", nonexistent="NaT")
    return local.dt.tz_convert(UTC).fillna(with_offset.dt.as_unit("us"))


def parse_instant(text: str, order: str, zone: tzinfo) -> datetime | None:
    """None for what is no date. A lone number is none: it could be a year or a spreadsheet's day count."""
    if not text.isdigit():
        with suppress(ValueError):
            return parse_moment(text, zone).instant
    elif len(text) == len("YYYYMMDD"):
        return parse_instant(f"{text[:4]}-{text[4:6]}-{text[6:]}", order, zone)
    parts = _PARTS.fullmatch(text)
    day = _first_fit(parts[1], (*ORDERS[order], *_NUMERIC, *_NAMED)) if parts else None
    clock = _first_fit(parts[2] or "0:00", _CLOCKS) if parts else None
    if day is None or clock is None:
        return None
    return parse_moment(datetime.combine(day, clock.time()).isoformat(), zone).instant


def _first_fit(text: str, formats: tuple[str, ...]) -> datetime | None:
    for pattern in formats:
        with suppress(ValueError):
            return datetime.strptime(text, pattern)
    return None


def retyped(sheet: Sheet, measured: Collection[str], others: bool) -> pd.DataFrame:
    """The `measured` columns as numbers, unless one holds a `<`; with `others`, any that lose nothing.

    Any other column that is empty throughout is text, unless the file gives it a type.
    """
    frame, numeric = sheet.frame.copy(deep=False), {sheet.header(name) for name in measured}
    for name in frame.columns:
        cells = frame[name]
        is_text = isinstance(cells.dtype, pd.StringDtype)
        is_typed = isinstance(cells.dtype, pd.ArrowDtype) and cells.dtype != pd.ArrowDtype(pa.null())
        if not is_typed and (cells.fillna("") == "" if is_text else cells.isna()).all():
            frame[name] = pd.Series(None, frame.index, float if name in numeric else "str")
        elif is_text and name in numeric and (plain := _plain_numbers(cells)) is not None:
            frame[name] = plain  # it holds no comparator, and a search for one takes longer than reading it
        elif is_text and name in numeric:
            frame[name] = cells if cells.str.contains(COMPARATOR).any() else sheet.numbers(name)
        elif is_text and others and cells.dropna().str.fullmatch(_DECIMAL).all():
            kind = "int64[pyarrow]" if cells.dropna().str.fullmatch(_WHOLE).all() else "float64[pyarrow]"
            frame[name] = cells.mask(cells == "").astype(pd.api.types.pandas_dtype(kind))
    return frame
