"""What holds a run back: tables of one run and the next in, sentences out."""

from contextlib import closing
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import pytest

from pipeline.cohort.losses import RECENT_RUNS, losses, too_much
from pipeline.report.disclosure import INTERNAL
from pipeline.run.comparison import comparable
from pipeline.study.load import load_study
from pipeline.tables.database import Database
from pipeline.tables.events import EVENTS
from pipeline.tables.published import LOSSES


def run(labels, results=None, merged=None):
    """`labels` has each member's diagnosis, or whether their sample has the outcome."""
    ids, values, at = list(labels), list(labels.values()), pd.Timestamp("2020-01-01", tz="UTC")
    people, measured = (
        pd.DataFrame({"patient_id": each, "at": at}) for each in (ids, ids if results is None else results)
    )
    nothing = pd.Series([None] * len(ids), dtype="str")
    results = measured.assign(resource="Observation", name="LDH", happened_at=at, original_value=1.0)
    return {
        "samples": people.assign(**{"outcome" if isinstance(values[0], bool) else "diagnosis": values}),
        "decisions": people.assign(excluded_at=nothing, reason=nothing),
        "patients": people.assign(is_found=True, keys=[[id, *(merged or {}).get(id, ())] for id in ids]),
        "encounters": pd.concat([people, people[people["patient_id"].isin(list(merged or ()))]]).assign(
            start="2020-01-01"
        ),
        "events": EVENTS.filled(
            pd.concat([results, people.assign(resource="Condition", name="any")], ignore_index=True)
        ),
    }


def patients(first, last, label="AML"):
    return {f"p{n}": label for n in range(first, last)}


def objections(*runs, opted_out=(), comparable=None):
    """To the last run, when each before it was published."""
    study, gone = load_study("lace" if "outcome" in runs[0]["samples"] else None), LOSSES.frame()
    for before, after in pairwise(runs):
        with TemporaryDirectory() as folder, closing(Database.open(Path(folder))) as db:
            left_out = pd.DataFrame({"patient_id": opted_out}, dtype="str")
            old = {f"old_{name}": rows for name, rows in (before | {"losses": gone}).items()}
            for name, rows in (after | old | {"opted_out": left_out}).items():
                db.add(name, rows)
            found = losses(db, comparable, False, study)
        gone = found.gone
    return " ".join(too_much(found, 0.1, "samples" if study.cohort.outcome else "patients", INTERNAL.rounded))


@pytest.mark.parametrize(
    ("before", "after", "objection"),
    [
        (patients(0, 100), patients(10, 100), ""),
        (
            patients(0, 100),
            patients(11, 100),
            "11 of 100 patients have left the cohort (11 no longer a candidate",
        ),
        (patients(0, 194), patients(106, 301), "106 of 194 patients have left"),
        (patients(0, 12), patients(3, 12), ""),
        (patients(0, 4), patients(2, 4), "2 of 4 patients have left"),
        (
            patients(0, 100) | patients(100, 106, "APL"),
            patients(0, 100),
            "6 of 6 patients with APL have left",
        ),
        (
            patients(0, 100),
            patients(0, 100) | patients(0, 11, "ALL"),
            "11 of 100 patients that had a diagnosis",
        ),
        (patients(0, 100), patients(0, 100) | patients(0, 4, "ALL"), ""),
    ],
)
def test_one_night(before, after, objection):
    found = objections(run(before), run(after))
    assert found.startswith(objection) and bool(found) == bool(objection)


def test_small_losses_add_up():
    first, second, third = (run(patients(gone, 199)) for gone in (0, 16, 31))
    assert objections(first, second) == ""
    assert objections(first, second, third).startswith("31 of 199 patients have left")


def test_whoever_came_back_has_not_left_and_old_losses_lapse():
    first, second, other = run(patients(0, 100)), run(patients(8, 100)), run(patients(0, 92))
    assert objections(first, second, first, other) == ""
    assert objections(first, *[second] * (RECENT_RUNS - 1), run(patients(16, 100))) != ""
    assert objections(first, *[second] * RECENT_RUNS, run(patients(16, 100))) == ""


@pytest.mark.parametrize(
    ("cases", "left", "objection"),
    [(50, 0, "50 of 50 samples"), (123, 103, "20 of 123 samples"), (123, 115, "")],
)
def test_cases_that_become_controls(cases, left, objection):
    before, after = (run(patients(0, 999, False) | patients(0, each, True)) for each in (cases, left))
    found = objections(before, after)
    assert found.startswith(objection) and bool(found) == bool(objection)


def test_results_that_vanish_from_patients_who_stay():
    everyone = patients(0, 50)
    assert objections(run(everyone), run(everyone, list(everyone)[20:])).startswith("20 of 50 Observations")


def test_one_analyte_among_many_is_judged_on_its_own():
    before = run(patients(0, 50))
    results = pd.concat([before["events"][:50].assign(name=f"lab {n}") for n in range(20)], ignore_index=True)
    valueless = results.assign(original_value=results["original_value"].mask(results.index < 20))
    before, without, emptied = (before | {"events": each} for each in (results, results[20:], valueless))
    assert objections(before, without).startswith("20 of 50 Observations of lab 0")
    assert objections(before, emptied).startswith("20 of 50 Observations of lab 0")
    assert objections(emptied, before) == ""


def test_an_edit_excuses_only_what_it_touches():
    old = {
        "labels": {"AML": {"codes": [1]}, "ALL": {"codes": [2]}},
        "analytes": {"LDH": {"unit": "U/L"}, "MCV": {"unit": "fL"}},
    }
    new = {"labels": {"AML": {"codes": [1]}, "ALL": {"codes": [3]}}, "analytes": {"LDH": {"unit": "U/L"}}}
    assert set(comparable(old, new)) == {("Encounter", None), ("Condition", "AML"), ("Observation", "LDH")}


def test_opt_outs_and_merges_are_no_loss():
    before = run(patients(0, 20))
    assert objections(before, run(patients(10, 20)), opted_out=list(patients(0, 10))) == ""
    assert (
        objections(before, run(patients(10, 20), merged={f"p{n + 10}": [f"p{n}"] for n in range(10)})) == ""
    )


def test_under_new_rules_only_data_that_has_gone_counts():
    before = run(patients(0, 20))
    judged_anew = before | {"samples": before["samples"][10:]}
    assert objections(before, judged_anew) != ""
    assert objections(before, judged_anew, comparable=[("Condition", "any")]) == ""
    assert objections(before, run(patients(10, 20)), comparable=[("Condition", "any")]).startswith(
        "10 of 20 Conditions"
    )


def export(days, a_day=3, lacking=lambda day, number: False):
    """A run on the stays of these days, each of another patient."""
    stays = [(day, number) for day in days for number in range(a_day) if not lacking(day, number)]
    tables = run({f"p{day}-{number}": number == 0 for day, number in stays})
    times = {
        f"p{day}-{number}": pd.Timestamp("2020-01-01", tz="UTC") + pd.Timedelta(days=day, hours=number)
        for day, number in stays
    }
    for rows in tables.values():
        at = rows["patient_id"].map(times)
        for name, values in {"at": at, "happened_at": at, "start": at.map(pd.Timestamp.isoformat)}.items():
            if name in rows:
                rows[name] = values
    return tables


@pytest.mark.parametrize(("step", "nights"), [(1, 13), (30, 2)])
def test_stays_that_age_out_of_a_steady_export_are_no_loss(step, nights):
    assert objections(*(export(range(step * night, step * night + 90)) for night in range(nights))) == ""


@pytest.mark.parametrize(
    ("tonight", "objection"),
    [
        (export(range(30, 91)), "90 of 270 samples have left"),  # the oldest month is missing
        (export(range(200, 290)), "270 of 270 samples have left"),
        (export(range(1, 91), lacking=lambda day, number: 40 <= day < 55), "45 of 256 samples have left"),
        (export(range(1, 91), lacking=lambda day, number: day % 5 == 2), "have left"),
    ],
)
def test_a_steady_export_is_still_held_back_for_a_real_loss(tonight, objection):
    assert objection in objections(export(range(90)), tonight)


def test_a_steady_export_is_held_back_when_its_results_vanish():
    tonight = export(range(1, 91))
    tonight["events"] = tonight["events"].query("resource == 'Condition'")
    assert "Observations that were read before" in objections(export(range(90)), tonight)
