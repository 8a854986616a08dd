import pickle

import numpy as np
import onnx
import pandas as pd
import pytest
import xgboost
from onnx import TensorProto, helper
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from pipeline.errors import CohortError
from pipeline.scoring.load import load_model
from pipeline.scoring.predict import predict, prediction_facts
from tests.scoring.examples import study_with

RANDOM = np.random.default_rng(0)
ROWS = pd.DataFrame({"age": RANDOM.uniform(20, 90, 120), "LDH_UI_L": RANDOM.uniform(100, 900, 120)})
RISK = ROWS["age"] / 70 + ROWS["LDH_UI_L"] / 800 + RANDOM.normal(0, 0.3, 120)
THREE = ["ALL", "AML", "APL"]


def probabilities(path=None, **model):
    return load_model(study_with(**model), path).probabilities(ROWS)


def boosted(path, columns=("age", "LDH_UI_L"), classes=2, **settings):
    rows, labels = ROWS[list(columns)], pd.qcut(RISK, classes, labels=False)
    fitted = xgboost.XGBClassifier(n_estimators=30, early_stopping_rounds=3, n_jobs=1, **settings)
    fitted.fit(rows[:80], labels[:80], eval_set=[(rows[80:], labels[80:])], verbose=False).save_model(path)
    return fitted.predict_proba(rows)


@pytest.mark.parametrize("classes", [2, 3])
def test_xgboost_gives_what_its_own_estimator_does_whatever_the_order_of_named_inputs(tmp_path, classes):
    expected = boosted(tmp_path / "m.json", ("LDH_UI_L", "age"), classes)
    found = probabilities(tmp_path / "m.json", format="xgboost", classes=THREE[:classes])
    np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("settings", "model", "message"),
    [
        ({}, {"inputs": ["age", "MCV_fL"]}, "takes age, LDH_UI_L"),
        ({}, {"classes": THREE}, "gives 1 numbers a patient"),
        ({"objective": "binary:logitraw"}, {}, "gives no probabilities"),
    ],
)
def test_an_xgboost_model_that_does_not_fit_its_description(tmp_path, settings, model, message):
    boosted(tmp_path / "m.json", **settings)
    with pytest.raises(CohortError, match=message):
        probabilities(tmp_path / "m.json", format="xgboost", **model)


@pytest.mark.parametrize("format", ["xgboost", "xgboost-rds", "onnx"])
@pytest.mark.parametrize("content", [pickle.dumps(LogisticRegression()), b'{"learner": {"attr', b"[]", b""])
def test_a_pickle_or_a_cut_file_is_refused(tmp_path, format, content):
    (tmp_path / "m").write_bytes(content)
    with pytest.raises(CohortError, match="is not a whole"):
        probabilities(tmp_path / "m", format=format)


@pytest.mark.parametrize(("classes", "weighted"), [(THREE, THREE), (THREE[:2], ["AML"]), (["AML"], ["AML"])])
def test_logistic_coefficients_give_what_scikit_learn_does(classes, weighted):
    fitted = LogisticRegression(max_iter=1000).fit(ROWS, pd.qcut(RISK, max(2, len(classes)), labels=False))
    terms = np.column_stack([fitted.intercept_, fitted.coef_])
    table = pd.DataFrame(terms, weighted, ["intercept", *ROWS]).to_dict("index")
    found = probabilities(format="logistic", classes=classes, coefficients=table)
    np.testing.assert_allclose(found, fitted.predict_proba(ROWS)[:, -len(classes) :])


@pytest.mark.parametrize(("fill", "expected"), [({}, np.nan), ({"LDH_UI_L": 100}, 0.5)])
def test_a_logistic_model_refuses_a_missing_input_unless_the_study_fills_it(fill, expected):
    weights = {"AML": {"intercept": -1, "age": 0, "LDH_UI_L": 0.01}}
    study = study_with(format="logistic", coefficients=weights, fill=fill)
    found = predict(study, load_model(study), ROWS[:1].assign(LDH_UI_L=np.nan))
    np.testing.assert_equal((found["p_AML"][0], found["refusal"].isna()[0]), (expected, bool(fill)))


def save_onnx(path, nodes, inputs, output):
    ports = [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in inputs.items()]
    weights = helper.make_tensor("w", TensorProto.FLOAT, [2, 1], [0.02, -0.003])
    graph = helper.make_graph(nodes, "model", ports, [helper.make_empty_tensor_value_info(output)], [weights])
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)
    return path


LINEAR = [helper.make_node("MatMul", ["x", "w"], ["z"]), helper.make_node("Sigmoid", ["z"], ["p"])]
MAPPED = [
    helper.make_node("Neg", ["z"], ["minus"]),
    helper.make_node("Sigmoid", ["minus"], ["q"]),
    helper.make_node("Concat", ["p", "q"], ["both"], axis=1),
    helper.make_node("ZipMap", ["both"], ["maps"], domain="ai.onnx.ml", classlabels_strings=["AML", "ALL"]),
]
JOINED = helper.make_node("Concat", ["age", "LDH_UI_L"], ["x"], axis=1)


@pytest.mark.parametrize(
    ("nodes", "inputs", "output"),
    [
        (LINEAR, {"x": [None, 2]}, "p"),
        (LINEAR, {"x": [1, 2]}, "p"),
        ([*LINEAR, *MAPPED], {"x": [None, 2]}, "maps"),
        ([JOINED, *LINEAR], {"LDH_UI_L": [None, 1], "age": [None, 1]}, "p"),
    ],
)
def test_onnx_as_its_exporters_write_it(tmp_path, nodes, inputs, output):
    found = probabilities(save_onnx(tmp_path / "m.onnx", nodes, inputs, output), format="onnx")
    np.testing.assert_allclose(found[:, 1], expit(ROWS @ [0.02, -0.003]), atol=1e-6)


def test_logits_do_not_pass_as_probabilities(tmp_path):
    with pytest.raises(CohortError, match="outside 0 to 1"):
        probabilities(save_onnx(tmp_path / "m.onnx", LINEAR[:1], {"x": [None, 2]}, "z"), format="onnx")


def joined(tmp_path, text, key, ids=("007", "008", "009")):
    (tmp_path / "scores.csv").write_text(text)
    study = study_with(format="scores", inputs=[], join_on=[key], file=tmp_path / "scores.csv")
    model, cohort = load_model(study), pd.DataFrame({key: ids})
    found = predict(study, model, cohort)
    return found, prediction_facts(model, cohort, found)


@pytest.mark.parametrize("key", ["patient_id", "encounter_id"])
def test_scores_are_joined_and_what_matches_nothing_is_counted(tmp_path, key):
    found, facts = joined(tmp_path, f"{key};p_AML\n009;0,75\n7;0,5\n007;0,25\n1;0\n", key)
    np.testing.assert_equal(
        found[["p_ALL", "p_AML"]].to_numpy().T, [[0.75, np.nan, 0.25], [0.25, np.nan, 0.75]]
    )
    assert (facts["scored"], facts["refused"], facts["unmatched_scores"]) == (2, 1, 2)


def test_an_id_that_was_saved_as_a_float_is_joined(tmp_path):
    predictions, _ = joined(tmp_path, "patient_id,p_AML\n7.0,0.25\n", "patient_id", ["7"])
    assert predictions["p_AML"].tolist() == [0.25]


@pytest.mark.parametrize(
    ("rows", "message"),
    [("007,0.1\n007,0.2", "line 3: a second score"), ("007,75", "not a probability"), (",0.1", "to nobody")],
)
def test_scores_that_cannot_be_joined(tmp_path, rows, message):
    with pytest.raises(CohortError, match=message):
        joined(tmp_path, f"patient_id,p_AML\n{rows}\n", "patient_id")


@pytest.mark.parametrize("labels", [{"classlabels_strings": ["AML", "ALL"]}, {"classlabels_ints": [1, 0]}])
def test_an_onnx_file_without_a_zipmap_is_read_by_its_own_labels(tmp_path, labels):
    weights = {
        "coefficients": [0.02, -0.003, 0.0, 0.0],
        "intercepts": [0.0, 0.0],
        "post_transform": "SOFTMAX",
    }
    node = helper.make_node(
        "LinearClassifier", ["x"], ["label", "p"], domain="ai.onnx.ml", **weights, **labels
    )
    found = probabilities(save_onnx(tmp_path / "m.onnx", [node], {"x": [None, 2]}, "p"), format="onnx")
    np.testing.assert_allclose(found[:, 1], expit(ROWS @ [0.02, -0.003]), atol=1e-6)
