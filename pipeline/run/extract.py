"""The assets that read the Encounters and the events of the patients who remain."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import count

from pipeline.cohort import stops, untold
from pipeline.cohort.conditions import conditions
from pipeline.cohort.derived import with_derived
from pipeline.cohort.events import results_and_the_like
from pipeline.cohort.spans import Margins, find_spans, margins, new_events
from pipeline.cohort.windows import LATEST_START
from pipeline.fhir.source import Expectation, Window
from pipeline.run.account import READ_CHECKS
from pipeline.run.asset import Asset
from pipeline.run.context import RunContext
from pipeline.run.presence import Presence
from pipeline.run.reader import Reader, require_shallow
from pipeline.study.base import Study, digest
from pipeline.study.events import Event
from pipeline.tables.collection import Tables
from pipeline.tables.computed import AssetResult
from pipeline.tables.database import as_table, literal
from pipeline.tables.events import UNCODED_STAYS, Fault, occurrences_table, stage_events
from pipeline.tables.extracted import encounters_table
from pipeline.tables.schema import Table
from pipeline.tables.times import with_times


def reading(
    tables: Sequence[Table], needs: Sequence[str], read: Callable[[Reader, Tables], AssetResult]
) -> Asset:
    """An asset that reads the source, and is named after its first table."""
    name = tables[0].name

    def compute(context: RunContext, upstream: Tables) -> AssetResult:
        may_hold_left_out = not needs and context.study.mapping.patients.leave_out is not None
        with context.database(upstream) as db:
            return read(Reader(context, db, name, may_hold_left_out), upstream)

    return Asset(
        name, tables[0].description, tuple(tables), tuple(needs), compute, READ_CHECKS, reads_source=True
    )


def by_type(events: Iterable[Event]) -> dict[str, list[Event]]:
    """Those that are read, by their type of resource."""
    types = defaultdict(list)
    for event in events:
        if not event.derivation:
            types[event.resource].append(event)
    return types


def encounters_asset(study: Study) -> Asset:
    return reading([encounters_table(study)], ("patients", "subjects"), _encounters)


def _encounters(reader: Reader, upstream: Tables) -> AssetResult:
    """Those of the patients, and those with no subject that an index event or a `partOf` of theirs names."""
    db, study, table = reader.db, reader.study, encounters_table(reader.study)
    reader.ask_about("FROM patients WHERE NOT is_left_out")
    db.table("named", "SELECT patient_id, unnest(encounters) AS key FROM subjects")
    view = reader.encounters(Expectation(keys=frozenset(db.values("SELECT key FROM named"))))
    reader.refuse_malformed(view)
    db.table("encounters", as_table(table, f"FROM {view}"))
    asked = set[str]()
    for depth in count():
        db.view(
            "wanted",
            """SELECT key, min(patient_id) AS referrer
            FROM (FROM named UNION ALL SELECT patient_id, part_of FROM encounters)
            ANTI JOIN (SELECT unnest(keys) AS key FROM encounters) USING (key) WHERE key != '' GROUP BY key""",
        )
        if not (missing := frozenset(db.values("SELECT key FROM wanted")) - asked):
            break
        require_shallow(depth, "parent Encounters")
        view, asked = reader.encounters(keys=missing), asked | missing
        reader.refuse_malformed(view)
        adopted = f"""
            SELECT e.* REPLACE (coalesce(patient_id, referrer) AS patient_id) FROM {view} e JOIN (
                SELECT encounter_id, min(referrer) AS referrer
                FROM (SELECT encounter_id, unnest(keys) AS key FROM {view}) JOIN wanted USING (key) GROUP BY ALL
            ) USING (encounter_id) ANTI JOIN encounters USING (encounter_id)"""
        db.execute(f"INSERT INTO encounters {as_table(table, adopted)}")
    reader.account.count_needed(
        db, "Encounter", "SELECT encounter_id AS resource_id, patient_id, why_unused FROM encounters"
    )
    [counts] = db.rows(
        """SELECT count(*) FILTER (patient_id NOT IN (SELECT patient_id FROM encounters)) AS lacking,
            count(*) AS patients
        FROM patients WHERE NOT is_left_out"""
    )
    if study.needs_encounters:
        reader.account.stops += filter(
            None, [stops.encounters_missing(counts["lacking"], counts["patients"], study)]
        )
    matched = db.values("SELECT DISTINCT split_part(unnest(matching_events), ' ', 1) FROM encounters")
    presence = Presence(reader)
    presence.require((study.cohort.events[name] for name in study.encounter_selections), matched)
    if counts["patients"] and not db.value("SELECT bool_or(is_inpatient) FROM encounters"):
        presence.require_stays()
    return reader.result(encounters=reader.context.write(db, table, "FROM encounters ORDER BY encounter_id"))


def events_asset(study: Study, stage: str, verdicts: str) -> Asset:
    """Reads and derives the events of the inputs, or of the outcome, for whoever remains in the table `verdicts`."""
    tables = [
        stage_events(study, f"{stage}_events", f"The events of the {stage}s, of the patients who remain")
    ]
    needs = [verdicts, "patients", "encounters", "stays", "encounter_keys", "people", "timeline"]
    if stage == "outcome":
        tables, needs = [*tables, UNCODED_STAYS], [*needs, "input_events"]
    return replace(
        reading(tables, needs, partial(_events, stage, verdicts, tables[0])), settings=_settings(study)
    )


def _settings(study: Study) -> str:
    """Criteria and models bear on events only by the words and the types that their expressions imply."""
    stated = study.model_dump(mode="json", include={"definition", "mapping", "columns"})
    stated["definition"].pop("criteria", None)
    words = sorted({word for event in study.cohort.events.values() for word in event.words})
    return digest(
        [stated, words, study.typed().values, study.analysis.min_count, study.connection.accept_withheld]
    )


def _events(stage: str, verdicts: str, table: Table, reader: Reader, upstream: Tables) -> AssetResult:
    db, study, write = reader.db, reader.study, reader.context.write
    events, reach = new_events(study.cohort, stage), margins(study.cohort)
    db.view("remaining", f"FROM {verdicts} WHERE excluded_at IS NULL")
    find_spans(db, "remaining", stage, study)
    reader.ask_about("FROM patients WHERE patient_id IN (SELECT patient_id FROM spans)")
    # A stay with no Condition in the systems of an outcome's cannot tell whether that happened.
    outcomes = study.cohort.with_sources(
        one.event for one in study.cohort.endings.get("event", ()) if stage == "outcome"
    )
    diagnoses = {
        event.name: event for event in outcomes if event.resource == "Condition" and not event.is_absent
    }
    coding = map(untold.in_systems, diagnoses.values())
    to_read = by_type([*({event.name: event for event in events} | diagnoses).values(), *coding])
    read = as_table(table, *_read(reader, to_read, events, reach))
    db.view("made", f"{read} WHERE name IN {literal(event.name for event in events)}")
    earlier = [name for name in ("timeline", "input_events") if name in upstream]
    rows = with_derived(db, "made", earlier, events, reach, study, reader.context.progress)
    tables = {table.name: write(db, table, rows)}
    if db.value("SELECT count(*) FROM spans"):
        db.add("written", tables[table.name])
        Presence(reader).require(events, reader.names_found("written"))
    if stage == "outcome":
        uncoded = untold.uncoded_stays("conditions" if diagnoses else "made", diagnoses.values())
        tables[UNCODED_STAYS.name] = write(db, UNCODED_STAYS, uncoded)
    return reader.result(**tables)


def _read(
    reader: Reader, to_read: dict[str, list[Event]], events: list[Event], reach: dict[str, Margins]
) -> Iterator[str]:
    """For each type of resource, a query of its events."""
    db, study, table = reader.db, reader.study, occurrences_table(reader.study)
    is_own = f"name IN {literal(event.name for event in events)}"
    for type, wanted in to_read.items():
        searches = untold.searches(event for event in wanted if event in events)
        rests = [rest for rest, _ in searches.values()]
        is_wanted = f"coalesce(name NOT IN {literal(searches)}, true)"
        if type == "Condition":
            view = reader.occurrences([*wanted, *rests])
            reader.refuse_malformed(
                view, f"name IN {literal(event.name for event in wanted if not event.sorts)}"
            )
            _count_untold(reader, view, searches)
            reader.count_unused(type, f"(FROM {view} WHERE {is_own})")
            db.view("conditions", conditions(db, f"FROM {view} WHERE {is_wanted}", study))
            yield "FROM conditions"
            continue
        widest = Margins(*map(max, zip(*(reach[event.name] for event in wanted), strict=True)))
        is_cut = type == "Observation"
        view = reader.occurrences([*wanted, *rests], _windows(reader, widest) if is_cut else None)
        _count_untold(reader, view, searches)
        # What has no full date is kept if it may lie in the span, so that it is counted.
        in_span = f"first_at IS NULL OR {widest.holds('first_at', 'last_at')}" if is_cut else "true"
        db.view(
            f"{view}_needed",
            f"""SELECT o.*, {literal(type)} AS resource FROM {view} o JOIN spans USING (patient_id)
            WHERE ({in_span}) AND {is_wanted}""",
        )
        reader.refuse_malformed(
            view, f"resource_id IN (SELECT resource_id FROM {view}_needed WHERE problem IS NOT NULL)"
        )
        reader.count_unused(type, f"{view}_needed")
        admissions = """SELECT patient_id, admitted_at FROM stays WHERE is_inpatient
            UNION ALL SELECT patient_id, admitted_at FROM remaining"""
        placed = results_and_the_like(db, as_table(table, f"FROM {view}_needed"), admissions, study)
        in_span = widest.holds("happened_at", LATEST_START) if is_cut else "true"
        yield f"SELECT e.* FROM ({placed}) e JOIN spans USING (patient_id) WHERE happened_at IS NULL OR {in_span}"


def _count_untold(reader: Reader, view: str, searches: Mapping[str, tuple[Event, list[Event]]]) -> None:
    """The records that are in an event's systems are looked for only if the view has some that are not."""
    db, study = reader.db, reader.study
    rest = (
        f"FROM {view} WHERE name IN {literal(searches)} AND coalesce(fault = {literal(Fault.NO_TIME)}, true)"
    )
    if not (names := db.values(f"SELECT DISTINCT name {rest} ORDER BY ALL") if searches else []):
        return
    told = reader.occurrences([untold.in_systems(searches[name][1][0]) for name in names])
    type = searches[names[0]][0].resource
    records = f"{rest} UNION ALL FROM {told} WHERE patient_id IN (SELECT patient_id {rest}) AND fault IS NULL"
    if type == "Condition":
        db.table("records", conditions(db, records, study))
    else:
        db.table("records", untold.with_stays(records))
    patients = db.value("SELECT count(*) FROM spans")
    for name in names:
        counted = untold.count(db, *searches[name], patients, study)
        reader.account.count_untold(type, counted.cause, counted.patients)
        reader.account.stops += filter(None, [counted.stop])


def _windows(reader: Reader, reach: Margins) -> dict[str, Window] | None:
    """What a server is asked for, by patient. None where a patient's whole history is needed."""
    db, zone = reader.db, reader.study.mapping.time_zone
    spans = with_times(
        db, "SELECT * REPLACE (admitted_on::VARCHAR AS admitted_on) FROM spans", zone, "admitted_on"
    )
    db.view(
        "windows",
        f"""SELECT patient_id, least(span_start - {literal(reach.before)}, admitted_on_at) AS first,
            least(span_end + {literal(reach.after)}, '9999-01-01') AS last FROM ({spans})""",
    )
    if db.value("SELECT min(first) < '1500-01-01' FROM windows"):
        return None
    patient_ids, starts, ends = db.arrow("FROM windows").to_pydict().values()
    return dict(zip(patient_ids, zip(starts, ends, strict=True), strict=True))
