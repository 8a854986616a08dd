"""A whole column of FHIR dates and times at once, as numbers."""

from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta, tzinfo
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pipeline.study.dates import parse_moment
from pipeline.tables.schema import DAY, INSTANT, TEXT, as_array

Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]
NEVER = np.iinfo(np.int64).min
"""The ticks of a null."""
MICROSECOND = timedelta(microseconds=1)

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_PRECISIONS = {"year": 1, "month": 2, "day": 3, "time": 4}
_USUAL_TIME = r"^[1-8]\d{3}-\d\d-\d\dT\d\d:\d\d:[0-5]\d(\.\d{1,6})?(Z|[+-][01]\d:[0-5]\d)$"


def tick_of(instant: datetime) -> int:
    return (instant - _EPOCH) // MICROSECOND


def ticks(instants: "pd.Series[Any]") -> Integers:
    """Microseconds since 1970."""
    return instants.to_numpy("datetime64[us]").view(np.int64)


def instants(values: Integers) -> pd.DatetimeIndex:
    return pd.DatetimeIndex(values.view("datetime64[us]"), tz="UTC")


def day_number(day: date) -> int:
    return (day - _EPOCH.date()).days


def local_days(values: Integers, zone: tzinfo) -> NDArray[np.datetime64]:
    return instants(values).tz_convert(zone).tz_localize(None).to_numpy().astype("datetime64[D]")


class Times(NamedTuple):
    """What a `Moment` says, for many: instants in ticks and days since 1970. All of a null is `NEVER`."""

    instant: Integers
    end: Integers
    day: Integers
    last_day: Integers
    precision: Integers

    @property
    def exists(self) -> Flags:
        return self.precision > 0

    @property
    def is_full(self) -> Flags:
        return self.precision >= _PRECISIONS["day"]

    @property
    def has_time(self) -> Flags:
        return self.precision >= _PRECISIONS["time"]

    @property
    def known(self) -> Integers:
        return self.end + (self.exists & ~self.has_time)

    def take(self, rows: Integers) -> "Times":
        """Row -1 is a null."""
        return Times(*(np.append(each, NEVER)[rows] for each in self))

    def where(self, chosen: Flags, other: "Times | None" = None) -> "Times":
        others: Sequence[Any] = [NEVER] * len(self) if other is None else other
        return Times(*(np.where(chosen, own, each) for own, each in zip(self, others, strict=True)))

    def otherwise(self, other: "Times") -> "Times":
        return self.where(self.exists, other)


def parse_times(texts: "pd.Series[str]", zone: tzinfo) -> Times:
    """The texts must be valid. Arrow reads the usual times with an offset, and `parse_moment` each other text once."""
    encoded = as_array(texts, TEXT).dictionary_encode()
    is_usual = pc.match_substring_regex(encoded.dictionary, _USUAL_TIME).to_numpy(zero_copy_only=False)
    usual, found = encoded.dictionary.filter(is_usual), np.empty((5, len(is_usual)), np.int64)
    found[:2, is_usual] = usual.cast(INSTANT).view(pa.int64()).to_numpy()
    found[2:4, is_usual] = pc.utf8_slice_codeunits(usual, 0, 10).cast(DAY).view(pa.int32()).to_numpy()
    found[4] = _PRECISIONS["time"]
    others = [_numbers(each, zone) for each in encoded.dictionary.filter(~is_usual).to_pylist()]
    found[:, ~is_usual] = np.array(others, np.int64).reshape(-1, 5).T
    return Times(*found).take(encoded.indices.fill_null(-1).to_numpy())


def _numbers(text: str, zone: tzinfo) -> tuple[int, ...]:
    moment = parse_moment(text, zone)
    days = day_number(moment.day), day_number(moment.last_day)
    return tick_of(moment.instant), tick_of(moment.end(zone)), *days, _PRECISIONS[moment.precision]
