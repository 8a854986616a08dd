"""Every analysis, on studies with an outcome: from FHIR, and from a table."""

import json
import re
import tomllib

import numpy as np
import pandas as pd
import pytest

from pipeline.errors import CohortError
from pipeline.study.load import parse_study
from pipeline.study.mapping import TableMapping
from pipeline.synthetic.any_study.hospital import resources as synthetic_hospital
from pipeline.tasks.evaluate.request import Request
from pipeline.tasks.evaluate.run import evaluate
from pipeline.tasks.pooling import pool
from pipeline.tasks.score import score
from pipeline.tasks.settings import Settings
from tests.compute import cohort_of, computed
from tests.early_warning.histories import creatinine, history
from tests.fhir import write
from tests.prediction.hospital import STUDY, hospital

RISK = {"name": "Risk", "format": "formula", "risk": "age / 100"}
REPEATED = """
name = "mortality"
title = "Death in hospital"
kind = "prediction"
[definition]
events.creatinine = { resource = "Observation", codes = ["2160-0"], unit = "mg/dL" }
index = { event = "admission", take = "every", after = "6h", repeat = "6h" }
inputs.Creatinine_mg_dL_mean = { event = "creatinine", take = "mean", from = "-48h" }
inputs.Creatinine_mg_dL_lag = { event = "creatinine", take = "last", from = "admission-48h", delay = "6h" }
outcome = { name = "death", events = ["death"], within = "48h", follow_up = "stay" }
"""


def stays_with_deaths(size):
    """Every third patient dies at hour 70, and has a higher creatinine."""
    found = []
    for n in range(size):
        dies = {"deceasedDateTime": "2024-03-03T22:00:00+00:00"} if n % 3 == 0 else {}
        found += history(f"p{n}", {1: 1 + n % 5 / 10}, 0, 70 if dies else 30 + n, **dies)
        found.append(creatinine(f"p{n}", 11, 2 + bool(dies), issued=13 + n % 7))
    return found


def everything(folder, settings, resources):
    tables = computed(
        parse_study(settings), Settings(folder / "out", str(write(folder / "in", resources))), True
    )
    return tables, (folder / "out" / "files" / "report.html").read_text()


@pytest.mark.parametrize(("size", "model"), [(2, RISK), (30, RISK), (30, None)])
def test_every_section_opens_with_a_conclusion_however_few_the_patients(tmp_path, size, model):
    settings = tomllib.loads(REPEATED) | {"analysis": {"resamples": 100, "subgroups": ["sex"]}}
    tables, page = everything(
        tmp_path, settings | ({"model": model} if model else {}), stays_with_deaths(size)
    )
    without = re.findall(r'<h2>([^<]*)</h2>(?!\s*<p class="finding)', page)
    assert without == ["Methods and provenance", "Code lists"]
    assert ("The data in this report end in March 2024." in page) == (size > 7)
    assert tables["date_range"]["data_end"].item() >= tables["date_range"]["last"].item()


def test_an_early_warning_study_is_a_short_way_to_write_a_prediction_study():
    short = parse_study({"extends": "acute-kidney-injury", "definition": {"outcome": {"type": "death"}}})
    columns = [
        "encounter_id",
        "at",
        "Creatinine_mg_dL_mean",
        "Creatinine_mg_dL_lag",
        "outcome",
        "ended_by",
        "days",
    ]
    steps = cohort_of(short, stays_with_deaths(12))["samples"]
    pd.testing.assert_frame_equal(
        steps[columns],
        cohort_of(parse_study(tomllib.loads(REPEATED)), stays_with_deaths(12))["samples"][columns],
    )
    assert set(steps["ended_by"]) == {"event", "horizon", "discharge"}


def test_a_repeated_score_in_points_is_judged_per_episode_at_its_own_threshold(tmp_path):
    model = {
        "name": "Points",
        "format": "formula",
        "score": "10 * Creatinine_mg_dL_mean - 30",
        "thresholds": [-5],
    }
    settings = tomllib.loads(REPEATED) | {"model": model, "analysis": {"resamples": 100}}
    tables, page = everything(tmp_path, settings, stays_with_deaths(30))
    found = tables["model_metrics"].query("`class` == 'death per episode'").set_index("metric")["estimate"]
    assert found[["threshold", "sensitivity", "specificity"]].tolist() == [-5, 1, 1]
    assert "The figures per stay" in page and "Calibration slope" not in page


@pytest.mark.parametrize(
    ("expected", "words"), [(0.7, "The model holds"), (0.97, "does not hold"), (None, "no verdict")]
)
def test_early_warning_has_a_verdict_subgroups_and_monitoring(tmp_path, expected, words):
    model = {
        "name": "Last",
        "format": "logistic",
        "classes": ["AKI"],
        "inputs": ["Creatinine_mg_dL_diff", "Urea_mmol_L_last"],
    }
    model |= {
        "coefficients": {"AKI": {"intercept": -4, "Creatinine_mg_dL_diff": 1, "Urea_mmol_L_last": 0.25}}
    }
    model |= {"fill": {"Creatinine_mg_dL_diff": 0, "Urea_mmol_L_last": 5}}
    analysis = {"resamples": 100, "local_models": False} | ({"expected_auroc": expected} if expected else {})
    settings = {"extends": "acute-kidney-injury", "model": model, "analysis": analysis}
    tables, page = everything(tmp_path, settings, list(synthetic_hospital(parse_study(settings), 300)))
    assert words in page and "Has anything changed over time?" in page
    by_sex = tables["subgroups"].query("column == 'sex' and metric == 'auroc'")
    assert by_sex["n"].sum() == len(tables["samples"]) and by_sex["estimate"].between(0.6, 1).all()
    assert 0 < tables["drift_streams"]["patients"].max() <= tables["samples"]["encounter_id"].nunique()


def test_a_prediction_study_compares_models_groups_by_a_column_and_pools(tmp_path):
    settings = tomllib.loads(STUDY)
    settings["model"]["compare"] = {
        "back": {"name": "Reversed", "format": "formula", "score": "-vendor_risk"}
    }
    settings["columns"] = {"kind": {"resource": "Encounter", "path": "class.code"}}
    settings["analysis"]["subgroups"] = ["kind"]
    for site, size in (("a", 30), ("b", 45)):
        tables, _ = everything(tmp_path / site, settings | {"site": site}, hospital(size))
    found = tables["compared_models"].set_index("metric")["estimate"]
    assert (found["auroc"], found["auroc_difference"]) == pytest.approx(
        (1 - found["main_auroc"], 1 - 2 * found["main_auroc"])
    )
    assert set(tables["subgroups"]["level"]) == {"IMP"}
    pooled = pool([tmp_path / site / "out" / "files" / "summaries" for site in "ab"], tmp_path / "pooled")
    assert pooled.sites["cases"].tolist() == [10, 15] and pooled.sites["auroc"].iloc[1] == pytest.approx(
        found["main_auroc"], abs=2e-3
    )


def test_a_score_that_passes_over_a_missing_value_says_so(tmp_path):
    settings = tomllib.loads(STUDY)
    settings["definition"]["inputs"]["floor"] = {"formula": "greatest(vendor_risk, 0)"}
    settings["model"] = {"name": "Floor", "format": "formula", "score": "floor"}
    tables, page = everything(tmp_path, settings, [each for each in hospital() if each["id"] != "p0-v"])
    assert tables["metrics"].set_index("metric").loc["scored_with_a_missing_input", "count"] == 1
    assert "add a criterion on “Vendor risk”" in page


def evaluated(folder, frame, label="status", **options):
    frame.to_csv(folder / "table.csv", index=False)
    evaluate(Request(folder / "table.csv", folder / "out", label, **options))
    return pd.read_parquet(folder / "out" / "latest" / "metrics.parquet").set_index(["group", "metric"])


@pytest.mark.parametrize("cohort", ["gbsg", "mgus2"])
def test_evaluate_gives_the_figures_of_r(tmp_path, reference_data, cohort):
    rows, expected = (
        pd.read_csv(reference_data / "survival" / f"{name}.csv") for name in (cohort, "r_reference")
    )
    expected = expected[expected["cohort"] == cohort].set_index("metric")
    options = {
        "time": "years",
        "horizon": expected["horizon"].iloc[0],
        "competing": ("2",) * (cohort == "mgus2"),
    }
    found = evaluated(tmp_path, rows, **options).loc["all"].loc[expected.index]
    assert found["estimate"].to_dict() == pytest.approx(expected["value"].to_dict(), abs=1e-6)
    bounds = ["auroc", "brier"], ["lower", "upper"]
    np.testing.assert_allclose(found.loc[bounds], expected.loc[bounds], atol=0.005)


TABLE = pd.DataFrame(
    {
        "age": np.tile([30, 40, 50, 60], 10),
        "status": [0, 0, 0, 1, 0, 1, 0, 1] * 5,
        "ward": ["a"] * 16 + ["b"] * 24,
    }
)


def test_points_get_no_calibration_and_a_study_file_can_score_the_table(tmp_path):
    by_points = evaluated(tmp_path, TABLE, points="age", by="ward", date=None)
    assert (
        by_points.loc[("b", "auroc"), "estimate"] == pytest.approx(25 / 30)
        and "brier" not in by_points.loc["all"].index
    )
    assert json.loads((tmp_path / "out/latest/summaries/ward_1.json").read_text())["classes"]["outcome"][
        "auroc"
    ]
    text = (
        REPEATED.replace(', repeat = "6h"', "")
        + '[model]\nname = "Age"\nformat = "formula"\nrisk = "age / 100"'
    )
    (own := tmp_path / "own").mkdir()
    (own / "study.toml").write_text(text)
    found = evaluated(own, TABLE, study=str(own / "study.toml"), predict=True).loc["all", "estimate"]
    assert found[["auroc", "observed_expected"]].tolist() == pytest.approx([25 / 30, 15 / 18])
    score(parse_study(tomllib.loads(text)), own / "table.csv", own / "scored.csv", None, TableMapping())
    assert pd.read_csv(own / "scored.csv")["p_death"].tolist() == (TABLE["age"] / 100).tolist()


@pytest.mark.parametrize("inputs", [{}, {"age": 70}])
def test_a_studys_other_formulas_are_left_out_where_the_table_lacks_their_inputs(tmp_path, inputs):
    table = pd.DataFrame({"status": TABLE["status"], "p_kidney_failure": TABLE["age"] / 100} | inputs)
    assert evaluated(tmp_path, table, study="kfre").loc[("all", "auroc"), "estimate"] == pytest.approx(
        25 / 30
    )
    assert "No other model could be compared." in (tmp_path / "out/latest/report.html").read_text()


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"status": [0, 1, 2, 1] * 10}, {}, "--competing VALUE"),
        ({}, {"competing": ("3",)}, "no row of `status`"),
        ({"years": -1}, {}, "negative"),
        ({"p_a": 0.1, "p_b": 0.2}, {}, "judge one outcome"),
        ({}, {"points": None}, "--points COLUMN"),
    ],
)
def test_a_table_of_times_that_is_unclear_is_refused(tmp_path, columns, options, message):
    with pytest.raises(CohortError, match=re.escape(message)):
        evaluated(
            tmp_path,
            TABLE.assign(**{"years": 1} | columns),
            **{"time": "years", "horizon": 1, "points": "age"} | options,
        )


@pytest.mark.parametrize(
    "settings",
    [
        {"extends": "acute-kidney-injury", "analysis": {"recalibration": True}},
        {"extends": "acute-kidney-injury", "analysis": {"expected_auroc": 0.8}},
        {"extends": "acute-leukaemia", "alerting": {"ppv": 0.5}},
        tomllib.loads(STUDY) | {"analysis": {"local_models": True}},
        tomllib.loads(REPEATED) | {"monitoring": {"period": "year"}},
    ],
)
def test_a_setting_that_nothing_would_read_is_refused(settings):
    with pytest.raises(CohortError, match="does not apply to this study"):
        parse_study(settings)
