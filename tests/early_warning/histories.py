"""FHIR histories whose times are hours from one midnight, and the tables that a study makes of them."""

from datetime import timedelta

import pandas as pd

from pipeline.study.load import parse_study
from pipeline.tasks.settings import Settings
from tests import fhir
from tests.compute import cohort_of, computed

ZERO = pd.Timestamp("2024-03-01T00:00:00Z")
CREATININE = "Creatinine_mg_dL"


def time(hour):
    """Text stays as it is."""
    return hour if hour is None or isinstance(hour, str) else (ZERO + timedelta(hours=hour)).isoformat()


def stay(id, start=0, end=100, of=None, **more):
    return fhir.encounter(id, of or id, time(start), time(end), **more)


def creatinine(of, taken, value, issued=None, unit="mg/dL", id=None, **more):
    return {
        "resourceType": "Observation",
        "id": id or f"{of}-{taken}",
        "status": "final",
        "subject": fhir.ref("Patient", of),
        "code": fhir.concept("2160-0", "http://loinc.org"),
        "effectiveDateTime": time(taken),
        "valueQuantity": {"value": value, "code": unit},
        **({} if issued is None else {"issued": time(issued)}),
        **more,
    }


def history(id, values=None, start=0, end=100, **patient):
    """A patient with one stay, and creatinine by hour."""
    results = [
        creatinine(id, hour, value) for hour, value in ({1: 1.0} if values is None else values).items()
    ]
    return [fhir.patient(id, **patient), stay(id, start, end), *results]


def run(folder, resources, whole=False, **settings):
    """The tables up to the samples, or all of them."""
    study = parse_study({"extends": "acute-kidney-injury", "analysis": {"resamples": 200}, **settings})
    if not (whole or isinstance(resources, str)):
        return cohort_of(study, resources)
    source = resources if isinstance(resources, str) else str(fhir.write(folder / "in", resources))
    return computed(study, Settings(folder / "out", source), whole or ())


def verdicts(tables):
    """For each stay, the outcome of each of its samples, as in "0011"; or with none, the criterion that it failed."""
    marks = (
        tables["samples"]
        .groupby("encounter_id")["outcome"]
        .agg(lambda flags: "".join(map(str, flags.astype(int))))
    )
    decisions = tables["decisions"]
    stays = decisions["encounter_id"].fillna(decisions["patient_id"])
    return decisions.groupby(stays)["excluded_at"].first().to_dict() | marks.to_dict()
