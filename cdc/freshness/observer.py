"""Learns the views' positions: from capture in this process, over the broker, or from the state."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

from msgspec.structs import replace

from cdc.binlog.source import Source
from cdc.closing import Closing
from cdc.config.declarations import Pipeline, TablePattern
from cdc.errors import CdcError
from cdc.freshness import notices
from cdc.freshness.board import Board, Goal
from cdc.mysql.position import Position, bytes_between
from cdc.mysql.server import clock_micros, log_status
from cdc.pools import SingleFlight
from cdc.state.checkpoint import Checkpoint, load_checkpoint
from cdc.state.lease import is_leased
from cdc.state.store import open_store
from cdc.transport.base import Transport
from cdc.transport.choice import Transports

T = TypeVar("T")

# A checkpoint in a state table rests behind its own write, and behind up to 1 MiB that nobody watches.
RESTING_BYTES = 2 << 20
_LOOK_SECONDS = 0.05
_ASK_SECONDS, _ANSWER_SECONDS = 0.5, 0.3
_TRUSTED_SECONDS = 1.5  # for this long after an answer, the stored positions are the older
_RECONNECT_SECONDS = (
    2  # after a switchover the old server may live on, while its address leads to the new one
)
_BROKER_RETRY_SECONDS = 5


class Observer(Closing):
    """Any thread may use it. However many wait, MySQL gets one question at a time."""

    def __init__(self, pipeline: Pipeline, board: Board | None = None) -> None:
        self.pipeline = pipeline
        self.goal_now = SingleFlight(lambda: self._ask(self._end_of_log))
        self._own_board, self._mirror = board or Board(), Board()
        self._source: Source | None = None
        self._broker: Transport | None = None
        self._asking, self._following = threading.Lock(), threading.Lock()
        self._answered = threading.Event()
        self._connected_at = self._looked_at = self._asked_at = self._answered_at = self._broker_due = float(
            "-inf"
        )

    @property
    def board(self) -> Board:
        return self._own_board if self._own_board.is_live else self._mirror

    def close(self) -> None:
        for each in filter(None, (self._source, self._broker)):
            each.close()
        self._source = self._broker = None

    def wait(self, goal: Goal, views: Sequence[str], deadline: float) -> list[str]:
        """Returns the views that have not reached the goal by then."""
        while True:
            self.refresh()
            views = self.board.wait(goal, views, max(min(deadline - time.monotonic(), self._patience), 0))
            if not views or time.monotonic() >= deadline:
                return views

    def refresh(self) -> None:
        """Bring `board` up to date, unless another thread is doing so."""
        if self._own_board.is_live or not self._following.acquire(blocking=False):
            return
        try:
            if time.monotonic() - self._asked_at > _ASK_SECONDS:
                self._ask_capture()
            if (
                time.monotonic() - self._answered_at > _TRUSTED_SECONDS
                and time.monotonic() - self._looked_at > _LOOK_SECONDS
            ):
                with suppress(CdcError):  # a worker need not be able to read capture's state
                    self._ask(self._read_state)
                self._looked_at = time.monotonic()
        finally:
            self._following.release()

    def recheck(self, view: str) -> None:
        """Have its workers look at its target."""
        body = notices.encode(notices.Recheck([view]))
        with suppress(CdcError), self._following:
            with Transports(self.pipeline).connect("wait", is_local=True) as local:
                local.notify(notices.TO_ALL, body)
            if broker := self._connected_broker():
                broker.notify(notices.TO_ALL, body)

    def is_capturing(self) -> bool:
        return self._own_board.is_live or self._ask(
            lambda source: is_leased(source.database, self.pipeline.settings)
        )

    def server_time(self) -> float:
        return self._ask(lambda source: clock_micros(source.database)) / 1e6

    @property
    def _patience(self) -> float:
        is_told = self._own_board.is_live or time.monotonic() - self._answered_at < _TRUSTED_SECONDS
        return _ASK_SECONDS if is_told else _LOOK_SECONDS

    def _ask(self, question: Callable[[Source], T]) -> T:
        with self._asking:
            place = self.board.place
            if self._source and (
                time.monotonic() - self._connected_at > _RECONNECT_SECONDS
                or (place and place.server != self._source.server.identity)
            ):
                self._source.close()
                self._source = None
            if not self._source:
                self._source, self._connected_at = Source(self.pipeline.settings.mysql), time.monotonic()
            return question(self._source)

    def _end_of_log(self, source: Source) -> Goal:
        status = log_status(source.database, source.server)
        gtids = str(source.executed_gtids()) if source.server.is_mariadb else status.gtids
        return Goal(source.server.identity, status.end, gtids if source.server.has_gtids else None)

    def _read_state(self, source: Source) -> None:
        settings = self.pipeline.settings
        if not (stored := load_checkpoint(open_store(settings, source.database.query))):
            return
        place = stored.place
        if place.server == source.server.identity:
            if not source.has(place.position):  # purged, or reset: it may then lie past the end
                self._mirror.replace(place, {})
                return
            if settings.state_table and (end := source.end()) and _rests(self.pipeline, source, stored, end):
                place = replace(place, position=end)
        self._mirror.replace(place, stored.consumers or {})

    def _ask_capture(self) -> None:
        self._asked_at = time.monotonic()
        with suppress(CdcError):
            if broker := self._connected_broker():
                self._answered.clear()
                broker.notify(notices.TO_CAPTURE, notices.encode(notices.Question(self._view_names())))
                if self._asked_at - self._answered_at > _TRUSTED_SECONDS:
                    self._answered.wait(_ANSWER_SECONDS)

    def _view_names(self) -> list[str]:
        return [each.name for each in self.pipeline.consumers if each.repair_queue()]

    def _connected_broker(self) -> Transport | None:
        try:
            if self._broker:
                self._broker.check()
            elif time.monotonic() > self._broker_due and (transports := Transports(self.pipeline)).broker:
                self._broker = transports.connect("positions")
                self._broker.listen(notices.TO_ALL, self._on_notice)
        except CdcError:
            if self._broker:
                self._broker.close()
            self._broker, self._broker_due = None, time.monotonic() + _BROKER_RETRY_SECONDS
        return self._broker

    def _on_notice(self, body: bytes) -> None:
        if isinstance(notice := notices.decode(body), notices.Positions) and notice.views.keys() >= set(
            self._view_names()
        ):
            self._mirror.replace(notice.place, notice.views)
            self._answered_at = time.monotonic()
            self._answered.set()


def _rests(pipeline: Pipeline, source: Source, stored: Checkpoint, end: Position) -> bool:
    return bytes_between(source.files(), stored.position, end) < RESTING_BYTES and not first_watched_commit(
        pipeline, source, stored, stored.position, end
    )


def first_watched_commit(
    pipeline: Pipeline, source: Source, stored: Checkpoint, position: Position, end: Position
) -> int | None:
    # What views watch is worked out by capture, which stores each such listener with its one table.
    started = (each.partition(" ") for each in stored.listeners)
    planned = [TablePattern.parse(table) for name, _, table in started if "." in name]

    def watches(database: str, table: str) -> bool:
        return f"{database}.{table}" != pipeline.settings.state_table and (
            any(listener.watches(database, table) for listener in pipeline.listeners)
            or any(pattern.matches(database, table) for pattern in planned)
        )

    found = source.transactions(position, end, outline=False, watches=watches)
    return next((transaction.commit_micros for transaction in found), None)
