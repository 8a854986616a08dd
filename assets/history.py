"""Keeps Dagster's history true to what became of a run: what it published, and which checks it never reached."""

from collections.abc import Collection, Sequence
from typing import Any

import dagster as dg
from dagster._core.events import StepMaterializationData
from dagster._core.instance.utils import RUNLESS_RUN_ID

from pipeline.study.base import Study

Metadata = dict[str, Any]

STATUS = "NOT PUBLISHED"
"""The key of a mark in an asset's metadata."""
HELD_BACK = "Held back: these figures are not the result. The check no_sudden_loss of published_run says why."
UNPUBLISHED = "These figures are not the result, because the run that computed them did not publish them."


def tag_run(instance: dg.DagsterInstance, run: dg.DagsterRun, study: Study, outcome: str) -> None:
    """The list of runs then says what each did to the published result. It has room only for a short tag."""
    has_several = len({key.path[0] for key in run.asset_selection or ()}) > 1
    instance.add_run_tags(run.run_id, {study.name if has_several else "result": outcome})


def skip_unreached_checks(
    instance: dg.DagsterInstance, run_id: str, of: Collection[dg.AssetKey] | None = None
) -> None:
    """Dagster shows every check that a failed run planned as failed, and one that no run stands behind as skipped.

    So each that the run did not reach is planned once more, with no run.
    """
    planned = instance.all_logs(run_id, of_type=dg.DagsterEventType.ASSET_CHECK_EVALUATION_PLANNED)
    events = {
        dg.AssetCheckKey(data.asset_key, data.check_name): event
        for event in (each.get_dagster_event() for each in planned)
        for data in [event.asset_check_planned_data]
        if of is None or data.asset_key in of
    }
    for key, last in instance.event_log_storage.get_latest_asset_check_execution_by_key([*events]).items():
        if last.run_id == run_id and last.status.name == "PLANNED":
            instance.report_dagster_event(events[key], RUNLESS_RUN_ID)


def skip_unreached_assets(instance: dg.DagsterInstance, run_id: str, keys: Collection[dg.AssetKey]) -> None:
    """Likewise for the assets after one that failed, so that the graph is red only where the fault is."""
    for entry in instance.all_logs(run_id, of_type=dg.DagsterEventType.ASSET_MATERIALIZATION_PLANNED):
        if (event := entry.get_dagster_event()).asset_key in keys:
            instance.report_dagster_event(event, RUNLESS_RUN_ID)


def marked(metadata: Metadata, why: str) -> Metadata:
    """Tables and charts open in a window of their own, so each of them says it too. Other assets need no mark."""
    notes = {key: dg.MetadataValue.md(f"**{why}**\n\n{text}") for key, text in _notes(metadata).items()}
    return {STATUS: dg.MetadataValue.text(why), **metadata, **notes} if notes else metadata


def _notes(metadata: Metadata) -> dict[str, str]:
    return {key: each.value for key, each in metadata.items() if isinstance(each, dg.MarkdownMetadataValue)}


def mark_unpublished(instance: dg.DagsterInstance, keys: Sequence[dg.AssetKey], why: str) -> None:
    """Marks the figures that are newer than the last of these assets, which is the published run."""
    entries = instance.get_latest_materialization_events(keys)
    published_at = last.timestamp if (last := entries.get(keys[-1])) else 0
    for entry in filter(None, entries.values()):
        shown = _metadata(entry)
        if entry.timestamp > published_at and _notes(shown) and STATUS not in shown:
            _show_again(instance, entry, marked(shown, why))


def unmark(instance: dg.DagsterInstance, keys: Sequence[dg.AssetKey]) -> None:
    """Takes the marks off, once the figures have been published after all."""
    for entry in filter(None, instance.get_latest_materialization_events(keys).values()):
        if (shown := _metadata(entry)).pop(STATUS, None):
            notes = {
                key: dg.MetadataValue.md(text.partition("\n\n")[2]) for key, text in _notes(shown).items()
            }
            _show_again(instance, entry, shown | notes)


def _metadata(entry: dg.EventLogEntry) -> Metadata:
    return dict(entry.get_dagster_event().step_materialization_data.materialization.metadata)


def _show_again(instance: dg.DagsterInstance, entry: dg.EventLogEntry, metadata: Metadata) -> None:
    """The graph's side panel shows only an asset's last materialisation, so an observation would go unseen.

    The copy keeps the run and the versions, so that nothing looks out of date for it.
    """
    event = entry.get_dagster_event()
    data = StepMaterializationData(
        event.step_materialization_data.materialization._replace(metadata=metadata)
    )
    instance.report_dagster_event(event._replace(event_specific_data=data), entry.run_id)
