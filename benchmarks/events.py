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
import pyarrow.compute as pc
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
        [Side("ACES 0.7.3", partial(_aces, file), 10), Side("DuckDB", partial(_duckdb, file))],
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

    import pandas as pd

    from pipeline.cohort import index
    from pipeline.cohort.criteria import criterion
    from pipeline.cohort.decisions import remaining
    from pipeline.cohort.inputs import inputs
    from pipeline.cohort.outcome import outcomes
    from pipeline.cores import in_parallel
    from pipeline.study.load import parse_study
    from pipeline.tables.prediction import EVENTS, PEOPLE, SPANS, UNTELLING
    from pipeline.tables.schema import INSTANT, TEXT, to_frame

    study = parse_study(tomllib.loads(_STUDY))
    values = study.value_types()

    def named(group: int) -> pa.Table:
        rows = pq.ParquetFile(file, read_dictionary=["code"]).read_row_group(
            group, ["subject_id", "time", "code"], False
        )
        codes = rows["code"].combine_chunks()
        return rows.filter(pc.is_in(codes.dictionary, pa.array(_READ)).take(codes.indices))

    def work() -> Work:
        read = pa.concat_tables(in_parallel(named, range(pq.read_metadata(file).num_row_groups)))
        ids, times = read["subject_id"].cast(TEXT), read["time"].cast(INSTANT)
        own = {"patient_id": ids, "name": read["code"].cast(TEXT), "happened_at": times, "known_at": times}
        events = EVENTS.filled(to_frame(pa.table(own)))
        people = (
            events[["patient_id"]].drop_duplicates().assign(followed_until=pd.Timestamp("2100", tz="UTC"))
        )
        people, stays = PEOPLE.filled(people), SPANS.frame()
        decisions = index.candidates(events, stays, people, study, values)
        moments = index.with_person(remaining(decisions), people, study.mapping.time_zone)
        known = inputs(moments, events, study.cohort.inputs, values, study.types)[
            ["patient_id", "at", *study.types]
        ]
        for name in study.definition.criteria:
            decisions = criterion(name, study.cohort.criteria[name]).apply(
                decisions, {"inputs": known}, study
            )
        found = outcomes(
            decisions,
            known,
            events,
            stays,
            people,
            UNTELLING.frame(),
            study.definition.outcome,
            values,
            False,
        )[1]
        return lambda: _in_order(
            found["patient_id"].astype(int), found["at"].dt.tz_localize(None), found["outcome"].astype(int)
        )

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
