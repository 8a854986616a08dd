"""The report of any study: the answer, the cohort, each analysis's sections, the methods and the checklists."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import Any

import pandas as pd

from pipeline.analyses import checklists, code_lists
from pipeline.analyses.base import Analysis, Digest, Results, stored_rows
from pipeline.analyses.participants import date_range, table_one
from pipeline.analyses.participants.people import patient_numbers
from pipeline.analyses.samples import Row
from pipeline.fhir.rows.malformed import named
from pipeline.metrics.shares import share
from pipeline.report.blocks import Block, Chart, Finding, Flow, Grid, Page, Section
from pipeline.report.disclosure import Disclosure, Tally
from pipeline.report.provenance import provenance
from pipeline.report.wording import as_words, refusal_in_words, sentences
from pipeline.study.base import Study
from pipeline.tables.cohort import ATTRITION, DATA_QUALITY, REASON_SEPARATOR, RULE_EFFECTS
from pipeline.tables.collection import Tables
from pipeline.tables.events import Fault
from pipeline.tables.published import CHART_REVIEW
from pipeline.tables.results import METRICS

NEEDS = ("attrition", "chart_review", "data_quality", "events", "predictions", "rule_effects")
"""The tables that digests read beside those of the analyses, as far as a run has them."""
_TABLE = {"Design": "Validation on a table of predictions and labels, taken as they are."}
_RARE = " The rarest are left out."
_MOST_REASONS = 10
_LIMITS = (
    "The study is retrospective, and its diagnoses are taken as recorded. Patients who lack values may differ from "
    "those who have them. No interval or test is adjusted for the number of comparisons."
)


def _findings(tables: Tables) -> Iterator[Row]:
    """A finding can quote the source, and is left out with its count where few patients have it."""
    by_finding: dict[tuple[str, str], list[Row]] = {}
    for row in stored_rows(DATA_QUALITY, tables):
        finding = row["finding"]
        if finding == Fault.UNKNOWN_UNIT:
            finding += f": {named(row['unit'][:30])}"
        by_finding.setdefault((row["resource"], finding), []).append(row)
    for (resource, finding), rows in by_finding.items():
        patients = max(
            (int(row["patients"]) for row in rows if row.get("patients") is not None), default=None
        )
        count = Tally(sum(row["count"] for row in rows), patients)
        yield {"resource": resource, "finding": finding, "count": count} | {
            "has_patients": patients is not None or resource == "Patient"
        }


def _refusals(tables: Tables) -> Iterator[Row]:
    if "predictions" not in tables:
        return
    refused = tables.select("predictions", ["patient_id", "refusal"]).dropna(subset="refusal")
    found: dict[str, list[pd.Series[int]]] = {}
    for reasons, patients in pd.Series(patient_numbers(refused), refused.index).groupby(refused["refusal"]):
        for reason in str(reasons).split(REASON_SEPARATOR):
            found.setdefault(reason, []).append(patients)
    for reason, patients in ((reason, pd.concat(found[reason])) for reason in sorted(found)):
        yield {"reason": reason, "count": Tally(len(patients), patients.nunique())}


def _review(tables: Tables) -> Iterator[Row]:
    for row in stored_rows(CHART_REVIEW, tables):
        yield {"is_begun": row["reviewed"] > 0, "figure": share(row["confirmed"], row["reviewed"])}


def _attrition(study: Study, tables: Tables) -> Iterator[Row]:
    """Each step of the flow chart. `shown` is what remains after it, as the shared copy counts.

    Where patients have several candidates, those of a few patients are taken to be none: at the step that leaves them
    out, and in every box before it. Else the difference of two boxes would give them back.
    """
    rows, shared = stored_rows(ATTRITION, tables), Disclosure(study.analysis.min_count)
    repeats = any(row.get("patients") not in (None, row["remaining"]) for row in rows)
    patients, shown = dict[Any, int](), [row["remaining"] for row in rows]
    if repeats:
        decisions = tables.select("decisions", ["patient_id", "excluded_at"])
        patients = decisions.groupby("excluded_at")["patient_id"].nunique().to_dict()
        parts = [
            *(Tally(row["excluded"], patients.get(row["step"])) for row in rows),
            *_members(rows[-1], tables),
        ]
        kept = [0 if shared.are_few(part.patients) else part.total for part in parts]
        shown = [sum(kept[at + 1 :]) for at in range(len(rows))]
    largest = max(rows, key=itemgetter("excluded"), default=None)
    for row, remaining in zip(rows, shown, strict=True):
        yield row | {
            "shown": remaining,
            "excluded": Tally(row["excluded"], patients.get(row["step"])),
            "encounters": Tally(row["encounters"], row.get("patients")),
            "is_largest": row is largest,
        }


def _members(last_step: Row, tables: Tables) -> list[Tally]:
    """The cohort as those with a score and those without, since the model's figures count the first alone."""
    if "predictions" not in tables or tables.row_count("predictions") != last_step["remaining"]:
        return [Tally(last_step["remaining"], last_step["patients"])]
    predictions = tables.select("predictions", ["patient_id", "refusal"])
    parts = predictions["patient_id"].groupby(predictions["refusal"].isna())
    return [Tally(len(patients), patients.nunique()) for _, patients in parts]


def digests(study: Study) -> dict[str, Digest]:
    return {
        ATTRITION.name: partial(_attrition, study),
        RULE_EFFECTS.name: partial(stored_rows, RULE_EFFECTS),
        DATA_QUALITY.name: _findings,
        CHART_REVIEW.name: _review,
        "refusals": _refusals,
    }


def page(
    results: Results,
    analyses: Sequence[Analysis],
    particulars: Mapping[str, str],
    notices: list[str],
    day: str,
) -> Page:
    study = results.study
    answer = [block for each in analyses for block in each.answer(results)]
    answer.sort(key=lambda block: isinstance(block, Chart))
    answer[1:1] = _training(results)
    first = [
        Section("The answer" + ": does the model hold here?" * (study.has_model or not study.target), answer),
        Section("The cohort", [*_cohort(results)]),
        *(section for each in analyses for section in each.sections(results)),
    ]
    methods = study.methods if results.rows(ATTRITION) else _TABLE
    methods = (
        methods
        | ({"Period": period} if (period := date_range.in_words(results)) else {})
        | {topic: text for each in analyses for topic, text in each.methods.items()}
        | {"Limits": _LIMITS}
    )
    grid = Grid("methods", "Methods", ["Item", "What was done"], list(methods.items()), labels=2, whom=None)
    last = Section(
        "Methods and provenance",
        [grid, *_data_quality(results), provenance(study, particulars)],
        is_appendix=True,
    )
    about = (
        f"Local validation of {study.model.name}".replace(" of The ", " of the ")
        if study.has_model or not study.target
        else "A cohort with no model"
    )
    subtitle = f"{about}{f' at {study.site}' if study.site else ''}, as of {day}."
    subtitle += f" The outcome is {results.outcome}." if study.target else ""
    codes = Section(
        "Code lists", [*code_lists.grids(study)] if results.rows(ATTRITION) else [], is_appendix=True
    )
    sections = _joined([*(as_words(each, study.model.classes) for each in first), last, codes])
    if results.rows(table_one.TABLE):  # a table with no labels is only monitored, which no checklist is about
        sections.append(checklists.section(sections, study.has_model or not study.target))
    return Page(study.title, subtitle, sections, dates=date_range.end_in_words(results)).with_notices(notices)


def _training(results: Results) -> Iterator[Finding]:
    groups = (row["group"] for row in results.rows(METRICS) if row["figure"].exact.n)
    if any(map(results.study.model.was_trained_at, {results.study.site, *groups})):
        text = "The model has seen some of these patients before, so it may do worse on new ones than shown here."
        yield Finding("Training patients are included.", text, "unsure")


def _joined(sections: Sequence[Section]) -> list[Section]:
    """Sections of one title become one, in the place of the first. Empty ones are left out."""
    joined: dict[str, Section] = {}
    for each in sections:
        first = joined.get(each.title)
        joined[each.title] = replace(first, blocks=[*first.blocks, *each.blocks]) if first else each
    return [each for each in joined.values() if each.blocks]


def _cohort(results: Results) -> Iterator[Block]:
    """Of a study with an outcome. The counts of classes belong with the analysis of those."""
    if not results.study.target:
        return
    unscored = list(_unscored(results))
    if results.rows(ATTRITION):
        yield from (_who_is_left(results), _flow(results))
    elif unscored:
        yield Finding("Some rows of the table got no score.", "They are left out of the model's figures.")
    yield from unscored
    for figure in (row["figure"] for row in results.rows(CHART_REVIEW) if row["is_begun"]):
        yield f"A review of {results.count(figure.n)} sampled charts confirmed the outcome in {results.part(figure)}."


def _unscored(results: Results) -> Iterator[Grid]:
    study, word = results.study, results.unit.capitalize()
    found = [row for row in results.rows("refusals") if row["count"]]
    if study.has_model and found:
        rows = [
            [refusal_in_words(study, row["reason"]), results.count(row["count"])]
            for row in sorted(found, key=lambda row: -row["count"])
        ]
        note = "One can have several reasons." + _RARE * (
            results.disclosure.rounds or len(rows) > _MOST_REASONS
        )
        whom = f"the {results.unit} of the cohort for which the model gave no score"
        yield Grid(
            "unscored", "Why there was no score", ["Reason", word], rows[:_MOST_REASONS], note, whom=whom
        )


def _remaining(results: Results, step: Row) -> str:
    return results.count(step["shown" if results.disclosure.rounds else "remaining"])


def _who_is_left(results: Results) -> Finding:
    rows, count, cohort = results.rows(ATTRITION), results.count, results.study.cohort
    largest = (row for row in rows if row["is_largest"] and row["excluded"])
    return Finding(
        f"Of {_remaining(results, rows[0])} moments, {_remaining(results, rows[-1])} are in the cohort.",
        sentences(
            f"They belong to {count(rows[-1]['patients'])} patients.",
            "A moment is a time at which the study would make a prediction.",
            *(
                f"The largest group that was left out: {count(row['excluded'])} {cohort.criteria[row['step']].failed}."
                for row in largest
            ),
        ),
    )


def _flow(results: Results) -> Flow:
    count, cohort, boxes = results.count, results.study.cohort, []
    for row in results.rows(ATTRITION):
        criterion = cohort.criteria.get(row["step"])
        left = f"{_remaining(results, row)} moments, of {count(row['patients'])} patients"
        boxes.append((left, f"Left out: {count(row['excluded'])} {criterion.failed}" if criterion else ""))
    note = "A moment leaves at the first criterion that it fails."
    if results.counts_patients:
        note += (
            f" Where a step leaves out the moments of fewer than {results.disclosure.min_count} patients, "
            "or the model cannot score them, no box counts them."
        )
    return Flow(
        "flow", "From moments of prediction to the cohort", {"All moments of prediction": boxes}, note
    )


def _data_quality(results: Results) -> Iterator[Grid]:
    found = [row for row in results.rows(DATA_QUALITY) if row["count"]]
    if results.counts_patients:  # a count whose patients are not known could be that of one
        found = [row for row in found if row["has_patients"]]
    if rows := [[row["resource"], row["finding"], results.count(row["count"])] for row in found]:
        note = (
            "The private file data_quality.parquet has them in more detail."
            + _RARE * results.disclosure.rounds
        )
        yield Grid(
            "data_quality",
            "Faults found in the data",
            ["Resource", "Finding", "Count"],
            rows,
            note,
            labels=2,
            whom="the records that were read, or what a finding names, whether or not they are in the cohort",
        )
