"""A study's expressions, over tables in memory."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from pipeline.study.expressions import connect
from pipeline.tables.schema import to_arrow, to_frame


def query(sql: str, parameters: Sequence[object] = (), **tables: pd.DataFrame) -> pd.DataFrame:
    with connect() as database:
        for name, frame in tables.items():
            database.register(name, to_arrow(frame))
        return to_frame(database.sql(sql, params=list(parameters)).to_arrow_table())


def tidied(numbers: "pd.Series[float]") -> "pd.Series[float]":
    """To 12 significant digits, so that 1.4 - 1.1 reaches 0.3. What is not finite is null."""
    with np.errstate(all="ignore"):
        scale = 10.0 ** (11 - np.floor(np.log10(numbers.abs())))
        found: pd.Series[float] = ((numbers * scale).round() / scale).fillna(numbers)
    return found.where(np.isfinite(found), numbers).where(np.isfinite(numbers))
