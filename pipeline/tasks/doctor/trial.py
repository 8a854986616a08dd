"""Builds the cohort as a run would, with the same probes and stops, in a folder that is then deleted."""

import time
from contextlib import ExitStack, closing
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from pipeline.cohort import stops
from pipeline.errors import CohortError
from pipeline.progress import Progress
from pipeline.run import cohort
from pipeline.run.context import RunContext, Settings
from pipeline.run.execute import run_all, written_by
from pipeline.study.base import Study
from pipeline.tables.collection import Tables
from pipeline.tables.events import Fault
from pipeline.tables.extracted import owners_of
from pipeline.tables.schema import records
from pipeline.tasks.doctor.findings import Findings, changed, commonest, share_of
from pipeline.tasks.doctor.labs import unit_remedy
from pipeline.tasks.doctor.sample import Sample

MINUTES = 5
LATEST = 20
_FEW = 0.25
_EVENTS = ("index_occurrences", "timeline", "input_events", "outcome_events")


class OutOfTime(Exception):
    pass


class Trial:
    """Its tables go as far as it came."""

    def __init__(self, sample: Sample) -> None:
        self._study, self._analytes = sample.study, sample.analytes
        self.findings, self.tables = Findings(), Tables({}, {})
        self.context: RunContext | None = None

    def run(self, location: str, progress: Progress, held: ExitStack) -> None:
        """Its tables and its source can be read until `held` is closed."""
        deadline, findings, stopped = time.monotonic() + 60 * MINUTES, self.findings, []

        def watch(what: str, done: int = 0, total: int | None = None, unit: str = "") -> None:
            if time.monotonic() > deadline:
                raise OutOfTime
            progress(what, done, total, unit)

        assets = cohort.assets(study := self._study_to_try())
        folder = Path(held.enter_context(TemporaryDirectory()))
        self.context = held.enter_context(closing(RunContext(Settings(folder, location), study, watch)))
        # These stops are listed, and the trial goes on, since what follows them shows their cause.
        passed_over = ("units_convert", study.cohort.name_of("events_arrive"), "outcomes_arrive")
        try:
            run_all(assets, self.context, passed_over)
        except OutOfTime:
            findings.problems.append(
                f"The trial run was ended after {MINUTES} minutes, and a run may still stop at a later step. "
                "`fhir-cohort run` has no such limit."
            )
        except CohortError as error:
            stopped.append(str(error))
        self.tables = tables = written_by(assets, self.context)
        checks = (
            item for name, facts in tables.facts.items() for item in facts["steps"][name]["checks"].items()
        )
        failed = [check["finding"] for name, check in checks if name in passed_over and not check["passed"]]
        findings.problems += [f"A run would stop. {stop}" for stop in failed + stopped]
        if "data_quality" in tables:
            self._examine_tables()
        findings.show("Notes of the trial run", ("note",), zip(dict.fromkeys(tables.gathered("notes"))))
        audits = (audit.values() for audit in tables.gathered("audit"))
        findings.show("How its searches were checked", ("type", "how", "could miss"), audits)
        findings.problems += [
            f"A run would not use {unused['count']:,} of the {unused['resource']}s that it needs: {unused['finding']}."
            for unused in tables.gathered("not_understood")
        ]
        findings.problems += tables.gathered("caveats") if study.connection.accept_withheld else []

    def _study_to_try(self) -> Study:
        """The cohort needs no model, which might have to be downloaded, and no second night will follow."""
        study, outcome = self._study, self._study.cohort.outcome
        if outcome and outcome.counts_later_deaths and study.mapping.deaths is None:
            # Only the hospital knows the answer, and the trial should show what else there is to do meanwhile.
            study = changed(study, "mapping", deaths="all")
            self.findings.problems.append(
                "A run would stop until the site file says which deaths the source learns of. See the lines below."
            )
            why = 'The outcome counts deaths after discharge. Write "all" only if the source learns of those too.'
            self.findings.suggest("mapping", "deaths", "in_hospital", why, is_sure=False)
        study = changed(study, "model", format="none", file=None, url=None)
        study = changed(study, "connection.search", incremental=False)
        return changed(study, "analysis", min_count=1)  # what `doctor` prints is not shared

    def _examine_tables(self) -> None:
        tables, findings, model = self.tables, self.findings, self._study.model
        header = ["step", "group", "remaining", "excluded"]
        findings.show("A trial run", header, (row.values() for row in records(tables["attrition"][header])))
        if tables["decisions"]["excluded_at"].notna().all():
            last = tables["decisions"].groupby(["excluded_at", "reason"]).size().nlargest(3).reset_index()
            reasons = "; ".join(f"{count:,} at {step} ({reason})" for step, reason, count in last.values)
            findings.problems.append(f"A run would include nobody. The commonest exclusions are: {reasons}.")
        inputs = tables.get("samples", pd.DataFrame()).filter(self._study.model_inputs)
        empty = [str(name) for name in inputs if len(inputs) and inputs[name].isna().all()]
        if len(unfilled := [name for name in empty if name not in model.fill]) > (model.max_missing or 0):
            findings.problems.append(
                f"No sample has a value for {', '.join(unfilled)}, so the model may score nobody. Map the events "
                "behind it. Or, if a fixed value is right for every patient, give that under [model.fill]."
            )
        rows = [
            (name, len(events), events["patient_id"].nunique(), commonest(events["code"].dropna()))
            for name, events in tables.select("events", ["name", "patient_id", "code"]).groupby("name")
        ]
        findings.show("Its events", ("event", "found", "patients", "codes"), rows)
        for row in records(tables["data_quality"]):
            lost = f"A run would lose {row['count']:,} {row['resource']}s"
            if row["count"] and row["finding"] == "referred to, but missing":
                findings.problems.append(f"{lost}: {row['finding']}. Check that the source holds them all.")
            elif row["count"] and row["finding"] == Fault.UNKNOWN_UNIT:
                unit = None if row["unit"] == "none" else row["unit"]
                remedy = unit_remedy(self._study, self._analytes[row["analyte"]], unit)
                findings.problems.append(f"{lost} for {row['analyte']}: {row['finding']}. {remedy}")

    @cached_property
    def events_read(self) -> set[str]:
        """The names of the diagnoses, analytes and other events that it found."""
        read = (self.tables.select(table, ["name"]) for table in _EVENTS if table in self.tables)
        return {name for events in read for name in events["name"].unique()}

    def never_found(self, name: str) -> bool:
        """Whether it came to its end with some samples, and yet without this event."""
        has_samples = len(self.tables.get("samples", ())) > 0
        return has_samples and self._study.cohort.events[name].is_declared and name not in self.events_read

    @cached_property
    def coverage(self) -> pd.DataFrame:
        """Whether each index event has each result, by patient id and in the order of time."""
        if self.context is None or "inputs" not in self.tables:
            return pd.DataFrame()
        inputs = self._study.cohort.inputs.values()
        valued = {name for taken in inputs if taken.needs_value for name in taken.event}
        names = [name for name in self._analytes if name in valued]
        rows = stops.with_index("inputs", "after_labs" if "after_labs" in self.tables else "candidates")
        with self.context.database(self.tables) as db:
            return stops.arrivals(db, rows, "input_events", names, self._study)[names].astype(bool)

    @cached_property
    def scarce(self) -> dict[str, str]:
        """A sentence on each result that few have, or few of the latest where many earlier ones do."""
        sentences, rows = {}, stops.index_word(self._study)
        for name, flags in self.coverage.items() if len(self.coverage) >= LATEST else ():
            earlier, latest = flags.iloc[:-LATEST], flags.iloc[-LATEST:]
            if earlier.mean() >= _FEW and latest.mean() <= _FEW * earlier.mean():
                sentences[str(name)] = (
                    f"{name} has stopped coming: {share_of(earlier)} of the earlier {rows} have a usable result, "
                    f"and {share_of(latest)} of the latest {LATEST}."
                )
            elif flags.mean() < _FEW:
                few = f"Only {share_of(flags)}" if flags.any() else "None"
                sentences[str(name)] = (
                    f"{few} of the {len(flags):,} {rows} have a usable result for {name} at all."
                )
        return sentences

    def latest_without(self, *names: str) -> dict[str, str]:
        """The latest patients who lack one of these, by each key that their results may name them by."""
        patients = set(self.coverage.index[~self.coverage[list(names)].all(axis="columns")][-LATEST:])
        owners = owners_of(self.tables["patients"]) if patients else {}
        return {key: patient for key, patient in owners.items() if patient in patients}
