"""The shape that every figure takes, and the table of the main analysis."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from math import sqrt
from statistics import NormalDist
from typing import Any

from pipeline.tables.schema import COUNT, FLAG, NUMBER, TEXT, Column, Table

ALL = "all"
"""The group of everyone, and the class of a figure that spans the classes."""
WITHHELD = "too few patients to share"
Z = NormalDist().inv_cdf(0.975)
RISKS_OFF_BY = 1.5
"""Risks count against a model when they are surely too low or too high on average, and by more than this factor."""
SOUND_SLOPES = (0.8, 1.25)
"""No model holds whose calibration slope lies surely outside these."""


@dataclass(frozen=True)
class Figure:
    """An estimate with its 95% interval. What cannot be estimated is None, and `reason` says why."""

    estimate: float | None = None
    lower: float | None = None
    upper: float | None = None
    n: int = 0
    count: int | None = None
    """The numerator of a share of `n`; for any other figure, the cases among `n`."""
    reason: str | None = None
    is_share: bool = field(default=False, compare=False)
    fewest_patients: int | None = None
    """Given where `count` and `n` do not tell `fewest`, as when a patient has several samples."""
    patients: int | None = None
    """Those behind `n`. It is given only where a patient can count several times."""
    gives_away: bool = False
    """Set against the figures beside it, it would give those of a few patients, so shared outputs withhold it."""

    # Only a figure that has passed the boundary to shared outputs has these.
    others: int | None = None
    at_most: float | None = None
    at_least: float | None = None
    unrounded: "Figure | None" = field(default=None, compare=False, repr=False)

    @property
    def exact(self) -> "Figure":
        """What a conclusion is reached on, so that both copies of a report state the same one. Never write it."""
        return self.unrounded or self

    @property
    def rest(self) -> int:
        """Those of `n` who are not in `count`."""
        return self.n - (self.count or 0) if self.others is None else self.others

    @property
    def fewest(self) -> int:
        """The patients in the smaller of the two groups that the figure compares."""
        if self.fewest_patients is not None:
            return self.fewest_patients
        return self.n if self.count is None else min(self.count, self.rest)

    @property
    def is_plain(self) -> bool:
        """It has an estimate, and not only a bound."""
        return self.estimate is not None and self.at_most is None and self.at_least is None

    def row(self, class_: str, metric: str, **keys: object) -> dict[str, Any]:
        fields = vars(self) | {"fewest_patients": self.fewest}
        return {"group": ALL, "class": class_, "metric": metric, **fields, **keys}

    @classmethod
    def of(cls, row: Mapping[str, Any]) -> "Figure":
        """From one of a figure table's `records`."""
        # A count is a float where its column has a null.
        count, patients = (None if row.get(key) is None else int(row[key]) for key in ("count", "patients"))
        flags: dict[str, Any] = {key: bool(row.get(key)) for key in ("is_share", "gives_away")}
        stated = {key: row[key] for key in ("estimate", "lower", "upper", "n", "reason")}
        figure = cls(**stated, **flags, count=count, patients=patients)
        fewest = row.get("fewest_patients")
        return figure if fewest in (None, figure.fewest) else replace(figure, fewest_patients=fewest)


def bias_of(ratio: Figure) -> str | None:
    """Whether observed over expected shows that risks are far too `low` or too `high`, at one site or at many."""
    if not ratio.estimate or ratio.lower is None or ratio.upper is None:
        return None
    if ratio.lower > 1 and ratio.estimate > RISKS_OFF_BY:
        return "low"
    return "high" if ratio.upper < 1 and ratio.estimate < 1 / RISKS_OFF_BY else None


def has_wrong_slope(slope: Figure) -> bool:
    if slope.lower is None or slope.upper is None:
        return False
    return slope.upper < SOUND_SLOPES[0] or slope.lower > SOUND_SLOPES[1]


def wilson(share: float, n: float) -> tuple[float, float]:
    """The 95% interval of a share of `n` independent patients. It stays honest at 0 of 18 as at 2 of 18."""
    centre, half = share * n + Z**2 / 2, Z * sqrt(n * share * (1 - share) + Z**2 / 4)
    return (centre - half) / (n + Z**2) if share else 0.0, (centre + half) / (n + Z**2) if share < 1 else 1.0


def f1_of(overlap: Figure) -> Figure:
    """F1 is 2J / (1 + J), where J is the share of true calls among all who are cases or called."""
    values = {name: getattr(overlap, name) for name in ("estimate", "lower", "upper", "at_most", "at_least")}
    return replace(overlap, **{name: value and 2 * value / (1 + value) for name, value in values.items()})


def figure_table(name: str, description: str, *keys: Column) -> Table:
    """A table with a row a figure, told apart by group, class, metric and these further keys."""
    naming = (
        Column("group", TEXT, "`all`, or a value of `--by`"),
        Column("class", TEXT, "The class, judged against the rest; `all` for a figure that spans them"),
        Column("metric", TEXT, "What is estimated"),
        *keys,
    )
    figure = (
        Column("estimate", NUMBER, "Null when it cannot be estimated"),
        Column("lower", NUMBER, "Of the 95% interval"),
        Column("upper", NUMBER, "Of the 95% interval"),
        Column("n", COUNT, "What the figure rests on; the denominator of a share"),
        Column("count", COUNT, "The numerator of a share; for other figures, the cases among n"),
        Column("reason", TEXT, "Why the estimate or its interval is null"),
        Column("is_share", FLAG, "The estimate follows from count and n"),
        Column("fewest_patients", COUNT, "In the smaller of the two groups that the figure compares"),
        Column("patients", COUNT, "Those behind n, where a patient can count several times; else null"),
    )
    return Table(name, description, (*naming, *figure), key=tuple(column.name for column in naming))


METRICS = figure_table("metrics", "The main model's main analysis")
