"""The watched tables, each with its decoder and its listeners, found by the table map of its events."""

from collections.abc import Callable
from functools import lru_cache

from msgspec.structs import replace

from cdc.binlog.rows import RowDecoder
from cdc.binlog.table_map import TableMap, parse_table_map
from cdc.binlog.table_schema import TableSchema
from cdc.binlog.transactions import Transaction
from cdc.config.declarations import ListenerSpec, Pipeline
from cdc.listeners.binding import Binding, Dispatch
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
        wanted = frozenset(schema.primary_key).union(*(binding.wanted for binding in self.bindings))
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
