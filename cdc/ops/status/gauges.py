"""Measures the lag in MySQL and the backlog in the transport, at once, and gives up on either in time."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import closing, suppress
from functools import partial
from typing import Generic, Protocol, TypeVar

from cdc.binlog.events import HEARTBEATS, OPENINGS, TYPE_AT
from cdc.binlog.gtid import read_commit_micros
from cdc.binlog.replication import ReplicationSession
from cdc.binlog.source import Source
from cdc.config.declarations import Pipeline
from cdc.errors import CdcError
from cdc.mysql.position import Position, bytes_between
from cdc.mysql.server import clock_micros
from cdc.ops.status.report import Binlog, Broker, Queue
from cdc.state.checkpoint import Checkpoint, load_checkpoint, stored_checkpoint
from cdc.state.lease import is_leased
from cdc.state.store import open_store
from cdc.transport import choice
from cdc.transport.base import Backlog, Transport
from cdc.transport.dead_letters import dead_letter_queue

T_co = TypeVar("T_co", covariant=True)
T = TypeVar("T")

_FRESH_SECONDS = 1


class _Gauge(Protocol[T_co]):
    """Keeps its connection between readings. One thread at a time may use it."""

    def read(self) -> T_co: ...
    def unanswered(self) -> T_co: ...
    def close(self) -> None: ...


class Gauges:
    """However many ask, each server sees one question at a time and at most one a second."""

    def __init__(self, pipeline: Pipeline, live_position: Callable[[], Position | None]) -> None:
        self._lag = _Reading(LagGauge(pipeline, live_position))
        self._backlog = _Reading(BacklogGauge(pipeline))

    def take(self, seconds: float) -> tuple[Binlog, Broker]:
        lag, backlog = self._lag.ask(seconds), self._backlog.ask(seconds)
        return lag(), backlog()

    def close(self) -> None:
        self._lag.close()
        self._backlog.close()


class _Reading(Generic[T]):
    def __init__(self, gauge: _Gauge[T]) -> None:
        self._gauge = gauge
        self._lock = threading.Lock()
        self._latest: Future[T] | None = None
        self._asked_at = 0.0
        self._is_closed = False

    def ask(self, seconds: float) -> Callable[[], T]:
        """Gives a function that waits for the answer."""
        with self._lock:
            if not self._latest or (
                self._latest.done() and time.monotonic() - self._asked_at > _FRESH_SECONDS
            ):
                self._latest, self._asked_at = Future(), time.monotonic()
                # Not an executor, which would keep the process from exiting while a server hangs.
                threading.Thread(target=self._read, args=[self._latest], name="status", daemon=True).start()
            # Counted from the question, so that a frozen server holds up only the first to ask.
            return partial(self._answer, self._latest, self._asked_at + seconds)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            if not self._latest or self._latest.done():
                self._gauge.close()

    def _answer(self, future: Future[T], deadline: float) -> T:
        try:
            return future.result(max(deadline - time.monotonic(), 0))
        except TimeoutError:
            return self._gauge.unanswered()

    def _read(self, future: Future[T]) -> None:
        try:
            future.set_result(self._gauge.read())
        except Exception as error:
            future.set_exception(error)
        if self._is_closed:
            self.close()


class BacklogGauge:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._transport: Transport | None = None

    def close(self) -> None:
        if self._transport:
            self._transport.close()
        self._transport = None

    def unanswered(self) -> Broker:
        return Broker(problem=f"{choice.TITLE} is slow to answer.")

    def read(self) -> Broker:
        try:
            backlog = self._connected().topology.backlog
            queues = [Queue(name, *(backlog(name) or (None, None))) for name in self._pipeline.queues()]
            dead_letters, _ = backlog(dead_letter_queue(self._pipeline.settings.name)) or Backlog(0, 0)
        except CdcError as error:
            self.close()
            return Broker(problem=error.message)
        return Broker(queues=queues, dead_letters=dead_letters)

    def _connected(self) -> Transport:
        with suppress(CdcError):
            if self._transport:
                self._transport.check()
                return self._transport
        self.close()
        self._transport = choice.connect(self._pipeline, "status")
        return self._transport


# A checkpoint in a state table rests behind its own write, and behind up to 1 MiB that nobody watches.
_RESTING_BYTES = 2 << 20
# After a failover the old server may live on, while its address leads to the new one.
_RECONNECT_SECONDS = 60


class LagGauge:
    """Measured from MySQL, so it is right when capture is stuck or down."""

    def __init__(self, pipeline: Pipeline, live_position: Callable[[], Position | None]) -> None:
        self._pipeline, self._settings = pipeline, pipeline.settings
        self._live_position = live_position
        self._source: Source | None = None
        self._connected_at = 0.0
        self._oldest: tuple[Position, int] | None = None  # the first commit time past a position

    def close(self) -> None:
        if self._source:
            self._source.close()
        self._source = self._oldest = None

    def unanswered(self) -> Binlog:
        return self._without_mysql("MySQL is slow to answer.")

    def read(self) -> Binlog:
        try:
            if not self._source or time.monotonic() - self._connected_at > _RECONNECT_SECONDS:
                self.close()
                self._source, self._connected_at = Source(self._settings.mysql), time.monotonic()
            return self._measure(self._source)
        except CdcError as error:
            self.close()
            return self._without_mysql(error.message)

    def _without_mysql(self, problem: str) -> Binlog:
        try:
            checkpoint = None if self._settings.state_table else stored_checkpoint(self._settings)
        except CdcError as error:
            return Binlog(problem=error.message)
        return Binlog(position=str(checkpoint.position) if checkpoint else None, problem=problem)

    def _measure(self, source: Source) -> Binlog:
        # The end is read first, so a capture that keeps up is seldom found behind it.
        files = source.files()
        end, live = files[-1], self._live_position()
        binlog = Binlog(end=str(end), capturing=is_leased(source.database, self._settings))
        stored = None if live else load_checkpoint(open_store(self._settings, source.database.query))
        if not (position := live or (stored.position if stored else None)):
            return binlog
        binlog.position = str(position)
        if stored and (problem := _why_unplaceable(stored, source)):
            binlog.problem = problem
            return binlog
        behind = max(bytes_between(files, position, end), 0)
        if stored and self._settings.state_table and behind < _RESTING_BYTES:
            committed = self._first_watched_commit(source, position, end)
            behind = behind if committed else 0
        else:
            committed = self._first_commit(source, position) if behind else None
        binlog.lag_bytes, binlog.lag_seconds = behind, _age(source, committed) if committed else 0
        return binlog

    def _first_commit(self, source: Source, position: Position) -> int | None:
        """Only its opening event is read, however large the transaction is."""
        if self._oldest and self._oldest[0] == position:
            return self._oldest[1]
        with closing(ReplicationSession(source.database, position, None)) as session:
            while True:
                for event in session.read(timeout=1):
                    if event[TYPE_AT] in HEARTBEATS:  # sent once the server has nothing else
                        return None
                    if event[TYPE_AT] in OPENINGS:
                        self._oldest = position, read_commit_micros(event)
                        return self._oldest[1]

    def _first_watched_commit(self, source: Source, position: Position, end: Position) -> int | None:
        def watches(database: str, table: str) -> bool:
            return f"{database}.{table}" != self._settings.state_table and any(
                listener.watches(database, table) for listener in self._pipeline.listeners
            )

        found = source.transactions(position, end, outline=False, watches=watches)
        return next((transaction.commit_micros for transaction in found), None)


def _why_unplaceable(checkpoint: Checkpoint, source: Source) -> str | None:
    if checkpoint.server != source.server.identity:
        return f"The checkpoint belongs to another server than {source.database.address}. Run `cdc check`."
    if not source.has(checkpoint.position):
        return f"{source.database.address} no longer has the log at the checkpoint. Run `cdc check`."
    return None


def _age(source: Source, commit_micros: int) -> float:
    """By the server's clock, which also stamped the commit."""
    return round(max(clock_micros(source.database) - commit_micros, 0) / 1e6, 3)
