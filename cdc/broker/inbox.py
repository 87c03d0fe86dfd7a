"""Takes messages from queues in batches. What is not acknowledged comes again after the link closes."""

from collections import deque
from collections.abc import Sequence
from functools import partial
from typing import Any

import msgspec
from pika import spec

from cdc.broker.link import Channel, Connection
from cdc.errors import OutageError
from cdc.worker import current_worker

DELIVERY_COUNT = "x-delivery-count"


class Delivery(msgspec.Struct):
    queue: str
    body: bytes
    message_id: str | None
    content_type: str | None
    headers: dict[str, Any] | None
    tag: int
    properties: Any = None  # all of them, as pika has them

    @property
    def redeliveries(self) -> int:
        """Only a quorum queue counts them."""
        count = (self.headers or {}).get(DELIVERY_COUNT)
        return count if isinstance(count, int) else 0


class Subscription:
    def __init__(self, link: Connection, queues: Sequence[str], prefetch: int) -> None:
        """`prefetch` bounds the unacknowledged messages of each queue, and so the memory. 0 is no bound."""
        self._link = link
        self._was_empty = False
        self._arrived: deque[Delivery] = deque()
        self._last_tag = self._acknowledged = 0
        if worker := current_worker.get():
            worker.messages_in_hand = self._in_hand
        self._channel = channel = Channel(link)
        link.soon(partial(channel.pika.add_on_cancel_callback, link.notifying(self._on_cancelled)))
        on_empty = link.notifying(self._on_empty)
        link.soon(partial(channel.pika.add_callback, on_empty, [spec.Basic.GetEmpty], one_shot=False))
        channel.request(channel.pika.basic_qos, prefetch_count=prefetch)
        for queue in queues:
            self.consume(queue)

    def consume(self, queue: str) -> None:
        self._channel.request(self._channel.pika.basic_consume, queue, partial(self._on_delivery, queue))

    def cancel(self) -> None:
        """Stop consuming. What was delivered can still be acknowledged."""
        for consumer in self._channel.pika.consumer_tags:
            self._channel.request(self._channel.pika.basic_cancel, consumer)

    def take(self, most: int, timeout: float) -> list[Delivery]:
        """Whatever has arrived, as soon as anything has. Empty after `timeout`."""
        self._channel.wait(lambda: self._arrived, timeout)
        self._channel.check()
        return [self._arrived.popleft() for _ in range(min(most, len(self._arrived)))]

    def put_back(self, deliveries: Sequence[Delivery]) -> None:
        """They are taken again, before all others. The broker is not told."""
        self._arrived.extendleft(reversed(deliveries))

    def fetch(self, queue: str) -> Delivery | None:
        """One message from a queue that is not being consumed, or None if it is empty."""
        self._was_empty = False
        self._link.soon(partial(self._channel.pika.basic_get, queue, partial(self._on_delivery, queue)))
        self._link.wait_for_reply(lambda: self._arrived or self._was_empty or self._channel.failure)
        self._channel.check()
        return self._arrived.popleft() if self._arrived else None

    def acknowledge(self, delivery: Delivery, *, and_earlier: bool) -> None:
        self._acknowledged = max(delivery.tag * and_earlier, self._acknowledged + 1)
        self._link.soon(partial(self._channel.pika.basic_ack, delivery.tag, multiple=and_earlier))

    def close(self) -> None:
        self._channel.close()

    def _in_hand(self) -> int:
        return 0 if self._link.failure else max(self._last_tag - self._acknowledged, 0)

    def _on_delivery(self, queue: str, channel: object, method: Any, properties: Any, body: bytes) -> None:
        self._last_tag = method.delivery_tag
        self._arrived.append(
            Delivery(
                queue,
                body,
                properties.message_id,
                properties.content_type,
                properties.headers,
                method.delivery_tag,
                properties,
            )
        )
        # Only a taker that found nothing is waiting.
        if len(self._arrived) == 1:
            with self._link.changed:
                self._link.changed.notify_all()

    def _on_empty(self, frame: object) -> None:
        self._was_empty = True

    def _on_cancelled(self, frame: object) -> None:
        self._channel.fail(OutageError("rabbitmq", f"A queue on {self._link.address} was deleted or moved."))
