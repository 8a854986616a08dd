"""Histories whose times are hours from one midnight, written as FHIR and put through the engine."""

from datetime import UTC, datetime, timedelta

import pandas as pd

from pipeline.study.load import parse_study
from pipeline.tables.schema import records
from tests import fhir
from tests.compute import cohort_of

ZERO = datetime(2020, 1, 1, tzinfo=UTC)
EVENTS = {
    "lab": {"resource": "Observation", "codes": ["1-1"], "unit": "1"},
    "drug": {"resource": "MedicationAdministration", "codes": ["heparin"]},
    "stroke": {"resource": "Condition", "icd10": ["I63"]},
}


def time(hour):
    return None if hour is None else (ZERO + timedelta(hours=hour)).isoformat()


def study(index=None, inputs=None, criteria=None, outcome=None, events=None, data_end=1008, **more):
    definition = {
        "events": events or EVENTS,
        "index": {"event": "admission", "take": "every"} | (index or {}),
        "inputs": inputs or {},
        "criteria": criteria or {},
        "outcome": {"name": "bad", "events": ["death"], "within": "48h", "follow_up": "data_end"}
        | (outcome or {}),
    }
    mapping = {"deaths": "all", "complete_until": time(data_end)[:10], "labs": {"latest_admissions": 0}}
    return parse_study(
        {"name": "test", "title": "Test", "kind": "prediction", "definition": definition, "mapping": mapping}
        | more
    )


def lab(at, value, known=None, of="p", status="final"):
    return {
        "resourceType": "Observation",
        "subject": fhir.ref("Patient", of),
        "status": status,
        "code": fhir.concept("1-1", "http://loinc.org"),
        "effectiveDateTime": time(at),
        "issued": time(known),
        "valueQuantity": {"value": value, "code": "1"},
    }


def drug(at, end, of="p"):
    """`end` is None while it is under way."""
    return {
        "resourceType": "MedicationAdministration",
        "subject": fhir.ref("Patient", of),
        "status": "in-progress" if end is None else "completed",
        "medicationCodeableConcept": fhir.concept("heparin"),
        "effectivePeriod": {"start": time(at), "end": time(end)},
    }


def diagnosis(stay, onset=None, icd="I63.9", of="p"):
    """`stay` is the hour of its admission."""
    return fhir.condition(None, of, icd, f"{of}-{stay}", time(onset))


def tables(study, resources, stays=(("p", 0, 100),), people=None, uncoded=()):
    """A stay is (patient, admission, discharge). `people` has Patients' elements. One more patient has every event."""
    people, stays = (people or {"p": {}}) | {"other": {}}, [*stays, ("other", 0, 12)]
    resources = [*resources, lab(1, 1, of="other"), drug(1, 2, "other"), diagnosis(0, 0, of="other")]
    resources += [
        diagnosis(start, icd="R69", of=of) for of, start, _ in stays if f"{of}-{start}" not in uncoded
    ]
    resources = [
        resource | {"id": resource.get("id") or f"r{number}"} for number, resource in enumerate(resources)
    ]
    for of, elements in people.items():
        resources += [
            fhir.patient(of, **elements),
            fhir.encounter(f"{of}-visit", of, time(-900), time(-899), "AMB"),
        ]
    for of, start, end in stays:
        status = "in-progress" if end is None else "finished"
        resources.append(fhir.encounter(f"{of}-{start}", of, time(start), time(end), status=status))
    return cohort_of(study, resources)


def run(*arguments, **named):
    """The decisions and the samples of `tables`, with `at` in hours."""
    written = tables(*arguments, **named)
    frames = (written[name].query("patient_id != 'other'") for name in ("decisions", "samples"))
    return [records(frame.assign(at=(frame["at"] - ZERO) / pd.Timedelta(hours=1))) for frame in frames]
