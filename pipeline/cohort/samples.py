"""From the candidates of one batch of patients to their inputs, and from those to their samples."""

import re

from pipeline.cohort.index import ANCHORS, latest_moment, with_person
from pipeline.cohort.inputs import events_taken, with_inputs
from pipeline.cohort.outcome import endings
from pipeline.cohort.people import followed
from pipeline.study.base import Study
from pipeline.study.checking import Typed
from pipeline.study.expressions import parse
from pipeline.tables.cohort import range_names
from pipeline.tables.database import Database, literal, quoted
from pipeline.tables.schema import Table
from pipeline.tables.times import local_time

_CALENDAR = {"date": "{}::DATE::VARCHAR", "weekday": "isodow({})"}
_CALENDAR |= {"year": "year({})", "month": "month({})", "hour": "hour({})"}
_OF_DISCHARGE = re.compile(r"\b(dischargeDisposition|destination|period\.end)\b")
"""In the path of an extra column, what the last Encounter of a stay tells and not its first."""


def find_inputs(db: Database, batch: str, types: Typed, study: Study) -> str:
    """A query of the inputs and extra columns of the `remaining`. It makes `taken`, with the traced results."""
    cohort, rows = study.cohort, f"FROM remaining WHERE {batch}"
    if not set(db.columns(rows)).issuperset(cohort.given):  # else the named rules have settled them
        rows = with_person(rows, study)
    now = local_time('"at"', study.mapping.time_zone)
    given = (
        f"{_CALENDAR[name].format(now)} AS {name}" if name in _CALENDAR else name for name in cohort.given
    )
    rows = f"SELECT {ANCHORS}, {', '.join(given)} FROM ({_with_stay_inputs(rows, study)})"
    rows = _with_extra_columns(rows, study)
    # What has only a date is known from the end of its day, and so is all that a discharge on that day tells.
    known = f'CASE WHEN {latest_moment(study)} > "at" THEN discharged_at ELSE "at" END'
    db.table(
        "moments",
        f"SELECT row_number() OVER () AS _row, *, {known} AS _known_at, false AS _is_open FROM ({rows})",
    )
    ranged = types.ranged_inputs
    traced = events_taken({name: cohort.inputs[name] for name in cohort.traced}, ranged, types)
    db.table(
        "taken",
        f"""SELECT _row, name, resource_id, part FROM history
        JOIN ({" UNION ".join(traced) or "SELECT 0 AS _row, 0 AS _event WHERE false"}) ON _event = history.rowid""",
    )
    for name, column in study.columns_of("Observation").items():
        of_result = f"""SELECT _row, {quoted(name)} FROM taken JOIN input_events USING (name, resource_id, part)
            WHERE name = {literal(column.analyte)}"""
        db.table("moments", f"FROM moments LEFT JOIN ({of_result}) USING (_row)")
    return with_inputs(db, cohort.inputs, types.inputs, ranged, types)


def _with_stay_inputs(moments: str, study: Study) -> str:
    """Where the patient went is not known before they left."""
    if not study.stay_inputs:
        return moments
    facts = (
        f'CASE WHEN s.ended_at <= "at" THEN {name} END AS {name}' if name == "destination" else name
        for name in study.stay_inputs
    )
    return f"SELECT m.*, {', '.join(facts)} FROM ({moments}) m LEFT JOIN stays s USING (encounter_id)"


def _with_extra_columns(moments: str, study: Study) -> str:
    def joined(rows: str, names: list[str], table: str, key: str) -> str:
        columns = ", ".join(map(quoted, names))
        return (
            f"FROM ({rows}) LEFT JOIN (SELECT {key}, {columns} FROM {table}) USING ({key})" if names else rows
        )

    of_stay = study.columns_of("Encounter")
    of_end = [name for name, column in of_stay.items() if _OF_DISCHARGE.search(column.path)]
    last = """(SELECT s.encounter_id, e.* EXCLUDE (encounter_id)
        FROM stays s JOIN encounters e ON e.encounter_id = s.last_encounter_id)"""
    moments = joined(moments, list(study.columns_of("Patient")), "patients", "patient_id")
    moments = joined(moments, [name for name in of_stay if name not in of_end], "encounters", "encounter_id")
    return joined(moments, of_end, last, "encounter_id")


def follow(db: Database, batch: str, types: Typed, study: Study) -> None:
    """Adds to the `verdicts` how each follow-up ended, and excludes those whose outcome cannot be told."""
    conditions = (one.where for ending in study.cohort.endings.values() for one in ending if one.where)
    names = {name for condition in conditions for name in parse(condition).names}
    read = [quoted(name) for name in study.types if name.lower() in names]
    read += (
        quoted(end) for name in types.ranged_inputs if name.lower() in names for end in range_names(name)
    )
    rows = f"SELECT {ANCHORS} FROM verdicts WHERE excluded_at IS NULL"
    if read:
        inputs = f'SELECT patient_id, "at", {", ".join(read)} FROM inputs WHERE {batch}'
        rows = f'FROM ({rows}) JOIN ({inputs}) USING (patient_id, "at")'
    db.table("moments", f"SELECT row_number() OVER () AS _row, * FROM ({rows})")
    db.view("uncoded", f"FROM stays SEMI JOIN uncoded_stays USING (encounter_id) WHERE {batch}")
    db.view("followed", followed(batch, study))
    db.table(
        "verdicts",
        f"""SELECT v.* REPLACE (
                coalesce(v.excluded_at, e.excluded_at) AS excluded_at, coalesce(v.reason, e.reason) AS reason),
            ended_by, days, outcome, is_undated
        FROM verdicts v LEFT JOIN ({endings(types, study)}) e USING (patient_id, "at")""",
    )


def included(db: Database, batch: str, samples: Table) -> str:
    """A query of the samples: the `inputs` of those whom the `verdicts` keep, with what the verdicts found."""
    inputs = f"(FROM inputs WHERE {batch})"
    findings = ", ".join(map(quoted, sorted(set(samples.names) - set(db.columns(inputs)))))
    # The inputs are wide, and stored in this order. Setting the few other columns beside them saves sorting them.
    db.table(
        "beside",
        f"""SELECT {findings}, excluded_at IS NULL AS _is_included, patient_id AS _patient_id, "at" AS _at
        FROM verdicts SEMI JOIN {inputs} USING (patient_id, "at") ORDER BY patient_id, "at" """,
    )
    return f"""
        FROM {inputs} POSITIONAL JOIN beside
        WHERE CASE WHEN patient_id = _patient_id AND "at" = _at THEN _is_included ELSE error('out of order') END"""
