"""Decodes the rows events of watched tables, and hands them on a bounded chunk at a time."""

from collections.abc import Callable
from functools import lru_cache
from itertools import product

import msgspec
from msgspec.structs import replace

from cdc.binlog.events import OPERATIONS, TYPE_AT
from cdc.binlog.rows import DAMAGE, RowDecoder, print_documents
from cdc.binlog.table_map import TableMap, parse_table_map
from cdc.binlog.table_schema import Row, TableSchema
from cdc.binlog.transactions import Transaction
from cdc.config.declarations import ListenerSpec, Pipeline
from cdc.errors import FatalError, UnreadableEventError
from cdc.listeners.binding import Binding, Dispatch
from cdc.listeners.change import Event
from cdc.listeners.python.listener import PythonListener
from cdc.mysql.server import Server
from cdc.schema.history import History

_REMEMBERED_TABLES = 10_000
_REMEMBERED_TWINS = 100

Bind = Callable[[ListenerSpec, TableSchema], Binding]


class WatchedTable:
    def __init__(
        self,
        table_map: TableMap,
        schema: TableSchema,
        listeners: list[ListenerSpec],
        twin: "WatchedTable | None",
        bind: Bind,
    ) -> None:
        """A `twin` has the same columns. The shards of a table share what they can with it."""
        if twin:
            schema = replace(schema, columns=twin.schema.columns, primary_key=twin.schema.primary_key)
        self.schema: TableSchema = schema
        self.name, self.key = str(schema), (schema.database, schema.table)
        self.bindings = [bind(listener, schema) for listener in listeners]
        self.dispatch = Dispatch(self.bindings)
        # The key is always read: it tells whether a commit is readable yet, and names a dead letter.
        wanted = frozenset(schema.primary_key).union(*(each.wanted | each.compared for each in self.bindings))
        self.width = len(wanted)
        # What its rows cost in memory while they wait, and once each listener has written its records.
        self.objects_per_row = self.width + 4 * self.dispatch.most_for_a_row
        self.copies = max(1, sum(bool(listener.format) for listener in listeners))
        # A user's function must see the changes of its several tables in the order that they were made.
        self.can_wait = not any(
            isinstance(each, PythonListener) and each.has_several_tables for each in listeners
        )
        self.decoder: RowDecoder = (
            twin.decoder.for_twin(schema)
            if twin and twin.decoder.wanted == wanted
            else RowDecoder(table_map, schema, wanted)
        )


class WatchedTables:
    def __init__(self, pipeline: Pipeline, history: History, server: Server) -> None:
        self.by_map: dict[bytes, WatchedTable] = {}
        self.bind: Bind = Binding
        self.listeners_of = lru_cache(20_000)(self._find_listeners)
        self._pipeline, self._history, self._server = pipeline, history, server
        self._by_columns: dict[object, WatchedTable] = {}

    def learn(self, body: bytes, transaction: Transaction) -> WatchedTable:
        """From a table map in this transaction."""
        if len(self.by_map) >= _REMEMBERED_TABLES:
            del self.by_map[next(iter(self.by_map))]
        table_map = parse_table_map(body, self._server.is_mariadb)
        schema = self._history.schema_for(table_map, transaction.xa_commit or transaction.position)
        listeners = self.listeners_of(table_map.database, table_map.table)
        columns = table_map.columns, replace(schema, database="", table="")
        twin = self._by_columns.get(columns)
        table = self.by_map[body] = WatchedTable(table_map, schema, listeners, twin, self.bind)
        self._by_columns.setdefault(columns, table)
        if len(self._by_columns) > _REMEMBERED_TWINS:
            del self._by_columns[next(iter(self._by_columns))]
        return table

    def forget(self, database: str, table: str | None) -> None:
        """After DDL the same table map can stand for other columns."""
        for body, each in list(self.by_map.items()):
            if each.schema.database == database and table in (None, each.schema.table):
                del self.by_map[body]

    def _find_listeners(self, database: str, table: str) -> list[ListenerSpec]:
        # Publishing our own checkpoint would move it, without end.
        if f"{database}.{table}" == self._pipeline.settings.state_table:
            return []
        return [listener for listener in self._pipeline.listeners if listener.watches(database, table)]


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
