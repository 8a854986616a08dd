"""Who the patients are, and what changes when others are counted."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from pipeline.analyses.classes.calls import confident_calls, overall_calls
from pipeline.analyses.classes.metrics import coverage
from pipeline.analyses.classes.tables import (
    FLAGGED_DIFFERENTIALS,
    IN_DISTRIBUTION,
    WITH_DIFFERENTIALS,
    WITH_MISSING,
)
from pipeline.analyses.samples import Rows, Samples, rows
from pipeline.metrics.ranking import auroc
from pipeline.metrics.shares import quartiles
from pipeline.scoring.predict import predict
from pipeline.tables.results import Figure

_IQR_IN_SDS = 1.349


def characteristics(samples: Samples) -> Rows:
    published = samples.study.analysis.published_beside(samples.study.model)
    for column in (name for name in samples.study.measurements if name in samples.frame):
        values, theirs = samples.numbers(column), published.quartiles.get(column, {}) if published else {}
        for name in samples.diagnoses:
            figures = quartiles(values[samples.has(name)])
            if name in theirs and theirs[name][0] < theirs[name][2]:
                figures["shift"] = _shift(figures["median"], *theirs[name])
            yield from rows(name, figures, input=column)


def _shift(median: Figure, lower: float, middle: float, upper: float) -> Figure:
    """From the published median, in standard deviations as the published IQR implies them."""
    values = (median.estimate, median.lower, median.upper)
    estimate, low, high = (
        None if each is None else (each - middle) * _IQR_IN_SDS / (upper - lower) for each in values
    )
    return replace(median, estimate=estimate, lower=low, upper=high)


def sensitivity_analyses(samples: Samples) -> Rows:
    for population, everyone in _populations(samples):
        own = everyone.scored
        found = [
            auroc(truth, score, own.bootstrap).row(name, "auroc") for name, truth, score in own.by_class()
        ]
        found += confident_calls(own, np.ones(len(own.frame), bool), samples.study.model)
        found += (*overall_calls(own), *coverage(everyone))
        yield from (row | {"population": population} for row in found)


def _populations(samples: Samples) -> Iterator[tuple[str, Samples]]:
    settings, frame = samples.study.analysis, samples.frame
    if settings.missing_analytes and "inputs" in samples.tables and samples.origin.model:
        reached = samples.with_the_excluded()
        required = [name for name, analyte in samples.study.analytes.items() if analyte.required]
        near = reached[
            reached[required].isna().sum(axis="columns").le(settings.missing_analytes)
            & ~reached["patient_id"].isin(frame["patient_id"])
        ]
        near = near.join(predict(samples.study, samples.origin.model, near))
        wider = replace(samples, frame=pd.concat([frame, near], ignore_index=True))
        yield WITH_MISSING, wider.where(wider.is_target)
    if "is_out_of_distribution" in frame and samples.study.model.training_range:
        yield IN_DISTRIBUTION, samples.targets.where(~(samples.targets.numbers("is_out_of_distribution") > 0))
    if samples.is_target.all():
        return
    if settings.with_differentials:
        yield WITH_DIFFERENTIALS, samples
    for flag in dict.fromkeys(settings.differentials_with):
        if flag in frame:
            yield FLAGGED_DIFFERENTIALS + flag, samples.where(samples.is_target | (samples.numbers(flag) > 0))
