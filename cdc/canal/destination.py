"""One destination's subscribers, and the batches that are out with them.

- One subscriber is served: the latest, since an earlier one may be a dead connection of the same client.
- A delivery is acknowledged to the broker only when its batch is, or when the subscriber's filter drops it.
- A rollback requeues nothing: its deliveries stay unacknowledged, in order.
- Batch ids are never reused. One from before a rollback or an outage is ignored, and its changes come again.
"""

import re
import threading
from collections import deque
from contextlib import suppress
from functools import partial
from itertools import count

from cdc.apply.consume import Outlet
from cdc.canal.entries import EntryWriter, template_for
from cdc.canal.spec import CanalSpec, read_event
from cdc.config.declarations import Pipeline
from cdc.errors import CdcError, Stopped
from cdc.record import Delivery
from cdc.transport.base import Subscription
from cdc.transport.choice import connect
from cdc.transport.dead_letters import DeadLetter
from cdc.worker import Worker

MOST_EVENTS = 500  # in a batch
NO_BATCH = -1
_FULL_BYTES = 2 << 20


class Subscriber:
    def __init__(self, table_filter: str) -> None:
        """Raises `re.error`. An empty filter passes all."""
        parts = filter(None, map(str.strip, table_filter.split(",")))
        self._patterns = [re.compile(part, re.IGNORECASE) for part in parts]

    def wants(self, table: str) -> bool:
        return not self._patterns or any(pattern.fullmatch(table) for pattern in self._patterns)


class CanalDestination:
    def __init__(self, spec: CanalSpec) -> None:
        self.spec = spec
        self.changed = threading.Condition()
        self.subscribers: list[Subscriber] = []
        self._subscription: Subscription | None = None
        self._outlet: Outlet | None = None
        self._waiting: deque[Delivery] = deque()
        self._out: dict[int, list[Delivery]] = {}
        self._ids = count(1)
        self._writer = EntryWriter()

    @property
    def is_attached(self) -> bool:
        return self._subscription is not None

    def attach(self, subscription: Subscription, outlet: Outlet) -> None:
        with self.changed:
            self._subscription, self._outlet = subscription, outlet
            self.changed.notify_all()

    def detach(self) -> None:
        """The broker takes back what is unacknowledged."""
        with self.changed:
            self._rewind()
            self._waiting.clear()
            self._subscription = None

    def subscribe(self, subscriber: Subscriber, timeout: float) -> None:
        """Waits a while for the broker, so that the first GET finds what is queued."""
        with self.changed:
            self._rewind()
            self.subscribers.append(subscriber)
            self.changed.notify_all()
            self.changed.wait_for(lambda: self._subscription, timeout)

    def unsubscribe(self, subscriber: Subscriber) -> None:
        with self.changed:
            self.roll_back(subscriber)
            self.subscribers.remove(subscriber)
            self.changed.notify_all()

    def get(self, subscriber: Subscriber, most: int, timeout: float) -> tuple[int, list[bytes]]:
        with self.changed:
            if not (self._subscription and self._serves(subscriber)):
                self.changed.wait(timeout)
                return NO_BATCH, []
            try:
                deliveries, entries = self._next_batch(self._subscription, subscriber, most, timeout)
            except Exception as error:
                # Deliveries are unaccounted for. The worker connects again.
                self.detach()
                if not isinstance(error, CdcError):
                    raise
                return NO_BATCH, []
            if not deliveries:
                return NO_BATCH, []
            batch_id = next(self._ids)
            self._out[batch_id] = deliveries
            return batch_id, entries

    def acknowledge(self, subscriber: Subscriber, batch_id: int) -> None:
        with self.changed:
            if self._subscription and self._serves(subscriber) and batch_id in self._out:
                self._subscription.acknowledge(self._out.pop(batch_id))

    def roll_back(self, subscriber: Subscriber) -> None:
        with self.changed:
            if self._serves(subscriber):
                self._rewind()

    def _serves(self, subscriber: Subscriber) -> bool:
        return self.subscribers[-1:] == [subscriber]

    def _rewind(self) -> None:
        while self._out:
            self._waiting.extendleft(reversed(self._out.popitem()[1]))
        self._writer = EntryWriter()

    def _next_batch(
        self, subscription: Subscription, subscriber: Subscriber, most: int, timeout: float
    ) -> tuple[list[Delivery], list[bytes]]:
        self._waiting += subscription.take(MOST_EVENTS, 0 if self._waiting else timeout)
        deliveries: list[Delivery] = []
        entries: list[bytes] = []
        size = 0
        while self._waiting and len(deliveries) < most and size < _FULL_BYTES:
            delivery = self._waiting.popleft()
            if written := self._write(delivery, subscriber):
                deliveries.append(delivery)
                entries += written
                size += sum(map(len, written))
            else:
                subscription.acknowledge([delivery])
        return deliveries, entries

    def _write(self, delivery: Delivery, subscriber: Subscriber) -> list[bytes]:
        try:
            event = read_event(delivery.body)
            table = template_for(bytes(event.schema), self.spec.time_zone)
            return self._writer.write(event, table) if subscriber.wants(table.name) else []
        except Exception as error:  # nothing here depends on a server, so it would fail again
            assert self._outlet
            problem = "not an event that the port can read"
            self._outlet.dead_letter([DeadLetter.of_unreadable(delivery, self.spec.name, problem, error)])
            return []


_LOOK_SECONDS = 0.25


def supply(destination: CanalDestination, pipeline: Pipeline, worker: Worker) -> None:
    """Keeps it joined to its queue until told to stop. Its clients see an outage only as empty batches."""
    with suppress(Stopped):
        while True:
            worker.outlast_outages(partial(_supply_while_subscribed, destination, pipeline, worker))


def _supply_while_subscribed(destination: CanalDestination, pipeline: Pipeline, worker: Worker) -> None:
    # With no client nothing is taken: the broker would tire of waiting for the ack, and the port of
    # another process may have one.
    spec = destination.spec
    with connect(pipeline, worker.name, spec) as transport:
        transport.topology.declare(spec.input_queues())
        while not (destination.subscribers and transport.locks.acquire(spec.name)):
            if destination.subscribers:
                worker.standing_by("another process is serving a client of this destination")
            else:
                worker.working()
            _pause(destination, worker)
            transport.check()
        # Twice a batch, so that the next one arrives while the client works on this one.
        subscription = transport.subscribe(spec.input_queues(), prefetch=2 * MOST_EVENTS)
        worker.unacknowledged = subscription.unacknowledged
        destination.attach(subscription, Outlet(transport, spec.name, worker))
        try:
            while destination.subscribers and destination.is_attached:
                worker.working()
                _pause(destination, worker)
                subscription.take(0, 0)  # raises if it has failed
        finally:
            destination.detach()


def _pause(destination: CanalDestination, worker: Worker) -> None:
    with destination.changed:
        destination.changed.wait(_LOOK_SECONDS)
    worker.sleep(0)
