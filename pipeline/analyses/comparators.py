"""Other scores of an outcome, on the same samples: further models of the study, and baselines fitted here."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from pipeline.analyses.base import Analysis, Results
from pipeline.analyses.samples import Rows, Samples
from pipeline.metrics.arrays import Numbers
from pipeline.metrics.fits import FITS, Columns, cross_validated
from pipeline.report.blocks import Grid, Section
from pipeline.report.wording import interval
from pipeline.scoring.load import load_compared
from pipeline.scoring.samples import predict_samples, read_by
from pipeline.study.base import Study
from pipeline.tables.computed import AssetResult
from pipeline.tables.predictions import sample_columns
from pipeline.tables.results import Figure, figure_table
from pipeline.tables.schema import NUMBER, TEXT, Column, Table

SCORES = "rivals"
MODEL = Column("model", TEXT, "`main`, `baseline_logistic`, `baseline_boosted` or `compare_<key>`")
TABLE = figure_table(
    "compared_models", "Other models against the main one, on the samples that both scored", MODEL
)
_BASELINES = {"baseline_logistic": "Local logistic baseline", "baseline_boosted": "Local boosted baseline"}
_METHOD = (
    "A ridge logistic regression and untuned boosted trees take every numeric input. They are cross-validated in five "
    "folds split by patient, and show what this hospital's data allows."
)


def titles(study: Study) -> dict[str, str]:
    """Of each model but the main one, by its key in the tables."""
    compared = {f"compare_{key}": model.name for key, model in study.model.compare.items()}
    return compared | (_BASELINES if study.analysis.local_models else {})


def analyses(study: Study) -> Iterator[Analysis]:
    if not (study.target and titles(study)):
        return
    scores = (Column(key, NUMBER, f"The score from: {title}") for key, title in titles(study).items())
    table = Table(
        SCORES, "The scores of the baselines and of further models", (*sample_columns(study), *scores)
    )
    methods = {"Baselines": _METHOD} if study.analysis.local_models else {}
    yield Analysis(
        SCORES,
        table.description,
        (table,),
        lambda samples: AssetResult({SCORES: table.filled(_scores(samples))}),
        methods=methods,
    )
    if not study.has_episodes:  # else they are judged per step and per episode
        yield Analysis.of(TABLE, _compute, sections=_section, needs=(SCORES,))


def _scores(samples: Samples) -> pd.DataFrame:
    study, frame, scores = samples.study, samples.frame, dict[str, Any]()
    for key, model in load_compared(study, samples.origin.progress).items():
        own = samples.with_inputs(read_by(study, model.spec))
        scores[f"compare_{key}"] = predict_samples(study, model, own)["score"]
    names = study.numbers if study.analysis.local_models else ()
    inputs = Columns([each.to_numpy(float, na_value=np.nan) for _, each in samples.inputs(names)])
    for name, fit in FITS.items() if study.analysis.local_models else ():
        found = cross_validated(fit, inputs, samples.truth, study.analysis.seed, samples.bootstrap.patient_of)
        scores[f"baseline_{name}"] = np.nan if found is None else found[:, 1]
    return frame.assign(**scores)


def _compute(everyone: Samples) -> Rows:
    for key in titles(everyone.study):
        theirs = everyone.tables[SCORES][key].to_numpy(float)
        both = ~np.isnan(theirs) & (everyone.is_scored | (not everyone.study.has_model))
        samples = everyone.where(both)
        found = [
            *_against(samples, theirs[both]),
            *(_risks(samples, theirs[both]) if is_risk(samples.study, key) else ()),
        ]
        yield from (row | {"model": key} for row in found)


def is_risk(study: Study, key: str) -> bool:
    """Whether a model's score is its risk."""
    spec = study.model.compare.get(key.removeprefix("compare_"))
    return spec is None or spec.score is None


def _risks(samples: Samples, theirs: Numbers) -> Rows:
    """Two models can rank alike, and differ only in how right their risks are."""
    yield samples.row("observed_expected", samples.observed_expected(theirs))


def _against(samples: Samples, theirs: Numbers) -> Rows:
    """`auroc_difference` is the other model's less the main one's."""
    metrics = ("auroc", "main_auroc", "auroc_difference") if samples.study.has_model else ("auroc",)
    if missing := samples.lacking():
        yield from (samples.row(metric, missing) for metric in metrics)
        return
    yield samples.row("auroc", samples.area(theirs)["auroc"])
    if samples.study.has_model:
        other, main = samples.ranking(theirs), samples.ranking(samples.score)
        yield samples.row("main_auroc", samples.area(samples.score)["auroc"])
        yield samples.row("auroc_difference", samples.estimated(other - main))


def _section(results: Results) -> Iterator[Section]:
    study, found = results.study, dict[str, dict[str, Figure]]()
    for row in results.rows(TABLE):
        found.setdefault(row["model"], {})[row["metric"]] = row["figure"]
    columns = {
        "auroc": "Its AUROC",
        "main_auroc": f"AUROC of {study.model.name}",
        "auroc_difference": "Difference",
        "observed_expected": "Observed over its predicted",
    }
    columns = {
        metric: title for metric, title in columns.items() if any(metric in own for own in found.values())
    }
    rows = [
        [
            titles(study)[key],
            results.count(own["auroc"].n),
            *(interval(own.get(each, Figure())) for each in columns),
        ]
        for key, own in found.items()
    ]
    note = "Each is judged on the samples that both scored. A difference above 0 favours the other model."
    header = ["Other model", "Samples with a known outcome", *columns.values()]
    yield Section(
        "Would another model do better?",
        [Grid("compared_models", "Other models", header, rows, note * study.has_model)],
    )
