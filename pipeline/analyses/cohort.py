"""The section on the cohort: its dates, its flow chart, and the samples that the model should not score."""

from collections.abc import Iterable, Iterator
from functools import partial
from operator import itemgetter

import numpy as np
import pandas as pd

from pipeline.analyses.base import Analysis, Digest, Results, stored_rows
from pipeline.analyses.samples import Row, Rows, Samples, is_dated, is_live
from pipeline.metrics.arrays import Flags
from pipeline.metrics.shares import share
from pipeline.report.blocks import Block, Finding, Flow, ReportTable, Section
from pipeline.report.disclosure import Disclosure, Tally
from pipeline.report.wording import interval, listed, percent, refusal_in_words, sentences
from pipeline.scoring.predict import impossible
from pipeline.study.base import Study
from pipeline.study.in_words import samples_noun
from pipeline.tables.cohort import ATTRITION, ONE_FLOW, REASON_SEPARATOR, RULE_EFFECTS
from pipeline.tables.collection import Tables
from pipeline.tables.published import CHART_REVIEW
from pipeline.tables.results import ALL, figure_table
from pipeline.tables.schema import COUNT, DAY, TEXT, Column, Table

DATES = Table(
    "date_range",
    "The days of the first and the last included sample; empty where no sample has a date",
    (
        Column("first", DAY, "In the study's time zone"),
        Column("last", DAY, "In the study's time zone"),
        Column("patients", COUNT, "Those who have a sample with a date"),
        Column("data_end", DAY, "The last day to which a sample was followed; else `last`"),
    ),
)
GUARDS = figure_table(
    "guards",
    "The samples that were refused a prediction, are out of distribution or have an impossible value, by cause",
    Column("cause", TEXT, "The reason or the input; `all` for any"),
)
_GUARD_TABLES = {
    "refused": ("Why the model gave no prediction", "Reason"),
    "out_of_distribution": ("Scored, but with an input outside the range of the training data", "Input"),
    "impossible": ("Values that cannot be right", "Fault"),
}
_MOST_CAUSES = 10
NEEDS = (ATTRITION.name, RULE_EFFECTS.name, CHART_REVIEW.name)


def analyses(study: Study) -> Iterator[Analysis]:
    if study.has_model:
        yield Analysis.of(GUARDS, _guards, answer=_impossible_values, closing=_impossible_values)


def _guards(samples: Samples) -> Rows:
    yield samples.tallied(~samples.is_scored).row(ALL, "refused", cause=ALL)
    for _, reasons in samples.inputs(["refusal"]):
        for reason, rows in _by_cause(reasons, REASON_SEPARATOR):
            yield samples.tallied(rows).row(ALL, "refused", cause=reason)
    scored, has_range = samples.scored, bool(samples.study.model.training_range)
    for _, inputs in scored.inputs(["out_of_distribution_inputs"] if has_range else []):
        for cause, rows in ((ALL, inputs.notna().to_numpy()), *_by_cause(inputs, ", ")):
            yield scored.tallied(rows).row(ALL, "out_of_distribution", cause=cause)
    if samples.origin.table is not None:  # a run uses no such value, but a table is taken as it is
        numbers = samples.frame.filter([*samples.study.measurements]).select_dtypes("number")
        checks = (impossible(samples.study, name, samples.numbers(name)) for name in numbers.columns)
        faults = [(cause, rows) for check in checks for cause, rows in check if rows.any()]
        for cause, rows in [(ALL, np.any([rows for _, rows in faults], axis=0)), *faults] if faults else []:
            yield samples.tallied(rows).row(ALL, "impossible", cause=cause)


def _by_cause(lists: "pd.Series[str]", separator: str) -> Iterator[tuple[str, Flags]]:
    """Each cause that a row's text lists, and the rows that list it."""
    codes, texts = pd.factorize(lists)
    causes = [text.split(separator) for text in texts]
    for cause in dict.fromkeys(cause for listed_causes in causes for cause in listed_causes):
        yield cause, np.array([*(cause in listed_causes for listed_causes in causes), False])[codes]


def dates(samples: Samples) -> Rows:
    """The one row of `DATES`, if any sample has a date."""
    frame, zone = samples.frame, samples.study.mapping.time_zone
    if is_dated(frame) and (times := frame["at"]).notna().any():
        is_followed = samples.origin.table is None and "days" in frame  # a table has a unit of its own
        days = frame["days"].fillna(0) if is_followed else pd.Series(0, frame.index)
        longest = ((times - times.min()) / pd.Timedelta(days=1) + days).idxmax()
        ends = times.min(), times.max(), times[longest] + pd.Timedelta(days=days[longest])
        first, last, end = (time.floor("s").to_pydatetime().astimezone(zone).date() for time in ends)
        row = {"first": first, "last": last, "data_end": end}
        yield row | {"patients": samples.bootstrap.patients_in(times.notna().to_numpy())}


def period(results: Results) -> str:
    """A sentence, or nothing where there are no dates or they would be those of a handful of patients."""
    for row in (row for row in results.rows(DATES) if row["patients"]):
        first, last, end = (f"{row[name]:%B %Y}" for name in ("first", "last", "data_end"))
        study, months = results.study, f"from {first} to {last}" if first != last else f"in {first}"
        is_repeated = study.is_scored and not study.cohort.is_once
        what = "Predictions were made" if is_repeated else "Patients entered the cohort"
        what = what if results.is_run else "The rows are dated"
        return f"{what} {months}{'' if end == last else f', and follow-up ran until {end}'}."
    return ""


def data_end(results: Results) -> str:
    """A sentence that says when the data end."""
    for row in (row for row in results.rows(DATES) if row["patients"]):
        what = "data in this report" if results.is_run else f"predictions with a known {results.task.noun}"
        return f"The {what} end in {row['data_end']:%B %Y}."
    if results.rows(DATES) or results.is_run:
        return "Too few patients have a date to say when the data end."
    if results.study.monitoring.enabled:  # a table with no labels, whose periods show its dates
        return ""
    return "It is not known when the data end, since no dates were read from the table (--date)."


def digests(study: Study) -> dict[str, Digest]:
    return {
        ATTRITION.name: partial(_attrition, study),
        RULE_EFFECTS.name: partial(stored_rows, RULE_EFFECTS),
        CHART_REVIEW.name: _review,
    }


def _attrition(study: Study, tables: Tables) -> Iterator[Row]:
    """Each step of the flow chart. `shown` is what remains after it, as the shared copy counts.

    Where patients have several candidates, those of a few patients are taken to be none: at the step that leaves them
    out, and in every box before it. Else the difference of two boxes would give them back.
    """
    rows, shared = stored_rows(ATTRITION, tables), Disclosure(study.analysis.min_count)
    patients, shown = {}, [row["remaining"] for row in rows]
    if _repeats_patients(rows):
        decisions = tables.select("decisions", ["patient_id", "excluded_at"]).dropna(subset="excluded_at")
        patients = decisions.groupby("excluded_at")["patient_id"].nunique().to_dict()
        parts = [Tally(row["excluded"], patients.get(row["step"])) for row in rows]
        parts += _members(study, rows[-1], tables)
        kept = [0 if shared.are_few(part.patients) else part.total for part in parts]
        shown = [sum(kept[at + 1 :]) for at in range(len(rows))]
    largest = max(rows, key=itemgetter("excluded"), default=None)
    for row, remaining in zip(rows, shown, strict=True):
        yield row | {
            "shown": remaining,
            "excluded": Tally(row["excluded"], patients.get(row["step"])),
            "encounters": Tally(row["encounters"], row.get("patients")),
            "is_largest": row is largest,
        }


def _repeats_patients(steps: Iterable[Row]) -> bool:
    return any(step.get("patients") not in (None, step["remaining"]) for step in steps)


def _members(study: Study, last_step: Row, tables: Tables) -> list[Tally]:
    """The cohort in the parts that the model's figures count or leave out: by having a score, and by going live."""
    if "predictions" not in tables or tables.row_count("predictions") != last_step["remaining"]:
        return [Tally(last_step["remaining"], last_step["patients"])]
    predictions = tables.select("predictions", ["patient_id", "at", "refusal"])
    parts = predictions["patient_id"].groupby([predictions["refusal"].isna(), is_live(study, predictions)])
    return [Tally(len(patients), patients.nunique()) for _, patients in parts]


def _review(tables: Tables) -> Iterator[Row]:
    for row in stored_rows(CHART_REVIEW, tables):
        yield {"is_begun": row["reviewed"] > 0, "figure": share(row["confirmed"], row["reviewed"])}


def _causes(results: Results, metric: str) -> dict[str, int]:
    """The counts of `guards` that this copy shows, commonest first. That of `ALL` leads."""
    rows = [row for row in results.rows(GUARDS) if row["metric"] == metric and row["figure"].count]
    rows.sort(key=lambda row: (row["cause"] != ALL, -row["figure"].count, row["cause"]))
    return {row["cause"]: row["figure"].count for row in rows}


def refused(results: Results) -> str:
    count = _causes(results, "refused").get(ALL)
    words = f"The model gave no prediction for {results.count(count)} of the included {_included(results)}."
    return words if count else ""


def _impossible_values(results: Results) -> Iterator[Finding]:
    """It warns as `score` does."""
    counts = _causes(results, "impossible")
    if total := counts.pop(ALL, None):
        words = [f"{cause} ({count})." for cause, count in _commonest(results, counts)[:2]]
        words.append("The figures of the inputs include them.")
        if any("looks like" in cause for cause in counts):
            words.append("If a whole column is in another unit, say so with --unit NAME=UNIT.")
        headline = f"Rows with a value that cannot be right: {results.count(total)}."
        yield Finding(headline, sentences(*words), "unsure")


def _commonest(results: Results, counts: dict[str, int]) -> list[tuple[str, str]]:
    study, causes = results.study, [*counts][:_MOST_CAUSES]
    titles = (study.measurements.get(cause) or refusal_in_words(study, cause) for cause in causes)
    return [(title, results.count(counts[cause])) for title, cause in zip(titles, causes, strict=True)]


def section(results: Results) -> Section:
    parts = (_flow, _diagnoses, _guard_tables, _chart_review, _rule_effects)
    blocks: list[Block] = [block for part in parts for block in part(results)]
    return Section("The cohort", [_conclusion(results), *blocks] if blocks else [])


def _candidates(results: Results) -> str:
    """What the flow chart counts."""
    if not results.is_run:
        return "rows"
    return "patients" if results.study.cohort.groups else samples_noun(results.study.cohort)


def _included(results: Results) -> str:
    return "patients" if results.unit == "patients" else _candidates(results)


def _remaining(results: Results, step: Row) -> str:
    return results.count(step["shown" if results.disclosure.rounds else "remaining"])


def _conclusion(results: Results) -> Finding:
    count, steps, candidates, words = results.count, results.rows(ATTRITION), _candidates(results), []
    if steps and steps[0]["group"] == ONE_FLOW:
        first, last = _remaining(results, steps[0]), _remaining(results, steps[-1])
        headline = f"Of {first} {candidates}, {last} are in the cohort."
        words.append(f"They belong to {count(steps[-1]['patients'])} patients.")
        if candidates in ("ward rounds", "assessments"):
            words.append(f"The {candidates} are the times at which the study would make a prediction.")
        for step in (step for step in steps if step["is_largest"] and step["excluded"]):
            failed = results.study.cohort.criteria[step["step"]].failed
            words.append(f"The largest group that was left out: {count(step['excluded'])} {failed}.")
    else:
        subject = "The model is judged on" if results.study.has_model else "The report describes"
        headline = f"{subject} {results.denominator}."
    if results.differentials:
        words.append(
            f"Another {count(results.main[ALL, 'differential'].count)} have a differential diagnosis "
            f"({listed(results.differentials, 'or')}), which the model does not know. They count only where a table "
            "says so."
        )
    return Finding(headline, sentences(*words, refused(results)))


def _flow(results: Results) -> Iterator[Flow]:
    """It has a column for each group of index events."""
    study, candidates, columns = results.study, _candidates(results), dict[str, list[tuple[str, str]]]()
    for step in results.rows(ATTRITION):
        labels = ", ".join(study.labels(step["group"]))
        title = f"{step['group'].capitalize()} diagnoses: {labels}" if labels else f"All {candidates}"
        if study.applies(step["step"]) or step["excluded"]:
            boxes, (remains, left) = columns.setdefault(title, []), _box(results, step, candidates)
            if len(boxes) > 1 and boxes[-1][0] == remains:  # two boxes that read alike become one
                left = f"{boxes.pop()[1]}\n{left}"
            boxes.append((remains, left))
    unscored = _causes(results, "refused").get(ALL)
    if columns and unscored and not (study.cohort.groups or study.analysis.live_since):
        scored = f"{results.count(results.risk(results.outcomes[0]).n)} {candidates} with a score"
        next(iter(columns.values())).append((scored, f"{results.count(unscored)} got no score"))
    note = "A candidate leaves at the first criterion that is not met."
    if results.disclosure.rounds and _repeats_patients(results.rows(ATTRITION)):
        note += (
            f" Where a step leaves out the {candidates} of fewer than {results.disclosure.min_count} patients, "
            "or the model cannot score them, no box counts them."
        )
    if columns:
        yield Flow("flow", "From candidates to the cohort", columns, note)


def _box(results: Results, step: Row, candidates: str) -> tuple[str, str]:
    """What remains after a step, and what left at it."""
    count, criterion = results.count, results.study.cohort.criteria.get(step["step"])
    if candidates != "patients":
        remains = f"{candidates}, of {count(step['patients'])} patients"
    elif criterion:
        remains = criterion.passed
    else:
        remains = f"patients with a record, in {count(step['encounters'])} stays"
    if criterion is None:
        return f"{_remaining(results, step)} {remains}", ""
    is_clause = criterion.failed.startswith(("that ", "whose "))
    left = f"{count(step['excluded'])} excluded{'' if is_clause else ':'} {criterion.failed}"
    return f"{_remaining(results, step)} {remains}", left


def _diagnoses(results: Results) -> Iterator[ReportTable]:
    rows = []
    for name, scored in results.diagnoses.items():
        title = f"{name}: {stated}" if (stated := results.study.label_title(name)) else name
        role = "target" if name in results.targets else "differential"
        if scored.n or name in results.outcomes or results.is_run:
            rows.append([title, role, *map(results.count, (scored.n, scored.rest, scored.count))])
    if rows:
        header = [
            "Diagnosis",
            "Role",
            "Included",
            *(("No prediction", "Scored") if results.study.has_model else ()),
        ]
        rows, unit = [row[: len(header)] for row in rows], _included(results)
        title, denominator = f"{unit.capitalize()} by diagnosis", f"all included {unit}"
        yield ReportTable("patients", title, header, rows, labels=2, denominator=denominator)


def _guard_tables(results: Results) -> Iterator[ReportTable]:
    unit = _included(results)
    for metric, (title, heading) in _GUARD_TABLES.items():
        counts = _causes(results, metric)
        if total := counts.pop(ALL, None):
            rows = [*_commonest(results, counts), (f"Any {heading.lower()}", results.count(total))]
            is_cut = results.disclosure.rounds or len(counts) > _MOST_CAUSES
            note = "The rarest are left out." if is_cut else ""
            denominator = f"all included {unit}, each under every {heading.lower()} that applies"
            yield ReportTable(
                metric, title, [heading, unit.capitalize()], rows, note, denominator=denominator
            )


def _chart_review(results: Results) -> Iterator[str]:
    for row in results.rows(CHART_REVIEW):
        confirmed = row["figure"]
        if row["is_begun"]:
            yield (
                f"A review of {results.count(confirmed.n)} sampled charts confirmed the {results.task.noun} in "
                f"{results.part(confirmed)}, or {interval(confirmed, percent)}."
            )
        else:
            yield f"Each {results.task.noun} is taken as recorded: no chart review has been read back yet."


def _rule_effects(results: Results) -> Iterator[ReportTable]:
    if rows := [[row["description"], results.count(row["patients"])] for row in results.rows(RULE_EFFECTS)]:
        title, header = "The finer rules of the cohort", ["Rule", "Patients affected"]
        note = "They settle what a paper's short list of filters leaves open."
        denominator = "all patients with a record of a diagnosis, included or not"
        yield ReportTable("rule_effects", title, header, rows, note, folded=True, denominator=denominator)
