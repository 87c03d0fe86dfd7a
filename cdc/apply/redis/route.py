"""/views/NAME?key=KEY: GET reads an entry of a Redis view through, and POST writes it afresh."""

import threading
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl

import falcon

from cdc.apply.access import RefusedError, authorise
from cdc.apply.consume import MAX_KEY_BYTES
from cdc.apply.redis.spec import RedisViewSpec
from cdc.config.declarations import Pipeline
from cdc.config.model import suggestion
from cdc.errors import CdcError

if TYPE_CHECKING:
    from cdc.apply.redis.read_through import Readers
    from cdc.apply.views.view import OpenView

# The port's other threads stay free for /healthz and /readyz.
_REQUESTS_AT_ONCE = 8


def add_view_route(app: Any, pipeline: Pipeline, open_view: "OpenView", resources: ExitStack) -> None:
    app.add_route("/views/{name}", resources.enter_context(closing(_ViewRoute(pipeline, open_view))))


class _ViewRoute:
    def __init__(self, pipeline: Pipeline, open_view: "OpenView") -> None:
        self._open_view = open_view
        self._pipeline = pipeline
        self._specs = {spec.name: spec for spec in pipeline.consumers if isinstance(spec, RedisViewSpec)}
        rate = pipeline.settings.http.unknown_keys_per_second
        self._allowances = {name: Allowance(rate) for name in self._specs}
        self._turns = Turns(_REQUESTS_AT_ONCE)
        self._readers: dict[str, Readers] = {}

    def close(self) -> None:
        for readers in list(self._readers.values()):
            readers.close()

    def on_get(self, request: falcon.Request, response: falcon.Response, name: str) -> None:
        self._serve(self._read, request, response, name)

    def on_post(self, request: falcon.Request, response: falcon.Response, name: str) -> None:
        self._serve(self._refresh, request, response, name)

    def _serve(
        self,
        action: Callable[[falcon.Request, falcon.Response, str], None],
        request: falcon.Request,
        response: falcon.Response,
        name: str,
    ) -> None:
        response.content_type = falcon.MEDIA_TEXT
        response.set_headers({"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"})
        try:
            authorise(request, response, self._pipeline.settings.http)
            if name not in self._specs:
                advice = "A view that only a consumer refreshes must stay declared, with `live = false`."
                raise RefusedError(
                    404, f"No Redis view has that name. {suggestion(name, self._specs)} {advice}"
                )
            action(request, response, name)
        except RefusedError as refusal:
            response.status, response.text = refusal.status, refusal.text
        except TooManyRequestsError:
            response.status, response.text = 503, "Too many requests are under way. Ask again."
        except CdcError as error:
            response.status, response.text = 502, error.message
        if response.status_code == 204:
            response.content_type = None

    def _read(self, request: falcon.Request, response: falcon.Response, name: str) -> None:
        # Each look-up is paid for in advance, and refunded if the key is real or was never looked up.
        allowance, cost = self._allowances[name], int(request.get_param("known") != "1")
        if not allowance.spend(cost):
            raise RefusedError(
                429, "Too many unknown keys were asked for. See [http] unknown_keys_per_second."
            )
        key = _key_in(request) if self._specs[name].key_slots else ""
        try:
            with self._turns.take((name, key)):
                value, is_real = self._readers_of(name).read(key, request.get_param("redis") != "0")
        except TooManyRequestsError:
            allowance.refund(cost)
            raise
        if is_real:
            allowance.refund(cost)
        else:
            response.set_header("X-Cdc-Unknown", "1")
        response.status, response.data = 204 if value is None else 200, value
        if self._specs[name].shape != "value":
            response.content_type = falcon.MEDIA_JSON

    def _refresh(self, request: falcon.Request, response: falcon.Response, name: str) -> None:
        key = _key_in(request) if self._specs[name].key_slots else ""
        with self._turns.take((name, key)):
            if reason := self._readers_of(name).refresh(key):
                raise RefusedError(422, f"That key cannot be refreshed: {reason}")
        response.status = 204

    def _readers_of(self, name: str) -> "Readers":
        from cdc.apply.redis.read_through import Readers

        spec = self._specs[name]
        return self._readers.setdefault(name, Readers(spec, partial(self._open_view, spec, self._pipeline)))


def _key_in(request: falcon.Request) -> str:
    try:
        # falcon's own parser would replace bytes that are not UTF-8, and so make another key of them.
        key = dict(parse_qsl(request.query_string, keep_blank_values=True, errors="strict"))["key"]
    except (KeyError, ValueError):
        raise RefusedError(400, "This needs ?key= with percent-encoded UTF-8 text.") from None
    if len(key.encode()) > MAX_KEY_BYTES:
        raise RefusedError(414, f"A key has at most {MAX_KEY_BYTES} bytes.")
    return key


_BURST_SECONDS = 2


class TooManyRequestsError(Exception):
    """Refused at once, where waiting would hold a thread."""


class Allowance:
    """A token bucket."""

    def __init__(self, per_second: float) -> None:
        self._per_second = per_second
        self._left = self._most = max(1.0, _BURST_SECONDS * per_second)
        self._counted_at = time.monotonic()
        self._lock = threading.Lock()

    def spend(self, cost: int) -> bool:
        with self._lock:
            now = time.monotonic()
            self._left = min(self._most, self._left + (now - self._counted_at) * self._per_second)
            self._counted_at = now
            if self._left < cost:
                return False
            self._left -= cost
            return True

    def refund(self, cost: int) -> None:
        with self._lock:
            self._left += cost


class Turns:
    """Lets in a few threads at once, and those with the same key one after another."""

    def __init__(self, most: int) -> None:
        self._places = threading.Semaphore(most)
        self._taken: set[Hashable] = set()
        self._changed = threading.Condition()

    @contextmanager
    def take(self, key: Hashable) -> Iterator[None]:
        if not self._places.acquire(blocking=False):
            raise TooManyRequestsError
        with self._changed:
            self._changed.wait_for(lambda: key not in self._taken)
            self._taken.add(key)
        try:
            yield
        finally:
            with self._changed:
                self._taken.remove(key)
                self._changed.notify_all()
            self._places.release()
