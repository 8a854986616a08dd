"""A site's lists of patients: who is on the one to leave out, and whom a list or a Group gives to start from."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from pipeline.errors import CohortError
from pipeline.fhir.matching import elements_of, own_keys
from pipeline.fhir.references import key_of
from pipeline.fhir.resources.group import Group, Member
from pipeline.fhir.rows.malformed import Malformed, decode, moment, unknown_modifier
from pipeline.fhir.source import Resource
from pipeline.study.base import Study
from pipeline.tables.spreadsheet import read_list, read_sheet
from pipeline.tables.spreadsheet.sheet import name_key

_HEADERS = ("patient_id", "patient_number")
_PREFIX = "Patient/"


class Names(NamedTuple):
    """What a list may call one person."""

    ids: set[str]
    numbers: set[str]


@dataclass(frozen=True)
class PatientList:
    numbers: frozenset[str] = frozenset()
    either: frozenset[str] = frozenset()
    """Entries that may be an id or a number. Hospitals call their own number the patient id, too."""
    ids: frozenset[str] = frozenset()

    @classmethod
    def read(cls, path: Path, purpose: str = "to leave out") -> "PatientList":
        """The columns `patient_id` and `patient_number` where the file has one, and else every cell."""
        cells, numbers = read_list(path), list[str]()
        if not cells:
            raise CohortError(
                f"{path}, the list of patients {purpose}, is empty, as after a failed export. Export it "
                "again, or if nobody is listed, give it the one line patient_id."
            )
        if not set(map(name_key, _HEADERS)).isdisjoint(map(name_key, cells)):
            sheet = read_sheet(path, expect=_HEADERS)
            cells, numbers = (
                sheet.ids(name).dropna().tolist() if sheet.find(name) else [] for name in _HEADERS
            )
        ids = frozenset(cell.rpartition(_PREFIX)[2] for cell in cells if _PREFIX in cell)
        return cls(frozenset(numbers), frozenset(cell for cell in cells if _PREFIX not in cell), ids)

    def listed(self, people: Sequence[Names]) -> list[bool]:
        if unsure := [person for person in people if self._is_ambiguous(person)]:
            raise CohortError(
                "The list in mapping.patients.leave_out has a bare number that is one patient's FHIR id, but "
                "could be another's patient number. Write ids as Patient/123, or head a column of the hospital's "
                "numbers with patient_number.",
                private=sorted(name for person in unsure for name in person.ids & self.either),
            )
        return self.matching(people)

    def matching(self, people: Sequence[Names]) -> list[bool]:
        matches = (
            _matching(self.ids, [person.ids for person in people]),
            _matching(self.numbers, [person.numbers for person in people]),
            _matching(self.either, [person.ids | person.numbers for person in people]),
        )
        return [any(verdicts) for verdicts in zip(*matches, strict=True)]

    def _is_ambiguous(self, person: Names) -> bool:
        by_id = {_loosely(id) for id in person.ids & self.either if id.isdecimal()}
        numbers = {_loosely(number) for number in person.numbers if number.isdecimal()}
        return bool(by_id and numbers) and by_id.isdisjoint(numbers)


def _matching(entries: Iterable[str], people: Sequence[set[str]]) -> list[bool]:
    """An entry that names nobody exactly may have lost its case or its leading zeros in a spreadsheet."""
    exact = set(entries)
    loose = set(map(_loosely, exact.difference(*people)))
    return [not exact.isdisjoint(names) or not loose.isdisjoint(map(_loosely, names)) for names in people]


def _loosely(name: str) -> str:
    return name.casefold().removesuffix(".0").lstrip("0")


Fetch = Callable[[frozenset[str]], list[Resource]]
Entries = dict[str, set[str]]
"""For each entry of a list, the keys that it may mean."""

_MOST_GROUPS = 1000
_WIDEST_NUMBER = 12


class Roster(NamedTuple):
    found: list[Resource]
    keys: set[str]
    """By which the list names the Patients that were found."""
    missing: list[set[str]]
    """For each entry that names no Patient, the keys that were tried."""


def roster_of(study: Study, patients: Fetch, groups: Fetch) -> Roster:
    settings = study.mapping.patients
    if not settings.only:
        return _resolved({key: {key} for key in _members(str(settings.group), groups, study)}, patients)
    entries = _entries(PatientList.read(settings.only, "to start from"), settings.number_system)
    exact = _resolved(entries, patients)
    if not exact.missing:
        return exact
    loose = _resolved({min(keys): set(_respelt(keys)) for keys in exact.missing}, patients)
    return Roster(exact.found + loose.found, exact.keys | loose.keys, loose.missing)


def _entries(listed: PatientList, system: str | None) -> Entries:
    if listed.numbers and not system:
        raise CohortError(
            "The list in mapping.patients.only has patient numbers. Say which identifier they are, as in "
            'number_system = "https://hospital.example.org/patient-number" under [mapping.patients].'
        )
    entries = {f"id {id}": {id} for id in listed.ids}
    entries |= {f"number {number}": {f"{system}|{number}"} for number in listed.numbers}
    entries |= {cell: {cell, f"{system}|{cell}"} if system else {cell} for cell in listed.either}
    if not entries:
        raise CohortError("The list in mapping.patients.only names nobody. Export it again.")
    return entries


def _respelt(keys: Iterable[str]) -> Iterator[str]:
    """A spreadsheet may have changed the case, or dropped leading zeros."""
    for key in keys:
        system, bar, value = key.rpartition("|")
        padded = (value.zfill(width) for width in range(len(value), _WIDEST_NUMBER + 1) if value.isdecimal())
        yield from (system + bar + form for form in {value, value.lower(), value.upper(), *padded})


def _resolved(entries: Entries, fetch: Fetch) -> Roster:
    resources, carriers = fetch(frozenset().union(*entries.values())), defaultdict(set)
    for patient in resources:
        for key in (patient.id, *own_keys(elements_of(patient.json, "Patient").identifier)):
            carriers[key].add(patient.id)
    meant = {entry: {key for key in keys if key in carriers} for entry, keys in entries.items()}
    for entry, keys in meant.items():
        if len(keys) > 1 and not set.intersection(*(carriers[key] for key in keys)):
            raise CohortError(
                "An entry of the list in mapping.patients.only fits two patients. Write ids as Patient/123, or "
                "head a column of the hospital's numbers with patient_number, with their leading zeros.",
                private=[entry],
            )
    keys = set[str]().union(*meant.values())
    ids = {id for key in keys for id in carriers[key]}
    return Roster(
        [patient for patient in resources if patient.id in ids],
        keys,
        [entries[e] for e in meant if not meant[e]],
    )


def _members(group: str, fetch: Fetch, study: Study) -> set[str]:
    """Those of the Groups inside it too. Whoever is inactive, or whose period is over, is no member."""
    members, seen, wanted = set[str](), set[str](), {group.removeprefix("Group/")}
    while wanted:
        seen |= wanted
        groups = fetch(frozenset(wanted))
        if len(groups) < len(wanted) or len(seen) > _MOST_GROUPS:
            raise CohortError(
                "The source does not have the Group that mapping.patients.group names, or one inside it, or "
                f"they are over {_MOST_GROUPS:,}. Check the id, and that the login may read Groups."
            )
        current = [member.entity for resource in groups for member in _current(resource, study)]
        members.update(filter(None, (key_of(reference, "Patient") for reference in current)))
        inner = (reference for reference in current if reference and "Group/" in (reference.reference or ""))
        wanted = {key for reference in inner if (key := key_of(reference, "Group"))} - seen
    if not members:
        raise CohortError(
            "The Group that mapping.patients.group names lists no current patient. Check its members."
        )
    return members


def _current(resource: Resource, study: Study) -> list[Member]:
    zone, now = study.mapping.time_zone, datetime.now(UTC)
    try:
        group = decode(resource, Group)
        if why_unused := unknown_modifier(
            (url for part in (group, *group.member) for url in part.modifiers), study
        ):
            raise Malformed(why_unused)
        periods = [
            [moment(at, "member.period", zone) for at in (m.period.start, m.period.end)] for m in group.member
        ]
    except Malformed as problem:
        raise CohortError(f"The Group that mapping.patients.group names cannot be read: {problem}.") from None
    return [
        member
        for member, (start, end) in zip(group.member, periods, strict=True)
        if group.active
        and not (member.inactive or (start and start.instant > now) or (end and end.end(zone) < now))
    ]
