"""One patient's way through the criteria, from the published run. Everything here is private."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby

from pipeline.errors import CohortError
from pipeline.store import runs
from pipeline.store.output import Output
from pipeline.tables.database import Database, Row, literal
from pipeline.tables.events import Fault
from pipeline.tasks import Listing

_MOST_MOMENTS = 30
_OF_A_PATIENT = ("decisions", "inputs", "samples", "predictions", "events", "stays")
_NO_CANDIDATE = (
    "No candidate of the latest run has that id or patient number, so the source had no record that makes them one. "
    "To look patients up by the hospital's number, set mapping.patients.number_system. A patient on the list to "
    "leave out is found only by id, since their number is not kept."
)


def explain_patient(name: str, output: Output) -> tuple[str, list[Listing]]:
    run = runs.require_latest(output)
    with runs.opened(run, "patients", "attrition", *_OF_A_PATIENT) as (db, stored):
        if "patients" not in stored:
            raise CohortError(
                f"{output.root} holds {output.kind} results, which have no cohort. Give --out a run's folder."
            )
        patient = _find(db, name.strip().removeprefix("Patient/"))
        steps = list(dict.fromkeys(db.values("SELECT step FROM attrition")))[1:]
        whose = f"patient_id = {literal(patient['patient_id'])}"
        rows = {
            name: db.rows(f"FROM {name} WHERE {whose}") if name in stored else [] for name in _OF_A_PATIENT
        }
    if not (rows["decisions"] or rows["events"]):
        raise CohortError(_NO_CANDIDATE)
    conditions = [row for row in rows["events"] if row["resource"] == "Condition"]
    listings = [
        *_candidates(rows, steps, patient, conditions),
        _conditions(conditions),
        _stays(rows["stays"]),
        _events([row for row in rows["events"] if row["resource"] != "Condition"]),
    ]
    headline = f"Patient/{patient['patient_id']}"
    if others := [key for key in patient["keys"] if "|" not in key and key != patient["patient_id"]]:
        headline += f", merged with {', '.join(others)}"
    if not rows["decisions"]:
        headline += " is no candidate: none of their events counts as an index event"
    synthetic = " (synthetic data)" if output.kind == "demo" else ""
    return f"{headline}. Run {run.name}{synthetic}", [listing for listing in listings if listing.rows]


def _find(db: Database, name: str) -> Row:
    key = literal(name.removeprefix("id:"))
    by_number = "false" if name.startswith("id:") else f"list_contains(numbers, {key})"
    patients = db.rows(f"FROM patients WHERE list_contains(keys, {key}) OR {by_number}")
    if len(patients) > 1:
        raise CohortError("That id or number fits several patients. Give the Patient's id as id:VALUE.")
    unknown: Row = {"patient_id": name.removeprefix("id:"), "keys": [], "birth_date": None}
    return patients[0] if patients else unknown


def _candidates(
    rows: Mapping[str, list[Row]], steps: Sequence[str], patient: Row, conditions: list[Row]
) -> Iterator[Listing]:
    """Each one's verdicts, and then its inputs, its score and how its follow-up ended."""
    decisions = shown = sorted(rows["decisions"], key=lambda row: str(row["at"] or row["index_at"]))
    inputs, samples, predictions = (
        {row["at"]: row for row in rows[name]} for name in ("inputs", "samples", "predictions")
    )
    if len(decisions) > _MOST_MOMENTS:  # of a run of moments with one verdict, the first and the last
        alike = (list(run) for _, run in groupby(decisions, lambda row: (row["index_at"], row["reason"])))
        shown = [row for run in alike for row in (run[0], *run[1:][-1:])]
        yield Listing("Times of prediction", ("in all", "shown below"), [(len(decisions), len(shown))])
    for decision in shown:
        at, evidence = decision["at"], _evidence(decision, patient, conditions, rows["stays"])
        when = f" at {at}" if at else ""
        stay = f" in Encounter/{decision['encounter_id']}" if decision["encounter_id"] else ""
        verdicts = list(_verdicts(decision, steps, evidence))
        yield Listing(f"Rules{when}{stay}: {_verdict(decision)}", ("step", "verdict", "behind it"), verdicts)
        values = {name: "missing" if value is None else value for name, value in inputs.get(at, {}).items()}
        for name, value in predictions.get(at, {}).items():
            if value is not None and (name in ("score", "refusal") or name.startswith("p_")):
                values[name] = value
        if (sample := samples.get(at, {})).get("ended_by"):
            values["ended by"] = f"{sample['ended_by']}, after {sample['days']:.2f} days"
        lines = [line for line in values.items() if line[0] not in ("patient_id", "at")]
        yield Listing(f"Inputs and results{when}", ("name", "value"), lines)


def _verdict(decision: Row) -> str:
    if decision["excluded_at"]:
        return f"excluded at {decision['excluded_at']}"
    return f"included as {decision['diagnosis']}" if decision.get("diagnosis") else "included"


def _verdicts(decision: Row, steps: Sequence[str], evidence: Mapping[str, str]) -> Iterator[Sequence[object]]:
    remaining = iter(steps)
    for step in remaining:
        if step == decision["excluded_at"]:
            yield step, f"FAILED: {decision['reason']}", evidence.get(step)
            yield from ((later, "not reached", None) for later in remaining)
        else:
            yield step, "passed", evidence.get(step)


def _evidence(decision: Row, patient: Row, conditions: list[Row], stays: list[Row]) -> dict[str, str]:
    """What the named rules looked at. A criterion that is an expression has its inputs listed."""

    def listed(rows: Sequence[Row], template: str) -> str:
        return "; ".join(dict.fromkeys(template.format_map(row) for row in rows))

    conditions = [row for row in conditions if _counts(row)]
    stay, age = decision["encounter_id"], decision.get("age")
    starts = {row["encounter_id"]: row["start"] for row in stays}
    admitted = f"admitted {starts.get(stay) or decision['admitted_at']}" if decision["admitted_at"] else ""
    dates = sorted(
        (date, row["resource_id"])
        for row in conditions
        for date in (row["recorded"], starts.get(row["encounter_id"]))
        if date
    )
    in_stay = [row for row in conditions if row["encounter_id"] == stay]
    return {
        "inpatient": f"Encounter/{stay}, {admitted}" if stay else "",
        "initial_diagnosis": "earliest date {} (Condition/{})".format(*dates[0]) if dates else "",
        "single_diagnosis": listed(in_stay, "{name} {code} (Condition/{resource_id})"),
        "onset": listed([row for row in conditions if row["onset"]], "{onset} (Condition/{resource_id})"),
        "study_period": admitted,
        "adult": f"born {patient['birth_date']}, aged {age:.2f}" if age is not None else "",
        "labs": "see the events below",
    }


def _counts(condition: Row) -> bool:
    return condition["fault"] in (None, Fault.NO_TIME, Fault.COPY)


def _conditions(rows: list[Row]) -> Listing:
    def use(row: Row) -> str:
        if not _counts(row):
            return f"ignored: {row['why_unused']}"
        state = "relapse" if row["is_relapse"] else "past" if row["is_past"] else "counts"
        return f"{state}, but {row['why_unused']}" if row["why_unused"] else state

    names = ("resource_id", "code", "name", "onset", "recorded", "encounter_id", "link")
    header = ("Condition", "code", "label", "onset", "recorded", "stay", "linked by", "use")
    return Listing("Conditions", header, [[*(row[name] for name in names), use(row)] for row in rows])


def _stays(rows: list[Row]) -> Listing:
    def cells(row: Row) -> Sequence[object]:
        is_inpatient = "yes" if row["is_inpatient"] else "no"
        return row["encounter_id"], is_inpatient, row["start"], row["end"], len(row["encounter_ids"])

    header = ("Encounter", "inpatient", "admitted", "discharged", "Encounters in it")
    return Listing("Stays", header, [*map(cells, sorted(rows, key=lambda row: row["start"] or ""))])


def _events(rows: list[Row]) -> Listing:
    def cells(row: Row) -> Sequence[object]:
        number = "" if row["original_value"] is None else f"{row['original_value']:g}"
        reported = f"{row['comparator'] or ''}{number} {row['unit'] or ''}".strip()
        untraced = "superseded" if row["superseded_at"] else ""
        use = {True: "taken", False: "passed over", None: untraced}[row["is_taken"]]
        if row["fault"]:
            use = f"not used: {row['why_unused']}"
        elif row["behind"]:
            use = f"derived from {', '.join(row['behind'])}"
        value = row["text"] if row["value"] is None else row["value"]
        if row["resource"] == "Encounter":
            value = f"urgency: {value}"
        return row["name"], row["resource_id"], row["happened_at"], row["known_at"], reported, value, use

    rows = sorted(rows, key=lambda row: (row["name"], str(row["happened_at"]), row["resource_id"]))
    header = ("event", "resource", "happened", "known", "reported", "value", "use")
    return Listing("Events", header, [*map(cells, rows)])
