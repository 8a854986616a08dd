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
from pipeline.study.task import probability_name
from pipeline.tables.spreadsheet import Sheet, read_sheet


def open_scores(spec: ModelSpec, path: Path, sha256: str, zone: tzinfo) -> Model:
    names = list(spec.join_on)
    sheet = read_sheet(path, [*names, *map(probability_name, spec.classes)])
    scores = np.vstack([read_probabilities(sheet, spec.classes), np.full(len(spec.classes), np.nan)])
    for name in names:
        sheet.header(name)

    @cache
    def keys(types: tuple[Any, ...]) -> pd.DataFrame:
        """The file's keys, read as the types of value that the study's are."""
        read = pd.DataFrame(
            {name: _key(sheet, name, type, zone) for name, type in zip(names, types, strict=True)}
        )
        both, nobody = " and ".join(names), read.isna().any(axis=1)
        sheet.refuse(both, nobody, "a score belongs to nobody. Fill it in, or remove the row")
        sheet.refuse(both, read.duplicated(), "a second score for the same row. Keep one")
        return read

    def places(frame: pd.DataFrame) -> NDArray[np.intp]:
        """For each row of the frame, that of the file, or -1."""
        wanted, given = frame[names], keys(tuple(frame[names].dtypes))
        time = next((name for name in names if is_datetime64_any_dtype(frame[name])), None)
        if time is None:
            return pd.MultiIndex.from_frame(given).get_indexer(pd.MultiIndex.from_frame(wanted))
        # Scores come at their own times, so each row takes the last one up to its time, and never a later one.
        left, right = (rows.assign(_row=np.arange(len(rows))).sort_values(time) for rows in (wanted, given))
        others, lasts = [name for name in names if name != time], pd.Timedelta(hours=spec.score_lasts_hours)
        joined = pd.merge_asof(left, right.astype(left.dtypes), on=time, by=others, tolerance=lasts)
        return joined.sort_values("_row_x")["_row_y"].fillna(-1).to_numpy(np.intp)

    def unmatched(frame: pd.DataFrame) -> int:
        return len(sheet.frame) - (int(np.count_nonzero(np.unique(places(frame)) >= 0)) if len(frame) else 0)

    return Model(spec, sha256, lambda frame: scores[places(frame)], unmatched)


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


def _key(sheet: Sheet, name: str, type: Any, zone: tzinfo) -> "pd.Series[Any]":
    if is_datetime64_any_dtype(type):
        return sheet.instants(name, zone)
    return sheet.numbers(name) if is_numeric_dtype(type) else sheet.ids(name)
