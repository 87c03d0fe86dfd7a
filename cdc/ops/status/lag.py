"""How far capture is behind. It is measured from MySQL, so it is right when capture is stuck or down."""

import time
from collections.abc import Callable
from contextlib import closing

from cdc.binlog.events import HEARTBEATS, OPENINGS, TYPE_AT
from cdc.binlog.gtid import read_commit_micros
from cdc.binlog.replication import ReplicationSession
from cdc.binlog.source import Source
from cdc.config.declarations import Pipeline
from cdc.errors import CdcError
from cdc.mysql.position import Position, bytes_between
from cdc.mysql.server import clock_micros
from cdc.ops.status.report import Binlog
from cdc.state.checkpoint import Checkpoint, load_checkpoint, stored_checkpoint
from cdc.state.lease import is_leased
from cdc.state.store import open_store

# A checkpoint in a state table rests behind its own write, and behind up to 1 MiB that nobody watches.
_RESTING_BYTES = 2 << 20
# After a failover the old server may live on, while its address leads to the new one.
_RECONNECT_SECONDS = 60


class LagGauge:
    """Keeps its connection between readings. One thread at a time may use it."""

    def __init__(self, pipeline: Pipeline, live_position: Callable[[], Position | None]) -> None:
        self._pipeline, self._settings = pipeline, pipeline.settings
        self._live_position = live_position
        self._source: Source | None = None
        self._connected_at = 0.0
        self._oldest: tuple[Position, int] | None = None  # the first commit time past a position

    def close(self) -> None:
        if self._source:
            self._source.database.close()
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
