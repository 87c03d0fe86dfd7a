"""Sends a listener its tables' present rows (`op` = `read`), in between the live changes.

A chunk is selected with no lock, and the log's end is noted after it. The chunk is then held, with the
changes that the reader passes applied to it, until the reader is at that end. So each row goes out as
it stands at its place in the stream, and never after a newer change.
"""

import time
from collections.abc import Callable
from functools import partial

import msgspec
from msgspec.structs import replace

from cdc.binlog.rows import select_expression, selected_value
from cdc.binlog.source import Source
from cdc.binlog.table_schema import Column, Row, TableSchema, Value
from cdc.binlog.transactions import Transaction
from cdc.capture.checkpointer import Checkpointer
from cdc.capture.feeds import SNAPSHOT_ID
from cdc.capture.reader import Reader
from cdc.config.declarations import ListenerSpec, Pipeline
from cdc.errors import CdcError, OutageError
from cdc.listeners.binding import Binding, Offer
from cdc.listeners.change import Event, RowChange
from cdc.mysql.database import QueryError, keyset_page, quote_name
from cdc.mysql.position import Position
from cdc.schema.history import Effect, History
from cdc.state.snapshots import SnapshotProgress, next_request
from cdc.state.store import Store

_FIRST_CHUNK_ROWS, _MOST_CHUNK_ROWS = 10, 2000
_CHUNK_BYTES = 2 << 20
_LOOK_SECONDS = 1
_SESSION = ("SET time_zone = '+00:00', sql_mode = ''",)


class Snapshots:
    """Takes up the stored requests, one at a time."""

    def __init__(
        self,
        pipeline: Pipeline,
        store: Store,
        checkpointer: Checkpointer,
        reader: Reader,
        source: Source,
        history: History,
        takes_rows: Callable[[ListenerSpec], bool],
    ) -> None:
        self._takes_rows = takes_rows
        self.progress: SnapshotProgress | None = None
        self._listeners = {listener.name: listener for listener in pipeline.listeners}
        self._store, self._checkpointer = store, checkpointer
        self._begin = partial(_Snapshot, reader=reader, source=source, history=history)
        self._running: _Snapshot | None = None
        self._look_at = 0.0

    def step(self) -> bool:
        """Call between reads. True if there is more to do at once, with no need to wait for the log."""
        if running := self._running:
            if not self._takes_rows(running.listener):
                running.drop_chunk()
                return False
            self.progress = running.progress
            if self.progress.is_finished:
                self.close()
                return False
            return running.step() or running.progress != self.progress
        # Until its end is stored, the last request would be found again.
        if time.monotonic() < self._look_at or self.progress != self._checkpointer.saved_snapshot:
            return False
        self._look_at = time.monotonic() + _LOOK_SECONDS
        if not (request := next_request(self._store)):
            return False
        if listener := self._listeners.get(request.listener):
            self._running = self._begin(request, listener)
        else:
            self.progress = replace(
                request, is_finished=True, error="The running daemon has no such listener."
            )
        return True

    def close(self) -> None:
        if self._running:
            self._running.close()
            self._running = None


class _Chunk:
    def __init__(self, binding: Binding, rows: list[Row], is_last: bool, valid_from: Position) -> None:
        self.binding, self.is_last, self.valid_from = binding, is_last, valid_from
        self.rows = {self._key(row): row for row in rows}
        self.last_key = self._key(rows[-1]) if rows else ()

    def apply(self, changes: list[RowChange]) -> None:
        for change in changes:
            before, after = change.before, change.after
            row = before and self.rows.pop(self._key(before), None)
            if row and after:
                row |= {name: value for name, value in after.items() if name in row}
                self.rows[self._key(row)] = row

    def _key(self, row: Row) -> tuple[Value, ...]:
        return tuple(row.get(name) for name in self.binding.schema.primary_key)


class _Snapshot:
    def __init__(
        self,
        progress: SnapshotProgress,
        listener: ListenerSpec,
        reader: Reader,
        source: Source,
        history: History,
    ) -> None:
        self.progress = progress
        self.listener, self._reader, self._source, self._history = listener, reader, source, history
        self._database = source.database.another(session=_SESSION, text=True)
        self._chunk: _Chunk | None = None
        self._chunk_rows = _FIRST_CHUNK_ROWS
        reader.router.observer, reader.statements.observer = self._on_changes, self._on_effect

    def close(self) -> None:
        self._reader.router.observer = self._reader.statements.observer = None
        self._database.close()

    def drop_chunk(self) -> None:
        self._chunk = None

    def step(self) -> bool:
        try:
            if self._chunk is None and not self._reader.is_behind:
                self._chunk = self._select_next()
        except OutageError:
            raise
        except CdcError as error:
            # While the reader trails the log, the cause may be DDL that it has yet to see.
            if not isinstance(error, QueryError) or self._reader.position >= self._source.end():
                said = error.without_values if isinstance(error, QueryError) else error.message
                self.progress = replace(self.progress, is_finished=True, error=said)
        if self._chunk is None or self._reader.position < self._chunk.valid_from:
            return False
        chunk, self._chunk = self._chunk, None
        self._send(chunk)
        return True

    def _on_changes(self, schema: TableSchema, changes: list[RowChange]) -> None:
        if self._chunk and str(schema) == str(self._chunk.binding.schema):
            self._chunk.apply(changes)

    def _on_effect(self, effect: Effect) -> None:
        if self._chunk and effect.database == self._chunk.binding.schema.database:
            self._chunk = None

    def _select_next(self) -> _Chunk | None:
        waiting = (
            each
            for each in sorted(self._history.tables())
            if self.listener in self._reader.tables.listeners_of(*each) and each >= self.progress.table
        )
        table = next(
            (each for each in waiting if each > self.progress.table or self.progress.after_key), None
        )
        if table is None:
            self.progress = replace(self.progress, is_finished=True)
            return None
        schema = self._history.schema(*table)
        if not (schema and schema.primary_key):
            raise CdcError(f"{'.'.join(table)} has no primary key, so it cannot be read in chunks.")
        after_key = self.progress.after_key if table == self.progress.table else None
        binding = Binding(self.listener, schema)
        limit = self._chunk_rows
        rows = self._select(binding, msgspec.msgpack.decode(after_key) if after_key else None)
        return _Chunk(binding, rows, len(rows) < limit, self._source.end())

    def _select(self, binding: Binding, after_key: list[Value] | None) -> list[Row]:
        schema = binding.schema
        columns = [
            each for each in schema.columns if each.name in binding.wanted or each.name in schema.primary_key
        ]
        key = [next(each for each in columns if each.name == name) for name in schema.primary_key]
        selected = ", ".join(map(select_expression, columns))
        after = list(map(self._literal, key, after_key or ()))
        page = keyset_page(list(map(quote_name, schema.primary_key)), after, self._chunk_rows)
        found = self._database.query(
            f"SELECT {selected} FROM {quote_name(schema.database, schema.table)} WHERE {page}"
        )
        row_bytes = sum(len(value or "") for row in found for value in row) // max(len(found), 1)
        self._chunk_rows = max(
            1, min(_CHUNK_BYTES // (row_bytes + 1), self._chunk_rows * 4, _MOST_CHUNK_ROWS)
        )
        return [
            {column.name: selected_value(column, value) for column, value in zip(columns, row, strict=True)}
            for row in found
        ]

    def _literal(self, column: Column, value: Value) -> str:
        if column.type == "enum":  # ordered by number, but compared with text as text
            value = column.labels.index(value) + 1 if value in column.labels else 0
        return self._database.literal(value)

    def _send(self, chunk: _Chunk) -> None:
        binding, progress = chunk.binding, self.progress
        now = Transaction.made_up(str(self._reader.position))
        event = Event(now, "read", f"{SNAPSHOT_ID}{progress.id}/{binding.schema}/", first=progress.rows)
        rows = enumerate(chunk.rows.values(), progress.rows)
        changes = binding.passing([RowChange(event, number, None, row) for number, row in rows])
        self._reader.batch.add([Offer(binding, changes)])
        self._reader.flush()
        self.progress = replace(
            progress,
            rows=progress.rows + len(chunk.rows),
            filtered_out=progress.filtered_out + len(chunk.rows) - len(changes),
            table=(binding.schema.database, binding.schema.table),
            after_key=None if chunk.is_last else msgspec.msgpack.encode(chunk.last_key),
        )
