"""The docs' SOFA on real intensive care stays, against a count in exact fractions, with no code of the engine."""

import runpy
from fractions import Fraction
from pathlib import Path

import pandas as pd
import pytest

from pipeline.study.load import load_study
from pipeline.tasks.settings import Settings
from tests.compute import computed

STUDY = Path(__file__).parents[2] / "docs" / "examples" / "icu-sofa.toml"
STAYS = 300


def counted(results):
    """One stay's points by organ, from rows of `minute`, `name` and `value`."""
    first_day = {(row.minute, row.name, Fraction(str(row.value))) for row in results if row.minute <= 1440}

    def timed(*names, low=0, high=100_000):
        return [
            (minute, value) for minute, name, value in first_day if name in names and low <= value <= high
        ]

    def below(pairs, *limits):
        return max((sum(value < limit for limit in limits) for _, value in pairs), default=0)

    def reached(pairs, *limits):
        return max((sum(value >= Fraction(limit) for limit in limits) for _, value in pairs), default=0)

    oxygen, ratios = timed("FiO2"), []
    for minute, pressure in timed("PaO2", low=10):
        if before := [pair for pair in oxygen if minute - 240 <= pair[0] <= minute]:
            ratios.append((minute, pressure / max(before)[1]))
    urine = sum(value for _, value in timed("Urine")) if timed("Urine") else 500
    return (
        below(ratios, 400, 300, 200, 100),
        below(timed("Platelets"), 150, 100, 50, 20),
        reached(timed("Bilirubin"), "1.2", "2", "6", "12"),
        below(timed("MAP", "NIMAP", low=10), 70),
        below(timed("GCS"), 15, 13, 10, 6),
        max(reached(timed("Creatinine"), "1.2", "2", "3.5", "5"), 3 * (urine < 500) + (urine < 200)),
    )


@pytest.mark.slow
def test_every_stay_has_the_counted_points(reference_data, tmp_path):
    folder = reference_data / "icu"
    runpy.run_path(str(folder / "to_fhir.py"))["write"](tmp_path / "in", STAYS)
    stays = pd.read_parquet(folder / "stays.parquet").head(STAYS)
    results = pd.read_parquet(folder / "results.parquet", filters=[("stay", "in", list(stays["stay"]))])
    expected = {f"p{stay}": counted(rows.itertuples()) for stay, rows in results.groupby("stay")}

    tables = computed(load_study(STUDY), Settings(tmp_path / "out", str(tmp_path / "in")), ["predictions"])
    samples, predictions = (tables[name].set_index("patient_id") for name in ("samples", "predictions"))
    organs = samples[["lungs", "clotting", "liver", "circulation", "brain", "kidneys"]]
    assert {id: tuple(points) for id, *points in organs.itertuples()} == expected
    assert predictions["score"].to_dict() == {id: sum(points) for id, points in expected.items()}
    assert set(organs["lungs"]) == set(organs["kidneys"]) == {0, 1, 2, 3, 4}
    assert samples["outcome"].sum() == stays["died"].sum()
