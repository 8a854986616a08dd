"""The cohort's assets where a candidate is a moment of prediction, as a study file states it."""

from dataclasses import replace
from datetime import datetime
from functools import partial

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
from pipeline.run.checks import column_checks, verdict_note
from pipeline.run.cohort import criterion_assets, included, require_candidates
from pipeline.run.context import RunContext
from pipeline.run.extract import events_table, stage_asset
from pipeline.run.reader import taking_part
from pipeline.study.checking import Types
from pipeline.study.prediction import PredictionStudy
from pipeline.tables import prediction as declared
from pipeline.tables.cohort import ATTRITION
from pipeline.tables.computed import AssetResult, blocking, fails_with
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


def _coded(events: pd.DataFrame) -> list[str]:
    """The events that the source writes as codes rather than numbers."""
    counts = events.groupby("name")[["text", "value"]].count()
    return list(counts.index[counts["text"] > counts["value"]])


def _types(study: PredictionStudy, events: pd.DataFrame) -> tuple[Types, Types]:
    """Of each event's value, and of each input."""
    coded = _coded(events)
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
    moments = index.candidates(events, spans, people, study, _types(study, events)[0])
    left_out = everyone.loc[everyone["is_left_out"], "patient_id"]
    rows = (
        {"patient_id": each, "excluded_at": "left_out", "reason": str(Reason.LEFT_OUT)} for each in left_out
    )
    moments = pd.concat([moments, declared.CANDIDATES.frame(rows)], ignore_index=True)
    require_candidates(moments, f"no {' or '.join(study.cohort.index.event)} that counts")
    found = {"candidates": moments, "stays": spans, "people": people, "timeline": events}
    return AssetResult(found, notes=verdict_note(moments, "at_risk", study))


def _inputs(study: PredictionStudy, context: RunContext, tables: Upstream) -> AssetResult:
    events = pd.concat([tables["timeline"], tables["input_events"]], ignore_index=True)
    values, types = _types(study, events)
    moments = index.with_person(remaining(tables["candidates"]), tables["people"], study.mapping.time_zone)
    found = inputs(moments, events, study.cohort.inputs, values, types)
    names = [each.name for stage in ("index", "input") for each in study.cohort.stages[stage]]
    checks = {"events_arrive": fails_with(stops.vanished_events(found, events, names, study))}
    return AssetResult({"inputs": found}, checks, schemas=[declared.inputs_table(study, types)])


def _samples(study: PredictionStudy, previous: str, context: RunContext, tables: Upstream) -> AssetResult:
    known = pd.concat([tables["timeline"], tables["input_events"]], ignore_index=True)
    followed = pd.concat([tables["timeline"], tables["outcome_events"]], ignore_index=True)
    decisions, samples = outcomes(
        tables[previous],
        tables["inputs"],
        followed,
        tables["stays"],
        tables["people"],
        tables[declared.UNTELLING.name],
        study.definition.outcome,
        _types(study, followed)[0],
        repeats=bool(study.cohort.index.repeat),
    )
    events = pd.concat([known, tables["outcome_events"]]).drop_duplicates(
        ["patient_id", "name", "resource_id", "part"]
    )
    samples = with_columns(samples, tables["patients"], tables["encounters"], study)
    events = events.sort_values(["patient_id", "name", "happened_at", "resource_id", "part"])
    later = [each.name for each in study.cohort.stages["outcome"] if each not in study.cohort.stages["input"]]
    checks = {"outcomes_arrive": fails_with(stops.vanished_events(samples, followed, later, study))}
    result = included(study, decisions, samples, checks, samples=samples, events=events)
    return replace(result, schemas=[declared.samples_table(study, _types(study, known)[1])])
