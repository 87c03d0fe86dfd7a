"""Messages that can never succeed, parked with their reason in the pipeline's own durable queue."""

import time
import uuid
from collections.abc import Collection, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property, partial
from itertools import islice
from typing import Any, Self

import msgspec

from cdc.broker.conversion import convert_outdated
from cdc.broker.inbox import Delivery, Inbox
from cdc.broker.link import Link
from cdc.broker.queues import Queues, dead_letter_queue
from cdc.broker.redelivery import RENEWED_AFTER, renew
from cdc.config.declarations import Pipeline
from cdc.errors import CdcError, OperatorNeeded, Outage
from cdc.message import Message, Route

FORMAT = 1
_LOGGED_KEY_CHARACTERS = 200
_SETTLING_SECONDS, _POLL_SECONDS = 10, 0.02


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

    def parked(self, pipeline: str) -> Message:
        """The message that parks it. Acknowledge the original only once this one is confirmed."""
        # MessagePack keeps the body as it is; base64 could push it past the broker's size limit.
        route = Route("", dead_letter_queue(pipeline), "application/msgpack")
        return route, msgspec.msgpack.encode(self), self.id


class DeadLetters:
    """Goes through the parked letters. They stay in their queue, unacknowledged, until they are removed."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.link = Link(pipeline.settings.rabbitmq, "dead letters")
        self._queues = Queues(self.link, pipeline)
        self._inbox = Inbox(self.link, [], prefetch=0)
        self._has_removed = False
        self._current: list[Delivery] = []
        self._ready_for_retries: set[str] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with self.link, suppress(Outage):
            self._wait_for_removals()

    def matching(self, ids: Collection[str], source: str | None) -> Iterator[DeadLetter]:
        """Oldest first. Only those there now: a retried one may be parked again while this runs."""
        # A quorum queue takes fetched messages back in any order, and a copy that was cut short leaves two.
        copies: dict[bytes, list[Delivery]] = {}
        for delivery in self._fetch_all():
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
        """A quorum queue forgets the acknowledgements that it has yet to store when the link closes.

        It counts each fetched message as a consumer until then. So may another listing, hence the deadline.
        """
        deadline = time.monotonic() + _SETTLING_SECONDS
        while self._has_removed and time.monotonic() < deadline:
            _, consumers = self._queues.inspect(self._queues.dead_letters) or (0, 0)
            if consumers <= self._inbox.unacknowledged():
                return
            time.sleep(_POLL_SECONDS)

    def _fetch_all(self) -> list[Delivery]:
        convert_outdated(self._queues, [self._queues.dead_letters])
        deliveries = self._fetch_ready()
        # Each listing counts as a delivery, and a policy can put a limit even on this queue.
        if renew(self.link, self._inbox, [each for each in deliveries if each.redeliveries >= RENEWED_AFTER]):
            self._has_removed = True
            return [each for each in deliveries if each.redeliveries < RENEWED_AFTER] + self._fetch_ready()
        return deliveries

    def _fetch_ready(self) -> list[Delivery]:
        queue = self._queues.dead_letters
        count, _ = self._queues.inspect(queue) or (0, 0)
        return list(islice(iter(partial(self._inbox.fetch, queue), None), count))


def _decode(delivery: Delivery) -> DeadLetter:
    try:
        letter = msgspec.msgpack.decode(delivery.body, type=DeadLetter)
    except ValueError:
        return DeadLetter(id="foreign", source="unknown", reason="not written by cdc", body=delivery.body)
    if letter.format > FORMAT:
        raise OperatorNeeded(
            f"Dead letter {letter.id} has format {letter.format}; this release reads {FORMAT}.",
            "Use the release that wrote it, or a later one.",
        )
    return letter
