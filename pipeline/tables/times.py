"""Whole columns of FHIR dates and times. SQL reads the usual ones, and the date rules each other text once."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import compress, starmap
from zoneinfo import ZoneInfo

import pyarrow as pa

from pipeline.study.dates import parse_moment
from pipeline.tables.database import Database, literal, quoted
from pipeline.tables.schema import COUNT, INSTANT

YEAR, MONTH, DAY, TIME = 1, 2, 3, 4
"""How precise a date is."""

_PRECISIONS = {"year": YEAR, "month": MONTH, "day": DAY, "time": TIME}
_USUAL = r"[1-8]\d{3}-\d\d-\d\dT([01]\d|2[0-3]):\d\d:[0-5]\d(\.\d{1,6})?(Z|[+-][01]\d:[0-5]\d)"
_READ = pa.schema([("at", INSTANT), ("known", INSTANT), ("precision", COUNT)])


def with_times(db: Database, sql: str, zone: ZoneInfo, *columns: str) -> str:
    """A query of the same rows, with three more columns for each of these that hold a date as written.

    `start` gives `start_at`, its first instant; `start_known`, when it is known to have happened, which for a bare
    date is the next midnight; and `start_precision`. All three are null for a text that is no date.
    """

    def read(text: str) -> Iterator[dict[str, object]]:
        with suppress(ValueError):
            moment = parse_moment(text, zone)
            yield {
                "at": moment.instant,
                "known": moment.known(zone),
                "precision": _PRECISIONS[moment.precision],
            }

    usual = (
        f"""CASE WHEN regexp_full_match({quoted(name)}, '{_USUAL}')
        THEN make_timestamp(epoch_us(TRY_CAST({quoted(name)} AS TIMESTAMPTZ))) END AS {name}_at"""
        for name in columns
    )
    db.table(rows := db.new_name(), f"SELECT *, {', '.join(usual)} FROM ({sql})")
    is_unread = {name: f"{name}_at IS NULL AND {quoted(name)} IS NOT NULL" for name in columns}
    flags = db.value(f"SELECT [{', '.join(f'bool_or({test})' for test in is_unread.values())}] FROM {rows}")
    unusual = list(compress(columns, flags))
    added = [
        f"""r.{name}_at, r.{name}_at AS {name}_known,
        CASE WHEN r.{name}_at IS NOT NULL THEN {TIME} END AS {name}_precision"""
        for name in columns
        if name not in unusual
    ]
    joins = []
    if unusual:
        texts = (f"SELECT {quoted(name)} AS text FROM {rows} WHERE {is_unread[name]}" for name in unusual)
        lookup = db.lookup(" UNION ALL ".join(texts), partial(starmap, read), _READ)
        for name in unusual:
            added.append(
                f"""coalesce(r.{name}_at, _{name}.at) AS {name}_at,
                coalesce(r.{name}_at, _{name}.known) AS {name}_known,
                CASE WHEN r.{name}_at IS NULL THEN _{name}.precision ELSE {TIME} END AS {name}_precision"""
            )
            joins.append(f"LEFT JOIN {lookup} _{name} ON _{name}.text = r.{quoted(name)}")
    replaced = ", ".join(f"{name}_at" for name in columns)
    return f"SELECT r.* EXCLUDE ({replaced}), {', '.join(added)} FROM {rows} r {' '.join(joins)}"


def is_no_date(column: str) -> str:
    """Of a column that `with_times` has read."""
    return f"({quoted(column)} IS NOT NULL AND {column}_precision IS NULL)"


def last_instant(column: str) -> str:
    """Of a column that `with_times` has read: the end of a day, a month or a year, or else the time itself."""
    return f"CASE WHEN {column}_precision = {TIME} THEN {column}_at ELSE {column}_known - INTERVAL 1 MICROSECOND END"


def local_time(instant: str, zone: ZoneInfo) -> str:
    if zone.key == "UTC":
        return f"({instant})"
    return f"timezone({literal(zone.key)}, make_timestamptz(epoch_us({instant})))"


def local_day(instant: str, zone: ZoneInfo) -> str:
    return f"{local_time(instant, zone)}::DATE"


def first_day(text: str) -> str:
    """The first calendar day of a date as it is written, in its own offset."""
    return f"TRY_CAST(({text} || '-01-01')[:10] AS DATE)"


def last_day(text: str) -> str:
    """The last calendar day of a date as it is written, which differs from the first for a month or a year."""
    return f"""CASE length({text}) WHEN 4 THEN TRY_CAST({text} || '-12-31' AS DATE)
        WHEN 7 THEN last_day({first_day(text)}) ELSE {first_day(text)} END"""
