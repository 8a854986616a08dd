"""Expressions over values that are ranges, such as an eGFR of ">59", or that are not understood.

Such a value has two more columns, with the least and the most that it can be. They are null where it is exact. A value
that is not understood is null itself, and has the widest range. An expression is tried at both ends of each range,
around each number that it holds, and at steps from the bound. It is known only if every try gives the same.
"""

from collections.abc import Mapping

from pipeline.study.checking import Typed, Types
from pipeline.study.definition import Input
from pipeline.study.expressions import SQL_TYPES, Expression, Type, parse
from pipeline.tables.cohort import range_names
from pipeline.tables.database import quoted, tidied

FAR = 1e12
"""Stands for the end of a range that has none."""
_STEPS = (0.01, 0.1, 0.25, 0.5, 0.75, 0.9, 1.1, 1.25, 1.5, 2, 3, 5, 10, 100)
_MOST_NUMBERS = 20
_MOST_TRIED_CLOSELY, _MOST_TRIED = 2, 8
"""Of the ranges in one row. Beyond the first only their ends are tried, and beyond the second nothing is known."""


def low(name: str) -> str:
    return quoted(range_names(name)[0])


def high(name: str) -> str:
    return quoted(range_names(name)[1])


def read_by(text: str, ranged: Types) -> Types:
    """Those of the values that may be ranges which an expression reads."""
    return {name: kind for name, kind in ranged.items() if name.lower() in parse(text).names}


def ranged_inputs(inputs: Mapping[str, Input], row: Types, types: Typed, given: Types | None = None) -> Types:
    """Those that may be ranges, since something that they read may be. `row` has the type of each."""
    ranged = dict(given or {})
    for name, taken in inputs.items():
        expression = taken.formula or taken.where
        if not types.ranged.isdisjoint(taken.event) or (expression and read_by(expression, ranged)):
            ranged[name] = row[name]
    return ranged


def holds(text: str, ranged: Types) -> str:
    """A condition as SQL. It is null unless it is the same across every range."""
    if not (read := read_by(text, ranged)):
        return parse(text).sql
    agreed = _given("_all", _tried(text, "BOOLEAN", read, "true, false"), _agreed("_all"))
    return f"CASE WHEN {_ranges_in(read)} = 0 THEN {parse(text).sql} ELSE {agreed} END"


def may_hold(text: str, ranged: Types) -> str:
    """Whether a condition is true anywhere in the ranges."""
    if not (read := read_by(text, ranged)):
        return parse(text).sql
    anywhere = f"list_bool_or({_tried(text, 'BOOLEAN', read, 'true')})"
    return f"CASE WHEN {_ranges_in(read)} = 0 THEN {parse(text).sql} ELSE {anywhere} END"


def with_formula(rows: str, name: str, text: str, kind: str, ranged: Types) -> str:
    """A query of the rows with a formula's column, and with its range if it reads one. `kind` is its type in SQL.

    A number takes the bounds of what it reads. It is not understood if it depends on a value that is not.
    """
    expression, read, column = parse(text), read_by(text, ranged), quoted(name)
    is_number = kind == SQL_TYPES["number"]
    rows = f"SELECT *, TRY_CAST({expression.sql} AS {kind}) AS {column} FROM ({rows})"
    if read:
        tried = _tried(text, kind, read, "NULL")
        varies = f"list_count(_all) > 0 AND {_agreed('_all')} IS NULL OR {_is_beyond_trying(read)}"
        has_bounds = " AND ".join(f"({quoted(one)} IS NOT NULL OR {low(one)} IS NULL)" for one in read)
        lowest, highest = (
            f"CASE WHEN {_is_beyond_trying(read)} THEN {far} ELSE list_{end}(_all) END" if is_number else far
            for end, far in (("min", -FAR), ("max", FAR))
        )
        rows = f"""
            SELECT * EXCLUDE (_all, _varies) REPLACE (CASE WHEN _all IS NULL THEN {column}
                WHEN NOT _varies OR {is_number} AND {has_bounds} THEN _all[1] END AS {column}),
                CASE WHEN _varies THEN {lowest} END::DOUBLE AS {low(name)},
                CASE WHEN _varies THEN {highest} END::DOUBLE AS {high(name)}
            FROM (
                SELECT *, {varies} AS _varies
                FROM (SELECT *, CASE WHEN {_ranges_in(read)} > 0 THEN {tried} END AS _all FROM ({rows}))
            )"""
    return f"SELECT * REPLACE ({tidied(column)} AS {column}) FROM ({rows})" if is_number else rows


def _ranges_in(read: Types) -> str:
    return f"list_count([{', '.join(map(low, read))}])"


def _is_beyond_trying(read: Types) -> str:
    """A code that is not understood could be any."""
    codes = (f"{low(name)} IS NOT NULL" for name, kind in read.items() if kind == "text")
    return "(" + " OR ".join([f"{_ranges_in(read)} > {_MOST_TRIED}", *codes]) + ")"


def _agreed(tries: str) -> str:
    return f"CASE WHEN list_count({tries}) = len({tries}) AND list_unique({tries}) = 1 THEN {tries}[1] END"


def _tried(text: str, kind: str, read: Types, otherwise: str) -> str:
    """A list of what the expression gives for each mix of points in the ranges. The first is at their bounds.

    The mixes are counted through like the digits of a number. A loop for each name would be plainer, but DuckDB takes
    twice as long to prepare a query for each loop within another.
    """
    expression, names = parse(text, tuple(map(str.lower, read))), list(map(quoted, read))
    points = ", ".join(f"{quoted(name)} := {_points(name, read[name], expression)}" for name in read)
    sizes = "[" + ", ".join(f"len(_in.{name})" for name in names) + "]"
    mix = ", ".join(
        f"{name} := _in.{name}[1 + _try // list_product([1] || _sizes[:{place}])::BIGINT % _sizes[{place + 1}]]"
        for place, name in enumerate(names)
    )
    mixes = f"list_transform(range(list_product(_sizes)::BIGINT), lambda _try: struct_pack({mix}))"
    points = _given("_is_close", f"{_ranges_in(read)} <= {_MOST_TRIED_CLOSELY}", f"struct_pack({points})")
    mixes = _given("_in", points, _given("_sizes", sizes, mixes))
    return f"""CASE WHEN {_is_beyond_trying(read)} THEN [{otherwise}]
        ELSE list_transform({mixes}, lambda _point: TRY_CAST({expression.sql} AS {kind})) END"""


def _given(name: str, value: str, sql: str) -> str:
    """Computes a value once, for SQL that reads it by this name."""
    return f"list_transform([{value}], lambda {name}: {sql})[1]"


def _points(name: str, kind: Type, expression: Expression) -> str:
    value, lowest, highest = quoted(name), low(name), high(name)
    if kind in ("text", "flag"):
        return (
            f"CASE WHEN {lowest} IS NULL THEN [{value}] ELSE [{'false, true' if kind == 'flag' else ''}] END"
        )
    numbers = list(map(float, expression.constants[:_MOST_NUMBERS]))
    around = [repr(number + side * 1e-6 * max(abs(number), 1)) for number in numbers for side in (-1, 0, 1)]
    inside = ", ".join([*around, *(f"{value} * {step}" for step in _STEPS), f"{lowest} / 2 + {highest} / 2"])
    return f"""CASE WHEN {lowest} IS NULL THEN [{value}] ELSE (
        [least(greatest({value}, {lowest}), {highest}), {lowest}, {highest}] || list_filter(
            [{inside}]::DOUBLE[],
            lambda _inner: _inner > {lowest} AND _inner < {highest} AND _is_close)
        )::{SQL_TYPES[kind]}[] END"""
