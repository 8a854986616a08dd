"""What the run noticed on its way: the faults of the data, and what the reader of a report must know of them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pandas as pd

from pipeline.cohort.first_diagnosis import RECORDS, ratios_across_draws
from pipeline.cohort.ranges import low
from pipeline.cohort.spans import reaches
from pipeline.cohort.stops import unseen_services
from pipeline.cohort.windows import bound
from pipeline.study.base import Study
from pipeline.study.definition import length
from pipeline.study.expressions import parse
from pipeline.tables.cohort import DATA_QUALITY, ranged_among
from pipeline.tables.database import Database, Row, literal, quoted
from pipeline.tables.events import Fault
from pipeline.tables.stays import Told

TABLES = ("decisions", "events", "patients", "samples", "stays", "data_period")
"""Those that are looked at."""


def data_quality(
    db: Database, duplicates: Iterable[Mapping[str, int]], unused: Iterable[Mapping[str, Any]], study: Study
) -> pd.DataFrame:
    """`duplicates` has, for each read, the superseded copies of each type. `unused` is what the reads could not use."""
    copies, set_aside = Counter[str](), dict[tuple[str, str], Row]()
    for of_read in duplicates:
        copies.update(of_read)
    for row in unused:
        finding = f"not used: {row['finding']}"
        earlier = set_aside.get((row["resource"], finding), {"count": 0, "patients": 0})
        # Two reads may have come upon the same patients.
        patients = row["patients"] and max(earlier["patients"], row["patients"])
        together = {"finding": finding, "count": earlier["count"] + row["count"], "patients": patients}
        set_aside[row["resource"], finding] = {**row, **together}
    unusable = db.rows(
        f"""SELECT resource, fault AS finding, name AS analyte, coalesce(unit, 'none') AS unit, count(*) AS count,
            count(DISTINCT patient_id) AS patients
        FROM events WHERE fault != {literal(Fault.COPY)} AND resource NOT IN ('Condition', 'Encounter')
        GROUP BY ALL ORDER BY analyte, finding, unit"""
    )
    return DATA_QUALITY.frame(
        [
            *_faults(db, study),
            *(
                {"resource": type, "finding": "older or repeated copy", "count": n}
                for type, n in copies.items()
            ),
            *(set_aside[key] for key in sorted(set_aside)),
            *unusable,
        ]
    )


def _faults(db: Database, study: Study) -> Iterator[Row]:
    def counted(resource: str, rows: str, what: str | None, findings: Mapping[str, str]) -> Iterator[Row]:
        """Each finding counts the distinct values of the column `what`, or else the rows, that meet its condition."""
        counts = ", ".join(
            f"""[count({"DISTINCT" if what else ""} CASE WHEN {applies} THEN {what or 1} END),
                count(DISTINCT CASE WHEN {applies} THEN patient_id END)]"""
            for applies in findings.values()
        )
        rows = f"FROM ({rows}) WHERE {' OR '.join(f'({applies})' for applies in findings.values())}"
        for finding, (count, patients) in zip(findings, db.value(f"SELECT [{counts}] {rows}"), strict=True):
            yield {"resource": resource, "finding": finding, "count": count, "patients": patients}

    if study.diagnoses:
        history = literal(name for name, event in study.diagnoses.items() if event.is_history)
        of_conditions = {
            "dangling reference to an Encounter": "is_dangling",
            "linked only to a void Encounter": "link = 'void'",
            "belongs to no stay": "link = 'none'",
            "no onset": f"onset IS NULL AND name NOT IN {history}",
            "no recorded date": "recorded IS NULL",
        }
        yield from counted("Condition", RECORDS.format("events"), "resource_id", of_conditions)
    of_stays = {"dangling reference to a parent": "has_missing_parent", "partOf cycle": "is_cycle"}
    yield from counted("Encounter", "FROM stays", None, of_stays | _of_stays(study))
    untold = f"FROM events WHERE resource = 'Encounter' AND fault = {literal(Fault.OPEN)}"
    for row in db.rows(f"SELECT DISTINCT name, why_unused {untold} ORDER BY ALL"):
        applies = f"name = {literal(row['name'])} AND why_unused = {literal(row['why_unused'])}"
        yield from counted(
            "Encounter", untold, None, {f"may be {row['name']}, but {row['why_unused']}": applies}
        )
    if stragglers := db.value("SELECT stragglers FROM data_period"):
        finding = "dates that lie alone, long after the end of the data"
        yield {"resource": "Encounter", "finding": finding, "count": stragglers, "patients": 1}
    of_patients = {
        "referred to, but missing": "NOT is_found",
        "no birth date": "is_found AND birth_date IS NULL",
    }
    yield from counted("Patient", "FROM patients WHERE NOT is_left_out", None, of_patients)
    if "Observation" in study.resource_types:
        of_results = {"same result under another id": f"fault = {literal(Fault.COPY)}"}
        if study.live_analytes:
            of_results["no time of issue"] = (
                f"fault IS NULL AND NOT is_issued AND name IN {literal(study.live_analytes)}"
            )
        yield from counted("Observation", "FROM events WHERE resource = 'Observation'", None, of_results)
    for name in ranged_among(db.arrow("FROM samples LIMIT 0").schema):
        of_samples = {
            "samples in which an input is a range, such as <60, and a score takes its bound": "IS NOT NULL",
            "samples in which an input is not understood, and so is not filled in": "IS NULL",
        }
        of_samples = {
            finding: f"{low(name)} IS NOT NULL AND {quoted(name)} {test}"
            for finding, test in of_samples.items()
        }
        yield from (
            row | {"analyte": name}
            for row in counted("Observation", "FROM samples", None, of_samples)
            if row["count"]
        )
    for name, across in ratios_across_draws(study).items():
        yield from counted("Observation", across, None, {f"patients whose {name} joins two draws": "true"})
    # Such a window may lack what the source never had.
    starts = (bound(taken.start, taken.hindsight) for taken in study.cohort.inputs.values() if taken.start)
    earliest = ", ".join(dict.fromkeys(['"at"', *starts]))
    early = f"FROM decisions WHERE excluded_at IS NULL AND least({earliest}) < (SELECT starts_at FROM data_period)"
    finding = "samples that look back to before the start of the data"
    yield from counted("Encounter", early, None, {finding: "true"})


def _of_stays(study: Study) -> dict[str, str]:
    """By finding, the stays that it counts."""
    findings = {
        "stay with no start": "start IS NULL",
        "discharged as dead, which later records refute": "is_death_refuted",
    }
    if "urgency" in study.stay_facts:
        for told in Told:
            for urgency in ("urgent", "planned"):
                applies = f"is_inpatient AND urgency = '{urgency}' AND urgency_from = {literal(told)}"
                findings[f"stays that are {urgency} by {told}"] = applies
    for fact in study.stay_facts:
        has_come = "NOT is_open" if fact == "destination" else "true"
        findings[f"stays whose {fact} is not known"] = f"is_inpatient AND {fact} IS NULL AND {has_come}"
    return findings


def caveats(db: Database, study: Study) -> Iterator[str]:
    """What the reader of a report must know of the index, the `stays` and the `data_period`. They name no count."""
    index = study.cohort.index
    for event in study.cohort.stages["index"] if index.at == "happened" else ():
        if any(after > length(index.after) for _, _, after in reaches(event)):
            yield (
                f"Whether there is a {event.name} is known only after the time of prediction, so the samples are "
                'chosen by what followed. In use, the model could be run only from definition.index.at = "known".'
            )
    derivations = (event.derivation for event in study.cohort.stages["index"] if index.at == "happened")
    if "hours" in parse(index.where or "0").names or any(one.reads_length for one in derivations if one):
        yield (
            "The index goes by an event's final length. If that is known only after the time of prediction, the "
            "samples are chosen by what followed."
        )
    if db.value("SELECT stragglers FROM data_period"):
        yield (
            "Isolated records lie long after all the others, and were not taken for the end of the data. "
            "mapping.complete_until states that end."
        )
    for event, services in unseen_services(db, study):
        yield (
            f"No Encounter is known to be in {services}, so {event.name} is absent for everyone. "
            "[mapping.stays.service] can give the hospital's codes for it."
        )
    if "urgency" not in study.stay_facts:
        return
    [shares] = db.rows(
        f"""SELECT avg((urgency IS NULL)::INT) AS unknown, bool_or(urgency_from = {literal(Told.DECLARED)}) AS declared
        FROM stays WHERE is_inpatient"""
    )
    if shares["declared"]:
        yield "Admissions with no sign of being urgent count as planned, because the site says so."
    if (shares["unknown"] or 0) > study.mapping.max_not_understood_share:
        yield (
            f"The urgency of over {study.mapping.max_not_understood_share:.0%} of the admissions is not known, so "
            "the samples may not stand for all stays. [mapping.stays] can give the meaning of the hospital's codes."
        )
