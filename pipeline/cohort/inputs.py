"""Each input of each moment: the events in a window, reduced to one value; or a formula over earlier inputs."""

from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd

from pipeline.cohort.periods import Numbers
from pipeline.cohort.windows import History, Pairs, Selection, Window
from pipeline.study.checking import Types
from pipeline.study.definition import Input
from pipeline.study.expressions import SQL_TYPES, parse
from pipeline.tables.sql import query, tidied
from pipeline.tables.times import Integers

_DTYPES: dict[str, Any] = {"number": float, "count": "Int64", "flag": "boolean", "text": "str"}


def inputs(
    moments: pd.DataFrame, events: pd.DataFrame, wanted: Mapping[str, Input], values: Types, types: Types
) -> pd.DataFrame:
    """The moments with a column for each input. `values` has the type of each event's value, `types` of each input."""
    known, history = moments, History(moments, events, values)
    for _, together in groupby(wanted.items(), key=lambda item: _selection(*item)):
        group = dict(together)
        name, first = next(iter(group.items()))
        found = (
            {name: _by_formula(first.formula, known, SQL_TYPES[types[name]])}
            if first.formula
            else _reduced(group, known, history)
        )
        columns = {name: each.astype(_DTYPES[types[name]]).array for name, each in found.items()}
        known = pd.concat([known, pd.DataFrame(columns, known.index, copy=False)], axis="columns")
    return known


def chosen(moments: pd.DataFrame, events: pd.DataFrame, wanted: Mapping[str, Input]) -> list[int]:
    """The positions among `events` of those that the inputs take, each being a first, last, lowest or highest."""
    history, positions = History(moments, events, {}), list[int]()
    for each in wanted.values():
        own, window = history.of(each.event, ranked=True), history.window(each)
        for pairs in own.pairs(window, each.where, moments):
            if each.take in ("min", "max"):
                numbers = own["value"].to_numpy(float)[pairs.event]
                extreme = _statistics(pairs, numbers)[each.take]
                pairs = pairs.where(numbers == np.repeat(extreme, np.diff(pairs.begins, append=len(numbers))))
            rows = _outermost(pairs, own.standing_last() if each.take == "last" else None)
            positions += own.rows[pairs.event[rows]].tolist()
    return positions


def _selection(name: str, taken: Input) -> object:
    """Inputs that differ only in what they take of the same events share one join."""
    return name if taken.formula else taken.model_dump(exclude={"title", "take"})


def _by_formula(formula: str, known: pd.DataFrame, type: str) -> "pd.Series[Any]":
    expression = parse(formula)
    rows = known[[name for name in known.columns if name.lower() in expression.names]].assign(
        _row=np.arange(len(known))
    )
    found = query(f"SELECT TRY_CAST({expression.sql} AS {type}) AS found FROM rows ORDER BY _row", rows=rows)[
        "found"
    ]
    return tidied(found) if type == "DOUBLE" else found


def _reduced(
    group: Mapping[str, Input], moments: pd.DataFrame, history: History
) -> dict[str, "pd.Series[Any]"]:
    """With no event a count is 0, and anything else null. With no window even a count is null."""
    first, takes = next(iter(group.values())), {str(each.take) for each in group.values()}
    own, window = history.of(first.event, ranked=bool(takes & {"first", "last"})), history.window(first)
    is_text = first.of == "value" and own["value"].dtype.kind != "f"
    standing = own.standing_last() if "last" in takes else None
    found = {
        take: np.where(window.exists, 0.0, np.nan)
        if take in ("count", "days", "any")
        else np.full(len(moments), np.nan, object if is_text else float)
        for take in takes
    }
    latest_only = takes <= {"last", "any"} and first.of == "value" and not own["value"].hasnans
    for pairs in own.pairs(window, first.where, moments, latest_only):
        for take, rows, column in _takes(takes, own, pairs, window, first.of, standing):
            found[take][rows] = column
    return {name: pd.Series(found[str(each.take)]) for name, each in group.items()}


def _takes(
    takes: set[str], own: Selection, pairs: Pairs, window: Window, of: str, standing: Integers | None
) -> Iterator[tuple[str, Integers, Any]]:
    """Each of them, with the moments that have a value and those values."""
    begins = pairs.begins
    for take in takes & {"count", "any"}:
        yield take, pairs.moment[begins], np.diff(begins, append=len(pairs.moment)) if take == "count" else 1
    if "days" in takes:
        is_new = np.diff(pd.factorize(own["day"])[0][pairs.event], prepend=-1) != 0
        is_new[begins] = True
        yield "days", pairs.moment[begins], np.add.reduceat(is_new.astype(int), begins)
    if not (takes := takes - {"count", "any", "days"}):
        return
    values = own.column(of, pairs, window)
    if values.hasnans:
        pairs, values = pairs.where(values.notna().to_numpy()), values.dropna()
        begins = pairs.begins
    for take in takes & {"first", "last"}:
        yield (
            take,
            pairs.moment[begins],
            values.take(_outermost(pairs, standing if take == "last" else None)).to_numpy(),
        )
    if takes := takes - {"first", "last"}:
        statistics = _statistics(pairs, values.to_numpy(float))
        yield from ((take, pairs.moment[begins], statistics[take]) for take in takes)


def _outermost(pairs: Pairs, standing: Integers | None) -> Integers:
    """Of each moment the first pair; or given `Selection.standing_last`, the pair that stands at its latest time."""
    begins = pairs.begins
    if standing is None:
        return begins
    order = standing[pairs.event]
    return np.flatnonzero(
        order == np.repeat(np.maximum.reduceat(order, begins), np.diff(begins, append=len(order)))
    )


def _statistics(pairs: Pairs, values: Numbers) -> dict[str, Numbers]:
    """One sort puts each moment's values side by side in ascending order, where order statistics are look-ups."""
    order, begins = np.argsort(values), pairs.begins
    keys = np.sort(pairs.moment[order] << 32 | np.arange(len(order)))
    values, count = values[order][keys & 0xFFFFFFFF], np.diff(begins, append=len(order))
    mean = np.add.reduceat(values, begins) / count
    squares = np.add.reduceat((values - np.repeat(mean, count)) ** 2, begins)
    return {
        "mean": mean,
        "median": (values[begins + (count - 1) // 2] + values[begins + count // 2]) / 2,
        "sd": np.sqrt(squares / np.where(count > 1, count - 1, np.nan)),
        "min": values[begins],
        "max": values[begins + count - 1],
    }
