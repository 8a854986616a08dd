"""Would other reasonable choices change the answer? The main figures under each of the study's alternatives.

An alternative shares most of its patients with the main analysis, so the two are compared patient by patient.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd

from pipeline.analyses import thresholds, verdict
from pipeline.analyses.base import Analysis, Figures, Results, stored_figures
from pipeline.analyses.samples import Rows, Samples, is_live
from pipeline.metrics.arrays import Numbers
from pipeline.metrics.calibration import expit, logistic_fit, logit
from pipeline.metrics.estimators import Estimator, Total, mean_of
from pipeline.metrics.ranking import Auroc, Ranking
from pipeline.report import phrases
from pipeline.report.blocks import IN_PERCENT, Finding, Forest, Point, ReportTable, Section
from pipeline.report.disclosure import Disclosure
from pipeline.report.wording import (
    HIDDEN,
    NONE,
    decimal,
    estimate,
    interval,
    listed,
    percent,
    quoted,
    sentences,
)
from pipeline.study.base import Study
from pipeline.study.in_words import capitalised
from pipeline.study.task import probability_name
from pipeline.tables.cohort import KEY, predictions_table, samples_table
from pipeline.tables.results import METRICS, RISKS_OFF_BY, SOUND_SLOPES, WITHHELD, Figure, Z, figure_table
from pipeline.tables.schema import FLAG, TEXT, Column, Table

COHORTS = "alternative_cohorts"
"""The asset that gives the samples under each alternative."""
TABLE = figure_table(
    "alternatives",
    "The main figures under each alternative, and how far they lie from those of the main analysis",
    Column("alternative", TEXT, "Its name in the study file"),
).plus(Column("gives_away", FLAG, "It differs from another analysis by a few patients, so it is not shared"))
_METRICS: dict[str, tuple[str, Callable[[float | None], str]]] = {
    "auroc": ("AUROC", decimal),
    "observed": ("observed risk", percent),
    "observed_expected": ("observed over expected", decimal),
    "calibration_slope": ("calibration slope", decimal),
    "sensitivity": ("sensitivity", percent),
    "ppv": ("PPV", percent),
    "alert_rate": ("alert rate", percent),
}
_BEYOND_MIX = "auroc_difference_beyond_mix"
_NOT_COMPUTED = "it could not be worked out"
_RISKS_APART = 1.25
"""Two ways of following the same patients disagree when their risks differ by more than this factor."""
_SCORE_BANDS = 20
_MAIN = "The main analysis"
_NO_VERDICT = Finding(
    "There is no verdict for an alternative to change.", "These are the figures under each."
)
_METHOD = (
    "The verdict is not firm where a figure under an alternative lies across a bar from the main one, and a paired "
    "test, adjusted for the number of alternatives, tells them apart. A lower AUROC does not count where the main "
    "analysis, weighted to the scores of the narrower population, explains it."
)


def samples_under(name: str, study: Study) -> Table:
    """The table in which an alternative's samples reach this analysis."""
    kept = (*KEY, "diagnosis", "ended_by", "days", "score", *map(probability_name, study.model.classes))
    tables = samples_table(study, study.types), predictions_table(study)
    columns = {column.name: column for table in tables for column in table.columns if column.name in kept}
    return Table(f"samples_under_{name}", "Its scored samples", tuple(columns.values()), is_published=False)


def analyses(study: Study) -> Iterator[Analysis]:
    if study.variants:
        yield Analysis.of(
            TABLE,
            _rows,
            sections=_section,
            answer=_answer,
            closing=_answer,
            verdicts=_verdicts,
            methods={"Alternatives": _METHOD},
            needs=(METRICS.name, *(samples_under(name, study).name for name in study.variants)),
        )


# The figures.


class _Estimate(NamedTuple):
    value: float
    influences: "pd.Series[float]"
    """By patient, how much each of them moves it."""

    @classmethod
    def of(cls, samples: Samples, value: Numbers, by_row: Numbers) -> "_Estimate":
        patients = samples.frame["patient_id"].array
        return cls(float(value), pd.Series(by_row).groupby(patients, sort=False).sum())

    def less(self, other: "_Estimate", counts: Figure) -> Figure:
        """A patient who moves both alike adds nothing to the variance of the difference."""
        change, moves = self.value - other.value, self.influences.sub(other.influences, fill_value=0)
        margin = Z * float(np.linalg.norm(moves - moves.mean()))
        return replace(counts, estimate=change, lower=change - margin, upper=change + margin, is_share=False)


def _rows(everyone: Samples) -> Rows:
    study, mains = everyone.study, everyone.outcomes()
    main_estimates = [_estimates(main) for main in mains]
    shared = {part: [hashes] for part, hashes in _fingerprints(everyone.targets).items()}
    for name, variant in study.variants.items():
        if not isinstance(variant, Study) or everyone.tables.facts[COHORTS]["alternatives"][name]["problem"]:
            for main in mains:
                yield main.row(_leading(study), Figure(reason=_NOT_COMPUTED), alternative=name)
            continue
        frame = everyone.tables[samples_under(name, study).name]
        under, withheld = Samples(variant, frame[~is_live(study, frame)]), set[str]()
        for part, hashes in _fingerprints(under.targets).items():
            if "outcomes" in withheld or any(_differ_by_few(hashes, other, study) for other in shared[part]):
                withheld.add(part)  # and so it gives nothing away of a later one
            else:
                shared[part].append(hashes)
        for main, usual, samples in zip(mains, main_estimates, under.outcomes(), strict=True):
            figures, estimates = _figures(samples), _estimates(samples)
            for metric in figures.keys() & estimates.keys() & usual.keys():
                figures[f"{metric}_difference"] = estimates[metric].less(usual[metric], figures[metric])
            if "auroc_difference" in figures and (alike := _with_the_same_mix(main, samples)):
                figures[_BEYOND_MIX] = estimates["auroc"].less(alike, figures["auroc"])
            for metric, figure in sorted(figures.items()):
                gives_away = ("outcomes" if metric == "observed" else "scores") in withheld
                yield samples.row(metric, replace(figure, gives_away=gives_away), alternative=name)


def _leading(study: Study) -> str:
    """The metric that the chart shows."""
    return "auroc" if study.has_model else "observed"


def _barred(study: Study) -> dict[str, float]:
    """The study's bars at its threshold, by metric. Sensitivity that is counted by stays is not compared."""
    bars = {key.partition("_")[2]: bar for key, bar in study.analysis.bars.items()}
    if study.has_episodes:
        bars.pop("sensitivity", None)
    return bars


def _figures(samples: Samples) -> dict[str, Figure]:
    study, figures = samples.study, {"observed": samples.share(samples.truth)}
    if study.has_model:
        figures["auroc"] = samples.area(samples.score)["auroc"]
    if study.gives_risk:
        figures["observed_expected"] = samples.observed_expected()
        figures["calibration_slope"] = samples.calibration_line()["calibration_slope"]
    if barred := _barred(study):
        is_flagged = samples.score >= (study.alert_threshold or 0)
        test = samples.as_test(is_flagged) | {"alert_rate": samples.counted(is_flagged)}
        figures |= {metric: test[metric] for metric in barred}
    return figures


def _estimates(samples: Samples) -> dict[str, _Estimate]:
    """Of the same figures. None with too few patients, since the test needs a large sample."""
    study, truth, estimators = samples.study, samples.truth, dict[str, Estimator]()
    if samples.counts.fewest < study.analysis.min_cases or samples.unfollowed():
        return {}
    estimators["observed"] = samples.weighted(mean_of(truth))
    if study.has_model:
        estimators["auroc"] = samples.ranking(samples.score)
    if study.gives_risk:
        estimators["observed_expected"] = samples.weighted(Total(truth)) / Total(samples.risk)
    for metric in _barred(study):
        is_flagged = samples.score >= (study.alert_threshold or 0)
        caught = Total(is_flagged & truth) / Total(truth if metric == "sensitivity" else is_flagged)
        estimators[metric] = mean_of(is_flagged) if metric == "alert_rate" else samples.weighted(caught)
    estimates = {
        metric: _Estimate.of(samples, *estimator.influence()) for metric, estimator in estimators.items()
    }
    if study.gives_risk:
        design = np.c_[np.ones(len(truth)), logit(samples.risk)]
        if fit := logistic_fit(truth, design[:, 1], samples.weights):
            residuals = samples.weights * (truth - expit(design @ fit.coefficients))
            moves = design @ fit.covariance[-1] * residuals
            estimates["calibration_slope"] = _Estimate.of(samples, fit.coefficients[-1], moves)
    return {metric: estimate for metric, estimate in estimates.items() if np.isfinite(estimate.value)}


def _with_the_same_mix(main: Samples, other: Samples) -> _Estimate | None:
    """The AUROC that the other's narrower population would have, if each score meant there what it does in all.

    Each band of the main score weighs as much as the share of it that stays. The other's own scores play no part, so
    a score that has lost information explains nothing. Where it moves the samples in time, their patients stay.
    """
    keys, own_keys = (pd.MultiIndex.from_frame(samples.frame[list(KEY)]) for samples in (main, other))
    stays = keys.isin(own_keys)
    if 2 * stays.sum() < len(own_keys):
        stays = main.frame["patient_id"].isin(other.frame["patient_id"]).to_numpy()
    edges = np.unique(np.quantile(main.score, np.linspace(0, 1, _SCORE_BANDS + 1), method="inverted_cdf"))
    bands = edges.searchsorted(main.score)
    weights = main.weights * (np.bincount(bands, stays) / np.maximum(np.bincount(bands), 1))[bands]
    if not (weights[main.truth].any() and weights[main.is_control].any()):
        return None
    value, slopes = Auroc(Ranking.of(main.truth, main.score)).influence(weights)
    return _Estimate.of(main, value, slopes * weights)


def _fingerprints(samples: Samples) -> dict[str, "pd.Series[int]"]:
    """By patient, a hash of all that the figures take of their `outcomes`, and one of their `scores` too."""
    frame = samples.frame
    # When a control's follow-up ends hardly bears on any figure.
    outcomes = frame.filter(["days"]).round(9)[samples.is_censored].reindex(frame.index)
    outcomes = outcomes.assign(**{f"has {one.name}": one.truth for one in samples.by_outcome()})
    parts = {"outcomes": outcomes, "scores": outcomes.join(frame[samples.task.scores].round(9))}
    return {
        part: pd.util.hash_pandas_object(columns, index=False).groupby(frame["patient_id"]).sum()
        for part, columns in parts.items()
    }


def _differ_by_few(one: "pd.Series[int]", other: "pd.Series[int]", study: Study) -> bool:
    """Whether two analyses' fingerprints differ in some patients, but too few to share."""
    one, other = one.align(other, fill_value=0)
    differing = int((one != other).sum())
    return differing > 0 and Disclosure(study.analysis.min_count).are_few(differing)


# The verdict.


class _Disagreement(NamedTuple):
    alternative: str
    outcome: str
    metric: str


def _under(results: Results) -> dict[str, Figures]:
    """The figures by alternative."""
    return {name: figures for (name,), figures in results.figures(TABLE).items()}


def risk_is_firm(samples: Samples) -> bool:
    """As `Results.risk_is_firm`, for an analysis that needs this one's table."""
    return not any(
        _disagrees(samples.study, figures, alternative, samples.name, "observed")
        for (alternative,), figures in stored_figures(TABLE, samples.tables).items()
    )


def _disagrees(study: Study, figures: Figures, alternative: str, name: str, metric: str) -> bool:
    variant = study.variants[alternative]
    changed, difference = figures[name, metric].exact.estimate, figures[name, f"{metric}_difference"].exact
    if changed is None or not difference.estimate or not isinstance(variant, Study):
        return False
    main, beyond_mix = changed - difference.estimate, figures[name, _BEYOND_MIX].exact
    if metric == "auroc" and changed < main and beyond_mix.estimate is not None:
        difference = max(difference, beyond_mix, key=lambda figure: figure.estimate or 0)
    tests = len(study.variants) * len(study.task.outcomes)
    if not verdict.stands_out(difference, 1 if changed > main else -1, tests):
        return False
    if metric == "observed":
        is_far = max(changed, main) > _RISKS_APART * min(changed, main)
        return is_far and _differs_in_follow_up(study, variant)
    if metric != "auroc" and study.task.horizon != variant.task.horizon:
        return False  # risks and thresholds are meant for one horizon
    bars: dict[str, Sequence[float | None]] = {
        "auroc": [verdict.bar_of(study, name)],
        "observed_expected": [1 / RISKS_OFF_BY, RISKS_OFF_BY],
        "calibration_slope": SOUND_SLOPES,
        **{barred: [bar] for barred, bar in _barred(study).items()},
    }
    return any((main < bar) != (main + (difference.estimate or 0) < bar) for bar in bars[metric] if bar)


def _differs_in_follow_up(study: Study, variant: Study) -> bool:
    """And in nothing else. Other patients, or another outcome, rightly have another risk."""
    exclude = {"outcome": {"follow_up", "censor", "competing", "undated"}}
    if (
        study.cohort.outcome == variant.cohort.outcome
        and study.learns_of_outcome == variant.learns_of_outcome
    ):
        return False
    return study.definition.model_dump(exclude=exclude) == variant.definition.model_dump(exclude=exclude)


def _has_verdict(results: Results, name: str) -> bool:
    return verdict.of_main_analysis(results, name) not in ("few", "unclaimed")


def _decides(results: Results, name: str, metric: str) -> bool:
    """Whether the verdict rests on that figure. A model that fails on one count does so whatever the others are."""
    if not _has_verdict(results, name) or metric == "observed":
        return False
    reached = verdict.of_main_analysis(results, name)
    missed = [key for key in results.study.analysis.bars if results.verdicts.get(key) == "missed"]
    if missed:
        is_only_miss = len(missed) == 1 and missed[0].endswith(metric)
        return is_only_miss and results.verdicts[f"ranking of {name}"] != "fails"
    is_about_slope = (reached, metric) == ("miscalibrated", "calibration_slope")
    return metric == "auroc" or reached == "holds" or is_about_slope


def _disagreements(results: Results) -> tuple[list[_Disagreement], list[_Disagreement]]:
    """Those on which a verdict hangs, and those on which only the level of the risks does."""
    deciding, of_risks = list[_Disagreement](), list[_Disagreement]()
    for (alternative, figures), name, metric in product(_under(results).items(), results.outcomes, _METRICS):
        if not _disagrees(results.study, figures, alternative, name, metric):
            continue
        if _decides(results, name, metric):
            deciding.append(_Disagreement(alternative, name, metric))
        elif metric in ("observed", "observed_expected"):
            of_risks.append(_Disagreement(alternative, name, metric))
    return deciding, of_risks


def _verdicts(results: Results) -> Iterator[tuple[str, str]]:
    """A verdict that is not firm is `open`, and that of the main analysis gets a key of its own."""
    deciding, of_risks = _disagreements(results)
    for name in results.outcomes:
        if choices := dict.fromkeys(one.alternative for one in deciding if one.outcome == name):
            yield from {f"main analysis of {name}": results.verdicts[name], name: "open"}.items()
            yield f"{name} hangs on", ", ".join(choices)
        if moving := [one.alternative for one in of_risks if (one.outcome, one.metric) == (name, "observed")]:
            yield f"risk of {name} hangs on", ", ".join(moving)


# The report.


def _answer(results: Results) -> Iterator[Finding]:
    """With no verdict, it says only what disagrees or went wrong."""
    if not results.has_figures:
        return
    titles = {name: quoted(results.study.alternatives[name].title) for name in _under(results)}
    headlines = "Another reasonable choice changes the verdict.", "The level of the risk hangs on a choice."
    for headline, disagreements in zip(headlines, told := _disagreements(results), strict=True):
        if words := [_in_words(results, *disagreement) for disagreement in disagreements]:
            yield Finding(headline, sentences(*words, "Chance does not explain that."), "unsure")
    has_verdict = any(_has_verdict(results, name) for name in results.outcomes)
    untold = {
        name: why for name, figures in _under(results).items() if (why := _why_untold(results, figures))
    }
    lacking = " ".join(f"{titles[name]} tells nothing: {why}." for name, why in untold.items())
    tried = [title for name, title in titles.items() if name not in untold]
    if has_verdict and tried and not any(told):
        yield Finding("No alternative changes the answer.", sentences(f"Tried: {listed(tried)}.", lacking))
    elif lacking and (has_verdict or _NOT_COMPUTED in untold.values()):
        yield Finding("Not every alternative could be judged.", lacking)


def _in_words(results: Results, alternative: str, name: str, metric: str) -> str:
    title, form = _METRICS[metric]
    changed, main = _under(results)[alternative][name, metric], _main(results)[name, metric]
    choice = quoted(results.study.alternatives[alternative].title)
    subject = f"Under {choice}, the {title}{results.naming(' for ', [name])}"
    if changed.estimate is None or main.estimate is None:
        return f"{subject} clearly differs from that of the main analysis."
    return f"{subject} is {estimate(changed, form)}, against {estimate(main, form)} in the main analysis."


def _why_untold(results: Results, figures: Figures) -> str:
    leading = _leading(results.study)
    if figures[results.outcomes[0], leading].exact.reason == _NOT_COMPUTED:
        return _NOT_COMPUTED
    is_compared = any((name, f"{leading}_difference") in figures for name in results.outcomes)
    return "" if is_compared else "there are too few patients to compare"


def _main(results: Results) -> Figures:
    """With those at the model's first threshold."""
    return Figures({**results.main, **next(iter(results.figures(thresholds.TABLE).values()), {})})


def _section(results: Results) -> Iterator[Section]:
    if _under(results) and results.has_figures:
        named = results.study.alternatives
        analyses = [(named[name].title, figures) for name, figures in _under(results).items()]
        analyses.insert(0, (_MAIN, _main(results)))
        blocks = next(_answer(results), _NO_VERDICT), _chart(results, analyses), _table(results, analyses)
        yield Section("Would other reasonable choices change the answer?", blocks)


def _chart(results: Results, analyses: Sequence[tuple[str, Figures]]) -> Forest:
    study, metric, points = results.study, _leading(results.study), list[Point]()
    for name in results.outcomes:
        points += [Point(study.title_of(name))] if results.has_several else []
        form, bar = _METRICS[metric][1], verdict.bar_of(study, name)
        for title, figures in analyses:
            points.append(phrases.auroc_point(title, figures[name, metric], form, title == _MAIN, bar))
    if metric == "observed":
        axis = f"Observed risk, with its 95% interval{IN_PERCENT}"
        return Forest(TABLE.name, "The risk under each alternative", axis, points)
    note = "Neither a wider interval nor a fall that a narrower population explains is a disagreement."
    return phrases.auroc_chart(TABLE.name, "The AUROC under each alternative", points, note)


def _table(results: Results, analyses: Sequence[tuple[str, Figures]]) -> ReportTable:
    """It counts patients, since the samples that two rows differ by could all be one patient's."""
    computed = {row["metric"] for row in results.rows(TABLE)}
    metrics, rows = [metric for metric in _METRICS if metric in computed], []
    for name, (title, figures) in product(results.outcomes, analyses):
        counted = figures[name, "observed"]
        is_hidden = counted.reason == WITHHELD and counted.exact.gives_away
        patients = HIDDEN if is_hidden else results.count(counted.patients or counted.n)
        cells = (interval(figures[name, metric], _METRICS[metric][1]) for metric in metrics)
        rows.append([results.about(name, title), patients if counted.exact.n else NONE, *cells])
    header = ["Analysis", "Patients", *(capitalised(_METRICS[metric][0]) for metric in metrics)]
    title, note = "The figures under each alternative, with 95% intervals", ""
    if results.disclosure.rounds and any(row["figure"].exact.gives_away for row in results.rows(TABLE)):
        note = "An alternative is withheld where it differs from another row by only a few patients."
    denominator = f"the {results.unit} of each analysis"
    return ReportTable(TABLE.name, title, header, rows, note, denominator=denominator)
