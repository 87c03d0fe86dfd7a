"""The daemon's HTTP port. It stays open through a reload, while the routes behind it are made anew."""

import threading
from collections.abc import Iterable
from contextlib import ExitStack
from importlib.resources import files
from typing import TypeAlias
from wsgiref.types import StartResponse, WSGIEnvironment

import falcon
import msgspec
from waitress.server import create_server

from cdc import backends
from cdc.config.address import Address
from cdc.config.declarations import Pipeline
from cdc.errors import CdcError
from cdc.ops.status.monitor import CONTENT_TYPE, Monitor, are_ready, exposition
from cdc.ops.status.report import layout

App: TypeAlias = "falcon.App[falcon.Request, falcon.Response]"

THREADS = 16
_CONNECTIONS = 500
_LARGEST_REQUEST_BYTES = 1 << 20
_PAGE_FILES = {
    "/": ("index.html", falcon.MEDIA_HTML),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", falcon.MEDIA_JS),
}


class HttpPort:
    def __init__(self, monitor: Monitor, applies: bool) -> None:
        self._monitor, self._applies = monitor, applies
        self._app: App | None = None
        self._resources = ExitStack()

    def serve(self, pipeline: Pipeline) -> None:
        """Answer for this pipeline from now on. If that fails, the one before it stays."""
        app: App = falcon.App()
        own = _OwnRoutes(self._monitor)
        for path in ("healthz", "readyz", "metrics", "status.json", "layout.json"):
            app.add_route(f"/{path}", own, suffix=path.removesuffix(".json"))
        for path in _PAGE_FILES:
            app.add_route(path, own, suffix="page")
        with ExitStack() as resources:
            if self._applies:
                backends.add_routes(app, pipeline, resources)
            was_open, self._app = self._app is not None, app
            if not was_open:
                self._listen(pipeline.settings.http.listen)
            replaced, self._resources = self._resources, resources.pop_all()
        replaced.close()

    def close(self) -> None:
        self._resources.close()

    def _answer(self, environment: WSGIEnvironment, start: StartResponse) -> Iterable[bytes]:
        assert self._app
        return self._app(environment, start)

    def _listen(self, address: Address) -> None:
        try:
            server = create_server(
                self._answer,
                listen=str(address),
                ident="cdc",
                threads=THREADS,
                connection_limit=_CONNECTIONS,
                asyncore_use_poll=True,  # select() fails on descriptors past 1023
                max_request_body_size=_LARGEST_REQUEST_BYTES,
            )
        except (OSError, ValueError) as error:
            raise CdcError(
                f"cdc cannot listen on {address}: {error}.",
                "Stop what uses that port, or set another with [http] listen or CDC_HTTP__LISTEN.",
            ) from None
        threading.Thread(target=server.run, name="http", daemon=True).start()


class _OwnRoutes:
    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor

    def on_get_healthz(self, request: falcon.Request, response: falcon.Response) -> None:
        response.media = {"alive": True}

    def on_get_readyz(self, request: falcon.Request, response: falcon.Response) -> None:
        workers = self._monitor.workers
        if not are_ready(workers):
            response.status = falcon.HTTP_503
        response.media = {worker.name: worker.state for worker in workers}

    # Load balancers often probe with HEAD.
    on_head_healthz, on_head_readyz = on_get_healthz, on_get_readyz

    def on_get_metrics(self, request: falcon.Request, response: falcon.Response) -> None:
        response.content_type, response.data = CONTENT_TYPE, exposition(self._monitor.report())

    def on_get_status(self, request: falcon.Request, response: falcon.Response) -> None:
        response.data = msgspec.json.encode(self._monitor.report())

    def on_get_layout(self, request: falcon.Request, response: falcon.Response) -> None:
        response.media = layout(self._monitor.pipeline)

    def on_get_page(self, request: falcon.Request, response: falcon.Response) -> None:
        name, response.content_type = _PAGE_FILES[request.path]
        response.data = files("cdc.ops").joinpath("page", name).read_bytes()
        response.set_header("Content-Security-Policy", "default-src 'self'; img-src data:")
