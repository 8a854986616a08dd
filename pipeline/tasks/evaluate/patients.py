"""A table as the frame that the analyses take."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from pipeline.errors import CohortError
from pipeline.scoring.joined import read_probabilities
from pipeline.scoring.model import Model, numbers
from pipeline.scoring.predict import guarded_columns, impossible, predict, predict_samples
from pipeline.scoring.table import PatientTable, diagnoses, groups, with_ratios
from pipeline.study.base import Study
from pipeline.tables.cohort import probability_name
from pipeline.tasks.evaluate.outcomes import endings
from pipeline.tasks.evaluate.request import Request

_IDS = ("patient_id", "encounter_id")


def patients(study: Study, table: PatientTable, request: Request, model: Model | None) -> pd.DataFrame:
    """Every row of the table. With no `model`, the probabilities are the table's."""
    numeric = [name for name, column in study.columns.items() if column.type == "number"]
    numeric += [
        *["age"] * bool(study.analytes or study.model.inputs),
        *study.analytes,
        *(name for name, type in study.types.items() if study.target and type in ("number", "count")),
        *study.definition.ratios,
        *filter(None, [study.monitoring.score]),
    ]
    keys = [*_IDS, *(name for each in (study.model, *study.model.compare.values()) for name in each.join_on)]
    grouping = [*study.analysis.subgroups, *study.monitoring.factors, *request.factors]
    probabilities = [probability_name(name) for name in study.model.classes]
    texts = table.text_inputs()
    table.require_read(
        [*numeric, *study.types, *texts.columns, *keys, *grouping, *probabilities, *request.columns]
    )

    frame = with_ratios(table.numbers(dict.fromkeys(numeric)), study).join(texts)
    frame = frame.join(table.texts(name for name in dict.fromkeys(keys) if name not in frame))
    if study.target:
        frame = frame.join(
            table.others({name: type for name, type in study.types.items() if name not in texts})
        )
        frame = frame.join(_with_outcome(study, table, request, model, frame)) if request.label else frame
    elif request.label:
        frame["diagnosis"] = diagnoses(table, study, request.label)
        if model:
            table.require(model.spec.needs)
            _require_usual_units(study, model, frame)
            frame = frame.join(predict(study, model, frame, guards=False))
        else:
            frame[probabilities] = study.model.recalibrated(
                read_probabilities(table.sheet, study.model.classes, table.headers)
            )
    if request.date:
        frame["at"] = table.sheet.instants(table.header(request.date), study.mapping.time_zone)
    if request.by and request.by not in frame:
        frame[request.by] = groups(table, request.by)
    for name in (*grouping, "sex", "age"):  # Table 1 has those two
        if name not in frame and table.has(name):
            frame[name] = _levels_or_quantity(study, table, name)
    return frame


def without_copies(study: Study, frame: pd.DataFrame) -> pd.DataFrame:
    """A patient's row that is there twice says nothing new, unless a patient can have an outcome twice."""
    if "patient_id" not in frame or not frame["patient_id"].dropna().duplicated().any():
        return frame
    return frame if study.target else frame[~(frame.duplicated() & frame["patient_id"].notna())]


def _require_usual_units(study: Study, model: Model, frame: pd.DataFrame) -> None:
    """Single odd values are scored as they are. Many of them mean that a column is in another unit."""
    settings = study.mapping.labs
    for name in (name for name in guarded_columns(study, model.spec) if name in frame):
        values = numbers(frame, name)
        found, known = dict(impossible(study, name, values)), int((~np.isnan(values)).sum())
        limit = settings.max_unconvertible_share
        limit = limit if known >= settings.min_results_to_judge else max(0.5, limit)
        if sum(each.sum() for each in found.values()) > limit * known:
            raise CohortError(
                f"In over {limit:.0%} of the rows, {max(found, key=lambda reason: found[reason].sum())}. If the column "
                f"is in another unit, say so as in --unit {name}=UNIT; else correct the table. "
                "mapping.labs.max_unconvertible_share sets the limit."
            )


def _with_outcome(
    study: Study, table: PatientTable, request: Request, model: Model | None, frame: pd.DataFrame
) -> pd.DataFrame:
    found, risk = endings(table, request), probability_name(study.outcome.name)
    if "patient_id" in frame and frame["patient_id"].isna().any():
        table.sheet.refuse(
            table.header("patient_id"), frame["patient_id"].isna(), "empty. Give every row its patient"
        )
    if model:
        table.require([*study.model_inputs, *model.spec.needs])
        _require_usual_units(study, model, frame)
        return found.join(predict_samples(study, model, frame, guards=False))
    found[risk] = (
        study.model.recalibrated(read_probabilities(table.sheet, (study.outcome.name,), table.headers))[:, 0]
        if study.gives_risk
        else np.nan
    )
    score = table.sheet.numbers(table.header(request.points)) if request.points else found[risk]
    return found.assign(score=score.where(found[risk].notna() | (not study.gives_risk)))


def _levels_or_quantity(study: Study, table: PatientTable, name: str) -> "pd.Series[Any]":
    """Whole numbers are names, such as a ward's, unless they are ages or the study cuts them into bands."""
    if name in study.analysis.bands:
        return table.sheet.numbers(table.header(name))
    with suppress(CohortError):
        values = table.sheet.numbers(table.header(name))
        if name.casefold() == "age" or np.any(values % 1 > 0):
            return values
    return groups(table, name)
