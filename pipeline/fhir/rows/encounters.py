"""Encounters as rows."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC
from typing import Any

from pipeline.fhir.extras import extra_values
from pipeline.fhir.references import key_of
from pipeline.fhir.resources.encounter import Described, Diagnosis, Encounter
from pipeline.fhir.rows.batches import Row
from pipeline.fhir.rows.doubts import modifier_doubt, status_doubt
from pipeline.fhir.rows.malformed import Malformed, Refusals, Remains, decode, moment
from pipeline.fhir.source import Resource
from pipeline.study.base import Study
from pipeline.study.mapping import StayMapping


@dataclass
class EncounterRows:
    """Those of some patients. One with no subject is theirs if something of theirs refers to it."""

    study: Study
    owners: Mapping[str, str]
    """The patient of each subject's key."""
    referrers: Mapping[str, str]
    """The patient of each key by which an Encounter is referred to."""

    def rows(self, resources: list[Resource], refusals: Refusals) -> list[Row]:
        rows, used, struct = [], [], Described if self.study.encounter_selectors else Encounter
        for resource in resources:
            try:
                encounter = decode(resource, struct)
                keys = encounter.keys(resource.id)
                if patient_id := self._owner(key_of(encounter.subject, "Patient"), keys):
                    rows.append(
                        {"encounter_id": resource.id, "patient_id": patient_id, "keys": keys}
                        | _row(encounter, self.study)
                    )
                    used.append(resource)
            except Malformed as problem:
                if self._owner(Remains(resource).subject, [resource.id]):
                    refusals.add(resource.id, resource.origin, problem)
        for row, extra in zip(rows, extra_values(self.study.columns_of("Encounter"), used), strict=True):
            row.update(extra)
        return rows

    def _owner(self, subject: str | None, keys: list[str]) -> str | None:
        return (
            self.owners.get(subject) if subject else next(filter(None, map(self.referrers.get, keys)), None)
        )


@dataclass
class AdmissionRows:
    """Whose the inpatient Encounters are. A malformed one is refused later, if its patient takes part."""

    study: Study

    def rows(self, resources: list[Resource], refusals: Refusals | None = None) -> Iterator[Row]:
        mapping = self.study.mapping.stays
        for resource in resources:
            try:
                encounter = decode(resource, Encounter)
            except Malformed:
                yield {"encounter_id": resource.id, "subject": Remains(resource).subject, "is_part": False}
                continue
            if (
                is_inpatient(encounter, mapping)
                and (encounter.status or "").lower() not in mapping.void_statuses
            ):
                yield {
                    "encounter_id": resource.id,
                    "subject": key_of(encounter.subject, "Patient"),
                    "is_part": key_of(encounter.partOf, "Encounter") is not None,
                    "start": _if_a_date(encounter.period.start),
                }


@dataclass
class SubjectRows:
    """Whose the Encounters are that these events select. A malformed one is refused with its patient's others."""

    study: Study
    events: set[str]

    def rows(self, resources: list[Resource], refusals: Refusals) -> Iterator[Row]:
        for resource in resources:
            try:
                encounter = decode(resource, Described)
                is_selected = not self.events.isdisjoint(_matching_events(encounter, self.study))
                subject = key_of(encounter.subject, "Patient") if is_selected else None
            except Malformed:
                subject = Remains(resource).subject
            if subject:
                yield {"subject": subject, "encounter": resource.id}


def _if_a_date(text: str | None) -> str | None:
    with suppress(Malformed):
        return (found := moment(text, "", UTC)) and found.text
    return None


def _row(encounter: Encounter, study: Study) -> dict[str, Any]:
    mapping, status = study.mapping, encounter.status and encounter.status.lower()
    row: dict[str, Any] = {
        "part_of": key_of(encounter.partOf, "Encounter"),
        "status": status,
        "class": encounter.kind and encounter.kind.code,
        "is_inpatient": is_inpatient(encounter, mapping.stays),
        "diagnoses": _conditions(encounter.diagnosis),
        "matching_events": _timed_events(encounter, study) if isinstance(encounter, Described) else [],
        "chosen_diagnoses": _conditions(
            each
            for each in encounter.diagnosis
            if each.use.codes.intersection(mapping.conditions.diagnosis_uses)
        ),
    }
    if status not in mapping.stays.void_statuses:
        moment(encounter.period.start, "period.start", mapping.time_zone)
        moment(encounter.period.end, "period.end", mapping.time_zone)
        row |= {"start": encounter.period.start, "end": encounter.period.end}
        modifiers = (url for each in (encounter, *encounter.diagnosis) for url in each.modifiers)
        row["doubt"] = modifier_doubt(modifiers, study) or status_doubt(
            status, mapping.stays.valid_statuses, "stays.valid_statuses"
        )
    return row


def _matching_events(encounter: Described, study: Study) -> list[str]:
    return [
        name
        for name, selectors in study.encounter_selectors.items()
        if all(
            any(codes.matches(*token) for token in encounter.tokens(key)) for key, codes in selectors.items()
        )
    ]


def _timed_events(encounter: Described, study: Study) -> list[str]:
    """A patient is at a location for that location's own period, where it has one. Moves within the event are none."""
    found, zone = [], study.mapping.time_zone
    for name in _matching_events(encounter, study):
        codes, spans = study.encounter_selectors[name].get("locations"), list[list[Any]]()
        periods = [
            each.period
            for each in encounter.location
            if codes and any(codes.matches(*one) for one in each.tokens)
        ]
        for period in periods:
            start = moment(period.start or encounter.period.start, "location.period", zone)
            spans += (
                [[start, moment(period.end or encounter.period.end, "location.period", zone)]]
                if start
                else []
            )
        joined: list[list[Any]] = []
        for start, end in sorted(spans, key=lambda each: each[0]):
            if joined and (joined[-1][1] is None or start.instant <= joined[-1][1].instant):
                joined[-1][1] = joined[-1][1] and end and max(joined[-1][1], end)
            else:
                joined.append([start, end])
        found += [f"{name} {start.text} {end.text if end else ''}" for start, end in joined] or [name]
    return found


def is_inpatient(encounter: Encounter, mapping: StayMapping) -> bool:
    if mapping.inpatient_identifier_systems:
        return any(each.system in mapping.inpatient_identifier_systems for each in encounter.identifier)
    code = (encounter.kind and encounter.kind.code) or ""
    return code.upper() in map(str.upper, mapping.inpatient_classes)


def _conditions(diagnoses: Iterable[Diagnosis]) -> list[str]:
    return list(filter(None, (key_of(each.condition, "Condition") for each in diagnoses)))
