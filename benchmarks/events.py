"""From a Parquet table of 10 million events to labelled samples, beside ACES and one DuckDB query.

A sample is a discharge with a creatinine in the week before and no intensive care in the year before. Its outcome is
an admission within 30 days. Every side reads the same file, which is laid out as MEDS has it.
"""

import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import data
from benchmarks.harness import Comparison, Side, Work

EVENTS, DISCHARGES = 10_000_000, 100_000
_HOUR = 3_600_000_000
_READ = ["admission", "discharge", "creatinine", "intensive_care"]
_CODES = [*_READ, *(f"other_{n}" for n in range(38))]

_STUDY = """
name = "events"
title = "Readmission"
kind = "prediction"
[definition]
events.creatinine = { resource = "Observation", codes = ["2160-0"], unit = "mg/dL" }
events.intensive_care = { resource = "Procedure", codes = ["icu"] }
index = { event = "discharge", take = "every" }
inputs.is_tested = { event = "creatinine", take = "any", from = "-7d" }
inputs.was_critical = { event = "intensive_care", take = "any", from = "-365d" }
criteria.tested = { title = "Tested", keep = "is_tested" }
criteria.not_critical = { title = "Not critical", keep = "NOT was_critical" }
outcome = { name = "readmission", events = ["admission"], within = "30d", follow_up = "data_end" }
"""
_TASK = """
predicates: {admission: {code: admission}, discharge: {code: discharge}, creatinine: {code: creatinine},
             intensive_care: {code: intensive_care}}
trigger: discharge
windows:
  week: {start: end - 7d, end: trigger, start_inclusive: true, end_inclusive: true, has: {creatinine: "(1, None)"}}
  year: {start: end - 365d, end: trigger, start_inclusive: true, end_inclusive: true,
         has: {intensive_care: "(None, 0)"}}
  target: {start: trigger, end: start + 30d, start_inclusive: false, end_inclusive: true, label: admission}
"""
_QUERY = """
SELECT subject_id, time, EXISTS (FROM events e WHERE e.subject_id = d.subject_id AND code = 'admission'
                                 AND e.time > d.time AND e.time <= d.time + INTERVAL 30 DAY)
FROM events d WHERE code = 'discharge'
AND EXISTS (FROM events e WHERE e.subject_id = d.subject_id AND code = 'creatinine'
            AND e.time BETWEEN d.time - INTERVAL 7 DAY AND d.time)
AND NOT EXISTS (FROM events e WHERE e.subject_id = d.subject_id AND code = 'intensive_care'
                AND e.time BETWEEN d.time - INTERVAL 365 DAY AND d.time)
"""


def comparisons(size: float) -> Iterator[Comparison]:
    events, discharges = round(EVENTS * size), round(DISCHARGES * size)
    file = data.cached(f"events-{events}", partial(_write, events, discharges)) / "events.parquet"
    yield Comparison(
        f"{events:,} events, {discharges:,} discharges",
        Side("fhir-cohort's engine", partial(_ours, file)),
        [Side("ACES 0.7.3", partial(_aces, file)), Side("DuckDB", partial(_duckdb, file))],
    )


def _write(events: int, discharges: int, folder: Path) -> None:
    random = np.random.default_rng(0)
    patient = np.sort(random.integers(0, discharges * 3 // 4, discharges))
    length, gap = ((1 + random.exponential(days, discharges)) * 24 * _HOUR for days in (5, 90))
    end = (length + gap).cumsum()
    end += 1.6e15 - end[patient.searchsorted(patient)] + random.uniform(0, 2e4 * _HOUR, discharges)[patient]
    stay = random.choice(discharges, events - 2 * discharges, p=length / length.sum())
    shares = [0, 0, 0.025, 0.001, *[0.974 / 38] * 38]
    code = np.concatenate([np.repeat([0, 1], discharges), random.choice(len(_CODES), len(stay), p=shares)])
    time = np.concatenate([end - length, end, end[stay] - random.random(len(stay)) * length[stay]])
    columns = {
        "subject_id": np.concatenate([patient, patient, patient[stay]]),
        "time": (time // 60e6 * 60e6).astype("datetime64[us]"),
        "code": pa.array(_CODES).take(code),
        "numeric_value": random.lognormal(0, 0.5, events).round(2).astype(np.float32),
    }
    pq.write_table(
        pa.table(columns).sort_by([("subject_id", "ascending"), ("time", "ascending")]),
        folder / "events.parquet",
    )


def _in_order(patients: Any, times: Any, outcomes: Any) -> Any:
    rows = np.stack(
        [np.asarray(patients, np.int64), np.asarray(times, "datetime64[us]").view(np.int64), outcomes]
    )
    assert rows[2].any() and not rows[2].all()
    return rows[:, np.lexsort(rows[::-1])].tolist()


def _ours(file: Path, folder: Path) -> Work:
    """A source gives the engine only the events that the study names, and so does the reading here."""
    import tomllib

    from pipeline.cohort import criteria, index
    from pipeline.cohort.samples import find_inputs, settle
    from pipeline.cohort.windows import batches
    from pipeline.progress import silent
    from pipeline.study.load import parse_study
    from pipeline.tables import events as declared
    from pipeline.tables import stays
    from pipeline.tables.database import Database, as_table, literal, parquet

    study, db = parse_study(tomllib.loads(_STUDY)), Database.open(folder, file.parent)
    types = study.typed()
    read = f"""SELECT subject_id::VARCHAR AS patient_id, code AS name, time AS happened_at, time AS known_at
        FROM {parquet(file)} WHERE code IN {literal(_READ)}"""
    people = "SELECT DISTINCT patient_id, TIMESTAMP '2100-01-01' AS followed_until FROM events"

    def work() -> Work:
        db.table("read", read)
        db.view("events", as_table(declared.EVENTS, "FROM read"))
        db.table("people", as_table(stays.PEOPLE, people))
        db.view("subjects", """SELECT patient_id, 'samples' AS "group", false AS is_left_out FROM people""")
        db.view("patients", "FROM subjects")
        for table in (stays.STAYS, declared.UNCODED_STAYS):
            db.table(table.name, as_table(table))
        db.table("remaining", index.candidates(db, "events", types, study))
        outcomes = []
        for batch in batches(db, "remaining", "events", _READ, silent, ""):
            db.table("inputs", f'FROM ({find_inputs(db, batch, types, study)}) ORDER BY patient_id, "at"')
            db.table("verdicts", f"FROM remaining WHERE {batch}")
            for name in study.definition.criteria:
                db.table(
                    "verdicts",
                    criteria.criterion(name, study.cohort.criteria[name]).apply(db, "verdicts", study),
                )
            samples = settle(db, batch, types, study)[1]
            outcomes.append(
                db.arrow(f'SELECT patient_id::BIGINT, epoch_us("at"), outcome::INT FROM ({samples})')
            )
        return lambda: _in_order(*(column.to_numpy() for column in pa.concat_tables(outcomes).columns))

    return work


def _aces(file: Path, folder: Path) -> Work:
    """It is no dependency of the product, so it is installed into the benchmarks' cache."""

    def install(target: Path) -> None:
        subprocess.run(
            ["uv", "pip", "install", "-q", "--python", sys.executable, "--target", target, "es-aces==0.7.3"],
            check=True,
        )

    sys.path.insert(0, str(data.cached("aces", install)))
    from aces import config, predicates, query
    from omegaconf import DictConfig

    (folder / "task.yaml").write_text(_TASK)
    task = config.TaskExtractorConfig.load(folder / "task.yaml")

    def work() -> Work:
        found = query.query(
            task, predicates.get_predicates_df(task, DictConfig({"standard": "meds", "path": str(file)}))
        )
        return lambda: _in_order(
            found["subject_id"], found["trigger"].to_numpy(), found["label"].to_numpy() > 0
        )

    return work


def _duckdb(file: Path, folder: Path) -> Work:
    import duckdb

    database = duckdb.connect()
    database.read_parquet(str(file)).create_view("events")
    return lambda: partial(_in_order, *database.sql(_QUERY).fetchnumpy().values())
