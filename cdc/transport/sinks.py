"""Servers that cdc only publishes to: Kafka for `topic`, and Redis for `stream`.

A sink has no queues, locks or notices. Those stay with the pipeline's transport, as do its dead letters.
"""

import threading
import time
from abc import abstractmethod
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pkgutil import resolve_name
from typing import ClassVar, NamedTuple

from cdc.closing import Closing
from cdc.config.declarations import ListenerSpec, Pipeline
from cdc.config.settings import Section
from cdc.findings import Finding
from cdc.record import Destination, Headers, Record
from cdc.transport.base import Publisher, Transport, TransportError

# By the listener's key: the section of cdc.toml that it needs, and an example of its URL.
_SECTIONS = {"topic": ("kafka", "kafka://127.0.0.1:9092"), "stream": ("redis", "redis://127.0.0.1:6379/0")}


class Sink(Closing):
    """Connects when it is made, from its section of the settings."""

    name: str  # of the server, for errors
    limit_hint: str  # how to raise the limit on a record's size

    @abstractmethod
    def prepare(self, destination: Destination) -> int:
        """Makes it ready for records, if it is not yet. Returns the largest `Record.size` that it takes."""

    @abstractmethod
    def publisher(
        self, headers: Headers = (), on_confirmed: Callable[[int], None] = lambda number: None
    ) -> Publisher:
        """As a transport's. It ends when the sink closes."""

    @abstractmethod
    def ping(self) -> None:
        """Raises if the server does not answer."""

    @abstractmethod
    def findings(self, listeners: list[ListenerSpec]) -> Iterator[Finding]:
        """For `cdc check`. Changes nothing."""


class SinkSection(Section):
    SINK: ClassVar[str]  # `module:class`, imported when a listener first needs it

    def connect(self) -> Sink:
        sink: Sink = resolve_name(self.SINK)(self)
        return sink


class SinkUse(NamedTuple):
    section: SinkSection
    listeners: list[ListenerSpec]


def sinks_in_use(pipeline: Pipeline) -> dict[str, SinkUse]:
    """By the kind of destination."""
    uses: dict[str, SinkUse] = {}
    for listener in pipeline.listeners:
        if kind := listener.sink_kind:
            name, url = _SECTIONS[kind]
            if not (section := getattr(pipeline.settings, f"{name}_section")):
                raise listener.error(
                    f"has `{kind}`, which needs [{name}], and the configuration has none.",
                    f'Add [{name}] with url = "{url}" to cdc.toml, or set CDC_{name.upper()}__URL.',
                )
            uses.setdefault(kind, SinkUse(section, [])).listeners.append(listener)
    return uses


class Sinks(Closing):
    """Those of a pipeline, connected."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._uses = sinks_in_use(pipeline)
        with ExitStack() as resources:
            self.by_kind = {
                kind: resources.enter_context(use.section.connect()) for kind, use in self._uses.items()
            }
            self._resources = resources.pop_all()

    def declare(self) -> None:
        """The destinations whose names are known before any change, so that their readers can start."""
        for kind, use in self._uses.items():
            for listener in use.listeners:
                for destination in listener.known_sink_destinations():
                    self.by_kind[kind].prepare(destination)

    def limit_of(self, destination: Destination) -> int:
        return self.by_kind[destination.kind].prepare(destination)

    def publisher(
        self, transport: Transport, headers: Headers, on_confirmed: Callable[[int], None]
    ) -> Publisher:
        """For records of every kind. With no sink, it is the transport's own."""
        if not self.by_kind:
            return transport.publisher(headers, on_confirmed)
        return _JointPublisher(transport, self.by_kind, headers, on_confirmed)

    def close(self) -> None:
        self._resources.close()


class _Sent(NamedTuple):
    last_number: int
    shares: list[tuple[Publisher, int]]  # each server's own number for its last record


class _JointPublisher(Publisher):
    """What one call publishes is confirmed once every server has confirmed its share."""

    def __init__(
        self,
        transport: Transport,
        sinks: dict[str, Sink],
        headers: Headers,
        on_confirmed: Callable[[int], None],
    ) -> None:
        self._on_confirmed = on_confirmed
        self._confirmed = 0
        self._unconfirmed: deque[_Sent] = deque()
        self._lock = threading.Lock()
        self._main = transport.publisher(headers, self._advance)
        self._by_kind = {kind: sink.publisher(headers, self._advance) for kind, sink in sinks.items()}
        self._all = [self._main, *self._by_kind.values()]
        self.name = " or ".join(each.name for each in self._all)

    @property
    def confirmed(self) -> int:
        return self._confirmed

    def publish(self, records: Sequence[Record]) -> int:
        shares: defaultdict[Publisher, list[Record]] = defaultdict(list)
        for record in records:
            shares[self._by_kind.get(record.destination.kind, self._main)].append(record)
        self.sent += len(records)
        # Listed first, as a confirm may come before `publish` returns.
        self._unconfirmed.append(
            _Sent(self.sent, [(each, each.sent + len(some)) for each, some in shares.items()])
        )
        return sum(publisher.publish(some) for publisher, some in shares.items())

    def wait(self, number: int, timeout: float) -> bool:
        deadline = time.monotonic() + timeout
        while self._confirmed < number:
            with self._lock:
                if not self._unconfirmed:
                    break
                shares = self._unconfirmed[0].shares
            if not all(each.wait(last, max(deadline - time.monotonic(), 0)) for each, last in shares):
                break
            self._advance()
        if self._confirmed < number:
            self.check()
        return self._confirmed >= number

    def check(self) -> None:
        for publisher in self._all:
            publisher.check()

    def blockage(self) -> TransportError | None:
        return next(filter(None, [publisher.blockage() for publisher in self._all]), None)

    def close(self) -> None:
        for publisher in self._all:
            publisher.close()

    def _advance(self, number: int = 0) -> None:
        with self._lock:
            while self._unconfirmed and all(
                each.confirmed >= last for each, last in self._unconfirmed[0].shares
            ):
                self._confirmed = self._unconfirmed.popleft().last_number
                self._on_confirmed(self._confirmed)
