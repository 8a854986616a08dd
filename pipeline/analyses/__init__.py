"""The analyses of scored samples. Each module or folder has one: its tables, its computation and its report."""

from pipeline.analyses import (
    alternatives,
    by_score,
    calibration,
    characteristics,
    cohort,
    comparators,
    curves,
    cutoffs,
    episodes,
    monitoring,
    participants,
    performance,
    risk_update,
    sample_size,
    sensitivity,
    since_live,
    subgroups,
    summary,
    thresholds,
)
from pipeline.analyses.base import Analysis
from pipeline.study.base import Study

_MODULES = (
    participants,
    cohort,
    performance,
    thresholds,
    episodes,
    alternatives,
    calibration,
    by_score,
    curves,
    sensitivity,
    cutoffs,
    comparators,
    risk_update,
    subgroups,
    characteristics,
    sample_size,
    since_live,
    monitoring,
    summary,
)
"""In the order of the report. One that needs another's table stands after it."""


def analyses_of(study: Study) -> list[Analysis]:
    """Each module yields nothing for a study in which it makes no sense."""
    own = (analysis for module in _MODULES for analysis in module.analyses(study))
    return [*comparators.stored_scores(study), *own]
