"""Some tables by name, each in memory or in a Parquet file. A file is read only as far as it is asked for."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pipeline.tables.schema import MANY_ROWS, to_arrow, to_frame

Place = pd.DataFrame | Path
_COLUMNS_AT_ONCE = 8


class Tables(Mapping[str, pd.DataFrame]):
    """An asset is given one with just what it needs, so that it can depend on nothing that it has not declared."""

    def __init__(
        self, places: Mapping[str, Place] | None = None, facts: Mapping[str, Mapping[str, Any]] | None = None
    ) -> None:
        self.places, self._whole = places or {}, dict[str, pd.DataFrame]()
        self.facts = facts or {}
        """By asset, what those that wrote the tables gave for the manifest."""

    @classmethod
    def of_folder(cls, folder: Path, names: Iterable[str]) -> "Tables":
        return cls({name: folder / f"{name}.parquet" for name in names})

    def __getitem__(self, table: str) -> pd.DataFrame:
        if table not in self._whole:
            place = self.places[table]
            self._whole[table] = _read(place) if isinstance(place, Path) else place
        return self._whole[table]

    def __contains__(self, table: object) -> bool:
        return table in self.places

    def __iter__(self) -> Iterator[str]:
        return iter(self.places)

    def __len__(self) -> int:
        return len(self.places)

    def columns(self, table: str) -> list[str]:
        place = self.places[table]
        return list(pq.read_schema(place).names if isinstance(place, Path) else place.columns)

    def row_count(self, table: str) -> int:
        place = self.places[table]
        return int(pq.read_metadata(place).num_rows) if isinstance(place, Path) else len(place)

    def patient_count(self, table: str) -> int:
        place = self.places[table]
        if not isinstance(place, Path):
            return place["patient_id"].nunique()
        with pq.ParquetFile(place) as file:
            ids = [batch[0].unique() for batch in file.iter_batches(columns=["patient_id"])]
            return len(pa.chunked_array(ids, file.schema_arrow.field("patient_id").type).unique())

    def in_parts(self, table: str, columns: Iterable[str]) -> Iterator[pd.DataFrame]:
        """Those of these columns that a table has, a few at a time. A whole hospital's samples take gigabytes."""
        place, has = self.places[table], set(self.columns(table))
        names = [name for name in dict.fromkeys(columns) if name in has]
        for part in (
            names[start : start + _COLUMNS_AT_ONCE] for start in range(0, len(names), _COLUMNS_AT_ONCE)
        ):
            yield _read(place, part) if isinstance(place, Path) else place[part]

    def select(self, table: str, columns: Iterable[str]) -> pd.DataFrame:
        """Those of these columns that a table has. It must have one."""
        return pd.concat(list(self.in_parts(table, columns)), axis="columns")

    def where(self, table: str, condition: pc.Expression, columns: list[str]) -> pd.DataFrame:
        place = self.places[table]
        if isinstance(place, Path):
            return to_frame(pq.read_table(place, columns=columns, filters=condition, partitioning=None))
        return to_frame(to_arrow(place).filter(condition).select(columns))

    def gathered(self, key: str) -> list[Any]:
        """What the assets have listed under one key of the manifest."""
        return [item for name in sorted(self.facts) for item in self.facts[name].get(key, {}).get(name, ())]


def _read(path: Path, columns: list[str] | None = None) -> pd.DataFrame:
    with pq.ParquetFile(path) as file:
        return to_frame(file.read(columns, use_threads=file.metadata.num_rows > MANY_ROWS))
