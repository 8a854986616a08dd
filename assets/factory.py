"""The Dagster definitions of any set of studies, and a run of one from Python."""

from collections.abc import Sequence
from pathlib import Path

import dagster as dg

from assets import automation, publication
from assets.graph import build_assets, group_of
from assets.resources import study_resource
from assets.shards import Cluster
from assets.signals import signals_passed_on
from pipeline.errors import CohortError
from pipeline.progress import Progress, silent
from pipeline.run import alerts
from pipeline.run.context import study_of
from pipeline.run.plan import plan
from pipeline.run.publish import NO_LOSS, HeldBack
from pipeline.tasks.settings import Settings

_NO_LOGS = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


def build_definitions(deployment: Sequence[Settings], cluster: Cluster | None = None) -> dg.Definitions:
    pairs = [(settings, study_of(settings)) for settings in deployment]
    studies = [study for _, study in pairs]
    build = cluster.assets if cluster else build_assets
    watches = (automation.publication_sensor, automation.freshness_sensor)
    return dg.Definitions(
        assets=[asset for study in studies for asset in build(study, plan(study))],
        asset_checks=[publication.check(settings, study, group_of(study)) for settings, study in pairs],
        jobs=[automation.accept_job(study) for study in studies],
        schedules=[automation.nightly(study) for study in studies],
        sensors=[*(watch(*pair) for pair in pairs for watch in watches), automation.failure_sensor(studies)],
        resources={group_of(study): study_resource(settings, study) for settings, study in pairs},
        executor=cluster.executor() if cluster else dg.in_process_executor,
    )


@signals_passed_on()
def run(settings: Settings, progress: Progress = silent) -> Path:
    """Materialises every asset of a study. Returns the folder of the published run, or raises a CohortError."""
    study = study_of(settings)
    result = dg.materialize(
        build_assets(study, plan(study)),
        resources={group_of(study): study_resource(settings, study, progress)},
        run_config=_NO_LOGS,
        raise_on_error=False,
    )
    if not result.success:
        message = automation.failure_message(result.all_events)
        failed = {each.check_name for each in result.get_asset_check_evaluations() if not each.passed}
        error = HeldBack if NO_LOSS in failed else CohortError
        raise error("\n".join([message, *alerts.send(study.name, "failure", message)]))
    return settings.out / "latest"
