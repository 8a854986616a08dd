"""The one join of moments to events. Here, and nowhere else, an input is kept from what was not yet known.

Events are sorted by patient and time, so a window is a range of rows that two binary searches find. The work then
grows with the pairs that are found, and not with the length of a patient's history as a hash join's does.
"""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from functools import cached_property, lru_cache, partial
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
from pipeline.tables.columns import in_order, positions_in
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


def _edge(moments: pd.DataFrame, text: str | None, hindsight: bool, shift: int) -> Edge:
    if text is None:
        return Edge(np.full(len(moments), NEVER + 1))
    times = ticks(bound(text, hindsight, moments))
    return Edge(np.where(times == NEVER, NEVER, times + shift))


class History:
    """The usable events of the moments' patients. `values` has the type of each event's value."""

    def __init__(self, moments: pd.DataFrame, events: pd.DataFrame, values: Types) -> None:
        patients, ids = pd.factorize(moments["patient_id"])
        self._patients, self._owners = patients, positions_in(ids, events["patient_id"])
        is_usable = (self._owners >= 0) & (ticks(events["happened_at"]) != NEVER)
        if "doubt" in events:
            is_usable &= events["doubt"].isna().to_numpy()
        names, distinct = pd.factorize(events["name"])
        self._events, self._values = events, values
        self._rows = {
            name: np.flatnonzero(is_usable & (names == number)) for number, name in enumerate(distinct)
        }
        self._last: Selection | None = None
        self._moments, self._edge = moments, lru_cache(maxsize=4)(partial(_edge, moments))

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

    def of(self, names: Sequence[str], ranked: bool = False) -> "Selection":
        """With `ranked`, the one that stands comes first among the events of one time."""
        if self._last is None or self._last.names != names:
            rows = np.concatenate(
                [np.array([], np.intp), *(self._rows[name] for name in sorted({*names} & {*self._rows}))]
            )
            value = "text" if self._values.get(names[0]) == "text" else "value"
            self._last = Selection(names, self._events, rows, self._owners[rows], self._patients, value)
        if ranked:
            self._last.rank()
        return self._last


class Selection:
    """Some rows of a study's events, by patient and time. `selection[name]` is one of their columns."""

    def __init__(
        self,
        names: Sequence[str],
        events: pd.DataFrame,
        rows: Integers,
        owners: Integers,
        patients: Integers,
        value: str,
    ) -> None:
        self._timeline = Timeline(owners, ticks(events["happened_at"])[rows])
        self.names, self.rows, self._events, self._value = names, rows[self._timeline.order], events, value
        self._patients, self._positions = patients, WeakKeyDictionary[Edge, Integers]()
        self._columns: dict[str, pd.Series[Any]] = {}
        self._is_ranked = False

    def __getitem__(self, name: str) -> "pd.Series[Any]":
        if name not in self._columns:
            self._columns[name] = self._events[self._value if name == "value" else name].take(self.rows)
        return self._columns[name]

    @cached_property
    def _ties(self) -> tuple[Integers, Integers]:
        return self._timeline.ties()

    def rank(self) -> None:
        first, after = self._ties
        if not self._is_ranked and len(tied := np.flatnonzero(after - first > 1)):
            ranked = self._events[["rank", "resource_id", "part"]].take(self.rows[tied])
            ranked = ranked.assign(row=self.rows[tied], time=first[tied])
            self.rows[tied] = in_order(ranked, [], ["time", "rank", "resource_id", "part"])["row"]
            self._columns.clear()
        self._is_ranked = True

    def pairs(
        self, window: Window, where: str | None, moments: pd.DataFrame, latest_only: bool = False
    ) -> Iterator[Pairs]:
        """In parts, each of whole moments. With `latest_only`, events before the latest known one may be left out."""
        starts, stops = self._position(window.first), self._position(window.after)
        stops = np.where(window.exists, np.maximum(stops, starts), starts)
        known = ticks(self["known_at"])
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
                over = ticks(self["end_known_at"])[found.event]
                found = found.where((over == NEVER) | (over > window.under_way_at[found.moment]))
            yield found.where(self._meets(where, found, window, moments)) if where else found

    def column(self, name: str, pairs: Pairs, window: Window) -> "pd.Series[Any]":
        """`value`, `code` or `hours` of each pair's event. A length is null until the end is known."""
        if name != "hours":
            return self[name].take(pairs.event).reset_index(drop=True)
        began, ended, known = (
            ticks(self[each])[pairs.event] for each in ("happened_at", "ended_at", "end_known_at")
        )
        is_known = (ended != NEVER) & (
            True if window.known_by is None else known <= window.known_by[pairs.moment]
        )
        return pd.Series(np.where(is_known, (np.where(is_known, ended, began) - began) / HOUR, np.nan))

    def standing_last(self) -> Integers:
        """Each event's position, were those of one time in reverse order."""
        first, after = self._ties
        return first + after - 1 - np.arange(len(first))

    def _from_latest(
        self, starts: Integers, stops: Integers, known: Integers, known_by: Integers
    ) -> Integers:
        """Later starts, so that a last value does not cost a pair for each event of a long history."""
        latest, waiting = stops - 1, np.flatnonzero(stops > starts)
        while len(waiting := waiting[known[latest[waiting]] > known_by[waiting]]):
            latest[waiting] -= 1
            waiting = waiting[latest[waiting] >= starts[waiting]]
        return np.where(latest >= starts, np.append(self._ties[0], 0)[latest], stops)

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
