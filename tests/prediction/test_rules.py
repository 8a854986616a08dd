"""Rules that the naive reference does not have: a small table in, and a small table out."""

import pytest

from tests.prediction.tables import diagnosis, lab, run, study, time

STAYS = (("p", 0, 24), ("p", 30, 40))
STROKE = {"events": ["stroke"]}


@pytest.mark.parametrize(
    ("events", "uncoded", "outcome", "expected"),
    [
        ([diagnosis(30)], [], {}, ("event", 24)),
        ([diagnosis(0, onset=12)], [], {}, ("event", 6)),
        ([diagnosis(30, icd="I63.9Z")], [], {}, ("horizon", 48)),
        ([], ["p-30"], {}, ("censored", 24)),
        ([diagnosis(0, onset=12)], ["p-30"], {}, ("event", 6)),
        ([], ["p-0"], {}, "the stay is not coded yet, or not in a system for which the outcome has codes"),
        ([diagnosis(0)], [], {}, "the stay holds the diagnosis, with no onset"),
        ([diagnosis(0)], [], {"undated": "counts"}, ("event", 18)),
        ([diagnosis(0)], [], {"undated": "ignored"}, ("horizon", 48)),
    ],
)
def test_an_outcome_that_is_a_condition(events, uncoded, outcome, expected):
    own = study({"take": "first", "after": "6h"}, outcome=STROKE | outcome)
    (decision,), samples = run(own, events, STAYS, uncoded=uncoded)
    assert (decision["reason"] or (samples[0]["ended_by"], samples[0]["days"] * 24)) == expected


@pytest.mark.parametrize(("last_seen", "excluded_at"), [(24, "outcome_known"), (49, None)])
def test_a_death_with_no_date_makes_no_survivor(last_seen, excluded_at):
    (decision,), _ = run(study(), [], [("p", 0, last_seen)], {"p": {"deceasedBoolean": True}})
    assert decision["excluded_at"] == excluded_at


def test_a_stay_that_has_not_ended_has_no_outcome_in_hospital():
    (decision,), _ = run(study(outcome={"follow_up": "stay"}), [], [("p", 0, None)])
    assert decision["reason"] == "the stay has not ended"


@pytest.mark.parametrize(
    ("keep", "reason"),
    [
        ("x > 1", "missing: x"),
        ("n > 1", "not met: Title"),
        *(
            (each, "cannot be computed")
            for each in ("sqrt(n - 1) > 1", "ln(n) < 1", "1 / n > 1", "n / n > 1")
        ),
        ("x > 1 OR n = 0", None),
    ],
)
def test_null_excludes_and_names_the_missing_input(keep, reason):
    inputs = {"x": {"event": "lab", "take": "last"}, "n": {"event": "lab", "take": "count"}}
    (decision,), _ = run(study(inputs=inputs, criteria={"own": {"title": "Title", "keep": keep}}), [])
    assert decision["reason"] == reason


def test_a_condition_can_read_earlier_inputs():
    inputs = {"base": {"event": "lab", "take": "first"}, "limit_": {"formula": "1.5 * base"}}
    own = study(inputs=inputs, outcome={"events": ["lab"], "where": "value >= limit_"})
    _, (sample,) = run(own, [lab(0, 2), lab(6, 2.9), lab(12, 3)])
    assert (sample["limit_"], sample["days"]) == (3, 0.5)


def test_nobody_is_17_on_their_18th_birthday():
    _, (sample,) = run(study(), [], people={"p": {"born": time(-6574 * 24)[:10]}})
    assert sample["age"] == 18
