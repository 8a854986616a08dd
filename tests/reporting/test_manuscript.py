"""What an author takes from the report of a risk model."""

import tomllib

import pandas as pd
import pytest

from pipeline.analyses import calibration
from pipeline.analyses.samples import Samples
from pipeline.run.context import study_of
from pipeline.study.load import load_study, parse_study
from pipeline.tasks.settings import Settings
from tests.compute import computed, with_settings
from tests.prediction.hospital import STUDY
from tests.report.reading import table_rows


def test_kfre_has_methods_in_prose_and_a_whole_table_one(tmp_path):
    settings = Settings(tmp_path, study="kfre", demo=True)
    tables = computed(with_settings(study_of(settings), "analysis", resamples=100), settings, True)
    page, is_scored = tmp_path / "files" / "report-internal.html", tables["predictions"]["score"].notna()
    scored = tables["samples"][is_scored.to_numpy()]
    everyone = {row[0]: row[1].replace(",", "").split()[0] for row in table_rows(page, "table_one")}
    for title, column in (
        ("eGFR, mL/min/1.73 m²", "last_egfr"),
        ("Albumin to creatinine, mg/g", "last_acr"),
        ("Days followed, up to the horizon", "days"),
    ):
        assert float(everyone[title]) == pytest.approx(scored[column].median(), rel=0.005)
    deaths = (scored["ended_by"] == "competing").sum()
    assert int(everyone["Follow-up ended by: Death, before the outcome"]) == deaths > 0
    prose = page.read_text().split("<h2>Methods and provenance</h2>")[1].split("</p>")[0]
    assert "KFRE (Tangri et al" in prose and "“An eGFR below 60”" in prose and "CASE" not in prose
    assert "Van Calster" in prose and "Blanche" in prose
    assert [row[0] for row in table_rows(page, "thresholds")] == ["10% or more", "40% or more"]


def test_high_risks_are_not_piled_into_a_lower_bin():
    risk = [0.01 + n / 5000 for n in range(990)] + [0.95] * 10
    frame = pd.DataFrame({"ended_by": ["horizon", "event"] * 500, "days": 1.0, "score": risk})
    samples = Samples(load_study("kfre"), frame.assign(p_kidney_failure=risk))
    rows = next(calibration.analyses(samples.study)).compute(samples).tables["calibration"]
    highest = rows[rows["metric"] == "cases_in_bin"].iloc[-1]
    assert (highest["risk"], highest["count"]) == (0.95, 5)


def test_the_methods_say_what_became_of_a_diagnosis_with_no_onset():
    settings = tomllib.loads(STUDY)
    assert "leaves the outcome unknown" in parse_study(settings).methods["Outcome"]
    settings["definition"]["outcome"]["undated"] = "counts"
    assert "counts as the outcome" in parse_study(settings).methods["Outcome"]
    assert "no onset" not in load_study("lace").methods["Outcome"]
