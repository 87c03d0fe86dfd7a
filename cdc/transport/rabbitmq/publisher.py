"""Publishes persistent, mandatory messages on one channel, many in flight, and counts their confirms."""

import copy
import struct
import time
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import pika
import pika.frame
from pika import spec

from cdc.record import MAX_NAME_BYTES, Delivery, Destination, Headers, Record, short_id
from cdc.transport.base import Confirms, Publisher, TransportError, UndeliveredError
from cdc.transport.rabbitmq.connection import Channel, Connection

DELIVERY_COUNT = "x-delivery-count"

_SILENCE_SECONDS = 5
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


class BlockedError(TransportError):
    """The broker has an alarm, and reads nothing more from a connection that publishes."""

    def __init__(self, connection: Connection) -> None:
        super().__init__(
            f"RabbitMQ at {connection.address} is blocking publishers: {connection.blocked_by}.",
            "Free its memory or disk (see `rabbitmq-diagnostics alarms`). Publishing then resumes.",
        )


class RabbitPublisher(Publisher):
    def __init__(
        self,
        connection: Connection,
        extra_headers: Headers = (),
        on_confirmed: Callable[[int], None] = lambda number: None,
    ) -> None:
        self.connection = connection
        self.name = f"RabbitMQ at {connection.address}"
        self._last_confirmed, self._in_order_at = 0, time.monotonic()
        self._on_confirmed = on_confirmed
        self._extra_headers = extra_headers
        self._confirms = Confirms()
        self._exchanges_with_computed_keys: set[str] = set()
        self._channel = channel = Channel(connection, publishes=True)
        self._encoded = lru_cache(4096)(self._encode_route)
        connection.soon(partial(channel.pika.add_on_return_callback, connection.notifying(self._on_returned)))
        channel.request(channel.pika.confirm_delivery, connection.notifying(self._on_confirm))

    @property
    def confirmed(self) -> int:
        return self._confirms.prefix

    def publish(self, records: Sequence[Record]) -> int:
        self._channel.check()
        frames = self._frames(records)
        self.sent += len(records)
        self.connection.soon(partial(self._write, frames))
        return len(frames)

    def forward(self, deliveries: Sequence[Delivery], queue: str) -> None:
        """Publish copies, with the properties that their publishers gave them, without waiting."""
        self._channel.check()
        copies = [(delivery.body, _properties_of_copy(delivery)) for delivery in deliveries]
        self.sent += len(copies)

        def send() -> None:
            for body, properties in copies:
                self._channel.pika.basic_publish("", queue, body, properties, mandatory=True)

        self.connection.soon(send)

    def wait(self, number: int, timeout: float) -> bool:
        return self._channel.wait(lambda: self._confirms.prefix >= number, timeout)

    def check(self) -> None:
        self._channel.check()

    def close(self) -> None:
        self._channel.close()

    def blockage(self) -> TransportError | None:
        if self.connection.blocked_by:
            return BlockedError(self.connection)
        now, confirmed = time.monotonic(), self.confirmed
        if confirmed == self.sent or confirmed != self._last_confirmed:
            self._last_confirmed, self._in_order_at = confirmed, now
        elif now - self._in_order_at > _SILENCE_SECONDS:
            return TransportError(
                f"{self.name} has confirmed nothing for {_SILENCE_SECONDS} s.",
                "Look for a quorum queue that has lost its majority. Publishing resumes by itself.",
            )
        return None

    def _frames(self, records: Sequence[Record]) -> bytes:
        # pika encodes each route once. Its basic_publish would encode it again for every message,
        # which costs more than reading and decoding the change did.
        channel = self._channel.pika.channel_number
        limit = self.connection.pika.params.frame_max - _FRAME_OVERHEAD
        parts: list[bytes] = []
        destination = key = headers = None
        for record in records:
            body, identifier = record.body, record.id.encode()
            id_size, size = len(identifier), len(body)
            if id_size > MAX_NAME_BYTES:
                identifier = short_id(record.id).encode()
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
            headers=dict(headers + self._extra_headers) or None,
            delivery_mode=2,
            message_id="",
        )
        # The message id is the last property: cut its empty length off.
        before_id = b"".join(properties.encode())[:-1]
        return method, before_id, _HEADER_FIELDS_BYTES + len(before_id)

    def _write(self, frames: bytes) -> None:
        if self._channel.pika.is_open and not self._channel.failure:
            self.connection.pika._output_marshaled_frames([frames])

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
        self._channel.fail(UndeliveredError(f"{self.name} {problem}", hint))


def _properties_of_copy(delivery: Delivery) -> Any:
    properties = copy.copy(delivery.original)
    properties.user_id = None  # the broker refuses any but the publisher's own
    # `CC` would route it to those queues again.
    headers = delivery.headers.items()
    properties.headers = {
        name: value for name, value in headers if name not in (DELIVERY_COUNT, "CC")
    } or None
    return properties
