"""/views/NAME?key=KEY: GET reads an entry of a Redis view through, and POST writes it afresh."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING
from urllib.parse import parse_qsl

import falcon

from cdc.apply.consume import MAX_KEY_BYTES
from cdc.apply.redis.limits import Allowance, TooManyRequestsError, Turns
from cdc.apply.redis.spec import RedisViewSpec
from cdc.apply.token import has_token
from cdc.config.address import is_loopback
from cdc.config.declarations import Pipeline
from cdc.config.model import suggestion
from cdc.errors import CdcError

if TYPE_CHECKING:
    from cdc.apply.redis.readers import Readers

# The port's other threads stay free for /healthz and /readyz.
_REQUESTS_AT_ONCE = 8


class _Refusal(Exception):
    def __init__(self, status: int, text: str) -> None:
        self.status = status
        self.text = text


def add_view_route(
    app: "falcon.App[falcon.Request, falcon.Response]", pipeline: Pipeline, resources: ExitStack
) -> None:
    app.add_route("/views/{name}", resources.enter_context(closing(_Views(pipeline))))


class _Views:
    def __init__(self, pipeline: Pipeline) -> None:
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
            self._authorise(request, response)
            if name not in self._specs:
                advice = "A view that only a consumer refreshes must stay declared, with `live = false`."
                raise _Refusal(404, f"No Redis view has that name. {suggestion(name, self._specs)} {advice}")
            action(request, response, name)
        except _Refusal as refusal:
            response.status, response.text = refusal.status, refusal.text
        except TooManyRequestsError:
            response.status, response.text = 503, "Too many requests are under way. Ask again."
        except CdcError as error:
            response.status, response.text = 502, error.message
        if response.status_code == 204:
            response.content_type = None

    def _authorise(self, request: falcon.Request, response: falcon.Response) -> None:
        settings = self._pipeline.settings.http
        if settings.token and not has_token(request, settings):
            response.set_header("WWW-Authenticate", "Bearer")
            raise _Refusal(401, "This needs the header `Authorization: Bearer TOKEN`, with [http] token.")
        # The name that was asked for gives away a proxy, or a web page whose domain now leads here.
        if not settings.token and not (is_loopback(request.remote_addr) and is_loopback(request.host)):
            raise _Refusal(403, "Off loopback this needs a token. Set `token` in [http], and in the edge.")

    def _read(self, request: falcon.Request, response: falcon.Response, name: str) -> None:
        # Each look-up is paid for in advance, and refunded if the key is real or was never looked up.
        allowance, cost = self._allowances[name], int(request.get_param("known") != "1")
        if not allowance.spend(cost):
            raise _Refusal(429, "Too many unknown keys were asked for. See [http] unknown_keys_per_second.")
        key = _key_in(request)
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
        key = _key_in(request)
        with self._turns.take((name, key)):
            if reason := self._readers_of(name).refresh(key):
                raise _Refusal(422, f"That key cannot be refreshed: {reason}")
        response.status = 204

    def _readers_of(self, name: str) -> "Readers":
        from cdc.apply.redis.readers import Readers

        return self._readers.setdefault(name, Readers(self._specs[name], self._pipeline))


def _key_in(request: falcon.Request) -> str:
    try:
        # falcon's own parser would mend bytes that are not UTF-8, and so make another key of them.
        key = dict(parse_qsl(request.query_string, keep_blank_values=True, errors="strict"))["key"]
    except (KeyError, ValueError):
        raise _Refusal(400, "This needs ?key= with percent-encoded UTF-8 text.") from None
    if len(key.encode()) > MAX_KEY_BYTES:
        raise _Refusal(414, f"A key has at most {MAX_KEY_BYTES} bytes.")
    return key
