"""Which laboratory results an early-warning study reads, and from when each was known."""

from datetime import datetime, timedelta

import numpy as np
import pandas as pd

from pipeline.cohort.kdigo import BASELINE_HOURS, RISE_HOURS
from pipeline.cohort.periods import duration, rows_during
from pipeline.cohort.results import Verdict, judge, status_rank
from pipeline.study.dates import parse_moment
from pipeline.study.early_warning import EarlyWarningStudy
from pipeline.tables.columns import hashes
from pipeline.tables.times import ticks

READ = [
    "patient_id",
    "analyte",
    "observation_id",
    "component",
    "status",
    "taken",
    "taken_at",
    "issued_at",
    "value",
    "is_usable",
]
"""The columns of the results that events and features are made from."""
_BARE_DATE = len("2024-01-31")
SAME_RESULT = ["patient_id", "analyte", "taken_at", "value"]


def _hours_before(study: EarlyWarningStudy) -> float:
    """An injury shortly before admission is one on admission, and has a baseline of its own."""
    staging = RISE_HOURS + BASELINE_HOURS if study.definition.outcome.type == "kdigo" else 0
    return max(study.definition.lookback_hours, staging)


def search_windows(stays: pd.DataFrame, study: EarlyWarningStudy) -> dict[str, tuple[datetime, datetime]]:
    """For each patient, one window around all their stays."""
    spans = stays.groupby("patient_id").agg(start=("admitted_at", "min"), end=("ended_at", "max"))
    starts = (spans["start"] - timedelta(hours=_hours_before(study))).dt.to_pydatetime()
    return dict(zip(spans.index, zip(starts, spans["end"].dt.to_pydatetime(), strict=True), strict=True))


def considered(labs: pd.DataFrame, stays: pd.DataFrame, study: EarlyWarningStudy) -> pd.DataFrame:
    """The results in or shortly before a stay, and those with no full date, each with its verdict."""
    first = ticks(stays["admitted_at"]) - duration(_hours_before(study))
    wanted = np.array(labs["taken_at"].isna())
    wanted[rows_during(labs, "taken_at", stays, first, ticks(stays["ended_at"]))[1]] = True
    results = judge(labs[wanted].reset_index(drop=True), study)
    return results.assign(verdict=results["verdict"].mask(results["is_usable"], str(Verdict.TAKEN)))


def usable(results: pd.DataFrame, study: EarlyWarningStudy) -> pd.DataFrame:
    """Adds `known_at` and `rank`.

    A result with a bare date may have been taken at any time of that day, so it is not known before its end.
    One that the source holds under two ids counts once.
    """
    results = results.loc[results["is_usable"], READ].reset_index(drop=True)
    zone, days = study.mapping.time_zone, results.loc[results["taken"].str.len() == _BARE_DATE, "taken"]
    ends = days.map({day: parse_moment(day, zone).end(zone) for day in days.unique()})
    taken_by = ends.astype(results["taken_at"].dtype).reindex(results.index).fillna(results["taken_at"])
    known_at = taken_by.mask(results["issued_at"] > taken_by, results["issued_at"])
    results = results.assign(taken_by=taken_by, known_at=known_at, rank=status_rank(results))
    is_repeated = hashes(results, SAME_RESULT).duplicated(keep=False)
    repeated = results[is_repeated].sort_values("known_at", kind="stable").duplicated(SAME_RESULT)
    return results.drop(repeated.index[repeated]).reset_index(drop=True) if len(repeated) else results


def latest_values(stays: pd.DataFrame, results: pd.DataFrame, study: EarlyWarningStudy) -> pd.DataFrame:
    """`admitted_at`, and for each analyte a usable value that was taken during the stay, if there is one."""
    stay, row = rows_during(results, "taken_at", stays, ticks(stays["admitted_at"]), ticks(stays["ended_at"]))
    found = (
        results[["analyte", "value"]].take(row).assign(stay=stay).groupby(["stay", "analyte"])["value"].last()
    )
    values = found.unstack().reindex(index=range(len(stays)), columns=list(study.analytes))
    return values.set_axis(stays.index).assign(admitted_at=stays["admitted_at"])
