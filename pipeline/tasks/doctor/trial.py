"""Builds the cohort as a run would, with the same probes and stops, in a folder that is then deleted."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import pandas as pd

from pipeline.cohort import stops
from pipeline.errors import CohortError
from pipeline.progress import Progress
from pipeline.run import cohort
from pipeline.run.context import RunContext
from pipeline.run.execute import run_all, written_by
from pipeline.study.base import Study
from pipeline.tables.collection import Tables
from pipeline.tables.events import Fault
from pipeline.tables.extracted import owners_of
from pipeline.tables.schema import records
from pipeline.tasks.doctor.findings import Findings, Suggestion, commonest, share
from pipeline.tasks.doctor.labs import unit_remedy
from pipeline.tasks.doctor.sample import sought_results
from pipeline.tasks.settings import Settings

MINUTES = 5
_PASSED_OVER = ("units_convert", "analytes_arrive", "events_arrive", "outcomes_arrive")
"""These stops are listed, and the trial goes on, since what follows them shows their cause."""
_EVENTS = ("index_occurrences", "timeline", "input_events", "outcome_events")


class OutOfTime(Exception):
    pass


@dataclass(frozen=True)
class Trial:
    """The tables as far as it came. With no `context`, none was made."""

    tables: Tables = field(default_factory=lambda: Tables({}, {}))
    context: RunContext | None = None

    @cached_property
    def found(self) -> set[str]:
        """The diagnoses, analytes and events that it read."""
        read = (self.tables.select(table, ["name"]) for table in _EVENTS if table in self.tables)
        return {name for events in read for name in events["name"].unique()}

    def never_found(self, name: str) -> bool:
        """Whether it came to its end with some samples, and yet without this event."""
        if not (self.context and len(self.tables.get("samples", ()))):
            return False
        return self.context.study.cohort.events[name].is_declared and name not in self.found


@contextmanager
def trial_run(location: str, study: Study, progress: Progress, findings: Findings) -> Iterator[Trial]:
    """Its source can be read until the block ends."""
    deadline = time.monotonic() + 60 * MINUTES

    def watch(what: str, done: int = 0, total: int | None = None, unit: str = "") -> None:
        if time.monotonic() > deadline:
            raise OutOfTime
        progress(what, done, total, unit)

    tried = _without_model_or_memory(_with_deaths(study, findings))
    assets, stops = cohort.assets(tried), []
    with (
        TemporaryDirectory() as folder,
        closing(RunContext(Settings(Path(folder), location), tried, watch)) as context,
    ):
        try:
            run_all(assets, context, _PASSED_OVER)
        except OutOfTime:
            findings.problems.append(
                f"The trial run was ended after {MINUTES} minutes, and a run may still stop at a later step. "
                "`fhir-cohort run` has no such limit."
            )
        except CohortError as error:
            stops.append(str(error))
        tables = written_by(assets, context)
        checks = (
            item for name, facts in tables.facts.items() for item in facts["steps"][name]["checks"].items()
        )
        stops[:0] = (
            check["finding"] for name, check in checks if name in _PASSED_OVER and not check["passed"]
        )
        findings.problems += [f"A run would stop. {stop}" for stop in stops]
        if "data_quality" in tables:
            _examine_tables(tables, study, findings)
        gathered = tables.gathered
        findings.show(
            "Notes of the trial run", ("note",), ([note] for note in dict.fromkeys(gathered("notes")))
        )
        audits = ([*audit.values()] for audit in gathered("audit"))
        findings.show("How its searches were checked", ("type", "how", "could miss"), audits)
        findings.problems += [
            f"A run would not use {unused['count']:,} of the {unused['resource']}s that it needs: {unused['finding']}."
            for unused in gathered("not_understood")
        ]
        findings.problems += gathered("caveats") if study.connection.accept_withheld else []
        yield Trial(tables, context)


def _with_deaths(study: Study, findings: Findings) -> Study:
    """Only the hospital knows the answer, and the trial should show what else there is to do meanwhile."""
    outcome = study.cohort.outcome
    if not (outcome and outcome.counts_later_deaths and study.mapping.deaths is None):
        return study
    findings.problems.append(
        "A run would stop until the site file says which deaths the source learns of. See the lines below."
    )
    why = 'The outcome counts deaths after discharge. Write "all" only if the source learns of those too.'
    findings.suggestions.append(Suggestion("mapping", "deaths", "in_hospital", why, is_sure=False))
    return study.model_copy(update={"mapping": study.mapping.model_copy(update={"deaths": "all"})})


def _examine_tables(tables: Tables, study: Study, findings: Findings) -> None:
    flow = [
        [row[name] for name in ("step", "group", "remaining", "excluded")]
        for row in records(tables["attrition"])
    ]
    findings.show("A trial run", ("step", "group", "remaining", "excluded"), flow)
    if tables["decisions"]["excluded_at"].notna().all():
        last = tables["decisions"].groupby(["excluded_at", "reason"]).size().nlargest(3)
        reasons = "; ".join(
            f"{count:,} at {step} ({reason})" for step, reason, count in last.reset_index().values
        )
        findings.problems.append(f"A run would include nobody. The commonest exclusions are: {reasons}.")
    inputs, model = tables.get("samples", pd.DataFrame()).filter(study.model_inputs), study.model
    empty = [str(name) for name in inputs if len(inputs) and inputs[name].isna().all()]
    if len(unfilled := [name for name in empty if name not in model.fill]) > (model.max_missing or 0):
        findings.problems.append(
            f"No sample has a value for {', '.join(unfilled)}, so the model may score nobody. Map the events behind "
            "it. Or, if a fixed value is right for every patient, give that under [model.fill]."
        )
    events = tables.select("events", ["name", "patient_id", "code"]).groupby("name")
    rows = [
        (name, len(group), group["patient_id"].nunique(), commonest(group["code"].dropna()))
        for name, group in events
    ]
    findings.show("Its events", ("event", "found", "patients", "codes"), rows)
    for row in records(tables["data_quality"]):
        lost = f"A run would lose {row['count']:,} {row['resource']}s"
        if row["count"] and row["finding"] == "referred to, but missing":
            findings.problems.append(f"{lost}: {row['finding']}. Check that the source holds them all.")
        elif row["count"] and row["finding"] == Fault.UNKNOWN_UNIT:
            remedy = unit_remedy(
                study, sought_results(study)[row["analyte"]], None if row["unit"] == "none" else row["unit"]
            )
            findings.problems.append(f"{lost} for {row['analyte']}: {row['finding']}. {remedy}")


def _without_model_or_memory(study: Study) -> Study:
    """The cohort needs no model, which might have to be downloaded, and no second night will follow."""
    model = study.model.model_copy(update={"format": "none", "file": None, "url": None})
    search = study.connection.search.model_copy(update={"incremental": False})
    connection = study.connection.model_copy(update={"search": search})
    exact = study.analysis.model_copy(update={"min_count": 1})  # what `doctor` prints is not shared
    return study.model_copy(update={"model": model, "connection": connection, "analysis": exact})


LATEST = 20
_FEW = 0.25


class Coverage(NamedTuple):
    has: pd.DataFrame
    """A flag for each analyte or event, by patient id. The rows are in the order of time."""
    rows: str
    """What the rows are."""
    owners: dict[str, str]

    @property
    def scarce(self) -> dict[str, str]:
        """A sentence on each that few rows have, or few of the latest where many earlier ones do."""
        sentences = {}
        for name in map(str, self.has if len(self.has) >= LATEST else ()):
            flags = self.has[name]
            earlier, latest = flags.iloc[:-LATEST], flags.iloc[-LATEST:]
            if earlier.mean() >= _FEW and latest.mean() <= _FEW * earlier.mean():
                sentences[name] = (
                    f"{name} has stopped coming: {_share(earlier)} of the earlier {self.rows} have a usable result, "
                    f"and {_share(latest)} of the latest {LATEST}."
                )
            elif flags.mean() < _FEW:
                how_many = f"Only {_share(flags)}" if flags.any() else "None"
                sentences[name] = (
                    f"{how_many} of the {len(flags):,} {self.rows} have a usable result for {name} at all."
                )
        return sentences

    def listed(self) -> list[tuple[str, str, str]]:
        return [
            (str(name), _share(flags), _share(flags.iloc[-LATEST:]))
            for name, flags in self.has.items()
            if len(flags)
        ]

    def latest_without(self, *names: str) -> dict[str, str]:
        """The latest patients who lack one of these, by each key that their results may name them by."""
        patients = set(self.has.index[~self.has[list(names)].all(axis="columns")][-LATEST:])
        return {key: patient for key, patient in self.owners.items() if patient in patients}


def coverage_of(trial: Trial, study: Study) -> Coverage:
    """It is empty where the trial did not get as far as the inputs."""
    if trial.context is None or "inputs" not in trial.tables:
        return Coverage(pd.DataFrame(), "", {})
    valued = {name for taken in study.cohort.inputs.values() if taken.needs_value for name in taken.event}
    verdicts = "after_labs" if "after_labs" in trial.tables else "candidates"
    with trial.context.database(trial.tables) as db:
        names = [name for name in sought_results(study) if name in valued]
        has = stops.arrivals(db, stops.with_index("inputs", verdicts), "input_events", names, study)
    return Coverage(has[names].astype(bool), stops.index_word(study), owners_of(trial.tables["patients"]))


def _share(flags: "pd.Series[bool]") -> str:
    return share(int(flags.sum()), len(flags))
