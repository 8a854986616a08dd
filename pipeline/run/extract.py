"""The assets that read the source. Each asks only about the patients who remain."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial, reduce
from operator import or_

import pandas as pd
import pyarrow as pa

from pipeline.cohort import needs
from pipeline.cohort.decisions import remaining
from pipeline.cohort.first_diagnosis import GROUPS
from pipeline.cohort.records import link_records
from pipeline.cohort.timeline import as_events, condition_events
from pipeline.errors import CohortError
from pipeline.fhir.references import is_identifier
from pipeline.fhir.rows.encounters import SubjectRows
from pipeline.run.account import READ_CHECKS
from pipeline.run.asset import Asset, Upstream
from pipeline.run.context import RunContext
from pipeline.run.event_reader import EventReader
from pipeline.run.reader import (
    keys_by_patient,
    of_people,
    refuse_malformed_conditions,
    subjects_of,
    taking_part,
    with_left_out,
)
from pipeline.run.source_reader import Read
from pipeline.store.parts import set_aside
from pipeline.study.base import Study
from pipeline.study.codes import LabelCodes
from pipeline.study.dates import parse_moment
from pipeline.study.events import ADMISSION, DISCHARGE, Event
from pipeline.tables import extracted
from pipeline.tables.columns import flattened, in_order, is_among
from pipeline.tables.computed import AssetResult, Frames
from pipeline.tables.early_warning import ADMISSIONS
from pipeline.tables.extracted import CONDITIONS, HISTORY_KINDS, LEFT_OUT, ROSTER, patients_of
from pipeline.tables.prediction import EVENTS, SUBJECTS, UNTELLING
from pipeline.tables.schema import Table, to_frame
from pipeline.tables.times import NEVER, instants, parse_times, tick_of

_SUBJECT_COLUMNS = {
    "subjects": "subject",
    "conditions": "subject",
    "admissions": "subject",
    "index_events": "patient_id",
}
_IN_HOSPITAL = "The source learns only of deaths in hospital, so the outcome is undercounted."


def reading(
    tables: Sequence[Table], needed: Sequence[str], read: Callable[[EventReader, Upstream], AssetResult]
) -> Asset:
    """An asset that is named after its first table."""
    name = tables[0].name

    def compute(context: RunContext, upstream: Upstream) -> AssetResult:
        return read(EventReader(context, name), upstream)

    return Asset(
        name, tables[0].description, tuple(tables), tuple(needed), compute, READ_CHECKS, reads_source=True
    )


def events_table(name: str, description: str) -> Table:
    return replace(EVENTS, name=name, description=description, is_published=False)


def first_assets(study: Study) -> list[Asset]:
    """Who has an index event, and those patients with their Encounters."""
    index = study.cohort.stages["index"]
    tables = [
        SUBJECTS,
        ROSTER,
        LEFT_OUT,
        events_table("index_events", "Index events that need no stay to be dated, under their subject's key"),
        *[CONDITIONS] * bool(_labels(study, index)),
        *[ADMISSIONS] * _is_by_stay(index),
    ]
    tables.sort(key=lambda each: each.name != study.cohort.first_asset)
    found = ("subjects", *["conditions"] * (CONDITIONS in tables))
    return [
        reading(tables, (), _subjects),
        reading([extracted.patients_table(study)], (*found, LEFT_OUT.name), _patients),
        reading([extracted.encounters_table(study)], (*found, "patients"), _encounters),
    ]


def _is_by_stay(index: Sequence[Event]) -> bool:
    return any(each.name in (ADMISSION, DISCHARGE) and each.resource == "Encounter" for each in index)


def _subjects(reader: EventReader, upstream: Upstream) -> AssetResult:
    study, index, outcome = reader.study, reader.study.cohort.stages["index"], reader.study.cohort.outcome
    if outcome and outcome.counts_later_deaths and study.mapping.deaths is None:
        raise CohortError(
            "The outcome counts deaths after discharge, which most hospitals never learn of. Say under [mapping] "
            'which the source has: deaths = "all", or deaths = "in_hospital".'
        )
    follow_up = outcome.follow_up if outcome else "stay"
    reader.account.caveats += [_IN_HOSPITAL] * (follow_up != "stay" and study.mapping.deaths == "in_hospital")
    start, labels = reader.start, _labels(study, index)
    rows = list[pa.Table]()
    reader.stream_events(index, start, rows.append)
    [events] = reader.counted([as_events([to_frame(pa.concat_tables(rows))], study.mapping.time_zone)], index)
    conditions = reader.conditions(labels, start) if labels else CONDITIONS.frame()
    found = conditions["label"].unique()
    reader.require_present((each for each in index if each.resource != "Encounter"), found, start)
    found_by = [
        events.loc[events["doubt"].isna(), ["patient_id"]]
        .drop_duplicates()
        .set_axis(["subject"], axis="columns"),
        _counting(conditions[~conditions["label"].isin(HISTORY_KINDS) | bool(study.target)]),
        *_with_encounters(reader, [each for each in index if each.name in study.encounter_selectors], start),
    ]
    tables, facts = {"index_events": events, "conditions": conditions, "roster": reader.roster()}, {}
    if _is_by_stay(index) or (follow_up == "data_end" and not study.mapping.complete_until):
        tables["admissions"] = reader.admissions(start)
    if _is_by_stay(index):
        pairs = tables["admissions"].dropna(subset="subject").rename(columns={"encounter_id": "encounter"})
        found_by.append(pairs)
    if follow_up == "data_end":
        facts["data_end"] = _data_end(tables.get("admissions"), study).isoformat()
    if not _is_by_stay(index):
        tables.pop("admissions", None)
    tables["subjects"] = in_order(pd.concat(map(SUBJECTS.filled, found_by)), ["subject"], ["encounter"])
    result = reader.result(**_without_left_out(reader, tables))
    return replace(result, facts={**result.facts, **facts})


def _without_left_out(reader: EventReader, tables: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    """The list to leave out is applied here, once, before anything is stored. No later asset reads those on it."""
    subjects = {name: tables[name][column] for name, column in _SUBJECT_COLUMNS.items() if name in tables}
    owners = reader.left_out(pd.concat(subjects.values()))
    people = keys_by_patient({key: id for key, id in owners.items() if key == id or not is_identifier(key)})
    is_out = {name: column.isin(list(owners)) for name, column in subjects.items()}
    candidates = subjects["subjects"][is_out["subjects"]].map(owners)
    people = people[people["patient_id"].isin(candidates)]
    conditions = tables["conditions"][is_out["conditions"] & tables["conditions"]["ignored_because"].isna()]
    for group in reversed(GROUPS):  # whoever has a target diagnosis counts in that flow alone
        members = conditions.loc[conditions["label"].isin(list(reader.study.labels(group))), "subject"]
        people = people.assign(
            group=people["group"].mask(people["patient_id"].isin(members.map(owners)), group)
        )
    return tables | {name: tables[name][~is_out[name]] for name in subjects} | {LEFT_OUT.name: people}


def _counting(conditions: pd.DataFrame) -> pd.DataFrame:
    return conditions.loc[conditions["ignored_because"].isna(), ["subject", "encounter"]]


def _patients(reader: EventReader, upstream: Upstream) -> AssetResult:
    people = reader.patients(upstream["subjects"]["subject"])
    if "conditions" in upstream:
        refuse_malformed_conditions(upstream["conditions"], people)
    return reader.result(patients=with_left_out(people, upstream[LEFT_OUT.name], reader.study))


def _encounters(reader: EventReader, upstream: Upstream) -> AssetResult:
    study, patients = reader.study, taking_part(upstream["patients"])
    named = pd.concat(
        [upstream["subjects"], _counting(upstream.get("conditions", CONDITIONS.frame()))]
    ).dropna()
    named = named.assign(subject=patients_of(named["subject"], patients).array).dropna()
    linked = dict(zip(named["encounter"].tolist(), named["subject"].tolist(), strict=True))
    found = reader.encounters(patients, linked, study.needs_encounters)
    timed = flattened(found["matching_events"])[1].unique().to_pylist()
    matched = [event.split()[0] for event in timed]
    reader.require_present(
        (study.cohort.events[name] for name in study.encounter_selectors), matched, patients
    )
    if not found["is_inpatient"].any():
        reader.require_stays(patients)
    return reader.result(encounters=found)


def _with_encounters(
    reader: EventReader, events: Sequence[Event], of: pd.DataFrame | None
) -> Iterator[pd.DataFrame]:
    """The subjects of the Encounters that these events select."""
    if events:
        classes = [each.selectors.get("classes") for each in events]
        codes = (
            frozenset(code for _, code in reduce(or_, filter(None, classes)).exact) if all(classes) else None
        )
        builder = partial(SubjectRows, reader.study, {each.name for each in events})
        criteria = {"classes": codes} if of is None else subjects_of(of)
        yield of_people(reader.table(Read("Encounter", SUBJECTS, builder, criteria)), of)


def _data_end(admissions: pd.DataFrame | None, study: Study) -> datetime:
    zone = study.mapping.time_zone
    if study.mapping.complete_until or admissions is None:
        return parse_moment(str(study.mapping.complete_until), zone).instant
    starts = admissions.loc[~admissions["is_part"] & admissions["subject"].notna(), "start"]
    times = parse_times(starts, zone).instant
    if len(past := times[(times != NEVER) & (times <= tick_of(datetime.now(UTC)))]):
        return instants(past).max().to_pydatetime()
    raise CohortError(
        "The source has no admission in the past by which to tell when its data ends. Check that its inpatient "
        "stays are recognised (`fhir-cohort doctor`), or say so under [mapping], as in complete_until = 2025-12-31."
    )


def _stage_table(stage: str) -> Table:
    return events_table(f"{stage}_events", f"The events of the {stage}s, of the patients who remain")


def stage_asset(stage: str, previous: str) -> Asset:
    """Reads the events of the inputs, or of the outcome, for whoever remains after the asset `previous`."""
    table = _stage_table(stage)
    tables = (table, UNTELLING) if stage == "outcome" else (table,)
    return reading(tables, (previous, "patients", "encounters", "stays"), partial(_stage, stage, previous))


def _stage(stage: str, previous: str, reader: EventReader, tables: Upstream) -> AssetResult:
    study, cohort, moments = reader.study, reader.study.cohort, remaining(tables[previous])
    people = tables["patients"][is_among(moments["patient_id"], tables["patients"]["patient_id"])]
    own = [
        each
        for each in cohort.stages[stage]
        if each.is_declared and each not in cohort.stages["index"] and each.resource != "Encounter"
    ]
    told = [
        one.event
        for one in cohort.endings["event"]
        if one.event in study.label_codes and stage == "outcome" and not cohort.events[one.event].is_absent
    ]
    labels = _labels(study, [*own, *(cohort.events[name] for name in told)])
    labels |= {needs.CODED + name: LabelCodes(cohort.events[name].codes.systems) for name in told}
    parts, windows = reader.context.parts(people), None
    if any(each.resource == "Observation" for each in own):
        windows = (needs.input_windows if stage == "input" else needs.outcome_windows)(moments, study)
    reader.stream_events(own, people, partial(parts.add, "events"), windows)
    if labels:
        reader.stream(reader.of_conditions(labels, people), partial(parts.add, "conditions"))
        parts.add_from(tables, "patients", "encounters", "stays")
    untelling, malformed, zone = list[pd.DataFrame](), list[pd.DataFrame](), study.mapping.time_zone

    def of_part(part: Frames) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
        """Its events, its stays that cannot tell, and its malformed Conditions."""
        if not labels:
            return as_events([part["events"]], zone), UNTELLING.frame(), CONDITIONS.frame()
        conditions = part["conditions"]
        linked, stays = link_records(conditions, part["patients"], part["encounters"], study)
        coded = linked[linked["label"].isin([each.name for each in own])]
        return (
            as_events([part["events"], condition_events(coded, stays, zone)], zone),
            needs.untelling(part["stays"], linked, told),
            conditions[conditions["malformed"].notna() & conditions["label"].isin(list(study.label_codes))],
        )

    dated = set_aside(parts.map("Dating events", of_part), untelling, malformed)
    events = reader.context.spilled(_stage_table(stage), reader.counted(dated, own))
    refuse_malformed_conditions(pd.concat(malformed), people)
    if len(people):
        reader.require_present(own, (), people)
    return reader.result(
        **{f"{stage}_events": events, UNTELLING.name: pd.concat(untelling, ignore_index=True)}
    )


def _labels(study: Study, events: Sequence[Event]) -> dict[str, LabelCodes]:
    return {each.name: study.label_codes[each.name] for each in events if each.resource == "Condition"}
