"""The commands for starting out: `studies`, `init`, `doctor` and `load`."""

from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated

import typer

from assets.cli.options import Source, StudyFile, option
from assets.cli.terminal import progress, say, show_table
from pipeline.errors import CohortError

if TYPE_CHECKING:
    from pipeline.study.base import Study

_HOW_TO_PASTE = """\
## Check these lines, and paste them at the end of the site file. `fhir-cohort init FILE` writes one.
## If the file has one of these [tables] already, put the entries into that table instead.
## Lines after a single "#" are yours to decide. To use one, remove its "#", and any "#" of its [table] and list."""


def studies() -> None:
    """List the bundled studies, which a site file can extend."""
    from pipeline.study.load import bundled_names, load_study

    rows = [(study.name, study.title, _expected(study)) for study in map(load_study, bundled_names())]
    show_table("Bundled studies", ("Name", "Study", "Published AUROC"), rows)
    say("\nTo start from one: fhir-cohort init site.toml --study NAME")


def _expected(study: "Study") -> str:
    """The figure that a hospital's own is judged against; with several classes, one for each."""
    aurocs = {name: auroc for name in study.model.classes if (auroc := study.expected_auroc(name))}
    if len(study.model.classes) > 1:
        return ", ".join(f"{name} {auroc:g}" for name, auroc in aurocs.items())
    return "".join(f"{auroc:g}" for auroc in aurocs.values())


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
    say(
        "\nTo attend to" if findings.problems else "\nThe sample and the trial run show no problem.",
        style="bold",
    )
    for problem in findings.problems:
        say(f"- {printable(problem)}")
    if not findings.problems:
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
