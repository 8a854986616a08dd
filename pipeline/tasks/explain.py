"""One patient's way through the rules, from the published run. Everything here is private."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import pyarrow.parquet as pq

from pipeline.cohort.stays import Row
from pipeline.errors import CohortError
from pipeline.store import runs
from pipeline.store.output import Output
from pipeline.store.parquet import read_table
from pipeline.tables.schema import records

_MOST_MOMENTS = 30
_BY_NUMBER = (
    "To look patients up by the hospital's number, set mapping.patients.number_system. A patient on the list to "
    "leave out is found only by id, since their number is not kept."
)


class Listing(NamedTuple):
    title: str
    header: Sequence[str]
    rows: list[Sequence[object]]


def explain_patient(name: str, output: Output) -> tuple[str, list[Listing]]:
    run = runs.require_latest(output)
    if not (run / "patients.parquet").exists():
        raise CohortError(
            f"{output.root} holds {output.kind} results, which have no cohort. Give --out a run's folder."
        )
    patient = _find(name.strip().removeprefix("Patient/"), run)
    if (run / "samples.parquet").exists():
        return f"Patient/{patient['patient_id']}. Run {run.name}", _moments(run, patient["patient_id"])
    decisions, conditions, results = (
        _rows(run, table, patient["patient_id"]) for table in ("decisions", "records", "lab_results")
    )
    if not decisions and not conditions:
        raise CohortError(
            "No candidate of the latest run has that id or patient number, so the source had no record that makes "
            f"them one. {_BY_NUMBER}"
        )
    steps = list(dict.fromkeys(read_table(run, "attrition")["step"]))[1:]
    listings = [
        Listing(
            f"Rules: {_verdict(each)}",
            ("step", "verdict", "behind it"),
            list(
                _steps(
                    each,
                    steps,
                    _evidence(each, patient, [row for row in conditions if not row["ignored_because"]]),
                )
            ),
        )
        for each in decisions
    ]
    listings += [
        _conditions(conditions),
        _stays(_rows(run, "stays", patient["patient_id"])),
        _results(results),
    ]
    others = [key for key in patient["keys"] if "|" not in key and key != patient["patient_id"]]
    headline = f"Patient/{patient['patient_id']}" + (f", merged with {', '.join(others)}" if others else "")
    headline += "" if decisions else " is no candidate: none of their Conditions counts"
    synthetic = " (synthetic data)" if output.kind == "demo" else ""
    return f"{headline}. Run {run.name}{synthetic}", [each for each in listings if each.rows]


def _moments(run: Path, patient_id: str) -> list[Listing]:
    """Of a prediction study: each moment's way through the steps, its inputs, and the events behind them."""
    decisions, steps = _rows(run, "decisions", patient_id), list(read_table(run, "attrition")["step"])[1:]
    if not decisions:
        raise CohortError(
            "No candidate of the latest run has that id or patient number, so the source had no index event for "
            f"them. {_BY_NUMBER}"
        )
    inputs, samples, scores = (
        {row["at"]: row for row in _rows(run, name, patient_id)}
        for name in ("inputs", "samples", "predictions")
    )
    listings, shown = [], decisions
    if len(decisions) > _MOST_MOMENTS:  # of a run of moments with one verdict, the first and the last
        runs = (list(own) for _, own in groupby(decisions, lambda row: (row["index_at"], row["reason"])))
        shown = [row for own in runs for row in (own[0], *own[1:][-1:])]
        listings.append(Listing("Moments", ("in all", "shown below"), [(len(decisions), len(shown))]))
    for each in shown:
        at, sample = each["at"], samples.get(each["at"])
        known = inputs.get(at, {}) | {
            name: scores[at][name]
            for name in ("score", "refusal")
            if scores.get(at, {}).get(name) is not None
        }
        rows: list[Sequence[object]] = [row[:2] for row in _steps(each, steps, {})]
        rows += [
            (name, "missing" if value is None else value)
            for name, value in known.items()
            if name not in ("patient_id", "at")
        ]
        rows += [("ended by", f"{sample['ended_by']}, after {sample['days']:.2f} days")] if sample else []
        stay = f", in Encounter/{each['encounter_id']}" if each["encounter_id"] else ""
        listings.append(
            Listing(f"At {at}{stay}: {_verdict(each)}", ("step or input", "verdict or value"), rows)
        )
    names = ("name", "resource_id", "happened_at", "known_at", "value", "text", "doubt")
    events: list[Sequence[object]] = [
        [row[name] for name in names] for row in _rows(run, "events", patient_id)
    ]
    return [
        *listings,
        Listing(
            "Events", ("event", "resource", "happened", "known", "value", "code", "not used because"), events
        ),
    ]


def _rows(run: Path, table: str, patient_id: str) -> list[Row]:
    path = run / f"{table}.parquet"
    return (
        pq.read_table(path, filters=[("patient_id", "==", patient_id)]).to_pylist() if path.exists() else []
    )


def _find(name: str, run: Path) -> Row:
    people = records(read_table(run, "patients"))
    found = [each for each in people if name in each["keys"] or name in each["numbers"]]
    if name.startswith("id:"):
        found = [each for each in people if name.removeprefix("id:") in each["keys"]]
    if len(found) > 1:
        raise CohortError("That id or number fits several patients. Give the Patient's id as id:VALUE.")
    return found[0] if found else {"patient_id": name.removeprefix("id:"), "keys": []}


def _verdict(decision: Row) -> str:
    if decision["excluded_at"]:
        return f"excluded at {decision['excluded_at']}"
    return f"included as {decision['diagnosis']}" if decision.get("diagnosis") else "included"


def _steps(decision: Row, steps: Sequence[str], evidence: Mapping[str, str]) -> Iterator[Sequence[object]]:
    is_reached = True
    for step in steps:
        if step == decision["excluded_at"]:
            yield step, f"FAILED: {decision['reason']}", evidence.get(step)
            is_reached = False
        else:
            yield (step, "passed", evidence.get(step)) if is_reached else (step, "not reached", None)


def _evidence(decision: Row, patient: Row, conditions: list[Row]) -> dict[str, str]:
    def listed(rows: Sequence[Row], template: str) -> str:
        return "; ".join(dict.fromkeys(template.format_map(row) for row in rows))

    stay, age = decision["encounter_id"], decision.get("age")
    admitted = f"admitted {decision.get('admitted') or decision.get('admitted_at')}"
    in_stay = [row for row in conditions if row["encounter_id"] == stay]
    dates = sorted(
        (row[name], row["condition_id"])
        for row in conditions
        for name in ("recorded", "admitted")
        if row[name]
    )
    return {
        "inpatient": f"Encounter/{stay}, {admitted}" if stay else "",
        "initial_diagnosis": "earliest date {} (Condition/{})".format(*dates[0]) if dates else "",
        "single_diagnosis": listed(in_stay, "{label} {code} (Condition/{condition_id})"),
        "onset": listed([row for row in conditions if row["onset"]], "{onset} (Condition/{condition_id})"),
        "study_period": admitted,
        "adult": f"born {patient['birth_date']}, aged {age:.2f}" if age is not None else "",
        "labs": "see the laboratory results below",
    }


def _conditions(rows: list[Row]) -> Listing:
    def use(row: Row) -> str:
        if row["ignored_because"]:
            return f"ignored: {row['ignored_because']}"
        return "relapse" if row["is_relapse"] else "past" if row["is_past"] else "counts"

    names = ("condition_id", "code", "label", "onset", "recorded", "encounter_id", "link")
    header = ("Condition", "code", "label", "onset", "recorded", "stay", "linked by", "use")
    return Listing("Conditions", header, [[*(row[name] for name in names), use(row)] for row in rows])


def _stays(rows: list[Row]) -> Listing:
    cells: list[Sequence[object]] = [
        (
            row["encounter_id"],
            "yes" if row["is_inpatient"] else "no",
            row["start"],
            row["end"],
            len(row["encounter_ids"]),
        )
        for row in sorted(rows, key=lambda row: row["start"] or "")
    ]
    return Listing("Stays", ("Encounter", "inpatient", "admitted", "discharged", "Encounters in it"), cells)


def _results(rows: list[Row]) -> Listing:
    def reported(row: Row) -> str:
        number = "" if row["original_value"] is None else f"{row['original_value']:g}"
        return f"{row['comparator'] or ''}{number} {row['original_unit'] or ''}".strip()

    header = ("analyte", "Observation", "time", "status", "reported", "converted", "verdict")
    cells: list[Sequence[object]] = [
        (
            row["analyte"],
            row["observation_id"],
            row["taken"],
            row["status"],
            reported(row),
            row["value"],
            row["verdict"],
        )
        for row in rows
    ]
    return Listing("Laboratory results in the window", header, cells)
