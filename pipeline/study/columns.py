"""Extra columns that a study takes from resources by FHIRPath."""

from typing import Literal, Self

from pydantic import Field, model_validator

from pipeline.study.section import Name, Section, Text


class ExtraColumn(Section):
    resource: Literal["Patient", "Encounter", "Observation"] = Field(examples=["Patient"])
    """The Patient, the index stay, or the chosen result of `analyte`."""
    title: Text | None = Field(None, examples=["Ward"])
    path: Text = Field(examples=["gender"])
    analyte: Name | None = Field(None, examples=["WBC_G_L"])
    type: Literal["text", "number"] = "text"
    names_people: bool | None = Field(None, examples=[False])
    """False clears the column, so that shared outputs show its values. Else they are numbered."""

    @model_validator(mode="after")
    def _names_its_analyte(self) -> Self:
        if (self.resource == "Observation") != (self.analyte is not None):
            raise ValueError('`analyte` goes with resource = "Observation", and only with it')
        return self
