"""How often the outcome happens, how well the model ranks, and whether its risks are right."""

from collections import defaultdict
from collections.abc import Iterator

from pipeline.analyses import alerts
from pipeline.analyses.base import Analysis, Results
from pipeline.analyses.samples import Row, Samples
from pipeline.analyses.verdict import outcome_answer, risks_finding, verdicts
from pipeline.metrics.bootstrap import LARGE_METHOD
from pipeline.metrics.shares import share_of
from pipeline.report.blocks import Block, Chart, Finding
from pipeline.report.wording import HIDDEN, allowing_for_chance, estimate, listed, percent, quoted, sentences
from pipeline.study.base import Study
from pipeline.study.in_words import capitalised
from pipeline.tables.results import ALL, Figure, figure_table

TABLE = figure_table("metrics", "The observed risk, and the model's discrimination and calibration")
_INCOMPLETE = "scored_with_a_missing_input"


def analyses(study: Study) -> Iterator[Analysis]:
    if study.target:
        methods = {
            "Statistics": "Censoring is made up for with weights from its Kaplan-Meier curve. Intervals are "
            f"95%, with standard errors from {study.analysis.resamples:,} resamples of patients: on the logit scale "
            "for the AUROC, on the log scale for ratios and the Brier score, and Wilson's for shares. "
            + LARGE_METHOD
        }
        yield Analysis.of(
            TABLE, _compute, answer=_answer, closing=_closing, verdicts=_verdicts, methods=methods
        )


def figures(samples: Samples) -> Iterator[tuple[str, Figure]]:
    """`observed` is the Aalen-Johansen risk at the horizon. Competing events are controls."""
    yield "observed", samples.share(samples.truth)
    if samples.study.has_model or samples.positive:
        yield from samples.area(samples.score).items()
    if samples.study.gives_risk or samples.positive:
        yield "observed_expected", samples.observed_expected()
        yield "brier", samples.mean((samples.truth - samples.risk) ** 2)


def _compute(samples: Samples) -> Iterator[Row]:
    for group, own in samples.groups():
        line = own.scored.calibration_line() if samples.study.gives_risk else {}
        yield from (
            own.scored.row(*each) | {"group": group} for each in (*figures(own.scored), *line.items())
        )
    if samples.study.has_episodes:
        yield from alerts.main_figures(samples)
    scored = samples.scored
    if (lacks := scored.frame[samples.study.behind_formulas].isna().any(axis="columns").to_numpy()).any():
        yield scored.row(_INCOMPLETE, scored.bootstrap.of_patients(share_of(lacks), lacks, ~lacks))


def _main(results: Results) -> defaultdict[str, Figure]:
    return defaultdict(
        Figure,
        {
            row["metric"]: row["figure"]
            for row in results.rows(TABLE)
            if (row["group"], row["class"]) == (ALL, results.study.outcome.name)
        },
    )


def _verdicts(results: Results) -> Iterator[tuple[str, str]]:
    study, found = results.study, _main(results)
    if study.has_model:
        yield from verdicts(study, study.outcome.name, found["auroc"], found["observed_expected"])


def _answer(results: Results) -> Iterator[Block]:
    found, study = _main(results), results.study
    if study.has_model:
        yield from outcome_answer(results, found["auroc"], found["observed_expected"])
    yield from filter(None, [risks_finding(results, found["observed_expected"])])
    if not study.has_episodes:  # else the answer counts the stays with the outcome
        yield _how_common(results, found["observed"])
    if _INCOMPLETE in found:
        many = results.part(found[_INCOMPLETE]) if found[_INCOMPLETE].count else "some"
        names = listed([quoted(study.title_of(name)) for name in study.behind_formulas], "or")
        yield Finding(
            f"{capitalised(many)} {results.unit} were scored although a value was missing.",
            "A formula input gave a result all the same, as least, greatest, coalesce and ELSE do. If that is not "
            f"meant, add a criterion on {names}, or move the formula into model.score.",
            "unsure",
        )
    if study.hindsight:
        names = listed([quoted(study.title_of(name)) for name in study.hindsight])
        yield f"In live use it may do worse, since it reads what was not yet known when it predicts: {names}."


def _closing(results: Results) -> Iterator[Block]:
    return (block for block in _answer(results) if not isinstance(block, Chart))


def _how_common(results: Results, observed: Figure) -> Finding:
    if observed.estimate is None and observed.at_most is None and observed.at_least is None:
        headline = f"The risk of {results.outcome} cannot be given: {observed.reason}."
    else:
        headline = f"The risk of {results.outcome} was {estimate(observed, percent)}."
    seen, everyone = results.part(observed), f"{results.count(observed.n)} {results.unit}"
    return Finding(
        headline,
        sentences(
            f"It was seen {'in' if results.unit == 'patients' else 'after'} {seen} of {everyone}."
            * (seen != HIDDEN),
            "The risk makes up for those whose follow-up ended early."
            * results.study.outcome.may_be_censored,
            allowing_for_chance(observed, percent),
        ),
    )
