"""FHIR dates and times: partial ones, and those with and without an offset."""

import re
from calendar import monthrange
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from functools import lru_cache
from typing import Literal, NamedTuple

Precision = Literal["year", "month", "day", "time"]

_FORM = re.compile(
    r"\d{4}(?:-\d\d(?:-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d:?\d\d)?)?)?)?", re.ASCII
)
_PRECISIONS: dict[int, Precision] = {len("2024"): "year", len("2024-01"): "month", len("2024-01-31"): "day"}
# Hospitals write 0001-01-01 and 9999-12-31 for "unknown" and "still open". Instants are held inside these
# bounds, so that adding a window to one cannot overflow.
EARLIEST, LATEST = datetime(1000, 1, 1, tzinfo=UTC), datetime(9000, 1, 1, tzinfo=UTC)


class Moment(NamedTuple):
    """A date or time. Moments sort by when they begin."""

    instant: datetime
    """Its beginning, in UTC."""
    day: date
    """Its first calendar day, as written."""
    precision: Precision
    text: str

    @property
    def is_full(self) -> bool:
        """It names a day, at least."""
        return self.precision in ("day", "time")

    @property
    def last_day(self) -> date:
        if self.precision == "year":
            return self.day.replace(month=12, day=31)
        if self.precision == "month":
            return self.day.replace(day=monthrange(self.day.year, self.day.month)[1])
        return self.day

    @property
    def middle_day(self) -> date:
        """The 15th of a month alone, and 2 July of a year alone."""
        if self.precision == "year":
            return self.day.replace(month=7, day=2)
        return self.day.replace(day=15) if self.precision == "month" else self.day

    def known(self, zone: tzinfo) -> datetime:
        """When it is known to have happened: for a bare date, the next midnight."""
        return self.instant if self.precision == "time" else self.end(zone) + timedelta(microseconds=1)

    def end(self, zone: tzinfo) -> datetime:
        """Its last instant: a period that ends on a bare date lasts through that day."""
        return (
            self.instant
            if self.precision == "time"
            else _utc(datetime.combine(self.last_day, time.max), zone)
        )


@lru_cache(maxsize=2**15)  # each rule reads the same admissions again, and one blood draw has many results
def parse_moment(text: str, zone: tzinfo) -> Moment:
    """Reads a FHIR date, dateTime or instant, in `zone` when it has no offset. Raises ValueError."""
    written = as_written(text)
    return Moment(_utc(written, zone), written.date(), _PRECISIONS.get(len(text), "time"), text)


def as_written(text: str) -> datetime:
    """The beginning of a FHIR date or time, with its offset if it has one. Raises ValueError."""
    if not _FORM.fullmatch(text):
        raise ValueError("not a FHIR date")
    if len(text) < len("2024-01-31"):
        text = f"{text}-01-01"[: len("2024-01-31")]
    is_leap_second = text[16:19] == ":60"
    return datetime.fromisoformat(f"{text[:17]}59{text[19:]}" if is_leap_second else text)


def optional_moment(text: str | None, zone: tzinfo) -> Moment | None:
    return None if text is None else parse_moment(text, zone)


def _utc(written: datetime, zone: tzinfo) -> datetime:
    if not EARLIEST.year <= written.year < LATEST.year:
        return EARLIEST if written.year < EARLIEST.year else LATEST
    return (written if written.tzinfo else written.replace(tzinfo=zone)).astimezone(UTC)
