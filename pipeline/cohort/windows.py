"""The one join of moments to events. Here, and nowhere else, an input is kept from what was not yet known.

No rule looks from one patient to another, so the work is done for a batch of patients at a time, on two tables.
`moments` has a row for each sample, or for each candidate for a derived event. `history` has the events that count.
Columns that a study's expressions must not read begin with an underscore.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import timedelta
from itertools import groupby
from typing import NamedTuple

from pipeline.errors import CohortError
from pipeline.progress import Progress, counted
from pipeline.study.base import Study
from pipeline.study.checking import Typed, Types
from pipeline.study.definition import Input
from pipeline.study.expressions import SQL_TYPES, parse
from pipeline.study.times import length, offset
from pipeline.tables.database import Database, literal, quoted, tidied
from pipeline.tables.events import Fault

ROWS_AT_ONCE = 1_000_000
"""Of the moments and the events of one batch together, unless a single patient has more."""
_BYTES_A_BATCH = 10**9
"""The most that a batch's joins need. DuckDB cannot spill many joins of one query at once."""
MOST_BEHIND = 20
"""Of the events behind a count, a sum or the like, so many of the latest are named."""
_STEPS_AT_ONCE = 25
"""Of joins and formulas in one query, each of which keeps its rows in memory."""
_ANCHORS = {None: '"at"', "admission": "admitted_at", "discharge": "discharged_at", "index": "index_at"}
_AT_ONE_TIME = "rank, known_at DESC, value DESC, text, ended_at DESC"
"""Of the events at one instant, a correction stands, then a final result; then the one known last, then the highest."""
_IN_ORDER = {
    "first": f"happened_at, {_AT_ONE_TIME}",
    "last": f"happened_at DESC, {_AT_ONE_TIME}",
    "min": f"_taken, happened_at, {_AT_ONE_TIME}",
    "max": f"_taken DESC, happened_at, {_AT_ONE_TIME}",
}
# The values are sorted first, since a sum of floating-point numbers depends on their order.
_SORTED = "list_sort(list(_taken) FILTER (_taken IS NOT NULL))"
_REDUCTIONS = {
    "count": "count(*)",
    "any": "true",
    "days": "count(DISTINCT day)",
    "first": "arg_min(_taken, _first)",
    "last": "arg_min(_taken, _last)",
    "min": "min(_taken)",
    "max": "max(_taken)",
    "mean": f"list_avg({_SORTED})",
    "median": f"list_median({_SORTED})",
    "sd": f"list_stddev_samp({_SORTED})",
    "sum": tidied(f"list_sum({_SORTED})"),
}
_OF_NOTHING = {"count": "0", "days": "0", "any": "false"}


def batches(
    db: Database, moments: str, events: str, names: Collection[str], progress: Progress, what: str
) -> Iterator[str]:
    """Fills `history` with these events of each batch of the moments' patients, in the order of their ids.

    It gives the batch as a condition on `patient_id`. There is always at least one.
    """
    db.make_room(_BYTES_A_BATCH)
    counts = f"name IN {literal(names)} AND (fault IS NULL OR fault = {literal(Fault.OPEN)})"
    ranges = db.rows(
        f"""SELECT min(patient_id) AS first, max(patient_id) AS last FROM (
            -- A patient with many of both has many pairs too.
            SELECT patient_id, sum(m.n + coalesce(e.n + m.n * e.n // 100, 0)) OVER (ORDER BY patient_id) AS weight
            FROM (SELECT patient_id, count(*) AS n FROM {moments} GROUP BY ALL) m
            LEFT JOIN (SELECT patient_id, count(*) AS n FROM {events} WHERE {counts} GROUP BY ALL) e USING (patient_id)
        ) GROUP BY weight // {ROWS_AT_ONCE} ORDER BY first"""
    )
    conditions = [f"patient_id BETWEEN {literal(row['first'])} AND {literal(row['last'])}" for row in ranges]
    for batch in (
        counted(progress, what, conditions, "parts") if len(conditions) > 1 else conditions or ["false"]
    ):
        db.table(
            "history",
            f"""SELECT patient_id, name, resource, resource_id, part, encounter_id, happened_at, known_at, day,
                ended_at, end_known_at, value, text, code, coalesce(rank, 2) AS rank, undated_until,
                coalesce(is_past, false) AS is_past, superseded_at,
                fault IS NOT NULL AS _is_open
            FROM {events} WHERE {batch} AND {counts}""",
        )
        yield batch


def types_in(db: Database, events: str, study: Study) -> Typed:
    """An event that the study gives no type is text if the source writes it as codes more often than as numbers."""
    untyped = literal(
        name for name, event in study.cohort.events.items() if event.has_value and not event.type
    )
    coded = db.values(
        f"""SELECT name FROM {events} WHERE name IN {untyped}
        GROUP BY name HAVING count(text) > count(value) ORDER BY name"""
    )
    try:
        return study.typed(coded)
    except ValueError as error:
        raise CohortError(
            f"The source gives codes, not numbers, for {', '.join(coded)}, and the study reads numbers ({error}). "
            f'Give each code its number under [mapping.events.{coded[0]}], as in values = {{ "alert" = 0 }}.'
        ) from None


def event_row(names: Sequence[str], values: Types, known_by: str | None = None) -> str:
    """Beside `code`, the columns that an expression can read of an event. A length is null until the end is known."""
    is_over = f"end_known_at <= {known_by}" if known_by else "true"
    return f"""{"text" if values.get(names[0]) == "text" else "value"} AS value,
        CASE WHEN {is_over} THEN (epoch_us(ended_at) - epoch_us(happened_at)) / 3.6e9 END AS hours"""


class Window(NamedTuple):
    """The events that a moment sees. Its ends are SQL over the moment's row, and both are included."""

    events: Sequence[str]
    first: str | None
    last: str
    width: timedelta | None = None
    """Where that is the same for every moment."""
    where: str | None = None
    known_by: str | None = None
    """None looks with hindsight: it sees what became known later, and so no result that is ever superseded."""
    under_way_at: str | None = None

    @property
    def exists(self) -> str:
        return " AND ".join(f"({end}) IS NOT NULL" for end in (self.first, self.last) if end)

    def pairs(self, values: Types, ordered: Collection[str] = ()) -> str:
        """A query of each moment's `_row` beside each event in its window. An event that is still open is there
        whatever `where` says. `ordered` adds the event's places `_first` and `_last`.
        """
        condition = parse(self.where) if self.where else None
        read = [
            quoted(name)
            for name in (condition.names if condition else ())
            if name not in ("value", "hours", "code")
        ]
        ends = {"_from": self.first, "_to": self.last, "_by": self.known_by, "_during": self.under_way_at}
        of_moment = ["_row", "patient_id", *(f"{sql} AS {name}" for name, sql in ends.items() if sql), *read]
        of_event = ["*", "rowid AS _event"]
        of_event += (f"row_number() OVER (ORDER BY {_IN_ORDER[take]}) AS _{take}" for take in ordered)
        joined = ["m.patient_id = e.patient_id", "happened_at <= _to"]
        if self.first:
            joined.append("happened_at >= _from")
        if self.known_by:
            joined.append("known_at <= _by AND coalesce(superseded_at > _by, true)")
        if self.under_way_at:
            joined.append("coalesce(end_known_at > _during, true)")
        if self.width is not None:  # or a patient with a long history would cost the square of its length
            size = max(4 * self.width, timedelta(days=1)) // timedelta(microseconds=1)
            of_moment.append(
                f"unnest(generate_series(epoch_us(_from) // {size}, epoch_us(_to) // {size})) AS _bucket"
            )
            of_event.append(f"epoch_us(happened_at) // {size} AS _bucket")
            joined.append("m._bucket = e._bucket")
        seen = f"name IN {literal(self.events)}" + ("" if self.known_by else " AND superseded_at IS NULL")
        pairs = f"""
            SELECT _row, e.* EXCLUDE (value), {event_row(self.events, values, self.known_by and "_by")}
                {"".join(f", m.{name} AS {quoted('_' + name)}" for name in read)}
            FROM (SELECT {", ".join(of_moment)} FROM moments) m
            JOIN (SELECT {", ".join(of_event)} FROM history WHERE {seen}) e ON {" AND ".join(joined)}"""
        if condition is None:
            return pairs
        # An input may have the name of a column of the events, so the condition gets a row of its own.
        row = ", ".join(["value", "hours", "code", *(f"{quoted('_' + name)} AS {name}" for name in read)])
        return f"""
            SELECT unnest(_pair) FROM (SELECT _pair, _is_open, {row} FROM ({pairs}) _pair)
            WHERE _is_open OR {condition.sql}"""


def bound(text: str, looks_ahead: bool) -> str:
    """An end of a moment's window. One that is anchored to the stay is null for a moment with no stay."""
    anchor, shift = offset(text)
    time = _ANCHORS[anchor]
    if anchor == "discharge" and not looks_ahead:  # the stay so far
        time = 'CASE WHEN admitted_at IS NOT NULL THEN least(discharged_at, "at") END'
    return f"{time} + {literal(shift)}" if shift else time


def window_of(taken: Input, looks_ahead: bool) -> Window:
    """The inputs of a derived event may look ahead, since it is known only once their windows have closed."""
    looks_ahead, delay = looks_ahead or taken.hindsight, literal(length(taken.delay))
    first = bound(taken.start, looks_ahead) if taken.start else None
    last = bound(taken.end, looks_ahead) + (" - INTERVAL 1 MICROSECOND" if taken.before else "")
    start, end = offset(taken.start) if taken.start else None, offset(taken.end)
    return Window(
        taken.event,
        first,
        f'CASE WHEN {last} > "at" THEN "at" ELSE {last} END' if taken.active else last,
        end.shift - start.shift if start and start.anchor == end.anchor else None,
        taken.where,
        None if taken.hindsight else f"_known_at - {delay}",
        f'"at" - {delay}' if taken.active else None,
    )


def with_inputs(
    db: Database, inputs: Mapping[str, Input], values: Types, types: Types, looks_ahead: bool = False
) -> str:
    """A query of `moments` with a column for each input. They need `_row`, `_known_at`, `_is_open` and the anchors.

    With no event a count is 0, and anything else null. With no window, or an event in it that is still open, even a
    count is null. The latter also makes the moment `_is_open`.
    """
    rows, steps = "FROM moments", 0
    for _, together in groupby(inputs.items(), key=lambda item: _selection(*item)):
        group = dict(together)
        name, first = next(iter(group.items()))
        reads_inputs = first.where and not {"value", "hours", "code"}.issuperset(parse(first.where).names)
        if steps and (reads_inputs or steps == _STEPS_AT_ONCE):
            db.table("moments", rows)
            rows, steps = "FROM moments", 0
        if first.formula:
            value = f"TRY_CAST({parse(first.formula).sql} AS {SQL_TYPES[types[name]]})"
            rows = f"SELECT *, {value} AS {quoted(name)} FROM ({rows})"
            if types[name] == "number":
                rows = f"SELECT * REPLACE ({tidied(quoted(name))} AS {quoted(name)}) FROM ({rows})"
        else:
            rows = _reduced(rows, group, window_of(first, looks_ahead), values, types)
        steps += 1
    return rows


def _selection(name: str, taken: Input) -> object:
    """Inputs that differ only in what they take of the same events share one join."""
    return name if taken.formula else taken.model_dump(exclude={"title", "take"})


def _reduced(rows: str, group: Mapping[str, Input], window: Window, values: Types, types: Types) -> str:
    takes, of = dict.fromkeys(str(taken.take) for taken in group.values()), next(iter(group.values())).of
    pairs = window.pairs(values, [take for take in takes if take in ("first", "last")])
    reductions = ", ".join(f"{_REDUCTIONS[take]} AS _{take}_of" for take in takes)
    columns = ", ".join(
        f"""CASE WHEN {window.exists} AND _has_open IS NOT true
            THEN coalesce(_{taken.take}_of, {_OF_NOTHING.get(str(taken.take), "NULL")})
        END::{SQL_TYPES[types[name]]} AS {quoted(name)}"""
        for name, taken in group.items()
    )
    return f"""
        SELECT m.* REPLACE (_is_open OR _has_open IS true AS _is_open), {columns} FROM ({rows}) m LEFT JOIN (
            SELECT _row, bool_or(_is_open) AS _has_open, {reductions}
            FROM (SELECT *, {of} AS _taken FROM ({pairs})) GROUP BY _row
        ) USING (_row)"""


def events_taken(inputs: Mapping[str, Input], values: Types, looks_ahead: bool = False) -> list[str]:
    """Queries of each moment's `_row` beside the `_event`s, which are rows of `history`, that its inputs rest on."""
    return [
        f"""SELECT _row, _event
        FROM (SELECT *, {taken.of} AS _taken FROM ({window_of(taken, looks_ahead).pairs(values)}))
        {"WHERE _taken IS NOT NULL" if taken.needs_value else ""}
        QUALIFY row_number() OVER (
            PARTITION BY _row ORDER BY {_IN_ORDER.get(str(taken.take), _IN_ORDER["last"])}, resource_id, part
        ) <= {1 if taken.take in _IN_ORDER else MOST_BEHIND}"""
        for taken in inputs.values()
        if not taken.formula
    ]
