"""Records that can never succeed as they are, kept with their reason until a person retries or drops them."""

import uuid
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from datetime import UTC, datetime
from typing import Any

import msgspec

from cdc.errors import CdcError, NewerFormatError
from cdc.record import Delivery, Destination, Record

FORMAT = 1
DEAD_LETTER_FIX = (
    "See `cdc dead list`; fix the cause; then `cdc dead retry`. Or give up with `cdc dead drop ID`."
)
_LOGGED_KEY_CHARACTERS = 200


def dead_letter_queue(pipeline: str) -> str:
    return f"cdc.{pipeline}.dead"


class DeadLetter(msgspec.Struct, kw_only=True):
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
    safe_reason: str | None = None  # for a message: its reason, with nothing quoted from it

    @classmethod
    def of(cls, delivery: Delivery, source: str, reason: str, summary: str | None = None) -> "DeadLetter":
        """For a message, whose body may be a row. A `reason` that may quote it needs a `summary`."""
        return cls(
            source=source,
            reason=reason,
            message_id=delivery.id,
            queue=delivery.queue,
            body=delivery.body,
            content_type=delivery.content_type,
            safe_reason=summary or reason,
        )

    @classmethod
    def of_unreadable(cls, delivery: Delivery, source: str, problem: str, error: Exception) -> "DeadLetter":
        """A decoder's error may quote the body, so its text is kept out of logs."""
        return cls.of(delivery, source, f"{problem}: {error}", f"{problem}: {type(error).__name__}")

    @property
    def summary(self) -> str:
        """What logs and status may show. The body of a letter that `of` did not make is a view's key."""
        if self.safe_reason is not None:
            return self.safe_reason
        key = self.body.decode(errors="backslashreplace")[:_LOGGED_KEY_CHARACTERS]
        return f"key {key!r}: {self.reason}" if self.queue else self.reason

    def as_record(self, pipeline: str) -> Record:
        """Acknowledge the original only once this one is confirmed."""
        # MessagePack keeps the body as it is; base64 could push it past the transport's size limit.
        destination = Destination(dead_letter_queue(pipeline), "queue", "application/msgpack")
        return Record(destination, msgspec.msgpack.encode(self), self.id)

    def original(self) -> Record:
        """Of a consumer's letter."""
        destination = Destination(self.queue or "", "queue", self.content_type or "text/plain")
        return Record(destination, self.body, self.message_id or self.id)


def read_letter(body: bytes) -> DeadLetter:
    try:
        letter = msgspec.msgpack.decode(body, type=DeadLetter)
    except ValueError:
        return DeadLetter(id="foreign", source="unknown", reason="not written by cdc", body=body)
    if letter.format > FORMAT:
        raise NewerFormatError(f"Dead letter {letter.id}", letter.format, FORMAT)
    return letter


class DeadLetterQueue(ABC):
    @abstractmethod
    def letters(self) -> list[DeadLetter]:
        """Those there now, each once. They stay until they are removed."""

    @abstractmethod
    def resend(self, letter: DeadLetter) -> None:
        """Returns once the original is confirmed in its queue."""

    @abstractmethod
    def remove(self, letter: DeadLetter) -> None: ...

    def matching(self, ids: Collection[str], source: str | None) -> Iterator[DeadLetter]:
        """Oldest first."""
        letters = sorted(self.letters(), key=lambda letter: letter.time)
        yield from (each for each in letters if (not ids or each.id in ids) and source in (None, each.source))
        if unseen := set(ids) - {letter.id for letter in letters}:
            raise CdcError(f"There is no dead letter {', '.join(sorted(unseen))}.", "See `cdc dead list`.")
