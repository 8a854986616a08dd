"""What the report reads of the monitoring tables."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from pipeline.analyses.base import Digest, stored_rows
from pipeline.analyses.samples import Row
from pipeline.metrics.curves import joined_bins
from pipeline.metrics.shares import share
from pipeline.report.disclosure import Level
from pipeline.study.base import Study
from pipeline.tables import monitoring as declared
from pipeline.tables.collection import Tables
from pipeline.tables.results import Figure

_OF_ALARMS = (
    *("key", "kind", "subject", "change", "changed_on", "raised_on", "is_worse", "is_acknowledged"),
    *("factor", "factor_changed_on"),
)


def digests(study: Study) -> dict[str, Digest]:
    return {
        declared.DRIFT.name: partial(_alarms, study),
        declared.DRIFT_STREAMS.name: partial(stored_rows, declared.DRIFT_STREAMS),
        declared.INPUTS_BY_PERIOD.name: _medians,
        declared.SCORE_TREND.name: partial(_course, study),
        declared.PERIOD_TESTS.name: _tests,
        declared.SCORE_FACTORS.name: _terms,
    }


def _alarms(study: Study, tables: Tables) -> Iterator[Row]:
    for row in stored_rows(declared.DRIFT, tables):
        level, patients = row["level"], int(row["factor_patients"] or 0)
        before, after = (
            Figure(row[side], n=row[f"n_{side}"], count=_whole(row[f"minority_{side}"]))
            if level is None
            else share(round(row[side] * row[f"n_{side}"]), row[f"n_{side}"])
            for side in ("before", "after")
        )
        if level is not None and row["kind"] != "missingness":
            is_private = row["kind"] == "input" and study.names_people(row["subject"])
            size = after.count or 0
            level = Level(row["subject"], level, size, int(row.get("level_patients") or size), is_private)
        cause = row["factor_level"] and Level(
            row["factor"], row["factor_level"], patients, patients, row["names_people"]
        )
        own = {"before": before, "after": after, "level": level, "factor_level": cause}
        own["names_people"] = bool(row["names_people"])
        own["metric"] = "auroc" if row["kind"] == "discrimination" else ""  # the boundary rounds by it
        yield {key: row[key] for key in _OF_ALARMS} | own


def _whole(count: float | None) -> int | None:
    """A column of counts with a null in it is read as floats."""
    return None if count is None else int(count)


def _medians(tables: Tables) -> Iterator[Row]:
    for row in stored_rows(declared.INPUTS_BY_PERIOD, tables):
        yield {"input": row["input"], "middle": row["middle"], "figure": Figure(row["median"], n=row["n"])}


def _course(study: Study, tables: Tables) -> Iterator[Row]:
    """The moving average once a bin: from one patient's average to the next, it would give their scores away.

    A bin is at least a month or, in data of under a year, a quarter of one.
    """
    trend = tables[declared.SCORE_TREND.name]
    if trend.empty:
        return
    days = trend["day"].to_numpy("datetime64[D]")
    month = days.astype("datetime64[M]")
    within = ((days - month).astype(int) // 8 + 1) / 4 if np.ptp(month).astype(int) < 12 else 1
    ends, counts = np.unique(1970 + (month.astype(int) + within) / 12, return_counts=True)
    reached, averages = counts.cumsum(), trend["ewma"].to_numpy()
    for each in joined_bins(study.analysis.min_count, counts.tolist()):
        figure = Figure(float(averages[reached[each.stop - 1] - 1]), n=int(counts[each].sum()))
        yield {"measure": trend["measure"].iloc[0], "end": float(ends[each.stop - 1]), "figure": figure}


def _tests(tables: Tables) -> Iterator[Row]:
    for row in stored_rows(declared.PERIOD_TESTS, tables):
        p = Figure(row["p_holm"], n=min(row["n"], row["n_against"]))
        yield {"period": row["period"], "against": row["against"], "p": p}


def _terms(tables: Tables) -> Iterator[Row]:
    rows = stored_rows(declared.SCORE_FACTORS, tables)
    for row in rows:
        factor, level, n = row["factor"], row["level"], row["n"]
        is_private = row["names_people"] and level not in (declared.OTHER, declared.NOT_RECORDED)
        patients = int(row.get("patients") or n)
        figure = Figure(row["estimate"], row["lower"], row["upper"], n, reason=row["reason"])
        everyone = sum(each["n"] for each in rows if each["factor"] == factor)
        yield {
            "factor": factor,
            "level": "per unit" if level is None else Level(factor, level, n, patients, is_private),
            "is_private": is_private and level is not None,
            "figure": figure,
            "p": replace(figure, estimate=row["p"], lower=None, upper=None),
            "factor_p": Figure(row["factor_p_holm"], n=everyone),
        }
