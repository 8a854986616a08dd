"""The assets from samples to the report: the predictions, each analysis, and the page."""

from collections.abc import Sequence
from functools import cache, partial

import pandas as pd

from pipeline.analyses import alternatives, analyses_of, page
from pipeline.analyses.base import Analysis, Results
from pipeline.analyses.samples import Samples, is_live, sample_frame
from pipeline.report.blocks import Chart, Finding, Page
from pipeline.report.disclosure import Disclosure
from pipeline.report.page import markdown, write_report
from pipeline.report.phrases import notices
from pipeline.run import sharing
from pipeline.run.asset import Asset
from pipeline.run.context import RunContext
from pipeline.scoring.predict import model_facts, predict_samples, prediction_facts, read_by, refusal_counts
from pipeline.study.base import Study
from pipeline.tables.cohort import predictions_table
from pipeline.tables.collection import Tables
from pipeline.tables.computed import AssetResult, fails_with, warning

_KEY_CHARTS = (
    "auroc",
    "alternatives",
    "flow",
    "auroc_published",
    "roc",
    "calibration",
    "roc-per-prediction",
    "risk_by_score",
)


def prediction_asset(study: Study) -> Asset:
    table, check = predictions_table(study), study.cohort.name_of("most_samples_scored")
    checks = warning(**{check: "The model scored at least half of the samples"} if study.has_model else {})

    def compute(context: RunContext, upstream: Tables) -> AssetResult:
        samples, model = sample_frame(study, upstream, read_by(study, study.model)), context.model
        predictions, facts = predict_samples(study, model, samples), {"model": model_facts(model)}
        is_most = 2 * int(predictions["refusal"].count()) > len(predictions)
        finding = (
            f"Most were not scored, mainly because of this: {next(iter(refusal_counts(predictions)), '')}."
        )
        facts |= {"predictions": prediction_facts(model, samples, predictions)} if study.has_model else {}
        joined = pd.concat(
            [samples[[name for name in table.names if name not in predictions]], predictions], axis="columns"
        )
        return AssetResult(
            {table.name: joined}, dict.fromkeys(checks, fails_with(finding if is_most else None)), facts
        )

    description = f"What {study.model.name} says of each sample, or why it says nothing"
    return Asset(table.name, description, (table,), ("samples",), compute, checks)


def result_assets(
    study: Study, before: Sequence[Asset], analyses: Sequence[Analysis] | None = None
) -> list[Asset]:
    """Each depends on what it needs of the assets `before`, as far as they have it."""
    analyses, assets = analyses_of(study) if analyses is None else analyses, list[Asset]()

    if not any(asset.name == alternatives.COHORTS for asset in before):  # a table has no definition to change
        analyses = [analysis for analysis in analyses if analysis.name != alternatives.TABLE.name]

    def available(*names: str) -> tuple[str, ...]:
        written = {table.name for asset in (*before, *assets) for table in asset.tables}
        return tuple(name for name in dict.fromkeys(names) if name in written)

    for analysis in analyses:
        needs = available(*(("samples", "predictions") if analysis.reads_samples else ()), *analysis.needs)
        compute = partial(_analyse, analysis)
        assets.append(
            Asset(analysis.name, analysis.description, analysis.tables, needs, compute, analysis.checks)
        )
    needs = available(*page.NEEDS, *(table.name for analysis in analyses for table in analysis.tables))
    needs += tuple(asset.name for asset in before if asset.reads_source)  # for what it must say of the source
    first = "The report to share" if study.analysis.min_count > 1 else "The unrounded report"
    description = f"{first}, the internal one, and their tables and charts"
    return [*assets, Asset("report", description, (sharing.BASIS,), needs, partial(_report, analyses))]


def _analyse(analysis: Analysis, context: RunContext, upstream: Tables) -> AssetResult:
    study, origin = context.study, context.origin
    if not analysis.reads_samples:
        return analysis.compute(Samples(study, pd.DataFrame(), origin, upstream))
    if (table := origin.table) is None:
        if context.samples is None:
            context.samples = Samples(study, sample_frame(study, upstream))
        samples = context.samples.alike(origin=origin, tables=upstream)
    else:
        labelled = table.dropna(subset=table.filter([study.task.truth]).columns, ignore_index=True)
        samples = Samples(study, labelled, origin, upstream)
    return analysis.compute(samples.where(~is_live(study, samples.frame)) if analysis.judges else samples)


def _report(analyses: Sequence[Analysis], context: RunContext, upstream: Tables) -> AssetResult:
    context.samples = None
    study, least = context.study, context.study.analysis.min_count
    said = [*notices(study, context.settings.demo), *upstream.gathered("caveats")]

    exact, day = Results.exact(study, upstream, analyses, page.digests(study)), context.origin.day.isoformat()

    @cache
    def build(disclosure: Disclosure) -> Page:
        results = exact if disclosure.internal else exact.shared()
        return page.page(results, analyses, context.particulars(disclosure), said, day)

    shared = build(Disclosure(least))
    answer = [block for block in shared.sections[0].blocks if isinstance(block, str | Finding)]
    charts = (block for section in shared.sections for block in section.blocks if isinstance(block, Chart))
    notes = {chart.title: markdown([chart], shared.notices) for chart in charts if chart.name in _KEY_CHARTS}
    notes = {"The answer": markdown(answer, shared.notices), **notes}
    return AssetResult(
        {sharing.BASIS.name: sharing.basis(context, upstream)},
        facts={"shared": sharing.state(context, exact.verdicts, shared), "verdicts": exact.verdicts},
        notes=notes,
        write_files=lambda folder: write_report(folder, build, least),
    )
