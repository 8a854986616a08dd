"""An alarm's key, and the alarms in words: in a message, and in the report with their size and the evidence.

A message holds no value and no count, and dates no finer than a month.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date
from itertools import groupby, product
from operator import itemgetter

from pipeline.analyses.base import Results
from pipeline.analyses.monitoring.trend import dots, judged, marks
from pipeline.analyses.monitoring.watched import inline, resources, title
from pipeline.analyses.samples import Row
from pipeline.report.blocks import DATE, Block, Finding, Lines, ReportTable
from pipeline.report.wording import decimal, estimate, listed, measured, percent, sentences, tenths
from pipeline.study.base import Study
from pipeline.study.in_words import capitalised
from pipeline.tables import monitoring as declared
from pipeline.tables.monitoring import (
    AUROC,
    DRIFT,
    DRIFT_NOTES,
    DRIFT_STREAMS,
    MISSING,
    OF_THE_MODEL,
    RATIO,
    SHIFTED,
    SIDES,
)
from pipeline.tables.results import Figure

MOST_NAMED, _OF_RESULTS = 3, "The model's results changed"
_HEADLINES = {
    **dict.fromkeys(OF_THE_MODEL, _OF_RESULTS),
    "input": "Values changed",
    "missingness": "The share of missing values changed",
    **dict.fromkeys(("code", "unit"), "Codes or units changed"),
}
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_KEY = re.compile(rf"(?P<stream>.+)-(?P<year>\d{{4}})(?:-(?P<month>{'|'.join(_MONTHS)})|-(?P<nth>[1-9]\d?))?")
_DIRECTIONS = {"higher": "rose", "lower": "fell", "wider": "spread out", "narrower": "drew together"}
_FROM_ABOUT, _IN_ABOUT, _TO_DO = ", from about ", "In about ", " What to do: "
_WATCHED = {
    **dict.fromkeys(OF_THE_MODEL, "the model's results"),
    "input": "the values of the inputs",
    "missingness": "how often they are missing",
    "code": "their codes",
    "unit": "their units",
}


def key_of(kind: str, subject: str, raised: date) -> str:
    return f"{kind}-{subject.replace(' ', '_')}-{raised.year}-{_MONTHS[raised.month - 1]}"


def already_seen(seen: Iterable[str], alarms: Mapping[str, date | None]) -> set[str]:
    """Of the alarms, each given with its beginning if that is known, those that the `seen` keys stand for.

    A key stands for at most one alarm of a stream, and for none that was raised after its month. Patients who are
    entered late can bring an alarm forward by a little. A key may also give only a year, and the alarm's number in it.
    Such an alarm may now be raised a year sooner or later, and one on the Brier score as one on the model's results.
    """
    streams: dict[str, dict[int, str]] = {}
    for key in alarms:
        if (form := _KEY.fullmatch(key.casefold())) and form["month"]:
            streams.setdefault(form["stream"], {})[_month_of(form)] = key
    closed, forms = set(seen) & set(alarms), (_KEY.fullmatch(key.casefold()) for key in seen)
    for form, (stream, keys) in product(filter(None, forms), streams.items()):
        is_of_brier = form["stream"] == "score-brier_score" and stream.startswith(OF_THE_MODEL[:2])
        if form["month"]:
            near = [raised for raised in sorted(keys) if 0 <= _month_of(form) - raised < 3][-1:]
        else:
            year, nth = int(form["year"]), int(form["nth"] or 1)
            begun = [raised for raised in sorted(keys) if (alarms[keys[raised]] or date.min).year <= year]
            near = [raised for raised in begun if raised // 12 == year][nth - 1 : nth]
            near = near or [raised for raised in begun if nth == 1 and abs(raised // 12 - year) == 1][-1:]
        closed.update(keys[raised] for raised in near if is_of_brier or form["stream"] == stream)
    return closed


def _month_of(key: re.Match[str]) -> int:
    return 12 * int(key["year"]) + _MONTHS.index(key["month"])


def open_alarms(results: Results) -> dict[str, str]:
    """By key, oldest first: what changed and when, what else did, and what to do."""
    study = results.study
    return {
        row["key"]: sentences(_sentence(study, row), _lead(results, row)) + _TO_DO + _advice(study, row)
        for row in _waiting(results)
    }


def _waiting(results: Results) -> list[Row]:
    return [row for row in results.rows(DRIFT) if not row["is_acknowledged"]]


def message(alarms: Mapping[str, str]) -> str:
    """Of open alarms, however many they are: the newest few of each topic. What they share is given once."""
    topics: dict[tuple[str, str], list[tuple[str, str, str]]] = {}
    leads, lines = [], []
    for key, words in alarms.items():
        words, *action = words.partition(_TO_DO)
        words, *factor = words.partition(f" {_IN_ABOUT}")
        topic = _HEADLINES.get(key.partition("-")[0], _OF_RESULTS), "".join(action)
        topics.setdefault(topic, []).append(words.rpartition(_FROM_ABOUT))
        leads.append("".join(factor).strip())
    for headline, to_do in sorted(topics, key=lambda topic: [*_HEADLINES.values()].index(topic[0])):
        parts = topics[headline, to_do]
        month, *other_months = {month for *_, month in parts}
        shown = ("".join(part) if other_months else f"{part[0]}." for part in parts[-MOST_NAMED:])
        more = f"The report lists {len(parts) - MOST_NAMED} more." if len(parts) > MOST_NAMED else ""
        ending = "." if other_months else _FROM_ABOUT + month
        lines.append(f"- {headline}{ending} {sentences(*shown, more)}{to_do}")
    if any(leads):
        lines.append(f"- A lead, and not a proven cause: {_newest(leads)}")
    return "\n".join(lines)


def _newest(leads: Iterable[str]) -> str:
    return sentences(*[*dict.fromkeys(filter(None, leads))][-MOST_NAMED:])


def _lead(results: Results, alarm: Row) -> str:
    return (words := _cause(results, alarm)) and f"{_IN_ABOUT}{alarm['factor_changed_on']:%B %Y}, {words}."


def _advice(study: Study, alarm: Row) -> str:
    """It goes by where the input comes from."""
    kind, sources = alarm["kind"], resources(study, alarm["subject"])
    if kind == "score":
        return "Tell whoever relies on the model, and show them the report."
    if kind in OF_THE_MODEL:
        truth = study.task.noun
        return f"Check that each {truth} is recorded and exported as before, and tell whoever relies on the model."
    if kind in ("code", "unit"):
        return "Ask the laboratory whether its method changed too, and check the mapping with `fhir-cohort doctor`."
    if "Observation" in sources and kind == "missingness":
        return "Look for an unknown code or unit with `fhir-cohort doctor`, and ask if it is measured less."
    if "Observation" in sources:
        return "Ask whether the way it is measured, or the patients, changed. A tenfold change is usually a wrong unit."
    if sources - {"Encounter"}:
        return "Ask whether coding or the patients changed, and check the export's codes with `fhir-cohort doctor`."
    return "Ask whether the patients changed, or the way that they and their stays are recorded."


def _sentence(study: Study, alarm: Row) -> str:
    return f"{_what(study, alarm)}{_FROM_ABOUT}{alarm['changed_on']:%B %Y}."


def _what(study: Study, alarm: Row) -> str:
    name, kind, level, change = title(study, alarm["subject"]), alarm["kind"], alarm["level"], alarm["change"]
    if change == SHIFTED:
        return "The model's scores shifted, with no clear loss in how well it ranks patients"
    words = {outcome.name: outcome.words.replace("_", " ") for outcome in study.task.outcomes}
    if kind == "discrimination":
        first, *others = words.values()
        between = "the diagnoses" if others else f"patients with and without {first}"
        return f"The model tells {between} apart less well"
    if kind == "calibration":
        name = capitalised(words[alarm["subject"]])
        return f"{name} became {'more' if change == 'higher' else 'less'} common among patients with the same score"
    if kind == "missingness":
        return f"{name}: missing {'more' if level == MISSING else 'less'} often"
    if change in _DIRECTIONS:
        verdict = {True: ", which is worse", False: ", which is better", None: ""}[alarm["is_worse"]]
        return f"{name}: values {_DIRECTIONS[change]}{verdict}"
    if kind == "input":
        return f"{name}: more patients with " + (f"“{level}”" if level else "another value")
    return f"{name}: more results with " + (f"the {kind} {level}" if level else f"another {kind}")


def _cause(results: Results, alarm: Row) -> str:
    """The factor that changed at about the time of an alarm, if one did.

    A number in place of its value would match no other table, so that is left out.
    """
    level = alarm["factor_level"] if results.disclosure.internal or not alarm["names_people"] else None
    ending = f" changed to {level}" if level else " changed"
    return inline(results.study, alarm["factor"]) + ending if alarm["factor"] else ""


# In the report.


def answer(results: Results) -> Finding:
    """For the top of the report, where the changes in the data are only named."""
    state, changes = of_the_model(results), (change.headline for change in _of_the_data(results))
    return replace(state, text=sentences(state.text, *changes, _leads(results)))


def findings(results: Results) -> Iterator[Finding]:
    """For the section: the model, and then each kind of change in the data, with what to do."""
    state, alarms = of_the_model(results), [row for row in _waiting(results) if row["kind"] in OF_THE_MODEL]
    yield replace(state, text=sentences(state.text, _leads(results), _to_do(results, alarms[:1])))
    yield from _of_the_data(results)


def _of_the_data(results: Results) -> Iterator[Finding]:
    for headline in dict.fromkeys(headline for headline in _HEADLINES.values() if headline != _OF_RESULTS):
        if alarms := [row for row in _waiting(results) if _HEADLINES[row["kind"]] == headline]:
            first, last = (f"{end(row['changed_on'] for row in alarms):%B %Y}" for end in (min, max))
            when = f"from about {first}" if first == last else f"between {first} and {last}"
            latest = (f"{_what(results.study, row)}." for row in alarms[-MOST_NAMED:])
            text = sentences(*dict.fromkeys(latest), _values_held(results, alarms), _to_do(results, alarms))
            yield Finding(f"{headline} for {_named(results, alarms)}, {when}.", text, "unsure")


def _to_do(results: Results, alarms: Sequence[Row]) -> str:
    return sentences(*dict.fromkeys(_advice(results.study, row) for row in alarms)).replace("`", '"')


def of_the_model(results: Results, size_alone: bool = False) -> Finding:
    """A loss that a later alarm has undone is none."""
    if not (alarms := _waiting(results)):
        return _quiet(results)
    directed = (row for row in results.rows(DRIFT) if row["is_worse"] is not None)
    latest = {(row["kind"], row["subject"]): row for row in directed}
    worse = [row for row in latest.values() if row["is_worse"] and row in alarms]
    if not (of_model := worse or [row for row in alarms if row["kind"] in OF_THE_MODEL]):
        text = "No new alarm says that the model itself does worse, but such a change takes longer to show."
        return Finding("The data have changed.", text if results.study.has_model else "", "bad")
    alarm = max(of_model, key=itemgetter("changed_on", "kind"))
    text = sentences("" if size_alone else _sentence(results.study, alarm), *_size(results, alarm))
    if all(row["is_worse"] is None and row["kind"] != "score" for row in of_model):
        faded = "Taken together, the patients since then do not clearly differ, so it may have been chance."
        return Finding(f"{_OF_RESULTS} for a time.", sentences(text, faded), "unsure")
    return Finding("The model has got worse." if worse else f"{_OF_RESULTS}.", text, "bad")


def _quiet(results: Results) -> Finding:
    streams, notes = results.rows(DRIFT_STREAMS), results.rows(DRIFT_NOTES)
    noted = f"Small changes, which raise no alarm, are noted for {_named(results, notes)}." if notes else ""
    if results.rows(DRIFT):
        return Finding("No new drift.", sentences("Every alarm has been acknowledged.", noted), "plain")
    few = "too few cases" if {results.verdicts.get(name) for name in results.outcomes} == {"few"} else None
    reasons = [row["reason"] or (few if row["kind"] in OF_THE_MODEL else None) for row in streams]
    watched = [_WATCHED[row["kind"]] for row, reason in zip(streams, reasons, strict=True) if not reason]
    if not watched:
        reason = max(streams, key=itemgetter("patients"), default={"reason": "no input is known"})["reason"]
        return Finding("Drift cannot be judged yet.", f"The reason: {reason or few}.", "unsure")
    text = f"No change that matters shows in {listed(list(dict.fromkeys(watched)), 'or')}."
    text += " A small or recent one can still be unseen."
    blind = [reason for row, reason in zip(streams, reasons, strict=True) if row["kind"] in OF_THE_MODEL]
    if blind and all(blind):
        text += f" The model's results cannot be judged yet: {blind[0]}."
        return Finding("No drift was found in the inputs.", sentences(text, noted))
    return Finding("No drift was found.", sentences(text, noted), "good")


def _named(results: Results, alarms: Iterable[Row]) -> str:
    subjects = dict.fromkeys(row["subject"] for row in alarms)
    names = ["the scores" if subject == AUROC else inline(results.study, subject) for subject in subjects]
    rest = len(names) - MOST_NAMED
    return listed([*names[:MOST_NAMED], f"{rest} others"] if rest > 1 else names)


def _leads(results: Results) -> str:
    leads = _newest(_lead(results, row) for row in _waiting(results))
    return leads and f"{leads} That is a lead, and not a proven cause."


def _values_held(results: Results, alarms: Sequence[Row]) -> str:
    """A new code is not a new value."""
    changes, streams = results.rows(DRIFT) + results.rows(DRIFT_NOTES), results.rows(DRIFT_STREAMS)
    steady = {row["subject"] for row in streams if row["kind"] == "input" and not row["reason"]}
    steady -= {row["subject"] for row in changes if row["kind"] == "input"}
    recoded = (row for row in alarms if row["kind"] in ("code", "unit"))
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
            rows.append([row["key"], _what(results.study, row), f"{row['raised_on']:%b %Y}", state])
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
        rows.append([f"{_what(study, row)} ({measure})", _cause(results, row), began, *_sides(row)])
    header = ["What changed", "At about that time", "Began", "Before it", "After it"]
    note = "A coincidence in time is a lead, and not a proven cause."
    denominator = f"{judged(results)}. A change in an input counts every patient, scored or not"
    return ReportTable(name, heading, header, rows, note, labels=3, denominator=denominator)
