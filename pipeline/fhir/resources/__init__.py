"""The types of resource that can be read, one module a type."""

from pipeline.fhir.resources import (
    condition,
    diagnostics,
    encounter,
    group,
    immunization,
    medication,
    observation,
    patient,
    procedure,
    risk_assessment,
)

_ALL = (
    condition.KIND,
    *diagnostics.KINDS,
    encounter.KIND,
    group.KIND,
    immunization.KIND,
    *medication.KINDS,
    observation.KIND,
    patient.KIND,
    procedure.KIND,
    risk_assessment.KIND,
)
KINDS = {kind.name: kind for kind in _ALL}
