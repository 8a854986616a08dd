"""One row a patient, so that a patient with many samples is described once."""

import numpy as np
import pandas as pd

from pipeline.analyses.samples import Samples
from pipeline.metrics.arrays import Indices

AMONG = "(among)"
"""The column that says in which column of Table 1 a patient stands. Neither this nor those can be a user's name."""
OTHERS, DIFFERENTIALS = "other diagnoses", "differential diagnoses"
WITH, WITHOUT, CENSORED = "with the outcome", "without the outcome", "outcome not known"
_YEAR = pd.Timedelta(days=365.25)


def time_of(frame: pd.DataFrame) -> str | None:
    """The column that dates a row, if there is one."""
    return "at" if "at" in frame and frame["at"].dtype.kind == "M" else None


def patient_numbers(frame: pd.DataFrame) -> Indices:
    """A row that names no patient is a patient of its own."""
    numbers = pd.factorize(frame["patient_id"])[0] if "patient_id" in frame else np.full(len(frame), -1)
    numbers[numbers < 0] = numbers.max(initial=-1) + 1 + np.arange((numbers < 0).sum())
    return numbers


def first_rows(frame: pd.DataFrame, numbers: Indices) -> Indices:
    """The position of each patient's earliest row, in the order of their numbers."""
    order = np.arange(len(frame))
    if (time := time_of(frame)) and numbers.max(initial=-1) + 1 < len(frame):
        order = frame[time].reset_index(drop=True).sort_values(kind="stable").index.to_numpy()
    return order[np.unique(numbers[order], return_index=True)[1]]


def included(samples: Samples) -> pd.DataFrame:
    """The patients who have a scored sample, as they were at the first one."""
    scored, study = samples.scored, samples.study
    numbers = patient_numbers(scored.frame)
    people = scored.frame.iloc[first_rows(scored.frame, numbers)]
    if study.target:
        is_case, is_control = (np.bincount(numbers, each) > 0 for each in (scored.truth, scored.is_control))
        among = pd.Series(
            pd.Index([CENSORED, WITHOUT, WITH])[np.maximum(2 * is_case, is_control)], people.index
        )
    else:
        among = people["diagnosis"].where(people["diagnosis"].isin(study.model.classes), OTHERS)
        among = among.mask(people["diagnosis"].isin(study.differentials), DIFFERENTIALS)
    if "sex" not in people and "patients" in samples.tables:
        people = with_gender(samples, people)
    return people.assign(**{AMONG: among})


def with_gender(samples: Samples, people: pd.DataFrame) -> pd.DataFrame:
    """With `Patient.gender` as their sex, which is all that a run knows of the excluded."""
    return people.assign(sex=_records(samples, people)["administrative_gender"])


def excluded(samples: Samples, people: pd.DataFrame) -> pd.DataFrame:
    """Every other candidate, or patient of a table, as they were at their first row. Opt-outs are not among them."""
    table = samples.origin.table
    if table is None:
        rows = samples.tables["decisions"]
        rows = rows[rows["excluded_at"] != "left_out"]
    else:
        is_used = table.filter(["diagnosis", "ended_by"]).notna().all(axis="columns").to_numpy(copy=True)
        is_used[is_used] = samples.is_scored
        rows = table[~is_used]
    if "patient_id" in rows:
        # `isin` takes ten times as long for a million ids.
        rows = rows[pd.Index(people["patient_id"].dropna()).get_indexer(pd.Index(rows["patient_id"])) < 0]
    rows = rows.iloc[first_rows(rows, patient_numbers(rows))]
    if table is not None:
        return rows
    known = _records(samples, rows)
    age = (rows[str(time_of(rows))] - _births(known["birth_date"])) / _YEAR
    return rows.assign(sex=known["administrative_gender"], age=age.where(age >= 0))


def _records(samples: Samples, rows: pd.DataFrame) -> pd.DataFrame:
    """Of each row's Patient. Nothing is taken from one that cannot be understood."""
    patients = samples.tables["patients"]
    usable = patients.loc[patients["doubt"].isna(), ["patient_id", "administrative_gender", "birth_date"]]
    return usable.set_index("patient_id").reindex(rows["patient_id"]).set_axis(rows.index)


def _births(written: "pd.Series[str]") -> "pd.Series[pd.Timestamp]":
    """A year or a month alone stands for its middle."""
    days = written.astype("str").str[:10]
    days = days.mask(days.str.len() == 4, days + "-07-02").mask(days.str.len() == 7, days + "-15")
    return pd.to_datetime(days, format="%Y-%m-%d", errors="coerce", utc=True)
