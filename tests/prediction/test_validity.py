"""Synthetic cohorts with a known truth, each with one complication that must not move the answer."""

import json
import tomllib

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from pipeline.analyses import risk_update
from pipeline.analyses.samples import Samples
from pipeline.errors import CohortError
from pipeline.metrics.calibration import expit
from pipeline.metrics.censoring import Censoring, score_bands
from pipeline.metrics.estimators import Units, mean_of
from pipeline.report.pooling.answer import finding
from pipeline.study.load import parse_study
from pipeline.tasks.pooling import pool
from tests.prediction.test_statistics import STUDY, evaluated, followed, table


def expecting(auroc, more=""):
    return STUDY.replace("resamples = 200", f"resamples = 100\nexpected_auroc = {auroc}\n{more}")


def cohort(size=4000, spread=1.2, true=lambda log_odds: log_odds, seed=0):
    random = np.random.default_rng(seed)
    log_odds = random.normal(-1, spread, size)
    status = (random.random(size) < expit(true(log_odds))).astype(int)
    return pd.DataFrame(
        {"status": status, "years": 2.0 - 1.5 * status, "p_y": expit(log_odds), "age": 60 + 10 * log_odds}
    )


def verdicts(published):
    return json.loads((published / "manifest.json").read_text())["verdicts"]


def page(published):
    return (published / "report.html").read_text()


def test_censoring_that_comes_sooner_at_higher_scores_moves_no_figure(tmp_path):
    whole = followed(12_000, lost=0)
    leaves = np.random.default_rng(1).exponential(0.25 / whole["p_y"])
    frame = whole.assign(
        status=whole["status"] * (whole["years"] < leaves), years=np.minimum(whole["years"], leaves)
    )
    found = table(evaluated(tmp_path, frame), "metrics").set_index("metric")["estimate"]
    assert found["observed"] == pytest.approx(whole["status"].mean(), abs=0.012)
    assert found["auroc"] == pytest.approx(roc_auc_score(whole["status"], whole["p_y"]), abs=0.012)


def test_bands_are_used_only_where_censoring_depends_on_the_score_and_each_is_followed_to_the_end():
    random = np.random.default_rng(0)
    score = random.random(2000)
    for scale, is_banded in ((1.0, False), (1.05 - score, True)):
        leaves = random.exponential(scale, 2000)
        time, is_censored = np.minimum(leaves, 1), leaves < 1
        bands = score_bands(time, is_censored, score)
        assert (bands is not None) == is_banded
        censoring = Censoring(time, is_censored, bands)
        assert not censoring.ends_censored and censoring.weights.sum() == pytest.approx(2000)


def test_the_influence_within_bands_is_the_slope_of_the_estimate():
    random = np.random.default_rng(0)
    time, bands = np.r_[random.integers(1, 6, 38), 7, 7].astype(float), np.arange(40) % 2
    estimator = Censoring(time, (time < 7) & (random.random(40) < 0.4), bands).weighted(
        mean_of(random.random(40))
    )
    statistic, step = estimator.statistic(Units(np.arange(40), 40)), 1e-5
    slopes = (statistic(1 + step * np.eye(40)) - statistic(1 - step * np.eye(40))) / 2 / step
    np.testing.assert_allclose(estimator.influence()[1], slopes, atol=1e-6)


@pytest.mark.parametrize(
    ("options", "verdict", "words"),
    [
        ({"spread": 2.6}, "holds", "The model holds here."),
        ({"spread": 1.0}, "alike", "these patients are more alike"),
        (
            {"spread": 2.6, "true": lambda log_odds: 0.4 * log_odds - 0.5},
            "fails",
            "The model does not hold here.",
        ),
        (
            {"spread": 4.5, "true": lambda log_odds: 0.65 * log_odds},
            "miscalibrated",
            "its risks are wrongly spread",
        ),
    ],
)
def test_a_narrow_mix_of_patients_is_told_from_a_broken_model(tmp_path, options, verdict, words):
    published = evaluated(tmp_path, cohort(**options), expecting(0.9))
    assert verdicts(published)["y"] == verdict and words in page(published)


def test_a_model_whose_input_is_often_missing_is_not_excused(tmp_path):
    frame = cohort(spread=1.0)
    frame.loc[::2, "age"] = None
    assert verdicts(evaluated(tmp_path, frame, expecting(0.9)))["y"] == "fails"


def test_true_risks_are_fair_to_groups_that_differ_in_risk(tmp_path):
    frame = cohort(12_000, spread=2)
    study = expecting(0.8, 'subgroups = ["age"]\nbands = { age = [45, 55] }') + "thresholds = [0.3]"
    assert "No group clearly differs." in page(evaluated(tmp_path, frame, study))


def test_a_sure_but_small_bias_is_no_headline(tmp_path):
    published = evaluated(tmp_path, cohort(30_000, true=lambda log_odds: log_odds - 0.08))
    assert table(published, "metrics").set_index("metric").loc["observed_expected", "upper"] < 1
    assert "No large bias is seen in its risks." in page(published)


@pytest.mark.parametrize(("mapping", "is_advised"), [({}, False), ({"outcomes": "all"}, True)])
def test_lower_risks_are_advised_only_where_every_outcome_is_seen(mapping, is_advised):
    settings = tomllib.loads(STUDY.replace('"stay"', '"data_end"'))
    study = parse_study(settings | {"mapping": {"deaths": "in_hospital"} | mapping})
    frame = cohort(2000, true=lambda log_odds: log_odds - 1)
    frame = frame.assign(score=frame["p_y"], ended_by=np.where(frame["status"], "event", "horizon"), days=1.0)
    assert (
        next(risk_update.analyses(study)).compute(Samples(study, frame)).write_files is not None
    ) == is_advised


def test_a_model_that_is_acted_on_is_judged_on_the_time_before(tmp_path):
    before, after = cohort(2000), cohort(3000, true=lambda log_odds: np.minimum(log_odds, -1.5), seed=1)
    frame = pd.concat([before.assign(day="2022-12-31"), after.assign(day="2023-01-01")])
    study = expecting(0.75, "live_since = 2023-01-01")
    published = evaluated(tmp_path, frame, study, date="day")
    for name, rows in (("metrics", before), ("since_live", after)):
        found = table(published, name).set_index("metric").loc["auroc", ["estimate", "n"]]
        assert found.tolist() == pytest.approx([roc_auc_score(rows["status"], rows["p_y"]), len(rows)])
    assert verdicts(published)["y"] == "holds" and not (published / "recalibration.toml").exists()
    assert "judged only on the time before it went live" in page(published)
    with pytest.raises(CohortError, match="--date"):
        evaluated(tmp_path, frame, study)


@pytest.mark.parametrize(
    ("shift", "headline"), [(0, "should hold"), (-1.8, "it ranks well, but its risks are 3")]
)
def test_pooling_judges_the_risks_too_and_needs_only_an_expected_auroc(tmp_path, shift, headline):
    frame = cohort(10_000, true=lambda log_odds: log_odds + shift).assign(
        site=np.resize(list("abcde"), 10_000)
    )
    published = evaluated(tmp_path, frame, expecting(0.75), by="site")
    pooled = pool([published / "summaries"], tmp_path / "pooled")
    ratio = frame["status"].sum() / frame["p_y"].sum()
    assert pooled.figure("y", "observed_expected").estimate == pytest.approx(ratio, rel=0.02)
    assert headline in finding(pooled, "y").headline
