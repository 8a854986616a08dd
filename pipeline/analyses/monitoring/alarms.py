"""An alarm's key, and the alarm in words. A sentence holds no value and no count, and dates no finer than a month."""

import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import date

from pipeline.analyses.base import Results
from pipeline.analyses.monitoring.watched import resources
from pipeline.analyses.samples import Row, has_classes
from pipeline.study.base import Study
from pipeline.tables.monitoring import DRIFT, MISSING, OF_THE_MODEL, SHIFTED

MOST_NAMED = 3
HEADLINES = {
    **dict.fromkeys(OF_THE_MODEL, "The model's results changed"),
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
    """
    streams: dict[str, dict[int, str]] = {}
    for key in alarms:
        if (form := _KEY.fullmatch(key.casefold())) and form["month"]:
            streams.setdefault(form["stream"], {})[12 * int(form["year"]) + _MONTHS.index(form["month"])] = (
                key
            )
    closed = set(seen) & set(alarms)
    for form in filter(None, (_KEY.fullmatch(key.casefold()) for key in seen)):
        year, nth = int(form["year"]), int(form["nth"] or 1)
        is_of_errors = (
            form["stream"] == "score-brier_score"
        )  # which are calibration and discrimination together
        for stream, keys in streams.items():
            if stream != form["stream"] and not (is_of_errors and stream.startswith(OF_THE_MODEL[:2])):
                continue
            if form["month"]:
                month = 12 * year + _MONTHS.index(form["month"])
                near = [raised for raised in range(month, month - 3, -1) if raised in keys][:1]
            else:
                # Such a key may be of an alarm that is now raised sooner, or later.
                begun = [raised for raised in keys if (alarms[keys[raised]] or date.min).year <= year]
                near = [raised for raised in sorted(begun) if raised // 12 == year][nth - 1 : nth]
                if nth == 1 and not near:
                    near = [raised for raised in sorted(begun) if abs(raised // 12 - year) == 1][-1:]
            closed.update(keys[raised] for raised in near)
    return closed


def open_alarms(results: Results) -> dict[str, str]:
    """By key, oldest first: what changed and when, what else did, and what to do."""
    study, rows = results.study, (row for row in results.rows(DRIFT) if not row["is_acknowledged"])
    return {
        row["key"]: sentence(study, row) + dated_cause(results, row) + _TO_DO + advice(study, row)
        for row in rows
    }


def message(alarms: Mapping[str, str]) -> str:
    """Open alarms as a short list, however many they are: the newest few of those that call for the same action."""
    topics: dict[tuple[str, str], list[str]] = {}
    causes: dict[str, None] = {}
    for key, words in alarms.items():
        words, to_do, action = words.partition(_TO_DO)
        words, in_about, cause = words.partition(_IN_ABOUT)
        headline = HEADLINES.get(key.partition("-")[0], HEADLINES["score"])
        topics.setdefault((headline, to_do + action), []).append(words)
        if cause:
            causes[in_about.lstrip() + cause] = None
    in_order = sorted(topics, key=lambda topic: list(HEADLINES.values()).index(topic[0]))
    lines = [
        f"- {' '.join(in_short(headline, topics[headline, action]))}{action}" for headline, action in in_order
    ]
    if causes:
        lines.append(f"- A lead, and not a proven cause: {' '.join(list(causes)[-MOST_NAMED:])}")
    return "\n".join(lines)


def in_short(headline: str, sentences: Sequence[str]) -> tuple[str, str]:
    """The headline, and the newest few sentences. A month that they all have is given once."""
    shown, months = list(sentences[-MOST_NAMED:]), {words.rpartition(_FROM_ABOUT)[2] for words in sentences}
    if len(months) == 1 and _FROM_ABOUT in sentences[0]:
        headline += _FROM_ABOUT + months.pop().removesuffix(".")
        shown = [f"{words.rpartition(_FROM_ABOUT)[0]}." for words in shown]
    if len(sentences) > MOST_NAMED:
        shown.append(f"The report lists {len(sentences) - MOST_NAMED} more.")
    return f"{headline}.", " ".join(shown)


def advice(study: Study, alarm: Row) -> str:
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
        return (
            "Look for an unknown code or unit with `fhir-cohort doctor`, and ask whether it is measured less."
        )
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
    if alarm["factor"] is None:
        return ""
    is_named = alarm["factor_level"] and (results.disclosure.internal or not alarm["names_people"])
    return f"{inline(results.study, alarm['factor'])} changed" + (
        f" to {alarm['factor_level']}" if is_named else ""
    )


def dated_cause(results: Results, alarm: Row) -> str:
    """The same as a sentence to append."""
    words = cause(results, alarm)
    return words and f"{_IN_ABOUT}{alarm['factor_changed_on']:%B %Y}, {words}."
