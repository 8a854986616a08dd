"""A model that is ready to give probabilities."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pipeline.cores import in_parallel, one_thread, pieces
from pipeline.errors import CohortError
from pipeline.study.model import ModelSpec
from pipeline.study.task import probability_name

Matrix = NDArray[np.float64]
Outputs = Callable[[pd.DataFrame], Matrix]
YES, NO = ("1", "true", "yes", "positive"), ("0", "false", "no", "negative")
_ROUNDING = 1e-6
_MOST_LEVELS = 20


@dataclass(frozen=True)
class Model:
    spec: ModelSpec
    sha256: str
    """Of its file, its coefficients, or its code and state."""
    outputs: Outputs
    unmatched: Callable[[pd.DataFrame], int] | None = None
    """For a file of scores: how many of its rows belong to no row of a frame."""

    def probabilities(self, frame: pd.DataFrame) -> Matrix:
        """A row for each of the frame's and a column a class, with no guards. NaN where it has no answer."""
        name, classes = self.spec.name, len(self.spec.classes)
        if len(frame) == 0:
            return np.empty((0, classes))
        with one_thread:
            outputs = np.asarray(self.outputs(frame), dtype=float).reshape(len(frame), -1)
        if (outputs.shape[1], classes) == (1, 2):
            outputs = np.hstack([1 - outputs, outputs])
        elif (outputs.shape[1], classes) == (2, 1):
            outputs = outputs[:, 1:]
        if outputs.shape[1] != classes:
            raise CohortError(
                f"{name} gives {outputs.shape[1]} numbers a patient, and the study lists {classes} classes "
                "for it. Correct `classes` in the study file."
            )
        if ((outputs < -_ROUNDING) | (outputs > 1 + _ROUNDING)).any():
            raise CohortError(
                f"{name} gives numbers outside 0 to 1. Supply it so that it gives probabilities."
            )
        return self.spec.recalibrated(outputs.clip(0, 1))


def require_inputs(spec: ModelSpec, names: Sequence[str], count: int | None) -> None:
    """The study gives what a model says that it takes. Some models know no names, and some no count."""
    if names and sorted(names) != sorted(spec.inputs):
        raise CohortError(
            f"{spec.name} takes {', '.join(names)}. Give the study's columns and `inputs` those names."
        )
    if count not in (None, len(spec.inputs)):
        raise CohortError(
            f"{spec.name} takes {count} inputs, and `inputs` lists {len(spec.inputs)}. Correct that."
        )


def on_all_cores(outputs: Outputs, frame: pd.DataFrame) -> Matrix:
    return np.concatenate(in_parallel(outputs, (frame.iloc[rows] for rows in pieces(len(frame)))))


def numbers(frame: pd.DataFrame, name: str) -> Matrix:
    """A column as floats: a flag is 0 or 1, and a null is NaN."""
    return frame[name].to_numpy(dtype=float, na_value=np.nan)


def input_frame(spec: ModelSpec, frame: pd.DataFrame, texts: Collection[str] = ()) -> pd.DataFrame:
    """The inputs alone, filled, with rows numbered from 0. All but the `texts` are floats; a null is NaN."""
    columns = {
        name: frame[name].astype("str").array if name in texts else numbers(frame, name)
        for name in spec.inputs
    }
    return pd.DataFrame(columns).fillna(spec.fill)


def as_numbers(frame: pd.DataFrame, names: Sequence[str], texts: Collection[str]) -> Matrix:
    """For fitting a local model: a text becomes a column of 0 and 1 for each of its commonest levels."""
    columns: list[Matrix] = [np.empty((len(frame), 0))]
    for name in names:
        if name in texts:
            levels = frame[name].value_counts().sort_index().nlargest(_MOST_LEVELS).index
            columns += [frame[name].isin([level]).to_numpy().astype(float) for level in levels]
        else:
            columns.append(numbers(frame, name))
    return np.column_stack(columns)


def in_order(spec: ModelSpec, table: pd.DataFrame, may_quote: bool = True) -> pd.DataFrame:
    """Its columns are the model's classes, by name or by number. Numbers rise in the order of `classes`."""
    if table.columns.inferred_type in ("integer", "floating", "boolean"):
        return table.sort_index(axis=1)
    labels = {str(label).casefold(): label for label in table.columns}
    if len(spec.classes) == 1 and len(labels) == 2 and not labels.keys().isdisjoint(NO):
        labels |= {spec.classes[0].casefold(): label for name, label in labels.items() if name in YES}
    keys = {key.casefold(): name for name in spec.classes for key in (probability_name(name), name)}
    named = {name: labels[key] for key, name in keys.items() if key in labels}
    if len(named) == len(spec.classes):
        return table[list(named.values())]
    if len(table.columns) == 1:  # unless its name says otherwise, it is the probability of the second class
        return 1 - table if spec.classes[0] in named else table
    raise CohortError(
        f"{spec.name} calls its classes {', '.join(map(str, table.columns))}. List those in `classes`."
        if may_quote
        else f"{spec.name} returned a table that lacks a column for a class. Call them {', '.join(spec.classes)}."
    )
