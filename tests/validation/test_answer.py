"""What a reader is told."""

import re

import numpy as np
import pytest

from pipeline.tasks.evaluate.request import Request
from pipeline.tasks.evaluate.run import evaluate
from tests.validation.patients import ESSEN, Written, figures, patients, study


@pytest.mark.parametrize(
    ("skill", "cases", "verdict"),
    [(5, 200, "the model holds"), (1, 200, "the model does not hold"), (1.2, 25, "not settled yet")],
)
def test_the_verdict_sets_the_interval_against_the_published_auroc(tmp_path, skill, cases, verdict):
    text = Written(tmp_path, patients({"ALL": cases, "AML": cases}, skill=skill)).text()
    assert f"ALL: {verdict}." in text and "Against the published 89%, the bar to pass is 84%" in text
    assert "For research use only" in text


def test_an_interval_between_the_bar_and_the_published_auroc_is_worse_than_expected(tmp_path):
    text = Written(tmp_path, patients({"ALL": 200, "AML": 200}, skill=1), study(margin=0.12)).text()
    assert (
        "ALL: worse than expected." in text
        and "under the published 89%, but it may still pass the bar of 77%" in text
    )


def test_thirteen_patients_get_no_verdict_however_good_they_look(tmp_path):
    written = Written(tmp_path, patients(ESSEN, skill=9))
    needed = figures(written.tables["metrics"]).loc[("APL", "cases_needed"), "estimate"]
    assert re.search(r"APL: too few patients to judge. In [^.]* \(AUROC 1.00\)", written.text())
    assert needed > 20 and "A firm estimate takes about" in written.text()
    assert "100% (100% to 100%)" not in written.text("report-internal")


@pytest.mark.parametrize("counts", [{"ALL": 0}, {"AA": 30}])
def test_a_cohort_with_no_target_patient(tmp_path, counts):
    written = Written(tmp_path, patients(counts), study(local_models=True))
    areas = written.tables["metrics"].query("metric == 'auroc'")
    assert areas["estimate"].isna().all() and set(areas["reason"]) == {"no patients"}
    assert "Nothing can be judged" in written.text() and "AUROC by" not in written.text()


def test_a_single_class(tmp_path):
    written = Written(tmp_path, patients({"AML": 60}), study(local_models=True))
    assert "Every scored patient has AML, so there is no AUROC" in written.text("report-internal")
    assert (
        "No scored patient has ALL" in written.text("report-internal")
        and "the model holds." not in written.text()
    )
    assert figures(written.tables["metrics"]).loc[("AML", "auroc"), "reason"] == "no controls"


def test_every_null_has_a_reason(tmp_path):
    written = Written(tmp_path, patients({"ALL": 1, "AML": 8, "AA": 2}), study(local_models=True))
    for name, table in written.tables.items():
        assert "estimate" not in table or table.loc[table["estimate"].isna(), "reason"].notna().all(), name
    assert " nan" not in written.text("report-internal").lower().replace("nantes", "")


def test_refusals_are_counted_by_reason(tmp_path):
    frame = patients({"ALL": 60, "AML": 60}).assign(
        refusal=[None] * 108 + ["too young"] * 7 + ["MCHC; too young"] * 5
    )
    frame.loc[108:, "p_ALL"] = None
    written = Written(tmp_path, frame)
    assert written.rows("refused", "report-internal") == [
        ["Too young", "12"],
        ["MCHC", "5"],
        ["Any reason", "12"],
    ]
    assert written.rows("refused") == [["Too young", "10"], ["Any reason", "10"]]
    assert "no prediction for 10 of the included patients" in written.text()


def test_inputs_that_were_not_published_stand_in_a_table_of_their_own(tmp_path):
    frame = patients({"ALL": 60, "AML": 60}).assign(blasts_detected=[1.0] * 40 + [0.0] * 80)
    written = Written(tmp_path, frame)
    assert ["Blasts: yes", "40 (67%)", "0", "0"] in written.rows("other_inputs", "report-internal")
    assert [row[0] for row in written.rows("characteristics")] == ["All patients", "", "Age, years", ""]


def test_a_shifted_input_is_marked(tmp_path):
    frame = patients({"ALL": 60, "AML": 60}).assign(MCV_fL=[86.0] * 60 + [80.0] * 60)
    row = next(row for row in Written(tmp_path, frame).rows("characteristics") if row[0] == "MCV, fL")
    assert row[2:4] == ["86 (86 to 86)", "▼ 80 (80 to 80)"]


@pytest.mark.parametrize("stand_in", ["true", "false"])
def test_another_model_is_not_judged_by_the_published_figures(tmp_path, stand_in):
    model = (
        f'[model]\nname = "Other"\nformat = "scores"\nclasses = ["ALL", "AML", "APL"]\nstand_in = {stand_in}'
    )
    written = Written(tmp_path, patients(), study(model))
    assert (
        "AML: no verdict, as no figure was claimed" in written.text()
        and "Against the published" not in written.text()
    )
    if stand_in == "true":
        files = [*tmp_path.glob("report*/*"), *tmp_path.glob("*.html"), tmp_path / "cutoffs.toml"]
        assert all("is a stand-in" in path.read_text() for path in files)
    else:
        assert "AI-PAL" not in written.text().removeprefix("AI-PAL on acute leukaemia")


def test_the_same_seed_gives_the_same_bytes(tmp_path):
    def files(name, seed):
        folder = Written(tmp_path / name, patients(), study(local_models=True, seed=seed)).folder
        return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*.*")}

    first = files("first", 1)
    assert first == files("again", 1)
    assert first["metrics.parquet"] != files("other", 2)["metrics.parquet"]


@pytest.mark.parametrize(
    ("skill", "headline"),
    [(1, "The model does not hold here for ALL and AML."), (5, "The model holds here for ALL and AML.")],
)
def test_the_first_sentence_is_one_answer_for_all_classes(tmp_path, skill, headline):
    text = Written(tmp_path, patients({"ALL": 200, "AML": 200}, skill=skill)).text()
    assert f"does the model hold here? {headline} It was tried on the 400 scored patients." in text
    assert "The bar to pass" in (tmp_path / "report" / "auroc.svg").read_text()


def test_biased_probabilities_are_given_as_shares_of_patients(tmp_path):
    frame = patients({"ALL": 100, "AML": 300}, skill=1)
    frame["p_ALL"] = np.sqrt(frame["p_ALL"])
    sentence = f"It predicted ALL in {frame['p_ALL'].mean():.0%} of patients, and 25% had it."
    assert sentence in Written(tmp_path, frame).text("report-internal")


@pytest.mark.parametrize(("site", "is_said"), [("lyon", True), ("Essen", False)])
def test_a_site_on_which_the_model_was_trained_is_told_so(tmp_path, site, is_said):
    text = Written(tmp_path, patients({"ALL": 30, "AML": 30}), study(f'site = "{site}"')).text()
    assert ("Training patients are included." in text) == is_said


def test_a_class_with_an_underscore_is_written_as_words(tmp_path):
    frame = patients({"ALL": 60, "AML": 60})
    table = frame[[]].assign(had=(frame["diagnosis"] == "ALL").astype(int), p_heart_failure=frame["p_ALL"])
    table.to_csv(tmp_path / "in.csv", index=False)
    evaluate(Request(tmp_path / "in.csv", tmp_path / "out", "had"))
    page = (tmp_path / "out/latest/report.html").read_text(encoding="utf-8").split("<body>")[1]
    text = re.sub(r"<[^>]+>", " ", page)
    assert (
        "The outcome is heart failure." in text
        and "with heart failure" in text
        and "Guessed heart failure" in text
    )


def test_a_model_that_is_worse_than_a_coin_is_not_advised_to_stay_as_it_is(tmp_path):
    text = Written(tmp_path, patients({"ALL": 100, "AML": 100}, skill=-2)).text()
    assert "That is worse than a coin" in text and "Its risks run the wrong way" in text
    assert "Recalibration cannot mend this model for ALL and AML." in text
    assert "keep the risks" not in text.lower() and "surer than it should be" not in text


def test_groups_differ_only_if_that_survives_the_number_of_comparisons(tmp_path):
    frame = patients({"ALL": 300, "AML": 300}, seed=3)
    alike = Written(
        tmp_path / "alike", frame.assign(site=np.arange(600) % 8).astype({"site": str}), by="site"
    )
    assert "Some groups may differ, but chance could explain it." in alike.text()
    is_mixed_up = frame["sex"] == "male"
    frame.loc[is_mixed_up, ["p_ALL", "p_AML"]] = frame.loc[is_mixed_up, ["p_AML", "p_ALL"]].to_numpy()
    assert "The groups differ." in Written(tmp_path / "unlike", frame).text()
