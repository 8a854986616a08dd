"""A small FHIR server in this process, which can behave like real ones."""

import json
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from urllib.parse import unquote, urlencode

from pipeline.fhir.resources import KINDS
from tests.hapi.faults import outcome
from tests.hapi.proxy import Answer, Proxy

QUIRKS = {
    "plain references only": "`patient` misses versioned and absolute references",
    "identifiers match nothing": "`subject:identifier` and `subject:missing` answer 200 with no match",
    "no subject:identifier": "it is refused, as by HAPI",
    "lists match nothing": "in `patient`, `subject` and `_id`",
    "first of a list": "in every parameter",
    "last of a list": "in `patient`, `subject` and `_id`",
    "ten of a list": "in every parameter",
    "no combo-code": "it is refused",
    "unknown parameters match nothing": "`combo-code`, `link` and every `:missing`",
    "unknown parameters are ignored": "the same",
    "periods are not indexed": "`date` does not find them",
    "estimated totals": "until the last page",
    "no _summary": "it is refused",
    "offset limit": "400 past the offset 40",
    "short queries": "404 to a query of over 2,048 bytes",
    "a firewall": "403 to a query of over 2,048 bytes, or a `_count` of over 100",
    "unknown parameters crash": "500 to `combo-code`, `link` and every `:missing`",
    "unknown parameters get an outcome": "the same, with 200 and an OperationOutcome",
    "a cap on counts too": "no search has, or counts, more than 50",
    "small pages": "400 to a `_count` of over 100",
    "needs a patient": "one in every search, and a code or category for Observations",
    "a page's size as total": "as Epic, which also ignores `_summary` and repeats the first `self` link",
    "no totals": "as Oracle Health, which also ignores `_summary`",
    "counts of zero": "`_summary=count` gets an empty page, with that page's size as its total",
    "panels by their own code": "`combo-code` does not look at components",
    "one category": "400 to a list of them",
}
UNCOUNTED = ("a page's size as total", "no totals")
_OPTIONS = ("_count", "_offset", "_summary", "_total", "_sort", "_elements")
_UNKNOWN = ("combo-code", "link", "link:identifier")
_LONG_AGO = "2020-01-01T00:00:00+00:00"


class Refused(Exception):
    pass


def _time(text):
    moment = datetime.fromisoformat(text)
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _tokens(*concepts):
    return {each.get("code") for concept in concepts for each in concept.get("coding", ())}


def _identifiers(*identifiers):
    return {f"{each.get('system', '')}|{each.get('value')}" for each in identifiers}


def _compares(moment, value):
    other = _time(value[2:])
    return {"ge": moment >= other, "gt": moment > other, "le": moment <= other, "lt": moment < other}[
        value[:2]
    ]


def _patient_element(type):
    return (type in KINDS and KINDS[type].patient) or "subject"


def _usual(type, name):
    """A type whose patient is not in `subject` has no parameter of that name. Its own does the same."""
    element = _patient_element(type)
    if element != "subject" and name.startswith("subject"):
        raise Refused(400)
    return name.replace(f"{element}:", "subject:")


class Store:
    def __init__(self, resources, quirks, page_size=1000):
        assert set(quirks) <= QUIRKS.keys()
        self.quirks, self.page_size, self.base, self.resources = set(quirks), page_size, "", {}
        self.clock_ahead = timedelta()
        self.put(*resources, stamp=_LONG_AGO)

    def put(self, *resources, stamp=None):
        """`{base}` in a reference stands for this server's address."""
        for number, each in enumerate(resources):
            at = _time(stamp) + timedelta(seconds=number) if stamp else datetime.now(UTC)
            stored = each | {"meta": {"lastUpdated": at.isoformat(timespec="milliseconds")}}
            self.resources.setdefault(each["resourceType"], {})[each["id"]] = stored

    def __call__(self, call, forward):
        try:
            content = self._answer(call)
        except Refused as refusal:
            return Answer(refusal.args[0]).with_json(outcome("error", "not-supported"))
        return Answer(200, json.dumps(content).replace("{base}", self.base).encode())

    def _answer(self, call):
        type, _, id = call.path.removeprefix("/fhir/").partition("/")
        if "short queries" in self.quirks and len(call.target.partition("?")[2]) > 2048:
            raise Refused(404)
        if "a firewall" in self.quirks and (len(call.target) > 2048 or int(call.param("_count") or 0) > 100):
            raise Refused(403)
        if any(name in _UNKNOWN or name.endswith(":missing") for name, _ in call.params):
            if "unknown parameters crash" in self.quirks:
                raise Refused(500)
            if "unknown parameters get an outcome" in self.quirks:
                raise Refused(200)
        if id or type == "metadata":
            if unquote(id) not in self.resources.get(type, ()):
                raise Refused(404)
            return self.resources[type][unquote(id)]
        params = [(_usual(type, name), value) for name, value in call.params]
        criteria = [each for each in params if each[0] not in _OPTIONS]
        self._require_allowed(type, dict(params))
        tests = [self._test(name, value) for name, value in criteria]
        found = [each for each in self.resources.get(type, {}).values() if all(test(each) for test in tests)]
        found = found[:50] if "a cap on counts too" in self.quirks else found
        if call.param("_sort"):
            found.sort(
                key=lambda each: each["meta"]["lastUpdated"], reverse=call.param("_sort").startswith("-")
            )
        return self._page(call, found)

    def _require_allowed(self, type, params):
        refused = {
            "no subject:identifier": "subject:identifier",
            "no combo-code": "combo-code",
            "no _summary": "_summary",
        }
        if any(refused[quirk] in params for quirk in self.quirks & refused.keys()):
            raise Refused(400)
        if "one category" in self.quirks and "," in params.get("category", ""):
            raise Refused(400)
        if "small pages" in self.quirks and int(params.get("_count", 0)) > 100:
            raise Refused(400)
        if "offset limit" in self.quirks and int(params.get("_offset", 0)) > 40:
            raise Refused(400)
        if "needs a patient" in self.quirks:
            patient = (
                params.get("_id") or params.get("identifier") if type == "Patient" else params.get("patient")
            )
            lacks_kind = type == "Observation" and not params.keys() & {"code", "category"}
            if (
                "," in (patient or ",")
                or lacks_kind
                or params.keys() & {"combo-code", "date:missing", "_lastUpdated"}
            ):
                raise Refused(400)

    def _page(self, call, found):
        offset, size = int(call.param("_offset") or 0), min(int(call.param("_count") or 20), self.page_size)
        is_count = call.param("_summary") == "count" and self.quirks.isdisjoint(UNCOUNTED)
        has_more = is_count or offset + size < len(found)
        is_estimate = has_more and "estimated totals" in self.quirks
        now = (datetime.now(UTC) + self.clock_ahead).isoformat()
        bundle = {"resourceType": "Bundle", "type": "searchset", "meta": {"lastUpdated": now}}
        bundle["total"] = int(len(found) * 1.2) if is_estimate else len(found)
        if is_count:
            return bundle | {"total": 0} if "counts of zero" in self.quirks else bundle
        names = call.param("_elements") and {
            "resourceType",
            "id",
            "meta",
            *call.param("_elements").split(","),
        }
        page = [
            {k: v for k, v in each.items() if not names or k in names}
            for each in found[offset : offset + size]
        ]
        bundle["entry"] = [{"resource": each} for each in page]
        search = [each for each in call.params if each[0] != "_offset"]
        links = {"next": [*search, ("_offset", offset + size)]} if has_more else {}
        if not self.quirks.isdisjoint(("a page's size as total", "counts of zero")):
            bundle["total"], links["self"] = len(page), search
        if "no totals" in self.quirks:
            del bundle["total"]
        bundle["link"] = [
            {"relation": relation, "url": f"{call.path}?{urlencode(params, safe=',:/')}"}
            for relation, params in links.items()
        ]
        return bundle

    def _test(self, name, value):
        quirks, values = self.quirks, value.split(",")
        is_key = name in ("patient", "subject", "_id")
        if name in _UNKNOWN or name.endswith(":missing"):
            if "unknown parameters match nothing" in quirks:
                values = []
            elif "unknown parameters are ignored" in quirks:
                return lambda each: True
        if name.startswith("subject:") and "identifiers match nothing" in quirks:
            values = []
        if "lists match nothing" in quirks and is_key and len(values) > 1:
            values = []
        values = values[-1:] if "last of a list" in quirks and is_key else values
        values = values[: 1 if "first of a list" in quirks else 10 if "ten of a list" in quirks else None]
        if name in ("date", "_lastUpdated", "recorded-date", "birthdate"):
            return lambda each: any(_compares(at, value) for at in self._dates(name, each))
        if name.endswith(":missing"):
            index = self._dates if "date" in name else self._index
            return lambda each: (
                str(not self._has(index, name.removesuffix(":missing"), each)).lower() in values
            )
        if name in ("patient", "subject", "link"):
            values = [self._reference(each if "/" in each else f"Patient/{each}") for each in values]
        wanted = set(values)
        return lambda each: not wanted.isdisjoint(self._index(name, each))

    def _has(self, index, name, resource):
        return bool(index(name, resource)) or (name == "date" and "effectivePeriod" in resource)

    def _reference(self, text):
        text = text.replace(self.base, "{base}")
        return (
            text
            if "plain references only" in self.quirks
            else text.removeprefix("{base}/").partition("/_history")[0]
        )

    def _index(self, name, resource):
        subject = resource.get(_patient_element(resource["resourceType"]), {})
        match name:
            case "_id":
                return {resource["id"]}
            case "identifier":
                return _identifiers(*resource.get("identifier", ()))
            case "patient" | "subject":
                return {self._reference(subject["reference"])} if "reference" in subject else set()
            case "subject:identifier":
                return _identifiers(subject.get("identifier", {}))
            case "link":
                return {self._reference(each["other"]["reference"]) for each in resource.get("link", ())}
            case "code":
                return _tokens(resource.get("code", {}))
            case "combo-code" if "panels by their own code" in self.quirks:
                return _tokens(resource.get("code", {}))
            case "combo-code":
                return _tokens(*(each.get("code", {}) for each in (resource, *resource.get("component", ()))))
            case "category":
                return _tokens(*resource.get("category", ()))
            case "class":
                return {resource.get("class", {}).get("code")}
        raise Refused(400)

    def _dates(self, name, resource):
        period = {} if "periods are not indexed" in self.quirks else resource.get("effectivePeriod", {})
        texts = {
            "_lastUpdated": [resource["meta"]["lastUpdated"]],
            "date": [
                resource.get("effectiveDateTime"),
                resource.get("occurrenceDateTime"),
                *period.values(),
                *resource.get("period", {}).values(),
            ],
            "recorded-date": [resource.get("recordedDate")],
            "birthdate": [resource.get("birthDate")],
        }
        return [_time(each) for each in texts[name] if each]


@contextmanager
def serving(resources, *quirks, faults=(), **options):
    """A proxy whose last fault is the server. Its `store` may be changed while it runs."""
    store = Store(resources, quirks, **options)
    with Proxy("http://127.0.0.1/fhir", *faults, store) as proxy:
        proxy.store, store.base = store, proxy.url
        yield proxy
