"""Models in Python: a function of a DataFrame, or a fitted estimator such as a scikit-learn pipeline."""

import json
import traceback
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import pandas as pd

from pipeline.errors import CohortError
from pipeline.scoring.fingerprint import fingerprint
from pipeline.scoring.given import Code, raised
from pipeline.scoring.model import Matrix, Model, in_order, input_frame
from pipeline.study.model import ModelSpec
from pipeline.tables.cohort import probability_name


def open_python(spec: ModelSpec, code: Code, texts: Collection[str]) -> Model:
    code = _whole(code)
    if spec.format != "python":
        raise CohortError(_declaration(spec, code))
    if isinstance(code, type) or not (hasattr(code, "predict_proba") or callable(code)):
        kind = (
            f"the class {code.__name__}" if isinstance(code, type) else f"of the type {type(code).__name__}"
        )
        raise CohortError(
            f"What was given as {spec.name} is {kind}. Give a function that returns probabilities, or a "
            "fitted estimator that has predict_proba."
        )
    answer = _of_estimator(spec, code) if hasattr(code, "predict_proba") else _of_function(spec, code)
    digest = fingerprint(code)
    if spec.sha256 and digest != spec.sha256.lower():
        raise CohortError(
            f"This is not {spec.name}: the SHA-256 of its code and state is {digest}, not {spec.sha256}. "
            "Give the model that the study means, or correct `sha256` under [model]."
        )
    return Model(spec, digest, lambda frame: answer(input_frame(spec, frame, texts)))


def _whole(code: Code) -> Any:
    """An estimator's method would hide the order of its classes."""
    is_method = getattr(code, "__name__", None) == "predict_proba"
    return getattr(code, "__self__", code) if is_method else code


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


def _of_estimator(spec: ModelSpec, estimator: Any) -> Callable[[pd.DataFrame], Matrix]:
    labels = np.asarray(getattr(estimator, "classes_", [])).tolist()
    if not labels:
        if hasattr(estimator, "get_params"):
            raise CohortError(f"{spec.name} has no classes_, so it is not fitted. Call its fit first.")
        return _of_function(spec, estimator.predict_proba)
    names = [*getattr(estimator, "feature_names_in_", spec.inputs)]
    if sorted(names) != sorted(spec.inputs):
        raise CohortError(
            f"{spec.name} was fitted on {', '.join(names)}. Give the study's columns and `inputs` those names."
        )
    if (count := getattr(estimator, "n_features_in_", len(names))) != len(names):
        raise CohortError(
            f"{spec.name} takes {count} inputs, and `inputs` lists {len(names)}. Correct the list."
        )
    in_order(spec, pd.DataFrame(columns=labels))  # so that unknown classes fail before any patient is read
    # scikit-learn warns of names that it was not fitted with.
    is_nameless = hasattr(estimator, "n_features_in_") and not hasattr(estimator, "feature_names_in_")

    def answer(inputs: pd.DataFrame) -> Matrix:
        returned = _called(spec, estimator.predict_proba, inputs.to_numpy() if is_nameless else inputs[names])
        matrix = _matrix(spec, returned, len(inputs), [len(labels)])
        return in_order(spec, pd.DataFrame(matrix, columns=labels))

    return answer


def _of_function(spec: ModelSpec, function: Any) -> Callable[[pd.DataFrame], Matrix]:
    widths = [1, 2] if len(spec.classes) <= 2 else [len(spec.classes)]

    def answer(inputs: pd.DataFrame) -> Matrix:
        rows = inputs.index
        returned = _called(spec, function, inputs)
        if isinstance(returned, pd.Series | pd.DataFrame) and len(returned) == len(rows):
            returned = _by_label(
                spec, pd.DataFrame(returned.loc[rows] if rows.isin(returned.index).all() else returned)
            )
        return _matrix(spec, returned, len(rows), widths)

    return answer


def _by_label(spec: ModelSpec, table: pd.DataFrame) -> pd.DataFrame:
    """The columns are not quoted in the error, since a function can make them of patients' values."""
    columns = {str(label).casefold(): label for label in table.columns}
    named = {
        name: columns[key]
        for name in spec.classes
        for key in (probability_name(name).casefold(), name.casefold())
        if key in columns
    }
    if len(named) == len(spec.classes):
        return table[list(named.values())]
    if len(spec.classes) == 2 and len(columns) == 1 and spec.classes[0] in named:
        return 1 - pd.DataFrame(_matrix(spec, table, len(table), [1]))
    if len(columns) > 1 and not table.columns.equals(pd.RangeIndex(len(columns))):
        raise CohortError(
            f"{spec.name} returned a table that lacks a column for a class. Call them {', '.join(spec.classes)}."
        )
    return table


def _called(spec: ModelSpec, function: Callable[[Any], object], inputs: object) -> object:
    try:
        return function(inputs)
    except (Exception, SystemExit) as error:
        raise CohortError(
            f"{spec.name} raised {raised(error)}. The error's text is left out, since it can quote a patient's "
            f"values. The model is given a DataFrame of {', '.join(spec.inputs)}. If it cannot take a missing value "
            "or an unknown level, set `fill`, `max_missing` or `levels` under [model].",
            private=traceback.format_exception(error),
        ) from None


def _matrix(spec: ModelSpec, returned: Any, rows: int, widths: list[int]) -> Matrix:
    wanted = (
        f"It must return a row for each that it is given, of the probabilities of {', '.join(spec.classes)}."
    )
    try:
        is_table = isinstance(returned, pd.DataFrame)
        matrix: Matrix = (
            returned.to_numpy(float, na_value=np.nan) if is_table else np.asarray(returned, float)
        )
    except (TypeError, ValueError):
        raise CohortError(
            f"{spec.name} returned something other than an array of numbers. {wanted}"
        ) from None
    matrix = matrix[:, None] if matrix.ndim == 1 else matrix
    if matrix.ndim != 2 or len(matrix) != rows:
        raise CohortError(f"{spec.name} did not return one row of numbers a patient. {wanted}")
    if matrix.shape[1] not in widths:
        raise CohortError(f"{spec.name} returned {matrix.shape[1]} numbers a patient. {wanted}")
    return matrix
