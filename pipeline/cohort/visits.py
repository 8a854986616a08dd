"""Stays, visits, their parts and deaths as events."""

from collections.abc import Iterator

from pipeline.cohort.stays import LONGEST_STAY, LONGEST_VISIT, join_margin, phases
from pipeline.study.base import Study
from pipeline.study.events import ADMISSION, DEATH, DISCHARGE, Event
from pipeline.study.stays import STAY_FACTS, UNKNOWN, Selection
from pipeline.tables.database import Database, literal
from pipeline.tables.events import Fault
from pipeline.tables.stays import Placing

_STAYS = """
    SELECT *, encounter_id AS resource_id, 0 AS part, admitted_at AS began_at, admission_known_at AS began_known,
        discharged_at AS ended_known, false AS is_unplaced,
        CASE WHEN is_unclear THEN 'an Encounter of the stay cannot be understood' END AS why_unused
    FROM stays"""


def stay_events(db: Database, study: Study) -> list[str]:
    """Queries of the admissions, discharges and deaths, and of the study's own events that are Encounters."""
    admissions = _as_events(ADMISSION, f"SELECT *, NULL AS untold FROM ({_STAYS}) WHERE is_inpatient")
    # A bare date does not put the discharge before that day's death.
    discharges = f"""
        SELECT a.* EXCLUDE (name, happened_at, latest_at, known_at, ended_at), '{DISCHARGE}' AS name,
            end_known_at AS known_at,
            CASE WHEN end_known_at > ended_at THEN end_known_at - INTERVAL 1 MICROSECOND END AS latest_at,
            CASE WHEN ended_at < died_at AND died_at < end_known_at THEN died_at ELSE ended_at END AS happened_at
        FROM ({admissions}) a JOIN people USING (patient_id) WHERE ended_at IS NOT NULL"""
    # One at a discharge with no time lies anywhere in that day. `died_at` is its end, until which they were at risk.
    deaths = f"""
        SELECT p.patient_id, '{DEATH}' AS name, 'Patient' AS resource, p.patient_id AS resource_id, 0 AS part,
            coalesce(day_from, died_at) AS happened_at, CASE WHEN day_from < died_at THEN died_at END AS latest_at,
            died_at AS known_at, died_at AS end_known_at
        FROM people p LEFT JOIN (
            SELECT patient_id, discharged_at, max(greatest(ended_at, admitted_at)) AS day_from FROM stays
            WHERE ended_at < discharged_at GROUP BY ALL
        ) s ON s.patient_id = p.patient_id AND s.discharged_at = died_at + INTERVAL 1 MICROSECOND
        WHERE died_at IS NOT NULL"""
    return [admissions, discharges, deaths, *_selected_events(db, study)]


def _selected_events(db: Database, study: Study) -> Iterator[str]:
    selections = study.encounter_selections
    if of_parts := [name for name, selection in selections.items() if not selection.is_whole]:
        db.table("selected", phases(db, "matching_events", of_parts, study))
    for name, selection in selections.items():
        event = study.cohort.events[name]
        rows = _STAYS if selection.is_whole else _episodes(name, selection, study)
        yield _as_events(name, _with_facts(rows, event, selection), bool(selection.facts.destination))


def _episodes(name: str, selection: Selection, study: Study) -> str:
    """A query of the phases that an event selects, with those of one stay that overlap or follow each other as one.

    So a visit that is recorded at three levels counts once, and a move between two intensive care units is no new
    admission to one. The records of one emergency visit need not refer to each other.
    """
    is_emergency = selection.facts.service == ("emergency",)
    longest, within = (LONGEST_VISIT, "patient_id") if is_emergency else (LONGEST_STAY, "stay")
    # An Encounter that is selected whole stands for its parts. A dated phase places one that has no date.
    distinct = f"""
        SELECT * FROM selected JOIN (SELECT number AS stay, inferred_from FROM stays) USING (stay)
        WHERE name = {literal(name)} AND (lies != '{Placing.INFERRED}' OR number = inferred_from)
        QUALIFY CASE WHEN bool_or(number = top AND lies = '{Placing.WHOLE}') OVER (PARTITION BY top)
                THEN number = top AND lies = '{Placing.WHOLE}' ELSE true END
            AND (lies != '{Placing.UNPLACED}' OR bool_and(lies = '{Placing.UNPLACED}') OVER (PARTITION BY stay))"""
    # A bare date gets no margin, or visits on two days in a row would be one. Who was sent home comes anew.
    reaching = f"""
        SELECT *, CASE WHEN ended_at IS NULL OR ended_at > began_at + {longest}
                THEN CASE WHEN is_open AND NOT {is_emergency} THEN began_at + {longest} ELSE began_at END
            WHEN ended_at = ended_known AND NOT has_left THEN ended_at + {join_margin(study)}
            ELSE ended_known - INTERVAL 1 MICROSECOND END AS reach,
            row_number() OVER (ORDER BY began_at, number, ended_at, lies) AS place
        FROM ({distinct})"""
    # What has no date, or is not understood, joins nothing.
    grouped = f"""
        SELECT *, max(CASE WHEN NOT continues THEN place END) OVER (PARTITION BY {within}, is_apart ORDER BY place)
            AS episode
        FROM (
            SELECT *, began_at IS NULL OR why_unused IS NOT NULL AS is_apart,
                NOT is_apart AND coalesce(began_at <= max(reach) OVER (
                    PARTITION BY {within}, is_apart ORDER BY place ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
                ), false) AS continues
            FROM ({reaching})
        )"""
    # A part has its own urgency, as intensive care after an operation is planned in an urgent stay.
    return f"""
        SELECT e.* REPLACE (CASE WHEN is_top THEN s.urgency ELSE e.urgency END AS urgency), s.encounter_id,
            s.is_inpatient, s.arrival, s.destination, s.discharged_at,
            row_number() OVER (PARTITION BY resource_id ORDER BY episode) - 1 AS part
        FROM (
            SELECT episode, any_value(patient_id) AS patient_id, arg_min(stay, place) AS stay,
                arg_min(encounter_id, place) AS resource_id, arg_min(class, place) AS class,
                any_value(why_unused) AS why_unused, arg_min(number = stay AND is_first, place) AS is_top,
                arg_min(urgency, place) FILTER (urgency IS NOT NULL) AS urgency,
                min(began_at) AS began_at, arg_min(began_known, place) AS began_known, bool_or(is_open) AS is_open,
                CASE WHEN NOT bool_or(is_open) THEN max(ended_at) END AS ended_at,
                CASE WHEN NOT bool_or(is_open) THEN max(ended_known) END AS ended_known,
                bool_and(lies = '{Placing.UNPLACED}') AS is_unplaced
            FROM ({grouped}) GROUP BY episode
        ) e JOIN stays s ON s.number = e.stay"""


def _with_facts(rows: str, event: Event, selection: Selection) -> str:
    """Those of the rows that have the event's facts, or may have them. Then `untold` says what is not known."""
    facts, kept = selection.facts, ["true"]
    untold = ["WHEN is_unplaced THEN 'the time at its location is not known'"]
    if facts.inpatient is not None:
        kept.append(f"is_inpatient = {facts.inpatient}")
    for fact in (fact for fact in STAY_FACTS if getattr(facts, fact)):
        values = getattr(facts, fact)
        # A site that says it has no such event knows of every stay that it is none.
        may_have_it = UNKNOWN in values or not event.is_absent
        kept.append(f"coalesce({fact} IN {literal(values)}, {may_have_it})")
        if UNKNOWN not in values:
            untold.append(f"WHEN {fact} IS NULL THEN 'its {fact} is not known'")
    if facts.destination:
        kept.append("discharged_at IS NOT NULL")
    return f"SELECT *, CASE {' '.join(untold)} END AS untold FROM ({rows}) WHERE {' AND '.join(kept)}"


def _as_events(name: str, periods: str, is_known_at_discharge: bool = False) -> str:
    known = "greatest(began_known, discharged_at)" if is_known_at_discharge else "began_known"
    return f"""
        SELECT patient_id, {literal(name)} AS name, 'Encounter' AS resource, resource_id, part, encounter_id,
            class AS code, coalesce(urgency, '{UNKNOWN}') AS text,
            began_at AS happened_at, {known} AS known_at,
            CASE WHEN is_unplaced THEN began_at END AS earliest_at,
            CASE WHEN is_unplaced THEN coalesce(ended_known, began_at + {LONGEST_STAY})
                WHEN began_known > began_at THEN began_known - INTERVAL 1 MICROSECOND END AS latest_at,
            CASE WHEN began_at IS NOT NULL AND ended_at IS NOT NULL THEN greatest(ended_at, began_at) END AS ended_at,
            CASE WHEN began_at IS NOT NULL
                THEN coalesce(ended_known, CASE WHEN NOT is_open THEN began_known END) END AS end_known_at,
            CASE WHEN began_at IS NULL THEN {literal(Fault.NO_TIME)}
                WHEN why_unused IS NOT NULL THEN {literal(Fault.NOT_UNDERSTOOD)}
                WHEN untold IS NOT NULL THEN {literal(Fault.OPEN)} END AS fault,
            CASE WHEN began_at IS NULL THEN 'it has no full date' ELSE coalesce(why_unused, untold::VARCHAR) END
                AS why_unused
        FROM ({periods})"""
