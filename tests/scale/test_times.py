from contextlib import closing
from zoneinfo import ZoneInfo

import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.study.dates import parse_moment
from pipeline.tables.database import Database
from pipeline.tables.times import DAY, first_day, last_day, with_times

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


@settings(max_examples=30)
@given(st.lists(_DATES | _TIMES | _ODD, max_size=60))
def test_a_column_of_times_says_what_each_moment_does(tmp_path, texts):
    with closing(Database.open(tmp_path)) as db:
        db.add("written", pd.DataFrame({"t": texts}, dtype="str"))
        timed = with_times(db, "FROM written", ZONE, "t")
        rows = db.rows(
            f"SELECT t, t_at, t_known, {first_day('t')}, {last_day('t')}, t_precision >= {DAY} FROM ({timed})"
        )
    assert len(rows) == len(texts)
    for text, *row in map(dict.values, rows):
        one = text and parse_moment(text, ZONE)
        assert row == (
            [one.instant, one.known(ZONE), one.day, one.last_day, one.is_full] if one else [None] * 5
        )
