"""The transport's interfaces, over the hub and the parcels."""

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager

from msgspec.structs import replace

from cdc.config.declarations import Pipeline
from cdc.findings import Finding, advice, ok
from cdc.record import Headers, Record
from cdc.state.store import Store
from cdc.transport.base import (
    Backlog,
    ImmediatePublisher,
    Locks,
    Publisher,
    RecordTooLargeError,
    Topology,
    Transport,
    TransportError,
    UndeliveredError,
)
from cdc.transport.dead_letters import DeadLetter, DeadLetterQueue, dead_letter_queue, read_letter
from cdc.transport.local.hub import LocalSubscription, hub_of
from cdc.transport.local.parcels import Parcel, count_parcelled, opened_store, prefix_of, store_parcel


class Local(Transport, Locks, Topology):
    max_record_bytes = 16 << 20
    max_record_hint = "Leave the large columns out of the consumer's `columns`"

    def __init__(self, pipeline: Pipeline) -> None:
        super().__init__(pipeline)
        self.locks = self.topology = self
        self.hub = hub_of(pipeline.settings.name)
        self.dead_letter_queue = dead_letter_queue(pipeline.settings.name)
        self._subscriptions: list[LocalSubscription] = []
        self._is_closed = False

    def publisher(
        self, headers: Headers = (), on_confirmed: Callable[[int], None] = lambda number: None
    ) -> Publisher:
        return _LocalPublisher(self, headers, on_confirmed)

    def subscribe(self, queues: Sequence[str], prefetch: int) -> LocalSubscription:
        self._subscriptions.append(subscription := LocalSubscription(self.hub, queues, prefetch))
        return subscription

    def notify(self, topic: str, body: bytes) -> None:
        for on_notice in list(self.hub.listeners[topic].values()):
            on_notice(body)

    def listen(self, topic: str, on_notice: Callable[[bytes], None]) -> None:
        self.hub.listeners[topic][self] = on_notice

    @contextmanager
    def dead_letters(self) -> Iterator[DeadLetterQueue]:
        with opened_store(self.pipeline.settings) as store:
            letters = _LocalDeadLetters(self, store)
            try:
                yield letters
            finally:
                letters.save()

    def is_available(self) -> bool:
        return self.hub.is_leading

    def findings(self) -> Iterator[Finding]:
        if names := [consumer.name for consumer in self.pipeline.consumers]:
            yield ok(f"These run in capture's process, and need no broker: {', '.join(names)}.")
        if count := (self.backlog(self.dead_letter_queue) or Backlog(0, 0)).records:
            yield advice(f"Dead letters are waiting: {count}.", "See `cdc dead list`.")

    def check(self) -> None:
        if self._is_closed:
            raise TransportError("The local transport is closed.")

    def close(self) -> None:
        self._is_closed = True
        for subscription in self._subscriptions:
            subscription.close()
        with self.hub.changed:
            for listeners in list(self.hub.listeners.values()):
                listeners.pop(self, None)
            for name in list(self.hub.locks):
                self.release(name)

    def acquire(self, name: str) -> bool:
        return self.hub.is_leading and self.hub.locks.setdefault(name, self) is self

    def release(self, name: str) -> None:
        with self.hub.changed:
            if self.hub.locks.get(name) is self:
                del self.hub.locks[name]

    def declare(self, queues: Collection[str] | None = None) -> list[str]:
        missing = self.hub.declare(self.pipeline.queues() if queues is None else queues)
        return missing if self.hub.is_hosted else []

    def restore(self, lost: deque[str]) -> None:
        lost += self.declare()

    def backlog(self, queue: str) -> Backlog | None:
        if queue != self.dead_letter_queue:
            return self.hub.backlog(queue)
        with opened_store(self.pipeline.settings) as store:
            return Backlog(count_parcelled(store, queue), 0)

    def purge(self, queue: str) -> None:
        self.hub.purge(queue)


class _LocalPublisher(ImmediatePublisher):
    name = "The local transport"

    def __init__(self, transport: Local, headers: Headers, on_confirmed: Callable[[int], None]) -> None:
        super().__init__(headers, on_confirmed)
        self._transport = transport

    def check(self) -> None:
        self._transport.check()
        super().check()

    def _store(self, records: Sequence[Record]) -> None:
        transport, by_queue = self._transport, defaultdict[str, list[Record]](list)
        for record in records:
            by_queue[record.destination.name].append(record)
        if (size := max(len(record.body) for record in records)) > (limit := transport.max_record_bytes):
            raise RecordTooLargeError(f"A record has {size} bytes; the limit is {limit}.", limit)
        if unknown := by_queue.keys() - {transport.dead_letter_queue} - self._queues(by_queue):
            raise UndeliveredError(f"No view or consumer reads `{min(unknown)}`.")
        for queue, some in by_queue.items():
            self._deliver(queue, some)

    def _queues(self, wanted: Collection[str]) -> set[str]:
        hub = self._transport.hub
        return hub.queues.keys() & wanted if hub.is_hosted else set(self._transport.pipeline.queues())

    def _deliver(self, queue: str, records: list[Record]) -> None:
        transport = self._transport
        if transport.hub.is_hosted and queue != transport.dead_letter_queue:
            transport.hub.put(queue, records, self._headers)
            return
        with opened_store(transport.pipeline.settings) as store:
            store_parcel(
                store, queue, [replace(each, headers=each.headers + self._headers) for each in records]
            )


class _LocalDeadLetters(DeadLetterQueue):
    def __init__(self, transport: Local, store: Store) -> None:
        self._transport, self._store = transport, store
        self._parcels: dict[str, list[Record]] = {}
        self._removed: set[str] = set()

    def letters(self) -> list[DeadLetter]:
        for name in self._store.names(prefix_of(self._transport.dead_letter_queue)):
            if parcel := self._store.load(name, Parcel):
                self._parcels[name] = parcel.records
        # A removal that is cut short leaves two of a letter.
        bodies = dict.fromkeys(record.body for records in self._parcels.values() for record in records)
        return list(map(read_letter, bodies))

    def resend(self, letter: DeadLetter) -> None:
        self._transport.publisher().publish_and_wait([letter.original()])

    def remove(self, letter: DeadLetter) -> None:
        self._removed.add(letter.id)

    def save(self) -> None:
        for name, records in self._parcels.items():
            if len(kept := [each for each in records if each.id not in self._removed]) < len(records):
                if kept:
                    store_parcel(self._store, self._transport.dead_letter_queue, kept)
                self._store.delete(name)
