"""Signs that the data is not being read as meant, so that a cohort would be a sliver of the true one.

Each gives the message that stops the run, or None.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from datetime import UTC, datetime
from itertools import groupby

import pandas as pd

from pipeline.cohort.outcome import UNDATED_DEATH, UNDATED_DIAGNOSIS
from pipeline.cohort.rules import Reason
from pipeline.cohort.stays import LONGEST_STAY
from pipeline.study.analytes import ucum_factor
from pipeline.study.base import Study
from pipeline.study.events import ADMISSION, DEATH, Event
from pipeline.study.stays import UNKNOWN
from pipeline.tables.computed import UNNAMED
from pipeline.tables.database import Database, Row, literal, quoted
from pipeline.tables.events import FAULTS_OF_READING, Fault

_MOST_UNITS_NAMED = 3
_USUAL_SHARE, _STRAY_SHARE = 0.7, 0.1
_RARE_SHARE = 0.25
"""Below this, it can be chance that none of the latest has a result, and so it is no sign of a change."""


def onsets_missing(db: Database, verdicts: str) -> str | None:
    """For the verdicts right after the onset step."""
    reached = f"FROM {verdicts} WHERE excluded_at IS NULL OR excluded_at = 'onset'"
    if db.value(f"SELECT 2 * count(*) FILTER (reason = {literal(Reason.NO_ONSET)}) <= count(*) {reached}"):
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


def encounters_missing(missing: int, patients: int, study: Study) -> str | None:
    """A hospital may export admissions alone, so that its outpatients have none. That is no reason to stop."""
    if missing <= max(0.5, study.mapping.max_not_understood_share) * patients:
        return None
    return (
        f"{_how_many(missing, patients)} of the patients have no Encounter in the source. Check that the export "
        "holds its Encounters, and that the login may read them. If so many are outpatients whose visits are "
        "not exported, raise mapping.max_not_understood_share above their share."
    )


_UNTOLD = {
    "urgency": "whether an admission was urgent or planned",
    "arrival": "how a patient arrived",
    "destination": "where a patient went",
}


def facts_untold(db: Database, study: Study) -> str | None:
    """A fact that the study reads is known of no stay, or its index or outcome is a service that nobody is in."""
    cohort = study.cohort
    remedy = "`fhir-cohort doctor` lists the codes of the source's Encounters. Give their meaning under"
    selected = [
        event.selection.facts for event in cohort.used.values() if event.selection and not event.is_absent
    ]
    for fact in study.stay_facts:
        wanted = (getattr(facts, fact) for facts in selected)
        is_needed = fact in study.stay_inputs or any(values and UNKNOWN not in values for values in wanted)
        has_visits = any(getattr(facts, fact) and not facts.inpatient for facts in selected)
        stays = "stays" if has_visits else "stays WHERE is_inpatient"
        if is_needed and db.value(f"SELECT count(*) > 0 AND count({fact}) = 0 FROM {stays}"):
            message = f"No Encounter tells {_UNTOLD[fact]}. {remedy} [mapping.stays.{fact}]."
            if fact == "urgency":
                message += ' If none is urgent, set other_admissions = "planned" under [mapping.stays].'
            return message
    for event, services in unseen_services(db, study):
        if event in (*cohort.stages["index"], *cohort.stages["outcome"]):
            return (
                f"No Encounter is known to be in {services}, so {event.name} would be absent for everyone. {remedy} "
                "[mapping.stays.service], or if the hospital has no such service set absent = true under "
                f"[{event.site_key}]."
            )
    return None


def unseen_services(db: Database, study: Study) -> Iterator[tuple[Event, str]]:
    """The events, with their services in words, for which the source may have codes that nobody has mapped."""
    known = {*study.mapping.stays.service.values(), "emergency"}
    known.update(db.values("SELECT DISTINCT split_part(unnest(services), ' ', 1) FROM contacts"))
    for event in study.cohort.used.values():
        # An event with standard codes has been looked for in the whole source.
        if event.selection and not event.is_absent and "service_types" not in event.selection.standard_codes:
            services = event.selection.facts.service
            if services and known.isdisjoint(services):
                yield event, " or ".join(services).replace("_", " ")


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


def unconvertible(db: Database, events: str, study: Study) -> str | None:
    """Too many of an event's records cannot be used, or its numbers are in several units and are not converted."""
    kinds = db.rows(
        f"""SELECT name, fault, unit, count(*) AS count, count(DISTINCT patient_id) AS patients,
            CASE WHEN fault = {literal(Fault.NOT_UNDERSTOOD)} THEN why_unused
                WHEN fault = {literal(Fault.NO_TIME)} THEN fault
                ELSE fault || ' (' || coalesce(unit[:30], 'no unit') || ')' END AS cause
        FROM (
            SELECT name, patient_id, unit, why_unused,
                CASE WHEN fault IN {literal(FAULTS_OF_READING)} THEN fault END AS fault
            FROM {events} WHERE fault IS NULL OR fault IN {literal([*FAULTS_OF_READING, Fault.COPY])}
        ) GROUP BY ALL ORDER BY name, count DESC, cause, unit"""
    )
    by_event = [
        (study.cohort.events[name], list(rows)) for name, rows in groupby(kinds, lambda row: row["name"])
    ]
    findings = list(filter(None, (_too_many_unusable(event, rows, study) for event, rows in by_event)))
    if findings:
        findings.append(
            "`fhir-cohort doctor` lists the units. To go on without those results, raise "
            "mapping.labs.max_unconvertible_share above their share."
        )
    findings += filter(None, (_mixed_units(event, rows, study) for event, rows in by_event))
    return " ".join(findings) or None


def _too_many_unusable(event: Event, kinds: list[Row], study: Study) -> str | None:
    settings, unusable = study.mapping.labs, [kind for kind in kinds if kind["fault"]]
    total, lost = (sum(kind["count"] for kind in rows) for rows in (kinds, unusable))
    if total < settings.min_results_to_judge or lost <= settings.max_unconvertible_share * total:
        return None
    causes = Counter[str]()
    for kind in unusable:  # a cause can quote the source
        is_shareable = kind["patients"] >= study.analysis.min_count or kind["fault"] == Fault.NO_TIME
        causes[kind["cause"] if is_shareable else UNNAMED] += kind["count"]
    remedy, of_units = "Change the site file", (Fault.UNKNOWN_UNIT, Fault.IMPOSSIBLE)
    if event.measured and event.measured.unit and any(kind["fault"] in of_units for kind in unusable):
        remedy = (
            f"If that unit measures the same quantity, give its factor to {event.measured.unit} in "
            f"{event.site_key}.units"
        )
        if any(kind["unit"] is None for kind in unusable):
            remedy += ' (for results with no unit, as in units = { "" = 1 })'
    return (
        f"Over {settings.max_unconvertible_share:.0%} of the {'results for' if event.measured else 'events'} "
        f"{event.name} cannot be used: {', '.join(cause for cause, _ in causes.most_common(_MOST_UNITS_NAMED))}. "
        f"{remedy}, or correct the source."
    )


def _mixed_units(event: Event, kinds: list[Row], study: Study) -> str | None:
    """An event with no `unit` is not converted, so its numbers must all be in one."""
    if not event.is_declared or event.measured is None or event.measured.unit:
        return None
    patients = {kind["unit"]: kind["patients"] for kind in kinds if kind["unit"] and not kind["fault"]}
    sized = [unit for unit in patients if ucum_factor(unit, {unit: 1})]
    other = next((unit for unit in sized if ucum_factor(unit, {sized[0]: 1}) != 1), None)
    if other is None:
        return None
    if min(patients[sized[0]], patients[other]) < study.analysis.min_count:
        return (
            f"The event {event.name} comes in several units, and its numbers would be mixed. Give it a unit under "
            "[definition.events]. `fhir-cohort doctor` names the units."
        )
    return (
        f"The event {event.name} comes in {sized[0]} and in {other}, and its numbers would be mixed. Give it a unit "
        f'under [definition.events], as in unit = "{sized[0]}".'
    )


def undated_outcomes(db: Database, study: Study) -> str | None:
    """Of `decisions` and `samples`: most stays with the outcome would be excluded, and the rest would look like all."""
    deaths = any(one.event == DEATH for one in study.cohort.endings["event"])
    reasons = literal([UNDATED_DIAGNOSIS, UNDATED_DEATH] if deaths else [UNDATED_DIAGNOSIS])
    undated = db.values(
        f"SELECT any_value(reason) FROM decisions WHERE reason IN {reasons} GROUP BY encounter_id"
    )
    if not undated or len(undated) <= db.value(
        "SELECT count(DISTINCT encounter_id) FROM samples WHERE outcome"
    ):
        return None
    if UNDATED_DEATH in undated:
        return (
            "More than half of the deaths have no full date. Have the source give Patient.deceasedDateTime."
        )
    return (
        "More than half of the stays with the outcome's code have no onset for it, so no step can be labelled. "
        "Score each stay once, for the rest of the stay. In an early-warning study, set max_steps = 1 and "
        "horizon_hours = 8760 under [definition]. In a prediction study, set definition.outcome.undated."
    )


def index_word(study: Study) -> str:
    """What the index events are called."""
    is_admission = study.cohort.index.event == (ADMISSION,) or "inpatient" in study.cohort.criteria
    return "admissions" if is_admission else "samples"


def with_index(moments: str, verdicts: str) -> str:
    """A query of a table of moments, each with the time of its index event."""
    return f'FROM {moments} JOIN (SELECT patient_id, "at", index_at FROM {verdicts}) USING (patient_id, "at")'


def arrivals(db: Database, moments: str, events: str, names: Collection[str], study: Study) -> pd.DataFrame:
    """A row for each index event, in order of time and by patient, with `index_at` and a flag for each of these events.

    It says whether one of its moments has that event in an input, or else whether the patient has it from then on.
    `moments` is a query of `patient_id`, `index_at` and the inputs.
    """
    flags, seen = [], []
    for number, name in enumerate(names):
        inputs = {key: taken for key, taken in study.cohort.inputs.items() if name in taken.event}
        has = [
            f"{quoted(key)} IS NOT NULL" if taken.needs_value else f"coalesce({quoted(key)}::INT > 0, false)"
            for key, taken in inputs.items()
        ]
        since = f"index_at - {LONGEST_STAY}" if name in study.cohort.index.event else "index_at"
        flags.append(
            f"bool_or({' OR '.join(has) or f'coalesce(_{number} >= {since}, false)'}) AS {quoted(name)}"
        )
        if not has:
            seen.append(f"max(happened_at) FILTER (name = {literal(name)}) AS _{number}")
    if seen:
        last_seen = (
            f"SELECT patient_id, {', '.join(seen)} FROM {events} WHERE fault IS NULL GROUP BY patient_id"
        )
        moments = f"FROM ({moments}) LEFT JOIN ({last_seen}) USING (patient_id)"
    columns = ", ".join(["patient_id", "index_at", *flags])
    return db.frame(
        f"SELECT {columns} FROM ({moments}) GROUP BY ALL ORDER BY index_at, patient_id"
    ).set_index("patient_id")


def vanished(db: Database, moments: str, events: str, among: Collection[Event], study: Study) -> str | None:
    """Those of these events that are required, and that the latest index events lack."""
    count = study.mapping.labs.latest_admissions
    required = {event.name: event for event in among if event.is_required}
    if not (count and required):
        return None
    rows = arrivals(db, moments, events, required, study)
    latest, earlier = _latest(rows, count)
    gone = [name for name in required if _has_gone(latest[name], earlier[name])]
    if not study.applies("labs"):
        gone = [name for name in gone if rows[name].any()]  # one that never came is no change
    if not gone or count > len(rows):
        return None
    how_many, word = "Hardly any" if latest[gone].any(axis=None) else "None", index_word(study)
    what = "a usable result for " if all(required[name].measured for name in gone) else ""
    causes = _causes({name: earlier[name] for name in gone}, word, required[gone[0]].site_key)
    return f"{how_many} of the {count} latest {word} has {what}{', '.join(gone)}. {causes}"


def _causes(earlier: Mapping[str, "pd.Series[bool]"], rows: str, site_key: str) -> str:
    """What the earlier rows say of each thing that the latest lack, and what to do about it."""
    usual = [name for name, has in earlier.items() if len(has) and has.mean() >= _RARE_SHARE]
    never = [name for name, has in earlier.items() if not has.any()]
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
        f"it under [{site_key}]. If the results really are missing, and the study should go "
        "on with those that there are, set latest_admissions = 0 under [mapping.labs], which turns this check off."
    )


def _latest(rows: pd.DataFrame, count: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The latest that do not lie in the future, and those before them. Research data, such as MIMIC, all lies there."""
    past = rows[rows["index_at"] <= datetime.now(UTC)]
    rows = past if len(past) >= count else rows
    return rows.tail(count), rows.head(-count)


def _has_gone(latest: "pd.Series[bool]", earlier: "pd.Series[bool]") -> bool:
    """An old stay that is dated wrongly lands among the latest with its results, and must not hide the change."""
    was_usual = len(earlier) >= len(latest) > 0 and earlier.mean() >= _USUAL_SHARE
    return bool(latest.sum() <= (len(latest) * _STRAY_SHARE if was_usual else 0))
