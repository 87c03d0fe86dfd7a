"""What a Python listener returns, and how that becomes messages for the broker."""

from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any

import msgspec
from msgspec.structs import replace

from cdc.message import MAX_NAME_BYTES, Route

Body = str | bytes | int | float | Decimal | dict[str, Any]

_MAX_HEADERS_BYTES = 32 << 10  # they must fit in one frame, or the broker closes the connection
_LONG = range(-1 << 63, 1 << 63)


class Message(msgspec.Struct, frozen=True):
    """A body with a routing key, headers or a content type of its own. A dict or a list is sent as JSON."""

    body: Body | list[Any]
    routing_key: str | None = None
    headers: Mapping[str, str | int | bool] | None = None
    content_type: str | None = None


Returned = Message | Body | Iterable[Message | Body | None] | None


class Unsendable(Exception):
    """Its text holds no row data."""


class Encoder:
    def __init__(self, route: Route) -> None:
        self._text = route
        self._json = replace(route, content_type="application/json")
        self._binary = replace(route, content_type="application/octet-stream")

    def encode(self, returned: object) -> list[tuple[Route, bytes]]:
        if type(returned) is str:
            return [(self._text, returned.encode())]
        if isinstance(returned, set | frozenset):
            returned = sorted(returned, key=str)  # so that each has the same id on a redelivery
        if isinstance(returned, Iterable) and not isinstance(returned, str | bytes | dict):
            return [self._one(each) for each in returned if each is not None]
        return [self._one(returned)]

    def _one(self, value: object) -> tuple[Route, bytes]:
        if isinstance(value, str):
            return self._text, value.encode()
        if isinstance(value, dict | list):
            return self._json, _json(value)
        if isinstance(value, Message):
            route, body = self._one(value.body)
            return _redirected(route, value), body
        if isinstance(value, bytes):
            return self._binary, value
        if isinstance(value, int | float | Decimal) and not isinstance(value, bool):
            return self._text, format(value, "f" if isinstance(value, Decimal) else "").encode()
        raise Unsendable(
            f"it returned a {type(value).__name__}, not text, bytes, a number, a dict or a Message"
        )


def _json(value: object) -> bytes:
    try:
        return msgspec.json.encode(value)
    except TypeError as error:
        raise Unsendable(f"it returned what JSON cannot hold ({error})") from None


def _redirected(route: Route, message: Message) -> Route:
    if message.routing_key is not None:
        if not route.exchange:
            raise Unsendable("its message has a `routing_key`, which goes with `exchange`, not with `queue`")
        routing_key = _short_text(message.routing_key, "routing key")
        route = replace(route, routing_key=routing_key, is_key_computed=True)
    if message.content_type is not None:
        route = replace(route, content_type=_short_text(message.content_type, "content type"))
    return replace(route, headers=_headers(message.headers)) if message.headers else route


def _short_text(text: object, role: str) -> str:
    if not isinstance(text, str) or len(text.encode()) > MAX_NAME_BYTES:
        raise Unsendable(f"its message has a {role} that is not text of up to {MAX_NAME_BYTES} bytes")
    return text


def _headers(headers: Mapping[str, str | int | bool]) -> tuple[tuple[str, str | int | bool], ...]:
    size = 0
    for name, value in headers.items():
        if not (isinstance(value, str) or (type(value) in (int, bool) and value in _LONG)):
            raise Unsendable("its message has a header that is not text, a boolean or a 64-bit integer")
        if name in ("CC", "BCC"):
            raise Unsendable("its message has a header `CC` or `BCC`, which RabbitMQ keeps for routing")
        size += len(f"{_short_text(name, 'header name')}{value}".encode()) + 10
    if size > _MAX_HEADERS_BYTES:
        raise Unsendable(f"its message has {size} bytes of headers, and the limit is {_MAX_HEADERS_BYTES}")
    return tuple(headers.items())
