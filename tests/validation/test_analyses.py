import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from pipeline.errors import CohortError
from tests.validation.patients import Written, figures, patients, study, validate

CALLED = pd.DataFrame(
    [
        ("ALL", 0.97, 0.02, 0.01),  # confident and right
        ("ALL", 0.03, 0.96, 0.01),  # confident and wrong, with the true diagnosis ruled out
        ("AML", 0.03, 0.96, 0.01),
        ("AML", 0.46, 0.51, 0.03),  # AML goes before ALL
        ("AML", 0.35, 0.35, 0.30),  # no call
        ("APL", 0.05, 0.15, 0.80),
        ("APL", None, None, None),  # refused
        ("MCL", 0.97, 0.02, 0.01),  # a differential diagnosis
    ],
    columns=["diagnosis", "p_ALL", "p_AML", "p_APL"],
)


@pytest.mark.parametrize(
    ("name", "metric", "count", "n"),
    [
        ("ALL", "confident_in_ALL", 1, 2),
        ("AML", "confident_in_ALL", 1, 2),
        ("ALL", "confident_in_MCL", 1, 1),
        ("ALL", "excluded_in_ALL", 1, 2),
        ("ALL", "confident_ppv", 1, 1),
        ("AML", "confident_ppv", 1, 2),
        ("ALL", "excluded_npv", 1, 2),
        ("AML", "called_in_AML", 2, 3),
        ("AML", "sensitivity", 2, 3),
        ("AML", "specificity", 2, 3),
        ("APL", "prevalence", 1, 6),
        ("all", "accuracy", 4, 6),
        ("all", "scored", 7, 8),
        ("all", "scored_in_APL", 1, 2),
    ],
)
def test_calls_by_true_diagnosis(called, name, metric, count, n):
    assert figures(called["metrics"]).loc[(name, metric), ["count", "n"]].tolist() == [count, n]


@pytest.fixture(scope="module")
def called():
    return validate(study(), CALLED)


def test_differentials_count_against_the_ppv_only_where_it_says_so(called):
    wider = figures(called["sensitivity_analyses"], population="with_differentials")
    assert wider.loc[("ALL", "confident_ppv"), ["count", "n"]].tolist() == [1, 2]


def test_the_best_guess_as_a_test_of_one_class(called):
    metrics = ["sensitivity", "specificity", "ppv", "npv", "accuracy", "f1"]
    found = figures(called["metrics"]).loc["ALL"].loc[metrics, "estimate"]
    assert found.tolist() == pytest.approx([1 / 2, 1, 1, 4 / 5, 5 / 6, 2 / 3])


def test_curves_count_the_patients_at_or_above_each_threshold():
    frame = patients({"ALL": 150, "AML": 250})
    curve, truth = validate(study(), frame)["curves"].query("`class` == 'ALL'"), frame["diagnosis"] == "ALL"
    points = curve.dropna(subset="threshold").set_index(["metric", "threshold"])
    assert len(points.loc["net_benefit"]) > 100
    for threshold, row in points.loc["net_benefit"].iterrows():
        called = frame["p_ALL"] >= threshold
        benefit = np.where(truth, 1, -threshold / (1 - threshold)) * called.to_numpy()
        assert points.loc[("sensitivity", threshold), "estimate"] == called[truth].mean()
        assert points.loc[("ppv", threshold), "count"] == truth[called].sum()
        assert row["estimate"] == pytest.approx(benefit.mean())
        assert row["upper"] == pytest.approx(benefit.mean() + 1.96 * benefit.std() / 20, abs=1e-4)


def test_each_population_and_subgroup_has_its_own_patients():
    frame = patients()
    tables, is_target = validate(study(), frame), frame["diagnosis"].isin(["ALL", "AML", "APL"])
    for table, keys, chosen in [
        ("metrics", {}, is_target),
        ("sensitivity_analyses", {"population": "with_differentials"}, frame["age"] > 0),
        (
            "sensitivity_analyses",
            {"population": "differentials_with_blasts_detected"},
            is_target | frame["blasts_detected"],
        ),
        ("subgroups", {"level": "male"}, is_target & (frame["sex"] == "male")),
        ("subgroups", {"level": "60 or more"}, is_target & (frame["age"] >= 60)),
    ]:
        row, own = figures(tables[table], **keys).loc["ALL", "auroc"], frame[chosen]
        assert row["estimate"] == pytest.approx(roc_auc_score(own["diagnosis"] == "ALL", own["p_ALL"]))
        assert row["n"] == len(own) and row["lower"] < row["estimate"] < row["upper"]


def test_cutoffs_fitted_to_noise_are_right_by_chance_alone_out_of_bag():
    tables = [validate(study(), patients({"ALL": 100, "AML": 100}, seed, skill=0)) for seed in range(4)]
    table = pd.concat(each["recalibration"] for each in tables)
    ppv = figures(table, judged="out_of_bag", metric="confident_ppv")["estimate"]
    assert len(ppv) == 8 and ppv.mean() == pytest.approx(0.5, abs=0.12)


@pytest.mark.parametrize(
    ("age_gap", "finding"),
    [
        (40, "Another model does better for ALL and AML."),
        (0, "No other model does clearly better for ALL or AML."),
    ],
)
def test_a_local_model_is_called_better_only_when_it_is(tmp_path, age_gap, finding):
    frame = patients({"ALL": 150, "AML": 150, "APL": 2}, skill=0.7)
    frame["age"] += age_gap * (frame["diagnosis"] == "AML")
    written = Written(tmp_path, frame, study(local_models=True))
    assert finding in written.text()
    assert (
        figures(written.tables["local_models"], model="boosted").loc[("APL", "auroc"), "reason"]
        == "too few patients to fit"
    )


def test_baselines_take_a_number_that_is_too_large_for_them_as_missing():
    frame = patients({"ALL": 60, "AML": 60})
    frames = (frame.assign(age=frame["age"].mask(frame.index < 5, odd)) for odd in (1e100, np.nan))
    huge, missing = (validate(study(local_models=True), frame)["local_models"] for frame in frames)
    assert huge["estimate"].notna().any()
    pd.testing.assert_frame_equal(huge, missing)


def test_it_says_why_a_table_with_no_inputs_gets_no_baselines(tmp_path):
    written = Written(tmp_path, patients().drop(columns="age"), study(local_models=True))
    assert "For “Local logistic baseline”, the table lacks its inputs." in written.text()


def test_with_no_model_the_patients_of_each_diagnosis_are_still_described(tmp_path):
    no_model = '[model]\nname = "Ours"\nformat = "none"\nclasses = ["ALL", "AML", "APL"]'
    frame = patients().assign(p_ALL=np.nan, p_AML=np.nan, p_APL=np.nan)
    written = Written(tmp_path, frame, study(no_model))
    assert written.rows("table_one", "report-internal")[0] == ["Patients", "545", "104", "428", "13", "304"]
    assert figures(written.tables["metrics"]).loc[("ALL", "observed"), "estimate"] == pytest.approx(104 / 545)
    assert "The report describes the 545 patients" in written.text() and "Cutoff" not in written.text()


def test_a_file_of_scores_is_compared_on_the_patients_that_both_scored(tmp_path):
    frame = patients({"ALL": 60, "AML": 60}).assign(patient_id=[f"p{number}" for number in range(120)])
    theirs = pd.DataFrame(
        {"patient_id": [*frame["patient_id"][10:], *"abcdef"], "p_ALL": np.linspace(1, 0, 116)}
    )
    theirs.to_csv(tmp_path / "vendor.csv", index=False)
    vendor = f'[model.compare.vendor]\nname = "V"\nformat = "scores"\nclasses = ["ALL"]\nfile = "{tmp_path}/vendor.csv"'
    written = Written(tmp_path / "out", frame, study(vendor))
    found, ours = figures(written.tables["compared_models"]), frame[10:]
    difference = 1 - roc_auc_score(ours["diagnosis"] == "ALL", ours["p_ALL"])
    assert found.loc[("ALL", "auroc_difference"), ["estimate", "n"]].tolist() == pytest.approx(
        [difference, 110]
    )
    assert (
        "scored 110 patients, and not 10 others. In the file of V, 6 rows match no patient"
        in written.text("report-internal")
    )


def test_analyses_that_are_not_asked_for_are_nowhere(tmp_path):
    off = dict.fromkeys(["characteristics", "with_differentials", "recalibration", "net_benefit"], False)
    off |= {name: [] for name in ("differentials_with", "specificities", "ppvs", "subgroups")}
    written = Written(tmp_path, patients(), study(**off, missing_analytes=0))
    for_reviewers = {"date_range", "table_one", "missingness", "included_excluded", "sample_size"}
    assert (
        set(written.tables)
        == {
            "metrics",
            "guards",
            "curves",
            "by_score",
            "calibration",
            "risk_update",
            "shared_basis",
            *for_reviewers,
        }
        and not (tmp_path / "cutoffs.toml").exists()
    )
    for words in (
        "Net benefit",
        "other cutoffs",
        "another model",
        "who is counted",
        "Every input",
    ):
        assert words not in written.text()


def test_groups_keep_the_patients_whose_group_is_unknown():
    frame = patients({"ALL": 30, "AML": 30}).assign(site=[1, 2, None] * 20)
    metrics = validate(study(), frame, "site")["metrics"].query("metric == 'scored'")
    assert dict(zip(metrics["group"], metrics["n"], strict=True)) == {
        "all": 60,
        "1": 20,
        "2": 20,
        "(missing)": 20,
    }


@pytest.mark.parametrize(
    ("groups", "message"), [(["all"] * 1001, "stands for everyone"), (range(1001), "over 1,000")]
)
def test_groups_that_cannot_be_told_apart_or_are_no_groups_are_refused(groups, message):
    with pytest.raises(CohortError, match=message):
        validate(study(), patients({"ALL": 500, "AML": 501}).assign(site=list(groups)), "site")
