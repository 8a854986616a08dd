import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from pipeline.errors import CohortError
from pipeline.study.mapping import TableMapping
from pipeline.tasks.evaluate.request import Request
from pipeline.tasks.evaluate.run import evaluate
from tests.cli import fhir_cohort
from tests.scoring.examples import CLASSES

RANDOM = np.random.default_rng(0)
IS_CASE = np.arange(60) % 3 == 0
RISK = RANDOM.beta(2 + 2 * IS_CASE, 3).round(4)
THREE = pd.DataFrame(RANDOM.dirichlet([1, 1, 1], 60), columns=CLASSES).assign(dx=["ALL", "AML", "APL"] * 20)


def metrics(out):
    return pd.read_parquet(out / "latest" / "metrics.parquet").set_index(["group", "class", "metric"])


def report(out):
    return (out / "latest" / "report.html").read_text(encoding="utf-8")


def manifest(out):
    return json.loads((out / "latest" / "manifest.json").read_text())


@pytest.fixture(scope="module")
def french(published_file, aipal_model, tmp_path_factory):
    """By site from the table's probabilities, and by split from the model's."""
    found = []
    for options in (["--by", "site"], ["--by", "split", "--model", aipal_model]):
        out = tmp_path_factory.mktemp("evaluate")
        done = fhir_cohort("evaluate", published_file, "--label", "diagnosis", "--out", out, *options)
        assert done.returncode == 0, done.stderr
        found.append(out)
    return found


@pytest.mark.subprocess
def test_every_published_auroc(french, reference_data):
    expected = pd.read_csv(reference_data / "aipal" / "published_auroc.csv", index_col=["group", "class"])
    found = pd.concat(map(metrics, french)).drop("all")
    delong = found.xs("auroc_delong", level="metric").loc[expected.index]
    assert len(expected) == 24
    np.testing.assert_allclose(delong[["estimate", "lower", "upper"]], expected, rtol=0, atol=1e-6)
    bootstrap = found.xs("auroc", level="metric").loc[expected.index]
    np.testing.assert_allclose(bootstrap["estimate"], expected["auroc"], rtol=0, atol=1e-6)


@pytest.mark.subprocess
def test_every_figure_that_r_gives_for_a_site_or_split(french, reference_data):
    reference = pd.read_csv(reference_data / "aipal" / "r_reference.csv")
    reference = reference[
        (reference["group"] != "four_validation_sites") & ~reference["metric"].str.match("paired")
    ]
    found = pd.concat(map(metrics, french)).drop("all").to_dict("index")
    assert len(reference) == 105
    for group, label, metric, value in reference.itertuples(index=False):
        name, _, bound = metric.rpartition("_")
        name, column = (name, bound) if bound in ("lower", "upper") else (metric, "estimate")
        assert found[group, label, name][column] == pytest.approx(value, abs=1e-6), (group, label, metric)


@pytest.mark.subprocess
def test_a_summary_for_each_group_says_whether_the_model_was_run(french, published):
    by_site, by_split = (out / "latest" for out in french)
    assert {path.stem for path in (by_site / "summaries").iterdir()} == {"all", *published["site"]}
    models = [
        json.loads((run / "summaries" / "all.json").read_text())["model"] for run in (by_site, by_split)
    ]
    assert [model["is_verified"] for model in models] == [False, True]
    predictions = pd.read_parquet(by_split / "predictions.parquet")
    np.testing.assert_allclose(predictions[CLASSES], published[CLASSES], atol=1e-6)


@pytest.fixture
def evaluated(tmp_path):
    def run(table, label="dx", columns=None, means=None, **options):
        pd.DataFrame(table).to_csv(tmp_path / "in.csv", index=False)
        mapping = TableMapping(columns=columns or {}, means=means or {})
        evaluate(Request(tmp_path / "in.csv", tmp_path / "out", label, mapping=mapping, **options))
        return tmp_path / "out"

    return run


@pytest.mark.parametrize(
    ("labels", "probabilities", "columns", "name"),
    [
        (("Sepsis", "no sepsis"), {"p_sepsis": RISK}, {}, "sepsis"),
        (("septic shock", "none"), {"P septic shock": RISK, "p_none": 1 - RISK}, {}, "septic_shock"),
        ((1, 0), {"p_0": 1 - RISK, "p_1": RISK}, {}, "class_1"),
        ((1.0, 0.0), {"p_sepsis": RISK}, {}, "sepsis"),
        ((True, False), {"Risk": RISK}, {"p_sepsis": "risk"}, "sepsis"),
        (("AML", "ALL"), {"p_AML": RISK, "age": "60 to 69"}, {}, "AML"),
    ],
)
def test_two_classes_need_no_study_file(evaluated, labels, probabilities, columns, name):
    out = evaluated({"dx": np.where(IS_CASE, *labels), **probabilities}, columns=columns)
    assert metrics(out).loc[("all", name, "auroc"), "estimate"] == pytest.approx(roc_auc_score(IS_CASE, RISK))
    assert "AI-PAL" not in report(out)


def test_labels_and_groups_as_people_type_them(evaluated):
    typed = ["all", "Acute myeloid leukaemia", " APL.", "CLL", "NA", "cml", *THREE["dx"][6:]]
    table = THREE.assign(dx=typed, site=["LYON", *["Lyon"] * 59], patient_id=[1, *range(1, 60)])
    out = evaluated(table, by="site", means={"cll": "other"})
    judged, found = THREE.assign(dx=THREE["dx"].mask(THREE.index == 3, "CLL")).drop([4, 5]), metrics(out)
    assert set(found.index.get_level_values("group")) == {"all", "Lyon"}
    for name in ("ALL", "AML", "APL"):
        expected = roc_auc_score(judged["dx"] == name, judged[f"p_{name}"])
        assert found.loc[("Lyon", name, "auroc"), ["estimate", "n"]].tolist() == pytest.approx([expected, 58])
    counts = manifest(out)["counts"]
    assert (counts["without_diagnosis"], counts["repeated_patients"]) == (1, 1)


@pytest.mark.parametrize("options", [{}, {"thresholds": (0.5,)}], ids=["classes", "an outcome"])
def test_a_dash_is_not_missing_once_it_has_a_meaning(evaluated, options):
    table = {"dx": np.where(IS_CASE, "+", "-"), "p_sepsis": RISK}
    out = evaluated(table, means={"+": "sepsis", "-": "0" if options else "other"}, **options)
    assert metrics(out).loc[("all", "sepsis", "auroc"), "estimate"] == pytest.approx(
        roc_auc_score(IS_CASE, RISK)
    )


def test_another_models_probabilities_are_not_judged_as_aipals(evaluated):
    out = evaluated(THREE, model_name="Vendor", expected_auroc=0.73)
    assert "the expected 73%" in report(out)
    assert "Vendor" in report(out)
    assert "AI-PAL" not in report(out)


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (THREE.replace("APL", "M3"), {}, "column dx, line 4 and 19 more: not one of the labels.*--means"),
        (THREE, {"means": {"M3": "APML"}}, "APML, which is no label"),
        (THREE, {"label": "truth"}, "no column truth"),
        (THREE, {"by": "ward"}, "no column ward"),
        (THREE[["dx"]], {}, "no columns of probabilities.*--predict"),
        (THREE.assign(p_ALL=100 * THREE["p_ALL"]), {}, "column p_ALL.*not a probability"),
        ({"dx": ["sepsis", "spesis", "healthy"], "p_sepsis": 0.5}, {}, "line 3 and 1 more: not one of"),
        ({"dx": [1, 0], "p_a": 0.5, "p_b": 0.5}, {}, "not one of the labels"),
        ({"dx": ["ill", "well"], "p_sepsis": 0.5}, {}, "not one of the labels"),
        (THREE, {"study": "acute-kidney-injury"}, "one row a prediction"),
    ],
)
def test_what_is_unclear_publishes_nothing(evaluated, tmp_path, table, options, message):
    with pytest.raises(CohortError, match=message):
        evaluated(table, **options)
    assert not (tmp_path / "out" / "latest").exists()


@pytest.mark.parametrize("table", [THREE[:0], THREE.assign(dx="AML")])
def test_no_patient_or_a_single_class_gives_null_figures(evaluated, table):
    aurocs = metrics(evaluated(table)).xs("auroc", level="metric")
    assert (len(aurocs), aurocs["estimate"].count(), aurocs["reason"].count()) == (3, 0, 3)


def test_an_empty_table_does_not_replace_a_run(evaluated):
    out = evaluated(THREE)
    with pytest.raises(CohortError, match="That run stands"):
        evaluated(THREE[:0])
    assert manifest(out)["counts"]["usable"] == 60


def test_a_date_column_gives_figures_by_period(evaluated):
    out = evaluated(THREE.assign(seen=np.repeat(["15.06.2020", "15.06.2021", "15.06.2022"], 20)), date="seen")
    periods = pd.read_parquet(out / "latest" / "metrics_by_period.parquet").query("metric == 'auroc_delong'")
    first = periods.query("period == '2020' and `class` == 'ALL'")["estimate"].item()
    assert first == pytest.approx(roc_auc_score(THREE["dx"][:20] == "ALL", THREE["p_ALL"][:20]))


def test_a_score_is_followed_without_diagnoses(evaluated):
    is_late = np.arange(400) >= 250
    table = {
        "day": pd.date_range("2020-01-01", periods=400, freq="3D"),
        "Dice": RANDOM.normal(0.9 - 0.15 * is_late, 0.02),
        "reader": np.where(is_late, "Dr Late", "Dr Early"),
    }
    out = evaluated(table, label=None, date="day", score="dice", higher_is_better=True, factors=("reader",))
    assert "The outcome is" not in report(out)
    assert manifest(out)["drift"]
    assert "Dr Late" not in report(out)
    assert "Dr Late" in (out / "latest" / "report-internal.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("options", [[], ["--label", "dx", "--score", "dice"]])
@pytest.mark.subprocess
def test_wrong_use(tmp_path, options):
    assert fhir_cohort("evaluate", "in.csv", "--out", tmp_path, *options).returncode == 2


@pytest.mark.parametrize(("column", "is_shared"), [("Attending physician", False), ("site", True)])
def test_a_column_named_like_staff_is_numbered_in_shared_files(tmp_path, column, is_shared):
    THREE.assign(**{column: ["PLANTED-A", "PLANTED-B"] * 30}).to_csv(tmp_path / "table.csv", index=False)
    evaluate(Request(tmp_path / "table.csv", tmp_path / "out", "dx", by=column))
    latest = tmp_path / "out" / "latest"
    shared = [latest / "report.html", *latest.glob("report/*"), *latest.glob("summaries/*")]
    assert any("planted" in (path.name + path.read_text()).lower() for path in shared) == is_shared


POINTS = """extends = "lace"
[model]
name = "Ours"
format = "formula"
score = "stay_days"
risk = "score / 100"
thresholds = [10]
"""
IN_STAY = """name = "in-stay"
title = "In the stay"
kind = "prediction"
definition.index = { event = "admission", take = "first" }
definition.outcome = { name = "death_or_readmission", events = "death", within = "30d", follow_up = "stay" }
"""
READMITTED = {"dx": IS_CASE.astype(int), "p_death_or_readmission": RISK, "stay_days": 30 * RISK, "days": 99}


@pytest.fixture
def site(tmp_path):
    def written(text):
        (tmp_path / "site.toml").write_text(text)
        return str(tmp_path / "site.toml")

    return written


def test_a_threshold_is_applied_only_on_its_own_scale(evaluated, site):
    out = evaluated(READMITTED, study=site(POINTS))
    assert "None is applied" in report(out) and not (out / "latest/thresholds.parquet").exists()
    with pytest.raises(CohortError, match=r"min_sensitivity needs a threshold.*--points"):
        evaluated(READMITTED, study=site(f"{POINTS}[analysis]\nmin_sensitivity = 0.3"))
    with pytest.raises(CohortError, match="--threshold 10 is no risk"):
        evaluated(READMITTED, study=site(POINTS), thresholds=(10,))
    tests = pd.read_parquet(
        evaluated(READMITTED, study=site(POINTS), points="stay_days") / "latest/thresholds.parquet"
    )
    assert tests.query("metric == 'alert_rate'")["count"].item() == (30 * RISK >= 10).sum()
    of_risks = (
        POINTS.replace('score = "stay_days"\n', "").replace("score", "stay_days").replace("[10]", "[0.1]")
    )
    assert "None is applied" in report(evaluated(READMITTED, study=site(of_risks), points="stay_days"))


def test_tables_of_one_study_pool_only_at_one_horizon(evaluated, site):
    def definition(**options):
        times = dict.fromkeys(("days", "hours", "time"), np.where(IS_CASE, 0.5, 99))
        out = evaluated(READMITTED | times, study=site(POINTS), **options)
        return json.loads((out / "latest/summaries/all.json").read_text())["definition_sha256"]

    whole, one, two = (definition(time="days", horizon=at) for at in (30, 1, 2))
    assert whole == definition() == definition(time="time", horizon=1) and len({whole, one, two}) == 3
    assert two == definition(time="hours", horizon=48)


def test_an_outcome_with_one_row_a_patient_gets_delongs_figures(evaluated):
    table = {"dx": IS_CASE.astype(int), "p_sepsis": RISK}
    as_class = metrics(evaluated(table)).loc["all", "sepsis", "auroc_delong"]
    assert metrics(evaluated(table, thresholds=(0.5,))).loc["all", "sepsis", "auroc_delong"].equals(as_class)


def test_baselines_are_not_fitted_where_follow_up_ended_early(evaluated, site):
    study = site(f"{IN_STAY}analysis.local_models = true")
    out = evaluated(READMITTED | {"days": np.arange(60)}, study=study, time="days", horizon=30)
    compared = pd.read_parquet(out / "latest/compared_models.parquet").query("model.str.contains('baseline')")
    assert set(compared["reason"]) == {"the table lacks complete follow-up"}


def test_a_class_may_be_written_as_all(evaluated):
    out = evaluated({"dx": np.where(IS_CASE, "all", "aml"), "p_all": RISK, "p_aml": 1 - RISK})
    assert metrics(out).loc[("all", "ALL", "auroc"), "estimate"] == pytest.approx(
        roc_auc_score(IS_CASE, RISK)
    )
