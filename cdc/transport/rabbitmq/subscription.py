"""Takes messages from queues in batches. What is not acknowledged comes again after the connection closes."""

from bisect import bisect_right
from collections import deque
from collections.abc import Sequence
from functools import partial
from typing import Any

from pika import spec

from cdc.record import Delivery
from cdc.transport.base import (
    Confirms,
    Subscription,
    TransportError,
)
from cdc.transport.rabbitmq.connection import Channel, Connection

DELIVERY_COUNT = "x-delivery-count"


def redeliveries(delivery: Delivery) -> int:
    """Only a quorum queue counts them."""
    count = delivery.headers.get(DELIVERY_COUNT)
    return count if isinstance(count, int) else 0


class RabbitSubscription(Subscription):
    def __init__(self, connection: Connection, prefetch: int) -> None:
        self._connection = connection
        self._was_empty = False
        self._arrived: deque[Delivery] = deque()
        self._delivered = self._acknowledged = 0
        self._acknowledgements = Confirms()
        self._channel = channel = Channel(connection)
        connection.soon(
            partial(channel.pika.add_on_cancel_callback, connection.notifying(self._on_cancelled))
        )
        on_empty = connection.notifying(self._on_empty)
        connection.soon(partial(channel.pika.add_callback, on_empty, [spec.Basic.GetEmpty], one_shot=False))
        channel.request(channel.pika.basic_qos, prefetch_count=prefetch)

    def consume(self, queue: str) -> None:
        self._channel.request(self._channel.pika.basic_consume, queue, partial(self._on_delivery, queue))

    def cancel(self) -> None:
        """Stop consuming. What was delivered can still be acknowledged."""
        for consumer in self._channel.pika.consumer_tags:
            self._channel.request(self._channel.pika.basic_cancel, consumer)

    def take(self, most: int, timeout: float) -> list[Delivery]:
        self._channel.wait(lambda: self._arrived, timeout)
        self._channel.check()
        return [self._arrived.popleft() for _ in range(min(most, len(self._arrived)))]

    def put_back(self, deliveries: Sequence[Delivery]) -> None:
        """They are taken again, before all others. The broker is not told."""
        self._arrived.extendleft(reversed(deliveries))

    def fetch(self, queue: str) -> Delivery | None:
        """One message from a queue that is not being consumed, or None if it is empty."""
        self._was_empty = False
        self._connection.soon(partial(self._channel.pika.basic_get, queue, partial(self._on_delivery, queue)))
        self._connection.wait_for_reply(lambda: self._arrived or self._was_empty or self._channel.failure)
        self._channel.check()
        return self._arrived.popleft() if self._arrived else None

    def acknowledge(self, deliveries: Sequence[Delivery]) -> None:
        tags = sorted(delivery.tag for delivery in deliveries)
        for tag in tags:
            self._acknowledgements.acknowledge(tag, multiple=False)
        self._acknowledged += len(tags)
        # One frame serves those that have nothing unacknowledged before them.
        unbroken = bisect_right(tags, self._acknowledgements.prefix)
        for number in range(max(unbroken - 1, 0), len(tags)):
            ack = partial(self._channel.pika.basic_ack, tags[number], multiple=0 < number < unbroken)
            self._connection.soon(ack)

    def unacknowledged(self) -> int:
        return 0 if self._connection.failure else self._delivered - self._acknowledged

    def close(self) -> None:
        self._channel.close()

    def _on_delivery(self, queue: str, channel: object, method: Any, properties: Any, body: bytes) -> None:
        self._delivered = method.delivery_tag
        self._arrived.append(
            Delivery(
                queue,
                body,
                properties.message_id,
                properties.content_type,
                properties.headers or {},
                method.delivery_tag,
                properties,
            )
        )
        # Only a taker that found nothing is waiting.
        if len(self._arrived) == 1:
            with self._connection.changed:
                self._connection.changed.notify_all()

    def _on_empty(self, frame: object) -> None:
        self._was_empty = True

    def _on_cancelled(self, frame: object) -> None:
        self._channel.fail(TransportError(f"A queue on {self._connection.address} was deleted or moved."))
