"""Signs that the data is not being read as meant, so that a cohort would be a sliver of the true one.

Each gives the message that stops the run, or None.
"""

from collections.abc import Collection, Mapping
from datetime import UTC, datetime, timedelta

import pandas as pd

from pipeline.cohort.results import Verdict
from pipeline.cohort.rules import Reason
from pipeline.cohort.stays import LONGEST_STAY
from pipeline.study.base import Study
from pipeline.study.ucum import ucum_factor
from pipeline.tables.columns import is_among
from pipeline.tables.computed import UNNAMED

RESULT_KINDS = ["analyte", "is_usable", "verdict", "original_unit", "doubt", "patient_id"]
EVENT_KINDS = ["name", "unit", "doubt", "patient_id"]
_MOST_UNITS_NAMED = 3
_USUAL_SHARE, _STRAY_SHARE = 0.7, 0.1
_RARE_SHARE = 0.25
"""Below this, it can be chance that none of the latest has a result, and so it is no sign of a change."""


def onsets_missing(decisions: pd.DataFrame) -> str | None:
    """For the decisions right after the onset step."""
    reached = (decisions["excluded_at"].isna() | (decisions["excluded_at"] == "onset")).sum()
    if 2 * (decisions["reason"] == Reason.NO_ONSET).sum() <= reached:
        return None
    return (
        "More than half of the patients who reach the onset step have no documented onset. If this source "
        "documents none, let such patients pass: in the site file, under [definition], set "
        "allow_missing_onset = true."
    )


def patients_missing(patients: pd.DataFrame, study: Study) -> str | None:
    missing = int((~patients["is_found"]).sum())
    if not _is_too_many(missing, len(patients), study):
        return None
    return (
        f"{_how_many(missing, len(patients))} of the patients that the resources refer to have no Patient resource "
        "in the source. Check that the export holds its Patients, and that the login may read them."
    )


def encounters_missing(patients: pd.DataFrame, encounters: pd.DataFrame, study: Study) -> str | None:
    """A hospital may export admissions alone, so that its outpatients have none. That is no reason to stop."""
    missing = int((~is_among(encounters["patient_id"], patients["patient_id"])).sum())
    if missing <= max(0.5, study.mapping.max_not_understood_share) * len(patients):
        return None
    return (
        f"{_how_many(missing, len(patients))} of the patients have no Encounter in the source. Check that the export "
        "holds its Encounters, and that the login may read them. If so many are outpatients whose visits are "
        "not exported, raise mapping.max_not_understood_share above their share."
    )


def unlisted(missing: int, listed: int, study: Study) -> str | None:
    if not _is_too_many(missing, listed, study):
        return None
    return (
        f"{_how_many(missing, listed)} of the patients to start from are not in the source. Check that the list or "
        "Group is of this server's patients; for patient numbers, check mapping.patients.number_system."
    )


def _is_too_many(missing: int, total: int, study: Study) -> bool:
    share = study.mapping.max_not_understood_share
    return missing > total * (share if total >= study.mapping.labs.min_results_to_judge else max(0.5, share))


def _how_many(part: int, whole: int) -> str:
    return "All" if part == whole else "Most" if 2 * part > whole else "Many"


def _commonest(kinds: "pd.Series[str]", rows: pd.DataFrame, study: Study) -> list[str]:
    """A kind can quote the source, so it is named only if `min_count` patients have it."""
    kinds = kinds.mask(
        rows.groupby(kinds)["patient_id"].transform("nunique") < study.analysis.min_count, UNNAMED
    )
    return [*map(str, rows["count"].groupby(kinds, sort=False).sum().nlargest(_MOST_UNITS_NAMED).index)]


def unconvertible(results: pd.DataFrame, study: Study) -> str | None:
    """For a tally of the results by `RESULT_KINDS`."""
    settings, faults = (
        study.mapping.labs,
        [Verdict.UNKNOWN_UNIT, Verdict.IMPOSSIBLE, Verdict.NOT_UNDERSTOOD, Verdict.NO_TIME],
    )
    numeric, findings = results[results["is_usable"] | results["verdict"].isin(faults)], []
    for name, own in numeric.groupby("analyte"):
        bad, count = own[own["verdict"].isin(faults)], own["count"].sum()
        if (
            count >= settings.min_results_to_judge
            and bad["count"].sum() / count > settings.max_unconvertible_share
        ):
            units = bad["verdict"] + " (" + bad["original_unit"].str[:30].fillna("no unit") + ")"
            kinds = bad["doubt"].fillna(units.mask(bad["verdict"] == Verdict.NO_TIME, bad["verdict"]))
            remedy = (
                "If that unit measures the same quantity, give its factor to "
                f"{study.analytes[str(name)].unit} in mapping.analytes.{name}.units"
                + ' (for results with no unit, as in units = { "" = 1 })'
                * bool(bad["original_unit"].isna().any())
                if bad["verdict"].isin(faults[:2]).any()
                else "Change the site file"
            )
            findings.append(
                f"Over {settings.max_unconvertible_share:.0%} of the results for {name} cannot be used: "
                f"{', '.join(_commonest(kinds, bad, study))}. {remedy}, or correct the source."
            )
    advice = (
        "`fhir-cohort doctor` lists the units. To go on without those results, raise "
        "mapping.labs.max_unconvertible_share above their share."
    )
    return " ".join([*findings, advice]) if findings else None


def unusable_events(events: pd.DataFrame, study: Study) -> str | None:
    """For a tally of the events by `EVENT_KINDS`, as `mixed_units` is."""
    settings, findings = study.mapping.labs, []
    for name, own in events.groupby("name"):
        count, doubted = own["count"].sum(), own.loc[own["doubt"].notna(), "count"].sum()
        if count >= settings.min_results_to_judge and doubted > settings.max_unconvertible_share * count:
            causes = "; ".join(_commonest(own["doubt"], own, study))
            findings.append(
                f"Over {settings.max_unconvertible_share:.0%} of the events {name} cannot be used: {causes}."
            )
    advice = "Correct the site file or the source; mapping.labs.max_unconvertible_share sets the limit."
    return " ".join([*findings, advice]) if findings else None


def mixed_units(events: pd.DataFrame, study: Study) -> str | None:
    """An event with no `unit` is not converted, so its numbers must all be in one."""
    for name, units in events.groupby("name")["unit"]:
        sized = [each for each in units.dropna().unique() if ucum_factor(each, {each: 1})]
        if other := next((each for each in sized if ucum_factor(each, {sized[0]: 1}) != 1), None):
            patients = events.loc[units.index].groupby("unit")["patient_id"].nunique()
            if patients[[sized[0], other]].min() < study.analysis.min_count:
                return (
                    f"The event {name} comes in several units, and its numbers would be mixed. Give it a unit under "
                    "[definition.events]. `fhir-cohort doctor` names the units."
                )
            return (
                f"The event {name} comes in {sized[0]} and in {other}, and its numbers would be mixed. Give it a unit "
                f'under [definition.events], as in unit = "{sized[0]}".'
            )
    return None


def last_required(events: pd.DataFrame, study: Study) -> pd.DataFrame:
    """All that `vanished_events` needs of the events: when each patient last had each required one."""
    required = [name for name, each in study.cohort.events.items() if each.is_required]
    own = events.loc[
        events["name"].isin(required) & events["doubt"].isna(), ["name", "patient_id", "happened_at"]
    ]
    return own.groupby(["name", "patient_id"]).max()


def vanished_events(
    samples: pd.DataFrame, last_seen: pd.DataFrame, names: Collection[str], study: Study
) -> str | None:
    """An event that is `required`, and that the latest moments lack: in their inputs, or else from their index on."""
    definition, count = study.cohort, study.mapping.labs.latest_admissions
    latest, earlier = _latest(samples, "at", count)

    def has(rows: pd.DataFrame, event: str) -> "pd.Series[float]":
        own = {name: each for name, each in definition.inputs.items() if event in each.event}
        found = [
            rows[name].notna() if each.needs_value else rows[name].fillna(0) > 0 for name, each in own.items()
        ]
        if not own:
            seen = (
                last_seen["happened_at"]
                .reindex(pd.MultiIndex.from_product([[event], rows["patient_id"]]))
                .set_axis(rows.index)
            )
            found = [
                seen >= rows["index_at"] - (LONGEST_STAY if event in definition.index.event else timedelta(0))
            ]
        return pd.concat(found, axis="columns").any(axis="columns").map({True: 1.0})

    gone = [
        name
        for name, each in definition.events.items()
        if each.is_required and name in names and _has_gone(has(latest, name), has(earlier, name))
    ]
    if not gone or not 0 < count <= len(samples):
        return None
    causes = _causes({name: has(earlier, name) for name in gone}, "samples", "events")
    return f"None or hardly any of the {count} latest samples has {', '.join(gone)}. {causes}"


def _causes(earlier: Mapping[str, "pd.Series[float]"], rows: str, table: str) -> str:
    """What the earlier rows say of each thing that the latest lack, and what to do about it."""
    usual = [name for name, each in earlier.items() if each.notna().mean() >= _RARE_SHARE]
    never = [name for name, each in earlier.items() if not each.count()]
    causes = {
        f"Earlier {rows} often have {{}}, so its code or unit may have changed, or its latest results have not "
        "arrived yet.": usual,
        f"Few of the earlier {rows} have {{}} either, so it is seldom measured here, or is mostly under a code that "
        "the study lacks.": [name for name in earlier if name not in usual + never],
        f"No earlier {rows} have {{}} either, so the source lacks it, or has it under a code, in a unit or "
        "at a time that the study cannot use.": never,
    }
    return " ".join(cause.format(", ".join(names)) for cause, names in causes.items() if names) + (
        " `fhir-cohort doctor` lists the codes and units that the source has. If the right one is among them, add "
        f"it under [mapping.{table}.{next(iter(earlier))}]. If the results really are missing, and the study should go "
        "on with those that there are, set latest_admissions = 0 under [mapping.labs], which turns this check off."
    )


def _latest(rows: pd.DataFrame, time: str, count: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The latest that do not lie in the future, and those before them."""
    ordered = rows.sort_values(time, kind="stable")
    past = ordered[ordered[time] <= datetime.now(UTC)]
    ordered = (
        past if len(past) >= count else ordered
    )  # research data, such as MIMIC, is shifted into the future
    return ordered.tail(count), ordered.head(-count)


def vanished(values: pd.DataFrame, study: Study) -> str | None:
    """`values` has `admitted_at` and, for each required analyte, a column that is null with no usable result."""
    count = study.mapping.labs.latest_admissions
    latest, earlier = _latest(values, "admitted_at", count)
    gone = [
        name
        for name, each in study.analytes.items()
        if each.required and _has_gone(latest[name], earlier[name])
    ]
    if not study.applies("labs"):
        gone = [name for name in gone if values[name].notna().any()]  # one that never came is no change
    if not gone or not 0 < count <= len(values):
        return None
    how_many = "Hardly any" if latest[gone].notna().any(axis=None) else "None"
    causes = _causes({name: earlier[name] for name in gone}, "admissions", "analytes")
    return f"{how_many} of the {count} latest admissions has a usable result for {', '.join(gone)}. {causes}"


def _has_gone(latest: "pd.Series[float]", earlier: "pd.Series[float]") -> bool:
    """An old stay that is dated wrongly lands among the latest with its results, and must not hide the change."""
    was_usual = len(earlier) >= len(latest) and earlier.notna().mean() >= _USUAL_SHARE
    return bool(latest.count() <= (len(latest) * _STRAY_SHARE if was_usual else 0))
