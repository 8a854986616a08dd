"""Dates as people type them."""

import re
from contextlib import suppress
from datetime import UTC, datetime, tzinfo
from typing import Any

import pandas as pd

from pipeline.study.dates import parse_moment

_NUMERIC = ("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y")
_NAMED = ("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y")
ORDERS = {"day first": ("%d/%m/%Y", "%d-%m-%Y"), "month first": ("%m/%d/%Y", "%m-%d-%Y")}
_CLOCKS = ("%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p")
_PARTS = re.compile(r"(.{8,20}?)(?:,? (\d?\d:\d\d.*))?")
_DAY, _TIME = r"(19[7-9]|20[0-3])\d-\d\d-\d\d", r"[T ]([01]\d|2[0-3]):[0-5]\d(:[0-5]\d(\.\d{1,6})?)?"


def plain_instants(text: "pd.Series[str]", zone: tzinfo) -> "pd.Series[pd.Timestamp]":
    """The quick way, for dates as programs write them. The others are null, as are times at a change of the clocks."""

    def read(form: str, **options: Any) -> "pd.Series[pd.Timestamp]":
        own = text.where(text.str.fullmatch(form))
        return pd.to_datetime(own, format="ISO8601", errors="coerce", **options).dt.as_unit("us")

    local = read(f"{_DAY}({_TIME})?").dt.tz_localize(zone, ambiguous="NaT", nonexistent="NaT")
    return local.dt.tz_convert(UTC).fillna(read(rf"{_DAY}{_TIME}(Z|[+-](0\d|1[0-4]):[0-5]\d)", utc=True))


def parse_instant(text: str, order: str, zone: tzinfo) -> datetime | None:
    """None for what is no date. A lone number is none: it could be a year or a spreadsheet's day count."""
    if not text.isdigit():
        with suppress(ValueError):
            return parse_moment(text, zone).instant
    elif len(text) == len("YYYYMMDD"):
        return parse_instant(f"{text[:4]}-{text[4:6]}-{text[6:]}", order, zone)
    parts = _PARTS.fullmatch(text)
    day = _first_fit(parts[1], (*ORDERS[order], *_NUMERIC, *_NAMED)) if parts else None
    clock = _first_fit(parts[2] or "0:00", _CLOCKS) if parts else None
    if day is None or clock is None:
        return None
    return parse_moment(datetime.combine(day, clock.time()).isoformat(), zone).instant


def _first_fit(text: str, formats: tuple[str, ...]) -> datetime | None:
    for each in formats:
        with suppress(ValueError):
            return datetime.strptime(text, each)
    return None
