"""The engine against the rules put as plainly as they can be, on random studies and histories with many ties."""

import os
import statistics
from collections import Counter
from math import inf
from typing import NamedTuple

import pytest
from hypothesis import Phase, example, given, seed, settings
from hypothesis import strategies as st

from tests.prediction.tables import EVENTS, drug, lab, run, study, time

EXAMPLES = int(os.environ.get("FHIR_COHORT_EXAMPLES", 15))
pick, HOURS = st.sampled_from, st.integers(0, 16).map(lambda each: 6 * each)
WHERE = {None: lambda value: True, "value >= 2": lambda value: value >= 2}
BOUNDS = {
    "-24h": (None, -24),
    "-6h": (None, -6),
    "12h": (None, 12),
    "admission": ("admission", 0),
    "admission-12h": ("admission", -12),
}
REDUCE = {"min": min, "max": max, "mean": statistics.mean, "median": statistics.median, "sum": sum}
STATUSES = ("corrected", "final")

RESULTS = st.tuples(HOURS, pick([1, 2, 3]), pick([0, 0, 6, 30]), pick([0, 1, 1]))
PATIENTS = st.fixed_dictionaries(
    {
        "labs": st.lists(RESULTS, min_size=1, max_size=7),
        "drugs": st.lists(st.tuples(HOURS, pick([0, 6, 24, None])), max_size=3),
        "stays": pick([[(0, 96)], [(6, 30), (48, 72)], [(24, 24)], [(12, 60)], []]),
        "died_at": pick([None, None, 18, 30, 54, 78]),
    }
)
INPUTS = st.fixed_dictionaries(
    {"event": st.just("lab"), "take": pick(["first", "last", "count", "days", "any", "sd", *REDUCE])},
    optional={
        "from": pick(["-24h", "admission-12h"]),
        "where": st.just("value >= 2"),
        "hindsight": st.booleans(),
    },
).flatmap(
    lambda own: pick(
        [own, own, *(own | {key: end} for key in ("to", "before") for end in ("-6h", "admission"))]
    )
)
INDEXES = st.fixed_dictionaries(
    {
        "event": pick(["admission", "discharge", "lab", "drug", "rise"]),
        "take": pick(["every", "every", "first", "last", "first_eligible"]),
    },
    optional={
        "at": st.just("known"),
        "after": st.just("6h"),
        "min_gap": st.just("12h"),
        "repeat": st.just("12h"),
    },
)
OUTCOMES = st.fixed_dictionaries(
    {
        "events": pick(
            [["death"], ["admission", "death"], [{"event": "lab", "where": "value >= 2"}], ["rise"]]
        ),
        "within": pick(["12h", "48h"]),
        "follow_up": pick(["stay", "data_end"]),
    },
    optional={"censor": st.just(["drug"])},
)


RISES = st.fixed_dictionaries(
    {"event": st.just("lab"), "take": pick(["min", "last", "mean", "sum"]), "from": st.just("-24h")}
).flatmap(lambda base: pick([base | {"before": "-6h"}, base | {"to": "12h"}]))
"""The input `base` of the derived event `rise`: a result that is at least `base`, with the gap as its value."""


class Happening(NamedTuple):
    at: int
    known: int
    value: float | None = None
    rank: int = 2
    end: int | None = None
    superseded_at: float = inf
    is_open: bool = False


def history_of(patient, base, data_end):
    """By name, the events of a patient."""
    labs = []
    for at, value in {each[:2] for each in patient["labs"]}:
        copies = [each for each in patient["labs"] if each[:2] == (at, value)]
        rank = min(each[3] for each in copies)
        latest = max(each[2] for each in copies if each[3] == rank)
        better = (
            at + late
            for taken, _, late, their_rank in patient["labs"]
            if taken == at and their_rank == 0 and (rank or late > latest)
        )
        labs.append(
            Happening(
                at, at + min(each[2] for each in copies), value, rank, superseded_at=min(better, default=inf)
            )
        )
    rises = []
    for result in labs:
        closes = result.at + 12 * ("to" in base)
        known = max(result.known, closes)
        level = input_at(labs, base, result.at, None, known)
        if closes > max(result.at, data_end):
            rises.append(result._replace(known=known, value=None, is_open=True))
        elif level is not None and result.value >= level:
            rises.append(result._replace(known=known, value=result.value - level))
    died = patient["died_at"]
    if begun := [end for start, end in patient["stays"] if died is not None and start <= died]:
        died = min(died, begun[-1]) if begun[-1] // 24 == died // 24 else died  # on the day of discharge
    return {
        "lab": labs,
        "rise": rises,
        "drug": [
            Happening(at, at, end=None if hours is None else at + hours) for at, hours in patient["drugs"]
        ],
        "admission": [Happening(start, start, end=end) for start, end in patient["stays"]],
        "discharge": [Happening(end, end) for _, end in patient["stays"]],
        "death": [] if died is None else [Happening(died, died)],
    }


def moments(history, index):
    """Each is (moment, index time, first moment, stay)."""
    found, ends, stays = {}, {}, [(each.at, each.end) for each in history["admission"]]
    for event in sorted(history[index["event"]], key=lambda each: (each.at, -(each.end or 0))):
        if not event.is_open and (
            event.known < event.superseded_at if "at" in index else event.superseded_at == inf
        ):
            stay = next((each for each in stays if each[0] <= event.at <= each[1]), None)
            at = event.known if "at" in index else event.at
            first = at + 6 * ("after" in index)
            stay = stay or next((each for each in stays if each[0] <= first <= each[1]), None)
            found[at] = found.get(at) or stay
            ends.setdefault(at, event.end)
    kept = []
    for at in sorted(found):
        if not kept or at - kept[-1] > 12 * ("min_gap" in index):
            kept.append(at)
    result = {}
    for at in {"first": kept[:1], "last": kept[-1:]}.get(index["take"], kept):
        first, stay = at + 6 * ("after" in index), found[at]
        until = stay[1] if stay else ends[at] or 0
        for moment in [first, *(range(first + 12, until, 12) if "repeat" in index else ())]:
            result.setdefault(moment, (moment, at, first, stay))
    return sorted(result.values(), key=lambda each: each[0])


def input_at(events, taken, moment, stay, known_by=None):
    def edge(key, default):
        anchor, shift = BOUNDS[taken[key]] if key in taken else (None, default)
        return (stay and stay[0] + shift) if anchor else moment + shift

    start, end = edge("from", -10_000), edge("before" if "before" in taken else "to", 0)
    if start is None or end is None:
        return None
    own = [
        each
        for each in events
        if start <= each.at <= end - ("before" in taken) and WHERE[taken.get("where")](each.value)
        if (
            each.superseded_at == inf
            if taken.get("hindsight")
            else each.known <= (known_by or moment) < each.superseded_at
        )
    ]
    values, take = [each.value for each in own], taken["take"]
    if take in ("count", "days", "any"):
        return {"count": len(own), "days": len({each.at // 24 for each in own}), "any": bool(own)}[take]
    if take == "sd":
        return statistics.stdev(values) if len(values) > 1 else None
    if not own or take in REDUCE:
        return REDUCE[take](values) if own else None
    order = 1 if take == "first" else -1
    return min(own, key=lambda each: (each.at * order, each.rank, -each.known, -each.value)).value


def reference(history, index, inputs, outcome, data_end):
    def times(selected, is_open=False):
        chosen = [each if isinstance(each, dict) else {"event": each} for each in selected]
        return [
            event.at
            for each in chosen
            for event in history[each["event"]]
            if event.is_open == is_open
            and event.superseded_at == inf
            and WHERE[each.get("where")](event.value)
        ]

    def end_of(dose):
        """One with no end lasts to that of its stay."""
        stays = (stay.end for stay in history["admission"] if stay.at <= dose.at <= stay.end)
        return next(stays, inf) if dose.end is None else dose.end

    eligible = []
    for moment, index_at, _, stay in moments(history, index):
        until = (stay[1] if stay else -1) if outcome["follow_up"] == "stay" else data_end
        doses = [each for each in history["drug"] if each.at <= moment < end_of(each)]
        if until > moment and not any(each <= moment for each in times(["death"])) and len(doses) < 2:
            eligible.append((moment, index_at, stay, until, len(doses)))
    censoring = [*times(outcome.get("censor", ())), *times(outcome["events"], is_open=True)]
    for moment, index_at, stay, until, doses in eligible:
        is_later = index["take"] == "first_eligible" and index_at > min(each[1] for each in eligible)
        ending = [*times(outcome["events"]), *censoring] if "repeat" in index else ()
        if is_later or any(index_at < each <= moment for each in ending):
            continue
        ends = [
            *((each, 0, "event") for each in times(outcome["events"])),
            *((each, 1, "censored") for each in times(outcome["events"], is_open=True)),
            *((each, 2, "competing") for each in times(["death"])),
            (moment + int(outcome["within"][:-1]), 3, "horizon"),
            *((each, 5, "censored") for each in censoring),
            (until, 4, "discharge") if outcome["follow_up"] == "stay" else (until, 5, "censored"),
        ]
        end, _, how = min(each for each in ends if each[0] > moment)
        values = (input_at(history[taken["event"]], taken, moment, stay) for taken in inputs.values())
        yield moment, doses, *values, how, end - moment


def engine(patients, index, inputs, outcome, base, data_end):
    rise = {"at": "lab", "inputs": {"base": base}, "where": "value >= base", "value": "value - base"}
    own = study(
        index,
        inputs | {"doses": {"event": "drug", "take": "count", "active": True}},
        {"few": {"title": "Few doses", "keep": "doses < 2"}},
        outcome,
        EVENTS | {"rise": rise},
        data_end,
    )
    resources, stays, people = [], [], {}
    for number, patient in enumerate(patients):
        of = f"p{number:02}"
        resources += [
            lab(at, value, at + late, of, STATUSES[rank]) for at, value, late, rank in patient["labs"]
        ]
        resources += [drug(at, None if hours is None else at + hours, of) for at, hours in patient["drugs"]]
        stays += [(of, *stay) for stay in patient["stays"]]
        people[of] = {"deceasedDateTime": time(patient["died_at"])}
    return run(own, resources, stays, people)[1]


@pytest.mark.parametrize(("threads", "rows_at_once"), [(1, 1_000_000), (4, 100)])
def test_the_engine_agrees_with_the_naive_reference(threads, rows_at_once, monkeypatch):
    monkeypatch.setattr("pipeline.tables.database.usable_cores", lambda: threads)
    monkeypatch.setattr("pipeline.cohort.windows.ROWS_AT_ONCE", rows_at_once)
    endings, rises = Counter(), Counter()
    patients, taken = st.lists(PATIENTS, min_size=25, max_size=25), st.lists(INPUTS, min_size=5, max_size=5)

    @seed(threads)
    @example(
        [{"labs": [(6, 1, 0, 1)], "drugs": [], "stays": [(0, 96)], "died_at": 18}],
        {"event": "admission", "take": "every"},
        [],
        {"events": ["rise"], "within": "48h", "follow_up": "stay"},
        {"event": "lab", "take": "min", "from": "-24h", "before": "-6h"},
        48,
    )
    @settings(max_examples=EXAMPLES, phases=[Phase.explicit, Phase.generate])
    @given(patients, INDEXES, taken, OUTCOMES, RISES, pick([48, 72, 1008]))
    def compare(patients, index, taken, outcome, base, data_end):
        data_end = 1008 if outcome["follow_up"] == "stay" else data_end
        inputs = {f"x{number}": each for number, each in enumerate(taken)}
        inputs |= {
            name: {"event": "rise", "take": take} for name, take in (("rises", "count"), ("gap", "last"))
        }
        found = engine(patients, index, inputs, outcome, base, data_end)
        expected = [
            (f"p{number:02}", *row)
            for number, patient in enumerate(patients)
            for row in reference(history_of(patient, base, data_end), index, inputs, outcome, data_end)
        ]
        assert [(row["patient_id"], row["at"]) for row in found] == [row[:2] for row in expected]
        for row, wanted in zip(found, expected, strict=True):
            values = (row[name] for name in ("patient_id", "at", "doses", *inputs, "ended_by"))
            assert (*values, row["days"] * 24) == pytest.approx(wanted)
            assert row["outcome"] == {"event": True, "censored": None}.get(row["ended_by"], False)
        endings.update(row["ended_by"] for row in found)
        rises.update(row["rises"] for row in found)

    compare()
    assert len(endings) == 5 and len(rises) > 2, "the examples end in every way, and have derived events"


@settings(max_examples=4, phases=[Phase.generate])
@given(
    st.lists(
        st.tuples(PATIENTS, st.lists(st.tuples(HOURS, HOURS), min_size=1, max_size=4)),
        min_size=20,
        max_size=20,
    ),
    INPUTS,
)
def test_nothing_known_after_the_moment_changes_an_input(patients, taken):
    """What is unknown at hour 48 is taken away or changed: results, and the ends of stays and doses."""
    inputs = {
        "x": taken | {"hindsight": False},
        "late": {"event": "lab", "take": "count", "from": "discharge-24h", "to": "discharge"},
        "long": {"event": ["drug", "admission"], "take": "max", "of": "hours"},
        "doses": {"event": "drug", "take": "count", "active": True},
        "rises": {"event": "rise", "take": "count"},
    }
    rise = {"at": "lab", "inputs": {"next": {"event": "lab", "take": "max", "from": "0h", "to": "12h"}}}
    own = study({"after": "24h"}, inputs, events=EVENTS | {"rise": rise | {"where": "next > value"}})

    def inputs_with(future):
        rows, stays = [], []
        for n, (patient, later) in enumerate(patients):
            of, labs = f"p{n}", [(at, value, at + late) for at, value, late, _ in patient["labs"]]
            rows += [lab(at, value, known, of) for at, value, known in labs if known <= 48]
            rows += [lab(at, 9, 49 + late, of, "corrected") for at, late in later if future]
            for at, hours in (each for each in patient["drugs"] if future or each[0] <= 48):
                is_over = hours is not None and (future or at + hours <= 48)
                rows.append(drug(at, at + hours if is_over else None, of))
            stays.append((f"p{n}", 24, 54 + later[0][0] if future else None))
        samples = run(own, rows, stays, {f"p{n}": {} for n in range(20)})[1]
        return [[row[name] for name in (*inputs, "stay_days")] for row in samples]

    assert inputs_with(future=True) == inputs_with(future=False) != []
