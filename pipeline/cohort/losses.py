"""What the recent runs had and this one lacks, and whether that is more than corrections explain.

Those who enter make up for nobody, and small losses add up from run to run. What has aged out of an export of the
last so many days is no loss.
"""

from collections.abc import Callable, Collection, Iterator
from datetime import datetime
from typing import NamedTuple

import pandas as pd

from pipeline.study.base import Study
from pipeline.tables.database import Database, as_table, literal
from pipeline.tables.published import LOSSES

Written = Callable[[int, int | None], str]
"""Writes a count, given the patients behind it."""

TRACKED = ("decisions", "samples", "patients", "encounters", "events")
"""The tables of a run that are compared. Those of the last run are the views `old_decisions` and so on."""
RESOURCES = ("Condition", "Encounter", "Observation", "Patient")
RECENT_RUNS = 14
NO_CANDIDATE = "no longer a candidate: withdrawn, recoded, merged or deleted"

_NOTABLE = 5
_OLDEST_SHARE = 0.05
_EVENT = "the outcome"
_AFTER_RESULTS = ("labs", "first_eligible", "before_outcome", "outcome_known")
"""Whoever is excluded at one of these steps, or by an expression, still had their results read."""
_START = "TRY_CAST(start AS TIMESTAMPTZ)::TIMESTAMP"
_SAME = """judged.kind = has.kind AND judged.patient_id = has.patient_id AND judged.nth = has.nth
    AND judged.moment IS NOT DISTINCT FROM has.moment AND judged.named = has.named"""
# These are stored, so they are MD5: DuckDB's own hash can change with its version.
_PERSON = "(md5_number_lower(patient_id) >> 1)::BIGINT"
_KEY = "(md5_number_lower(concat_ws('|', kind, patient_id, epoch_us(moment), named, nth)) >> 1)::BIGINT"


class Losses(NamedTuple):
    gone: pd.DataFrame
    """A row of `LOSSES` for each."""
    had: pd.DataFrame
    """By `kind` and `label`, the `count` of everything that the recent runs had, what has gone included."""


def losses(
    db: Database, comparable: Collection[tuple[str, str | None]] | None, is_upgraded: bool, study: Study
) -> Losses:
    """The views `opted_out` and `old_losses` must be there too.

    When the rules have changed, verdicts may too. Then only what is `comparable` counts: a type of resource with one
    label, or with None for all of them. An upgrade can also change which results are read, and when they are placed.
    """
    _as_of_now(db)
    member = '"at"' if not study.cohort.is_once else "NULL::TIMESTAMP"
    db.view("had", _holdings("was_", member, is_upgraded, study))
    # A result that gains a value is the same result, and one that loses it is gone.
    now = _holdings("", member, is_upgraded, study)
    db.view(
        "has",
        f"{now} UNION ALL SELECT * REPLACE (0 AS nth) FROM ({now}) WHERE kind = 'Observation' AND nth = 1",
    )
    db.table(
        "departed",
        f"""SELECT patient_id, {member} AS moment FROM was_samples
        EXCEPT SELECT patient_id, {member} FROM samples""",
    )
    if (
        comparable is None
    ):  # of whoever left, only what is read of everyone can be told from what was not read
        of_everyone = literal(event.name for event in study.cohort.stages["index"])
        is_judged = f"""kind = 'member' OR patient_id NOT IN (SELECT patient_id FROM departed)
            OR kind = 'outcome' AND (patient_id, moment) NOT IN (FROM departed)
            OR kind = 'Condition' AND label IN {of_everyone}"""
    else:
        kinds = (
            f"kind = {literal(kind)}" + (f" AND label = {literal(label)}" if label else "")
            for kind, label in comparable
        )
        is_judged = " OR ".join(sorted(kinds))
    late = [*_AFTER_RESULTS, *(name for name, criterion in study.cohort.criteria.items() if criterion.keep)]
    reached = f'SELECT patient_id, "at" FROM {{}} WHERE excluded_at IS NULL OR excluded_at IN {literal(late)}'
    db.table(
        "judged",
        f"""SELECT DISTINCT * FROM had WHERE ({is_judged}) AND CASE
            -- Results count only for those whose results were looked for in both runs, around the same moments.
            WHEN kind = 'Observation' THEN patient_id IN (
                SELECT patient_id FROM ({reached.format("was_decisions")}) EXCEPT
                SELECT patient_id FROM ({reached.format("was_decisions")} EXCEPT {reached.format("decisions")}))
            WHEN kind IN ('Encounter', 'Patient') THEN patient_id IN (SELECT patient_id FROM patients)
            ELSE true END""",
    )
    everyone = "SELECT patient_id FROM patients UNION SELECT patient_id FROM was_patients"
    db.table("losers", f"FROM ({everyone}) WHERE {_PERSON} IN (SELECT person FROM old_losses)")
    db.table(
        "carried",
        f"""SELECT * REPLACE (runs_ago + 1 AS runs_ago) FROM old_losses
        WHERE {comparable is None} AND runs_ago + 1 < {RECENT_RUNS} AND person NOT IN (SELECT {_PERSON} FROM opted_out)
            AND key NOT IN ({_keys_again("judged")})""",
    )
    gone = f"""
        SELECT kind, {_KEY} AS key, {_PERSON} AS person, label, 0 AS runs_ago, CASE WHEN kind = 'member' THEN coalesce(
            (SELECT any_value(excluded_at || ': ' || reason) FROM decisions d
            WHERE d.patient_id = judged.patient_id AND {member} IS NOT DISTINCT FROM moment),
            {literal(NO_CANDIDATE)}) END AS reason
        FROM judged ANTI JOIN has ON {_SAME}"""
    still_gone = f"FROM carried WHERE key NOT IN ({_keys_again('has')})"
    counts = "SELECT kind, label, count(*) AS count FROM (FROM judged UNION ALL BY NAME FROM carried)"
    return Losses(
        LOSSES.typed(db.frame(f"{as_table(LOSSES, gone, still_gone)} ORDER BY runs_ago, kind, key")),
        db.frame(f"{counts} GROUP BY ALL"),
    )


def too_much(lost: Losses, share: float, members: str, count: Written, least: int = 1) -> Iterator[str]:
    """A sentence for each loss that should hold a run back. `members` is "patients" or "samples".

    A reason can quote the source, so it is given only if at least `least` patients have it.
    """

    def of(kind: str, label: str | None = None) -> tuple[pd.DataFrame, int]:
        gone, had = (
            rows[(rows["kind"] == kind) & ((rows["label"] == label) | (label is None))] for rows in lost
        )
        return gone, int(had["count"].sum())

    def figures(gone: pd.DataFrame, had: int) -> str:
        return f"{count(len(gone), gone['person'].nunique())} of {count(had, None)}"

    gone, had = of("member")
    if len(gone) > share * had and (len(gone) >= _NOTABLE or 2 * len(gone) >= had):
        yield f"{figures(gone, had)} {members} have left the cohort{_reasons(gone, count, least)}."
    else:
        for label in sorted(gone["label"].dropna().unique()):
            labelled, had = of("member", label)
            if len(labelled) >= _NOTABLE and len(labelled) > min(2 * share, max(0.5, share)) * had:
                reasons = _reasons(labelled, count, least)
                yield f"{figures(labelled, had)} {members} with {label} have left the cohort{reasons}."
    for label in (None, *sorted(of("outcome")[0]["label"].dropna().unique())):
        gone, had = of("outcome", label)
        if len(gone) > share * had * (2 if label else 1) and (len(gone) >= _NOTABLE or len(gone) == had > 1):
            what = label or (_EVENT if _EVENT in set(gone["label"]) else "a diagnosis")
            yield f"{figures(gone, had)} {members} that had {what} are still in the cohort, but no longer have it."
            break
    for kind in RESOURCES:
        for label in (None, *sorted(of(kind)[0]["label"].dropna().unique())):
            gone, had = of(kind, label)
            is_notable = gone["person"].nunique() >= _NOTABLE or (
                not label and 2 * len(gone) > had > _NOTABLE
            )
            if is_notable and len(gone) > had * (min(2 * share, max(0.5, share)) if label else share):
                what = f"{kind}s of {label}" if label else f"{kind}s"
                whose = "" if kind == "Condition" else ", of the patients who remain"
                yield f"{figures(gone, had)} {what} that were read before are no longer in the source{whose}."
                break


def _reasons(gone: pd.DataFrame, count: Written, least: int) -> str:
    common = gone[gone.groupby("reason")["person"].transform("nunique") >= least]
    commonest = common["reason"].value_counts().head(4).items()
    listed = "; ".join(f"{count(number, None)} {reason}" for reason, number in commonest)
    return f" ({listed})" if listed else ""


def _as_of_now(db: Database) -> None:
    """Makes the last run's tables `was_decisions` and so on: without those who opted out and what has aged out, and
    with merged patients under their survivor's id.
    """
    db.table(
        "survivors",
        """FROM (SELECT unnest(keys) AS retired, patient_id AS survivor FROM patients)
        WHERE retired != survivor AND NOT contains(retired, '|')""",
    )
    for name in TRACKED:
        db.view(
            f"all_{name}",
            f"""SELECT o.* REPLACE (coalesce(survivor, patient_id) AS patient_id)
            FROM old_{name} o ANTI JOIN opted_out USING (patient_id) LEFT JOIN survivors ON retired = patient_id""",
        )
        db.view(f"was_{name}", f"FROM all_{name}")
    if start := _aged_out_before(db):
        _leave_out_before(db, start)


def _aged_out_before(db: Database) -> datetime | None:
    """Where the source is a window that has moved on since the last run, a time just after its new start.

    Such a source loses its oldest Encounters and gains about as many new ones. One that loses many more of its
    oldest than it gains, as when a file is missing, has not moved on. The start is a low quantile, and not the
    earliest time, since a window by discharge or by last update holds some much older admissions.
    """
    db.table("starts_then", f"SELECT patient_id, {_START} AS start FROM all_encounters")
    db.table("starts_now", f"SELECT patient_id, {_START} AS start FROM encounters")
    gone, new = "FROM starts_then EXCEPT FROM starts_now", "FROM starts_now EXCEPT FROM starts_then"
    start: datetime | None = db.value(
        f"SELECT quantile_disc(start, {_OLDEST_SHARE}) FROM (FROM starts_then INTERSECT FROM starts_now)"
    )
    oldest, newest = (
        db.value(f"SELECT count(*) FROM ({rows}) WHERE start {side} {literal(start)}")
        for rows, side in ((gone, "<"), (new, ">"))
    )
    return start if 0 < oldest <= 2 * newest else None


def _leave_out_before(db: Database, start: datetime) -> None:
    """Of the last run: what happened earlier, and the samples and Conditions of the patients who were there earlier."""
    db.table(
        "ageing",
        f"""SELECT patient_id FROM starts_then WHERE start < {literal(start)}
        UNION SELECT patient_id FROM was_samples WHERE "at" < {literal(start)}""",
    )
    is_ageing = "patient_id IN (FROM ageing)"
    has_aged = {
        "samples": is_ageing,
        "encounters": f"{_START} < {literal(start)}",
        "events": f"CASE WHEN resource = 'Condition' THEN {is_ageing} ELSE happened_at < {literal(start)} END",
    }
    for name, condition in has_aged.items():
        db.view(f"was_{name}", f"FROM all_{name} WHERE ({condition}) IS NOT true")


def _holdings(prefix: str, member: str, is_upgraded: bool, study: Study) -> str:
    """A query of what a run has, each thing named by its `patient_id`, `moment`, `named` and `nth`. Resources go by
    what they say, since a reload may change their ids.
    """
    label = f"CASE WHEN outcome THEN '{_EVENT}' END" if study.cohort.outcome else "diagnosis"
    results = f"FROM {prefix}events WHERE resource NOT IN ('Condition', 'Encounter', 'Patient', 'derived')"
    if is_upgraded and prefix and study.cohort.outcome:
        results += """
            AND happened_at <= (SELECT max("at") FROM was_samples s WHERE s.patient_id = was_events.patient_id)"""
    nth_condition = (
        "0" if is_upgraded else "dense_rank() OVER (PARTITION BY patient_id, name ORDER BY resource_id) - 1"
    )
    return f"""
        SELECT 'member' AS kind, patient_id, {member} AS moment, '' AS named, 0 AS nth, {label} AS label
        FROM {prefix}samples
        UNION ALL SELECT 'outcome', patient_id, {member}, {label}, 0, {label}
        FROM {prefix}samples WHERE {label} IS NOT NULL
        UNION ALL SELECT 'Condition', patient_id, NULL, name, {nth_condition}, name
        FROM {prefix}events WHERE resource = 'Condition'
        UNION ALL SELECT 'Encounter', patient_id, NULL, '', row_number() OVER (PARTITION BY patient_id), NULL
        FROM {prefix}encounters
        UNION ALL SELECT 'Observation', patient_id, {"NULL" if is_upgraded else "happened_at"}, name,
            (coalesce(original_value, value) IS NOT NULL OR text IS NOT NULL)::INT, name {results}
        UNION ALL SELECT 'Patient', patient_id, NULL, '', 0, NULL FROM {prefix}patients WHERE is_found"""


def _keys_again(holdings: str) -> str:
    """A query of their keys, for the people who had lost something."""
    return f"SELECT {_KEY} FROM {holdings} WHERE patient_id IN (FROM losers)"
