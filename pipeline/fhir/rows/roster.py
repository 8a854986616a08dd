"""The patients that a study starts from: those on the site's list, or the members of a Group."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from pipeline.errors import CohortError
from pipeline.fhir.matching import elements_of, own_keys
from pipeline.fhir.references import key_of
from pipeline.fhir.resources.group import Group, Member
from pipeline.fhir.rows.malformed import Malformed, decode, modifier_doubt, moment
from pipeline.fhir.rows.patient_list import PatientList
from pipeline.fhir.source import Resource
from pipeline.study.base import Study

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
        if doubt := modifier_doubt((url for part in (group, *group.member) for url in part.modifiers), study):
            raise Malformed(doubt)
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
