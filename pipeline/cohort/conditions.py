"""Conditions as events. Their times, and whether they count, follow from the stays that they belong to."""

from collections.abc import Collection
from datetime import timedelta

from pipeline.cohort.stays import LONGEST_STAY
from pipeline.study.base import Study
from pipeline.study.dates import EARLIEST
from pipeline.tables.database import Database, literal
from pipeline.tables.events import Fault
from pipeline.tables.times import DAY, TIME, first_day, last_day, last_instant, with_times

CODED = "coded for "
"""Before an event's name, the name of any Condition in a system for which that event has codes."""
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


def conditions(db: Database, occurrences: str, study: Study) -> str:
    """A query of Conditions as events. One that belongs to several stays has a row for each, and counts in the first.

    It happened at its onset, or else at admission, or else when it was recorded. One that shows what a stay was for,
    or only that it has been coded, goes by that stay.
    """
    zone = study.mapping.time_zone
    db.table("diagnosed", with_times(db, occurrences, zone, "onset", "onset_by", "abated", "recorded"))
    _link(db, study)
    return f"""
        SELECT patient_id, name, 'Condition' AS resource, resource_id, 0 AS part, encounter_id, code, onset, recorded,
            is_past, is_relapse, link, is_dangling, is_stay_unclear,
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
            coalesce(doubt, CASE WHEN lacks_use THEN '{_NO_USE}'
                WHEN is_secondary THEN 'it is not the main diagnosis of its stay'
                WHEN happened_at IS NULL THEN 'it has no date and no stay'
                WHEN is_again THEN 'it counts in an earlier stay'
                WHEN is_unranked THEN 'no diagnosis of its stay is marked as the main one' END) AS doubt
        FROM (SELECT *, {_DATED_BY} AS dated_by FROM ({_beside_stays(db, study)}))"""


def _beside_stays(db: Database, study: Study) -> str:
    """A query of each Condition with its stay, the range of its onset, and when it was seen."""
    history = literal(name for name, event in study.diagnoses.items() if event.is_history)
    of_coding = literal(
        name for name, event in study.diagnoses.items() if event.codes.whole_systems or event.main is True
    )
    of_main, of_ranked = (
        literal(name for name, event in study.diagnoses.items() if event.main in kinds)
        for kinds in ((True,), (True, "if ranked"))
    )
    lacks_use = f"c.fault IS NULL AND NOT is_chosen AND c.name NOT IN {history}"
    if not study.mapping.conditions.diagnosis_uses:
        lacks_use = "false"
    is_ranked = is_main = "false"
    if any(event.main for event in study.diagnoses.values()):
        _find_main_diagnoses(db)
        is_ranked = "coalesce(l.encounter_id IN (SELECT encounter_id FROM main_diagnoses), false)"
        is_main = """EXISTS (
            FROM main_diagnoses m WHERE m.encounter_id = l.encounter_id AND list_contains(c.keys, m.key))"""
    return f"""
        SELECT c.* EXCLUDE (encounter_id, link, is_dangling, is_stay_unclear, happened_at, earliest_at, latest_at,
            known_at),
            l.*, s.admitted_at, s.admission_known_at, s.ended_at AS left_at, s.discharged_at, s.is_open,
            {lacks_use} AS lacks_use,
            c.name IN {of_ranked} AND {is_ranked} AND NOT {is_main} AS is_secondary,
            c.name IN {of_main} AND NOT {is_ranked} AS is_unranked,
            place > 1 AND c.name NOT IN {of_main} AS is_again,
            c.name NOT IN {of_coding} OR s.admitted_at IS NULL AS goes_by_onset,
            coalesce(onset_at, born_at + to_days(youngest::INT)) AS onset_first,
            least({last_instant("onset_by")}, {last_instant("abated")}, born_at + to_days(oldest::INT)) AS onset_last,
            coalesce(s.admitted_at, recorded_at) AS seen_at,
            coalesce(s.discharged_at, {last_instant("recorded")}) AS seen_by,
            CASE WHEN l.link IN ('none', 'recorded date') AND recorded_at <= earlier.discharged_at + {_CODED_WITHIN}
                THEN earlier.admitted_at END AS coded_after
        FROM (SELECT rowid AS row, * FROM diagnosed) c JOIN links l USING (row)
        LEFT JOIN stays s ON s.encounter_id = l.encounter_id
        LEFT JOIN people p ON p.patient_id = c.patient_id
        ASOF LEFT JOIN (SELECT patient_id, admitted_at, discharged_at FROM stays WHERE is_inpatient) earlier
            ON earlier.patient_id = c.patient_id AND earlier.admitted_at <= c.recorded_at"""


def _find_main_diagnoses(db: Database) -> None:
    """Makes `main_diagnoses`. Those of a ward count only where the stay as a whole names none."""
    db.table(
        "main_diagnoses",
        """SELECT encounter_id, unnest(principal_diagnoses) AS key FROM (
            SELECT k.encounter_id, principal_diagnoses FROM encounters e
            JOIN encounter_keys k ON k.patient_id = e.patient_id AND k.key = e.encounter_id
            WHERE len(principal_diagnoses) > 0 AND k.encounter_id IS NOT NULL
            QUALIFY rank() OVER (PARTITION BY k.encounter_id ORDER BY part_of IS NOT NULL) = 1)""",
    )


def _link(db: Database, study: Study) -> None:
    """Makes `links`. A Condition belongs to the stays of its own Encounter and of those that list it; else to that
    in which it was recorded.
    """
    db.table(
        "referred",
        """SELECT r.row, r.lister, r.is_chosen, k.encounter_id, k.is_part, k.is_unclear FROM (
            SELECT rowid AS row, patient_id, encounter AS key, NULL AS lister, false AS is_chosen FROM diagnosed
            UNION ALL
            SELECT row, patient_id, encounter_id, encounter_id, list_contains(chosen_diagnoses, key)
            FROM (SELECT rowid AS row, patient_id, unnest(keys) AS key FROM diagnosed)
            JOIN (SELECT patient_id, encounter_id, chosen_diagnoses, unnest(diagnoses) AS key FROM encounters)
                USING (patient_id, key)
        ) r JOIN encounter_keys k USING (patient_id, key)""",
    )
    # Where stays overlap, as a quarter's outpatient case does an admission, the earliest inpatient one is meant, or
    # else the latest of the others.
    periods = with_times(
        db,
        """SELECT patient_id, encounter_id, is_inpatient, is_open, is_unclear, start, "end" FROM stays
        WHERE patient_id IN (SELECT patient_id FROM diagnosed WHERE rowid NOT IN (SELECT row FROM referred))""",
        study.mapping.time_zone,
        "start",
        "end",
    )
    by_date = f"""
        SELECT c.rowid AS row, s.encounter_id, s.is_unclear
        FROM diagnosed c JOIN ({periods}) s USING (patient_id)
        WHERE c.rowid NOT IN (SELECT row FROM referred) AND CASE WHEN recorded_precision = {TIME}
            THEN recorded_at >= start_at AND coalesce(recorded_at = end_at OR recorded_at < end_known, is_open)
            ELSE {first_day("recorded")} >= {first_day("start")}
                AND coalesce({last_day("recorded")} <= {last_day('"end"')}, is_open) END
        QUALIFY row_number() OVER (
            PARTITION BY c.rowid ORDER BY NOT is_inpatient, CASE WHEN is_inpatient THEN (start_at, s.encounter_id) END,
                start_at DESC, s.encounter_id DESC) = 1"""
    db.table(
        "links",
        f"""SELECT c.rowid AS row, l.encounter_id, l.is_unclear AS is_stay_unclear,
            coalesce(l.link, CASE WHEN r.row IS NULL THEN 'none' ELSE 'void' END) AS link,
            c.encounter IS NOT NULL AND NOT coalesce(r.is_known, false) AS is_dangling,
            coalesce(r.is_chosen, false) AS is_chosen, coalesce(l.place, 1) AS place
        FROM diagnosed c
        LEFT JOIN (
            SELECT row, bool_or(lister IS NULL) AS is_known, bool_or(is_chosen) AS is_chosen FROM referred GROUP BY row
        ) r ON r.row = c.rowid
        LEFT JOIN (
            SELECT row, encounter_id, r.is_unclear, CASE WHEN is_part THEN 'part' ELSE 'reference' END AS link,
                row_number() OVER (PARTITION BY row ORDER BY s.admitted_at NULLS LAST, encounter_id) AS place
            FROM (
                SELECT row, encounter_id, bool_and(is_unclear) AS is_unclear, bool_or(is_part) AS is_part
                FROM referred GROUP BY ALL
            ) r JOIN stays s USING (encounter_id)
            UNION ALL SELECT row, encounter_id, is_unclear, 'recorded date', 1 FROM ({by_date})
        ) l ON l.row = c.rowid""",
    )


def uncoded_stays(linked: str, names: Collection[str]) -> str:
    """The inpatient stays with no Condition in the systems of one of these events, or with one not understood."""
    lacks = " OR ".join(
        f"""encounter_id NOT IN (SELECT encounter_id FROM linked WHERE name = {literal(CODED + name)})
        OR encounter_id IN (
            SELECT encounter_id FROM linked WHERE name = {literal(name)} AND fault = {literal(Fault.NOT_UNDERSTOOD)})"""
        for name in names
    )
    return f"""
        WITH linked AS (SELECT name, encounter_id, fault FROM {linked} WHERE encounter_id IS NOT NULL)
        SELECT patient_id, encounter_id FROM stays WHERE is_inpatient AND ({lacks or "false"}) ORDER BY ALL"""
