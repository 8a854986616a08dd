import re
import socketserver
import threading

from pipeline.run import alerts
from pipeline.store.output import Output


def test_each_drift_alarm_is_sent_once_and_again_if_it_was_not_delivered(tmp_path, webhook):
    output = Output.claim(tmp_path / "out", "study", "real")
    assert alerts.announce_drift(output, {"a": "A moved."}).passed
    webhook.status = 500
    failed = alerts.announce_drift(output, {"a": "A moved.", "b": "B moved <!channel>."})
    assert not failed.passed and "PLANTED" not in failed.finding
    webhook.status = 200
    for _ in range(2):
        alerts.announce_drift(output, {"a": "A moved.", "b": "B moved."})
    messages = [each["message"] for each in webhook.received]
    assert [re.findall(r"\w moved", each) for each in messages] == [["A moved"], ["B moved"], ["B moved"]]
    assert all(each.startswith("- ") for each in messages)
    assert "<" not in webhook.received[1]["text"]


def test_an_alarm_that_was_sent_under_a_key_with_only_a_year_is_not_sent_again(tmp_path, webhook):
    output = Output.claim(tmp_path / "out", "study", "real")
    (output.folder("work") / "alarms-sent.json").write_text('["input-age-2021", "score-Brier_score-2022"]')
    alarms = {"input-age-2021-apr": "A moved.", "calibration-ALL-2021-aug": "B moved."}
    alerts.announce_drift(output, alarms | {"input-age-2021-oct": "C moved."})
    assert [re.findall(r"\w moved", each["message"]) for each in webhook.received] == [["C moved"]]


def test_mail(monkeypatch):
    lines = []

    class Mailbox(socketserver.StreamRequestHandler):
        def handle(self):
            self.wfile.write(b"220 ready\r\n")
            in_body = False
            for line in map(bytes.strip, self.rfile):
                lines.append(line.decode())
                in_body = line.lower() == b"data" or (in_body and line != b".")
                if line.lower() == b"data" or not in_body:
                    self.wfile.write(
                        b"354 go\r\n" if in_body else b"221 bye\r\n" if line == b"QUIT" else b"250 ok\r\n"
                    )

    with socketserver.TCPServer(("127.0.0.1", 0), Mailbox) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        monkeypatch.setenv("FHIR_COHORT_SMTP_URL", f"smtp://127.0.0.1:{server.server_address[1]}")
        monkeypatch.setenv("FHIR_COHORT_EMAIL_TO", "a@example.org, b@example.org")
        assert alerts.send("study", "failure", "It failed.") == []
    assert {"Subject: fhir-cohort study: failure", "It failed."} <= set(lines)
    assert sum(line.lower().startswith("rcpt to") for line in lines) == 2


def test_a_missing_mail_server_is_named(monkeypatch):
    monkeypatch.setenv("FHIR_COHORT_EMAIL_TO", "a@example.org")
    assert "FHIR_COHORT_SMTP_URL" in alerts.send("study", "failure", "It failed.")[0]
