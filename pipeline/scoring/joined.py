"""A file of scores that were computed elsewhere, joined to the study's rows."""

from collections.abc import Mapping
from datetime import tzinfo
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import is_datetime64_any_dtype, is_numeric_dtype

from pipeline.scoring.model import Matrix, Model
from pipeline.study.model import ModelSpec
from pipeline.tables.cohort import probability_name
from pipeline.tables.spreadsheet import Sheet, read_sheet


def open_scores(spec: ModelSpec, path: Path, sha256: str, zone: tzinfo) -> Model:
    sheet = read_sheet(path, [*spec.join_on, *map(probability_name, spec.classes)])
    scores = np.vstack([read_probabilities(sheet, spec.classes), np.full(len(spec.classes), np.nan)])
    for name in spec.join_on:
        sheet.header(name)

    @cache
    def keys(kinds: tuple[str, ...]) -> pd.MultiIndex:
        """The file's keys, read as the kinds of value that the study's are."""
        read = zip(spec.join_on, kinds, strict=True)
        read_keys = pd.DataFrame({name: _key(sheet, name, kind, zone) for name, kind in read})
        names = " and ".join(spec.join_on)
        sheet.refuse(
            names, read_keys.isna().any(axis=1), "a score belongs to nobody. Fill it in, or remove the row"
        )
        sheet.refuse(names, read_keys.duplicated(), "a second score for the same row. Keep one")
        return pd.MultiIndex.from_frame(read_keys)

    def places(frame: pd.DataFrame) -> NDArray[np.intp]:
        wanted = frame[list(spec.join_on)]
        kinds = tuple(_kind(wanted[name]) for name in spec.join_on)
        if "instant" in kinds:
            return _latest(
                keys(kinds).to_frame(index=False), wanted, spec.join_on[kinds.index("instant")], spec
            )
        return keys(kinds).get_indexer(pd.MultiIndex.from_frame(wanted))

    def unmatched(frame: pd.DataFrame) -> int:
        return len(sheet.frame) - (int(np.count_nonzero(np.unique(places(frame)) >= 0)) if len(frame) else 0)

    return Model(spec, sha256, lambda frame: scores[places(frame)], unmatched)


def _latest(given: pd.DataFrame, wanted: pd.DataFrame, time: str, spec: ModelSpec) -> NDArray[np.intp]:
    """Scores come at their own times, so each row takes the last one up to its time, and never a later one."""
    left, right = (rows.assign(_row=np.arange(len(rows))).sort_values(time) for rows in (wanted, given))
    others = [name for name in spec.join_on if name != time]
    lasts = pd.Timedelta(hours=spec.score_lasts_hours)
    joined = pd.merge_asof(left, right.astype(left.dtypes), on=time, by=others, tolerance=lasts)
    return joined.sort_values("_row_x")["_row_y"].fillna(-1).to_numpy(np.intp)


def read_probabilities(
    sheet: Sheet, classes: tuple[str, ...], headers: Mapping[str, str] | None = None
) -> Matrix:
    """The `p_<class>` columns, or those that `headers` puts in their place. Of two classes, one is enough."""
    names = [(headers or {}).get(name, name) for name in map(probability_name, classes)]
    present = [name for name in names if sheet.find(name)]
    if len(names) == 2 and len(present) == 1:
        given = _probability(sheet, present[0])
        return np.column_stack([given if name in present else 1 - given for name in names])
    return np.column_stack([_probability(sheet, name) for name in names])


def _probability(sheet: Sheet, name: str) -> Matrix:
    values = sheet.numbers(name)
    problem = "not a probability. Give values from 0 to 1, not percentages or points, and remove totals"
    sheet.refuse(name, (values < 0) | (values > 1), problem)
    return np.asarray(values, dtype=np.float64)


def _kind(column: "pd.Series[str]") -> str:
    return "instant" if is_datetime64_any_dtype(column) else "number" if is_numeric_dtype(column) else "text"


def _key(sheet: Sheet, name: str, kind: str, zone: tzinfo) -> "pd.Series[Any]":
    if kind == "instant":
        return sheet.instants(name, zone)
    return sheet.numbers(name) if kind == "number" else sheet.text(name)
