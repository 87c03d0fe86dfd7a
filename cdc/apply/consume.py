"""The loop of a consumer: take a batch, handle it, dead-letter what can never succeed, then acknowledge.

Nothing is ever requeued. A batch stays unacknowledged through an outage, and a process that dies with one
leaves it to the transport to deliver again.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from functools import partial
from typing import TypeVar

from cdc.apply import metrics
from cdc.config.declarations import ConsumerSpec, Pipeline
from cdc.errors import CdcError, OutageError, Stopped
from cdc.record import Delivery
from cdc.stages import reach
from cdc.transport.base import Subscription, Transport, TransportError
from cdc.transport.choice import connect
from cdc.transport.dead_letters import DEAD_LETTER_FIX, DeadLetter
from cdc.worker import Backoff, Worker

T = TypeVar("T")

MAX_KEY_BYTES = 4096
_IDLE_SECONDS = 0.5
_STANDBY_SECONDS = 1
_LONGEST_RETRY_SECONDS = 10


class Outlet:
    """Where a consumer's dead letters go. Any thread may use it."""

    def __init__(self, transport: Transport, consumer: str, worker: Worker) -> None:
        self.consumer = consumer
        self._transport, self._worker = transport, worker

    def dead_letter(self, letters: list[DeadLetter]) -> None:
        """Returns once they are confirmed."""
        if letters:
            with closing(self._transport.publisher()) as publisher:
                pipeline = self._transport.pipeline.settings.name
                publisher.publish_and_wait([letter.as_record(pipeline) for letter in letters])
            metrics.DEAD_LETTERS.labels(self.consumer).inc(len(letters))
            problem = f"Dead-lettered {len(letters)}. The first: {letters[0].summary}"
            self._worker.report(CdcError(problem, DEAD_LETTER_FIX))


class Batch:
    """Deliveries in their order of arrival. Each is done unless the handler rejects or postpones it."""

    def __init__(self, consumer: str, deliveries: list[Delivery]) -> None:
        self.consumer, self.deliveries = consumer, deliveries
        self.dead: list[DeadLetter] = []
        self.postponed: list[Delivery] = []
        self.postponed_by: OutageError | None = None

    def keys(self) -> dict[str, list[Delivery]]:
        """The distinct bodies as text. Rejects those that cannot be keys."""
        found: dict[str, list[Delivery]] = {}
        for delivery in self.deliveries:
            if (size := len(delivery.body)) > MAX_KEY_BYTES:
                self.reject([delivery], f"not a key: it has {size} bytes, and the limit is {MAX_KEY_BYTES}")
                continue
            try:
                found.setdefault(delivery.body.decode(), []).append(delivery)
            except UnicodeDecodeError:
                self.reject([delivery], "not a key: it is not UTF-8 text")
        return found

    def reject(self, deliveries: Iterable[Delivery], reason: str, summary: str | None = None) -> None:
        """These become dead letters. If `reason` may quote a row, `summary` is logged instead."""
        self.dead += [DeadLetter.of(each, self.consumer, reason, summary) for each in deliveries]

    def postpone(self, deliveries: Iterable[Delivery], outage: OutageError) -> None:
        """Hand these over again after a pause, while later messages go ahead of them."""
        self.postponed += deliveries
        self.postponed_by = outage


class Handler(ABC):
    """What one consumer does. It knows nothing of how batches come."""

    batch_size = 1000
    one_active_worker = False  # for targets with no conditional write

    def __init__(self, spec: ConsumerSpec, pipeline: Pipeline, worker: Worker) -> None:
        self.spec, self.name, self.pipeline, self.worker = spec, spec.name, pipeline, worker

    @abstractmethod
    def handle(self, batch: Batch) -> None:
        """After an `OutageError` the same deliveries are handed over again."""

    def probe(self) -> None:  # noqa: B027
        """Raise if its server does not answer. Changes nothing."""

    def close(self) -> None:  # noqa: B027
        """It is not used again."""


def report_lost_queues(worker: Worker, queues: list[str]) -> None:
    problem = f"Gap: the queue {', '.join(queues)} was deleted, with any messages that it held."
    worker.report(CdcError(problem, "Views repair themselves. For other consumers, use `cdc replay`."))


def consume(handler: Handler) -> None:
    """Returns when the handler's worker is told to stop."""
    with closing(handler), suppress(Stopped):
        handler.worker.outlast_outages(_Loop(handler).connect_and_consume)


class _Loop:
    def __init__(self, handler: Handler) -> None:
        self._handler, self._worker = handler, handler.worker
        self._has_consumed = False

    def connect_and_consume(self) -> None:
        handler, worker = self._handler, self._worker
        with connect(handler.pipeline, worker.name, handler.spec) as self._transport:
            self._outlet = Outlet(self._transport, handler.name, worker)
            while handler.one_active_worker and not self._transport.locks.acquire(handler.name):
                worker.standing_by("another process is this consumer's one active worker")
                worker.sleep(_STANDBY_SECONDS)
            queues = handler.spec.input_queues()
            if (missing := self._transport.topology.declare(queues)) and self._has_consumed:
                report_lost_queues(worker, missing)
            # Twice a batch, so that the next one arrives while this one is worked on.
            subscription = self._transport.subscribe(queues, prefetch=2 * handler.batch_size)
            worker.unacknowledged, self._has_consumed = subscription.unacknowledged, True
            self._consume(subscription)

    def _consume(self, subscription: Subscription) -> None:
        handler, worker, postponed = self._handler, self._worker, _Postponed()
        while not worker.stopping.is_set():
            if outage := postponed.outage:
                worker.waiting(outage)
            else:
                worker.working()
            wait = min(_IDLE_SECONDS, postponed.due_at - time.monotonic())
            deliveries = subscription.take(handler.batch_size, max(wait, 0))
            if deliveries := deliveries + postponed.take_due():
                self._settle(subscription, deliveries, postponed)

    def _settle(
        self, subscription: Subscription, deliveries: list[Delivery], postponed: "_Postponed"
    ) -> None:
        with metrics.BATCH_SECONDS.labels(self._handler.name).time():
            batch = self._until_it_works(partial(self._attempt, deliveries))
            reach("applied", len(deliveries))
            self._outlet.dead_letter(batch.dead)
            postponed.add(batch)
            kept = {delivery.tag for delivery in batch.postponed}
            subscription.acknowledge([delivery for delivery in deliveries if delivery.tag not in kept])
        reach("acknowledged", len(deliveries) - len(kept))
        metrics.MESSAGES.labels(self._handler.name).inc(len(deliveries) - len(kept))

    def _until_it_works(self, work: Callable[[], T]) -> T:
        """With the deliveries kept: a transport may count each delivery of one, and drop it in the end."""

        def attempt() -> T:
            self._transport.check()
            with self._worker.containing_faults():
                return work()

        return self._worker.outlast_outages(attempt, lambda server: server != TransportError.SERVER)

    def _attempt(self, deliveries: list[Delivery]) -> Batch:
        batch = Batch(self._handler.name, deliveries)
        self._handler.handle(batch)
        return batch


class _Postponed:
    """Unacknowledged deliveries that wait for another try. The prefetch bounds them."""

    def __init__(self) -> None:
        self.deliveries: list[Delivery] = []
        self.outage: OutageError | None = None
        self.due_at = float("inf")
        self._backoff = Backoff(_LONGEST_RETRY_SECONDS)

    def add(self, batch: Batch) -> None:
        if batch.postponed and not self.deliveries:
            self.due_at = time.monotonic() + self._backoff.pause()
        self.deliveries += batch.postponed
        self.outage = batch.postponed_by or self.outage
        if not self.deliveries:
            self.outage = None
            self._backoff.reset()

    def take_due(self) -> list[Delivery]:
        if time.monotonic() < self.due_at:
            return []
        due, self.deliveries, self.due_at = self.deliveries, [], float("inf")
        return due
