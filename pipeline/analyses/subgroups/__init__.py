"""The main figures within each value, or band, of the study's columns, and how each group differs from the rest."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from pipeline.analyses.alerts.results import MAIN, MODEL_METRICS
from pipeline.analyses.base import Analysis
from pipeline.analyses.classes.calls import overall
from pipeline.analyses.performance import figures
from pipeline.analyses.samples import MISSING, Rows, Samples, texts
from pipeline.analyses.subgroups.report import COMPARED, TABLE, digest, section
from pipeline.metrics.arrays import Flags
from pipeline.metrics.intervals import difference
from pipeline.study.base import Study
from pipeline.tables.results import Figure

MAX_LEVELS = 30
_OTHER = "(other)"
_RESAMPLES_OF_THE_REST = 200
"""Only a standard error is taken from them, and each level has a rest of its own."""
_METHOD = (
    "Each group is set against everyone else. The interval of a difference is made of the two groups' own "
    "intervals (Newcombe's method), which takes them to have different patients."
)
Figures = dict[tuple[str, str], Figure]


def analyses(study: Study) -> Iterator[Analysis]:
    if study.analysis.groupings:
        more = {
            "digests": {TABLE.name: partial(digest, study)},
            "methods": {"Subgroups": _METHOD},
            "needs": (MODEL_METRICS.name,),
        }
        yield Analysis.of(TABLE, _compute, sections=section, **more)


def _compute(everyone: Samples) -> Rows:
    samples, settings = everyone.targets, everyone.study.analysis
    fewer = settings.model_copy(update={"resamples": min(settings.resamples, _RESAMPLES_OF_THE_REST)})
    quicker = replace(samples, study=samples.study.model_copy(update={"analysis": fewer}))
    for column in (each for each in settings.groupings if each in samples.frame):
        values = samples.frame[column]
        is_measured = values.dtype.kind in "fiu" and (values.nunique() > 10 or column in settings.bands)
        is_banded = is_measured and column != everyone.origin.by
        levels = _bands(values, settings.bands.get(column)) if is_banded else _commonest(texts(values))
        found = {
            each: _figures(samples.where(levels == each))
            for each in levels.remove_unused_categories().categories
        }
        for level, own in found.items():
            others = [each for name, each in found.items() if name != level]
            rest = _figures(quicker.where(levels != level)) if len(others) > 1 else next(iter(others), {})
            is_private = (
                not is_banded and level not in (MISSING, _OTHER) and samples.study.names_people(column)
            )
            for (name, metric), figure in (own | _against(own, rest)).items():
                yield figure.row(name, metric, column=column, level=level, names_people=is_private)


def _against(own: Figures, rest: Figures) -> Figures:
    found: Figures = {}
    for name, metric in (key for key in rest if key[1] in COMPARED and key in own):
        found[name, f"{metric}_of_the_rest"] = rest[name, metric]
        found[name, f"{metric}_difference"] = difference(own[name, metric], rest[name, metric])
    return found


def _figures(group: Samples) -> Figures:
    found: Figures = {}
    for samples in group.outcomes():
        own = dict(figures(samples))
        if (called := _called(samples)) is not None:
            own["sensitivity"], own["ppv"] = (
                samples.share(called, samples.truth),
                samples.share(samples.truth, called),
            )
            own["alert_rate"] = samples.counted(called)
        found |= {(samples.name, metric): figure for metric, figure in own.items()}
    return found


def _called(samples: Samples) -> Flags | None:
    """By the overall call, or at the threshold from which the model alerts."""
    study = samples.study
    if samples.positive:
        return np.asarray(overall(samples) == study.model.classes.index(samples.positive))
    threshold = study.alert_threshold
    if threshold is None and study.has_model and MODEL_METRICS.name in samples.tables:
        chosen = samples.tables[MODEL_METRICS.name].query(f"model == '{MAIN}' and metric == 'threshold'")
        threshold = next(iter(chosen["estimate"].dropna()), None)
    return None if threshold is None else samples.score >= threshold


def _commonest(names: "pd.Series[str]") -> "pd.Categorical[str]":
    kept = names.value_counts().index[:MAX_LEVELS]
    return pd.Categorical(names.where(names.isin(kept), _OTHER))


def _bands(values: "pd.Series[Any]", cuts: Sequence[float] | None) -> "pd.Categorical[str]":
    """The median is rounded, so as not to be one patient's value."""
    cuts = sorted(set(cuts or [float(f"{values.median():.2g}")]))
    middle = (f"{low:g} to under {high:g}" for low, high in pairwise(cuts))
    names = [f"under {cuts[0]:g}", *middle, f"{cuts[-1]:g} or more", MISSING]
    numbers = values.to_numpy(dtype=float, na_value=np.nan)
    codes = np.where(np.isnan(numbers), len(names) - 1, np.searchsorted(cuts, numbers, "right"))
    return pd.Categorical.from_codes(codes, pd.Index(names))
