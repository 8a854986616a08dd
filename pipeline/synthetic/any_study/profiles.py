"""A table of synthetic patients, from which the study's inputs, criteria and risks can be estimated.

A row is a profile. It has the patient's `age`, `sex` and `stay_hours`, their `index` event, and how many of those
they have had (`episodes_before`) and will have had at the last (`episodes_planned`), and when the next will `start`.
For each event it has the columns of `EventValues.draw`, such as `creatinine.value`. A patient's values are steady, so
an input needs no window.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from datetime import timedelta
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, logit, ndtri

from pipeline.errors import CohortError
from pipeline.scoring.load import load_model
from pipeline.scoring.predict import evaluated, predict_samples
from pipeline.study.base import Study
from pipeline.study.checking import OF_MOMENT
from pipeline.study.definition import Input, Selected, length, offset
from pipeline.study.events import ADMISSION, DISCHARGE, Event
from pipeline.study.expressions import parse
from pipeline.study.task import probability_name
from pipeline.synthetic.any_study.values import STAY_CODES, Constants, EventValues, Numbers, Scale, draw_words

Profile = dict[Any, Any]
_HOUR = timedelta(hours=1)
_DRAWN_AT_ONCE, _MOST_DRAWN, _FAILING_SHARE, _TRIES = 10_000, 400_000, 0.025, 30
_CASES, _USUAL_RISK, USUAL_AUROC = 150, 0.15, 0.8


def reads_earlier_value(taken: Input, candidates: Collection[str] = ()) -> bool:
    """Its window ends before the moment, or it looks back from a derived event's `candidates` at those same events."""
    looks_back = taken.start is None or offset(taken.start).shift < timedelta(0)
    return not _reaches_the_moment(taken) or (looks_back and not set(taken.event).isdisjoint(candidates))


def _reaches_the_moment(taken: Input) -> bool:
    return not taken.before and offset(taken.end).shift >= timedelta(0)


class Ending(NamedTuple):
    kind: str
    event: str
    profile: Profile
    """As it is when the event happens."""


class Profiles:
    def __init__(self, study: Study, random: np.random.Generator) -> None:
        self._study, self._cohort, self._random, constants = study, study.cohort, random, Constants(study)
        index, events = study.cohort.index, study.cohort.events
        self.events = {
            name: EventValues(event, study, constants)
            for name, event in events.items()
            if not event.derivation
        }
        self._risks = Risks(study)
        self.stay_facts = [fact for fact in STAY_CODES if fact in study.stay_inputs]
        self._left_to_chance = {name for name in study.cohort.given if name in OF_MOMENT} | {*study.columns}
        """The calendar and the extra columns are no part of a profile, so a criterion on them takes whom it takes."""
        self._derived = [event for event in study.cohort.with_sources(events) if event.derivation]
        stays = {name for name, values in self.events.items() if values.is_stay}
        bounds = (bound for taken in self._cohort.inputs.values() for bound in (taken.start, taken.end))
        anchors = {offset(bound).anchor for bound in bounds if bound}
        self.are_inpatients = (
            study.task.ends_at_discharge
            or "stay_days" in constants.names
            or bool(study.stay_inputs)
            or not stays.isdisjoint([*index.event, *anchors])
        )
        self.once_an_episode = set(() if index.where else index.event)
        """The events that are the index event or its stay, so that a patient has one for each episode."""
        self.once_an_episode.update(stays if self.are_inpatients else ())
        self._after_hours = length(index.after) / _HOUR
        self._shortest_stay = self._after_hours if index.repeat or study.task.ends_at_discharge else 0
        usual_hours = min(96, 8 * length(index.repeat) / _HOUR) if index.repeat else 96
        limits = [24 * days for days in constants.numbers("stay_days")]
        limits += constants.numbers(ADMISSION, "hours")
        self._stay_hours = Scale(usual_hours, 0.6, [hours for hours in limits if hours < 2400], (2, 2400))
        ages = constants.numbers("age")
        self._ages = Scale(64, 0.22, ages, (0.01, max([98, *(age + 3 for age in ages)])))

    def choose(self, size: int) -> pd.DataFrame:
        """So many who meet the criteria, and a few who fail each of them."""
        eligible, failing, passed = list[pd.DataFrame](), list[pd.DataFrame](), 0
        for _ in range(_MOST_DRAWN // _DRAWN_AT_ONCE):
            profiles = self._draw(_DRAWN_AT_ONCE)
            failed = self._first_failed(profiles, self._inputs(self._cohort.inputs, profiles))
            eligible.append(profiles[failed.isna()])
            failing = failing or [profiles.groupby(failed).head(round(_FAILING_SHARE * size))]
            if (passed := passed + len(eligible[-1])) >= size * (10 if self._study.gives_risk else 1):
                break
        if not passed:
            step = next((name for name in reversed(self._cohort.criteria) if (failed == name).any()), None)
            what = f"passed the step {step}" if step else "had an index event"
            key = f"criteria.{step}" if step else "index"
            raise CohortError(
                f"None of {_MOST_DRAWN:,} synthetic patients {what}, so there is no demo of this study. Check that "
                f"definition.{key} can be met together with what comes before it, and that the results it reads "
                "have a `possible` range."
            )
        pool = pd.concat(eligible, ignore_index=True)
        weights = self._risks.fit(self._inputs(self._cohort.inputs, pool), size)
        chosen = pool.sample(
            size, replace=weights is not None or passed < size, weights=weights, random_state=self._random
        )
        return pd.concat([chosen, *failing], ignore_index=True)

    def prospects(self, profiles: pd.DataFrame) -> Iterator[tuple[Any, Profile, float | None, list[Ending]]]:
        """Each profile with its number, its risk if its next episode is a sample, and the endings that it can have."""
        inputs = self._inputs(self._cohort.inputs, profiles)
        is_sample = self._first_failed(profiles, inputs).isna()
        if self._cohort.index.take == "last":
            is_sample &= profiles["episodes_before"] >= profiles["episodes_planned"]
        endings = defaultdict(list)
        for kind, selected in self._cohort.endings.items():
            for ending in selected:
                for number, profile in self._with_ending(ending, profiles, inputs).items():
                    endings[number].append(Ending(kind, ending.event, profile))
        rows = zip(profiles.to_dict("index").items(), self._risks.of(inputs), is_sample, strict=True)
        for (number, profile), risk, counts in rows:
            yield number, profile, risk if counts else None, endings[number]

    def _first_failed(self, profiles: pd.DataFrame, inputs: pd.DataFrame) -> "pd.Series[Any]":
        """The name of a criterion, `index` for a profile with no index event, or null for one that is eligible."""
        index, failed = self._cohort.index, pd.Series(None, profiles.index, object)
        for name in index.event:
            happens = self._counts(name, index.where, profiles, self._given(profiles)) > 0
            failed[(profiles["index"] == name) & ~happens] = "index"
        unknown = {name.lower() for name in self._left_to_chance}
        for name, criterion in self._cohort.criteria.items():
            if criterion.keep and unknown.isdisjoint(parse(criterion.keep).names):
                failed[failed.isna() & ~_holds(criterion.keep, inputs)] = name
        return failed

    def _with_ending(
        self, ending: Selected, profiles: pd.DataFrame, inputs: pd.DataFrame
    ) -> dict[Any, Profile]:
        """By row: the profile at a time when this event happens and meets its `where`, if there is such a profile.

        The values behind the event are moved further and further from the patient's own, until it does.
        """
        is_conditional = bool(ending.where or self._cohort.events[ending.event].derivation)
        rows = profiles.index.repeat(_TRIES if is_conditional else 1)
        tries = profiles.loc[rows].reset_index(drop=True)
        if is_conditional:
            widths = np.tile(np.linspace(0.5, 6, _TRIES), len(profiles))
            for name in (event.name for event in self._cohort.with_sources([ending.event])):
                if values := self.events.get(name):
                    moved = values.redraw(self._random, tries[f"{name}.value"], widths)
                    tries = tries.assign(**_named(name, moved))
        tries = self._with_derived(self._having(ending.event, True, tries))
        happens = self._counts(ending.event, ending.where, tries, inputs.loc[rows].reset_index(drop=True)) > 0
        return tries.set_axis(rows)[happens.to_numpy()].groupby(level=0).head(1).to_dict("index")

    def _draw(self, size: int) -> pd.DataFrame:
        random, index = self._random, self._cohort.index
        episodes = np.zeros(size, int) if index.take == "first" else random.geometric(0.75, size) - 1
        columns: dict[str, Any] = {
            "age": self._ages.draw(random, size),
            "sex": random.choice(["female", "male"], size),
            "stay_hours": self._shortest_stay + self._stay_hours.draw(random, size),
            "index": random.choice(index.event, size),
            "episodes_before": episodes,
            "episodes_planned": episodes,
            "start": 0,
        }
        for fact in self.stay_facts:
            columns[fact] = draw_words(list(STAY_CODES[fact]), random, size)
        for name, values in self.events.items():
            columns |= _named(name, values.draw(random, size))
            if values.event.is_absent:
                columns[f"{name}.count"] = 0
        for name in (ADMISSION, DISCHARGE) if self.are_inpatients else ():
            columns |= _named(name, {"count": 1, "hours": columns["stay_hours"]})
        profiles = pd.DataFrame(columns)
        for name in index.event:
            profiles = self._having(name, profiles["index"] == name, profiles)
        return self._with_derived(profiles)

    def _having(self, name: str, has_it: "bool | pd.Series[bool]", profiles: pd.DataFrame) -> pd.DataFrame:
        """Gives these patients the event, or a candidate for it if it is derived."""
        event = self._cohort.happen_at([name])[0]
        column = f"{event.name}.count"
        return profiles.assign(**{column: np.maximum(profiles[column], has_it & (not event.is_absent))})

    def _with_derived(self, profiles: pd.DataFrame) -> pd.DataFrame:
        for event in self._derived:
            now, earlier = (self._derive(event, profiles, is_earlier) for is_earlier in (False, True))
            profiles = profiles.assign(**_named(event.name, now | {"earlier": earlier["value"]}))
        return profiles

    def _derive(self, event: Event, profiles: pd.DataFrame, is_earlier: bool) -> dict[str, Any]:
        derivation = event.derivation
        assert derivation
        candidate = self._as_read(derivation.at[0], profiles, is_earlier)
        known = self._inputs(derivation.inputs, profiles, derivation.at, is_earlier, **candidate)
        happens = _holds(derivation.where, known) & (profiles[f"{derivation.at[0]}.count"] > 0)
        value = evaluated(derivation.value, known) if derivation.value else candidate["value"]
        return {"count": happens.astype(int), "hours": 0.0, "code": candidate["code"], "value": value}

    def _given(self, profiles: pd.DataFrame) -> pd.DataFrame:
        hours = profiles["stay_hours"]
        hours = hours.where(profiles["index"] == DISCHARGE, hours.clip(upper=self._after_hours))
        given = profiles[["age", "sex", *self.stay_facts]].assign(stay_days=hours / 24, emergency_hours=0.0)
        others = {name: "" if name in self._study.texts else 1.0 for name in self._left_to_chance}
        return given.assign(**others)

    def _inputs(
        self,
        inputs: Mapping[str, Input],
        profiles: pd.DataFrame,
        candidates: Collection[str] = (),
        are_earlier: bool = False,
        **of_candidate: Any,
    ) -> pd.DataFrame:
        known = self._given(profiles).assign(**of_candidate)
        for name, taken in inputs.items():
            if taken.formula:
                known[name] = evaluated(taken.formula, known)
            else:
                is_earlier = are_earlier or reads_earlier_value(taken, candidates)
                known[name] = self._input(taken, profiles, known, is_earlier)
        return known

    def _input(
        self, taken: Input, profiles: pd.DataFrame, known: pd.DataFrame, is_earlier: bool
    ) -> "pd.Series[Any]":
        looks_far_back = taken.start is None or offset(taken.start).shift < timedelta(days=-7)
        total = pd.Series(0, profiles.index)
        value: pd.Series[Any] | None = None
        for name in taken.event:
            counts = self._counts(name, taken.where, profiles, known, is_earlier)
            if name in self.once_an_episode:
                episodes = profiles["episodes_before"] * looks_far_back + _reaches_the_moment(taken)
                counts = episodes.where(counts > 0, 0)
            total += counts
            if taken.needs_value:
                read = self._as_read(name, profiles, is_earlier)[taken.of].where(counts > 0)
                value = read if value is None else value.fillna(read)
        if value is None:
            return (total > 0).astype("boolean") if taken.take == "any" else total
        return value * total if taken.take == "sum" else value * 0 if taken.take == "sd" else value

    def _counts(
        self, name: str, where: str | None, profiles: pd.DataFrame, known: pd.DataFrame, earlier: bool = False
    ) -> "pd.Series[int]":
        counts = profiles[f"{name}.count"]
        if not where:
            return counts
        return counts.where(_holds(where, known.assign(**self._as_read(name, profiles, earlier))), 0)

    def _as_read(self, name: str, profiles: pd.DataFrame, is_earlier: bool = False) -> dict[str, Any]:
        """What an expression can read of an event."""
        value = profiles[f"{name}.{'earlier' if is_earlier else 'value'}"]
        read = {"value": value, "hours": profiles[f"{name}.hours"], "hours_since": profiles["stay_hours"] / 2}
        if name in self.events:
            return read | self.events[name].as_read(value, profiles[f"{name}.coding"])
        return read | {"code": profiles[f"{name}.code"]}


def _named(event: str, columns: Mapping[str, Any]) -> dict[str, Any]:
    return {f"{event}.{aspect}": column for aspect, column in columns.items()}


def _holds(condition: str | None, rows: pd.DataFrame) -> "pd.Series[bool]":
    return evaluated(condition, rows).fillna(False).astype(bool) if condition else pd.Series(True, rows.index)


class Risks:
    """How likely a patient is to have the outcome: as the model says, or else by the rank of their score."""

    def __init__(self, study: Study) -> None:
        self._study, self._model = study, load_model(study)
        self._usual, self._lift = np.zeros(0), 0.0

    def fit(self, inputs: pd.DataFrame, size: int) -> Numbers | None:
        """Learns what is usual among the eligible. Returns weights by which to choose `size` of them, if need be."""
        predicted = self._predicted(inputs)
        self._usual = np.sort(predicted[~np.isnan(predicted)])
        risks = self.of(inputs)
        if size * risks.mean() >= _CASES or not self._study.gives_risk:
            return None
        # With sicker patients a rare outcome has enough cases at its true risk. Only failing that are risks raised.
        weights = 2 + risks**2 / np.mean(risks**2)
        self._lift = max(0, logit(min(0.7 * _CASES / size, 0.5)) - logit(np.average(risks, weights=weights)))
        return np.asarray(weights)

    def of(self, inputs: pd.DataFrame) -> Numbers:
        if not len(self._usual):
            return np.full(len(inputs), _USUAL_RISK)
        predicted = np.nan_to_num(self._predicted(inputs), nan=float(np.median(self._usual)))
        if self._study.gives_risk:
            return np.asarray(expit(logit(predicted.clip(1e-6, 0.999)) + self._lift))
        below = sum(np.searchsorted(self._usual, predicted, side) for side in ("left", "right"))
        normal_score = ndtri((below + 1) / (2 * len(self._usual) + 2))
        # These are the odds where cases and controls lie on two bell curves, this far apart. The aim is a little above
        # the expected AUROC, since ties take some away, and so do a patient's changing values where moments repeat.
        auroc = self._study.expected_auroc(self._study.outcome.name) or USUAL_AUROC
        distance = 2**0.5 * ndtri(auroc + (1 - auroc) * (0.65 if self._study.cohort.index.repeat else 0.15))
        slope = distance * (1 + _USUAL_RISK * (1 - _USUAL_RISK) * distance**2) ** 0.5
        log_odds = logit(_USUAL_RISK) + distance**2 * (_USUAL_RISK - 0.5) + slope * normal_score
        return np.asarray(expit(log_odds).clip(max=0.999))

    def _predicted(self, inputs: pd.DataFrame) -> Numbers:
        study = self._study
        if not study.has_model:
            return np.full(len(inputs), np.nan)
        samples = inputs.reindex(columns=list(dict.fromkeys([*inputs, *study.columns])))
        column = probability_name(study.outcome.name) if study.gives_risk else "score"
        return predict_samples(study, self._model, samples)[column].to_numpy(float, na_value=np.nan)
