"""Declares a private queue anew if an earlier release made it with arguments that lose messages.

A queue's arguments cannot be changed. So its messages move to a holding queue, it is deleted and declared
again, and they move back, in order.

- One process converts at a time. Every other that needs the queue waits while its holding queue exists.
- A message is acknowledged only once its copy is confirmed, and what is left to do shows in the broker.
  So any process can finish a conversion that was cut short, at the cost of some repeats.
- An earlier release knows nothing of this, and a quorum queue cannot be deleted only if it is empty.
  So a quorum queue is not converted while such a process may be using it.
"""

import signal
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

from cdc.config.declarations import Pipeline
from cdc.logs import log
from cdc.state.lease import is_leased_elsewhere
from cdc.transport.backfills import BackfillRequest
from cdc.transport.base import Backlog, TransportError
from cdc.transport.rabbitmq.connection import PRECONDITION_FAILED, Connection
from cdc.transport.rabbitmq.publisher import BlockedError
from cdc.transport.rabbitmq.queues import UNLIMITED_QUORUM, DeclaredQueue, Queues, describe_queue
from cdc.transport.rabbitmq.subscription import Copier, RabbitSubscription
from cdc.worker import Worker, current_worker

_PREFETCH = 1000
_ARRIVAL_SECONDS = 5
_POLL_SECONDS = 0.2
_FORGETTING_SECONDS = 1
_SILENT_SECONDS = 10


def convert_outdated(queues: Queues, names: Sequence[str]) -> None:
    """Returns once none of these queues is outdated or being converted. Missing ones stay missing."""
    # The queue first: one that is missing or new in mid-conversion already has its holding queue.
    due = [
        name
        for name in names
        if queues.is_private(name) and (_outdated(queues, name) or queues.backlog(_holding_queue(name)))
    ]
    if due:
        with Connection(queues.connection.settings, "conversion") as connection:
            _Conversion(connection, queues.pipeline).run(due)


def convert_dead_letters_unless_blocked(queues: Queues) -> None:
    """Only consumers can end a broker's alarm, so they do not wait for a queue that is safe to write to."""
    try:
        convert_outdated(queues, [queues.dead_letters])
    except BlockedError:
        if (declared := _outdated(queues, queues.dead_letters)) and declared.kind == "quorum":
            raise


def is_outdated(queues: Queues, queue: str, declared: DeclaredQueue) -> bool:
    """Only what a release declared counts. A queue that someone made to suit themselves is theirs."""
    if not queues.is_private(queue) or declared.has_other_arguments or not declared.is_lasting:
        return False
    if declared.kind == "quorum":
        # With no limit declared it is safe on RabbitMQ 3, but only until the broker is upgraded.
        return declared.declared_limit is None or (
            declared.has_misread_limit and declared.declared_limit == -1
        )
    return declared.kind == "classic" and queue == queues.dead_letters


def _outdated(queues: Queues, queue: str) -> DeclaredQueue | None:
    counts = queues.backlog(queue)
    declared = describe_queue(queues.connection, queue) if counts else None
    if not (counts and declared and is_outdated(queues, queue, declared)):
        return None
    # A program that reads the dead letters would lose its queue, and a classic one can wait.
    return None if declared.kind == "classic" and counts.consumers else declared


def _holding_queue(queue: str) -> str:
    return f"{queue}.converting"


class _Conversion:
    def __init__(self, connection: Connection, pipeline: Pipeline) -> None:
        self._connection, self._pipeline = connection, pipeline
        self._queues = Queues(connection, pipeline)
        self._worker = current_worker.get() or Worker("conversion")
        self._started = time.monotonic()

    def run(self, names: Sequence[str]) -> None:
        while not self._queues.acquire("queue.conversion"):
            self._pause(_POLL_SECONDS)
        outdated = {name: declared for name in names if (declared := _outdated(self._queues, name))}
        self._require_unused([name for name, declared in outdated.items() if declared.kind == "quorum"])
        for name in names:
            if name in outdated:
                self._empty_and_delete(name, outdated[name])
            if self._queues.backlog(holding := _holding_queue(name)):
                self._declare(name)
                self._move(holding, name)
                self._queues.request("queue_delete", holding)
                log.info("converted a queue", queue=name)

    def _require_unused(self, names: list[str]) -> None:
        # The broker takes a moment to forget the consumers of a process that has just ended.
        deadline = time.monotonic() + _FORGETTING_SECONDS
        while consumed := [name for name in names if self._counts(name).consumers]:
            if time.monotonic() > deadline:
                raise _in_use(consumed[0], "is reading it")
            self._pause(_POLL_SECONDS)
        if names and is_leased_elsewhere(self._pipeline.settings):
            raise _in_use(names[0], "is capturing")

    def _empty_and_delete(self, queue: str, declared: DeclaredQueue) -> None:
        holding = _holding_queue(queue)
        self._declare(holding)
        if declared.delivery_limit == 0:
            self._ask_for_repair(queue, holding)
        while True:
            self._move(queue, holding, one_by_one=declared.delivery_limit == 0)
            # Refused if a dead letter has just arrived.
            if self._queues.request_unless(
                PRECONDITION_FAILED, "queue_delete", queue, if_empty=declared.kind == "classic"
            ):
                return

    def _ask_for_repair(self, queue: str, holding: str) -> None:
        """A view's queues were all declared alike, so it may have lost changes at any stop until now."""
        if any(consumer.repair_queue() == queue for consumer in self._pipeline.consumers):
            request = BackfillRequest("Its queues may have dropped messages.", True)
            with Copier(self._connection.settings) as copier:
                copier.publisher.publish_and_wait([request.as_record(holding)])

    def _move(self, source: str, destination: str, one_by_one: bool = False) -> None:
        """Returns once the source has no message left, ready or unacknowledged."""
        # A quorum queue counts each unacknowledged message that was fetched as a consumer.
        while any(counts := self._counts(source)):
            if not counts.records:
                self._pause(_POLL_SECONDS / 10)
                continue
            with (
                Copier(self._connection.settings) as copier,
                closing(RabbitSubscription(self._connection, _PREFETCH)) as subscription,
            ):
                if one_by_one:
                    self._move_one_by_one(subscription, copier, source, destination)
                else:
                    self._move_in_batches(subscription, copier, source, destination, counts.records)

    def _move_one_by_one(
        self, subscription: RabbitSubscription, copier: Copier, source: str, destination: str
    ) -> None:
        """Under a limit of 0, whatever is unacknowledged when the process dies is lost."""
        while True:
            with _signals_deferred():
                if not (delivery := subscription.fetch(source)):
                    return
                copier.copy([delivery], destination)
                subscription.acknowledge([delivery])
            self._pause(0)

    def _move_in_batches(
        self, subscription: RabbitSubscription, copier: Copier, source: str, destination: str, count: int
    ) -> None:
        # Not fetched: after a crash, only one consumer's messages go back in their order.
        subscription.consume(source)
        while count > 0 and (batch := subscription.take(_PREFETCH // 2, _ARRIVAL_SECONDS)):
            copier.copy(batch, destination)
            subscription.acknowledge(batch)
            count -= len(batch)
            self._pause(0)

    def _declare(self, queue: str) -> None:
        if not self._queues.backlog(queue):
            self._queues.request("queue_declare", queue, durable=True, arguments=UNLIMITED_QUORUM)
        elif _outdated(self._queues, queue):
            raise _in_use(queue, "has declared it again")

    def _counts(self, queue: str) -> Backlog:
        return self._queues.backlog(queue) or Backlog(0, 0)

    def _pause(self, seconds: float) -> None:
        self._worker.sleep(seconds)
        if time.monotonic() - self._started > _SILENT_SECONDS:
            message = "Queues that an earlier release declared are being converted."
            self._worker.waiting(TransportError(message, "Work goes on once their messages are moved."))


def _in_use(queue: str, use: str) -> TransportError:
    return TransportError(
        f"The queue `{queue}` can drop messages and must be declared anew, but another process {use}.",
        "Stop the pipeline's processes of the earlier release. This one then converts the queue by itself.",
    )


@contextmanager
def _signals_deferred() -> Iterator[None]:
    """For commands, which a signal ends at once. The daemon's threads are asked to stop."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    caught: list[int] = []
    handlers = {
        number: signal.signal(number, lambda number, frame: caught.append(number))
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    }
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for each in caught:
            signal.raise_signal(each)
