"""Waits until a commit can be read: it reaches the binlog a moment before other connections see it.

Semi-synchronous replication stretches that moment to seconds. Commits become readable in log order,
so one probe, of the last, serves a whole batch.
"""

import time
from collections.abc import Callable

import msgspec
from pymysql.constants import ER

from cdc.binlog.source import Source
from cdc.binlog.table_schema import Row, TableSchema
from cdc.listeners.change import RowChange
from cdc.mysql.database import QueryError, quote_name
from cdc.mysql.position import Position

# With no commit waiting for a replica, one that has been in the log for this long is readable.
_SETTLE_SECONDS = 1
_POLL_SECONDS = 0.002
_SESSION = (
    "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED",
    f"SET innodb_lock_wait_timeout = {_SETTLE_SECONDS}, lock_wait_timeout = {_SETTLE_SECONDS},"
    " time_zone = '+00:00'",
)
_REPLICA_WAITS = ("Rpl_semi_sync_master_wait_sessions", "Rpl_semi_sync_source_wait_sessions")


class TableChange(msgspec.Struct, gc=False):
    schema: TableSchema
    change: RowChange


class Visibility:
    def __init__(self, source: Source, keep_waiting: Callable[[], None]) -> None:
        """`keep_waiting` is called about once a second during a wait, and raises to end it."""
        self._source = source
        self._keep_waiting = keep_waiting
        self._database = source.database.another(session=_SESSION)
        self._readable_to: Position | None = None
        self._noted_end: Position | None = None
        self._noted_at = 0.0

    def close(self) -> None:
        self._database.close()

    def wait(self, begin: Position, gtids: str, changed: TableChange | None, is_behind: bool) -> None:
        """For the transaction at `begin`, which ends the set `gtids` or whose last change is given."""
        if is_behind:
            self._note_backlog()
        if self._readable_to and begin < self._readable_to:
            return
        if gtids and not self._source.server.is_mariadb:
            while self._database.value("SELECT WAIT_FOR_EXECUTED_GTID_SET(%s, %s)", (gtids, _SETTLE_SECONDS)):
                self._keep_waiting()
            return
        deadline = time.monotonic() + _SETTLE_SECONDS
        while not self._probe(begin, changed):
            if time.monotonic() >= deadline:
                # What holds the probe up may be a later transaction, which can stay open for ever.
                if not self._commits_wait_for_a_replica():
                    return
                self._keep_waiting()
            time.sleep(_POLL_SECONDS)

    def _note_backlog(self) -> None:
        if self._noted_end is None:
            self._noted_end, self._noted_at = self._source.end(), time.monotonic()
        elif time.monotonic() - self._noted_at >= _SETTLE_SECONDS:
            if not self._commits_wait_for_a_replica():
                self._readable_to = self._noted_end
            self._noted_end = None

    def _probe(self, begin: Position, changed: TableChange | None) -> bool:
        if self._source.server.is_mariadb:
            status = self._status("Binlog_snapshot_file", "Binlog_snapshot_position")
            return begin < Position(status[0], int(status[1]))
        key = changed.change.key(changed.schema) if changed else {}
        # A FLOAT never equals the decimal that stands for it.
        if changed and key and not any(isinstance(value, float) for value in key.values()):
            return self._lock_is_free(changed.schema, key)
        return self._no_commit_is_under_way()

    def _no_commit_is_under_way(self) -> bool:
        """For want of a row to lock."""
        return self._status("Ongoing_anonymous_transaction_count") == ["0"]

    def _lock_is_free(self, schema: TableSchema, key: Row) -> bool:
        """A shared lock on the row waits for exactly the commit that changed it."""
        table = quote_name(schema.database, schema.table).replace("%", "%%")
        where = " AND ".join(f"{quote_name(name).replace('%', '%%')} = %s" for name in key)
        try:
            self._database.query(f"SELECT 1 FROM {table} WHERE {where} LOCK IN SHARE MODE", [*key.values()])
        except QueryError as error:
            if error.code in (ER.TABLEACCESS_DENIED_ERROR, ER.COLUMNACCESS_DENIED_ERROR):
                return self._no_commit_is_under_way()  # one table's grant must not stop the others
            # A missing table or column means later DDL, and that had to wait for the commit.
            return error.code not in (ER.LOCK_WAIT_TIMEOUT, ER.LOCK_DEADLOCK)
        return True

    def _commits_wait_for_a_replica(self) -> bool:
        return any(count != "0" for count in self._status(*_REPLICA_WAITS))

    def _status(self, *names: str) -> list[str]:
        rows = self._database.query("SHOW GLOBAL STATUS WHERE Variable_name IN %s", [names])
        return [value for _, value in sorted(rows)]
