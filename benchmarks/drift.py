"""Simulates monitoring: how often it alarms when nothing changes, and how often it finds a change in time.

    python -m benchmarks.drift [SEED] [SCALE]

Every hospital is synthetic, and is drawn as arrays of samples. Its alarms come from the functions that a run calls,
with the default settings and all the streams of the bundled study. An alarm depends on no later patient, so one search
at the end of the data finds what a search every night would. SCALE multiplies the number of hospitals. The thresholds
were tuned on other seeds than the default one. It takes about six minutes.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from random import Random

import numpy as np
import pandas as pd
from scipy.special import expit
from scipy.stats import binomtest, chi2

from pipeline.analyses.monitoring import drift
from pipeline.analyses.monitoring.watched import Watched
from pipeline.analyses.samples import Origin, Samples
from pipeline.cores import one_thread
from pipeline.scoring.load import load_model
from pipeline.study.base import Study
from pipeline.study.load import load_study
from pipeline.synthetic.demo import demo_study
from pipeline.synthetic.leukaemia.hospital import ANALYTES
from pipeline.synthetic.leukaemia.population import ESSEN_COHORT, draw
from pipeline.tables.collection import Tables

START = pd.Timestamp("2015-01-01", tz="UTC")
YEAR = 365.25
Generator = np.random.Generator


def drift_tables(samples: Samples) -> dict[str, pd.DataFrame]:
    return drift.compute(Watched.of(samples), samples.tables)


@cache
def _lace(gives_risk: bool) -> Study:
    study = load_study("lace")
    return study.model_copy(
        update={"model": study.model.model_copy(update={"risk": "0.1" if gives_risk else None})}
    )


@dataclass(frozen=True)
class Hospital:
    """Discharges with a LACE score. A tenth have the outcome within 30 days, and the AUROC is 0.68.

    The data begin on any day of the year, together with the study, and their end censors the last month.
    """

    a_year: int = 3000
    years: float = 4
    gives_risk: bool = False

    # What changes after two steady years.
    odds: float = 1
    arriving: float = 1
    """The share of outcomes that reach the data."""
    slope: float = 0.232
    """The log odds of a point. With 0.122 the AUROC is 0.60."""

    # What is no change.
    case_mix_seasons: bool = False
    """In winter the urgent share is 5 points higher and stays are 10% longer, and in summer the reverse."""
    outcome_seasons: bool = False
    """Likewise the odds of the outcome, by a third."""
    quiet_weekends: bool = False
    """Nine in ten stays of over four days that would end at a weekend end on Monday."""
    filling: bool = False
    """Emergency visits before the start of the data are unseen, and so are half of the earlier diagnoses at first."""
    late_coding: bool = False
    """Comorbidities are coded up to 30 days after the discharge."""
    one_missing: bool = False

    def samples(self, random: Generator) -> Samples:
        length, start = self.years * YEAR, START + pd.Timedelta(days=int(random.integers(365)))
        size = random.poisson(self.a_year * self.years)
        day = np.sort(random.uniform(0, length, size))
        winter = np.cos(2 * np.pi * (day + start.day_of_year - 15) / YEAR)
        stay = random.lognormal(1.2, 0.8, size) * (1 + 0.1 * winter * self.case_mix_seasons)
        urgent = random.random(size) < 0.6 + 0.05 * winter * self.case_mix_seasons
        charlson, visits = random.negative_binomial(1, 0.4, size), random.negative_binomial(1, 0.65, size)
        if self.quiet_weekends:
            weekday = (day.astype(int) + start.weekday()) % 7
            day = day + (7 - weekday) * ((weekday >= 5) & (stay > 4) & (random.random(size) < 0.9))

        def points() -> np.ndarray:
            of_stay = np.array([0, 1, 2, 3, 4, 5, 7])[np.searchsorted([1, 2, 3, 4, 7, 14], stay, "right")]
            return of_stay + 3.0 * urgent + np.where(charlson >= 4, 5, charlson) + np.minimum(visits, 4)

        def risk(slope: float | np.ndarray) -> np.ndarray:
            """The intercept keeps the mean risk near a tenth at any slope."""
            return expit(-2.2 - 3.4 * np.square(slope) + slope * (points() - 6.64))

        is_late = day >= 2 * YEAR
        odds = 1 / (1 / risk(np.where(is_late, self.slope, Hospital.slope)) - 1)
        odds *= np.where(is_late, self.odds, 1) * (4 / 3) ** (winter * self.outcome_seasons)
        has_it = random.random(size) < odds / (1 + odds) * np.where(is_late, self.arriving, 1)
        ends = np.stack([np.where(has_it, random.uniform(0, 30, size), 31), np.full(size, 30), length - day])
        if self.filling:
            visits = random.binomial(visits, np.minimum(day / 183, 1))
            charlson = random.binomial(charlson, 1 - 0.5 * np.exp(-day / YEAR))
        if self.late_coding:
            charlson = random.binomial(charlson, np.clip((length - day) / 30, 0, 1))
        frame = pd.DataFrame(
            {
                "patient_id": np.arange(size),
                "encounter_id": np.arange(size),
                "at": start + pd.to_timedelta((day * 86_400).astype(int), "s"),
                "ended_by": pd.array(["event", "horizon", "censored"], "str")[ends.argmin(axis=0)],
                "days": ends.min(axis=0),
                "score": points(),
                "p_death_or_readmission": risk(Hospital.slope),
            }
            | {"stay_days": stay, "urgent": urgent, "charlson": charlson, "emergency_visits": visits}
        )
        if self.one_missing:
            frame.loc[random.integers(size), ["stay_days", "score", "p_death_or_readmission"]] = np.nan
        period = pd.DataFrame({"starts_at": [start], "ends_at": [start + pd.Timedelta(days=length)]})
        return Samples(_lace(self.gives_risk), frame[day < length], tables=Tables({"data_period": period}))


Shift = Callable[[pd.DataFrame, np.ndarray, Generator], None]
"""Changes, in place, the rows of the patients that are marked."""


@cache
def _leukaemia_patients(size: int = 10_000) -> tuple[Study, pd.DataFrame]:
    study, random = demo_study(), Random(0)
    diagnoses = random.choices(list(ESSEN_COHORT), list(ESSEN_COHORT.values()), k=size)
    people = pd.DataFrame(draw(diagnosis, random) for diagnosis in diagnoses).round(1).round({"MCV_fL": 0})
    people["Monocytes_percent"] = 100 * people["Monocytes_G_L"] / people["WBC_G_L"].clip(lower=0.1)
    people[[f"p_{name}" for name in study.model.classes]] = load_model(study).probabilities(people)
    people["blasts_detected"] = 1.0
    for name, share in zip([*ANALYTES, "blasts_detected"], np.geomspace(0.005, 0.4, 10), strict=True):
        people[name] = people[name].mask([random.random() < share for _ in range(size)])
    settings = study.monitoring.model_copy(update={"factors": ()})
    return study.model_copy(update={"monitoring": settings}), people.assign(diagnosis=diagnoses)


@dataclass(frozen=True)
class Laboratory:
    """The leukaemia study, with skewed, correlated and tied values, missing results, and mixed and rare units."""

    a_year: int = 60
    years: float = 5
    shift: Shift | None = None
    """After three steady years."""

    def samples(self, random: Generator) -> Samples:
        study, people = _leukaemia_patients()
        size = random.poisson(self.a_year * self.years)
        day = np.sort(random.uniform(0, self.years * YEAR, size))
        patients = people.sample(size, replace=True, random_state=random, ignore_index=True)
        patients = patients.assign(
            patient_id=np.arange(size), at=START + pd.to_timedelta(day, "D"), new_unit=False
        )
        if self.shift:
            self.shift(patients, day >= 3 * YEAR, random)
        results = patients.melt(["patient_id", "new_unit"], [*ANALYTES, "blasts_detected"], "name").dropna()
        units = random.choice(["a", "b", "c"], len(results), p=[0.6, 0.39, 0.01])
        results = results.assign(
            code=random.choice(["a", "b"], len(results), p=[0.9, 0.1]),
            unit=np.where(results["new_unit"] & (results["name"] == "MCHC_g_L"), "new", units),
            is_taken=True,
            happened_at=0,
            resource_id=0,
        )
        return Samples(study, patients, Origin(table=patients), Tables({"events": results}))


def changed(column: str, change: Callable[[pd.Series, Generator], object]) -> Shift:
    def shift(patients: pd.DataFrame, is_late: np.ndarray, random: Generator) -> None:
        patients.loc[is_late, column] = change(patients.loc[is_late, column], random)

    return shift


def _uninformed(patients: pd.DataFrame, is_late: np.ndarray, random: Generator) -> None:
    columns = ["p_ALL", "p_AML", "p_APL"]
    patients.loc[is_late, columns] = random.permutation(patients.loc[is_late, columns].to_numpy())


_SEASONS = Hospital(case_mix_seasons=True, outcome_seasons=True)
STEADY: dict[str, tuple[Hospital | Laboratory, int]] = {
    "Nothing changes, at 60 a year": (Hospital(60), 250),
    "at 500": (Hospital(500, gives_risk=True), 250),
    "at 3,000": (Hospital(), 300),
    "at 50,000": (Hospital(50_000), 20),
    "in the leukaemia study, at 60": (Laboratory(years=10), 100),
    "Seasons move the patients": (Hospital(case_mix_seasons=True), 150),
    "and the outcome too": (_SEASONS, 250),
    "and the outcome too, at 50,000": (replace(_SEASONS, a_year=50_000), 20),
    "Look-backs fill up": (Hospital(filling=True), 150),
    "Look-backs fill up, at 30,000": (Hospital(30_000, filling=True), 12),
    "Long stays seldom end at weekends, at 30,000": (Hospital(30_000, 1.5, quiet_weekends=True), 30),
    "Comorbidities are coded late": (Hospital(years=2, late_coding=True), 100),
    "One score is missing among 9,000": (Hospital(years=3, one_missing=True), 50),
}
"""By name, a hospital in which no alarm is right, and how many are drawn."""

_HALVED, _BLUNTED = Hospital(years=2.5, odds=0.5), Hospital(slope=0.122)
CHANGING: dict[str, tuple[Hospital, int, str]] = {
    "The odds double, in six months": (Hospital(years=2.5, odds=2), 100, "calibration"),
    "The odds halve": (_HALVED, 300, "calibration"),
    "The odds halve, and the model gives risks": (replace(_HALVED, gives_risk=True), 200, "calibration"),
    "80% of outcomes stop arriving": (Hospital(years=2.5, arriving=0.2), 100, "calibration"),
    "The AUROC falls from 0.68 to 0.60, in two years": (_BLUNTED, 100, "discrimination"),
    "The same at 20,000": (replace(_BLUNTED, a_year=20_000), 25, "discrimination"),
}
"""With the kind of alarm that is right. The data end when the time to find it is up."""

SHIFTS: dict[str, tuple[str | tuple[str, ...], Shift]] = {
    "MCHC in a new unit": ("unit-MCHC", changed("new_unit", lambda old, _: True)),
    "MCV lower by 2 SD": ("input-MCV", changed("MCV_fL", lambda old, _: old - 16)),
    "MCV lower by 1 SD": ("input-MCV", changed("MCV_fL", lambda old, _: old - 8)),
    "Fibrinogen missing in a further half": (
        "missingness-Fibrinogen",
        changed("Fibrinogen_g_L", lambda old, random: old.mask(random.random(len(old)) < 0.5)),
    ),
    "Probabilities unrelated to the patient": (("calibration", "discrimination"), _uninformed),
}
"""In a `Laboratory`, with the start of the key that is right."""


def is_found(hospital: Hospital, kind: str, random: Generator) -> bool:
    samples = hospital.samples(random)
    alarms, change = drift_tables(samples)["drift"], samples.frame["at"].min() + pd.Timedelta(days=2 * YEAR)
    return any(day >= change.date() for day in alarms.loc[alarms["kind"] == kind, "raised_on"])


def months_to_alarm(key: str | tuple[str, ...], shift: Shift, random: Generator) -> float:
    """Infinite when there is none in two years."""
    alarms = drift_tables(Laboratory(shift=shift).samples(random))["drift"]
    raised = (
        day for name, day in zip(alarms["key"], alarms["raised_on"], strict=True) if name.startswith(key)
    )
    waits = (12 * ((day - START.date()).days / YEAR - 3) for day in raised)
    return min((wait for wait in waits if wait >= 0), default=np.inf)


def _share(flags: list[bool]) -> str:
    low, high = binomtest(sum(flags), len(flags)).proportion_ci()
    return f"{sum(flags)} of {len(flags)}, {np.mean(flags):.0%} ({low:.0%} to {high:.0%})"


def main(seed: int = 2027, scale: float = 1) -> None:
    def draws(name: str, size: int) -> list[Generator]:
        """Each row has its own seeds, so that a change to one leaves the others as they are."""
        return np.random.default_rng([seed, *name.encode()]).spawn(round(scale * size))

    print("False alarms in 100 years, with an exact 95% interval; and notes")
    for name, (hospital, size) in STEADY.items():
        runs = [drift_tables(hospital.samples(random)) for random in draws(name, size)]
        alarms, notes = (sum(len(run[table]) for run in runs) for table in ("drift", "drift_notes"))
        years = hospital.years * len(runs)
        low, high = 50 * np.nan_to_num(chi2.ppf([0.025, 0.975], [2 * alarms, 2 * alarms + 2])) / years
        rate = f"{alarms} in {years:g} years, {100 * alarms / years:.1f} ({low:.1f} to {high:.1f})"
        print(name, rate, f"{100 * notes / years:.1f}", sep="; ", flush=True)
    print("Hospitals that find a change in time, with an exact 95% interval")
    for name, (hospital, size, kind) in CHANGING.items():
        in_time = [is_found(hospital, kind, random) for random in draws(name, size)]
        print(name, _share(in_time), sep="; ", flush=True)
    print(
        "At five patients a month: the median months to the alarm, and the hospitals that have it in two years"
    )
    for name, (key, shift) in SHIFTS.items():
        waits = [months_to_alarm(key, shift, random) for random in draws(name, 40)]
        print(name, f"{np.median(waits):.1f}", _share(np.isfinite(waits).tolist()), sep="; ", flush=True)


if __name__ == "__main__":
    with one_thread:
        main(*(parse(text) for parse, text in zip((int, float), sys.argv[1:], strict=False)))
