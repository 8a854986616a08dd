"""Tells a user of the UI what each run did to the published result, and whether the figures on show are that result."""

from collections.abc import Iterator
from pathlib import Path

import dagster as dg

from pipeline.run import publish
from pipeline.store.output import Output
from pipeline.store.runs import latest, manifest
from pipeline.study.base import Study
from pipeline.tasks.settings import Settings

CHECK = "published"
FIGURES = ("metrics", "report")
"""The assets that have the check."""
EXTRACTION = "extraction"
"""In their metadata, the id of the extraction that they were computed from."""

PUBLISHED = "These figures are those of the published run."
HELD_BACK = "Held back: these figures are not the result. The check no_sudden_loss of published_run says why."
UNPUBLISHED = "Not published: these figures are not those of the published run."


def tag_run(instance: dg.DagsterInstance, run: dg.DagsterRun, study: Study, outcome: str) -> None:
    """The list of runs then says what each did to the published result. It has room only for a short tag."""
    has_several = len({key.path[0] for key in run.asset_selection or ()}) > 1
    instance.add_run_tags(run.run_id, {study.name if has_several else "result": outcome})


def published_run(settings: Settings, study: Study) -> Path | None:
    return latest(Output(settings.out, study.name, settings.kind))


def evaluation(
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
        key, CHECK, finding == PUBLISHED, severity=dg.AssetCheckSeverity.WARN, description=finding
    )


def check(settings: Settings, study: Study, group: str) -> dg.AssetChecksDefinition:
    """A run that stops early does not reach it. The study's sensor then evaluates it instead."""
    specs = [
        dg.AssetCheckSpec(
            CHECK,
            asset=[group, name],
            description="The figures that this asset shows are those of the published run",
            additional_deps=[dg.AssetKey([group, publish.NAME])],
        )
        for name in FIGURES
    ]

    @dg.multi_asset_check(name=f"{group}_figures_published", specs=specs, can_subset=True)
    def compute(context: dg.AssetCheckExecutionContext) -> Iterator[dg.AssetCheckResult]:
        for key in context.selected_asset_check_keys:
            found = evaluation(context.instance, key.asset_key, study, published_run(settings, study))
            yield dg.AssetCheckResult(
                asset_key=key.asset_key,
                passed=found.passed,
                severity=found.severity,
                description=found.description,
            )

    return compute
