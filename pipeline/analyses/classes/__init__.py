"""The analyses of a model that tells diagnoses apart: each class against the rest, and the calls that it makes."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from pipeline.analyses.base import Analysis, Results, figure_rows
from pipeline.analyses.classes import advice, comparators, metrics, populations, tables, thresholds
from pipeline.analyses.classes.report import answer, calls, cohort, discrimination, probabilities
from pipeline.analyses.classes.report import comparators as comparators_report
from pipeline.analyses.classes.report import populations as populations_report
from pipeline.analyses.classes.report import thresholds as thresholds_report
from pipeline.analyses.classes.report.results import ClassResults
from pipeline.analyses.samples import Samples
from pipeline.analyses.verdict import RISKS_OFF_BY
from pipeline.metrics.bootstrap import LARGE_METHOD
from pipeline.metrics.fits import BOUNDED_METHOD
from pipeline.report.blocks import Section
from pipeline.report.provenance import notices
from pipeline.study.base import Study
from pipeline.tables.collection import Tables
from pipeline.tables.computed import AssetResult
from pipeline.tables.results import METRICS

T = TypeVar("T")
_EVIDENCE = (
    discrimination.section,
    calls.section,
    probabilities.section,
    populations_report.section,
    thresholds_report.section,
    comparators_report.section,
)


def analyses(study: Study) -> Iterator[Analysis]:
    """The first of them builds the sections of all, in the order in which a reader needs them."""
    if study.target:
        return
    asked = study.analysis
    yield Analysis.of(
        METRICS,
        metrics.metrics,
        sections=_seen(_sections),
        answer=_seen(answer.answer),
        closing=_seen(answer.closing),
        verdicts=_seen(answer.conclusions),
        methods=_methods(study),
    )
    yield Analysis.of(tables.GUARDS, metrics.guards)
    yield Analysis.of(tables.CURVES, metrics.curves)
    if asked.characteristics:
        yield Analysis.of(tables.CHARACTERISTICS, populations.characteristics)
    if asked.with_differentials or asked.missing_analytes or asked.differentials_with:
        needs = ("inputs", "decisions") if asked.missing_analytes else ()
        yield Analysis.of(tables.SENSITIVITY_ANALYSES, populations.sensitivity_analyses, needs=needs)
    if asked.specificities or asked.ppvs:
        yield Analysis.of(tables.OPERATING_POINTS, thresholds.operating_points)
    if asked.recalibration:
        table, verdicts = tables.RECALIBRATION, _seen(thresholds_report.verdicts)
        yield Analysis(table.name, table.description, (table,), _recalibration, verdicts=verdicts)
    if study.model.compare:
        yield Analysis.of(tables.COMPARED_MODELS, comparators.compared_models)
    if asked.local_models:
        yield Analysis.of(tables.LOCAL_MODELS, comparators.local_models)


def _seen(build: Callable[[ClassResults], Iterable[T]]) -> Callable[[Results], Iterable[T]]:
    return lambda results: build(results.once(ClassResults))


def _sections(results: ClassResults) -> Iterator[Section]:
    yield cohort.section(results)
    yield from (section(results) for section in _EVIDENCE if results.total)


def _recalibration(samples: Samples) -> AssetResult:
    study, table = samples.study, tables.RECALIBRATION
    found = {table.name: table.frame(samples.by_patient(thresholds.recalibration(samples)))}
    advised = advice.advice(study, figure_rows(table, Tables(found)))
    text = advice.cutoffs_toml(advised, notices(study, samples.origin.is_synthetic))

    def write(folder: Path) -> None:
        (folder / "cutoffs.toml").write_text(text, encoding="utf-8")

    return AssetResult(found, write_files=write if text else None)


def _methods(study: Study) -> dict[str, str]:
    settings = study.analysis
    methods = {
        "Statistics": "Each class against the rest, among target patients with a prediction. Intervals are 95%: "
        f"from {settings.resamples:,} bootstrap resamples for AUROC (on the logit scale), the Brier score (on the log "
        "scale) and AUPRC (percentiles); Wilson's for shares; "
        "the wider of the two for operating points; Wald's for the calibration slope "
        "(a logistic fit on the logit) and intercept (with the logit as offset). " + LARGE_METHOD,
        "Verdict": f"The model holds for a class when the whole interval is no more than {settings.margin:g} under "
        "the expected AUROC, and does not hold when the whole interval is further under it. The expected AUROC is "
        "that of the authors' own test, or else the one that the study states. With neither, or with under "
        f"{settings.min_cases} cases or controls, there is no verdict. Nor does a model hold whose probabilities add "
        f"up to clearly too few or too many cases, by a factor of over {RISKS_OFF_BY:g}. The patients needed follow "
        "from Hanley and McNeil's variance.",
    }
    if settings.recalibration:
        methods["New cutoffs"] = (
            f"In each of {settings.recalibration_resamples:,} resamples, the thresholds with the highest PPV and NPV, "
            "and among ties the one that calls most patients; then their means. A target patient is judged by the "
            "resamples that left them out, and any other by the means. A change is advised when at least "
            f"{advice.FEWEST_MOVED} calls would change, and Wilson's interval of the share of them that are right "
            "lies wholly under the present cutoff's probability (calls dropped) or wholly over it (calls added)."
        )
    if settings.local_models:
        methods["Local models"] = (
            "Ridge logistic regression and boosted trees, untuned, in five-fold cross-validation. "
            + BOUNDED_METHOD
        )
    return methods
