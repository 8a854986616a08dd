import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.scoring.model import Model
from pipeline.scoring.predict import predict, refusal_counts
from pipeline.study.model import NO_CALL, make_calls
from tests.scoring.examples import AIPAL, CLASSES, patients

MCHC = "MCHC_g_L is outside the possible 200 to 500 g/L"


def verdicts(frame, probabilities=(0.2, 0.7, 0.1), **options):
    model = Model(AIPAL.model, "", lambda rows: np.tile(probabilities, (len(rows), 1)))
    return predict(AIPAL, model, frame, **options)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"age": 18}, None),
        ({"age": 17.99}, "age is under 18"),
        ({"age": None}, "age is unknown"),
        ({"age": 600}, "age is outside the possible 0 to 125"),
        ({"Platelets_G_L": -1}, "Platelets_G_L is negative"),
        ({"MCHC_g_L": 200}, None),
        ({"MCHC_g_L": 34.2}, f"{MCHC} and looks like g/dL"),
        ({"MCHC_g_L": 21.2}, f"{MCHC} and looks like mmol/L"),
        ({"MCHC_g_L": np.inf}, MCHC),
        ({"WBC_G_L": 4500}, "WBC_G_L is outside the possible 0 to 1500 10*9/L and looks like /uL"),
        ({"Monocytes_G_L": 5}, "Monocytes_percent is outside the possible 0 to 100 %"),
        ({"MCV_fL": None, "LDH_UI_L": None}, None),
        (
            {"MCV_fL": None, "LDH_UI_L": None, "WBC_G_L": 0},
            "more than 2 of the 9 inputs other than age are missing",
        ),
        ({"age": 4, "MCHC_g_L": 34.2}, f"{MCHC} and looks like g/dL; age is under 18"),
    ],
)
def test_refusals(change, reason):
    found = verdicts(patients({}, change))
    assert found["refusal"].fillna("").tolist() == ["", reason or ""]
    assert found[[*CLASSES, "overall_call", "excluded_ALL"]].isna().mean(axis=1).tolist() == [0, bool(reason)]


def test_without_guards_everyone_is_scored():
    assert verdicts(patients({"age": 4, "MCHC_g_L": 34}), guards=False)["p_AML"].tolist() == [0.7]


def test_refusals_are_counted_by_reason():
    found = verdicts(patients({}, {"age": 4}, {"age": 4, "MCHC_g_L": 3}))
    assert refusal_counts(found) == {"age is under 18": 2, MCHC: 1}


def test_a_possible_input_outside_the_training_data_is_scored_and_named():
    found = verdicts(patients({}, {"LDH_UI_L": 50_000, "MCV_fL": 50}, {"age": 4, "MCV_fL": 50}))
    assert found["is_out_of_distribution"].tolist() == [False, True, False]
    assert found.loc[1, ["out_of_distribution_inputs", "p_AML"]].tolist() == ["MCV_fL, LDH_UI_L", 0.7]


def test_an_empty_cohort():
    assert verdicts(patients({})[:0]).columns.tolist() == verdicts(patients({})).columns.tolist()


@pytest.mark.parametrize(
    ("probabilities", "confident", "overall", "excluded"),
    [
        ((0.9593636, 0.0271249, 0.0135115), "ALL", "ALL", [False, True, True]),
        ((0.04462764, 0.2, 0.755), "APL", "APL", [True, False, False]),
        ((0.1, 0.52, 0.38), None, "APL", [False, False, False]),
        ((0.46, 0.51, 0.03), None, "AML", [False, False, True]),
        ((0.4, 0.4, 0.2), None, None, [False, False, False]),
    ],
)
def test_calls(probabilities, confident, overall, excluded):
    (found,) = verdicts(patients({}), probabilities).to_dict("records")
    calls = [None if pd.isna(found[name]) else found[name] for name in ("confident_call", "overall_call")]
    assert calls == [confident, overall]
    assert [found[f"excluded_{name}"] for name in ("ALL", "AML", "APL")] == excluded


THREE = st.lists(st.sampled_from([0.0, 0.25, 0.5, 0.75, 1.0, np.nan]), min_size=3, max_size=3)


@given(THREE, THREE, THREE, THREE)
def test_no_cutoffs_give_contradictory_calls(p, confident, excluded, overall):
    calls = make_calls(np.array([p]), confident, excluded, overall, order=[2, 1, 0])
    sure = [each for each in range(3) if p[each] >= confident[each] and not p[each] <= excluded[each]]
    assert calls.confident[0] == max(sure, key=p.__getitem__, default=NO_CALL)
    assert not sure or calls.overall[0] == calls.confident[0]
    assert calls.overall[0] == NO_CALL or not calls.excluded[0, calls.overall[0]]
