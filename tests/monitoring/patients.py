"""Small tables of patients over time."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from pipeline.analyses import monitoring
from pipeline.analyses.base import Results
from pipeline.analyses.samples import Origin, Samples
from pipeline.report.blocks import Page
from pipeline.report.page import write_report
from pipeline.tables.collection import Tables
from tests.compute import with_settings
from tests.fhir import study_with


def weekly(size=300, **columns):
    """One admission a week from 2015 on."""
    return pd.DataFrame({"at": pd.date_range("2015-01-05", periods=size, freq="7D", tz="UTC"), **columns})


def diagnosed(size=300, seed=0):
    """With probabilities that mean what they say."""
    random = np.random.default_rng(seed)
    chances = random.dirichlet([1, 2, 0.5], size)
    drawn = (chances.cumsum(axis=1) > random.random((size, 1))).argmax(axis=1)
    probabilities = dict(zip(["p_ALL", "p_AML", "p_APL"], chances.T, strict=True))
    return weekly(size, diagnosis=np.array(["ALL", "AML", "APL"])[drawn], **probabilities)


CLASSES = ["ALL", "AML", "APL"]
IS_LATE = np.arange(300) >= 159  # from 22 January 2018


def patients(late_gap=2.0, late_shares=(0.25, 0.65, 0.1), late_bias=0.0):
    random = np.random.default_rng(1)
    drawn = np.where(IS_LATE, *(random.choice(3, 300, p=each) for each in (late_shares, (0.25, 0.65, 0.1))))
    logits = random.normal(np.eye(3)[drawn] * np.where(IS_LATE, late_gap, 2)[:, None])
    logits[:, 0] += late_bias * IS_LATE
    chances = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    return weekly(
        diagnosis=np.array(CLASSES)[drawn], **{f"p_{name}": chances[:, at] for at, name in enumerate(CLASSES)}
    )


def results_of(study, tables):
    return Results.exact(study, Tables(tables), list(monitoring.analyses(study)))


def page_of(study, tables, name="report"):
    sections, exact = next(monitoring.analyses(study)).sections, results_of(study, tables)
    with TemporaryDirectory() as folder:
        write_report(
            Path(folder),
            lambda copy: Page("", "", sections(exact if copy.internal else exact.shared()), dates=""),
            5,
        )
        return Path(folder, f"{name}.html").read_text()


class Monitored:
    """The outcome of monitoring a table, with its tables as they would be stored."""

    def __init__(self, frame, site="", study=None, **options):
        study = study or study_with(site)
        options = {key: value for key, value in options.items() if value}
        options.setdefault("factors", [name for name in study.monitoring.factors if name in frame])
        self.study = with_settings(study, "monitoring", **options)
        analyses, samples = (
            list(monitoring.analyses(self.study)),
            Samples(self.study, frame, Origin(table=frame)),
        )
        assets = [analysis.compute(samples) for analysis in analyses]
        self.product, self.tables = assets[0], {}
        for analysis, asset in zip(analyses, assets, strict=True):
            self.tables |= {table.name: table.typed(asset.tables[table.name]) for table in analysis.tables}
        self.alarms = self.product.facts["drift"]

    def page(self, name="report"):
        return page_of(self.study, self.tables, name)
