"""How the follow-up of each moment ends."""

from collections.abc import Iterator, Sequence

from pipeline.cohort.index import verdict
from pipeline.cohort.windows import Window
from pipeline.study.base import Study
from pipeline.study.checking import Typed
from pipeline.study.definition import Selected
from pipeline.study.events import DEATH
from pipeline.tables.database import literal
from pipeline.tables.events import Fault

NOT_CODED = "the stay is not coded yet, or not in a system for which the outcome has codes"
UNDATED_DIAGNOSIS = "the stay holds the diagnosis, with no onset"
UNDATED_DEATH = "the patient died on an unknown day"
EITHER_SIDE = "an event that ends follow-up may lie before or after the moment"
UNSURE = "a value that would decide it is a range, or is not understood"
STILL_OPEN = (
    "a window of a derived event is still open at the end of the data, or a fact of a stay is not known"
)
_ORDER = ("event", "open", "unsure", "competing", "horizon", "discharge", "censored")
"""Of what happens at one instant. `open` is an event of which it is not known whether it happened,
and `unsure` a result whose value does not tell whether it counts."""
_LATEST = "coalesce(latest_at, happened_at)"


def endings(types: Typed, study: Study) -> str:
    """A query of how and when the follow-up of each of the `moments` ends, and why it is excluded if it is."""
    outcome = study.cohort.outcome
    assert outcome
    repeats, in_stay = study.cohort.index.repeat is not None, outcome.follow_up == "stay"
    horizon, selected = f'"at" + {literal(study.task.horizon)}', outcome.selected
    # With a repeat, what happened since the index event matters too: it has ended the follow-up already.
    window = Window(
        (), ("index_at" if repeats else '"at"') + " + INTERVAL 1 MICROSECOND", horizon, reach=_LATEST
    )
    window = window if repeats else window._replace(width=study.task.horizon)

    def pairs(window: Window, events: Sequence[Selected]) -> Iterator[str]:
        return (
            window._replace(events=[one.event], where=one.where).pairs(types, types.ranged_inputs)
            for one in events
        )

    happenings = [
        f"""SELECT _row, CASE WHEN _is_open THEN 'open' WHEN _is_unsure THEN 'unsure' ELSE '{kind}' END AS kind,
            name, resource, resource_id, encounter_id, happened_at, undated_until, w.earliest_at IS NULL AS is_placed,
            coalesce(earliest_at, happened_at) AS earliest_at, {_LATEST} AS latest_at
        FROM ({in_window}) w WHERE NOT is_past AND NOT _is_impossible"""
        for kind, events in selected.items()
        for in_window in pairs(window, events)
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
        SELECT _row, kind, latest_at, greatest(happened_at, earliest_at) AS time,
            CASE WHEN earliest_at > "at" THEN 'after'
                WHEN latest_at <= "at" THEN CASE WHEN earliest_at > index_at THEN 'before' ELSE 'maybe before' END
                ELSE 'either' END AS side
        FROM ({" UNION ALL BY NAME ".join(f"({rows})" for rows in happenings)}) h JOIN moments m USING (_row)
        WHERE earliest_at > "at" OR ({is_own}) IS NOT true"""
    diagnoses = [one for one in selected["event"] if one.event in study.diagnoses]
    earlier = [
        f"SELECT _row, encounter_id, undated_until FROM ({in_window}) WHERE NOT is_past AND NOT _is_unsure"
        for in_window in pairs(Window((), None, '"at"'), diagnoses)
    ] or ['SELECT _row, encounter_id, "at" AS undated_until FROM moments WHERE false']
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
    without_time = f"""SELECT patient_id FROM events
        WHERE name IN {literal(one.event for one in selected["event"])} AND fault = {literal(Fault.NO_TIME)}
            AND resource != 'Observation' AND is_past IS NOT true"""
    return f"""
        SELECT patient_id, "at", CASE WHEN how IN ('open', 'unsure') THEN 'censored' ELSE how END AS ended_by,
            (epoch_us(ended_at) - epoch_us("at")) / 8.64e10 AS days,
            CASE WHEN ended_by != 'censored' THEN how = 'event' END AS outcome,
            how = 'event' AND ended_at IS DISTINCT FROM first_event AS is_undated, {verdict(_exclusions(study))}
        FROM (
            SELECT m._row, m.patient_id, m."at", m.discharged_at, h.* EXCLUDE (_row), d.* EXCLUDE (_row),
                maybe_dead_at, cutoff,
                CASE WHEN {is_event} THEN {ends["event"]} ELSE least({", ".join(ends.values())}) END AS ended_at,
                CASE WHEN {is_event} THEN 'event' ELSE CASE ended_at {ended_by} END END AS how,
                m.patient_id IN ({without_time}) AS has_no_time,
                EXISTS (
                    FROM uncoded s WHERE s.patient_id = m.patient_id AND s.admitted_at <= "at" AND s.lasts_until > "at"
                ) AS is_uncoded
            FROM (SELECT _row, patient_id, "at", discharged_at FROM moments) m JOIN followed USING (patient_id)
            LEFT JOIN (
                SELECT _row, {firsts},
                    min(latest_at) FILTER (kind IN ('competing', 'censored') AND side IN ('after', 'either'))
                        AS surely_ended_at,
                    bool_or(side = 'either') AS has_either_side,
                    bool_or(side = 'maybe before' AND kind != 'unsure') AS may_have_ended
                FROM ({sides}) GROUP BY _row
            ) h USING (_row)
            LEFT JOIN (
                -- A diagnosis with no onset happened by the end of its stay, which may span the moment.
                SELECT _row, min(undated_until) FILTER (undated_until > "at") AS undated_until,
                    bool_or(c.encounter_id = m.encounter_id AND undated_until IS NULL) AS is_present
                FROM ({" UNION ALL ".join(earlier)}) c JOIN (SELECT _row, "at", encounter_id FROM moments) m
                USING (_row) GROUP BY _row
            ) d USING (_row)
        )"""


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
    unknown["is_uncoded"] = NOT_CODED
    if not outcome.undated:
        unknown["undated_until IS NOT NULL"] = UNDATED_DIAGNOSIS
    unknown["ended_at >= maybe_dead_at AND how != 'event'"] = UNDATED_DEATH
    if study.has_episodes and _counts_deaths(study):  # or the stay would be a control
        unknown["discharged_at >= maybe_dead_at AND how != 'event'"] = UNDATED_DEATH
    unknown["may_have_ended OR (has_either_side OR has_no_time) AND how != 'event'"] = EITHER_SIDE
    if not study.task.may_be_censored:
        unknown["how = 'unsure'"] = UNSURE
    is_open = "had_open" if study.task.may_be_censored else "had_open OR how = 'open'"
    unknown[is_open] = STILL_OPEN
    return [
        (step, applies, literal(reason))
        for step, reasons in (("before_outcome", over), ("outcome_known", unknown))
        for applies, reason in reasons.items()
    ]
