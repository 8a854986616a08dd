"""A study's assets as Dagster takes them, and the resource through which each step reaches the run's context."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from importlib.metadata import version
from typing import Any, TypeVar

import dagster as dg

from assets import metadata
from pipeline.progress import logged, silent
from pipeline.report.page import markdown
from pipeline.run import comparison, publish
from pipeline.run.account import COMPLETE
from pipeline.run.asset import Asset
from pipeline.run.context import RunContext, Settings
from pipeline.run.execute import execute, guarded
from pipeline.run.plan import plan
from pipeline.store.output import Output
from pipeline.store.runs import manifest, require_latest
from pipeline.study.base import Study
from pipeline.tables.computed import Check

T = TypeVar("T")
Context = dg.AssetExecutionContext | dg.AssetCheckExecutionContext | dg.OpExecutionContext
_READ_EARLIER = (
    "This is of the data that an earlier run read. If the source has changed since, materialise all assets."
)


class Stopped(dg.Failure):
    """A step's failure, with the results of the checks that were made, if one of them is at fault."""

    def __init__(self, message: str, checks: Mapping[str, Check] = {}) -> None:
        super().__init__(message, {"result": "The published result has not changed."}, allow_retries=False)
        self.checks = checks


def group_of(study: str) -> str:
    """Dagster's names hold no hyphen."""
    return study.replace("-", "_")


@dataclass(frozen=True)
class Graph:
    """What Dagster is shown of a study."""

    output: Output
    assets: Sequence[Asset]
    title: str = ""
    notice: str = ""
    version: str = ""
    """Dagster marks an asset as out of date when this changes, or the files of an asset before it."""
    outdated: str | None = None
    """Why none of its steps may run."""

    @classmethod
    def of(cls, settings: Settings, study: Study) -> "Graph":
        notice = "Synthetic demo data, and a stand-in model. " if study.model.stand_in else ""
        code_version = f"{version('fhir-cohort')}+{study.hash[:12]}"
        output = Output(settings.out, study.name, settings.kind)
        return cls(output, plan(study), study.title, notice, code_version)

    @property
    def group(self) -> str:
        """The name of the study's job, of its resource, and of the group that holds its groups of assets."""
        return group_of(self.output.study)

    @property
    def report_link(self) -> str:
        return f"[See the answer and the main charts](/assets/{self.group}/report)."

    def key(self, asset: str) -> dg.AssetKey:
        return dg.AssetKey([self.group, asset])

    def dependencies(self) -> dict[str, list[str]]:
        """By asset. They leave out those that the others imply, or the graph would be a thicket of lines."""
        direct, ancestors = {}, dict[str, set[str]]()
        for asset in self.assets:
            needed = {other.name for other in asset.upstream(self.assets)}
            implied = {ancestor for name in needed for ancestor in ancestors[name]}
            direct[asset.name], ancestors[asset.name] = sorted(needed - implied), needed | implied
        return direct

    def step(self, context: Context, work: Callable[[RunContext], T], lock: bool = True) -> T:
        """Does a step's work. Whatever fails reaches Dagster as a message that is fit to share, and as nothing else."""
        self.require_current(context)
        run: RunContext = getattr(context.resources, self.group)
        if lock:
            guarded(run.lock, run, Stopped)
        return guarded(lambda: work(run), run, Stopped)

    def require_current(self, context: Context) -> None:
        if self.outdated:
            tag_run(context.instance, context.run, self.output.study, "not published")
            raise Stopped(self.outdated)


def tag_run(instance: dg.DagsterInstance, run: dg.DagsterRun, study: str, outcome: str) -> None:
    """The list of runs then says what each did to the published result. It has room only for a short tag."""
    has_several = len({key.path[0] for key in run.asset_selection or ()}) > 1
    instance.add_run_tags(run.run_id, {study if has_several else "result": outcome})


def study_resource(settings: Settings, study: Study) -> dg.ResourceDefinition:
    """Only `full` is Dagster config, so that an address with credentials is neither stored nor shown."""
    full = dg.Field(
        bool, settings.full, description="Read everything from the source again, not only what has changed."
    )

    @dg.resource(
        config_schema={"full": full}, description="The source, the model and the output folder of a study"
    )
    def resource(context: dg.InitResourceContext) -> Iterator[RunContext]:
        asked = replace(settings, full=context.resource_config["full"])
        if context.instance and context.run:
            tag_run(context.instance, context.run, study.name, "not published")
            if asked.full:
                context.instance.add_run_tags(context.run.run_id, {"read": "full"})
        log = logged(context.log.info) if context.log else nullcontext(silent)
        with log as progress, RunContext(asked, study, progress) as run:
            yield run

    return resource


def build_assets(graph: Graph) -> list[dg.AssetsDefinition]:
    dependencies = graph.dependencies()
    return [_build_asset(graph, asset, dependencies[asset.name]) for asset in graph.assets]


def _build_asset(graph: Graph, asset: Asset, deps: list[str]) -> dg.AssetsDefinition:
    key = graph.key(asset.name)
    link = graph.report_link if asset.name in ("metrics", publish.NAME) else ""

    @dg.asset(
        key=key,
        deps=map(graph.key, deps),
        description=f"{markdown([asset.description])}. {graph.notice}{link}".strip(),
        group_name=f"{graph.group}/{asset.stage}",
        kinds={"fhir" if asset.reads_source else "parquet"},
        metadata=metadata.schemas(metadata.described(asset)),
        code_version=graph.version,
        check_specs=[
            dg.AssetCheckSpec(name, asset=key, description=spec.description, blocking=spec.is_blocking)
            for name, spec in asset.checks.items()
        ],
        required_resource_keys={graph.group},
        op_tags={"dagster/priority": -graph.assets.index(asset)},  # a selection with gaps runs in order too
    )
    def compute(context: dg.AssetExecutionContext) -> Iterator[Any]:
        try:
            done = graph.step(context, lambda run: execute(asset, graph.assets, run))
        except Stopped as failure:
            yield from _check_results(asset, failure.checks, str(failure.description))
            if publish.NO_LOSS in failure.checks:
                tag_run(context.instance, context.run, graph.output.study, "held back")
            is_retry = context.run.parent_run_id and not asset.starts_extraction
            # A server cannot say whether it has changed since.
            if is_retry and failure.checks.keys() - {COMPLETE}:
                raise Stopped(f"{failure.description}\n{_READ_EARLIER}") from None
            raise

        def describe(run: RunContext) -> dg.MaterializeResult[Any]:
            if asset.name == publish.NAME:
                headline = comparison.headline(manifest(require_latest(run.output)))
                tag_run(context.instance, context.run, graph.output.study, headline)
            return dg.MaterializeResult(
                metadata=metadata.of_asset(asset, graph.assets, done, run),
                check_results=_check_results(asset, done.checks),
                data_version=dg.DataVersion(run.work.digest(asset.name)),
            )

        yield graph.step(context, describe)

    return compute


def _check_results(asset: Asset, checks: Mapping[str, Check], failure: str = "") -> list[dg.AssetCheckResult]:
    """A check that failed with no finding of its own is described by the step's `failure`."""
    results = []
    for name, check in checks.items():
        severity = (
            dg.AssetCheckSeverity.ERROR if asset.checks[name].is_blocking else dg.AssetCheckSeverity.WARN
        )
        finding = check.finding or ("" if check.passed else failure)
        lines = finding.replace("\n", "\n\n") or None  # the UI reads Markdown, which would join single lines
        results.append(
            dg.AssetCheckResult(
                check_name=name, passed=bool(check.passed), severity=severity, description=lines
            )
        )
    return results
