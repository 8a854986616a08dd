"""A table as the frame that the analyses take."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from pipeline.errors import CohortError
from pipeline.scoring.joined import read_probabilities
from pipeline.scoring.model import NO, YES, Model, numbers
from pipeline.scoring.predict import guarded_columns, impossible, predict_samples
from pipeline.scoring.table import PatientTable, diagnoses, groups, label_key, label_keys
from pipeline.study.base import Study
from pipeline.study.task import probability_name
from pipeline.tasks.evaluate.request import Request

_IDS = ("patient_id", "encounter_id")


def patients(study: Study, table: PatientTable, request: Request, model: Model | None) -> pd.DataFrame:
    """Every row of the table. With no `model`, the probabilities are the table's."""
    taken = {name for spec in study.model.by_key.values() for name in spec.inputs}
    inputs = [*study.types, *study.numbers, *study.analytes, *(name for name in study.texts if name in taken)]
    inputs += filter(None, [study.monitoring.score])
    keys = [*_IDS, *(name for spec in study.model.by_key.values() for name in spec.join_on)]
    grouping = [*study.analysis.subgroups, *study.monitoring.factors, *request.factors]
    probabilities = [probability_name(name) for name in study.model.classes]
    table.require_read([*inputs, *keys, *grouping, *probabilities, *request.columns])
    frame = table.columns([*inputs, *keys])
    if request.label:
        frame = frame.join(_labels(study, table, request, frame))
        frame = frame.join(
            _predicted(study, table, model, frame) if model else _given_scores(study, table, request)
        )
    if request.date:
        frame["at"] = table.sheet.instants(table.header(request.date), study.mapping.time_zone)
    if request.by and request.by not in frame:
        frame[request.by] = groups(table, request.by)
    for name in (*grouping, "sex", "age"):  # Table 1 has those two
        if name not in frame and table.has(name):
            frame[name] = _levels_or_quantity(study, table, name)
    return frame


def _require_usual_units(study: Study, model: Model, frame: pd.DataFrame) -> None:
    """Single odd values are scored as they are. Many of them mean that a column is in another unit."""
    settings = study.mapping.labs
    for name in (name for name in guarded_columns(study, model.spec) if name in frame):
        values = numbers(frame, name)
        faults, known = dict(impossible(study, name, values)), int((~np.isnan(values)).sum())
        limit = settings.max_unconvertible_share
        limit = limit if known >= settings.min_results_to_judge else max(0.5, limit)
        if sum(rows.sum() for rows in faults.values()) > limit * known:
            commonest = max(faults, key=lambda reason: faults[reason].sum())
            raise CohortError(
                f"In over {limit:.0%} of the rows, {commonest}. If the column "
                f"is in another unit, say so as in --unit {name}=UNIT; else correct the table. "
                "mapping.labs.max_unconvertible_share sets the limit."
            )


def _labels(study: Study, table: PatientTable, request: Request, frame: pd.DataFrame) -> pd.DataFrame:
    if study.task.truth == "diagnosis":
        return diagnoses(table, study, str(request.label)).to_frame("diagnosis")
    if "patient_id" in frame:
        table.sheet.refuse(
            table.header("patient_id"), frame["patient_id"].isna(), "empty. Give every row its patient"
        )
    return _endings(table, request)


def _predicted(study: Study, table: PatientTable, model: Model, frame: pd.DataFrame) -> pd.DataFrame:
    table.require([*study.model_inputs, *model.spec.needs])
    _require_usual_units(study, model, frame)
    return predict_samples(study, model, frame, guards=False)


def _given_scores(study: Study, table: PatientTable, request: Request) -> pd.DataFrame:
    """The table's probabilities, and each outcome's score: the points, or else the risk."""
    task, sheet = study.task, table.sheet
    scores = pd.DataFrame(np.nan, sheet.frame.index, [outcome.risk for outcome in task.outcomes])
    if study.gives_risk:
        scores[:] = study.model.recalibrated(read_probabilities(sheet, tuple(task.names), table.headers))
    for outcome in task.outcomes:
        score = sheet.numbers(table.header(request.points)) if request.points else scores[outcome.risk]
        scores[outcome.score] = score.where(scores[outcome.risk].notna() | (not study.gives_risk))
    return scores


def _endings(table: PatientTable, request: Request) -> pd.DataFrame:
    """`ended_by` and `days`, which are in the table's own unit. Both are null where the table does not say."""
    column, sheet = str(request.label), table.sheet
    status = label_keys(table, column)
    kinds = dict.fromkeys((*NO, "censored"), "censored" if request.time else "horizon")
    competing = dict.fromkeys(map(label_key, request.competing), "competing")
    if unseen := [key for key in competing if key in kinds or not (status == key).any()]:
        raise CohortError(
            f"--competing names {unseen[0]}, which no row of `{column}` has as an event. Remove it."
        )
    kinds |= competing
    kinds |= dict.fromkeys(
        (*(key for key in YES if key not in kinds), label_key(table.study.outcome.name)), "event"
    )
    sheet.refuse(
        table.header(column),
        status.notna() & ~status.isin(list(kinds)),
        "neither 1, for the outcome, nor 0. Name a competing event with --competing VALUE, or say what the value "
        "means with --means VALUE=1",
    )
    ended_by = status.map(kinds).astype("str")
    if not request.time:
        return pd.DataFrame({"ended_by": ended_by, "days": 0.0})
    time, horizon = sheet.numbers(table.header(request.time)), float(request.horizon or 0)
    sheet.refuse(
        table.header(request.time), time < 0, "negative, which no time of follow-up can be. Correct it"
    )
    is_followed = (time > horizon) | ((time == horizon) & (ended_by == "censored"))
    ended_by = ended_by.mask(is_followed & ended_by.notna(), "horizon").where(time.notna())
    return pd.DataFrame({"ended_by": ended_by, "days": time.clip(upper=horizon)})


def _levels_or_quantity(study: Study, table: PatientTable, name: str) -> "pd.Series[Any]":
    """Whole numbers are names, such as a ward's, unless they are ages or the study cuts them into bands."""
    if name in study.analysis.bands:
        return table.sheet.numbers(table.header(name))
    with suppress(CohortError):
        values = table.sheet.numbers(table.header(name))
        if name.casefold() == "age" or np.any(values % 1 > 0):
            return values
    return groups(table, name)
