"""Models in Python: a function of a DataFrame, or a fitted estimator such as a scikit-learn pipeline."""

import json
import traceback
from collections.abc import Collection
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pipeline.errors import CohortError
from pipeline.scoring.fingerprint import fingerprint
from pipeline.scoring.given import Code, raised
from pipeline.scoring.model import Matrix, Model, Outputs, in_order, input_frame, require_inputs
from pipeline.study.model import ModelSpec


def open_python(spec: ModelSpec, code: Code, texts: Collection[str]) -> Model:
    if getattr(code, "__name__", None) == "predict_proba":  # the method would hide the order of the classes
        code = getattr(code, "__self__", code)
    if spec.format != "python":
        raise CohortError(_declaration(spec, code))
    if isinstance(code, type) or not (hasattr(code, "predict_proba") or callable(code)):
        kind = f"the class {code.__name__}" if isinstance(code, type) else f"a {type(code).__name__}"
        raise CohortError(
            f"What was given as {spec.name} is {kind}. Give a function that returns probabilities, or a "
            "fitted estimator that has predict_proba."
        )
    answer = _of_estimator(spec, code) if hasattr(code, "predict_proba") else partial(_called, spec, code)
    digest = fingerprint(code)
    if spec.sha256 and digest != spec.sha256.lower():
        raise CohortError(
            f"This is not {spec.name}: the SHA-256 of its code and state is {digest}, not {spec.sha256}. "
            "Give the model that the study means, or correct `sha256` under [model]."
        )
    return Model(spec, digest, lambda frame: answer(input_frame(spec, frame, texts)))


def _declaration(spec: ModelSpec, code: Code) -> str:
    """Under another model's description it would be judged by that model's name, cutoffs and figures."""
    labels = list(getattr(code, "classes_", ()))
    is_named = len(spec.classes) > 1 and labels and all(isinstance(label, str) for label in labels)
    inputs = [*getattr(code, "feature_names_in_", spec.inputs or ["age"])]
    problem = "names no model" if spec.format == "none" else f"describes another model, {spec.name}"
    return (
        f"A model in Python was given, and the study {problem}. Describe yours in a study file that extends this "
        'one, and give that as --study. Check the classes and inputs:\n\n[model]\nname = "Our model"\n'
        f'format = "python"\nclasses = {json.dumps(labels if is_named else spec.classes)}\n'
        f"inputs = {json.dumps(inputs)}"
    )


def _of_estimator(spec: ModelSpec, estimator: Any) -> Outputs:
    labels = np.asarray(getattr(estimator, "classes_", [])).tolist()
    if not labels:
        if hasattr(estimator, "get_params"):
            raise CohortError(f"{spec.name} has no classes_, so it is not fitted. Call its fit first.")
        return partial(_called, spec, estimator.predict_proba)
    names = [*getattr(estimator, "feature_names_in_", spec.inputs)]
    require_inputs(spec, names, getattr(estimator, "n_features_in_", None))
    in_order(spec, pd.DataFrame(columns=labels))  # so that unknown classes fail before any patient is read
    # scikit-learn warns of names that it was not fitted with.
    is_nameless = hasattr(estimator, "n_features_in_") and not hasattr(estimator, "feature_names_in_")
    return lambda inputs: _called(spec, estimator.predict_proba, inputs[names], is_nameless, labels)


def _called(
    spec: ModelSpec,
    function: Any,
    inputs: pd.DataFrame,
    as_array: bool = False,
    labels: list[Any] | None = None,
) -> Matrix:
    """What it returns for the inputs. `labels` are an estimator's names for its columns."""
    rows, classes = inputs.index, ", ".join(spec.classes)
    wanted = f"It must return a row for each that it is given, of the probabilities of {classes}."
    try:
        returned = function(inputs.to_numpy() if as_array else inputs)
    except (Exception, SystemExit) as error:
        raise CohortError(
            f"{spec.name} raised {raised(error)}. The error's text is left out, since it can quote a patient's "
            f"values. The model is given a DataFrame of {', '.join(spec.inputs)}. If it cannot take a missing value "
            "or an unknown level, set `fill`, `max_missing` or `levels` under [model].",
            private=traceback.format_exception(error),
        ) from None
    try:
        is_table = isinstance(returned, pd.Series | pd.DataFrame)
        table = pd.DataFrame(returned if is_table else np.atleast_1d(np.asarray(returned, float)))
        table = pd.DataFrame(table.to_numpy(float, na_value=np.nan), table.index, table.columns)
    except (TypeError, ValueError):
        raise CohortError(
            f"{spec.name} returned something other than an array of numbers. {wanted}"
        ) from None
    if returned is None or len(table) != len(rows):
        raise CohortError(f"{spec.name} did not return one row of numbers a patient. {wanted}")
    table = table.loc[rows] if rows.isin(table.index).all() else table
    if labels and len(labels) != len(table.columns):
        raise CohortError(f"{spec.name} returned {len(table.columns)} numbers a patient. {wanted}")
    # A function's columns are never quoted, since it can make them of patients' values.
    return in_order(spec, table.set_axis(labels or table.columns, axis=1), may_quote=False).to_numpy()
