"""Would other reasonable choices change the answer? The main figures under each of the study's alternatives.

An alternative shares most of its patients with the main analysis, so the two are compared patient by patient.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pipeline.analyses import verdict
from pipeline.analyses.base import Analysis, Figures, Results
from pipeline.analyses.samples import (
    Rows,
    Samples,
    has_classes,
    has_risks,
    has_scores,
    is_live,
    judged_columns,
)
from pipeline.metrics.arrays import Numbers
from pipeline.metrics.calibration import expit, logistic_fit, logit
from pipeline.metrics.estimators import Estimator, Total, mean_of
from pipeline.metrics.ranking import Auroc, Ranking
from pipeline.report import phrases
from pipeline.report.blocks import Block, Finding, Point, ReportTable, Section
from pipeline.report.disclosure import Disclosure
from pipeline.report.page import markdown
from pipeline.report.provenance import notices
from pipeline.report.wording import HIDDEN, decimal, estimate, interval, listed, percent, quoted, sentences
from pipeline.study.base import Study
from pipeline.study.in_words import capitalised
from pipeline.tables.cohort import KEY, predictions_table, probability_name, samples_table
from pipeline.tables.collection import Tables
from pipeline.tables.computed import AssetResult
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
        yield Analysis(
            TABLE.name,
            TABLE.description,
            (TABLE,),
            _compute,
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
    def of(cls, samples: Samples, value: Numbers, of_rows: Numbers) -> "_Estimate":
        return cls(
            float(value), pd.Series(of_rows).groupby(samples.frame["patient_id"].array, sort=False).sum()
        )

    def less(self, other: "_Estimate", counts: Figure) -> Figure:
        """A patient who moves both alike adds nothing to the variance of the difference."""
        difference, moves = (
            self.value - other.value,
            self.influences.sub(other.influences, fill_value=0).to_numpy(),
        )
        margin = Z * float(np.linalg.norm(moves - moves.mean()))
        return replace(
            counts, estimate=difference, lower=difference - margin, upper=difference + margin, is_share=False
        )


def _compute(everyone: Samples) -> AssetResult:
    study, table = everyone.study, TABLE.frame(_rows(everyone))
    # The UI shows the table as the shared report does.
    tables = Tables({**everyone.tables.places, TABLE.name: table})
    shown = Results.exact(study, tables, [Analysis.of(of, _rows) for of in (METRICS, TABLE)]).shared()
    note = markdown([_table(shown, "samples")], notices(study, everyone.origin.is_synthetic))
    return AssetResult({TABLE.name: table}, notes={"figures": note})


def _rows(everyone: Samples) -> Rows:
    study, mains = everyone.study, everyone.outcomes()
    main_estimates = [_estimates(main) for main in mains]
    shared = [_fingerprints(everyone.targets)]
    for name, variant in study.variants.items():
        if not isinstance(variant, Study) or everyone.tables.facts[COHORTS]["alternatives"][name]["problem"]:
            yield from (
                main.row(_leading(study), Figure(reason=_NOT_COMPUTED), alternative=name) for main in mains
            )
            continue
        frame = everyone.tables[samples_under(name, study).name]
        under = Samples(variant, frame[~is_live(study, frame)])
        shared.append(_fingerprints(under.targets))
        is_telling = {part: _differs_by_few(shared, part, study) for part in shared[0]}
        if any(is_telling.values()):  # what is withheld gives nothing away of a later one
            shared[-1] = shared[-1].drop(columns=[str(part) for part in is_telling if is_telling[part]])
        for main, usual, samples in zip(mains, main_estimates, under.outcomes(), strict=True):
            figures, estimates = _figures(samples), _estimates(samples)
            for metric in estimates.keys() & usual.keys():
                figures[f"{metric}_difference"] = estimates[metric].less(usual[metric], figures[metric])
            if "auroc_difference" in figures and (alike := _with_the_same_mix(main, samples)):
                figures[_BEYOND_MIX] = estimates["auroc"].less(alike, figures["auroc"])
            for metric, figure in sorted(figures.items()):
                gives_away = is_telling["outcomes"] or (metric != "observed" and is_telling["scores"])
                yield samples.row(metric, replace(figure, gives_away=gives_away), alternative=name)


def _leading(study: Study) -> str:
    """The metric that the chart shows."""
    return "auroc" if has_scores(study) else "observed"


def _barred(study: Study) -> dict[str, float]:
    """The study's bars at its threshold, by metric. Sensitivity that is counted by stays is not compared."""
    bars = {key.partition("_")[2]: bar for key, bar in study.analysis.bars.items()}
    return {
        metric: bar for metric, bar in bars.items() if not (study.has_episodes and metric == "sensitivity")
    }


def _figures(samples: Samples) -> dict[str, Figure]:
    study, figures = samples.study, {}
    if not has_classes(study):
        figures["observed"] = samples.share(samples.truth)
    if has_scores(study):
        figures["auroc"] = samples.area(samples.score)["auroc"]
    if has_risks(study):
        figures["observed_expected"] = samples.observed_expected()
        figures["calibration_slope"] = samples.calibration_line()["calibration_slope"]
    for metric in _barred(study):
        is_flagged, truth = samples.score >= (study.alert_threshold or 0), samples.truth
        part, among = (is_flagged, truth) if metric == "sensitivity" else (truth, is_flagged)
        figures[metric] = (
            samples.counted(is_flagged) if metric == "alert_rate" else samples.share(part, among)
        )
    return figures


def _estimates(samples: Samples) -> dict[str, _Estimate]:
    """Of the same figures. None with too few patients, since the test needs a large sample."""
    study, truth, estimators = samples.study, samples.truth, dict[str, Estimator]()
    if samples.counts.fewest < study.analysis.min_cases or samples.unfollowed():
        return {}
    if not has_classes(study):
        estimators["observed"] = samples.weighted(mean_of(truth))
    if has_scores(study):
        estimators["auroc"] = samples.ranking(samples.score)
    if has_risks(study):
        estimators["observed_expected"] = samples.weighted(Total(truth)) / Total(samples.risk)
    for metric in _barred(study):
        is_flagged = samples.score >= (study.alert_threshold or 0)
        caught = Total(is_flagged & truth) / Total(truth if metric == "sensitivity" else is_flagged)
        estimators[metric] = mean_of(is_flagged) if metric == "alert_rate" else samples.weighted(caught)
    estimates = {
        metric: _Estimate.of(samples, *estimator.influence()) for metric, estimator in estimators.items()
    }
    if has_risks(study):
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


def _fingerprints(samples: Samples) -> pd.DataFrame:
    """By patient, a hash of all that the figures take of their outcomes, and one of their scores too."""
    frame, (label, scores) = samples.frame, judged_columns(samples.study)
    outcomes = frame[[label]]
    if not has_classes(samples.study):  # when a control's follow-up ends hardly bears on any figure
        is_censored = ~(samples.truth | samples.is_control)
        outcomes = pd.DataFrame({"truth": samples.truth, "days": frame["days"].where(is_censored).round(9)})
    parts = {"outcomes": outcomes, "scores": outcomes.join(frame[scores].round(9))}
    hashes = {part: pd.util.hash_pandas_object(columns, index=False) for part, columns in parts.items()}
    return pd.DataFrame(hashes).groupby(frame["patient_id"]).sum()


def _differs_by_few(analyses: Sequence[pd.DataFrame], part: Any, study: Study) -> bool:
    """Whether the last of these fingerprints differ from earlier ones in some patients, but too few to share."""
    *earlier, last = (fingerprints[part] for fingerprints in analyses if part in fingerprints)
    pairs = (last.align(other, fill_value=0) for other in earlier)
    differing = [int((one != other).sum()) for one, other in pairs]
    return any(count and Disclosure(study.analysis.min_count).are_few(count) for count in differing)


# The verdict.


class _Disagreement(NamedTuple):
    alternative: str
    outcome: str
    metric: str


def _under(results: Results) -> dict[str, Figures]:
    return {name: figures for (name,), figures in results.figures(TABLE).items()}


def _disagreements(results: Results) -> list[_Disagreement]:
    under = _under(results)
    return [
        _Disagreement(alternative, name, metric)
        for alternative, figures in under.items()
        for name in results.outcomes
        for metric in _METRICS
        if _disagrees(results, alternative, figures, name, metric, len(under) * len(results.outcomes))
    ]


def _disagrees(
    results: Results, alternative: str, figures: Figures, name: str, metric: str, tests: int
) -> bool:
    study, variant = results.study, results.study.variants[alternative]
    own, difference = figures[name, metric].exact.estimate, figures[name, f"{metric}_difference"].exact
    if own is None or not difference.estimate or not isinstance(variant, Study):
        return False
    main = own - difference.estimate
    if metric == "auroc" and own < main and (beyond := figures[name, _BEYOND_MIX].exact).estimate is not None:
        difference = max(difference, beyond, key=lambda figure: figure.estimate or 0)
    if not verdict.stands_out(difference, 1 if own > main else -1, tests):
        return False
    if metric == "observed":
        return _differs_in_follow_up(study, variant) and max(own, main) > _RISKS_APART * min(own, main)
    expected = study.expected_auroc(name)
    bars: Sequence[float] = {
        "auroc": [expected - study.analysis.margin] if expected else [],
        "observed_expected": [1 / RISKS_OFF_BY, RISKS_OFF_BY],
        "calibration_slope": list(SOUND_SLOPES),
        **{barred: [bar] for barred, bar in _barred(study).items()},
    }[metric]
    if metric != "auroc" and study.target and study.outcome.horizon != variant.outcome.horizon:
        return False  # risks and thresholds are meant for one horizon
    return any((main < bar) != (main + (difference.estimate or 0) < bar) for bar in bars)


def _differs_in_follow_up(study: Study, variant: Study) -> bool:
    """And in nothing else. Other patients, or another outcome, rightly have another risk."""
    exclude = {"outcome": {"follow_up", "censor", "competing", "undated"}}
    return study.definition.model_dump(exclude=exclude) == variant.definition.model_dump(exclude=exclude)


def _decides(results: Results, disagreement: _Disagreement) -> bool:
    """Whether the verdict rests on that figure. A model that fails on one count does so whatever the others are."""
    _, name, metric = disagreement
    reached = verdict.of_main_analysis(results, name)
    missed = [
        key.partition("_")[2] for key in results.study.analysis.bars if results.verdicts.get(key) == "missed"
    ]
    if reached in ("few", "unclaimed") or metric == "observed":
        return False
    if missed:
        return missed == [metric] and results.verdicts[f"ranking of {name}"] != "fails"
    return (
        metric == "auroc" or reached == "holds" or (reached, metric) == ("miscalibrated", "calibration_slope")
    )


def _told(results: Results) -> tuple[list[_Disagreement], list[_Disagreement]]:
    """Those on which a verdict hangs, and those on which only the level of the risks does."""
    disagreements = _disagreements(results)
    deciding = [disagreement for disagreement in disagreements if _decides(results, disagreement)]
    of_risks = (one for one in disagreements if one.metric in ("observed", "observed_expected"))
    return deciding, [disagreement for disagreement in of_risks if disagreement not in deciding]


def _verdicts(results: Results) -> Iterator[tuple[str, str]]:
    """A verdict that is not firm is `open`, and that of the main analysis gets a key of its own."""
    for name in results.outcomes:
        deciding, of_risks = (
            ", ".join(dict.fromkeys(one.alternative for one in disagreements if one.outcome == name))
            for disagreements in _told(results)
        )
        if deciding:
            yield from {f"main analysis of {name}": results.verdicts[name], name: "open"}.items()
            yield f"{name} hangs on", deciding
        if of_risks:
            yield f"risk of {name} hangs on", of_risks


# The report.


def _answer(results: Results) -> Iterator[Block]:
    if _under(results) and results.has_figures:
        yield from _findings(results)


def _findings(results: Results) -> list[Finding]:
    under, titles = (
        _under(results),
        {name: quoted(one.title) for name, one in results.study.alternatives.items()},
    )

    def in_words(disagreements: Sequence[_Disagreement]) -> Iterator[str]:
        for alternative, name, metric in disagreements:
            (title, form), main = _METRICS[metric], results.main[name, metric]
            usual = (
                f", against {estimate(main, form)} in the main analysis" if main.estimate is not None else ""
            )
            own = estimate(under[alternative][name, metric], form)
            yield f"Under {titles[alternative]}, the {title}{results.naming(' for ', [name])} is {own}{usual}."

    deciding, of_risks = _told(results)
    findings = [
        Finding(headline, sentences(*in_words(disagreements), "Chance does not explain that."), "unsure")
        for headline, disagreements in (
            ("Another reasonable choice changes the verdict.", deciding),
            ("The level of the risk is not firm: it hangs on a choice.", of_risks),
        )
        if disagreements
    ]
    untold = {name: why for name, figures in under.items() if (why := _why_untold(results, figures))}
    lacking = " ".join(f"{titles[name]} tells nothing: {why}." for name, why in untold.items())
    if tried := [titles[name] for name in under if name not in untold] if not findings else []:
        return [Finding("No alternative changes the answer.", sentences(f"Tried: {listed(tried)}.", lacking))]
    return [*findings, Finding("Not every alternative could be judged.", lacking)] if lacking else findings


def _why_untold(results: Results, figures: Figures) -> str:
    leading = _leading(results.study)
    if figures[results.outcomes[0], leading].exact.reason == _NOT_COMPUTED:
        return _NOT_COMPUTED
    is_compared = any((name, f"{leading}_difference") in figures for name in results.outcomes)
    return "" if is_compared else "there are too few patients to compare"


def _section(results: Results) -> Iterator[Section]:
    study, under = results.study, _under(results)
    if not (under and results.has_figures):
        return
    leading, points = _leading(study), []
    for name in results.outcomes:
        expected = study.expected_auroc(name) if has_scores(study) else None
        points += [Point(study.title_of(name))] if has_classes(study) else []
        for title, figures in _by_title(results).items():
            bar, form = expected and expected - study.analysis.margin, _METRICS[leading][1]
            points.append(phrases.auroc_point(title, figures[name, leading], form, title == _MAIN, bar))
    charts = [phrases.auroc_chart("alternatives", "The AUROC under each alternative", points)]
    blocks: list[Block] = [
        *_findings(results)[:1],
        *(charts if has_scores(study) else []),
        _table(results, results.unit),
    ]
    yield Section("Would other reasonable choices change the answer?", blocks)


def _by_title(results: Results) -> dict[str, Figures]:
    alternatives = results.study.alternatives
    return {_MAIN: results.main} | {
        alternatives[name].title: figures for name, figures in _under(results).items()
    }


def _table(results: Results, unit: str) -> ReportTable:
    """It counts patients, since the samples that two rows differ by could all be one patient's."""
    study, analyses = results.study, _by_title(results)
    metrics = [
        metric
        for metric in _METRICS
        if any((results.outcomes[0], metric) in figures for figures in _under(results).values())
    ]
    rows = []
    for name in results.outcomes:
        for title, figures in analyses.items():
            counted = figures[name, "auroc" if has_classes(study) else "observed"]
            is_hidden = counted.reason == WITHHELD and counted.exact.gives_away
            patients = HIDDEN if is_hidden else results.count(counted.patients or counted.n)
            cells = (interval(figures[name, metric], _METRICS[metric][1]) for metric in metrics)
            rows.append([results.about(name, title), patients if counted.exact.n else "–", *cells])
    header = ["Analysis", "Patients", *(capitalised(_METRICS[metric][0]) for metric in metrics)]
    is_withheld = results.disclosure.rounds and any(
        row["figure"].exact.gives_away for row in results.rows(TABLE)
    )
    note = (
        "An alternative is withheld where it differs from another row by only a few patients."
        if is_withheld
        else ""
    )
    title = "The figures under each alternative, with 95% intervals"
    return ReportTable(
        TABLE.name, title, header, rows, note, denominator=f"the scored {unit} of each analysis"
    )
