"""The first asset: who has an index event, and who they are. The site's lists are applied before anything is stored."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import datetime
from itertools import count

import pandas as pd

from pipeline.cohort import stops
from pipeline.cohort.people import DataPeriod, period_of
from pipeline.cohort.spans import new_events
from pipeline.errors import CohortError
from pipeline.fhir.references import is_identifier
from pipeline.fhir.rows.patient_lists import PatientList, roster_of
from pipeline.fhir.rows.patients import People
from pipeline.fhir.source import Resource
from pipeline.run.asset import Asset
from pipeline.run.extract import by_type, reading
from pipeline.run.presence import Presence
from pipeline.run.reader import Reader, require_shallow
from pipeline.study.base import Study
from pipeline.study.events import ADMISSION, DISCHARGE, Event
from pipeline.study.stays import StayMapping
from pipeline.tables.cohort import ONE_FLOW
from pipeline.tables.collection import Tables
from pipeline.tables.computed import AssetResult
from pipeline.tables.database import as_table, literal
from pipeline.tables.events import Fault, occurrences_table
from pipeline.tables.extracted import ROSTER, SUBJECTS, owners_of, patients_table

NAME, _PERIOD = "patients", "period_of_admissions"
_IN_HOSPITAL = "The source learns only of deaths in hospital, so the outcome is undercounted."
_OF_NOBODY = "patient_key IS NULL AND is_inpatient AND NOT is_void AND part_of IS NULL"
_RESTRICTED = "Only the patients on the site's list, or in its Group, were studied."


def asset(study: Study) -> Asset:
    tables = (patients_table(study), SUBJECTS, ROSTER, occurrences_table(study, "index_occurrences"))
    return replace(
        reading(tables, (), _patients),
        description="Everyone who has an index event, with merged Patients joined",
    )


def _patients(reader: Reader, upstream: Tables) -> AssetResult:
    db, study = reader.db, reader.study
    _require_deaths_stated(reader)
    listed = _start_from_list(reader) if study.mapping.patients.is_restricted else None
    views, with_stays = _index_occurrences(reader), _index_encounters(reader)
    db.table("found", " UNION ALL BY NAME ".join(_subjects(views.values(), with_stays, study)))
    everyone = _people(reader, db.values("SELECT DISTINCT patient_key FROM found ORDER BY ALL"))
    left_out = _on_list_to_leave_out(everyone, study)
    patients = everyone.frame(left_out)
    reader.account.stops += filter(None, [stops.patients_missing(patients[~patients["is_left_out"]], study)])
    db.add("patients", patients)
    reader.account.count_needed(
        db, "Patient", "SELECT patient_id AS resource_id, patient_id, why_unused FROM patients"
    )
    db.table(
        "taking_part", "SELECT patient_id, unnest(keys) AS patient_key FROM patients WHERE NOT is_left_out"
    )
    db.add(
        "left_out",
        pd.DataFrame({"patient_key": [*left_out], "patient_id": [*left_out.values()]}, dtype="str"),
    )
    for view in views.values():
        reader.refuse_malformed(
            view, "patient_key IS NULL OR patient_key IN (SELECT patient_key FROM taking_part)"
        )
    # Whoever has only unconfirmed diagnoses is no candidate, but `explain` can say why. Their Patient is not read, so
    # it is not known whether they are on a list to leave out.
    is_unconfirmed = f"fault IN {literal([Fault.IGNORED, Fault.NOT_UNDERSTOOD])} AND resource = 'Condition'"
    occurrences = (
        f"""SELECT o.* REPLACE (coalesce(t.patient_id, patient_key) AS patient_id)
        FROM (SELECT *, {literal(type)} AS resource FROM {view}) o LEFT JOIN taking_part t USING (patient_key)
        WHERE t.patient_id IS NOT NULL OR {"false" if study.mapping.patients.leave_out else is_unconfirmed}"""
        for type, view in views.items()
    )
    if with_stays and (nobodys := db.value(f"SELECT count(*) FROM {with_stays} WHERE {_OF_NOBODY}")):
        reader.account.set_aside["Encounter", "it is an inpatient stay with no patient"] = nobodys
    subjects = """
        SELECT patient_id, arg_min("group", place) AS "group",
            list_sort(list_distinct(list(encounter) FILTER (NOT is_out))) AS encounters
        FROM found JOIN (
            SELECT *, false AS is_out FROM taking_part UNION ALL BY NAME SELECT *, true AS is_out FROM left_out
        ) USING (patient_key) GROUP BY patient_id ORDER BY patient_id"""
    table, write = occurrences_table(study, "index_occurrences"), reader.context.write
    result = reader.result(
        patients=patients,
        subjects=write(db, SUBJECTS, subjects),
        roster=ROSTER.frame({"key": key} for key in sorted(listed or ())),
        index_occurrences=write(
            db, table, f"{as_table(table, *occurrences)} ORDER BY patient_id, name, resource_id, part"
        ),
    )
    if period := _period_of_admissions(reader, with_stays):
        times = [period.start.isoformat(), period.end.isoformat()]
        return replace(result, facts={**result.facts, _PERIOD: [*times, period.stragglers]})
    return result


def period_of_admissions(upstream: Tables) -> DataPeriod | None:
    """As this asset found it."""
    if (period := upstream.facts[NAME].get(_PERIOD)) is None:
        return None
    start, end, stragglers = period
    return DataPeriod(datetime.fromisoformat(start), datetime.fromisoformat(end), stragglers)


def _require_deaths_stated(reader: Reader) -> None:
    outcome, deaths = reader.study.cohort.outcome, reader.study.mapping.deaths
    if outcome and outcome.counts_later_deaths and deaths is None:
        raise CohortError(
            "The outcome counts deaths after discharge, which most hospitals never learn of. Say under [mapping] "
            'which the source has: deaths = "all", or deaths = "in_hospital".'
        )
    if outcome and outcome.follow_up != "stay" and deaths == "in_hospital":
        reader.account.caveats.append(_IN_HOSPITAL)


def _start_from_list(reader: Reader) -> set[str]:
    """Has the reader ask only about the site's list or Group. Gives every key of those on it who take part."""
    study = reader.study
    roster = roster_of(
        study,
        lambda keys: reader.resources("Patient", keys=keys),
        lambda keys: reader.resources("Group", keys=keys),
    )
    if message := stops.unlisted(len(roster.missing), len(roster.missing) + len(roster.found), study):
        raise CohortError(message)
    if roster.missing:
        reader.account.set_aside["Patient", "on the list to start from, but not in the source"] = len(
            roster.missing
        )
    reader.account.caveats.append(_RESTRICTED)
    everyone = _people(reader, roster.keys, roster.found)
    left_out = _on_list_to_leave_out(everyone, study)
    people = everyone.frame(left_out)
    reader.db.add("listed", people)
    # A number on the list is no reference by identifier.
    reader.ask_about("SELECT patient_id, keys, []::VARCHAR[] AS used_keys FROM listed")
    return set(owners_of(people[~people["is_left_out"]])).union(*roster.missing)


def _index_occurrences(reader: Reader) -> dict[str, str]:
    """By type of resource, a view of those that the index stage reads, other than Encounters."""
    db, events = reader.db, new_events(reader.study.cohort, "index")
    views = {type: reader.occurrences(wanted) for type, wanted in by_type(events).items()}
    names = set[str]()
    for type, view in views.items():
        reader.count_unused(type, view)
        names.update(reader.names_found(view))
        if type != "Condition":
            named = f"(FROM {view} WHERE problem IS NULL)"
            reader.account.stops += filter(None, [stops.unconvertible(db, named, reader.study)])
    Presence(reader).require(events, names)
    return views


def _index_encounters(reader: Reader) -> str | None:
    """A view of the Encounters that are index events, and of the admissions where they tell when the data ends."""
    study = reader.study
    events = [
        event
        for event in study.cohort.happen_at(study.cohort.index.event)
        if event.resource in ("Encounter", "Patient")
    ]
    if _ends_with_admissions(study):
        events.append(study.cohort.events[ADMISSION])
    classes = {code for event in events for code in _classes_of(event, study.mapping.stays)}
    return reader.encounters(classes=None if None in classes else frozenset(classes)) if events else None


def _classes_of(event: Event, mapping: StayMapping) -> list[str | None]:
    """Those that an Encounter of this event can have, so that a source need give no others. None is any."""
    inpatient: list[str | None] = [*mapping.inpatient_classes] if mapping.goes_by_class else [None]
    if event.selection is None or (event.selection.is_whole and event.selection.facts.inpatient):
        return inpatient
    if "classes" in event.selection.codes and not event.selection.facts.inpatient:
        return [code for _, code in event.selection.codes["classes"].exact]
    return [None]


def _ends_with_admissions(study: Study) -> bool:
    outcome = study.cohort.outcome
    return bool(outcome and outcome.follow_up == "data_end" and not study.mapping.complete_until)


def _subjects(views: Iterable[str], with_stays: str | None, study: Study) -> Iterator[str]:
    """Queries of the `patient_key` and the `encounter` of each index event. A malformed resource may be one."""
    names = [event.name for event in study.cohort.happen_at(study.cohort.index.event)]
    flows = list(dict.fromkeys(study.cohort.groups.values()))
    places = " ".join(
        f"WHEN {literal(name)} THEN {flows.index(flow)}" for name, flow in study.cohort.groups.items()
    )
    place = f"CASE name {places} END" if places else "0"
    may_count = f"coalesce(fault = {literal(Fault.NO_TIME)}, true)"  # its stay may date it
    for view in views:
        yield f"""SELECT patient_key, COLUMNS('^(encounter|name)$'), {place} AS place,
            ({literal(flows or [ONE_FLOW])})[place + 1] AS "group"
            FROM {view}
            WHERE patient_key IS NOT NULL AND (name IN {literal(names)} AND {may_count} OR name IS NULL)"""
    if with_stays:
        is_index = f"list_has_any(list_transform(matching_events, lambda e: split_part(e, ' ', 1)), {literal(names)})"
        if not {ADMISSION, DISCHARGE}.isdisjoint(names):
            is_index += " OR is_inpatient AND NOT is_void"
        is_any = any(study.cohort.events[name].resource == "Encounter" for name in names)
        yield f"""SELECT patient_key, encounter_id AS encounter, 0 AS place, '{ONE_FLOW}' AS "group" FROM {with_stays}
            WHERE {is_any} AND patient_key IS NOT NULL AND ({is_index} OR is_inpatient IS NULL)"""
    yield "SELECT NULL::VARCHAR AS encounter WHERE false"


def _people(reader: Reader, keys: Iterable[str], known: Iterable[Resource] = ()) -> People:
    """The people behind these references, following merges both ways."""
    people, asked, searched = People(reader.study, keys, reader.bases), set[str](), set[str]()
    people.add(known)
    for depth in count():
        used, present = people.keys()
        if missing := used - asked - present:
            people.add(reader.resources("Patient", keys=frozenset(missing)))
            asked |= missing
        elif ids := {key for key in used | present if not is_identifier(key)} - searched:
            people.add(reader.resources("Patient", linked_to=frozenset(ids)))
            searched |= ids
        else:
            break
        require_shallow(depth // 2, "merged Patients")
    return people


def _on_list_to_leave_out(people: People, study: Study) -> dict[str, str]:
    path = study.mapping.patients.leave_out
    return people.on(PatientList.read(path)) if path else {}


def _period_of_admissions(reader: Reader, with_stays: str | None) -> DataPeriod | None:
    """For a study that follows patients until the source's admissions end."""
    if not _ends_with_admissions(reader.study):
        return None
    admissions = f"""SELECT start_at AS time FROM {with_stays}
        WHERE is_inpatient AND part_of IS NULL AND patient_key IS NOT NULL"""
    if (period := period_of(reader.db, admissions)) is None:
        raise CohortError(
            "The source has no admission by which to tell when its data ends. Check that its inpatient stays are "
            "recognised (`fhir-cohort doctor`), or say so under [mapping], as in complete_until = 2025-12-31."
        )
    return period
