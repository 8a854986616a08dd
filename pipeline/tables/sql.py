"""A study's expressions, over tables in memory."""

from collections.abc import Sequence

import pandas as pd

from pipeline.study.expressions import connect
from pipeline.tables.schema import to_arrow, to_frame


def query(sql: str, parameters: Sequence[object] = (), **tables: pd.DataFrame) -> pd.DataFrame:
    with connect() as database:
        for name, frame in tables.items():
            database.register(name, to_arrow(frame))
        return to_frame(database.sql(sql, params=list(parameters)).to_arrow_table())


def tidied(number: str) -> str:
    """As SQL: to 12 significant digits, so that 1.4 - 1.1 reaches 0.3. What is not finite is null."""
    digits = f"11 - floor(log10(abs({number})))::INT"
    return f"CASE WHEN {number} = 0 THEN 0 WHEN isfinite({number}) THEN round({number}, {digits}) END"
