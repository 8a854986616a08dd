"""The events and spans that follow from stays, Conditions and deaths."""

from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import date, datetime, tzinfo
from typing import Any

import numpy as np
import pandas as pd

from pipeline.cohort.decisions import because, first_of
from pipeline.cohort.stays import LONGEST_STAY
from pipeline.study.base import Study
from pipeline.study.dates import parse_moment
from pipeline.study.events import ADMISSION, DEATH, DISCHARGE
from pipeline.tables.columns import flattened, in_order, is_among, positions_in, taken
from pipeline.tables.prediction import EVENTS, PEOPLE, SPANS
from pipeline.tables.times import (
    MICROSECOND,
    NEVER,
    Flags,
    Integers,
    Times,
    day_number,
    instants,
    local_days,
    parse_times,
    tick_of,
    ticks,
)

_UNCLEAR = "an Encounter of the stay cannot be understood"
_NO_DATE = "it has no full date"
_NEVER_ENTERED = day_number(date(9000, 1, 1))
_ORDER = ["patient_id", "name"], ["happened_at", "resource_id", "part"]
_YEAR = LONGEST_STAY // MICROSECOND


def as_events(parts: Iterable[pd.DataFrame], zone: tzinfo) -> pd.DataFrame:
    """In an order that does not depend on the source."""
    events = pd.concat([EVENTS.filled(each) for each in parts] or [EVENTS.frame()], ignore_index=True)
    events = events.assign(
        part=events["part"].fillna(0),
        rank=events["rank"].fillna(2),
        day=local_days(ticks(events["happened_at"]), zone),
    )
    return in_order(EVENTS.filled(events), *_ORDER)


def together(parts: Iterable[pd.DataFrame]) -> pd.DataFrame:
    """Several stages' events, each once. Only an event that more than one of them read can be there twice."""
    parts = list(parts)
    events, stages = (
        pd.concat(parts, ignore_index=True),
        Counter(name for each in parts for name in each["name"].unique()),
    )
    shared = events[events["name"].isin([name for name, count in stages.items() if count > 1])]
    repeated = shared.index[shared.duplicated(["patient_id", "name", "resource_id", "part"])]
    return in_order(events.drop(repeated) if len(repeated) else events, *_ORDER)


def _periods(rows: pd.DataFrame, zone: tzinfo) -> tuple[Times, Times]:
    """Only what names a day. An end before the start, or one that was never entered, is no end."""
    start, end = (parse_times(rows[name], zone) for name in ("start", "end"))
    start = start.where(start.is_full)
    return start, end.where(end.is_full & (end.day < _NEVER_ENTERED) & (end.known >= start.instant))


def _lasting(rows: pd.DataFrame, is_open: Flags, zone: tzinfo) -> pd.DataFrame:
    """Rows with `start`, `end` and `doubt`, as events of Encounters."""
    start, end = _periods(rows, zone)
    end = end.where(start.exists)
    return rows.assign(
        resource="Encounter",
        happened_at=instants(start.instant),
        known_at=instants(start.known),
        ended_at=instants(np.where(end.exists, np.maximum(end.instant, start.instant), NEVER)),
        end_known_at=instants(end.otherwise(start.where(~is_open)).known),
        doubt=rows["doubt"].where(start.exists, _NO_DATE),
    )


def spans(stays: pd.DataFrame, zone: tzinfo) -> pd.DataFrame:
    own = stays[stays["is_inpatient"]]
    start, end = _periods(own, zone)
    until = np.where(end.exists, end.known, start.instant + _YEAR * own["is_open"].to_numpy(bool))
    times = {"admitted_at": start.instant, "discharged_at": end.known, "lasts_until": until}
    return SPANS.filled(own.assign(**{name: instants(each) for name, each in times.items()})[start.exists])


def stay_events(
    stays: pd.DataFrame, encounters: pd.DataFrame, people: pd.DataFrame, zone: tzinfo
) -> Iterator[pd.DataFrame]:
    """Admissions, discharges, and the study's own Encounters at any level."""
    own = stays[stays["is_inpatient"]]
    own = own.assign(
        resource_id=own["encounter_id"],
        code=taken(encounters["class"], positions_in(encounters["encounter_id"], own["encounter_id"])),
        doubt=because(_UNCLEAR, own["is_unclear"]),
    )
    admissions = _lasting(own, own["is_open"].to_numpy(bool), zone)
    yield admissions.assign(name=ADMISSION)
    ended = admissions[admissions["ended_at"].notna()]
    died = taken(people["died_at"], positions_in(people["patient_id"], ended["patient_id"]))
    is_same_day = (ended["ended_at"] < died) & (died < ended["end_known_at"])
    at = ended["ended_at"].mask(is_same_day, died)  # a bare date does not put it before that day's death
    yield ended.drop(columns="ended_at").assign(
        name=DISCHARGE, happened_at=at, known_at=ended["end_known_at"]
    )
    yield _own_events(_valid(encounters, stays), zone)


def _own_events(encounters: pd.DataFrame, zone: tzinfo) -> pd.DataFrame:
    row, texts = flattened(encounters["matching_events"])
    encoded = texts.dictionary_encode()
    fields = [[*each.split(" "), None, None][:3] for each in encoded.dictionary.to_pylist()]
    said = pd.DataFrame(fields, columns=["name", "start", "end"], dtype="str").take(
        encoded.indices.to_numpy()
    )
    own = encounters[["patient_id", "start", "end", "doubt", "encounter_id", "class", "status"]].take(row)
    own, said = own.reset_index(drop=True), said.reset_index(drop=True)
    own = own.rename(columns={"encounter_id": "resource_id", "class": "code"}).assign(
        name=said["name"],
        part=np.arange(len(row)) - row.searchsorted(row),
        **{
            name: own[name].where(said[name].isna(), said[name].replace("", None))
            for name in ("start", "end")
        },
    )
    return _lasting(own, (own["status"] == "in-progress").to_numpy(bool), zone)


def _valid(encounters: pd.DataFrame, stays: pd.DataFrame) -> pd.DataFrame:
    """Those that are not void, and not part of something void. A void Encounter has no dates."""
    is_dated = encounters["start"].notna() | encounters["end"].notna() | encounters["doubt"].notna()
    return encounters[is_dated & is_among(flattened(stays["encounter_ids"])[1], encounters["encounter_id"])]


def condition_events(linked: pd.DataFrame, stays: pd.DataFrame, zone: tzinfo) -> pd.DataFrame:
    """`linked` are records. One that several stays list belongs to the earliest."""
    rows = linked[linked["link"].notna() & (linked["ignored_because"].isna() | linked["doubt"].notna())]
    key = ["condition_id", "label"]
    if (is_repeat := (rows[key] == rows[key].shift()).all(axis="columns")).any():
        several = rows[is_repeat | is_repeat.shift(-1, fill_value=False)].sort_values(
            "admitted", kind="stable"
        )
        rows = rows.drop(several.index[several.duplicated(key)])
    stay = positions_in(stays["encounter_id"], rows["encounter_id"])
    start, end = (each.take(stay) for each in _periods(stays, zone))
    onset, recorded = (parse_times(rows[name], zone) for name in ("onset", "recorded"))
    # A month or a year can show only that it began before the stay.
    onset = onset.where(onset.is_full | ~start.exists | (onset.known <= start.instant))
    is_open = np.append(stays["is_open"].to_numpy(bool), False)[stay]
    until = np.where(end.exists, end.known, np.where(is_open, start.instant + _YEAR, NEVER))
    happened = onset.otherwise(start).otherwise(recorded)
    return rows[["patient_id", "encounter_id", "code", "is_past"]].assign(
        name=rows["label"],
        resource="Condition",
        resource_id=rows["condition_id"],
        happened_at=instants(happened.instant),
        known_at=instants(recorded.otherwise(end).otherwise(happened).known),
        undated_until=instants(np.where(onset.exists | ~start.exists, NEVER, until)),
        doubt=rows["doubt"].mask(rows["doubt"].isna() & ~happened.exists, "it has no date and no stay"),
    )


def people(
    patients: pd.DataFrame,
    encounters: pd.DataFrame,
    stays: pd.DataFrame,
    data_end: datetime | None,
    study: Study,
) -> pd.DataFrame:
    assert study.cohort.outcome
    zone, ids, contacts = study.mapping.time_zone, patients["patient_id"], _valid(encounters, stays)
    last_contact = _latest(
        _periods(contacts, zone)[1].known, positions_in(ids, contacts["patient_id"]), len(ids)
    )
    until = {
        "last_contact": last_contact,
        "data_end": np.full(len(ids), tick_of(data_end) if data_end else NEVER),
    }
    births, death = patients["birth_date"], parse_times(patients["deceased"], zone)
    middles = {
        each: parse_moment(each, zone).middle_day.isoformat() for each in births.dropna().unique().tolist()
    }
    maybe_dead_at = np.maximum(last_contact, death.instant).clip(tick_of(parse_moment("1000", zone).instant))
    times = {
        "followed_until": until.get(study.cohort.outcome.follow_up, np.full(len(ids), NEVER)),
        "born_at": parse_times(births.map(middles), zone).instant,
        "died_at": _times_of_death(ids, death.where(death.is_full), stays[stays["is_inpatient"]], zone),
        "maybe_dead_at": np.where(patients["is_deceased"] & ~death.is_full, maybe_dead_at, NEVER),
    }
    problems: dict[str, pd.Series[Any]] = {
        "the Patient resource cannot be understood": patients["doubt"].notna(),
        "the Patient resource is missing": ~patients["is_found"],
    }
    found = patients[["patient_id"]].assign(sex=patients["administrative_gender"], problem=first_of(problems))
    return PEOPLE.filled(found.assign(**{name: instants(each) for name, each in times.items()}))


def _latest(times: Integers, owners: Integers, count: int) -> Integers:
    found = np.full(count + 1, NEVER)
    np.maximum.at(found, owners, times)
    return found[:count]


def _times_of_death(ids: "pd.Series[str]", death: Times, stays: pd.DataFrame, zone: tzinfo) -> Integers:
    """A bare date stands for that day's last discharge, or else for the end of the day."""
    stays = stays[is_among(ids[death.exists & ~death.has_time], stays["patient_id"])]
    owner, end = positions_in(ids, stays["patient_id"]), _periods(stays, zone)[1].instant
    is_that_day = local_days(end, zone).view(np.int64) == death.day[owner]
    discharged = _latest(end[is_that_day], owner[is_that_day], len(ids))
    return np.where(discharged == NEVER, death.known, discharged)


def death_events(everyone: pd.DataFrame) -> pd.DataFrame:
    dead = everyone[everyone["died_at"].notna()]
    times = dict.fromkeys(("happened_at", "known_at", "end_known_at"), dead["died_at"])
    return dead.assign(name=DEATH, resource="Patient", resource_id=dead["patient_id"], **times)
