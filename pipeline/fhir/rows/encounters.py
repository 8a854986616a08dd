"""Encounters as rows."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import starmap
from typing import Any

from pipeline.fhir.extras import extra_values
from pipeline.fhir.references import key_of
from pipeline.fhir.resources.encounter import Described, Encounter
from pipeline.fhir.rows.batches import Row
from pipeline.fhir.rows.doubts import modifier_doubt, status_doubt
from pipeline.fhir.rows.malformed import Malformed, Refusals, Remains, checked_date, decode, moment
from pipeline.fhir.source import Resource
from pipeline.study.base import Study
from pipeline.study.mapping import StayMapping


class Selector:
    """Tells which of a study's events select an Encounter."""

    def __init__(self, study: Study) -> None:
        self._selectors, self._zone = study.encounter_selectors, study.mapping.time_zone
        self._known: dict[Hashable, list[str]] = {}

    def events(self, encounter: Described) -> list[str]:
        if (names := self._known.get(traits := encounter.traits)) is None:
            names = self._known[traits] = [
                name
                for name, selectors in self._selectors.items()
                if all(any(starmap(codes.matches, encounter.tokens(key))) for key, codes in selectors.items())
            ]
        return names

    def timed_events(self, encounter: Described) -> list[str]:
        names = self.events(encounter)
        return (
            [each for name in names for each in self._timed(encounter, name)] if encounter.location else names
        )

    def _timed(self, encounter: Described, name: str) -> list[str]:
        """A patient is at a location for its own period, where it has one. Moves within the event are none."""
        codes, spans, whole = self._selectors[name].get("locations"), list[list[Any]](), encounter.period
        for each in encounter.location:
            is_selected = codes and any(starmap(codes.matches, each.tokens))
            if is_selected and (
                start := moment(each.period.start or whole.start, "location.period", self._zone)
            ):
                spans.append([start, moment(each.period.end or whole.end, "location.period", self._zone)])
        joined: list[list[Any]] = []
        for start, end in sorted(spans, key=lambda each: each[0]):
            if joined and (joined[-1][1] is None or start.instant <= joined[-1][1].instant):
                joined[-1][1] = joined[-1][1] and end and max(joined[-1][1], end)
            else:
                joined.append([start, end])
        return [f"{name} {start.text} {end.text if end else ''}" for start, end in joined] or [name]


class EncounterRows:
    """Those of some patients. One with no subject is theirs if something of theirs refers to it.

    `owners` gives the patient of each subject's key, and `referrers` that of each key by which one is referred to.
    """

    def __init__(self, study: Study, owners: Mapping[str, str], referrers: Mapping[str, str]) -> None:
        self._study, self._owners, self._referrers = study, owners, referrers
        self._selector, self._doubt = Selector(study), lru_cache(maxsize=2**10)(self._doubt_of)

    def rows(self, resources: list[Resource], refusals: Refusals) -> list[Row]:
        rows, used, struct = [], [], Described if self._study.encounter_selectors else Encounter
        for resource in resources:
            try:
                encounter = decode(resource, struct)
                keys = encounter.keys(resource.id)
                if patient_id := self._owner(key_of(encounter.subject, "Patient"), keys):
                    rows.append(self._row(encounter, patient_id, keys))
                    used.append(resource)
            except Malformed as problem:
                if self._owner(Remains(resource).subject, [resource.id]):
                    refusals.add(resource.id, resource.origin, problem)
        for row, extra in zip(rows, extra_values(self._study.columns_of("Encounter"), used), strict=True):
            row.update(extra)
        return rows

    def _owner(self, subject: str | None, keys: list[str]) -> str | None:
        return (
            self._owners.get(subject) if subject else next(filter(None, map(self._referrers.get, keys)), None)
        )

    def _row(self, encounter: Encounter, patient_id: str, keys: list[str]) -> Row:
        mapping, status = self._study.mapping, encounter.status and encounter.status.lower()
        row: Row = {
            "encounter_id": keys[0],
            "patient_id": patient_id,
            "keys": keys,
            "part_of": key_of(encounter.partOf, "Encounter"),
            "status": status,
            "class": encounter.kind and encounter.kind.code,
            "is_inpatient": is_inpatient(encounter, mapping.stays),
            "diagnoses": [],
            "chosen_diagnoses": [],
            "matching_events": self._selector.timed_events(encounter)
            if isinstance(encounter, Described)
            else [],
        }
        modifiers = encounter.modifiers
        for each in encounter.diagnosis:
            modifiers += each.modifiers
            if key := key_of(each.condition, "Condition"):
                row["diagnoses"].append(key)
                row["chosen_diagnoses"] += [key] * bool(
                    each.use.codes.intersection(mapping.conditions.diagnosis_uses)
                )
        if status not in mapping.stays.void_statuses:
            row["start"] = checked_date(encounter.period.start, "period.start")
            row["end"] = checked_date(encounter.period.end, "period.end")
            row["doubt"] = self._doubt(status, *modifiers)
        return row

    def _doubt_of(self, status: str | None, *modifiers: str) -> str | None:
        valid = self._study.mapping.stays.valid_statuses
        return modifier_doubt(modifiers, self._study) or status_doubt(status, valid, "stays.valid_statuses")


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
        selector = Selector(self.study)
        for resource in resources:
            try:
                encounter = decode(resource, Described)
                is_selected = not self.events.isdisjoint(selector.events(encounter))
                subject = key_of(encounter.subject, "Patient") if is_selected else None
            except Malformed:
                subject = Remains(resource).subject
            if subject:
                yield {"subject": subject, "encounter": resource.id}


def _if_a_date(text: str | None) -> str | None:
    try:
        return checked_date(text, "")
    except Malformed:
        return None


def is_inpatient(encounter: Encounter, mapping: StayMapping) -> bool:
    if mapping.inpatient_identifier_systems:
        return any(each.system in mapping.inpatient_identifier_systems for each in encounter.identifier)
    code = (encounter.kind and encounter.kind.code) or ""
    return code.upper() in map(str.upper, mapping.inpatient_classes)
