"""Declared tables as Parquet files."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.tables.computed import Frames, StoredFrames, batches_of
from pipeline.tables.schema import COUNT, MANY_ROWS, Table, pandas_type, to_frame

_ATTRIBUTES = "PANDAS_ATTRS"
"""pandas shows what a file's metadata has under this key as `attrs`."""


def _metadata(notice: str | None) -> dict[str, str]:
    return {_ATTRIBUTES: json.dumps({"notice": notice})} if notice else {}


def write_table(folder: Path, table: Table, frame: pd.DataFrame, notice: str | None = None) -> None:
    """Writes `<table>.parquet` into a folder that is itself still being staged."""
    pq.write_table(
        table.conform(frame).replace_schema_metadata(_metadata(notice)), folder / f"{table.name}.parquet"
    )


def spilled(
    table: Table, parts: Iterable[pd.DataFrame], scratch: Callable[[], Path], notice: str | None
) -> pd.DataFrame | Path:
    """The one part, or a file in which several have been written one after the other, for `Stored`."""
    parts = iter(parts)
    begun = list(islice(parts, 2))
    if len(begun) == 1:
        return begun[0]
    path, schema = scratch() / f"{table.name}.parquet", table.schema.with_metadata(_metadata(notice))
    with pq.ParquetWriter(path, schema) as writer:
        while (frame := begun.pop(0) if begun else next(parts, None)) is not None:
            writer.write_table(table.conform(frame))
    return path


def read_table(folder: Path, name: str) -> pd.DataFrame:
    return _read(folder / f"{name}.parquet", None)


def _read(path: Path, columns: list[str] | None) -> pd.DataFrame:
    with pq.ParquetFile(path) as file:
        return to_frame(file.read(columns, use_threads=file.metadata.num_rows > MANY_ROWS))


class Stored(StoredFrames):
    """Tables that are each in memory or in a Parquet file. A file is read only as far as it is asked for."""

    def __init__(self, tables: Mapping[str, pd.DataFrame | Path]) -> None:
        self.places, self._whole = tables, dict[str, pd.DataFrame]()

    @classmethod
    def of_folder(cls, folder: Path, names: Iterable[str]) -> "Stored":
        return cls({name: folder / f"{name}.parquet" for name in names})

    def __getitem__(self, name: str) -> pd.DataFrame:
        place = self.places[name]
        if name not in self._whole:
            self._whole[name] = _read(place, None) if isinstance(place, Path) else place
        return self._whole[name]

    def __contains__(self, name: object) -> bool:
        return name in self.places

    def __iter__(self) -> Iterator[str]:
        return iter(self.places)

    def __len__(self) -> int:
        return len(self.places)

    def names(self, table: str) -> list[str]:
        place = self.places[table]
        return list(pq.read_schema(place).names if isinstance(place, Path) else place.columns)

    def rows(self, table: str) -> int:
        place = self.places[table]
        return int(pq.read_metadata(place).num_rows) if isinstance(place, Path) else len(place)

    def read(self, table: str, columns: list[str]) -> pd.DataFrame:
        place = self.places[table]
        return _read(place, columns) if isinstance(place, Path) else place[columns]

    def batches(self, table: str, columns: list[str] | None) -> Iterator[pa.Table]:
        place = self.places[table]
        if not isinstance(place, Path):
            yield from batches_of({table: place}, table, columns)
            return
        with pq.ParquetFile(place) as file:
            for group in range(file.num_row_groups):
                yield file.read_row_group(group, columns, use_threads=file.metadata.num_rows > MANY_ROWS)


def store(folder: Path, table: Table, tables: Frames, notice: str | None) -> None:
    """As `write_table`. A table that was spilled is moved."""
    if isinstance(tables, Stored) and isinstance(place := tables.places[table.name], Path):
        place.rename(folder / place.name)
    else:
        write_table(folder, table, tables[table.name], notice)


def read_for_users(path: Path) -> pd.DataFrame:
    """With pandas types that do not depend on whether a value is null: a count stays whole, and a flag a flag."""
    table = pq.read_table(path)
    frame: pd.DataFrame = table.to_pandas(
        types_mapper=lambda kind: pd.Int64Dtype() if kind == COUNT else pandas_type(kind),
        date_as_object=False,
    )
    frame.attrs = json.loads((table.schema.metadata or {}).get(_ATTRIBUTES.encode(), "{}"))
    return frame
