from contextlib import closing
from datetime import UTC, datetime

import pyarrow as pa

from pipeline.tables import database
from pipeline.tables.database import Database


def test_a_rule_is_asked_once_about_each_value_however_many_there_are(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "_JUDGED_AT_ONCE", 2)
    asked = []

    def repeated(batch):
        asked.extend(number for (number,) in batch)
        return [[{"copy": copy} for copy in range(1 if number is None else number)] for (number,) in batch]

    with closing(Database.open(tmp_path)) as db:
        db.table("numbers", "SELECT unnest([0, 1, 1, 2, NULL]) AS number")
        judged, _ = db.judged("numbers", ["number"], repeated, pa.schema({"copy": pa.int64()}))
        rows = [tuple(row.values()) for row in db.rows(f"SELECT number, copy FROM ({judged}) ORDER BY ALL")]
    assert rows == [(1, 0), (1, 0), (2, 0), (2, 1), (None, 0)]
    assert sorted(asked, key=str) == [0, 1, 2, None]


def test_an_instant_reaches_python_in_utc(tmp_path):
    with closing(Database.open(tmp_path)) as db:
        assert db.value("SELECT TIMESTAMP '2024-01-01 10:00'") == datetime(2024, 1, 1, 10, tzinfo=UTC)
