"""How a server is reached and searched. Secrets are never in a study file: they come from the environment."""

import os
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from pipeline.errors import CohortError
from pipeline.study.section import FilePath, Name, Section, Text


class Search(Section):
    page_size: int = Field(1000, ge=1)
    max_url_length: int = Field(4000, ge=500)
    patients_per_search: int = Field(250, ge=1)
    group_days: float = Field(25, ge=0)
    """Patients whose windows begin within this many days may share a search for results."""
    observation_category: Text | tuple[Text, ...] | None = Field(
        None, examples=[["laboratory", "vital-signs"]]
    )
    incremental: bool = True
    overlap_minutes: float = Field(10, ge=0, le=100_000)
    """The longest that a transaction on the server stays open."""
    max_wide_read: int = Field(2_000_000, ge=0)
    """The most resources that are read, and filtered here, in place of a search that does not work."""
    find_merged_patients: bool = True
    trust_paging: bool = False
    """Accept a search's last page as its end, with no second reading, from a server that gives no count."""

    @property
    def categories(self) -> tuple[str, ...]:
        given = self.observation_category
        return (given,) if isinstance(given, str) else given or ()


LoginMethod = Literal["none", "basic", "bearer", "command", "ahoy", "client-credentials", "smart"]


def _without_login(url: str) -> str:
    if not url.lower().startswith(("http://", "https://")) or "@" in url:
        raise ValueError("an address starts with https:// or http://, and holds no user name or password")
    return url


Address = Annotated[Text, AfterValidator(_without_login)]


class Connection(Section):
    concurrency: int = Field(4, ge=1, le=64)
    requests_per_second: float = Field(200, gt=0)
    timeout_seconds: float = Field(120, gt=0, le=86_400)
    retries: int = Field(8, ge=0, le=100)
    max_reply_mb: float = Field(256, gt=0)
    search: Search = Search()
    accept_withheld: bool | tuple[Text, ...] = False
    """Go on when the source withholds resources, or only these of Epic's sub-resources. The report then says so."""

    login: LoginMethod | None = Field(None, examples=["smart"])
    """Left out, it follows from the variables that are set."""
    credentials: Name | None = Field(None, examples=["RESEARCH"])
    """Read FHIR_COHORT_RESEARCH_TOKEN and so on, instead of FHIR_COHORT_TOKEN."""
    token_url: Address | None = Field(None, examples=["https://login.example.org/token"])
    scope: Text | None = Field(None, examples=["system/*.read"])
    key_id: Text | None = Field(None, examples=["fhir-cohort-1"])
    client_secret_in: Literal["header", "body"] = "header"
    allow_plain_http: bool = False

    ca_bundle: FilePath | None = Field(None, examples=["hospital-ca.pem"])
    client_certificate: FilePath | None = Field(None, examples=["client.pem"])
    client_key: FilePath | None = Field(None, examples=["client.key"])
    proxy: Address | None = Field(None, examples=["http://proxy.example.org:3128"])

    token_hosts: tuple[Address, ...] = Field((), examples=[["https://files.example.org"]])
    """Other origins that hold an export's files and may be sent the credentials."""
    export_hours: float = Field(24, gt=0)
    """How long one run waits for an export. The next run goes on waiting for the same one."""
    export_changes: bool = False
    """Keep the export, and from then on ask only for changes. Only for a server that reports deletions."""

    def variable(self, name: str) -> str:
        """The environment variable that holds this secret."""
        return f"FHIR_COHORT_{self.credentials.upper()}_{name}" if self.credentials else f"FHIR_COHORT_{name}"

    def secret(self, name: str) -> str:
        """Empty when unset. The line break that a pasted secret ends in is no part of it."""
        return os.environ.get(self.variable(name), "").rstrip("\r\n")

    def required_secret(self, name: str) -> str:
        if not (value := self.secret(name)):
            raise CohortError(
                f"The login needs {self.variable(name)}, which is not set. Set it, and run again."
            )
        return value
