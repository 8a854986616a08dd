"""How many of the trial's admissions or samples have a result for each input: in all, and among the latest."""

from typing import NamedTuple

import pandas as pd

from pipeline.cohort import stops
from pipeline.study.base import Study
from pipeline.tables.extracted import owners_of
from pipeline.tasks.doctor.findings import share
from pipeline.tasks.doctor.trial import Trial
from pipeline.tasks.doctor.wanted import measurements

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
        found = {}
        for name in map(str, self.has if len(self.has) >= LATEST else ()):
            own = self.has[name]
            earlier, latest = own.iloc[:-LATEST], own.iloc[-LATEST:]
            if earlier.mean() >= _FEW and latest.mean() <= _FEW * earlier.mean():
                found[name] = (
                    f"{name} has stopped coming: {_share(earlier)} of the earlier {self.rows} have a usable result, "
                    f"and {_share(latest)} of the latest {LATEST}."
                )
            elif own.mean() < _FEW:
                how_many = f"Only {_share(own)}" if own.any() else "None"
                found[name] = (
                    f"{how_many} of the {len(own):,} {self.rows} have a usable result for {name} at all."
                )
        return found

    def listed(self) -> list[tuple[str, str, str]]:
        return [
            (str(name), _share(own), _share(own.iloc[-LATEST:])) for name, own in self.has.items() if len(own)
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
        names = [name for name in measurements(study) if name in valued]
        has = stops.arrivals(db, stops.with_index("inputs", verdicts), "input_events", names, study)
    return Coverage(has[names].astype(bool), stops.index_word(study), owners_of(trial.tables["patients"]))


def _share(flags: "pd.Series[bool]") -> str:
    return share(int(flags.sum()), len(flags))
