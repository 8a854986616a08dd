"""The tables that follow a model and its inputs over time."""

from dataclasses import replace

from pipeline.tables.results import figure_table
from pipeline.tables.schema import COUNT, DAY, FLAG, NUMBER, TEXT, Column, Table

BRIER, OWN_SCORE, AUROC = "Brier score", "Model score", "AUROC"
MISSING, PRESENT = "missing", "present"
SHIFTED, RATIO = "shifted", "observed / expected"
SIDES = ("before", "after")
OF_THE_MODEL = ("calibration", "discrimination", "score")
"""The kinds of alarm that are about the model, and not about its inputs."""

_STREAM = (
    Column(
        "kind", TEXT, "`calibration`, `discrimination`, `score`, `input`, `missingness`, `code` or `unit`"
    ),
    Column("subject", TEXT, "The outcome or class, `AUROC`, the score, or the input or analyte"),
)
_FEWEST = "Of a Brier score, the people who are cases, or controls if fewer,"
_PERIOD = (
    Column("period", TEXT, "Calendar years, quarters or months"),
    Column("middle", NUMBER, "Its middle, as a fractional year"),
)

DRIFT = Table(
    "drift",
    "Each alarm: a stream that has changed by more than chance explains",
    (
        Column("key", TEXT, "Its name from night to night, by which it is acknowledged"),
        *_STREAM,
        Column(
            "change",
            TEXT,
            "`higher`, `lower`, `wider`, `narrower`, `commoner` for a level, or in a note `shifted` scores",
        ),
        Column("level", TEXT, "The code, unit or state that became commoner"),
        Column("level_patients", COUNT, "Where that is the value of a text input: the people who have it"),
        Column("changed_on", DAY, "The admission with which the change began, as far as that can be told"),
        Column("raised_on", DAY, "The admission with which the evidence sufficed"),
        Column("measure", TEXT, "What `before` and `after` are, such as `median` or `AUROC`"),
        Column("before", NUMBER, "From the last change to this one"),
        Column("after", NUMBER, "The same from this change on, until the next"),
        Column("n_before", COUNT, "Patients behind `before`"),
        Column("n_after", COUNT, "Patients behind `after`"),
        Column("minority_before", COUNT, "Of the model's results: the people outside the commonest class"),
        Column("minority_after", COUNT, "The same after the change"),
        Column(
            "is_worse", FLAG, "Of the model's results, where the direction tells and the change has lasted"
        ),
        Column("is_acknowledged", FLAG, "Its key is in `monitoring.acknowledged`"),
        Column("factor", TEXT, "A factor that changed at about the same time"),
        Column("factor_changed_on", DAY, "When that began; never after `changed_on`"),
        Column("factor_level", TEXT, "Its value that became commoner"),
        Column("factor_patients", COUNT, "Patients with that value"),
        Column("names_people", FLAG, "That value must not be shared"),
    ),
    key=("key",),
)

DRIFT_NOTES = replace(DRIFT, name="drift_notes", description="Small changes, which raise no alarm")

DRIFT_SIZES = figure_table(
    "drift_sizes",
    "How often the model was wrong before and after each alarm on its results",
    Column("key", TEXT, "Of the alarm"),
    Column("side", TEXT, "`before` or `after`, as in `drift`"),
)

DRIFT_STREAMS = Table(
    "drift_streams",
    "Everything that is watched for drift",
    (
        *_STREAM,
        Column("patients", COUNT, "Patients with a value"),
        Column("alarms", COUNT, "Acknowledged or not"),
        Column("reason", TEXT, "Why no alarm can be expected yet"),
    ),
    key=("kind", "subject"),
)

INPUTS_BY_PERIOD = Table(
    "inputs_by_period",
    "The course of each watched input",
    (
        Column("input", TEXT, "Its column"),
        *_PERIOD,
        Column("n", COUNT, "Patients with a value"),
        Column("median", NUMBER, "Of those values"),
    ),
    key=("input", "period"),
)

SCORE_TREND = Table(
    "score_trend",
    "Each patient's score and its exponentially weighted moving average, in order of admission",
    (
        Column("day", DAY, "Of admission"),
        Column("measure", TEXT, "What the score is"),
        Column("score", NUMBER, "By default the Brier score: the squared error, averaged over the classes"),
        Column("ewma", NUMBER, "Of this patient and all earlier ones"),
        Column("is_in_minority", FLAG, "Of a Brier score: the patient is outside the commonest class"),
        Column("fewest_patients", COUNT, f"{_FEWEST} among the patients who carry 95% of that average"),
    ),
)

METRICS_BY_PERIOD = figure_table(
    "metrics_by_period",
    "The mean score, AUROC, observed / expected and calibration of each period",
    *_PERIOD,
)

RECENT_METRICS = figure_table(
    "recent_metrics",
    "The same figures of the last 12 months with complete follow-up, and of the time before",
    Column("period", TEXT, "`recent` or `earlier`"),
    Column("until", DAY, "The last day of those 12 months"),
)

PERIOD_TESTS = Table(
    "period_tests",
    "Wilcoxon rank-sum tests of each period's scores against the first period's and the previous one's",
    (
        Column("period", TEXT, "The later period"),
        Column("against", TEXT, "The earlier period"),
        Column("n", COUNT, "Patients of the period"),
        Column("n_against", COUNT, "Patients of the earlier period"),
        Column("chance_higher", NUMBER, "That a patient of the period scores above one of the earlier"),
        Column("p", NUMBER, "Two-sided"),
        Column("p_holm", NUMBER, "Adjusted for all the tests in this table"),
        Column("reason", TEXT, "Why there is no p"),
    ),
    key=("period", "against"),
)

SCORE_FACTORS = Table(
    "score_factors",
    "One linear regression of the score on all the chosen factors",
    (
        Column("factor", TEXT, "The column"),
        Column("level", TEXT, "Its value, the commonest first; null for a numeric factor"),
        Column("n", COUNT, "Patients with that value"),
        Column("patients", COUNT, "The different people among them; null for what is no value of the source"),
        Column("fewest_patients", COUNT, f"{_FEWEST} among them"),
        Column("estimate", NUMBER, "The score's difference from the first level, or its slope"),
        Column("lower", NUMBER, "Of the 95% interval"),
        Column("upper", NUMBER, "Of the 95% interval"),
        Column("p", NUMBER, "Of this term"),
        Column("factor_p", NUMBER, "The F test of the whole factor, given the others"),
        Column("factor_p_holm", NUMBER, "The same, adjusted for the number of factors"),
        Column("reason", TEXT, "Why the estimate is null"),
        Column("names_people", FLAG, "The levels must not be shared"),
    ),
    key=("factor", "level"),
)

UPDATING = figure_table(
    "updating",
    "How the model would have done, had it been updated every few years on earlier patients only",
    Column("strategy", TEXT, "`unchanged`, or `recalibrated` or `refitted` on `all` or `recent` patients"),
    *_PERIOD,
)

OF_DRIFT = (DRIFT, DRIFT_NOTES, DRIFT_SIZES, DRIFT_STREAMS, INPUTS_BY_PERIOD)
OVER_TIME = (SCORE_TREND, METRICS_BY_PERIOD, RECENT_METRICS, PERIOD_TESTS, SCORE_FACTORS)
