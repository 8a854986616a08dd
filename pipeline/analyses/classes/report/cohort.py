"""Who was studied."""

from collections.abc import Iterator

from pipeline.analyses.classes.report import characteristics
from pipeline.analyses.classes.report.results import ClassResults
from pipeline.analyses.classes.tables import GUARDS
from pipeline.report.blocks import Block, Finding, Flow, Grid, Section
from pipeline.report.names import refusal_in_words
from pipeline.report.wording import interval, listed, percent
from pipeline.study.diagnosis import Group
from pipeline.tables.cohort import ATTRITION, RULE_EFFECTS
from pipeline.tables.results import ALL
from pipeline.tables.review import CHART_REVIEW


def section(results: ClassResults) -> Section:
    blocks = [_finding(results), *_flow(results), _diagnoses(results), *_guards(results), *_review(results)]
    return Section("The cohort", [*blocks, *characteristics.grids(results), *_rule_effects(results)])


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
