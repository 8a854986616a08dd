"""Derived events. Each event in `at` is a candidate, with inputs as a sample has; those that meet `where` happen."""

from collections.abc import Mapping, Sequence

from pipeline.cohort import ranges
from pipeline.cohort.index import in_stays, with_person
from pipeline.cohort.inputs import events_taken, with_inputs
from pipeline.cohort.ranges import high, low, ranged_inputs
from pipeline.cohort.spans import Margins
from pipeline.cohort.windows import IS_VAGUE, LATEST_START, batches, bound, event_row, ranged_value, types_in
from pipeline.progress import Progress
from pipeline.study.base import Study
from pipeline.study.checking import Typed, Types
from pipeline.study.dates import LATEST
from pipeline.study.definition import offset
from pipeline.study.events import DERIVED, Derivation, Event
from pipeline.study.expressions import SQL_TYPES
from pipeline.tables.database import Database, as_table, literal
from pipeline.tables.events import Fault, events_table
from pipeline.tables.times import local_day


def with_derived(
    db: Database,
    made: str,
    earlier: Sequence[str],
    events: Sequence[Event],
    margins: Mapping[str, Margins] | None,
    study: Study,
    progress: Progress,
) -> str:
    """A query of a stage's events as they are stored: those in the view `made`, and those of `events` that are derived.

    `earlier` are the tables of earlier stages. With `margins`, an event is derived only within the `spans`, since
    beyond them the results that it is made of were not read.
    """
    table, day = events_table(study), local_day("happened_at", study.mapping.time_zone)
    parts = [f"SELECT * REPLACE ({day} AS day) FROM {made}"]
    for event in (event for event in events if event.derivation):
        sources = literal(source.name for source in study.cohort.with_sources(event.derived_from))
        so_far = as_table(table, *parts, *(f"FROM {name}" for name in earlier))
        db.table("so_far", f"FROM ({so_far}) WHERE name IN {sources}")
        wanted = "true"
        if margins:
            inside = margins[event.name].holds("happened_at", LATEST_START)
            wanted = f"EXISTS (FROM spans s WHERE s.patient_id = e.patient_id AND {inside})"
        parts.append(f"FROM {_derive(db, event, wanted, study, progress)}")
    order = "patient_id, name, happened_at, resource_id, part, encounter_id"
    return f"{as_table(table, *parts)} ORDER BY {order}"


def _derive(db: Database, event: Event, wanted: str, study: Study, progress: Progress) -> str:
    """The name of a new table of this event, derived from `so_far`. `wanted` is a condition on a candidate."""
    derivation = event.derivation
    assert derivation
    table, types = db.new_name(), types_in(db, "so_far", study)
    row = types.derived[event.name]
    of_candidate = ranged_value(derivation.at, types) if len(derivation.at) == 1 else {}
    ranged, where = ranged_inputs(derivation.inputs, row, types, of_candidate), derivation.where or "true"
    db.view("chosen", f"FROM so_far WHERE name IN {literal(derivation.at)}")
    db.table(table, as_table(events_table(study)))
    for _ in batches(db, "chosen", "so_far", list(event.derived_from), progress, f"Deriving {event.name}"):
        db.table("moments", _candidates(derivation, wanted, types, study))
        rows = with_inputs(db, derivation.inputs, row, ranged, types, looks_ahead=True)
        db.table(
            "moments",
            f"""SELECT *, _is_unclear OR _is_vague OR {ranges.holds(where, ranged)} IS NOT true AS _is_undecided
            FROM ({rows}) WHERE _is_open OR _is_vague OR {ranges.may_hold(where, ranged)}""",
        )
        db.execute(f"INSERT INTO {table} BY NAME {_as_events(event.name, derivation, ranged, types)}")
    return table


def _candidates(derivation: Derivation, wanted: str, types: Typed, study: Study) -> str:
    """A candidate is known once its event is known and its last window has closed. Until then it is open.

    One whose length is read must also have ended.
    """
    windows = [taken.end for taken in derivation.inputs.values() if not taken.formula]
    closes = "greatest(" + ", ".join(['"at"', *(bound(end, looks_ahead=True) for end in windows)]) + ")"
    is_open = f'_is_open OR {closes} > greatest("at", data_end)'
    if any(offset(end).anchor == "discharge" for end in windows):
        is_open += " OR (admitted_at IS NOT NULL AND discharged_at IS NULL)"
    if derivation.reads_length:
        closes = f"greatest({closes}, coalesce(end_known_at, {literal(LATEST)}))"
        is_open += " OR ended_at IS NULL"
    chosen = f"""
        SELECT rowid AS _row, *, happened_at AS "at", happened_at AS index_at
        FROM history e WHERE name IN {literal(derivation.at)} AND NOT _is_impossible AND {wanted}"""
    if len(derivation.at) > 1:
        chosen += """ QUALIFY row_number() OVER (
            PARTITION BY patient_id, happened_at
            ORDER BY _is_open, _is_unclear, superseded_at IS NOT NULL, known_at, name, resource_id, part
        ) = 1"""
    return f"""
        SELECT _row, patient_id, "at", index_at, admitted_at, discharged_at, age, sex, stay_days, code,
            greatest(known_at, {closes}) AS _known_at, {is_open} AS _is_open, _is_unclear,
            {IS_VAGUE if windows else "false"} AS _is_vague,
            {event_row(derivation.at, types, "_known_at")}
        FROM ({with_person(in_stays(chosen, "happened_at"), study)})"""


def _as_events(name: str, derivation: Derivation, ranged: Types, types: Typed) -> str:
    """One that may have happened, or whose value is not understood, is kept as such, so that it is no absence."""
    rows, kind, formula = "FROM moments", types.values.get(name), derivation.value or "value"
    columns = dict.fromkeys(("value", "value_low", "value_high"), "NULL::DOUBLE") | {"text": "NULL::VARCHAR"}
    is_undecided = "_is_undecided"
    if kind:
        rows = ranges.with_formula(rows, "_value", formula, SQL_TYPES[kind], ranged)
        columns["text" if kind == "text" else "value"] = "CASE WHEN NOT _is_open THEN _value END"
    if kind and ranges.read_by(formula, ranged):
        columns |= {"value_low": low("_value"), "value_high": high("_value")}
        is_undecided += f" OR _value IS NULL AND {low('_value')} IS NOT NULL"
    behind = " UNION ".join(
        [
            "SELECT _row, _row AS _event FROM moments",
            *events_taken(derivation.inputs, ranged, types, looks_ahead=True),
        ]
    )
    return f"""
        SELECT h.patient_id, {literal(name)} AS name, '{DERIVED}' AS resource, h.resource_id, h.part, h.happened_at,
            h.encounter_id, h.undated_until, h.earliest_at, h.latest_at, h.day,
            _known_at AS known_at, _known_at AS end_known_at,
            {", ".join(f"m.{column}" for column in columns)}, h.code, h.rank, h.superseded_at, h.is_past, behind,
            CASE WHEN m._is_open THEN {literal(Fault.OPEN)} WHEN _is_undecided THEN {literal(Fault.UNDECIDED)} END
                AS fault,
            CASE WHEN m._is_open THEN 'a window of it, or its length, is still open at the end of the data'
                WHEN _is_undecided THEN 'it rests on a value or a time that is a range, or is not understood'
            END AS why_unused
        FROM (
            SELECT _row, _known_at, _is_open, {is_undecided} AS _is_undecided,
                {", ".join(f"{sql} AS {column}" for column, sql in columns.items())}
            FROM ({rows})
        ) m JOIN history h ON h.rowid = m._row JOIN (
            SELECT _row, list_sort(list(name || ': ' || resource || '/' || resource_id)) AS behind
            FROM ({behind}) JOIN history ON history.rowid = _event GROUP BY _row
        ) USING (_row)"""
