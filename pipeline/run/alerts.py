"""Failures and drift, sent to the webhook and the e-mail addresses that the operator has set.

A webhook's URL is itself a secret, so all of it is set by environment variables, and no error repeats one.
"""

import os
import smtplib
import ssl
from collections.abc import Mapping
from email.message import EmailMessage
from urllib.parse import urlsplit

from pipeline.analyses.monitoring.alarms import already_seen
from pipeline.analyses.monitoring.alarms import message as as_list
from pipeline.disk import read_json, write_json
from pipeline.store.output import Output
from pipeline.tables.computed import Check

ENDED_EARLY = "The run ended before its work was done, and the last one stands. Run again."
_TIMEOUT_SECONDS = 20
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class _Refused(Exception):
    """Says why in words that hold no secret."""


def _setting(name: str) -> str:
    return os.environ.get(f"FHIR_COHORT_{name}", "").strip()


def send(study: str, kind: str, message: str) -> list[str]:
    """Sends a message that is fit to share. Returns what could not be delivered; it never fails a run."""
    problems, channels = [], {"WEBHOOK_URL": _post, "EMAIL_TO": _mail}
    for variable, deliver in channels.items():
        try:
            if _setting(variable):
                deliver(study, kind, message)
        except (OSError, ValueError, _Refused) as error:
            cause = error if isinstance(error, _Refused) else type(error).__name__
            problems.append(f"The alert did not reach FHIR_COHORT_{variable} ({cause}). Check that setting.")
    return problems


def announce_drift(output: Output, alarms: Mapping[str, str]) -> Check:
    """Sends each alarm once. One that could not be delivered is tried again with the next run."""
    if not (_setting("WEBHOOK_URL") or _setting("EMAIL_TO")):
        return Check(True, "No webhook or e-mail address is set.")
    path = output.folder("work") / "alarms-sent.json"
    sent = already_seen(read_json(path) if path.exists() else [], dict.fromkeys(alarms))
    new = {key: sentence for key, sentence in alarms.items() if key not in sent}
    problems = send(output.study, "drift", as_list(new)) if new else []
    if not problems:
        write_json(path, sorted(alarms))
    return Check(not problems, " ".join(problems))


def _post(study: str, kind: str, message: str) -> None:
    import requests

    # Chat services show `text`, and read markup and mentions between angle brackets.
    gap = "\n" if message.startswith("- ") else " "
    text = f"fhir-cohort {study}, {kind}:{gap}{message}".replace("<", "‹").replace(">", "›")
    body = {"text": text, "study": study, "kind": kind, "message": message}
    reply = requests.post(_setting("WEBHOOK_URL"), json=body, timeout=_TIMEOUT_SECONDS, allow_redirects=False)
    if reply.status_code >= 300:
        raise _Refused(f"status {reply.status_code}")


def _mail(study: str, kind: str, message: str) -> None:
    url, context = urlsplit(_setting("SMTP_URL")), ssl.create_default_context()
    if url.scheme not in ("smtp", "smtps") or not url.hostname or url.username:
        raise _Refused("FHIR_COHORT_SMTP_URL must look like smtp://mail.example.org:587")
    mail = EmailMessage()
    mail["Subject"], mail["To"] = f"fhir-cohort {study}: {kind}", _setting("EMAIL_TO")
    mail["From"] = _setting("EMAIL_FROM") or _setting("EMAIL_TO").split(",")[0]
    mail.set_content(message)
    with (
        smtplib.SMTP_SSL(url.hostname, url.port or 0, timeout=_TIMEOUT_SECONDS, context=context)
        if url.scheme == "smtps"
        else smtplib.SMTP(url.hostname, url.port or 25, timeout=_TIMEOUT_SECONDS)
    ) as server:
        server.ehlo()
        if server.has_extn("starttls"):
            server.starttls(context=context)
        if _setting("SMTP_USERNAME"):
            if not isinstance(server.sock, ssl.SSLSocket) and url.hostname not in _LOOPBACK:
                raise _Refused("the mail server offers no TLS, so the password was not sent")
            server.login(_setting("SMTP_USERNAME"), _setting("SMTP_PASSWORD"))
        server.send_message(mail)
