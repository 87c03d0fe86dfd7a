"""Goes through the dead letters. They stay in their queue, unacknowledged, until they are removed."""

import sys
from contextlib import closing

from cdc.record import Delivery
from cdc.transport.base import Backlog
from cdc.transport.dead_letters import DeadLetter, DeadLetterQueue, read_letter
from cdc.transport.rabbitmq.conversion import convert_outdated
from cdc.transport.rabbitmq.publisher import RabbitPublisher
from cdc.transport.rabbitmq.queues import Queues
from cdc.transport.rabbitmq.subscription import RENEWED_AFTER, RabbitSubscription, redeliveries, renew

_LARGEST_PREFETCH = 65_535
_ARRIVAL_SECONDS = 5
_SETTLING_ROUND_TRIPS = 3


class RabbitDeadLetters(DeadLetterQueue):
    def __init__(self, queues: Queues) -> None:
        self._connection, self._queues = queues.connection, queues
        self._subscription = RabbitSubscription(self._connection, _LARGEST_PREFETCH)
        self._has_removed = False
        self._copies: dict[int, list[Delivery]] = {}  # by the identity of their letter
        self._ready_for_retries: set[str] = set()

    def close(self) -> None:
        if self._has_removed and not self._connection.failure:
            self._wait_for_removals()
        self._subscription.close()

    def letters(self) -> list[DeadLetter]:
        # Copying leaves two of a letter if it is cut short.
        by_body: dict[bytes, list[Delivery]] = {}
        for delivery in self._take_all():
            by_body.setdefault(delivery.body, []).append(delivery)
        letters = list(map(read_letter, by_body))
        self._copies = dict(zip(map(id, letters), by_body.values(), strict=True))
        return letters

    def resend(self, letter: DeadLetter) -> None:
        record = letter.original()
        if (queue := record.destination.name) not in self._ready_for_retries:
            convert_outdated(self._queues, [queue])  # it must not be about to be replaced
            self._ready_for_retries.add(queue)
        with closing(RabbitPublisher(self._connection)) as publisher:
            publisher.publish_and_wait([record])

    def remove(self, letter: DeadLetter) -> None:
        self._has_removed = True
        self._subscription.acknowledge(self._copies.pop(id(letter)))

    def _wait_for_removals(self) -> None:
        """A busy channel holds acknowledgements back from a quorum queue, and forgets them if it closes.

        It passes them on once the queue has caught up, and a fetch is answered only after that.
        """
        for _ in range(_SETTLING_ROUND_TRIPS):
            self._subscription.fetch(self._queues.dead_letters)

    def _take_all(self) -> list[Delivery]:
        queue = self._queues.dead_letters
        convert_outdated(self._queues, [queue])
        if not (count := self._ready()):
            return []
        # Not fetched one by one: that slows a quorum queue down with each that is unacknowledged.
        for _ in range(count // _LARGEST_PREFETCH + 1):
            self._subscription.consume(queue)
        deliveries: list[Delivery] = []
        while len(deliveries) < count and (arrived := self._take()):
            deliveries += arrived
        # Each listing counts as a delivery, and a policy can put a limit even on this queue.
        worn = [each for each in deliveries if redeliveries(each) >= RENEWED_AFTER]
        if renew(self._connection, self._subscription, worn):
            self._has_removed = True
            deliveries = [each for each in deliveries if redeliveries(each) < RENEWED_AFTER]
            awaited = {each.body for each in worn}
            while awaited and (arrived := self._take()):
                deliveries += arrived
                awaited -= {each.body for each in arrived}
        self._subscription.cancel()
        return deliveries + self._subscription.take(sys.maxsize, 0)

    def _take(self) -> list[Delivery]:
        """Empty if another command has taken the rest."""
        while not (arrived := self._subscription.take(sys.maxsize, _ARRIVAL_SECONDS)) and self._ready():
            pass
        return arrived

    def _ready(self) -> int:
        return (self._queues.backlog(self._queues.dead_letters) or Backlog(0, 0)).records
