"""The intercept and slope that would recalibrate the model here, judged on patients whom the fit has not seen."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from pipeline.analyses import alternatives, monitoring
from pipeline.analyses.base import Analysis, Results, advice_file
from pipeline.analyses.calibration import MISSED, UNSETTLED, may_miss_outcomes
from pipeline.analyses.samples import Row, Samples
from pipeline.metrics.arrays import Numbers
from pipeline.metrics.calibration import logistic_fit, logit
from pipeline.metrics.fits import folds
from pipeline.metrics.intervals import middle
from pipeline.report.blocks import Block, Finding, ReportTable, Section
from pipeline.report.wording import decimal, estimate, interval
from pipeline.study.base import Study
from pipeline.study.model import Recalibration
from pipeline.tables.computed import AssetResult
from pipeline.tables.results import Figure, figure_table

FILE = "recalibration.toml"
TABLE = figure_table(
    "risk_update", "A new intercept and slope for the model's risks, and what they gain out of sample"
)
_METHOD = (
    "A logistic fit of the outcome on the logit of the risk. It is judged in five folds split by patient, each "
    "recalibrated by a fit to the other four. It is recommended when the whole interval of the change in the Brier "
    "score is under 0. If the model's results have changed, only the patients since then are used."
)
_ADOPTING = (
    "To adopt this recalibration, put these lines in your site file, in place of any [model.recalibration].",
    "Cutoffs and thresholds of risk then apply to the new risks. Later runs judge it on the same patients.",
)
_TITLES = {
    "intercept": "New intercept",
    "slope": "New slope",
    "brier_before": "Brier score now",
    "brier_after": "After, out of sample",
    "brier_change": "Change",
}
_CONCLUSIONS = {
    "withheld": Finding(
        "Lower risks{} would fit these records better, but are not advised.", MISSED, "unsure"
    ),
    "unsettled": Finding(
        "Other risks{} would fit these records better, but are not advised.", UNSETTLED, "unsure"
    ),
    "beside cutoffs": Finding(
        "Recalibration would help{}, but adopt the new cutoffs alone.",
        f"The two do not go together. If you need the risks more than the calls, take {FILE} instead.",
    ),
    "helps": Finding(
        "Recalibration would help{}.",
        "Rescaling the risks to this hospital made them more accurate, in patients whom it was not fitted to. "
        f"It does not change who is ranked above whom. The file {FILE} holds it.",
    ),
    "reversed": Finding(
        "Recalibration cannot mend this model{}.",
        "Higher risks did not go with more cases here, so the fit would turn the model upside down.",
        "bad",
    ),
    "keep": Finding(
        "Keep the risks as they are{}.", "Rescaling them did not make them clearly more accurate."
    ),
}


def analyses(study: Study) -> Iterator[Analysis]:
    if study.gives_risk:
        report = {"sections": _section, "verdicts": _verdicts, "methods": {"Recalibration": _METHOD}}
        needs = *monitoring.needs(study), alternatives.TABLE.name
        yield Analysis.writing([TABLE], _compute, needs=needs, **report)


def _verdict(study: Study, is_run: bool, is_firm: bool, figures: Mapping[str, Figure]) -> str | None:
    """A slope under 0 would turn the model upside down. Lower risks are not advised where outcomes may go unseen."""
    slope, change, ratio = (figures[name].exact for name in ("slope", "brier_change", "observed_expected"))
    if (slope.estimate or 0) <= 0 or change.upper is None or change.upper >= 0:
        return None
    if not is_firm:
        return "unsettled"
    return "withheld" if may_miss_outcomes(study, is_run) and (ratio.estimate or 0) < 1 else "helps"


def _compute(everyone: Samples) -> AssetResult:
    """Advice must fit the model as it is now, so it rests on the patients since its results last changed."""
    study, is_run, rows, advised = everyone.study, everyone.origin.table is None, list[Row](), {}
    for samples in monitoring.since_last_change(everyone).outcomes():
        figures = _figures(samples)
        rows += samples.rows(figures)
        if _verdict(study, is_run, alternatives.risk_is_firm(samples), figures) == "helps":
            intercept, slope = (figures[metric].estimate or 0 for metric in ("intercept", "slope"))
            step = Recalibration(intercept=intercept, slope=slope)
            advised[samples.name] = step.after(study.model.recalibration.get(samples.name)).model_dump()
    write = advice_file(everyone, FILE, _ADOPTING, recalibration=advised)
    return AssetResult({TABLE.name: TABLE.frame(rows)}, write_files=write if advised else None)


def _figures(samples: Samples) -> dict[str, Figure]:
    counts, names = samples.counts, (*_TITLES, "observed_expected")
    if counts.fewest < samples.study.analysis.min_cases:
        return dict.fromkeys(names, replace(counts, reason="too few patients to fit it"))
    if missing := samples.unfollowed():
        return dict.fromkeys(names, missing)
    fit = logistic_fit(samples.truth, logit(samples.risk), samples.weights, samples.bootstrap)
    if fit is None or (updated := _out_of_sample(samples)) is None:
        return dict.fromkeys(names, replace(counts, reason="the fit does not converge"))
    terms = (samples.of_patients(term) for term in fit.figures(samples.truth))
    before, after = ((samples.truth - risk) ** 2 for risk in (samples.risk, updated))
    errors = samples.mean(before), samples.mean(after), samples.mean(after - before, middle)
    return dict(zip(names, (*terms, *errors, samples.observed_expected()), strict=True))


def _out_of_sample(samples: Samples) -> Numbers | None:
    fold_of = folds(samples.truth.astype(np.intp), samples.study.analysis.seed, samples.bootstrap.patient_of)
    log_odds, risks = logit(samples.risk), np.empty(len(fold_of))
    for held in (fold_of == fold for fold in np.unique(fold_of)):
        if (fit := logistic_fit(samples.truth, log_odds, samples.weights * ~held)) is None:
            return None
        risks[held] = fit.risks(log_odds[held])
    return risks


def _by_class(results: Results) -> dict[str, dict[str, Figure]]:
    """Those with a fit."""
    figures = results.figures(TABLE)[()]
    fitted = (name for name in results.outcomes if figures[name, "slope"].estimate is not None)
    return {name: {metric: figures[of, metric] for of, metric in figures if of == name} for name in fitted}


def _verdicts(results: Results) -> Iterator[tuple[str, str]]:
    for name, figures in _by_class(results).items():
        if verdict := _verdict(results.study, results.is_run, results.risk_is_firm(name), figures):
            yield f"recalibration of {name}", verdict


def _section(results: Results) -> Iterator[Section]:
    names: dict[str, list[str]] = {}
    rows, denominator, fine = [], results.denominator, partial(decimal, digits=4)
    for name, figures in _by_class(results).items():
        intercept, slope, before, after, change = (figures[metric] for metric in _TITLES)
        unadvised = "keep" if (slope.estimate or 0) > 0 else "reversed"
        state = results.verdicts.get(f"recalibration of {name}", unadvised)
        state = "beside cutoffs" if state == "helps" and "change" in results.verdicts.values() else state
        names.setdefault(state, []).append(name)
        cells = interval(intercept), interval(slope), estimate(before, fine), estimate(after, fine)
        rows.append([results.study.title_of(name), *cells, interval(change, fine)])
        if slope.exact.n < results.risk(name).exact.n:
            denominator = f"the scored {results.unit} since the model's results last changed"
    blocks: list[Block] = [
        replace(finding, headline=finding.headline.format(results.naming(" for ", names[state])))
        for state, finding in _CONCLUSIONS.items()
        if state in names
    ]
    note = "The new risk's logit is the intercept + the slope × the present one's. A lower Brier score is better."
    title, header = "A new intercept and slope", ["Risk of", *_TITLES.values()]
    blocks.append(ReportTable(TABLE.name, title, header, rows, note, denominator=denominator, folded=True))
    yield Section("Would recalibration help?", blocks if rows else [])
