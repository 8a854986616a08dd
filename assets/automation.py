"""What runs without being asked: the nightly schedule, and the alerts on a failure and on stale results."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import dagster as dg

from assets.graph import Graph, Stopped, group_of
from pipeline.report.page import markdown
from pipeline.run import alerts, publish
from pipeline.store.runs import latest
from pipeline.study.base import Study

_STUDY_TAG = "study"


def nightly(graph: Graph, study: Study) -> dg.ScheduleDefinition:
    return dg.ScheduleDefinition(
        name=f"{graph.group}_nightly",
        job_name=graph.group,
        cron_schedule=f"{study.operation.minute} {study.operation.hour} * * *",
        execution_timezone=str(study.operation.time_zone or study.mapping.time_zone),
        default_status=dg.DefaultScheduleStatus.RUNNING,
    )


def nightly_reminder(file: str, mistake: str) -> dg.ScheduleDefinition:
    """For a study that does not load: a job that fails, and so alerts, with its mistake."""
    name = "broken_" + re.sub(r"\W", "_", file, flags=re.ASCII).strip("_")

    @dg.op(name=f"load_{name}")
    def load() -> None:
        raise Stopped(f"{mistake}\nCorrect it, and reload the definitions.")

    @dg.job(name=name, description=markdown([mistake]), tags={_STUDY_TAG: Path(file).stem})
    def job() -> None:
        load()

    return dg.ScheduleDefinition(
        job=job, cron_schedule="0 2 * * *", default_status=dg.DefaultScheduleStatus.RUNNING
    )


def freshness_sensor(graph: Graph, study: Study) -> dg.SensorDefinition:
    @dg.sensor(
        name=f"{graph.group}_freshness",
        description="Fails the check `fresh`, and alerts once, when the published run has grown old",
        minimum_interval_seconds=900,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def watch(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        run = latest(graph.output)
        check = publish.freshness(run, study)
        if run is None or check.passed or context.cursor == run.name:
            return dg.SensorResult(skip_reason=check.finding)
        problems = alerts.send(study.name, "stale", check.finding)
        evaluation = dg.AssetCheckEvaluation(
            graph.key(publish.NAME),
            publish.FRESH,
            False,
            description=" ".join([check.finding, *problems]),
        )
        return dg.SensorResult(asset_events=[evaluation], cursor=None if problems else run.name)

    return watch


def failure_sensor(studies: Sequence[str]) -> dg.SensorDefinition:
    @dg.run_failure_sensor(
        description="Sends each failure to the webhook and e-mail addresses that are set",
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def failure_alert(context: dg.RunFailureSensorContext) -> None:
        run, events = context.dagster_run, context.get_step_failure_events()
        groups = {key.path[0] for key in run.asset_selection or ()} or {run.job_name.removeprefix("accept_")}
        if len(groups) > 1:  # the other studies of the run may have done well
            groups = {str(event.step_key).partition("__")[0] for event in events} & groups or groups
        names = [study for study in studies if group_of(study) in groups]
        name = ", ".join(names) or run.tags.get(_STUDY_TAG) or ", ".join(studies)
        for problem in alerts.send(name, "failure", failure_message(events)):
            context.log.error(problem)

    return failure_alert


def failure_message(events: Iterable[dg.DagsterEvent]) -> str:
    """What the failed steps said. Only their own messages are known to be fit to share."""
    failures = (getattr(event.event_specific_data, "user_failure_data", None) for event in events)
    messages = dict.fromkeys(failure.description for failure in failures if failure and failure.description)
    return "\n".join(messages) or alerts.ENDED_EARLY
