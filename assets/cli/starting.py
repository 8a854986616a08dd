"""The commands for starting out: `studies`, `init`, `doctor` and `load`."""

from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from assets.cli.options import Source, StudyFile, option
from assets.cli.terminal import progress, say, show_table
from pipeline.errors import CohortError

_HOW_TO_PASTE = """\
## Check these lines, and paste them at the end of the site file. `fhir-cohort init FILE` writes one.
## If the file has one of these [tables] already, put the entries into that table instead.
## Lines after a single "#" are yours to decide. To use one, remove its "#", and any "#" of its [table] and list."""


def studies() -> None:
    """List the bundled studies, which a site file can extend."""
    from pipeline.study.load import bundled_names, load_study

    rows = []
    for study in map(load_study, bundled_names()):
        classes = study.model.classes
        aurocs = ((name, auroc) for name in classes if (auroc := study.expected_auroc(name)))
        expected = ", ".join(
            f"{name} {auroc:g}" if len(classes) > 1 else f"{auroc:g}" for name, auroc in aurocs
        )
        rows.append((study.name, study.title, expected))
    show_table("Bundled studies", ("Name", "Study", "Published AUROC"), rows)
    say("\nTo start from one: fhir-cohort init site.toml --study NAME")


def init(
    file: Annotated[Path, typer.Argument(help="The site file to write, such as site.toml.")],
    study: Annotated[
        str | None,
        option("study", "The bundled study to extend, from `fhir-cohort studies`.", "NAME"),
    ] = None,
) -> None:
    """Write a commented site file that extends a bundled study."""
    from pipeline.study.template import write_site_file

    write_site_file(file, study)
    say(f"Wrote {file}. Next: fhir-cohort doctor --source URL --study {file}")


def doctor(source: Source, study: StudyFile = None) -> None:
    """Examine a source, try a run on it, and print the lines that its site file needs."""
    from pipeline.study.load import load_study
    from pipeline.tasks.doctor.examine import examine
    from pipeline.tasks.doctor.findings import printable, site_lines

    with progress() as show:
        findings = examine(source, load_study(study), show)
    for listing in findings.listings:
        show_table(*listing)
    if findings.problems:
        say("\nTo attend to", "bold")
        say("\n".join(f"- {printable(problem)}" for problem in findings.problems))
    else:
        say("\nThe sample and the trial run show no problem.", "bold")
        say("The next step is `fhir-cohort run`, with the same --source and --study, and a folder for --out.")
    if not findings.suggestions:
        return say("\nThere are no lines to add to the site file.")
    say(f"\n{_HOW_TO_PASTE}\n", "bold")
    say(site_lines(findings.suggestions))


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
    from pipeline.fhir import load as loading
    from pipeline.fhir.http.client import Client
    from pipeline.study.load import load_study
    from pipeline.synthetic.demo import demo_study, hospital

    client = Client(server, load_study(study).connection)
    with closing(client), progress() as show, TemporaryDirectory() as scratch:
        if not alongside and loading.holds_other_data(client):
            raise CohortError(
                f"{client.base} holds patients that this command did not load, and loading replaces "
                "resources that have the same id. Nothing was written. On a test server, add --alongside."
            )
        loaded = loading.load(path or hospital(demo_study(study), Path(scratch)), client, show)
    say(f"Loaded {loaded:,} resources into {client.base}.")
