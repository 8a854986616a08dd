"""The report of any study: the answer, the cohort, each analysis's sections and the methods."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from importlib.metadata import version

from pipeline.analyses import checklists, code_lists, cohort, date_range
from pipeline.analyses.base import Analysis, Digest, Results, stored_rows
from pipeline.analyses.participants import TABLE_ONE
from pipeline.analyses.samples import Row, has_classes, has_scores
from pipeline.fhir.rows.malformed import named
from pipeline.report.blocks import Block, Chart, Finding, Page, ReportTable, Section
from pipeline.report.disclosure import Tally
from pipeline.report.provenance import provenance
from pipeline.report.wording import as_words, listed, quoted, sentences
from pipeline.study.base import Study
from pipeline.tables.cohort import DATA_QUALITY
from pipeline.tables.collection import Tables
from pipeline.tables.events import Fault
from pipeline.tables.results import METRICS

NEEDS = (
    "attrition",
    "chart_review",
    "data_quality",
    "events",
    "predictions",
    "rule_effects",
    "samples",
    "decisions",
)
"""The tables that digests read beside those of the analyses, as far as a run has them."""
_TABLE = {"Design": "Validation on a table of predictions and labels, taken as they are."}
_UNSTATED = "not stated"
_CALIBRATION = ", and calibration by observed over expected and the calibration slope and intercept"
_MOST_NAMED = 12
_LIMITS = (
    "The study is retrospective, and its diagnoses are taken as recorded. Patients who lack values may differ from "
    "those who have them. No interval or test is adjusted for the number of comparisons."
)


def digests(study: Study) -> dict[str, Digest]:
    """Of the tables that no analysis writes."""
    return cohort.digests(study) | {DATA_QUALITY.name: partial(_findings, study)}


def page(
    results: Results,
    analyses: Sequence[Analysis],
    particulars: Mapping[str, str],
    notices: list[str],
    day: str,
) -> Page:
    study = results.study
    answer = [block for analysis in analyses for block in analysis.answer(results)]
    answer.sort(key=lambda block: isinstance(block, Chart))
    answer[1:1] = _training(results)
    answer += _not_examined(study)
    sections = [
        Section("The answer: does the model hold here?" if has_scores(study) else "The answer", answer),
        cohort.section(results),
        *(section for analysis in analyses for section in analysis.sections(results)),
    ]
    methods: list[Block] = [*_in_prose(results), _methods(results, analyses), *_data_quality(results)]
    methods.append(provenance(study, particulars))
    sections = _joined(
        [
            *(as_words(section, study.model.classes) for section in sections),
            Section("Methods and provenance", methods, is_appendix=True),
            Section("Code lists", [*code_lists.grids(study)] if results.is_run else [], is_appendix=True),
        ]
    )
    # A table with no labels is only monitored, which no checklist is about.
    listing = checklists.section(sections, has_scores(study)) if results.rows(TABLE_ONE) else None
    return Page(
        study.title,
        _subtitle(results, day),
        sections,
        dates=date_range.end_in_words(results),
        facts=list(_facts(results)),
        checklists=listing,
    ).with_notices(notices)


def _facts(results: Results) -> Iterator[tuple[str, str]]:
    """What a committee needs beside the answer. What the study does not state is shown as lacking."""
    model = results.study.model
    if has_scores(results.study) or model.version or model.maker or model.intended_use:
        yield (
            "Model",
            f"{model.name}. Version: {model.version or _UNSTATED}. Maker: {model.maker or _UNSTATED}.",
        )
        yield "Intended use", model.intended_use or f"{_UNSTATED.capitalize()}."
    if results.rows(TABLE_ONE):
        yield "Patients", sentences(f"{results.patients_in_words}.", date_range.in_words(results) or "")


def _not_examined(study: Study) -> Iterator[str]:
    """A reader must not take silence for a pass."""
    has_threshold = has_classes(study) or study.has_episodes or study.alert_threshold is not None
    topics = {
        "the workload (model.thresholds)": has_threshold,
        "fairness between groups (analysis.subgroups)": bool(study.analysis.groupings),
        "drift over time": study.monitoring.enabled,
    }
    if has_scores(study) and (lacking := [topic for topic, is_examined in topics.items() if not is_examined]):
        yield f"Not examined: {listed(lacking)}."


def _subtitle(results: Results, day: str) -> str:
    study, about = results.study, "A cohort with no model"
    if has_scores(study):
        about = f"Local validation of {study.model.name}".replace(" of The ", " of the ")
    return sentences(
        f"{about}{f' at {study.site}' if study.site else ''}, as of {day}.", results.outcome_note
    )


def _methods(results: Results, analyses: Sequence[Analysis]) -> ReportTable:
    methods = dict(results.study.methods if results.is_run else _TABLE)
    if period := date_range.in_words(results):
        methods["Period"] = period
    for analysis in analyses:
        methods |= analysis.methods
    rows = [*methods.items(), ("Limits", _LIMITS)]
    return ReportTable(
        "methods",
        "Methods",
        ["Item", "What was done"],
        rows,
        labels=2,
        denominator=None,
        folded=results.is_run,
    )


def _in_prose(results: Results) -> Iterator[str]:
    """The paragraph that a manuscript's methods can start from."""
    study = results.study
    if not results.is_run or has_classes(study) or not has_scores(study):
        return
    model, methods = study.model, study.methods
    time = methods.get("Time of prediction")
    details = ", ".join(filter(None, [model.version and f"version {model.version}", model.maker]))
    criteria = [quoted(criterion.title) for criterion in study.cohort.criteria.values() if criterion.keep]
    inputs = [quoted(study.title_of(name)) for name in study.model_inputs]
    yield sentences(
        f"{model.name}{details and f' ({details})'} was validated in a retrospective cohort from routine "
        f"records in FHIR{f' at {study.site}' if study.site else ''}.",
        date_range.in_words(results) or "",
        f"The time of prediction{time.removeprefix('It')}" if time else methods["Design"],
        f"The criteria for inclusion were {listed(criteria)}." if criteria else "",
        f"The model read {listed(inputs)}." if 0 < len(inputs) <= _MOST_NAMED else "",
        f"The outcome{methods['Outcome'].removeprefix('It')}",
        methods.get("Missing data", ""),
        f"Discrimination was measured by the AUROC{_CALIBRATION if study.gives_risk else ''}.",
        "Censoring was made up for by inverse probability weights." if study.outcome.may_be_censored else "",
        f"Intervals are 95%, and allow for repeated patients. The analysis used fhir-cohort {version('fhir-cohort')}.",
    )


def _training(results: Results) -> Iterator[Finding]:
    groups = (row["group"] for row in results.rows(METRICS) if row["figure"].exact.n)
    if any(map(results.study.model.was_trained_at, {results.study.site, *groups})):
        text = "The model has seen some of these patients before, so it may do worse on new ones than shown here."
        yield Finding("Training patients are included.", text, "unsure")


def _joined(sections: Sequence[Section]) -> list[Section]:
    """Sections of one title become one, in the place of the first. Empty ones are left out."""
    joined: dict[str, Section] = {}
    for section in sections:
        first = joined.get(section.title)
        joined[section.title] = replace(first, blocks=[*first.blocks, *section.blocks]) if first else section
    return [section for section in joined.values() if section.blocks]


def _findings(study: Study, tables: Tables) -> Iterator[Row]:
    """A finding can quote the source, and is left out with its count where few patients have it."""
    by_finding: dict[tuple[str, str], list[Row]] = {}
    for row in stored_rows(DATA_QUALITY, tables):
        finding = row["finding"]
        if finding == Fault.UNKNOWN_UNIT:
            finding += f": {named(row['unit'][:30])}"
        elif row["analyte"] and finding.startswith("samples "):  # one can count under several inputs
            finding += f": {study.title_of(row['analyte'])}"
        by_finding.setdefault((row["resource"], finding), []).append(row)
    for (resource, finding), rows in by_finding.items():
        patients = max(
            (int(row["patients"]) for row in rows if row.get("patients") is not None), default=None
        )
        count = Tally(sum(row["count"] for row in rows), patients)
        yield {"resource": resource, "finding": finding, "count": count} | {
            "has_patients": patients is not None or resource == "Patient"
        }


def _data_quality(results: Results) -> Iterator[ReportTable]:
    faults = [row for row in results.rows(DATA_QUALITY) if row["count"]]
    if results.counts_patients:  # a count whose patients are not known could be that of one
        faults = [row for row in faults if row["has_patients"]]
    if rows := [[row["resource"], row["finding"], results.count(row["count"])] for row in faults]:
        note = "The private file data_quality.parquet has them in more detail."
        if results.disclosure.rounds:
            note += " The rarest are left out."
        yield ReportTable(
            "data_quality",
            "Faults found in the data",
            ["Resource", "Finding", "Count"],
            rows,
            note,
            labels=2,
            denominator="the records that were read, or what a finding names, whether or not they are in the cohort",
        )
