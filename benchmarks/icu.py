"""What 8,000 real intensive care stays add to a whole `run`, beside one hand-written DuckDB query.

It needs the folder `icu` under FHIR_COHORT_REFERENCE_DATA.
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import data
from benchmarks.files import cached_first
from benchmarks.harness import FHIR_COHORT, Comparison, Side, Work, command

STAYS, FEW_STAYS = 8000, 40
_CRITERION = '\n[definition.criteria.older]\ntitle = "Older"\nkeep = "age > {}"\n'
_INPUTS = {
    "lowest_gcs": ("min", "9269-2"),
    "highest_pulse": ("max", "8867-4"),
    "lowest_pressure": ("min", "8478-0"),
    "lowest_systolic": ("min", "8480-6"),
    "highest_creatinine": ("max", "2160-0"),
    "lowest_platelets": ("min", "777-3"),
    "highest_bilirubin": ("max", "1975-2"),
}
_QUERY = f"""
WITH stays AS (
    SELECT subject.reference AS patient, period.start FROM read_ndjson($folder || '/Encounter.ndjson', columns = {{
        subject: 'STRUCT(reference VARCHAR)', period: 'STRUCT(start TIMESTAMPTZ)'}})
), results AS (
    SELECT subject.reference AS patient, code.coding[2].code AS loinc, effectiveDateTime AS taken, valueQuantity.value
    FROM read_ndjson($folder || '/Observation.ndjson', columns = {{
        subject: 'STRUCT(reference VARCHAR)', code: 'STRUCT(coding STRUCT(code VARCHAR)[])',
        effectiveDateTime: 'TIMESTAMPTZ', valueQuantity: 'STRUCT(value DOUBLE)'}})
    WHERE loinc IN {tuple(code for _, code in _INPUTS.values())}
), inputs AS (
    SELECT patient,
        {", ".join(f"{take}(value) FILTER (loinc = '{code}') AS {name}" for name, (take, code) in _INPUTS.items())}
    FROM results JOIN stays USING (patient) WHERE epoch(taken) <= epoch(start) + 86400 GROUP BY patient
)
SELECT id AS patient_id, inputs.* EXCLUDE (patient), deceasedDateTime IS NOT NULL AS outcome
FROM read_ndjson($folder || '/Patient.ndjson', columns = {{id: 'VARCHAR', deceasedDateTime: 'VARCHAR'}})
LEFT JOIN inputs ON patient = 'Patient/' || id ORDER BY id
"""


def comparisons(size: float) -> Iterator[Comparison]:
    source, few = _export(round(STAYS * size)), _export(FEW_STAYS)
    for title, is_edited, times in (("first run", False, 5), ("with one criterion edited", True, 2)):
        yield Comparison(
            f"{round(STAYS * size):,} stays, {title}",
            Side("fhir-cohort run", partial(cached_first, partial(_run, is_edited), source)),
            [Side("DuckDB", partial(cached_first, _duckdb, source), 1 / times)],
            max_megabytes=1000,
            overhead=Side(f"the same on {FEW_STAYS} stays", partial(_run, is_edited, few)),
        )


def _folder() -> Path:
    return Path(os.environ["FHIR_COHORT_REFERENCE_DATA"], "icu")


def _export(stays: int) -> Path:
    def write(folder: Path) -> None:
        subprocess.run([sys.executable, _folder() / "to_fhir.py", folder, str(stays)], check=True)

    return data.cached(f"icu-{stays}", write)


def _run(is_edited: bool, source: Path, folder: Path) -> Work:
    """The edited criterion keeps everyone, so that the query's result still holds."""
    arguments = ["run", "--study", "study.toml", "--source", source, "--out", "out"]
    work = command("run", "env", "-u", "FHIR_COHORT_MODEL", FHIR_COHORT, *arguments, result=_samples).prepare(
        folder
    )
    text = (_folder() / "first-day.toml").read_text()
    if is_edited:
        (folder / "study.toml").write_text(text + _CRITERION.format(1))
        work()
        text += _CRITERION.format(2)
    (folder / "study.toml").write_text(text)
    return work


def _samples(folder: Path) -> Any:
    import pandas as pd

    return pd.read_parquet(folder / "out" / "latest" / "samples.parquet")[["patient_id", *_INPUTS, "outcome"]]


def _duckdb(source: Path, folder: Path) -> Work:
    import duckdb
    import pandas  # noqa: F401  (imported before the clock starts)

    database = duckdb.connect(config={"preserve_insertion_order": False})
    database.execute("SET enable_progress_bar = false")
    return lambda: database.execute(_QUERY, {"folder": str(source)}).df()
