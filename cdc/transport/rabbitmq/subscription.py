"""Takes messages from queues, and keeps them away from a delivery limit that cdc cannot lift.

A quorum queue counts each time that a message is delivered and not acknowledged, and drops it at the
limit. Every restart during an outage counts. A copy starts again from 0, at the end of the queue.
"""

from bisect import bisect_right
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Self

from pika import spec

from cdc.record import Delivery, Destination, Record
from cdc.transport.base import Confirms, Subscription, TransportError, UndeliveredError
from cdc.transport.rabbitmq.connection import Channel, Connection
from cdc.transport.rabbitmq.publisher import DELIVERY_COUNT, BlockedError, RabbitPublisher
from cdc.transport.rabbitmq.queues import describe_queue
from cdc.transport.rabbitmq.settings import RabbitMQSettings
from cdc.worker import beat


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
        channel.on_failure = lambda: self.on_arrival()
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
            self.on_arrival()

    def _on_empty(self, frame: object) -> None:
        self._was_empty = True

    def _on_cancelled(self, frame: object) -> None:
        self._channel.fail(TransportError(f"A queue on {self._connection.address} was deleted or moved."))


_WAKE_SECONDS = 1
_TO_NO_QUEUE = Record(Destination("", may_drop=True), b"", "probe")


class Copier:
    """Copies deliveries to the end of a queue, so that the originals can be acknowledged.

    It has a connection of its own, as the broker reads no acknowledgements on one that it has blocked.
    """

    def __init__(self, settings: RabbitMQSettings) -> None:
        self._connection = Connection(settings, "copy")

    def __enter__(self) -> Self:
        """Raises `BlockedError` while the broker has an alarm, which it tells only those who publish."""
        try:
            self.publisher = RabbitPublisher(self._connection)
            for _ in range(2):  # the first still gets through
                self.publisher.publish([_TO_NO_QUEUE])
                while not (self._connection.blocked_by or self._is_confirmed()):
                    pass
            if self._connection.blocked_by:
                raise BlockedError(self._connection)
        except BaseException:
            self._connection.close()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self._connection.close()

    def copy(self, deliveries: Sequence[Delivery], queue: str) -> None:
        """Waits for the confirms however long they take: the originals may not survive being given back."""
        self.publisher.forward(deliveries, queue)
        while not self._is_confirmed():
            pass

    def _is_confirmed(self) -> bool:
        beat()
        return self.publisher.wait(self.publisher.sent, _WAKE_SECONDS)


# Well below the default limit, as a policy may have set a lower one that AMQP does not show.
RENEWED_AFTER = 3
_ARRIVAL_SECONDS = 0.5


def subscribe(connection: Connection, queues: Sequence[str], prefetch: int) -> RabbitSubscription:
    """Consume the queues, after renewing the messages that are close to a limit."""
    subscription = RabbitSubscription(connection, prefetch)
    taken: list[Delivery] = []
    for queue in queues:
        subscription.consume(queue)
        declared = describe_queue(connection, queue)
        if not (declared and declared.delivery_limit):
            continue
        most = min(RENEWED_AFTER, declared.delivery_limit)
        # Those that were delivered before come first.
        while arrived := subscription.take(prefetch, _ARRIVAL_SECONDS):
            ours = [each for each in arrived if each.queue == queue]
            worn = [each for each in ours if redeliveries(each) >= most]
            renewed = {each.tag for each in worn} if renew(connection, subscription, worn) else set()
            taken += [each for each in arrived if each.tag not in renewed]
            if len(renewed) < len(ours):
                break
    subscription.put_back(taken)
    return subscription


def renew(connection: Connection, subscription: RabbitSubscription, deliveries: Sequence[Delivery]) -> bool:
    """Replace deliveries of one queue by copies. False if there are none, or the broker takes none now."""
    if deliveries:
        with suppress(BlockedError, UndeliveredError), Copier(connection.settings) as copier:
            copier.copy(deliveries, deliveries[0].queue)
            subscription.acknowledge(deliveries)
            return True
    return False
