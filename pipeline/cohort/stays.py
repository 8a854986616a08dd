"""Stays: the tops of each patient's `partOf` chains."""

from datetime import timedelta
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from pipeline.cohort.periods import chained, duration, firsts
from pipeline.study.base import Study
from pipeline.tables.columns import flattened, gathered, paired, positions_in, ranks, taken
from pipeline.tables.extracted import STAYS
from pipeline.tables.schema import TEXT, as_array
from pipeline.tables.times import MICROSECOND, Flags, Integers, Times, parse_times

Row = dict[str, Any]
LONGEST_STAY = timedelta(days=365)
"""A stay that seems longer is one whose end was never entered. It must not swallow every later stay."""
_SURELY_OPEN = timedelta(days=30)
"""An admission this long after that of a stay in progress shows that the stay was never closed."""
_UNDER_WAY = ("arrived", "triaged", "in-progress", "onleave")
_LAST = np.iinfo(np.int64).max


class Links(NamedTuple):
    """Where some references to Encounters lead."""

    is_known: Flags
    stay: Integers
    """-1 also where that Encounter, or its stay, is void."""
    is_in_part: Flags
    is_unclear: Flags


class Stays:
    """Every Encounter, and the stay that it belongs to.

    Encounters are numbered by patient, start and id, and a stay has the number of its top Encounter. `references`
    are the pairs of patient and key by which other resources name these Encounters.
    """

    def __init__(self, encounters: pd.DataFrame, study: Study, references: pa.Array) -> None:
        zone, patient = study.mapping.time_zone, ranks(encounters["patient_id"])
        start = parse_times(encounters["start"], zone)
        order = np.lexsort((ranks(encounters["encounter_id"]), start.instant, ~start.exists, patient))
        self.encounters = rows = encounters.take(order).reset_index(drop=True)
        self.patient, self.start, self._study = patient[order], start.take(order), study
        self._is_void = rows["status"].isin(study.mapping.stays.void_statuses).to_numpy()
        self._index_keys()
        parents = positions_in(self._keys, paired(rows["patient_id"], rows["part_of"]))
        self._head = self._heads(np.append(positions_in(self._keys, references), parents))
        self.stay, self._is_cycle = self._tops(parents)
        self._top, self._end = self.stay, self._latest_end(parse_times(rows["end"], zone))
        self.is_inpatient = self._any_of_head(rows["is_inpatient"].to_numpy(bool))
        self.is_open = self._any_of_head((rows["status"].isin(_UNDER_WAY) & rows["end"].isna()).to_numpy())
        self.is_unclear = self._any_of_head(rows["doubt"].notna().to_numpy())
        self._end[self.is_open] = -1

    @property
    def all(self) -> Integers:
        """But for the void ones."""
        return np.flatnonzero((self.stay == np.arange(len(self.stay))) & ~self._is_void)

    @property
    def end(self) -> Times:
        return self._ends.take(self._end)

    def links(self, references: pa.Array) -> Links:
        key, meant = positions_in(self._keys, references), self._meant
        stay = np.where(self._is_void[meant] | self._is_void[self.stay[meant]], -1, self.stay[meant])
        is_in_part, is_unclear = np.ones(len(meant) + 1, bool), np.append(self.is_unclear[stay], False)
        is_in_part[self._key[self._carrier == stay[self._key]]] = False
        has_doubt = self.encounters["doubt"].notna().to_numpy()[self._carrier]
        is_unclear[self._key[self._is_meant & has_doubt]] = True
        return Links(key >= 0, np.append(stay, -1)[key], is_in_part[key], is_unclear[key])

    def join_transfers(self) -> None:
        """Makes inpatient stays that overlap, or follow each other closely, one stay under the first one's id."""
        own = self.all[(self.is_inpatient & self.start.is_full)[self.all]]
        start = self.start.take(own)
        reach = self._reach(start, self.end.take(own), self.is_open[own])
        first, joined = own[chained(self.patient[own], start.instant, reach)], np.arange(len(self.stay))
        order = np.argsort(-reach, kind="stable")
        furthest, joined[own] = own[order[firsts(first[order])]], first
        self._end[joined[furthest]], self.is_open[joined[furthest]] = (
            self._end[furthest],
            self.is_open[furthest],
        )
        self.is_unclear[first[self.is_unclear[own]]] = True
        self.stay = joined[self.stay]

    def table(self) -> pd.DataFrame:
        own, rows, numbers = self.all, self.encounters, np.arange(len(self.stay))
        is_joined = (self._top == numbers) & (self.stay != numbers)
        found = rows[["encounter_id", "patient_id", "start"]].assign(
            is_inpatient=self.is_inpatient,
            is_open=self.is_open,
            end=taken(rows["end"], self._end),
            encounter_ids=gathered(rows["encounter_id"], self.stay, len(rows)),
            is_cycle=self._is_cycle,
            has_missing_parent=~self._is_cycle & rows["part_of"].notna(),
            is_unclear=self.is_unclear,
            joined_ids=gathered(rows.loc[is_joined, "encounter_id"], self.stay[is_joined], len(rows)),
        )
        return STAYS.filled(found.take(own))

    def _index_keys(self) -> None:
        """Of the Encounters that carry a key, it means those with no parent, else all; and of them the valid ones."""
        self._carrier, keys = flattened(self.encounters["keys"])
        encoded = paired(
            as_array(self.encounters["patient_id"], TEXT).take(self._carrier), keys
        ).dictionary_encode()
        self._keys, self._key = encoded.dictionary, np.asarray(encoded.indices, np.int64)
        lesser = (2 * self.encounters["part_of"].notna().to_numpy() + self._is_void)[self._carrier]
        self._is_meant = lesser == _lowest(lesser, self._key, len(self._keys))[self._key]
        self._meant = _lowest(self._carrier[self._is_meant], self._key[self._is_meant], len(self._keys))

    def _heads(self, referred: Integers) -> Integers:
        """Encounters that share an identifier stand together, under the earliest, once a reference uses it."""
        is_shared = self._is_meant & np.isin(self._key, referred, kind="table")
        key, carrier, head = self._key[is_shared], self._carrier[is_shared], np.arange(len(self.patient))
        while ((lowest := _lowest(head[carrier], key, len(self._keys))[key]) < head[carrier]).any():
            np.minimum.at(head, carrier, lowest)
            head = head[head]
        return head

    def _tops(self, parent_keys: Integers) -> tuple[Integers, Flags]:
        """Each step doubles the way gone up a chain. One that runs in a circle has its earliest Encounter as top."""
        head, numbers = self._head, np.arange(len(self._head))
        parent = np.append(head[self._meant], -1)[parent_keys]
        children = np.flatnonzero((parent >= 0) & (parent != head))
        children, above = children[firsts(head[children])], numbers.copy()
        above[head[children]] = parent[children]
        is_own_parent = (self.encounters["part_of"] == self.encounters["encounter_id"]).to_numpy(bool)
        is_cycle, earliest = (above != numbers) | is_own_parent, numbers
        for _ in range(len(children).bit_length()):
            earliest, above = np.minimum(earliest, earliest[above]), above[above]
        return earliest[above][head], is_cycle

    def _any_of_head(self, flags: Flags) -> Flags:
        return np.bincount(self._head[flags], minlength=len(flags)) > 0

    def _latest_end(self, ends: Times) -> Integers:
        """The Encounter whose end is that of each head."""
        self._ends, order = ends, np.lexsort((ends.has_time, ends.instant))[::-1]
        latest, found = order[firsts(self._head[order])], np.full(len(order), -1)
        found[self._head[latest]] = latest
        return found

    def _reach(self, start: Times, end: Times, is_open: Flags) -> Integers:
        has_end = end.is_full & (end.instant <= start.instant + LONGEST_STAY // MICROSECOND)
        is_later = (end.instant > start.instant) | ((end.instant == start.instant) & end.has_time)
        closed = last_moment_to_join(end.where(has_end & is_later, start), self._study)
        return np.where(is_open, start.instant + _SURELY_OPEN // MICROSECOND, closed)


def last_moment_to_join(end: Times, study: Study) -> Integers:
    """An inpatient stay that begins by then continues the one that has this end.

    A bare date gets no margin, or stays on two days in a row would be one.
    """
    return end.end + duration(study.mapping.stays.join_hours) * end.has_time


def _lowest(values: Integers, groups: Integers, count: int) -> Integers:
    found = np.full(count, _LAST)
    np.minimum.at(found, groups, values)
    return found
