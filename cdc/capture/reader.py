"""Reads the binlog from a checkpoint and hands over each message once its commit is readable."""

import os
from collections.abc import Callable
from typing import Protocol

from msgspec.structs import replace

from cdc.binlog.assembler import Assembler
from cdc.binlog.events import ANONYMOUS_GTID, TYPE_AT
from cdc.binlog.gtid import GtidSet, gtid_text, read_gtid
from cdc.binlog.replication import ReplicationSession
from cdc.binlog.source import Source, at_position
from cdc.binlog.transactions import Transaction
from cdc.capture import metrics
from cdc.capture.decoding import ChunkDecoder, WatchedTables
from cdc.capture.gaps import Gaps
from cdc.capture.requirements import binding_problems, listener_problems, raise_first
from cdc.capture.router import RecordBatch, Router
from cdc.capture.statements import Statements
from cdc.capture.visibility import Visibility
from cdc.closing import Closing
from cdc.config.declarations import Pipeline
from cdc.errors import FatalError, UnreadableEventError
from cdc.mysql.position import Position
from cdc.record import Record
from cdc.schema.history import Correction, History
from cdc.state.checkpoint import Checkpoint, Prepared
from cdc.state.store import Store, state_folder

_COMMITTED_BYTES = 512 << 10
_FIX = (
    "To go on without it, run `cdc position set` with a later FILE:POS (see SHOW BINLOG EVENTS) or `now`; "
    "views then repair themselves."
)


class Output(Protocol):
    def send(self, records: list[Record], commit_micros: int | None) -> None:
        """May wait, which slows the reader."""

    def keep_waiting(self) -> None:
        """Called now and again while the reader waits. Raises to end the wait."""


def open_history(
    pipeline: Pipeline, source: Source, store: Store, start: Checkpoint, recording: bool = False
) -> History:
    """The schemas as of `start`. Raises if a listener does not fit them."""
    patterns = list(dict.fromkeys(pattern for listener in pipeline.listeners for pattern in listener.table))
    history = History.open(
        source,
        store,
        patterns=patterns,
        start=start.position,
        version=start.schema_version,
        recording=recording,
    )
    raise_first(listener_problems(pipeline.listeners, source, history, start.listeners))
    return history


class Reader(Closing):
    def __init__(
        self,
        pipeline: Pipeline,
        source: Source,
        history: History,
        start: Checkpoint,
        gaps: Gaps,
        output: Output,
        *,
        end: Position | None = None,
        server_id: int | None = None,
        counts_rows: bool = True,
    ) -> None:
        """Transactions that begin at `end` or later are left out."""
        self.batch = RecordBatch(self.flush)
        self.tables = WatchedTables(pipeline, history, source.server)
        self.router = Router(self.batch, gaps)
        self.statements = Statements(pipeline, history, self.tables, self.router, self.batch, gaps)
        self.decoding = ChunkDecoder(
            self.tables, source.server.version, self.router.route, self.statements.follow
        )
        self.before_each_transaction: Callable[[], None] | None = None
        self.transactions = 0  # with a watched row or a statement
        self._pipeline, self._source, self._history = pipeline, source, history
        self._start, self._end, self._counts_rows = start, end, counts_rows
        self._gaps, self._output = gaps, output
        self._committed: list[Transaction] = []  # the assembler is past these, and the router is not
        self._committed_bytes = self._counted_rows = 0
        self._stopped_by: Transaction | None = None
        folders = state_folder(pipeline.settings), pipeline.settings.state_dir
        self._assembler = Assembler(
            start.position,
            self._watches,
            self._on_commit,
            gtids=GtidSet(start.gtids or ""),
            # The usual folder for temporary files is often memory.
            spool_folder=next((each for each in folders if os.access(each, os.W_OK)), None),
        )
        for xid, each in start.prepared.items():
            self._assembler.prepared[xid] = Transaction(
                str(each.position), each.gtid, b"", b"", [], 0, unread_xid=xid
            )
        self._visibility = Visibility(source, output.keep_waiting)
        self._session = ReplicationSession(source.database, start.position, server_id)

    def close(self) -> None:
        self._session.close()
        self._visibility.close()

    @property
    def position(self) -> Position:
        stopped_by = self._stopped_by
        return stopped_by.xa_commit or stopped_by.position if stopped_by else self._assembler.position

    @property
    def is_behind(self) -> bool:
        return self._session.is_behind

    @property
    def has_ended(self) -> bool:
        return self._end is not None and self.position >= self._end

    def read(self, timeout: float) -> None:
        """Read one block. If a transaction stops it, all before that one is still handed over."""
        try:
            self._read_block(timeout)
        except FatalError as error:
            self.flush()
            if self.has_ended:
                return
            if isinstance(error, UnreadableEventError):
                raise at_position(error, self.position, _FIX) from None
            raise
        if not (self.is_behind or self.has_ended):
            self._history.audit(self.position)
        self.flush()
        # It may hold a large temporary file, and what is sent next is not its doing.
        self.router.transaction = self.router.last_change = None
        while self.statements.altered:
            self._check_columns(*self.statements.altered.pop())

    def flush(self) -> None:
        for correction in self._history.take_corrections():
            self._report(correction)
        self.batch.records += self._gaps.take_repairs()
        if self.batch.records:
            if last := self.router.transaction:
                self._wait_until_readable(last)
            self._output.send(self.batch.records, last.commit_micros if last else None)
            self.batch.clear()
        if self._counts_rows and (rows := self.decoding.rows - self._counted_rows):
            metrics.ROWS.inc(rows)
            self._counted_rows += rows

    def progress(self) -> Checkpoint | None:
        """Where to resume once all that was handed over is confirmed. None if a hand-over failed."""
        if self.batch.records or self._committed or self._gaps.has_repairs:
            return None
        assembler, position = self._assembler, self.position
        # What the assembler knows of a later place is left out, and found again at the next start.
        is_exact = position == assembler.position
        return replace(
            self._start,
            position=position,
            file_created=assembler.file_created if position.file == assembler.position.file else None,
            gtids=assembler.gtids.snapshot() if is_exact and self._start.gtids is not None else None,
            schema_version=self.statements.schema_version_before(self._stopped_by),
            prepared={
                xid: Prepared(each.position, each.gtid)
                for xid, each in assembler.prepared.items()
                if is_exact or each.position < position
            },
        )

    def _watches(self, database: str, table: str) -> bool:
        return bool(self.tables.listeners_of(database, table))

    def _read_block(self, timeout: float) -> None:
        try:
            self._assembler.feed(self._session.read(timeout))
        except FatalError:
            self._route_committed()
            raise
        self._route_committed()

    def _on_commit(self, transaction: Transaction) -> None:
        if self._end and self._assembler.position >= self._end:
            return
        if self.before_each_transaction:
            self._route_committed()
            self.before_each_transaction()
        if transaction.unread_xid:
            transaction = self._with_prepared_rows(transaction, transaction.unread_xid)
        self.transactions += 1
        self._committed.append(transaction)
        self._committed_bytes += transaction.size
        # An XA transaction must go while the assembler still has it as prepared, in case it fails.
        if self._committed_bytes > _COMMITTED_BYTES or transaction.xa_commit:
            self._route_committed()

    def _route_committed(self) -> None:
        try:
            self.decoding.decode(self._committed)
        except FatalError:
            self._stopped_by = self.router.transaction = self.decoding.unreadable or self.router.transaction
            self._committed = []
            raise
        if self._committed:  # the last may have had no rows, and only a gap to report
            self.router.transaction = self._committed[-1]
        self._committed, self._committed_bytes = [], 0

    def _with_prepared_rows(self, commit: Transaction, xid: str) -> Transaction:
        if xid in self._start.prepared and (
            found := self._source.prepared(commit.position, xid, self._watches)
        ):
            return replace(commit, entries=found.entries, checksum_bytes=found.checksum_bytes)
        problem = "one committed whose prepare, which holds its rows, was never seen."
        self._gaps.in_changes("xa", "XA transactions", problem, commit, self._pipeline.listeners)
        return commit

    def _wait_until_readable(self, last: Transaction) -> None:
        gtids = ""
        if last.opening[TYPE_AT] != ANONYMOUS_GTID:
            gtids = ",".join(
                filter(None, (self._assembler.gtids.latest(), gtid_text(read_gtid(last.opening))))
            )
        self._visibility.wait(last.xa_commit or last.position, gtids, self.router.last_change, self.is_behind)

    def _report(self, correction: Correction) -> None:
        database, table = correction.name.database, correction.name.table or ""
        place = Transaction.made_up(str(self.position))
        self.tables.forget(database, table)
        self.statements.altered.add((database, table))
        self.statements.on_altered(database, table, place)
        problem = (
            f"the catalog differs from what cdc worked out from the logged DDL: {correction.difference}. "
            "The catalog is used from here on, and earlier changes may have been sent with wrong values."
        )
        listeners = self.tables.listeners_of(database, table)
        self._gaps.in_changes("schema", str(correction.name), problem, place, listeners)

    def _check_columns(self, database: str, table: str) -> None:
        for listener in self.tables.listeners_of(database, table):
            # A wildcard also matches a migration's scratch tables, so it is judged by rows alone.
            if not (listener.has_only_wildcards or listener.is_contained):
                raise_first(binding_problems(listener, database, table, self._source, self._history))
