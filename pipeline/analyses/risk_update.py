"""The intercept and slope that would recalibrate the model here, judged on patients whom the fit has not seen."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import tomlkit

from pipeline.analyses.base import Analysis, Results
from pipeline.analyses.calibration import MISSED, may_miss_outcomes
from pipeline.analyses.samples import Row, Samples, has_risks
from pipeline.metrics.arrays import Numbers
from pipeline.metrics.calibration import logistic_fit, logit
from pipeline.metrics.fits import folds
from pipeline.metrics.intervals import middle
from pipeline.report.blocks import Finding, ReportTable, Section
from pipeline.report.provenance import notices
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
    "score is under 0."
)
_TITLES = {"brier_before": "Brier score now", "brier_after": "After, out of sample", "brier_change": "Change"}


def analyses(study: Study) -> Iterator[Analysis]:
    if has_risks(study):
        yield Analysis(
            TABLE.name,
            TABLE.description,
            (TABLE,),
            _compute,
            sections=_section,
            verdicts=_verdicts,
            methods={"Recalibration": _METHOD},
        )


def _helps(slope: Figure, change: Figure) -> bool:
    """A slope under 0 would turn the model upside down."""
    return (slope.estimate or 0) > 0 and change.upper is not None and change.upper < 0


def _is_withheld(study: Study, is_run: bool, observed_expected: Figure) -> bool:
    """Lower risks are not advised where outcomes may go unseen."""
    return may_miss_outcomes(study, is_run) and (observed_expected.exact.upper or 1) < 1


def _compute(everyone: Samples) -> AssetResult:
    study, rows, advised = everyone.study, list[Row](), {}
    for samples in everyone.outcomes():
        figures = _figures(samples)
        rows += samples.rows(figures)
        is_withheld = _is_withheld(study, everyone.origin.table is None, samples.observed_expected())
        if _helps(figures["slope"], figures["brier_change"]) and not is_withheld:
            step = Recalibration(
                intercept=figures["intercept"].estimate or 0, slope=figures["slope"].estimate or 1
            )
            advised[samples.name] = step.after(study.model.recalibration.get(samples.name)).model_dump()
    advice = (
        *notices(study, everyone.origin.is_synthetic),
        "To adopt this recalibration, put these lines in your site file, in place of any [model.recalibration].",
        "Cutoffs and thresholds of risk then apply to the new risks. Later runs judge it on the same patients.",
    )

    def write(folder: Path) -> None:
        comments = "".join(f"# {line}\n" for line in advice)
        (folder / FILE).write_text(
            comments + tomlkit.dumps({"model": {"recalibration": advised}}), encoding="utf-8"
        )

    return AssetResult({TABLE.name: TABLE.frame(rows)}, write_files=write if advised else None)


def _figures(samples: Samples) -> dict[str, Figure]:
    counts, names = samples.counts, ("intercept", "slope", *_TITLES)
    if counts.fewest < samples.study.analysis.min_cases:
        return dict.fromkeys(names, replace(counts, reason="too few patients to fit it"))
    if missing := samples.unfollowed():
        return dict.fromkeys(names, missing)
    fit = logistic_fit(samples.truth, logit(samples.risk), samples.weights, samples.bootstrap)
    if fit is None or (updated := _out_of_sample(samples)) is None:
        return dict.fromkeys(names, replace(counts, reason="the fit does not converge"))
    terms = (samples.of_patients(term) for term in fit.figures(samples.truth))
    before, after = ((samples.truth - risk) ** 2 for risk in (samples.risk, updated))
    change = samples.mean(after - before, middle)
    return dict(zip(names, (*terms, samples.mean(before), samples.mean(after), change), strict=True))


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
    by_class: dict[str, dict[str, Figure]] = {}
    for row in (row for row in results.rows(TABLE) if row["figure"].estimate is not None):
        by_class.setdefault(row["class"], {})[row["metric"]] = row["figure"]
    return by_class


def _verdicts(results: Results) -> Iterator[tuple[str, str]]:
    for name, figures in _by_class(results).items():
        if _helps(figures["slope"], figures["brier_change"]):
            is_withheld = _is_withheld(results.study, results.is_run, results.main[name, "observed_expected"])
            yield f"recalibration of {name}", "withheld" if is_withheld else "helps"


def _conclusion(results: Results, name: str, slope: Figure) -> Finding:
    verdict = results.verdicts.get(f"recalibration of {name}")
    if verdict == "withheld":
        return Finding("Lower risks would fit these records better, but are not advised.", MISSED, "unsure")
    if verdict == "helps" and "change" in results.verdicts.values():
        text = f"The two do not go together. If you need the risks more than the calls, take {FILE} instead."
        return Finding(
            results.about(name, "recalibration would help, but adopt the new cutoffs alone."), text
        )
    if verdict == "helps":
        text = (
            "Rescaling the risks to this hospital made them more accurate, in patients whom it was not fitted to. "
            f"It does not change who is ranked above whom. The file {FILE} holds it."
        )
        return Finding(results.about(name, "recalibration would help."), text)
    if (slope.estimate or 0) <= 0:
        text = "Higher risks did not go with more cases here, so the fit would turn the model upside down."
        return Finding(results.about(name, "recalibration cannot mend this model."), text, "bad")
    text = "Rescaling them to this hospital did not make them clearly more accurate."
    return Finding(results.about(name, "keep the risks as they are."), text)


def _section(results: Results) -> Iterator[Section]:
    by_class = _by_class(results)
    blocks = [_conclusion(results, name, figures["slope"]) for name, figures in by_class.items()]
    rows = [
        [
            results.study.title_of(name),
            *(interval(figures[metric]) for metric in ("intercept", "slope")),
            *(estimate(figures[metric], _fine) for metric in ("brier_before", "brier_after")),
            interval(figures["brier_change"], _fine),
        ]
        for name, figures in by_class.items()
    ]
    note = "The new risk's logit is the intercept + the slope × the present one's. A lower Brier score is better."
    grid = ReportTable(
        "risk_update",
        "A new intercept and slope",
        ["Risk of", "New intercept", "New slope", *_TITLES.values()],
        rows,
        note,
        denominator=results.denominator,
        folded=True,
    )
    yield Section("Would recalibration help?", [*blocks, grid] if rows else [])


def _fine(value: float | None) -> str:
    return decimal(value, 4)
