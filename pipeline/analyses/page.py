"""The report of any study: the answer, the cohort, each analysis's sections and the methods."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from importlib.metadata import version

from pipeline.analyses import checklists, code_lists, cohort, thresholds
from pipeline.analyses.base import Analysis, Digest, Results, stored_rows
from pipeline.analyses.participants import TABLE_ONE
from pipeline.analyses.samples import Row
from pipeline.fhir.rows.malformed import named
from pipeline.metrics.bootstrap import LARGE_METHOD, LARGE_PATIENTS, LARGE_ROWS
from pipeline.report.blocks import Block, Chart, Finding, Page, ReportTable, Section
from pipeline.report.disclosure import Tally
from pipeline.report.wording import as_words, listed, quoted, sentences
from pipeline.study.base import Study
from pipeline.study.in_words import samples_noun, with_titles
from pipeline.tables.cohort import DATA_QUALITY
from pipeline.tables.collection import Tables
from pipeline.tables.events import Fault
from pipeline.tables.results import METRICS

NEEDS = ("events", "samples", "decisions", "predictions", DATA_QUALITY.name, *cohort.NEEDS)
"""The tables that digests read beside those of the analyses, as far as a run has them."""
_TABLE = {"Design": "Validation on a table of predictions and labels, taken as they are."}
_UNSTATED = "not stated"
_IN_PROSE = {
    "Period": ("", ""),
    "Time of prediction": ("It", "The time of prediction"),
    "Diagnoses": ("At", "Each patient entered at"),
    "Criteria": ("", ""),
    "Inputs": ("For each analyte,", "For each analyte, the input was"),
    "Outcome": ("It", "The outcome"),
    "Missing data": ("", ""),
}
"""The topics of the methods that the paragraph takes, each with its first words and those that replace them there."""
_COMPARISONS = {"!=": "is not", "<>": "is not", "=": "is", ">=": "is at least", "<=": "is at most"}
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
    answer += _not_examined(results)
    sections = [
        Section("The answer: does the model hold here?" if study.has_model else "The answer", answer),
        cohort.section(results),
        *(section for analysis in analyses for section in analysis.sections(results)),
    ]
    methods = [*_methods(results, analyses), *_data_quality(results), _provenance(study, particulars)]
    sections = [as_words(section, study.model.classes) for section in sections]
    sections.append(Section("Methods and provenance", methods))
    sections.append(Section("Code lists", [code_lists.table(study)] if results.is_run else []))
    sections = _joined(sections)
    # A table with no labels is only monitored, which no checklist is about.
    listing = checklists.section(sections, study.has_model) if results.rows(TABLE_ONE) else None
    dates, facts = cohort.data_end(results), list(_facts(results))
    whole = Page(study.title, _subtitle(results, day), sections, dates=dates, facts=facts, checklists=listing)
    return whole.with_notices(notices)


def _facts(results: Results) -> Iterator[tuple[str, str]]:
    """What a committee needs beside the answer. What the study does not state is shown as lacking."""
    model = results.study.model
    if results.study.has_model or model.version or model.maker or model.intended_use:
        stated = f"Version: {model.version or _UNSTATED}. Maker: {model.maker or _UNSTATED}."
        yield "Model", f"{model.name}. {stated}"
        yield "Intended use", model.intended_use or f"{_UNSTATED.capitalize()}."
    if results.rows(TABLE_ONE):
        yield "Patients", sentences(f"{results.patients_in_words}.", cohort.period(results))


def _not_examined(results: Results) -> Iterator[str]:
    """A reader must not take silence for a pass."""
    study = results.study
    topics = {
        "the workload (model.thresholds)": bool(results.task.makes_calls or results.rows(thresholds.TABLE)),
        "fairness between groups (analysis.subgroups)": bool(study.analysis.groupings),
        "drift over time": study.monitoring.enabled,
    }
    if study.has_model and (lacking := [topic for topic, is_examined in topics.items() if not is_examined]):
        yield f"Not examined: {listed(lacking)}."


def _subtitle(results: Results, day: str) -> str:
    study, about = results.study, "A cohort with no model"
    if study.has_model:
        about = f"Local validation of {study.model.name}".replace(" of The ", " of the ")
    site = f" at {study.site}" if study.site else ""
    # A table with no labels is only monitored, and has no outcome.
    has_one = results.rows(METRICS) and not results.has_several
    outcome = f"The outcome is {results.task.outcomes[0].definition}." if has_one else ""
    return sentences(f"{about}{site}, as of {day}.", outcome)


def _methods(results: Results, analyses: Sequence[Analysis]) -> Iterator[Block]:
    """The page says once what the paragraph says. The CSV file of the table has every topic."""
    methods = dict(results.study.methods if results.is_run else _TABLE)
    if period := cohort.period(results):
        methods["Period"] = period
    for analysis in analyses:
        methods |= analysis.methods
    if results.risk(results.outcomes[0]).n >= LARGE_ROWS or results.patients.n >= LARGE_PATIENTS:
        methods["Large samples"] = LARGE_METHOD
    everything = rows = [*methods.items(), ("Limits", _LIMITS)]
    if results.study.has_model and results.rows(TABLE_ONE):
        yield sentences(*_in_prose(results, methods))
        rows = _abridged([row for row in rows if row[0] not in _IN_PROSE])
    table = ReportTable("methods", "Methods", ["Item", "What was done"], rows, labels=2, denominator=None)
    yield replace(table, folded=results.is_run, file_rows=everything)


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


def _in_prose(results: Results, methods: Mapping[str, str]) -> Iterator[str]:
    """The sentences that a manuscript's methods can start from."""
    study, model, site = results.study, results.study.model, results.study.site
    name = f"{model.name} ({source})" if (source := model.citation or model.maker) else model.name
    data = "in a retrospective cohort from routine records in FHIR" if results.is_run else "on a table"
    yield f"{name} was validated {data}{f' at {site}' if site else ''}."
    if model.version:
        yield f"Its version was {quoted(model.version)}."
    criteria = [quoted(criterion.title) for criterion in study.cohort.criteria.values() if criterion.keep]
    if results.is_run and criteria:
        yield f"The criteria for inclusion were {listed(criteria)}."
    if results.is_run and "Inputs" not in methods and 0 < len(study.model_inputs) <= _MOST_NAMED:
        yield f"The model read {results.titles(study.model_inputs)}."
    for topic in (topic for topic in _IN_PROSE if topic in methods):
        words = methods[topic].replace(*_IN_PROSE[topic], 1).split(" ")
        yield " ".join(_COMPARISONS.get(word, word) for word in words)
    if results.is_run and study.hindsight:
        yield f"For {results.titles(study.hindsight)}, records made after the time of prediction also counted."
    if results.has_several:
        yield "Each class was judged against the rest, among the target patients with a prediction."
    yield "Discrimination was measured by the AUROC."
    if study.gives_risk:
        yield (
            "Calibration was measured by observed over expected cases, the calibration slope and intercept, and a "
            "smooth curve (Van Calster et al., BMC Med 2019;17:230)."
        )
    if results.is_censored:
        yield (
            "Censoring was made up for by inverse probability weights (Blanche et al., Stat Med 2013;32:5381), from "
            "its Kaplan-Meier curve within bands of the score where that matters."
        )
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
        finding = re.sub("^samples", samples_noun(study.cohort), finding)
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
        denominator = "the records that were read, or what a finding names, in the cohort or not"
        yield ReportTable("data_quality", title, header, rows, note, labels=2, denominator=denominator)


def _provenance(study: Study, particulars: Mapping[str, str]) -> ReportTable:
    """No time or run id: the same inputs give the same bytes."""
    items = {"Study": study.name, "Model": study.model.name, **particulars}
    items |= {"Cohort definition, SHA-256": study.definition_hash, "Seed": str(study.analysis.seed)}
    items["Software"] = ", ".join(f"{name} {version(name)}" for name in ("fhir-cohort", "numpy", "scipy"))
    header, note = ["Item", "Value"], "The run's dates are in its manifest.json."
    return ReportTable("provenance", "Provenance", header, [*items.items()], note, labels=2, denominator=None)
