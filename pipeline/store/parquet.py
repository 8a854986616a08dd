"""Declared tables as Parquet files."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pyarrow.parquet as pq

from pipeline.tables.collection import Place, Tables
from pipeline.tables.database import Database, quoted
from pipeline.tables.schema import COUNT, Table, pandas_type

_ATTRIBUTES = "PANDAS_ATTRS"
"""pandas shows what a file's metadata has under this key as `attrs`."""


def _metadata(notice: str | None) -> dict[str, str]:
    return {_ATTRIBUTES: json.dumps({"notice": notice})} if notice else {}


def write_table(folder: Path, table: Table, frame: pd.DataFrame, notice: str | None = None) -> None:
    """Writes `<table>.parquet` into a folder that is itself still being staged."""
    pq.write_table(
        table.conform(frame).replace_schema_metadata(_metadata(notice)), folder / f"{table.name}.parquet"
    )


class Writer(NamedTuple):
    path: Path
    file: pq.ParquetWriter

    def add(self, db: Database, sql: str) -> None:
        """The rows of a query that has the table's columns, in their order."""
        schema = self.file.schema
        for rows in db.batches(f"SELECT {', '.join(map(quoted, schema.names))} FROM ({sql})"):
            self.file.write_table(rows.cast(schema))


@contextmanager
def writing(folder: Path, table: Table, notice: str | None) -> Iterator[Writer]:
    path = folder / f"{table.name}.parquet"
    schema, repeated = (
        table.schema.with_metadata(_metadata(notice)),
        [name for name in table.names if name != "resource_id"],
    )
    with pq.ParquetWriter(
        path, schema, use_dictionary=repeated, write_statistics=["patient_id", "name"]
    ) as file:
        yield Writer(path, file)


def read_table(folder: Path, name: str) -> pd.DataFrame:
    return Tables.of_folder(folder, [name])[name]


def store(folder: Path, table: Table, rows: Place, notice: str | None) -> None:
    """As `write_table`. A table that is in a file already is moved."""
    if isinstance(rows, Path):
        rows.rename(folder / rows.name)
    else:
        write_table(folder, table, rows, notice)


def read_for_users(path: Path) -> pd.DataFrame:
    """With pandas types that do not depend on whether a value is null: a count stays whole, and a flag a flag."""
    table = pq.read_table(path)
    frame: pd.DataFrame = table.to_pandas(
        types_mapper=lambda kind: pd.Int64Dtype() if kind == COUNT else pandas_type(kind),
        date_as_object=False,
    )
    frame.attrs = json.loads((table.schema.metadata or {}).get(_ATTRIBUTES.encode(), "{}"))
    return frame
