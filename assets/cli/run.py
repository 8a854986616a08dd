"""`demo` and `run`: materialise a study's assets, and say what came of it."""

from pathlib import Path
from typing import Annotated

from assets.cli import options
from assets.cli.terminal import progress
from assets.signals import signals_passed_on
from pipeline.tasks.settings import DEMO_OUT, Settings


def demo(
    out: Annotated[
        Path | None,
        options.option(
            "out", f"The folder of the results. The default is {DEMO_OUT}, or a folder in it.", "DIR"
        ),
    ] = None,
    study: options.StudyFile = None,
) -> None:
    """Run a study on a synthetic hospital. Needs no server and no network."""
    from pipeline.run.context import demo_folder

    _run(Settings(out or demo_folder(study), study=study, demo=True))


def run(
    source: options.Source,
    out: options.Out,
    study: options.StudyFile = None,
    model: options.ModelFile = None,
    full: options.Full = False,
    by: options.By = None,
) -> None:
    """Build the cohort from a FHIR source, score it, and publish the metrics and the report."""
    _run(Settings(out, source, study, model, full, by=by))


def _run(settings: Settings) -> None:
    with signals_passed_on(), progress() as report:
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
