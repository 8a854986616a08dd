from fractions import Fraction
from pathlib import Path

import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.study.load import load_study
from pipeline.synthetic.any_study.hospital import resources
from pipeline.synthetic.demo import demo_study
from tests.compute import cohort_of
from tests.early_warning.histories import creatinine, history, run

WRITTEN_OUT = Path(__file__).with_name("kidney-written-out.toml")
PAIRS = [
    ("mg/dL", 0.9, 48, 1.2, 1),  # 1.2 - 0.9 < 0.3 in floating point
    ("mg/dL", 0.9, 48, 1.19, 0),
    ("mg/dL", 0.9, 48.01, 1.2, 0),
    ("mg/dL", 0.8, 168, 1.2, 1),  # 1.2 / 0.8 < 1.5 in floating point
    ("mg/dL", 0.8, 168.01, 1.2, 0),
    ("mg/dL", 0.8, 100, 1.19, 0),
    ("mg/dL", 0.7, 100, 1.4, 2),
    ("mg/dL", 1.1, 100, 3.3, 3),  # 3.3 / 1.1 < 3 in floating point
    ("mg/dL", 3.7, 24, 4.0, 3),
    ("mg/dL", 4.5, 24, 4.6, 0),  # high, but not acute
    ("mg/dL", 2.0, 24, 1.0, 0),
    ("mg/dL", 1.0, 0, 2.0, 0),
    ("µmol/l", 80, 24, 106.5, 1),
    ("µmol/l", 80, 24, 106.4, 0),
    ("µmol/l", 70, 100, 105, 1),
    ("µmol/l", 320, 24, 353.6, 3),
    ("µmol/l", 320, 24, 353, 1),
]
"""A unit, a first result, the hours until a second, that second one, and its stage."""


def stages(rows):
    """Of each (patient, hour, value, unit), taken during one long stay."""
    stays = [each for patient in {row[0] for row in rows} for each in history(patient, {}, start=-1, end=400)]
    results = [
        creatinine(of, hour, value, unit=unit, id=f"r{n}") for n, (of, hour, value, unit) in enumerate(rows)
    ]
    events = run(None, [*stays, *results])["events"].query("name == 'kdigo'")
    staged = dict(zip(events["resource_id"], events["value"], strict=True))
    return [staged.get(f"r{n}", 0) for n in range(len(rows))]


def test_the_stage_of_a_second_result():
    rows = [
        (f"p{n}", hour, value, unit)
        for n, (unit, first, hours, second, _) in enumerate(PAIRS)
        for hour, value in ((0, first), (hours, second))
    ]
    assert stages(rows) == [stage for pair in PAIRS for stage in (0, pair[-1])]


def naive_stage(rows, patient, hour, value):
    earlier = [(hour - then, old) for who, then, old in rows if who == patient and 0 < hour - then <= 168]
    ratio = max((value / old for _, old in earlier), default=0)
    injured = ratio >= 1.5 or any(ago <= 48 and value - old >= Fraction(3, 10) for ago, old in earlier)
    return 3 if ratio >= 3 or (injured and value >= 4) else 2 if ratio >= 2 else int(injured)


VALUES = st.sampled_from([6, 8, 9, 11, 12, 18, 33, 37, 40]).map(lambda tenths: Fraction(tenths, 10))


RESULTS = st.tuples(st.sampled_from("abcdefgh"), st.integers(0, 10).map(lambda day: 24 * day), VALUES)


@settings(max_examples=5)
@given(st.lists(RESULTS, min_size=50, max_size=60, unique=True))
def test_stages_equal_exact_arithmetic(rows):
    found = stages([(patient, hour, float(value), "mg/dL") for patient, hour, value in rows])
    assert found == [naive_stage(rows, *row) for row in rows]


def test_the_kidney_study_written_out_as_a_prediction_study_gives_the_same_samples():
    hospital = [
        *resources(demo_study("acute-kidney-injury"), 300),
        *history("injured", {-200: 0.8, -40: 1.4, 1: 1.4}),
    ]
    short, written_out = (
        cohort_of(load_study(name), hospital) for name in ("acute-kidney-injury", str(WRITTEN_OUT))
    )
    assert short["samples"]["outcome"].sum() > 50 and set(short["decisions"]["excluded_at"].dropna()) > {
        "uninjured"
    }
    for name in ("samples", "attrition"):
        pd.testing.assert_frame_equal(short[name][written_out[name].columns], written_out[name])
