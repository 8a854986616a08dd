"""Keeps the UI true to the published run, whether that came from Dagster, the command line or `accept`.

An asset shows what it last computed. The check `published` says whether that is also the published result.
"""

from collections.abc import Iterator
from pathlib import Path

import dagster as dg

from assets.graph import group_of, in_step, key_of, tag_run
from assets.instance import runs_under_way
from assets.metadata import EXTRACTION, WITH_FIGURES, of_published_run
from pipeline.run import comparison, publish
from pipeline.run.context import Settings
from pipeline.run.plan import plan
from pipeline.store.output import Output
from pipeline.store.runs import latest, manifest
from pipeline.study.base import Study

PUBLISHED_CHECK = "published"
PUBLISHED = "These figures are those of the published run."
HELD_BACK = "Held back: these figures are not the result. The check no_sudden_loss of published_run says why."
UNPUBLISHED = "Not published: these figures are not those of the published run."
_SUPERSEDED = "A later run was published from the command line. What this asset shows is not of that run."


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
            result = _evaluate(context.instance, key.asset_key, study, published)
            yield dg.AssetCheckResult(
                asset_key=key.asset_key,
                passed=result.passed,
                severity=result.severity,
                description=result.description,
            )

    return compute


def _evaluate(
    instance: dg.DagsterInstance, key: dg.AssetKey, study: Study, published: Path | None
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
        elif run and "held back" in (run.tags.get("result"), run.tags.get(study.name)):
            finding = HELD_BACK
    return dg.AssetCheckEvaluation(
        key, PUBLISHED_CHECK, finding == PUBLISHED, severity=dg.AssetCheckSeverity.WARN, description=finding
    )


def publication_sensor(settings: Settings, study: Study) -> dg.SensorDefinition:
    @dg.sensor(
        name=f"{group_of(study)}_published",
        description="Shows runs that were published from the command line, and updates the check `published`",
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def watch(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        instance = context.instance
        if runs_under_way(instance):
            return dg.SensorResult(skip_reason="A run is under way, which may yet publish.")
        run = latest(Output(settings.out, study.name, settings.kind))
        last = [record.dagster_run.run_id for record in instance.get_run_records(limit=1)]
        cursor = f"{run} {last}"
        if cursor == context.cursor:
            return dg.SensorResult(skip_reason="Nothing has run or been published since the last look.")
        keys = [key_of(study, name) for name in WITH_FIGURES]
        events: list[dg.AssetMaterialization | dg.AssetObservation | dg.AssetCheckEvaluation] = [
            _evaluate(instance, key, study, run)
            for key in keys
            if instance.get_latest_materialization_event(key)
        ]
        if run and not _is_shown(instance, study, run):
            events.append(_published(study, run))
            if not _evaluate(instance, key_of(study, "report"), study, run).passed:
                events += _from_the_command_line(study, run)
        return dg.SensorResult(asset_events=events, cursor=cursor)

    return watch


def _is_shown(instance: dg.DagsterInstance, study: Study, folder: Path) -> bool:
    event = instance.get_latest_materialization_event(key_of(study, publish.NAME))
    shown = event.asset_materialization.metadata.get("run") if event and event.asset_materialization else None
    return shown is not None and Path(str(shown.value)).name == folder.name


def _from_the_command_line(
    study: Study, run: Path
) -> Iterator[dg.AssetObservation | dg.AssetCheckEvaluation]:
    """Each check gets that run's result, and each asset a mark that its own figures are not that run's."""
    steps = manifest(run).get("steps", {})
    for asset in (asset for asset in plan(study) if asset.name in steps):
        key = key_of(study, asset.name)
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


def accept_job(study: Study) -> dg.JobDefinition:
    @dg.op(name=f"accept_{group_of(study)}_run", required_resource_keys={group_of(study)})
    def accept(context: dg.OpExecutionContext) -> None:
        run = in_step(context, study, lambda run: publish.accept(run.output))
        tag_run(context.instance, context.run, study.name, comparison.headline(manifest(run)))
        context.log_event(_published(study, run))

    @dg.job(
        name=f"accept_{group_of(study)}",
        description="Publishes the run that was held back because data had gone",
    )
    def job() -> None:
        accept()

    return job


def _published(study: Study, folder: Path) -> dg.AssetMaterialization:
    return dg.AssetMaterialization(key_of(study, publish.NAME), metadata=of_published_run(folder, study))
