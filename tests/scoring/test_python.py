import json
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from assets.factory import run
from pipeline.errors import CohortError
from pipeline.scoring.fingerprint import fingerprint
from pipeline.scoring.load import load_model
from pipeline.tasks.evaluate.request import Request
from pipeline.tasks.evaluate.run import evaluate
from pipeline.tasks.settings import Settings
from tests import fhir
from tests.cli import fhir_cohort
from tests.scoring.examples import AIPAL, study_with

RANDOM = np.random.default_rng(0)
ROWS = pd.DataFrame(
    {"age": RANDOM.uniform(20, 90, 90).round(1), "sex": RANDOM.choice(["female", "male"], 90)}
)
ROWS.index = ROWS.index[::-1] + 100
LABELS = np.where(ROWS["age"] + 20 * (ROWS["sex"] == "male") + RANDOM.normal(0, 15, 90) > 65, "AML", "ALL")
PYTHON = {"format": "python", "inputs": ["age", "sex"]}
SITE = """extends = "acute-leukaemia"
[model]
name = "Ours"
format = "python"
classes = ["ALL", "AML"]
inputs = ["age", "sex"]
"""


def fitted(labels=LABELS, rows=ROWS[["sex", "age"]]):
    encoder = make_column_transformer((OneHotEncoder(), ["sex"]), remainder="passthrough")
    return make_pipeline(encoder, LogisticRegression()).fit(rows, labels)


def probabilities(code, **model):
    return load_model(study_with(**PYTHON | model), code).probabilities(ROWS)


@pytest.mark.parametrize("part", [lambda whole: whole, lambda whole: whole.predict_proba])
def test_an_estimators_own_names_decide_the_order_of_inputs_and_outputs(part):
    found = probabilities(part(fitted()), classes=["AML", "ALL"])
    np.testing.assert_allclose(found[:, ::-1], fitted().predict_proba(ROWS[["sex", "age"]]))


@pytest.mark.parametrize("type", [bool, int, float])
def test_an_estimator_with_no_names_takes_the_studys_order(type):
    ages = ROWS[["age"]].to_numpy()
    estimator = LogisticRegression().fit(ages, (LABELS == "AML").astype(type))
    found = probabilities(estimator, inputs=["age"], classes=["AML"])
    np.testing.assert_allclose(found, estimator.predict_proba(ages)[:, 1:])


@pytest.mark.parametrize(
    "function",
    [
        lambda rows: list(rows["age"] / 100),
        lambda rows: (rows["age"] / 100).sort_values(),
        lambda rows: np.column_stack([1 - rows["age"] / 100, rows["age"] / 100]),
        lambda rows: pd.DataFrame({"p_AML": rows["age"] / 100, "ALL": 1 - rows["age"] / 100}),
        lambda rows: pd.DataFrame({"ALL": 1 - rows["age"] / 100}),
    ],
)
def test_what_a_function_may_return(function):
    np.testing.assert_allclose(probabilities(function)[:, 1], ROWS["age"] / 100)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (lambda rows: rows["age"], "outside 0 to 1"),
        (lambda rows: np.zeros((2, len(rows))), "one row of numbers a patient"),
        (lambda rows: None, "one row of numbers a patient"),
        (lambda rows: np.zeros((len(rows), 3)), "gives 3 numbers a patient"),
        (lambda rows: rows["sex"], "other than an array of numbers"),
        (lambda rows: pd.get_dummies(rows["sex"]), "lacks a column for a class"),
        (lambda rows: float(rows["sex"][0]), r"raised ValueError in test_python.py, line \d+"),
        (lambda rows: sys.exit(rows["sex"][0]), "raised SystemExit"),
        (fitted(rows=ROWS.assign(sex=ROWS["sex"].str[0])), "raised ValueError"),
        (fitted(np.where(LABELS == "AML", "x", "y")), "calls its classes x, y"),
        (fitted(rows=ROWS.rename(columns={"age": "Age"})), "takes Age, sex"),
        (LogisticRegression(), "not fitted"),
        (LogisticRegression, "is the class LogisticRegression"),
        (OneHotEncoder(), "has predict_proba"),
        (None, "--model module:name"),
        ("no_such_module:model", "finds no module no_such_module"),
        ("json:no_such_name", "no function or estimator called no_such_name"),
        ("ours.py:model", "Write ours:model"),
    ],
)
def test_a_mistake_is_named_and_no_value_is_quoted(code, message, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    with pytest.raises(CohortError, match=message) as raised:
        probabilities(code)
    assert "male" not in str(raised.value)


def test_it_is_never_judged_as_the_studys_own_model():
    with pytest.raises(CohortError, match="describes another model, AI-PAL") as raised:
        load_model(AIPAL, fitted())
    assert str(raised.value).endswith('classes = ["ALL", "AML"]\ninputs = ["sex", "age"]')
    with pytest.raises(CohortError, match="no longer AI-PAL"):
        study_with(**PYTHON, name="AI-PAL")


def test_a_study_file_cannot_name_code_and_no_pickle_is_loaded(tmp_path):
    with pytest.raises(CohortError, match="cannot name code"):
        study_with(**PYTHON, file="json:loads")
    with pytest.raises(CohortError, match="cannot be read"):
        load_model(study_with(format="onnx", file="json:loads"))
    with pytest.raises(CohortError, match="only the main model"):
        study_with(format="onnx", compare={"other": PYTHON | {"name": "Other", "classes": ["AML"]}})
    (tmp_path / "m.pkl").write_bytes(pickle.dumps(fitted()))
    with pytest.raises(CohortError, match="pickles are not read"):
        probabilities(tmp_path / "m.pkl")


def test_a_file_with_a_colon_in_its_name_is_a_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "json:loads").write_text("patient_id,p_AML\na,0.25\n")
    model = load_model(study_with(format="scores", inputs=[]), "json:loads")
    assert model.probabilities(pd.DataFrame({"patient_id": ["a"]})).tolist() == [[0.75, 0.25]]


def test_a_study_can_hold_the_model_to_its_hash():
    assert probabilities(fitted(), sha256=fingerprint(fitted())).shape == (90, 2)
    with pytest.raises(CohortError, match="This is not Vendor"):
        probabilities(fitted(LABELS[::-1]), sha256=fingerprint(fitted()))


def test_an_estimator_has_one_hash_whether_it_was_fitted_or_loaded():
    assert fingerprint(pickle.loads(pickle.dumps(fitted()))) == fingerprint(fitted())


def test_code_from_a_notebook_counts_with_the_values_that_it_names():
    def hashed(cell):
        exec(cell, space := {"__name__": "notebook"})
        return fingerprint(space["risk"])

    cell = "weights = [0.01]\ndef risk(rows):\n    return [weights[0] * age for age in rows.age]"
    assert hashed(cell) == hashed(f"{cell}\nunrelated = 1")
    assert len({hashed(cell), hashed(cell.replace("0.01", "0.02")), hashed(cell.replace("*", "/"))}) == 3


MODULE = """
import functools, logging, pathlib, threading
import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

WEIGHT, SEED = (float(pathlib.Path(__file__).with_name(name).read_text()) for name in ("weight.txt", "seed.txt"))
LEVELS, LOG, LOCK = {"female", "male", "other"}, logging.getLogger(), threading.Lock()
X, Y = np.random.default_rng(int(SEED)).random((60, 2)), np.arange(60) % 2

def scaled(values):
    return values * WEIGHT

@functools.cache
def cached():
    return WEIGHT

def function(rows):
    with LOCK:
        LOG.debug("scoring")
        return scaled(rows["age"]) * rows["sex"].isin(LEVELS)

class Own:
    def predict_proba(self, rows):
        return rows["age"] * cached()

own, partial, short = Own(), functools.partial(function), lambda rows: scaled(rows["age"])
forest = RandomForestClassifier(3, random_state=0).fit(X, Y)
search = GridSearchCV(HistGradientBoostingClassifier(min_samples_leaf=2, random_state=0), {"max_iter": [2]}, cv=2)
search = search.fit(X, Y)
near = make_pipeline(FunctionTransformer(scaled), KNeighborsClassifier()).fit(X, Y)
"""
NAMES = ["function", "own", "partial", "short", "forest", "search", "near"]
HASHES = f"""
import importlib, sys
from pipeline.scoring.fingerprint import fingerprint
for module in sys.argv[1:]:
    sys.path.insert(0, module)
    sys.modules.pop("ours", None)
    ours = importlib.import_module("ours")
    print(*(fingerprint(getattr(ours, name)) for name in {NAMES}))
    ours.near.predict_proba(ours.X)
"""


@pytest.mark.subprocess
def test_the_hash_follows_the_file_and_the_state_and_nothing_else(tmp_path, monkeypatch):
    versions = {
        "first": MODULE,
        "moved": MODULE,
        "source": MODULE.replace("values * WEIGHT", "values / WEIGHT"),
        "weight": MODULE,
        "data": MODULE,
    }
    for folder, text in versions.items():
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "ours.py").write_text(text)
        (tmp_path / folder / "weight.txt").write_text("0.02" if folder == "weight" else "0.01")
        (tmp_path / folder / "seed.txt").write_text("2" if folder == "data" else "1")

    def hashes(seed, *folders):
        monkeypatch.setenv("PYTHONHASHSEED", seed)
        command = [sys.executable, "-c", HASHES, *(str(tmp_path / each) for each in folders)]
        lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
        return [dict(zip(NAMES, line.split(), strict=True)) for line in lines]

    [first], later = hashes("1", "first"), hashes("2", *versions)
    assert [{name for name in NAMES if each[name] != first[name]} for each in later] == [
        set(),
        set(),
        {"function", "own", "partial", "short", "near"},
        {"function", "own", "partial", "short", "near"},
        {"forest", "search", "near"},
    ]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "site.toml").write_text(SITE)
    days = pd.date_range("2020-01-01", periods=len(ROWS), freq="10D")
    ROWS.assign(diagnosis=LABELS, day=days).to_csv(tmp_path / "in.csv", index=False)
    return tmp_path


@pytest.mark.subprocess
def test_the_command_imports_from_the_current_folder(folder):
    (folder / "ours.py").write_text("def risk(rows):\n    return rows.age / 200 + (rows.sex == 'male') / 2\n")
    arguments = "score in.csv --study site.toml --out out.csv"
    done = fhir_cohort(*arguments.split(), env={"FHIR_COHORT_MODEL": "ours:risk"}, cwd=folder)
    assert done.returncode == 0, done.stderr
    expected = ROWS["age"] / 200 + (ROWS["sex"] == "male") / 2
    np.testing.assert_allclose(pd.read_csv(folder / "out.csv")["p_AML"], expected)


def test_evaluate_takes_an_estimator(folder):
    study, latest = str(folder / "site.toml"), folder / "out" / "latest"
    evaluate(Request(folder / "in.csv", folder / "out", "diagnosis", study, model=fitted(), date="day"))
    found = pd.read_parquet(latest / "predictions.parquet")[["p_ALL", "p_AML"]]
    np.testing.assert_allclose(found, fitted().predict_proba(ROWS[["sex", "age"]]))
    assert json.loads((latest / "manifest.json").read_text())["model"]["sha256"] == fingerprint(fitted())
    assert "AI-PAL" not in (latest / "report.html").read_text(encoding="utf-8")


def test_a_run_takes_an_estimator_and_gives_it_text_from_fhir(folder):
    sexes = {"a": "female", "b": "male"}
    resources = [
        each | {"gender": sex} if each["resourceType"] == "Patient" else each
        for id, sex in sexes.items()
        for each in fhir.history(id)
    ]
    source = str(fhir.write(folder / "fhir", resources))
    latest = run(Settings(folder / "out", source, str(folder / "site.toml"), fitted()))
    cohort, found = (pd.read_parquet(latest / f"{name}.parquet") for name in ("cohort", "predictions"))
    assert cohort["sex"].tolist() == list(sexes.values())
    np.testing.assert_allclose(found[["p_ALL", "p_AML"]], fitted().predict_proba(cohort[["sex", "age"]]))
