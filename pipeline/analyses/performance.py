"""The main analysis: how often each outcome happens, how well the model ranks, and whether its risks are right."""

from collections.abc import Iterator
from dataclasses import replace
from math import ceil

from pipeline.analyses import calibration, calls, cohort, episodes, verdict
from pipeline.analyses.base import Analysis, Results
from pipeline.analyses.curves import RANKING
from pipeline.analyses.samples import Rows, Samples
from pipeline.metrics.ranking import Ranking, auprc, cases_needed, delong
from pipeline.metrics.shares import share_of
from pipeline.report import phrases
from pipeline.report.blocks import Block, Chart, Finding, Forest, Point, ReportTable, Section
from pipeline.report.wording import (
    HIDDEN,
    allowing_for_chance,
    estimate,
    interval,
    listed,
    percent,
    sentences,
)
from pipeline.study.analysis import Published
from pipeline.study.base import Study
from pipeline.study.in_words import capitalised
from pipeline.tables.results import METRICS, Figure

_INCOMPLETE = "scored_with_a_missing_input"
_NOT_FIRM = "Nor are the figures that follow from it: the PPV, the alerts to find one, and the net benefit."
_AREAS = {
    "auroc": "AUROC",
    "auroc_if_right": "AUROC, if its risks were true",
    "auroc_delong": "AUROC, DeLong's interval",
    "auprc": "AUPRC",
    "auprc_normalised": "AUPRC, normalised",
}


def analyses(study: Study) -> Iterator[Analysis]:
    method = (
        f"Standard errors are from {study.analysis.resamples:,} resamples of patients: on the logit scale for the "
        "AUROC, and on the log scale for ratios and the Brier score. Shares have Wilson's interval, the AUPRC has "
        "percentiles, and the calibration slope and intercept have Wald's."
    )
    analysis = Analysis.of(METRICS, compute, answer=_answer, closing=_closing, methods={"Statistics": method})
    if study.has_model:
        methods = {**analysis.methods, "Verdict": verdict.method(study)}
        analysis = replace(analysis, sections=_section, verdicts=verdict.verdicts, methods=methods)
    yield analysis


def figures(samples: Samples) -> dict[str, Figure]:
    """Those that subgroups have too. `observed` is the Aalen-Johansen risk: competing events are controls."""
    main = {"observed": samples.share(samples.truth)}
    if samples.study.has_model:
        main |= samples.area(samples.score)
    if samples.study.gives_risk:
        main["observed_expected"] = samples.observed_expected()
        main["auroc_if_right"] = samples.area_if_right()
        main["brier"] = samples.mean((samples.truth - samples.risk) ** 2)
    return main


def compute(everyone: Samples) -> Rows:
    for group, members in everyone.groups():
        yield from (row | {"group": group} for row in _of_group(members))
    if everyone.study.has_episodes:
        yield from episodes.main_figures(everyone)
    yield from _incomplete(everyone.scored)


def _of_group(members: Samples) -> Rows:
    for samples in members.outcomes():
        main = figures(samples) | (samples.calibration_line() if samples.study.gives_risk else {})
        if samples.study.has_model and samples.study.has_one_known_outcome:
            del main["auroc_bootstrap_variance"]  # DeLong's takes its place
            main |= _unweighted(samples)
        yield from samples.rows(main)
    yield from calls.main_figures(members)


def _unweighted(samples: Samples) -> dict[str, Figure]:
    """The figures whose methods know no censoring."""
    truth, score, bootstrap = samples.truth, samples.score, samples.bootstrap
    areas = delong(truth, score, bootstrap.patient_of) | auprc(Ranking.of(truth, score), bootstrap)
    return {"prevalence": share_of(truth)} | areas | _needed(samples)


def _needed(samples: Samples) -> dict[str, Figure]:
    """The cases, and the patients in all, for an interval of ± the margin around the expected AUROC."""
    metrics, expected = ("cases_needed", "patients_needed"), samples.study.expected_auroc(samples.name)
    if (missing := samples.lacking()) or expected is None:
        return dict.fromkeys(metrics, missing or replace(samples.counts, reason="no AUROC is expected"))
    settings, prevalence = samples.study.analysis, float(samples.truth.mean())
    odds = 1 / prevalence - 1
    cases = max(cases_needed(expected, odds, settings.margin), ceil(settings.min_cases / min(odds, 1)))
    sizes = cases, round(cases / prevalence)
    return {key: replace(samples.counts, estimate=size) for key, size in zip(metrics, sizes, strict=True)}


def _incomplete(samples: Samples) -> Rows:
    """The samples that got a score although an input behind one of the model's formulas was missing."""
    ratios = samples.study.definition.ratios.values()  # one of these never passes over a missing part
    parts = {name for ratio in ratios for name in (ratio.numerator, ratio.denominator)}
    behind = [name for name in samples.study.behind_formulas if name not in parts]
    lacks = samples.frame.filter(behind).isna().any(axis="columns").to_numpy()
    if lacks.any():
        yield samples.row(_INCOMPLETE, samples.bootstrap.of_patients(share_of(lacks), lacks, ~lacks))


def _answer(results: Results) -> Iterator[Block]:
    study = results.study
    if study.has_model and not results.has_figures:
        few = "Too few patients are left to share any figure"
        few = few if results.disclosure.rounds else "No patient is left"
        yield Finding("Nothing can be judged.", f"{few}: see the cohort, below.", "unsure")
    elif study.has_model:
        yield from verdict.answer(results)
        yield from calls.answer(results)
        if study.gives_risk and results.judged:
            yield calibration.finding(results)
    if not study.has_episodes:  # else the answer on alerts counts the cases and the unscored
        yield from _how_common(results) if results.has_figures or not study.has_model else ()
        if refused := cohort.refused(results):
            yield Finding(refused, "They are left out of these figures.")
    yield from _caveats(results)


def _closing(results: Results) -> Iterator[Block]:
    if results.has_several and results.study.has_model:
        yield verdict.table(results)
    else:
        yield from (block for block in _answer(results) if not isinstance(block, Chart))


def _how_common(results: Results) -> Iterator[Finding]:
    """The shares of several classes are a matter of who was included, so they are no part of the answer."""
    for outcome in () if results.has_several else results.task.outcomes:
        observed, risk = results.risk(outcome.name), f"The risk of {outcome.definition}"
        if not results.risk_is_firm(outcome.name):
            yield Finding(f"{risk} is not firm.", _NOT_FIRM, "unsure")
            continue
        if observed.estimate is None and observed.at_most is None and observed.at_least is None:
            headline = f"{risk} cannot be given: {observed.reason}."
        else:
            headline = f"{risk} was {estimate(observed, percent)}."
        words = []
        if (seen := results.part(observed)) != HIDDEN:
            place = "in" if results.unit == "patients" else "after"
            words.append(f"It was seen {place} {seen} of {results.count(observed.n)} {results.unit}.")
        if results.is_censored:
            words.append("The risk makes up for those whose follow-up ended early.")
        yield Finding(headline, sentences(*words, allowing_for_chance(observed, percent)))


def _caveats(results: Results) -> Iterator[Block]:
    study = results.study
    if incomplete := results.main.get((results.outcomes[0], _INCOMPLETE)):
        many = results.part(incomplete) if incomplete.count else "some"
        names = results.titles(study.behind_formulas, "or")
        yield Finding(
            f"{capitalised(many)} {results.unit} were scored although a value was missing.",
            "A formula input gave a result all the same, as least, greatest, coalesce and ELSE do. If that is not "
            f"meant, add a criterion on {names}, or move the formula into model.score.",
            "unsure",
        )
    if names := results.titles(study.hindsight):
        yield f"In live use it may do worse, since some records behind {names} are not yet known when it predicts."


def _section(results: Results) -> Iterator[Section]:
    study = results.study
    if not results.has_figures:
        return
    published = study.analysis.published_beside(study.model)
    if published or not study.has_episodes:  # else the sections on alerts say it all
        charts = [_beside_published(results, published)] if published else []
        yield Section(RANKING, [_conclusion(results), *charts, _areas(results)])
    yield from calls.sections(results)


def _conclusion(results: Results) -> Finding:
    areas = {name: results.main[name, "auroc"].estimate for name in results.judged}
    known = [
        percent(area) + results.naming(" for ", [name]) for name, area in areas.items() if area is not None
    ]
    if not known:
        return verdict.ROUGH_GUIDE
    few = [name for name in results.outcomes if name not in areas]
    text = "That is its AUROC." + (f" There are too few patients to judge {listed(few)}." if few else "")
    return Finding(f"The pairs of {results.unit} that it gets right: {listed(known)}.", text)


def _beside_published(results: Results, published: Published) -> Forest:
    is_stand_in, points = results.study.model.stand_in, []
    here = "The stand-in, here" if is_stand_in else "Here"
    for name in results.outcomes:
        points.append(Point(results.study.title_of(name)))
        points.append(phrases.auroc_point(here, results.main[name, "auroc"], strong=True))
        theirs = (cohort for cohort in published.cohorts.values() if name in cohort.auroc)
        points += (phrases.auroc_point(cohort.title, Figure(*cohort.auroc[name])) for cohort in theirs)
    aside = f"The grey rows are those of {published.model}, a different model, and only an illustration."
    title = f"AUROC beside the published results of {published.model}"
    note = sentences(aside if is_stand_in else "", published.credit)
    return phrases.auroc_chart("auroc_published", title, points, note)


def _areas(results: Results) -> ReportTable:
    metrics = [metric for metric in _AREAS if (results.outcomes[0], metric) in results.main]
    rows = []
    for name in results.outcomes:
        areas = (interval(results.main[name, metric]) for metric in metrics)
        rows.append([results.study.title_of(name), results.cell(results.risk(name)), *areas])
    # The risk makes up for censoring, so it can be more than the count's share.
    cases = f"{results.unit.capitalize()} with it" + (" (observed risk)" if results.is_censored else "")
    header = [results.task.noun.capitalize(), cases, *(_AREAS[key] for key in metrics)]
    note = f"By chance alone, AUPRC equals the {results.task.noun}'s share of patients, and normalised AUPRC is 0."
    title, note = "How well it ranks patients, with 95% intervals", note if "auprc" in metrics else ""
    return ReportTable("discrimination", title, header, rows, note, denominator=results.denominator)
