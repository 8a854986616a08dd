"""`doctor`: what a source holds, before anything is extracted."""

from assets.cli import options
from assets.cli.terminal import progress, say, show_table

_HOW_TO_PASTE = """\
## Check these lines, and paste them at the end of the site file. `fhir-cohort init FILE` writes one.
## If the file has one of these [tables] already, put the entries into that table instead.
## Lines after a single "#" are yours to decide. To use one, remove its "#", and any "#" of its [table] and list."""


def doctor(source: options.Source, study: options.StudyFile = None) -> None:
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
