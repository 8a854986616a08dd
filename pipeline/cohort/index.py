"""The moments of prediction, and who is at risk at them."""

from datetime import UTC, datetime, timedelta

import pyarrow as pa

from pipeline.cohort.ranges import holds
from pipeline.cohort.stays import LONGEST_STAY
from pipeline.cohort.windows import IS_VAGUE, event_row, ranged_value
from pipeline.study.base import Study
from pipeline.study.checking import Typed
from pipeline.study.definition import Index, length
from pipeline.study.events import DISCHARGE
from pipeline.tables.database import Database, literal
from pipeline.tables.events import Fault
from pipeline.tables.times import local_day, local_time

ANCHORS = 'patient_id, encounter_id, "at", index_at, admitted_at, discharged_at'
"""The columns of a moment from which its windows are counted."""
_MICROSECOND = timedelta(microseconds=1)


def latest_moment(study: Study) -> str:
    """As SQL. A discharge with only a date is placed at the start of its day, and may lie anywhere in it."""
    if study.cohort.index.event != (DISCHARGE,):
        return '"at"'
    return 'CASE WHEN "at" < discharged_at THEN discharged_at - INTERVAL 1 MICROSECOND ELSE "at" END'


def in_stays(rows: str, time: str) -> str:
    """A query of the rows, each with the inpatient stay that it lies in: the latest to have begun, if it lasts."""
    columns = ("encounter_id", "admitted_at", "discharged_at", "lasts_until", "is_unclear")
    inside = ", ".join(f"CASE WHEN s.lasts_until >= r.{time} THEN s.{name} END AS {name}" for name in columns)
    return f"""
        SELECT r.* EXCLUDE (encounter_id), {inside} FROM ({rows}) r
        ASOF LEFT JOIN (FROM stays WHERE is_inpatient AND admitted_at IS NOT NULL) s
            ON s.patient_id = r.patient_id AND s.admitted_at <= r.{time}"""


def with_person(moments: str, study: Study) -> str:
    """Adds the inputs that need no event, and `data_end`.

    An age is in years of 365.25 days, and never less than the completed years: nobody is 17 on their 18th birthday.
    """
    zone, until = study.mapping.time_zone, 'least("at", discharged_at)'
    today, days = local_day('"at"', zone), f"(epoch_us({until}) - epoch_us(admitted_at)) / 8.64e10"
    if study.cohort.index.event == (DISCHARGE,):  # between two dates lie whole days, whatever the clocks did
        are_dates = " AND ".join(f"{local_time(end, zone)}::TIME = '00:00'" for end in ("admitted_at", until))
        days = f"CASE WHEN {are_dates} THEN round({days}) ELSE {days} END"
    return f"""
        SELECT m.*, sex, data_end, greatest(
                (epoch_us("at") - epoch_us(born_at)) / 8.64e10 / 365.25,
                year({today}) - year(born_on)
                    - (month({today}) * 100 + day({today}) < month(born_on) * 100 + day(born_on))::INT
            ) AS age,
            {days} AS stay_days
        FROM ({moments}) m JOIN people USING (patient_id)"""


def candidates(db: Database, events: str, types: Typed, study: Study) -> str:
    """A query of each moment, with the verdicts of `study_period` and `at_risk` where those are no rules of their own.

    A patient who is left out has one row with no moment, and so has one whose index events all lack a date.
    """
    index, outcome = study.cohort.index, study.cohort.outcome
    _find_index_events(db, events, index, types)
    first, count, step = f"index_at + {literal(length(index.after))}", "1", 0
    if index.repeat:
        step = length(index.repeat) // _MICROSECOND
        count = f"greatest(1, (epoch_us(lasts_until) - epoch_us({first}) + {step - 1}) // {step})"
        count = f"least({count}, {index.max_moments})" if index.max_moments else count
    if index.repeat and outcome and outcome.follow_up == "stay":
        # No moment of a stay with no end can be followed.
        count = f"CASE WHEN discharged_at IS NULL OR discharged_at > cutoff THEN 1 ELSE {count} END"
    moments = f"""
        SELECT *, {first} AS first_at, {first} + to_microseconds((step - 1) * {step}) AS "at"
        FROM (SELECT * EXCLUDE (cutoff), unnest(generate_series(1, {count})) AS step FROM index_events)"""
    last = f"index_at + to_microseconds(({count} - 1) * {step})"
    overlapping = (
        f"FROM index_events QUALIFY lead(index_at) OVER (PARTITION BY patient_id ORDER BY index_at) <= {last}"
    )
    if index.repeat and db.value(f"SELECT count(*) FROM ({overlapping})"):
        # Where the repeats of two index events meet, the earlier one's stands.
        moments += ' QUALIFY row_number() OVER (PARTITION BY patient_id, "at" ORDER BY index_at) = 1'
    undated = f"""
        SELECT patient_id FROM {events}
        WHERE name IN {literal(index.event)} AND fault = {literal(Fault.NO_TIME)}
        UNION SELECT patient_id FROM patients WHERE is_left_out
        EXCEPT SELECT patient_id FROM index_events"""
    return f"""
        SELECT m.*, "group", {verdict(_exclusions(study))}
        FROM (({moments}) UNION ALL BY NAME ({undated})) m
        JOIN subjects USING (patient_id) LEFT JOIN people USING (patient_id)"""


def _find_index_events(db: Database, events: str, index: Index, types: Typed) -> None:
    """Makes `index_events`, with one for each instant. Outside a stay, a repeat goes on while the event lasts."""
    chosen = f"""
        SELECT patient_id, encounter_id, happened_at, ended_at, {index.at}_at AS index_at,
            {IS_VAGUE if index.at == "happened" else "false"} AS is_vague
        FROM (SELECT * EXCLUDE (value), {event_row(index.event, types)} FROM {events})
        WHERE name IN {literal(index.event)} AND fault IS NULL
            AND coalesce(superseded_at > {"known_at" if index.at == "known" else "'infinity'"}, true)
            AND {holds(index.where or "true", ranged_value(index.event, types))}"""
    placed, now = in_stays(chosen, "happened_at"), literal(datetime.now(UTC))
    if length(index.after) or index.at == "known":  # as a test in the emergency department precedes its stay
        later = f"CASE WHEN encounter_id IS NULL THEN index_at + {literal(length(index.after))} ELSE happened_at END"
        kept = "patient_id, encounter_id, happened_at, ended_at, index_at, is_vague"
        placed = in_stays(f"SELECT {kept}, {later} AS placed_at FROM ({placed})", "placed_at")
    db.table(
        "index_events",
        f"""SELECT patient_id, encounter_id, index_at, admitted_at, discharged_at, is_unclear, is_vague, cutoff,
            CASE WHEN encounter_id IS NULL THEN ended_at ELSE least(e.lasts_until, admitted_at + {LONGEST_STAY}) END
                AS own_end,
            -- What has not ended by the cutoff goes on until the data end, and never into the future.
            CASE WHEN greatest(own_end, discharged_at) > cutoff OR encounter_id IS NOT NULL AND discharged_at IS NULL
                THEN least(own_end, data_end, CASE WHEN index_at <= {now} THEN {now} END)
                ELSE own_end END AS lasts_until
        FROM ({placed}) e LEFT JOIN people USING (patient_id)
        QUALIFY row_number() OVER (
            PARTITION BY patient_id, index_at ORDER BY is_vague, encounter_id IS NULL, happened_at, ended_at DESC
        ) = 1""",
    )
    if index.min_gap:
        _thin(db, length(index.min_gap))
    if index.take in ("first", "last"):
        outermost = f"{'min' if index.take == 'first' else 'max'}(index_at) OVER (PARTITION BY patient_id)"
        db.table("index_events", f"FROM index_events QUALIFY index_at = {outermost}")


def _thin(db: Database, gap: timedelta) -> None:
    """An event within the gap after the last one that counted does not count. Each verdict needs the one before."""
    kept, last_patient, last_time = [], None, 0
    for rows in db.batches("SELECT rowid, patient_id, epoch_us(index_at) FROM index_events ORDER BY 2, 3"):
        for row, patient_id, time in zip(*(column.to_pylist() for column in rows.columns), strict=True):
            if patient_id != last_patient or time - last_time > gap // _MICROSECOND:
                kept.append(row)
                last_patient, last_time = patient_id, time
    db.add("kept", pa.table({"row": pa.array(kept, pa.int64())}))
    db.table("index_events", "FROM index_events WHERE rowid IN (FROM kept)")


def _exclusions(study: Study) -> list[tuple[str, str, str]]:
    rules, outcome, criteria = study.definition, study.cohort.outcome, study.cohort.criteria
    exclusions, day = [], local_day("index_at", study.mapping.time_zone)
    if "study_period" in criteria and not criteria["study_period"].description:
        exclusions += [
            ("study_period", f"{day} < {literal(rules.start)}::DATE", "'before the study period'"),
            ("study_period", f"{day} > {literal(rules.end)}::DATE", "'after the study period'"),
        ]
    if outcome is None:
        return exclusions
    reasons = {
        "problem IS NOT NULL": "problem",
        '"at" IS NULL AND people.patient_id IS NOT NULL': "'no index event has a date'",
        "is_vague": "'the index event has no full date'",
        "is_unclear": "'an Encounter of the stay cannot be understood'",
        'died_at <= "at"': "'dead by then'",
    }
    if outcome.follow_up == "stay":
        reasons['"at" IS NOT NULL AND encounter_id IS NULL'] = "'the moment lies in no inpatient stay'"
        reasons['discharged_at <= "at"'] = "'discharged by then'"
    reasons['cutoff <= "at"'] = "'the data ends by then'"
    return exclusions + [("at_risk", applies, reason) for applies, reason in reasons.items()]


def verdict(exclusions: list[tuple[str, str, str]]) -> str:
    """The columns `excluded_at` and `reason`, by the first of these that applies: a step, when, and why, in SQL."""
    steps = " ".join(f"WHEN {applies} THEN {literal(step)}" for step, applies, _ in exclusions)
    reasons = " ".join(f"WHEN {applies} THEN {reason}" for _, applies, reason in exclusions)
    return f"""CASE WHEN false THEN '' {steps} END AS excluded_at, CASE WHEN false THEN '' {reasons} END AS reason"""
