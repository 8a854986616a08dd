"""The main model against others on the same samples: those that the study names, and baselines fitted here."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pipeline.analyses.base import Analysis, Figures, Results
from pipeline.analyses.samples import Rows, Samples
from pipeline.analyses.verdict import ROUGH_GUIDE
from pipeline.errors import CohortError
from pipeline.metrics.arrays import Numbers
from pipeline.metrics.fits import BOUNDED_METHOD, FITS, FOLDS, Columns, cross_validated
from pipeline.metrics.ranking import paired_delong
from pipeline.report import phrases
from pipeline.report.blocks import Finding, ReportTable, Section
from pipeline.report.wording import as_threshold, estimate, interval, p_value, quoted, sentences, signed
from pipeline.scoring.load import load_compared
from pipeline.scoring.model import as_numbers
from pipeline.scoring.predict import predict_samples, read_by
from pipeline.study.base import Study
from pipeline.study.model import ModelSpec
from pipeline.tables.cohort import sample_columns
from pipeline.tables.computed import AssetResult
from pipeline.tables.results import ALL, Figure, figure_table
from pipeline.tables.schema import NUMBER, TEXT, Column, Table

MAIN, SCORES = "main", "rivals"
MODEL = Column("model", TEXT, "The model's key")
COMPARED = figure_table(
    "compared_models", "Other models against the main one, on the samples that both scored", MODEL
)
_TITLE, _LACKS, _UNMATCHED = "Would another model do better?", "the table lacks", "unmatched_rows"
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
    is_risk: bool = True
    """Whether its score is its risk."""

    def written(self, threshold: float | None) -> str:
        return as_threshold(threshold, self.is_risk)


def others(study: Study) -> dict[str, Entrant]:
    """Each model but the main one, by its column of `rivals`."""
    named = {
        f"compare_{key}": Entrant(spec.name, spec, spec.thresholds, spec.score is None)
        for key, spec in study.model.compare.items()
    }
    baselines = {f"baseline_{key}": Entrant(title) for key, title in _BASELINES.items()}
    return named | (baselines if study.analysis.local_models else {})


def entrants(study: Study) -> dict[str, Entrant]:
    """The main model, even if the study names none, and the others."""
    stated = dict.fromkeys(at for at in (study.alert_threshold, *study.model.thresholds) if at is not None)
    is_risk = study.score_is_risk or not study.has_model
    return {MAIN: Entrant(study.model.name, study.model, tuple(stated), is_risk)} | others(study)


def stored_scores(study: Study) -> Iterator[Analysis]:
    """Each model's scores are kept, since several analyses read them."""
    columns = [
        Column(key + outcome.suffix, NUMBER, f"The score from: {model.title}")
        for key, model in others(study).items()
        for outcome in study.task.outcomes
        if model.spec is None or outcome.name in model.spec.classes
    ]
    for key, spec in study.model.compare.items():
        if spec.score and spec.risk:
            columns.append(Column(f"risk_of_{key}", NUMBER, f"The risk from: {spec.name}"))
    table = Table(SCORES, "The scores of the other models", (*sample_columns(study), *columns))
    if columns:
        methods = {"Baselines": _METHOD} if study.analysis.local_models else {}
        yield Analysis.writing([table], partial(_scores, table), methods=methods)


def _tables(study: Study) -> dict[Table, dict[str, Entrant]]:
    """The models whose figures each table has. A study may have a table of their own for the baselines."""
    of_baselines = replace(COMPARED, name=study.cohort.names.get("baselines", COMPARED.name))
    tables: dict[Table, dict[str, Entrant]] = {}
    for key, model in others(study).items():
        tables.setdefault(COMPARED if model.spec else of_baselines, {})[key] = model
    return tables


def analyses(study: Study) -> Iterator[Analysis]:
    tables = {} if study.has_episodes else _tables(study)  # with episodes, the analysis of alerts judges them
    for at, (table, models) in enumerate(tables.items()):
        analysis = Analysis.of(table, partial(_compare, models), needs=(SCORES,))
        yield analysis if at else replace(analysis, sections=_section)


def _absent(samples: Samples, spec: ModelSpec | None) -> list[str]:
    """What a model needs, and a user's table lacks. A baseline needs any one of its inputs, and takes no weights."""
    if (table := samples.origin.table) is None:
        return []
    if spec is None and samples.is_censored.any():
        return ["complete follow-up"]
    if spec is None:
        return [] if set(_baseline_inputs(samples.study)) & set(table) else ["its inputs"]
    inputs = [*spec.inputs, *filter(spec.reads, samples.study.types)]
    needed = dict.fromkeys(spec.join_on if spec.format == "scores" else inputs)
    return [name for name in needed if name not in table]


def _scores(table: Table, samples: Samples) -> AssetResult:
    study, scores, unmatched = samples.study, dict[str, Any](), dict[str, int]()
    for key, model in load_compared(study, samples.origin.progress).items():
        absent = _absent(samples, model.spec)
        if absent and model.spec.format == "formula":
            continue  # a published score often comes with variants, which a table of its results need not allow
        if absent:
            raise CohortError(
                f"model.compare.{key} needs {', '.join(absent)}, which the table lacks. "
                "Add or map the columns, or take that model out of the study."
            )
        # A formula for the risk reads its own `score`, which the main model's must not stand in for.
        frame = samples.with_inputs(read_by(study, model.spec)).drop(columns="score", errors="ignore")
        predictions = predict_samples(study, model, frame, guards=samples.origin.table is None)
        scores |= {
            f"compare_{key}{outcome.suffix}": predictions[outcome.score] for outcome in study.task.outcomes
        }
        scores[f"risk_of_{key}"] = predictions.get(study.outcome.risk, np.nan)
        unmatched |= {f"compare_{key}": model.unmatched(frame)} if model.unmatched else {}
    if study.analysis.local_models and not _absent(samples, None):
        scores |= _baselines(samples)
    facts = {_UNMATCHED: unmatched} if unmatched else {}
    return AssetResult({SCORES: table.filled(samples.frame.assign(**scores))}, facts=facts)


def _baseline_inputs(study: Study) -> Sequence[str]:
    return study.cohort.baseline_inputs or study.numbers


def _baselines(everyone: Samples) -> dict[str, "pd.Series[float]"]:
    """By column of `rivals`. A diagnosis with fewer patients than there are folds is left out."""
    study, categories = everyone.study, everyone.categories
    names = [name for name in everyone.target_names if categories[name].sum() >= FOLDS]
    if len(names) < 2:
        return {}
    samples = everyone.where(np.any([categories[name] for name in names], axis=0))
    labels = np.argmax([samples.categories[name] for name in names], axis=0)
    taken = samples.inputs(_baseline_inputs(study))
    numbers = (as_numbers(values.to_frame(), [name], study.texts) for name, values in taken)
    inputs, scores = Columns(column for matrix in numbers for column in matrix.T), {}
    for key, fit in FITS.items():
        risks = cross_validated(fit, inputs, labels, study.analysis.seed, samples.bootstrap.patient_of)
        for outcome in study.task.outcomes:
            if risks is not None and outcome.name in names:
                risk = risks[:, names.index(outcome.name)]
                scores[f"baseline_{key}{outcome.suffix}"] = pd.Series(risk, samples.frame.index)
    return scores


def stored(samples: Samples, key: str) -> Numbers:
    """A column of `rivals`, for an analysis that needs that table."""
    return samples.tables.select(SCORES, [key])[key].to_numpy(float)


def scores_of(everyone: Samples, key: str) -> pd.DataFrame:
    """Of one model, a column for each outcome that it scores."""
    offered = everyone.tables.columns(SCORES)
    columns = {outcome.name: key + outcome.suffix for outcome in everyone.task.outcomes}
    scores = {name: stored(everyone, column) for name, column in columns.items() if column in offered}
    return pd.DataFrame(scores, everyone.frame.index)


def _compare(models: Mapping[str, Entrant], everyone: Samples) -> Rows:
    targets, unmatched = everyone.targets, everyone.tables.facts[SCORES].get(_UNMATCHED, {})
    for key, model in models.items():
        keys = {"model": everyone.study.cohort.name_of(key)}
        if absent := _absent(everyone, model.spec):
            figure = Figure(reason=f"{_LACKS} {', '.join(absent)}")
            yield from (figure.row(name, "auroc", **keys) for name in everyone.task.names)
            continue
        scores = risks = scores_of(everyone, key).loc[targets.frame.index]
        if not model.is_risk:
            risks = scores_of(everyone, key.replace("compare_", "risk_of_", 1)).loc[targets.frame.index]
        both = scores.notna().any(axis="columns").to_numpy()
        if model.spec:
            yield targets.counted(both).row(ALL, "scored", **keys)
        if key in unmatched:
            yield Figure(unmatched[key], n=unmatched[key], count=unmatched[key]).row(ALL, _UNMATCHED, **keys)
        for whole, samples in zip(targets.by_outcome(), targets.where(both).by_outcome(), strict=True):
            if (name := samples.name) not in scores:
                continue
            if model.spec is None and scores[name].isna().all():
                yield samples.row("auroc", replace(whole.counts, reason="too few patients to fit"), **keys)
                continue
            risk = risks[name].to_numpy(float)[both] if name in risks else None
            yield from samples.rows(_against(samples, scores[name].to_numpy(float)[both], risk), **keys)


def _against(samples: Samples, score: Numbers, risk: Numbers | None) -> dict[str, Figure]:
    """Another model's figures for one outcome. `auroc_difference` is its AUROC less the main one's."""
    figures = {"auroc": samples.area(score)["auroc"]}
    if samples.study.has_model:
        figures["main_auroc"] = samples.area(samples.score)["auroc"]
        if samples.study.has_one_known_outcome:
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
    return figures


def _section(results: Results) -> Iterator[Section]:
    study, models = results.study, dict[str, Figures]()
    for table, entered in _tables(study).items():
        for key, (title, *_) in entered.items():
            key = study.cohort.name_of(key)
            models[f"{title} ({key})" if title in models else title] = results.figures(table)[key,]
    reasons = {title: figures[results.outcomes[0], "auroc"].exact.reason for title, figures in models.items()}
    if models and all(str(reason).startswith(_LACKS) for reason in reasons.values()):
        text = sentences(*(f"For {quoted(title)}, {reason}." for title, reason in reasons.items()))
        yield Section(_TITLE, [Finding("No other model could be compared.", text)])
    elif models and results.has_figures:
        findings = [_conclusion(results, models)] if study.has_model else [*_best_alone(results, models)]
        yield Section(_TITLE, [*(findings or [ROUGH_GUIDE]), _table(results, models)])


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


def _best_alone(results: Results, models: Mapping[str, Figures]) -> Iterator[Finding]:
    """With no main model to set them against."""
    for name in results.outcomes:
        areas = {title: figures[name, "auroc"] for title, figures in models.items()}
        if judged := [title for title, area in areas.items() if area.estimate and results.is_judged(area)]:
            best = max(judged, key=lambda title: areas[title].exact.estimate or 0)
            yield results.finding(name, f"{quoted(best)} does best: {phrases.pairs_right(areas[best])}.")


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
        if (both := figures.get((ALL, "scored"))) and both.rest and not results.counts_patients:
            scored, rest = map(results.count, (both.count, both.rest))
            notes.append(f"{title} scored {scored} {results.unit}, and not {rest} others.")
        if unmatched := figures.get((ALL, _UNMATCHED)):
            notes.append(f"In the file of {title}, {results.count(unmatched.count)} rows match no patient.")
    unit = "Patients" if results.counts_patients else results.unit.capitalize()
    denominator = f"those of {results.denominator} that it scored, and whose {results.task.noun} is known"
    header = ["Other model", unit, *(_HEADINGS[metric].format(study.model.name) for metric in metrics)]
    title = "Other models, on the same patients"
    return ReportTable(COMPARED.name, title, header, rows, sentences(*notes), denominator=denominator)
