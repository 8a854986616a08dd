"""From samples to scores, probabilities and calls, or to the reasons why there are none.

No reason holds a patient's value, so reasons can be counted and shared.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from pipeline.cores import pieces
from pipeline.errors import CohortError
from pipeline.scoring.model import Matrix, Model, numbers
from pipeline.study.base import Study
from pipeline.study.expressions import SQL_TYPES, Type, parse
from pipeline.study.model import ModelSpec
from pipeline.tables.cohort import REASON_SEPARATOR, prediction_columns, range_names
from pipeline.tables.database import query, tidied
from pipeline.tables.schema import TEXT, to_frame

Findings = dict[str, NDArray[np.bool_]]
"""For each finding, the rows that it is true of."""

POSSIBLE_AGE = (0, 125)
_ROWS_AT_ONCE = 2**19
"""A model copies its inputs, some several times."""
_NO_ANSWER = {"none": "the study names no model", "scores": "the file of scores has none for this row"}
_LACKS_AN_INPUT = "the model gives no answer, as when an input that it needs is missing"


def predict_samples(study: Study, model: Model, samples: pd.DataFrame, guards: bool = True) -> pd.DataFrame:
    """As `predict`, with each outcome's score too. That is its risk, unless a formula gives another."""
    predictions = predict(study, model, samples, guards)
    for outcome in study.task.outcomes:
        if outcome.score not in predictions:
            predictions[outcome.score] = predictions.get(outcome.risk, np.nan)
    return predictions


def predict(study: Study, model: Model, frame: pd.DataFrame, guards: bool = True) -> pd.DataFrame:
    """The prediction columns, on the frame's index. The frame holds the model's inputs, ratios included."""
    spec = model.spec
    if spec.format == "formula":
        return _by_formula(spec, frame).set_axis(frame.index)
    reasons = _refusals(study, spec, frame) if guards else {}
    for name, levels in spec.known_levels.items():
        # No reason names a level, since that can be a person's name.
        is_unknown = frame[name].notna() & ~frame[name].isin(levels)
        reasons[f"{name} has a level that the model does not know"] = is_unknown.to_numpy()
    reasons |= _not_understood(spec.fill, frame)
    passed = ~_any(reasons, len(frame))
    probabilities = np.full((len(frame), len(spec.classes)), np.nan)
    for rows in pieces(len(frame), _ROWS_AT_ONCE if spec.inputs else len(frame) + 1):
        piece, chosen = frame.iloc[rows], passed[rows]
        probabilities[rows][chosen] = model.probabilities(piece if chosen.all() else piece[chosen])
    reasons[_NO_ANSWER.get(spec.format, _LACKS_AN_INPUT)] = passed & np.isnan(probabilities).any(axis=1)
    unusual = {name: _outside(numbers(frame, name), bounds) for name, bounds in spec.training_range.items()}
    return _columns(spec, probabilities, reasons, unusual).set_axis(frame.index)


def _by_formula(spec: ModelSpec, samples: pd.DataFrame) -> pd.DataFrame:
    (score, risk), missing = formula_outputs(spec, samples), _filled(spec, samples).isna()
    reasons = _not_understood(missing.columns, samples)
    has_too_few = missing.sum(axis="columns").to_numpy() > (spec.max_missing or 0)
    has_too_few &= ~_any(reasons, len(samples))
    reasons |= {f"missing: {name}": has_too_few & rows.to_numpy() for name, rows in missing.items()}
    passed = ~_any(reasons, len(samples))
    is_scored = passed & np.isfinite(score) & (np.isfinite(risk) | (spec.risk is None))
    reasons["the formula gives no finite number"] = passed & ~is_scored
    score, risk = np.where(is_scored, [score, risk], np.nan)
    if _outside(risk, (0, 1)).any():
        raise CohortError("model.risk gives numbers outside 0 to 1. Write a probability, not a percentage.")
    risks = spec.recalibrated(risk[:, None])
    return _columns(spec, risks, reasons, {}).assign(score=score if spec.score else risks[:, 0])


def _columns(spec: ModelSpec, probabilities: Matrix, reasons: Findings, unusual: Findings) -> pd.DataFrame:
    """The prediction columns for probabilities that are already known."""
    rows = len(probabilities)
    refused = _any(reasons, rows)
    probabilities = np.where(refused[:, None], np.nan, probabilities)
    unusual = {name: flagged & ~refused for name, flagged in unusual.items()}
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


def read_by(study: Study, spec: ModelSpec) -> list[str]:
    """The columns of a sample that a model and its guards read."""
    guarded = [*guarded_columns(study, spec), *spec.training_range]
    inputs = [*spec.inputs, *filter(spec.reads, study.types)]
    return [*inputs, *(end for name in inputs for end in range_names(name)), *spec.needs, *guarded]


def _refusals(study: Study, spec: ModelSpec, frame: pd.DataFrame) -> Findings:
    reasons: Findings = {}
    for name in guarded_columns(study, spec):
        if name in frame:
            reasons.update(impossible(study, name, numbers(frame, name)))
    if spec.min_age is not None:
        age = numbers(frame, "age")
        reasons["age is unknown"] = np.isnan(age)
        reasons[f"age is under {spec.min_age:g}"] = (age >= 0) & (age < spec.min_age)
    if spec.max_missing is not None:
        counted = [name for name in spec.inputs if name != "age"]
        reason = f"more than {spec.max_missing} of the {len(counted)} inputs other than age are missing"
        reasons[reason] = frame[counted].isna().to_numpy(dtype=bool).sum(axis=1) > spec.max_missing
    return reasons


def guarded_columns(study: Study, spec: ModelSpec) -> list[str]:
    """The inputs that are no text, what their ratios are made of, and the age if the model has a least one."""
    ratios = [ratio for name, ratio in study.definition.ratios.items() if name in spec.inputs]
    parts = [name for ratio in ratios for name in (ratio.numerator, ratio.denominator)]
    inputs = [name for name in spec.inputs if name not in study.texts]
    return list(dict.fromkeys([*inputs, *parts, *(["age"] if spec.min_age is not None else [])]))


def _outside(values: Matrix, bounds: tuple[float, float]) -> NDArray[np.bool_]:
    return (values < bounds[0]) | (values > bounds[1])


def impossible(study: Study, name: str, values: Matrix) -> Iterator[tuple[str, NDArray[np.bool_]]]:
    defined = study.definition.analytes.get(name) or study.definition.ratios.get(name)
    possible = POSSIBLE_AGE if name == "age" else defined.possible if defined else None
    if possible is None:
        yield f"{name} is infinite", np.isinf(values)
        return
    if not (wrong := _outside(values, possible)).any():
        return
    unit = f" {defined.unit}" if defined and defined.unit else ""
    outside = f"{name} is outside the possible {possible[0]:g} to {possible[1]:g}{unit}"
    causes = {f"{name} is negative": (values < 0) & (possible[0] >= 0)}
    if name in study.analytes:  # the likeliest unit brings a value nearest to the middle of the range
        mapped, spellings = study.mapping.analytes[name], dict[float, str]()
        for units in (mapped.units, *(study.mapping.unit_sets[unit_set] for unit_set in mapped.unit_sets)):
            for spelling, factor in units.items():
                spellings.setdefault(factor, spelling)
        distances = [np.abs(values * factor - sum(possible) / 2) for factor in spellings]
        for (factor, spelling), distance in zip(spellings.items(), distances, strict=True):
            fits = ~_outside(values * factor, possible) & (distance == np.minimum.reduce(distances))
            causes[f"{outside} and looks like {spelling}"] = fits
    for cause, fits in causes.items():
        yield cause, wrong & fits
        wrong &= ~fits
    yield outside, wrong


def _filled(spec: ModelSpec, frame: pd.DataFrame) -> pd.DataFrame:
    """The inputs that the formulas read, with `fill` in place of what is missing."""
    read = {name for text in (spec.score, spec.risk) if text for name in parse(text).names}
    inputs = frame[[name for name in frame.columns if name.lower() in read]]
    for name in (name for name in inputs.select_dtypes(float).columns if range_names(name)[0] in frame):
        # <60 stands in the samples as 60, which a formula must not take for 60 or more.
        inputs[name] = inputs[name].clip(*(frame[end] for end in range_names(name)))
    flags = inputs.select_dtypes("boolean")
    return inputs.fillna({name: bool(value) if name in flags else value for name, value in spec.fill.items()})


def _not_understood(names: Iterable[str], frame: pd.DataFrame) -> Findings:
    """Something was recorded for such an input, so no usual value may stand in for it."""
    return {
        f"not understood: {name}": (frame[name].isna() & frame[lowest].notna()).to_numpy()
        for name in names
        if (lowest := range_names(name)[0]) in frame
    }


def evaluated(expression: str, rows: pd.DataFrame, type: Type | None = None) -> "pd.Series[Any]":
    """One of the study's expressions, for each row. With a `type`, it is just what a formula input would be."""
    parsed = parse(expression)
    read = rows[[name for name in rows.columns if name.lower() in parsed.names]]
    value = f"TRY_CAST({parsed.sql} AS {SQL_TYPES[type]})" if type else parsed.sql
    result = query(
        f"""SELECT {tidied("_value") if type == "number" else "_value"} AS result
        FROM (SELECT _row, {value} AS _value FROM rows) ORDER BY _row""",
        rows=read.assign(_row=np.arange(len(rows))),
    )
    return result["result"].set_axis(rows.index)


def formula_outputs(spec: ModelSpec, frame: pd.DataFrame) -> tuple[Matrix, Matrix]:
    """The score and the risk of each row; NaN where there is none. With no `score`, the risk is the score."""
    inputs = _filled(spec, frame)
    score = evaluated(spec.score or str(spec.risk), inputs, "number")
    risk = evaluated(spec.risk or "NULL", inputs.assign(score=score), "number")
    return np.asarray(score, float), np.asarray(risk, float)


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


def _any(findings: Findings, rows: int) -> NDArray[np.bool_]:
    return np.asarray(np.any([np.zeros(rows, bool), *findings.values()], axis=0))


def _named(names: Sequence[str | None], positions: NDArray[np.intp]) -> pa.Array:
    return pa.array(names, TEXT).take(pa.array(positions, mask=positions < 0))


def _joined(findings: Findings, rows: int, separator: str) -> pa.Array:
    """Each row's findings as one text, or null. A text is built once for all rows that share it."""
    codes, texts = np.zeros(rows, np.intp), [""]
    for finding, applies in findings.items():
        after, before = pd.factorize(codes[applies])
        codes[applies] = len(texts) + after
        texts += [texts[code] + separator + finding if code else finding for code in before]
    return _named([text or None for text in texts], codes)
