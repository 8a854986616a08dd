"""Models that are written as SQL expressions in the study file."""

import numpy as np
import pandas as pd

from pipeline.scoring.model import Matrix
from pipeline.study.expressions import parse
from pipeline.study.model import ModelSpec
from pipeline.tables.sql import query, tidied


def filled(spec: ModelSpec, frame: pd.DataFrame) -> pd.DataFrame:
    """The inputs that the formulas read, with `fill` in place of what is missing."""
    read = {name for text in (spec.score, spec.risk) if text for name in parse(text).names}
    inputs = frame[[name for name in frame.columns if name.lower() in read]]
    return inputs.fillna(
        {name: bool(each) if inputs[name].dtype == "boolean" else each for name, each in spec.fill.items()}
    )


def formula_outputs(spec: ModelSpec, frame: pd.DataFrame) -> tuple[Matrix, Matrix]:
    """The score and the risk of each row; NaN where there is none. With no `score`, the risk is the score."""
    score, risk = parse(spec.score or str(spec.risk)).sql, parse(spec.risk).sql if spec.risk else "NULL"
    scored = f"SELECT *, {tidied('_score')} AS score FROM (SELECT *, ({score})::DOUBLE AS _score FROM inputs)"
    found = query(
        f"""SELECT score, {tidied("risk")} AS risk FROM (SELECT _row, score, ({risk})::DOUBLE AS risk FROM ({scored}))
        ORDER BY _row""",
        inputs=filled(spec, frame).assign(_row=np.arange(len(frame))),
    )
    return np.asarray(found["score"], float), np.asarray(found["risk"], float)
