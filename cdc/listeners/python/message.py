"""What a Python listener returns, and how that becomes messages for the broker."""

from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any

import msgspec
from msgspec.structs import replace

from cdc.record import MAX_NAME_BYTES, Destination, Headers, Record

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


class InvalidMessageError(Exception):
    """Its text holds no row data."""


class Encoder:
    """Makes records that have no id yet."""

    def __init__(self, destination: Destination, key: str) -> None:
        self._text, self._key = destination, key
        self._json = replace(destination, content_type="application/json")
        self._binary = replace(destination, content_type="application/octet-stream")

    def encode(self, returned: object) -> list[Record]:
        if type(returned) is str:
            return [Record(self._text, returned.encode(), "", self._key)]
        if isinstance(returned, set | frozenset):
            returned = sorted(returned, key=str)  # so that each has the same id on a redelivery
        if isinstance(returned, Iterable) and not isinstance(returned, str | bytes | dict):
            return [self._one(each) for each in returned if each is not None]
        return [self._one(returned)]

    def _one(self, value: object) -> Record:
        if isinstance(value, str):
            destination, body = self._text, value.encode()
        elif isinstance(value, dict | list):
            destination, body = self._json, _json(value)
        elif isinstance(value, Message):
            return _redirected(self._one(value.body), value)
        elif isinstance(value, bytes):
            destination, body = self._binary, value
        elif isinstance(value, int | float | Decimal) and not isinstance(value, bool):
            destination, body = self._text, format(value, "f" if isinstance(value, Decimal) else "").encode()
        else:
            raise InvalidMessageError(
                f"it returned a {type(value).__name__}, not text, bytes, a number, a dict or a Message"
            )
        return Record(destination, body, "", self._key)


def _json(value: object) -> bytes:
    try:
        return msgspec.json.encode(value)
    except TypeError as error:
        raise InvalidMessageError(f"it returned what JSON cannot hold ({error})") from None


def _redirected(record: Record, message: Message) -> Record:
    if message.routing_key is not None:
        if record.destination.kind != "exchange":
            raise InvalidMessageError(
                "its message has a `routing_key`, which goes with `exchange`, not with `queue`"
            )
        record.key = _short_text(message.routing_key, "routing key")
        record.destination = replace(record.destination, has_private_keys=True)
    if message.content_type is not None:
        content_type = _short_text(message.content_type, "content type")
        record.destination = replace(record.destination, content_type=content_type)
    if message.headers:
        record.headers = _headers(message.headers)
    return record


def _short_text(text: object, role: str) -> str:
    if not isinstance(text, str) or len(text.encode()) > MAX_NAME_BYTES:
        raise InvalidMessageError(
            f"its message has a {role} that is not text of up to {MAX_NAME_BYTES} bytes"
        )
    return text


def _headers(headers: Mapping[str, str | int | bool]) -> Headers:
    size = 0
    for name, value in headers.items():
        if not (isinstance(value, str) or (type(value) in (int, bool) and value in _LONG)):
            raise InvalidMessageError(
                "its message has a header that is not text, a boolean or a 64-bit integer"
            )
        if name in ("CC", "BCC"):
            raise InvalidMessageError(
                "its message has a header `CC` or `BCC`, which RabbitMQ keeps for routing"
            )
        size += len(f"{_short_text(name, 'header name')}{value}".encode()) + 10
    if size > _MAX_HEADERS_BYTES:
        raise InvalidMessageError(
            f"its message has {size} bytes of headers, and the limit is {_MAX_HEADERS_BYTES}"
        )
    return tuple(headers.items())
