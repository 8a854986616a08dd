"""`load`: fills a test server."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from assets.cli.options import StudyFile, option
from assets.cli.terminal import progress, say
from pipeline.errors import CohortError


def load(
    server: Annotated[str, option("server", "The test server's base URL.", "URL")],
    path: Annotated[Path | None, typer.Argument(help="A folder of NDJSON files.", metavar="PATH")] = None,
    synthetic: Annotated[bool, option("synthetic", "Load the synthetic hospital instead of files.")] = False,
    alongside: Annotated[bool, option("alongside", "Load even if the server holds other patients.")] = False,
    study: StudyFile = None,
) -> None:
    """Load NDJSON files, or the synthetic hospital, into a test server."""
    if synthetic == (path is not None):
        raise typer.BadParameter("Give either a PATH or --synthetic.")
    from contextlib import closing

    from pipeline.fhir import load as loading
    from pipeline.fhir.http.client import Client
    from pipeline.study.load import load_study

    client = Client(server, load_study(study).connection)
    with closing(client), progress() as show, TemporaryDirectory() as scratch:
        if not alongside and loading.holds_other_data(client):
            raise CohortError(
                f"{client.base} holds patients that this command did not load, and loading replaces "
                "resources that have the same id. Nothing was written. On a test server, add --alongside."
            )
        loaded = loading.load(path or _synthetic_hospital(study, Path(scratch)), client, show)
    say(f"Loaded {loaded:,} resources into {client.base}.")


def _synthetic_hospital(study: str | None, folder: Path) -> Path:
    from pipeline.synthetic.demo import demo_study, hospital

    return hospital(demo_study(study), folder)
