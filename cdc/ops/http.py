"""The daemon's HTTP port. It stays open through a reload, while the routes behind it are made anew."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from importlib.resources import files
from typing import TYPE_CHECKING, Any, TypeAlias
from wsgiref.types import StartResponse, WSGIEnvironment

import falcon
import msgspec
from waitress.server import create_server

from cdc import backends
from cdc.apply.access import RefusedError, authorise
from cdc.config.address import Address
from cdc.config.declarations import Pipeline
from cdc.config.model import as_seconds
from cdc.errors import CdcError, UsageError
from cdc.freshness.board import Board
from cdc.freshness.observer import Observer
from cdc.ops.status.descriptions import Descriptions
from cdc.ops.status.monitor import CONTENT_TYPE, Monitor, are_ready, exposition

if TYPE_CHECKING:
    from cdc.apply.views.wait import Waiter

App: TypeAlias = "falcon.App[falcon.Request, falcon.Response]"

THREADS = 16
_SPARE_THREADS = 4  # of those, for callers of /wait. Each further caller brings its own.
_MOST_WAITERS = 1000
_LONGEST_WAIT_SECONDS = 600
_CONNECTIONS = _MOST_WAITERS + 500
_LARGEST_REQUEST_BYTES = 1 << 20
_PAGE_FILES = {
    "/": ("index.html", falcon.MEDIA_HTML),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", falcon.MEDIA_JS),
    "/dom.js": ("dom.js", falcon.MEDIA_JS),
    "/text.js": ("text.js", falcon.MEDIA_JS),
    "/rows.js": ("rows.js", falcon.MEDIA_JS),
}


@dataclass
class _Routes:
    """Their connections outlast a reload for as long as a request uses them."""

    app: App
    resources: ExitStack
    users: int = 1  # the port itself, and each request


class HttpPort:
    def __init__(self, monitor: Monitor, board: Board, applies: bool) -> None:
        self._board, self._threads = board, _Threads()
        self._monitor, self._applies = monitor, applies
        self._routes: _Routes | None = None
        self._swapping = threading.Lock()

    def serve(self, pipeline: Pipeline) -> None:
        """Answer for this pipeline from now on. If that fails, the one before it stays."""
        app: App = falcon.App()
        own = _OwnRoutes(self._monitor, pipeline)
        for path in (
            "healthz",
            "readyz",
            "metrics",
            "status.json",
            "layout.json",
            "history.json",
            "details.json",
        ):
            app.add_route(f"/{path}", own, suffix=path.removesuffix(".json"))
        for path in _PAGE_FILES:
            app.add_route(path, own, suffix="page")
        with ExitStack() as resources:
            wait = _WaitRoute(Observer(pipeline, self._board), self._threads)
            app.add_route("/wait", resources.enter_context(closing(wait)))
            if self._applies:
                backends.add_routes(app, pipeline, resources)
            with self._swapping:
                if not (replaced := self._routes):
                    self._listen(pipeline.settings.http.listen)
                self._routes = _Routes(app, resources.pop_all())
        if replaced:
            self._let_go(replaced)

    def close(self) -> None:
        if self._routes:
            self._let_go(self._routes)

    def _answer(self, environment: WSGIEnvironment, start: StartResponse) -> Iterable[bytes]:
        with self._swapping:
            routes = self._routes
            assert routes
            routes.users += 1
        try:
            return routes.app(environment, start)
        finally:
            self._let_go(routes)

    def _let_go(self, routes: _Routes) -> None:
        with self._swapping:
            routes.users = users = routes.users - 1
        if not users:
            routes.resources.close()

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
        self._threads.dispatcher = server.task_dispatcher
        threading.Thread(target=server.run, name="http", daemon=True).start()


class _Threads:
    """A caller of /wait holds a thread for as long as it waits, so the port grows by one for each."""

    def __init__(self) -> None:
        self.dispatcher: Any = None
        self._waiters = 0
        self._lock = threading.Lock()

    @contextmanager
    def waiting(self) -> Iterator[None]:
        try:
            if self._count(+1) > _MOST_WAITERS:
                raise RefusedError(503, f"{_MOST_WAITERS} callers are waiting already. Ask again.")
            yield
        finally:
            self._count(-1)

    def _count(self, change: int) -> int:
        with self._lock:
            self._waiters += change
            self.dispatcher.set_thread_count(THREADS + max(self._waiters - _SPARE_THREADS, 0))
            return self._waiters


class _WaitRoute:
    def __init__(self, observer: Observer, threads: _Threads) -> None:
        self._observer, self._threads = observer, threads
        self._waiter: Waiter | None = None
        self._opening = threading.Lock()

    def close(self) -> None:
        for each in filter(None, (self._waiter, self._observer)):
            each.close()

    def on_get(self, request: falcon.Request, response: falcon.Response) -> None:
        response.set_headers({"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"})
        try:
            authorise(request, response, self._observer.pipeline.settings.http)
            waiter, timeout = self._opened(), _timeout_in(request)
            names = waiter.chosen(request.get_param_as_list("view") or ())
            with self._threads.waiting():
                late = waiter.wait(names, timeout)
            dead = {name: keys for name in names if (keys := waiter.dead_keys(name))}
            response.status, response.media = 504 if late else 200, {"behind": late, "dead_keys": dead}
        except RefusedError as refusal:
            response.status, response.media = refusal.status, {"error": refusal.text}
        except CdcError as error:
            response.status = 404 if isinstance(error, UsageError) else 502
            response.media = {"error": f"{error.message} {error.hint or ''}".strip()}

    def _opened(self) -> "Waiter":
        from cdc.apply.views.wait import Waiter

        with self._opening:
            self._waiter = self._waiter or Waiter(self._observer, backends.open_view)
        return self._waiter


def _timeout_in(request: falcon.Request) -> float:
    if unknown := request.params.keys() - {"view", "timeout"}:
        raise RefusedError(400, f"`{min(unknown)}` is not known here. Give `view` and `timeout`.")
    try:
        seconds = as_seconds(request.get_param("timeout", default="30s"))
    except ValueError as error:
        raise RefusedError(400, f"`timeout` {error}.") from None
    if not 0 < seconds <= _LONGEST_WAIT_SECONDS:
        raise RefusedError(400, f"`timeout` must be over 0, and at most {_LONGEST_WAIT_SECONDS} s.")
    return seconds


class _OwnRoutes:
    def __init__(self, monitor: Monitor, pipeline: Pipeline) -> None:
        self._monitor, self._pipeline = monitor, pipeline
        self._descriptions = Descriptions(pipeline)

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
        response.media = self._descriptions.layout()

    def on_get_history(self, request: falcon.Request, response: falcon.Response) -> None:
        response.media = list(self._monitor.history.samples)

    def on_get_details(self, request: falcon.Request, response: falcon.Response) -> None:
        name = request.get_param("name", required=True)
        count = self._monitor.report().broker.dead_letters
        letters = self._monitor.dead_letters.of(name, self._pipeline, count)
        response.data = msgspec.json.encode({"plan": self._descriptions.plan(name), "dead": letters})

    def on_get_page(self, request: falcon.Request, response: falcon.Response) -> None:
        name, response.content_type = _PAGE_FILES[request.path]
        response.data = files("cdc.ops").joinpath("page", name).read_bytes()
        response.set_header("Content-Security-Policy", "default-src 'self'; img-src data:")
        response.set_header("Cache-Control", "no-cache")  # after an upgrade, the scripts must match
