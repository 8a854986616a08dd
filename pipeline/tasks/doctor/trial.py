"""Builds the cohort as a run would, with the same probes and stops, in a folder that is then deleted."""

import time
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from pipeline.cohort.results import Verdict
from pipeline.errors import CohortError
from pipeline.progress import Progress
from pipeline.run.context import RunContext
from pipeline.run.event_reader import EventReader
from pipeline.run.memory import InMemory
from pipeline.run.plan import cohort_plan
from pipeline.study.base import Study
from pipeline.tables.computed import Frames
from pipeline.tables.schema import records
from pipeline.tasks.doctor.findings import MOST_ROWS, Findings, commonest
from pipeline.tasks.settings import Settings

MINUTES = 5
_SAMPLE = 2000
_LOSING = ("referred to, but missing", Verdict.UNKNOWN_UNIT)


class _OutOfTime(Exception):
    pass


def examine_by_trial(location: str, study: Study, progress: Progress, findings: Findings) -> None:
    deadline = time.monotonic() + 60 * MINUTES

    def watch(what: str, done: int = 0, total: int | None = None, unit: str = "") -> None:
        if time.monotonic() > deadline:
            raise _OutOfTime
        progress(what, done, total, unit)

    study = _without_model_or_memory(study)
    with TemporaryDirectory() as folder:
        context, trial = RunContext(Settings(Path(folder), location), study, watch), InMemory()
        try:
            context.begin()
            _examine_tables(trial.compute(cohort_plan(study), context).tables, findings)
        except _OutOfTime:
            findings.problems.append(
                f"The trial run was ended after {MINUTES} minutes. It met no stop until then, but a run still may."
            )
        except CohortError as error:
            findings.problems.append(f"A run would stop. {error}")
        gathered = trial.everything.gathered
        findings.show(
            "Notes of the trial run", ("note",), ([each] for each in dict.fromkeys(gathered("notes")))
        )
        audits = ([*each.values()] for each in gathered("audit"))
        findings.show("How its searches were checked", ("type", "how", "could miss"), audits)
        findings.problems += [
            f"A run would not use {each['count']:,} of the {each['resource']}s that it needs: {each['finding']}."
            for each in gathered("not_understood")
        ]
        _examine_unfound(context, trial, findings)
        findings.problems += gathered("caveats") if study.connection.accept_withheld else []


def _examine_unfound(context: RunContext, trial: InMemory, findings: Findings) -> None:
    """For each event that the trial did not find, what the source has of its type of resource."""
    study, tables = context.study, trial.tables
    found = {
        name
        for each in ("timeline", "input_events", "outcome_events")
        if each in tables
        for name in tables[each]["name"]
    }
    used = {each.name: each for own in study.cohort.stages.values() for each in own}
    with suppress(CohortError, _OutOfTime), closing(context):
        for event in (
            each for each in used.values() if each.is_declared and not (each.is_absent or each.name in found)
        ):
            if "samples" in tables:
                findings.problems.append(
                    f"The event {event.name} was found for nobody. Check its codes against the table."
                )
            reader, resources = (
                EventReader(context.source, study, "doctor"),
                context.source.sample(event.resource, _SAMPLE),
            )
            codes = Counter(
                token for each in reader.codes_in(event, resources) for own in each.values() for token in own
            )
            rows = ([system, code, count] for (system, code), count in codes.most_common(MOST_ROWS))
            findings.show(
                f"The commonest codes where {event.name} would be", ("system", "code", "found"), rows
            )


def _examine_tables(tables: Frames, findings: Findings) -> None:
    flow = [
        [row[name] for name in ("step", "group", "remaining", "excluded")]
        for row in records(tables["attrition"])
    ]
    findings.show("A trial run", ("step", "group", "remaining", "excluded"), flow)
    if tables["decisions"]["excluded_at"].notna().all():
        findings.problems.append(
            "A run would include nobody. The table of the trial run shows where they leave."
        )
    if "events" in tables:
        groups = tables["events"].groupby("name")
        rows = [
            (name, len(own), own["patient_id"].nunique(), commonest(own["code"].dropna()))
            for name, own in groups
        ]
        findings.show("Its events", ("event", "found", "patients", "codes"), rows)
    for row in records(tables["data_quality"]):
        if row["count"] and row["finding"] in _LOSING:
            which = f" for {row['analyte']}, {row['unit']}" if row["analyte"] else ""
            findings.problems.append(
                f"A run would lose {row['count']:,} {row['resource']}s{which}: {row['finding']}."
            )


def _without_model_or_memory(study: Study) -> Study:
    """The cohort needs no model, which might have to be downloaded, and no second night will follow."""
    model = study.model.model_copy(update={"format": "none", "file": None, "url": None})
    search = study.connection.search.model_copy(update={"incremental": False})
    return study.model_copy(
        update={"model": model, "connection": study.connection.model_copy(update={"search": search})}
    )
