"""The report of any study: the answer, the cohort, each analysis's sections and the methods."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from importlib.metadata import version

from pipeline.analyses import checklists, code_lists, cohort
from pipeline.analyses.base import Analysis, Digest, Results, stored_rows
from pipeline.analyses.participants import TABLE_ONE
from pipeline.analyses.samples import Row, has_classes, has_risks, has_scores
from pipeline.fhir.rows.malformed import named
from pipeline.report.blocks import Block, Chart, Finding, Page, ReportTable, Section
from pipeline.report.disclosure import Tally
from pipeline.report.provenance import provenance
from pipeline.report.wording import as_words, listed, quoted, sentences
from pipeline.study.base import Study
from pipeline.study.in_words import with_titles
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
_IN_PROSE = {
    "Period": ("", ""),
    "Time of prediction": ("It", "The time of prediction"),
    "Diagnoses": ("At", "Patients entered at"),
    "Inputs": ("For each analyte,", "For each analyte, the input was"),
    "Outcome": ("It", "The outcome"),
    "Missing data": ("", ""),
}
"""The topics of the methods that the paragraph takes, each with its first words and those that replace them there."""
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
    methods = [*_methods(results, analyses), *_data_quality(results), provenance(study, particulars)]
    sections = _joined(
        [
            *(as_words(section, study.model.classes) for section in sections),
            Section("Methods and provenance", methods, is_appendix=True),
            Section("Code lists", [*code_lists.tables(study)] if results.is_run else [], is_appendix=True),
        ]
    )
    # A table with no labels is only monitored, which no checklist is about.
    listing = checklists.section(sections, has_scores(study)) if results.rows(TABLE_ONE) else None
    dates, facts = cohort.data_end(results), list(_facts(results))
    whole = Page(study.title, _subtitle(results, day), sections, dates=dates, facts=facts, checklists=listing)
    return whole.with_notices(notices)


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
        yield "Patients", sentences(f"{results.patients_in_words}.", cohort.period(results))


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
    site, outcome = f" at {study.site}" if study.site else "", results.outcome_note
    return sentences(f"{about}{site}, as of {day}.", outcome)


def _methods(results: Results, analyses: Sequence[Analysis]) -> Iterator[Block]:
    """The page says once what the paragraph says. The CSV file of the table has every topic."""
    methods = dict(results.study.methods if results.is_run else _TABLE)
    if period := cohort.period(results):
        methods["Period"] = period
    for analysis in analyses:
        methods |= analysis.methods
    everything = rows = [*methods.items(), ("Limits", _LIMITS)]
    if results.is_run and has_scores(results.study):
        yield sentences(*_in_prose(results.study, methods))
        rows = _abridged([row for row in rows if row[0] not in _IN_PROSE])
    header, folded = ["Item", "What was done"], results.is_run
    yield ReportTable(
        "methods", "Methods", header, rows, labels=2, denominator=None, folded=folded, file_rows=everything
    )


def _abridged(methods: list[tuple[str, str]]) -> list[tuple[str, str]]:
    """Inputs whose texts differ only in their own titles, as those of an index of diseases do, share a row."""
    alike: dict[str, list[tuple[str, str]]] = {}
    for topic, text in methods:
        general = text.replace(quoted(topic.removeprefix("Input: ")), "X")
        alike.setdefault(topic if general == text else general, []).append((topic, text))
    return [
        (f"Each input X of: {'; '.join(topic.removeprefix('Input: ') for topic, _ in rows)}", general)
        if len(rows) > 1
        else rows[0]
        for general, rows in alike.items()
    ]


def _in_prose(study: Study, methods: Mapping[str, str]) -> Iterator[str]:
    """The sentences that a manuscript's methods can start from."""
    model, site = study.model, f" at {study.site}" if study.site else ""
    source = model.citation or model.maker
    name = f"{model.name} ({source})" if source else model.name
    yield f"{name} was validated in a retrospective cohort from routine records in FHIR{site}."
    if model.version:
        yield f"Its version was {quoted(model.version)}."
    if criteria := [
        quoted(criterion.title) for criterion in study.cohort.criteria.values() if criterion.keep
    ]:
        yield f"The criteria for inclusion were {listed(criteria)}."
    if "Inputs" not in methods and 0 < len(study.model_inputs) <= _MOST_NAMED:
        yield f"The model read {listed([quoted(study.title_of(read)) for read in study.model_inputs])}."
    yield from (
        methods[topic].replace(*opening, 1) for topic, opening in _IN_PROSE.items() if topic in methods
    )
    if study.hindsight and not has_classes(study):
        names = listed([quoted(study.title_of(name)) for name in study.hindsight])
        yield f"For {names}, records counted that were made after the time of prediction."
    yield "Discrimination was measured by the AUROC."
    if has_risks(study):
        yield (
            "Calibration was measured by observed over expected cases, the calibration slope and intercept, and a "
            "smooth curve (Van Calster et al., BMC Med 2019;17:230)."
        )
    if not has_classes(study) and study.outcome.may_be_censored:
        yield "Censoring was made up for by inverse probability weights (Blanche et al., Stat Med 2013;32:5381)."
    yield f"Intervals are 95%, and allow for repeated patients. The analysis used fhir-cohort {version('fhir-cohort')}."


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
    titles = {name: study.title_of(name) for name in study.cohort.events if "_" in name}
    for row in stored_rows(DATA_QUALITY, tables):
        finding = with_titles(row["finding"], titles)
        if finding == Fault.UNKNOWN_UNIT:
            finding += f": {named(row['unit'][:30])}"
        elif row["analyte"] and finding.startswith("samples "):  # one can count under several inputs
            finding += f": {study.title_of(row['analyte'])}"
        by_finding.setdefault((row["resource"], finding), []).append(row)
    for (resource, finding), rows in by_finding.items():
        patients = max(
            (int(row["patients"]) for row in rows if row.get("patients") is not None), default=None
        )
        count, has_patients = sum(row["count"] for row in rows), patients is not None or resource == "Patient"
        yield {
            "resource": resource,
            "finding": finding,
            "count": Tally(count, patients),
            "has_patients": has_patients,
        }


def _data_quality(results: Results) -> Iterator[ReportTable]:
    faults = [row for row in results.rows(DATA_QUALITY) if row["count"]]
    if results.counts_patients:  # a count whose patients are not known could be that of one
        faults = [row for row in faults if row["has_patients"]]
    if rows := [[row["resource"], row["finding"], results.count(row["count"])] for row in faults]:
        note = "The private file data_quality.parquet has them in more detail."
        if results.disclosure.rounds:
            note += " The rarest are left out."
        title, header = "What was found in the data", ["Resource", "Finding", "Count"]
        whom = "the records that were read, or what a finding names, in the cohort or not"
        yield ReportTable("data_quality", title, header, rows, note, labels=2, denominator=whom)
