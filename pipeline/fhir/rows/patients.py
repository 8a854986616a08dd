"""Patients as rows: one a person, however many Patient resources were merged into them."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple

import pandas as pd

from pipeline.errors import CohortError
from pipeline.fhir.extras import extra_values
from pipeline.fhir.references import Identifier, base_of, is_identifier, key_of
from pipeline.fhir.resources.patient import Link, Patient
from pipeline.fhir.rows.malformed import (
    Malformed,
    PartlyParsed,
    checked_date,
    decode,
    refuse,
    unknown_modifier,
)
from pipeline.fhir.rows.patient_lists import Names, PatientList
from pipeline.fhir.source import Resource
from pipeline.study.base import Study
from pipeline.tables.extracted import patients_table


class _Entry(NamedTuple):
    resource: Resource
    patient: Patient
    problem: Malformed | None

    def linked(self, kind: str) -> list[str]:
        keys = (key_of(link.other, "Patient") for link in self.patient.link if link.type == kind)
        return list(filter(None, keys))


class _Known(NamedTuple):
    owners: dict[str, list[str]]
    """The ids that each key names. Of merged Patients that share an identifier, it names the survivor."""
    people: list[list[str]]
    """The ids of each person, the survivor's first."""
    used: set[str]
    found: set[str]


class People:
    """The people behind some references to patients, as their Patient resources come in."""

    def __init__(self, study: Study, subjects: Iterable[str], own_bases: Collection[str] = ()) -> None:
        """With `own_bases`, a link to a Patient under another base is no merge."""
        self._study, self._subjects, self._own_bases = study, set(subjects), own_bases
        self._entries: dict[str, _Entry] = {}

    def add(self, resources: Iterable[Resource]) -> None:
        for resource in resources:
            self._entries[resource.id] = self._entry(resource)
            vars(self).pop("_known", None)

    def keys(self) -> tuple[set[str], set[str]]:
        """The keys that references use, and the ids of the Patients that have been found for them."""
        return self._known.used, self._known.found

    @cached_property
    def _known(self) -> _Known:
        owners = self._owners()
        people = sorted(self._people(owners))
        present = {member for members in people for member in members} & self._entries.keys()
        linking = (entry for id, entry in self._entries.items() if entry.patient.link and id in present)
        linked = {key for entry in linking for key in entry.linked("replaced-by") + entry.linked("replaces")}
        return _Known(owners, people, self._subjects | linked, present)

    def _persons(self) -> Iterator[tuple[list[str], list[str], list[_Entry]]]:
        """Each person's ids, every key that names them, and their Patient resources."""
        aliases = defaultdict(list)
        for key, ids in self._known.owners.items():
            if len(ids) == 1:
                aliases[ids[0]].append(key)
        for ids in self._known.people:
            keys = sorted({key for id in ids for key in aliases.get(id, [id])})
            yield ids, keys, [self._entries[id] for id in ids if id in self._entries]

    def on(self, patient_list: PatientList) -> dict[str, str]:
        """For every key of a person on the list, that person's id."""
        persons = list(self._persons())
        listed = patient_list.listed([self._names(ids, entries) for ids, _, entries in persons])
        return {key: ids[0] for ids, keys, _ in compress(persons, listed) for key in keys}

    def frame(self, left_out: Mapping[str, str]) -> pd.DataFrame:
        """A row for each person. `left_out` is what `on` gives: of those, the row says nothing but their ids."""
        self._require_unambiguous(self._known.owners)
        rows, survivors, malformed = [], list[Any](), list[_Entry]()
        for ids, keys, entries in self._persons():
            if keys and keys[0] in left_out:
                keys = [key for key in keys if key == ids[0] or not is_identifier(key)]
                blank = {"used_keys": [], "numbers": [], "is_found": True, "is_left_out": True}
                rows.append({"patient_id": ids[0], "keys": keys} | blank)
                survivors.append(None)
            else:
                rows.append(self._row(ids[0], keys, entries))
                malformed += (entry for entry in entries if entry.problem)
                survivors.append(entries[0].resource if entries else None)
        refuse(
            "Patient", [(resource.id, resource.origin, str(problem)) for resource, _, problem in malformed]
        )
        for row, extra in zip(rows, extra_values(self._study.columns_of("Patient"), survivors), strict=True):
            row.update(extra)
        return patients_table(self._study).frame(rows)

    def _entry(self, resource: Resource) -> _Entry:
        try:
            patient = decode(resource, Patient)
            checked_date(patient.birthDate, "birthDate")
            checked_date(patient.deceasedDateTime, "deceasedDateTime")
            if self._own_bases and patient.link:
                ours = (None, *self._own_bases)
                patient.link = tuple(link for link in patient.link if base_of(link.other) in ours)
            return _Entry(resource, patient, None)
        except Malformed as problem:
            parsed = PartlyParsed(resource)
            identifiers = parsed.get("identifier", tuple[Identifier, ...])
            links = parsed.get("link", tuple[Link, ...])
            return _Entry(resource, Patient(identifier=identifiers or (), link=links or ()), problem)

    def _owners(self) -> dict[str, list[str]]:
        owners = defaultdict(list)
        for entry in self._entries.values():
            for key in entry.patient.keys(entry.resource.id):
                owners[key].append(entry.resource.id)
        return {
            key: ids
            if len(ids) == 1
            else [member for member in ids if not self._entries[member].linked("replaced-by")] or ids[:1]
            for key, ids in owners.items()
        }

    def _merges(self, owners: dict[str, list[str]]) -> Iterator[tuple[str, str]]:
        """Pairs of a retired Patient and the one that replaced it."""
        for id, entry in self._entries.items():
            if entry.patient.link:
                yield from ((id, owners.get(key, [key])[0]) for key in entry.linked("replaced-by"))
                yield from ((owners.get(key, [key])[0], id) for key in entry.linked("replaces"))

    def _people(self, owners: dict[str, list[str]]) -> Iterator[list[str]]:
        neighbours, retired, seen = defaultdict(set), set[str](), set[str]()
        for old, new in self._merges(owners):
            neighbours[old].add(new)
            neighbours[new].add(old)
            retired |= {old} - {new}
        starts = {member for key in self._subjects for member in owners.get(key, [key])}
        yield from ([member] for member in starts - neighbours.keys())
        for start in starts & neighbours.keys():
            group, frontier = set[str](), {start} - seen
            while frontier:
                group |= frontier
                frontier = {other for member in frontier for other in neighbours[member]} - group
            if group:
                seen |= group
                yield sorted(
                    group, key=lambda member: (member in retired, member not in self._entries, member)
                )

    def _require_unambiguous(self, owners: dict[str, list[str]]) -> None:
        if shared := sorted(key for key in self.keys()[0] if len(owners.get(key, ())) > 1):
            raise CohortError(
                "Resources refer to their patient by an identifier that several Patients carry. Merge those "
                "Patients with a replaced-by link, or correct the identifier at the source.",
                private=(f"{key} is carried by Patients {', '.join(owners[key])}" for key in shared),
            )

    def _numbers(self, entries: list[_Entry], system: str | None) -> list[str]:
        identifiers = (number for entry in entries for number in entry.patient.identifier)
        return [number.value for number in identifiers if number.value and system in (None, number.system)]

    def _names(self, members: list[str], entries: list[_Entry]) -> Names:
        numbers = self._numbers(entries, self._study.mapping.patients.number_system)
        unresolved = (member.partition("|")[2] for member in members if is_identifier(member))
        return Names(set(members), {*numbers, *unresolved})

    def _row(self, patient_id: str, keys: list[str], entries: list[_Entry]) -> dict[str, Any]:
        system = self._study.mapping.patients.number_system
        row: dict[str, Any] = {
            "patient_id": patient_id,
            "keys": keys,
            "used_keys": [key for key in keys if key in self._subjects],
            "numbers": self._numbers(entries, system) if system else [],
            "is_found": bool(entries),
            "is_left_out": False,
            "is_deceased": False,
        }
        modifiers = [url for entry in entries for url in entry.patient.modifiers]
        if modifiers and (why_unused := unknown_modifier(modifiers, self._study)):
            return row | {"why_unused": why_unused}
        for _, patient, _ in entries:
            row["administrative_gender"] = row.get("administrative_gender") or patient.gender or None
            row["birth_date"] = row.get("birth_date") or patient.birthDate
            row["deceased"] = row.get("deceased") or patient.deceasedDateTime
            row["is_deceased"] |= bool(patient.deceasedBoolean or patient.deceasedDateTime)
        return row
