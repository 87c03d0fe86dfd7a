"""Capture as the daemon runs it. Whatever breaks, the next attempt starts from the stored checkpoint."""

from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress

from msgspec.structs import replace

from cdc.binlog.source import Source
from cdc.capture.broken_feeds import BrokenFeeds
from cdc.capture.catch_up import CatchUp, restore_feeds
from cdc.capture.checkpointer import Checkpointer
from cdc.capture.gaps import Gaps
from cdc.capture.ledger import Ledger
from cdc.capture.losses import QueueWatch
from cdc.capture.parcels import Courier
from cdc.capture.plans import Plans
from cdc.capture.reader import Reader, open_history
from cdc.capture.requirements import (
    condition_problems,
    first_start_key,
    queues_in_use,
    raise_first,
    server_problems,
)
from cdc.capture.resume import checkpoint_at, resume_point
from cdc.capture.snapshot import Snapshots
from cdc.capture.window import PublishWindow
from cdc.config.declarations import Pipeline
from cdc.errors import CdcError, OutageError, Stopped
from cdc.freshness.board import Board
from cdc.logs import log
from cdc.mysql.position import Position
from cdc.mysql.server import Server, ServerChangedError
from cdc.state.checkpoint import Checkpoint, load_checkpoint, save_checkpoint, with_pipeline_id
from cdc.state.lease import Lease
from cdc.state.store import Store, open_store
from cdc.transport.backfills import FIRST_START, BackfillRequest
from cdc.transport.base import RecordTooLargeError, RefusedError, TransportError, UndeliveredError
from cdc.transport.choice import Transports
from cdc.transport.local.hub import hub_of
from cdc.transport.sinks import Sinks
from cdc.worker import CAPTURE, Periodic, Worker

_READ_SECONDS = 0.25
_SAVE_SECONDS = 0.2
_ADDRESS_WATCH_SECONDS = 5
_QUEUE_WATCH_SECONDS = 2
_QUEUES_WATCHED_PER_SECOND = 5
_LOOK_SECONDS = 1
_CATCH_UP_SECONDS = 0.25


class Capture:
    """Holds what one attempt learns for the next. To reload, set `wanted`: the lease is kept."""

    def __init__(self, pipeline: Pipeline, board: Board, holding: Callable[[str], int | None]) -> None:
        self.board, self.holding = board, holding
        self._hub = hub_of(pipeline.settings.name)
        self._hub.is_hosted = True
        self.wanted, self.worker = pipeline, Worker(CAPTURE, lambda worker: self.run())
        self.running: Pipeline | None = None
        self.checkpointer: Checkpointer | None = None
        self.lost_queues: deque[str] = deque()  # until their views have been told
        self.size_limit: int | None = None
        # Up to here the broker refused something. Going one transaction at a time finds it, so that a
        # refusal that lasts does not repeat a whole batch to the other queues at every attempt.
        self.careful_until: Position | None = None

    def run(self) -> None:
        settings = self.wanted.settings
        with Lease(settings) as lease:
            while not lease.acquire(seconds=1):
                self.worker.standing_by(f"another process is capturing for `{settings.name}`")
                self.worker.sleep(0)
            try:
                self._hub.is_leading = True
                while not self.worker.stopping.is_set():
                    with Source(settings.mysql) as source, ExitStack() as resources:
                        raise_first(server_problems(source))
                        _Attempt(self, lease, source, resources).run()
            finally:
                self._hub.is_leading = False

    def confirmed_position(self) -> Position | None:
        """It may be ahead of the stored checkpoint. None while capture is not reading."""
        checkpointer = self.checkpointer
        return checkpointer.confirmed().position if checkpointer else None


class _Attempt:
    def __init__(self, capture: Capture, lease: Lease, source: Source, resources: ExitStack) -> None:
        self._declared = capture.wanted
        self._plans = Plans(self._declared, source.database)
        self._pipeline = pipeline = self._plans.pipeline
        settings = pipeline.settings
        self._gaps = Gaps(pipeline, capture.worker)
        self._capture, self._lease, self._source = capture, lease, source
        store = open_store(settings, lease.query)
        stored = load_checkpoint(store)
        if stored and not stored.pipeline_id:
            # At once: views need the id, even if capture gets no further.
            save_checkpoint(store, stored := with_pipeline_id(stored))
        start = resume_point(source, stored or with_pipeline_id(checkpoint_at(source, source.end())))
        if stored and stored.server != start.server:
            capture.careful_until = None  # a place in the other server's log
        self._history = open_history(pipeline, source, store, start, recording=True)
        for listener in pipeline.listeners:
            # One that has started goes on: its other values still match.
            for problem in condition_problems(listener, source, self._history):
                capture.worker.report(problem)

        # Requests go unanswered on a connection that the broker has blocked, so they get their own.
        transports = Transports(pipeline)
        self._control = resources.enter_context(transports.connect("topology"))
        self._topology = self._control.topology
        created = self._topology.declare()
        self._note_what_was_missed(start, created if transports.broker else [])
        transport = resources.enter_context(transports.connect("capture"))
        sinks = resources.enter_context(Sinks(pipeline))
        sinks.declare()
        self._window = PublishWindow(transport, sinks, capture.worker, source.server.identity)
        # Else a former leader that wakes would send old changes after its successor's newer ones.
        self._window.before_sending = lease.check
        self._ledger = resources.enter_context(
            closing(Ledger(pipeline, start, capture.board, self._window, transport))
        )
        with self._ledger.editing(self._ledger.feeds.values()):
            restore_feeds(self._ledger, start, source, self._topology, self._gaps)
        onwards = replace(
            start,
            listeners=tuple(map(first_start_key, pipeline.listeners)),
            queues=tuple(transports.broker.queues() if transports.broker else ()),
            views_need_repair=False,
        )
        self._reader = resources.enter_context(
            Reader(
                pipeline,
                source,
                self._history,
                onwards,
                self._gaps,
                self._ledger,
                server_id=settings.replica_server_id,
            )
        )
        self._plans.follow(self._reader, self._gaps)
        BrokenFeeds(source, self._history, self._gaps, self._reader).contain(pipeline)
        largest = capture.size_limit or transport.max_record_bytes
        self._reader.batch.limit_bodies(largest, self._window.dead_letter)
        self._reader.batch.sink_limit = sinks.limit_of

        publisher = self._window.publisher
        saved = self._save_start(store, stored, start)
        self._checkpointer = Checkpointer(
            store, saved, lambda: publisher.confirmed, bool(settings.state_table), self._ledger.with_positions
        )
        self._snapshots = Snapshots(
            pipeline, store, self._checkpointer, self._reader, source, self._history, self._ledger.takes_rows
        )
        resources.callback(self._snapshots.close)
        watch_seconds = max(_QUEUE_WATCH_SECONDS, len(onwards.queues or ()) / _QUEUES_WATCHED_PER_SECOND)
        chores = {self._checkpointer.save: _SAVE_SECONDS, self._watch_address: _ADDRESS_WATCH_SECONDS}
        if transports.broker:
            chores[self._watch_queues] = watch_seconds
        if self._ledger.feeds:
            catch_up = CatchUp(self._ledger, self._gaps, capture.worker, largest)
            self._queue_watch = QueueWatch(
                self._ledger, self._control, publisher, self._gaps, capture.holding
            )
            self._courier = Courier(self._ledger.local, transport, store)
            chores |= {catch_up.take_turn: _CATCH_UP_SECONDS, self._look_after_feeds: _LOOK_SECONDS}
        self._chores = [resources.enter_context(Periodic(*each)) for each in chores.items()]
        if self._ledger.feeds:
            resources.callback(catch_up.close)
        log.info("capturing", position=str(start.position), listeners=len(pipeline.listeners))

    def run(self) -> None:
        capture = self._capture
        if capture.careful_until:
            self._reader.before_each_transaction = self._settle
            self._window.is_retrying = self._is_retrying
        try:
            self._reader.flush()
            self._ledger.open(self._control)
            self._step(0)
            capture.running, capture.checkpointer = self._declared, self._checkpointer
            while capture.wanted is self._declared and not (
                capture.worker.stopping.is_set() or self._plans.are_old
            ):
                self._step(_READ_SECONDS)
        except OutageError as outage:
            self._learn_from(outage)
            raise
        finally:
            capture.checkpointer = None
            self._finish()

    def _step(self, timeout: float) -> None:
        self._reader.read(0 if self._snapshots.step() else timeout)
        self._mark()
        if self._capture.lost_queues:
            self._report_lost_queues()
        self._ledger.keep_waiting()
        self._lease.check()
        for chore in self._chores:
            chore.check()

    def _mark(self) -> None:
        if progress := self._reader.progress():
            self._history.save(self._checkpointer.saved.position)
            self._ledger.mark(progress.place)
            sent, snapshot = self._window.publisher.sent, self._snapshots.progress
            self._checkpointer.mark(sent, progress, snapshot, self._reader.transactions)

    def _is_retrying(self) -> bool:
        refused = self._capture.careful_until
        return bool(refused and self._checkpointer.confirmed().position < refused)

    def _settle(self) -> None:
        self._reader.flush()
        self._mark()
        self._window.drain()
        if not self._capture.careful_until or self._reader.position >= self._capture.careful_until:
            self._capture.careful_until = self._reader.before_each_transaction = None

    def _finish(self) -> None:
        """Save all that the broker confirms, so that the next start repeats nothing."""
        with suppress(OutageError, Stopped):
            self._mark()
            self._window.drain()
        with suppress(OutageError):
            self._checkpointer.save(final=True)

    def _learn_from(self, outage: OutageError) -> None:
        if isinstance(outage, RecordTooLargeError):
            self._capture.size_limit = outage.limit
        elif isinstance(outage, TransportError) and not isinstance(outage, RefusedError):
            self._capture.size_limit = None  # it may come back with another
        if isinstance(outage, UndeliveredError) and not self._capture.careful_until:
            doubtful = self._checkpointer.first_unconfirmed()
            self._capture.careful_until = doubtful.position if doubtful else self._reader.position

    def _watch_queues(self) -> None:
        # With one of a fanout's queues gone, publishing still succeeds.
        self._topology.restore(self._capture.lost_queues)

    def _look_after_feeds(self) -> None:
        self._queue_watch.look()
        self._courier.deliver()

    def _watch_address(self) -> None:
        # After a switchover by DNS, open connections stay with the old server, where nothing more happens.
        try:
            with self._source.database.another() as probe:
                server = Server.describe(probe)
        except ServerChangedError:
            raise
        except CdcError:
            return  # a server that takes no new connection may still serve those that we have
        if server.has_gtids and not self._source.server.has_gtids:
            # A start puts them in the checkpoint, where a failover will need them.
            raise ServerChangedError("mysql", f"GTIDs were turned on at {probe.address}.")

    def _report_lost_queues(self) -> None:
        lost = self._capture.lost_queues.copy()
        self._gaps.in_queues(lost)
        self._reader.flush()
        self._window.drain()
        for queue in lost:
            self._capture.lost_queues.remove(queue)

    def _note_what_was_missed(self, start: Checkpoint, created: list[str]) -> None:
        pipeline, gaps = self._pipeline, self._gaps
        started = set(start.listeners)
        for consumer in pipeline.consumers:
            # A backfill that another process began before now may have missed a change.
            if not started.issuperset(map(first_start_key, pipeline.listeners_feeding(consumer))):
                gaps.repair([consumer], FIRST_START)
        if start.views_need_repair:
            gaps.repair(pipeline.consumers, BackfillRequest("The checkpoint was moved.", True))
        self._capture.lost_queues += queues_in_use(pipeline.listeners, start).intersection(created)

    def _save_start(self, store: Store, stored: Checkpoint | None, start: Checkpoint) -> Checkpoint:
        """Durable before the daemon says it is ready: a change made after that must not be missed."""
        if stored is None:
            # First, because a schema history with no checkpoint looks like one whose checkpoint is lost.
            save_checkpoint(store, start)
        self._history.save(start.position)
        start = replace(start, schema_version=self._history.version)
        if start != stored:
            save_checkpoint(store, start)
        return start
