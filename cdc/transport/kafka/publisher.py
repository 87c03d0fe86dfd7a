"""Produces records, many in flight, and counts the unbroken run that the brokers have acknowledged."""

import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from cdc.errors import CdcError
from cdc.record import EVERY_PARTITION, ID_HEADER, Destination, Headers, Record
from cdc.transport.base import Publisher, TransportError
from cdc.transport.kafka.client import Clients
from cdc.transport.kafka.settings import FIXED_PROPERTIES
from cdc.transport.kafka.topics import Topic

_SILENCE_SECONDS = 5
_PATIENCE_SECONDS = 60  # then capture starts again, so that a reload can give it other brokers
_POLL_SECONDS = 0.05
_BATCH_BYTES = 1_000_000
_HELD_BYTES = 300  # what librdkafka keeps beside each body
_DEFAULT_PROPERTIES = {
    # A broker takes any sequence number from a producer that is new to a partition. So with more in
    # flight, a second batch could pass a first that has to be sent again.
    "max.in.flight": 1,
    "compression.type": "lz4",
    "topic.metadata.propagation.max.ms": 5000,  # how long records wait for a topic that was deleted
}


class _Batch:
    def __init__(self, last_number: int, unacknowledged: int) -> None:
        self.last_number, self.unacknowledged = last_number, unacknowledged


class KafkaPublisher(Publisher):
    def __init__(
        self,
        clients: Clients,
        topic_of: Callable[[Destination], Topic],
        headers: Headers,
        on_confirmed: Callable[[int], None],
    ) -> None:
        self.name = clients.name
        self._clients, self._topic_of, self._on_confirmed = clients, topic_of, on_confirmed
        self._headers = _as_text(headers)
        self._batches: deque[_Batch] = deque()
        self._confirmed = 0
        self._moved_at = time.monotonic()
        self._failure: TransportError | None = None
        self._changed = threading.Condition()
        # By the size of batch that their topics take: librdkafka has one limit, and splits no refused batch.
        self._producers: dict[int, Producer] = {}
        self._pollers: list[threading.Thread] = []
        self._is_closed = False

    @property
    def confirmed(self) -> int:
        return self._confirmed

    def publish(self, records: Sequence[Record]) -> int:
        self.check()
        if self._confirmed == self.sent:
            self._moved_at = time.monotonic()
        self.sent += len(records)
        # One more than its records, so that it cannot end before all are handed over.
        batch = _Batch(self.sent, len(records) + 1)
        self._batches.append(batch)
        try:
            size = self._produce(records, batch)
        except CdcError as error:
            self._fail(TransportError.of(error))
            raise
        self._acknowledge(batch)
        return size

    def wait(self, number: int, timeout: float) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._confirmed >= number or self._failure, timeout)
        if self._confirmed < number:
            self.check()
        return self._confirmed >= number

    def check(self) -> None:
        if self._silent_seconds() > _PATIENCE_SECONDS:
            self._fail(self._clients.silence(f"has confirmed nothing for {_PATIENCE_SECONDS} s"))
        if self._failure:
            raise self._failure

    def blockage(self) -> TransportError | None:
        if self._silent_seconds() < _SILENCE_SECONDS:
            return None
        if refusal := self._clients.refusal():
            return TransportError.of(refusal)
        return self._clients.silence(f"has confirmed nothing for {_SILENCE_SECONDS} s")

    def close(self) -> None:
        self._fail(TransportError(f"The connection to {self.name} is closed."))
        self._is_closed = True
        for poller in self._pollers:
            poller.join()
        while self._producers:
            producer = self._producers.popitem()[1]
            producer.purge()  # or closing would wait for the broker
            with suppress(KafkaException):
                producer.close()

    def _silent_seconds(self) -> float:
        return 0 if self._confirmed == self.sent else time.monotonic() - self._moved_at

    def _produce(self, records: Sequence[Record], batch: _Batch) -> int:
        def on_delivery(error: KafkaError | None, message: Message) -> None:
            if error:
                self._fail(self._clients.refused(f"records for `{message.topic()}`", error))
            else:
                self._acknowledge(batch)

        size, destination = _HELD_BYTES * len(records), None
        try:
            for record in records:
                if record.destination is not destination:
                    destination = record.destination
                    name, topic = destination.name, self._topic_of(destination)
                    produce: Any = self._producer(topic.batch_bytes).produce
                headers = [(ID_HEADER, record.id), *self._headers]
                if record.headers:
                    headers += _as_text(record.headers)
                body, key = None if record.is_tombstone else record.body, record.key or None
                size += len(record.body)
                if (partition := record.partition) is None:
                    produce(name, body, key, on_delivery=on_delivery, headers=headers)
                elif partition != EVERY_PARTITION:
                    produce(name, body, key, partition % topic.partitions, on_delivery, headers=headers)
                else:
                    with self._changed:
                        batch.unacknowledged += topic.partitions - 1
                    for partition in range(topic.partitions):
                        produce(name, body, key, partition, on_delivery, headers=headers)
        except KafkaException as error:
            raise self._failure or self._clients.refused(f"records for `{name}`", error.args[0]) from None
        return size

    def _producer(self, batch_bytes: int) -> Producer:
        if batch_bytes not in self._producers:
            sizes = {
                "batch.size": min(batch_bytes, _BATCH_BYTES),
                "message.max.bytes": max(batch_bytes, 1000),
            }
            self._producers[batch_bytes] = producer = _make_producer(self._clients, sizes)
            self._pollers.append(
                threading.Thread(target=self._poll, args=[producer], name="kafka", daemon=True)
            )
            self._pollers[-1].start()
        return self._producers[batch_bytes]

    def _poll(self, producer: Producer) -> None:
        while not self._is_closed:
            try:
                producer.poll(_POLL_SECONDS)
            except KafkaException as error:  # the producer has given up
                self._fail(self._clients.refused("records", error.args[0]))

    def _acknowledge(self, batch: _Batch) -> None:
        with self._changed:
            batch.unacknowledged -= 1
            if batch.unacknowledged or self._failure:
                return
            while self._batches and not self._batches[0].unacknowledged:
                self._confirmed, self._moved_at = self._batches.popleft().last_number, time.monotonic()
                self._on_confirmed(self._confirmed)
            self._changed.notify_all()

    def _fail(self, failure: TransportError) -> None:
        with self._changed:
            self._failure = self._failure or failure
            self._changed.notify_all()


def check_properties(clients: Clients) -> None:
    """Some are refused only beside ours, and a producer is not made until there is a record for it."""
    if clients.settings.properties:
        _make_producer(clients, {"bootstrap.servers": ""}).close()


def _make_producer(clients: Clients, properties: Mapping[str, object]) -> Producer:
    return clients.make(
        Producer, {**_DEFAULT_PROPERTIES, **properties, **clients.settings.properties, **FIXED_PROPERTIES}
    )


def _as_text(headers: Headers) -> list[tuple[str, str]]:
    return [(name, str(value).lower() if isinstance(value, bool) else str(value)) for name, value in headers]
