"""The schemas of the watched tables, kept in step with a reader of the binlog.

A schema comes from the stored history, from the DDL that the reader passes, or from the catalog with the
later DDL undone. Whichever it is, it is held against each table map before a row is read with it, and
one that comes from DDL is audited: before its first row if the log's end is near, or else on catching up.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice
from typing import Self

from msgspec.structs import replace

from cdc.binlog.source import Source
from cdc.binlog.statement import Statement
from cdc.binlog.table_map import TableMap
from cdc.binlog.table_schema import TableSchema, mismatch, schema_from_event
from cdc.config.declarations import TablePattern
from cdc.errors import FatalError, UnreadableEventError
from cdc.logs import log
from cdc.mysql.position import Position
from cdc.schema import catalog
from cdc.schema.apply_ddl import Effect, EffectKind, apply_statement
from cdc.schema.audit import Audit, Correction, difference
from cdc.schema.journal import Recorder, StoredState
from cdc.schema.operations import Dialect, Operation
from cdc.schema.reconstruction import Reconstruction, catch_up
from cdc.schema.schema_state import SchemaState, Scope
from cdc.schema.sql.parser import Parser
from cdc.schema.table import Missing, Name, TableDefinition
from cdc.state.store import Store

__all__ = ["Correction", "Effect", "EffectKind", "History"]


_TABLES_PER_AUDIT = 20  # the reader waits for it


class History:
    """For one thread. Its methods may query the server; after an Outage, open it again."""

    def __init__(
        self, source: Source, store: Store, patterns: Sequence[TablePattern], recording: bool
    ) -> None:
        self.last_operations: list[Operation] = []  # of the last statement that was applied
        self._source = source
        self._scope = Scope(patterns, source.server.variables.get("lower_case_table_names", "0") != "0")
        self._parser = Parser(self._scope, Dialect.of(source))
        self._reconstruction = Reconstruction(source, self._scope, self._parser)
        self._state = SchemaState(self._scope)
        self._recorder = Recorder(source, store, recording)
        self._audit = Audit(source, self._reconstruction)
        self._unaudited: dict[Name, None] = {}
        self._corrections: list[Correction] = []
        self._is_aliyun_rds = catalog.is_aliyun_rds(source.database)

    @classmethod
    def open(
        cls,
        source: Source,
        store: Store,
        *,
        patterns: Sequence[TablePattern],
        start: Position,
        version: int | None,
        recording: bool = True,
    ) -> Self:
        """The schemas before the transaction at `start`. Nothing is written.

        `version` is what a checkpoint stored with `start`. Without `recording`, `save` must not be called.
        """
        history = cls(source, store, patterns, recording)
        bootstrap = Bootstrap(source, history._scope, history._recorder, history._reconstruction)
        history._state = bootstrap.state(start, version)
        history._note_unconfirmed(map(Name._make, history.tables()))
        return history

    @property
    def version(self) -> int:
        return self._recorder.version

    def save(self, position: Position) -> None:
        """Stores every version so far. All statements before `position` must have been applied."""
        self._recorder.save(self._state, position)

    def schema(self, database: str, table: str) -> TableSchema | None:
        found = self._state.table(self._scope.name(database, table))
        return found.schema(database, table) if isinstance(found, TableDefinition) else None

    def tables(self) -> Iterable[tuple[str, str]]:
        return list(self._state.tables())

    def apply(self, statement: Statement) -> list[Effect]:
        """To be called in log order."""
        self._reconstruction.release(statement.position)
        self.last_operations = operations = self._parser.parse(statement)
        if not operations:
            return []
        effects = apply_statement(self._state, statement, operations)
        # At once, and not at the next row: by then, further DDL may have hidden the schema.
        for database, table, kind in effects:
            name = Name(database, table)
            altered = table and kind in (EffectKind.ALTERED, EffectKind.REPLACED)
            if altered and self._scope.is_listened_to(name) and self._state.table(name) is Missing.UNKNOWN:
                self._state.put(name, self._look_up(name, statement.position))
        self._note_unconfirmed(name for operation in operations for name in operation.names)
        self._record(statement.position)
        return effects

    def audit(self, position: Position) -> None:
        """For a reader that has caught up, with all statements before `position` applied."""
        if not (self._unaudited and self._audit.is_within_reach(position)):
            return
        names = list(islice(self._unaudited, _TABLES_PER_AUDIT))
        for name, shown in self._audit.tables_before(names, position).items():
            if isinstance(shown, TableDefinition):
                self._confirm(name, shown)
            self._unaudited.pop(name, None)
        self._record(position)

    def take_corrections(self) -> list[Correction]:
        corrections, self._corrections = self._corrections, []
        return corrections

    def schema_for(self, table_map: TableMap, position: Position) -> TableSchema:
        """`position` is where the transaction that holds the table map begins."""
        name = self._scope.name(table_map.database, table_map.table)
        table = self._fitting(table_map, self._state.table(name))
        if table and name in self._unaudited:
            table = self._audited(table_map, name, position) or table
        if table is None or (table.lacks_labels and table_map.columns[0].name is None):
            table = self._improved(table_map, name, position, table)
        if table is None:
            with suppress(UnreadableEventError):
                if schema := schema_from_event(table_map, None):
                    return schema
            table = self._improved(table_map, name, position, None, whole_log=True)
        if table is None:
            raise self._unknown_schema(table_map, name, position)
        known = self._schema(table_map, table)
        # The event takes a NOT NULL UNIQUE key for the primary one, which would make `key` hang on a setting.
        return replace(schema_from_event(table_map, known) or known, primary_key=known.primary_key)

    def _schema(self, table_map: TableMap, table: TableDefinition) -> TableSchema:
        schema = table.schema(table_map.database, table_map.table)
        return replace(schema, aliyun_row_id=self._is_aliyun_rds and not table.primary_key)

    def _note_unconfirmed(self, names: Iterable[Name]) -> None:
        for name in filter(self._scope.is_listened_to, names):
            if isinstance(table := self._state.table(name), TableDefinition) and not table.confirmed:
                self._unaudited[name] = None
            else:
                self._unaudited.pop(name, None)

    def _audited(self, table_map: TableMap, name: Name, position: Position) -> TableDefinition | None:
        # A catalog that does not fit the event has been changed since, by DDL that is not in the log.
        if not (shown := self._fitting(table_map, self._audit.table_in(name, position))):
            return None
        table = self._confirm(name, shown)
        self._record(position)
        return table

    def _confirm(self, name: Name, shown: TableDefinition) -> TableDefinition:
        tracked = self._state.table(name)
        table = shown.completed_by(tracked)
        if isinstance(tracked, TableDefinition) and (found := difference(tracked.completed_by(table), table)):
            self._corrections.append(Correction(name, found))
        self._state.put(name, table)
        self._unaudited.pop(name, None)
        return table

    def _look_up(self, name: Name, position: Position, whole_log: bool = False) -> TableDefinition | Missing:
        table, charset = self._reconstruction.table(name, position, whole_log=whole_log)
        facts = self._state.database(name.database)
        if charset and facts and not facts.charset:
            self._state.put(Name(name.database), replace(facts, charset=charset))
        return table

    def _improved(
        self,
        table_map: TableMap,
        name: Name,
        position: Position,
        known: TableDefinition | None,
        whole_log: bool = False,
    ) -> TableDefinition | None:
        found = self._fitting(table_map, self._look_up(name, position, whole_log))
        if found:
            tracked = self._state.table(name)
            if known is None and isinstance(tracked, TableDefinition):
                self._report_misfit(table_map, name, tracked)
            known = known.completed_by(found) if known else found
            self._state.put(name, known)
            self._note_unconfirmed([name])
        self._record(position)
        return known

    def _record(self, position: Position) -> None:
        if facts := self._state.take_changes():
            self._recorder.record(position, facts)

    def _fitting(
        self, table_map: TableMap, table: TableDefinition | Missing | None
    ) -> TableDefinition | None:
        if isinstance(table, TableDefinition) and not mismatch(table_map, self._schema(table_map, table)):
            return table
        return None

    def _report_misfit(self, table_map: TableMap, name: Name, tracked: TableDefinition) -> None:
        if tracked.confirmed:
            event = "A table was changed by DDL that is not in the binlog"
        else:
            event = "The columns that were worked out from DDL do not fit the rows; using the catalog's"
        log.warning(event, table=str(name), difference=mismatch(table_map, self._schema(table_map, tracked)))

    def _unknown_schema(self, table_map: TableMap, name: Name, position: Position) -> UnreadableEventError:
        tracked = self._state.table(name)
        hidden_at = self._reconstruction.last_ddl(name, position)
        if isinstance(tracked, TableDefinition):
            source = "the catalog showed" if tracked.confirmed else "cdc worked out from the logged DDL"
            misfit = mismatch(table_map, self._schema(table_map, tracked))
            cause = f"the event does not fit the definition that {source}: {misfit}"
        else:
            cause = "the history has no definition for this point"
        if hidden_at:
            cause += f". The catalog cannot tell, because the table was changed or dropped at {hidden_at}"
        else:
            cause += ". Today's catalog shows this account no such table, or one that does not fit"
        readable_from = hidden_at or self._source.end()
        return UnreadableEventError(
            f"The columns that {name} had here are not known: {cause}.",
            f"Its rows can be read from {readable_from} on. Give that to --from-position; for the daemon, "
            f"run `cdc position set {readable_from}`, which skips what lies between and "
            "backfills the views. With binlog_row_metadata=FULL, new events name their own columns.",
        )


class Bootstrap:
    def __init__(
        self, source: Source, scope: Scope, recorder: Recorder, reconstruction: Reconstruction
    ) -> None:
        self._source, self._scope = source, scope
        self._recorder, self._reconstruction = recorder, reconstruction

    def state(self, start: Position, version: int | None) -> SchemaState:
        """Leaves the recorder at the version that stands for the result."""
        if resumed := self._recorder.resume(version, start) if version else None:
            state = self._completed(self._restored(resumed, start), start)
            if (resumed.head.server, resumed.head.databases) == (
                self._source.server.identity,
                self._scope.databases,
            ):
                return state
        else:
            if version:
                log.warning("The stored schema history is missing; asking the server", version=version)
            found = self._stored_before(start)
            state = self._completed(found, start)
            if found and self._recorder.will_save:
                self._refresh(state, start)
        state.take_changes()
        self._recorder.begin(state, start)
        return state

    def _stored_before(self, start: Position) -> SchemaState | None:
        if start == self._source.end():  # where the catalog is exact
            return None
        try:
            stored = self._recorder.find_before(start)
            return self._restored(stored, start) if stored else None
        except FatalError as error:  # a damaged document, or the very event that `start` is to get past
            log.warning("The stored schema history is not used", cause=error.message)
            return None

    def _restored(self, stored: StoredState, start: Position) -> SchemaState:
        """Its scope is that of the stored history."""
        state = SchemaState(self._scope.of_databases(stored.head.databases))
        for fact in stored.facts:
            state.restore(fact)
        if stored.position < start:
            parser = Parser(state.scope, Dialect.of(self._source))
            catch_up(state, parser, self._source.statements(stored.position, start))
        return state

    def _completed(self, stored: SchemaState | None, start: Position) -> SchemaState:
        """With the watched databases that the stored history does not cover."""
        stored = stored or SchemaState(self._scope.of_databases(()))
        covered = stored.scope
        state = SchemaState(self._scope)
        if not covered.includes(self._scope):
            state = self._reconstruction.state(
                start, lambda database: self._scope.watches(database) and not covered.watches(database)
            )
        for database in filter(covered.watches, state.databases()):
            state.put(Name(database), Missing.ABSENT)
        for fact in stored.facts():
            state.restore(fact)
        state.take_changes()
        return state

    def _refresh(self, state: SchemaState, start: Position) -> None:
        """Setting the position is how an operator makes known the DDL that was kept out of the log."""
        with suppress(FatalError):  # an unreadable event lies ahead; the reader will report it
            current = self._reconstruction.state(start, self._scope.watches)
            for name in map(Name._make, current.tables()):
                if isinstance(table := current.table(name), TableDefinition):
                    state.put(name, table.completed_by(state.table(name)))
