import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from pipeline.errors import CohortError
from pipeline.metrics import fits
from pipeline.study.load import parse_study
from pipeline.synthetic.any_study.hospital import resources
from pipeline.synthetic.demo import demo_study
from tests import fhir
from tests.cli import fhir_cohort
from tests.early_warning.histories import history, run, time
from tests.report.reading import table_rows

STUDY = "acute-kidney-injury"


def scores_model(folder, text, join_on=("encounter_id", "at")):
    (folder / "scores.csv").write_text(text)
    file = str(folder / "scores.csv")
    return {"name": "Vendor", "format": "scores", "classes": ["AKI"], "file": file, "join_on": list(join_on)}


def report(folder, name="report"):
    return (folder / "out" / "files" / f"{name}.html").read_text()


@pytest.mark.subprocess
def test_the_demo_publishes_both_counts_and_says_that_it_is_synthetic(tmp_path):
    done = fhir_cohort("demo", "--study", STUDY, "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    latest = tmp_path / "latest"
    predictions, metrics = (
        pd.read_parquet(latest / f"{name}.parquet") for name in ("predictions", "metrics")
    )
    found = metrics.set_index(["class", "metric"])["estimate"]
    assert found["AKI per step", "auroc"] == pytest.approx(
        roc_auc_score(pd.read_parquet(latest / "samples.parquet")["outcome"], predictions["p_AKI"])
    )
    assert found["AKI per episode", "sensitivity"] > found["AKI per step", "sensitivity"]
    assert metrics["estimate"].notna().all()
    counts = metrics.set_index(["class", "metric"])
    caught, false = counts.loc[[("AKI per episode", "sensitivity"), ("AKI per step", "ppv")]].itertuples()
    sentence = (
        f"caught {caught.count} of {caught.n} cases in time, and gave {false.n - false.count:,} false alerts"
    )
    assert sentence in (latest / "report-internal.html").read_text()
    printed = " ".join(done.stdout.split())
    assert f"catches {caught.count} of {caught.n} stays" in printed
    assert f"followed {false.count:,} of {false.n:,} alerts" in printed
    labels = [
        {row[0] for row in table_rows(latest / "report.html", name)} for name in ("per-step", "per-episode")
    ]
    assert labels[0] & labels[1] == {"Alerts from a score of"}
    assert "PPV per ward round" in labels[0]
    page = (latest / "report.html").read_text()
    assert "ynthetic" in page
    assert "syn-" not in page
    assert "These figures count only the first of the ward rounds of each stay" in page
    assert json.loads((latest / "summaries" / "all.json").read_text())["synthetic"]
    assert "at_risk" in fhir_cohort("explain", predictions["patient_id"][0], "--out", tmp_path).stdout


@pytest.mark.subprocess
def test_with_no_model_a_run_reports_the_baselines_alone(tmp_path):
    source = fhir.write(tmp_path / "in", list(resources(demo_study(STUDY), 200)))
    arguments = ("run", "--study", STUDY, "--source", source, "--out", tmp_path / "out")
    done = fhir_cohort(*arguments)
    assert done.returncode == 0, done.stderr
    latest = tmp_path / "out" / "latest"
    assert "No model was validated" in (latest / "report.html").read_text()
    assert "No model was validated" in done.stdout
    assert "There is no site summary: the study names no model." in done.stdout
    assert "so no score is followed over time" in (latest / "report.html").read_text()
    areas = pd.read_parquet(latest / "model_metrics.parquet").query("metric == 'auroc'").set_index("model")
    assert set(areas.loc["main", "reason"]) == {"the study names no model"}
    assert (areas.drop("main")["estimate"] > 0.7).all()
    refused = fhir_cohort(*arguments, "--model", source / "export.ndjson")
    assert (refused.returncode, "[model]" in refused.stderr) == (1, True)


def test_no_baseline_scores_a_patient_that_it_was_fitted_on(tmp_path, monkeypatch):
    def remembers(inputs, labels, seed, weights):
        return lambda values: np.isin(values[:, :2], inputs[:, 0])[:, ::-1].astype(float)

    monkeypatch.setitem(fits.FITS, "logistic", remembers)
    hospital = [
        each for n in range(20) for each in history(f"p{n}", {1: 1, 70: 1 + n % 2}, born=f"{1950 + n}-01-01")
    ]
    assert set(run(tmp_path, hospital, whole=True)["rivals"]["baseline_logistic"]) == {0}


def test_a_step_takes_the_latest_score_up_to_its_time(tmp_path):
    text = f"encounter_id,at,p_AKI\na,{time(6.01)},0.2\na,{time(12)},0.3\na,{time(17)},0.4\nnobody,{time(1)},0.9\n"
    tables = run(tmp_path, history("a", end=49), whole=True, model=scores_model(tmp_path, text))
    np.testing.assert_array_equal(tables["predictions"]["p_AKI"], [np.nan, 0.3, *[0.4] * 4, np.nan, np.nan])
    assert "38% of the ward rounds have no score" in report(tmp_path, "report-internal")


@pytest.mark.parametrize(
    ("hospital", "reason"),
    [
        (history("a", born="2020-01-01"), "no patients"),
        (history("a"), "no cases"),
        (
            [each for n in range(12) for each in history(f"p{n}", {1: 1, 70: 2 if n < 3 else 1})],
            "Too few patients to judge",
        ),
    ],
)
def test_too_little_data_gives_an_honest_report(tmp_path, hospital, reason):
    model = {"name": "<Age>", "format": "logistic", "classes": ["AKI"], "inputs": ["hours"]}
    run(
        tmp_path,
        hospital,
        whole=True,
        model=model | {"coefficients": {"AKI": {"intercept": -2, "hours": 0.01}}},
    )
    page = report(tmp_path)
    assert "&lt;Age&gt; cannot be judged" in page
    assert reason in (tmp_path / "out/files/report-internal.html").read_text()
    assert "too few patients to share" in page
    assert not any(each in page for each in ("3 with AKI", "25.0%", "<polyline"))
    assert not (tmp_path / "out/files/summaries").exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"definition": {"horizon_hours": 3}}, "at least step_hours"),
        ({"definition": {"lookback_hours": 5000}}, "over 720 steps"),
        ({"definition": {"outcome": {"type": "icd"}}}, "needs codes"),
        ({"definition": {"analytes": {"Creatinine_mg_dL": {"possible": [0, 40]}}}}, "above 0"),
        ({"model": {"name": "Vendor", "format": "scores", "classes": ["AKI"]}}, "one step"),
        (
            {"model": {"name": "Vendor", "format": "onnx", "classes": ["AKI"], "inputs": ["outcome"]}},
            "not defined",
        ),
    ],
)
def test_a_study_that_cannot_work_is_refused(settings, message):
    with pytest.raises(CohortError, match=message):
        parse_study({"extends": STUDY, **settings})


def test_a_server_gives_the_same_tables_as_files(tmp_path, hapi):
    hospital = list(resources(demo_study(STUDY), 40))
    from_files, from_server = run(tmp_path / "a", hospital), run(tmp_path / "b", hapi.hold(hospital))
    assert from_files["samples"]["outcome"].any()
    for name in ("decisions", "samples", "events", "data_quality"):
        pd.testing.assert_frame_equal(from_files[name], from_server[name])
