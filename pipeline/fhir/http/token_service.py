"""The session through which login libraries reach a token service, under the limits of any other request."""

from io import BytesIO
from typing import Any

import requests

from pipeline.errors import CohortError
from pipeline.fhir.http.address import origin_of
from pipeline.fhir.http.failures import NETWORK_ERRORS, HttpError, network_failure, refusal
from pipeline.fhir.http.reply import pieces, retry_after
from pipeline.fhir.http.transport import Transport
from pipeline.study.connection import Connection

_MAX_MB = 1
_CREDENTIALS = "Check connection.token_url and the FHIR_COHORT_* variables."
_OAUTH_ERRORS = {
    b"invalid_scope": "It says invalid_scope. Set connection.scope to what the client may ask.",
    b"invalid_client": "It says invalid_client. Check the client's id, its secret or key, "
    "connection.key_id, and this machine's clock.",
}


class Refused(CohortError):
    """The service answered, and said no."""


class TokenService(requests.Session):
    def __init__(self, connection: Connection) -> None:
        super().__init__()
        self.trust_env = False
        self.headers["Accept"] = "application/json, */*"
        self._connection = connection

    def send(self, request: requests.PreparedRequest, **kwargs: Any) -> requests.Response:
        """A failure that will not pass has no status, lest it be taken for the FHIR server's answer."""
        transport = Transport(origin_of(str(request.url)), self._connection)
        try:
            transport.require_private()
            return _answer(transport, request)
        except HttpError as error:
            message = f"The login {'was refused' if error.status in (400, 401, 403) else 'failed'}: {error}"
            if not error.may_pass:
                raise (Refused if error.status else CohortError)(message) from None
            raise type(error)(
                message, status=error.status, may_pass=True, was_sent=False, wait=error.wait
            ) from None
        finally:
            transport.close()


def _answer(transport: Transport, request: requests.PreparedRequest) -> requests.Response:
    """The service's own words are not passed on, since they may repeat a secret."""
    origin = transport.origin
    try:
        with transport.send(request) as response:
            if response.status_code == 200:
                whole = requests.Response()
                whole.status_code, whole.url, whole.encoding = 200, response.url, response.encoding
                whole.raw = BytesIO(b"".join(pieces(response, origin, _MAX_MB)))
                return whole
            said = response.raw.read(4000, decode_content=True)
    except NETWORK_ERRORS as error:
        raise network_failure(origin, error) from None
    remedy = next((text for code, text in _OAUTH_ERRORS.items() if code in said), _CREDENTIALS)
    status = response.status_code
    raise refusal(origin, status, "", retry_after(response.headers), remedy if status < 429 else "")
