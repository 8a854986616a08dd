"""What the alarms amount to: whether the model has got worse and by how much, what else changed, and what to do."""

from collections.abc import Iterable, Iterator, Sequence

from pipeline.analyses.base import Results
from pipeline.analyses.monitoring import sizes
from pipeline.analyses.monitoring.alarms import (
    MOST_NAMED,
    TOPICS,
    Topic,
    dated_cause,
    in_short,
    inline,
    sentence,
)
from pipeline.analyses.samples import Row
from pipeline.report.blocks import Finding
from pipeline.report.wording import listed
from pipeline.tables.monitoring import DRIFT, DRIFT_STREAMS, OF_THE_MODEL, OWN_SCORE

_WATCHED = {
    "score": "the model's results",
    "discrimination": "the model's results",
    "input": "the values of its inputs",
    "missingness": "how often they are missing",
    "code": "their codes",
    "unit": "their units",
}


def finding(results: Results) -> Finding:
    """For the answer at the top of the report."""
    waiting = _waiting(results)
    if not waiting:
        return _quiet(results)
    state = of_the_model(results)
    others = [
        f"{topic.headline} for {_named(inline(results.study, row['subject']) for row in own)}, {_when(own)}."
        for topic, own in _by_topic(waiting)
    ]
    return Finding(state.headline, " ".join([state.text, *others, *_leads(results, waiting)]), state.tone)


def findings(results: Results) -> Iterator[Finding]:
    """For the section: the model, and then each other topic with what to do."""
    waiting = _waiting(results)
    if not waiting:
        yield _quiet(results)
        return
    state = of_the_model(results)
    yield Finding(state.headline, " ".join([state.text, *_leads(results, waiting)]), state.tone)
    for topic, own in _by_topic(waiting):
        headline, text = in_short(topic, [sentence(results.study, row) for row in own])
        held = _values_held(results, own) if "code" in topic.kinds else []
        yield Finding(headline, " ".join([text, *held, topic.action.replace("`", '"')]), "unsure")


def of_the_model(results: Results, size_alone: bool = False) -> Finding:
    """Of a run with an open alarm. A loss that a later alarm has undone is none."""
    waiting = _waiting(results)
    latest = {row["kind"]: row for row in results.rows(DRIFT) if row["is_worse"] is not None}
    worse = [row for row in latest.values() if row["is_worse"] and row in waiting]
    own = worse or [row for row in waiting if row["kind"] in OF_THE_MODEL]
    if not own:
        text = "No new alarm says that the model itself does worse, but such a change takes longer to show."
        return Finding("The data have changed.", text, "bad")
    alarm = max(own, key=lambda row: (row["changed_on"], row["kind"]))
    text = f"{sentence(results.study, alarm)} " * (not size_alone) + sizes.in_words(results, alarm)
    return Finding("The model has got worse." if worse else f"{TOPICS[0].headline}.", text, "bad")


def _waiting(results: Results) -> list[Row]:
    return [row for row in results.rows(DRIFT) if not row["is_acknowledged"]]


def _quiet(results: Results) -> Finding:
    streams = results.rows(DRIFT_STREAMS)
    if results.rows(DRIFT):
        return Finding("No new drift.", "Every alarm has been acknowledged.", "plain")
    if watched := dict.fromkeys(_watched(row) for row in streams if not row["reason"]):
        text = (
            f"No change over time shows in {listed(list(watched), 'or')}. A small or recent change can still be "
            "unseen."
        )
        return Finding("No drift was found.", text, "good")
    reason = max(streams, key=lambda row: row["patients"])["reason"]
    return Finding("Drift cannot be judged yet.", f"The reason: {reason}.", "unsure")


def _watched(stream: Row) -> str:
    """A steady score does not show that the model is as right as before."""
    return "the scores that the model gives" if stream["subject"] == OWN_SCORE else _WATCHED[stream["kind"]]


def _by_topic(alarms: Sequence[Row]) -> Iterator[tuple[Topic, list[Row]]]:
    """Those that are not about the model."""
    for topic in TOPICS[1:]:
        if own := [row for row in alarms if row["kind"] in topic.kinds]:
            yield topic, own


def _named(names: Iterable[str]) -> str:
    found = list(dict.fromkeys(names))
    rest = len(found) - MOST_NAMED
    return listed([*found[:MOST_NAMED], f"{rest} others"] if rest > 1 else found)


def _when(alarms: Sequence[Row]) -> str:
    days = [row["changed_on"] for row in alarms]
    first, last = f"{min(days):%B %Y}", f"{max(days):%B %Y}"
    return f"from about {first}" if first == last else f"between {first} and {last}"


def _leads(results: Results, alarms: Sequence[Row]) -> list[str]:
    found = list(dict.fromkeys(dated_cause(results, row).strip() for row in alarms if row["factor"]))
    return found and [*found[-MOST_NAMED:], "That is a lead, and not a proven cause."]


def _values_held(results: Results, alarms: Sequence[Row]) -> list[str]:
    """A new code is not a new value."""
    streams = (row for row in results.rows(DRIFT_STREAMS) if row["kind"] == "input" and not row["reason"])
    moved = {row["subject"] for row in results.rows(DRIFT) if row["kind"] == "input"}
    steady = {row["subject"] for row in streams} - moved
    names = [inline(results.study, row["subject"]) for row in alarms if row["subject"] in steady]
    return names and [f"No change shows in the values of {_named(names)}."]
