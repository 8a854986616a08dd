"""Declared tables as Parquet files."""

import json
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq

from pipeline.tables.collection import Place, Tables
from pipeline.tables.database import Database, quoted
from pipeline.tables.schema import COUNT, INSTANT, Table, pandas_type

_BATCHES_AHEAD = 8
"""Enough for a batch of patients, so that their rows are written while the next batch is worked out."""
_ATTRIBUTES = "PANDAS_ATTRS"
"""pandas shows what a file's metadata has under this key as `attrs`."""


def _metadata(notice: str | None) -> dict[str, str]:
    return {_ATTRIBUTES: json.dumps({"notice": notice})} if notice else {}


def write_table(folder: Path, table: Table, rows: Place, notice: str | None = None) -> Path:
    """Writes `<table>.parquet` into a folder that is itself still being staged. A table in a file is moved there."""
    path = folder / f"{table.name}.parquet"
    if isinstance(rows, Path):
        return rows.rename(path)
    pq.write_table(table.conform(rows).replace_schema_metadata(_metadata(notice)), path)
    return path


class Writer:
    """It writes in a thread of its own, while the database works out the next rows."""

    def __init__(self, path: Path, file: pq.ParquetWriter, thread: ThreadPoolExecutor) -> None:
        self.path, self._file, self._thread = path, file, thread
        self._under_way = deque[Future[None]]()

    def add(self, db: Database, sql: str) -> None:
        """The rows of a query that has the table's columns, in their order."""
        schema = self._file.schema
        for rows in db.batches(f"SELECT {', '.join(map(quoted, schema.names))} FROM ({sql})"):
            self._under_way.append(self._thread.submit(self._file.write_table, rows.cast(schema)))
            self.wait(_BATCHES_AHEAD)

    def wait(self, until_left: int = 0) -> None:
        while len(self._under_way) > until_left:
            self._under_way.popleft().result()


@contextmanager
def writing(folder: Path, table: Table, notice: str | None) -> Iterator[Writer]:
    path, schema = folder / f"{table.name}.parquet", table.schema.with_metadata(_metadata(notice))
    repeated = [
        column.name for column in table.columns if column.name != "resource_id" and column.type != INSTANT
    ]
    with (
        pq.ParquetWriter(
            path, schema, use_dictionary=repeated, write_statistics=["patient_id", "name"]
        ) as file,
        ThreadPoolExecutor(1) as thread,
    ):
        yield (writer := Writer(path, file, thread))
        writer.wait()


def read_table(folder: Path, name: str) -> pd.DataFrame:
    return Tables.of_folder(folder, [name])[name]


def read_for_users(path: Path) -> pd.DataFrame:
    """With pandas types that do not depend on whether a value is null: a count stays whole, and a flag a flag."""
    table = pq.read_table(path)
    frame: pd.DataFrame = table.to_pandas(
        types_mapper=lambda kind: pd.Int64Dtype() if kind == COUNT else pandas_type(kind),
        date_as_object=False,
    )
    frame.attrs = json.loads((table.schema.metadata or {}).get(_ATTRIBUTES.encode(), "{}"))
    return frame
