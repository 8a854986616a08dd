"""Other cutoffs for a model of classes: those that reach a required specificity or PPV, and those that are fitted to
local patients, with advice on whether to keep each of the model's own.

A cutoff states a price. One of 0.9 says that a call is worth making where 9 in 10 such calls are right, so that a wrong
call costs as much as nine right ones gain. A new cutoff is advised when it clearly gains at that price.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np
import tomlkit
from tomlkit.items import Table

from pipeline.analyses import monitoring
from pipeline.analyses.base import Analysis, FiguresByKey, Results, advice_file, stored_figures
from pipeline.analyses.calls import HEADINGS, KINDS, confident_calls
from pipeline.analyses.samples import Rows, Samples
from pipeline.metrics.arrays import Flags, Numbers, ratio
from pipeline.metrics.bootstrap import percentile
from pipeline.metrics.cutoffs import Recalibration, recalibrate
from pipeline.metrics.intervals import widened
from pipeline.metrics.ranking import Ranking, operating_point, rounded_alike
from pipeline.metrics.shares import agreement, share, share_of
from pipeline.report.blocks import Block, Finding, ReportTable, Section
from pipeline.report.wording import NONE, estimate, interval, percent, sentences
from pipeline.study.base import Study
from pipeline.study.model import Cutoffs, ModelSpec
from pipeline.tables.collection import Tables
from pipeline.tables.computed import AssetResult
from pipeline.tables.results import ALL, Figure, figure_table
from pipeline.tables.schema import NUMBER, TEXT, Column

TABLE = figure_table(
    "recalibration",
    "Cutoffs fitted to local patients, and the calls that they make",
    Column(
        "judged", TEXT, "`apparent`: on those fitted to; `out_of_bag`: on others; `present`: the old cutoffs"
    ),
)
POINTS = figure_table(
    "operating_points",
    "The sensitivity at a given specificity or PPV, among target patients",
    Column("fixed", TEXT, "`specificity` or `ppv`"),
    Column("target", NUMBER, "The least that it may be"),
)
_TITLE = "Would other cutoffs do better?"
PRESENT, APPARENT, OUT_OF_BAG = "present", "apparent", "out_of_bag"
FEWEST_MOVED = 10
_SINCE = "since_last_change"
_HOW = (
    "New cutoffs were fitted to local patients. Each patient was then judged by cutoffs that were fitted without them, "
    "so the counts after are estimates. A present cutoff of 90% accepts one wrong call for nine right ones, and a "
    "change is advised only where it clearly gains at that rate. If you weigh a wrong call otherwise, decide from the "
    "counts. The file cutoffs.toml follows this advice. Do not adopt it together with a recalibration."
)
_ADOPTING = (
    "The cutoffs that the report advises. To adopt them, add these lines to the end of your site file.",
    "Later runs will judge them on the patients whom they were fitted to, and so flatter them.",
)
_POINTS_METHOD = {
    "Operating points": "Each resample chooses its own. An interval is the wider of the bootstrap's and Wilson's."
}
_FOR = {"confident": "for a confident diagnosis", "excluded": "for ruling it out"}
_ADVICE = {"keep": "Keep", "change": "Change", "unset": "None is set"}


def analyses(study: Study) -> Iterator[Analysis]:
    settings = study.analysis
    if not study.has_model:
        return
    if settings.recalibration:
        method = (
            f"In each of {settings.recalibration_resamples:,} resamples, the thresholds with the highest PPV and "
            "NPV, and among ties the one that calls most patients; then their means. A target patient is judged by the "
            "resamples that left them out, and any other by the means. A change is advised when at least "
            f"{FEWEST_MOVED} calls would change, and Wilson's interval of the share of them that are right "
            "lies wholly under the present cutoff's probability (calls dropped) or wholly over it (calls added)."
        )
        report = {"sections": _section, "verdicts": _verdicts, "methods": {"New cutoffs": method}}
        yield Analysis.writing([TABLE], _compute, needs=monitoring.needs(study), **report)
    if settings.specificities or settings.ppvs:
        yield Analysis.of(POINTS, _operating_points, sections=_points_section, methods=_POINTS_METHOD)


def _operating_points(everyone: Samples) -> Rows:
    settings = everyone.study.analysis
    wanted = [*product(["specificity"], settings.specificities), *product(["ppv"], settings.ppvs)]
    for samples in everyone.outcomes():
        ranking = Ranking.of(samples.truth, samples.score)
        for fixed, target in dict.fromkeys(wanted):
            threshold, resampled = operating_point(ranking, samples.bootstrap, fixed, target)
            called = samples.score >= (np.inf if threshold.estimate is None else threshold.estimate)
            figures = samples.as_test(called) | agreement(samples.truth, called)
            # Wilson's interval ignores the choice of the threshold, and the bootstrap's has no width at 13 of 13.
            figures["sensitivity"] = widened(figures["sensitivity"], resampled)
            figures |= {"threshold": threshold, "threshold_rounded": rounded_alike(threshold, samples.score)}
            yield from samples.rows(figures, fixed=fixed, target=target)


def _compute(samples: Samples) -> AssetResult:
    """Advice must fit the model as it is now, so it rests on the patients since its results last changed."""
    study, recent = samples.study, monitoring.since_last_change(samples)
    rows = list(recent.by_patient(recalibration(recent)))
    if rows and recent is not samples:
        kept = samples.scored.tallied(samples.scored.frame.index.isin(recent.frame.index))
        rows.append(kept.row(ALL, _SINCE, judged=PRESENT))
    tables = {TABLE.name: TABLE.frame(rows)}
    advised = _as_toml(advice(study, stored_figures(TABLE, Tables(tables))))
    write = advice_file(samples, "cutoffs.toml", _ADOPTING, cutoffs=advised)
    return AssetResult(tables, write_files=write if advised else None)


# Fitting them.


def recalibration(samples: Samples) -> Rows:
    """A class that lacks cases or controls keeps the model's cutoffs."""
    targets, classes, model = samples.targets, samples.outcomes(), samples.study.model
    if all(of_class.lacking() for of_class in classes):
        return
    diagnosis = np.argmax([targets.has(name) for name in targets.target_names], axis=0)
    resamples = samples.study.analysis.recalibration_resamples
    fit = recalibrate(
        diagnosis, len(targets.target_names), targets.probabilities, targets.bootstrap, resamples
    )
    cutoffs = dict(model.cutoffs)
    for position, of_class in enumerate(classes):
        means = {kind: _mean(of_class, fit.cutoffs[at, position]) for at, kind in enumerate(KINDS)}
        for kind, mean in means.items():
            rounded = rounded_alike(mean, samples.scored.probabilities[:, position], kind == "excluded")
            yield of_class.row(f"{kind}_cutoff", mean, judged=APPARENT)
            yield of_class.row(f"{kind}_cutoff_rounded", rounded, judged=APPARENT)
        if not of_class.lacking():
            cutoffs[of_class.name] = Cutoffs(**{kind: mean.estimate for kind, mean in means.items()})
            yield from of_class.rows(_out_of_bag(fit, position, of_class), judged=OUT_OF_BAG)
    refitted = model.model_copy(update={"cutoffs": cutoffs})
    yield from _among_scored(samples, refitted, fit)
    after = confident_calls(samples.scored, samples.scored.is_target, refitted)
    yield from (row | {"judged": APPARENT} for row in after)


def _mean(samples: Samples, draws: Numbers) -> Figure:
    mean = samples.lacking() or percentile(float(np.nanmean(draws)), draws, samples.truth)
    return samples.bootstrap.of_patients(mean, samples.truth, samples.is_control)


def _out_of_bag(fit: Recalibration, position: int, targets: Samples) -> dict[str, Figure]:
    def pooled(count: Numbers, n: Numbers) -> Figure:
        resampled = percentile(float(ratio(count.sum(), n.sum())), ratio(count, n), targets.truth)
        whole = max(1, round(n.mean() * np.e))  # a resample leaves out 1 patient in e
        counted = share(round((resampled.estimate or 0) * whole), whole)
        return replace(widened(resampled, counted), n=whole, count=counted.count, is_share=True)

    confident, excluded = calls = fit.calls[:, position]
    figures = {
        f"{kind}_in_{name}": pooled(count, n)
        for kind, counts in zip(KINDS, calls, strict=True)
        for name, count, n in zip(targets.target_names, counts, fit.patients, strict=True)
    }
    return figures | {
        "confident_ppv": pooled(confident[position], confident.sum(axis=0)),
        "excluded_npv": pooled(excluded.sum(axis=0) - excluded[position], excluded.sum(axis=0)),
    }


def _among_scored(samples: Samples, refitted: ModelSpec, fit: Recalibration) -> Rows:
    """The calls that are right among all who would be scored in use, and among those whose call would change.

    A target patient is judged out of bag. The others had no part in the fit, so the new cutoffs judge them as they are.
    """
    scored, targets, model = samples.scored, samples.targets, samples.study.model
    sizes = np.array([targets.has(name).sum() for name in targets.target_names])
    expected = sizes * fit.calls.sum(axis=-1) / np.maximum(fit.patients.sum(axis=-1), 1)
    before, after = (_made(spec, scored.probabilities) for spec in (model, refitted))
    for position, of_class in enumerate(samples.outcomes()):
        name, truth = of_class.name, scored.has(of_class.name)
        for at, kind in enumerate(KINDS) if not of_class.lacking() else ():
            cases = round(expected[at, position, position])
            others = round(np.delete(expected[at, position], position).sum())
            others += int(after[at, position, ~scored.is_target].sum())
            right, is_right = (cases, truth) if kind == "confident" else (others, ~truth)
            old = share_of(is_right[before[at, position]], "no call")
            new = share(right, cases + others, "no call")
            yield old.row(name, f"{kind}_right_among_scored", judged=PRESENT)
            yield new.row(name, f"{kind}_right_among_scored", judged=OUT_OF_BAG)
            if (present := getattr(model.cutoffs.get(name), kind, None)) is not None:
                is_dropping = _is_stricter(kind, present, getattr(refitted.cutoffs[name], kind))
                moved = _beyond(old, new) if is_dropping else _beyond(new, old)
                yield moved.row(name, f"{kind}_right_among_moved", judged=OUT_OF_BAG)


def _made(model: ModelSpec, probabilities: Numbers) -> Flags:
    """By kind of call, class and patient."""
    calls = model.calls(probabilities)
    return np.array([calls.confident == np.arange(len(model.classes))[:, None], calls.excluded.T])


def _beyond(wider: Figure, narrower: Figure) -> Figure:
    right, wrong = max((wider.count or 0) - (narrower.count or 0), 0), max(wider.rest - narrower.rest, 0)
    return share(right, right + wrong, "no call changes")


# The advice.


class Advice(NamedTuple):
    verdict: str
    """`keep`, `change`, `few` or `unset`."""
    present: float | None
    fitted: float | None


def _is_stricter(kind: str, present: float, fitted: float) -> bool:
    return fitted > present if kind == "confident" else fitted < present


def advice(study: Study, figures: FiguresByKey) -> dict[tuple[str, str], Advice]:
    """By class and kind of call, from the exact figures of `recalibration`."""
    advised = {}
    for name, kind in product(study.model.classes, KINDS) if figures else ():
        present = getattr(study.model.cutoffs.get(name), kind, None)
        fitted = figures[APPARENT,][name, f"{kind}_cutoff"]
        verdict = "unset"
        if fitted.estimate is None or fitted.fewest < study.analysis.min_cases:
            verdict = "few"
        elif present is not None:
            moved = figures[OUT_OF_BAG,][name, f"{kind}_right_among_moved"]
            verdict = "change" if _gains(kind, present, fitted.estimate, moved) else "keep"
        advised[name, kind] = Advice(verdict, present, fitted.estimate)
    return advised


def _gains(kind: str, present: float, fitted: float, moved: Figure) -> bool:
    """The calls that it drops must be clearly too seldom right, or those that it adds clearly often enough."""
    if moved.n < FEWEST_MOVED or moved.lower is None or moved.upper is None:
        return False
    price = present if kind == "confident" else 1 - present
    return moved.upper < price if _is_stricter(kind, present, fitted) else moved.lower > price


def _as_toml(advised: Mapping[tuple[str, str], Advice]) -> Table:
    """Empty where no class has enough patients."""
    cutoffs = tomlkit.table(is_super_table=True)
    for (name, kind), (verdict, present, fitted) in advised.items():
        comments = {"keep": f"kept, since {fitted} shows no clear gain", "change": f"changed from {present}"}
        if verdict != "few":
            value = tomlkit.item(present if verdict == "keep" else fitted)
            value.comment(comments.get(verdict, "new: the model had none"))
            cutoffs.setdefault(name, tomlkit.table())[kind] = value
    return cutoffs


# The report.


def _verdicts(results: Results) -> Iterator[tuple[str, str]]:
    for (name, kind), advised in advice(results.study, results.figures(TABLE)).items():
        yield f"{kind} cutoff of {name}", advised.verdict


def _verdict(results: Results, name: str, kind: str) -> str:
    return results.verdicts[f"{kind} cutoff of {name}"]


def _since_change(results: Results) -> str:
    """Whom the advice rests on, where that is not everyone."""
    kept = results.figures(TABLE)[PRESENT,][ALL, _SINCE]
    words = f"the {results.count(kept.count)} scored {results.unit} since the model's results last changed"
    return words if kept.exact.n else ""


def _section(results: Results) -> Iterator[Section]:
    if not (results.rows(TABLE) and results.has_figures):
        return
    figures, cutoffs, counts = results.figures(TABLE), [], []
    effects: dict[str, list[str]] = {name: [] for name in results.outcomes}
    for name, kind in product(results.outcomes, KINDS):
        if (verdict := _verdict(results, name, kind)) == "few":
            continue
        present = results.score(getattr(results.study.model.cutoffs.get(name), kind, None))
        fitted = estimate(figures[APPARENT,][name, f"{kind}_cutoff_rounded"], results.score)
        before, after = (figures[at,][name, f"{kind}_right_among_scored"] for at in (PRESENT, OUT_OF_BAG))
        call, side = HEADINGS[kind].format(name), "above" if kind == "confident" else "below"
        cutoffs.append([f"{call}, at or {side}", _ADVICE[verdict], present, fitted])
        counts.append([call, *map(results.count, (before.rest, after.rest, before.count, after.count))])
        if verdict != "keep":
            effects[name].append(_effect(results, kind, fitted, before, after))
    blocks: list[Block] = [_finding(results, name, words) for name, words in effects.items()]
    if cutoffs:
        header = ["Call", "Advice", "Before", "After"]
        note = "After is the new cutoff, whether it is advised or not."
        denominator = f"{_since_change(results) or results.denominator}, to whom the new ones were fitted"
        title = "The present and the new cutoffs"
        blocks += [
            _HOW,
            ReportTable("cutoffs", title, header, cutoffs, note, labels=2, denominator=denominator),
        ]
        header = ["Call", "Wrong before", "Wrong after", "Right before", "Right after"]
        note = "A wrong ruling-out is a missed case. recalibration.parquet has the calls by true diagnosis."
        title = "Calls with the present and the new cutoffs"
        denominator = _since_change(results) or results.all_scored
        blocks.append(ReportTable("recalibration", title, header, counts, note, denominator=denominator))
    yield Section(_TITLE, blocks)


def _finding(results: Results, name: str, effects: list[str]) -> Finding:
    verdicts, since = {kind: _verdict(results, name, kind) for kind in KINDS}, _since_change(results)
    if "few" in verdicts.values():
        headline = "keep the cutoffs, as there are too few patients to fit new ones."
        return results.finding(name, headline, since and f"That is among {since}.")
    parts = [
        f"there is no cutoff {_FOR[kind]} yet" if verdict == "unset" else f"{verdict} the cutoff {_FOR[kind]}"
        for kind, verdict in verdicts.items()
    ]
    both = {"keep": "keep both cutoffs", "change": "change both cutoffs", "unset": "there are no cutoffs yet"}
    headline = both[verdicts["confident"]] if len(set(verdicts.values())) == 1 else ", and ".join(parts)
    among = f"That is among {since or results.all_scored}."
    text = sentences(*effects, among) if effects else "New ones show no clear gain."
    return results.finding(name, f"{headline}.", text, "unsure" if "change" in verdicts.values() else "plain")


def _effect(results: Results, kind: str, fitted: str, before: Figure, after: Figure) -> str:
    """Two counts that are written alike need not be equal, so nothing is said to stay."""
    counts = (map(results.count, pair) for pair in ((before.count, after.count), (before.rest, after.rest)))
    right, wrong = (
        f"be {old} either way" if old == new else f"go from {old} to {new}" for old, new in counts
    )
    if kind == "confident":
        return f"If it were confident from {fitted}, wrong diagnoses would {wrong}, and right ones {right}."
    return (
        f"If it ruled out up to {fitted}, missed cases would {wrong}, and patients rightly cleared {right}."
    )


def _points_section(results: Results) -> Iterator[Section]:
    rows, has_advice = [], results.study.analysis.recalibration
    for name in (name for name in results.outcomes if results.main[name, "auroc"].estimate is not None):
        for (fixed, target), figures in results.figures(POINTS).items():
            required = f"{'PPV' if fixed == 'ppv' else 'Specificity'}\N{NO-BREAK SPACE}{100 * target:g}%"
            cutoff, caught = figures[name, "threshold_rounded"].estimate, figures[name, "sensitivity"]
            sensitivity = NONE if cutoff is None else interval(caught, percent)
            rows.append([name, required, results.score(cutoff), sensitivity])
    note = "These cutoffs are not advised. They were chosen on these same patients, so new patients may fare worse."
    if any(NONE in row for row in rows):
        note += f" {NONE} No cutoff reaches that and still finds a case."
    title, denominator = "What one cutoff finds at a required specificity or PPV", results.denominator
    header = ["Diagnosis", "Required", "Cutoff", "Sensitivity"]
    table = ReportTable(
        POINTS.name, title, header, rows, note, labels=2, denominator=denominator, folded=has_advice
    )
    text = "The table shows what other cutoffs would find. For advice, set analysis.recalibration = true."
    opening = [] if has_advice else [Finding("No other cutoff was tested.", text)]  # else the advice opens it
    yield Section(_TITLE, [*opening, table] if rows else [])
