"""What the run noticed on its way: faults of the data, and how often each finer rule mattered."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from pipeline.cohort.decisions import remaining
from pipeline.cohort.first_diagnosis import candidates
from pipeline.cohort.needs import looking_back_before
from pipeline.cohort.results import Verdict
from pipeline.cohort.rules import Candidate, Reason, earliest_onset
from pipeline.cohort.stay_labs import SAME_RESULT
from pipeline.study.base import Study
from pipeline.tables.cohort import DATA_QUALITY, RULE_EFFECTS
from pipeline.tables.columns import hashes
from pipeline.tables.computed import batches_of, selected
from pipeline.tables.extracted import HISTORY_KINDS
from pipeline.tables.schema import to_frame

Tables = Mapping[str, pd.DataFrame]


TABLES = ("admissions", "decisions", "events", "lab_results", "patients", "records", "samples", "stays")
"""Those that are looked at, as far as a cohort has them."""


def data_quality(
    tables: Tables,
    duplicates: Iterable[Mapping[str, int]],
    not_understood: Iterable[Mapping[str, Any]],
    study: Study,
) -> pd.DataFrame:
    """`duplicates` has, for each read, the superseded copies of each type of resource."""
    copies, unused, patients = Counter[str](), Counter[tuple[str, str]](), dict[tuple[str, str], int]()
    for own in duplicates:
        copies.update(own)
    for each in not_understood:
        key = each["resource"], f"not used: {each['finding']}"
        unused[key] += each["count"]
        if each["patients"] is not None:  # two reads may have come upon the same patients
            patients[key] = max(patients.get(key, 0), each["patients"])
    counts = [
        *_counts(tables, study),
        *((resource, "older or repeated copy", count) for resource, count in copies.items()),
        *((*key, count) for key, count in sorted(unused.items())),
    ]
    rows = [
        {
            "resource": resource,
            "finding": finding,
            "count": count,
            "patients": patients.get((resource, finding)),
        }
        for resource, finding, count in counts
    ]
    return DATA_QUALITY.frame([*rows, *(_unusable_results(tables) if "lab_results" in tables else ())])


def _unusable_results(tables: Tables) -> Iterator[dict[str, object]]:
    parts = map(
        to_frame,
        batches_of(tables, "lab_results", ["is_usable", "analyte", "verdict", "original_unit", "patient_id"]),
    )
    unusable = pd.concat(each[~each["is_usable"]] for each in parts).fillna({"original_unit": "none"})
    for (analyte, verdict, unit), own in unusable.groupby(["analyte", "verdict", "original_unit"]):
        yield {
            "resource": "Observation",
            "finding": verdict,
            "analyte": analyte,
            "unit": unit,
            "count": len(own),
            "patients": own["patient_id"].nunique(),
        }


def _counts(tables: Tables, study: Study) -> Iterator[tuple[str, str, int]]:
    patients = tables["patients"][~tables["patients"]["is_left_out"]]
    if "records" in tables:
        yield from _link_counts(tables["records"], tables["stays"])
    yield "Patient", "referred to, but missing", int((~patients["is_found"]).sum())
    yield "Patient", "no birth date", int((patients["is_found"] & patients["birth_date"].isna()).sum())
    if "admissions" in tables:
        yield "Encounter", "inpatient, with no patient", int(tables["admissions"]["subject"].isna().sum())
    if "lab_results" in tables:
        yield from _result_counts(tables, study)
    if "samples" in tables and pd.notna(begin := selected(tables, "events", ["known_at"])["known_at"].min()):
        early = looking_back_before(begin, remaining(tables["decisions"]), study)
        yield "Encounter", "samples that look back to before the first event that was read", early


def _result_counts(tables: Tables, study: Study) -> Iterator[tuple[str, str, int]]:
    keys, lacking_issue = [], 0
    for results in map(to_frame, batches_of(tables, "lab_results", [*SAME_RESULT, "is_usable", "issued_at"])):
        usable = results[results["is_usable"]]
        keys.append(hashes(usable, SAME_RESULT))
        lacking_issue += int(usable["issued_at"].isna().sum())
    yield (
        "Observation",
        "same result under another id",
        int((np.diff(np.sort(np.concatenate(keys))) == 0).sum()),
    )
    if not all(each.hindsight for each in study.cohort.inputs.values()):
        yield "Observation", "no time of issue", lacking_issue
    for name, across in (
        _ratios_across_draws(tables["lab_results"], study).items() if study.definition.ratios else ()
    ):
        yield "Observation", f"patients whose {name} joins two draws", len(across)


def _link_counts(records: pd.DataFrame, stays: pd.DataFrame) -> Iterator[tuple[str, str, int]]:
    records = records[records["ignored_because"].isna() & records["link"].notna()]
    conditions = {
        "dangling reference to an Encounter": records["is_dangling"],
        "linked only to a void Encounter": records["link"] == "void",
        "belongs to no stay": records["link"] == "none",
        "no onset": records["onset"].isna() & ~records["label"].isin(HISTORY_KINDS),
        "no recorded date": records["recorded"].isna(),
    }
    for finding, found in conditions.items():
        yield "Condition", finding, records.loc[found, "condition_id"].nunique()
    yield "Encounter", "dangling reference to a parent", int(stays["has_missing_parent"].sum())
    yield "Encounter", "partOf cycle", int(stays["is_cycle"].sum())
    yield "Encounter", "stay with no start", int(stays["start"].isna().sum())


def _ratios_across_draws(results: pd.DataFrame, study: Study) -> dict[str, set[str]]:
    taken = results[results["verdict"] == Verdict.TAKEN]
    draws = {
        name: taken[taken["analyte"].isin([ratio.numerator, ratio.denominator])]
        .groupby("patient_id")["taken_at"]
        .nunique()
        for name, ratio in study.definition.ratios.items()
    }
    return {name: set(count.index[count > 1]) for name, count in draws.items()}


def rule_effects(tables: Tables, study: Study) -> pd.DataFrame:
    everyone = candidates(tables["decisions"], tables["records"], tables["patients"], study)
    effects = [
        *_record_effects(tables),
        *_decision_effects(everyone),
        *_lab_effects(tables["lab_results"], study),
    ]
    return RULE_EFFECTS.frame(
        {"rule": rule, "description": text, "patients": count} for rule, text, count in effects
    )


def _record_effects(tables: Tables) -> Iterator[tuple[str, str, int]]:
    records, patients, stays = tables["records"], tables["patients"], tables["stays"]

    def count(chosen: "pd.Series[bool]") -> int:
        return records.loc[chosen & ~records["label"].isin(HISTORY_KINDS), "patient_id"].nunique()

    counts = records["ignored_because"].isna()
    yield "unconfirmed", "A refuted, suspected or otherwise unconfirmed diagnosis is ignored", count(~counts)
    yield (
        "whole_stay",
        "A ward's contact counts as the stay that it is part of",
        count(counts & records["is_in_part"]),
    )
    by_date = counts & (records["link"] == "recorded date")
    yield (
        "recorded_in_stay",
        "An unlinked diagnosis belongs to the stay in which it was recorded",
        count(by_date),
    )
    joined = stays.loc[stays["joined_ids"].map(len) > 0, "encounter_id"]
    yield (
        "transfer",
        "Inpatient stays that overlap or directly follow each other are one stay",
        count(counts & records["encounter_id"].isin(joined)),
    )
    merged = sum(sum("|" not in key for key in keys) > 1 for keys in patients["keys"])
    yield "merged", "Merged patient records are one person", merged


def _decision_effects(everyone: list[Candidate]) -> Iterator[tuple[str, str, int]]:
    def excluded(*reasons: Reason) -> int:
        return sum(each.decision["reason"] in reasons for each in everyone)

    targets = [each for each in everyone if each.decision["group"] == "target"]
    both = sum(
        any(row["label"] in each.study.labels("differential") for row in each.conditions) for each in targets
    )
    yield "target_first", "A patient with a target and a differential diagnosis counts as a target", both
    yield (
        "past",
        "Remission alone, or a relapse code, is no initial diagnosis",
        excluded(Reason.ONLY_PAST, Reason.RELAPSE_IN_STAY),
    )
    yield (
        "history",
        "A code for a history of the disease excludes",
        excluded(Reason.HISTORY_IN_STAY, Reason.EARLIER_HISTORY),
    )
    yield (
        "earlier_record",
        "An earlier record excludes, an outpatient one too",
        excluded(Reason.EARLIER_RECORD),
    )
    settled = [each for each in everyone if each.decision["diagnosis"]]
    yield (
        "gives_way",
        "A general diagnosis gives way to a specific one",
        sum(len(each.labels()) > 1 for each in settled),
    )
    yield (
        "several_diagnoses",
        "Several diagnoses in the index stay exclude",
        excluded(Reason.SEVERAL_DIAGNOSES),
    )
    onsets = [earliest_onset(each) for each in settled]
    partial = sum(each is not None and each.precision in ("month", "year") for each in onsets)
    yield "partial_onset", "An onset month stands for its 15th, and a year alone excludes", partial
    yield (
        "no_onset",
        "No documented onset: excluded, unless the study lets such patients pass",
        onsets.count(None),
    )
    births = [each.patient["birth_date"] for each in everyone if each.decision["age"] is not None]
    yield (
        "partial_birth_date",
        "A partial birth date stands for its middle",
        sum(len(each) < 10 for each in births),
    )


def _lab_effects(results: pd.DataFrame, study: Study) -> Iterator[tuple[str, str, int]]:
    taken = results[results["verdict"] == Verdict.TAKEN]
    effects = {
        "unusable_result": ("An unusable result is passed over", results[~results["is_usable"]]),
        "converted": (
            "A value is converted from another unit",
            taken[(taken["value"] - taken["original_value"]).abs() > 1e-8],
        ),
        "comparator": ("A result such as <0.4 counts as its bound", taken[taken["comparator"].notna()]),
        "bare_date": (
            "A result with a date but no time is placed by its day",
            taken[taken["taken"].str.len() == 10],
        ),
    }
    for rule, (text, rows) in effects.items():
        yield rule, text, rows["patient_id"].nunique()
    across = set[str]().union(*_ratios_across_draws(results, study).values())
    yield "two_draws", "A ratio may join results of two blood draws", len(across)
