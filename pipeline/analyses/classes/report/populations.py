"""Whether the result stands with other patients: the sensitivity analyses."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from pipeline.analyses.classes import tables
from pipeline.analyses.classes.report.calls import call_table, predictive_values
from pipeline.analyses.classes.report.results import ClassResults, View
from pipeline.report.blocks import Block, Finding, Grid, Section
from pipeline.report.wording import estimate, interval, listed
from pipeline.tables.results import ALL


def section(results: ClassResults) -> Section:
    return Section("Does it depend on who is counted?", [*_sensitivity(results)])


def _sensitivity(results: ClassResults) -> Iterator[Block]:
    views = {population: view for (population,), view in results.views(tables.SENSITIVITY_ANALYSES).items()}
    if not views:
        return
    yield _finding(results, views)
    rows = [_areas(results, results.main, "The main analysis")]
    rows += (_areas(results, view, _title(results, population)) for population, view in views.items())
    header = ["Patients counted", "Scored", *(f"AUROC {name}" for name in results.classes)]
    refused = views[tables.WITH_MISSING][ALL, "scored"].rest if tables.WITH_MISSING in views else 0
    note = f"With the patients who lack values, the model refused {results.count(refused)} in all." * bool(
        refused
    )
    whom = f"{results.whom} in its first row, and adds or removes patients in each other row"
    yield Grid("sensitivity_analyses", "AUROC when other patients are counted", header, rows, note, whom=whom)
    for population, view in views.items():
        if results.study.model.makes_confident_calls and results.differentials:
            yield from _calls(results, population, view)


def _finding(results: ClassResults, views: Mapping[str, View]) -> Finding:
    """AUROCs are compared as the internal copy prints them."""
    margin, words, compared = results.settings.margin, [], []
    for population, view in views.items():
        changes = []
        for name in results.judged:
            main, other = results.main[name, "auroc"], view[name, "auroc"]
            before, after = main.exact.estimate, other.exact.estimate
            if before is not None and after is not None and results.base.is_shareable(other):
                compared.append(name)
                if round(abs(round(after, 2) - round(before, 2)), 2) > margin:
                    moves = "falls" if after < before else "rises"
                    changes.append(f"for {name} {moves} from {estimate(main)} to {estimate(other)}")
        words += [f"{_title(results, population)}, the AUROC {listed(changes)}."] * bool(changes)
    if words:
        return Finding("Yes, the result depends on who is counted.", " ".join(words), "unsure")
    if not compared:
        return Finding(
            "There are too few patients to tell.", "The figures below are only a rough guide.", "unsure"
        )
    text = f"No AUROC of {listed(list(dict.fromkeys(compared)), 'or')} moves by more than {margin:g}."
    return Finding("It ranks patients about as well whoever is counted.", text, "good")


def _areas(results: ClassResults, view: View, title: str) -> list[str]:
    areas = [view[name, "auroc"] for name in results.classes]
    return [title, results.count(areas[0].n), *map(interval, areas)]


def _title(results: ClassResults, population: str) -> str:
    titles = {
        tables.WITH_DIFFERENTIALS: "With the differential diagnoses, as in clinical use",
        tables.WITH_MISSING: f"With patients who lack up to {results.settings.missing_analytes} laboratory values",
        tables.IN_DISTRIBUTION: "Without patients outside the training data's range",
    }
    return titles.get(population) or f"With the differential diagnoses that have {_flag(results, population)}"


def _flag(results: ClassResults, population: str) -> str:
    return results.study.analytes[population.removeprefix(tables.FLAGGED_DIFFERENTIALS)].title.lower()


def _calls(results: ClassResults, population: str, view: View) -> Iterator[Grid]:
    if population == tables.WITH_DIFFERENTIALS:
        yield predictive_values(
            results,
            view,
            f"predictive_values_{population}",
            "How often a call would be right in use",
            results.everyone,
        )
    elif population.startswith(tables.FLAGGED_DIFFERENTIALS):
        flag = _flag(results, population)
        aside = f", in patients with {flag}"
        whom = f"the scored patients with a differential diagnosis and {flag}"
        yield from (
            replace(
                call_table(results, view, kind, results.differentials, whom, f"_{population}", aside),
                folded=True,
            )
            for kind in tables.KINDS
        )
