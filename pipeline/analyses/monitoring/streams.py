"""What is watched, and the changes in it. A stream has a value for each of some of the patients."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow.compute as pc
from numpy.typing import NDArray

from pipeline.analyses.monitoring.watched import Watched
from pipeline.analyses.samples import is_live
from pipeline.cores import in_parallel
from pipeline.metrics.arrays import Flags, Indices
from pipeline.metrics.monitoring.changes import Change, in_minority, jumps, losses
from pipeline.metrics.monitoring.cusum import score_bands, shifts
from pipeline.tables.collection import Tables
from pipeline.tables.monitoring import AUROC, MISSING, OF_THE_MODEL, PRESENT, SHIFTED

_SHARES = {"calibration": 0.6, "discrimination": 0.4}
_USUAL_SHARE = 0.2
"""Of `false_alarms_per_year`, for each kind of stream. They add up to over 1, since ranks use under half of theirs."""
_FACTOR_RATE = 0.01  # factors raise no alarm, so they take none of the allowance
_FEW_PATIENTS, _FEW_CASES = 20, 5
_SAME_TIME_DAYS = 45
_MAY_CREEP = ("score", "input", "missingness")
_IN_ORDER_OF_CAUSE = (("code", "unit"), ("input", "missingness"), OF_THE_MODEL)


@dataclass(frozen=True, eq=False)
class Stream:
    kind: str
    subject: str
    rows: Indices
    """Positions among the watched patients."""
    values: NDArray[Any]
    """Floats or categories, with no nulls. Of the model's results, the truth: a column a class."""

    def blind_spot(self, watched: Watched) -> str | None:
        """Why no alarm can be expected yet."""
        if len(self.rows) < _FEW_PATIENTS:
            return f"fewer than {_FEW_PATIENTS} patients"
        if not np.ptp(watched.days[self.rows]):
            return "all patients have the same date"
        has_few = self.values.ndim == 2 and in_minority(self.values).sum() < _FEW_CASES
        return f"fewer than {_FEW_CASES} cases or controls" if has_few else None


class Signal(NamedTuple):
    """An alarm, or a note of a change that is too small for one."""

    stream: Stream
    change: Change
    """Its positions are among all the watched patients."""
    is_note: bool = False
    factor: "Signal | None" = None
    """One that changed at about the same time."""


def of_results(watched: Watched) -> Iterator[Stream]:
    """They start anew when the model goes live, since acting on a model changes its results."""
    is_later = is_live(watched.study, watched.patients)
    eras = (~is_later, is_later) if is_later.any() else (~is_later,)
    for era in eras if watched.classes else ():
        rows = np.flatnonzero(era & watched.is_searched & watched.is_due)
        for column, name in enumerate(watched.classes):
            yield Stream("calibration", name, rows, watched.truth[rows][:, [column]])
        rows = rows[watched.followed[rows] == 1]
        yield Stream("discrimination", AUROC, rows, watched.truth[rows])
    if watched.study.monitoring.score:
        name, scores = watched.trend
        yield _stream("score", name, pd.Series(scores), watched.is_searched)


def of_inputs(watched: Watched) -> Iterator[Stream]:
    study, patients = watched.study, watched.patients
    for name in watched.inputs:
        yield _stream("input", name, patients[name], watched.is_searched & watched.is_settled(name, True))
    for name in dict.fromkeys([*watched.inputs, *study.analytes]):
        if name in patients and name not in study.definition.ratios:
            rows = np.flatnonzero(watched.is_searched & watched.is_settled(name, False))
            states = np.array([PRESENT, MISSING], object)[patients[name].isna().to_numpy(int)]
            yield Stream("missingness", name, rows, states[rows])


def of_coding(watched: Watched, tables: Tables) -> Iterator[Stream]:
    """One result a patient and analyte: the one taken, else the first, so that an unknown unit shows too."""
    if "events" not in tables:
        return
    names = watched.study.cohort.traced
    columns = ["patient_id", "name", "resource_id", "happened_at", "is_taken", "code", "unit"]
    results = tables.where("events", pc.field("name").isin(names), columns)
    results = results.assign(is_left=~results["is_taken"].astype(bool), has_none=results["unit"].isna())
    results = results.sort_values(["is_left", "has_none", "happened_at", "resource_id"])
    results = results.drop_duplicates(["patient_id", "name"]).set_index("patient_id")
    for name in names:
        by_patient = results[results["name"] == name].reindex(watched.patients["patient_id"])
        yield from (_stream(kind, name, by_patient[kind], watched.is_searched) for kind in ("code", "unit"))


def _stream(kind: str, subject: str, column: "pd.Series[Any]", chosen: Flags) -> Stream:
    """Flags and text are categories."""
    rows = np.flatnonzero(chosen & column.notna().to_numpy())
    values = column.iloc[rows]
    if pd.api.types.infer_dtype(values) == "boolean":
        return Stream(kind, subject, rows, np.array(["no", "yes"], object)[values.to_numpy(int)])
    return Stream(kind, subject, rows, values.to_numpy(float if values.dtype.kind in "fiu" else object))


def signals(watched: Watched, streams: Sequence[Stream]) -> list[Signal]:
    """Those of each stream are in the order of time."""
    of_kind = Counter(kind for kind, _ in {(stream.kind, stream.subject) for stream in streams})
    rate = watched.study.monitoring.false_alarms_per_year
    shares = _SHARES if watched.classes else {"score": sum(_SHARES.values())}

    def search(stream: Stream) -> list[Signal]:
        return _search(watched, stream, rate * shares.get(stream.kind, _USUAL_SHARE) / of_kind[stream.kind])

    undated = list(chain(*in_parallel(search, streams)))
    suspects = (_stream("factor", *factor, watched.is_searched) for factor in watched.factors.items())
    factors = [signal for stream in suspects for signal in _search(watched, stream, _FACTOR_RATE)]
    dated: list[Signal] = []
    for kinds in _IN_ORDER_OF_CAUSE:
        causes = [signal for signal in dated if not signal.is_note]
        effects = (signal for signal in undated if signal.stream.kind in kinds)
        dated += [_dated(watched, signal, factors, causes) for signal in effects]
    return dated


def _search(watched: Watched, stream: Stream, rate: float) -> list[Signal]:
    rows, values, days = stream.rows, stream.values, watched.days[stream.rows]
    if not (values != values[:1]).any():
        return []
    if stream.kind == "calibration":
        bands = score_bands(
            watched.scores[rows, watched.classes.index(stream.subject)], watched.study.gives_risk
        )
        unfilled = watched.unfilled(watched.inputs)[rows]
        changes = shifts(values[:, 0] * 1.0, bands, watched.followed[rows], unfilled, days, rate)
    elif stream.kind == "discrimination":
        changes = losses(values, watched.scores[rows], days, rate)
    else:
        changes = jumps(values, days, rate)
    kept = large = [Signal(stream, change.among(rows), change.direction == SHIFTED) for change in changes]
    for change in _small_changes(watched, stream, rate) if stream.kind in _MAY_CREEP else ():
        # Both searches can find one change. An alarm stands before a note, and else the one that came first.
        small = Signal(stream, change.among(rows), stream.kind != "score")
        rivals = [signal for signal in large if _overlap(watched, small.change, signal.change)]
        if not rivals or (not small.is_note and small.change.raised < rivals[0].change.raised):
            kept = [small, *(signal for signal in kept if signal not in rivals)]
    return sorted(kept, key=lambda signal: signal.change.raised)


def _overlap(watched: Watched, one: Change, other: Change) -> bool:
    gap = watched.days[max(one.began, other.began)] - watched.days[min(one.raised, other.raised)]
    return bool(gap < _SAME_TIME_DAYS)


def _small_changes(watched: Watched, stream: Stream, rate: float) -> Iterator[Change]:
    """That last, and that no season explains: in a number's normal score, or in the share of the commonest level."""
    from scipy.special import ndtri

    rows, is_number = stream.rows, stream.values.dtype.kind == "f"
    if is_number:
        values = ndtri(pd.Series(stream.values).rank().to_numpy() / (len(rows) + 1))
        values /= values.std()
    else:
        codes, levels = pd.factorize(stream.values)
        values = 1.0 * (codes == np.bincount(codes).argmax())
    unfilled = watched.unfilled([stream.subject])[rows]
    for change in shifts(values, 0 * rows, np.ones(len(rows)), unfilled, watched.days[rows], rate, step=28):
        if not is_number:
            since = slice(change.began, change.raised + 1)
            gained = codes[since][values[since] == (change.direction == "higher")]
            change = change._replace(direction="commoner", level=str(levels[np.bincount(gained).argmax()]))
        yield change


def _dated(watched: Watched, signal: Signal, factors: Sequence[Signal], causes: Sequence[Signal]) -> Signal:
    """With its beginning settled, and the factor that changed at that time.

    A noisy stream leaves weeks or months open. If a factor changed within those, or an alarm began of a kind that
    could have led to it, that is its date.
    """
    days, change = watched.days, signal.change

    def last_day_without(other: Signal) -> float:
        """A new level shows in its first patient, and a number only by degrees."""
        rows, moved = other.stream.rows, other.change
        first = moved.earliest if moved.level is None else moved.began
        return float(days[rows[np.searchsorted(rows, first) - 1]])

    def nearest(others: Sequence[Signal]) -> Signal | None:
        """Of those that were under way at the time and did not clearly begin later."""
        began, raised = days[change.began], days[change.raised]
        earliest = began - (raised - began) - _SAME_TIME_DAYS  # a slow alarm is less sure of its start
        near = (
            other
            for other in others
            if last_day_without(other) < days[change.latest] and earliest <= days[other.change.raised]
        )
        return min(near, key=lambda other: abs(days[other.change.began] - began), default=None)

    factor = nearest(factors)
    starts = (days[other.change.began] for other in (factor, nearest(causes)) if other)
    first = int(np.searchsorted(days, max(starts, default=-np.inf)))
    began = min(first, change.latest) if first >= change.earliest else change.began
    return signal._replace(change=change._replace(began=began), factor=factor)
