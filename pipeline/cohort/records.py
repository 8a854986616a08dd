"""Records: each Condition with its patient and its stays."""

import numpy as np
import pandas as pd
import pyarrow as pa

from pipeline.cohort.periods import Timeline, firsts, unfold
from pipeline.cohort.stays import Links, Stays
from pipeline.study.base import Study
from pipeline.tables.cohort import RECORDS
from pipeline.tables.columns import flattened, in_order, paired, positions_in, ranks, taken
from pipeline.tables.extracted import HISTORY_KINDS, patients_of
from pipeline.tables.times import NEVER, Integers, Times, parse_times

_NO_USE = "no Encounter lists it with a use that the site asks for"
_LINKS = pd.Series(["reference", "void", "recorded date", "none"])


def link_records(
    conditions: pd.DataFrame,
    patients: pd.DataFrame,
    encounters: pd.DataFrame,
    study: Study,
    join: bool = True,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The records and the stays. Ignored Conditions are kept, so that `explain` can say why.

    `join` is off for a study that joins transfers as a step of its flow chart.
    """
    owner = patients_of(conditions["subject"], patients)
    rows = conditions.assign(patient_id=owner.fillna(conditions["subject"]))
    rows = rows[owner.notna() | ~rows["label"].isin(HISTORY_KINDS)]
    stays = Stays(encounters, study, paired(rows["patient_id"], rows["encounter"]))
    if join:
        stays.join_transfers()
    linked = RECORDS.filled(_linked(rows.reset_index(drop=True), stays, study))
    return in_order(linked, ["patient_id"], []), stays.table()


def _linked(rows: pd.DataFrame, stays: Stays, study: Study) -> pd.DataFrame:
    """A Condition belongs to the stays of its own Encounter and of those that list it; else to that of its date."""
    count, encounters = len(rows), stays.encounters
    listed, listing = _listed(rows, encounters, "diagnoses")
    row, listers = (
        np.append(np.arange(count), listed),
        encounters[["patient_id", "encounter_id"]].take(listing),
    )
    references = [paired(rows["patient_id"], rows["encounter"]), paired(*(listers[each] for each in listers))]
    links = stays.links(pa.concat_arrays(references))
    rows = rows.assign(is_dangling=rows["encounter"].notna() & ~links.is_known[:count])
    if study.mapping.conditions.diagnosis_uses:
        is_chosen = np.bincount(_listed(rows, encounters, "chosen_diagnoses")[0], minlength=count) > 0
        lacks_use = rows["ignored_because"].isna() & ~is_chosen & ~rows["label"].isin(HISTORY_KINDS)
        rows["ignored_because"] = rows["ignored_because"].mask(lacks_use, _NO_USE)

    valid = np.flatnonzero(links.stay >= 0)[::-1]  # of several links to one stay, the last stands
    valid = valid[firsts(row[valid] * len(encounters) + links.stay[valid])] if len(listed) else valid
    rest = np.flatnonzero(np.bincount(row[valid], minlength=count) == 0)
    is_void = np.bincount(row[links.is_known], minlength=count)[rest] > 0
    recorded = parse_times(rows["recorded"].take(rest), study.mapping.time_zone).where(~is_void)
    dated = _stay_at(rows["patient_id"].take(rest), recorded, stays)
    by_date = Links(is_void, dated, np.zeros_like(is_void), np.append(stays.is_unclear, False)[dated])
    how = np.append(np.zeros_like(valid), np.select([is_void, dated >= 0], [1, 2], 3))
    order = np.argsort(row := np.append(row[valid], rest), kind="stable")
    links = Links(*(np.append(each[valid], other)[order] for each, other in zip(links, by_date, strict=True)))
    return rows.take(row[order]).assign(
        link=taken(_LINKS, how[order]),
        is_in_part=pd.arrays.BooleanArray(links.is_in_part, links.stay < 0),
        encounter_id=taken(encounters["encounter_id"], links.stay),
        is_inpatient=pd.arrays.BooleanArray(np.append(stays.is_inpatient, False)[links.stay], links.stay < 0),
        admitted=taken(encounters["start"], links.stay),
        is_stay_unclear=pd.arrays.BooleanArray(links.is_unclear, links.stay < 0),
    )


def _listed(rows: pd.DataFrame, encounters: pd.DataFrame, column: str) -> tuple[Integers, Integers]:
    """Pairs of positions: a Condition, and an Encounter of its patient that has one of its keys in this column."""
    encounter, named = flattened(encounters[column])
    if not len(encounter):
        return encounter, encounter
    row, keys = flattened(rows["keys"])
    named = paired(encounters["patient_id"].take(encounter), named)
    key, wanted = positions_in(named, named), positions_in(named, paired(rows["patient_id"].take(row), keys))
    order = np.lexsort((ranks(encounters["encounter_id"])[encounter], key))
    own, found = unfold(key[order].searchsorted(wanted), key[order].searchsorted(wanted, "right"))
    return row[own], encounter[order[found]]


def _stay_at(patients: "pd.Series[str]", recorded: Times, stays: Stays) -> Integers:
    """Where stays overlap, as a quarter's outpatient case does an admission, the inpatient one is meant.

    That is the earliest of the inpatient stays, or else the latest of the others.
    """
    found, own = np.full(len(patients), -1), stays.all[stays.start.exists[stays.all]]
    if not recorded.exists.any():
        return found
    start, end, names = stays.start.take(own), stays.end.take(own), stays.encounters["patient_id"].take(own)
    owner, unending = positions_in(names, patients), np.where(stays.is_open[own], -NEVER - 2, NEVER)
    for is_meant, begin, finish, first, last in (
        (recorded.has_time, recorded.instant, recorded.instant, start.instant, end.end),
        (recorded.exists & ~recorded.has_time, recorded.day, recorded.last_day, start.day, end.last_day),
    ):
        last = np.where(end.exists, last, unending)
        stay, row = Timeline(np.where(is_meant, owner, -1), begin).between(
            positions_in(names, names), first, last
        )
        stay, row = own[stay[is_inside := finish[row] <= last[stay]]], row[is_inside]
        order = np.argsort(np.where(stays.is_inpatient[stay], stay - 2 * len(stays.stay), -stay))
        best = order[firsts(row[order])]
        found[row[best]] = stay[best]
    return found
