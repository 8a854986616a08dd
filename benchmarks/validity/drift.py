"""The hospitals of monitoring: how often it alarms when nothing changes, and how often it finds a change in time.

Rates take thousands of hospitals, so those are drawn as tables of samples. Their alarms come from the functions that a
run calls, with the default settings and all the streams of the bundled study. An alarm depends on no later patient, so
one search at the end of the data finds what a search every night would.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from random import Random

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.stats import binomtest, chi2

from benchmarks.validity.export import YEAR
from benchmarks.validity.hospitals import START, STEADY_DAYS, Discharges, Wards
from benchmarks.validity.verdicts import Case, Judgement, Run
from pipeline.analyses.monitoring import drift
from pipeline.analyses.monitoring.watched import Watched
from pipeline.analyses.samples import Origin, Samples
from pipeline.scoring.load import load_model
from pipeline.study.base import Study
from pipeline.synthetic.demo import demo_study
from pipeline.synthetic.leukaemia.hospital import ANALYTES, ESSEN_COHORT, draw
from pipeline.tables.collection import Tables


def drift_tables(samples: Samples) -> dict[str, pd.DataFrame]:
    return drift.compute(Watched.of(samples), samples.tables)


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


_SEASONS = Discharges(case_mix_seasons=True, outcome_seasons=True)
STEADY: dict[str, tuple[Discharges | Wards | Laboratory, int]] = {
    "Nothing changes, at 60 a year": (Discharges(60), 250),
    "Nothing changes, at 500": (Discharges(500, gives_risk=True), 250),
    "Nothing changes, at 3,000": (Discharges(), 300),
    "Nothing changes, at 50,000": (Discharges(50_000), 20),
    "Nothing changes in the leukaemia study, at 60": (Laboratory(years=10), 100),
    "Nothing changes on wards, with a score every 4 hours": (Wards(600, 5, deteriorating=0.3), 200),
    "Seasons move the patients": (Discharges(case_mix_seasons=True), 150),
    "Seasons move the outcome too": (_SEASONS, 250),
    "Seasons move the outcome too, at 50,000": (replace(_SEASONS, a_year=50_000), 20),
    "Look-backs fill up": (Discharges(filling=True), 150),
    "Look-backs fill up, at 30,000": (Discharges(30_000, filling=True), 12),
    "Long stays seldom end at weekends, at 30,000": (Discharges(30_000, 1.5, quiet_weekends=True), 30),
    "Comorbidities are coded late": (Discharges(years=2, late_coding=True), 100),
    "One score is missing among 9,000": (Discharges(years=3, one_missing=True), 50),
}
"""By name, a hospital in which no alarm is right, and how many are drawn."""

_HALVED, _BLUNTED = Discharges(years=2.5, odds=0.5), Discharges(later_slope=0.122)
CHANGING: dict[str, tuple[Discharges, int, str]] = {
    "The odds double, in six months": (Discharges(years=2.5, odds=2), 100, "calibration"),
    "The odds halve": (_HALVED, 300, "calibration"),
    "The odds halve, and the model gives risks": (replace(_HALVED, gives_risk=True), 200, "calibration"),
    "80% of outcomes stop arriving": (Discharges(years=2.5, arriving=0.2), 100, "calibration"),
    "The AUROC falls from 0.68 to 0.60, in two years": (_BLUNTED, 100, "discrimination"),
    "The AUROC falls, at 20,000": (replace(_BLUNTED, a_year=20_000), 25, "discrimination"),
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


def _is_quiet(run: Run) -> Judgement:
    said = [*run.results["drift"]["key"], *(headline for tone, headline in run.findings() if tone == "bad")]
    return Judgement("no alarm, and no red box", " ".join(said) or "none", not said)


def _alarms(kind: str, run: Run) -> Judgement:
    alarms, change = run.results["drift"], START.tz_localize(None) + pd.Timedelta(days=STEADY_DAYS)
    is_right = kind in set(alarms["kind"]) and alarms["raised_on"].min() >= change
    return Judgement(f"an alarm on {kind}", " ".join(alarms["key"]) or "none", is_right)


_ONCE = {name: Case(hospital, [_is_quiet]) for name, (hospital, _) in STEADY.items()} | {
    name: Case(hospital, [partial(_alarms, kind)]) for name, (hospital, _, kind) in CHANGING.items()
}
CASES = {
    name: case
    for name, case in _ONCE.items()
    if isinstance(case.hospital, Wards)
    or (isinstance(case.hospital, Discharges) and case.hospital.a_year * case.hospital.years < 50_000)
}
"""Each of those hospitals once, as FHIR, but for the largest. The leukaemia study's is its demo."""


def is_found(hospital: Discharges, kind: str, random: Generator) -> bool:
    samples = hospital.samples(random)
    alarms, change = (
        drift_tables(samples)["drift"],
        samples.frame["at"].min() + pd.Timedelta(days=STEADY_DAYS),
    )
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


def print_rates(seed: int, scale: float, is_chosen: Callable[[str], bool]) -> None:
    def draws(name: str, size: int) -> list[Generator]:
        """Each row has its own seeds, so that a change to one leaves the others as they are."""
        return np.random.default_rng([seed, *name.encode()]).spawn(round(scale * size))

    def chosen(hospitals: dict[str, tuple]) -> list[tuple[str, tuple]]:
        return [(name, row) for name, row in hospitals.items() if is_chosen(name)]

    print("False alarms in 100 years, with an exact 95% interval; and notes")
    for name, (hospital, size) in chosen(STEADY):
        runs = [drift_tables(hospital.samples(random)) for random in draws(name, size)]
        alarms, notes = (sum(len(run[table]) for run in runs) for table in ("drift", "drift_notes"))
        years = hospital.years * len(runs)
        low, high = 50 * np.nan_to_num(chi2.ppf([0.025, 0.975], [2 * alarms, 2 * alarms + 2])) / years
        rate = f"{alarms} in {years:g} years, {100 * alarms / years:.1f} ({low:.1f} to {high:.1f})"
        print(name, rate, f"{100 * notes / years:.1f}", sep="; ", flush=True)
    print("Hospitals that find a change in time, with an exact 95% interval")
    for name, (hospital, size, kind) in chosen(CHANGING):
        in_time = [is_found(hospital, kind, random) for random in draws(name, size)]
        print(name, _share(in_time), sep="; ", flush=True)
    print(
        "At five patients a month: the median months to the alarm, and the hospitals that have it in two years"
    )
    for name, (key, shift) in chosen(SHIFTS):
        waits = [months_to_alarm(key, shift, random) for random in draws(name, 40)]
        print(name, f"{np.median(waits):.1f}", _share(np.isfinite(waits).tolist()), sep="; ", flush=True)
