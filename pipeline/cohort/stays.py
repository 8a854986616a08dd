"""Stays and people, worked out once from the `encounters` and the `patients`.

A stay is the top of a `partOf` chain. Inpatient stays that overlap, or follow each other closely, are one.
"""

from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta

import pyarrow as pa

from pipeline.study.base import Study
from pipeline.study.dates import parse_moment
from pipeline.tables.database import Database, Row, literal
from pipeline.tables.schema import COUNT, INSTANT
from pipeline.tables.schema import DAY as DATE
from pipeline.tables.times import DAY, TIME, local_day, with_times

LONGEST_STAY = literal(timedelta(days=365))
"""A stay that seems longer is one whose end was never entered. It must not swallow every later stay."""
_SURELY_OPEN = literal(timedelta(days=30))
"""An admission this long after that of a stay in progress shows that the stay was never closed."""
_UNDER_WAY = literal(["arrived", "triaged", "in-progress", "onleave"])


def with_period(timed: str) -> str:
    """Adds what can be used of `start` and `end`, which `with_times` has read. Only a full date counts, and an end
    that lies before the start, or was never entered, is no end.
    """
    return f"""
        SELECT * EXCLUDE (has_start, has_end),
            CASE WHEN has_start THEN start_at END AS began_at, CASE WHEN has_start THEN start_known END AS began_known,
            CASE WHEN has_end THEN end_at END AS ended_at, CASE WHEN has_end THEN end_known END AS ended_known
        FROM (
            SELECT *, coalesce(start_precision >= {DAY}, false) AS has_start,
                end_precision >= {DAY} AND end_at < '9000-01-01' AND (NOT has_start OR end_known >= start_at) AS has_end
            FROM ({timed})
        )"""


def find_stays(db: Database, study: Study) -> None:
    """Makes the tables `stays`, `encounter_keys`, and `contacts`: each Encounter that counts, with its period."""
    timed = with_times(db, "FROM encounters", study.mapping.time_zone, "start", "end")
    db.table(
        "numbered",
        f"""SELECT *, row_number() OVER (ORDER BY patient_id, start_at NULLS LAST, encounter_id) AS number,
            coalesce(status IN {literal(study.mapping.stays.void_statuses)}, false) AS is_void
        FROM ({timed})""",
    )
    # Of the Encounters that carry a key, it means those with no parent, else all; and of them the valid ones.
    db.table(
        "carriers",
        """SELECT *, lesser = min(lesser) OVER (PARTITION BY patient_id, key) AS is_meant FROM (
            SELECT patient_id, unnest(keys) AS key, number, is_void, doubt IS NOT NULL AS has_doubt,
                2 * (part_of IS NOT NULL)::INT + is_void::INT AS lesser
            FROM numbered)""",
    )
    _climb(db)
    _join_transfers(db, study)
    db.table(
        "members",
        "SELECT number, j.stay FROM climbed c JOIN joined j ON j.top = c.top",
    )
    stays = with_period(
        """SELECT t.*, s.* EXCLUDE (stay, last), e."end", e.end_at, e.end_known, e.end_precision
        FROM (SELECT * EXCLUDE ("end", end_at, end_known, end_precision, is_inpatient) FROM numbered) t
        JOIN whole s ON s.stay = t.number LEFT JOIN numbered e ON e.number = s.last"""
    )
    db.table(
        "stays",
        f"""SELECT encounter_id, patient_id, is_inpatient, is_open, start, "end", class, is_unclear, is_cycle,
            began_at AS admitted_at, began_known AS admission_known_at, ended_at, ended_known AS discharged_at,
            coalesce(ended_known, CASE WHEN is_open THEN began_at + {LONGEST_STAY} ELSE began_at END) AS lasts_until,
            part_of IS NOT NULL AND NOT is_cycle AS has_missing_parent, encounter_ids, joined_ids, number
        FROM ({stays}) JOIN (
            SELECT stay AS number, list(encounter_id ORDER BY number) AS encounter_ids,
                coalesce(list(encounter_id ORDER BY number) FILTER (number = top AND top != stay), []) AS joined_ids
            FROM members JOIN climbed USING (number) JOIN numbered USING (number) GROUP BY stay
        ) USING (number)""",
    )
    db.table(
        "encounter_keys",
        """SELECT k.patient_id, key, CASE WHEN NOT is_void THEN s.encounter_id END AS encounter_id,
            NOT list_contains(carriers, s.number) AS is_part, has_doubt OR s.is_unclear AS is_unclear
        FROM (
            SELECT patient_id, key, min(number) FILTER (is_meant) AS number, list(number) AS carriers,
                bool_or(is_void AND is_meant) AS is_void, bool_or(has_doubt AND is_meant) AS has_doubt
            FROM carriers GROUP BY ALL
        ) k LEFT JOIN members m USING (number) LEFT JOIN stays s ON s.number = m.stay""",
    )
    # A void Encounter has no dates.
    db.view(
        "contacts",
        """SELECT * FROM numbered WHERE coalesce(start, "end", doubt) IS NOT NULL
        AND number IN (SELECT number FROM members WHERE stay IN (SELECT number FROM stays))""",
    )


def _climb(db: Database) -> None:
    """Makes `climbed`, with each Encounter's `head` and `top`.

    Encounters that share an identifier stand together under the earliest, their head, once a reference uses it.
    """
    shared = db.rows(
        """SELECT list(number) AS numbers FROM carriers WHERE is_meant AND (patient_id, key) IN (
            SELECT (patient_id, part_of) FROM numbered UNION ALL SELECT (patient_id, unnest(encounters)) FROM subjects)
        GROUP BY patient_id, key HAVING count(*) > 1"""
    )
    heads = _lowest_linked(row["numbers"] for row in shared)
    db.add(
        "shared", pa.table([[*heads], [*heads.values()]], schema=pa.schema({"number": COUNT, "head": COUNT}))
    )
    db.table(
        "heads", "SELECT number, coalesce(head, number) AS head FROM numbered LEFT JOIN shared USING (number)"
    )
    db.table(
        "parents",
        """SELECT h.head, arg_min(p.head, n.number) AS above
        FROM numbered n JOIN heads h USING (number)
        JOIN (SELECT patient_id, key, min(number) AS number FROM carriers WHERE is_meant GROUP BY ALL) k
            ON k.patient_id = n.patient_id AND k.key = n.part_of
        JOIN heads p ON p.number = k.number
        WHERE p.head != h.head GROUP BY h.head""",
    )
    # Each round doubles the way gone up a chain. One that runs in a circle has its earliest Encounter as top.
    db.table("ways", "SELECT head, above, head AS earliest FROM parents")
    for _ in range(int(db.value("SELECT count(*) FROM ways")).bit_length()):
        if not db.value("SELECT count(*) FROM ways WHERE above IN (SELECT head FROM ways)"):
            break
        db.table(
            "ways",
            """SELECT w.head, coalesce(u.above, w.above) AS above, least(w.earliest, u.earliest) AS earliest
            FROM ways w LEFT JOIN ways u ON u.head = w.above""",
        )
    db.table(
        "climbed",
        """SELECT h.number, h.head, coalesce(circle.earliest, w.above, h.head) AS top
        FROM heads h LEFT JOIN ways w USING (head) LEFT JOIN ways circle ON circle.head = w.above""",
    )


def _lowest_linked(groups: Iterable[list[int]]) -> dict[int, int]:
    """For each number, the lowest that it is linked to through groups that overlap."""
    lower: dict[int, int] = {}

    def lowest(number: int) -> int:
        while (below := lower.setdefault(number, number)) != number:
            lower[number] = lower[below]
            number = below
        return number

    for group in groups:
        roots = {lowest(number) for number in group}
        lower |= dict.fromkeys(roots, min(roots))
    return {number: lowest(number) for number in list(lower)}


def _join_transfers(db: Database, study: Study) -> None:
    """Makes `joined`, with the `stay` of each `top`, and `whole`, with what each stay is as a whole."""
    margin = literal(timedelta(hours=study.mapping.stays.join_hours))
    db.table(
        "tops",
        f"""SELECT t.*, n.patient_id, n.start_at, is_inpatient_top AND n.start_precision >= {DAY} AS can_join,
            n.part_of = n.encounter_id OR t.top IN (SELECT head FROM parents) AS is_cycle,
            -- An inpatient stay that begins by then continues this one. A bare date gets no margin, or stays on two
            -- days in a row would be one.
            CASE WHEN is_open THEN n.start_at + {_SURELY_OPEN}
                WHEN e.end_precision = {TIME} AND e.end_at BETWEEN n.start_at AND n.start_at + {LONGEST_STAY}
                    THEN e.end_at + {margin}
                WHEN e.end_precision = {DAY} AND e.end_at > n.start_at AND e.end_at <= n.start_at + {LONGEST_STAY}
                    THEN e.end_known - INTERVAL 1 MICROSECOND
                WHEN n.start_precision = {TIME} THEN n.start_at + {margin}
                ELSE n.start_known - INTERVAL 1 MICROSECOND END AS reach
        FROM (
            SELECT top, bool_or(is_inpatient) AS is_inpatient_top, bool_or(doubt IS NOT NULL) AS is_unclear,
                coalesce(bool_or(status IN {_UNDER_WAY} AND "end" IS NULL), false) AS is_open,
                CASE WHEN NOT is_open THEN
                    arg_max(number, (end_at, end_precision = {TIME}, number)) FILTER (end_at IS NOT NULL) END AS last
            FROM numbered JOIN climbed USING (number) WHERE head = top GROUP BY top
        ) t JOIN numbered n ON n.number = t.top LEFT JOIN numbered e ON e.number = t.last
        WHERE NOT n.is_void""",
    )
    db.table(
        "joined",
        """SELECT top, CASE WHEN can_join THEN max(CASE WHEN can_join AND NOT continues THEN top END) OVER earlier
            ELSE top END AS stay
        FROM (
            SELECT *, coalesce(start_at <= max(CASE WHEN can_join THEN reach END) OVER (
                PARTITION BY patient_id ORDER BY top ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING), false)
                AS continues
            FROM tops
        ) WINDOW earlier AS (PARTITION BY patient_id ORDER BY top)""",
    )
    db.view(
        "whole",
        """SELECT stay, bool_or(is_inpatient_top) AS is_inpatient, bool_or(is_unclear) AS is_unclear,
            coalesce(bool_or(is_cycle AND top = stay), false) AS is_cycle,
            arg_max(is_open, (reach, -top)) AS is_open, arg_max_null(last, (reach, -top)) AS last
        FROM tops JOIN joined USING (top) GROUP BY stay""",
    )


def find_people(db: Database, data_end: datetime | None, study: Study) -> None:
    """Makes the table `people`. `data_end` is given where the site states it, or the study follows up to it."""
    zone, outcome = study.mapping.time_zone, study.cohort.outcome

    def birth(written: str | None) -> Iterator[Row]:
        day = parse_moment(written, zone).middle_day if written else None
        yield {"born_on": day, "born_at": day and parse_moment(day.isoformat(), zone).instant}

    db.view("taking_part", "FROM patients WHERE NOT is_left_out")
    born = db.judged("taking_part", ["birth_date"], birth, pa.schema({"born_on": DATE, "born_at": INSTANT}))
    db.table(
        "last_contacts",
        f"""SELECT patient_id, max(ended_known) AS last_contact, max(began_at) AS last_start
        FROM ({with_period("FROM contacts")}) GROUP BY patient_id""",
    )
    # Research data, such as MIMIC, is shifted into the future.
    latest = """(
        SELECT coalesce(max(time) FILTER (time <= make_timestamp(epoch_us(now()))), max(time))
        FROM (SELECT unnest([last_contact, last_start]) AS time FROM last_contacts))"""
    followed_until = {"last_contact": "last_contact", "data_end": literal(data_end)}
    margin = literal(timedelta(hours=study.mapping.stays.join_hours))
    db.table(
        "people",
        f"""SELECT p.patient_id, born_on, born_at, administrative_gender AS sex,
            -- A death on the day of a discharge, or just after it, is one in that stay. The two are entered by
            -- different people, so which of them comes first means nothing.
            CASE WHEN deceased_precision >= {DAY} THEN CASE
                -- Midnight is what many systems write when they have only the day.
                WHEN deceased_precision = {TIME} AND NOT s.discharged_at < deceased_at
                    AND NOT contains(deceased, 'T00:00:00') THEN deceased_at
                WHEN {local_day("s.ended_at", zone)} = {local_day("deceased_at", zone)}
                    OR deceased_precision = {TIME} AND s.ended_at = s.discharged_at
                        AND deceased_at BETWEEN s.ended_at AND s.ended_at + {margin}
                    THEN greatest(s.ended_at, s.admitted_at)
                ELSE deceased_known END END AS died_at,
            CASE WHEN is_deceased AND coalesce(deceased_precision, 0) < {DAY}
                THEN greatest(last_contact, deceased_at, TIMESTAMP '1000-01-01') END AS maybe_dead_at,
            {followed_until.get(outcome.follow_up if outcome else "", "NULL")}::TIMESTAMP AS followed_until,
            {literal(data_end) if data_end else latest} AS data_end,
            CASE WHEN doubt IS NOT NULL THEN 'the Patient resource cannot be understood'
                WHEN NOT is_found THEN 'the Patient resource is missing' END AS problem
        FROM ({with_times(db, born, zone, "deceased")}) p
        LEFT JOIN last_contacts USING (patient_id)
        ASOF LEFT JOIN (FROM stays WHERE is_inpatient AND admitted_at IS NOT NULL) s ON s.patient_id = p.patient_id
            AND s.admitted_at <= greatest(deceased_at, deceased_known - INTERVAL 1 MICROSECOND)""",
    )
