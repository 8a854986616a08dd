"""The studies of a deployment, from the variables that stand for the options of `run`."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from pipeline.errors import CohortError
from pipeline.run.context import study_of
from pipeline.study.load import DEFAULT
from pipeline.tasks.settings import DEMO_OUT, Settings

_DEMOS = (DEFAULT, "acute-kidney-injury")
"""Shown unless a study is named. All the bundled ones together would make a graph that nobody can read."""


def from_environment(environment: Mapping[str, str]) -> list[Settings]:
    """The first study has FHIR_COHORT_OUT and FHIR_COHORT_MODEL, and each further one a folder in that."""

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
    files = [each.strip() for each in (get("STUDY") or ",".join(_DEMOS if demo else [DEFAULT])).split(",")]
    root, deployment = Path(get("OUT") or DEMO_OUT).absolute(), dict[str, Settings]()
    for file in filter(None, files):
        settings = Settings(root, study=file, full=is_on("FULL"), demo=demo)
        name = study_of(settings).name
        if name in deployment:
            raise CohortError(
                f'Two studies are named {name}. Give {file} a name of its own, as in name = "ward-b".'
            )
        own = name.upper().replace("-", "_")
        source = get(f"{own}_SOURCE") or get("SOURCE")
        model = get(f"{own}_MODEL") or (None if deployment else get("MODEL"))
        if not demo and not (source and get("OUT")):
            raise CohortError(
                "Set FHIR_COHORT_SOURCE to a FHIR server's URL or a path, and FHIR_COHORT_OUT to the folder for "
                "the results. To try the product on synthetic data instead, set FHIR_COHORT_DEMO=1."
            )
        out = root / name if deployment else root
        deployment[name] = replace(settings, out=out, source=source, model=Path(model) if model else None)
    return list(deployment.values())
