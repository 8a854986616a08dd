"""From what the resources say to the table of events: each with its stay and its times, and each counted once."""

from collections.abc import Collection
from datetime import timedelta

from pipeline.cohort.stays import LONGEST_STAY
from pipeline.study.base import Study
from pipeline.study.dates import EARLIEST, LATEST
from pipeline.tables.database import Database, literal
from pipeline.tables.events import Fault
from pipeline.tables.times import DAY, TIME, first_day, last_day, last_instant, local_day, with_times

CODED = "coded for "
"""Before an event's name, the name of any Condition in a system for which that event has codes."""
_HAS_NO_END = "(happened_at IS NOT NULL AND end_known_at IS NULL)"
_KNOWN_IN_STAY = "greatest(coalesce(least(known_at, discharged_at), stay_until), admitted_at)"
_CODED_WITHIN = literal(timedelta(days=30))
"""Of a discharge. An unlinked diagnosis that is recorded by then, and before a new stay, is taken for that one's."""
_NO_USE = "no Encounter lists it with a use that the site asks for"


def results_and_the_like(db: Database, occurrences: str, admissions: str, study: Study) -> str:
    """A query of the events that carry their own time. `admissions` is one of `patient_id` and `admitted_at`.

    A result with only the date of an admission counts as taken at that admission. Timed results of one patient with
    the same event, time and value are one result, known from the earliest `issued`.
    """
    placed, tied = _placed(db, occurrences, admissions, study), db.new_name()
    # Few results share their instant, so only those are sorted.
    db.table(
        tied,
        f"""WITH results AS NOT MATERIALIZED (
            SELECT *, hash(patient_id, name, happened_at) AS moment FROM ({placed})
            WHERE resource = 'Observation' AND fault IS NULL)
        SELECT name, resource_id, part,
            has_time AND row_number() OVER (alike ORDER BY known_at, rank, resource_id, part) > 1 AS is_copy,
            CASE WHEN has_time THEN min(rank) OVER alike ELSE rank END AS best_rank,
            CASE WHEN has_time THEN CASE best_rank
                WHEN 1 THEN min(known_at) FILTER (rank = 0) OVER instant
                WHEN 2 THEN min(known_at) FILTER (rank < 2) OVER instant END END AS superseded_at
        FROM results SEMI JOIN (SELECT moment FROM results GROUP BY ALL HAVING count(*) > 1) USING (moment)
        WINDOW instant AS (PARTITION BY patient_id, name, happened_at, has_time),
            alike AS (PARTITION BY patient_id, name, happened_at, has_time, value, text, comparator)""",
    )
    return f"""
        SELECT p.* REPLACE (
            CASE WHEN is_copy THEN {literal(Fault.COPY)} ELSE fault END AS fault,
            CASE WHEN is_copy THEN 'same result under another id' ELSE doubt END AS doubt,
            coalesce(best_rank, rank) AS rank, t.superseded_at AS superseded_at)
        FROM ({placed}) p LEFT JOIN {tied} t USING (name, resource_id, part)"""


def _placed(db: Database, occurrences: str, admissions: str, study: Study) -> str:
    """Most occurrences have an exact time, so only the others are joined to the stays."""
    zone, inexact = study.mapping.time_zone, db.new_name()
    is_undated_result = "resource = 'Observation' AND NOT has_time"
    is_inexact = f"coalesce(encounter IS NOT NULL OR {_HAS_NO_END} OR {is_undated_result}, false)"
    if not db.value(f"SELECT count(*) FROM ({occurrences}) WHERE {is_inexact}"):
        return occurrences
    db.table(
        inexact,
        f"""SELECT o.* REPLACE (
            coalesce(a.admitted_at, happened_at) AS happened_at, greatest(known_at, a.admitted_at) AS known_at,
            coalesce(earliest_at, CASE WHEN a.admitted_at != happened_at THEN happened_at END) AS earliest_at,
            greatest(latest_at, a.admitted_at) AS latest_at)
        FROM ({_within_stays(f"FROM ({occurrences}) WHERE {is_inexact}")}) o LEFT JOIN (
            SELECT patient_id, {local_day("admitted_at", zone)} AS day, min(admitted_at) AS admitted_at
            FROM ({admissions}) GROUP BY ALL
        ) a ON a.patient_id = o.patient_id
            AND a.day = CASE WHEN {is_undated_result} THEN {local_day("happened_at", zone)} END""",
    )
    return f"FROM ({occurrences}) WHERE NOT {is_inexact} UNION ALL BY NAME FROM {inexact}"


def _within_stays(occurrences: str) -> str:
    """A time that is a range is narrowed to the stay or visit that the resource refers to. So is a missing end.

    A procedure or a dose with no end and no reference lasts to the end of the inpatient stay in which it began, or else
    for a year. A prescription goes on, unless it was made for the inpatient stay that it refers to.
    """
    referred = f"""
        SELECT o.*, s.admitted_at, s.admission_known_at, s.ended_at AS left_at, s.discharged_at, s.is_inpatient,
            s.lasts_until AS stay_until,
            coalesce(resource != 'Observation' AND o.fault = {literal(Fault.NO_TIME)}, false) AS is_undated,
            coalesce(s.admitted_at IS NOT NULL AND (
                is_undated OR latest_at >= s.admitted_at AND coalesce(happened_at < s.discharged_at, true)
            ), false) AS is_narrowed
        FROM ({occurrences}) o
        LEFT JOIN encounter_keys k ON k.patient_id = o.patient_id AND k.key = o.encounter
        LEFT JOIN stays s ON s.encounter_id = k.encounter_id"""
    narrowed = {
        "happened_at": "greatest(happened_at, admitted_at)",
        # What happened in a stay came after its admission.
        "earliest_at": """CASE WHEN admitted_at = admission_known_at AND coalesce(happened_at <= admitted_at, true)
            THEN admitted_at + INTERVAL 1 MICROSECOND END""",
        "latest_at": "greatest(coalesce(least(latest_at, left_at), stay_until), happened_at, admitted_at)",
        "known_at": f"CASE WHEN is_issued THEN greatest(known_at, admitted_at) ELSE {_KNOWN_IN_STAY} END",
        "ended_at": "CASE WHEN ended_at IS NOT NULL THEN greatest(ended_at, admitted_at) END",
        "end_known_at": f"""CASE WHEN ended_at IS NULL AND NOT {_HAS_NO_END} THEN {_KNOWN_IN_STAY}
            ELSE end_known_at END""",
        "fault": "CASE WHEN NOT is_undated THEN fault END",
        "doubt": "CASE WHEN NOT is_undated THEN doubt END",
    }
    columns = ", ".join(
        f"CASE WHEN is_narrowed THEN {sql} ELSE {name} END AS {name}" for name, sql in narrowed.items()
    )
    ended = f"""
        SELECT o.*,
            CASE WHEN {_HAS_NO_END} THEN CASE
                WHEN resource IN ('Procedure', 'MedicationAdministration') THEN CASE
                    WHEN stay_until >= happened_at THEN stay_until
                    WHEN during.lasts_until >= happened_at THEN during.lasts_until
                    ELSE happened_at + {LONGEST_STAY} END
                WHEN o.is_inpatient AND happened_at BETWEEN o.admitted_at - INTERVAL 1 DAY AND stay_until
                    THEN stay_until
                ELSE {literal(LATEST)} END END AS at_most
        FROM (SELECT * REPLACE ({columns}) FROM ({referred})) o
        ASOF LEFT JOIN (SELECT patient_id, admitted_at, lasts_until FROM stays WHERE is_inpatient) during
            ON during.patient_id = o.patient_id
            AND during.admitted_at <= CASE WHEN {_HAS_NO_END} THEN happened_at END"""
    return f"""
        SELECT * EXCLUDE (admitted_at) REPLACE (
            coalesce(end_known_at, nullif(at_most, {literal(LATEST)})) AS end_known_at,
            coalesce(lasts_until, at_most) AS lasts_until)
        FROM ({ended})"""


def conditions(db: Database, occurrences: str, study: Study) -> str:
    """A query of Conditions as events. One that belongs to several stays has a row for each, and counts in the first.

    It happened at its onset, or else at admission, or else when it was recorded. One that shows what a stay was for,
    or only that it has been coded, goes by that stay.
    """
    zone = study.mapping.time_zone
    db.table("diagnosed", with_times(db, occurrences, zone, "onset", "onset_by", "abated", "recorded"))
    _link(db, study)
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
    stated = f"""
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
    # What the Condition says of its onset decides, if that lies before it was seen. An onset that may lie in its stay
    # is taken to lie there.
    placed = f"""
        SELECT *, CASE
            WHEN NOT goes_by_onset THEN 'stay'
            WHEN onset_first IS NOT NULL THEN CASE
                WHEN coalesce(onset_last >= admitted_at AND onset_by IS NOT DISTINCT FROM onset, false) THEN CASE
                    WHEN coalesce(onset_precision, 0) < {DAY} THEN 'stay'
                    WHEN onset_first < admitted_at THEN 'day of admission'
                    ELSE 'onset' END
                ELSE 'onset' END
            WHEN coalesce(onset_last < seen_at, onset_last IS NOT NULL) THEN 'over'
            WHEN has_onset THEN 'vague'
            ELSE 'stay' END AS dated_by
        FROM ({stated})"""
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
        FROM ({placed})"""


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
