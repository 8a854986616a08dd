"""Encounters as rows."""

from itertools import starmap
from typing import Any

import pyarrow as pa

from pipeline.fhir.references import key_of
from pipeline.fhir.resources.encounter import Described, Encounter
from pipeline.fhir.rows.malformed import Malformed, decode, modifier_doubt, moment, status_doubt
from pipeline.fhir.source import Resource
from pipeline.study.base import Study
from pipeline.study.mapping import StayMapping
from pipeline.tables.database import Database, Row
from pipeline.tables.schema import FLAG, TEXT, TEXTS
from pipeline.tables.times import is_no_date, with_times

ANSWERS = pa.schema(
    [
        *((name, TEXT) for name in ("part_of", "status", "class", "start", "end", "doubt", "problem")),
        *((name, TEXTS) for name in ("identifiers", "diagnoses", "chosen_diagnoses", "matching_events")),
        *((name, FLAG) for name in ("is_inpatient", "is_void")),
    ]
)
AS_WRITTEN = ("part_of", "start", "end", "identifiers")


class EncounterRule:
    """A malformed Encounter gets a `problem`."""

    def __init__(self, study: Study) -> None:
        self._study, self._selectors, self._zone = study, study.encounter_selectors, study.mapping.time_zone
        self.struct = Described if self._selectors else Encounter
        has_locations = any("locations" in selectors for selectors in self._selectors.values())
        self.shown_whole = ("period",) if has_locations else ()
        """The time at a location is worked out here, from the Encounter's own where it has none."""

    def answers(self, resource: Resource) -> list[Row]:
        try:
            return [self._row(decode(resource, self.struct))]
        except Malformed as problem:
            return [{"problem": str(problem), "identifiers": []}]

    def _row(self, encounter: Encounter) -> Row:
        mapping, status = self._study.mapping, encounter.status and encounter.status.lower()
        listed = [(key, each) for each in encounter.diagnosis if (key := key_of(each.condition, "Condition"))]
        uses = mapping.conditions.diagnosis_uses
        row: Row = {
            "identifiers": encounter.identifier_keys,
            "part_of": key_of(encounter.partOf, "Encounter"),
            "status": status,
            "class": encounter.kind and encounter.kind.code,
            "is_inpatient": is_inpatient(encounter, mapping.stays),
            "is_void": status in mapping.stays.void_statuses,
            "diagnoses": [key for key, _ in listed],
            "chosen_diagnoses": [key for key, diagnosis in listed if diagnosis.use.codes.intersection(uses)],
            "matching_events": self._events(encounter) if isinstance(encounter, Described) else [],
        }
        if row["is_void"]:
            return row
        modifiers = [url for part in (encounter, *encounter.diagnosis) for url in part.modifiers]
        of_status = status_doubt(status, mapping.stays.valid_statuses, "stays.valid_statuses")
        period = {"start": encounter.period.start or None, "end": encounter.period.end or None}
        return row | period | {"doubt": modifier_doubt(modifiers, self._study) or of_status}

    def _events(self, encounter: Described) -> list[str]:
        return [
            event
            for name, selectors in self._selectors.items()
            if all(any(starmap(codes.matches, encounter.tokens(key))) for key, codes in selectors.items())
            for event in self._timed(encounter, name)
        ]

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


def checked(db: Database, judged: str, study: Study) -> str:
    """The judged rows, with the columns of `encounters`, and `start_at`."""
    columns = ", ".join(f'"{name}"' for name in ANSWERS.names)
    rows = f"SELECT patient_id, patient_key, patient_base, id, {columns} FROM ({judged})"
    return f"""
        SELECT * EXCLUDE (id, problem), id AS resource_id, id AS encounter_id, list_prepend(id, identifiers) AS keys,
            coalesce(problem, CASE WHEN {is_no_date("start")} THEN 'period.start is not a FHIR date'
                WHEN {is_no_date("end")} THEN 'period.end is not a FHIR date' END) AS problem
        FROM ({with_times(db, rows, study.mapping.time_zone, "start", "end")})"""


def is_inpatient(encounter: Encounter, mapping: StayMapping) -> bool:
    if mapping.inpatient_identifier_systems:
        return any(each.system in mapping.inpatient_identifier_systems for each in encounter.identifier)
    code = (encounter.kind and encounter.kind.code) or ""
    return code.upper() in map(str.upper, mapping.inpatient_classes)
