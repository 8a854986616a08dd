"""What the model finds at the threshold that just reaches a required specificity or PPV."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from pipeline.analyses.base import Analysis, Results
from pipeline.analyses.samples import Rows, Samples
from pipeline.metrics.intervals import widened
from pipeline.metrics.ranking import Ranking, operating_point, rounded_alike
from pipeline.metrics.shares import agreement
from pipeline.report.blocks import Finding, ReportTable, Section
from pipeline.report.wording import NONE, interval, percent
from pipeline.study.base import Study
from pipeline.tables.results import figure_table
from pipeline.tables.schema import NUMBER, TEXT, Column

TITLE = "Would other cutoffs do better?"
TABLE = figure_table(
    "operating_points",
    "The sensitivity at a given specificity or PPV, among target patients",
    Column("fixed", TEXT, "`specificity` or `ppv`"),
    Column("target", NUMBER, "The least that it may be"),
)
_NOTE = (
    "These cutoffs are not advised. They were chosen on these same patients, so new patients may fare worse."
)
_METHOD = "Each resample chooses its own threshold. An interval is the wider of the bootstrap's and Wilson's."


def analyses(study: Study) -> Iterator[Analysis]:
    if study.analysis.specificities or study.analysis.ppvs:
        yield Analysis.of(TABLE, _compute, sections=_section, methods={"Operating points": _METHOD})


def _compute(everyone: Samples) -> Rows:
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


def _section(results: Results) -> Iterator[Section]:
    rows, has_advice = [], results.study.analysis.recalibration
    for name in (name for name in results.outcomes if results.main[name, "auroc"].estimate is not None):
        for (fixed, target), figures in results.figures(TABLE).items():
            required = f"{'PPV' if fixed == 'ppv' else 'Specificity'}\N{NO-BREAK SPACE}{100 * target:g}%"
            cutoff, found = figures[name, "threshold_rounded"].estimate, figures[name, "sensitivity"]
            rows.append(
                [name, required, results.score(cutoff), NONE if cutoff is None else interval(found, percent)]
            )
    header = ["Diagnosis", "Required", "Cutoff", "Sensitivity"]
    is_unreached = any(NONE in row for row in rows)
    note = f"{_NOTE} {NONE} No cutoff reaches that and still finds a case." if is_unreached else _NOTE
    title, whom = "What one cutoff finds at a required specificity or PPV", results.denominator
    table = ReportTable(TABLE.name, title, header, rows, note, labels=2, denominator=whom, folded=has_advice)
    text = "The table shows what other cutoffs would find. For advice, set analysis.recalibration = true."
    if rows:  # advice on the cutoffs opens the section, if there is any
        yield Section(TITLE, [table] if has_advice else [Finding("No other cutoff was tested.", text), table])
