"""The tables of the analyses that go beyond `metrics`."""

from pipeline.tables.results import figure_table
from pipeline.tables.schema import NUMBER, TEXT, Column

WITH_DIFFERENTIALS, WITH_MISSING, IN_DISTRIBUTION = "with_differentials", "with_missing", "in_distribution"
FLAGGED_DIFFERENTIALS = "differentials_with_"
"""Followed by the name of the flag."""
PRESENT, APPARENT, OUT_OF_BAG = "present", "apparent", "out_of_bag"
KINDS = ("confident", "excluded")

_MODEL = Column("model", TEXT, "The other model")

GUARDS = figure_table(
    "guards",
    "Patients who were refused a prediction, by reason, and those out of distribution, by input",
    Column("cause", TEXT, "The reason or the input; `all` for any"),
)
CURVES = figure_table(
    "curves",
    "The ROC, precision-recall, calibration and net benefit curves",
    Column("threshold", NUMBER, "Patients at or above it are called; for a bin, its lower edge"),
)
CHARACTERISTICS = figure_table(
    "characteristics",
    "The quartiles of each input by diagnosis, and their shift from the published patients",
    Column("input", TEXT, "A column of the cohort"),
)
SENSITIVITY_ANALYSES = figure_table(
    "sensitivity_analyses",
    "Discrimination and calls when other patients are counted",
    Column("population", TEXT, "Who is counted, and so whom a PPV refers to"),
)
RECALIBRATION = figure_table(
    "recalibration",
    "Cutoffs fitted to local patients, and the calls that they make",
    Column(
        "judged",
        TEXT,
        "`apparent`: on the patients they were fitted to; `out_of_bag`: on others; `present`: the old cutoffs",
    ),
)
OPERATING_POINTS = figure_table(
    "operating_points",
    "The sensitivity at a given specificity or PPV, among target patients",
    Column("fixed", TEXT, "`specificity` or `ppv`"),
    Column("target", NUMBER, "The least that it may be"),
)
COMPARED_MODELS = figure_table(
    "compared_models", "Other models against the main one, on the patients whom both scored", _MODEL
)
LOCAL_MODELS = figure_table(
    "local_models", "Cross-validated models fitted to local patients alone, against the main one", _MODEL
)
