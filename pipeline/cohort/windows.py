"""The one join of moments to events. Here, and nowhere else, an input is kept from what was not yet known.

No rule looks from one patient to another, so the work is done for a batch of patients at a time, on two tables.
`moments` has a row for each sample, or for each candidate for a derived event. `history` has the events that count.
Columns that a study's expressions must not read begin with an underscore.
"""

from collections.abc import Collection, Iterator, Sequence
from datetime import timedelta
from typing import NamedTuple

from pipeline.cohort import ranges
from pipeline.cohort.ranges import FAR, high, low
from pipeline.errors import CohortError
from pipeline.progress import Progress, counted
from pipeline.study.base import Study
from pipeline.study.checking import OF_EVENT, Typed, Types
from pipeline.study.definition import offset
from pipeline.study.expressions import parse
from pipeline.tables.cohort import range_names
from pipeline.tables.database import Database, literal, quoted
from pipeline.tables.events import FAULTS_OF_VALUE, Fault

ROWS_AT_ONCE = 1_000_000
"""Of the moments and the events of one batch together, unless a single patient has more."""
_ANCHORS = {None: '"at"', "admission": "admitted_at", "discharge": "discharged_at", "index": "index_at"}
_AT_ONE_TIME = "rank, known_at DESC, value DESC, text, ended_at DESC"
"""Of the events at one instant, a correction stands, then a final result; then the one known last, then the highest."""
IN_ORDER = {
    "first": f"happened_at, {_AT_ONE_TIME}",
    "last": f"happened_at DESC, {_AT_ONE_TIME}",
    "min": f"_taken, happened_at, {_AT_ONE_TIME}",
    "max": f"_taken DESC, happened_at, {_AT_ONE_TIME}",
}
_IS_UNCLEAR = f"""(
    fault IN {literal(FAULTS_OF_VALUE)} AND happened_at IS NOT NULL
    OR fault = {literal(Fault.UNDECIDED)})"""
COURSE_UNTIL = """CASE WHEN resource = 'Procedure' OR starts_with(resource, 'Medication')
    THEN greatest(happened_at, latest_at, lasts_until) ELSE happened_at END"""
"""A procedure or a medication is in every window that it overlaps. Anything else goes by its start."""
LATEST_START = "coalesce(latest_at, happened_at)"
"""The latest that an event can have happened."""
IS_VAGUE = """(
    coalesce(latest_at > happened_at + INTERVAL 25 HOUR, false) AND coalesce(earliest_at >= happened_at, true))"""
"""It is placed at the start of a range of over a day, such as a year or a stay, so no window can be counted from it."""


def batches(
    db: Database, moments: str, events: str, names: Collection[str], progress: Progress, what: str
) -> Iterator[str]:
    """Fills `history` with these events of each batch of the moments' patients, in the order of their ids.

    It gives the batch as a condition on `patient_id`. There is always at least one.
    """
    db.make_room()  # DuckDB cannot spill many joins of one query at once
    counts = f"name IN {literal(names)} AND (fault IS NULL OR fault = {literal(Fault.OPEN)} OR {_IS_UNCLEAR})"
    parts = db.rows(
        f"""SELECT min(patient_id) AS first, max(patient_id) AS last FROM (
            -- A patient with many of both has many pairs too.
            SELECT patient_id, sum(m.n + coalesce(e.n + m.n * e.n // 100, 0)) OVER (ORDER BY patient_id) AS weight
            FROM (SELECT patient_id, count(*) AS n FROM {moments} GROUP BY ALL) m
            LEFT JOIN (SELECT patient_id, count(*) AS n FROM {events} WHERE {counts} GROUP BY ALL) e USING (patient_id)
        ) GROUP BY weight // {ROWS_AT_ONCE} ORDER BY first"""
    )
    conditions = [f"patient_id BETWEEN {literal(row['first'])} AND {literal(row['last'])}" for row in parts]
    for batch in (
        counted(progress, what, conditions, "parts") if len(conditions) > 1 else conditions or ["false"]
    ):
        db.table(
            "history",
            f"""SELECT patient_id, name, resource, resource_id, part, encounter_id, happened_at, known_at, day,
                earliest_at, latest_at, ended_at, end_known_at, lasts_until, code, coalesce(rank, 2) AS rank,
                in_hindsight_at, undated_until, coalesce(is_past, false) AS is_past, superseded_at,
                CASE WHEN fault IS NULL THEN value END AS value, CASE WHEN fault IS NULL THEN text END AS text,
                coalesce(fault = {literal(Fault.OPEN)}, false) AS _is_open,
                coalesce(fault = {literal(Fault.IMPOSSIBLE)}, false) AS _is_impossible,
                fault IS NOT NULL AND NOT _is_open AS _is_unclear,
                CASE WHEN _is_unclear OR value_low IS NOT NULL THEN greatest(value_low, -{FAR}) END AS value_low,
                CASE WHEN _is_unclear OR value_low IS NOT NULL THEN least(value_high, {FAR}) END AS value_high
            FROM {events} WHERE {batch} AND {counts}""",
        )
        # A result is often given twice, as in two units, and one that is understood stands for both.
        if db.value("SELECT bool_or(_is_unclear) FROM history"):
            db.execute(
                """DELETE FROM history WHERE _is_unclear AND resource = 'Observation'
                AND (patient_id, name, happened_at) IN (
                    SELECT (patient_id, name, happened_at) FROM history
                    WHERE NOT _is_unclear AND superseded_at IS NULL)"""
            )
        yield batch


def types_in(db: Database, events: str, study: Study) -> Typed:
    """What the study's events turn out to be like.

    One that the study gives no type is text if the source writes it as codes more often than as numbers.
    """
    kinds = db.rows(
        f"""SELECT name, count(text) > count(value) AS is_coded,
            bool_or(fault IS NULL AND value_low IS NOT NULL OR {_IS_UNCLEAR}) AS is_ranged,
            bool_or({COURSE_UNTIL} > happened_at) AS is_course
        FROM {events} GROUP BY name ORDER BY name"""
    )
    untyped = {name for name, event in study.cohort.events.items() if event.has_value and not event.type}
    coded = [kind["name"] for kind in kinds if kind["is_coded"] and kind["name"] in untyped]
    try:
        types = study.typed(coded)
    except ValueError as error:
        raise CohortError(
            f"The source gives codes, not numbers, for {', '.join(coded)}, and the study reads numbers ({error}). "
            f'Give each code its number under [mapping.events.{coded[0]}], as in values = {{ "alert" = 0 }}.'
        ) from None
    types = types._replace(
        ranged=frozenset(kind["name"] for kind in kinds if kind["is_ranged"]),
        courses=frozenset(kind["name"] for kind in kinds if kind["is_course"]),
    )
    return types._replace(ranged_inputs=ranges.ranged_inputs(study.cohort.inputs, types.inputs, types))


def event_row(names: Sequence[str], types: Typed, known_by: str | None = None) -> str:
    """Beside `code`, the columns that an expression can read of an event. A length is null until the end is known."""
    is_over = f"end_known_at <= {known_by}" if known_by else "true"
    return f"""{"text" if types.values.get(names[0]) == "text" else "value"} AS value,
        CASE WHEN value_low IS NOT NULL THEN greatest(value_low, -{FAR}) END AS {low("value")},
        least(value_high, {FAR}) AS {high("value")},
        CASE WHEN {is_over} THEN (epoch_us(ended_at) - epoch_us(happened_at)) / 3.6e9 END AS hours"""


def ranged_value(names: Sequence[str], types: Typed) -> Types:
    """`value` with its type, if that of one of these events may be a range."""
    kind = types.values.get(names[0])
    return {"value": kind} if kind and not types.ranged.isdisjoint(names) else {}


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
    stays_begun_by: str | None = None
    """Bounds hindsight. What a later stay says of the past was often noted only because of the outcome."""
    reach: str | None = None
    """An event's last instant, where it is in every window that it overlaps. Otherwise it goes by its start."""
    needs_length: bool = False
    """An event of unknown length is unsure if that leaves `where` null. Otherwise it is passed over."""

    @property
    def exists(self) -> str:
        return " AND ".join(f"({end}) IS NOT NULL" for end in (self.first, self.last) if end)

    def pairs(self, types: Typed, ranged: Types, ordered: Collection[str] = ()) -> str:
        """A query of each moment's `_row` beside each event in its window. `ranged` are the moment's inputs that may
        be ranges, and `ordered` adds the event's places `_first` and `_last`.

        An event `_is_unsure` if its value is not understood, or if `where` holds for only a part of a range. One that
        is still open is there whatever `where` says.
        """
        ranged = {name: kind for name, kind in ranged.items() if name.lower() not in OF_EVENT}
        names = parse(self.where).names if self.where else ()
        ends_read = (end for name in ranges.read_by(self.where or "0", ranged) for end in range_names(name))
        # An input may have the name of a column of the events, so the condition gets a row of its own.
        read = {name: quoted(f"input {name}") for name in (*names, *ends_read) if name not in OF_EVENT}
        ends = {
            "_at": '"at"',
            "_from": self.first,
            "_to": self.last,
            "_by": self.known_by,
            "_during": self.under_way_at,
        }
        moments = [
            "_row",
            "patient_id",
            *(f"{sql} AS {name}" for name, sql in ends.items() if sql),
            *(f"{quoted(name)} AS {alias}" for name, alias in read.items()),
        ]
        events = ["*", "rowid AS _event", f"{self.reach or 'happened_at'} AS _until"]
        events += (f"row_number() OVER (ORDER BY {IN_ORDER[take]}) AS _{take}" for take in ordered)
        joined = ["m.patient_id = e.patient_id", "happened_at <= _to"]
        if self.first:
            joined.append("_until >= _from")
        if self.known_by:
            joined.append("known_at <= _by AND coalesce(superseded_at > _by, true)")
        if self.known_by and self.first and self.reach:  # how long it would go on was not known
            joined.append("_by >= _from")
        if self.stays_begun_by:
            moments.append(f"{self.stays_begun_by} AS _begun_by")
            joined.append("coalesce(in_hindsight_at <= _begun_by, true)")
        if self.under_way_at:
            joined.append("coalesce(end_known_at > _during, true)")
        if self.width is not None:  # or a patient with a long history would cost the square of its length
            of_moment, of_start = self._buckets(self.width)
            moments.append(f"unnest({of_moment}) AS _bucket")
            events.append(f"{of_start} AS _bucket")
            joined.append("m._bucket = e._bucket")
        seen = f"name IN {literal(self.events)}" + ("" if self.known_by else " AND superseded_at IS NULL")
        pairs = f"""
            SELECT _row, {"_from" if self.first else "happened_at AS _from"},
                {"least(_to, _by) AS _to" if self.known_by else "_to"}, e.* EXCLUDE (value),
                (epoch_us(_at) - epoch_us(happened_at)) / 3.6e9 AS hours_since,
                {event_row(self.events, types, self.known_by and "_by")}
                {"".join(f", {alias}" for alias in read.values())}
            FROM (SELECT {", ".join(moments)} FROM moments) m
            JOIN (SELECT {", ".join(events)} FROM history WHERE {seen}) e ON {" AND ".join(joined)}"""
        if self.where is None:
            return f"SELECT *, _is_unclear AS _is_unsure FROM ({pairs})"
        row = [
            *OF_EVENT,
            low("value"),
            high("value"),
            *(f"{alias} AS {quoted(name)}" for name, alias in read.items()),
        ]
        ranged |= ranged_value(self.events, types)
        may_hold = ranges.may_hold(self.where, ranged)
        if self.needs_length and "hours" in names:
            may_hold = f"coalesce({may_hold}, hours IS NULL)"
        return f"""
            SELECT unnest(_pair), _is_unclear OR NOT _is_open AND {ranges.holds(self.where, ranged)} IS NOT true
                AS _is_unsure
            FROM (SELECT _pair, _is_open, _is_unclear, {", ".join(row)} FROM ({pairs}) _pair)
            WHERE _is_open OR {may_hold}"""

    def _buckets(self, width: timedelta) -> tuple[str, str]:
        """The stretches of time in which a moment looks, and the one in which an event began.

        What lasts longer than one stretch is put into a bucket of its own, in which every moment looks.
        """
        size = max(4 * width, timedelta(days=1)) // timedelta(microseconds=1)
        first, last, start = (f"epoch_us({time}) // {size}" for time in ("_from", "_to", "happened_at"))
        if not self.reach:
            return f"generate_series({first}, {last})", start
        is_long, of_long = f"epoch_us(_until) - epoch_us(happened_at) > {size}", -(2**62)
        return (
            f"list_append(generate_series({first} - 1, {last}), {of_long})",
            f"CASE WHEN {is_long} THEN {of_long} ELSE {start} END",
        )


def bound(text: str, looks_ahead: bool) -> str:
    """An end of a moment's window. One that is anchored to the stay is null for a moment with no stay."""
    anchor, shift = offset(text)
    time = _ANCHORS[anchor]
    if anchor == "discharge" and not looks_ahead:  # the stay so far
        time = 'CASE WHEN admitted_at IS NOT NULL THEN least(discharged_at, "at") END'
    return f"{time} + {literal(shift)}" if shift else time
