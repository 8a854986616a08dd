"""The Dagster definitions of the studies of a deployment, and a run of one study from Python."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import dagster as dg

from assets import automation
from assets.graph import build_assets, published_check
from assets.resources import group_of, study_resource
from assets.shards import Cluster
from assets.signals import signals_passed_on
from pipeline.errors import CohortError
from pipeline.progress import Progress, silent
from pipeline.run import alerts
from pipeline.run.context import DEMO_OUT, Settings, study_of
from pipeline.run.plan import plan
from pipeline.run.publish import NO_LOSS, HeldBack
from pipeline.study.load import DEFAULT

_NO_LOGS = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
_DEMOS = (DEFAULT, "acute-kidney-injury")
"""Shown unless a study is named. All the bundled ones together would make a graph that nobody can read."""


def from_environment(environment: Mapping[str, str]) -> list[Settings]:
    """The studies of a deployment, from the variables that stand for the options of `run`.

    The first study has FHIR_COHORT_OUT and FHIR_COHORT_MODEL, and each further one a folder in that.
    """

    def get(name: str) -> str | None:
        return environment.get(f"FHIR_COHORT_{name}", "").strip() or None

    def is_on(name: str) -> bool:
        return (get(name) or "").lower() in ("1", "true", "t", "yes", "y", "on")

    is_configured = any(map(get, ("SOURCE", "OUT", "STUDY", "MODEL")))
    demo = is_on("DEMO") or (bool(environment.get("DAGSTER_IS_DEV_CLI")) and not is_configured)
    if demo and get("SOURCE"):
        raise CohortError(
            "Both FHIR_COHORT_DEMO and FHIR_COHORT_SOURCE are set. Unset the one that you do not mean."
        )
    files = [file.strip() for file in (get("STUDY") or ",".join(_DEMOS if demo else [DEFAULT])).split(",")]
    root, deployment = Path(get("OUT") or DEMO_OUT).absolute(), dict[str, Settings]()
    for file in filter(None, files):
        settings = Settings(root, study=file, full=is_on("FULL"), demo=demo)
        name = study_of(settings).name
        if name in deployment:
            raise CohortError(
                f'Two studies are named {name}. Give {file} a name of its own, as in name = "ward-b".'
            )
        prefix = name.upper().replace("-", "_")
        source = get(f"{prefix}_SOURCE") or get("SOURCE")
        model = get(f"{prefix}_MODEL") or (None if deployment else get("MODEL"))
        if not demo and not (source and get("OUT")):
            raise CohortError(
                "Set FHIR_COHORT_SOURCE to a FHIR server's URL or a path, and FHIR_COHORT_OUT to the folder for "
                "the results. To try the product on synthetic data instead, set FHIR_COHORT_DEMO=1."
            )
        out = root / name if deployment else root
        deployment[name] = replace(settings, out=out, source=source, model=Path(model) if model else None)
    return list(deployment.values())


def build_definitions(deployment: Sequence[Settings], cluster: Cluster | None = None) -> dg.Definitions:
    pairs = [(settings, study_of(settings)) for settings in deployment]
    studies = [study for _, study in pairs]
    build = cluster.assets if cluster else build_assets
    watches = (automation.publication_sensor, automation.freshness_sensor)
    return dg.Definitions(
        assets=[asset for study in studies for asset in build(study, plan(study))],
        asset_checks=[published_check(settings, study) for settings, study in pairs],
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
        failed = {check.check_name for check in result.get_asset_check_evaluations() if not check.passed}
        error = HeldBack if NO_LOSS in failed else CohortError
        raise error("\n".join([message, *alerts.send(study.name, "failure", message)]))
    return settings.out / "latest"
