from datetime import date, datetime
from zoneinfo import ZoneInfo

import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.study.dates import parse_moment
from pipeline.tables.times import NEVER, day_number, parse_times, tick_of

ZONE = ZoneInfo("Europe/Berlin")
_WRITTEN = st.datetimes().map(lambda each: each.isoformat(timespec="microseconds"))
_OFFSETS = st.sampled_from(["", "Z", "+14:00", "-05:30", "+0100"])
_DATES = st.builds(lambda text, length: text[:length], _WRITTEN, st.sampled_from([4, 7, 10]))
_TIMES = st.builds(
    lambda text, length, offset: text[:length] + offset, _WRITTEN, st.sampled_from([16, 19, 23, 26]), _OFFSETS
)
_ODD = st.sampled_from(
    [None, "2016-12-31T23:59:60Z", "2020-01-01 10:00:00Z", "2020-01-01T10:00:00.123456789Z"]
)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(_DATES | _TIMES | _ODD, max_size=30))
def test_a_column_of_times_says_what_each_moment_does(texts):
    found = parse_times(pd.Series(texts, dtype="str"), ZONE)
    columns = found.instant, found.end, found.known, found.day, found.last_day, found.is_full
    for text, *row in zip(texts, *columns, strict=True):
        if text is None:
            assert row == [NEVER] * 5 + [False]
            continue
        one = parse_moment(text, ZONE)
        instants, days = (one.instant, one.end(ZONE), one.known(ZONE)), (one.day, one.last_day)
        assert row == [*map(tick_of, instants), *map(day_number, days), one.is_full]


def test_ticks_are_microseconds_since_1970():
    assert tick_of(datetime.fromisoformat("1970-01-02T01:00:00+01:00")) == 86_400_000_000
    assert day_number(date(1969, 12, 31)) == -1
