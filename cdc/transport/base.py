"""What a transport does. Every back end passes the contracts in tests/transport/."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

from cdc.closing import Closing
from cdc.config.declarations import Pipeline
from cdc.errors import CdcError, OutageError
from cdc.findings import Finding
from cdc.record import Delivery, Headers, Record
from cdc.transport.dead_letters import DeadLetterQueue

_CONFIRM_SECONDS = 60


class TransportError(OutageError):
    """What was not confirmed must be sent again, and what was not acknowledged comes again."""

    SERVER = "transport"

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(self.SERVER, message, hint)

    @staticmethod
    def of(error: CdcError) -> "TransportError":
        """A running capture waits, whatever is wrong. Its next connection finds what is fatal."""
        return error if isinstance(error, TransportError) else TransportError(error.message, error.hint)


class RefusedError(TransportError):
    """The transport is there, and turned something down."""


class UndeliveredError(RefusedError):
    """A record's destination is missing, full, or leads nowhere."""


class RecordTooLargeError(RefusedError):
    def __init__(self, message: str, limit: int) -> None:
        super().__init__(message)
        self.limit = limit


class Confirms:
    """Numbers are confirmed in any order. Only the unbroken run from 1 counts."""

    def __init__(self) -> None:
        self.prefix = 0  # all up to this number are confirmed
        self._ahead: set[int] = set()
        self._in_doubt = False

    def acknowledge(self, number: int, multiple: bool) -> None:
        if self._in_doubt or number <= self.prefix:
            return
        if multiple:
            if self._ahead:
                self._ahead.difference_update(range(self.prefix + 1, number + 1))
            self.prefix = number
        else:
            self._ahead.add(number)
        while self.prefix + 1 in self._ahead:
            self.prefix += 1
            self._ahead.remove(self.prefix)

    def doubt(self) -> None:
        """One was refused, and may yet be reported as confirmed too. So count no more."""
        self._in_doubt = True


class Publisher(ABC):
    """Sends records in order, and numbers them from 1. After any failure nothing more is confirmed."""

    name: str  # of the other end, for errors
    sent = 0

    @property
    @abstractmethod
    def confirmed(self) -> int:
        """This many records, from the first, are stored where their readers will find them."""

    @abstractmethod
    def publish(self, records: Sequence[Record]) -> int:
        """Does not wait for confirms. Returns the bytes that it holds until they come."""

    @abstractmethod
    def wait(self, number: int, timeout: float) -> bool:
        """Whether `confirmed` has reached `number`. Raises if it never will."""

    @abstractmethod
    def check(self) -> None:
        """Raises if it has failed."""

    def blockage(self) -> TransportError | None:
        """Why confirms have stopped coming, if that ends by itself."""
        return None

    @abstractmethod
    def close(self) -> None: ...

    def publish_and_wait(self, records: Sequence[Record]) -> None:
        if records:
            self.publish(records)
        if not self.wait(self.sent, _CONFIRM_SECONDS):
            raise self.blockage() or TransportError(f"{self.name} confirms nothing.")


class ImmediatePublisher(Publisher):
    """Each record is confirmed, or the failure known, by the time that `publish` returns."""

    def __init__(self, headers: Headers, on_confirmed: Callable[[int], None]) -> None:
        self._headers, self._on_confirmed = headers, on_confirmed
        self._confirmed = 0
        self._failure: TransportError | None = None

    @abstractmethod
    def _store(self, records: Sequence[Record]) -> None:
        """Raises `TransportError` unless all are stored."""

    @property
    def confirmed(self) -> int:
        return self._confirmed

    def publish(self, records: Sequence[Record]) -> int:
        self.check()
        self.sent += len(records)
        try:
            self._store(records)
        except TransportError as failure:
            self._failure = failure
        else:
            self._confirmed = self.sent
            self._on_confirmed(self.sent)
        return sum(len(record.body) for record in records)

    def wait(self, number: int, timeout: float) -> bool:
        if self._confirmed < number:
            self.check()
        return self._confirmed >= number

    def check(self) -> None:
        if self._failure:
            raise self._failure

    def close(self) -> None:
        """It holds nothing."""


class Subscription(ABC):
    """Gives each queue's records in order. What is not acknowledged when it ends comes again."""

    # For a user that has no thread to wait in `take`. Any thread calls it when that may have news.
    on_arrival: Callable[[], None] = staticmethod(lambda: None)

    @abstractmethod
    def take(self, most: int, timeout: float) -> list[Delivery]:
        """Whatever has arrived, as soon as anything has. Empty after `timeout`. Raises if it has failed."""

    @abstractmethod
    def acknowledge(self, deliveries: Sequence[Delivery]) -> None:
        """Exactly these, in any order, and each once."""

    @abstractmethod
    def unacknowledged(self) -> int:
        """Those that have left their queue's backlog for this subscription."""

    @abstractmethod
    def close(self) -> None: ...


class Locks(ABC):
    @abstractmethod
    def acquire(self, name: str) -> bool:
        """Become the pipeline's one holder of `name`, until the transport closes or fails. Does not wait."""

    @abstractmethod
    def release(self, name: str) -> None: ...


class Backlog(NamedTuple):
    records: int  # that wait for a consumer
    consumers: int


class Topology(ABC):
    """The queues that a pipeline names. One that was there and is missing has lost its records."""

    @abstractmethod
    def declare(self, queues: Collection[str] | None = None) -> list[str]:
        """Make these queues (default: all) and what leads to them. Returns those that were missing."""

    @abstractmethod
    def restore(self, lost: deque[str]) -> None:
        """`declare`, while publishing goes on. Adds the missing queues to `lost`, even if it fails."""

    @abstractmethod
    def backlog(self, queue: str) -> Backlog | None:
        """None if there is no such queue."""

    @abstractmethod
    def purge(self, queue: str) -> None: ...


class Transport(Closing):
    """A connection, and all that is done over it. Once it fails it stays failed: make another."""

    locks: Locks
    topology: Topology
    max_record_bytes: int
    max_record_hint: str  # how to raise that

    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline = pipeline

    @abstractmethod
    def publisher(
        self, headers: Headers = (), on_confirmed: Callable[[int], None] = lambda number: None
    ) -> Publisher:
        """Every record also gets `headers`. `on_confirmed` gets each new `confirmed`, on any thread."""

    @abstractmethod
    def subscribe(self, queues: Sequence[str], prefetch: int) -> Subscription:
        """`prefetch` bounds the unacknowledged records of each queue, and so the memory."""

    @abstractmethod
    def notify(self, topic: str, body: bytes) -> None:
        """Tell whoever listens now. Nothing is stored, confirmed or waited for. Any thread may call it."""

    @abstractmethod
    def listen(self, topic: str, on_notice: Callable[[bytes], None]) -> None:
        """Until the transport closes. `on_notice` runs on any thread, and must not wait for the transport."""

    @abstractmethod
    def dead_letters(self) -> AbstractContextManager[DeadLetterQueue]: ...

    def is_available(self) -> bool:
        """Whether this process is one that records can come to."""
        return True

    @abstractmethod
    def findings(self) -> Iterator[Finding]:
        """For `cdc check`. Changes nothing."""

    @abstractmethod
    def check(self) -> None:
        """Raises if it has failed. Its locks and deliveries then belong to someone else."""
