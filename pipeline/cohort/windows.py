"""The one join of moments to events. Here, and nowhere else, an input is kept from what was not yet known.

Events are sorted by patient and time, so a window is a range of rows that two binary searches find. The work then
grows with the pairs that are found, and not with the length of a patient's history as a hash join's does.
"""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from pipeline.cohort.periods import HOUR, Keys, Timeline, keys_of, unfold
from pipeline.study.checking import Types
from pipeline.study.definition import Input
from pipeline.study.expressions import parse
from pipeline.study.times import length, offset
from pipeline.tables.sql import query
from pipeline.tables.times import NEVER, Integers, ticks

_PAIRS_AT_ONCE = 500_000  # bounds memory


class Pairs(NamedTuple):
    """Positions of a moment and of an event in its window, in the order of moment and time."""

    moment: Integers
    event: Integers

    def where(self, chosen: Any) -> "Pairs":
        return Pairs(self.moment[chosen], self.event[chosen])

    @property
    def begins(self) -> Integers:
        """Where each moment's pairs begin."""
        return np.flatnonzero(np.diff(self.moment, prepend=-1))


class Edge:
    """One end of each moment's window, in ticks; NEVER where it has none. Many inputs search for the same ones."""

    def __init__(self, times: Integers) -> None:
        self.times = times
        self._keys: Keys | None = None

    def keys(self, patients: Integers) -> Keys:
        self._keys = keys_of(patients, self.times) if self._keys is None else self._keys
        return self._keys


class Window(NamedTuple):
    first: Edge
    after: Edge
    """The first tick that is no longer in it."""
    known_by: Integers | None = None
    """None sees everything."""
    under_way_at: Integers | None = None

    @property
    def exists(self) -> Any:
        return (self.first.times != NEVER) & (self.after.times != NEVER)


def between(times: "pd.Series[Any] | None", until: "pd.Series[Any]") -> Window:
    """Strictly after `times`, or with None from the very start; and with hindsight."""
    return Window(
        Edge(np.full(len(until), NEVER + 1) if times is None else ticks(times) + 1), Edge(ticks(until) + 1)
    )


def bound(text: str, hindsight: bool, moments: pd.DataFrame) -> "pd.Series[pd.Timestamp]":
    """An end of each moment's window. Null with no stay, for one that is anchored to the stay."""
    anchor, shift = offset(text)
    column = {None: "at", "admission": "admitted_at", "discharge": "discharged_at", "index": "index_at"}[
        anchor
    ]
    times = moments[column]
    if anchor == "discharge" and not hindsight:  # the stay so far
        times = times.where(times < moments["at"], moments["at"]).where(moments["admitted_at"].notna())
    found: pd.Series[pd.Timestamp] = times + shift
    return found


class History:
    """The usable events of the moments' patients. `values` has the type of each event's value."""

    def __init__(self, moments: pd.DataFrame, events: pd.DataFrame, values: Types) -> None:
        numbers = pd.factorize(pd.concat([moments["patient_id"], events["patient_id"]]))[0]
        self._patients = numbers[: len(moments)]
        events = events.assign(position=np.arange(len(events)), patient=numbers[len(moments) :])
        is_usable = events["happened_at"].notna() & events.filter(["doubt"]).isna().all(axis="columns")
        names, distinct = pd.factorize(events["name"])
        self._events, self._values = events.drop(columns=["patient_id", "name"]), values
        self._rows = {
            name: np.flatnonzero(is_usable & (names == number)) for number, name in enumerate(distinct)
        }
        self._last: Selection | None = None
        self._moments, self._edge = moments, lru_cache(maxsize=4)(self._new_edge)

    def window(self, taken: Input) -> Window:
        at, first = self._moments["at"], self._edge(taken.start, taken.hindsight, 0)
        after = self._edge(taken.end, taken.hindsight, int(not taken.before))
        known_by = None if taken.hindsight else ticks(at) - length(taken.delay) // timedelta(microseconds=1)
        if not taken.active:
            return Window(first, after, known_by)
        return Window(
            first,
            Edge(np.minimum(after.times, ticks(at) + 1)),
            known_by,
            ticks(at) if known_by is None else known_by,
        )

    def _new_edge(self, text: str | None, hindsight: bool, shift: int) -> Edge:
        if text is None:
            return Edge(np.full(len(self._moments), NEVER + 1))
        times = ticks(bound(text, hindsight, self._moments))
        return Edge(np.where(times == NEVER, NEVER, times + shift))

    def of(self, names: Sequence[str]) -> "Selection":
        if self._last is None or self._last.names != names:
            rows = np.concatenate(
                [np.array([], np.intp), *(self._rows[name] for name in {*names} & {*self._rows})]
            )
            is_text = self._values.get(names[0]) == "text"
            self._last = Selection(
                names, self._events.take(rows), self._patients, "text" if is_text else "value"
            )
        return self._last


class Selection:
    """Some of a study's events, by patient and time. Of those at one time, the one that stands comes first."""

    def __init__(self, names: Sequence[str], events: pd.DataFrame, patients: Integers, value: str) -> None:
        self._timeline = Timeline(events["patient"].to_numpy(), ticks(events["happened_at"]))
        order, (self._first, self._after) = self._timeline.order.copy(), self._timeline.ties()
        tied = np.flatnonzero(self._after - self._first > 1)
        ranked = events.take(order[tied]).assign(row=order[tied], time=self._first[tied])
        order[tied] = ranked.sort_values(["time", "rank", "resource_id", "part"])["row"]
        self.names, self.events = names, events.take(order).assign(value=lambda rows: rows[value])
        self._patients, self._positions = patients, WeakKeyDictionary[Edge, Integers]()

    def pairs(
        self, window: Window, where: str | None, moments: pd.DataFrame, latest_only: bool = False
    ) -> Iterator[Pairs]:
        """In parts, each of whole moments. With `latest_only`, events before the latest known one may be left out."""
        starts, stops = self._position(window.first), self._position(window.after)
        stops = np.where(window.exists, np.maximum(stops, starts), starts)
        known = ticks(self.events["known_at"])
        if latest_only and window.known_by is not None and window.under_way_at is None and not where:
            starts = self._from_latest(starts, stops, known, window.known_by)
        total = np.cumsum(stops - starts)
        cuts = np.unique(
            np.searchsorted(total, np.arange(_PAIRS_AT_ONCE, total.max(initial=0), _PAIRS_AT_ONCE))
        )
        for first, last in pairwise([0, *cuts, len(starts)]):
            moment, event = unfold(starts[first:last], stops[first:last])
            found = Pairs(moment + first, event)
            if window.known_by is not None:
                found = found.where(known[found.event] <= window.known_by[found.moment])
            if window.under_way_at is not None:
                over = ticks(self.events["end_known_at"])[found.event]
                found = found.where((over == NEVER) | (over > window.under_way_at[found.moment]))
            yield found.where(self._meets(where, found, window, moments)) if where else found

    def column(self, name: str, pairs: Pairs, window: Window) -> "pd.Series[Any]":
        """`value`, `code` or `hours` of each pair's event. A length is null until the end is known."""
        if name != "hours":
            return self.events[name].take(pairs.event).reset_index(drop=True)
        began, ended, known = (
            ticks(self.events[each])[pairs.event] for each in ("happened_at", "ended_at", "end_known_at")
        )
        is_known = (ended != NEVER) & (
            True if window.known_by is None else known <= window.known_by[pairs.moment]
        )
        return pd.Series(np.where(is_known, (np.where(is_known, ended, began) - began) / HOUR, np.nan))

    def standing_last(self) -> Integers:
        """Each event's position, were those of one time in reverse order."""
        return self._first + self._after - 1 - np.arange(len(self._first))

    def _from_latest(
        self, starts: Integers, stops: Integers, known: Integers, known_by: Integers
    ) -> Integers:
        """Later starts, so that a last value does not cost a pair for each event of a long history."""
        latest, waiting = stops - 1, np.flatnonzero(stops > starts)
        while len(waiting := waiting[known[latest[waiting]] > known_by[waiting]]):
            latest[waiting] -= 1
            waiting = waiting[latest[waiting] >= starts[waiting]]
        return np.where(latest >= starts, np.append(self._first, 0)[latest], stops)

    def _position(self, edge: Edge) -> Integers:
        if edge not in self._positions:
            self._positions[edge] = self._timeline.find(edge.keys(self._patients))
        return self._positions[edge]

    def _meets(self, where: str, pairs: Pairs, window: Window, moments: pd.DataFrame) -> Any:
        expression = parse(where)
        own = {
            name: self.column(name, pairs, window)
            for name in ("value", "hours", "code")
            if name in expression.names
        }
        read = [name for name in moments.columns if name.lower() in expression.names and name not in own]
        rows = (
            moments[read]
            .take(pairs.moment)
            .reset_index(drop=True)
            .assign(**own, _row=np.arange(len(pairs.moment)))
        )
        return query(f"SELECT coalesce({expression.sql}, false) AS met FROM rows ORDER BY _row", rows=rows)[
            "met"
        ].to_numpy(bool)
