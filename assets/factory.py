"""The studies of a deployment, and a run of one study. Neither needs Dagster, which takes seconds to start."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from assets.signals import signals_passed_on
from pipeline.errors import CohortError
from pipeline.progress import Progress, silent
from pipeline.run import alerts
from pipeline.run.context import DEMO_OUT, RunContext, Settings, study_of
from pipeline.run.execute import guarded, run_all
from pipeline.run.plan import plan
from pipeline.run.publish import NO_LOSS, HeldBack
from pipeline.study.base import Study
from pipeline.study.load import DEFAULT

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


@signals_passed_on()
def run(settings: Settings, progress: Progress = silent) -> Path:
    """Materialises every asset of a study. Returns the folder of the published run, or raises a CohortError."""
    study = study_of(settings)
    assets = plan(study)

    def failure(message: str, checks: Mapping[str, object]) -> CohortError:
        error = HeldBack if NO_LOSS in checks else CohortError
        return error("\n".join([message, *alerts.send(study.name, "failure", message)]))

    try:
        with RunContext(settings, study, progress) as context:
            guarded(context.lock, context, failure)
            guarded(lambda: run_all(assets, context), context, failure)
    except KeyboardInterrupt:
        alerts.send(study.name, "failure", alerts.ENDED_EARLY)
        raise
    return settings.out / "latest"
