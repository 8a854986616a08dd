"""What an author takes from the report of a risk model."""

import re
import tomllib

import pandas as pd
import pytest

from pipeline.analyses import calibration
from pipeline.analyses.samples import Samples
from pipeline.run.context import study_of
from pipeline.study.load import load_study, parse_study
from pipeline.tasks.evaluate.request import Request
from pipeline.tasks.evaluate.run import evaluate
from pipeline.tasks.settings import Settings
from tests.compute import computed, with_settings
from tests.prediction.hospital import STUDY
from tests.prediction.test_statistics import evaluated, followed
from tests.report.reading import table_rows
from tests.validation.patients import patients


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
    endings = [row[2:] for row in table_rows(page, "table_one") if row[0].startswith("Follow-up ended by")]
    assert {text for cells in endings for text in cells} == {"–"}
    prose = page.read_text().split("<h2>Methods and provenance</h2>")[1].split("</p>")[0]
    assert "KFRE (Tangri et al" in prose and "“An eGFR below 60”" in prose and "CASE" not in prose
    assert "Van Calster" in prose and "Blanche" in prose
    assert [row[0] for row in table_rows(page, "thresholds")] == ["10% or more", "40% or more"]
    text = page.read_text()
    assert len(re.findall(r"takes about [\d,]+", text)) == 1 and "Hanley" not in text
    assert table_rows(page, "sample_size")[2][1] == re.search(r"The risk of kidney[^.]* was (\d+%)", text)[1]
    assert "assessments that look back" in text and not re.search(r"\bmoments?\b|\bsamples that", text)


def test_the_methods_of_a_diagnosis_study_state_the_filters_that_are_on():
    study = load_study("acute-leukaemia")
    assert "onset within 15 days of admission, admitted" in study.methods["Criteria"]
    assert (
        "aged 18 or more" in study.methods["Criteria"]
        and "no known onset are excluded" in study.methods["Criteria"]
    )
    assert "from admission to 72 hours" in study.methods["Inputs"]
    off = parse_study(tomllib.loads('extends = "acute-leukaemia"\ndefinition.steps.onset = false'))
    assert "onset" not in off.methods["Criteria"]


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


def test_a_table_gets_methods_in_prose_that_claim_no_censoring_where_there_was_none(tmp_path):
    for lost in (0, 0.3):
        (folder := tmp_path / str(lost)).mkdir()
        text = (evaluated(folder, followed(300, lost=lost)) / "report.html").read_text()
        assert "was validated on a table." in text
        assert ("Blanche" in text) == ("makes up for those whose follow-up" in text) == bool(lost)


def test_values_in_another_unit_get_the_warning_that_score_gives(tmp_path):
    frame = patients({"ALL": 60, "AML": 60}).assign(MCHC_g_L=[33.5] * 23 + [340.0] * 97)
    frame.to_csv(tmp_path / "table.csv", index=False)
    evaluate(Request(tmp_path / "table.csv", tmp_path / "out", "diagnosis", study="acute-leukaemia"))
    for copy, count in (("report", 25), ("report-internal", 23)):
        top = (tmp_path / "out" / "latest" / f"{copy}.html").read_text().partition("<nav>")[0]
        assert f"“MCHC” is outside the possible 200 to 500 g/L and looks like g/dL ({count})." in top


def test_no_sentence_quotes_a_risk_that_is_withheld(tmp_path):
    """Three patients have every score of 3, and the band beside theirs is withheld with it."""
    points = [0] * 200 + [1] * 100 + [2] * 40 + [3] * 42
    frame = pd.DataFrame({"points": points, "patient_id": [*range(340), *[340, 341, 342] * 14], "years": 1})
    page = evaluated(tmp_path, frame.assign(status=[0, 1] * 191), points="points") / "report.html"
    assert [row[2] for row in table_rows(page, "by_score")][2:] == ["*", "*"]
    assert "The risk was 50% with scores “under 1”, and 50% with scores “1”." in page.read_text()
