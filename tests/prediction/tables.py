"""Histories whose times are hours from one midnight, through the engine, with no files or Dagster."""

from datetime import UTC, datetime, timedelta

import pandas as pd

from pipeline.cohort import index
from pipeline.cohort.criteria import criterion
from pipeline.cohort.decisions import remaining
from pipeline.cohort.inputs import inputs
from pipeline.cohort.outcome import outcomes
from pipeline.cohort.timeline import as_events
from pipeline.study.load import parse_study
from pipeline.tables import prediction as declared
from pipeline.tables.prediction import PEOPLE, SPANS, UNTELLING
from pipeline.tables.schema import records

ZERO = datetime(2020, 1, 1, tzinfo=UTC)
EVENTS = {
    "lab": {"resource": "Observation", "codes": ["1-1"], "unit": "1"},
    "drug": {"resource": "MedicationAdministration", "codes": ["heparin"]},
    "stroke": {"resource": "Condition", "icd10": ["I63"]},
}


def time(hour):
    return None if hour is None else ZERO + timedelta(hours=hour)


def study(index=None, inputs=None, criteria=None, outcome=None, events=None, **more):
    definition = {
        "events": events or EVENTS,
        "index": {"event": "admission", "take": "every"} | (index or {}),
        "inputs": inputs or {},
        "criteria": criteria or {},
        "outcome": {"name": "bad", "events": ["death"], "within": "48h", "follow_up": "data_end"}
        | (outcome or {}),
    }
    return parse_study(
        {"name": "test", "title": "Test", "kind": "prediction", "definition": definition} | more
    )


def event(name, at, value=None, known=None, end="none", of="p", id="", **more):
    """`end` is None for what is still under way."""
    over = at if end == "none" else end
    times = {"happened_at": at, "known_at": at if known is None else known, "end_known_at": over}
    times["ended_at"] = None if end == "none" else end
    row = {
        "patient_id": of,
        "name": name,
        "resource": EVENTS.get(name, {}).get("resource"),
        "resource_id": id,
        "value": value,
    }
    return row | {key: time(hour) for key, hour in times.items()} | more


def run(study, events, stays=(("p", 0, 100),), people=None, untelling=()):
    """The decisions and the samples. A stay is (patient, admission, discharge); `people` has each one's facts."""
    people = people or {"p": {}}
    spans = [
        {
            "patient_id": of,
            "encounter_id": f"{of}-{start}",
            "admitted_at": time(start),
            "discharged_at": time(end),
        }
        | {"lasts_until": time(start + 8760 if end is None else end), "is_unclear": False}
        for of, start, end in stays
    ]
    rows = [*events, *(event("admission", start, end=end, of=of) for of, start, end in stays)]
    rows += [event("discharge", end, of=of) for of, _, end in stays if end is not None]
    rows += [
        event("death", own["died_at"], of=of) for of, own in people.items() if own.get("died_at") is not None
    ]
    facts = ({"followed_until": 1000, "born_at": -50 * 8766} | own for own in people.values())
    everyone = PEOPLE.frame(
        {"patient_id": of} | {k: time(v) for k, v in own.items()}
        for of, own in zip(people, facts, strict=True)
    )
    events, spans, values = (
        as_events([declared.EVENTS.frame(rows)], UTC),
        SPANS.frame(spans),
        study.value_types(),
    )
    decisions = index.candidates(events, spans, everyone, study, values)
    moments = index.with_person(remaining(decisions), everyone, UTC)
    known = inputs(moments, events, study.cohort.inputs, values, study.types)[
        ["patient_id", "at", *study.types]
    ]
    for name, defined in study.cohort.criteria.items():
        if defined.description:
            decisions = criterion(name, defined).apply(decisions, {"inputs": known}, study)
    unclear = UNTELLING.frame({"encounter_id": each} for each in untelling)
    found = outcomes(
        decisions,
        known,
        events,
        spans,
        everyone,
        unclear,
        study.definition.outcome,
        values,
        bool(study.definition.index.repeat),
    )
    return [records(each.assign(at=(each["at"] - ZERO) / pd.Timedelta(hours=1))) for each in found]
