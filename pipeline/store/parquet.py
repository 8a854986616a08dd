"""Declared tables as Parquet files."""

import json
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq

from pipeline.tables.schema import COUNT, FLAG, MANY_ROWS, TEXTS, Table, to_frame

_ATTRIBUTES = "PANDAS_ATTRS"
"""pandas shows what a file's metadata has under this key as `attrs`."""


def write_table(folder: Path, table: Table, frame: pd.DataFrame, notice: str | None = None) -> None:
    """Writes `<table>.parquet` into a folder that is itself still being staged."""
    metadata = {_ATTRIBUTES: json.dumps({"notice": notice})} if notice else None
    pq.write_table(table.conform(frame).replace_schema_metadata(metadata), folder / f"{table.name}.parquet")


def read_table(folder: Path, name: str, columns: Sequence[str] | None = None) -> pd.DataFrame:
    with pq.ParquetFile(folder / f"{name}.parquet") as file:
        return to_frame(file.read(columns, use_threads=file.metadata.num_rows > MANY_ROWS))


def column_names(folder: Path, name: str) -> list[str]:
    return list(pq.read_schema(folder / f"{name}.parquet").names)


def read_for_users(path: Path) -> pd.DataFrame:
    """With pandas types that do not depend on whether a value is null: a count stays whole, and a flag a flag."""
    types = {COUNT: pd.Int64Dtype(), FLAG: pd.BooleanDtype(), TEXTS: pd.ArrowDtype(TEXTS)}
    table = pq.read_table(path)
    frame: pd.DataFrame = table.to_pandas(
        types_mapper=lambda kind: types.get(TEXTS if kind == TEXTS else kind), date_as_object=False
    )
    frame.attrs = json.loads((table.schema.metadata or {}).get(_ATTRIBUTES.encode(), "{}"))
    return frame
