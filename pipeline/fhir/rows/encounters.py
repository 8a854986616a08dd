"""Encounters as rows: what each one says by itself. `cohort/stays.py` puts those of one stay together."""

from collections.abc import Iterator, Sequence
from datetime import tzinfo
from itertools import starmap, zip_longest
from typing import NamedTuple

import pyarrow as pa

from pipeline.fhir.references import key_of
from pipeline.fhir.resources.encounter import KIND, Described, Encounter, Location
from pipeline.fhir.rows.judging import Rule
from pipeline.fhir.rows.malformed import Malformed, decode, moment, unknown_modifier, unknown_status
from pipeline.fhir.source import Resource
from pipeline.study.base import Study
from pipeline.study.codes import CodeSet
from pipeline.study.dates import Moment
from pipeline.study.stays import INPATIENT_CLASSES, Code, Selection, StayCodes
from pipeline.tables.database import Database, Row
from pipeline.tables.schema import FLAG, TEXT, TEXTS
from pipeline.tables.stays import Placing, Told
from pipeline.tables.times import is_no_date


class Phase(NamedTuple):
    """A stretch of an Encounter. An empty time is the Encounter's own."""

    placing: Placing = Placing.WHOLE
    start: str = ""
    end: str = ""

    def named(self, name: str) -> str:
        return name if self.placing == Placing.WHOLE else f"{name} |{self.placing}|{self.start}|{self.end}"


class EncounterRule(Rule):
    schema = pa.schema(
        dict.fromkeys(("part_of", "status", "class", "start", "end", "why_unused", "problem"), TEXT)
        | dict.fromkeys(("urgency", "urgency_from", "arrival", "destination"), TEXT)
        | dict.fromkeys(("identifiers", "diagnoses", "chosen_diagnoses", "principal_diagnoses"), TEXTS)
        | {"services": TEXTS, "matching_events": TEXTS, "is_inpatient": FLAG, "is_void": FLAG}
    )
    as_written = ("part_of", "start", "end", "identifiers")
    dates = ("start", "end")

    def __init__(self, study: Study) -> None:
        super().__init__(KIND, study)
        self._mapping = study.mapping.stays
        self._selections, self._codes = study.encounter_selections, StayCodes(self._mapping)
        self._inpatient_types = CodeSet.of_tokens(self._mapping.inpatient_types)
        has_locations = self._mapping.service or any(
            "locations" in selection.codes for selection in self._selections.values()
        )
        self.struct = Described if has_locations else Encounter
        self.shown_whole = ("period",) if has_locations else ()
        """A location with no period is placed by the Encounter's."""

    def answers(self, resource: Resource) -> list[Row]:
        try:
            return [self.row(decode(resource, self.struct))]
        except Malformed as problem:
            return [{"problem": str(problem), "identifiers": []}]

    def checked(self, db: Database, rows: str) -> str:
        """They have the columns of `encounters`, and `start_at`."""
        return f"""
            SELECT * EXCLUDE (problem), resource_id AS encounter_id, list_prepend(resource_id, identifiers) AS keys,
                coalesce(problem, CASE WHEN {is_no_date("start")} THEN 'period.start is not a FHIR date'
                    WHEN {is_no_date("end")} THEN 'period.end is not a FHIR date' END) AS problem
            FROM ({rows})"""

    def row(self, encounter: Encounter) -> Row:
        """Raises Malformed."""
        status, uses = (
            encounter.status and encounter.status.lower(),
            self.study.mapping.conditions.diagnosis_uses,
        )
        listed = [
            (key, entry) for entry in encounter.diagnosis if (key := key_of(entry.condition, "Condition"))
        ]
        row: Row = {
            "identifiers": encounter.identifier_keys,
            "part_of": key_of(encounter.partOf, "Encounter"),
            "status": status,
            "class": encounter.kind.code,
            "is_inpatient": self.is_inpatient(encounter),
            "is_void": status in self._mapping.void_statuses,
            "diagnoses": [key for key, _ in listed],
            "chosen_diagnoses": [key for key, entry in listed if entry.use.codes.intersection(uses)],
            "principal_diagnoses": [key for key, entry in listed if entry.is_principal],
            "services": [],
            "matching_events": [],
        }
        if row["is_void"]:
            return row
        modifiers = [url for part in (encounter, *encounter.diagnosis) for url in part.modifiers]
        of_status = unknown_status(status, self._mapping.valid_statuses, "stays.valid_statuses")
        return (
            row
            | self._facts(encounter, row["is_inpatient"])
            | {
                "start": encounter.period.start or None,
                "end": encounter.period.end or None,
                "why_unused": unknown_modifier(modifiers, self.study) or of_status,
            }
        )

    def is_inpatient(self, encounter: Encounter) -> bool:
        mapping, code = self._mapping, encounter.kind.code
        if not mapping.goes_by_class:
            return any(starmap(self._inpatient_types.matches, encounter.tokens("types"))) or any(
                number.system in mapping.inpatient_identifier_systems for number in encounter.identifier
            )
        # A local class can hold emergency visits too, as Epic's "Discharge" does.
        return mapping.is_inpatient_class(code) and (
            str(code).upper() in INPATIENT_CLASSES
            or "emergency" not in self._codes.all("service", encounter.codes("type"))
        )

    def _facts(self, encounter: Encounter, is_inpatient: bool) -> Row:
        first, is_admission = self._codes.first, is_inpatient and encounter.partOf is None
        arrival = first("arrival", [*encounter.codes("admitSource"), *encounter.codes("extension")])
        described = [
            code for element in ("type", "serviceType", "identifier") for code in encounter.codes(element)
        ]
        # Where the class does not say what is inpatient, an admission's class EMER says only that it was urgent.
        whole = self._codes.all(
            "service", described if is_admission else [*encounter.codes("class"), *described]
        )
        if is_admission and "emergency" in whole:
            arrival, whole = "emergency", [service for service in whole if service != "emergency"]
        locations = _placed_locations(encounter, is_admission, self.study.mapping.time_zone)
        services = [(service, Phase()) for service in whole]
        for codes, phase in (*_earlier_classes(encounter), *locations):
            services += [(service, phase) for service in self._codes.all("service", codes)]
        # The emergency department comes first, so it needs no period.
        if (unplaced := ("emergency", Phase(Placing.UNPLACED))) in services:
            arrival, services = "emergency", [service for service in services if service != unplaced]
        if arrival == "emergency" and "emergency" not in whole:
            services.append(("emergency", Phase(Placing.INFERRED)))
        urgency, urgency_from = next(self._urgencies(encounter, arrival), (None, None))
        return {
            "urgency": urgency,
            "urgency_from": urgency_from,
            "arrival": arrival,
            "destination": first("destination", encounter.codes("dischargeDisposition")),
            "services": [phase.named(service) for service, phase in services],
            "matching_events": [
                phase.named(name)
                for name, selection in self._selections.items()
                for phase in _selected(selection, encounter, is_inpatient, services, locations)
            ],
        }

    def _urgencies(self, encounter: Encounter, arrival: str | None) -> Iterator[tuple[str, Told]]:
        """From the strongest evidence down. A referral does not make an emergency planned."""
        for element, told in (("priority", Told.PRIORITY), ("type", Told.TYPE)):
            if urgency := self._codes.first("urgency", encounter.codes(element)):
                yield urgency, told
        if arrival == "emergency":
            yield "urgent", Told.SOURCE
        said = self._codes.all("urgency", [*encounter.codes("admitSource"), *encounter.codes("extension")])
        yield from ((urgency, Told.SOURCE) for urgency in ("urgent", "planned") if urgency in said)


def _selected(
    selection: Selection,
    encounter: Encounter,
    is_inpatient: bool,
    services: Sequence[tuple[str, Phase]],
    locations: Sequence[tuple[list[Code], Phase]],
) -> list[Phase]:
    """The phases that an event selects, as far as the Encounter itself can show."""
    if selection.is_whole:
        return [Phase()] if selection.facts.inpatient in (None, is_inpatient) else []
    for key, codes in selection.codes.items():
        is_implied = key == "classes" and is_inpatient and selection.facts.inpatient
        if not (is_implied or any(starmap(codes.matches, encounter.tokens(key)))):
            return []
    phases = [phase for service, phase in services if service in selection.facts.service]
    if selection.facts.service and not phases:
        return []
    if places := selection.codes.get("locations"):
        return [
            phase
            for codes, phase in locations
            if any(places.matches(code.system, code.code) for code in codes)
        ]
    return phases or [Phase()]


def _earlier_classes(encounter: Encounter) -> Iterator[tuple[list[Code], Phase]]:
    """One with no end lasts until the next in the list begins."""
    history = encounter.classHistory
    for entry, following in zip_longest(history, history[1:]):
        end = entry.period.end or (following and following.period.start)
        placing = Placing.DATED if end else Placing.NO_END
        yield [entry.kind.as_code("class")], Phase(placing, entry.period.start or "", end or "")


class _Dated(NamedTuple):
    location: Location
    start: Moment | None
    end: Moment | None


def _placed_locations(
    encounter: Encounter, is_admission: bool, zone: tzinfo
) -> list[tuple[list[Code], Phase]]:
    """When the patient was at each location.

    Many systems list only an admission's last location, or its every room, with no period. So such a location is not
    taken for the whole stay. It fills the one gap that the others leave, and else cannot be placed. A visit or a
    ward's own Encounter is at its location throughout.
    """
    if not isinstance(encounter, Described) or not encounter.location:
        return []
    entries = [
        _Dated(
            entry, *(moment(time, "location.period", zone) for time in (entry.period.start, entry.period.end))
        )
        for entry in encounter.location
        if entry.codes
    ]
    dated = [_completed(entry, entries) for entry in entries if entry.start or entry.end]
    undated = [
        entry.location
        for entry in entries
        if not (entry.start or entry.end)
        and all(entry.location.codes != other.location.codes for other in dated)
    ]
    placed = [(entry.location.codes, _phase(entry.start, entry.end)) for entry in dated]
    for location in undated:
        phase = Phase(Placing.UNPLACED)
        if dated and len(undated) == 1 and len(gaps := _gaps(encounter, dated, zone)) == 1:
            phase = gaps[0]
        elif not dated and not is_admission:
            has_rival = any(other is not location and _are_alike(other, location) for other in undated)
            phase = phase if has_rival and encounter.partOf else Phase()
        placed.append((location.codes, phase))
    return placed


def _are_alike(one: Location, other: Location) -> bool:
    """A patient is on one ward at a time, but in one of its beds too."""
    return one.physicalType.codes == other.physicalType.codes


def _completed(entry: _Dated, entries: Sequence[_Dated]) -> _Dated:
    """With no end it lasts until the next location begins, and with no start it began when the one before ended."""
    alike = [other for other in entries if _are_alike(other.location, entry.location)]
    if entry.start and not entry.end:
        later = (other.start for other in alike if other.start and other.start.instant > entry.start.instant)
        return entry._replace(end=min(later, default=None))
    if entry.end and not entry.start:
        earlier = (other.end for other in alike if other.end and other.end.instant < entry.end.instant)
        return entry._replace(start=max(earlier, default=None))
    return entry


def _gaps(encounter: Encounter, dated: Sequence[_Dated], zone: tzinfo) -> list[Phase]:
    """The stretches of the Encounter that these locations leave. A minute or less is none."""
    reached, end = (
        moment(time or None, "period", zone) for time in (encounter.period.start, encounter.period.end)
    )
    gaps: list[Phase] = []
    for entry in sorted(dated, key=lambda entry: (entry.start is not None, entry.start)):
        if reached and entry.start and _lies_after(entry.start, reached, zone):
            gaps.append(_phase(reached, entry.start))
        if entry.end is None:
            return gaps
        reached = max(reached or entry.end, entry.end)
    if reached and (end is None or _lies_after(end, reached, zone)):
        gaps.append(_phase(reached, None))
    return gaps


def _lies_after(later: Moment, earlier: Moment, zone: tzinfo) -> bool:
    return (later.instant - earlier.known(zone)).total_seconds() > 60


def _phase(start: Moment | None, end: Moment | None) -> Phase:
    return Phase(Placing.DATED, start.text if start else "", end.text if end else "")
