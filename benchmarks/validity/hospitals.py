"""A synthetic hospital for each bundled score. With its defaults it is clean, and each field is one complication.

`write` draws the patients into an export, and gives the truth: a table of each sample's `score` and `outcome`, and of
its `risk` where the model has one.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
import tomlkit
from numpy.random import Generator
from scipy.special import expit

from benchmarks.validity.export import YEAR, Export
from pipeline.analyses.samples import Samples
from pipeline.study.base import Study
from pipeline.study.load import parse_study
from pipeline.tables.collection import Tables

START = pd.Timestamp("2015-01-01", tz="UTC")
STEADY_DAYS = 2 * YEAR
"""A change comes after so many days."""
_SEXES = ("female", "male")
_ALL_DEATHS = 'mapping.deaths = "all"\n'


@cache
def _study(site: str) -> Study:
    return parse_study(tomlkit.loads(site).unwrap())


def _samples(site: str, frame: pd.DataFrame, start: pd.Timestamp, length: float) -> Samples:
    """As a run would make them, from a table with each sample's `day`."""
    frame = frame[frame["day"].between(0, length)].reset_index(drop=True)
    frame["at"] = start + pd.to_timedelta((frame["day"] * 86_400).astype(int), "s")
    period = pd.DataFrame({"starts_at": [start], "ends_at": [start + pd.Timedelta(days=length)]})
    return Samples(_study(site), frame, tables=Tables({"data_period": period}))


_LACE_SLOPE = 0.232
_COMORBIDITIES = ("I25.2", "I73.9", "I67.9", "E11.9", "J44.9", "I50.9")
_CHARLSON = ((), (0,), (4,), (1, 5), (4, 5), (2, 4, 5), (0, 3, 4, 5))
"""For each Charlson index, the comorbidities that add up to it."""


@dataclass(frozen=True)
class Discharges:
    """LACE. A tenth die or come back within 30 days, and the AUROC is 0.68. A readmission is a sample too."""

    a_year: int = 3000
    years: float = 4
    gives_risk: bool = False
    slope: float = _LACE_SLOPE
    """The log odds of a point. With 0.122 the AUROC is 0.60."""

    # Stays that are not of the paper's population.
    transfers: float = 0
    """The share of stays that end in another hospital, early. Half of them come back as urgent."""
    deliveries: float = 0

    # What changes after two steady years.
    odds: float = 1
    arriving: float = 1
    """The share of outcomes that reach the data."""
    later_slope: float | None = None

    # What is no change.
    case_mix_seasons: bool = False
    """In winter the urgent share is 5 points higher and stays are 10% longer, and in summer the reverse."""
    outcome_seasons: bool = False
    """Likewise the odds of the outcome, by a third."""
    quiet_weekends: bool = False
    """Nine in ten stays of over four days that would end at a weekend end on Monday."""
    filling: bool = False
    """Nothing from before the start is seen: no emergency visit, and none of the half of diagnoses that are old."""
    late_coding: bool = False
    """Comorbidities are coded up to 30 days after the discharge."""
    one_missing: bool = False
    """One stay has no time of admission, and so no score."""

    @property
    def site(self) -> str:
        site = 'extends = "lace"\n' + _ALL_DEATHS
        risk = f"1 / (1 + exp({-self._log_odds(0, _LACE_SLOPE)} - {_LACE_SLOPE} * score))"
        model = {
            "name": "LACE as a risk",
            "format": "formula",
            "score": _study(site).model.score,
            "risk": risk,
        }
        return site + tomlkit.dumps({"model": model}) if self.gives_risk else site

    @staticmethod
    def _score(stays: pd.DataFrame) -> pd.Series:
        days = np.array([0, 1, 2, 3, 4, 5, 7])[
            np.searchsorted([1, 2, 3, 4, 7, 14], stays["stay_days"], "right")
        ]
        charlson = stays["charlson"].mask(stays["charlson"] >= 4, 5)
        return days + 3.0 * stays["urgent"] + charlson + stays["emergency_visits"].clip(upper=4)

    @staticmethod
    def _log_odds(score: pd.Series, slope: float | np.ndarray) -> pd.Series:
        """The intercept keeps the mean risk near a tenth at any slope."""
        return -2.2 - 3.4 * np.square(slope) + slope * (score - 6.64)

    def _stays(self, random: Generator, start: pd.Timestamp) -> pd.DataFrame:
        """The first stays, and then round after round of readmissions."""
        size = random.poisson(0.91 * self.a_year * self.years)
        stays = pd.DataFrame(
            {"admitted": random.uniform(0, self.years * YEAR, size), "patient_id": range(size)}
        )
        winter = np.cos(2 * np.pi * (stays["admitted"] + start.day_of_year - 15) / YEAR)
        stays["urgent"] = random.random(size) < 0.55 + 0.05 * winter * self.case_mix_seasons
        stays["charlson"] = np.minimum(random.negative_binomial(1, 0.42, size), 6)
        stays["emergency_visits"] = random.negative_binomial(1, 0.66, size)
        kinds = ["transfer", "delivery", "usual"]
        shares = [self.transfers, self.deliveries, 1 - self.transfers - self.deliveries]
        stays["kind"] = np.array(kinds, object)[random.choice(3, size, p=shares)]
        stays.loc[stays["kind"] == "delivery", ["charlson", "emergency_visits", "urgent"]] = 0, 0, False
        rounds = []
        while len(stays):
            rounds.append(stays := self._followed(stays, random, start))
            stays = stays[stays["outcome"] & ~stays["dies"]]
            stays = stays.assign(admitted=stays["day"] + stays["days"], urgent=True, kind="usual")
        return pd.concat(rounds).sort_values("day", ignore_index=True)

    def _followed(self, stays: pd.DataFrame, random: Generator, start: pd.Timestamp) -> pd.DataFrame:
        """With the `day` of each discharge, its score, and the `days` to its outcome or the horizon."""
        size, is_usual = len(stays), stays["kind"] == "usual"
        winter = np.cos(2 * np.pi * (stays["admitted"] + start.day_of_year - 15) / YEAR)
        length = random.lognormal(np.where(is_usual, 1.2, 0.4), 0.8) * (
            1 + 0.1 * winter * self.case_mix_seasons
        )
        day = stays["admitted"] + length
        if self.quiet_weekends:
            weekday = (day.astype(int) + start.weekday()) % 7
            day += (7 - weekday) * ((weekday >= 5) & (length > 4) & (random.random(size) < 0.9))
        stays = stays.assign(day=day, stay_days=day - stays["admitted"])
        score, is_late = self._score(stays), day >= STEADY_DAYS
        log_odds = self._log_odds(score, np.where(is_late, self.later_slope or self.slope, self.slope))
        log_odds += is_late * np.log(self.odds) + self.outcome_seasons * winter * np.log(4 / 3)
        risk = np.select([is_usual, stays["kind"] == "transfer"], [expit(log_odds), 0.5], 0.01)
        outcome = random.random(size) < risk * np.where(is_late, self.arriving, 1)
        days = np.where(outcome, random.uniform(1, 30, size), 30)
        return stays.assign(
            score=score, outcome=outcome, days=days, dies=outcome & (random.random(size) < 0.1)
        )

    def samples(self, random: Generator) -> Samples:
        """Without FHIR, for measuring rates. The data begin on any day of the year."""
        length, start = self.years * YEAR, START + pd.Timedelta(days=int(random.integers(365)))
        stays = self._stays(random, start)
        day = stays["day"]
        if self.filling:
            stays["emergency_visits"] = random.binomial(stays["emergency_visits"], np.minimum(day / 120, 1))
            stays["charlson"] = random.binomial(stays["charlson"], 1 - 0.5 * np.exp(-day / YEAR))
        if self.late_coding:
            stays["charlson"] = random.binomial(stays["charlson"], np.clip((length - day) / 30, 0, 1))
        stays["score"] = self._score(stays)
        stays["p_death_or_readmission"] = expit(self._log_odds(stays["score"], _LACE_SLOPE))
        if self.one_missing:
            stays.loc[len(stays) // 2, ["stay_days", "score", "p_death_or_readmission"]] = np.nan
        ending = np.where(day + stays["days"] > length, 2, ~stays["outcome"])
        stays["ended_by"] = pd.array(["event", "horizon", "censored"], "str")[ending]
        stays = stays.assign(days=np.minimum(stays["days"], length - day), encounter_id=stays.index)
        return _samples(self.site, stays.drop(columns=["kind", "dies"]), start, length)

    def write(self, export: Export, random: Generator) -> pd.DataFrame:
        stays, patients = self._stays(random, pd.Timestamp(export.start)), {}
        deaths = (stays["day"] + stays["days"])[stays["dies"]].set_axis(stays["patient_id"][stays["dies"]])
        earliest = 0 if self.filling else -np.inf
        for row in stays[stays["admitted"] <= export.end].itertuples():
            is_delivery, is_new = row.kind == "delivery", row.patient_id not in patients
            if is_new:
                age, sex = (30, "female") if is_delivery else (random.uniform(40, 90), _SEXES[row.Index % 2])
                patients[row.patient_id] = export.patient(
                    age, row.day, sex, deaths.get(row.patient_id, np.inf)
                )
            patient = patients[row.patient_id]
            codes = ["O80", "Z37.0"] if is_delivery else ["J18.9"]
            urgency, to = (
                "urgent" if row.urgent else "planned",
                "hospital" if row.kind == "transfer" else "home",
            )
            stay = export.stay(patient, row.admitted, row.day, codes, urgency, to)
            if self.one_missing and row.Index == len(stays) // 2:
                del stay["period"]["start"]
            if not is_new:
                continue
            for day in row.admitted - random.uniform(3, 120, row.emergency_visits):
                if day >= earliest:
                    export.visit(patient, day, "EMER")
            for code in (_COMORBIDITIES[place] for place in _CHARLSON[row.charlson]):
                if not self.filling or random.random() < 0.5:
                    export.diagnosis(stay, code, row.day + self.late_coding * random.uniform(0, 30))
                elif (day := row.admitted - 1 - random.exponential(YEAR)) >= 0:
                    export.diagnosis(export.visit(patient, day), code, day + 0.04)
        return stays[(stays["kind"] == "usual") & (stays["day"] <= export.end)]


_ILLNESSES = {"I50.9": (0.25, 1), "I10": (0.6, 1), "E11.9": (0.25, 1), "I63.9": (0.15, 2), "I25.2": (0.25, 1)}
"""Each one's share of the patients, and its points."""


@dataclass(frozen=True)
class Fibrillation:
    """CHA2DS2-VASc. Patients leave hospital with atrial fibrillation, and attend a clinic every three months."""

    size: int = 10_000
    years: float = 6
    slope: float = 0.34
    """The log hazard of a point. The AUROC is then 0.65."""
    risk: float = 0.05
    coded: float = 1
    """The share of illnesses that the first stay codes. The stroke unit lists them all, with their true onset."""
    coded_again: float = 0
    """The share of later stays at which an old stroke is coded I63 again."""
    attending: float = 1
    treated: float = 0
    """The yearly rate at which those with a usual score start an anticoagulant. It grows by half with each point."""
    site: str = 'extends = "cha2ds2-vasc"\n'

    def write(self, export: Export, random: Generator) -> pd.DataFrame:
        size, codes, (shares, points) = (
            self.size,
            np.array(list(_ILLNESSES), object),
            np.transpose([*_ILLNESSES.values()]),
        )
        age, sex = random.normal(72, 10, size).clip(30, 95).round() + 0.5, random.integers(2, size=size)
        has = random.random((size, len(codes))) < shares
        is_coded = has & (random.random(has.shape) < self.coded)
        given = 1 * (age >= 65) + (age >= 75) + (sex == 0)
        excess = (true_score := given + has @ points) - true_score.mean()
        hazard = np.exp(self.slope * excess)
        stroke = random.exponential(YEAR * hazard.mean() / hazard / self.risk)
        treatment = random.exponential(YEAR / 1.5**excess / (self.treated or 1e-9))
        for at, day in enumerate(random.uniform(20, export.end, size)):  # the day of the prediction
            patient = export.patient(age[at], day, _SEXES[sex[at]])
            export.stay(patient, day - 19, day - 14, ["I48.0", *codes[is_coded[at]]])
            if stroke[at] < 1.5 * YEAR:
                stay = export.stay(patient, day + stroke[at], day + stroke[at] + 6, ["I63.4", "I48.0"])
                for code in codes[has[at]] if self.coded < 1 else ():
                    export.diagnosis(stay, code, day + stroke[at] + 6, day - random.uniform(1, 8) * YEAR)
            if treatment[at] < 1.5 * YEAR:
                export.order(patient, "apixaban", day + treatment[at])
            later = random.uniform(0, YEAR)
            if self.coded_again and random.random() < 0.6 and abs(later - stroke[at]) > 7:
                is_again = has[at, codes == "I63.9"].any() and random.random() < self.coded_again
                export.stay(
                    patient, day + later, day + later + 4, ["J18.9", "I48.0", *["I63.9"][: int(is_again)]]
                )
            if random.random() < self.attending:
                for visit in day + random.uniform(0, 91) + 91 * np.arange(6):
                    export.visit(patient, visit)
        return pd.DataFrame({"score": given + is_coded @ points, "outcome": stroke <= YEAR})


@dataclass(frozen=True)
class KidneyClinic:
    """KFRE, whose hazard is the true one. Some patients die first, so a little fewer have the outcome than it says."""

    size: int = 5000
    years: float = 7
    egfr: tuple[float, float] = (8, 59)
    """Its range. Most patients are near one end or the other."""
    albumin_spread: float = 1.7
    slope: float = 1
    """The true log hazard, as a multiple of KFRE's."""
    hazard: float = 1
    dying: float = 0.05
    """A year. They die in this hospital."""
    is_still_enrolling: bool = False
    """Patients come until the data end, and die at home. Their last contact then understates their follow-up."""
    mild_cases_visit: bool = True
    """Otherwise those with an eGFR over 30 only have their blood taken."""
    elsewhere: float = 0
    """The share who start dialysis where this hospital does not learn of it."""
    treated_from: float = np.inf
    """From this year on, treatment halves the hazard of those whose risk is 10% or more."""
    site: str = 'extends = "kfre"\n'

    def write(self, export: Export, random: Generator) -> pd.DataFrame:
        size, followed = self.size, 2.6 * YEAR
        days = random.uniform(200, export.end - (0 if self.is_still_enrolling else followed), size)
        age, sex = random.normal(68, 12, size).clip(20, 95).round(), random.integers(2, size=size)
        egfr = np.interp(random.beta(0.6, 0.6, size), (0, 1), self.egfr).round()
        acr = random.lognormal(5.1, self.albumin_spread, size).clip(1, 9000).round()
        log_hazard = -0.2201 * (age / 10 - 7.036) + 0.2467 * (sex - 0.5642)
        log_hazard += -0.5567 * (egfr / 5 - 7.222) + 0.4510 * (np.log(acr) - 5.137)
        risk, is_live = 1 - 0.975 ** np.exp(log_hazard), days >= self.treated_from * YEAR
        hazard = -np.log(0.975) * self.hazard * np.exp(2 + self.slope * (log_hazard - 2))
        failure = random.exponential(2 * YEAR / hazard * np.where(is_live & (risk >= 0.1), 2, 1))
        death = random.exponential(YEAR / self.dying, size)
        for at, day in enumerate(days):
            patient = export.patient(age[at] + 0.5, day, _SEXES[sex[at]], day + death[at])
            in_units = (
                (acr[at], "mg/g") if export.dialect.units == "conventional" else (acr[at] / 8.84, "mg/mmol")
            )
            export.result(patient, "9318-7", day - 1, *in_units)
            for since in np.arange(-183, min(death[at], failure[at], followed), 182):
                export.result(patient, "62238-1", day + since, egfr[at], "mL/min/{1.73_m2}")
                if self.mild_cases_visit or egfr[at] <= 30 or since < 0 or random.random() < 0.05:
                    export.visit(patient, day + since)
            if failure[at] < min(death[at], followed) and random.random() >= self.elsewhere:
                export.diagnosis(export.visit(patient, day + failure[at]), "Z99.2", day + failure[at] + 0.04)
            elif failure[at] < followed:  # they still come for other reasons
                for since in np.arange(failure[at], min(death[at], followed), 182):
                    export.visit(patient, day + since)
            if death[at] < followed and not self.is_still_enrolling:
                export.stay(patient, day + max(death[at] - 2, 0), day + death[at], ["J18.9"], to="")
        outcome = failure <= np.minimum(death, 2 * YEAR)
        return pd.DataFrame({"score": risk, "risk": risk, "outcome": outcome})[~is_live]


_VITALS = {
    ("9279-1", "/min"): (16, 10, 22, 28),
    ("59408-5", "%"): (97, 95, 93, 89),
    ("8480-6", "mm[Hg]"): (125, 105, 95, 85),
    ("8867-4", "/min"): (75, 100, 120, 140),
    ("8310-5", "Cel"): (37, 38.5, 39.5, 34.8),
    ("3151-8", "L/min"): (0,),
    ("67775-7", "1"): (0,),
}
"""The value of each that gives 0, 1, 2 and 3 points."""


@dataclass(frozen=True)
class Wards:
    """NEWS2, every four hours. The vital signs of 8% get worse in the day before they need intensive care."""

    size: int = 1500
    years: float = 4
    warning: float = 1.3
    """By how much, in log odds of a point. With 0 the score is noise."""
    deteriorating: float = 0.08
    planned: float = 0
    """The share who go to intensive care after planned surgery."""
    site: str = 'extends = "news2"\nmapping.events.scale_2.absent = true\n'

    def _rounds(self, random: Generator) -> tuple[pd.DataFrame, pd.DataFrame, np.ndarray]:
        """The stays, their ward rounds, and each round's points for the vital signs that vary."""
        size, shares = self.size, [self.deteriorating, self.planned, 1 - self.deteriorating - self.planned]
        stays = pd.DataFrame({"admitted": np.sort(random.uniform(0, self.years * YEAR - 12, size))})
        stays["ending"] = np.array(["urgent", "planned", "home"])[random.choice(3, size, p=shares)]
        stays["length"] = random.lognormal(0.3, 0.7, size).clip(0.3, 9)
        rounds = stays.loc[stays.index.repeat((6 * stays["length"] - 0.01).astype(int))]
        since = (rounds.groupby(level=0).cumcount() + 1) / 6
        rounds = rounds.assign(day=rounds["admitted"] + since, days=rounds["length"] - since)
        rounds["outcome"] = (rounds["ending"] == "urgent") & (rounds["days"] <= 1)
        severity = random.normal(-2, 0.4, size)[rounds.index] + self.warning * rounds["outcome"].to_numpy()
        points = random.binomial(3, expit(severity)[:, None], (len(rounds), 5))
        return stays, rounds.assign(score=1.0 * points.sum(axis=1), encounter_id=rounds.index), points

    def samples(self, random: Generator) -> Samples:
        """Without FHIR, for measuring rates."""
        _, rounds, points = self._rounds(random)
        ending = np.select([rounds["outcome"], rounds["days"] <= 1], ["event", "discharge"], "horizon")
        rounds = rounds.assign(patient_id=rounds.index, ended_by=ending, days=rounds["days"].clip(upper=1))
        names = ("respiration", "saturation", "systolic", "pulse", "temperature")
        for name, values, column in zip(names, _VITALS.values(), points.T, strict=False):
            rounds[f"last_{name}"] = np.array(values, float)[column]
        return _samples(self.site, rounds, START, self.years * YEAR)

    def write(self, export: Export, random: Generator) -> pd.DataFrame:
        stays, rounds, points = self._rounds(random)
        patients = []
        for row in stays.itertuples():
            patients.append(
                patient := export.patient(random.uniform(30, 90), row.admitted, _SEXES[row.Index % 2])
            )
            left, urgency = row.admitted + row.length, random.choice(["urgent", "planned"])
            stay = export.stay(patient, row.admitted, left + 2 * (row.ending != "home"), ["J18.9"], urgency)
            if row.ending != "home":  # an unplanned transfer often has no priority of its own
                is_stated = row.ending == "planned" or random.random() < 0.5
                export.intensive_care(patient, stay, left, row.ending if is_stated else None)
        for row, of_round in zip(rounds.itertuples(), np.pad(points, ((0, 0), (0, 2))), strict=True):
            for ((loinc, unit), values), point in zip(_VITALS.items(), of_round, strict=True):
                export.result(patients[row.Index], loinc, row.day - 0.02, values[point], unit)
        return rounds


@dataclass(frozen=True)
class LiverUnit:
    """MELD-Na, in patients whose sodium is normal."""

    size: int = 2000
    years: float = 4
    site: str = 'extends = "meld-na"\n' + _ALL_DEATHS

    def write(self, export: Export, random: Generator) -> pd.DataFrame:
        values = (
            np.exp(np.abs(random.normal(0, [0.5, 1.3, 0.45], (self.size, 3)))).clip(1, [4, 40, 8]).round(1)
        )
        score = np.minimum((10 * (np.log(values) @ [0.957, 0.378, 1.12] + 0.643)).round(), 40)
        outcome = random.random(self.size) < expit(0.36 * (score - 25))
        for at, day in enumerate(random.uniform(0, export.end, self.size)):
            died = day + random.uniform(6, 90) if outcome[at] else np.inf
            patient = export.patient(random.uniform(35, 80), day, _SEXES[at % 2], died)
            export.stay(patient, day, day + 5, ["K74.6"])
            tests = ("2160-0", "mg/dL"), ("1975-2", "mg/dL"), ("6301-6", "1"), ("2951-2", "mmol/L")
            for (loinc, unit), value in zip(tests, [*values[at], 139], strict=True):
                export.result(patient, loinc, day + 0.1, value, unit)
        return pd.DataFrame({"score": score, "outcome": outcome})


Hospital = Discharges | Fibrillation | KidneyClinic | Wards | LiverUnit
