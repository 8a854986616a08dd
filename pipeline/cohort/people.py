"""When the data start and end, and for how long each patient is known to have lived and been followed."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, time, timedelta
from functools import partial
from itertools import starmap
from typing import NamedTuple

import pyarrow as pa

from pipeline.cohort.stays import LONGEST_STAY, join_margin
from pipeline.study.base import Study
from pipeline.study.dates import parse_moment
from pipeline.tables.database import Database, Row, literal
from pipeline.tables.events import Fault
from pipeline.tables.schema import DAY as DATE
from pipeline.tables.schema import INSTANT
from pipeline.tables.times import DAY, TIME, local_day, with_times

_DENSE_DAYS = 20
"""The pace of records is judged on this many days that have any."""
_LONGEST_PACE = timedelta(days=7)
"""With more than this from one record to the next, the data are sparse, and no record stands out."""
_GAP_IN_PACES, _SHORTEST_GAP = 10, timedelta(days=2)
"""A gap of ten times the pace arises by chance about once in 20,000."""
_FEW, _FEW_SHARE, _ISOLATED_SHARE = 3, 0.005, 0.05

_TOOK_PLACE = f"""
    resource IN ('Observation', 'DiagnosticReport', 'Procedure', 'Immunization', 'MedicationAdministration')
    AND happened_at IS NOT NULL AND is_only_reported IS NOT true
    AND coalesce(fault NOT IN {literal([Fault.WITHDRAWN, Fault.NOT_UNDERSTOOD, Fault.NO_TIME])}, true)"""
"""The events for which a patient was seen. A sample was taken even if its value cannot be used."""


class DataPeriod(NamedTuple):
    start: datetime
    end: datetime
    stragglers: int = 0
    """The records that lie after the end."""


class _Day(NamedTuple):
    first: datetime
    last: datetime
    records: int


def period_of(db: Database, times: str) -> DataPeriod | None:
    """From the first to the last `time` in a query, without the isolated ones that lie far outside a dense series.

    A time in the future is a mistake, unless most are: research data, such as MIMIC, are shifted there.
    """
    by_day = f"""
        SELECT min(time) AS first, max(time) AS last, count(*) AS records FROM ({times}) WHERE time IS NOT NULL
        GROUP BY time::DATE, time > {literal(_tomorrow())} ORDER BY first"""
    everything = [_Day(**row) for row in db.rows(by_day)]
    past = [day for day in everything if day.last <= _tomorrow()]
    days: Sequence[_Day] = past if 2 * _records(past) >= _records(everything) else everything
    if not days:
        return None
    days = _without_stragglers(_without_stragglers(days)[::-1])[::-1]
    end = days[-1].last
    return DataPeriod(days[0].first, end, _records([day for day in everything if day.first > end]))


def _tomorrow() -> datetime:
    """Where the future begins. It is the same all day, so that two runs give the same tables."""
    return datetime.combine(datetime.now(UTC).date() + timedelta(days=1), time(), UTC)


def _without_stragglers(days: Sequence[_Day]) -> Sequence[_Day]:
    """Without those at the end of the list, which may run forwards or backwards in time."""
    few, kept, beyond = max(_FEW, _FEW_SHARE * _records(days)), len(days), 0
    for position in range(len(days) - 1, _DENSE_DAYS - 1, -1):
        beyond += days[position].records
        if beyond > few:
            break
        series = days[position - _DENSE_DAYS : position]
        pace = abs(series[-1].first - series[0].first) / _records(series[1:])
        gap, tail = (abs(day.first - series[-1].first) for day in (days[position], days[-1]))
        # Many records after a gap are the series going on, unless they are far thinner than it.
        is_isolated = beyond <= _FEW or beyond * pace <= _ISOLATED_SHARE * tail
        if pace <= _LONGEST_PACE and gap > max(_GAP_IN_PACES * pace, _SHORTEST_GAP) and is_isolated:
            kept = position
    return days[:kept]


def _records(days: Sequence[_Day]) -> int:
    return sum(day.records for day in days)


def find_people(db: Database, of_admissions: DataPeriod | None, study: Study) -> None:
    """Makes the tables `people` and `data_period`, and enters in `stays` who died in them.

    `of_admissions` is the period of all the source's admissions, where the study follows patients to its end.
    """
    zone, outcome = study.mapping.time_zone, study.cohort.outcome

    def birth(written: str | None) -> Iterator[Row]:
        day = parse_moment(written, zone).middle_day if written else None
        yield {"born_on": day, "born_at": day and parse_moment(day.isoformat(), zone).instant}

    db.view("taking_part", "FROM patients WHERE NOT is_left_out")
    schema = pa.schema({"born_on": DATE, "born_at": INSTANT})
    born, _ = db.judged("taking_part", ["birth_date"], partial(starmap, birth), schema)
    _find_deaths(db, with_times(db, born, zone, "deceased"), study)
    _find_period(db, of_admissions, study)
    followed_until = "NULL"
    if outcome and outcome.follow_up != "stay":
        is_by_contact = outcome.follow_up == "last_contact" and not study.learns_of_outcome
        followed_until = "last_contact" if is_by_contact else "greatest(last_contact, ends_at)"
    db.table(
        "people",
        f"""SELECT patient_id, born_on, born_at, administrative_gender AS sex, died_at, cutoff,
            CASE WHEN is_dead AND died_at IS NULL
                THEN greatest(last_contact, deceased_at, TIMESTAMP '1000-01-01') END AS maybe_dead_at,
            {followed_until}::TIMESTAMP AS followed_until, greatest(ends_at, last_contact) AS data_end,
            CASE WHEN why_unused IS NOT NULL THEN 'the Patient resource cannot be understood'
                WHEN NOT is_found THEN 'the Patient resource is missing' END AS problem
        FROM deaths CROSS JOIN data_period LEFT JOIN (
            SELECT patient_id, max({_last_seen("began_at", "ended_known")}) AS last_contact
            FROM contacts CROSS JOIN data_period GROUP BY patient_id
        ) USING (patient_id)""",
    )


def _last_seen(start: str, end: str) -> str:
    """As SQL beside `data_period`: until when a contact shows that its patient was followed.

    What lies after an end that the site states is real, and shows that they were followed to that end. What lies after
    any other `cutoff` is a mistake, or is only expected.
    """
    last = f"CASE WHEN {end} <= {start} + {LONGEST_STAY} THEN greatest({start}, {end}) ELSE {start} END"
    return f"""CASE WHEN coalesce({end}, {start}) <= coalesce(cutoff, 'infinity') THEN greatest({start}, {end})
        WHEN is_stated AND {last} >= cutoff THEN cutoff WHEN {start} <= cutoff THEN {start} END"""


def _find_deaths(db: Database, patients: str, study: Study) -> None:
    """Makes `deaths`: the patients, with `died_at` and `is_dead` by their Patient resource or a discharge."""
    zone = study.mapping.time_zone
    # Midnight is what many systems write when they have only the day.
    has_time = f"deceased_precision = {TIME} AND NOT contains(deceased, 'T00:00:00')"
    latest = f"""CASE WHEN {has_time} THEN deceased_at
        WHEN deceased_precision = {TIME} THEN deceased_at + INTERVAL 1 DAY - INTERVAL 1 MICROSECOND
        ELSE deceased_known - INTERVAL 1 MICROSECOND END"""
    db.table(
        "deaths",
        f"""SELECT p.*,
            -- A death on the day of a discharge, or just after it, is one in that stay. The two are entered by
            -- different people, so which of them comes first means nothing.
            CASE WHEN deceased_precision >= {DAY} THEN CASE
                WHEN {has_time} AND NOT s.discharged_at < deceased_at THEN deceased_at
                WHEN {local_day("s.ended_at", zone)} = {local_day("deceased_at", zone)}
                    OR deceased_precision = {TIME} AND s.ended_at = s.discharged_at
                        AND deceased_at BETWEEN s.ended_at AND s.ended_at + {join_margin(study)}
                    THEN greatest(s.ended_at, s.admitted_at, s.discharged_at - INTERVAL 1 MICROSECOND)
                ELSE deceased_known END END AS died_at
        FROM ({patients}) p
        ASOF LEFT JOIN (FROM stays WHERE is_inpatient AND admitted_at IS NOT NULL) s ON s.patient_id = p.patient_id
            AND s.admitted_at <= {latest}""",
    )
    # A disposition is sometimes mistyped. A later admission shows that, and so does a much later date of death.
    db.execute(
        """UPDATE stays s SET destination = NULL, is_death_refuted = true WHERE destination = 'died' AND (
            EXISTS (FROM stays later WHERE later.patient_id = s.patient_id AND later.is_inpatient
                AND later.admitted_at > coalesce(s.discharged_at, s.admitted_at) + INTERVAL 1 DAY)
            OR EXISTS (FROM deaths d WHERE d.patient_id = s.patient_id
                AND d.deceased_at > s.discharged_at + INTERVAL 7 DAY))"""
    )
    db.table(
        "deaths",
        """SELECT d.* REPLACE (
                CASE WHEN died_at <= discharged_at THEN died_at ELSE coalesce(ended_at, died_at) END AS died_at),
            is_deceased OR s.patient_id IS NOT NULL AS is_dead
        FROM deaths d LEFT JOIN (
            -- An emergency visit may carry the disposition of the stay that followed it.
            SELECT patient_id, max(discharged_at) AS discharged_at,
                max(greatest(ended_at, admitted_at, discharged_at - INTERVAL 1 MICROSECOND))
                    FILTER (ended_at IS NOT NULL) AS ended_at
            FROM stays WHERE destination = 'died' GROUP BY patient_id
        ) s USING (patient_id)""",
    )
    db.execute(
        """UPDATE stays s SET destination = 'died' FROM deaths d
        WHERE d.patient_id = s.patient_id AND is_inpatient AND died_at BETWEEN admitted_at AND discharged_at
            AND died_at <= greatest(ended_at, discharged_at - INTERVAL 1 MICROSECOND)"""
    )


def _find_period(db: Database, of_admissions: DataPeriod | None, study: Study) -> None:
    """Makes `data_period`. Unless the site or the admissions give the end, it is that of these patients' records."""
    mapping, outcome = study.mapping, study.cohort.outcome
    times = f"""
        SELECT unnest([began_at, CASE WHEN ended_at <= began_at + {LONGEST_STAY} THEN ended_known END]) AS time
        FROM contacts UNION ALL SELECT happened_at FROM index_occurrences WHERE {_TOOK_PLACE}"""
    if study.learns_of_outcome:
        times += " UNION ALL SELECT died_at FROM deaths"
    start, end, stragglers = of_admissions or period_of(db, times) or (None, None, 0)
    # These patients' records show only that the data reach at least so far: their results may come later. And a stay
    # that is followed to its discharge tells its own outcome, wherever the others lie.
    is_firm = bool(of_admissions or (stragglers and outcome and outcome.follow_up != "stay"))
    if mapping.complete_until:
        end, is_firm = parse_moment(str(mapping.complete_until), mapping.time_zone).instant, True
    cutoff = end if is_firm else _tomorrow() if end and end <= _tomorrow() else None
    db.table(
        "data_period",
        f"""SELECT {literal(start)}::TIMESTAMP AS starts_at, {literal(end)}::TIMESTAMP AS ends_at,
            {literal(cutoff)}::TIMESTAMP AS cutoff, {bool(mapping.complete_until)} AS is_stated,
            {stragglers if is_firm and not mapping.complete_until else 0} AS stragglers""",
    )


def followed(batch: str, study: Study) -> str:
    """A query of a batch of `people`, who were also seen whenever one of the study's `events` took place."""
    outcome = study.cohort.outcome
    if not outcome or outcome.follow_up != "last_contact":
        return f"FROM people WHERE {batch}"
    # A diagnosis with its own onset shows for how long a stay or a visit with no end went on.
    seen = f"""
        SELECT patient_id, happened_at, CASE WHEN status IS DISTINCT FROM 'in-progress' THEN ended_at END AS ended_at
        FROM events WHERE {batch} AND {_TOOK_PLACE}
        UNION ALL
        SELECT e.patient_id, happened_at, NULL FROM (FROM events WHERE {batch}) e JOIN stays s USING (encounter_id)
        WHERE resource = 'Condition' AND fault IS NULL AND s.ended_at IS NULL
            AND happened_at BETWEEN admitted_at AND greatest(s.lasts_until, admission_known_at + INTERVAL 1 DAY)"""
    return f"""
        SELECT p.* REPLACE (
            greatest(followed_until, seen_at) AS followed_until,
            CASE WHEN maybe_dead_at IS NOT NULL THEN greatest(maybe_dead_at, seen_at) END AS maybe_dead_at)
        FROM (FROM people WHERE {batch}) p LEFT JOIN (
            SELECT patient_id, max({_last_seen("happened_at", "ended_at")}) AS seen_at
            FROM ({seen}) CROSS JOIN data_period GROUP BY patient_id
        ) USING (patient_id)"""
