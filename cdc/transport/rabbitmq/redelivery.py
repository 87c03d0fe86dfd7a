"""Keeps messages away from a delivery limit that cdc did not set and cannot lift.

A quorum queue counts each time that a message is delivered and not acknowledged, and drops it at the
limit. Every restart during an outage counts. A copy starts again from 0, at the end of the queue.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Self

from cdc.record import Delivery, Destination, Record
from cdc.transport.base import (
    UndeliveredError,
)
from cdc.transport.rabbitmq.connection import Connection
from cdc.transport.rabbitmq.publisher import BlockedError, RabbitPublisher
from cdc.transport.rabbitmq.queues import describe_queue
from cdc.transport.rabbitmq.settings import RabbitMQSettings
from cdc.transport.rabbitmq.subscription import RabbitSubscription, redeliveries
from cdc.worker import beat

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
