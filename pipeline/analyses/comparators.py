"""Other scores of an outcome, on the same samples: further models of the study, and baselines fitted here."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from pipeline.analyses.base import Analysis, Results
from pipeline.analyses.samples import Rows, Samples
from pipeline.metrics.arrays import Numbers
from pipeline.metrics.fits import BOUNDED_METHOD, FITS, Columns, cross_validated
from pipeline.report.blocks import Finding, Grid, Section
from pipeline.report.wording import decimal, interval, percent, quoted
from pipeline.scoring.load import load_compared
from pipeline.scoring.predict import predict_samples, read_by
from pipeline.study.base import Study
from pipeline.tables.cohort import sample_columns
from pipeline.tables.computed import AssetResult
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
    "folds split by patient, and show what this hospital's data allows. " + BOUNDED_METHOD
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
    inputs = Columns(each.to_numpy(float, na_value=np.nan) for _, each in samples.inputs(names))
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
        "observed_expected": "Its outcomes observed over predicted",
    }
    columns = {
        metric: title for metric, title in columns.items() if any(metric in own for own in found.values())
    }
    rows = [
        [
            titles(study)[key],
            results.count((own["auroc"].patients if results.counts_patients else None) or own["auroc"].n),
            *(interval(own.get(each, Figure())) for each in columns),
        ]
        for key, own in found.items()
    ]
    note = "A difference above 0 favours the other model. " * study.has_model + "Brackets hold 95% intervals."
    header = [
        "Other model",
        "Patients" if results.counts_patients else results.unit.capitalize(),
        *columns.values(),
    ]
    whom = f"the {results.unit} with a known outcome that {'both models' if study.has_model else 'it'} scored"
    grid = Grid("compared_models", "Other models", header, rows, note, whom=whom)
    conclusions = (_conclusion(results, titles(study)[key], own) for key, own in found.items())
    yield Section("Would another model do better?", [*conclusions, grid])


def _conclusion(results: Results, title: str, own: Mapping[str, Figure]) -> Finding:
    area, gap, ratio = (
        own.get(each, Figure()) for each in ("auroc", "auroc_difference", "observed_expected")
    )
    title = quoted(title)
    if area.estimate is None:
        return Finding(f"{title} cannot be judged.", f"The reason: {area.reason}.", "unsure")
    main = own.get("main_auroc", Figure()).estimate
    against = f", against {decimal(main)} for {results.study.model.name}" * (main is not None)
    text = f"Its AUROC is {decimal(area.estimate)}{against}."
    if not results.is_judged(area):
        return Finding(f"Too few patients to judge {title}.", text, "unsure")
    gap, ratio = gap.exact, ratio.exact
    if ratio.lower is not None and ratio.upper is not None and not ratio.lower <= 1 <= ratio.upper:
        text += f" Its risks are too {'low' if ratio.lower > 1 else 'high'} on average."
    if gap.lower is None or gap.upper is None:
        return Finding(
            f"{title} puts {percent(area.estimate)} of pairs of patients in the right order.", text
        )
    how = (
        "better"
        if gap.lower > 0
        else "worse"
        if gap.upper < 0
        else "neither clearly better nor clearly worse"
    )
    return Finding(f"{title} ranks patients {how}.", text)
