"""The time since a model went live. Acting on it changes the outcomes, so that time is described and never judged."""

from collections.abc import Iterator
from itertools import product

from pipeline.analyses import performance
from pipeline.analyses.base import Analysis, Results
from pipeline.analyses.samples import Rows, Samples, is_live
from pipeline.report.blocks import Finding, ReportTable, Section
from pipeline.report.wording import decimal, interval, percent
from pipeline.study.base import Study
from pipeline.tables.results import figure_table

TABLE = figure_table("since_live", "The main figures of the samples since the model went live")
_LINES = {
    "observed": ("Observed risk", percent),
    "auroc": ("AUROC", decimal),
    "observed_expected": ("Cases observed over predicted", decimal),
}
_WHY = (
    "If acting on the model works, the patients whom it flags do better than it predicts. It then seems to rank less "
    "well, and its risks seem too high."
)


def analyses(study: Study) -> Iterator[Analysis]:
    if study.analysis.live_since:
        yield Analysis.of(TABLE, _compute, sections=_section, answer=_answer, judges=False)


def _compute(everyone: Samples) -> Rows:
    for samples in everyone.where(is_live(everyone.study, everyone.frame)).outcomes():
        yield from samples.rows(performance.figures(samples))


def _answer(results: Results) -> Iterator[Finding]:
    day = results.study.analysis.live_since
    yield Finding(f"The model is judged only on the time before it went live, on {day}.", _WHY)


def _section(results: Results) -> Iterator[Section]:
    day, since, rows = results.study.analysis.live_since, results.figures(TABLE)[()], []
    for name, (metric, (label, form)) in product(results.outcomes, _LINES.items()):
        before = results.risk(name) if metric == "observed" else results.main[name, metric]
        if after := since.get((name, metric)):
            rows.append([results.about(name, label), interval(before, form), interval(after, form)])
    title, header = "Before and since it went live", ["Figure", "Before", "Since"]
    denominator = f"the scored {results.unit} before {day}, and those from that day on"
    table = ReportTable(TABLE.name, title, header, rows, denominator=denominator)
    finding = Finding("The figures since then are no verdict, and no reason to recalibrate.", _WHY)
    yield Section("What has happened since it went live?", [finding, table])
