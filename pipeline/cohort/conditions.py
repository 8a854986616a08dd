"""Conditions as events. Their times, and whether they count, follow from the stays that they belong to."""

from datetime import timedelta

from pipeline.cohort.stays import LONGEST_STAY
from pipeline.study.base import Study
from pipeline.study.dates import EARLIEST
from pipeline.tables.database import Database, literal
from pipeline.tables.events import Fault
from pipeline.tables.times import DAY, TIME, first_day, last_day, last_instant, with_times

_CODED_WITHIN = literal(timedelta(days=30))
"""Of a discharge. An unlinked diagnosis that is recorded by then, and before a new stay, is taken for that one's."""
_NO_USE = "no Encounter lists it with a use that the site asks for"
_DATED_BY = f"""CASE
    -- It stands for the stay itself.
    WHEN NOT goes_by_onset THEN 'stay'
    -- One date or age reaches into the stay, and is narrowed to it. A month or more says nothing of when in the stay.
    WHEN onset_first IS NOT NULL AND onset_last >= admitted_at AND onset_by IS NOT DISTINCT FROM onset THEN CASE
        WHEN coalesce(onset_precision, 0) < {DAY} THEN 'stay'
        WHEN onset_first < admitted_at THEN 'day of admission'
        ELSE 'onset' END
    WHEN onset_first IS NOT NULL THEN 'onset'
    -- It had begun, or had abated, before it was seen.
    WHEN coalesce(onset_last < seen_at, onset_last IS NOT NULL) THEN 'over'
    -- Its onset is in words that cannot be read, or has no beginning.
    WHEN has_onset THEN 'vague'
    ELSE 'stay' END"""
_MAIN_DIAGNOSES = """
    SELECT encounter_id, flatten(list(principal_diagnoses)) AS main_keys FROM (
        SELECT k.encounter_id, principal_diagnoses FROM encounters e
        JOIN encounter_keys k ON k.patient_id = e.patient_id AND k.key = e.encounter_id
        WHERE len(principal_diagnoses) > 0 AND k.encounter_id IS NOT NULL
        QUALIFY rank() OVER (PARTITION BY k.encounter_id ORDER BY part_of IS NOT NULL) = 1
    ) GROUP BY encounter_id"""
"""By stay. Those of a ward count only where the stay as a whole names none."""


def conditions(db: Database, occurrences: str, study: Study) -> str:
    """A query of Conditions as events. One that belongs to several stays has a row for each, and counts in the first.

    It happened at its onset, or else at admission, or else when it was recorded. One that shows what a stay was for,
    or only that it has been coded, goes by that stay.
    """
    numbered = f"""
        SELECT row_number() OVER () AS row, patient_id, name, resource_id, code, keys, encounter, has_onset, onset,
            onset_by, abated, youngest, oldest, recorded, is_past, is_relapse, fault, why_unused
        FROM ({occurrences})"""
    dates = ("onset", "onset_by", "abated", "recorded")
    db.view("diagnosed", with_times(db, numbered, study.mapping.time_zone, *dates))
    _link(db, study)
    return f"""
        SELECT patient_id, name, 'Condition' AS resource, resource_id, 0 AS part, encounter_id, code, onset, recorded,
            is_past, is_relapse, link, encounter IS NOT NULL AND NOT is_own AS is_dangling, is_stay_unclear,
            CASE dated_by WHEN 'onset' THEN least(onset_first, onset_last) WHEN 'over' THEN onset_last ELSE seen_at END
                AS happened_at,
            CASE WHEN dated_by IN ('over', 'vague') THEN {literal(EARLIEST)} END AS earliest_at,
            CASE dated_by
                WHEN 'stay' THEN CASE WHEN admitted_at IS NULL THEN nullif({last_instant("recorded")}, seen_at)
                    WHEN admission_known_at > admitted_at THEN admission_known_at - INTERVAL 1 MICROSECOND END
                WHEN 'vague' THEN greatest(least(onset_last, seen_by), seen_at)
                WHEN 'over' THEN onset_last
                ELSE nullif(greatest(happened_at, least(
                    coalesce(onset_last, seen_by), CASE WHEN happened_at < discharged_at THEN left_at END
                )), happened_at)
            END AS latest_at,
            coalesce(recorded_known, discharged_at, CASE WHEN dated_by != 'stay' THEN onset_known END,
                admission_known_at, onset_last) AS known_at,
            least(known_at, admitted_at, coded_after) AS in_hindsight_at,
            CASE WHEN dated_by IN ('stay', 'vague') AND admitted_at IS NOT NULL THEN coalesce(
                discharged_at, CASE WHEN is_open THEN admitted_at + {LONGEST_STAY} END) END AS undated_until,
            coalesce(fault, CASE WHEN lacks_use OR is_secondary THEN {literal(Fault.IGNORED)}
                WHEN happened_at IS NULL THEN {literal(Fault.NO_TIME)}
                WHEN is_again THEN {literal(Fault.COPY)}
                WHEN is_unranked THEN {literal(Fault.UNDECIDED)} END) AS fault,
            coalesce(why_unused, CASE WHEN lacks_use THEN '{_NO_USE}'
                WHEN is_secondary THEN 'it is not the main diagnosis of its stay'
                WHEN happened_at IS NULL THEN 'it has no date and no stay'
                WHEN is_again THEN 'it counts in an earlier stay'
                WHEN is_unranked THEN 'no diagnosis of its stay is marked as the main one' END) AS why_unused
        FROM (SELECT *, {_DATED_BY} AS dated_by FROM ({_beside_stays(study)}))"""


def _beside_stays(study: Study) -> str:
    """A query of each Condition with its stay, the range of its onset, and when it was seen."""
    history = literal(name for name, event in study.diagnoses.items() if event.is_history)
    of_coding = literal(
        name for name, event in study.diagnoses.items() if event.codes.whole_systems or event.by_stay
    )
    of_main, of_ranked = (
        literal(name for name, event in study.diagnoses.items() if event.main in kinds)
        for kinds in ((True,), (True, "if ranked"))
    )
    lacks_use = f"c.fault IS NULL AND NOT is_chosen AND c.name NOT IN {history}"
    if not study.mapping.conditions.diagnosis_uses:
        lacks_use = "false"
    return f"""
        SELECT c.*, l.*, s.admitted_at, s.admission_known_at, s.ended_at AS left_at, s.discharged_at, s.is_open,
            {lacks_use} AS lacks_use,
            c.name IN {of_ranked} AND coalesce(NOT list_has_any(c.keys, main_keys), false) AS is_secondary,
            c.name IN {of_main} AND main_keys IS NULL AS is_unranked,
            place > 1 AND c.name NOT IN {of_main} AS is_again,
            c.name NOT IN {of_coding} OR s.admitted_at IS NULL AS goes_by_onset,
            coalesce(onset_at, born_at + to_days(youngest::INT)) AS onset_first,
            least({last_instant("onset_by")}, {last_instant("abated")}, born_at + to_days(oldest::INT)) AS onset_last,
            coalesce(s.admitted_at, recorded_at) AS seen_at,
            coalesce(s.discharged_at, {last_instant("recorded")}) AS seen_by
        FROM diagnosed c JOIN links l USING (row)
        LEFT JOIN stays s ON s.encounter_id = l.encounter_id
        LEFT JOIN people p ON p.patient_id = c.patient_id
        LEFT JOIN ({_MAIN_DIAGNOSES}) m ON m.encounter_id = l.encounter_id"""


def _link(db: Database, study: Study) -> None:
    """Makes `links`. A Condition belongs to the stays of its own Encounter and of those that list it; else to that
    in which it was recorded.
    """
    db.table(
        "referred",
        """SELECT r.row, r.is_own, r.is_chosen, k.encounter_id, k.is_part, k.is_unclear FROM (
            SELECT row, patient_id, encounter AS key, true AS is_own, false AS is_chosen FROM diagnosed
            UNION ALL
            SELECT row, patient_id, encounter_id, false, list_contains(chosen_diagnoses, key)
            FROM (SELECT row, patient_id, unnest(keys) AS key FROM diagnosed)
            JOIN (SELECT patient_id, encounter_id, chosen_diagnoses, unnest(diagnoses) AS key FROM encounters)
                USING (patient_id, key)
        ) r JOIN encounter_keys k USING (patient_id, key)""",
    )
    # Most have one reference, and need no sorting.
    db.table("several", "SELECT row FROM referred GROUP BY row HAVING count(*) > 1")
    by_reference = """
        SELECT *, 1 AS place FROM referred ANTI JOIN several USING (row)
        UNION ALL BY NAME
        SELECT row, encounter_id, bool_and(r.is_unclear) AS is_unclear, bool_or(is_part) AS is_part,
            bool_or(bool_or(is_own)) OVER own AS is_own, bool_or(bool_or(is_chosen)) OVER own AS is_chosen,
            row_number() OVER (own ORDER BY any_value(admitted_at), encounter_id) AS place
        FROM referred r SEMI JOIN several USING (row) LEFT JOIN stays USING (encounter_id)
        GROUP BY row, encounter_id WINDOW own AS (PARTITION BY row)
        QUALIFY encounter_id IS NOT NULL OR place = 1"""
    db.table(
        "unlinked",
        """SELECT row, patient_id, recorded, recorded_at, recorded_precision
        FROM diagnosed ANTI JOIN referred USING (row)""",
    )
    # Where stays overlap, as a quarter's outpatient case does an admission, the earliest inpatient one is meant, or
    # else the latest of the others.
    periods = with_times(
        db,
        """SELECT patient_id, encounter_id, is_inpatient, is_open, is_unclear, start, "end" FROM stays
        SEMI JOIN unlinked USING (patient_id)""",
        study.mapping.time_zone,
        "start",
        "end",
    )
    by_date = f"""
        SELECT row, s.encounter_id, s.is_unclear FROM unlinked JOIN ({periods}) s USING (patient_id)
        WHERE CASE WHEN recorded_precision = {TIME}
            THEN recorded_at >= start_at AND coalesce(recorded_at = end_at OR recorded_at < end_known, is_open)
            ELSE {first_day("recorded")} >= {first_day("start")}
                AND coalesce({last_day("recorded")} <= {last_day('"end"')}, is_open) END
        QUALIFY row_number() OVER (
            PARTITION BY row ORDER BY NOT is_inpatient, CASE WHEN is_inpatient THEN (start_at, s.encounter_id) END,
                start_at DESC, s.encounter_id DESC) = 1"""
    db.table(
        "links",
        f"""SELECT row, encounter_id, is_own, is_chosen, place, NULL AS coded_after,
            CASE WHEN encounter_id IS NOT NULL THEN is_unclear END AS is_stay_unclear,
            CASE WHEN encounter_id IS NULL THEN 'void' WHEN is_part THEN 'part' ELSE 'reference' END AS link
        FROM ({by_reference})
        UNION ALL
        SELECT u.row, d.encounter_id, false, false, 1,
            CASE WHEN recorded_at <= earlier.discharged_at + {_CODED_WITHIN} THEN earlier.admitted_at END,
            d.is_unclear, CASE WHEN d.row IS NULL THEN 'none' ELSE 'recorded date' END
        FROM unlinked u LEFT JOIN ({by_date}) d USING (row)
        ASOF LEFT JOIN (SELECT patient_id, admitted_at, discharged_at FROM stays WHERE is_inpatient) earlier
            ON earlier.patient_id = u.patient_id AND earlier.admitted_at <= recorded_at""",
    )
