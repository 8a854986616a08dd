"""Builders of the FHIR R4 resources that synthetic hospitals hold.

Keyword arguments beyond the named ones become elements of the resource as they are. Ids must hold a
character that is no digit, since HAPI keeps numeric ids for itself.
"""

from collections import defaultdict
from collections.abc import Iterable
from datetime import date, datetime
from pathlib import Path
from typing import Any

import msgspec

Resource = dict[str, Any]

HOSPITAL = "https://synthetic-hospital.example.org"
PATIENT_NUMBERS = f"{HOSPITAL}/patient-number"
ICD_10_GM = "http://fhir.de/CodeSystem/bfarm/icd-10-gm"
LOINC = "http://loinc.org"
TERMINOLOGY = "http://terminology.hl7.org/CodeSystem"


def concept(system: str, code: str, **more: Any) -> Resource:
    return {"coding": [{"system": system, "code": code}], **more}


def quantity(value: float, unit: str | None) -> Resource:
    return {"value": value} | (
        {"unit": unit, "system": "http://unitsofmeasure.org", "code": unit} if unit else {}
    )


def reference(resource: Resource) -> Resource:
    return {"reference": f"{resource['resourceType']}/{resource['id']}"}


def patient(id: str, born: date, gender: str, **more: Any) -> Resource:
    """Its patient number is its id in upper case, after `N-`."""
    return {
        "resourceType": "Patient",
        "id": id,
        "identifier": [{"system": PATIENT_NUMBERS, "value": f"N-{id.upper()}"}],
        "gender": gender,
        "birthDate": born.isoformat(),
        **more,
    }


def encounter(
    id: str, subject: Resource, start: datetime, end: datetime, kind: str = "IMP", **more: Any
) -> Resource:
    return {
        "resourceType": "Encounter",
        "id": id,
        "status": "finished",
        "class": {"system": f"{TERMINOLOGY}/v3-ActCode", "code": kind},
        "subject": reference(subject),
        "period": {"start": start.isoformat(), "end": end.isoformat()},
        **more,
    }


def condition(id: str, stay: Resource, code: str, status: str = "confirmed", **more: Any) -> Resource:
    """An ICD-10-GM diagnosis, recorded when its Encounter ends."""
    return {
        "resourceType": "Condition",
        "id": id,
        "verificationStatus": concept(f"{TERMINOLOGY}/condition-ver-status", status),
        "code": concept(ICD_10_GM, code),
        "subject": stay["subject"],
        "encounter": reference(stay),
        "recordedDate": stay["period"]["end"],
        **more,
    }


def observation(
    id: str, subject: Resource, loinc: str, taken: datetime, value: float | None, unit: str, **more: Any
) -> Resource:
    """A final laboratory result in a UCUM unit. With no value, it says that the measurement failed."""
    failure = concept(f"{TERMINOLOGY}/data-absent-reason", "error")
    result = {"dataAbsentReason": failure} if value is None else {"valueQuantity": quantity(value, unit)}
    return {
        "resourceType": "Observation",
        "id": id,
        "status": "final",
        "category": [concept(f"{TERMINOLOGY}/observation-category", "laboratory")],
        "code": concept(LOINC, loinc),
        "subject": reference(subject),
        "effectiveDateTime": taken.isoformat(),
        **result,
        **more,
    }


def write_ndjson(resources: Iterable[Resource], folder: Path) -> None:
    """Writes `<type>.ndjson` for each type of resource."""
    by_type = defaultdict(list)
    for resource in resources:
        by_type[resource["resourceType"]].append(resource)
    folder.mkdir(parents=True, exist_ok=True)
    for name, of_type in by_type.items():
        (folder / f"{name}.ndjson").write_bytes(msgspec.json.Encoder().encode_lines(of_type))
