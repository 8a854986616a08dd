"""Gives a table's text columns the type of what they hold, so that they can be written again."""

from collections.abc import Collection

import pandas as pd
import pyarrow as pa

from pipeline.tables.spreadsheet.numbers import COMPARATOR
from pipeline.tables.spreadsheet.sheet import Sheet

# Spellings that a number keeps. An id such as 007, a code such as 205.10 and 16 digits are none of them.
_WHOLE = r"(0|-?[1-9]\d{0,14})?"
_DECIMAL = rf"{_WHOLE}|-?(0|[1-9]\d{{0,14}})\.(0|\d*[1-9])(e-\d+)?"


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
        elif is_text and name in numeric:
            frame[name] = cells if cells.str.contains(COMPARATOR).any() else sheet.numbers(name)
        elif is_text and others and _all_match(cells, _DECIMAL):
            kind = "int64[pyarrow]" if _all_match(cells, _WHOLE) else "float64[pyarrow]"
            frame[name] = cells.mask(cells == "").astype(pd.api.types.pandas_dtype(kind))
    return frame


def _all_match(cells: "pd.Series[str]", pattern: str) -> bool:
    return bool(cells.dropna().str.fullmatch(f"(?:{pattern})").all())
