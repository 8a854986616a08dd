"""Drift in the report: whether the model has got worse and by how much, what else changed, and the evidence."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from operator import itemgetter

from pipeline.analyses.base import Results
from pipeline.analyses.monitoring import alarms as words
from pipeline.analyses.monitoring.alarms import HEADLINES, OF_RESULTS, inline, title, waiting, what
from pipeline.analyses.monitoring.trend import dots, judged, marks
from pipeline.analyses.samples import Row
from pipeline.report.blocks import DATE, Block, Finding, Lines, ReportTable
from pipeline.report.wording import decimal, estimate, listed, measured, percent, sentences, tenths
from pipeline.tables import monitoring as declared
from pipeline.tables.monitoring import AUROC, DRIFT, DRIFT_NOTES, DRIFT_STREAMS, OF_THE_MODEL, RATIO, SIDES
from pipeline.tables.results import Figure

_WATCHED = {
    **dict.fromkeys(OF_THE_MODEL, "the model's results"),
    "input": "the values of its inputs",
    "missingness": "how often they are missing",
    "code": "their codes",
    "unit": "their units",
}


def answer(results: Results) -> Finding:
    """For the top of the report, where the changes in the data are only named."""
    changes = []
    for headline in dict.fromkeys(headline for headline in HEADLINES.values() if headline != OF_RESULTS):
        if rows := [row for row in waiting(results) if HEADLINES[row["kind"]] == headline]:
            first, last = (f"{end(row['changed_on'] for row in rows):%B %Y}" for end in (min, max))
            when = f"from about {first}" if first == last else f"between {first} and {last}"
            changes.append(f"{headline} for {_named(results, rows)}, {when}.")
    state = of_the_model(results)
    return replace(state, text=sentences(state.text, *changes, _leads(results)))


def findings(results: Results) -> Iterator[Finding]:
    """For the section: the model, and then each other topic with what to do."""
    state, topics = of_the_model(results), [*words.topics(words.open_alarms(results))]
    of_model = [topic.action for topic in topics if topic.headline.startswith(OF_RESULTS)]
    yield replace(state, text=sentences(state.text, _leads(results), *of_model[:1]))
    for topic in topics[len(of_model) :]:
        text = sentences(topic.text, _values_held(results, topic.keys), topic.action.replace("`", '"'))
        yield Finding(topic.headline, text, "unsure")


def of_the_model(results: Results, size_alone: bool = False) -> Finding:
    """A loss that a later alarm has undone is none."""
    if not (alarms := waiting(results)):
        return _quiet(results)
    directed = (row for row in results.rows(DRIFT) if row["is_worse"] is not None)
    latest = {(row["kind"], row["subject"]): row for row in directed}
    worse = [row for row in latest.values() if row["is_worse"] and row in alarms]
    if not (of_model := worse or [row for row in alarms if row["kind"] in OF_THE_MODEL]):
        text = "No new alarm says that the model itself does worse, but such a change takes longer to show."
        return Finding("The data have changed.", text, "bad")
    alarm = max(of_model, key=itemgetter("changed_on", "kind"))
    text = sentences("" if size_alone else words.sentence(results.study, alarm), *_size(results, alarm))
    return Finding("The model has got worse." if worse else f"{OF_RESULTS}.", text, "bad")


def _quiet(results: Results) -> Finding:
    streams, notes = results.rows(DRIFT_STREAMS), results.rows(DRIFT_NOTES)
    noted = f"Small changes, which raise no alarm, are noted for {_named(results, notes)}." if notes else ""
    if results.rows(DRIFT):
        return Finding("No new drift.", sentences("Every alarm has been acknowledged.", noted), "plain")
    watched = list(dict.fromkeys(_WATCHED[row["kind"]] for row in streams if not row["reason"]))
    if not watched:
        reason = max(streams, key=itemgetter("patients"), default={"reason": "no input is known"})["reason"]
        return Finding("Drift cannot be judged yet.", f"The reason: {reason}.", "unsure")
    text = f"No change that matters shows in {listed(watched, 'or')}."
    text += " A small or recent one can still be unseen."
    few = "too few cases" if {results.verdicts.get(name) for name in results.outcomes} == {"few"} else None
    blind = [row["reason"] or few for row in streams if row["kind"] in OF_THE_MODEL]
    if blind and all(blind):
        text += f" The model's results cannot be judged yet: {blind[0]}."
        return Finding("No drift was found in the inputs.", sentences(text, noted))
    return Finding("No drift was found.", sentences(text, noted), "good")


def _named(results: Results, alarms: Iterable[Row]) -> str:
    subjects = dict.fromkeys(row["subject"] for row in alarms)
    names = ["the scores" if subject == AUROC else inline(results.study, subject) for subject in subjects]
    rest = len(names) - words.MOST_NAMED
    return listed([*names[: words.MOST_NAMED], f"{rest} others"] if rest > 1 else names)


def _leads(results: Results) -> str:
    leads = words.leads(words.open_alarms(results))
    return leads and f"{leads} That is a lead, and not a proven cause."


def _values_held(results: Results, keys: Sequence[str]) -> str:
    """A new code is not a new value."""
    changes, streams = results.rows(DRIFT) + results.rows(DRIFT_NOTES), results.rows(DRIFT_STREAMS)
    steady = {row["subject"] for row in streams if row["kind"] == "input" and not row["reason"]}
    steady -= {row["subject"] for row in changes if row["kind"] == "input"}
    recoded = (row for row in changes if row["key"] in keys and row["kind"] in ("code", "unit"))
    held = _named(results, (row for row in recoded if row["subject"] in steady))
    return held and f"No change shows in the values of {held}."


def _size(results: Results, alarm: Row) -> Iterator[str]:
    """In the terms of what raised the alarm, and in patients where they tell it."""
    rows = (row for row in results.rows(declared.DRIFT_SIZES) if row["key"] == alarm["key"])
    figures = {(row["metric"], row["side"]): row["figure"] for row in rows}

    def went(metric: str) -> str:
        """Empty where a side has nobody to count, or too few to share."""
        sides = [figures.get((metric, side), Figure()) for side in SIDES]
        counts = (f"{results.count(side.count)} of {results.count(side.n)}" for side in sides)
        return "went from {} to {}".format(*counts) if all(side.n for side in sides) else ""

    if alarm["kind"] == "calibration":
        seen = _shares([figures["observed", side] for side in SIDES])
        expected = _shares([figures["predicted", side] for side in SIDES])
        yield f"Before, {seen[0]} had {results.named(alarm['subject'])}, against {expected[0]} expected."
        yield f"Since then {seen[1]} did, against {expected[1]} expected."
    else:
        yield "The {} went from {} to {}.".format(alarm["measure"], *_sides(alarm))
    if change := went("wrong_confident_calls"):
        yield f"Wrong confident diagnoses {change}."
    elif change := went("wrong_overall_calls"):
        yield f"Wrong best guesses {change}."
    missed, false = went("missed_outcomes"), went("false_positives")
    if missed and false and alarm["kind"] != "calibration":
        yield f"At its threshold, missed outcomes {missed}. Among those with no outcome, the flagged {false}."


def _shares(figures: Sequence[Figure]) -> list[str]:
    """Whole percentages, where those tell the two apart."""
    whole = [estimate(figure, percent) for figure in figures]
    return whole if whole[0] != whole[1] else [estimate(figure, tenths) for figure in figures]


def _sides(alarm: Row) -> list[str]:
    if alarm["measure"].startswith("share"):
        return _shares([alarm[side] for side in SIDES])
    form = decimal if alarm["measure"] in (AUROC, RATIO) else measured
    return [estimate(alarm[side], form) for side in SIDES]


def evidence(results: Results) -> Iterator[Block]:
    settings, alarms = results.study.monitoring, results.rows(DRIFT)
    yield sentences(
        "Changes are sought every night, allowing for seasons and weekdays. Where nothing changes, the chance of a "
        f"false alarm is under {100 * settings.false_alarms_per_year:g}% a year.",
        f"That search starts on {settings.baseline_from}." if settings.baseline_from else "",
    )
    if alarms:
        yield _changes(results, "drift-alarms", "Drift alarms", alarms)
        rows = []
        for row in alarms:
            state = "Closed" if row["is_acknowledged"] else "Open"
            rows.append([row["key"], what(results.study, row), f"{row['raised_on']:%b %Y}", state])
        heading, header = "The keys by which to close the alarms", ["Key", "What changed", "Noticed", "State"]
        note = "To close an alarm, add its key to monitoring.acknowledged."
        yield ReportTable("drift-keys", heading, header, rows, note, labels=4, folded=True, denominator=None)
    if notes := results.rows(DRIFT_NOTES):
        yield _changes(results, "drift-notes", "Small changes, which raise no alarm", notes)
    for name, medians in groupby(results.rows(declared.INPUTS_BY_PERIOD), itemgetter("input")):
        shown = [row for row in medians if row["figure"].estimate is not None]
        if (changes := marks(results, "input", name)) and len({row["figure"].estimate for row in shown}) > 1:
            label, series = title(results.study, name), [dots("", shown, with_intervals=False)]
            axis = f"{results.title(name)} (median)"
            yield Lines(f"drift-{name}", f"{label}: median by period", DATE, axis, series, marks=changes)


def _changes(results: Results, name: str, heading: str, alarms: Sequence[Row]) -> ReportTable:
    study, rows = results.study, []
    for row in alarms:
        unit = study.measurements.get(row["subject"], "").removeprefix(title(study, row["subject"]))
        measure = row["measure"] + (unit if unit.startswith(",") and not row["before"].is_share else "")
        began = f"{row['changed_on']:%b %Y}"
        rows.append([f"{what(study, row)} ({measure})", words.cause(results, row), began, *_sides(row)])
    header = ["What changed", "At about that time", "Began", "Before it", "After it"]
    note = "A coincidence in time is a lead, and not a proven cause."
    denominator = f"{judged(results)}. A change in an input counts every patient, scored or not"
    return ReportTable(name, heading, header, rows, note, labels=3, denominator=denominator)
