"""A study's assets, as Dagster takes them: with their dependencies, checks and versions."""

from collections.abc import Iterator, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import dagster as dg

from assets import publication
from assets.resources import Stopped, StudyRun
from pipeline.run import news, publish
from pipeline.run.asset import Asset, upstream_of
from pipeline.run.execute import execute
from pipeline.run.shown import Line
from pipeline.store.runs import manifest, require_latest
from pipeline.study.base import Study
from pipeline.tables.computed import Check, CheckSpec
from pipeline.tables.schema import Table

_VERSION = version("fhir-cohort")


def group_of(study: Study) -> str:
    """The name of the study's job, of its resource, and of the group that holds its groups of assets."""
    return study.name.replace("-", "_")


def key_of(study: Study, asset: str) -> dg.AssetKey:
    return dg.AssetKey([group_of(study), asset])


def run_of(context: dg.AssetExecutionContext | dg.OpExecutionContext, study: Study) -> StudyRun:
    run: StudyRun = getattr(context.resources, group_of(study))
    return run


def build_assets(study: Study, assets: Sequence[Asset]) -> list[dg.AssetsDefinition]:
    return [build_asset(study, each, assets) for each in assets]


def build_asset(study: Study, asset: Asset, assets: Sequence[Asset]) -> dg.AssetsDefinition:
    """Dagster marks it as out of date when the product, the study or the files of an asset before it change."""
    key = key_of(study, asset.name)
    synthetic = "Synthetic demo data, and a stand-in model. " if study.model.stand_in else ""
    link = report_link(study) if asset.name in ("metrics", publish.NAME) else ""

    @dg.asset(
        key=key,
        deps=[key_of(study, name) for name in upstream_of(asset, assets)],
        description=f"{asset.description}. {synthetic}{link}".strip(),
        group_name=f"{group_of(study)}/{asset.stage}",
        kinds={"fhir" if asset.reads_source else "parquet"},
        metadata=_declared(asset.tables),
        code_version=f"{_VERSION}+{study.hash[:12]}",
        check_specs=[
            dg.AssetCheckSpec(name, asset=key, description=spec.description, blocking=spec.is_blocking)
            for name, spec in asset.checks.items()
        ],
        required_resource_keys={group_of(study)},
    )
    def compute(context: dg.AssetExecutionContext) -> Iterator[Any]:
        yield from _materialise(context, study, asset, assets)

    return compute


def _materialise(
    context: dg.AssetExecutionContext, study: Study, asset: Asset, assets: Sequence[Asset]
) -> Iterator[Any]:
    run, instance = run_of(context, study), context.instance
    try:
        outcome, notice = run.do(lambda each: (execute(asset, assets, each), each.notice))
    except Stopped as failure:
        if failure.check:
            yield _check_result(
                failure.check, asset.checks[failure.check], Check(False, str(failure.description))
            )
        raise
    results = [_check_result(name, asset.checks[name], check) for name, check in outcome.checks.items()]
    if outcome.stop:
        yield from results
        if asset.name == publish.NAME:
            publication.tag_run(instance, context.run, study, "held back")
        raise Stopped(outcome.stop)
    metadata = (
        as_metadata(run.do(lambda _: outcome.shown()))
        | ({"notice": notice} if notice else {})
        | _declared(asset.tables[:1])
    )
    if asset.name in publication.FIGURES:
        metadata[publication.EXTRACTION] = run.do(lambda each: each.stamp.extraction)
    if asset.name in ("report", publish.NAME):
        metadata |= report_path(study, run.do(lambda each: each.output.root))
    if asset.name == publish.NAME:
        facts = run.do(lambda each: manifest(require_latest(each.output)))
        publication.tag_run(instance, context.run, study, news.headline(facts))
    yield dg.MaterializeResult(
        metadata=metadata, check_results=results, data_version=dg.DataVersion(str(outcome.version))
    )


def report_path(study: Study, out: Path) -> dict[str, Any]:
    """As metadata. A browser follows no link from a web page to a file, so the UI offers the path to copy."""
    title = "published shared report" if study.analysis.min_count > 1 else "published unrounded report"
    return {title: dg.MetadataValue.path(out.absolute() / "latest" / "report.html")}


def report_link(study: Study) -> str:
    """In Markdown, for descriptions."""
    return f"[See the answer and the main charts](/assets/{group_of(study)}/report)."


def _check_result(name: str, spec: CheckSpec, check: Check) -> dg.AssetCheckResult:
    severity = dg.AssetCheckSeverity.ERROR if spec.is_blocking else dg.AssetCheckSeverity.WARN
    lines = check.finding.replace("\n", "\n\n")  # the UI reads Markdown, which would join single lines
    return dg.AssetCheckResult(
        check_name=name, passed=bool(check.passed), severity=severity, description=lines or None
    )


def _declared(tables: Sequence[Table]) -> dict[str, Any]:
    keys = ("dagster/column_schema", *(f"{table.name}.parquet" for table in tables[1:]))
    return {
        key: dg.TableSchema(
            [dg.TableColumn(each.name, str(each.type), each.description) for each in table.columns]
        )
        for key, table in zip(keys, tables, strict=False)
    }


def as_metadata(shown: Mapping[str, str | int | float]) -> dict[str, Any]:
    return {
        title: str(each)
        if isinstance(each, Line)
        else dg.MetadataValue.md(each)
        if isinstance(each, str)
        else each
        for title, each in shown.items()
    }
