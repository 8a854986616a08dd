"""`score` on a million synthetic rows, beside pandas and xgboost with no guards.

The model is AI-PAL: the file that FHIR_COHORT_MODEL names, or else the download.
"""

import json
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.harness import FHIR_COHORT, Comparison, Side, Work, command
from pipeline.progress import silent
from pipeline.scoring.boosted import booster_in_rds
from pipeline.scoring.load import MAX_BYTES, downloaded
from pipeline.study.load import load_study

ROWS = 1_000_000
_PROBABILITIES = ["p_ALL", "p_AML", "p_APL"]


def comparisons(size: float) -> Iterator[Comparison]:
    spec, rows = load_study().model, round(ROWS * size)
    model = Path(os.environ.get("FHIR_COHORT_MODEL") or downloaded(spec, MAX_BYTES, silent)).absolute()
    with TemporaryDirectory() as folder:
        booster, patients = Path(folder, "booster.json"), _patients(rows)
        booster.write_text(json.dumps(booster_in_rds(model.read_bytes())))
        for suffix, write in ((".csv", patients.to_csv), (".parquet", patients.to_parquet)):
            table, out = Path(folder, f"patients{suffix}"), f"scored{suffix}"
            write(table, index=False)
            arguments = (FHIR_COHORT, "score", table, "--model", model, "--out", out)
            yield Comparison(
                f"score, {rows:,} rows, {suffix}",
                command("fhir-cohort score", *arguments, result=partial(_probabilities, out)),
                [Side("pandas and xgboost", partial(_plain, table, booster, list(spec.inputs)), 1 / 1.5)],
                agree=partial(np.testing.assert_allclose, atol=1e-6),
            )


def _patients(rows: int) -> pd.DataFrame:
    """Adults with possible values, so that the guards spare the model no row."""
    random = np.random.default_rng(0)
    ranges = load_study().model.training_range | {"age": (18, 95)}
    values = {
        name: (low + (high - low) * random.beta(1.5, 4, rows)).round(2)
        for name, (low, high) in ranges.items()
    }
    return pd.DataFrame({"patient_id": [f"p{each}" for each in range(rows)], **values})


def _plain(table: Path, booster: Path, inputs: list[str], folder: Path) -> Work:
    def work() -> Any:
        import xgboost  # on the clock, as it is in our command

        is_csv, out = table.suffix == ".csv", folder / table.name
        frame = pd.read_csv(table, engine="pyarrow") if is_csv else pd.read_parquet(table)
        frame[_PROBABILITIES] = xgboost.Booster(model_file=booster).inplace_predict(frame[inputs].to_numpy())
        (frame.to_csv if is_csv else frame.to_parquet)(out, index=False)
        return partial(_probabilities, out.name, folder)

    return work


def _probabilities(name: str, folder: Path) -> Any:
    read = partial(pd.read_csv, usecols=_PROBABILITIES) if name.endswith(".csv") else pd.read_parquet
    return read(folder / name)[_PROBABILITIES].to_numpy(dtype=float)
