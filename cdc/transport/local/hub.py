"""The queues of the process that captures. What they lose at a stop, capture reads again from the binlog."""

import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from functools import cache

from cdc.record import Delivery, Headers, Record
from cdc.transport.base import Backlog, Subscription, TransportError


class _Queue:
    def __init__(self) -> None:
        self.ready: deque[Delivery] = deque()
        self.out: dict[int, tuple[Delivery, LocalSubscription]] = {}  # by tag, in the order of taking
        self.subscriptions: list[LocalSubscription] = []


class Hub:
    """A record's tag is its number among all that were ever put."""

    def __init__(self) -> None:
        self.is_hosted = False  # this process runs the consumers. Any other leaves records in the state.
        self.is_leading = False  # and it holds the lease
        self.changed = threading.Condition()
        self.queues: dict[str, _Queue] = {}
        self.locks: dict[str, object] = {}
        self.listeners: defaultdict[str, dict[object, Callable[[bytes], None]]] = defaultdict(dict)
        self._count = 0

    def declare(self, queues: Iterable[str]) -> list[str]:
        with self.changed:
            missing = [name for name in queues if name not in self.queues]
            self.queues |= {name: _Queue() for name in missing}
            return missing

    def delete(self, queue: str) -> None:
        with self.changed:
            for subscription in self.queues.pop(queue).subscriptions:
                subscription.fail(TransportError(f"The queue `{queue}` was deleted."))

    def purge(self, queue: str) -> None:
        """What is out with a consumer is forgotten too."""
        with self.changed:
            self.queues[queue].ready.clear()
            self.queues[queue].out.clear()

    def backlog(self, queue: str) -> Backlog | None:
        found = self.queues.get(queue)
        return Backlog(len(found.ready), len(found.subscriptions)) if found else None

    def put(self, queue: str, records: Sequence[Record], headers: Headers = ()) -> int:
        """Returns the last one's tag."""
        with self.changed:
            found = self.queues[queue]
            found.ready += (
                Delivery(
                    queue,
                    each.body,
                    each.id,
                    each.destination.content_type,
                    dict(each.headers + headers),
                    tag,
                )
                for tag, each in enumerate(records, self._count + 1)
            )
            self._count = last = self._count + len(records)
            self.changed.notify_all()
        for subscription in found.subscriptions:
            subscription.on_arrival()
        return last

    def is_finished(self, queue: str, tag: int) -> bool:
        """Whether the queue's records up to that one are all acknowledged."""
        with self.changed:
            found = self.queues[queue]
            return not (found.ready and found.ready[0].tag <= tag) and min(found.out, default=tag + 1) > tag


@cache
def hub_of(pipeline: str) -> Hub:
    return Hub()


class LocalSubscription(Subscription):
    def __init__(self, hub: Hub, queues: Sequence[str], prefetch: int) -> None:
        self._hub, self._prefetch = hub, prefetch
        self._failure: TransportError | None = None
        with hub.changed:
            self._queues = {name: hub.queues[name] for name in queues}
            for queue in self._queues.values():
                queue.subscriptions = [*queue.subscriptions, self]

    def take(self, most: int, timeout: float) -> list[Delivery]:
        taken: list[Delivery] = []
        with self._hub.changed:
            if timeout:
                self._hub.changed.wait_for(
                    lambda: self._failure or any(map(self._on_offer, self._queues.values())), timeout
                )
            if self._failure:
                raise self._failure
            for queue in self._queues.values():
                for _ in range(min(most - len(taken), self._on_offer(queue))):
                    taken.append(delivery := queue.ready.popleft())
                    queue.out[delivery.tag] = delivery, self
        return taken

    def acknowledge(self, deliveries: Sequence[Delivery]) -> None:
        with self._hub.changed:
            for delivery in deliveries if not self._failure else ():
                self._queues[delivery.queue].out.pop(delivery.tag, None)
            self._hub.changed.notify_all()

    def unacknowledged(self) -> int:
        with self._hub.changed:
            return sum(holder is self for queue in self._queues.values() for _, holder in queue.out.values())

    def close(self) -> None:
        self.fail(TransportError("The subscription has ended."))

    def fail(self, failure: TransportError) -> None:
        with self._hub.changed:
            self._failure = self._failure or failure
            for queue in self._queues.values():
                queue.subscriptions = [each for each in queue.subscriptions if each is not self]
                held = [
                    queue.out.pop(tag)[0] for tag, (_, holder) in list(queue.out.items()) if holder is self
                ]
                queue.ready = deque(sorted((*held, *queue.ready), key=lambda each: each.tag))
            self._hub.changed.notify_all()
        for subscription in (
            self,
            *(each for queue in self._queues.values() for each in queue.subscriptions),
        ):
            subscription.on_arrival()

    def _on_offer(self, queue: _Queue) -> int:
        return max(min(len(queue.ready), self._prefetch * len(queue.subscriptions) - len(queue.out)), 0)
