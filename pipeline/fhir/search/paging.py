"""The name by which `doctor` still imports a probe."""

from pipeline.fhir.search.server import Server

glance = Server.probe
