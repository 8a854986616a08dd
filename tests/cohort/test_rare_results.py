"""The stop for results that the latest admissions lack tells a change from a test that was never common."""

import pandas as pd
import pytest

from pipeline.cohort import stops
from pipeline.study.load import load_study


@pytest.mark.parametrize(
    ("measured", "cause"),
    [
        (40, "its code or unit may have changed"),
        (3, "it is seldom measured here"),
        (0, "the source lacks it"),
    ],
)
def test_the_cause_follows_from_the_earlier_admissions(measured, cause):
    values = pd.DataFrame({"admitted_at": pd.date_range("2020-01-01", periods=60, tz="UTC")})
    values["Creatinine_mg_dL"] = pd.Series([1.0] * measured, dtype=float)
    message = stops.vanished(values, load_study("acute-kidney-injury"))
    assert cause in message and ("changed" in message) == (measured == 40)
    assert "[mapping.analytes.Creatinine_mg_dL]" in message and "latest_admissions = 0" in message
