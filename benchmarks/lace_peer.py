"""The samples of LACE through FHIR-PYrate and pandas. It knows only the forms in the generated hospital.

It is tuned as far as FHIR-PYrate allows: each resource is fetched once, with only the elements that are read, in long
lists of patients and by as many processes as we have threads. No FHIRPath is evaluated.
"""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.harness import Work
from benchmarks.server_peers import fetched, pirate_of
from pipeline.study.load import load_study

COLUMNS = [
    "patient_id",
    "encounter_id",
    "stay_days",
    "urgent",
    "emergency_visits",
    "charlson",
    "ended_by",
    "days",
]
PATIENTS_A_SEARCH, QUARTERS = 100, 12
"""These make each search fit on one page. FHIR-PYrate would begin a longer one twice."""
_DAY = pd.Timedelta(days=1)
_PATHS = {
    "Patient": {"id": "id", "born": "birthDate", "died": "deceasedDateTime"},
    "Encounter": {
        "id": "id",
        "subject": "subject.reference",
        "priority": "priority.coding[0].code",
        "start": "period.start",
        "end": "period.end",
        "parent": "partOf.reference",
    },
    "Condition": {
        "subject": "subject.reference",
        "encounter": "encounter.reference",
        "code": "code.coding[0].code",
        "status": "verificationStatus.coding[0].code",
    },
}
_POINTS = [
    {"infarction": 1},
    {"peripheral_vascular": 1},
    {"cerebrovascular": 1},
    {"diabetes": 1, "complicated_diabetes": 2},
    {"heart_failure": 2},
    {"lung_disease": 2},
    {"kidney_disease": 2},
    {"mild_liver_disease": 2, "severe_liver_disease": 4},
    {"cancer": 2, "metastases": 6},
    {"dementia": 3},
    {"connective_tissue": 3},
    {"hiv": 4},
]
"""Of the grades of one disease, only the highest counts."""


def to_samples(url: str, out: Path) -> Work:
    return partial(_samples, pirate_of(url), load_study(str(Path(__file__).with_name("lace.toml"))))


def _samples(pirate: Any, study: Any) -> pd.DataFrame:
    fetch = partial(fetched, pirate, _PATHS)

    def of(type: str, parameter: str, people: pd.Series, **params: str) -> pd.DataFrame:
        ids = people.str.removeprefix("Patient/").unique().tolist()
        lists = [",".join(ids[at : at + PATIENTS_A_SEARCH]) for at in range(0, len(ids), PATIENTS_A_SEARCH)]
        return fetch(type, pd.DataFrame({"list": lists}), {parameter: "list"}, **params)

    days = pd.date_range("2021-12-31", "2025-01-02", periods=QUARTERS + 1).strftime("%F")
    quarters = pd.DataFrame({"first": days[:-1], "next": days[1:]})
    stays = fetch("Encounter", quarters, {"date": [("ge", "first"), ("lt", "next")]}, **{"class": "IMP"})
    stays = _with_times(stays[stays["parent"].isna()].drop_duplicates("id"), "start", "end")
    patients = _with_times(of("Patient", "%5Fid", stays["subject"]), "died")
    visits = _with_times(of("Encounter", "patient", stays["subject"], **{"class": "EMER"}), "start", "end")
    records = of("Condition", "patient", stays["subject"]).query("status == 'confirmed'")

    stays = stays.join(patients.set_index("Patient/" + patients["id"])[["born", "died"]], on="subject")
    stays = stays.set_index("Encounter/" + stays["id"]).rename_axis(None).sort_values("start")
    stays = _followed(stays, data_end=stays["start"].max())
    is_adult = pd.to_datetime(stays["born"]) + pd.DateOffset(years=18) <= _local(stays["end"], study)
    kept = stays[is_adult & (stays["days"] > 0) & stays.index.isin(records["encounter"])]
    samples = kept.assign(
        patient_id=kept["subject"].str.removeprefix("Patient/"),
        encounter_id=kept["id"],
        stay_days=(kept["end"] - kept["start"]) / _DAY,
        urgent=kept["priority"] == "EM",
        emergency_visits=_visits(kept, visits),
        charlson=_charlson(kept, records.join(stays["start"], on="encounter"), study),
    )
    return samples[COLUMNS].sort_values("encounter_id", ignore_index=True)


def _with_times(frame: pd.DataFrame, *names: str) -> pd.DataFrame:
    return frame.assign(**{name: pd.to_datetime(frame[name], utc=True) for name in names})


def _local(times: pd.Series, study: Any) -> pd.Series:
    return times.dt.tz_convert(study.mapping.time_zone).dt.tz_localize(None)


def _followed(stays: pd.DataFrame, data_end: pd.Timestamp) -> pd.DataFrame:
    """The stays are in the order of time. Of two ends at one instant, the first column's counts."""
    following = stays.groupby("subject")[["start", "priority"]].shift(-1)
    ends = [
        ("event", stays["died"]),
        ("event", following["start"].where(following["priority"] == "EM")),
        ("horizon", stays["end"] + 30 * _DAY),
        ("censored", following["start"]),
        ("censored", data_end),
    ]
    days = np.column_stack([(at - stays["end"]) / _DAY for _, at in ends])
    kinds = np.array([kind for kind, _ in ends])
    return stays.assign(ended_by=kinds[np.nanargmin(days, axis=1)], days=np.nanmin(days, axis=1))


def _visits(stays: pd.DataFrame, visits: pd.DataFrame) -> pd.Series:
    pairs = (
        stays[["subject", "start"]]
        .reset_index(names="stay")
        .merge(visits, on="subject", suffixes=("", "_visit"))
    )
    before = (pairs["start"] - pairs["start_visit"]) / _DAY
    return (
        pairs.loc[before.between(1, 183, "right"), "stay"].value_counts().reindex(stays.index, fill_value=0)
    )


def _charlson(stays: pd.DataFrame, records: pd.DataFrame, study: Any) -> pd.Series:
    events = study.definition.events
    points = pd.DataFrame(
        [
            (code, disease, weight)
            for code in records["code"].unique()
            for disease, grades in enumerate(_POINTS)
            for name, weight in grades.items()
            if code.startswith(tuple(events[name].icd10))
        ],
        columns=["code", "disease", "points"],
    )
    pairs = stays[["subject", "end"]].reset_index(names="stay").merge(records.merge(points), on="subject")
    highest = pairs[pairs["start"] <= pairs["end"]].groupby(["stay", "disease"])["points"].max()
    return highest.groupby("stay").sum().reindex(stays.index, fill_value=0)
