"""The main model against others on the same samples: those that the study names, and baselines fitted here."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pipeline.analyses.base import Analysis, Figures, Results
from pipeline.analyses.samples import Rows, Samples, has_classes, has_scores
from pipeline.analyses.verdict import ROUGH_GUIDE
from pipeline.errors import CohortError
from pipeline.metrics.arrays import Numbers
from pipeline.metrics.fits import BOUNDED_METHOD, FITS, FOLDS, Columns, cross_validated
from pipeline.metrics.ranking import paired_delong
from pipeline.metrics.shares import share_of
from pipeline.report import phrases
from pipeline.report.blocks import Finding, ReportTable, Section
from pipeline.report.wording import (
    Form,
    as_threshold,
    decimal,
    estimate,
    interval,
    p_value,
    quoted,
    sentences,
    signed,
)
from pipeline.scoring.load import load_compared
from pipeline.scoring.model import Model, as_numbers
from pipeline.scoring.predict import predict_samples, read_by
from pipeline.study.base import Study
from pipeline.study.model import ModelSpec
from pipeline.tables.cohort import probability_name, sample_columns
from pipeline.tables.computed import AssetResult
from pipeline.tables.results import ALL, Figure, figure_table
from pipeline.tables.schema import NUMBER, TEXT, Column, Table

SCORES = "rivals"
MODEL = Column("model", TEXT, "The model's key")
COMPARED = figure_table(
    "compared_models", "Other models against the main one, on the samples that both scored", MODEL
)
LOCAL = figure_table(
    "local_models", "Cross-validated models fitted to local patients, against the main one", MODEL
)
TITLE, _LACKS = "Would another model do better?", "the table lacks"
_BASELINES = {"logistic": "Local logistic baseline", "boosted": "Local boosted baseline"}
_METHOD = (
    "A ridge logistic regression and untuned boosted trees are fitted to local patients. They are cross-validated in "
    "five folds split by patient, and show what this hospital's data allows. " + BOUNDED_METHOD
)
_BASELINE_NOTE = "The baselines were fitted here, and score only patients whom they have not seen."


def analyses(study: Study) -> Iterator[Analysis]:
    if not titles(study) or study.has_episodes:  # the analysis of alerts judges them per step and per episode
        return
    if not has_classes(study):
        yield stored_scores(study)
        yield Analysis.of(COMPARED, _of_stored_scores, sections=_section, needs=(SCORES,))
        return
    if study.model.compare:
        named = Analysis.of(COMPARED, _named_on_classes)
        yield named if study.analysis.local_models else replace(named, sections=_section)
    if study.analysis.local_models:
        yield Analysis.of(LOCAL, _baselines_on_classes, sections=_section, methods={"Baselines": _METHOD})


def stored_scores(study: Study) -> Analysis:
    """Each other model's score of a single outcome, as a table beside the predictions."""
    columns = [Column(key, NUMBER, f"The score from: {title}") for key, title in titles(study).items()]
    columns += (
        Column(f"risk_of_{key}", NUMBER, f"The risk from: {spec.name}")
        for key, spec in study.model.compare.items()
        if spec.score and spec.risk
    )
    table = Table(
        SCORES, "The scores of the baselines and of further models", (*sample_columns(study), *columns)
    )
    methods = {"Baselines": _METHOD} if study.analysis.local_models else {}
    return Analysis(SCORES, table.description, (table,), partial(_scores, table), methods=methods)


def titles(study: Study) -> dict[str, str]:
    """Of each model but the main one, by its column of `rivals`."""
    named = {f"compare_{key}": model.name for key, model in study.model.compare.items()}
    baselines = {f"baseline_{key}": title for key, title in _BASELINES.items()}
    return named | (baselines if study.analysis.local_models else {})


def is_risk(study: Study, key: str) -> bool:
    """Whether a model's score is its risk."""
    spec = spec_of(study, key)
    return spec is None or spec.score is None


def threshold_form(study: Study, key: str) -> Form:
    """How a threshold of the main model, or of another, is written."""
    return partial(as_threshold, is_risk=is_risk(study, key) if key in titles(study) else study.score_is_risk)


def stated_thresholds(study: Study, key: str) -> list[float]:
    """Those that the study gives the main model, or another. It alerts from the first."""
    if key in titles(study):
        return list(spec.thresholds) if (spec := spec_of(study, key)) else []
    return [at for at in dict.fromkeys([study.alert_threshold, *study.model.thresholds]) if at is not None]


def spec_of(study: Study, key: str) -> ModelSpec | None:
    """Of a model under `model.compare`; else None."""
    return study.model.compare[key.removeprefix("compare_")] if key.startswith("compare_") else None


def _absent(samples: Samples, spec: ModelSpec) -> list[str]:
    """The columns that a model needs, and that a user's table lacks."""
    if (table := samples.origin.table) is None:
        return []
    inputs = [*spec.inputs, *filter(spec.reads, samples.study.types)]
    return [
        name
        for name in dict.fromkeys(spec.join_on if spec.format == "scores" else inputs)
        if name not in table
    ]


def _predictions(samples: Samples, key: str, model: Model) -> pd.DataFrame:
    """A published score often comes with variants of its formula, which a table of its results need not allow."""
    absent = _absent(samples, model.spec)
    if absent and model.spec.format == "formula":
        return pd.DataFrame({"score": np.nan}, samples.frame.index)
    if absent:
        raise CohortError(
            f"model.compare.{key} needs {', '.join(absent)}, which the table lacks. "
            "Add or map the columns, or take that model out of the study."
        )
    # A formula for the risk reads its own `score`, which the main model's must not stand in for.
    frame = samples.with_inputs(read_by(samples.study, model.spec)).drop(columns="score", errors="ignore")
    return predict_samples(samples.study, model, frame, guards=samples.origin.table is None)


def _scores(table: Table, samples: Samples) -> AssetResult:
    """The baselines of an outcome take every numeric input."""
    study, scores = samples.study, dict[str, Any]()
    for key, model in load_compared(study, samples.origin.progress).items():
        predictions = _predictions(samples, key, model)
        scores[f"compare_{key}"] = predictions["score"]
        scores[f"risk_of_{key}"] = predictions.get(probability_name(samples.name), np.nan)
    if study.analysis.local_models:
        inputs = Columns(
            values.to_numpy(float, na_value=np.nan) for _, values in samples.inputs(study.numbers)
        )
        for key, fit in FITS.items():
            risks = cross_validated(
                fit, inputs, samples.truth, study.analysis.seed, samples.bootstrap.patient_of
            )
            scores[f"baseline_{key}"] = np.nan if risks is None else risks[:, 1]
    return AssetResult({SCORES: table.filled(samples.frame.assign(**scores))})


def stored(samples: Samples, key: str) -> Numbers:
    """One model's scores, for an analysis that needs `rivals`."""
    return samples.tables.select(SCORES, [key])[key].to_numpy(float)


def _of_stored_scores(everyone: Samples) -> Rows:
    study = everyone.study
    for key in titles(study):
        if (spec := spec_of(study, key)) and (absent := _absent(everyone, spec)):
            yield everyone.row("auroc", Figure(reason=f"{_LACKS} {', '.join(absent)}"), model=key)
            continue
        theirs = stored(everyone, key)
        both = ~np.isnan(theirs) & (everyone.is_scored | (not has_scores(study)))
        risks = theirs if is_risk(study, key) else None
        if spec and spec.score and spec.risk:
            risks = stored(everyone, key.replace("compare_", "risk_of_", 1))
        samples, risks = everyone.where(both), None if risks is None else risks[both]
        yield from samples.rows(_figures(samples, theirs[both], risks), model=key)


def named_scores(samples: Samples) -> dict[str, dict[str, "pd.Series[float]"]]:
    """By the key of each model under `model.compare`, its scores of each outcome. It needs `rivals`."""
    if has_classes(samples.study):
        return {key: _by_class(samples, key, model) for key, model in load_compared(samples.study).items()}
    keys, index = samples.study.model.compare, samples.frame.index
    return {key: {samples.name: pd.Series(stored(samples, f"compare_{key}"), index)} for key in keys}


def _by_class(samples: Samples, key: str, model: Model) -> dict[str, "pd.Series[float]"]:
    predictions = _predictions(samples, key, model)
    return {name: predictions[probability_name(name)].astype(float) for name in model.spec.classes}


def _named_on_classes(everyone: Samples) -> Rows:
    targets = everyone.targets
    for key, model in load_compared(everyone.study, everyone.origin.progress).items():
        theirs = pd.DataFrame(_by_class(targets, key, model))
        both = theirs.notna().all(axis="columns").to_numpy()
        yield share_of(both).row(ALL, "scored", model=key)
        if model.unmatched:
            unmatched = model.unmatched(everyone.frame)
            yield Figure(unmatched, n=unmatched, count=unmatched).row(ALL, "unmatched_rows", model=key)
        yield from _against(
            targets.where(both), {name: theirs[name].to_numpy()[both] for name in model.spec.classes}, key
        )


def _baselines_on_classes(everyone: Samples) -> Rows:
    """They take the main model's inputs. A diagnosis with fewer patients than there are folds is left out."""
    study, targets = everyone.study, everyone.targets
    names = [name for name in targets.target_names if targets.has(name).sum() >= FOLDS]
    learning = targets.where(targets.frame["diagnosis"].isin(names).to_numpy())
    wanted = list(study.model.inputs or study.measurements)
    frame = learning.with_inputs(wanted)
    if not (columns := [name for name in wanted if name in frame]):
        return
    inputs = as_numbers(frame, columns, study.texts)
    labels = frame["diagnosis"].map(names.index).to_numpy(int)
    inputs[~(np.abs(inputs) < np.finfo(np.float32).max)] = np.nan
    for key, fit in FITS.items():
        risks = cross_validated(fit, inputs, labels, study.analysis.seed, learning.bootstrap.patient_of)
        scores = {} if risks is None else dict(zip(names, risks.T, strict=True))
        yield from _against(learning, scores, key)
        for samples in (samples for samples in targets.outcomes() if samples.name not in scores):
            yield samples.row("auroc", replace(samples.counts, reason="too few patients to fit"), model=key)


def _against(both: Samples, risks: Mapping[str, Numbers], key: str) -> Rows:
    """Of a model that gives these probabilities of some classes."""
    for samples in (samples for samples in both.outcomes() if samples.name in risks):
        yield from samples.rows(_figures(samples, risks[samples.name], risks[samples.name]), model=key)


def _figures(samples: Samples, score: Numbers, risk: Numbers | None) -> dict[str, Figure]:
    """Of another model. `auroc_difference` is its AUROC less the main one's."""
    figures = {"auroc": samples.area(score)["auroc"]}
    if has_scores(samples.study):
        figures["main_auroc"] = samples.area(samples.score)["auroc"]
        figures |= _difference(samples, score)
    if risk is not None:  # two models can rank alike, and differ only in how right their risks are
        figures["observed_expected"] = samples.observed_expected(risk)
        figures["brier"] = samples.mean((samples.truth - risk) ** 2)
        figures |= samples.calibration_line(risk)
    return figures


def _difference(samples: Samples, theirs: Numbers) -> dict[str, Figure]:
    """DeLong's test knows no censoring, so it is for classes."""
    if samples.positive:
        return paired_delong(samples.truth, theirs, samples.score, samples.bootstrap.patient_of)
    gain = samples.lacking() or samples.estimated(samples.ranking(theirs) - samples.ranking(samples.score))
    return {"auroc_difference": gain}


def _section(results: Results) -> Iterator[Section]:
    study, models = results.study, dict[str, Figures]()
    for table, prefix in ((COMPARED, "compare_"), (LOCAL, "baseline_")):
        for (key,), figures in results.figures(table).items():
            title = titles(study)[prefix + key if has_classes(study) else key]
            models[f"{title} ({key})" if title in models else title] = figures
    reasons = {title: figures[results.outcomes[0], "auroc"].exact.reason for title, figures in models.items()}
    if models and all(str(reason).startswith(_LACKS) for reason in reasons.values()):
        text = sentences(*(f"For {quoted(title)}, {reason}." for title, reason in reasons.items()))
        yield Section(TITLE, [Finding("No other model could be compared.", text)])
    elif models and results.has_figures:
        conclusion = _conclusion(results, models) if has_scores(study) else _baselines_alone(results, models)
        yield Section(TITLE, [conclusion, _table(results, models)])


def _conclusion(results: Results, models: Mapping[str, Figures]) -> Finding:
    compared, better = [], {}
    for name in results.outcomes:
        gains = {title: figures[name, "auroc_difference"].exact for title, figures in models.items()}
        judged = [
            title for title, gain in gains.items() if gain.lower is not None and results.is_judged(gain)
        ]
        if judged:
            compared.append(name)
        if clear := [title for title in judged if (gains[title].lower or 0) > 0]:
            best = max(clear, key=lambda title: gains[title].estimate or 0)
            of = results.naming(" for ", [name])
            theirs, ours = (estimate(models[best][name, metric]) for metric in ("auroc", "main_auroc"))
            better[name] = f"{best}: an AUROC of {theirs}{of}, against this model's {ours}."
    if better:
        text = sentences(*better.values(), "The comparison does not show why.")
        return Finding(f"Another model does better{results.naming(' for ', list(better))}.", text, "unsure")
    if not compared:
        return ROUGH_GUIDE
    text = "A small gain could be unseen, and a model fitted to more patients might do better."
    return Finding(f"No other model does clearly better{results.naming(' for ', compared, 'or')}.", text)


def _baselines_alone(results: Results, models: Mapping[str, Figures]) -> Finding:
    """With no main model to set them against."""
    areas = {title: figures[results.outcomes[0], "auroc"] for title, figures in models.items()}
    if not (judged := [title for title, area in areas.items() if area.estimate and results.is_judged(area)]):
        return ROUGH_GUIDE
    best = max(judged, key=lambda title: areas[title].exact.estimate or 0)
    return Finding(f"{quoted(best)} does best: {phrases.pairs_right(areas[best])}.", "")


def _table(results: Results, models: Mapping[str, Figures]) -> ReportTable:
    study = results.study
    headings = {
        "auroc": "Its AUROC",
        "main_auroc": f"AUROC of {study.model.name}",
        "auroc_difference": "Difference",
        "delong_p": "p",
        "observed_expected": "Its cases observed over predicted",
        "calibration_slope": "Its calibration slope",
    }
    given = {metric for figures in models.values() for _, metric in figures}
    if not study.model.compare:  # a baseline's risks are right on average by design
        given -= {"observed_expected", "calibration_slope"}
    headings = {metric: heading for metric, heading in headings.items() if metric in given}

    def cell(metric: str, figure: Figure) -> str:
        if metric == "delong_p":
            return estimate(figure, p_value)
        return interval(figure, signed if metric == "auroc_difference" else decimal)

    rows = [
        [
            results.about(name, title),
            results.count((area.patients if results.counts_patients else None) or area.n),
            *(cell(metric, figures[name, metric]) for metric in headings),
        ]
        for name in results.outcomes
        for title, figures in models.items()
        if (area := figures.get((name, "auroc")))
    ]
    note = sentences(
        "A difference above 0 favours the other model." if "auroc_difference" in given else "",
        "p is from DeLong's paired test." if "delong_p" in given else "",
        _BASELINE_NOTE if study.analysis.local_models else "",
        *_coverage(results, models),
    )
    unit = "Patients" if results.counts_patients else results.unit.capitalize()
    whom = f"those of {results.denominator} that it scored, and whose {results.noun} is known"
    header = ["Other model", unit, *headings.values()]
    return ReportTable(
        COMPARED.name, "Other models, on the same patients", header, rows, note, denominator=whom
    )


def _coverage(results: Results, models: Mapping[str, Figures]) -> Iterator[str]:
    for title, figures in models.items():
        if both := figures.get((ALL, "scored")):
            yield f"{title} scored {results.count(both.count)} patients, and not {results.count(both.rest)} others."
        if unmatched := figures.get((ALL, "unmatched_rows")):
            yield f"{results.count(unmatched.count)} rows of its file match no patient."
