"""The model that a study validates, and the others that it is compared with."""

from collections.abc import Collection, Sequence
from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import Field, ValidationError, ValidatorFunctionWrapHandler, WrapValidator, model_validator

from pipeline.study.analytes import Range
from pipeline.study.expressions import parse
from pipeline.study.section import FilePath, Name, Section, Text, require_known

NO_CALL = -1
_Probability = Annotated[float, Field(ge=0, le=1)]


class Cutoffs(Section):
    """One class's cutoffs. A call whose cutoff is not set is never made."""

    confident: _Probability | None = Field(None, examples=[0.95])
    excluded: _Probability | None = Field(None, examples=[0.05])
    overall: _Probability | None = Field(None, examples=[0.5])


class Calls(NamedTuple):
    confident: NDArray[np.intp]
    """For each patient the position of a class, or `NO_CALL`."""
    excluded: NDArray[np.bool_]
    """For each patient and class."""
    overall: NDArray[np.intp]


def make_calls(
    probabilities: NDArray[np.float64],
    confident: ArrayLike,
    excluded: ArrayLike,
    overall: ArrayLike = np.nan,
    order: Sequence[int] = (),
) -> Calls:
    """Calls from probabilities of shape (..., patients, classes), against which the cutoffs broadcast.

    A class that meets both its confident and its excluded cutoff is neither. Of several confident classes the
    most probable stands. The overall call is that class, else the first in `order` that is at its cutoff and
    not excluded. A NaN, as a probability or as a cutoff, makes no call.
    """
    high, low = probabilities >= np.asarray(confident), probabilities <= np.asarray(excluded)
    is_confident, is_excluded = high & ~low, low & ~high
    best = np.where(is_confident, probabilities, -1).argmax(axis=-1)
    confident_call = overall_call = np.where(is_confident.any(axis=-1), best, NO_CALL)
    for position in order:
        cutoff = np.broadcast_to(overall, probabilities.shape)[..., position]
        is_called = (probabilities[..., position] >= cutoff) & ~is_excluded[..., position]
        overall_call = np.where((overall_call == NO_CALL) & is_called, position, overall_call)
    return Calls(confident_call, is_excluded, overall_call)


INTERCEPT = "intercept"
_OF_A_FORMULA = (
    *("name", "format", "score", "risk", "thresholds", "fill", "max_missing", "recalibration", "classes"),
    *("stand_in", "training_sites", "compare", "version", "maker", "intended_use", "citation"),
)


class Recalibration(Section):
    """The new risk has the logit `intercept` + `slope` × the logit of the model's own."""

    intercept: float = Field(0, examples=[-0.7])
    slope: float = Field(1, gt=0, examples=[0.8])

    def after(self, earlier: "Recalibration | None") -> "Recalibration":
        """The two in one, rounded for a study file."""
        first = earlier or Recalibration()
        intercept, slope = self.intercept + self.slope * first.intercept, self.slope * first.slope
        return Recalibration(intercept=round(intercept, 4), slope=float(f"{slope:.4g}"))


def _either(expected: str) -> WrapValidator:
    """One message for a value that can take two forms, in place of one for each form."""

    def validate(value: object, handler: ValidatorFunctionWrapHandler) -> object:
        try:
            return handler(value)
        except ValidationError:
            raise ValueError(f"it must be {expected}") from None

    return WrapValidator(validate)


Weight = Annotated[
    float | dict[Text, float], _either("a number, or one for each level, as in { female = 0, male = 0.4 }")
]
Filling = Annotated[float | str, _either("a finite number, or a level of a text")]


class ModelSpec(Section):
    name: Text = Field(examples=["Vendor model 2.1"])
    format: Literal["xgboost", "xgboost-rds", "onnx", "python", "logistic", "formula", "scores", "none"] = (
        Field(examples=["xgboost"])
    )
    """`python` is given by the operator, never by a study file. `none` holds the place of a site's own model."""
    file: FilePath | None = Field(None, examples=["model.json"])
    url: str | None = Field(None, pattern=r"^https?://\S+$", examples=["https://example.org/model.json"])
    sha256: str | None = Field(None, pattern=r"^[0-9a-fA-F]{64}$", examples=["0123456789abcdef" * 4])
    classes: tuple[Name, ...] = Field(min_length=1, examples=[["ALL", "AML", "APL"]])
    """In the order of the model's outputs. A single output is the probability of the last of two."""
    inputs: tuple[Name, ...] = Field((), examples=[["age", "WBC_G_L"]])
    """In the order that the model takes them."""
    coefficients: dict[Name, dict[Name, Weight]] = Field({}, examples=[{"AML": {INTERCEPT: -2, "age": 0.03}}])
    """Of a logistic model, by class and input. One class may be left out, as the reference."""
    levels: dict[Name, tuple[Text, ...]] = Field({}, examples=[{"sex": ["female", "male"]}])
    """Of the text inputs of a model in ONNX or Python. A patient with another level is refused."""
    score: Text | None = Field(None, examples=["2 * (age >= 65)::INT"])
    """Of a formula: an expression for the score on its own scale."""
    risk: Text | None = Field(None, examples=["1 / (1 + exp(3 - score / 2))"])
    thresholds: tuple[float, ...] = Field((), examples=[[10]])
    """Scores from which the model calls a sample positive."""
    join_on: tuple[Name, ...] = Field(("patient_id",), min_length=1, examples=[["encounter_id"]])
    """The columns that tie a row in a file of scores to a row of the study."""
    score_lasts_hours: float = Field(24, ge=0, le=87_600)
    """Where one of them is a time: how long a score stands unless a later one replaces it."""
    fill: dict[Name, Filling] = Field({}, examples=[{"LDH_UI_L": 440}])
    """What the model is given in place of a missing input."""
    min_age: float | None = Field(None, ge=0, examples=[18])
    max_missing: int | None = Field(None, ge=0, examples=[2])
    """A patient who lacks more inputs than this, age aside, is refused."""
    training_range: dict[Name, Range] = Field({}, examples=[{"LDH_UI_L": [123, 12165]}])
    """A value outside is scored, and flagged as out of distribution."""
    training_sites: tuple[Text, ...] = Field((), examples=[["North Hospital"]])
    """The sites, or values of `--by`, whose patients include some that the model was trained on."""
    cutoffs: dict[Name, Cutoffs] = Field(default_factory=dict)
    recalibration: dict[Name, Recalibration] = Field(
        {}, examples=[{"AML": {"intercept": -0.7, "slope": 0.8}}]
    )
    """By class or outcome."""
    call_order: tuple[Name, ...] = Field((), examples=[["APL", "AML", "ALL"]])
    """Classes to try first for the overall call. The others follow in their own order."""
    stand_in: bool = False
    """It was trained on synthetic data to show the product, and every output says so."""
    citation: Text | None = Field(None, examples=["van Walraven et al., CMAJ 2010;182:551-557"])
    """For the report's methods."""

    @property
    def makes_confident_calls(self) -> bool:
        return any((cutoff.confident, cutoff.excluded) != (None, None) for cutoff in self.cutoffs.values())

    @property
    def makes_overall_calls(self) -> bool:
        return any(cutoff.overall is not None for cutoff in self.cutoffs.values())

    @property
    def needs(self) -> tuple[str, ...]:
        """The columns without which it gives nothing."""
        return (*self.inputs, *(self.join_on if self.format == "scores" else ()))

    @property
    def known_levels(self) -> dict[str, tuple[str, ...]]:
        """By text input. Those of a logistic model are the ones that have a coefficient."""
        weights = next(iter(self.coefficients.values()), {})
        return self.levels | {
            name: tuple(weight) for name, weight in weights.items() if isinstance(weight, dict)
        }

    def require_types(self, key: str, texts: Collection[str]) -> None:
        """Each input is treated as what it is in the study: a text, or a number."""
        text_inputs = [name for name in self.inputs if name in texts]
        if text_inputs and self.format in ("xgboost", "xgboost-rds"):
            raise ValueError(
                f"{key}.inputs: {text_inputs[0]} is text, which this format does not take. Make a number of it, "
                'or give the model with its encoder, as format = "python" or "onnx"'
            )
        if odd := [name for name in self.known_levels if name not in text_inputs]:
            raise ValueError(f"{key}: {odd[0]} is no text input, so it has no levels. Remove them")
        if self.coefficients and (odd := [name for name in text_inputs if name not in self.known_levels]):
            raise ValueError(
                f"{key}.coefficients: {odd[0]} is text, so it needs one for each level, with 0 for the "
                "reference, as in sex = { female = 0, male = 0.4 }"
            )
        if odd := [name for name in self.training_range if name in text_inputs]:
            raise ValueError(f"{key}.training_range: {odd[0]} is text, which has no range. Remove it")
        for name, value in self.fill.items():
            if isinstance(value, str) != (name in texts):
                raise ValueError(f"{key}.fill.{name} must be {'text' if name in texts else 'a number'}")
            if name in self.known_levels:
                require_known(f"{key}.fill.{name}", [str(value)], self.known_levels[name])

    def was_trained_at(self, site: str | None) -> bool:
        return site is not None and site.casefold() in map(str.casefold, self.training_sites)

    def reads(self, name: str) -> bool:
        """As one of its inputs, or in a formula."""
        return name in self.inputs or any(
            name.lower() in parse(text).names for text in (self.score, self.risk) if text
        )

    def recalibrated(self, probabilities: NDArray[np.float64]) -> NDArray[np.float64]:
        """A column a class. Each is recalibrated by itself, so they may no longer add up to 1."""
        adjusted = probabilities.copy() if self.recalibration else probabilities
        for name, recalibration in self.recalibration.items():
            column = adjusted[:, self.classes.index(name)]
            with np.errstate(divide="ignore", over="ignore"):
                logit = recalibration.intercept + recalibration.slope * (np.log(column) - np.log1p(-column))
                column[:] = 1 / (1 + np.exp(-logit))
        return adjusted

    def calls(self, probabilities: NDArray[np.float64]) -> Calls:
        cutoffs = (self.cutoffs.get(name, Cutoffs()) for name in self.classes)
        by_class = np.array([(one.confident, one.excluded, one.overall) for one in cutoffs], dtype=float)
        confident, excluded, overall = by_class.T
        order = [self.classes.index(name) for name in dict.fromkeys((*self.call_order, *self.classes))]
        return make_calls(probabilities, confident, excluded, overall, order)

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        for key in ("classes", "inputs"):
            if len(set(getattr(self, key))) < len(getattr(self, key)):
                raise ValueError(f"`{key}` holds a name twice")
        if (self.format == "formula") != bool(self.score or self.risk):
            raise ValueError(
                '`score` and `risk` go with format = "formula", which needs at least one of them'
            )
        if self.format == "formula" and (odd := self.model_fields_set - {*_OF_A_FORMULA}):
            raise ValueError(
                f"`{min(odd)}` does not apply to a formula, which takes {', '.join(_OF_A_FORMULA)}"
            )
        if self.format == "none" and self.thresholds:
            raise ValueError("`thresholds` need a model")
        if self.format not in ("formula", "scores", "none") and not self.inputs:
            raise ValueError('`inputs` is missing, as in inputs = ["age", "WBC_G_L"]')
        if self.format == "python" and (self.file or self.url):
            raise ValueError(
                "a study file cannot name code. Remove `file` and `url`, and give the model as --model module:name"
            )
        if self.levels and self.format not in ("onnx", "python"):
            raise ValueError('`levels` go with format = "onnx" or "python". Remove them')
        if self.url and not self.sha256:
            raise ValueError("a `url` needs the file's `sha256`, against which the download is checked")
        require_known("recalibration", self.recalibration, self.classes)
        if self.recalibration and self.format == "formula" and not self.risk:
            raise ValueError("`recalibration` needs a model that gives a risk")
        require_known("cutoffs", self.cutoffs, self.classes)
        require_known("call_order", self.call_order, self.classes)
        require_known("fill", self.fill, self.fill if self.format == "formula" else self.inputs)
        require_known("training_range", self.training_range, self.inputs)
        self._require_coefficients()
        if empty := [name for name, levels in self.known_levels.items() if not levels]:
            raise ValueError(f"{empty[0]} has no levels. List those that the model knows")
        return self

    def _require_coefficients(self) -> None:
        if (self.format == "logistic") != bool(self.coefficients):
            raise ValueError('`coefficients` go with format = "logistic", and only with it')
        require_known("coefficients", self.coefficients, self.classes)
        if self.coefficients and len(self.coefficients) < len(self.classes) - 1:
            raise ValueError("`coefficients` may leave out only one class, the reference")
        terms = (INTERCEPT, *self.inputs)
        for name, weights in self.coefficients.items():
            require_known(f"coefficients.{name}", weights, terms)
            if lacking := [term for term in terms if term not in weights]:
                raise ValueError(f"coefficients.{name} lacks {', '.join(lacking)}; write 0 for no effect")
            for term, weight in weights.items():
                if set(weight if isinstance(weight, dict) else ()) != set(self.known_levels.get(term, ())):
                    raise ValueError(f"`coefficients` must give {term} the same levels in every class")


class ModelSettings(ModelSpec):
    version: Text | None = Field(None, examples=["2.1"])
    """For the top of the report, like the next two."""
    maker: Text | None = Field(None, examples=["Example Vendor"])
    intended_use: Text | None = Field(None, examples=["Prompts a review of adults on general wards."])
    compare: dict[Name, ModelSpec] = Field(default_factory=dict)
    """Further models, which score the same patients."""

    @property
    def by_key(self) -> dict[str, ModelSpec]:
        """Every model, by its place in the study file."""
        return {"model": self, **{f"model.compare.{key}": model for key, model in self.compare.items()}}

    def require_fit(
        self, inputs: Collection[str], classes: Collection[str], keys: Collection[str], texts: Collection[str]
    ) -> None:
        """For a study's validator: every model uses only what the study has."""
        for key, model in self.by_key.items():
            require_known(f"{key}.inputs", model.inputs, [*inputs, *texts])
            model.require_types(key, texts)
            if model.format == "python" and model is not self:
                raise ValueError(
                    f"{key}: only the main model can be one in Python. Write this one's probabilities with "
                    '`fhir-cohort score`, and compare them as format = "scores"'
                )
            require_known(f"{key}.classes", model.classes, classes)
            require_known(f"{key}.join_on", model.join_on, keys)
