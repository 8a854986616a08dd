"""Records that an event's codes cannot tell anything of, since they are in another code system, or only in words.

Such a record may be the event, so its patient is not known to be without it. It is no concern if its stay is also
coded in one of the event's systems, as where a problem list in SNOMED CT stands beside the billing codes.
"""

from collections.abc import Iterable
from typing import NamedTuple

from pipeline.study.base import Study
from pipeline.study.events import MAY_BE_UNTOLD, Event
from pipeline.tables.database import Database, literal
from pipeline.tables.events import Fault


class Untold(NamedTuple):
    """Of some events with the same systems."""

    patients: int
    cause: str
    stop: str | None


def searches(events: Iterable[Event]) -> dict[str, tuple[Event, list[Event]]]:
    """By its name, an event that takes such records, beside those of these events that it stands for."""
    groups: dict[object, list[Event]] = {}
    for event in events:
        if (
            event.is_declared
            and event.resource in MAY_BE_UNTOLD
            and not (event.is_complete or event.is_absent)
        ):
            groups.setdefault((event.resource, event.codes.systems, event.names), []).append(event)
    by_name = {}
    for group in groups.values():
        first, name = group[0], f"untold for {group[0].name}"
        rest = Event(name, first.resource, first.codes.systems, names=first.names, sorts="untold")
        by_name[name] = rest, group
    return by_name


def in_systems(event: Event) -> Event:
    """The event that takes any record in this one's systems, and so shows that its stay is coded in them."""
    return Event(f"coded for {event.name}", event.resource, event.codes.systems, sorts="told")


def uncoded_stays(conditions: str, outcomes: Iterable[Event]) -> str:
    """The inpatient stays with no Condition in the systems of one of these outcomes, or with one not understood."""
    lacks = " OR ".join(
        f"""encounter_id NOT IN (SELECT encounter_id FROM linked WHERE name = {literal(in_systems(event).name)})
        OR encounter_id IN (SELECT encounter_id FROM linked
            WHERE name = {literal(event.name)} AND fault = {literal(Fault.NOT_UNDERSTOOD)})"""
        for event in outcomes
    )
    return f"""
        WITH linked AS (SELECT name, encounter_id, fault FROM {conditions} WHERE encounter_id IS NOT NULL)
        SELECT patient_id, encounter_id FROM stays WHERE is_inpatient AND ({lacks or "false"}) ORDER BY ALL"""


def count(db: Database, rest: Event, events: list[Event], patients: int, study: Study) -> Untold:
    """The table `records` has the events of `rest` and of `in_systems`, each with its stay as `encounter_id`."""
    told = f"FROM records WHERE name = {literal(in_systems(events[0]).name)} AND encounter_id IS NOT NULL"
    db.table(
        "untold",
        f"""SELECT DISTINCT patient_id, code AS system FROM records ANTI JOIN ({told}) USING (encounter_id)
        WHERE name = {literal(rest.name)}""",
    )
    lacking = db.value("SELECT count(DISTINCT patient_id) FROM untold")
    systems = db.values(  # a system's name is the source's text
        f"""SELECT system FROM untold GROUP BY system HAVING count(*) >= {study.analysis.min_count}
        ORDER BY count(*) DESC, system LIMIT 3"""
    )
    names = ", ".join(event.name for event in events[:3]) + (" and others" if len(events) > 3 else "")
    cause = f"records in none of the code systems of {names}"
    is_many = lacking > study.mapping.max_not_understood_share * patients
    if not is_many or patients < study.mapping.labs.min_results_to_judge:
        return Untold(lacking, cause, None)
    written = " or ".join(f"in {system[:150]}" if system else "with no code system" for system in systems)
    return Untold(
        lacking,
        cause,
        f"Over {study.mapping.max_not_understood_share:.0%} of the patients have {rest.resource}s "
        f"{written or 'in other code systems'}, of which the codes of {names} cannot tell anything. They would pass "
        f"for not having it. Under [{events[0].site_key}]{', and each of the others,' if events[1:] else ''} add the "
        "codes of that system as codes or lists. If its codes and names already find every such record, confirm "
        "that there with complete = true.",
    )


def with_stays(occurrences: str) -> str:
    """Of events with a time of their own: the stay or visit that each refers to, or else the one in which it began."""
    return f"""
        SELECT o.patient_id, name, code, coalesce(
            k.encounter_id, CASE WHEN first_at <= s.lasts_until THEN s.encounter_id END) AS encounter_id
        FROM ({occurrences}) o
        LEFT JOIN encounter_keys k ON k.patient_id = o.patient_id AND k.key = o.encounter
        ASOF LEFT JOIN (FROM stays WHERE is_inpatient) s ON s.patient_id = o.patient_id AND s.admitted_at <= last_at"""
