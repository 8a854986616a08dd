"""How the follow-up of each moment ends."""

from collections.abc import Sequence

from pipeline.cohort.index import verdict
from pipeline.cohort.windows import Window
from pipeline.study.base import Study
from pipeline.study.checking import Types
from pipeline.study.definition import Selected
from pipeline.study.events import DEATH
from pipeline.tables.database import Database, literal

NOT_CODED = "the stay is not coded yet, or not in a system for which the outcome has codes"
UNDATED_DIAGNOSIS = "the stay holds the diagnosis, with no onset"
UNDATED_DEATH = "the patient died on an unknown day"
_ORDER = ("event", "open", "competing", "horizon", "discharge", "censored")
"""Of what happens at one instant. `open` is a derived event of which it is not known yet whether it happened."""


def follow_up(db: Database, values: Types, study: Study) -> None:
    """Makes `endings`: for each of the `moments`, how and when its follow-up ends, and why it is excluded if it is."""
    outcome = study.cohort.outcome
    assert outcome
    repeats, in_stay = study.cohort.index.repeat is not None, outcome.follow_up == "stay"
    horizon, selected = f'"at" + {literal(study.outcome.horizon)}', outcome.selected
    # With a repeat, what happened since the index event matters too: it has ended the follow-up already.
    window = Window((), ("index_at" if repeats else '"at"') + " + INTERVAL 1 MICROSECOND", horizon)
    window = window if repeats else window._replace(width=study.outcome.horizon)
    happenings = [
        f"""SELECT _row, CASE WHEN _is_open THEN 'open' ELSE '{kind}' END AS kind, happened_at FROM ({pairs})
        WHERE NOT is_past"""
        for kind, events in selected.items()
        for pairs in _pairs(window, events, values)
    ]
    # A later stay that cannot tell whether the outcome happened in it ends the follow-up.
    happenings.append(
        """SELECT _row, 'censored', s.admitted_at FROM moments JOIN uncoded s USING (patient_id)
        WHERE s.admitted_at > "at" """
    )
    diagnoses = [one for one in selected["event"] if one.event in study.diagnoses]
    earlier = [
        f"SELECT _row, encounter_id, undated_until FROM ({pairs}) WHERE NOT is_past"
        for pairs in _pairs(Window((), None, '"at"'), diagnoses, values)
    ] or ['SELECT _row, encounter_id, "at" AS undated_until FROM moments WHERE false']
    firsts = ", ".join(
        f"""min(happened_at) FILTER (kind = '{kind}' AND happened_at > "at") AS first_{kind},
        bool_or(kind = '{kind}' AND happened_at <= "at") AS had_{kind}"""
        for kind in ("event", "open", "competing", "censored")
    )
    undated = f"CASE WHEN undated_until IS NOT NULL THEN least(undated_until, {horizon}) END"
    ends = {
        "event": f"least(first_event, {undated})" if outcome.undated == "counts" else "first_event",
        "open": "first_open",
        "competing": "first_competing",
        "horizon": horizon,
        "discharge": "discharged_at" if in_stay else "NULL",
        "censored": "least(first_censored, followed_until)",
    }
    ended_by = " ".join(f"WHEN {ends[kind]} THEN '{kind}'" for kind in _ORDER)
    db.table(
        "endings",
        f"""SELECT _row, patient_id, "at", CASE WHEN how = 'open' THEN 'censored' ELSE how END AS ended_by,
            (epoch_us(ended_at) - epoch_us("at")) / 8.64e10 AS days,
            CASE WHEN how NOT IN ('censored', 'open') THEN how = 'event' END AS outcome,
            how = 'event' AND ended_at IS DISTINCT FROM first_event AS is_undated, {verdict(_exclusions(study))}
        FROM (
            SELECT m._row, m.patient_id, m."at", m.discharged_at, h.* EXCLUDE (_row), d.* EXCLUDE (_row), maybe_dead_at,
                least({", ".join(ends.values())}) AS ended_at, CASE ended_at {ended_by} END AS how,
                EXISTS (
                    FROM uncoded s WHERE s.patient_id = m.patient_id AND s.admitted_at <= "at" AND s.lasts_until > "at"
                ) AS is_uncoded
            FROM (SELECT _row, patient_id, "at", discharged_at FROM moments) m JOIN people USING (patient_id)
            LEFT JOIN (
                SELECT _row, {firsts} FROM ({" UNION ALL ".join(happenings)}) JOIN (SELECT _row, "at" FROM moments)
                USING (_row) GROUP BY _row
            ) h USING (_row)
            LEFT JOIN (
                -- A diagnosis with no onset happened by the end of its stay, which may span the moment.
                SELECT _row, min(undated_until) FILTER (undated_until > "at") AS undated_until,
                    bool_or(c.encounter_id = m.encounter_id AND undated_until IS NULL) AS is_present
                FROM ({" UNION ALL ".join(earlier)}) c JOIN (SELECT _row, "at", encounter_id FROM moments) m
                USING (_row) GROUP BY _row
            ) d USING (_row)
        )""",
    )


def _pairs(window: Window, events: Sequence[Selected], values: Types) -> list[str]:
    return [window._replace(events=[one.event], where=one.where).pairs(values) for one in events]


def _exclusions(study: Study) -> list[tuple[str, str, str]]:
    """A sample whose outcome is not known never becomes a control."""
    outcome = study.cohort.outcome
    assert outcome
    over, unknown = {}, {}
    if study.cohort.index.repeat:
        over["had_event OR is_present"] = "the outcome has already happened"
        over["had_competing OR had_censored"] = "follow-up has already ended"
    if outcome.follow_up == "stay":
        unknown["discharged_at IS NULL"] = "the stay has not ended"
    unknown["is_uncoded"] = NOT_CODED
    if not outcome.undated:
        unknown["undated_until IS NOT NULL"] = UNDATED_DIAGNOSIS
    unknown["ended_at >= maybe_dead_at AND how != 'event'"] = UNDATED_DEATH
    if study.has_episodes and any(
        one.event == DEATH for one in outcome.events
    ):  # or the stay would be a control
        unknown["discharged_at >= maybe_dead_at AND how != 'event'"] = UNDATED_DEATH
    is_open = "had_open" if study.outcome.may_be_censored else "had_open OR how = 'open'"
    unknown[is_open] = "a window of a derived event is still open at the end of the data"
    return [
        (step, applies, literal(reason))
        for step, reasons in (("before_outcome", over), ("outcome_known", unknown))
        for applies, reason in reasons.items()
    ]
