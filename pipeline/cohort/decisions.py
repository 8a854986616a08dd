"""The verdict on each candidate, as each criterion leaves it, and the flow chart that follows."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from pipeline.cohort.periods import Timeline
from pipeline.study.base import Study
from pipeline.tables.cohort import ATTRITION
from pipeline.tables.columns import positions_in
from pipeline.tables.times import ticks

KEY = ["patient_id", "at"]


def remaining(decisions: pd.DataFrame) -> pd.DataFrame:
    return decisions[decisions["excluded_at"].isna()]


def exclude(decisions: pd.DataFrame, criterion: str, reasons: "pd.Series[str]") -> pd.DataFrame:
    """`reasons` is null, or lacks the row, for a candidate that passes. An earlier exclusion stands."""
    reasons = reasons.astype("str").reindex(decisions.index).where(decisions["excluded_at"].isna())
    excluded_at = decisions["excluded_at"].mask(reasons.notna(), criterion)
    return decisions.assign(excluded_at=excluded_at, reason=decisions["reason"].fillna(reasons))


def because(reason: str, applies: "pd.Series[bool]") -> "pd.Series[str]":
    """Reasons, for `exclude`."""
    return first_of({reason: applies})


def first_of(reasons: Mapping[str, "pd.Series[bool]"]) -> "pd.Series[str]":
    """For each candidate, the first reason that applies."""
    flags = [each.to_numpy(bool, na_value=False) for each in reasons.values()]
    found = pd.array(list(reasons), "str").take(np.select(flags, range(len(flags)), -1), allow_fill=True)
    return pd.Series(found, next(iter(reasons.values())).index)


def with_inputs(decisions: pd.DataFrame, inputs: pd.DataFrame) -> pd.DataFrame:
    """The moments that remain, on their own index. `inputs` has a row for each of them."""
    moments = remaining(decisions)
    patients, ids = pd.factorize(inputs["patient_id"])
    known = Timeline(patients, ticks(inputs["at"]))
    rows = known.order[known.position(positions_in(ids, moments["patient_id"]), ticks(moments["at"]))]
    assert (ticks(inputs["at"])[rows] == ticks(moments["at"])).all()
    return pd.concat([moments, inputs.drop(columns=KEY).take(rows).set_axis(moments.index)], axis="columns")


def attrition(decisions: pd.DataFrame, study: Study) -> pd.DataFrame:
    """Target and differential diagnoses each have a flow of their own."""
    groups = {
        group: decisions[decisions["group"] == group]
        for group in ("target", "differential")
        if study.labels(group)
    } or {"stays" if study.cohort.candidate == "stay" else "samples": decisions}
    flows = [[row | {"group": group} for row in _flow(own, study)] for group, own in groups.items()]
    return ATTRITION.frame(row for rows in zip(*flows, strict=True) for row in rows)


def _flow(left: pd.DataFrame, study: Study) -> Iterator[dict[str, object]]:
    """Until a patient has an index stay, all their stays with a record are counted."""
    left = left.filter(["patient_id", "encounter_id", "excluded_at", "encounters", "inpatient_encounters"])
    stays_before = {"candidate": "encounters", "left_out": "encounters", "inpatient": "inpatient_encounters"}
    for step in ("candidate", *study.cohort.criteria):
        before, left = len(left), left[left["excluded_at"] != step]
        counted = stays_before.get(step)
        yield {
            "step": step,
            "remaining": len(left),
            "excluded": before - len(left),
            "encounters": int(left[counted].sum()) if counted in left else left["encounter_id"].nunique(),
            "patients": left["patient_id"].nunique(),
        }
