"""How the follow-up of each moment ends."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pipeline.cohort.decisions import exclude, first_of, with_inputs
from pipeline.cohort.index import stay_at
from pipeline.cohort.periods import HOUR
from pipeline.cohort.values import looked_up
from pipeline.cohort.windows import History, Pairs, Selection, Window, between
from pipeline.study.checking import Types
from pipeline.study.definition import Outcome, Selected
from pipeline.study.times import length
from pipeline.tables.prediction import EVENTS
from pipeline.tables.times import Integers, instants, ticks

_ORDER = ("event", "competing", "horizon", "discharge", "censored")
"""Of what happens at one instant."""
_LATER = np.iinfo(np.int64).max
NOT_CODED = "the stay is not coded yet, or not in a system for which the outcome has codes"
_UNCODED = "a stay that cannot tell"


def outcomes(
    decisions: pd.DataFrame,
    inputs: pd.DataFrame,
    events: pd.DataFrame,
    stays: pd.DataFrame,
    people: pd.DataFrame,
    untelling: pd.DataFrame,
    outcome: Outcome,
    values: Types,
    repeats: bool,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The final decisions, and the samples.

    `untelling` are the stays that cannot tell whether a Condition of the outcome happened in them.
    """
    moments = with_inputs(decisions, inputs)
    person = looked_up(people, "patient_id", moments)
    uncoded = stays[stays["encounter_id"].isin(untelling["encounter_id"])]
    admissions = EVENTS.filled(uncoded.assign(name=_UNCODED, happened_at=uncoded["admitted_at"]))
    history = History(
        moments, pd.concat([events, admissions], ignore_index=True) if len(uncoded) else events, values
    )
    undated = _undated(moments, history, outcome)
    found = endings(
        moments, history, outcome, person["followed_until"], undated if outcome.undated == "counts" else None
    )
    if repeats:
        window, selected = between(moments["index_at"], moments["at"]), outcome.selected
        reasons = {
            "the outcome has already happened": selected["event"],
            "follow-up has already ended": [*selected["competing"], *selected["censored"]],
        }
        over = {
            reason: pd.Series(_first(moments, history, own, window) != _LATER, moments.index)
            for reason, own in reasons.items()
        }
        decisions = exclude(decisions, "before_outcome", first_of(over))
    spanning = stay_at(moments["patient_id"], moments["at"], uncoded)
    unknown = {
        "the stay has not ended": moments["discharged_at"].isna() & (outcome.follow_up == "stay"),
        NOT_CODED: spanning["lasts_until"] > moments["at"],
        "the stay holds the diagnosis, with no onset": pd.Series(undated != _LATER, moments.index)
        & (not outcome.undated),
        "the patient died on an unknown day": (found["ended_at"] >= person["maybe_dead_at"])
        & (found["ended_by"] != "event"),
    }
    decisions = exclude(decisions, "outcome_known", first_of(unknown))
    samples = moments.join(found[["ended_by", "days"]])[decisions.loc[moments.index, "excluded_at"].isna()]
    has_outcome = (samples["ended_by"] == "event").astype("boolean").mask(samples["ended_by"] == "censored")
    return decisions, samples.assign(outcome=has_outcome).reset_index(drop=True)


def endings(
    moments: pd.DataFrame,
    history: History,
    outcome: Outcome,
    followed_until: "pd.Series[Any] | None" = None,
    present_by: Integers | None = None,
) -> pd.DataFrame:
    """On the moments' index: `ended_by`, `ended_at` and `days`. `present_by` is when an undated outcome counts."""
    horizon = moments["at"] + length(outcome.within)
    window, selected = between(moments["at"], horizon), outcome.selected
    selected["censored"].append(Selected.model_construct(event=_UNCODED, where=None))
    ends = {kind: _first(moments, history, selected.get(kind, ()), window) for kind in _ORDER} | {
        "horizon": ticks(horizon)
    }
    kind, until = (
        ("discharge", moments["discharged_at"])
        if outcome.follow_up == "stay"
        else ("censored", followed_until)
    )
    assert until is not None
    ends[kind] = np.minimum(ends[kind], np.where(until.isna(), _LATER, ticks(until)))
    if present_by is not None:
        ends["event"] = np.minimum(
            ends["event"], np.where(present_by == _LATER, _LATER, np.minimum(present_by, ticks(horizon)))
        )
    times = np.stack([ends[kind] for kind in _ORDER])
    found = {
        "ended_by": pd.array(_ORDER, dtype="str").take(times.argmin(axis=0)),
        "ended_at": instants(times.min(axis=0)),
        "days": (times.min(axis=0) - ticks(moments["at"])) / (24 * HOUR),
    }
    return pd.DataFrame(found, moments.index)


def _first(
    moments: pd.DataFrame,
    history: History,
    selected: Sequence[Selected],
    window: Window,
    time_of: Callable[[Selection, Pairs], Integers] = lambda events, pairs: ticks(events["happened_at"])[
        pairs.event
    ],
) -> Integers:
    """Of each moment, the earliest time of these events in its window. A state after the disease is no event."""
    found = np.full(len(moments), _LATER)
    for one in selected:
        own = history.of([one.event])
        if not len(own.rows):
            continue
        is_past = own["is_past"].to_numpy(bool, na_value=False)
        for every in own.pairs(window, one.where, moments):
            pairs = every.where(~is_past[every.event])
            np.minimum.at(found, pairs.moment, time_of(own, pairs))
    return found


def _undated(moments: pd.DataFrame, history: History, outcome: Outcome) -> Integers:
    """Where a stay, inpatient or not, spans the moment and holds the outcome with no onset: the end of that stay."""
    at = ticks(moments["at"])

    def stay_end(events: Selection, pairs: Pairs) -> Integers:
        until = ticks(events["undated_until"])[pairs.event]
        return np.where(until > at[pairs.moment], until, _LATER)

    coded = [one for one in outcome.selected["event"] if history.of([one.event])["undated_until"].count()]
    return _first(moments, history, coded, between(None, moments["at"]), stay_end)
