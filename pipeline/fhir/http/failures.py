"""The name by which `doctor` still imports this error."""

from pipeline.fhir.http.reply import HttpError

__all__ = ["HttpError"]
