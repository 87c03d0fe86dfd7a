"""What a statement in the log means to the listeners: a new schema, a truncation, or a gap."""

import re
from collections.abc import Callable, Iterable

from cdc.binlog.statement import Statement
from cdc.binlog.table_schema import TableSchema
from cdc.binlog.transactions import Transaction
from cdc.capture.decoding import WatchedTables
from cdc.capture.gaps import Gaps
from cdc.capture.router import RecordBatch, Router
from cdc.config.declarations import ListenerSpec, Pipeline, TablePattern
from cdc.listeners.binding import build_sender
from cdc.listeners.change import Event, RowChange
from cdc.listeners.columns import NamedColumns
from cdc.record import Record
from cdc.schema.apply_ddl import Effect, EffectKind
from cdc.schema.history import History
from cdc.schema.operations import Operation

_PROBLEMS = {
    EffectKind.TRUNCATED: "TRUNCATE removed its rows, and the binlog does not list them.",
    EffectKind.DROPPED: "it was dropped or renamed away, and the binlog does not list its rows.",
    EffectKind.REPLACED: "another table took its name, and the binlog does not list the rows that differ.",
    EffectKind.NOT_ROW_LOGGED: "a statement changed its rows, and the binlog has only the statement.",
}
# What managed services write for themselves in the `mysql` database, as statements and without end.
# Amazon's tables start with `rds_`, and Aliyun's is `ha_health_check`. Each form writes to one table.
_HOUSEKEEPING = re.compile(
    r"""
    (?: \s | /\* (?!M?!) .*? \*/ )*+
    (?: (?:INSERT|REPLACE) \s+ (?:IGNORE\s+)? (?:INTO\s+)? | DELETE \s+ FROM \s+ | UPDATE \s+ )
    (?P<database> `?mysql`? \. )? `? (?P<table> rds_\w++ | ha_health_check ) `?
    (?: \s* [(;] | \s+ (?:SET|VALUES?|WHERE) \b | \s* \Z )
    """,
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)


class Statements:
    def __init__(
        self,
        pipeline: Pipeline,
        history: History,
        tables: WatchedTables,
        router: Router,
        batch: RecordBatch,
        gaps: Gaps,
    ) -> None:
        self.observer: Callable[[Effect], None] | None = None
        self.on_altered: Callable[[str, str, Transaction], None] = lambda *_: None
        self.on_statement: Callable[[Statement, list[Operation]], None] = lambda *_: None
        self.altered: set[tuple[str, str]] = set()  # watched tables, until the owner clears it
        self._pipeline, self._history, self._tables, self._router = pipeline, history, tables, router
        self._batch, self._gaps = batch, gaps
        self._last: Transaction | None = None
        self._version_before_last = history.version

    def schema_version_before(self, unfinished: Transaction | None) -> int:
        """A transaction that is to be read again may have changed the schema already."""
        return self._version_before_last if unfinished and unfinished is self._last else self._history.version

    def follow(self, transaction: Transaction, event: bytes) -> None:
        self._router.transaction = transaction
        if transaction is not self._last:
            self._last, self._version_before_last = transaction, self._history.version
        statement = transaction.statement(event)
        if (table := housekeeping_table(statement)) and not self._is_named(TablePattern("mysql", table)):
            return
        affected = []
        for effect in self._history.apply(statement):
            listeners = self._listeners_affected_by(effect)
            if not listeners:
                continue
            affected.append((effect, listeners))
            if self.observer:
                self.observer(effect)
            if effect.kind not in (EffectKind.TRUNCATED, EffectKind.NOT_ROW_LOGGED):
                self._tables.forget(effect.database, effect.table)
                self.altered.add((effect.database, effect.table or ""))
                if effect.table:
                    self.on_altered(effect.database, effect.table, transaction)
            if problem := _PROBLEMS.get(effect.kind):
                self._router.last_change = None
                tables = f"{effect.database}.{effect.table or '*'}"
                self._gaps.in_changes(effect.kind.value, tables, problem, transaction, listeners)
        self.on_statement(statement, self._history.last_operations)
        self._batch.records += statement_records(transaction, event, affected)

    def _is_named(self, table: TablePattern) -> bool:
        """By its name, and not by a wildcard."""
        return any(table in listener.table for listener in self._pipeline.listeners)

    def _listeners_affected_by(self, effect: Effect) -> list[ListenerSpec]:
        if effect.table:
            return self._tables.listeners_of(effect.database, effect.table)
        return [
            listener
            for listener in self._pipeline.listeners
            if any(pattern.matches_database(effect.database) for pattern in listener.table)
        ]


def statement_records(
    transaction: Transaction, data: bytes, affected: Iterable[tuple[Effect, list[ListenerSpec]]]
) -> list[Record]:
    """For a statement that truncates or changes watched tables."""
    # A statement is sent once, under the last table that it names: for a RENAME, the new name.
    last_effects = {
        listener.name: (listener, effect) for effect, listeners in affected for listener in listeners
    }
    records = []
    for listener, effect in last_effects.values():
        if operation := _operation(listener, effect.kind):
            schema = TableSchema(effect.database, effect.table or "", ())
            # CREATE ... SELECT has a row 0 too.
            ids = f"{transaction.gtid or transaction.position_text}/{schema}/{'ddl' * (operation == 'ddl')}"
            send = build_sender(NamedColumns(listener, schema))
            change = RowChange(Event(transaction, operation, ids, data), 0, None, None)
            records += [each.record for each in send([change])]
    return records


def _operation(listener: ListenerSpec, kind: EffectKind) -> str | None:
    if kind is EffectKind.TRUNCATED:
        return "truncate" if listener.format and "delete" in listener.on else None
    return "ddl" if listener.sends_ddl and kind is not EffectKind.NOT_ROW_LOGGED else None


def housekeeping_table(statement: Statement) -> str | None:
    """The managed service's table that the statement writes to, if it is such a statement."""
    found = _HOUSEKEEPING.match(statement.sql)
    return found["table"] if found and (found["database"] or statement.database == "mysql") else None
