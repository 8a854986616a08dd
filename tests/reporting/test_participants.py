"""The date range, Table 1, missing values, and the excluded patients."""

from datetime import date

import numpy as np
import pandas as pd
import pytest

from pipeline.analyses import participants
from pipeline.analyses.samples import Origin, Samples
from pipeline.tables.collection import Tables
from tests.compute import cohort_of
from tests.fhir import history, patient, study_with
from tests.prediction.tables import study as outcome_study
from tests.validation.patients import Written, patients, study

DOCTOR = '[columns.doctor]\nresource = "Encounter"\npath = "serviceType.text"'


def tables_of(own, frame, given=None):
    (analysis,) = participants.analyses(own)
    return analysis.compute(Samples(own, frame, tables=Tables(given))).tables


def cells(table, column, metric):
    rows = table[(table["column"] == column) & (table["metric"] == metric)]
    return rows.set_index([rows["level"].fillna(""), "among"])


@pytest.mark.parametrize(("size", "is_shared"), [(7, False), (8, True)])
def test_the_months_of_a_handful_of_patients_are_not_shared(tmp_path, size, is_shared):
    frame = patients({"ALL": 20, "AML": 20})
    frame["at"] = pd.Series(pd.date_range("2019-03-17", periods=size, freq="30D", tz="UTC"))
    written = Written(tmp_path, frame)
    assert written.tables["date_range"]["first"].item() == date(2019, 3, 17)
    assert "dated from March 2019 to " in written.text("report-internal")
    assert ("March 2019" in written.shared()) == is_shared and "2019-03-17" not in written.shared()


def test_table_one_has_sex_and_each_subgroup_and_names_no_doctor(tmp_path):
    frame = patients({"ALL": 60, "AML": 90})
    frame["doctor"] = ["Dr Rare"] * 3 + ["Dr Abel"] * 47 + ["Dr Zorn"] * 100
    written = Written(tmp_path, frame, study(DOCTOR, subgroups=["doctor"], bands={}))
    exact = {row[0]: row[1:] for row in written.rows("table_one", "report-internal")}
    women = frame[frame["sex"] == "female"]["diagnosis"].value_counts()
    assert [int(each.split()[0]) for each in exact["Sex: female"]] == [
        women.sum(),
        women["ALL"],
        women["AML"],
        0,
    ]
    assert exact["Age, years"][1].startswith(f"{frame['age'][:60].median():.3g} (")
    assert exact["Doctor: Dr Rare"][:2] == ["3 (2%)", "3 (5%)"]
    assert [row[:3] for row in written.rows("table_one") if "Doctor" in row[0]] == [
        ["Doctor: rank 1 by size", "100 (67%)", "10"],
        ["Doctor: rank 2 by size", "45 (30%)", "45"],
    ]
    assert "Dr " not in written.shared()


def test_a_patient_counts_once_as_at_their_first_sample_with_any_outcome():
    frame = pd.DataFrame(
        {
            "patient_id": ["a", "a", "b", "b", "c"],
            "at": pd.to_datetime(["2022", "2020", "2020", "2021", "2020"], utc=True),
            "age": [52.0, 50.0, 70.0, 71.0, np.nan],
            "ended_by": ["event", "horizon", "censored", "horizon", "censored"],
        }
    )
    given = {
        "decisions": frame[["patient_id", "at"]].assign(excluded_at=None),
        "patients": pd.DataFrame(
            {"patient_id": [*"abc"], "administrative_gender": "male", "birth_date": None, "why_unused": None}
        ),
    }
    found = tables_of(outcome_study(), frame, given)
    medians = cells(found["table_one"], "age", "median").loc[""]
    assert medians["estimate"].dropna().to_dict() == {
        "all patients": 60,
        "with the outcome": 50,
        "without the outcome": 70,
    }
    assert cells(found["table_one"], "sex", "share").loc[("male", "all patients"), "count"] == 3
    assert found["missingness"][["input", "count", "n", "fewest_patients"]].to_numpy().tolist() == [
        ["age", 1, 5, 1],
        ["age", 1, 3, 1],  # of the patients
    ]


def test_the_excluded_are_described_and_those_who_opted_out_are_not(tmp_path):
    (tmp_path / "out.csv").write_text("patient_id\nopted\n")
    own = study_with(f'[mapping.patients]\nleave_out = "{tmp_path / "out.csv"}"')
    resources = [
        *history("in"),
        *history("child", born="2009"),
        *history("lacks", born="1939-06-10", without=["LDH_UI_L"]),
        *history("opted", born="1919-06-10"),
        patient("unrelated"),
    ]
    given = cohort_of(own, resources)
    found = tables_of(own, given["cohort"].assign(p_ALL=0.2, p_AML=0.7, p_APL=0.1), given)
    ages = cells(found["included_excluded"], "age", "median").loc[""]
    assert ages["n"].to_dict() == {"included": 1, "excluded": 2}
    assert ages.loc["excluded", "estimate"] == pytest.approx(45, abs=0.1)
    missing = found["missingness"].set_index(["input", "among"]).loc["LDH_UI_L", ["count", "n"]]
    assert missing.T.to_dict("list") == {"inputs": [1, 2], "included": [0, 1]}


def test_rows_with_no_label_or_no_prediction_are_the_excluded_of_a_table(tmp_path):
    frame = patients({"ALL": 50, "AML": 50})
    frame.loc[:9, "diagnosis"], frame.loc[90:, "p_ALL"] = None, np.nan
    ours, others = frame["age"][10:90], frame["age"].drop(range(10, 90))
    rows = Written(tmp_path, frame).rows("included_excluded")
    difference = (ours.mean() - others.mean()) / np.sqrt((ours.var() + others.var()) / 2)
    assert rows[0][:3] == ["Patients", "80", "20"]
    assert float(rows[1][3].replace("−", "-")) == pytest.approx(difference, abs=0.006)


def test_a_patient_with_several_rows_stands_in_table_one_as_the_figures_count_them():
    frame = patients({"AA": 10, "ALL": 10, "AML": 10}).assign(patient_id=[*range(10), *range(20)])
    (analysis,) = participants.analyses(study())
    table = analysis.compute(Samples(study(), frame, Origin(table=frame))).tables["table_one"]
    sizes = cells(table, "(patients)", "patients").loc[""]["n"]
    assert sizes[["all patients", "ALL", "AML", "differential diagnoses"]].tolist() == [20, 10, 10, 0]
