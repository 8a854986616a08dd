"""The main model against others on the same samples: those that the study names, and baselines fitted here."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pipeline.analyses.base import Analysis, Figures, Results
from pipeline.analyses.samples import Rows, Samples, has_scores
from pipeline.analyses.task import task_of
from pipeline.analyses.verdict import ROUGH_GUIDE
from pipeline.errors import CohortError
from pipeline.metrics.arrays import Numbers
from pipeline.metrics.fits import BOUNDED_METHOD, FITS, FOLDS, Columns, cross_validated
from pipeline.metrics.ranking import paired_delong
from pipeline.metrics.shares import share_of
from pipeline.report import phrases
from pipeline.report.blocks import Finding, ReportTable, Section
from pipeline.report.wording import as_threshold, estimate, interval, p_value, quoted, sentences, signed
from pipeline.scoring.load import load_compared
from pipeline.scoring.model import Model, as_numbers
from pipeline.scoring.predict import predict_samples, read_by
from pipeline.study.base import Study
from pipeline.study.model import ModelSpec
from pipeline.tables.cohort import probability_name, sample_columns
from pipeline.tables.computed import AssetResult
from pipeline.tables.results import ALL, Figure, figure_table
from pipeline.tables.schema import NUMBER, TEXT, Column, Table

MAIN, SCORES = "main", "rivals"
MODEL = Column("model", TEXT, "The model's key")
COMPARED = figure_table(
    "compared_models", "Other models against the main one, on the samples that both scored", MODEL
)
LOCAL = figure_table(
    "local_models", "Cross-validated models fitted to local patients, against the main one", MODEL
)
_TITLE, _LACKS = "Would another model do better?", "the table lacks"
_BASELINES = {"logistic": "Local logistic baseline", "boosted": "Local boosted baseline"}
_METHOD = (
    "A ridge logistic regression and untuned boosted trees are fitted to local patients. They are cross-validated in "
    "five folds split by patient, and show what this hospital's data allows. " + BOUNDED_METHOD
)
_HEADINGS = {
    "auroc": "Its AUROC",
    "main_auroc": "AUROC of {}",
    "auroc_difference": "Difference",
    "delong_p": "p",
    "observed_expected": "Its cases observed over predicted",
    "calibration_slope": "Its calibration slope",
}
_NOTES = {
    "auroc_difference": "A difference above 0 favours the other model.",
    "delong_p": "p is from DeLong's paired test.",
}


class Entrant(NamedTuple):
    """A model in a comparison. A baseline has no `spec`."""

    title: str
    spec: ModelSpec | None = None
    thresholds: tuple[float, ...] = ()
    """Those that the study gives it. It alerts from the first."""

    @property
    def is_risk(self) -> bool:
        """Whether its score is its risk."""
        return self.spec is None or self.spec.score is None

    def written(self, threshold: float | None) -> str:
        return as_threshold(threshold, self.is_risk)


def others(study: Study) -> dict[str, Entrant]:
    """Each model but the main one, by its column of `rivals`."""
    named = {
        f"compare_{key}": Entrant(spec.name, spec, spec.thresholds)
        for key, spec in study.model.compare.items()
    }
    baselines = {f"baseline_{key}": Entrant(title) for key, title in _BASELINES.items()}
    return named | (baselines if study.analysis.local_models else {})


def entrants(study: Study) -> dict[str, Entrant]:
    """The main model, even if the study names none, and the others."""
    stated = dict.fromkeys(at for at in (study.alert_threshold, *study.model.thresholds) if at is not None)
    return {MAIN: Entrant(study.model.name, study.model, tuple(stated))} | others(study)


def stored_scores(study: Study) -> Iterator[Analysis]:
    """Where models are judged at thresholds their scores are kept: several analyses read them, and they are many."""
    columns = [Column(key, NUMBER, f"The score from: {model.title}") for key, model in others(study).items()]
    for key, spec in study.model.compare.items():
        if spec.score and spec.risk:
            columns.append(Column(f"risk_of_{key}", NUMBER, f"The risk from: {spec.name}"))
    table = Table(SCORES, "The scores of the other models", (*sample_columns(study), *columns))
    if columns and not task_of(study).makes_calls:
        methods = {"Baselines": _METHOD} if study.analysis.local_models else {}
        yield Analysis.writing([table], partial(_scores, table), methods=methods)


def analyses(study: Study) -> Iterator[Analysis]:
    if any(stored_scores(study)):
        if not study.has_episodes:  # else the analysis of alerts judges them
            yield Analysis.of(COMPARED, _of_stored_scores, sections=_section, needs=(SCORES,))
        return
    if study.model.compare:
        named = Analysis.of(COMPARED, _named_on_classes)
        yield named if study.analysis.local_models else replace(named, sections=_section)
    if study.analysis.local_models:
        yield Analysis.of(LOCAL, _baselines_on_classes, sections=_section, methods={"Baselines": _METHOD})


def _absent(samples: Samples, spec: ModelSpec) -> list[str]:
    """The columns that a model needs, and that a user's table lacks."""
    if (table := samples.origin.table) is None:
        return []
    inputs = [*spec.inputs, *filter(spec.reads, samples.study.types)]
    needed = dict.fromkeys(spec.join_on if spec.format == "scores" else inputs)
    return [name for name in needed if name not in table]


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


def named_scores(samples: Samples) -> dict[str, pd.DataFrame]:
    """By the key of each model under `model.compare`, a column of scores for each outcome."""
    if SCORES not in samples.tables:
        return {key: _by_class(samples, key, model) for key, model in load_compared(samples.study).items()}
    keys, index = samples.study.model.compare, samples.frame.index
    return {key: pd.DataFrame({samples.name: stored(samples, f"compare_{key}")}, index) for key in keys}


def _by_class(samples: Samples, key: str, model: Model) -> pd.DataFrame:
    predictions = _predictions(samples, key, model)
    return pd.DataFrame({name: predictions[probability_name(name)] for name in model.spec.classes})


def _of_stored_scores(everyone: Samples) -> Rows:
    for key, model in others(everyone.study).items():
        if model.spec and (absent := _absent(everyone, model.spec)):
            yield everyone.row("auroc", Figure(reason=f"{_LACKS} {', '.join(absent)}"), model=key)
            continue
        score = stored(everyone, key)
        column = key if model.is_risk else key.replace("compare_", "risk_of_", 1)
        both = ~np.isnan(score) & (everyone.is_scored | (not has_scores(everyone.study)))
        risk = stored(everyone, column)[both] if column in everyone.tables.columns(SCORES) else None
        yield from _against(everyone.where(both), key, score[both], risk)


def _named_on_classes(everyone: Samples) -> Rows:
    for key, model in load_compared(everyone.study, everyone.origin.progress).items():
        theirs = _by_class(everyone.targets, key, model)
        both = theirs.notna().all(axis="columns").to_numpy()
        yield share_of(both).row(ALL, "scored", model=key)
        if model.unmatched:
            unmatched = model.unmatched(everyone.frame)
            yield Figure(unmatched, n=unmatched, count=unmatched).row(ALL, "unmatched_rows", model=key)
        for samples in everyone.targets.where(both).outcomes():
            if samples.name in theirs:
                risk = theirs[samples.name].to_numpy(float)[both]
                yield from _against(samples, key, risk, risk)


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
        for whole, samples in zip(targets.outcomes(), learning.outcomes(), strict=True):
            if risks is not None and samples.name in names:
                risk = risks[:, names.index(samples.name)]
                yield from _against(samples, key, risk, risk)
            else:
                yield samples.row("auroc", replace(whole.counts, reason="too few patients to fit"), model=key)


def _against(samples: Samples, key: str, score: Numbers, risk: Numbers | None) -> Rows:
    """Another model's figures for one outcome. `auroc_difference` is its AUROC less the main one's."""
    figures = {"auroc": samples.area(score)["auroc"]}
    if has_scores(samples.study):
        figures["main_auroc"] = samples.area(samples.score)["auroc"]
        if samples.task.censored is None:  # DeLong's test knows no censoring
            figures |= paired_delong(samples.truth, score, samples.score, samples.bootstrap.patient_of)
        else:
            gain = samples.lacking() or samples.estimated(
                samples.ranking(score) - samples.ranking(samples.score)
            )
            figures["auroc_difference"] = gain
    if risk is not None:  # two models can rank alike, and differ only in how right their risks are
        figures["observed_expected"] = samples.observed_expected(risk)
        figures["brier"] = samples.mean((samples.truth - risk) ** 2)
        figures |= samples.calibration_line(risk)
    return samples.rows(figures, model=key)


def _section(results: Results) -> Iterator[Section]:
    study, known, models = results.study, others(results.study), dict[str, Figures]()
    for table, prefix in ((COMPARED, "compare_"), (LOCAL, "baseline_")):
        for (key,), figures in results.figures(table).items():
            title = (known.get(prefix + key) or known[key]).title
            models[f"{title} ({key})" if title in models else title] = figures
    reasons = {title: figures[results.outcomes[0], "auroc"].exact.reason for title, figures in models.items()}
    if models and all(str(reason).startswith(_LACKS) for reason in reasons.values()):
        text = sentences(*(f"For {quoted(title)}, {reason}." for title, reason in reasons.items()))
        yield Section(_TITLE, [Finding("No other model could be compared.", text)])
    elif models and results.has_figures:
        conclusion = _conclusion(results, models) if has_scores(study) else _baselines_alone(results, models)
        yield Section(_TITLE, [conclusion, _table(results, models)])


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
    study, given = results.study, {metric for figures in models.values() for _, metric in figures}
    if not study.model.compare:  # a baseline's risks are right on average by design
        given -= {"observed_expected", "calibration_slope"}
    metrics = [metric for metric in _HEADINGS if metric in given]
    cells = {"delong_p": partial(estimate, form=p_value), "auroc_difference": partial(interval, form=signed)}
    rows = []
    for name, (title, figures) in product(results.outcomes, models.items()):
        if area := figures.get((name, "auroc")):
            size = results.count((area.patients if results.counts_patients else None) or area.n)
            values = (cells.get(metric, interval)(figures[name, metric]) for metric in metrics)
            rows.append([results.about(name, title), size, *values])
    notes = [note for metric, note in _NOTES.items() if metric in given]
    if study.analysis.local_models:
        notes.append("The baselines were fitted here, and score only patients whom they have not seen.")
    for title, figures in models.items():
        if both := figures.get((ALL, "scored")):
            scored, rest = map(results.count, (both.count, both.rest))
            notes.append(f"{title} scored {scored} patients, and not {rest} others.")
        if unmatched := figures.get((ALL, "unmatched_rows")):
            notes.append(f"{results.count(unmatched.count)} rows of its file match no patient.")
    unit = "Patients" if results.counts_patients else results.unit.capitalize()
    denominator = f"those of {results.denominator} that it scored, and whose {results.task.noun} is known"
    header = ["Other model", unit, *(_HEADINGS[metric].format(study.model.name) for metric in metrics)]
    title = "Other models, on the same patients"
    return ReportTable(COMPARED.name, title, header, rows, sentences(*notes), denominator=denominator)
