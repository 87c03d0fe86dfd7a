"""The loop of every consumer: take a batch, act, park what can never succeed, and only then acknowledge.

Nothing is ever requeued. A batch stays in hand through an outage, and a process that dies with one in
hand leaves it to the broker to deliver again.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar

from cdc.apply import metrics
from cdc.broker.dead_letters import DeadLetter
from cdc.broker.inbox import Delivery, Subscription
from cdc.broker.link import Connection
from cdc.broker.publisher import Publisher
from cdc.broker.redelivery import subscribe
from cdc.broker.topology import Topology
from cdc.config.declarations import ConsumerSpec, Pipeline
from cdc.errors import CdcError, OutageError, Stopped, WorkerFailedError
from cdc.record import Record
from cdc.stages import reach
from cdc.worker import Worker

T = TypeVar("T")

MAX_KEY_BYTES = 4096
_IDLE_SECONDS = 0.5
_STANDBY_SECONDS = 1
_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 0.2, 10


class Batch:
    """Deliveries in their order of arrival. Each is done unless the handler rejects or postpones it."""

    def __init__(self, consumer: str, deliveries: list[Delivery]) -> None:
        self.consumer = consumer
        self.deliveries = deliveries
        self.dead: list[DeadLetter] = []
        self.postponed: list[Delivery] = []
        self.postponed_by: OutageError | None = None

    def keys(self, queues: Sequence[str] | None = None) -> dict[str, list[Delivery]]:
        """The distinct bodies (from these queues) as text. Rejects those that cannot be keys."""
        found: dict[str, list[Delivery]] = {}
        for delivery in self.deliveries:
            if queues is not None and delivery.queue not in queues:
                continue
            if (size := len(delivery.body)) > MAX_KEY_BYTES:
                self.reject([delivery], f"not a key: it has {size} bytes, and the limit is {MAX_KEY_BYTES}")
                continue
            try:
                found.setdefault(delivery.body.decode(), []).append(delivery)
            except UnicodeDecodeError:
                self.reject([delivery], "not a key: it is not UTF-8 text")
        return found

    def reject(self, deliveries: Iterable[Delivery], reason: str, summary: str | None = None) -> None:
        """These can never succeed: park them. If `reason` may quote a row, `summary` is logged instead."""
        self.dead += [DeadLetter.of(delivery, self.consumer, reason, summary) for delivery in deliveries]

    def postpone(self, deliveries: Iterable[Delivery], outage: OutageError) -> None:
        """Hand these over again after a pause, while later messages go ahead of them."""
        self.postponed += deliveries
        self.postponed_by = outage


class Consumer(ABC):
    """Subclass it, and call `run` from the declaration's own."""

    batch_size = 1000
    linger_seconds = 0.0  # waits this long for a batch to grow
    one_active_worker = False  # for targets with no conditional write

    def __init__(self, spec: ConsumerSpec, pipeline: Pipeline, worker: Worker) -> None:
        self.name = spec.name
        self.queues = spec.input_queues()
        self.pipeline = pipeline
        self.worker = worker
        self.has_consumed = False
        self._publisher: Publisher | None = None

    @abstractmethod
    def handle(self, batch: Batch) -> None:
        """Act on a batch. After an `OutageError` the same deliveries are handed over again."""

    def tick(self) -> float:
        """Work that no message asks for. Called between batches; returns the seconds until it is due."""
        return _IDLE_SECONDS

    def failure_elsewhere(self) -> WorkerFailedError | None:
        """Of work that it does on another thread, to be shown as its own."""
        return None

    def declare(self, topology: Topology) -> None:
        if (missing := topology.declare(self.queues)) and self.has_consumed:
            self.report_gap(missing)

    def report_gap(self, queues: list[str]) -> None:
        problem = f"Gap: the queue {', '.join(queues)} was deleted, with any messages that it held."
        self.worker.report(
            CdcError(problem, "Views repair themselves. For other consumers, use `cdc replay`.")
        )

    def publish(self, messages: Sequence[Record]) -> None:
        """Returns once the broker has confirmed them."""
        self._publisher = self._publisher or Publisher(self._link)
        try:
            self._publisher.publish_and_wait(messages)
        except CdcError:
            self._publisher = None  # it confirms nothing more
            raise

    def park(self, letters: list[DeadLetter]) -> None:
        if letters:
            self.publish([letter.parked(self.pipeline.settings.name) for letter in letters])
            metrics.DEAD_LETTERS.labels(self.name).inc(len(letters))
            problem = f"Parked {len(letters)} as dead letters. The first: {letters[0].summary}"
            self.worker.report(
                CdcError(problem, "See `cdc dead list`; mend the cause; then `cdc dead retry`.")
            )

    def run(self) -> None:
        """Returns when the job is told to stop."""
        with suppress(Stopped):
            self.worker.outlast_outages(self._connect_and_consume)

    def _connect_and_consume(self) -> None:
        with Connection(self.pipeline.settings.rabbitmq, self.worker.name) as self._link:
            self._publisher = None
            topology = Topology(self._link, self.pipeline)
            while self.one_active_worker and not topology.claim(self.name):
                self.worker.standing_by("another process is this consumer's one active worker")
                self.worker.sleep(_STANDBY_SECONDS)
            self.declare(topology)
            # Twice a batch, so that the next one arrives while this one is worked on.
            inbox = subscribe(self._link, self.queues, prefetch=2 * self.batch_size)
            self.has_consumed = True
            self._consume(inbox)

    def _consume(self, inbox: Subscription) -> None:
        postponed = _Postponed()
        tick_at = 0.0
        while not self.worker.stopping.is_set():
            if time.monotonic() >= tick_at:
                pause = self._until_it_works(self.tick)
                tick_at = time.monotonic() + pause
            if outage := postponed.outage or self.failure_elsewhere():
                self.worker.waiting(outage)
            else:
                self.worker.working()
            wait = min(_IDLE_SECONDS, min(tick_at, postponed.due_at) - time.monotonic())
            deliveries = inbox.take(self.batch_size, max(wait, 0))
            if deliveries and self.linger_seconds:
                self.worker.sleep(self.linger_seconds)
                deliveries += inbox.take(self.batch_size - len(deliveries), 0)
            if deliveries := deliveries + postponed.take_due():
                self._settle(inbox, deliveries, postponed)

    def _settle(self, inbox: Subscription, deliveries: list[Delivery], postponed: "_Postponed") -> None:
        with metrics.BATCH_SECONDS.labels(self.name).time():
            batch = self._until_it_works(partial(self._attempt, deliveries))
            reach("applied", len(deliveries))
            self.park(batch.dead)
            postponed.add(batch)
            if postponed.deliveries:
                kept = {delivery.tag for delivery in batch.postponed}
                for delivery in deliveries:
                    if delivery.tag not in kept:
                        inbox.acknowledge(delivery, and_earlier=False)
            else:
                inbox.acknowledge(max(deliveries, key=lambda delivery: delivery.tag), and_earlier=True)
        reach("acknowledged", len(deliveries) - len(batch.postponed))
        metrics.MESSAGES.labels(self.name).inc(len(deliveries) - len(batch.postponed))

    def _until_it_works(self, work: Callable[[], T]) -> T:
        """With the messages kept: a broker may count each delivery of one, and drop it in the end."""

        def attempt() -> T:
            if self._link.failure:
                raise self._link.failure  # the batch, and any claim, now belong to someone else
            with self.worker.containing_faults():
                return work()

        return self.worker.outlast_outages(attempt, lambda server: server != "rabbitmq")

    def _attempt(self, deliveries: list[Delivery]) -> Batch:
        batch = Batch(self.name, deliveries)
        self.handle(batch)
        return batch


class _Postponed:
    """Unacknowledged deliveries that wait for another try. The prefetch bounds them."""

    def __init__(self) -> None:
        self.deliveries: list[Delivery] = []
        self.outage: OutageError | None = None
        self.due_at = float("inf")
        self._pause = _FIRST_RETRY_SECONDS

    def add(self, batch: Batch) -> None:
        if batch.postponed and not self.deliveries:
            self.due_at = time.monotonic() + self._pause
            self._pause = min(2 * self._pause, _LONGEST_RETRY_SECONDS)
        self.deliveries += batch.postponed
        self.outage = batch.postponed_by or self.outage
        if not self.deliveries:
            self.outage, self._pause = None, _FIRST_RETRY_SECONDS

    def take_due(self) -> list[Delivery]:
        if time.monotonic() < self.due_at:
            return []
        due, self.deliveries, self.due_at = self.deliveries, [], float("inf")
        return due
