"""`evaluate`, whole, on 200,000 synthetic rows beside 2,000. It should take under four times as long."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from benchmarks.harness import FHIR_COHORT, Comparison, command
from pipeline.study.load import load_study

ROWS, FEW_ROWS = 200_000, 2_000
_HORIZON = 365
_FOLLOWED = ["--label", "status", "--time", "days", "--horizon", _HORIZON, "--threshold", 0.2]
_GROUPED = ["--subgroup", "sex", "--subgroup", "age", "--date", "date"]


def comparisons(size: float) -> Iterator[Comparison]:
    tables = {
        "three classes": (classes, ["--label", "diagnosis"]),
        "three classes, with inputs for local models": (
            partial(classes, inputs=True),
            ["--label", "diagnosis"],
        ),
        "an outcome": (outcome, ["--label", "status", "--threshold", 0.2]),
        "a censored outcome of repeated patients, by subgroup and over time": (
            partial(outcome, is_followed=True),
            [*_FOLLOWED, *_GROUPED],
        ),
    }
    with TemporaryDirectory() as folder:
        for number, (title, (make, options)) in enumerate(tables.items()):
            sides = []
            for rows, target in ((max(round(ROWS * size), FEW_ROWS), None), (FEW_ROWS, 1 / 4)):
                make(rows).to_csv(path := Path(folder, f"{number}-{rows}.csv"), index=False)
                arguments = [FHIR_COHORT, "evaluate", path, *options, "--out", "out"]
                sides.append(
                    command(f"{rows:,} rows", *arguments, result=partial(_check, rows), target=target)
                )
            yield Comparison(f"evaluate, {title}", sides[0], sides[1:])


def _check(rows: int, folder: Path) -> None:
    """The sides have different rows, so each is checked by itself: all rows count, and the AUROC has an interval."""
    metrics = pd.read_parquet(folder / "out" / "latest" / "metrics.parquet").set_index("metric")
    areas = metrics.loc[["auroc"]]
    assert metrics["n"].max() == rows
    assert (areas["lower"] < areas["estimate"]).all() and (areas["estimate"] < areas["upper"]).all()


def classes(rows: int, inputs: bool = False) -> pd.DataFrame:
    """The bundled leukaemia study's classes, so that all of its analyses run. The AUROCs are near 0.8."""
    random, model = np.random.default_rng(0), load_study().model
    diagnosis = random.choice(3, rows, p=np.array([104, 428, 13]) / 545)
    odds = np.exp(random.normal(size=(rows, 3)) + (diagnosis[:, None] == np.arange(3)))
    table = _people(np.arange(rows), random).assign(diagnosis=np.array(model.classes)[diagnosis])
    table[[f"p_{name}" for name in model.classes]] = (odds / odds.sum(axis=1, keepdims=True)).round(6)
    for name, (low, high) in model.training_range.items() if inputs else ():
        if name != "age":
            table[name] = (low + (high - low) * random.beta(1.5 + diagnosis / 4, 4)).round(2)
    return table


def outcome(rows: int, is_followed: bool = False) -> pd.DataFrame:
    """Followed patients have two rows on average, and a third of the rows are censored."""
    random = np.random.default_rng(0)
    patient = np.sort(random.integers(rows // 2, size=rows)) if is_followed else np.arange(rows)
    risk = 1 / (1 + np.exp(2 - random.normal(size=rows)[patient] - random.normal(0, 0.5, rows)))
    days = np.where(random.random(rows) < risk, random.uniform(0, _HORIZON, rows), np.inf)
    lost = random.uniform(0, 3 * _HORIZON, rows) if is_followed else _HORIZON
    table = _people(patient, random).assign(p_death=risk.round(6), status=(days < lost).astype(int))
    return table.assign(days=np.minimum(days, lost).round(2))


def _people(patient: np.ndarray, random: np.random.Generator) -> pd.DataFrame:
    minutes = random.integers(3 * 365 * 24 * 60, size=len(patient)).astype("timedelta64[m]")
    return pd.DataFrame(
        {
            "patient_id": [f"p{each}" for each in patient],
            "sex": np.where(patient % 2, "female", "male"),
            "age": random.integers(18, 95, len(patient))[patient],
            "date": np.datetime64("2021-01-01T00:00:00") + minutes,
        }
    )
