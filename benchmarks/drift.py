"""Simulates drift monitoring: how often it alarms when nothing changes, and how soon when something does.

    python -m benchmarks.drift [RUNS]

Each hospital has the synthetic population's skewed and correlated values, rounded so that they tie, with
missing results, mixed codes and units, and a rare unit. All the streams of the bundled study are watched.
"""

import sys
from collections.abc import Callable, Iterator
from random import Random

import numpy as np
import pandas as pd

from pipeline.analyses.monitoring.compute import drift_tables
from pipeline.analyses.monitoring.watched import Watched
from pipeline.metrics.monitoring.discrimination import Judged, losses
from pipeline.scoring.load import load_model
from pipeline.study.diagnosis import DiagnosisStudy
from pipeline.synthetic.demo import demo_study
from pipeline.synthetic.leukaemia.hospital import ANALYTES
from pipeline.synthetic.leukaemia.population import ESSEN_COHORT, draw
from pipeline.tables.collection import Tables

START = pd.Timestamp("2015-01-01", tz="UTC")
YEAR = pd.Timedelta(days=365.25)
Shift = Callable[[pd.DataFrame, pd.DataFrame, np.random.Generator], None]
"""Changes, in place, the patients admitted from some day on and their results."""


def mcv_lower(spreads: float) -> Shift:
    def shift(patients: pd.DataFrame, results: pd.DataFrame, random: np.random.Generator) -> None:
        patients["MCV_fL"] -= round(8 * spreads)  # its SD is 8 fL

    return shift


def _ldh_doubled(patients: pd.DataFrame, results: pd.DataFrame, random: np.random.Generator) -> None:
    patients["LDH_UI_L"] *= 2


def _half_missing(patients: pd.DataFrame, results: pd.DataFrame, random: np.random.Generator) -> None:
    patients.loc[random.random(len(patients)) < 0.5, "Fibrinogen_g_L"] = np.nan


def new_unit(patients: pd.DataFrame, results: pd.DataFrame, random: np.random.Generator) -> None:
    results.loc[results["name"] == "MCHC_g_L", "unit"] = "new"


def uninformed(patients: pd.DataFrame, results: pd.DataFrame, random: np.random.Generator) -> None:
    columns = ["p_ALL", "p_AML", "p_APL"]
    patients[columns] = random.permutation(patients[columns].to_numpy())


SHIFTS: dict[str, tuple[str, Shift]] = {
    "MCHC in a new unit": ("unit-MCHC_g_L", new_unit),
    "MCV lower by 2 SD": ("input-MCV_fL", mcv_lower(2)),
    "MCV lower by 1 SD": ("input-MCV_fL", mcv_lower(1)),
    "MCV lower by 0.5 SD": ("input-MCV_fL", mcv_lower(0.5)),
    "LDH doubled": ("input-LDH_UI_L", _ldh_doubled),
    "Fibrinogen missing in a further half": ("missingness-Fibrinogen_g_L", _half_missing),
}
OF_THE_MODEL = ("score", "discrimination")
OUTCOMES = {
    "AUROC from 0.9 to 0.5": ((0.2, 0.2), 1.81, True),
    "AUROC from 0.8 to 0.5": ((0.2, 0.2), 1.19, True),
    "No change": ((0.2, 0.2), 1.81, False),
    "Prevalence from 20% to 50%": ((0.2, 0.5), 1.81, False),
    "Prevalence from 20% to 5%": ((0.2, 0.05), 1.81, False),
}
_KINDS_WITH_AN_OUTCOME = 4  # of stream: such a study watches no codes and no units


class Simulation:
    def __init__(self, seed: int = 0, population: int = 20_000) -> None:
        study, random = demo_study(), Random(seed)
        assert isinstance(study, DiagnosisStudy)
        self.study, self.random = study, np.random.default_rng(seed)
        diagnoses = random.choices(list(ESSEN_COHORT), list(ESSEN_COHORT.values()), k=population)
        people = pd.DataFrame(draw(each, random) for each in diagnoses).round(1).round({"MCV_fL": 0})
        people["Monocytes_percent"] = 100 * people["Monocytes_G_L"] / people["WBC_G_L"].clip(lower=0.1)
        people[[f"p_{name}" for name in study.model.classes]] = load_model(study).probabilities(people)
        people["blasts_detected"] = 1.0
        for name, share in zip([*ANALYTES, "blasts_detected"], np.geomspace(0.005, 0.4, 10), strict=True):
            people[name] = people[name].mask(self.random.random(population) < share)
        self.people = people.assign(diagnosis=diagnoses)

    def hospital(self, a_month: float, years: float) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Patients who arrive at random, and a result for each of their analytes."""
        patients = self.people.sample(
            self.random.poisson(12 * a_month * years), replace=True, random_state=self.random
        )
        patients = patients.reset_index(drop=True).rename_axis("patient_id").reset_index()
        patients["at"] = START + YEAR * years * np.sort(self.random.random(len(patients)))
        results = patients.melt("patient_id", [*ANALYTES, "blasts_detected"], "name").dropna()
        return patients, results.assign(
            code=self.random.choice(["a", "b"], len(results), p=[0.9, 0.1]),
            unit=self.random.choice(["a", "b", "c"], len(results), p=[0.6, 0.39, 0.01]),
            is_taken=True,
            happened_at=0,
            resource_id=0,
        )

    def shifted(
        self, a_month: float, before: float, after: float, shift: Shift
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        patients, results = self.hospital(a_month, before + after)
        is_late = patients["at"] >= START + before * YEAR
        has_late = results["patient_id"].isin(patients.loc[is_late, "patient_id"])
        late = patients[is_late], results[has_late]
        shift(*late, self.random)
        return pd.concat([patients[~is_late], late[0]]), pd.concat([results[~has_late], late[1]])

    def alarms(self, patients: pd.DataFrame, results: pd.DataFrame) -> pd.DataFrame:
        settings = self.study.monitoring.model_copy(update={"factors": ()})
        found = drift_tables(
            Watched(self.study.model_copy(update={"monitoring": settings}), patients),
            Tables({"events": results}),
        )["drift"]
        return found.assign(years=(pd.to_datetime(found["raised_on"], utc=True) - START) / YEAR)

    def false_alarms(self, a_month: float, years: int, runs: int) -> np.ndarray:
        """The share of hospitals with an alarm in each year. The first year has no baseline at all.

        An alarm depends on no later patient, so one pass finds all that a test every night would.
        """
        found = (self.alarms(*self.hospital(a_month, years))["years"] for _ in range(runs))
        return np.mean([np.isin(np.arange(years), each.astype(int)) for each in found], axis=0)

    def delays(
        self, key: str | tuple[str, ...], shift: Shift, a_month: float, before: float, runs: int
    ) -> np.ndarray:
        """Months from the shift to its alarm; infinite when there is none in two years."""
        found = (self.alarms(*self.shifted(a_month, before, 2, shift)) for _ in range(runs))
        waits = (each.loc[each["key"].str.startswith(key), "years"] - before for each in found)
        return np.array([12 * min(each[each >= 0], default=np.inf) for each in waits])

    def nights(self, patients: pd.DataFrame, results: pd.DataFrame, since: float) -> Iterator[set[str]]:
        """The keys on each night that brings a patient, when each is coded 8 to 40 days after admission."""
        coded = patients["at"] + pd.to_timedelta(self.random.uniform(8, 40, len(patients)), "D")
        for night in np.unique(coded[coded >= START + since * YEAR].dt.ceil("D")):
            yield set(self.alarms(patients[coded <= night], results)["key"])


def outcome_alarms(
    random: np.random.Generator,
    risks: tuple[float, float],
    gap: float,
    fails: bool,
    in_points: bool,
    rate: float,
) -> list[float]:
    """The years from a change to each alarm of discrimination, with five patients a month.

    The outcome's `risks` are those of three years before the change and of two after it. Cases score `gap` SDs
    above controls. Once the model `fails`, its scores are dealt out at random.
    """
    years = np.sort(random.uniform(-3, 2, random.poisson(300)))
    truth = random.random(len(years)) < np.where(years < 0, *risks)
    scores = random.normal(gap * truth)
    if fails:
        scores[years >= 0] = random.permutation(scores[years >= 0])
    judged = Judged(truth[:, None], (scores.round() if in_points else scores)[:, None])
    return [float(years[each.raised]) for each in losses(judged, years, rate)]


def _print_outcomes(runs: int, rate: float) -> None:
    print(f"An outcome; in points; share with an alarm of discrimination in two years ({2 * runs} hospitals)")
    random = np.random.default_rng(0)
    for name, case in OUTCOMES.items():
        for in_points in (False, True):
            found = (outcome_alarms(random, *case, in_points, rate) for _ in range(2 * runs))
            print(name, in_points, f"{np.mean([max(each, default=-1) >= 0 for each in found]):.1%}", sep="; ")


def main(runs: int = 500) -> None:
    simulation = Simulation()
    print("Cases a month; hospitals; share with a false alarm in each year")
    for a_month, size in ((2, runs), (5, runs), (50, runs // 5)):
        print(
            a_month, size, *(f"{each:.1%}" for each in simulation.false_alarms(a_month, 10, size)), flush=True
        )
    print(
        f"Years of baseline; shift; median months to its alarm; share found in two years ({runs // 10} hospitals)"
    )
    for before in (1, 3):
        for name, (key, shift) in SHIFTS.items():
            waits = simulation.delays(key, shift, 5, before, runs // 10)
            print(
                before,
                name,
                f"{np.median(waits):.1f}",
                f"{np.isfinite(waits).mean():.0%}",
                sep="; ",
                flush=True,
            )
    print(f"Years of baseline; the same for probabilities unrelated to the patient ({2 * runs} hospitals)")
    for before in (1, 3):
        waits = simulation.delays(OF_THE_MODEL, uninformed, 5, before, 2 * runs)
        print(before, f"{np.median(waits):.1f}", f"{np.isfinite(waits).mean():.0%}", sep="; ", flush=True)
    _print_outcomes(runs, simulation.study.monitoring.false_alarms_per_year / _KINDS_WITH_AN_OUTCOME)
    histories = [
        list(simulation.nights(*simulation.shifted(5, 3, 1, mcv_lower(1)), 3)) for _ in range(runs // 25)
    ]
    raised = [set().union(*nights) for nights in histories]
    withdrawn = [set().union(*map(set.difference, nights, nights[1:])) for nights in histories]
    print(
        f"With late coding, of {sum(map(len, raised))} keys, {sum(map(len, withdrawn))} were ever withdrawn"
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
