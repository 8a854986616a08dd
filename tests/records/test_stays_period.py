"""When a series of admissions starts and ends."""

from contextlib import closing
from datetime import UTC, datetime, timedelta
from random import Random

import pyarrow as pa
import pytest

from pipeline.cohort.people import period_of
from pipeline.tables.database import Database
from pipeline.tables.schema import INSTANT

ZERO = datetime(2015, 1, 1, tzinfo=UTC)
BUSY = [day + hour / 24 for day in range(300) for hour in range(8, 16)]
LAST = BUSY[-1]


@pytest.fixture
def ends(tmp_path):
    """The first and the last day of the data, and how many records lie after that."""
    with closing(Database.open(tmp_path)) as db:

        def of(days):
            db.add(
                "times", pa.table({"time": pa.array([ZERO + timedelta(days=day) for day in days], INSTANT)})
            )
            start, end, stragglers = period_of(db, "FROM times")
            return *(pytest.approx((time - ZERO) / timedelta(days=1)) for time in (start, end)), stragglers

        yield of


@pytest.mark.parametrize(
    ("more", "last", "stragglers"),
    [
        ([330], LAST, 1),
        ([303], LAST, 1),
        ([330, 700, 701, 1500, 1900], LAST, 5),
        ([40_000], LAST, 1),
        ([300.4], 300.4, 0),
        ([305 + hour / 24 for hour in range(8)], 305 + 7 / 24, 0),
    ],
    ids=["a month", "days", "several", "the future", "the next day", "the feed resumes"],
)
def test_the_end_of_a_busy_hospital(ends, more, last, stragglers):
    assert ends(BUSY + more) == (BUSY[0], last, stragglers)


@pytest.mark.parametrize(
    "days",
    [[0, 1, 2, 200], [*range(0, 900, 30), 2000], [40_000 + 100 * n for n in range(30)]],
    ids=["few", "sparse", "shifted"],
)
def test_other_data_keep_their_latest_record(ends, days):
    assert ends(days) == (days[0], days[-1], 0)


@pytest.mark.parametrize("a_day", [0.2, 1, 10])
def test_chance_gaps_are_not_taken_for_the_end(ends, a_day):
    random = Random(a_day)
    for _ in range(15):
        days = sorted(random.uniform(0, 400) for _ in range(int(400 * a_day)))
        assert ends(days) == (days[0], days[-1], 0)
