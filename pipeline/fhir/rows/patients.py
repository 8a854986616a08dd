"""Patients as rows: one a person, however many Patient resources were merged into them."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd
from msgspec.structs import replace

from pipeline.errors import CohortError
from pipeline.fhir.extras import extra_values
from pipeline.fhir.references import Identifier, base_of, is_identifier, key_of
from pipeline.fhir.resources.patient import Link, Patient
from pipeline.fhir.rows.doubts import modifier_doubt
from pipeline.fhir.rows.malformed import Malformed, Refusals, Remains, decode, moment
from pipeline.fhir.rows.patient_list import Names, PatientList
from pipeline.fhir.source import Resource
from pipeline.study.base import Study
from pipeline.tables.extracted import patients_table


@dataclass(frozen=True)
class _Entry:
    resource: Resource
    patient: Patient
    problem: Malformed | None

    def linked(self, kind: str) -> list[str]:
        keys = (key_of(link.other, "Patient") for link in self.patient.link if link.type == kind)
        return list(filter(None, keys))


class People:
    """The people behind some references to patients, as their Patient resources come in."""

    def __init__(self, study: Study, subjects: Iterable[str], own_bases: Collection[str] = ()) -> None:
        """With `own_bases`, a link to a Patient under another base is no merge."""
        self._study, self._subjects, self._own_bases = study, set(subjects), own_bases
        self._entries: dict[str, _Entry] = {}
        self._known: tuple[set[str], set[str]] | None = None

    def add(self, resources: Iterable[Resource]) -> None:
        for resource in resources:
            self._entries[resource.id] = self._entry(resource)
            self._known = None

    def keys(self) -> tuple[set[str], set[str]]:
        """The keys that references use, and the ids of the Patients that have been found for them."""
        self._known = self._known or self._keys()
        return self._known

    def _keys(self) -> tuple[set[str], set[str]]:
        used, found = set(self._subjects), set[str]()
        for members in self._groups(self._owners()):
            entries = [self._entries[each] for each in members if each in self._entries]
            found.update(entry.resource.id for entry in entries)
            used.update(
                key for entry in entries for key in entry.linked("replaced-by") + entry.linked("replaces")
            )
        return used, found

    def frame(self, leave_out: PatientList) -> pd.DataFrame:
        owners, refusals = self._owners(), Refusals("Patient")
        self._require_unambiguous(owners)
        aliases = defaultdict(list)
        for key, ids in owners.items():
            if len(ids) == 1:
                aliases[ids[0]].append(key)
        groups = sorted(self._survivor_first(members, owners) for members in self._groups(owners))
        found = [[self._entries[each] for each in members if each in self._entries] for members in groups]
        listed = leave_out.listed([self._names(*each) for each in zip(groups, found, strict=True)])
        rows = []
        for members, entries, is_left_out in zip(groups, found, listed, strict=True):
            keys = sorted({key for each in members for key in aliases.get(each, [each])})
            rows.append(self._row(members[0], keys, entries, is_left_out, refusals))
        refusals.raise_any()
        survivors = [
            each[0].resource if each and not out else None for each, out in zip(found, listed, strict=True)
        ]
        extras = extra_values(self._study.columns_of("Patient"), survivors)
        return patients_table(self._study).frame(row | extra for row, extra in zip(rows, extras, strict=True))

    def _entry(self, resource: Resource) -> _Entry:
        try:
            patient = decode(resource, Patient)
            moment(patient.birthDate, "birthDate", self._study.mapping.time_zone)
            moment(patient.deceasedDateTime, "deceasedDateTime", self._study.mapping.time_zone)
            if self._own_bases:
                ours = (None, *self._own_bases)
                patient = replace(
                    patient, link=tuple(each for each in patient.link if base_of(each.other) in ours)
                )
            return _Entry(resource, patient, None)
        except Malformed as problem:
            remains = Remains(resource)
            identifiers, links = (
                remains.get("identifier", tuple[Identifier, ...]),
                remains.get("link", tuple[Link, ...]),
            )
            return _Entry(resource, Patient(identifier=identifiers or (), link=links or ()), problem)

    def _owners(self) -> dict[str, list[str]]:
        """The ids that each key names. Of merged Patients that share an identifier, it names the survivor."""
        owners = defaultdict(list)
        for entry in self._entries.values():
            for key in entry.patient.keys(entry.resource.id):
                owners[key].append(entry.resource.id)
        return {
            key: [each for each in ids if not self._entries[each].linked("replaced-by")] or ids[:1]
            for key, ids in owners.items()
        }

    def _merges(self, entries: Iterable[_Entry], owners: dict[str, list[str]]) -> Iterator[tuple[str, str]]:
        """Pairs of a retired Patient and the one that replaced it."""
        for entry in entries:
            own = entry.resource.id
            yield from ((own, owners.get(key, [key])[0]) for key in entry.linked("replaced-by"))
            yield from ((owners.get(key, [key])[0], own) for key in entry.linked("replaces"))

    def _groups(self, owners: dict[str, list[str]]) -> Iterator[set[str]]:
        neighbours, seen = defaultdict(set), set[str]()
        for retired, survivor in self._merges(self._entries.values(), owners):
            neighbours[retired].add(survivor)
            neighbours[survivor].add(retired)
        for start in {each for key in self._subjects for each in owners.get(key, [key])}:
            group, frontier = set[str](), {start} - seen
            while frontier:
                group |= frontier
                frontier = {other for each in frontier for other in neighbours.get(each, ())} - group
            if group:
                seen |= group
                yield group

    def _survivor_first(self, members: set[str], owners: dict[str, list[str]]) -> list[str]:
        entries = (self._entries[each] for each in members if each in self._entries)
        retired = {old for old, new in self._merges(entries, owners) if old != new}
        return sorted(members, key=lambda each: (each in retired, each not in self._entries, each))

    def _require_unambiguous(self, owners: dict[str, list[str]]) -> None:
        if shared := sorted(key for key in self.keys()[0] if len(owners.get(key, ())) > 1):
            raise CohortError(
                "Resources refer to their patient by an identifier that several Patients carry. Merge those "
                "Patients with a replaced-by link, or correct the identifier at the source.",
                private=(f"{key} is carried by Patients {', '.join(owners[key])}" for key in shared),
            )

    def _numbers(self, entries: list[_Entry], system: str | None) -> list[str]:
        identifiers = (each for entry in entries for each in entry.patient.identifier)
        return [each.value for each in identifiers if each.value and system in (None, each.system)]

    def _names(self, members: list[str], entries: list[_Entry]) -> Names:
        numbers = self._numbers(entries, self._study.mapping.patients.number_system)
        unresolved = (each.partition("|")[2] for each in members if is_identifier(each))
        return Names(set(members), {*numbers, *unresolved})

    def _row(
        self, patient_id: str, keys: list[str], entries: list[_Entry], is_left_out: bool, refusals: Refusals
    ) -> dict[str, Any]:
        system, used = self._study.mapping.patients.number_system, [] if is_left_out else entries
        for entry in used:
            if entry.problem:
                refusals.add(entry.resource.id, entry.resource.origin, entry.problem)
        doubt = modifier_doubt((url for entry in used for url in entry.patient.modifiers), self._study)
        patients = [] if doubt else [entry.patient for entry in used]
        return {
            "doubt": doubt,
            "patient_id": patient_id,
            "keys": keys,
            "used_keys": [key for key in keys if key in self._subjects],
            "numbers": self._numbers(entries, system) if system else [],
            "is_found": bool(entries),
            "is_left_out": is_left_out,
            "administrative_gender": next((each.gender for each in patients if each.gender), None),
            "birth_date": next((each.birthDate for each in patients if each.birthDate), None),
            "deceased": next((each.deceasedDateTime for each in patients if each.deceasedDateTime), None),
            "is_deceased": any(each.deceasedBoolean or each.deceasedDateTime for each in patients),
        }
