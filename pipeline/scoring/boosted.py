"""XGBoost models: saved as JSON, or inside an R data file."""

import gzip
import json
import zlib
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pipeline.scoring.model import Matrix, Outputs, input_frame, on_all_cores, require_inputs
from pipeline.study.model import ModelSpec

_OBJECTIVES = ("binary:logistic", "reg:logistic", "multi:softprob")
_CURRENT_FORMAT = [1, 6, 0]
_LARGEST = float(np.finfo(np.float32).max)


def open_booster(spec: ModelSpec, content: bytes) -> Outputs:
    try:
        return _outputs(spec, json.loads(content) if spec.format == "xgboost" else booster_in_rds(content))
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError, LookupError, TypeError):
        raise ValueError(
            'it is not a whole XGBoost model in JSON. Save it with save_model("model.json"); '
            "pickles are not read, since they can run code."
        ) from None


def booster_in_rds(content: bytes) -> dict[str, Any]:
    """R keeps a booster of XGBoost 1.x as a raw vector of JSON, with its length in the 4 bytes before."""
    try:
        data = gzip.decompress(content)
        start = data.index(b'{"Config"')
        saved = json.loads(data[start : start + int.from_bytes(data[start - 4 : start])])["Model"]
    except (OSError, EOFError, zlib.error, ValueError, KeyError):
        raise ValueError("it is not a whole R data file that holds an XGBoost 1.x model.") from None
    return _brought_up_to_date(saved)


def _outputs(spec: ModelSpec, saved: dict[str, Any]) -> Outputs:
    learner = _brought_up_to_date(saved)["learner"]
    if learner["objective"]["name"] not in _OBJECTIVES:
        raise ValueError(f"it gives no probabilities. Its objective must be one of {', '.join(_OBJECTIVES)}.")
    if learner["gradient_booster"]["name"] == "gblinear":
        raise ValueError('it is a linear model. Give its coefficients, with format = "logistic".')
    names = list(learner.get("feature_names") or spec.inputs)
    require_inputs(spec, names, int(learner["learner_model_param"]["num_feature"]))
    # Training that stopped early leaves its later trees in the file. XGBoost's estimators skip them too.
    rounds = (0, int(learner["attributes"].get("best_iteration", -1)) + 1)
    import xgboost

    try:
        booster = xgboost.Booster({"nthread": 1}, model_file=bytearray(json.dumps(saved), "ascii"))
    except xgboost.core.XGBoostError:
        raise ValueError(f"XGBoost {xgboost.__version__} cannot load it. Save it again.") from None

    def scored(rows: pd.DataFrame) -> Matrix:
        values = input_frame(spec, rows)[names].to_numpy().clip(-_LARGEST, _LARGEST).astype(np.float32, "C")
        return np.asarray(booster.inplace_predict(values, iteration_range=rounds, validate_features=False))

    return partial(on_all_cores, scored)


def _brought_up_to_date(saved: dict[str, Any]) -> dict[str, Any]:
    """XGBoost is dropping the JSON that it wrote before 1.6, whose flags were booleans."""
    if saved["version"] < _CURRENT_FORMAT:
        for tree in saved["learner"]["gradient_booster"].get("model", {}).get("trees", ()):
            tree["default_left"] = [int(flag) for flag in tree["default_left"]]
        saved["version"] = _CURRENT_FORMAT
    return saved
