"""The report of any study: the answer, the cohort, each analysis's sections, the methods and the checklists."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from pipeline.analyses import checklists, code_lists
from pipeline.analyses.base import Analysis, Digest, Results, stored_rows
from pipeline.analyses.participants import date_range, table_one
from pipeline.analyses.samples import Row
from pipeline.metrics.shares import share
from pipeline.report.blocks import Block, Chart, Flow, Grid, Page, Section
from pipeline.report.provenance import provenance
from pipeline.scoring.predict import refusal_counts
from pipeline.tables.cohort import ATTRITION, DATA_QUALITY, RULE_EFFECTS
from pipeline.tables.computed import Frames, selected
from pipeline.tables.review import CHART_REVIEW

NEEDS = ("attrition", "chart_review", "cohort", "data_quality", "lab_results", "predictions", "rule_effects")
"""The tables that digests read beside those of the analyses, as far as a run has them."""
_TABLE = {"Design": "Validation on a table of predictions and labels, taken as they are."}
_RARE = " The rarest are left out."
_LIMITS = (
    "The study is retrospective, and its diagnoses are taken as recorded. Patients who lack values may differ from "
    "those who have them. No interval or test is adjusted for the number of comparisons."
)


def _findings(tables: Frames) -> Iterator[Row]:
    counts = Counter[tuple[str, str]]()
    for row in stored_rows(DATA_QUALITY, tables):
        counts[row["resource"], row["finding"]] += row["count"]
    return (
        {"resource": resource, "finding": finding, "count": n} for (resource, finding), n in counts.items()
    )


def _refusals(tables: Frames) -> Iterator[Row]:
    found = refusal_counts(selected(tables, "predictions", ["refusal"])) if "predictions" in tables else {}
    return ({"reason": reason, "count": int(count)} for reason, count in sorted(found.items()))


def _review(tables: Frames) -> Iterator[Row]:
    for row in stored_rows(CHART_REVIEW, tables):
        yield {"is_begun": row["reviewed"] > 0, "figure": share(row["confirmed"], row["reviewed"])}


DIGESTS: dict[str, Digest] = {
    ATTRITION.name: partial(stored_rows, ATTRITION),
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
    grid = Grid("methods", "Methods", ["Item", "What was done"], list(methods.items()), labels=2)
    last = Section("Methods and provenance", [grid, *_data_quality(results), provenance(study, particulars)])
    about = (
        f"Local validation of {study.model.name}"
        if study.has_model or not study.target
        else "A cohort with no model"
    )
    subtitle = f"{about}{f' at {study.site}' if study.site else ''}, as of {day}."
    codes = Section("Code lists", [*code_lists.grids(study)] if results.rows(ATTRITION) else [])
    sections = _joined([*first, last, codes])
    if results.rows(table_one.TABLE):  # a table with no labels is only monitored, which no checklist is about
        sections.append(checklists.section(sections, study.has_model or not study.target))
    return Page(study.title, subtitle, sections).with_notices(notices)


def _joined(sections: Sequence[Section]) -> list[Section]:
    """Sections of one title become one, in the place of the first. Empty ones are left out."""
    blocks: dict[str, list[Block]] = {}
    for each in sections:
        blocks.setdefault(each.title, []).extend(each.blocks)
    return [Section(title, own) for title, own in blocks.items() if own]


def _cohort(results: Results) -> Iterator[Block]:
    """Of a study with an outcome. The counts of classes belong with the analysis of those."""
    study, count = results.study, results.count
    if not study.target:
        return
    if results.rows(ATTRITION):
        yield _flow(results)
    if study.has_model and (refusals := [row for row in results.rows("refusals") if row["count"]]):
        word = study.cohort.sample_word.capitalize()
        rows = [
            [row["reason"], count(row["count"])] for row in sorted(refusals, key=lambda row: -row["count"])
        ]
        note = "One can have several reasons." + _RARE * results.disclosure.rounds
        yield Grid("unscored", f"{word} that got no score", ["Reason", word], rows[:10], note)
    for figure in (row["figure"] for row in results.rows(CHART_REVIEW) if row["is_begun"]):
        yield f"A review of {count(figure.n)} sampled charts confirmed the outcome in {count(figure.count)}."


def _flow(results: Results) -> Flow:
    count, cohort, boxes = results.count, results.study.cohort, []
    whom = "inpatient stays" if cohort.candidate == "stay" else "moments of prediction"
    for row in results.rows(ATTRITION):
        failed = (
            row["step"] in cohort.criteria
            and f"{count(row['excluded'])} {cohort.criteria[row['step']].failed}"
        )
        boxes.append(
            (
                f"{count(row['remaining'])} {cohort.candidate}s, of {count(row['patients'])} patients",
                failed or "",
            )
        )
    note = f"A {cohort.candidate} leaves at the first criterion that it fails."
    return Flow("flow", f"From {whom} to the cohort", {whom.capitalize(): boxes}, note)


def _data_quality(results: Results) -> Iterator[Grid]:
    found = [row for row in results.rows(DATA_QUALITY) if row["count"]]
    if rows := [[row["resource"], row["finding"], results.count(row["count"])] for row in found]:
        note = (
            "The private file data_quality.parquet has them in more detail."
            + _RARE * results.disclosure.rounds
        )
        yield Grid(
            "data_quality", "Faults found in the data", ["Resource", "Finding", "Count"], rows, note, labels=2
        )
