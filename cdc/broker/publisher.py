"""Publishes persistent, mandatory messages on one channel, many in flight, and counts their confirms."""

import copy
import hashlib
import re
import struct
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import pika
import pika.frame
from pika import spec

from cdc.broker.confirms import Confirms
from cdc.broker.inbox import DELIVERY_COUNT, Delivery
from cdc.broker.link import Channel, Connection, Refused
from cdc.errors import OutageError
from cdc.record import MAX_NAME_BYTES, Destination, Headers, Record

_CONFIRM_SECONDS = 60
_FRAME_END = bytes([spec.FRAME_END])
_FRAME_OVERHEAD = 8
_HEADER_FIELDS_BYTES = 13  # class, weight and body size, and the length of the message id
_ONE_BYTE = [bytes([number]) for number in range(256)]
_BASIC_CLASS = spec.Basic.INDEX
# A header frame's size, then its class, an unused field, and the body's size.
_pack_sizes = struct.Struct(">IH2xQ").pack


@lru_cache(4096)
def _body_start(channel: int, size: int) -> bytes:
    """Also ends the frame before it."""
    return struct.pack(">BBHI", spec.FRAME_END, spec.FRAME_BODY, channel, size)


class Undelivered(OutageError):
    """The broker returned or nacked a message."""


class Blocked(OutageError):
    """The broker has an alarm, and reads nothing more from a connection that publishes."""

    def __init__(self, link: Connection) -> None:
        super().__init__(
            "rabbitmq",
            f"RabbitMQ at {link.address} is blocking publishers: {link.blocked_by}.",
            "Free its memory or disk (see `rabbitmq-diagnostics alarms`). Publishing then resumes.",
        )


class Publisher:
    """After any failure nothing more is confirmed: resend everything past `confirmed` on a new one."""

    def __init__(
        self,
        link: Connection,
        extra_headers: dict[str, Any] | None = None,
        on_confirmed: Callable[[int], None] = lambda number: None,
    ) -> None:
        self.link = link
        self.sent = 0
        self._on_confirmed = on_confirmed
        self._extra_headers = extra_headers or {}
        self._confirms = Confirms()
        self._exchanges_with_computed_keys: set[str] = set()
        self._channel = channel = Channel(link)
        self._encoded = lru_cache(4096)(self._encode_route)
        link.soon(partial(channel.pika.add_on_return_callback, link.notifying(self._on_returned)))
        channel.request(channel.pika.confirm_delivery, link.notifying(self._on_confirm))

    @property
    def confirmed(self) -> int:
        return self._confirms.prefix

    def publish(self, messages: Sequence[Record]) -> int:
        """Hand messages to the connection without waiting. Returns their size on the wire."""
        self._channel.check()
        frames = self._frames(messages)
        self.sent += len(messages)
        self.link.soon(partial(self._write, frames))
        return len(frames)

    def forward(self, deliveries: Sequence[Delivery], queue: str) -> None:
        """Publish copies, with the properties that their publishers gave them, without waiting."""
        self._channel.check()
        copies = [(delivery.body, _properties_of_copy(delivery)) for delivery in deliveries]
        self.sent += len(copies)

        def send() -> None:
            for body, properties in copies:
                self._channel.pika.basic_publish("", queue, body, properties, mandatory=True)

        self.link.soon(send)

    def wait(self, number: int, timeout: float) -> bool:
        """Wait until the first `number` messages are confirmed as routed."""
        return self._channel.wait(lambda: self._confirms.prefix >= number, timeout)

    def check(self) -> None:
        self._channel.check()

    def close(self) -> None:
        self._channel.close()

    def publish_and_wait(self, messages: Sequence[Record]) -> None:
        if messages:
            self.publish(messages)
        if not self.wait(self.sent, _CONFIRM_SECONDS):
            raise self.blockage() or OutageError(
                "rabbitmq", f"RabbitMQ at {self.link.address} confirms nothing."
            )

    def blockage(self) -> OutageError | None:
        return Blocked(self.link) if self.link.blocked_by else None

    def _frames(self, messages: Sequence[Record]) -> bytes:
        # pika encodes each route once. Its basic_publish would encode it again for every message,
        # which costs more than reading and decoding the change did.
        channel = self._channel.pika.channel_number
        limit = self.link.connection.params.frame_max - _FRAME_OVERHEAD
        parts: list[bytes] = []
        destination = key = headers = None
        for record in messages:
            body, identifier = record.body, record.id.encode()
            id_size, size = len(identifier), len(body)
            if id_size > MAX_NAME_BYTES:
                identifier = hashlib.sha256(identifier).hexdigest().encode()
                id_size = len(identifier)
            if (
                record.destination is not destination
                or record.key is not key
                or record.headers is not headers
            ):
                destination, key, headers = record.destination, record.key, record.headers
                method, properties, header_size = self._encoded(destination, key, headers)
            header = _pack_sizes(header_size + id_size, _BASIC_CLASS, size)
            parts += (method, header, properties, _ONE_BYTE[id_size], identifier)
            if 0 < size <= limit:
                parts += (_body_start(channel, size), body, _FRAME_END)
            else:
                for start in range(0, size, limit):
                    parts += (_body_start(channel, min(limit, size - start)), body[start : start + limit])
                parts.append(_FRAME_END)
        return b"".join(parts)

    def _encode_route(self, destination: Destination, key: str, headers: Headers) -> tuple[bytes, bytes, int]:
        if destination.has_private_keys:
            self._exchanges_with_computed_keys.add(destination.name)
        exchange, key = ("", destination.name) if destination.kind == "queue" else (destination.name, key)
        publish = spec.Basic.Publish(exchange=exchange, routing_key=key, mandatory=not destination.may_drop)
        channel = self._channel.pika.channel_number
        method = pika.frame.Method(channel, publish).marshal() + struct.pack(
            ">BH", spec.FRAME_HEADER, channel
        )
        properties = pika.BasicProperties(
            content_type=destination.content_type,
            content_encoding="UTF-8",
            headers=dict(headers) | self._extra_headers or None,
            delivery_mode=2,
            message_id="",
        )
        # The message id is the last property: cut its empty length off.
        before_id = b"".join(properties.encode())[:-1]
        return method, before_id, _HEADER_FIELDS_BYTES + len(before_id)

    def _write(self, frames: bytes) -> None:
        if self._channel.pika.is_open and not self._channel.failure:
            self.link.connection._output_marshaled_frames([frames])

    def _on_confirm(self, frame: Any) -> None:
        if isinstance(frame.method, spec.Basic.Ack):
            self._confirms.acknowledge(frame.method.delivery_tag, frame.method.multiple)
            self._on_confirmed(self._confirms.prefix)
        else:
            self._give_up("refused a message (nack).", "Look for a queue that is full or has no leader.")

    def _on_returned(self, channel: object, returned: Any, properties: Any, body: bytes) -> None:
        subject = f"routing key `{returned.routing_key}`"
        if returned.exchange in self._exchanges_with_computed_keys:
            subject = f"message `{properties.message_id}`"
        self._give_up(
            f"has no queue for exchange `{returned.exchange}`, {subject}.",
            "If this lasts, bind a queue there: name it in the listener's `queues`.",
        )

    def _give_up(self, problem: str, hint: str) -> None:
        self._confirms.doubt()
        self._channel.fail(Undelivered("rabbitmq", f"RabbitMQ at {self.link.address} {problem}", hint))


def _properties_of_copy(delivery: Delivery) -> Any:
    properties = copy.copy(delivery.properties)
    properties.user_id = None  # the broker refuses any but the publisher's own
    # `CC` would route it to those queues again.
    headers = (delivery.headers or {}).items()
    properties.headers = {
        name: value for name, value in headers if name not in (DELIVERY_COUNT, "CC")
    } or None
    return properties


def size_limit_named_by(error: OutageError) -> int | None:
    """The broker does not announce its `max_message_size`, but names it when refusing a message."""
    match = isinstance(error, Refused) and re.search(r"larger than .*max size (\d+)", error.text)
    return int(match[1]) if match else None
