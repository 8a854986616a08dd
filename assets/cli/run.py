"""The commands that run a study: `demo`, `run` and `ui`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from assets.cli.options import SOURCE, By, Full, ModelFile, Out, Source, StudyFile, is_typed, option
from assets.cli.terminal import complain, progress, say
from assets.signals import signals_passed_on

if TYPE_CHECKING:
    from pipeline.run.context import Settings

_DEMO_OUT = option(
    "out", "The folder of the results. The default is fhir-cohort-demo, or a folder in it.", "DIR"
)


def demo(out: Annotated[Path | None, _DEMO_OUT] = None, study: StudyFile = None) -> None:
    """Run a study on a synthetic hospital. Needs no server and no network."""
    from pipeline.run.context import Settings, demo_folder

    _run(Settings(out or demo_folder(study), study=study, demo=True))


def run(
    source: Source,
    out: Out,
    study: StudyFile = None,
    model: ModelFile = None,
    full: Full = False,
    by: By = None,
) -> None:
    """Build the cohort from a FHIR source, score it, and publish the metrics and the report."""
    from pipeline.run.context import Settings

    _run(Settings(out, source, study, model, full, by=by))


def _run(settings: "Settings") -> None:
    with signals_passed_on(), progress() as report:  # a signal may come while these are imported
        from assets import factory
        from assets.cli.closing import show_closing
        from pipeline.run.publish import HeldBack, exact_objections
        from pipeline.store.output import Output

        try:
            latest = factory.run(settings, report)
        except HeldBack as error:
            exact = " ".join(exact_objections(Output.existing(settings.out)))
            raise HeldBack(
                f"{error}\nThe exact counts, for this terminal only: {exact}" if exact else str(error)
            ) from None
    show_closing(latest, settings)


def ui(
    context: typer.Context,
    source: Annotated[str | None, SOURCE] = None,
    out: Annotated[Path | None, option("out", "The folder of the results.", "DIR")] = None,
    study: Annotated[
        str | None, option("study", "Study files or names, with commas between.", "FILE|NAME")
    ] = None,
    model: ModelFile = None,
    full: Full = False,
    demo: Annotated[bool, option("demo", "Show the synthetic hospital instead of a source.")] = False,
    port: Annotated[int, option("port", "The port on 127.0.0.1.", "PORT")] = 3000,
) -> None:
    """Open the assets in the Dagster UI. The nightly schedule runs for as long as this does."""
    if not demo and not (source and out):
        raise typer.BadParameter("give --source and --out, or --demo to look at the synthetic hospital.")
    if demo and is_typed(context, "model"):
        raise typer.BadParameter(
            "a demo loads no model of yours. Give --source and --out in place of --demo."
        )
    from assets import instance
    from assets.factory import from_environment, load
    from pipeline.run.context import demo_folder
    from pipeline.store.output import Output

    out = out or demo_folder((study or "").split(",")[0].strip() or None)
    values = {"SOURCE": source, "OUT": out, "STUDY": study, "MODEL": model, "FULL": full, "DEMO": demo}
    os.environ.update({f"FHIR_COHORT_{name}": str(value or "") for name, value in values.items()})
    studies, mistakes = load(from_environment(os.environ))
    for mistake in mistakes.values():
        complain(mistake)
    folders = (Output.claim(settings.out, loaded.name, settings.kind) for settings, loaded in studies)
    with instance.only_ui(folders, port) as (outputs, port):
        with progress() as report:
            report("Starting the UI")
            home = instance.prepare_home(outputs, report)
        ready = f"The UI is at http://{instance.HOST}:{port}/asset-groups (stop it with Ctrl-C)."
        instance.serve(home, port, lambda: say(ready))
