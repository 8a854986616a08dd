"""Drift alarms in words. A sentence holds no value and no count, and dates no finer than a month."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pipeline.analyses.base import Results
from pipeline.analyses.samples import Row, has_classes
from pipeline.study.base import Study
from pipeline.tables.monitoring import BRIER, DRIFT, MISSING, OF_THE_MODEL, OWN_SCORE, SHIFTED

MOST_NAMED = 3
_DIRECTIONS = {"higher": "rose", "lower": "fell", "wider": "spread out", "narrower": "drew together"}
_ERRORS = {"higher": "grew", "lower": "shrank", "wider": "became more uneven", "narrower": "became more even"}
_FROM_ABOUT, _IN_ABOUT = ", from about ", " In about "


class Topic(NamedTuple):
    """The kinds of alarm that call for the same action."""

    kinds: tuple[str, ...]
    headline: str
    action: str


TOPICS = (
    Topic(
        OF_THE_MODEL,
        "The model's results changed",
        "Tell whoever relies on the model, and show them the report.",
    ),
    Topic(
        ("input",),
        "Values changed",
        "Ask whether an analyser, a reagent or the patients admitted have changed. A tenfold change is usually a "
        "wrong unit.",
    ),
    Topic(
        ("missingness",),
        "The share of missing values changed",
        "Look for an unknown code or unit with `fhir-cohort doctor`, and ask whether tests are ordered differently.",
    ),
    Topic(
        ("code", "unit"),
        "Codes or units changed",
        "Ask the laboratory whether its method changed too, and check the mapping with `fhir-cohort doctor`.",
    ),
)


def open_alarms(results: Results) -> dict[str, str]:
    """The sentence of each alarm that is not acknowledged, by key, oldest first."""
    rows = (row for row in results.rows(DRIFT) if not row["is_acknowledged"])
    return {row["key"]: sentence(results.study, row) + dated_cause(results, row) for row in rows}


def message(alarms: Mapping[str, str]) -> str:
    """Open alarms as a short list, however many they are: a topic's newest few, and what to do about them."""
    by_topic: dict[Topic, list[str]] = {each: [] for each in TOPICS}
    causes: dict[str, None] = {}
    for key, words in alarms.items():
        own, mark, dated = words.partition(_IN_ABOUT)
        kind = key.partition("-")[0]
        by_topic[next((each for each in TOPICS if kind in each.kinds), TOPICS[0])].append(own)
        causes |= dict.fromkeys([mark.lstrip() + dated] * bool(dated))
    lines = [
        f"- {' '.join(in_short(topic, found))} What to do: {topic.action}"
        for topic, found in by_topic.items()
        if found
    ]
    leads = [f"- A lead, and not a proven cause: {' '.join(list(causes)[-MOST_NAMED:])}"] * bool(causes)
    return "\n".join([*lines, *leads])


def in_short(topic: Topic, sentences: Sequence[str]) -> tuple[str, str]:
    """A headline, and the newest few sentences. A month that they all have is given once."""
    more = [f"The report lists {len(sentences) - MOST_NAMED} more."] * (len(sentences) > MOST_NAMED)
    headline, shown = f"{topic.headline}.", sentences[-MOST_NAMED:]
    months = {each.rpartition(_FROM_ABOUT)[2] for each in sentences}
    if len(months) == 1 and _FROM_ABOUT in sentences[0]:
        headline = f"{topic.headline}{_FROM_ABOUT}{months.pop()}"
        shown = [f"{each.rpartition(_FROM_ABOUT)[0]}." for each in shown]
    return headline, " ".join([*shown, *more])


def title(study: Study, subject: str) -> str:
    return "Age" if subject == "age" else study.title_of(subject)


def inline(study: Study, subject: str) -> str:
    """Its title, inside a sentence."""
    words = title(study, subject)
    return words.lower() if words[1:].islower() else words


def sentence(study: Study, alarm: Row) -> str:
    return f"{what(study, alarm)}{_FROM_ABOUT}{alarm['changed_on']:%B %Y}."


def what(study: Study, alarm: Row) -> str:
    name, kind, level = title(study, alarm["subject"]), alarm["kind"], alarm["level"]
    if kind == "discrimination":
        if alarm["change"] == SHIFTED:
            return "The model's scores shifted, with no clear loss in how well it ranks patients"
        between = "the diagnoses" if has_classes(study) else "patients with and without the outcome"
        return f"The model tells {between} apart less well"
    if kind == "missingness":
        return f"{name}: missing {'more' if level == MISSING else 'less'} often"
    if alarm["change"] not in _DIRECTIONS:
        if kind == "input":
            return f"{name}: more patients with {level or 'another value'}"
        return f"{name}: more results with " + (f"the {kind} {level}" if level else f"another {kind}")
    if (kind, name) == ("score", BRIER):
        return f"The model's errors {_ERRORS[alarm['change']]}"
    if (kind, name) == ("score", OWN_SCORE):
        return f"The model's scores {_DIRECTIONS[alarm['change']]}"
    verdict = {True: ", which is worse", False: ", which is better", None: ""}[alarm["is_worse"]]
    return f"{name}: values {_DIRECTIONS[alarm['change']]}{verdict}"


def cause(results: Results, alarm: Row) -> str:
    """The factor that changed at about the time of an alarm, if one did.

    A number in place of its value would match no other table, so that is left out.
    """
    if alarm["factor"] is None:
        return ""
    is_named = alarm["factor_level"] and (results.disclosure.internal or not alarm["names_people"])
    return f"{inline(results.study, alarm['factor'])} changed" + f" to {alarm['factor_level']}" * bool(
        is_named
    )


def dated_cause(results: Results, alarm: Row) -> str:
    """The same as a sentence to append."""
    found = cause(results, alarm)
    return found and f"{_IN_ABOUT}{alarm['factor_changed_on']:%B %Y}, {found}."
