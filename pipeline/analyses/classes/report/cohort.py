"""Who was studied, and how they compare with the published patients."""

from collections.abc import Iterator

from pipeline.analyses.classes.report.results import ClassResults, View
from pipeline.analyses.classes.tables import CHARACTERISTICS, GUARDS
from pipeline.report.blocks import Block, Finding, Flow, Grid, Section
from pipeline.report.wording import HIDDEN, NONE, interval, listed, measured, percent, refusal_in_words
from pipeline.study.diagnosis import Group
from pipeline.tables.cohort import ATTRITION, RULE_EFFECTS
from pipeline.tables.published import CHART_REVIEW
from pipeline.tables.results import ALL, WITHHELD, Figure

_SHIFT = 0.5
_NOTE = "▲ ▼ Clearly higher or lower than in the published patients: by over half a standard deviation."


def published_grids(results: ClassResults) -> Iterator[Grid]:
    published, names = results.settings.published_beside(results.study.model), results.targets
    sizes, known = (published.patients, published.quartiles) if published else ({}, {})
    views = results.views(CHARACTERISTICS)
    rows = [["Patients", "here", *(results.count(results.coverage[name].n) for name in names)]]
    if sizes:
        rows.append(["", "published", *(f"{sizes[name]:,}" if name in sizes else NONE for name in names)])
    for (column,), view in views.items():
        rows.append([results.study.measurements[column], "here", *(_local(view, name) for name in names)])
        if column in known:
            rows.append(["", "published", *(_quartiles(*known[column].get(name, ())) for name in names)])
    if views and results.total:
        title = "Patient characteristics: median (interquartile range)"
        whom = f"the included patients with {results.target_words}" + ", and the published ones" * bool(known)
        yield Grid(
            "characteristics",
            title,
            ["Input", "Source", *names],
            rows,
            _NOTE if known else "",
            labels=2,
            whom=whom,
        )


def _local(view: View, name: str) -> str:
    if view[name, "median"].reason == WITHHELD:
        return HIDDEN
    values = (view[name, metric].estimate for metric in ("lower_quartile", "median", "upper_quartile"))
    return _mark(view[name, "shift"].exact) + _quartiles(*values)


def _mark(shift: Figure) -> str:
    if shift.estimate is None or shift.lower is None or shift.upper is None or abs(shift.estimate) <= _SHIFT:
        return ""
    return "▲ " if shift.lower > 0 else "▼ " if shift.upper < 0 else ""


def _quartiles(lower: float | None = None, median: float | None = None, upper: float | None = None) -> str:
    return NONE if median is None else f"{measured(median)} ({measured(lower)} to {measured(upper)})"


def section(results: ClassResults) -> Section:
    blocks = [_finding(results), *_flow(results), _diagnoses(results), *_guards(results), *_review(results)]
    return Section("The cohort", [*blocks, *published_grids(results), *_rule_effects(results)])


def _finding(results: ClassResults) -> Finding:
    count, scored, words = results.count, results.main[ALL, "scored"], []
    if results.differentials:
        words.append(
            f"Another {count(results.main[ALL, 'differential'].count)} have a differential diagnosis "
            f"({listed(results.differentials, 'or')}), which the model does not know. They count only where a "
            "table says so."
        )
    if scored.rest:
        words.append(f"The model gave no prediction for {count(scored.rest)} of the included patients.")
    headline = f"The model is judged on {results.whom}."
    return Finding(headline, " ".join(words))


def _flow(results: ClassResults) -> Iterator[Flow]:
    groups: list[Group] = list(dict.fromkeys(row["group"] for row in results.rows(ATTRITION)))
    columns = {
        f"{group.capitalize()} diagnoses: {', '.join(results.study.labels(group))}": _boxes(results, group)
        for group in groups
    }
    if columns:
        note = "A patient leaves at the first step that they fail."
        yield Flow("flow", "From candidates to the cohort", columns, note)


def _boxes(results: ClassResults, group: Group) -> list[tuple[str, str]]:
    first, *rows = (row for row in results.rows(ATTRITION) if row["group"] == group)
    count = results.count
    boxes = [
        (f"{count(first['remaining'])} patients with a record, in {count(first['encounters'])} stays", "")
    ]
    for row in (row for row in rows if results.study.applies(row["step"]) or row["excluded"]):
        words = results.study.cohort.criteria[row["step"]]
        boxes.append(
            (
                f"{count(row['remaining'])} {words.passed}",
                f"{count(row['excluded'])} excluded: {words.failed}",
            )
        )
    return boxes


def _diagnoses(results: ClassResults) -> Grid:
    rows = []
    for name, scored in results.coverage.items():
        title = f"{name}: {own}" if (own := results.study.label_title(name)) else name
        role = "target" if name in results.targets else "differential"
        if scored.n or name in results.classes or results.rows(ATTRITION):
            rows.append([title, role, *map(results.count, (scored.n, scored.rest, scored.count))])
    header = ["Diagnosis", "Role", "Included", "No prediction", "Scored"]
    return Grid("patients", "Patients by diagnosis", header, rows, labels=2, whom="all included patients")


def _guards(results: ClassResults) -> Iterator[Block]:
    study, views = results.study, {cause: view for (cause,), view in results.views(GUARDS).items()}
    for metric, title, heading in (
        ("refused", "Why the model gave no prediction", "Reason"),
        ("out_of_distribution", "Scored, but with an input outside the range of the training data", "Input"),
    ):
        counts = {cause: view[ALL, metric].count for cause, view in views.items() if view[ALL, metric].count}
        if total := counts.pop(ALL, None):
            rows = sorted(
                [study.measurements.get(cause) or refusal_in_words(study, cause), results.count(count)]
                for cause, count in counts.items()
            )
            rows.append([f"Any {heading.lower()}", results.count(total)])
            yield Grid(
                metric,
                title,
                [heading, "Patients"],
                rows,
                "The rarest are left out." * results.disclosure.rounds,
                whom="all included patients, each under every one that applies",
            )


def _review(results: ClassResults) -> Iterator[str]:
    for row in results.rows(CHART_REVIEW):
        yield (
            f"Coded diagnoses that a review of sampled charts confirmed: {results.count(row['figure'].count)} of "
            f"{results.count(row['figure'].n)}, or {interval(row['figure'], percent)}."
            if row["is_begun"]
            else "The diagnoses are as coded: no chart review has been read back yet."
        )


def _rule_effects(results: ClassResults) -> Iterator[Grid]:
    if lines := [[row["description"], results.count(row["patients"])] for row in results.rows(RULE_EFFECTS)]:
        note = "They settle what a paper's short list of filters leaves open."
        yield Grid(
            "rule_effects",
            "The finer rules of the cohort",
            ["Rule", "Patients affected"],
            lines,
            note,
            folded=True,
            whom="all patients with a record of a diagnosis, included or not",
        )
