"""From a table of inputs to probabilities, refusals, flags and calls."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from pipeline.cores import pieces
from pipeline.scoring.guards import Findings, outside_training, refusals, unknown_levels
from pipeline.scoring.model import Matrix, Model
from pipeline.study.base import Study
from pipeline.study.model import ModelSpec
from pipeline.tables.predictions import REASON_SEPARATOR, prediction_columns
from pipeline.tables.schema import TEXT, to_frame

_ROWS_AT_ONCE = 2**19
"""A model copies its inputs, some several times."""


def predict(study: Study, model: Model, frame: pd.DataFrame, guards: bool = True) -> pd.DataFrame:
    """The prediction columns, on the frame's index. The frame holds the model's inputs, ratios included."""
    spec = model.spec
    reasons = (refusals(study, spec, frame) if guards else {}) | unknown_levels(spec, frame)
    passed = ~_any(reasons, len(frame))
    probabilities = np.full((len(frame), len(spec.classes)), np.nan)
    for rows in pieces(len(frame), _ROWS_AT_ONCE if spec.inputs else len(frame) + 1):
        own, chosen = frame.iloc[rows], passed[rows]
        probabilities[rows][chosen] = model.probabilities(own if chosen.all() else own[chosen])
    reasons[_no_answer(spec)] = passed & np.isnan(probabilities).any(axis=1)
    return verdicts(spec, probabilities, reasons, outside_training(spec, frame)).set_axis(frame.index)


def verdicts(spec: ModelSpec, probabilities: Matrix, reasons: Findings, unusual: Findings) -> pd.DataFrame:
    """The prediction columns for probabilities that are already known."""
    rows = len(probabilities)
    refused = _any(reasons, rows)
    probabilities = np.where(refused[:, None], np.nan, probabilities)
    unusual = {name: found & ~refused for name, found in unusual.items()}
    calls = spec.calls(probabilities)
    arrays = [
        *(pa.array(column, mask=refused) for column in probabilities.T),
        _joined(reasons, rows, REASON_SEPARATOR),
        pa.array(_any(unusual, rows)),
        _joined(unusual, rows, ", "),
        _named(spec.classes, calls.confident),
        _named(spec.classes, calls.overall),
        *(pa.array(column, mask=refused) for column in calls.excluded.T),
    ]
    return to_frame(pa.table(arrays, names=[column.name for column in prediction_columns(spec)]))


def refusal_counts(predictions: pd.DataFrame) -> dict[str, int]:
    """Rows by reason, commonest first. A row with two reasons counts under both."""
    counts = Counter[str]()
    for reasons, rows in predictions["refusal"].value_counts().items():
        counts.update(dict.fromkeys(str(reasons).split(REASON_SEPARATOR), rows))
    return dict(counts.most_common())


def model_facts(model: Model) -> dict[str, object]:
    """The manifest's `model`."""
    spec = model.spec
    return {"name": spec.name, "format": spec.format, "sha256": model.sha256, "stand_in": spec.stand_in}


def prediction_facts(model: Model, frame: pd.DataFrame, predictions: pd.DataFrame) -> dict[str, object]:
    """The manifest's `predictions`."""
    refused = int(predictions["refusal"].notna().sum())
    return {
        "scored": len(predictions) - refused,
        "refused": refused,
        "refusals": refusal_counts(predictions),
        "out_of_distribution": int(predictions["is_out_of_distribution"].sum()),
        **({"unmatched_scores": model.unmatched(frame)} if model.unmatched else {}),
    }


def _no_answer(spec: ModelSpec) -> str:
    if spec.format == "none":
        return "the study names no model"
    if spec.format == "scores":
        return "the file of scores has none for this row"
    return "the model gives no answer, as when an input that it needs is missing"


def _any(findings: Findings, rows: int) -> NDArray[np.bool_]:
    return np.asarray(np.any([np.zeros(rows, bool), *findings.values()], axis=0))


def _named(names: Sequence[str | None], positions: NDArray[np.intp]) -> pa.Array:
    return pa.array(names, TEXT).take(pa.array(positions, mask=positions < 0))


def _joined(findings: Findings, rows: int, separator: str) -> pa.Array:
    """Each row's findings as one text, or null. A text is built once for all rows that share it."""
    codes, texts = np.zeros(rows, np.intp), [""]
    for finding, found in findings.items():
        after, before = pd.factorize(codes[found])
        codes[found] = len(texts) + after
        texts += [texts[code] + separator + finding if code else finding for code in before]
    return _named([text or None for text in texts], codes)
