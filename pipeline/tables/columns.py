"""Look-ups and sorts of text columns, done by Arrow. A position of -1 stands for no row."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.tables.schema import TEXT, TEXTS, as_array, to_arrow, to_frame
from pipeline.tables.times import Flags, Integers


def positions_in(
    names: "pd.Series[str] | pd.Index[str] | pa.Array", values: "pd.Series[str] | pa.Array"
) -> Integers:
    """Where each value first stands among the names. A null stands nowhere."""
    found = pc.index_in(as_array(values, TEXT), as_array(names, TEXT), skip_nulls=True)
    return np.asarray(found.fill_null(-1).to_numpy(), np.int64)


def is_among(names: "pd.Series[str] | pa.Array", values: "pd.Series[str] | pa.Array") -> Flags:
    """As `isin`, which goes through Python for each of the names."""
    return positions_in(names, values) >= 0


def taken(column: "pd.Series[Any]", rows: Integers) -> Any:
    return column.array.take(rows, allow_fill=True)


def flattened(lists: "pd.Series[Any]") -> tuple[Integers, pa.Array]:
    """Every text of every list, beside the position of its list."""
    array = as_array(lists, TEXTS)
    return np.asarray(array.value_parent_indices(), np.int64), array.flatten()


def gathered(texts: "pd.Series[str]", owners: Integers, count: int) -> Any:
    """A list for each of `count` owners, in the order in which the texts come."""
    order = np.argsort(owners, kind="stable")
    offsets = np.searchsorted(owners[order], np.arange(count + 1)).astype(np.int32)
    return pd.arrays.ArrowExtensionArray(pa.ListArray.from_arrays(offsets, as_array(texts, TEXT).take(order)))


def paired(first: "pd.Series[str] | pa.Array", second: "pd.Series[str] | pa.Array") -> pa.Array:
    """Two columns as one key, which is null where either is."""
    return pc.binary_join_element_wise(as_array(first, TEXT), as_array(second, TEXT), "\0")


def ranks(texts: "pd.Series[str]") -> Integers:
    """Numbers that sort as the texts do, with nulls last."""
    encoded = as_array(texts, TEXT).dictionary_encode(null_encoding="encode")
    return np.asarray(pc.rank(encoded.dictionary).take(encoded.indices), np.int64)


def in_order(frame: pd.DataFrame, groups: Sequence[str], within: Sequence[str]) -> pd.DataFrame:
    """Sorted stably, with nulls last. `groups` are text columns whose values repeat, and so are ranked first."""
    keys = {name: ranks(frame[name]) for name in groups}
    keys |= {name: pa.array(frame[name], from_pandas=True) for name in within}
    order = pc.sort_indices(pa.table(keys), [(name, "ascending") for name in keys]) if len(frame) else []
    return frame.take(np.asarray(order, np.int64)).reset_index(drop=True)


def tally(frame: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    """The distinct rows of these columns, each with its `count`. Tallies of parts can be joined end to end."""
    found = to_arrow(frame[columns]).group_by(columns, use_threads=False).aggregate([([], "count_all")])
    return to_frame(found.rename_columns({"count_all": "count"}))


def hashes(rows: pd.DataFrame, columns: Sequence[str]) -> "pd.Series[int]":
    """Of each row. Each distinct text is hashed once."""
    own = rows[list(columns)].astype({name: "category" for name in columns if rows[name].dtype == "str"})
    return pd.util.hash_pandas_object(own, index=False).astype("int64")
