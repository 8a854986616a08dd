from functools import partial

import numpy as np
import pandas as pd
import pytest

from pipeline.errors import CohortError
from pipeline.study.load import load_study, parse_study
from pipeline.study.mapping import TableMapping
from pipeline.tasks.evaluate.request import Request
from pipeline.tasks.evaluate.run import evaluate
from pipeline.tasks.score import score
from tests.cli import fhir_cohort
from tests.scoring.examples import AIPAL, CLASSES, PATIENT, patients

READERS = {
    ".csv": pd.read_csv,
    ".xlsx": partial(pd.read_excel, engine="openpyxl"),
    ".parquet": pd.read_parquet,
}


@pytest.mark.subprocess
def test_the_published_patients(published_file, published, aipal_model, tmp_path):
    done = fhir_cohort(
        "score", published_file, "--out", tmp_path / "new" / "o.parquet", "--model", aipal_model
    )
    found = pd.read_parquet(tmp_path / "new" / "o.parquet")
    assert done.returncode == 0
    assert any(line.split()[0] == "234" for line in done.stdout.splitlines() if "looks like g/dL" in line)
    assert found["refusal"].str.contains("MCHC_g_L.*looks like g/dL").equals(published["MCHC_g_L"] < 50)
    kept = published.rename(columns={name: f"input_{name}" for name in CLASSES})
    pd.testing.assert_frame_equal(found[kept.columns], kept)
    is_scored = found["refusal"].isna()
    assert is_scored.sum() == 1002
    assert found.loc[~is_scored, CLASSES].isna().all(axis=None)
    np.testing.assert_allclose(found.loc[is_scored, CLASSES], published.loc[is_scored, CLASSES], atol=1e-6)


@pytest.fixture
def scored(tmp_path, aipal_model):
    def run(frame, suffix=".csv", study=AIPAL, **given):
        frame.to_csv(tmp_path / "in.csv", index=False, sep=";", decimal=",")
        score(study, tmp_path / "in.csv", tmp_path / f"out{suffix}", aipal_model, TableMapping(**given))
        return READERS[suffix](tmp_path / f"out{suffix}")

    return run


@pytest.mark.parametrize("suffix", READERS)
def test_columns_are_mapped_and_converted_and_the_ratio_derived(scored, aipal, suffix):
    table = {"columns": {"MCHC_g_L": "CCMH", "age": "unused"}, "units": {"MCHC_g_L": "g/dL"}}
    study = parse_study({"extends": "acute-leukaemia", "mapping": {"table": table}})
    frame = pd.DataFrame([PATIENT | {"MCHC_g_L": 34.2, "WBC_G_L": 4500}])
    frame = frame.rename(columns={"MCHC_g_L": "CCMH", "age": "Âge"})
    found = scored(frame, suffix, study, columns={"age": "âge"}, units={"WBC_G_L": "/µl"})
    np.testing.assert_allclose(found[frame.columns], frame)
    np.testing.assert_allclose(found[CLASSES], aipal.probabilities(patients({})))


def test_a_ratio_in_the_table_stands(scored, aipal):
    frame = patients({"Monocytes_percent": 60}).drop(columns="WBC_G_L")
    np.testing.assert_allclose(scored(frame)[CLASSES], aipal.probabilities(frame))


@pytest.mark.parametrize(
    ("dropped", "given", "message"),
    [
        (["LDH_UI_L", "WBC_G_L"], {}, r"no column for Monocytes_percent \(or .*\), LDH_UI_L.*--column"),
        ([], {"columns": {"age": "Alter"}}, "no column Alter"),
        ([], {"columns": {"Age_years": "age"}}, "--column names Age_years"),
        ([], {"units": {"PT_percent": "s"}}, "cannot convert PT_percent from s"),
        ([], {"units": {"age": "months"}}, "unit is given for age"),
    ],
)
def test_a_table_that_cannot_be_scored(scored, tmp_path, dropped, given, message):
    with pytest.raises(CohortError, match=message):
        scored(pd.DataFrame([PATIENT]).drop(columns=dropped), **given)
    assert [path.name for path in tmp_path.iterdir()] == ["in.csv"]


RAW_MELD = {"last_creatinine": 1.9, "last_bilirubin": 4.2, "last_inr": 1.2, "last_sodium": 130}
NO_DIALYSIS = {"dialysis_days": 0, "long_dialysis": "no", "ongoing_dialysis": "no"}


def scores_of(name, rows, folder, **given):
    pd.DataFrame(rows).to_csv(folder / "in.csv", index=False)
    score(load_study(name), folder / "in.csv", folder / "out.csv", None, TableMapping(**given))
    return pd.read_csv(folder / "out.csv")["score"].tolist()


def test_inputs_that_are_formulas_are_computed_from_raw_values(tmp_path):
    """MELD is 10 × (0.957 ln 1.9 + 0.378 ln 4.2 + 1.12 ln 1.2 + 0.643) = 20, and 27 with dialysis."""
    patient = RAW_MELD | NO_DIALYSIS
    rows = [patient, patient | {"dialysis_days": 2}, patient | {"last_inr": None}]
    assert scores_of("meld-na", rows, tmp_path) == pytest.approx([25, 30, np.nan], nan_ok=True)
    renamed = [{"INR" if name == "last_inr" else name: value for name, value in patient.items()}]
    assert scores_of("meld-na", renamed, tmp_path, columns={"last_inr": "INR"}) == [25]
    assert scores_of("meld-na", [patient | {"meld": 9}], tmp_path) == [9]  # the table's own stands

    healthy = dict.fromkeys(load_study("lace").behind_formulas, 0)
    stay = healthy | {"stay_days": 5, "urgent": 1, "emergency_visits": 1}
    assert scores_of("lace", [stay, stay | {"has_heart_failure": 1}], tmp_path) == [8, 10]


def test_evaluate_computes_the_same_inputs(tmp_path):
    rows = [RAW_MELD | NO_DIALYSIS | {"dialysis_days": days, "died": days // 2} for days in (0, 2)]
    scores = scores_of("meld-na", rows, tmp_path)
    evaluate(Request(tmp_path / "in.csv", tmp_path / "out", "died", "meld-na", predict=True))
    assert (
        pd.read_parquet(tmp_path / "out/latest/predictions.parquet")["score"].tolist() == scores == [25, 30]
    )


def test_a_formula_can_read_an_extra_column(tmp_path):
    (tmp_path / "study.toml").write_text(
        """extends = "meld-na"
        columns.kilos = { resource = "Patient", path = "extension.valueDecimal", type = "number" }
        definition.inputs.half = { formula = "kilos / 2" }
        model = { name = "Half", format = "formula", score = "half" }"""
    )
    assert scores_of(tmp_path / "study.toml", [{"kilos": 70}], tmp_path) == [35]


def test_the_raw_values_that_a_formula_lacks_are_named(tmp_path):
    with pytest.raises(
        CohortError, match=r"no column for meld \(or dialysis_days, long_dialysis, still_dial"
    ):
        scores_of("meld-na", [RAW_MELD], tmp_path)


def test_the_input_is_never_overwritten(tmp_path):
    (tmp_path / "in.csv").write_text("age\n50\n")
    (tmp_path / "link.csv").symlink_to("in.csv")
    with pytest.raises(CohortError, match="would overwrite"):
        score(AIPAL, tmp_path / "link.csv", tmp_path / "in.csv", tmp_path / "model", TableMapping())


@pytest.mark.parametrize("options", [["--out", "out.json"], ["--out", "out.csv", "--unit", "g/dL"]])
@pytest.mark.subprocess
def test_wrong_use(tmp_path, options):
    assert fhir_cohort("score", "in.csv", *options, cwd=tmp_path).returncode == 2
