"""Sensitivity analyses: whether the result stands when other patients are counted."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from pipeline.analyses import calls
from pipeline.analyses.base import Analysis, Figures, Results
from pipeline.analyses.samples import Rows, Samples
from pipeline.analyses.verdict import ROUGH_GUIDE
from pipeline.report.blocks import Block, Finding, ReportTable, Section
from pipeline.report.wording import estimate, interval, listed
from pipeline.scoring.predict import predict
from pipeline.study.base import Study
from pipeline.tables.results import ALL, figure_table
from pipeline.tables.schema import TEXT, Column

TABLE = figure_table(
    "sensitivity_analyses",
    "Discrimination and calls when other patients are counted",
    Column("population", TEXT, "Who is counted, and so whom a PPV refers to"),
)
_WITH_DIFFERENTIALS, _WITH_MISSING, _IN_DISTRIBUTION = "with_differentials", "with_missing", "in_distribution"
_FLAGGED = "differentials_with_"
"""Followed by the name of the flag."""


def analyses(study: Study) -> Iterator[Analysis]:
    settings = study.analysis
    if study.has_model and (
        settings.with_differentials or settings.missing_analytes or settings.differentials_with
    ):
        needs = ("inputs", "decisions") if settings.missing_analytes else ()
        yield Analysis.of(TABLE, _compute, sections=_section, needs=needs)


def _compute(everyone: Samples) -> Rows:
    for population, members in _populations(everyone):
        scored = members.scored
        rows = [samples.row("auroc", samples.area(samples.score)["auroc"]) for samples in scored.by_outcome()]
        rows += calls.confident_calls(scored, np.ones(len(scored.frame), bool), everyone.study.model)
        rows += (*calls.overall_calls(scored), *calls.coverage(members))
        yield from (row | {"population": population} for row in rows)


def _populations(samples: Samples) -> Iterator[tuple[str, Samples]]:
    study, settings, targets = samples.study, samples.study.analysis, samples.targets
    if settings.missing_analytes and "inputs" in samples.tables and samples.origin.model:
        reached = samples.with_the_excluded()
        required = [name for name, analyte in study.analytes.items() if analyte.required]
        lacks_few = reached[required].isna().sum(axis="columns").le(settings.missing_analytes)
        added = reached[lacks_few & ~reached["patient_id"].isin(samples.frame["patient_id"])]
        added = added.join(predict(study, samples.origin.model, added))
        wider = replace(samples, frame=pd.concat([samples.frame, added], ignore_index=True))
        yield _WITH_MISSING, wider.where(wider.is_target)
    for _, is_unusual in targets.inputs(["is_out_of_distribution"] if study.model.training_range else []):
        yield _IN_DISTRIBUTION, targets.where(~(is_unusual.to_numpy(float, na_value=0) > 0))
    if samples.is_target.all():
        return
    if settings.with_differentials:
        yield _WITH_DIFFERENTIALS, samples
    for flag, values in samples.inputs(settings.differentials_with):
        yield _FLAGGED + flag, samples.where(samples.is_target | (values.to_numpy(float, na_value=0) > 0))


def _section(results: Results) -> Iterator[Section]:
    populations = {population: figures for (population,), figures in results.figures(TABLE).items()}
    if not (populations and results.has_figures):
        return
    blocks: list[Block] = [_conclusion(results, populations), _areas(results, populations)]
    if results.study.model.makes_confident_calls and results.differentials:
        for population, figures in populations.items():
            blocks += _calls(results, population, figures)
    yield Section("Does it depend on who is counted?", blocks)


def _conclusion(results: Results, populations: Mapping[str, Figures]) -> Finding:
    """AUROCs are compared as the internal copy prints them."""
    margin, words, compared = results.study.analysis.margin, [], []
    for population, figures in populations.items():
        changes = []
        for name in results.judged:
            main, other = results.main[name, "auroc"], figures[name, "auroc"]
            before, after = main.exact.estimate, other.exact.estimate
            if before is not None and after is not None and results.is_shareable(other):
                compared.append(name)
                if round(abs(round(after, 2) - round(before, 2)), 2) > margin:
                    moves = "falls" if after < before else "rises"
                    changes.append(f"for {name} {moves} from {estimate(main)} to {estimate(other)}")
        if changes:
            words.append(f"{_title(results, population)}, the AUROC {listed(changes)}.")
    if words:
        return Finding("Yes, the result depends on who is counted.", " ".join(words), "unsure")
    if not compared:
        return ROUGH_GUIDE
    text = f"No AUROC of {listed(list(dict.fromkeys(compared)), 'or')} moves by more than {margin:g}."
    return Finding("It ranks patients about as well whoever is counted.", text, "good")


def _areas(results: Results, populations: Mapping[str, Figures]) -> ReportTable:
    def row(title: str, figures: Figures) -> list[str]:
        areas = [figures[name, "auroc"] for name in results.outcomes]
        return [title, results.count(areas[0].n), *map(interval, areas)]

    rows = [row("The main analysis", results.main)]
    rows += (row(_title(results, population), figures) for population, figures in populations.items())
    header = ["Patients counted", "Scored", *(f"AUROC {name}" for name in results.outcomes)]
    refused = populations.get(_WITH_MISSING, Figures())[ALL, "scored"].rest
    note = f"With the patients who lack values, the model refused {results.count(refused)} in all."
    denominator = f"{results.denominator} in its first row, and more or fewer patients in each other row"
    title = "AUROC when other patients are counted"
    return ReportTable(TABLE.name, title, header, rows, note if refused else "", denominator=denominator)


def _title(results: Results, population: str) -> str:
    titles = {
        _WITH_DIFFERENTIALS: "With the differential diagnoses, as in clinical use",
        _WITH_MISSING: f"With patients who lack up to {results.study.analysis.missing_analytes} laboratory values",
        _IN_DISTRIBUTION: "Without patients outside the training data's range",
    }
    return titles.get(population) or f"With the differential diagnoses that have {_flag(results, population)}"


def _flag(results: Results, population: str) -> str:
    return results.study.analytes[population.removeprefix(_FLAGGED)].title.lower()


def _calls(results: Results, population: str, figures: Figures) -> Iterator[ReportTable]:
    if population == _WITH_DIFFERENTIALS:
        name, title = f"predictive_values_{population}", "How often a call would be right in use"
        yield calls.predictive_values(results, figures, name, title, results.all_scored)
    elif population.startswith(_FLAGGED):
        flag = _flag(results, population)
        denominator = f"the scored patients with a differential diagnosis and {flag}"
        for kind in calls.KINDS:
            table = calls.call_table(results, figures, kind, results.differentials, denominator)
            title = f"{table.title}, in patients with {flag}"
            yield replace(table, name=f"{kind}_{population}", title=title, folded=True)
