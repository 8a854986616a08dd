"""The tables that a chart review and the publishing of a run add."""

from pipeline.tables.extracted import PATIENT_ID
from pipeline.tables.schema import COUNT, INSTANT, NUMBER, TEXT, Column, Table

CHART_REVIEW = Table(
    "chart_review",
    "The share of the sampled diagnoses that a review of the charts confirmed",
    (
        Column("sampled", COUNT, "Patients on the sheet"),
        Column("reviewed", COUNT, "Those with a verdict"),
        Column("confirmed", COUNT, "Those whose diagnosis was confirmed"),
        Column("estimate", NUMBER, "Confirmed over reviewed; null before any review"),
        Column("lower", NUMBER, "Of Wilson's 95% interval"),
        Column("upper", NUMBER, "Of Wilson's 95% interval"),
    ),
)


CHANGES = Table(
    "changes",
    "Who entered or left the cohort since the run before, and which values changed; empty on a first run",
    (
        PATIENT_ID,
        Column("encounter_id", TEXT, "The stay"),
        Column("at", INSTANT, "The sample's moment of prediction"),
        Column("change", TEXT, "`entered`, `left` or `changed`"),
        Column("reason", TEXT, "What kept them out before they entered, or why they left"),
        Column("column", TEXT, "The column of the samples whose value changed"),
        Column("before", TEXT, "Its value in the run before"),
        Column("after", TEXT, "Its value now"),
    ),
)

LOSSES = Table(
    "losses",
    "What has gone in the recent runs and not come back, under hashes. The next run is judged with it",
    (
        Column("kind", TEXT, "`member` of the cohort, `outcome`, or a type of resource"),
        Column("key", COUNT, "A hash of what it was"),
        Column("person", COUNT, "A hash of whose it was"),
        Column("label", TEXT, "The diagnosis, outcome or analyte, if it had one"),
        Column("reason", TEXT, "Why it has gone, in words that hold no date or value of the patient"),
        Column("runs_ago", COUNT, "0 when it went with this run"),
    ),
)

RUN_FILES = Table(
    "run_files",
    "The files of the published run",
    (Column("file", TEXT, "Its path within the run"), Column("bytes", COUNT, "Its size")),
)
