"""One account of each stay and visit, from all its Encounters.

A stay or a visit is the top of a `partOf` chain. Inpatient stays that overlap, or follow each other closely, are one.
"""

from collections.abc import Collection, Iterable
from datetime import timedelta

import pyarrow as pa

from pipeline.study.base import Study
from pipeline.tables.database import Database, literal
from pipeline.tables.schema import COUNT
from pipeline.tables.stays import Placing, Told
from pipeline.tables.times import DAY, TIME, with_times

LONGEST_STAY = literal(timedelta(days=365))
"""A stay that seems longer is one whose end was never entered. It must not swallow every later stay."""
LONGEST_VISIT = literal(timedelta(days=3))
"""The same for a visit to the emergency department, with the wait for a bed."""
_WAY_TO_THE_WARD = literal(timedelta(hours=6))
"""The most that lies between the end of an emergency visit and the admission to which it led."""
_FIRST_DAY = literal(timedelta(days=1))
_SURELY_OPEN = literal(timedelta(days=30))
"""An admission this long after that of a stay in progress shows that the stay was never closed."""
_UNDER_WAY = literal(["arrived", "triaged", "in-progress", "onleave"])


def join_margin(study: Study) -> str:
    return literal(timedelta(hours=study.mapping.stays.join_hours))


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
            SELECT patient_id, unnest(keys) AS key, number, is_void, why_unused IS NOT NULL AS is_unused,
                2 * (part_of IS NOT NULL)::INT + is_void::INT AS lesser
            FROM numbered)""",
    )
    _climb(db)
    _join_transfers(db, study)
    db.table("members", "SELECT number, top, stay FROM climbed JOIN joined USING (top)")
    stays = with_period(
        """SELECT t.*, s.* EXCLUDE (stay), e."end", e.end_at, e.end_known, e.end_precision
        FROM (SELECT * EXCLUDE ("end", end_at, end_known, end_precision, is_inpatient) FROM numbered) t
        JOIN whole s ON s.stay = t.number LEFT JOIN numbered e ON e.number = s.last"""
    )
    db.table(
        "stays",
        f"""SELECT encounter_id, patient_id, is_inpatient, is_open, start, "end", class, is_unclear, is_cycle,
            began_at AS admitted_at, began_known AS admission_known_at, ended_at, ended_known AS discharged_at,
            coalesce(ended_known, CASE WHEN is_open THEN began_at + {LONGEST_STAY} ELSE began_at END) AS lasts_until,
            part_of IS NOT NULL AND (patient_id, part_of) NOT IN (SELECT (patient_id, key) FROM carriers)
                AS has_missing_parent, encounter_ids, joined_ids, number, last
        FROM ({stays}) JOIN (
            SELECT stay AS number, list(encounter_id ORDER BY number) AS encounter_ids,
                coalesce(list(encounter_id ORDER BY number) FILTER (number = top AND top != stay), []) AS joined_ids
            FROM members JOIN numbered USING (number) GROUP BY stay
        ) USING (number)""",
    )
    db.table(
        "encounter_keys",
        """SELECT k.patient_id, key, CASE WHEN NOT is_void THEN s.encounter_id END AS encounter_id,
            NOT list_contains(carriers, s.number) AS is_part, is_unused OR s.is_unclear AS is_unclear
        FROM (
            SELECT patient_id, key, min(number) FILTER (is_meant) AS number, list(number) AS carriers,
                bool_or(is_void AND is_meant) AS is_void, bool_or(is_unused AND is_meant) AS is_unused
            FROM carriers GROUP BY ALL
        ) k LEFT JOIN members m USING (number) LEFT JOIN stays s ON s.number = m.stay""",
    )
    _find_contacts(db)
    _give_account(db, study)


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
        JOIN numbered above ON above.number = k.number
        -- An admission that is recorded as a part of its emergency visit is a stay all the same.
        WHERE p.head != h.head
            AND NOT (n.is_inpatient AND NOT above.is_inpatient AND list_contains(above.services, 'emergency'))
        GROUP BY h.head""",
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
    margin = join_margin(study)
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
            SELECT top, bool_or(is_inpatient) AS is_inpatient_top, bool_or(why_unused IS NOT NULL) AS is_unclear,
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


def _find_contacts(db: Database) -> None:
    """Makes `contacts`. Beside its own period, each has one that is completed by the rest of its stay.

    A part with no end lasts until the next part of the same parent begins, or else as long as its stay. No time on a
    ward lies after the discharge, though a last move is often entered minutes later.
    """
    db.table(
        "contacts",
        f"""SELECT c.patient_id, c.encounter_id, number, top, stay, c.class, c.why_unused, c.urgency, urgency_from,
            arrival, destination, services, matching_events, began_at, began_known, c.ended_at, ended_known,
            CASE WHEN number != top AND c.is_inpatient AND s.is_inpatient THEN s.discharged_at END AS latest,
            CASE WHEN number != top AND c.ended_at IS NULL THEN min(began_at) OVER later END AS next_at,
            number != top AND c.ended_at IS NULL AND next_at IS NULL AND NOT coalesce(began_at > s.discharged_at, false)
                AS ends_with_stay,
            coalesce(c.ended_at, next_at, CASE WHEN ends_with_stay THEN s.ended_at END) AS until_at,
            coalesce(ended_known, next_at, CASE WHEN ends_with_stay THEN s.discharged_at END) AS until_known,
            until_at IS NULL AND (coalesce(status IN {_UNDER_WAY}, false) OR ends_with_stay AND s.is_open) AS is_open
        FROM ({with_period("FROM numbered JOIN members USING (number) WHERE NOT is_void")}) c
        JOIN (SELECT number AS stay, is_inpatient, is_open, ended_at, discharged_at FROM stays) s USING (stay)
        WINDOW later AS (
            PARTITION BY stay, part_of ORDER BY began_at GROUPS BETWEEN 1 FOLLOWING AND 1 FOLLOWING)""",
    )


def phases(db: Database, column: str, names: Collection[str], study: Study) -> str:
    """A query of the phases that have these names in a column of `contacts`, each with its period."""
    listed = f"""
        SELECT number, trim(said[1]) AS name, coalesce(said[2], '{Placing.WHOLE}') AS lies,
            nullif(said[3], '') AS start, nullif(said[4], '') AS "end"
        FROM (SELECT number, string_split(unnest({column}), '|') AS said FROM contacts)
        WHERE trim(said[1]) IN {literal(names)}"""
    return f"""
        SELECT c.patient_id, c.encounter_id, number, top, stay, c.class, c.why_unused, name, lies,
            -- An Encounter's urgency is that of its beginning, and not of a later move.
            coalesce(p.began_at <= c.began_known + {join_margin(study)}, lies != '{Placing.UNPLACED}') AS is_first,
            CASE WHEN is_first THEN c.urgency END AS urgency,
            coalesce(c.destination IN ('home', 'against_advice') AND lies = '{Placing.WHOLE}', false) AS has_left,
            -- An outpatient who arrived as an emergency was in that department for the whole visit.
            lies != '{Placing.NO_END}' AND (lies != '{Placing.INFERRED}' OR NOT s.is_inpatient) AS lasts,
            {_at_most("coalesce(p.began_at, c.began_at)")} AS began_at,
            {_at_most("coalesce(p.began_known, c.began_known)")} AS began_known,
            {_at_most("CASE WHEN lasts THEN coalesce(p.ended_at, until_at) END")} AS ended_at,
            {_at_most("CASE WHEN lasts THEN coalesce(p.ended_known, until_known) END")} AS ended_known,
            lasts AND p.ended_at IS NULL AND c.is_open AS is_open
        FROM ({with_period(with_times(db, listed, study.mapping.time_zone, "start", "end"))}) p
        JOIN contacts c USING (number) JOIN (SELECT number AS stay, is_inpatient FROM stays) s USING (stay)"""


def _at_most(time: str) -> str:
    return f"CASE WHEN {time} > latest THEN latest ELSE {time} END"


def _give_account(db: Database, study: Study) -> None:
    """Adds to `stays` how each began and ended."""
    margin, is_direct = join_margin(study), f"urgency_from IN {literal([Told.PRIORITY, Told.TYPE])}"
    # The top Encounter speaks first, and then the first part at each level. A later part, such as an emergency
    # operation, says nothing of the admission, and nor does the triage of an emergency visit.
    db.table(
        "openings",
        f"""SELECT stay, arg_min(arrival, place) FILTER (arrival IS NOT NULL) AS arrival,
            arg_min(number, place) FILTER (arrival IS NOT NULL) AS arrival_from,
            arg_min({{'value': urgency, 'told': urgency_from, 'is_direct': {is_direct}}},
                (NOT {is_direct}, NOT {is_direct} AND urgency != 'urgent', place)
            ) FILTER (urgency IS NOT NULL AND NOT (is_visit AND number != stay AND {is_direct})) AS urgency
        FROM (
            SELECT c.*, (number != stay, number) AS place, list_contains(services, 'emergency') AS is_visit
            FROM contacts c JOIN (SELECT number AS stay, admission_known_at FROM stays) USING (stay)
            WHERE why_unused IS NULL
            QUALIFY number = stay OR began_at <= least(admission_known_at + {_FIRST_DAY}, greatest(admission_known_at,
                min(began_at) FILTER (number != stay AND NOT is_visit) OVER (PARTITION BY stay)) + {margin})
        ) GROUP BY stay""",
    )
    db.table("visits", f"FROM ({phases(db, 'services', ['emergency'], study)}) WHERE why_unused IS NULL")
    # The visit through which a patient came began by the admission, and is a part of the stay or ended just before it.
    led_here = f"""
        SELECT s.number AS stay, coalesce(min(v.began_at) FILTER (NOT has_left), max(v.began_at)) AS came_at
        FROM stays s LEFT JOIN openings o ON o.stay = s.number JOIN visits v USING (patient_id)
        WHERE (s.is_inpatient OR o.arrival = 'emergency')
            AND (lies != '{Placing.INFERRED}' OR v.stay < s.number AND v.lasts)
            AND v.began_at BETWEEN admitted_at - {LONGEST_VISIT} AND admission_known_at + {margin}
            AND (v.stay = s.number OR CASE
                WHEN o.arrival = 'emergency' THEN coalesce(v.ended_known, v.began_known) >= admitted_at - {_FIRST_DAY}
                WHEN v.has_left THEN false
                WHEN v.ended_at IS NULL OR v.ended_at > v.began_at + {LONGEST_VISIT}
                    THEN v.began_known >= admitted_at - {_FIRST_DAY}
                ELSE v.ended_known >= admitted_at - {_WAY_TO_THE_WARD} END)
        GROUP BY s.number"""
    # Where a ward or a first hospital sent the patient is not where the stay ended.
    endings = f"""
        SELECT stay, bool_or(destination = 'died') AS has_died, arg_max(
            {{'destination': destination, 'encounter_id': encounter_id}}, (number = last, number = stay, number)
        ) FILTER (number = last OR number = stay AND last IS NULL OR c.ended_at >= s.ended_at - {margin}) AS last
        FROM contacts c JOIN (SELECT number AS stay, last, ended_at FROM stays) s USING (stay)
        WHERE why_unused IS NULL AND destination IS NOT NULL GROUP BY stay"""
    declared = literal(study.mapping.stays.other_admissions)
    db.table(
        "stays",
        f"""SELECT s.*, false AS is_death_refuted,
            CASE WHEN came_at IS NULL AND o.arrival = 'emergency' THEN arrival_from END AS inferred_from,
            CASE WHEN o.urgency.is_direct THEN o.urgency.told
                WHEN came_at IS NOT NULL OR list_contains(top.services, 'emergency') THEN {literal(Told.DEPARTMENT)}
                WHEN o.urgency IS NOT NULL THEN o.urgency.told
                WHEN s.is_inpatient AND {declared} IS NOT NULL THEN {literal(Told.DECLARED)} END AS urgency_told,
            CASE urgency_told WHEN {literal(Told.DEPARTMENT)} THEN 'urgent'
                WHEN {literal(Told.DECLARED)} THEN {declared} ELSE o.urgency.value END AS urgency,
            urgency_told AS urgency_from,
            CASE WHEN came_at IS NULL OR o.arrival IN ('transfer', 'birth') THEN o.arrival
                ELSE 'emergency' END AS arrival,
            greatest(0, (epoch_us(admitted_at) - epoch_us(came_at)) / 3.6e9) AS emergency_hours,
            CASE WHEN has_died THEN 'died' ELSE e.last.destination END AS destination,
            coalesce(e.last.encounter_id, last.encounter_id, s.encounter_id) AS last_encounter_id
        FROM stays s JOIN numbered top USING (number) LEFT JOIN numbered last ON last.number = s.last
        LEFT JOIN openings o ON o.stay = s.number LEFT JOIN ({led_here}) v ON v.stay = s.number
        LEFT JOIN ({endings}) e ON e.stay = s.number""",
    )
