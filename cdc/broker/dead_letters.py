"""Messages that can never succeed, parked with their reason in the pipeline's own durable queue."""

import sys
import uuid
from collections.abc import Collection, Iterator
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, Self

import msgspec

from cdc.broker.conversion import convert_outdated
from cdc.broker.inbox import Delivery, Subscription
from cdc.broker.link import Connection
from cdc.broker.queues import Queues, dead_letter_queue
from cdc.broker.redelivery import RENEWED_AFTER, renew
from cdc.config.declarations import Pipeline
from cdc.errors import CdcError, FatalError
from cdc.record import Destination, Record

FORMAT = 1
_LOGGED_KEY_CHARACTERS = 200
_LARGEST_PREFETCH = 65_535
_ARRIVAL_SECONDS = 5
_SETTLING_ROUND_TRIPS = 3


class DeadLetter(msgspec.Struct, kw_only=True, dict=True):
    """From a consumer it holds the message and its queue; from capture, the change's position and key."""

    format: int = FORMAT
    id: str = msgspec.field(default_factory=lambda: uuid.uuid4().hex[:12])
    time: datetime = msgspec.field(default_factory=lambda: datetime.now(UTC))
    source: str  # the consumer or listener that gave up
    reason: str
    message_id: str | None = None
    queue: str | None = None
    body: bytes = b""
    content_type: str | None = None
    position: str | None = None
    server: str | None = None  # on which the position holds
    gtid: str | None = None
    table: str | None = None
    key: dict[str, Any] | None = None

    @classmethod
    def of(cls, delivery: Delivery, source: str, reason: str, summary: str | None = None) -> "DeadLetter":
        """For a message, whose body may be a row. A `reason` that may quote it needs a `summary`."""
        letter = cls(
            source=source,
            reason=reason,
            message_id=delivery.message_id,
            queue=delivery.queue,
            body=delivery.body,
            content_type=delivery.content_type,
        )
        letter.summary = summary or reason
        return letter

    @classmethod
    def of_unreadable(cls, delivery: Delivery, source: str, problem: str, error: Exception) -> "DeadLetter":
        """A decoder's error may quote the body, so its text is kept out of logs."""
        return cls.of(delivery, source, f"{problem}: {error}", f"{problem}: {type(error).__name__}")

    @cached_property
    def summary(self) -> str:
        """What logs and status may show. The body of a letter that `of` did not make is a view's key."""
        key = self.body.decode(errors="backslashreplace")[:_LOGGED_KEY_CHARACTERS]
        return f"key {key!r}: {self.reason}" if self.queue else self.reason

    def parked(self, pipeline: str) -> Record:
        """The message that parks it. Acknowledge the original only once this one is confirmed."""
        # MessagePack keeps the body as it is; base64 could push it past the broker's size limit.
        destination = Destination(dead_letter_queue(pipeline), "queue", "application/msgpack")
        return Record(destination, msgspec.msgpack.encode(self), self.id)


class DeadLetters:
    """Goes through the parked letters. They stay in their queue, unacknowledged, until they are removed."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.link = Connection(pipeline.settings.rabbitmq, "dead letters")
        self._queues = Queues(self.link, pipeline)
        self._inbox = Subscription(self.link, [], _LARGEST_PREFETCH)
        self._has_removed = False
        self._current: list[Delivery] = []
        self._ready_for_retries: set[str] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with self.link:
            if self._has_removed and not self.link.failure:
                self._wait_for_removals()

    def matching(self, ids: Collection[str], source: str | None) -> Iterator[DeadLetter]:
        """Oldest first. Only those there now: a retried one may be parked again while this runs."""
        # Copying changes the order in the queue, and leaves two of a letter if it is cut short.
        copies: dict[bytes, list[Delivery]] = {}
        for delivery in self._take_all():
            copies.setdefault(delivery.body, []).append(delivery)
        letters = [(_decode(each[0]), each) for each in copies.values()]
        for letter, self._current in sorted(letters, key=lambda each: each[0].time):
            if (not ids or letter.id in ids) and source in (None, letter.source):
                yield letter
        if unseen := set(ids) - {letter.id for letter, _ in letters}:
            raise CdcError(f"There is no dead letter {', '.join(sorted(unseen))}.", "See `cdc dead list`.")

    def prepare_retry(self, letter: DeadLetter) -> None:
        """A message must not be sent to a queue that is about to be replaced."""
        if letter.queue and letter.queue not in self._ready_for_retries:
            convert_outdated(self._queues, [letter.queue])
            self._ready_for_retries.add(letter.queue)

    def remove_current(self) -> None:
        self._has_removed = True
        for delivery in self._current:
            self._inbox.acknowledge(delivery, and_earlier=False)

    def _wait_for_removals(self) -> None:
        """A busy channel holds acknowledgements back from a quorum queue, and forgets them if it closes.

        It passes them on once the queue has caught up, and a fetch is answered only after that.
        """
        for _ in range(_SETTLING_ROUND_TRIPS):
            self._inbox.fetch(self._queues.dead_letters)

    def _take_all(self) -> list[Delivery]:
        queue = self._queues.dead_letters
        convert_outdated(self._queues, [queue])
        if not (count := self._ready()):
            return []
        # Not fetched one by one: that slows a quorum queue down with each that is unacknowledged.
        for _ in range(count // _LARGEST_PREFETCH + 1):
            self._inbox.consume(queue)
        deliveries: list[Delivery] = []
        while len(deliveries) < count and (arrived := self._take()):
            deliveries += arrived
        # Each listing counts as a delivery, and a policy can put a limit even on this queue.
        worn = [each for each in deliveries if each.redeliveries >= RENEWED_AFTER]
        if renew(self.link, self._inbox, worn):
            self._has_removed = True
            deliveries = [each for each in deliveries if each.redeliveries < RENEWED_AFTER]
            awaited = {each.body for each in worn}
            while awaited and (arrived := self._take()):
                deliveries += arrived
                awaited -= {each.body for each in arrived}
        self._inbox.cancel()
        return deliveries + self._inbox.take(sys.maxsize, 0)

    def _take(self) -> list[Delivery]:
        """Empty if another command has taken the rest."""
        while not (arrived := self._inbox.take(sys.maxsize, _ARRIVAL_SECONDS)) and self._ready():
            pass
        return arrived

    def _ready(self) -> int:
        count, _ = self._queues.inspect(self._queues.dead_letters) or (0, 0)
        return count


def _decode(delivery: Delivery) -> DeadLetter:
    try:
        letter = msgspec.msgpack.decode(delivery.body, type=DeadLetter)
    except ValueError:
        return DeadLetter(id="foreign", source="unknown", reason="not written by cdc", body=delivery.body)
    if letter.format > FORMAT:
        raise FatalError(
            f"Dead letter {letter.id} has format {letter.format}; this release reads {FORMAT}.",
            "Use the release that wrote it, or a later one.",
        )
    return letter
