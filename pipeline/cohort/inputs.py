"""Inputs: what is taken of the events in a window, and the formulas over that."""

from collections.abc import Mapping
from itertools import groupby

from pipeline.cohort import ranges
from pipeline.cohort.ranges import FAR, high, low
from pipeline.cohort.windows import COURSE_UNTIL, IN_ORDER, Window, bound
from pipeline.study.checking import OF_EVENT, Typed, Types
from pipeline.study.definition import Input, length, offset
from pipeline.study.expressions import SQL_TYPES, parse
from pipeline.tables.database import Database, literal, quoted, tidied

MOST_BEHIND = 20
"""Of the events behind a count, a sum or the like, so many of the latest are named."""
_STEPS_AT_ONCE = 25
"""Of joins and formulas in one query, each of which keeps its rows in memory."""
# The values are sorted first, since a sum of floating-point numbers depends on their order.
_SORTED = "list_sort(list({0}))"
_REDUCTIONS = {
    "count": "count({0})",
    "any": "bool_or({0} IS NOT NULL)",
    "days": "list_unique(flatten(list(_days) FILTER ({0} IS NOT NULL)))",
    "first": "arg_min({0}, _first)",
    "last": "arg_min({0}, _last)",
    "min": "min({0})",
    "max": "max({0})",
    "mean": f"list_avg({_SORTED})",
    "median": f"list_median({_SORTED})",
    "sd": f"list_stddev_samp({_SORTED})",
    "sum": tidied(f"list_sum({_SORTED})"),
}
"""Of the column that is put in, which is null for an event that does not count."""
_OF_NOTHING = {"count": "0", "days": "0", "any": "false"}
_DAY = 86_400_000_000


def with_inputs(
    db: Database,
    inputs: Mapping[str, Input],
    row: Types,
    ranged: Types,
    types: Typed,
    looks_ahead: bool = False,
) -> str:
    """A query of `moments` with a column for each input. They need `_row`, `_known_at`, `_is_open` and the anchors.

    With no event a count is 0, and anything else null. With no window, or an event in it that is still open, even a
    count is null. The latter also makes the moment `_is_open`. `row` has the type of each input, and those that are
    `ranged` get the columns of their range.
    """
    rows, steps = "FROM moments", 0
    for _, together in groupby(inputs.items(), key=lambda item: _selection(item[0], item[1], types)):
        group = dict(together)
        name, first = next(iter(group.items()))
        reads_inputs = first.where and not {*OF_EVENT}.issuperset(parse(first.where).names)
        if steps and (reads_inputs or steps == _STEPS_AT_ONCE):
            db.table("moments", rows)
            rows, steps = "FROM moments", 0
        if first.formula:
            rows = ranges.with_formula(rows, name, first.formula, SQL_TYPES[row[name]], ranged)
        else:
            window = window_of(first, types, looks_ahead)
            rows = _reduced(rows, group, window, row, ranged, types)
        steps += 1
    return rows


def window_of(taken: Input, types: Typed, looks_ahead: bool) -> Window:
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
        f'greatest("at", {last})' if taken.hindsight else None,
        COURSE_UNTIL if _takes_courses(taken, types) else None,
    )


def _takes_courses(taken: Input, types: Typed) -> bool:
    """A sum goes by the start, or a dose would be added to two windows that follow each other."""
    return taken.take != "sum" and not types.courses.isdisjoint(taken.event)


def _selection(name: str, taken: Input, types: Typed) -> object:
    """Inputs that differ only in what they take of the same events share one join."""
    return (
        name if taken.formula else (taken.model_dump(exclude={"title", "take"}), _takes_courses(taken, types))
    )


def _reduced(
    rows: str, group: Mapping[str, Input], window: Window, row: Types, ranged: Types, types: Typed
) -> str:
    takes = dict.fromkeys(str(taken.take) for taken in group.values())
    name, first = next(iter(group.items()))
    is_ranged, is_number = name in ranged, types.values.get(first.event[0]) != "text"
    # Each 24 hours of a course are one more day. So a session that runs past midnight is not two.
    since = f"(epoch_us({{}}) - epoch_us(happened_at)) // {_DAY}"
    until = since.format("greatest(happened_at, least(_to, coalesce(lasts_until, happened_at)))")
    days = f"generate_series(least({since.format('greatest(_from, happened_at)')}, {until}), {until})"
    of_pair = {
        "_taken": f"CASE WHEN NOT _is_unsure THEN {first.of} END",
        "_is_blank": f"_is_unsure OR {first.of} IS NULL AND value_low IS NOT NULL",
        "_sure": "CASE WHEN NOT _is_unsure THEN true END",
        "_maybe": "CASE WHEN NOT _is_impossible THEN true END",
        "_days": f"list_transform({days}, lambda later: day + later::INT)" if window.reach else "[day]",
    }
    for column, end in (("_low", "value_low"), ("_high", "value_high")):
        value = (
            first.of if first.of != "value" else f"coalesce({end}, value)" if is_number else "NULL::DOUBLE"
        )
        of_pair[column] = f"CASE WHEN NOT _is_impossible THEN {value} END"
    reductions = {"_has_open": "bool_or(_is_open)"}
    for take in takes:
        reductions |= _reductions(take, is_ranged, bool(window.reach))
    columns = []
    for name, taken in group.items():
        take, is_known = str(taken.take), f"{window.exists} AND _has_open IS NOT true"
        value = f"coalesce(_{take}_of, {_OF_NOTHING.get(take, 'NULL')})"
        if is_ranged:
            value = f"CASE WHEN _{take}_is_unclear IS NOT true THEN {value} END"
            varies = f"{is_known} AND (_{take}_is_unclear OR _{take}_low < _{take}_high)"
            columns.append(
                f"CASE WHEN {varies} THEN coalesce(_{take}_low, -{FAR}) END::DOUBLE AS {low(name)}"
            )
            columns.append(
                f"CASE WHEN {varies} THEN coalesce(_{take}_high, {FAR}) END::DOUBLE AS {high(name)}"
            )
        columns.append(f"CASE WHEN {is_known} THEN {value} END::{SQL_TYPES[row[name]]} AS {quoted(name)}")
    pairs = window.pairs(types, ranged, [take for take in takes if take in ("first", "last")])
    return f"""
        SELECT m.* REPLACE (_is_open OR _has_open IS true AS _is_open), {", ".join(columns)} FROM ({rows}) m LEFT JOIN (
            SELECT _row, {_as_columns(reductions)} FROM (SELECT *, {_as_columns(of_pair)} FROM ({pairs})) GROUP BY _row
        ) USING (_row)"""


def _reductions(take: str, is_ranged: bool, has_courses: bool) -> dict[str, str]:
    """What is taken of the events that are sure. With ranges also its ends, and whether it is not understood.

    It is not if no event is sure, or if the last one is not: to carry an older value forward would say that nothing
    has changed. An impossible value is an error of entry, and is passed over wherever there is another.
    """
    counts, reduction = take in _OF_NOTHING, _REDUCTIONS[take]
    if take == "days" and not has_courses:
        reduction = "count(DISTINCT day) FILTER ({0} IS NOT NULL)"
    of = reduction.format("_sure" if counts else "_taken")
    if not is_ranged:
        return {f"_{take}_of": of}
    is_unclear = (
        "count(_sure) = 0 AND count(_maybe) > 0" if counts else "count(_taken) = 0 AND bool_or(_is_blank)"
    )
    ends = [reduction.format(end) for end in (("_sure", "_maybe") if counts else ("_low", "_high"))]
    if take == "last":
        is_unclear += " OR min(_last) FILTER (_is_blank AND _maybe) < min(_last) FILTER (_taken IS NOT NULL)"
    elif take == "first":
        ends = [f"{end} FILTER (_taken IS NOT NULL)" for end in ends]
    elif take == "sd":
        ends = ["NULL", "NULL"]
    elif counts:
        ends = [f"coalesce({end}::BIGINT, 0)" for end in ends]
    return {
        f"_{take}_of": of,
        f"_{take}_is_unclear": is_unclear,
        f"_{take}_low": ends[0],
        f"_{take}_high": ends[1],
    }


def _as_columns(named: Mapping[str, str]) -> str:
    return ", ".join(f"{sql} AS {name}" for name, sql in named.items())


def events_taken(
    inputs: Mapping[str, Input], ranged: Types, types: Typed, looks_ahead: bool = False
) -> list[str]:
    """Queries of each moment's `_row` beside the `_event`s, which are rows of `history`, that its inputs rest on."""
    return [
        f"""SELECT _row, _event
        FROM (SELECT *, {taken.of} AS _taken FROM ({window_of(taken, types, looks_ahead).pairs(types, ranged)}))
        WHERE NOT _is_unsure {"AND _taken IS NOT NULL" if taken.needs_value else ""}
        QUALIFY row_number() OVER (
            PARTITION BY _row ORDER BY {IN_ORDER.get(str(taken.take), IN_ORDER["last"])}, resource_id, part
        ) <= {1 if taken.take in IN_ORDER else MOST_BEHIND}"""
        for taken in inputs.values()
        if not taken.formula
    ]
