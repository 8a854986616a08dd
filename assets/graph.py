"""A study's assets as Dagster takes them, and the resource through which each step reaches the run's context."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from importlib.metadata import version
from typing import Any, TypeVar

import dagster as dg

from assets import metadata
from pipeline.progress import Progress, logged, silent
from pipeline.report.page import markdown
from pipeline.run import comparison, publish
from pipeline.run.asset import Asset
from pipeline.run.context import RunContext, Settings
from pipeline.run.execute import execute, guarded
from pipeline.store.runs import manifest, require_latest
from pipeline.study.base import Study
from pipeline.tables.computed import Check, CheckSpec

T = TypeVar("T")
_VERSION = version("fhir-cohort")
_READ_EARLIER = (
    "This is of the data that an earlier run read. If the source has changed since, materialise all assets."
)


def group_of(study: Study) -> str:
    """The name of the study's job, of its resource, and of the group that holds its groups of assets."""
    return study.name.replace("-", "_")


def key_of(study: Study, asset: str) -> dg.AssetKey:
    return dg.AssetKey([group_of(study), asset])


def study_resource(
    settings: Settings, study: Study, progress: Progress | None = None
) -> dg.ResourceDefinition:
    """With no `progress`, it writes to Dagster's log.

    Only `full` is Dagster config, so that an address with credentials is neither stored nor shown.
    """
    full = dg.Field(
        bool, settings.full, description="Read everything from the source again, not only what has changed."
    )

    @dg.resource(
        config_schema={"full": full}, description="The source, the model and the output folder of a study"
    )
    def resource(context: dg.InitResourceContext) -> Iterator[RunContext]:
        if context.instance and context.run:
            tag_run(context.instance, context.run, study.name, "not published")
            if context.resource_config["full"]:
                context.instance.add_run_tags(context.run.run_id, {"read": "full"})
        with ExitStack() as stack:
            report = progress or (stack.enter_context(logged(context.log.info)) if context.log else silent)
            run = RunContext(replace(settings, full=context.resource_config["full"]), study, report)
            stack.callback(run.unlock)
            stack.callback(run.close)
            yield run

    return resource


class Stopped(dg.Failure):
    """A step's failure, with the check that is at fault, if one is."""

    def __init__(self, message: str, check: str | None = None) -> None:
        super().__init__(message, {"result": "The published result has not changed."}, allow_retries=False)
        self.check = check


def in_step(
    context: dg.AssetExecutionContext | dg.OpExecutionContext,
    study: Study,
    work: Callable[[RunContext], T],
    lock: bool = True,
) -> T:
    """Does a step's work. Whatever fails reaches Dagster as a message that is fit to share, and as nothing else."""
    run: RunContext = getattr(context.resources, group_of(study))
    if lock:
        guarded(run.lock, run, Stopped)
    return guarded(lambda: work(run), run, Stopped)


def tag_run(instance: dg.DagsterInstance, run: dg.DagsterRun, study: str, outcome: str) -> None:
    """The list of runs then says what each did to the published result. It has room only for a short tag."""
    has_several = len({key.path[0] for key in run.asset_selection or ()}) > 1
    instance.add_run_tags(run.run_id, {study if has_several else "result": outcome})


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
        metadata=metadata.schemas(metadata.described(asset)),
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
            tag_run(context.instance, context.run, study.name, "held back")
        # A server cannot say whether it has changed since.
        is_retry = context.run.parent_run_id and not asset.starts_extraction
        raise Stopped(f"{materialised.stop}\n{_READ_EARLIER}" if is_retry else materialised.stop)

    def describe(run: RunContext) -> dg.MaterializeResult[Any]:
        if asset.name == publish.NAME:
            headline = comparison.headline(manifest(require_latest(run.output)))
            tag_run(context.instance, context.run, study.name, headline)
        return dg.MaterializeResult(
            metadata=metadata.of_asset(asset, assets, materialised, run),
            check_results=results,
            data_version=dg.DataVersion(run.work.digest(asset.name)),
        )

    yield in_step(context, study, describe)


def report_link(study: Study) -> str:
    """In Markdown, for descriptions."""
    return f"[See the answer and the main charts](/assets/{group_of(study)}/report)."


def _check_result(name: str, spec: CheckSpec, check: Check) -> dg.AssetCheckResult:
    severity = dg.AssetCheckSeverity.ERROR if spec.is_blocking else dg.AssetCheckSeverity.WARN
    lines = check.finding.replace("\n", "\n\n")  # the UI reads Markdown, which would join single lines
    return dg.AssetCheckResult(
        check_name=name, passed=bool(check.passed), severity=severity, description=lines or None
    )
