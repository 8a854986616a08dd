"""Synthetic scored patients, and the files that the study makes of them."""

import html
import re
import tomllib

import numpy as np
import pandas as pd

from pipeline.analyses import analyses_of
from pipeline.study.load import parse_study
from tests.compute import analysed, with_settings
from tests.report.reading import table_rows

CLASSES = ("ALL", "AML", "APL")
ESSEN = {"ALL": 104, "AML": 428, "APL": 13, "AA": 211, "MDS": 39, "CML": 36, "MCL": 18}
QUICK = {"resamples": 200, "recalibration_resamples": 100, "local_models": False}


def study(text="", **analysis):
    settings = tomllib.loads(f'extends = "acute-leukaemia"\n{text}')
    return parse_study(settings | {"analysis": QUICK | analysis})


def patients(counts=ESSEN, seed=0, skill=2.0):
    generator, diagnosis = np.random.default_rng(seed), np.repeat(list(counts), list(counts.values()))
    size = len(diagnosis)
    odds = np.exp(
        1.5 * generator.normal(size=(size, 3)) + skill * (diagnosis[:, None] == CLASSES) + [0, 1, -1]
    )
    frame = pd.DataFrame(odds / odds.sum(axis=1, keepdims=True), columns=[f"p_{name}" for name in CLASSES])
    return frame.assign(
        diagnosis=diagnosis,
        age=generator.uniform(18, 90, size),
        sex=generator.choice(["female", "male"], size),
        blasts_detected=generator.random(size) < 0.3,
    )


def figures(table, **keys):
    """Rows by class and metric."""
    for name, value in ({"group": "all"} | keys).items():
        table = table[table[name] == value]
    return table.set_index(["class", "metric"]).sort_index()


def validate(own, frame, by=None, more_tables=None, to=None):
    own = with_settings(own, "analysis", subgroups=(*filter(None, [by]), *own.analysis.subgroups))
    analyses = (each for each in analyses_of(with_settings(own, "monitoring", enabled=False)) if each.tables)
    return analysed(own, frame, analyses, more_tables or {}, to, by=by)


class Written:
    def __init__(self, folder, frame, own=None, **options):
        self.study = own or study()
        folder.mkdir(exist_ok=True)
        self.folder, self.tables = folder, validate(self.study, frame, to=folder, **options)

    def text(self, copy="report"):
        page = (self.folder / f"{copy}.html").read_text().split("<body>")[1]
        return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", page)).split())

    def rows(self, name, copy="report"):
        return table_rows(self.folder / f"{copy}.html", name)

    def shared(self):
        return "".join(
            path.read_text() for path in [self.folder / "report.html", *(self.folder / "report").iterdir()]
        )
