"""Decodes the rows events of committed transactions, and hands them on a bounded chunk at a time."""

from collections.abc import Callable
from itertools import product

import msgspec

from cdc.binlog.events import OPERATIONS, TYPE_AT
from cdc.binlog.rows import DAMAGE, print_documents
from cdc.binlog.table_schema import Row
from cdc.binlog.transactions import Transaction
from cdc.capture.watched import WatchedTable, WatchedTables
from cdc.errors import FatalError, UnreadableEventError
from cdc.listeners.change import Event

_CHUNK_OBJECTS = 10_000
_CHUNK_BYTES = 256 << 10


class DecodedEvent(msgspec.Struct, gc=False):
    table: WatchedTable
    event: Event
    rows: list[Row]  # of an update, each old row and then its new one


class ChunkDecoder:
    def __init__(
        self,
        tables: WatchedTables,
        server_version: tuple[int, ...],
        on_rows: Callable[[list[DecodedEvent]], None],
        on_statement: Callable[[Transaction, bytes], None],
    ) -> None:
        self.rows = 0
        self.unreadable: Transaction | None = None  # the one that stopped it
        self._tables, self._server_version = tables, server_version
        self._on_rows, self._on_statement = on_rows, on_statement
        self._chunk: list[DecodedEvent] = []
        self._documents: list[tuple[Row, str]] = []  # the chunk's rows and columns that are yet to be printed

    def decode(self, transactions: list[Transaction]) -> None:
        """If an event cannot be read, all before it is still handed on."""
        known, chunk, objects, size = self._tables.by_map, self._chunk, 0, 0
        for transaction in transactions:
            rows_by_table: dict[tuple[str, str], int] | None = None
            for table_map, data in transaction.entries:
                if not table_map:
                    self._hand_on()
                    self._on_statement(transaction, data)
                    continue
                end = len(data) - transaction.checksum_bytes
                try:
                    table = known[table_map]
                    rows = table.decoder.decode(data, end)
                except (KeyError, UnreadableEventError):
                    # MySQL 5.7 shows some labels only in a row that holds them, as this one may.
                    table, rows = self._decode_afresh(transaction, table_map, data, end)
                if not rows:
                    continue
                operation = OPERATIONS[data[TYPE_AT]]
                changed = len(rows) // 2 if operation == "update" else len(rows)
                if before := rows_by_table:
                    first = before.get(table.key, 0)
                    rows_by_table = before | {table.key: first + changed}
                else:
                    first, rows_by_table = 0, {table.key: changed}
                self.rows += changed
                ids = f"{transaction.gtid or transaction.position_text}/{table.name}/"
                event = Event(transaction, operation, ids, data, first, changed, self.rows, before)
                chunk.append(DecodedEvent(table, event, rows))
                if table.decoder.documents:
                    self._documents += product(rows, table.decoder.documents)
                objects += changed * table.objects_per_row
                size += end * table.copies
                if objects > _CHUNK_OBJECTS or size > _CHUNK_BYTES:
                    self._hand_on()
                    objects = size = 0
        self._hand_on()

    def _decode_afresh(
        self, transaction: Transaction, table_map: bytes, data: bytes, end: int
    ) -> tuple[WatchedTable, list[Row]]:
        try:
            table = self._tables.learn(table_map, transaction)
            return table, table.decoder.decode(data, end)
        except FatalError:
            self._hand_on()
            self.unreadable = transaction
            raise

    def _hand_on(self) -> None:
        chunk, documents, self._documents = self._chunk.copy(), self._documents, []
        self._chunk.clear()
        try:
            print_documents(documents, self._server_version)
        except DAMAGE:
            self._hand_on_up_to_damage(chunk)
        else:
            self._on_rows(chunk)

    def _hand_on_up_to_damage(self, chunk: list[DecodedEvent]) -> None:
        for each in chunk:
            try:
                each.table.decoder.finish(each.rows, self._server_version)
            except UnreadableEventError:
                self.unreadable = each.event.transaction
                raise
            self._on_rows([each])
