"""The Dagster definitions of the studies of a deployment, and a run of one study from Python."""

import json
from collections.abc import Mapping, MutableMapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import dagster as dg

from assets import automation, outdated, published
from assets.graph import build_assets, group_of, study_resource
from assets.shards import Cluster
from assets.signals import signals_passed_on
from pipeline.errors import CohortError
from pipeline.progress import Progress, silent
from pipeline.run import alerts
from pipeline.run.context import DEMO_OUT, Settings, study_of
from pipeline.run.plan import plan
from pipeline.run.publish import NO_LOSS, HeldBack
from pipeline.study.base import Study
from pipeline.study.load import DEFAULT

_NO_LOGS = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
_SHOWN = "FHIR_COHORT_STUDIES_SHOWN"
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
        settings, name = Settings(root, study=file, full=is_on("FULL"), demo=demo), file
        with suppress(CohortError):  # `load` reports it, and the other studies go on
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


def load(
    deployment: Sequence[Settings], needs_any: bool = True
) -> tuple[list[tuple[Settings, Study]], dict[str, str]]:
    """The studies that load, and by file what is wrong with the others."""
    studies, mistakes = [], {}
    for settings in deployment:
        try:
            plan(study := study_of(settings))
            studies.append((settings, study))
        except CohortError as error:
            mistakes[str(settings.study)] = str(error)
    if needs_any and not studies:
        raise CohortError("\n".join(mistakes.values()))
    return studies, mistakes


def build_definitions(
    deployment: Sequence[Settings],
    cluster: Cluster | None = None,
    environment: MutableMapping[str, str] | None = None,
) -> dg.Definitions:
    """A run loads the studies again, in a process that inherits the `environment` of the one that the UI shows.

    So that is where the first load notes what it shows, and a run of a study that would now look different stops.
    """
    environment = {} if environment is None else environment
    shown = json.loads(environment.get(_SHOWN, "{}"))
    pairs, mistakes = load(deployment, needs_any=not shown)
    by_file, outlines = {}, {}
    for settings, study in pairs:
        file, assets = str(settings.study), (cluster.assets if cluster else build_assets)(study, plan(study))
        by_file[file], outlines[file] = (
            _definitions_of(settings, study, assets),
            outdated.outline(study, assets),
        )
    environment.setdefault(_SHOWN, json.dumps(outlines))
    for file in (file for file in shown if shown[file] != outlines.get(file)):
        by_file[file] = outdated.stand_in(shown[file], mistakes.get(file, outdated.RELOAD))
    shared = dg.Definitions(
        schedules=[automation.nightly_reminder(file, mistake) for file, mistake in mistakes.items()],
        sensors=[automation.failure_sensor([study for _, study in pairs])],
        executor=cluster.executor() if cluster else dg.in_process_executor,
    )
    return dg.Definitions.merge(*by_file.values(), shared)


def _definitions_of(
    settings: Settings, study: Study, assets: Sequence[dg.AssetsDefinition]
) -> dg.Definitions:
    return dg.Definitions(
        assets=assets,
        asset_checks=[published.published_check(settings, study)],
        jobs=[published.accept_job(study)],
        schedules=[automation.nightly(study)],
        sensors=[published.publication_sensor(settings, study), automation.freshness_sensor(settings, study)],
        resources={group_of(study): study_resource(settings, study)},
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
