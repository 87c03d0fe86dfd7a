"""Measures capture's lag, the backlog and the views' positions at once, and gives up on each in time."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import closing, suppress
from functools import partial
from typing import Generic, Protocol, TypeVar

from msgspec.structs import replace

from cdc.binlog.events import HEARTBEATS, OPENINGS, TYPE_AT
from cdc.binlog.gtid import read_commit_micros
from cdc.binlog.replication import ReplicationSession
from cdc.binlog.source import Source
from cdc.config.declarations import Pipeline
from cdc.config.views import views_of
from cdc.errors import CdcError
from cdc.freshness.board import Board, Goal
from cdc.freshness.observer import RESTING_BYTES, Observer, first_watched_commit
from cdc.mysql.position import Position, bytes_between
from cdc.mysql.replica import as_replica
from cdc.mysql.server import clock_micros
from cdc.ops.status.report import Binlog, Broker, Queue, SinkState, ViewState
from cdc.state.checkpoint import Checkpoint, load_checkpoint, stored_checkpoint
from cdc.state.lease import is_leased
from cdc.state.store import open_store
from cdc.transport import choice
from cdc.transport.base import Backlog, Transport
from cdc.transport.dead_letters import dead_letter_queue
from cdc.transport.sinks import Sink, SinkSection, sinks_in_use

T_co = TypeVar("T_co", covariant=True)
T = TypeVar("T")

_FRESH_SECONDS = 1


class _Gauge(Protocol[T_co]):
    """Keeps its connection between readings. One thread at a time may use it."""

    def read(self) -> T_co: ...
    def unanswered(self) -> T_co: ...
    def close(self) -> None: ...


class Gauges:
    """However many ask, each gauge is read once at a time, and the servers' at most once a second."""

    def __init__(
        self, pipeline: Pipeline, live_position: Callable[[], Position | None], board: Board | None = None
    ) -> None:
        self._lag = _Reading(LagGauge(pipeline, live_position), _FRESH_SECONDS)
        self._backlog = _Reading(BacklogGauge(pipeline), _FRESH_SECONDS)
        self._sinks: list[_Reading[SinkState]] = []
        with suppress(CdcError):  # a missing section is the backlog's problem
            self._sinks = [
                _Reading(SinkGauge(use.section), _FRESH_SECONDS) for use in sinks_in_use(pipeline).values()
            ]
        self._views = _Reading(
            ViewGauge(Observer(pipeline, board)), 0
        )  # "fresh" must hold for the last write

    def take(self, seconds: float) -> tuple[Binlog, Broker, list[ViewState]]:
        lag, backlog, views = self._lag.ask(seconds), self._backlog.ask(seconds), self._views.ask(seconds)
        sinks = [reading.ask(seconds) for reading in self._sinks]
        binlog, broker = lag(), replace(backlog(), sinks=[answer() for answer in sinks])
        return binlog, broker, [_behind_capture_too(view, binlog) for view in views()]

    def close(self) -> None:
        for reading in (self._lag, self._backlog, self._views):
            reading.close()
        for sink in self._sinks:
            sink.close()


def _behind_capture_too(view: ViewState, binlog: Binlog) -> ViewState:
    """A view that has finished all that capture has read is as far behind as capture is."""
    if not view.behind_seconds:
        return view
    state = "stopped" if view.state == "behind" and binlog.capturing is False else view.state
    return replace(view, state=state, behind_seconds=max(view.behind_seconds, binlog.lag_seconds or 0))


class _Reading(Generic[T]):
    def __init__(self, gauge: _Gauge[T], fresh_seconds: float) -> None:
        self._gauge, self._fresh_seconds = gauge, fresh_seconds
        self._lock = threading.Lock()
        self._latest: Future[T] | None = None
        self._asked_at = 0.0
        self._is_closed = False

    def ask(self, seconds: float) -> Callable[[], T]:
        """Gives a function that waits for the answer."""
        with self._lock:
            if not self._latest or (
                self._latest.done() and time.monotonic() - self._asked_at >= self._fresh_seconds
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
        slow = choice.BROKER if choice.has_broker(self._pipeline.settings) else "The state"
        return Broker(problem=f"{slow} is slow to answer.")

    def read(self) -> Broker:
        try:
            transports = choice.Transports(self._pipeline)
            dead, queues, dead_letters = dead_letter_queue(self._pipeline.settings.name), [], 0
            if transports.broker:
                backlog = self._connected().topology.backlog
                queues = [
                    Queue(name, *(backlog(name) or (None, None))) for name in transports.broker.queues()
                ]
                dead_letters, _ = backlog(dead) or Backlog(0, 0)
            # With a broker, this machine need not be able to read capture's state.
            with suppress(*[CdcError] * bool(transports.broker)), transports.connect("status", True) as local:
                dead_letters += (local.topology.backlog(dead) or Backlog(0, 0)).records
                queues += (
                    Queue(name, *it)
                    for name in local.pipeline.queues()
                    if (it := local.topology.backlog(name))
                )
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


class SinkGauge:
    def __init__(self, section: SinkSection) -> None:
        self._section = section
        self._state = partial(SinkState, section.SECTION, str(section.address))
        self._sink: Sink | None = None

    def close(self) -> None:
        if self._sink:
            self._sink.close()
        self._sink = None

    def unanswered(self) -> SinkState:
        return self._state(f"{self._section.SECTION.title()} is slow to answer.")

    def read(self) -> SinkState:
        try:
            self._sink = self._sink or self._section.connect()
            self._sink.ping()
        except CdcError as error:
            self.close()
            return self._state(error.message)
        return self._state()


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
        binlog.replica = as_replica(source.database, source.server)
        stored = None if live else load_checkpoint(open_store(self._settings, source.database.query))
        if not (position := live or (stored.position if stored else None)):
            return binlog
        binlog.position = str(position)
        if stored and (problem := _why_unplaceable(stored, source)):
            binlog.problem = problem
            return binlog
        behind = max(bytes_between(files, position, end), 0)
        if stored and self._settings.state_table and behind < RESTING_BYTES:
            committed = first_watched_commit(self._pipeline, source, stored, position, end)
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


def _why_unplaceable(checkpoint: Checkpoint, source: Source) -> str | None:
    if checkpoint.server != source.server.identity:
        return f"The checkpoint belongs to another server than {source.database.address}. Run `cdc check`."
    if not source.has(checkpoint.position):
        return f"{source.database.address} no longer has the log at the checkpoint. Run `cdc check`."
    return None


def _age(source: Source, commit_micros: int) -> float:
    """By the server's clock, which also stamped the commit."""
    return round(max(clock_micros(source.database) - commit_micros, 0) / 1e6, 3)


class ViewGauge:
    def __init__(self, observer: Observer) -> None:
        self._observer, self._views = observer, views_of(observer.pipeline)
        self._followed = {name for name, spec in self._views.items() if spec.live}

    def close(self) -> None:
        self._observer.close()

    def unanswered(self) -> list[ViewState]:
        return [ViewState(name, "unknown") for name in self._views]

    def read(self) -> list[ViewState]:
        if not self._followed:
            return self.unanswered()
        try:
            goal, now = self._observer.goal_now(time.monotonic()), self._observer.server_time()
        except CdcError:
            return self.unanswered()
        self._observer.refresh()
        return [self._state(name, goal, now) for name in self._views]

    def _state(self, name: str, goal: Goal, now: float) -> ViewState:
        if name not in self._followed or not (found := self._observer.board.of(name)):
            return ViewState(name, "unknown")
        place, progress = found
        state = "backfilling" if progress.backfill and progress.state == "working" else progress.state
        seconds = 0.0
        if state == "backfilling" or not goal.is_before(place):
            seconds = max(round(now - (progress.behind_since or now), 3), 0.001)
        if state == "working":
            state = "behind" if seconds else "fresh"
        return ViewState(name, state, seconds, str(place.position), progress.dead_keys)
