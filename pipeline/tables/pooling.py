"""The tables of `pool`."""

from pipeline.tables.schema import COUNT, DAY, FLAG, NUMBER, TEXT, Column, Table
from pipeline.tables.summary import CALIBRATION

POOLED = "pooled"
"""The group of the figures that combine the sites."""
UNNAMED = "Unnamed site"
MARGIN = 0.05
"""A change in AUROC that is larger than this matters."""

SITES = Table(
    "sites",
    "What each site gave, for each class",
    (
        Column("site", TEXT, "Its name in the report, and its `group` in the metrics"),
        Column("class", TEXT, "The class, judged against the rest"),
        Column("file", TEXT, "Where it was read"),
        Column("source", TEXT, "`summary`, or `published` for a row of a table"),
        Column("includes_training", FLAG, "The model was trained on some of its patients"),
        Column(
            "data_end", DAY, "The first day of the month in which its data end; null where that is not known"
        ),
        Column("unit", TEXT, "What cases and controls count: `patients`, `samples`, `steps` or `episodes`"),
        Column("cases", COUNT, "Null when withheld"),
        Column("controls", COUNT, "Null when withheld"),
        Column("min_count", COUNT, "The site's: beside an AUROC, a withheld count is this or up to two more"),
        *(
            column
            for name in ("auroc", *CALIBRATION)
            for column in (Column(name, NUMBER, "As given"), Column(f"{name}_variance", NUMBER, "As given"))
        ),
        Column("no_auroc_because", TEXT, "Why the site gave none"),
        Column("internal_auroc", NUMBER, "The model's, on its authors' own test set"),
        Column("internal_cases", COUNT, "Of that test set"),
        Column("internal_controls", COUNT, "Of that test set"),
    ),
    key=("site", "class"),
)
