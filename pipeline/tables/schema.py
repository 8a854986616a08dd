"""A table's declared shape, which drives its writer, its check and what the UI shows of it."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
import pyarrow as pa

from pipeline.errors import CohortError

TEXT = pa.string()
TEXTS = pa.list_(pa.string())
NUMBER = pa.float64()
COUNT = pa.int64()
FLAG = pa.bool_()
DAY = pa.date32()
INSTANT = pa.timestamp("us", tz="UTC")


@dataclass(frozen=True)
class Column:
    name: str
    type: pa.DataType
    description: str


@dataclass(frozen=True)
class Table:
    name: str
    description: str
    columns: tuple[Column, ...]
    key: tuple[str, ...] = ()
    """No two rows agree in these columns."""
    is_published: bool = True
    """False for a table that only passes from one asset to the next."""

    @property
    def schema(self) -> pa.Schema:
        return pa.schema((column.name, column.type) for column in self.columns)

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    def plus(self, *columns: Column) -> "Table":
        """With further columns, such as those that a study names."""
        wider = replace(self, columns=(*self.columns, *columns))
        for name, count in Counter(wider.names).items():
            if count > 1:
                raise CohortError(
                    f"The table {self.name} would have two columns named {name}. Rename the study's, as in "
                    f"[columns.{name}_local]."
                )
        return wider

    def frame(self, rows: Iterable[Mapping[str, Any]] = ()) -> pd.DataFrame:
        """Rows as a frame with this table's columns and types. A key that a row lacks is null."""
        return to_frame(self.of_rows(rows))

    def of_rows(self, rows: Iterable[Mapping[str, Any]]) -> pa.Table:
        return pa.Table.from_arrays(
            pa.array(list(rows), pa.struct(self.schema)).flatten(), schema=self.schema
        )

    def typed(self, frame: pd.DataFrame) -> pd.DataFrame:
        """The declared columns of a frame, as they are once written and read."""
        return to_frame(self.conform(frame))

    def filled(self, frame: pd.DataFrame) -> pd.DataFrame:
        """The same, with nulls for the columns that the frame lacks."""
        return self.typed(frame.reindex(columns=self.names))

    def conform(self, frame: pd.DataFrame) -> pa.Table:
        """The declared columns of a frame, in their order and types. NaN becomes null."""
        if self.key and frame.duplicated(list(self.key)).any():
            raise AssertionError(f"{self.name} has two rows with the same {', '.join(self.key)}")
        arrays = [
            pa.nulls(len(frame), column.type)
            if frame[column.name].isna().all()
            else pa.array(frame[column.name], column.type, from_pandas=True)
            for column in self.columns
        ]
        return pa.Table.from_arrays(arrays, schema=self.schema).combine_chunks()


MANY_ROWS = 10_000
"""For fewer, threads cost more than they save."""


def pandas_type(kind: pa.DataType) -> pd.api.extensions.ExtensionDtype | None:
    """Flags stay nullable booleans whether or not one is null, so that code sees one type. Lists stay in Arrow."""
    return pd.BooleanDtype() if kind == FLAG else pd.ArrowDtype(TEXTS) if kind == TEXTS else None


def to_frame(table: pa.Table) -> pd.DataFrame:
    frame: pd.DataFrame = table.to_pandas(types_mapper=pandas_type, use_threads=table.num_rows > MANY_ROWS)
    return frame


def to_arrow(frame: pd.DataFrame) -> pa.Table:
    return pa.Table.from_pandas(frame, preserve_index=False, nthreads=1).replace_schema_metadata(None)


def records(frame: pd.DataFrame) -> list[dict[str, Any]]:
    """A frame's rows as plain Python values, with None for every kind of null."""
    rows: list[dict[str, Any]] = to_arrow(frame).to_pylist()
    return rows
