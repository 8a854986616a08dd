import statistics
from math import nan

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.study.early_warning import STATISTICS
from tests import fhir
from tests.early_warning.histories import CREATININE, creatinine, run, stay

PATIENTS = st.sampled_from("abcdefgh")
STAYS = st.dictionaries(PATIENTS, st.tuples(st.integers(0, 6), st.integers(1, 5)), min_size=6).map(
    lambda stays: [(patient, *stays[patient]) for patient in sorted(stays)]
)
RESULT = st.tuples(PATIENTS, st.integers(-4, 14), st.integers(-1, 5), st.integers(1, 9))
RESULTS = st.lists(
    RESULT.map(lambda r: (r[0], r[1], r[1] + r[2], r[3] / 10)),
    min_size=30,
    max_size=40,
    unique_by=lambda r: r[:2],
)
HOURS = st.fixed_dictionaries({"step_hours": st.integers(1, 3), "lookback_hours": st.integers(1, 5)})


def features(stays, rows, **hours):
    """Stays are (patient, hour of admission, steps), and rows (patient, hour taken, hour issued, value)."""
    step = hours.get("step_hours", 6)
    resources = [
        creatinine(of, taken, value, known, id=f"r{n}") for n, (of, taken, known, value) in enumerate(rows)
    ]
    for patient, start, steps in stays:
        resources += [fhir.patient(patient), stay(patient, start, start + step * (steps + 0.5))]
    definition = hours | {"outcome": {"type": "death"}}
    samples = run(None, resources, definition=definition, mapping={"labs": {"latest_admissions": 0}})[
        "samples"
    ]
    return samples[[f"{CREATININE}_{name}" for name in STATISTICS]].to_numpy(float)


def naive(stays, rows, step_hours, lookback_hours):
    def known(patient, since, now):
        own = [row for row in rows if row[0] == patient and since <= row[1] <= now and row[2] <= now]
        return [row[3] for row in sorted(own, key=lambda row: row[1])]

    for patient, admitted, steps in stays:
        for now in range(admitted + step_hours, admitted + steps * step_hours + 1, step_hours):
            values = known(patient, now - lookback_hours, now)
            some = values or [nan]
            last, lag = (
                [nan, *known(patient, admitted - lookback_hours, t)][-1] for t in (now, now - step_hours)
            )
            sd = statistics.stdev(values) if len(values) > 1 else nan
            middle = statistics.fmean(some), statistics.median(some)
            yield [len(values), *middle, sd, min(some), max(some), last, lag, last - lag]


def test_a_result_counts_from_its_issue_until_it_leaves_the_look_back():
    rows = [("a", 1, 2, 1.0), ("a", 5, 7, 2.0), ("b", 5, 5, 9.0)]
    expected = [
        # count, mean, median, sd, min, max, last, lag, diff
        [1, 1.0, 1.0, nan, 1, 1, 1, nan, nan],
        [2, 1.5, 1.5, 0.5**0.5, 1, 2, 2, 1, 1],
        [0, nan, nan, nan, nan, nan, 2, 2, 0],
    ]
    np.testing.assert_allclose(features([("a", 0, 3)], rows, lookback_hours=12), expected)


def test_an_old_sample_that_is_issued_late_does_not_become_the_last_value():
    found = features([("a", 0, 3)], [("a", 1, 17, 5.0), ("a", 4, 5, 1.0)])
    assert found[:, list(STATISTICS).index("last")].tolist() == [1, 1, 1]


@settings(max_examples=6)
@given(STAYS, RESULTS, HOURS)
def test_features_equal_a_naive_reference(stays, rows, hours):
    found = features(stays, rows, **hours)
    np.testing.assert_allclose(found, np.reshape(list(naive(stays, rows, **hours)), (-1, 9)), atol=1e-12)


@settings(max_examples=4)
@given(STAYS, RESULTS, RESULTS, HOURS, st.integers(0, 14))
def test_nothing_issued_after_a_step_changes_its_features(stays, rows, others, hours, now):
    known = [row for row in rows if row[2] <= now]
    later = [(patient, taken, max(issued, now + 0.001), value) for patient, taken, issued, value in others]
    step = hours["step_hours"]
    times = np.array([admitted + step * (k + 1) for _, admitted, steps in stays for k in range(steps)])
    with_the_future, without = features(stays, later + rows, **hours), features(stays, known, **hours)
    np.testing.assert_array_equal(with_the_future[times <= now], without[times <= now])
