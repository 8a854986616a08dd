"""The cohort's assets where a candidate is a moment of prediction, as a study file states it."""

from collections import Counter
from dataclasses import replace
from datetime import datetime
from functools import partial
from itertools import chain

import pandas as pd

from pipeline.cohort import index, stops, timeline
from pipeline.cohort.decisions import remaining
from pipeline.cohort.inputs import inputs
from pipeline.cohort.outcome import outcomes
from pipeline.cohort.records import link_records
from pipeline.cohort.rules import Reason
from pipeline.cohort.values import with_columns
from pipeline.errors import CohortError
from pipeline.run.asset import Asset, Upstream
from pipeline.run.checks import column_checks
from pipeline.run.cohort import criterion_assets, included, require_candidates
from pipeline.run.context import RunContext
from pipeline.run.extract import events_table, stage_asset
from pipeline.run.reader import taking_part
from pipeline.store.parts import set_aside
from pipeline.study.checking import Types
from pipeline.study.prediction import PredictionStudy
from pipeline.tables import prediction as declared
from pipeline.tables.cohort import ATTRITION
from pipeline.tables.computed import AssetResult, Frames, batches_of, blocking, fails_with
from pipeline.tables.extracted import CONDITIONS, patients_of


def assets(study: PredictionStudy) -> list[Asset]:
    criteria, last = criterion_assets(study, declared.CANDIDATES)
    is_coded = any(each.resource == "Condition" for each in study.cohort.stages["index"])
    dated = events_table("timeline", "Index events, stays, other Encounters and deaths")
    known = ("inputs", "patients", "encounters", "people", "stays", "timeline", "input_events")
    return [
        Asset(
            "candidates",
            "Each moment of prediction. Those at which the patient is dead, or no longer followed, are excluded",
            (declared.CANDIDATES, declared.SPANS, declared.PEOPLE, dated),
            ("subjects", "index_events", *["conditions"] * is_coded, "patients", "encounters"),
            partial(_candidates, study),
        ),
        stage_asset("input", "candidates"),
        Asset(
            "inputs",
            "Each input of each moment, from what was known by then",
            (declared.inputs_table(study, study.types),),
            ("candidates", "people", "timeline", "input_events"),
            partial(_inputs, study),
            blocking(events_arrive="Each required event is among the inputs of the latest samples"),
        ),
        *criteria,
        stage_asset("outcome", last),
        Asset(
            "samples",
            "Follows each moment that remains to the outcome, its horizon, or the end of follow-up",
            (declared.samples_table(study, study.types), declared.DECISIONS, ATTRITION, declared.EVENTS),
            (last, *known, "outcome_events", declared.UNTELLING.name),
            partial(_samples, study, last),
            blocking(outcomes_arrive="Each required event of the outcome follows some of the latest samples")
            | column_checks(study),
        ),
    ]


def _types(study: PredictionStudy, tables: Frames, *names: str) -> tuple[Types, Types]:
    """Of each event's value, and of each input. An event is text if the source writes it as codes more than numbers."""
    batches = (rows for name in names for rows in batches_of(tables, name, ["name", "text", "value"]))
    counts = (rows.group_by("name").aggregate([("text", "count"), ("value", "count")]) for rows in batches)
    surplus = Counter[str]()
    for row in chain.from_iterable(each.to_pylist() for each in counts):
        surplus[row["name"]] += row["text_count"] - row["value_count"]
    coded = sorted(+surplus)
    try:
        return study.value_types(coded), study.input_types(coded)
    except ValueError as error:
        raise CohortError(
            f"The source gives codes, not numbers, for {', '.join(coded)}, and the study reads numbers ({error}). "
            f'Give each code its number under [mapping.events.{coded[0]}], as in values = {{ "alert" = 0 }}.'
        ) from None


def _candidates(study: PredictionStudy, context: RunContext, tables: Upstream) -> AssetResult:
    everyone, encounters, zone = tables["patients"], tables["encounters"], study.mapping.time_zone
    patients, data_end = taking_part(everyone), tables.facts["subjects"].get("data_end")
    conditions = tables.get("conditions", CONDITIONS.frame())
    conditions = conditions[patients_of(conditions["subject"], patients).notna()]
    linked, stays = link_records(conditions, patients, encounters, study)
    people = timeline.people(
        patients, encounters, stays, data_end and datetime.fromisoformat(data_end), study
    )
    own = tables["index_events"].assign(patient_id=lambda rows: patients_of(rows["patient_id"], patients))
    dated = (
        own.dropna(subset="patient_id"),
        *timeline.stay_events(stays, encounters, people, zone),
        timeline.condition_events(linked, stays, zone),
        timeline.death_events(people),
    )
    events, spans = timeline.as_events(dated, zone), timeline.spans(stays, zone)
    moments = index.candidates(events, spans, people, study, _types(study, {"events": events}, "events")[0])
    left_out = everyone.loc[everyone["is_left_out"], "patient_id"]
    rows = (
        {"patient_id": each, "excluded_at": "left_out", "reason": str(Reason.LEFT_OUT)} for each in left_out
    )
    moments = pd.concat([moments, declared.CANDIDATES.frame(rows)], ignore_index=True)
    require_candidates(moments, f"no {' or '.join(study.cohort.index.event)} that counts")
    found = {"candidates": moments, "stays": spans, "people": people, "timeline": events}
    return AssetResult(found)


def _inputs(study: PredictionStudy, context: RunContext, tables: Upstream) -> AssetResult:
    values, types = _types(study, tables, "timeline", "input_events")

    def of_part(part: Frames) -> tuple[pd.DataFrame, pd.DataFrame]:
        events = pd.concat([part["timeline"], part["input_events"]], ignore_index=True)
        moments = index.with_person(remaining(part["candidates"]), part["people"], study.mapping.time_zone)
        return inputs(moments, events, study.cohort.inputs, values, types), stops.last_required(events, study)

    parts, seen = context.parts(tables["people"]).add_from(tables, *tables), list[pd.DataFrame]()
    found = pd.concat(set_aside(parts.map("Finding inputs", of_part), seen), ignore_index=True)
    names = [each.name for stage in ("index", "input") for each in study.cohort.stages[stage]]
    checks = {"events_arrive": fails_with(stops.vanished_events(found, pd.concat(seen), names, study))}
    return AssetResult({"inputs": found}, checks, schemas=[declared.inputs_table(study, types)])


def _samples(study: PredictionStudy, previous: str, context: RunContext, tables: Upstream) -> AssetResult:
    values = _types(study, tables, "timeline", "outcome_events")[0]

    def of_part(part: Frames) -> tuple[pd.DataFrame, ...]:
        followed = pd.concat([part["timeline"], part["outcome_events"]], ignore_index=True)
        decisions, samples = outcomes(
            part[previous],
            part["inputs"],
            followed,
            part["stays"],
            part["people"],
            part[declared.UNTELLING.name],
            study.definition.outcome,
            values,
            repeats=bool(study.cohort.index.repeat),
        )
        events = timeline.together(part[name] for name in ("timeline", "input_events", "outcome_events"))
        return events, decisions, samples, stops.last_required(followed, study)

    parts = context.parts(tables["patients"]).add_from(tables, *tables.keys() - {"patients", "encounters"})
    found: tuple[list[pd.DataFrame], ...] = [], [], []
    events = context.spilled(declared.EVENTS, set_aside(parts.map("Following up", of_part), *found))
    decisions, samples = (pd.concat(each, ignore_index=True) for each in found[:2])
    samples = with_columns(samples, tables["patients"], tables["encounters"], study)
    later = [each.name for each in study.cohort.stages["outcome"] if each not in study.cohort.stages["input"]]
    checks = {
        "outcomes_arrive": fails_with(stops.vanished_events(samples, pd.concat(found[2]), later, study))
    }
    result = included(study, decisions, samples, checks, samples=samples, events=events)
    return replace(
        result, schemas=[declared.samples_table(study, _types(study, tables, "timeline", "input_events")[1])]
    )
