"""An alarm's key, and the alarm in words. A sentence holds no value and no count, and dates no finer than a month."""

import re
from collections.abc import Iterable, Iterator, Mapping
from datetime import date
from itertools import product
from typing import NamedTuple

from pipeline.analyses.base import Results
from pipeline.analyses.monitoring.watched import resources
from pipeline.analyses.samples import Row, has_classes
from pipeline.study.base import Study
from pipeline.tables.monitoring import DRIFT, MISSING, OF_THE_MODEL, SHIFTED

MOST_NAMED, OF_RESULTS = 3, "The model's results changed"
HEADLINES = {
    **dict.fromkeys(OF_THE_MODEL, OF_RESULTS),
    "input": "Values changed",
    "missingness": "The share of missing values changed",
    **dict.fromkeys(("code", "unit"), "Codes or units changed"),
}
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_KEY = re.compile(rf"(?P<stream>.+)-(?P<year>\d{{4}})(?:-(?P<month>{'|'.join(_MONTHS)})|-(?P<nth>[1-9]\d?))?")
_DIRECTIONS = {"higher": "rose", "lower": "fell", "wider": "spread out", "narrower": "drew together"}
_FROM_ABOUT, _IN_ABOUT, _TO_DO = ", from about ", " In about ", " What to do: "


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
            streams.setdefault(form["stream"], {})[12 * int(form["year"]) + _MONTHS.index(form["month"])] = (
                key
            )
    closed = set(seen) & set(alarms)
    for form, (stream, keys) in product(
        filter(None, map(_KEY.fullmatch, map(str.casefold, seen))), streams.items()
    ):
        if form["stream"] not in (
            stream,
            "score-brier_score" if stream.startswith(OF_THE_MODEL[:2]) else stream,
        ):
            continue
        year, nth = int(form["year"]), int(form["nth"] or 1)
        if form["month"]:
            month = 12 * year + _MONTHS.index(form["month"])
            near = [raised for raised in range(month, month - 3, -1) if raised in keys][:1]
        else:
            begun = [raised for raised in sorted(keys) if (alarms[keys[raised]] or date.min).year <= year]
            near = [raised for raised in begun if raised // 12 == year][nth - 1 : nth]
            near = near or [raised for raised in begun if nth == 1 and abs(raised // 12 - year) == 1][-1:]
        closed.update(keys[raised] for raised in near)
    return closed


def open_alarms(results: Results) -> dict[str, str]:
    """By key, oldest first: what changed and when, what else did, and what to do."""
    study, alarms = results.study, {}
    for row in waiting(results):
        lead = (words := cause(results, row)) and f"{_IN_ABOUT}{row['factor_changed_on']:%B %Y}, {words}."
        alarms[row["key"]] = sentence(study, row) + lead + _TO_DO + _advice(study, row)
    return alarms


def waiting(results: Results) -> list[Row]:
    return [row for row in results.rows(DRIFT) if not row["is_acknowledged"]]


class Topic(NamedTuple):
    """Alarms that call for the same action."""

    headline: str
    text: str
    action: str
    keys: list[str]


def topics(alarms: Mapping[str, str]) -> Iterator[Topic]:
    """Of open alarms, however many they are: the newest few of each topic. A month that they share is given once."""
    grouped: dict[tuple[str, str], dict[str, tuple[str, str, str]]] = {}
    for key, words in alarms.items():
        words, _, action = words.partition(_TO_DO)
        headline = HEADLINES.get(key.partition("-")[0], OF_RESULTS)
        grouped.setdefault((headline, action), {})[key] = words.partition(_IN_ABOUT)[0].rpartition(
            _FROM_ABOUT
        )
    for headline, action in sorted(grouped, key=lambda topic: [*HEADLINES.values()].index(topic[0])):
        parts = grouped[headline, action]
        (month, *other_months), newest = (
            {month for *_, month in parts.values()},
            [*parts.values()][-MOST_NAMED:],
        )
        shown = ["".join(part) if other_months else f"{part[0]}." for part in newest]
        if len(parts) > MOST_NAMED:
            shown.append(f"The report lists {len(parts) - MOST_NAMED} more.")
        yield Topic(
            headline + ("." if other_months else _FROM_ABOUT + month), " ".join(shown), action, [*parts]
        )


def leads(alarms: Mapping[str, str]) -> str:
    """The newest few factors that changed at about the time of these alarms."""
    causes = dict.fromkeys(words.partition(_TO_DO)[0].partition(_IN_ABOUT)[2] for words in alarms.values())
    return "".join([_IN_ABOUT + cause for cause in causes if cause][-MOST_NAMED:]).strip()


def message(alarms: Mapping[str, str]) -> str:
    lines = [
        f"- {topic.headline} {topic.text}{topic.action and _TO_DO}{topic.action}" for topic in topics(alarms)
    ]
    if causes := leads(alarms):
        lines.append(f"- A lead, and not a proven cause: {causes}")
    return "\n".join(lines)


def _advice(study: Study, alarm: Row) -> str:
    """It goes by where the input comes from."""
    kind, sources = alarm["kind"], resources(study, alarm["subject"])
    if kind == "score":
        return "Tell whoever relies on the model, and show them the report."
    if kind in OF_THE_MODEL:
        truth = "diagnoses" if has_classes(study) else "outcomes"
        return (
            f"Check that {truth} are recorded and exported as before, and tell whoever relies on the model."
        )
    if kind in ("code", "unit"):
        return "Ask the laboratory whether its method changed too, and check the mapping with `fhir-cohort doctor`."
    if "Observation" in sources and kind == "missingness":
        return "Look for an unknown code or unit with `fhir-cohort doctor`, and ask if it is measured less."
    if "Observation" in sources:
        return "Ask whether the way it is measured, or the patients, changed. A tenfold change is usually a wrong unit."
    if sources - {"Encounter"}:
        return "Ask whether coding or the patients changed, and check the export's codes with `fhir-cohort doctor`."
    return "Ask whether the patients changed, or the way that they and their stays are recorded."


def title(study: Study, subject: str) -> str:
    return "Age" if subject == "age" else study.title_of(subject)


def inline(study: Study, subject: str) -> str:
    """Its title, inside a sentence."""
    words = title(study, subject)
    return words.lower() if words[1:].islower() else words


def sentence(study: Study, alarm: Row) -> str:
    return f"{what(study, alarm)}{_FROM_ABOUT}{alarm['changed_on']:%B %Y}."


def what(study: Study, alarm: Row) -> str:
    name, kind, level, change = title(study, alarm["subject"]), alarm["kind"], alarm["level"], alarm["change"]
    if change == SHIFTED:
        return "The model's scores shifted, with no clear loss in how well it ranks patients"
    if kind == "discrimination":
        between = "the diagnoses" if has_classes(study) else "patients with and without the outcome"
        return f"The model tells {between} apart less well"
    if kind == "calibration":
        name = name if has_classes(study) else "The outcome"
        return f"{name} became {'more' if change == 'higher' else 'less'} common among patients with the same score"
    if kind == "missingness":
        return f"{name}: missing {'more' if level == MISSING else 'less'} often"
    if change in _DIRECTIONS:
        verdict = {True: ", which is worse", False: ", which is better", None: ""}[alarm["is_worse"]]
        return f"{name}: values {_DIRECTIONS[change]}{verdict}"
    if kind == "input":
        return f"{name}: more patients with " + (f"“{level}”" if level else "another value")
    return f"{name}: more results with " + (f"the {kind} {level}" if level else f"another {kind}")


def cause(results: Results, alarm: Row) -> str:
    """The factor that changed at about the time of an alarm, if one did.

    A number in place of its value would match no other table, so that is left out.
    """
    level = alarm["factor_level"] if results.disclosure.internal or not alarm["names_people"] else None
    ending = f" changed to {level}" if level else " changed"
    return inline(results.study, alarm["factor"]) + ending if alarm["factor"] else ""
