"""What a statement in the log means to the listeners: a new shape, a truncation, or a gap."""

from collections.abc import Callable

from cdc.binlog.transactions import Transaction
from cdc.capture.batch import Batch
from cdc.capture.gaps import Gaps
from cdc.capture.housekeeping import housekeeping_table
from cdc.capture.router import Router
from cdc.capture.watched import WatchedTables
from cdc.config.declarations import ListenerSpec, Pipeline, TablePattern
from cdc.listeners.statements import statement_messages
from cdc.schema.history import Effect, EffectKind, History

_PROBLEMS = {
    EffectKind.TRUNCATED: "TRUNCATE removed its rows, and the binlog does not list them.",
    EffectKind.DROPPED: "it was dropped or renamed away, and the binlog does not list its rows.",
    EffectKind.REPLACED: "another table took its name, and the binlog does not list the rows that differ.",
    EffectKind.NOT_ROW_LOGGED: "a statement changed its rows, and the binlog has only the statement.",
}


class Statements:
    def __init__(
        self,
        pipeline: Pipeline,
        history: History,
        tables: WatchedTables,
        router: Router,
        batch: Batch,
        gaps: Gaps,
    ) -> None:
        self.observer: Callable[[Effect], None] | None = None
        self.on_altered: Callable[[str, str, Transaction], None] = lambda *_: None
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
        self._batch.messages += statement_messages(transaction, event, affected)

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
