"""The assets from the candidates to the samples. Every study has this one list."""

from collections.abc import Collection
from functools import partial

from pipeline.cohort import criteria, findings, first_diagnosis, index, stops
from pipeline.cohort.conditions import conditions
from pipeline.cohort.derived import with_derived
from pipeline.cohort.events import results_and_the_like
from pipeline.cohort.people import find_people
from pipeline.cohort.samples import find_inputs, follow, included
from pipeline.cohort.spans import new_events
from pipeline.cohort.stays import find_stays
from pipeline.cohort.visits import stay_events
from pipeline.cohort.windows import batches, types_in
from pipeline.errors import CohortError
from pipeline.run import extract, patients
from pipeline.run.asset import Asset
from pipeline.run.context import RunContext
from pipeline.study.base import Study
from pipeline.study.definition import in_words, length
from pipeline.study.in_words import period
from pipeline.tables import cohort as declared
from pipeline.tables.collection import Place, Tables
from pipeline.tables.computed import AssetResult, Check, CheckSpec, blocking, fails_with, warning
from pipeline.tables.database import Database, as_table, literal, quoted
from pipeline.tables.events import events_table, stage_events
from pipeline.tables.schema import COUNT, TEXT, Column, Table
from pipeline.tables.stays import DATA_PERIOD, ENCOUNTER_KEYS, PEOPLE, STAYS

_IN_ORDER = 'ORDER BY patient_id, "at"'
_ORDER_OF = {STAYS: "admitted_at, encounter_id", ENCOUNTER_KEYS: "key", PEOPLE: "born_on"}
"""Within each patient, so that the same rows always give the same file."""
_UNITS = blocking(
    units_convert="Few of an event's results have an unknown unit, an impossible value or no date"
)
_TAKEN = Table(
    "taken",
    "The results whose values stand in the inputs",
    (
        Column("name", TEXT, "The event"),
        Column("resource_id", TEXT, "Its resource"),
        Column("part", COUNT, "Its part"),
    ),
    is_published=False,
)
_NO_ISSUE = "A result with no `issued` counts from when it was taken, which is sooner than anyone knew it."


def assets(study: Study) -> list[Asset]:
    """Those that lead to the samples, and those that describe the data."""
    listed = to_the_samples(study)
    return [*listed, _events_asset(study), _quality_asset(study, listed)]


def to_the_samples(study: Study) -> list[Asset]:
    """Each criterion applies as soon as it can, so that no more is read than is needed."""
    filters = {name: defined for name, defined in study.cohort.criteria.items() if defined.description}
    late = [name for name, defined in filters.items() if "inputs" in criteria.criterion(name, defined).needs]
    listed = [patients.asset(study), extract.encounters_asset(study), _candidates_asset(study)]

    def verdicts() -> str:
        return next(
            table.name for asset in reversed(listed) for table in asset.tables if "excluded_at" in table.names
        )

    for name in (name for name in filters if name not in late):
        listed.append(_criterion_asset(study, name, verdicts()))
    listed.append(extract.events_asset(study, "input", verdicts()))
    listed.append(_inputs_asset(study, verdicts()))
    for name in late:
        listed.append(_criterion_asset(study, name, verdicts()))
    if study.cohort.stages["outcome"]:
        listed.append(extract.events_asset(study, "outcome", verdicts()))
    return [*listed, _samples_asset(study, verdicts())]


def _candidates_asset(study: Study) -> Asset:
    timeline = stage_events(study, "timeline", "Index events, stays, other Encounters and deaths")
    candidates = declared.verdicts_so_far(study, "candidates")
    tables = (candidates, timeline, *_ORDER_OF, DATA_PERIOD)
    needs = ("patients", "subjects", "index_occurrences", "encounters")
    checks = {}
    if study.stay_facts or any(selection.facts.service for selection in study.encounter_selections.values()):
        checks = blocking(stays_described="Each fact of a stay that the study reads is known of some stays")
    return Asset(
        "candidates",
        _candidates_rule(study),
        tables,
        needs,
        partial(_candidates, candidates, timeline, checks),
        checks,
    )


def _candidates_rule(study: Study) -> str:
    index, rules = study.cohort.index, study.definition
    events = " or ".join(index.event) + (f" where {index.where}" if index.where else "")
    if "at_risk" not in study.cohort.criteria:
        return f"Lists everyone with a record of {events}"
    which = f"each patient's {index.take}" if index.take in ("first", "last") else "each"
    when = f"{in_words(index.after)} after" if length(index.after) else "at"
    again = f", and again every {in_words(index.repeat)}" if index.repeat else ""
    return (
        f"Lists a moment of prediction {when} {which} {events}{period(rules.start, rules.end)}{again}. "
        "Those at which the patient is dead, or no longer followed, are excluded"
    )


def _labs_rule(study: Study) -> str:
    """Every analyte has the same window."""
    rule = "Takes each analyte's earliest usable result"
    if study.analytes:
        window = study.cohort.inputs[next(iter(study.analytes))]
        before = str(window.start).removeprefix("-")
        start = f"{in_words(before)} before admission" if length(before) else "admission"
        rule += f" from {start} to {in_words(window.end)} after it"
    required = [analyte.title for analyte in study.analytes.values() if analyte.required]
    if required and study.applies("labs"):
        rule += f", and keeps patients who have one for each of: {', '.join(required)}"
    return rule


def _candidates(
    candidates: Table,
    timeline: Table,
    declared_checks: Collection[str],
    context: RunContext,
    upstream: Tables,
) -> AssetResult:
    study = context.study
    with context.database(upstream) as db:
        find_stays(db, study)
        find_people(db, patients.period_of_admissions(upstream), study)
        written = {timeline.name: context.write(db, timeline, _timeline(db, timeline, context))}
        db.add(timeline.name, written[timeline.name])
        moments = index.candidates(db, timeline.name, types_in(db, timeline.name, study), study)
        written[candidates.name] = context.write(
            db, candidates, f"{as_table(candidates, moments)} {_IN_ORDER}"
        )
        for table, order in _ORDER_OF.items():
            written[table.name] = context.write(db, table, f"FROM {table.name} ORDER BY patient_id, {order}")
        written[DATA_PERIOD.name] = context.write(db, DATA_PERIOD, "FROM data_period")
        checks = {name: fails_with(stops.facts_untold(db, study)) for name in declared_checks}
        caveats = list(findings.caveats(db, study))
    if not Tables(written).row_count(candidates.name):
        raise CohortError(
            f"The source has no candidate: {_lacking(study)}. Check --source, then run `fhir-cohort doctor`, which "
            "lists the code systems, spellings and Encounter classes that the source has, and the lines to add to "
            "a site file."
        )
    return AssetResult(written, checks, {"caveats": {"candidates": caveats}} if caveats else {})


def _timeline(db: Database, table: Table, context: RunContext) -> str:
    """A query of the events that are needed before anyone is a candidate."""
    study = context.study
    events, parts = new_events(study.cohort, "index"), stay_events(db, study)
    types = extract.by_type(events).keys()
    if "Condition" in types:
        parts.append(conditions(db, "FROM index_occurrences WHERE resource = 'Condition'", study))
    if types - {"Condition"}:
        others = "FROM index_occurrences WHERE resource != 'Condition'"
        parts.append(results_and_the_like(db, others, "FROM stays WHERE is_inpatient", study))
    db.view("made", as_table(table, *parts))
    return with_derived(db, "made", [], events, None, study, context.progress)


def _lacking(study: Study) -> str:
    events = [study.cohort.events[name] for name in study.cohort.index.event]
    if all(event.resource == "Condition" for event in events):
        return "no Condition with one of the study's codes counts"
    if all(event.resource == "Encounter" and not event.is_declared for event in events):
        return "no inpatient stay that counts, by [mapping.stays]"
    return f"no {' or '.join(study.cohort.index.event)} that counts"


def _criterion_asset(study: Study, name: str, verdicts: str) -> Asset:
    defined, table = study.cohort.criteria[name], declared.verdicts_so_far(study, f"after_{name}")
    criterion = criteria.criterion(name, defined)

    def compute(context: RunContext, upstream: Tables) -> AssetResult:
        with context.database(upstream) as db:
            after = context.write(db, table, f"FROM ({criterion.apply(db, verdicts, study)}) {_IN_ORDER}")
            if criterion.stops:
                db.add("after", after)
            checks = {check: fails_with(stop(db, "after")) for check, (_, stop) in criterion.stops.items()}
        return AssetResult({table.name: after}, checks)

    checks = {check: CheckSpec(text, is_blocking=True) for check, (text, _) in criterion.stops.items()}
    return Asset(name, defined.description, (table,), (verdicts, *criterion.needs), compute, checks)


def _inputs_asset(study: Study, verdicts: str) -> Asset:
    """It also applies the criterion `labs`, where the study has that."""
    tables = [declared.inputs_table(study, study.types), _TAKEN]
    description = "Each input of each moment, from what was known by then"
    if "labs" in study.cohort.criteria:
        tables.insert(0, declared.verdicts_so_far(study, "after_labs"))
        description = _labs_rule(study)
    arrive = study.cohort.name_of("events_arrive")
    checks = _UNITS | {
        arrive: CheckSpec("Each required analyte or event is among the inputs of the latest samples", True)
    }
    if study.live_analytes:
        checks |= warning(
            results_have_issue_times="At least nine in ten usable results say when they were issued"
        )
    needs = (verdicts, "patients", "encounters", "stays", "people", "timeline", "input_events")
    name = study.cohort.name_of("inputs")
    return Asset(name, description, tuple(tables), needs, partial(_inputs, verdicts, arrive), checks)


def _inputs(verdicts: str, arrive: str, context: RunContext, upstream: Tables) -> AssetResult:
    study, cohort = context.study, context.study.cohort
    with context.database(upstream) as db:
        db.view("events", "FROM timeline UNION ALL FROM input_events")
        db.view("remaining", f"FROM {verdicts} WHERE excluded_at IS NULL")
        types, names = types_in(db, "events", study), [event.name for event in cohort.stages["input"]]
        table = declared.inputs_table(study, types.inputs, types.ranged_inputs)
        with context.writing(table) as inputs, context.writing(_TAKEN) as taken:
            for batch in batches(db, "remaining", "events", names, context.progress, "Finding inputs"):
                inputs.add(db, f"FROM ({find_inputs(db, batch, types, study)}) {_IN_ORDER}")
                taken.add(db, "SELECT name, resource_id, part FROM taken ORDER BY ALL")
        written = {"inputs": inputs.path, _TAKEN.name: taken.path}
        db.add("inputs", inputs.path)
        if "labs" in cohort.criteria:
            after = f"FROM ({criteria.NAMED['labs'].apply(db, verdicts, study)}) {_IN_ORDER}"
            written["after_labs"] = context.write(db, declared.verdicts_so_far(study, "after_labs"), after)
        among = [*cohort.stages["index"], *cohort.stages["input"]]
        checks = {
            "units_convert": fails_with(stops.unconvertible(db, "input_events", study)),
            arrive: fails_with(
                stops.vanished(db, stops.with_index("inputs", "remaining"), "events", among, study)
            ),
        }
        if study.live_analytes:
            results = f"FROM input_events WHERE fault IS NULL AND name IN {literal(study.live_analytes)}"
            lacks_issue = db.value(f"SELECT 10 * count(*) FILTER (NOT is_issued) > count(*) {results}")
            checks["results_have_issue_times"] = fails_with(_NO_ISSUE if lacks_issue else None)
    return AssetResult(written, checks, schemas=[table])


def _samples_asset(study: Study, verdicts: str) -> Asset:
    tables = [declared.samples_table(study, study.types), declared.decisions_table(study), declared.ATTRITION]
    description = "The included patients with their values, and the attrition that led to them"
    needs, checks = [verdicts, "inputs", *_stages(study)], dict[str, CheckSpec]()
    if (name := study.cohort.name_of("samples")) != "samples":  # its users know the table by that name too
        tables.insert(0, declared.cohort_table(study))
    if study.cohort.stages["outcome"]:
        description = (
            f"Follows each moment that remains, to learn of {study.outcome.definition}. Those that come after the "
            "outcome, or whose records do not tell it, are excluded"
        )
        needs += ["people", "stays", "data_period", "uncoded_stays"]
        checks = _UNITS | blocking(
            outcomes_arrive="Each required event of the outcome follows some of the latest samples"
        )
    if study.has_episodes:
        checks |= blocking(events_dated="At most half of the stays with the outcome have no time for it")
    if study.columns:
        checks |= warning(columns_filled="No extra column is null for every patient")
    return Asset(
        name, description, tuple(tables), tuple(needs), partial(_samples, verdicts, tables[0]), checks
    )


def _samples(verdicts: str, main: Table, context: RunContext, upstream: Tables) -> AssetResult:
    study, decisions = context.study, declared.decisions_table(context.study)
    with context.database(upstream) as db:
        db.view("events", " UNION ALL ".join(f"FROM {name}" for name in _stages(study)))
        types = types_in(db, "events", study)
        table = declared.samples_table(study, types.inputs, types.ranged_inputs)
        names = [event.name for event in study.cohort.stages["outcome"]]
        with context.writing(table) as samples, context.writing(decisions) as final:
            for batch in batches(db, verdicts, "events", names, context.progress, "Following up"):
                db.table("verdicts", f"FROM {verdicts} WHERE {batch}")
                if "outcome_events" in upstream:
                    follow(db, batch, types, study)
                final.add(db, f"FROM verdicts {_IN_ORDER}")
                samples.add(db, included(db, batch, table))
        written = {"samples": samples.path, "decisions": final.path}
        for name, path in written.items():
            db.add(name, path)
        if main.name not in written:
            written[main.name] = context.write(db, main, "FROM samples")
        attrition = criteria.attrition(db, study)
        counts = db.rows(
            "SELECT count(*) AS candidates, count(*) FILTER (excluded_at IS NULL) AS included FROM decisions"
        )
        tables: dict[str, Place] = {**written, "attrition": attrition}
        return AssetResult(tables, _sample_checks(db, study), {"counts": counts[0]}, schemas=[table])


def _sample_checks(db: Database, study: Study) -> dict[str, Check]:
    checks, cohort = {}, study.cohort
    if cohort.stages["outcome"]:
        later = [event for event in cohort.stages["outcome"] if event not in cohort.stages["input"]]
        checks["units_convert"] = fails_with(stops.unconvertible(db, "outcome_events", study))
        moments = stops.with_index("samples", "decisions")
        checks["outcomes_arrive"] = fails_with(stops.vanished(db, moments, "events", later, study))
    if study.has_episodes:
        checks["events_dated"] = fails_with(stops.undated_outcomes(db, study))
    if study.columns:
        are_empty = ", ".join(f"count(*) > 0 AND count({quoted(name)}) = 0" for name in study.columns)
        flags = zip(study.columns, db.value(f"SELECT [{are_empty}] FROM samples"), strict=True)
        empty = ", ".join(f"columns.{name}" for name, is_empty in flags if is_empty)
        finding = f"Null for every patient: {empty}. Check the path against the source's resources."
        checks["columns_filled"] = fails_with(finding if empty else None)
    return checks


def _stages(study: Study) -> list[str]:
    """The tables of the events that each stage has read."""
    return ["timeline", "input_events", *(["outcome_events"] if study.cohort.stages["outcome"] else [])]


def _events_asset(study: Study) -> Asset:
    table = events_table(study)

    def compute(context: RunContext, upstream: Tables) -> AssetResult:
        with context.database(upstream) as db, context.writing(table) as events:
            for name in _stages(study):
                events.add(db, _marked(name) if study.cohort.traced else f"FROM {name}")
        return AssetResult({table.name: events.path})

    return Asset(table.name, table.description, (table,), (*_stages(study), _TAKEN.name), compute)


def _marked(events: str) -> str:
    return f"""
        SELECT e.* REPLACE (CASE WHEN resource = 'Observation' THEN t.name IS NOT NULL END AS is_taken)
        FROM {events} e LEFT JOIN taken t USING (name, resource_id, part)
        ORDER BY patient_id, name, happened_at, resource_id, part, encounter_id"""


def _quality_asset(study: Study, before: list[Asset]) -> Asset:
    """It is given what each read could not use. With named rules, it also says how often each mattered."""
    description = "Unusable results, dangling references, duplicates and missing dates"
    tables = [declared.DATA_QUALITY]
    if "inpatient" in study.cohort.criteria:
        description += "; and how often each rule mattered"
        tables.append(declared.RULE_EFFECTS)

    def compute(context: RunContext, upstream: Tables) -> AssetResult:
        copies = [
            facts["duplicates"][name] for name, facts in upstream.facts.items() if "duplicates" in facts
        ]
        unused = upstream.gathered("not_understood")
        with context.database(upstream) as db:
            written = {"data_quality": findings.data_quality(db, copies, unused, study)}
            if declared.RULE_EFFECTS in tables:
                written["rule_effects"] = first_diagnosis.rule_effects(db, study)
        return AssetResult(written)

    needs = (*findings.TABLES, *(earlier.name for earlier in before if earlier.reads_source))
    return Asset("data_quality", description, tuple(tables), needs, compute)
