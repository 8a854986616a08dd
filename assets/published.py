"""Keeps the UI true to the published run, whether that came from Dagster, the command line or `accept`.

An asset shows what it last computed. The check `published` says whether that is also the published result.
"""

from collections.abc import Iterator
from pathlib import Path

import dagster as dg

from assets.graph import Graph, tag_run
from assets.instance import runs_under_way
from assets.metadata import EXTRACTION, WITH_FIGURES, of_published_run
from pipeline.run import comparison, publish
from pipeline.store.runs import latest, manifest
from pipeline.study.base import Study

PUBLISHED_CHECK = "published"
PUBLISHED = "These figures are those of the published run."
HELD_BACK = "Held back: these figures are not the result. The check no_sudden_loss of published_run says why."
UNPUBLISHED = "Not published: these figures are not those of the published run."
_SUPERSEDED = "A later run was published from the command line. What this asset shows is not of that run."


def published_check(graph: Graph) -> dg.AssetChecksDefinition:
    """A run that stops early does not reach it. The study's sensor then evaluates it instead."""
    specs = [
        dg.AssetCheckSpec(
            PUBLISHED_CHECK,
            asset=graph.key(name),
            description="The figures that this asset shows are those of the published run",
            additional_deps=[graph.key(publish.NAME)],
        )
        for name in WITH_FIGURES
    ]

    @dg.multi_asset_check(name=f"{graph.group}_figures_published", specs=specs, can_subset=True)
    def compute(context: dg.AssetCheckExecutionContext) -> Iterator[dg.AssetCheckResult]:
        graph.require_current(context)
        published = latest(graph.output)
        for key in context.selected_asset_check_keys:
            result = _evaluate(context.instance, key.asset_key, graph, published)
            yield dg.AssetCheckResult(
                asset_key=key.asset_key,
                passed=result.passed,
                severity=result.severity,
                description=result.description,
            )

    return compute


def _evaluate(
    instance: dg.DagsterInstance, key: dg.AssetKey, graph: Graph, published: Path | None
) -> dg.AssetCheckEvaluation:
    """Figures are in a published run if they come from its extraction, and were computed before it was written."""
    finding = UNPUBLISHED
    if (event := instance.get_latest_materialization_event(key)) and event.asset_materialization:
        extraction = event.asset_materialization.metadata.get(EXTRACTION)
        run = instance.get_run_by_id(event.run_id)
        if (
            published
            and extraction == dg.MetadataValue.text(manifest(published)["extraction_id"])
            and event.timestamp <= (published / "manifest.json").stat().st_mtime
        ):
            finding = PUBLISHED
        elif run and "held back" in (run.tags.get("result"), run.tags.get(graph.output.study)):
            finding = HELD_BACK
    return dg.AssetCheckEvaluation(
        key, PUBLISHED_CHECK, finding == PUBLISHED, severity=dg.AssetCheckSeverity.WARN, description=finding
    )


def publication_sensor(graph: Graph, study: Study) -> dg.SensorDefinition:
    @dg.sensor(
        name=f"{graph.group}_published",
        description="Shows runs that were published from the command line, and updates the check `published`",
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def watch(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        instance = context.instance
        if runs_under_way(instance):
            return dg.SensorResult(skip_reason="A run is under way, which may yet publish.")
        run = latest(graph.output)
        last = [record.dagster_run.run_id for record in instance.get_run_records(limit=1)]
        cursor = f"{run} {last}"
        if cursor == context.cursor:
            return dg.SensorResult(skip_reason="Nothing has run or been published since the last look.")
        keys = [graph.key(name) for name in WITH_FIGURES]
        events: list[dg.AssetMaterialization | dg.AssetObservation | dg.AssetCheckEvaluation] = [
            _evaluate(instance, key, graph, run)
            for key in keys
            if instance.get_latest_materialization_event(key)
        ]
        if run and not _is_shown(instance, graph, run):
            events.append(
                dg.AssetMaterialization(graph.key(publish.NAME), metadata=of_published_run(run, study))
            )
            if not _evaluate(instance, graph.key("report"), graph, run).passed:
                events += _from_the_command_line(graph, run)
        return dg.SensorResult(asset_events=events, cursor=cursor)

    return watch


def _is_shown(instance: dg.DagsterInstance, graph: Graph, folder: Path) -> bool:
    event = instance.get_latest_materialization_event(graph.key(publish.NAME))
    shown = event.asset_materialization.metadata.get("run") if event and event.asset_materialization else None
    return shown is not None and Path(str(shown.value)).name == folder.name


def _from_the_command_line(
    graph: Graph, run: Path
) -> Iterator[dg.AssetObservation | dg.AssetCheckEvaluation]:
    """Each check gets that run's result, and each asset a mark that its own figures are not that run's."""
    steps = manifest(run).get("steps", {})
    for asset in (asset for asset in graph.assets if asset.name in steps):
        key = graph.key(asset.name)
        yield dg.AssetObservation(key, _SUPERSEDED, metadata={"superseded": _SUPERSEDED})
        for name, check in steps[asset.name]["checks"].items():
            if name in asset.checks:  # a published run has failed no blocking check
                yield dg.AssetCheckEvaluation(
                    key,
                    name,
                    check["passed"],
                    severity=dg.AssetCheckSeverity.WARN,
                    description=check["finding"] or None,
                )


def accept_job(graph: Graph) -> dg.JobDefinition:
    @dg.op(name=f"accept_{graph.group}_run", required_resource_keys={graph.group})
    def accept(context: dg.OpExecutionContext) -> None:
        folder, study = graph.step(context, lambda run: (publish.accept(run.output), run.study))
        tag_run(context.instance, context.run, study.name, comparison.headline(manifest(folder)))
        shown = of_published_run(folder, study)
        context.log_event(dg.AssetMaterialization(graph.key(publish.NAME), metadata=shown))

    @dg.job(
        name=f"accept_{graph.group}", description="Publishes the run that was held back because data had gone"
    )
    def job() -> None:
        accept()

    return job
