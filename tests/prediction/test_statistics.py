"""Calibration, net benefit, fairness and recalibration, on outcomes of which the truth is known."""

import json
import tomllib

import numpy as np
import pandas as pd
import pytest

from assets import factory
from pipeline.errors import CohortError
from pipeline.metrics.calibration import expit, logit
from pipeline.metrics.intervals import difference
from pipeline.metrics.shares import share
from pipeline.study.load import parse_study
from pipeline.tasks.evaluate.request import Request
from pipeline.tasks.evaluate.run import evaluate
from pipeline.tasks.pooling import pool
from tests.early_warning.histories import history, run
from tests.nights.hospital import Hospital, patients

STUDY = """name = "x"
title = "X"
kind = "prediction"
[definition]
index = { event = "admission", take = "first" }
outcome = { name = "y", events = ["death"], within = "1y", follow_up = "stay" }
[analysis]
resamples = 200
[model]
name = "Age"
format = "formula"
risk = "1 / (1 + exp(-(age - 60) / 10))"
"""


def followed(size=6000, seed=0, true=lambda log_odds: log_odds, lost=0.6):
    """`true` gives the real logit from the model's. Over half of the follow-ups would end before the horizon."""
    random = np.random.default_rng(seed)
    log_odds = random.normal(-1, 1.2, size)
    ends = np.where(random.random(size) < expit(true(log_odds)), random.random(size), 2)
    leaves = random.random(size) / lost if lost else np.full(size, 3.0)
    return pd.DataFrame(
        {
            "status": ((ends < leaves) & (ends < 1)).astype(int),
            "years": np.minimum(ends, leaves),
            "p_y": expit(log_odds),
            "age": 60 + 10 * log_odds,
            "sex": random.choice(["female", "male"], size),
        }
    )


def evaluated(folder, frame, study=STUDY, **options):
    frame.to_csv(folder / "table.csv", index=False)
    (folder / "study.toml").write_text(study)
    timing = {"time": "years", "horizon": 1.0, "study": str(folder / "study.toml")}
    evaluate(Request(folder / "table.csv", folder / "out", "status", **timing | options))
    return (folder / "out" / "latest").resolve()


def table(published, name):
    return pd.read_parquet(published / f"{name}.parquet")


def test_a_well_calibrated_model_stays_so_under_censoring(tmp_path):
    published = evaluated(tmp_path, followed())
    found = table(published, "calibration").set_index("metric")
    curve = found.loc["observed"]
    assert ((curve["lower"] <= curve["risk"]) & (curve["risk"] <= curve["upper"])).mean() > 0.9
    assert found.loc["mean_error", "estimate"] < 0.02 and found.loc["mean_error", "lower"] == 0
    assert found.loc["calibration_slope", "lower"] < 1 < found.loc["calibration_slope", "upper"]
    assert found.loc["cases_in_bin", "estimate"].sum() == pytest.approx(1)
    assert "Keep the risks as they are" in (published / "report.html").read_text()
    assert not (published / "recalibration.toml").exists()


def test_the_curve_follows_a_bend_that_no_slope_shows(tmp_path):
    def bent(log_odds):
        return log_odds + 0.25 * (log_odds + 1) ** 2

    frame = followed(12_000, true=bent)
    found = table(evaluated(tmp_path, frame), "calibration").set_index("metric")
    curve, risks = found.loc["observed"], frame["p_y"].to_numpy()
    np.testing.assert_allclose(curve["estimate"], expit(bent(logit(curve["risk"].to_numpy()))), atol=0.05)
    true_error = np.abs(expit(bent(logit(risks))) - risks).mean()
    assert 0 < found.loc["mean_error", "lower"] < true_error < found.loc["mean_error", "upper"]


def test_the_net_benefit_is_that_of_the_uncensored_patients(tmp_path):
    whole = followed(20_000, lost=0)
    found = table(evaluated(tmp_path, followed(20_000)), "curves").query("metric == 'net_benefit'")
    expected = [
        ((whole["p_y"] >= at) * np.where(whole["status"], 1, -at / (1 - at))).mean()
        for at in found["threshold"]
    ]
    assert len(found) > 30
    np.testing.assert_allclose(found["estimate"], expected, atol=0.012)


def test_the_precision_of_a_curve_is_that_of_the_uncensored_patients(tmp_path):
    whole = followed(20_000, lost=0)
    found = table(evaluated(tmp_path, followed(20_000)), "curves").query(
        "metric == 'ppv' and scale == 'risk'"
    )
    expected = [whole.loc[whole["p_y"] >= at, "status"].mean() for at in found["threshold"]]
    assert len(found) > 30
    np.testing.assert_allclose(found["estimate"], expected, atol=0.04)


@pytest.mark.parametrize("predict", [False, True])
def test_a_site_file_adopts_the_recalibration_and_then_needs_none(tmp_path, predict):
    frame = followed(true=lambda log_odds: -0.8 + 0.6 * log_odds)
    first = evaluated(tmp_path, frame, predict=predict)
    lines = (first / "recalibration.toml").read_text()
    assert tomllib.loads(lines)["model"]["recalibration"]["y"] == pytest.approx(
        {"intercept": -0.8, "slope": 0.6}, abs=0.15
    )
    assert "Recalibration would help" in (first / "report.html").read_text()
    second = evaluated(
        tmp_path,
        followed(seed=1, true=lambda log_odds: -0.8 + 0.6 * log_odds),
        STUDY + lines,
        predict=predict,
    )
    ratio = table(second, "metrics").set_index("metric").loc["observed_expected"]
    assert ratio["lower"] < 1 < ratio["upper"] and not (second / "recalibration.toml").exists()
    models = [
        json.loads((each / "summaries" / "all.json").read_text())["model"]["sha256"]
        for each in (first, second)
    ]
    assert models[0] != models[1]


def test_a_second_recalibration_includes_the_first(tmp_path):
    wrong = STUDY + "recalibration.y = { intercept = 1, slope = 2 }"
    lines = (evaluated(tmp_path, followed(), wrong, predict=True) / "recalibration.toml").read_text()
    assert tomllib.loads(lines)["model"]["recalibration"]["y"] == pytest.approx(
        {"intercept": 0, "slope": 1}, abs=0.15
    )


def test_the_inputs_of_rows_with_no_outcome_are_monitored_too(tmp_path):
    frame = followed(400).assign(day=pd.date_range("2020-01-01", periods=400))
    frame["status"] = frame["status"].astype("Int64").mask(frame.index >= 300)
    streams = table(evaluated(tmp_path, frame, date="day"), "drift_streams").set_index(["kind", "subject"])
    assert streams.loc[("input", "age"), "patients"] == 400
    assert streams.loc[("calibration", "y"), "patients"] <= 300


def test_points_cannot_be_recalibrated():
    with pytest.raises(CohortError, match="needs a model that gives a risk"):
        parse_study(tomllib.loads(STUDY.replace("risk =", "score =") + "recalibration.y = { slope = 2 }"))


def test_a_group_that_is_served_worse_is_found_and_others_are_not(tmp_path):
    frame = followed().assign(ward=lambda rows: np.resize(["a", "b", "c"], len(rows)))
    women = frame["sex"] == "female"
    frame.loc[women, "p_y"] = frame.loc[women, "p_y"].sample(frac=1, random_state=0).to_numpy() / 2
    published = evaluated(tmp_path, frame, subgroups=("sex", "ward"), thresholds=(0.3,))
    found = table(published, "subgroups").set_index(["level", "metric"])
    for metric, sign in {
        "auroc": -1,
        "sensitivity": -1,
        "ppv": -1,
        "alert_rate": -1,
        "observed_expected": 1,
    }.items():
        own, rest, gap = (
            found.loc[key]
            for key in (("female", metric), ("male", metric), ("female", f"{metric}_difference"))
        )
        assert gap["estimate"] == pytest.approx(own["estimate"] - rest["estimate"])
        assert min(sign * gap["lower"], sign * gap["upper"]) > 0, metric
        assert (
            found.loc[("a", f"{metric}_difference"), "lower"]
            < 0
            < found.loc[("a", f"{metric}_difference"), "upper"]
        )
    assert (
        found.loc[("a", "alert_rate_of_the_rest"), "count"]
        == (frame.query("ward != 'a'")["p_y"] >= 0.3).sum()
    )
    assert "In “Sex: female”, it ranks patients less well" in (published / "report.html").read_text()


def test_the_interval_of_a_difference_of_shares_is_newcombes():
    """His worked example: 56 of 70 against 48 of 80 (Statistics in Medicine 1998;17:873)."""
    found = difference(share(56, 70), share(48, 80))
    assert (found.estimate, found.lower, found.upper) == pytest.approx((0.2, 0.0524, 0.3339), abs=5e-5)


@pytest.mark.dagster
def test_run_groups_as_evaluate_does(tmp_path):
    hospital = Hospital(tmp_path, patients(36))
    for number, (patient, *_) in enumerate(hospital.people.values()):
        patient["gender"] = "female" if number < 15 else "male"
    settings = hospital.export()
    published = factory.run(type(settings)(**vars(settings) | {"by": "sex"}))
    assert table(published, "metrics").query("metric == 'scored'").set_index("group")["n"].to_dict() == (
        {"all": 36, "female": 15, "male": 21}
    )
    assert {path.stem for path in (published / "summaries").iterdir()} == {"all", "female", "male"}
    with pytest.raises(CohortError, match="--by names ward"):
        factory.run(type(settings)(**vars(settings) | {"by": "ward"}))


def test_an_early_warning_study_is_grouped_at_one_threshold(tmp_path):
    resources = [
        each
        for n in range(40)
        for each in history(f"p{n}", {1: 1.0, 60: 1.0 + n % 2}, gender="female" if n < 16 else "male")
    ]
    model = {"name": "Hours", "format": "logistic", "classes": ["AKI"], "inputs": ["hours"]}
    model["coefficients"] = {"AKI": {"intercept": 1, "hours": -0.05}}
    analysis = {"resamples": 100, "by": "sex", "local_models": False}
    found = run(tmp_path, resources, whole=True, model=model, analysis=analysis)["metrics"]
    episodes = found.query("`class` == 'AKI per episode'").set_index(["metric", "group"])
    assert episodes.loc["prevalence", "n"].to_dict() == {"all": 40, "female": 16, "male": 24}
    assert episodes.loc["threshold", "estimate"].nunique() == 1


def test_the_calibration_of_an_outcome_is_pooled(tmp_path):
    frame = followed(9000, true=lambda log_odds: 0.6 * log_odds).assign(site=["a", "b", "c"] * 3000)
    found = pool([evaluated(tmp_path, frame, by="site") / "summaries"], tmp_path / "pooled")
    slope = found.figure("y", "calibration_slope")
    assert slope.n == 3 and slope.lower < 0.6 < slope.upper < 1
