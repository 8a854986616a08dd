"""How the follow-up of each moment ends."""

from collections.abc import Iterator, Sequence

from pipeline.cohort.index import ANCHORS, latest_moment, verdict
from pipeline.cohort.ranges import may_hold
from pipeline.cohort.windows import LATEST_START, Window, event_row, ranged_value
from pipeline.study.base import Study
from pipeline.study.checking import Typed
from pipeline.study.definition import Selected
from pipeline.study.events import ADMISSION, DEATH
from pipeline.study.expressions import parse
from pipeline.tables.database import literal
from pipeline.tables.events import Fault

NOT_CODED = "the stay is not coded yet, or not in a system for which the outcome has codes"
UNDATED_DIAGNOSIS = "the stay holds the diagnosis, with no onset"
UNDATED_DEATH = "the patient died on an unknown day"
EITHER_SIDE = "an event that ends follow-up may lie before or after the moment"
ADMITTED = "the inpatient stay had begun by then, or is recorded from the arrival on"
UNSURE = "a value that would decide it is a range, or is not understood"
STILL_OPEN = (
    "a window of a derived event is still open at the end of the data, or a fact of a stay is not known"
)
_ORDER = ("event", "open", "unsure", "competing", "horizon", "discharge", "censored")
"""Of what happens at one instant. `open` is an event of which it is not known whether it happened,
and `unsure` a result whose value does not tell whether it counts."""
_IF_UNSURE = {"event": "unsure", "competing": "open", "censored": "open"}
"""A sure outcome after an unsure one is an outcome. After what may have ended follow-up it is not, or only the
controls would be censored there."""
_CARE = ("Procedure", "MedicationAdministration")
_JUST_AFTER = '"at" + INTERVAL 1 MICROSECOND'


def endings(types: Typed, study: Study) -> str:
    """A query of how and when the follow-up of each of the `moments` ends, and why it is excluded if it is."""
    outcome = study.cohort.outcome
    assert outcome
    repeats, in_stay = study.cohort.index.repeat is not None, outcome.follow_up == "stay"
    horizon, selected = f'"at" + {literal(study.task.horizon)}', outcome.selected
    window = Window((), _JUST_AFTER, horizon, study.task.horizon, reach=LATEST_START, needs_length=True)
    if repeats:  # what happened since the index event matters too: it has ended the follow-up already
        window = window._replace(first="index_at + INTERVAL 1 MICROSECOND", width=None)
    happenings = [
        f"""SELECT _row, CASE WHEN _is_open THEN 'open' WHEN _is_unsure THEN '{_IF_UNSURE[kind]}'
                ELSE '{kind}' END AS kind,
            name, resource, resource_id, encounter_id, happened_at, undated_until, w.earliest_at IS NULL AS is_placed,
            coalesce(earliest_at, happened_at) AS earliest_at, {LATEST_START} AS latest_at
        FROM ({in_window}) w WHERE NOT is_past AND NOT _is_impossible"""
        for kind, events in selected.items()
        for in_window in _pairs(window, events, types)
    ]
    # A later stay that cannot tell whether the outcome happened in it ends the follow-up.
    happenings.append(
        """SELECT _row, 'censored' AS kind, s.admitted_at AS happened_at, s.admitted_at AS earliest_at,
            s.admitted_at AS latest_at
        FROM moments JOIN uncoded s USING (patient_id) WHERE s.admitted_at > "at" """
    )
    # What gave the moment, or began with its stay, does not follow it, however vague its time is.
    is_own = f"""h.name IN {literal(study.cohort.index.event)} AND happened_at = index_at
        OR resource = 'Encounter' AND resource_id = m.encounter_id AND happened_at = admitted_at AND is_placed
        OR h.encounter_id = m.encounter_id AND undated_until IS NOT NULL"""
    sides = f"""
        SELECT _row, kind, latest_at,
            -- Whoever is at risk is alive, even on the day of their death.
            greatest(happened_at, earliest_at, CASE WHEN h.name = '{DEATH}' THEN {_JUST_AFTER} END) AS time,
            CASE WHEN earliest_at > {latest_moment(study)} OR h.name = '{DEATH}' THEN 'after'
                WHEN latest_at <= "at" THEN CASE WHEN earliest_at > index_at THEN 'before' ELSE 'maybe before' END
                ELSE 'either' END AS side
        FROM ({" UNION ALL BY NAME ".join(f"({rows})" for rows in happenings)}) h
        JOIN (SELECT _row, {ANCHORS} FROM moments) m USING (_row)
        WHERE earliest_at > "at" OR ({is_own}) IS NOT true"""
    firsts = ", ".join(
        f"""min(time) FILTER (kind = '{kind}' AND side = 'after') AS first_{kind},
        bool_or(kind = '{kind}' AND side = 'before') AS had_{kind}"""
        for kind in ("event", "open", "unsure", "competing", "censored")
    )
    undated = f"CASE WHEN undated_until IS NOT NULL THEN least(undated_until, {horizon}) END"
    lost = _followed_until(horizon, study)
    ends = {
        "event": f"least(first_event, {undated})" if outcome.undated == "counts" else "first_event",
        "open": "first_open",
        "unsure": "first_unsure",
        "competing": "first_competing",
        "horizon": horizon,
        "discharge": "discharged_at" if in_stay else "NULL",
        "censored": f"least(first_censored, {lost})",
    }
    # The outcome stands unless something else has surely ended the follow-up before it.
    limits = ["surely_ended_at", ends["open"], horizon, ends["discharge"], lost]
    is_event = f"{ends['event']} <= least({', '.join(limits)})"
    ended_by = " ".join(f"WHEN {ends[kind]} THEN '{kind}'" for kind in _ORDER)
    may_be_case, may_be_over = (
        " OR ".join(f"m.patient_id IN ({_without_time(one, types)})" for one in events) or "false"
        for events in (selected["event"], [*selected["competing"], *selected["censored"]])
    )
    return f"""
        SELECT patient_id, "at", CASE WHEN how IN ('open', 'unsure') THEN 'censored' ELSE how END AS ended_by,
            (epoch_us(ended_at) - epoch_us("at")) / 8.64e10 AS days,
            CASE WHEN ended_by != 'censored' THEN how = 'event' END AS outcome,
            how = 'event' AND ended_at IS DISTINCT FROM first_event AS is_undated, {verdict(_exclusions(study))}
        FROM (
            SELECT m._row, m.patient_id, m."at", m.encounter_id, m.discharged_at, maybe_dead_at, cutoff,
                h.* EXCLUDE (_row), d.* EXCLUDE (_row),
                CASE WHEN {is_event} THEN {ends["event"]} ELSE least({", ".join(ends.values())}) END AS ended_at,
                CASE WHEN {is_event} THEN 'event' ELSE CASE ended_at {ended_by} END END AS how,
                {may_be_case} AS has_no_time, {may_be_over} AS may_be_over,
                EXISTS (
                    FROM uncoded s WHERE s.patient_id = m.patient_id AND s.admitted_at <= "at" AND s.lasts_until > "at"
                ) AS is_uncoded
            FROM (SELECT _row, {ANCHORS} FROM moments) m JOIN followed USING (patient_id)
            LEFT JOIN (
                SELECT _row, {firsts},
                    min(latest_at) FILTER (kind IN ('competing', 'censored') AND side IN ('after', 'either'))
                        AS surely_ended_at,
                    bool_or(side = 'either') AS has_either_side,
                    bool_or(side = 'maybe before' AND kind != 'unsure') AS may_have_ended
                FROM ({sides}) GROUP BY _row
            ) h USING (_row)
            LEFT JOIN ({_so_far(types, study)}) d USING (_row)
        )"""


def _pairs(window: Window, events: Sequence[Selected], types: Typed) -> Iterator[str]:
    for one in events:
        yield window._replace(events=[one.event], where=one.where).pairs(types, types.ranged_inputs)


def _so_far(types: Typed, study: Study) -> str:
    """A query of what each moment has had of the outcome, beyond what followed its index event.

    A diagnosis with no onset happened by `undated_until`, the end of its stay, which may span the moment. The outcome
    `is_present` if it is a diagnosis of the moment's stay, or is under way, as intensive care from the admission on.
    """
    cohort, before, found = study.cohort, Window((), None, '"at"'), list[str]()
    assert cohort.outcome

    def add(events: Sequence[Selected], which: str, is_present: str, window: Window = before) -> None:
        found.extend(
            f"""SELECT _row, "at", undated_until, {is_present} AS is_present
            FROM ({rows}) c JOIN (SELECT _row, {ANCHORS} FROM moments) m USING (_row) WHERE NOT is_past AND {which}"""
            for rows in _pairs(window, events, types)
        )

    for one in cohort.endings["event"]:
        event, sources = cohort.events[one.event], cohort.happen_at([one.event])
        diagnoses = [Selected(event=source.name) for source in sources if source.name in study.diagnoses]
        if diagnoses:
            add([one], "NOT _is_unsure", "c.encounter_id = m.encounter_id AND undated_until IS NULL")
        if event.derivation and not cohort.outcome.undated:
            add(diagnoses, "true", "false")  # with no onset, its windows were counted from a guess
        is_care = event.resource in _CARE or (event.selection and not event.selection.is_whole)
        if cohort.index.repeat and is_care and one.event not in cohort.index.event:
            add([one], "NOT _is_unsure AND NOT _is_open", "true", before._replace(under_way_at='"at"'))
    nothing = 'SELECT _row, "at", "at" AS undated_until, false AS is_present FROM moments WHERE false'
    return f"""
        SELECT _row, min(undated_until) FILTER (undated_until > "at") AS undated_until,
            bool_or(is_present) AS is_present
        FROM ({" UNION ALL ".join(found) or nothing}) GROUP BY _row"""


def _without_time(selected: Selected, types: Typed) -> str:
    """A query of the patients with such an event that has no date, unless its value shows that it does not count."""
    where = (
        selected.where if selected.where and {"value", "code"} >= {*parse(selected.where).names} else "true"
    )
    return f"""
        SELECT patient_id FROM (
            SELECT patient_id, code, {event_row([selected.event], types)} FROM events
            WHERE name = {literal(selected.event)} AND fault = {literal(Fault.NO_TIME)} AND is_past IS NOT true
        ) WHERE {may_hold(where, ranged_value([selected.event], types))}"""


def _followed_until(horizon: str, study: Study) -> str:
    """As SQL, when the patient is lost. Those who are followed to their discharge never are."""
    if study.task.ends_at_discharge:
        return "NULL"
    if study.mapping.deaths == "all" and _counts_deaths(study):
        # Whatever else may have happened unseen, a death that the source learns of is the outcome.
        return (
            f'greatest(followed_until, "at", CASE WHEN died_at <= least({horizon}, cutoff) THEN died_at END)'
        )
    return 'greatest(followed_until, "at")'


def _counts_deaths(study: Study) -> bool:
    return any(one.event == DEATH for one in study.cohort.endings["event"])


def _follows_visits_to_admission(study: Study) -> bool:
    """Where a stay is recorded from the arrival on, the admission would seem to precede the visit's moment."""
    selections = study.encounter_selections
    visits = [name for name, selection in selections.items() if selection.facts.service == ("emergency",)]
    stays = [
        name for name, selection in selections.items() if selection.is_whole and selection.facts.inpatient
    ]
    is_admission = any(one.event in (ADMISSION, *stays) for one in study.cohort.endings["event"])
    return is_admission and set(study.cohort.index.event) <= set(visits)


def _exclusions(study: Study) -> list[tuple[str, str, str]]:
    """A sample whose outcome is not known never becomes a control."""
    outcome = study.cohort.outcome
    assert outcome
    over, unknown = {}, {}
    if study.cohort.index.repeat:
        over["had_event OR is_present"] = "the outcome has already happened"
        over["had_competing OR had_censored"] = "follow-up has already ended"
    if outcome.follow_up == "stay":
        unknown["discharged_at IS NULL OR discharged_at > cutoff"] = "the stay has not ended"
    else:
        unknown['ended_at <= "at"'] = "no later contact"
    if _follows_visits_to_admission(study):
        unknown["encounter_id IS NOT NULL"] = ADMITTED
    unknown["is_uncoded"] = NOT_CODED
    if not outcome.undated:
        unknown["undated_until IS NOT NULL"] = UNDATED_DIAGNOSIS
    unknown["ended_at >= maybe_dead_at AND how != 'event'"] = UNDATED_DEATH
    if study.has_episodes and _counts_deaths(study):  # or the stay would be a control
        unknown["discharged_at >= maybe_dead_at AND how != 'event'"] = UNDATED_DEATH
    unknown["may_have_ended OR may_be_over OR (has_either_side OR has_no_time) AND how != 'event'"] = (
        EITHER_SIDE
    )
    if not study.task.may_be_censored:
        unknown["how = 'unsure'"] = UNSURE
    is_open = "had_open" if study.task.may_be_censored else "had_open OR how = 'open'"
    unknown[is_open] = STILL_OPEN
    return [
        (step, applies, literal(reason))
        for step, reasons in (("before_outcome", over), ("outcome_known", unknown))
        for applies, reason in reasons.items()
    ]
