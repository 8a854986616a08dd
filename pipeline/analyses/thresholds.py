"""What each of the model's thresholds would catch, how much work it would make, and whether it clears the study's bars.

Where a stay is scored again and again, the catch is counted in stays, and the work in alerts. Other models are
judged alike: each at its own thresholds, and all at the main model's alert rate.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pipeline.analyses import cohort, comparators, episodes
from pipeline.analyses.base import Analysis, Figures, Results
from pipeline.analyses.comparators import MAIN
from pipeline.analyses.samples import Row, Rows, Samples, is_dated
from pipeline.analyses.verdict import ROUGH_GUIDE
from pipeline.errors import CohortError
from pipeline.metrics.arrays import Flags, Numbers
from pipeline.metrics.bootstrap import Bootstrap
from pipeline.metrics.episodes import PER_EPISODE, PER_STEP, Count, Course, Judged
from pipeline.metrics.ranking import threshold_for_rate
from pipeline.metrics.shares import share
from pipeline.report.blocks import Block, Finding, ReportTable, Section, Tone
from pipeline.report.wording import (
    HIDDEN,
    NONE,
    duration,
    estimate,
    interval,
    listed,
    percent,
    rough,
    sentences,
)
from pipeline.study.base import Study
from pipeline.tables.computed import AssetResult
from pipeline.tables.results import ALL, METRICS, Figure, figure_table, has_wrong_slope
from pipeline.tables.schema import NUMBER, Column, Table

_THRESHOLD = Column("threshold", NUMBER, "A score of this or more is positive")
TABLE = figure_table("thresholds", "The model as a test, at each of its thresholds", _THRESHOLD)
OTHERS = figure_table("other_thresholds", "The same at others, if the model has only one", _THRESHOLD)
COMPARED = figure_table(
    "compared_thresholds",
    "Each model as a test, on the samples that all of them scored, and the patients whom each could score",
    comparators.MODEL,
    _THRESHOLD,
    Column("matches", NUMBER, "The main model's threshold whose alert rate it is nearest; null for its own"),
)
_USUAL_RATE = 0.1
"""At which models are compared where the main one has no threshold."""
_OTHER_RATES = (0.05, 0.1, 0.25, 0.5)
"""The shares of the samples that the other thresholds are chosen to flag."""
_MOST_IN_ANSWER = 3
_HEADINGS = {
    "sensitivity": "Flagged, of those with the outcome (sensitivity)",
    "specificity": "Not flagged, of those without (specificity)",
    "ppv": "With the outcome, of those flagged (PPV)",
    "npv": "Without it, of those not flagged (NPV)",
}
_BRIEFLY = {
    "alert_rate": "Alert rate",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "ppv": "PPV",
}
_BARS = {
    "min_sensitivity": ("sensitivity", "sensitivity", "at least"),
    "min_ppv": ("ppv", "PPV", "at least"),
    "max_alert_rate": ("alert_rate", "alert rate", "at most"),
}
"""By setting: the metric, its name for a reader, and the side of the bar on which it should lie."""
_STATES: dict[str, tuple[str, str, Tone]] = {
    "missed": ("it misses a bar that the study sets", "missed", "bad"),
    "open": ("it is not settled whether it meets the study's bars", "not settled", "unsure"),
    "met": ("it meets every bar that the study sets", "met", "good"),
}
"""The words for all bars and for one. The first state that any bar has is that of all."""


class _Catch(NamedTuple):
    """How the cases that a threshold catches are counted."""

    metric: str
    cases: str
    heading: str


def _catch(study: Study) -> _Catch:
    if study.has_episodes:
        return _Catch("episode_sensitivity", "stays with the outcome", "Cases caught, per stay")
    return _Catch("sensitivity", "outcomes", "Outcomes caught")


def analyses(study: Study) -> Iterator[Analysis]:
    # Not at loading, since `evaluate --threshold` can still give the study a threshold.
    if study.analysis.bars and study.alert_threshold is None:
        raise CohortError(
            f"analysis.{min(study.analysis.bars)} is a bar at a threshold, and the study states none. Set "
            "model.thresholds (alerting.threshold in an early warning study), or remove the bar."
        )
    if study.has_model and (study.alert_threshold is not None or study.has_episodes):
        report = {"sections": _section, "answer": _answer, "closing": _answer, "verdicts": _verdicts}
        needs = (METRICS.name,) if study.has_episodes else ()
        yield Analysis.writing([TABLE, OTHERS], _compute, needs=needs, **report)
    if study.model.compare and not study.task.makes_calls:
        read = comparators.SCORES, METRICS.name
        yield Analysis.of(COMPARED, _compare, sections=_side_by_side, needs=read)


# The figures.


def _compute(everyone: Samples) -> AssetResult:
    samples, stated, stays = everyone.scored, _of_main_model(everyone), _by_stay(everyone, everyone.score)
    others = _other_thresholds(samples) if len(stated) == 1 else []
    common = {"days": _days(samples), "cases_unscored": _cases_unscored(everyone, stays)}
    tests = dict(_as_tests(samples, samples.score, [*stated, *others], stays))
    tables = {}
    for table, thresholds in ((TABLE, stated), (OTHERS, sorted({*others} - {*stated}))):
        rows = list[Row]()
        for threshold in thresholds:
            figures = tests[threshold] | common | {"lead_time_hours": _lead_time(samples, stays, threshold)}
            rows += samples.rows(figures, threshold=threshold)
        tables[table.name] = table.frame(rows)
    return AssetResult(tables)


def _compare(everyone: Samples) -> Rows:
    patients, models = everyone.bootstrap, comparators.entrants(everyone.study)
    named = (key for key, model in comparators.others(everyone.study).items() if model.spec)
    scores = {MAIN: everyone.score} | {key: comparators.stored(everyone, key) for key in named}
    for key, score in scores.items():
        scored = share(patients.patients_in(~np.isnan(score)), patients.patients)
        yield scored.row(ALL, "patients_scored", model=key)
    scores = {key: score for key, score in scores.items() if not np.isnan(score).all()}
    is_common = ~np.isnan([everyone.score, *scores.values()]).any(axis=0)
    if len(scores) < 2 or not is_common.any():
        return
    common = everyone.where(is_common)
    anchors = _of_main_model(everyone) or [threshold_for_rate(common.score, _USUAL_RATE)]
    rates = {anchor: float(np.mean(common.score >= anchor)) for anchor in anchors}
    for key, score in scores.items():
        wanted: list[tuple[float, float | None]] = [(anchor, None) for anchor in anchors]
        if key != MAIN:
            wanted = [(threshold, None) for threshold in models[key].thresholds]
            wanted += ((threshold_for_rate(score[is_common], rates[anchor]), anchor) for anchor in anchors)
        stays = _by_stay(everyone, np.where(is_common, score, np.nan))
        tests = dict(_as_tests(common, score[is_common], [at for at, _ in wanted], stays))
        for threshold, matches in dict.fromkeys(wanted):
            yield from common.rows(tests[threshold], model=key, threshold=threshold, matches=matches)


def _of_main_model(everyone: Samples) -> list[float]:
    """Its thresholds, beginning with the one from which it alerts. That may have been chosen for `metrics`."""
    thresholds = (episodes.alert_threshold(everyone, "threshold_rounded"), *everyone.study.model.thresholds)
    return [threshold for threshold in dict.fromkeys(thresholds) if threshold is not None]


def _other_thresholds(samples: Samples) -> list[float]:
    """Each is close to some patient's score, so it needs many patients on both sides."""
    settings, score = samples.study.analysis, samples.score
    least, patients_in = max(settings.min_cases, settings.min_count), samples.bootstrap.patients_in
    thresholds = (threshold_for_rate(score, rate, slack=rate / 10) for rate in _OTHER_RATES if len(score))
    return [at for at in thresholds if min(patients_in(score >= at), patients_in(score < at)) >= least]


def _by_stay(everyone: Samples, score: Numbers) -> Judged | None:
    """Of a score that is NaN where there is none. None unless stays are scored again and again."""
    study = everyone.study
    return Judged(Course.of(everyone.frame), score, study.analysis) if study.has_episodes else None


def _as_tests(
    samples: Samples, score: Numbers, thresholds: Sequence[float], stays: Judged | None
) -> Iterator[tuple[float, dict[str, Figure]]]:
    """Two thresholds' figures differ by the samples between them, so a figure rests on no more patients than those."""
    case, control, thresholds = samples.truth, samples.is_control, list(dict.fromkeys(thresholds))
    sides = {"sensitivity": [case], "specificity": [control]}
    for at, threshold in enumerate(thresholds):
        between = _between(score, threshold, thresholds[:at])
        figures = samples.as_test(score >= threshold) | {"alert_rate": samples.counted(score >= threshold)}
        for metric, figure in figures.items():
            groups = (rows & side for rows in between for side in sides.get(metric, [case, control]))
            figures[metric] = _resting_on(figure, samples.bootstrap, groups)
        if stays:
            count = stays.counts[PER_EPISODE]
            groups = (rows & count.truth for rows in _between(count.score, threshold, thresholds[:at]))
            caught = count.share(count.score >= threshold, count.truth)
            figures["episode_sensitivity"] = _resting_on(caught, count.bootstrap, groups)
        yield threshold, figures


def _between(score: Numbers, threshold: float, others: Sequence[float]) -> list[Flags]:
    return [(score >= threshold) != (score >= other) for other in others]


def _resting_on(figure: Figure, bootstrap: Bootstrap, groups: Iterable[Flags]) -> Figure:
    if figure.patients is None:  # each patient counts once, so rounding hides a few
        return figure
    return replace(figure, fewest_patients=min([figure.fewest, *map(bootstrap.patients_in, groups)]))


def _days(samples: Samples) -> Figure:
    """From the first sample to the last, both included."""
    if not (len(samples.frame) and is_dated(samples.frame) and samples.frame["at"].notna().all()):
        return Figure(reason="not every sample has a date")
    times, zone = samples.frame["at"], samples.study.mapping.time_zone
    first, last = (end.tz_convert(zone).date() for end in (times.min(), times.max()))
    return Figure((last - first).days + 1, n=samples.bootstrap.patients)


def _cases_unscored(everyone: Samples, stays: Judged | None) -> Figure:
    """The outcomes that no threshold could catch, of all outcomes."""
    is_case, is_scored, patients = everyone.truth, everyone.is_scored, everyone.bootstrap
    if stays:
        course = stays.course
        is_case, is_scored = (course.highest(flags.astype(float)) > 0 for flags in (is_case, is_scored))
        patients = Bootstrap(len(is_case), patients.resamples, patients.seed, course.patient)
    missed = is_case & ~is_scored
    return patients.of_patients(Figure(n=int(is_case.sum()), count=int(missed.sum())), missed)


def _lead_time(samples: Samples, stays: Judged | None, threshold: float) -> Figure:
    """The median hours from the first flag in time to the outcome. Like a quartile, it takes twice the patients."""
    if samples.origin.table is not None:
        return Figure(reason="a table's times have a unit of their own")
    if stays:
        median = stays.timing(threshold)["lead_time_hours"]
    else:
        is_undated = samples.frame.filter(["is_undated"]).any(axis="columns").to_numpy(bool)
        is_caught, days = samples.truth & (samples.score >= threshold) & ~is_undated, samples.numbers("days")
        count = Count(samples.truth, samples.score, days, samples.bootstrap)
        median = count.median(np.where(is_caught, 24 * days, np.nan))
    return replace(median, fewest_patients=median.fewest // 2)


# The bars.


def _figure(results: Results, figures: Figures, metric: str) -> Figure:
    """Its sensitivity is that of the cases, however they are counted."""
    return figures[results.outcomes[0], _catch(results.study).metric if metric == "sensitivity" else metric]


def _states(results: Results, figures: Figures) -> dict[str, str]:
    """By bar, from the whole interval, as for the AUROC."""
    states = {}
    for key, bar in results.study.analysis.bars.items():
        figure = _figure(results, figures, _BARS[key][0]).exact
        is_few = not results.judged or (figure.patients or figure.n) < results.study.analysis.min_count
        if is_few or figure.lower is None or figure.upper is None:
            states[key] = "open"
        elif _BARS[key][2] == "at least":
            states[key] = "met" if figure.lower >= bar else "missed" if figure.upper < bar else "open"
        else:
            states[key] = "met" if figure.upper <= bar else "missed" if figure.lower > bar else "open"
    return states


def _verdicts(results: Results) -> Iterator[tuple[str, str]]:
    """With bars, the outcome's verdict covers them too, and that on its ranking alone gets a key of its own."""
    name, figures = results.outcomes[0], next(iter(results.figures(TABLE).values()), Figures())
    if not (states := _states(results, figures)):
        return
    verdict = results.verdicts[name]
    yield f"ranking of {name}", verdict
    yield from states.items()
    if "missed" in states.values():
        verdict = "fails"
    elif verdict in ("holds", "unclaimed") and "open" in states.values():
        verdict = "open"
    elif verdict == "unclaimed":
        verdict = "miscalibrated" if has_wrong_slope(results.main[name, "calibration_slope"]) else "holds"
    yield name, verdict


def _against_the_bars(results: Results, threshold: float, figures: Figures) -> Iterator[Finding]:
    if not (states := _states(results, figures)):
        return
    words = (
        f"Its {_BARS[key][1]} is {interval(_figure(results, figures, _BARS[key][0]), percent)}, and should be "
        f"{_BARS[key][2]} {100 * bar:g}%: {_STATES[states[key]][1]}."
        for key, bar in results.study.analysis.bars.items()
    )
    headline, _, tone = next(wording for state, wording in _STATES.items() if state in states.values())
    yield Finding(f"At {results.score(threshold)} or more, {headline}.", sentences(*words), tone)


# The report.


def _workload(results: Results, figures: Figures) -> tuple[float | None, float | None, float | None]:
    """The alerts a day, the hours of warning, and the alerts to find one outcome.

    Rates are taken from the counts as this copy shows them, and never from a bound or a small count.
    """
    metrics = "alert_rate", "sensitivity", "ppv", "days", "lead_time_hours"
    flagged, caught, ppv, days, warning = (_figure(results, figures, metric) for metric in metrics)
    alerts = flagged.count if flagged.is_plain else None
    if results.study.has_episodes:
        for_one = alerts / caught.count if alerts and caught.is_plain and caught.count else None
    else:
        for_one = 1 / ppv.estimate if ppv.is_plain and ppv.estimate and ppv.count else None
    a_day = alerts / days.estimate if alerts is not None and days.estimate else None
    return a_day, warning.estimate, for_one


def _in_words(results: Results, threshold: float, figures: Figures) -> Finding:
    a_day, hours, for_one = _workload(results, figures)
    flagged = results.out_of(_figure(results, figures, "alert_rate"), results.unit)
    caught = results.out_of(_figure(results, figures, "sensitivity"), _catch(results.study).cases)
    work = "there are too few patients for a count" if flagged in (NONE, HIDDEN) else f"it flags {flagged}"
    if a_day:
        work += f", or {rough(a_day)} a day" if a_day >= 0.5 else f", or one in {rough(1 / a_day)} days"
    text = "There are too few patients to say what that catches."
    if caught not in (NONE, HIDDEN):
        text = f"That catches {caught}{'' if hours is None else f', typically {duration(hours)} ahead'}."
        text += f" It takes {rough(for_one)} alerts to find one." if for_one else ""
    return Finding(f"At {results.score(threshold)} or more, {work}.", text)


def _in_cells(results: Results, threshold: float, figures: Figures) -> list[str]:
    a_day, hours, for_one = _workload(results, figures)
    flagged, caught = (_figure(results, figures, metric) for metric in ("alert_rate", "sensitivity"))
    work = [f"{results.score(threshold)} or more", results.out_of(flagged), rough(a_day)]
    return [*work, results.out_of(caught), duration(hours), rough(for_one)]


def _shown(results: Results, table: Table) -> dict[float, Figures]:
    """By threshold. One that was chosen on a few patients is withheld, and all that follows from it."""
    study = results.study
    chosen = results.main[episodes.counted(study, PER_STEP), "threshold_rounded"]
    if not results.has_figures or (study.alert_threshold is None and chosen.estimate is None):
        return {}
    return {threshold: figures for (threshold,), figures in results.figures(table).items()}


def _answer(results: Results) -> Iterator[Block]:
    if not (stated := _shown(results, TABLE)):
        return
    threshold, figures = next(iter(stated.items()))
    yield from _against_the_bars(results, threshold, figures)
    *earlier, last = [_in_words(results, *test) for test in stated.items()][:_MOST_IN_ANSWER]
    yield from earlier
    yield replace(last, text=sentences(last.text, _never_scored(results, figures)))


def _never_scored(results: Results, figures: Figures) -> str:
    """A shared copy cannot tell none from a few, so it says this wherever the model left samples unscored."""
    unscored = figures[results.outcomes[0], "cases_unscored"]
    if not (unscored.count or cohort.refused(results)):
        return ""
    where = "stays" if results.study.has_episodes else results.unit
    count = results.count(unscored.count).replace(HIDDEN, results.count(0))
    return f"Outcomes in {where} with no score, which no threshold catches: {count} more."


def _section(results: Results) -> Iterator[Section]:
    if not (stated := _shown(results, TABLE)):
        return
    tests, denominator = dict(sorted((stated | _shown(results, OTHERS)).items())), results.denominator
    header = ["Score", f"{results.unit.capitalize()} flagged", "Flagged a day", _catch(results.study).heading]
    header += ["Median warning", "Alerts to find one"]
    note = "A day's figure is the mean from the first prediction to the last, for this cohort alone."
    if results.is_censored:
        note += " The percentage caught makes up for follow-up that ended early."
    work = [_in_cells(results, *test) for test in tests.items()]
    title = "The work and the catch at each threshold"
    workload, rows = ReportTable("workload", title, header, work, note, denominator=denominator), []
    for threshold, test in stated.items():
        shares = (interval(test[results.outcomes[0], metric], percent) for metric in _HEADINGS)
        rows.append([f"{results.score(threshold)} or more", *shares])
    title, header = "The model as a test, with 95% intervals", ["Score", *_HEADINGS.values()]
    as_test = ReportTable(TABLE.name, title, header, rows, denominator=denominator, folded=True)
    yield Section("What does a threshold catch?", [_advice(results, tests), workload, as_test])


def _advice(results: Results, tests: dict[float, Figures]) -> Finding:
    optimistic = "One that is chosen from this table will do a little worse in new patients."
    if not results.judged:
        return Finding("Too few patients to choose a threshold.", "The table is a rough guide.", "unsure")
    if not results.study.analysis.bars:
        return Finding("Choose the lowest threshold whose alerts the staff can follow up.", optimistic)
    fit = [results.score(at) for at, test in tests.items() if {*_states(results, test).values()} == {"met"}]
    if not fit:
        return Finding("None of these thresholds clearly meets every bar.", "", "unsure")
    return Finding(f"Every bar is met at a threshold of {listed(fit, 'or')}.", optimistic, "good")


def _side_by_side(results: Results) -> Iterator[Section]:
    """It claims no difference, since the alert rates are only near each other."""
    study, name, models = results.study, results.outcomes[0], comparators.entrants(results.study)
    headings = dict(_BRIEFLY)
    headings.setdefault(_catch(study).metric, _catch(study).heading)
    note = "A score in points cannot match every alert rate, so the nearest is taken."
    rows, words = list[list[str]](), dict[str, str]()
    for (key, threshold, matches), figures in results.figures(COMPARED).items():
        title = models[key].title
        if scored := figures.get((ALL, "patients_scored")):
            note += f" “{title}” could score {results.part(scored)} of {results.count(scored.n)} patients."
            continue
        shares = (interval(figures[name, metric], percent) for metric in headings)
        alike = "" if matches is None else f"{study.model.name} at {results.score(matches)}"
        rows.append([title, f"{models[key].written(threshold)} or more", alike, *shares])
        if key == MAIN or alike:  # each model's first such row has the alert rate of the first threshold
            words.setdefault(key, _flags_and_catches(results, title, figures))
    if rows and results.has_figures:
        header = ["Model", "Score", "Chosen to alert as often as", *headings.values()]
        title, denominator = "The models as tests", f"the {results.unit} that every model scored"
        table = ReportTable(COMPARED.name, title, header, rows, note, labels=3, denominator=denominator)
        headline = "A lower threshold always catches more, so compare them at a like alert rate."
        finding = Finding(headline, sentences(*words.values())) if results.judged else ROUGH_GUIDE
        yield Section("How do the models compare at their thresholds?", [finding, table])


def _flags_and_catches(results: Results, title: str, figures: Figures) -> str:
    shares = (_figure(results, figures, metric) for metric in ("alert_rate", "sensitivity"))
    (flagged, caught), cases = (estimate(share, percent) for share in shares), _catch(results.study).cases
    words = f"“{title}” flags {flagged} of the {results.unit}, and catches {caught} of the {cases}."
    return "" if {flagged, caught} & {NONE, HIDDEN} else words
