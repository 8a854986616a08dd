"""Compared models get the main model's figures, at their own thresholds and at its alert rate."""

import tomllib

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from pipeline.metrics.episodes import PER_EPISODE, Course, Judged
from pipeline.study.analysis import Alerting, Analysis
from tests.prediction.test_analyses import REPEATED, everything, stays_with_deaths
from tests.prediction.test_statistics import STUDY, evaluated, followed, table

OTHER = """thresholds = [0.5]
[model.compare.points]
name = "Points"
format = "formula"
score = "floor(age / 2)"
risk = "least(greatest(score / 100, 0), 1)"
thresholds = [25]
"""


def test_another_model_is_judged_at_its_threshold_at_the_same_alert_rate_and_in_each_group(tmp_path):
    frame = followed(1500, lost=0)
    frame["age"] = frame["age"].sample(frac=1, random_state=0).to_numpy() / 2 + frame["age"] / 2
    frame.loc[:99, "age"] = None
    published = evaluated(tmp_path, frame, STUDY + OTHER, subgroups=("sex",))
    tests, both = table(published, "compared_thresholds"), frame.dropna()
    points, cases = both["age"] // 2, both["status"] == 1
    scored = tests.query("metric == 'patients_scored'").set_index("model")["count"]
    assert scored.to_dict() == {"main": 1500, "compare_points": 1400}
    own = tests.query("model == 'compare_points' and threshold == 25").set_index("metric")["estimate"]
    assert own[["sensitivity", "ppv"]].tolist() == pytest.approx(
        [(points[cases] >= 25).mean(), cases[points >= 25].mean()]
    )
    rate = (both["p_y"] >= 0.5).mean()
    nearest = min(points.unique(), key=lambda at: abs((points >= at).mean() - rate))
    assert set(tests.query("matches == 0.5")["threshold"]) == {nearest}
    women = both["sex"] == "female"
    groups = table(published, "subgroups").set_index(["level", "metric"])["estimate"]
    assert groups["female", "compare_points_auroc"] == pytest.approx(
        roc_auc_score(cases[women], points[women])
    )
    overall = table(published, "compared_models").set_index("metric")["estimate"]
    assert overall["observed_expected"] == pytest.approx(cases.sum() / (points / 100).sum())
    assert "“Points” could score 1,400 of 1,500 patients." in (published / "report.html").read_text()


def test_a_repeated_score_of_another_model_alerts_from_its_own_threshold(tmp_path):
    model = {"name": "A", "format": "formula", "score": "Creatinine_mg_dL_mean", "thresholds": [1.8]}
    other = {
        "name": "B",
        "format": "formula",
        "score": "(Creatinine_mg_dL_mean > 2.5)::INT",
        "thresholds": [1],
    }
    settings = tomllib.loads(REPEATED) | {
        "model": model | {"compare": {"b": other}},
        "analysis": {"resamples": 100},
    }
    tables, page = everything(tmp_path, settings, stays_with_deaths(60))
    figures = tables["model_metrics"].query("model == 'compare_b' and `class` == 'death per episode'")
    figures = figures.set_index("metric")["estimate"]
    caught = tables["compared_thresholds"].query("model == 'compare_b' and metric == 'episode_sensitivity'")
    assert figures["threshold"] == 1 and caught["estimate"].iloc[0] == figures["sensitivity"] == 1
    exact = (tmp_path / "out" / "files" / "report-internal.html").read_text()
    assert "of the ward rounds, and catches 100% of the stays with the outcome." in exact
    assert "The models as tests" in page and "* of the" not in page


def stays(lengths, is_case, in_time=2):
    steps = pd.DataFrame(
        {"encounter_id": np.repeat(np.arange(len(lengths)), lengths), "stay_days": 1.0, "days": 1.0}
    )
    is_late = steps.groupby("encounter_id").cumcount(ascending=False) < in_time
    return Course.of(
        steps.assign(patient_id=steps["encounter_id"], outcome=is_late & np.repeat(is_case, lengths))
    )


def test_no_threshold_lies_under_every_score():
    """Nearly all stays are cases, so alerting for all would reach the PPV. One case has no score in time."""
    course = stays([3] * 10, np.arange(10) > 0)
    score = np.r_[0.0, 0, 0, 1, np.nan, np.nan, np.ones(24)]
    figures = Judged(course, score, Analysis(resamples=100)).figures(Alerting(), False)[PER_EPISODE]
    assert figures["threshold_for_ppv"].estimate == 1
    assert figures["sensitivity_at_ppv"].estimate == pytest.approx(8 / 9)


def test_noise_gets_the_auroc_per_stay_that_is_given_as_chance():
    random = np.random.default_rng(0)
    course = stays(random.integers(2, 30, 3000), random.random(3000) < 0.3)
    judged = Judged(course, random.random(len(course.stay)), Analysis(resamples=100))
    figures = judged.figures(Alerting(), False)[PER_EPISODE]
    assert figures["auroc"].lower < figures["auroc_by_chance"].estimate < figures["auroc"].upper < 0.25
