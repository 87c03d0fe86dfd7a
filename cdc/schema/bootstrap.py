"""The tables at a reader's starting point: from the stored history, the catalog, or both."""

from contextlib import suppress

import structlog

from cdc.binlog.source import Source
from cdc.errors import FatalError
from cdc.mysql.position import Position
from cdc.schema.journal import Recorder, StoredState
from cdc.schema.operations import Dialect
from cdc.schema.reconstruction import Reconstruction, catch_up
from cdc.schema.schema_state import SchemaState, Scope
from cdc.schema.sql.parser import Parser
from cdc.schema.table import Missing, Name, TableDefinition

log = structlog.get_logger()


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
