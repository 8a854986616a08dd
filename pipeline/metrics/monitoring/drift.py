"""Watches streams for drift, with one allowance of false alarms for them all."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
import pandas as pd

from pipeline.cores import in_parallel
from pipeline.metrics.monitoring.changes import Change, Values, changes
from pipeline.metrics.monitoring.discrimination import Judged, has_fallen, losses
from pipeline.metrics.monitoring.periods import Row, elapsed_years
from pipeline.tables.monitoring import AUROC, MISSING, PRESENT, SHIFTED

FEW_PATIENTS = 20
_FEW_CASES = 5
_SAME_TIME = pd.Timedelta(days=45)
_IN_ORDER_OF_CAUSE = (("code", "unit"), ("input", "missingness"), ("score", "discrimination"))
_FACTOR_RATE = 0.01  # factors raise no alarm of their own, so they take none of the allowance


@dataclass(frozen=True)
class Stream:
    kind: str
    subject: str
    series: "pd.Series[Any]"
    """Floats or categories, by time of admission, with no nulls."""

    @cached_property
    def values(self) -> Values:
        return self.series.to_numpy()

    def changes(self, rate: float) -> list[Change]:
        return list(changes(self.values, elapsed_years(self.series.index), rate))

    @cached_property
    def at(self) -> Callable[[int], pd.Timestamp]:
        """The time at a position. Each alarm asks for those of the others, and an index is slow to give one."""
        return cache(lambda position: self.series.index[position])

    def compared(self, change: Change, before: slice, after: slice) -> Row:
        """What the stream was like on either side of a change."""
        sides = {"before": self.values[before], "after": self.values[after]}
        return {side: _typical(values, self.kind, change.level) for side, values in sides.items()}

    @property
    def blind_spot(self) -> str | None:
        """Why no alarm can be expected yet."""
        if len(self.values) < FEW_PATIENTS:
            return f"fewer than {FEW_PATIENTS} patients"
        return "all patients have the same date" if self.series.index.nunique() == 1 else None


@dataclass(frozen=True)
class Discrimination(Stream):
    """Its series is each patient's class."""

    judged: Judged

    def changes(self, rate: float) -> list[Change]:
        return list(losses(self.judged, elapsed_years(self.series.index), rate))

    def compared(self, change: Change, before: slice, after: slice) -> Row:
        old, new = self.judged[before], self.judged[after]
        return {
            "change": change.direction if has_fallen(old, new) else SHIFTED,
            "before": old.auroc(),
            "after": new.auroc(),
            "minority_before": old.minority,
            "minority_after": new.minority,
        }

    @property
    def blind_spot(self) -> str | None:
        has_few = self.judged.minority < _FEW_CASES
        return super().blind_spot or (f"fewer than {_FEW_CASES} cases or controls" if has_few else None)


Shift = tuple[Stream, Change]


def discrimination_stream(judged: Judged, times: pd.Index) -> Stream:
    return Discrimination("discrimination", AUROC, pd.Series(judged.groups, times), judged)


def input_streams(patients: pd.DataFrame, inputs: Sequence[str]) -> list[Stream]:
    """Flags and text are categories."""
    streams = []
    for name in inputs:
        values = patients[name].dropna()
        if pd.api.types.is_bool_dtype(values):
            values = values.astype(object).map({True: "yes", False: "no"})
        streams.append(Stream("input", name, values.astype(float if values.dtype.kind in "fiu" else object)))
    return streams


def missingness_streams(patients: pd.DataFrame, inputs: Sequence[str]) -> list[Stream]:
    states = {name: np.where(patients[name].isna(), MISSING, PRESENT) for name in inputs}
    return [
        Stream("missingness", name, pd.Series(each, patients.index, object)) for name, each in states.items()
    ]


def coding_streams(patients: pd.DataFrame, results: pd.DataFrame, analytes: Sequence[str]) -> list[Stream]:
    """One result a patient and analyte: the one taken, else the first, so that an unknown unit shows too."""
    ranked = results.assign(is_left=~results["is_taken"].astype(bool), has_none=results["unit"].isna())
    ranked = ranked.sort_values(["is_left", "has_none", "happened_at", "resource_id"])
    chosen = ranked.drop_duplicates(["patient_id", "name"])
    rows = pd.Index(patients["patient_id"]).get_indexer(pd.Index(chosen["patient_id"]))
    chosen, rows = chosen.iloc[rows.argsort()], np.sort(rows)
    names, streams = chosen["name"].to_numpy(), []
    for kind in ("code", "unit"):
        values, is_known = chosen[kind].to_numpy(object), (rows >= 0) & chosen[kind].notna().to_numpy()
        for name in analytes:
            own = is_known & (names == name)
            streams.append(Stream(kind, name, pd.Series(values[own], patients.index[rows[own]], object)))
    return streams


def watch(streams: Sequence[Stream], rate: float) -> Iterator[tuple[Stream, list[Change]]]:
    """Each kind of stream gets an equal part of the yearly `rate`, which its streams share equally."""
    of_kind = Counter(stream.kind for stream in streams)
    found = in_parallel(lambda each: each.changes(rate / len(of_kind) / of_kind[each.kind]), streams)
    return zip(streams, found, strict=True)


def find_drift(
    streams: Sequence[Stream], factors: Mapping[str, "pd.Series[Any]"], rate: float
) -> tuple[list[Row], list[Row]]:
    """The rows of `drift`, oldest first, and those of `drift_streams`."""
    watched = list(watch(streams, rate))
    suspects = [Stream("factor", name, series.dropna()) for name, series in factors.items()]
    shifts = [(each, change) for each in suspects for change in each.changes(_FACTOR_RATE)]
    dated: dict[tuple[str, str], list[tuple[Change, Row]]] = {}
    earlier: list[Shift] = []
    for kinds in _IN_ORDER_OF_CAUSE:
        own = [(stream, found) for stream, found in watched if stream.kind in kinds]
        for stream, found in own:
            dated[stream.kind, stream.subject] = [_dated(stream, each, shifts, earlier) for each in found]
        earlier += [(stream, change) for stream, _ in own for change, _ in dated[stream.kind, stream.subject]]
    alarms = [row for stream in streams for row in _alarms(stream, dated[stream.kind, stream.subject])]
    states = [
        {
            "kind": stream.kind,
            "subject": stream.subject,
            "patients": len(stream.values),
            "alarms": len(found),
            "reason": None if found else stream.blind_spot,
        }
        for stream, found in watched
    ]
    return sorted(alarms, key=lambda row: row["raised_on"]), states


def _alarms(stream: Stream, found: Sequence[tuple[Change, Row]]) -> Iterator[Row]:
    """A key holds the year alone, so that a patient who is coded late does not turn one alarm into another.

    `sides` are the first and last time of the patients before the change, and of those after it.
    """
    edges, of_year = [0, *(change.began for change, _ in found), len(stream.values)], Counter[int]()
    for position, (change, factor) in enumerate(found):
        began, raised = stream.at(change.began), stream.at(change.raised)
        of_year[raised.year] += 1
        again = f"-{of_year[raised.year]}" if of_year[raised.year] > 1 else ""
        before, after = (slice(edges[at], edges[at + 1]) for at in (position, position + 1))
        yield {
            "key": f"{stream.kind}-{stream.subject.replace(' ', '_')}-{raised.year}{again}",
            "kind": stream.kind,
            "subject": stream.subject,
            "change": change.direction,
            "level": change.level,
            "changed_on": began.date(),
            "raised_on": raised.date(),
            "n_before": before.stop - before.start,
            "n_after": after.stop - after.start,
            "sides": [(stream.at(side.start), stream.at(side.stop - 1)) for side in (before, after)],
            **factor,
        } | stream.compared(change, before, after)


def _typical(values: Values, kind: str, level: str | None) -> float:
    if level is not None:
        return float(np.mean(values == level))
    return float(np.mean(values) if kind == "score" else np.median(values))


def _dated(
    stream: Stream, change: Change, factors: Sequence[Shift], alarms: Sequence[Shift]
) -> tuple[Change, Row]:
    """The change with its beginning settled, and the factor that changed at that time.

    A noisy stream leaves weeks or months open. Within those, a change is not dated before that of a factor, or
    an alarm of a kind that could have led to it.
    """
    factor = _coinciding(stream, change, factors)
    change = _not_before(stream, change, factor)
    change = _not_before(stream, change, _coinciding(stream, change, alarms))
    if factor is None:
        return change, {}
    suspect, shift = factor
    is_level = suspect.values == shift.level
    return change, {
        "factor": suspect.subject,
        "factor_changed_on": min(suspect.at(shift.began), stream.at(change.began)).date(),
        "factor_level": shift.level,
        "factor_patients": len(is_level) if shift.level is None else int(is_level.sum()),
    }


def _coinciding(stream: Stream, change: Change, shifts: Sequence[Shift]) -> Shift | None:
    """Of the shifts that were under way at the time and did not clearly begin later, the nearest."""
    began, raised = stream.at(change.began), stream.at(change.raised)
    earliest = began - (raised - began) - _SAME_TIME  # the slower an alarm, the less sure its beginning
    near = [
        (other, shift)
        for other, shift in shifts
        if _last_without(other, shift) < stream.at(change.latest) and earliest <= other.at(shift.raised)
    ]
    return min(near, key=lambda each: abs(each[0].at(each[1].began) - began), default=None)


def _last_without(stream: Stream, shift: Change) -> pd.Timestamp:
    """The time after which it happened. A new level shows in its first patient, and a number only by degrees."""
    return stream.at((shift.earliest if shift.level is None else shift.began) - 1)


def _not_before(stream: Stream, change: Change, other: Shift | None) -> Change:
    if other is None:
        return change
    first = int(stream.series.index.searchsorted(other[0].at(other[1].began)))
    return change._replace(began=min(max(first, change.began), change.latest))
