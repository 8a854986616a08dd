"""A copy of each study's shared report in Dagster's database, from which the webserver shows it.

The webserver therefore needs no access to an output folder, and cannot give out anything else in one.
"""

from pathlib import Path

import dagster as dg

FIRST = "first study"
"""In a code location's metadata, the study whose groups the first page shows."""
PAGE = "/assets/{study}/report"
QUERY = "shared"
"""With it, `assets.webserver` answers with the report. Dagster's own webserver shows the asset's page instead."""


def link(study: str) -> str:
    return f"{PAGE.format(study=study)}?{QUERY}"


def store(instance: dg.DagsterInstance, study: str, run: Path) -> None:
    """Replaces the copy with the report of this published run."""
    report = (run / "report.html").read_text(encoding="utf-8")
    instance.run_storage.set_cursor_values({_key(study, "report"): report, _key(study, "run"): run.name})


def stored(instance: dg.DagsterInstance, study: str, what: str = "report") -> str | None:
    """The report, or with `run` the id of its run."""
    return instance.run_storage.get_cursor_values({_key(study, what)}).get(_key(study, what))


def _key(study: str, what: str) -> str:
    return f"fhir-cohort/{study}/{what}"
