"""Sets a new run against the last published one: what changed, why, and whether it must be held back."""

from collections.abc import Iterator, Mapping, Sequence
from math import isclose
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from pipeline.cohort.losses import NO_CANDIDATE, TRACKED, losses, too_much
from pipeline.fhir.references import is_identifier
from pipeline.fhir.rows.patient_lists import Names, PatientList
from pipeline.report.disclosure import INTERNAL, Disclosure
from pipeline.report.wording import listed
from pipeline.store import runs
from pipeline.study.base import Study, meaning
from pipeline.tables.database import Database, as_table, literal, quoted
from pipeline.tables.published import CHANGES, LOSSES

_COMPARED = (*TRACKED, "attrition", "metrics")
NEEDS = (*_COMPARED, "roster")
UPGRADES = {
    2: "a transfer is part of its stay; ruled-out and suspected diagnoses are recognised in more forms; results are "
    "read from panels, from text and in any UCUM unit; resources that cannot be understood, and other servers' "
    "patients, are not used; and servers are searched for what they used to miss",
    3: "a stay that is not coded in the outcome's system has an unknown outcome; a death counts in one stay only; "
    "and an ONNX file's own labels decide the order of its classes",
    4: "in a cohort of over 5,000 patients or 50,000 samples, intervals and new cutoffs are found by quicker methods, "
    "and local models learn from a part of the patients; and a class with no cases has an observed over expected of 0",
    5: "every kind of study now reads a record in the same way: copies of a result count once, a corrected result "
    "supersedes the one before it, a death on the day of discharge is in the stay, and early warning counts steps. "
    "Stays, deaths and contacts are worked out from more of a patient's Encounters; a time or a value that is known "
    "only within a range is treated as that range; and one stray record no longer moves the end of the data. "
    "Hindsight leaves out later stays, the bundled studies follow their papers more closely, censoring is weighed "
    "within bands of the score, and a verdict also judges the calibration slope",
}
"""By version of the rules: what it reads differently from the one before. Add one whenever results can change."""
RULES_VERSION = max(UPGRADES)

_WHO_IS_READ = {
    "labels",
    "history",
    "differential_history",
    "outcome",
    "events",
    "index",
    "inputs",
    "criteria",
}
_WHEN_IS_READ = {
    *("lab_hours_before", "lab_hours_after", "lookback_hours", "max_stay_days"),
    *("outcome", "events", "index", "inputs", "criteria"),
}
_NEWS, _MOVES = "since_previous_run", ("entered", "left", "changed")


class Comparison(NamedTuple):
    changes: pd.DataFrame
    losses: pd.DataFrame
    facts: Mapping[str, Any] = {}
    """For the manifest: what differs, and if the definition or the product's rules changed, with what effects."""
    objections: Sequence[str] = ()
    """Why the run must be held back. They are fit to share."""
    exactly: Sequence[str] = ()
    """The objections with exact counts."""


def compare(previous: Path, db: Database, study: Study, reasons: Mapping[str, str]) -> Comparison:
    """`db` has the new run's tables, and gets the last one's as `old_samples` and so on.

    `reasons` has a hash of each other part of the result, such as the verdicts, by its name in words.
    """
    manifest = runs.manifest(previous)

    def facts(differs: list[str], changes: pd.DataFrame, new_rules: dict[str, Any]) -> dict[str, Any]:
        was = manifest.get("shared", {}).get("reasons", {})
        differs += [name for name in reasons if was.get(name, reasons[name]) != reasons[name]]
        moves = changes.drop_duplicates(["patient_id", "change"])["change"].tolist()
        news = {"differs": differs} | {move: moves.count(move) for move in _MOVES}
        said = {"previous_run": manifest["run_id"], _NEWS: news}
        return said | {"new_rules": new_rules} if new_rules["causes"] else said

    stored = runs.add_tables(db, previous, [*_COMPARED, LOSSES.name], "old_")
    if study.task.truth not in db.columns("FROM old_samples"):
        # The last run's samples lack what this study is judged on, so no loss of it can be told.
        effects: dict[str, Any] = {"causes": ["The study is of another kind now."], "flow": [], "figures": []}
        return Comparison(
            CHANGES.frame(), LOSSES.frame(), facts(["the kind of study"], CHANGES.frame(), effects)
        )
    if LOSSES.name not in stored or manifest.get("accepted_by_operator"):
        db.view("old_losses", as_table(LOSSES))
    definitions = manifest["definition"], study.definition.model_dump(mode="json")
    edited = _edited(*definitions)
    causes = [f"The study's definition changed, in {', '.join(edited)}."] if edited else []
    for version in range(manifest.get("rules_version", 1) + 1, RULES_VERSION + 1):
        causes.append(
            f"fhir-cohort was upgraded, so results can differ: {UPGRADES[version]}. See its changelog."
        )
    opted_out, is_upgraded = _opted_out(db, study), manifest.get("rules_version", 1) < RULES_VERSION
    db.add("opted_out", pd.DataFrame({"patient_id": sorted(opted_out)}, dtype="str"))
    lost = losses(db, set(comparable(*definitions)) if causes else None, is_upgraded, study)

    members = "patients" if study.cohort.is_once else "samples"
    objections, exactly = (
        list(too_much(lost, study.operation.max_shrink, members, disclosure.rounded, disclosure.min_count))
        for disclosure in (Disclosure(study.analysis.min_count), INTERNAL)
    )
    if not db.value("SELECT count(*) FROM samples") and (lost.gone["kind"] == "member").any():
        objections.insert(0, "The cohort is empty, and the last run's was not.")
    flow = _differences(db, "attrition", ("step", "group"), "remaining")
    effects = {"causes": causes, "flow": flow, "figures": _figures(db)}
    changed = _changes(db, study)
    parts = {"the cohort": len(changed), "the flow chart": flow, "the figures": effects["figures"]}
    differs = [name for name, difference in parts.items() if difference]
    changed = changed[~changed["patient_id"].isin(list(opted_out))]
    return Comparison(changed, lost.gone, facts(differs, changed, effects), objections, exactly)


def _edited(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """A title means nothing, and a key that only one version knows is no edit."""
    both = old.keys() & new.keys()
    return sorted(
        name for name in both if _stated(meaning(old[name], name)) != _stated(meaning(new[name], name))
    )


def _stated(value: Any) -> Any:
    """Without the keys that say nothing, which a later version may have added to a table."""
    if not isinstance(value, dict):
        return value
    return {
        key: _stated(part) for key, part in value.items() if part is not False and part not in (None, [], {})
    }


def comparable(old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[tuple[str, str | None]]:
    """What the edited study must still find wherever the last one did: a type of resource, or one label of it."""
    edited = set(_edited(old, new))

    def untouched(key: str) -> set[str]:
        before, after = old.get(key, {}), new.get(key, {})
        return {*before} & {*after} - {*_edited(before, after)}

    yield "Encounter", None
    if edited.isdisjoint(_WHO_IS_READ):
        yield from (("Condition", None), ("Patient", None))
    yield from (("Condition", label) for label in untouched("labels"))
    if edited.isdisjoint(_WHEN_IS_READ):
        yield from (
            ("Observation", name) for name in (untouched("analytes") if "analytes" in edited else [None])
        )


def _opted_out(db: Database, study: Study) -> set[str]:
    """Of the last run's patients: those now on the list to leave out, or no longer on the one to start from."""
    settings = study.mapping.patients
    people = db.rows("SELECT patient_id, keys FROM old_patients") if settings.leaves_some_out else []
    out = set(db.values("SELECT unnest(keys) FROM patients WHERE is_left_out"))
    if settings.leave_out:  # they may have been deleted at the source as well
        names = [Names(set(person["keys"]), _numbers(person, settings.number_system)) for person in people]
        are_listed = PatientList.read(settings.leave_out).matching(names)
        out |= {
            person["patient_id"] for person, is_listed in zip(people, are_listed, strict=True) if is_listed
        }
    if settings.is_restricted:
        roster = set(db.values("SELECT key FROM roster"))
        out |= {person["patient_id"] for person in people if roster.isdisjoint(person["keys"])}
    return out


def _numbers(patient: Mapping[str, Any], system: str | None) -> set[str]:
    identifiers = (key.partition("|") for key in patient["keys"] if is_identifier(key))
    return {value for its_system, _, value in identifiers if system in (None, its_system)}


def _changes(db: Database, study: Study) -> pd.DataFrame:
    """The samples that entered, left or changed.

    Where a patient has one sample at most, a sample that has moved in time has changed, and is no other one.
    """
    key = ["patient_id"] if study.cohort.is_once else ["patient_id", "at"]
    shared = set(db.columns("FROM old_samples"))
    columns = [name for name in db.columns("FROM samples") if name in shared and name not in key]
    keys = ", ".join(map(quoted, key))
    hashed = f"SELECT {keys}, hash({', '.join(map(quoted, columns))}) FROM {{}}"
    old, new = hashed.format("old_samples"), hashed.format("samples")
    db.table("touched", f"SELECT DISTINCT {keys} FROM (({old} EXCEPT {new}) UNION ALL ({new} EXCEPT {old}))")
    db.table("before", f"FROM old_samples SEMI JOIN touched USING ({keys})")
    db.table("after", f"FROM samples SEMI JOIN touched USING ({keys})")

    def moved(change: str, rows: str, others: str, verdicts: str, otherwise: str) -> str:
        reasons = f"SELECT {keys}, min(excluded_at || ': ' || reason) AS reason FROM {verdicts} GROUP BY ALL"
        return f"""
            SELECT patient_id, encounter_id, "at", '{change}' AS change,
                coalesce(reason, {literal(otherwise)}) AS reason
            FROM (SELECT patient_id, encounter_id, "at" FROM {rows}) ANTI JOIN {others} USING ({keys})
            LEFT JOIN ({reasons}) USING ({keys})"""

    def entry(name: str) -> str:
        """A number that differs only in its type, or in its last digits, is the same."""
        before, after = (f"{row}.{quoted(name)}::VARCHAR" for row in "ba")
        is_same = f"{before} IS NOT DISTINCT FROM {after}"
        if name in study.numbers or name == "days":
            was, now = (f"TRY_CAST({row}.{quoted(name)} AS DOUBLE)" for row in "ba")
            is_same += f" OR abs({was} - {now}) <= 1e-9 * greatest(abs({was}), 1e-3)"
        change = f"{{'column': {literal(name)}, 'before': {before}, 'after': {after}}}"
        return f"CASE WHEN {is_same} THEN NULL ELSE {change} END"

    values = ", ".join(map(entry, columns))
    changed = f"""
        SELECT a.patient_id, a.encounter_id, a."at", 'changed' AS change,
            unnest(list_filter([{values}], lambda v: v IS NOT NULL), recursive := true)
        FROM after a JOIN before b USING ({keys})"""
    entered = moved("entered", "after", "before", "old_decisions", "was no candidate")
    left = moved("left", "before", "after", "decisions", NO_CANDIDATE)
    return CHANGES.typed(
        db.frame(f'{as_table(CHANGES, entered, left, changed)} ORDER BY patient_id, "at", "column"')
    )


def _differences(db: Database, table: str, keys: Sequence[str], column: str) -> list[dict[str, Any]]:
    """The rows of a small table whose value in this column is not as it was."""
    old, new = (
        {tuple(row[key] for key in keys): row[column] for row in db.rows(f"FROM {prefix}{table}")}
        for prefix in ("old_", "")
    )
    return [
        dict(zip(keys, key, strict=True)) | {"before": old.get(key), "after": new.get(key)}
        for key in new | old
        if old.get(key) != new.get(key)
    ]


def _figures(db: Database) -> list[dict[str, Any]]:
    """A figure has not changed if only its last digits have, or if its group had no such metric before."""
    old = {tuple(row.values()) for row in db.rows('SELECT "group", "class", metric FROM old_metrics')}
    groups = {key[:2] for key in old}

    def has_changed(group: str, class_: str, metric: str, was: float | None, now: float | None) -> bool:
        if was is not None and now is not None:
            return not isclose(was, now, rel_tol=1e-6)
        return (group, class_, metric) in old or (group, class_) not in groups

    figures = _differences(db, "metrics", ("group", "class", "metric"), "estimate")
    return [figure for figure in figures if has_changed(*figure.values())]


def headline(facts: Mapping[str, Any]) -> str:
    """One word on a manifest, for a list of runs."""
    if "previous_run" not in facts:
        return "first"
    if _NEWS not in facts:
        return "published"
    return "changed" if facts[_NEWS]["differs"] else "unchanged"


def sentence(facts: Mapping[str, Any], disclosure: Disclosure) -> str:
    """Whether the run of this manifest changed the result."""
    if "previous_run" not in facts:
        return "This is the first published result, so there is nothing to compare it with."
    if _NEWS not in facts:
        return "An earlier version published this run. What changed in the cohort is in its changes.parquet."
    if not facts[_NEWS]["differs"]:
        return "The published result has not changed: the cohort, the figures and the verdicts are the same."
    counts = listed([f"{disclosure.rounded(facts[_NEWS][move])} {move}" for move in _MOVES])
    has_moved = any(facts[_NEWS][move] for move in _MOVES)
    members = f" In the cohort, {counts}. Those are counts of patients." if has_moved else ""
    return f"The published result has changed. What differs: {listed(facts[_NEWS]['differs'])}.{members}"
