"""What the model finds at the threshold that just reaches a required specificity or PPV."""

from collections.abc import Iterator

import numpy as np

from pipeline.analyses.base import Analysis, Figures, Results
from pipeline.analyses.samples import Rows, Samples
from pipeline.metrics.intervals import widened
from pipeline.metrics.ranking import Ranking, operating_point, rounded_alike
from pipeline.metrics.shares import agreement
from pipeline.report.blocks import Block, Finding, ReportTable, Section
from pipeline.report.wording import HIDDEN, NONE, estimate, exactly, interval, percent
from pipeline.study.base import Study
from pipeline.tables.results import WITHHELD, figure_table
from pipeline.tables.schema import NUMBER, TEXT, Column

TITLE = "Would other cutoffs do better?"
TABLE = figure_table(
    "operating_points",
    "The sensitivity at a given specificity or PPV, among target patients",
    Column("fixed", TEXT, "`specificity` or `ppv`"),
    Column("target", NUMBER, "The least that it may be"),
)
_NOTE = (
    "These cutoffs are for illustration, and are not advised. They were chosen on these same patients, so new patients "
    "may fare worse."
)
_METHOD = "Each resample chooses its own threshold. An interval is the wider of the bootstrap's and Wilson's."


def analyses(study: Study) -> Iterator[Analysis]:
    if study.analysis.specificities or study.analysis.ppvs:
        yield Analysis.of(TABLE, _compute, sections=_section, methods={"Operating points": _METHOD})


def _compute(everyone: Samples) -> Rows:
    settings = everyone.study.analysis
    wanted = [
        *(("specificity", least) for least in settings.specificities),
        *(("ppv", least) for least in settings.ppvs),
    ]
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


def _section(results: Results) -> Iterator[Section]:
    rows = [
        [name, *_cells(figures, name, fixed, target)]
        for name in results.outcomes
        for (fixed, target), figures in results.figures(TABLE).items()
        if results.main[name, "auroc"].estimate is not None
    ]
    if not rows:
        return
    has_advice = results.study.analysis.recalibration
    header = ["Diagnosis", "Required", "In words", "Cutoff", "Sensitivity"]
    title = "What one cutoff finds at a required specificity or PPV"
    blocks: list[Block] = [
        ReportTable(
            TABLE.name,
            title,
            header,
            rows,
            _NOTE,
            labels=3,
            denominator=results.denominator,
            folded=has_advice,
        )
    ]
    if not has_advice:  # else that opens the section
        text = "The table shows what other cutoffs would find. For advice, set analysis.recalibration = true."
        blocks.insert(0, Finding("No other cutoff was tested against the present ones.", text))
    yield Section(TITLE, blocks)


def _cells(figures: Figures, name: str, fixed: str, target: float) -> list[str]:
    threshold, sensitivity = figures[name, "threshold_rounded"], figures[name, "sensitivity"]
    required = f"{'PPV' if fixed == 'ppv' else 'Specificity'}\N{NO-BREAK SPACE}{100 * target:g}%"
    if threshold.estimate is None:
        return [required, "No cutoff reaches that and still finds a case.", NONE, NONE]
    if fixed == "ppv":
        cost = f"at least {100 * target:g} of 100 flagged have it"
    else:
        cost = f"flags at most {100 - 100 * target:g} of 100 without"
    words = f"Of 100 patients with {name} it finds {estimate(sensitivity, percent).removesuffix('%')}, and {cost}."
    shown = HIDDEN if sensitivity.reason == WITHHELD else words
    return [required, shown, exactly(threshold.estimate), interval(sensitivity, percent)]
