"""`ui`: Dagster's web interface and daemon, on this machine."""

import os
from pathlib import Path
from typing import Annotated

import typer

from assets.cli import options
from assets.cli.terminal import progress, say


def ui(
    source: Annotated[str | None, options.SOURCE] = None,
    out: Annotated[Path | None, options.option("out", "The folder of the results.", "DIR")] = None,
    study: Annotated[
        str | None, options.option("study", "Study files or names, with commas between.", "FILE|NAME")
    ] = None,
    model: options.ModelFile = None,
    full: options.Full = False,
    demo: Annotated[bool, options.option("demo", "Show the synthetic hospital instead of a source.")] = False,
    port: Annotated[int, options.option("port", "The port on 127.0.0.1.", "PORT")] = 3000,
) -> None:
    """Open the assets in the Dagster UI. The nightly schedule runs for as long as this does."""
    if not demo and not (source and out):
        raise typer.BadParameter("give --source and --out, or --demo to look at the synthetic hospital.")
    from assets import instance
    from assets.deployment import from_environment
    from pipeline.run.context import demo_folder, study_of
    from pipeline.store.output import Output

    values = {
        "SOURCE": source,
        "OUT": out or demo_folder((study or "").split(",")[0].strip() or None),
        "STUDY": study,
        "MODEL": model,
        "FULL": full,
        "DEMO": demo,
    }
    os.environ.update({f"FHIR_COHORT_{name}": str(value or "") for name, value in values.items()})
    folders = (
        Output.claim(each.out, study_of(each).name, each.kind) for each in from_environment(os.environ)
    )
    with instance.only_ui(folders, port) as (outputs, port):
        with progress() as report:
            report("Starting the UI")
            home = instance.prepare_home(outputs, report)
        ready = f"The UI is at http://{instance.HOST}:{port}/asset-groups (stop it with Ctrl-C)."
        instance.serve(home, port, lambda: say(ready))
