"""A study's assets, as Dagster takes them: with their dependencies, checks, versions and metadata.

An asset shows what it last computed. The check `published` says whether that is also the published result.
"""

from collections.abc import Iterator, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import dagster as dg

from assets.resources import Stopped, group_of, in_step, tag_run
from pipeline.report.page import markdown
from pipeline.run import metadata, news, publish
from pipeline.run.asset import Asset
from pipeline.run.context import RunContext, Settings
from pipeline.run.execute import execute
from pipeline.run.plan import plan
from pipeline.store.output import Output
from pipeline.store.runs import latest, manifest, require_latest
from pipeline.study.base import Study
from pipeline.study.hashing import digest
from pipeline.tables.computed import Check, CheckSpec
from pipeline.tables.schema import Table

_VERSION = version("fhir-cohort")
WITH_FIGURES = ("metrics", "report")
"""The assets that have the check `published`. Their metadata names the extraction that they were computed from."""
PUBLISHED_CHECK, _EXTRACTION = "published", "extraction"
PUBLISHED = "These figures are those of the published run."
HELD_BACK = "Held back: these figures are not the result. The check no_sudden_loss of published_run says why."
UNPUBLISHED = "Not published: these figures are not those of the published run."
_READ_EARLIER = (
    "This is of the data that an earlier run read. If the source has changed since, materialise all assets."
)


def key_of(study: Study, asset: str) -> dg.AssetKey:
    return dg.AssetKey([group_of(study), asset])


def outline(study: Study) -> str:
    """A hash of what the UI shows of a study before any run: its assets, with their rules and checks."""
    return digest([(asset.name, asset.description, asset.needs, [*asset.checks]) for asset in plan(study)])


def build_assets(study: Study, assets: Sequence[Asset]) -> list[dg.AssetsDefinition]:
    """An asset's dependencies leave out those that the others imply, or the graph would be a thicket of lines."""
    built, ancestors = [], dict[str, set[str]]()
    for asset in assets:
        needed = {other.name for other in asset.upstream(assets)}
        implied = {ancestor for name in needed for ancestor in ancestors[name]}
        ancestors[asset.name] = needed | implied
        built.append(_build_asset(study, asset, assets, sorted(needed - implied)))
    return built


def _build_asset(study: Study, asset: Asset, assets: Sequence[Asset], deps: list[str]) -> dg.AssetsDefinition:
    """Dagster marks it as out of date when the product, the study or the files of an asset before it change."""
    key = key_of(study, asset.name)
    synthetic = "Synthetic demo data, and a stand-in model. " if study.model.stand_in else ""
    link = report_link(study) if asset.name in ("metrics", publish.NAME) else ""

    @dg.asset(
        key=key,
        deps=[key_of(study, name) for name in deps],
        description=f"{markdown([asset.description])}. {synthetic}{link}".strip(),
        group_name=f"{group_of(study)}/{asset.stage}",
        kinds={"fhir" if asset.reads_source else "parquet"},
        metadata=_schemas(_described_tables(asset)),
        code_version=f"{_VERSION}+{study.hash[:12]}",
        check_specs=[
            dg.AssetCheckSpec(name, asset=key, description=spec.description, blocking=spec.is_blocking)
            for name, spec in asset.checks.items()
        ],
        required_resource_keys={group_of(study)},
        op_tags={"dagster/priority": -assets.index(asset)},  # so that a selection with gaps runs in order too
    )
    def compute(context: dg.AssetExecutionContext) -> Iterator[Any]:
        yield from _materialise(context, study, asset, assets)

    return compute


def _materialise(
    context: dg.AssetExecutionContext, study: Study, asset: Asset, assets: Sequence[Asset]
) -> Iterator[Any]:
    try:
        materialised = in_step(context, study, lambda run: execute(asset, assets, run))
    except Stopped as failure:
        if failure.check:
            yield _check_result(
                failure.check, asset.checks[failure.check], Check(False, str(failure.description))
            )
        raise
    results = [_check_result(name, asset.checks[name], check) for name, check in materialised.checks.items()]
    if materialised.stop:
        yield from results
        if asset.name == publish.NAME:
            tag_run(context.instance, context.run, study, "held back")
        # A server cannot say whether it has changed since.
        is_retry = context.run.parent_run_id and not asset.starts_extraction
        raise Stopped(f"{materialised.stop}\n{_READ_EARLIER}" if is_retry else materialised.stop)

    def describe(run: RunContext) -> dg.MaterializeResult[Any]:
        shown: metadata.Metadata = {
            title: metadata.Markdown(text) for title, text in materialised.notes.items()
        }
        if materialised.kept:
            shown["source"] = materialised.kept
        if asset.name == publish.NAME:
            published = require_latest(run.output)
            shown |= metadata.of_published_run(published, study)
            tag_run(context.instance, context.run, study, news.headline(manifest(published)))
        shown |= metadata.of_asset(asset, assets, run)
        if asset.name == "report":
            shown |= metadata.of_report(run.output.root, study)
        if asset.name in WITH_FIGURES:
            shown[_EXTRACTION] = run.stamp.extraction
        if run.notice:
            shown["notice"] = run.notice
        return dg.MaterializeResult(
            metadata=for_dagster(shown) | _schemas(_described_tables(asset)[:1]),
            check_results=results,
            data_version=dg.DataVersion(run.work.digest(asset.name)),
        )

    yield in_step(context, study, describe)


def for_dagster(shown: metadata.Metadata) -> dict[str, Any]:
    return {
        title: dg.MetadataValue.md(str(value)) if isinstance(value, metadata.Markdown) else value
        for title, value in shown.items()
    }


def report_link(study: Study) -> str:
    """In Markdown, for descriptions."""
    return f"[See the answer and the main charts](/assets/{group_of(study)}/report)."


def _check_result(name: str, spec: CheckSpec, check: Check) -> dg.AssetCheckResult:
    severity = dg.AssetCheckSeverity.ERROR if spec.is_blocking else dg.AssetCheckSeverity.WARN
    lines = check.finding.replace("\n", "\n\n")  # the UI reads Markdown, which would join single lines
    return dg.AssetCheckResult(
        check_name=name, passed=bool(check.passed), severity=severity, description=lines or None
    )


def _described_tables(asset: Asset) -> Sequence[Table]:
    """The one table of the report is bookkeeping, and its columns would push the answer out of sight."""
    return () if asset.name == "report" else asset.tables


def _schemas(tables: Sequence[Table]) -> dict[str, Any]:
    keys = ("dagster/column_schema", *(f"{table.name}.parquet" for table in tables[1:]))
    return {
        key: dg.TableSchema(
            [dg.TableColumn(column.name, str(column.type), column.description) for column in table.columns]
        )
        for key, table in zip(keys, tables, strict=False)
    }


def published_check(settings: Settings, study: Study) -> dg.AssetChecksDefinition:
    """A run that stops early does not reach it. The study's sensor then evaluates it instead."""
    specs = [
        dg.AssetCheckSpec(
            PUBLISHED_CHECK,
            asset=key_of(study, name),
            description="The figures that this asset shows are those of the published run",
            additional_deps=[key_of(study, publish.NAME)],
        )
        for name in WITH_FIGURES
    ]

    @dg.multi_asset_check(name=f"{group_of(study)}_figures_published", specs=specs, can_subset=True)
    def compute(context: dg.AssetCheckExecutionContext) -> Iterator[dg.AssetCheckResult]:
        published = latest(Output(settings.out, study.name, settings.kind))
        for key in context.selected_asset_check_keys:
            result = evaluate_published(context.instance, key.asset_key, study, published)
            yield dg.AssetCheckResult(
                asset_key=key.asset_key,
                passed=result.passed,
                severity=result.severity,
                description=result.description,
            )

    return compute


def evaluate_published(
    instance: dg.DagsterInstance, key: dg.AssetKey, study: Study, published: Path | None
) -> dg.AssetCheckEvaluation:
    """Figures are in a published run if they come from its extraction, and were computed before it was written."""
    finding = UNPUBLISHED
    if (event := instance.get_latest_materialization_event(key)) and event.asset_materialization:
        extraction = event.asset_materialization.metadata.get(_EXTRACTION)
        run = instance.get_run_by_id(event.run_id)
        if (
            published
            and extraction == dg.MetadataValue.text(manifest(published)["extraction_id"])
            and event.timestamp <= (published / "manifest.json").stat().st_mtime
        ):
            finding = PUBLISHED
        elif run and "held back" in (run.tags.get("result"), run.tags.get(study.name)):
            finding = HELD_BACK
    return dg.AssetCheckEvaluation(
        key, PUBLISHED_CHECK, finding == PUBLISHED, severity=dg.AssetCheckSeverity.WARN, description=finding
    )
