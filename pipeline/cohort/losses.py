"""What the recent runs had and this one lacks, and whether that is more than corrections explain.

Those who enter make up for nobody, and small losses add up from run to run.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from pipeline.tables.columns import hashes
from pipeline.tables.extracted import owners_of
from pipeline.tables.published import LOSSES
from pipeline.tables.times import Flags

Tables = Mapping[str, pd.DataFrame]
Written = Callable[[int, int | None], str]
"""Writes a count, given the patients behind it."""

TRACKED = ("decisions", "cohort", "patients", "encounters", "records", "lab_results")
"""The tables of a run that are compared."""
RESOURCES = ("Condition", "Encounter", "Observation", "Patient")
RECENT_RUNS = 14
NO_CANDIDATE = "no longer a candidate: withdrawn, recoded, merged or deleted"

_NOTABLE = 5
_EVENT = "the outcome"
_AFTER_RESULTS = ("labs", "outcome_known", "at_risk")
"""Whoever is excluded at one of these steps still had their results read."""


class Losses(NamedTuple):
    gone: pd.DataFrame
    """A row of `LOSSES` for each."""
    had: pd.DataFrame
    """By `kind` and `label`, the `count` of everything that the recent runs had, what has gone included."""


def losses(
    before: Tables,
    after: Tables,
    key: Sequence[str],
    opted_out: Collection[str],
    comparable: Collection[tuple[str, str | None]] | None,
) -> Losses:
    """`key` names a member: a patient, or a stay. `before` may hold the last run's `losses`.

    When the rules have changed, verdicts may too. Then only what is `comparable` counts: a type of resource
    with one label, or with None for all of them.
    """
    before, carried = _as_of_now(before, after, opted_out), before.get(LOSSES.name, LOSSES.frame())
    had = _holdings(before, key)
    verdicts = after["decisions"].assign(member=lambda rows: hashes(rows, key)).set_index("member")
    is_in = had["member"].isin(verdicts.index[verdicts["excluded_at"].isna()])
    is_member = had["kind"] == "member"
    if comparable is None:  # whoever left is counted once, as a member
        is_judged = is_member | ~had["person"].isin(had.loc[is_member & ~is_in, "person"]) | is_in
    else:
        is_judged = had["kind"].isin([kind for kind, label in comparable if label is None])
        is_judged |= pd.MultiIndex.from_frame(had[["kind", "label"]]).isin(list(comparable))
        carried = carried.iloc[:0]
    is_unread = (had["kind"] == "Observation") & ~had["person"].isin(_read_alike(before, after, key))
    still_read = hashes(after["patients"], ["patient_id"])
    is_unread |= had["kind"].isin(["Encounter", "Patient"]) & ~had["person"].isin(still_read)
    carried = carried.assign(runs_ago=carried["runs_ago"] + 1)
    is_out = carried["person"].isin(hashes(pd.DataFrame({"patient_id": list(opted_out)}), ["patient_id"]))
    had, carried = had[is_judged & ~is_unread], carried[(carried["runs_ago"] < RECENT_RUNS) & ~is_out]
    carried, has = carried[~_among(had["key"], carried["key"])], _keys_held(after, key)
    gone = had[~_among(has, had["key"])].astype({"kind": "str", "label": "str"})
    reasons = (
        (verdicts["excluded_at"] + ": " + verdicts["reason"]).reindex(gone["member"]).set_axis(gone.index)
    )
    gone = gone.assign(reason=reasons.fillna(NO_CANDIDATE).where(gone["kind"] == "member"), runs_ago=0)
    gone = pd.concat([gone[LOSSES.names], carried[~_among(has, carried["key"])]], ignore_index=True)
    counts = (each.groupby(["kind", "label"], dropna=False, observed=True).size() for each in (had, carried))
    return Losses(gone, pd.concat(each.reset_index(name="count") for each in counts))


def too_much(found: Losses, share: float, members: str, count: Written, least: int = 1) -> Iterator[str]:
    """A sentence for each loss that should hold a run back. `members` is "patients" or "stays".

    A reason can quote the source, so it is given only if at least `least` patients have it.
    """

    def of(kind: str, label: str | None = None) -> tuple[pd.DataFrame, int]:
        gone, had = (
            each[(each["kind"] == kind) & ((each["label"] == label) | (label is None))] for each in found
        )
        return gone, int(had["count"].sum())

    def figures(gone: pd.DataFrame, had: int) -> str:
        return f"{count(len(gone), gone['person'].nunique())} of {count(had, None)}"

    gone, had = of("member")
    if len(gone) > share * had and (len(gone) >= _NOTABLE or 2 * len(gone) >= had):
        yield f"{figures(gone, had)} {members} have left the cohort{_reasons(gone, count, least)}."
    else:
        for label in sorted(gone["label"].dropna().unique()):
            own, had = of("member", label)
            if len(own) >= _NOTABLE and len(own) > min(2 * share, max(0.5, share)) * had:
                yield f"{figures(own, had)} {members} with {label} have left the cohort{_reasons(own, count, least)}."
    for label in (None, *sorted(of("outcome")[0]["label"].dropna().unique())):
        gone, had = of("outcome", label)
        if len(gone) > share * had * (2 if label else 1) and (len(gone) >= _NOTABLE or len(gone) == had > 1):
            had_it = f"had {label or _EVENT}" if members != "patients" or label else "had a diagnosis"
            yield f"{figures(gone, had)} {members} that {had_it} are still in the cohort, but no longer have it."
            break
    for kind in RESOURCES:
        for label in (None, *sorted(of(kind)[0]["label"].dropna().unique())):
            gone, had = of(kind, label)
            is_notable = gone["person"].nunique() >= _NOTABLE or (
                not label and 2 * len(gone) > had > _NOTABLE
            )
            if is_notable and len(gone) > had * (min(2 * share, max(0.5, share)) if label else share):
                what = f"{kind}s" + f" of {label}" * bool(label)
                yield f"{figures(gone, had)} {what} that were read before are no longer in the source."
                break


def _reasons(gone: pd.DataFrame, count: Written, least: int) -> str:
    common = gone[gone.groupby("reason")["person"].transform("nunique") >= least]
    commonest = common["reason"].value_counts().head(4).items()
    listed = "; ".join(f"{count(number, None)} {reason}" for reason, number in commonest)
    return f" ({listed})" if listed else ""


def _as_of_now(before: Tables, after: Tables, opted_out: Collection[str]) -> Tables:
    """Without those who opted out, and with merged patients under their survivor's id."""
    survivors = {key: id for key, id in owners_of(after["patients"]).items() if key != id and "|" not in key}
    kept = {name: before[name][~before[name]["patient_id"].isin(list(opted_out))] for name in TRACKED}
    return {
        name: rows.assign(patient_id=rows["patient_id"].map(survivors).fillna(rows["patient_id"]))
        if survivors
        else rows
        for name, rows in kept.items()
    }


def _held(run: Tables, key: Sequence[str]) -> dict[str, tuple[pd.DataFrame, Sequence[str]]]:
    """Of each kind, the rows and what names one. Resources go by what they say, since a reload may change their ids."""
    cohort, patients = run["cohort"], run["patients"]
    label = cohort["diagnosis"] if "diagnosis" in cohort else cohort["has_event"].map({True: _EVENT})
    members = cohort.assign(label=label, member=hashes(cohort, key))
    visits = run["encounters"].assign(nth=run["encounters"].groupby("patient_id").cumcount())
    results = run["lab_results"].assign(
        label=lambda rows: rows["analyte"], has_value=lambda rows: rows["original_value"].notna()
    )
    return {
        "member": (members, key),
        "outcome": (members[members["label"].notna()], [*key, "label"]),
        "Condition": (run["records"], ["patient_id", "label"]),
        "Encounter": (visits, ["patient_id", "nth"]),
        "Observation": (results, ["patient_id", "label", "taken_at", "has_value"]),
        "Patient": (patients[patients["is_found"]], ["patient_id"]),
    }


def _holdings(run: Tables, key: Sequence[str]) -> pd.DataFrame:
    held, frames = _held(run, key), []
    labels = {
        label for rows, _ in held.values() if "label" in rows for label in rows["label"].dropna().unique()
    }
    for number, (rows, columns) in enumerate(held.values()):
        found = {
            "kind": pd.Categorical.from_codes(np.full(len(rows), number), pd.Index(list(held))),
            "key": hashes(rows, columns) ^ number,
            "person": hashes(rows, ["patient_id"]),
            "member": rows.get("member", 0) if number < 2 else 0,
            "label": pd.Series(rows.get("label"), rows.index, "category").cat.set_categories(
                pd.Index(sorted(labels), dtype="str")
            ),
        }
        frames.append(pd.DataFrame(found).drop_duplicates("key"))
    return pd.concat(frames, ignore_index=True)


def _keys_held(run: Tables, key: Sequence[str]) -> "pd.Series[int]":
    """A result that gains a value is the same result, and one that loses it is gone."""
    keys = []
    for number, (rows, columns) in enumerate(_held(run, key).values()):
        either_way = [rows, rows.assign(has_value=False)] if "has_value" in columns else [rows]
        keys += [hashes(each, columns) ^ number for each in either_way]
    return pd.concat(keys)


def _among(keys: "pd.Series[int]", values: "pd.Series[int]") -> Flags:
    """As `isin`, without its hash table, which is several times the size of the keys."""
    known, order, found = np.sort(keys), np.argsort(values.to_numpy()), np.zeros(len(values), bool)
    if len(known):
        wanted = values.to_numpy()[order]
        found[order] = known.take(known.searchsorted(wanted), mode="clip") == wanted
    return found


def _read_alike(before: Tables, after: Tables, key: Sequence[str]) -> "pd.Series[int]":
    """The people whose results were looked for in both runs, around the same admissions."""
    old, new = (
        rows[rows["excluded_at"].isna() | rows["excluded_at"].isin(_AFTER_RESULTS)]
        for rows in (before["decisions"], after["decisions"])
    )
    columns = [*key, "admitted_at"]
    moved = old.loc[~hashes(old, columns).isin(hashes(new, columns)), "patient_id"]
    return hashes(old[~old["patient_id"].isin(moved)], ["patient_id"])
