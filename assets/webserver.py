"""Dagster's webserver, with each study's shared report and the graph as its first page.

`python -m assets.webserver` takes the options of `dagster-webserver`.
"""

import json
from typing import Any
from urllib.parse import urlencode

from dagster_webserver import app, cli
from dagster_webserver.webserver import DagsterWebserver
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import BaseRoute, Route

from assets import reports

_FIRST_PAGE = """<!doctype html><title>fhir-cohort</title><script>
localStorage["asset-graph-direction"] ??= '"vertical"';
location.replace({graph});
</script>"""
"""A laptop has room for a study's groups only from top to bottom. The browser keeps that choice, and the user's own."""
_CONFINED = "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:"
"""The report shares an address with Dagster's API, so it may run no script and load nothing."""


class Webserver(DagsterWebserver[Any, Any]):
    def build_routes(self) -> list[BaseRoute]:
        prefix = self._app_path_prefix
        own = [
            Route(f"{prefix}/", self._first_page),
            Route(prefix + reports.PAGE, self._report),
        ]
        return [*own, *super().build_routes()]  # type: ignore[no-untyped-call]

    def _first_page(self, request: Request) -> Response:
        with self.request_context(request) as context:
            loaded = [each for place in context.code_locations for each in place.get_repositories().values()]
        first = ((each.repository_snap.metadata or {}).get(reports.FIRST) for each in loaded)
        groups = [f"global@global:{each.value}" for each in first if each]
        query = urlencode({"expanded": ",".join(groups), "open-nodes[]": groups}, doseq=True)
        graph = f"{self._app_path_prefix}/asset-groups?{query}"
        return HTMLResponse(_FIRST_PAGE.format(graph=json.dumps(graph)), headers=self.make_security_headers())

    def _report(self, request: Request) -> Response:
        if reports.QUERY not in request.query_params:
            page: Response = self.index_html_endpoint(request)
            return page
        report = reports.stored(self._process_context.instance, request.path_params["study"])
        if report is None:
            return PlainTextResponse(
                "This study has no published run yet. Materialise all of its assets, and open this link again.",
                404,
            )
        headers = self.make_security_headers() | {"Content-Security-Policy": _CONFINED}
        return HTMLResponse(report, headers=headers)


if __name__ == "__main__":
    app.DagsterWebserver = Webserver  # type: ignore[attr-defined]
    cli.main()  # type: ignore[no-untyped-call]
