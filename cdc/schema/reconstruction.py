"""Works out past tables from today's catalog, by undoing the DDL that the log has since.

The catalog is read between two looks at the log's end. DDL before the first is in it, DDL after the
second is not, and the tables that DDL between the two touches are taken as unknown.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from cdc.binlog.source import Source
from cdc.binlog.statement import Statement
from cdc.mysql.position import Position
from cdc.schema import catalog
from cdc.schema.apply_ddl import advance, mark_unknown, rewind
from cdc.schema.operations import is_idle
from cdc.schema.schema_state import SchemaState, Scope
from cdc.schema.sql.parser import Parser
from cdc.schema.table import EVERY_DATABASE, DatabaseFacts, Missing, Name, TableDefinition

_ATTEMPTS = 3


class _Ddl(NamedTuple):
    statement: Statement  # parsed again when needed: the text is far smaller than its operations
    names: list[tuple[Name, ...]]  # of each operation


class _Range(NamedTuple):
    start: Position
    end: Position


class Reconstruction:
    def __init__(self, source: Source, scope: Scope, parser: Parser) -> None:
        self._source = source
        self._scope = scope
        self._parser = parser
        self._known_range: _Range | None = None
        self._known_ddl: list[_Ddl] = []

    def state(self, at: Position, wanted: Callable[[str], bool]) -> SchemaState:
        """The `wanted` databases before the transaction at `at`. Others are left unknown."""
        database = self._source.database
        state = SchemaState(self._scope)
        before = self._source.end()
        for name in catalog.locked_tables(database, wanted):
            catalog.wait_for_ddl(database, name)
        for db, charset in catalog.read_databases(database).items():
            state.put(self._scope.name(db, None), DatabaseFacts(charset) if wanted(db) else Missing.UNKNOWN)
            for table, found in catalog.read_tables(database, db) if wanted(db) else ():
                state.put(self._scope.name(db, table), found)
        self._rewind(state, self._ddl(at, self._source.end()), before)
        return state

    def table(
        self, name: Name, at: Position, *, whole_log: bool = False
    ) -> tuple[TableDefinition | Missing, str | None]:
        """The table after the statements at `at`, and its database's character set.

        The `whole_log` may go back to the table's creation, and costs a pass over every file.
        """
        since = self._source.files()[0].file_start if whole_log else at
        for _ in range(_ATTEMPTS):
            before = self._source.end()
            names = _related(name, self._ddl(since, before))
            state = self._read(names)
            ddl = [each for each in self._ddl(since, self._source.end()) if _touches(each, names)]
            if not ddl or ddl[-1].statement.position < before:
                break
        past = [each for each in ddl if each.statement.position <= at]
        self._rewind(state, ddl[len(past) :], before)
        if whole_log and state.table(name) is Missing.UNKNOWN:
            self._rewind(state, past, before)
            catch_up(state, self._parser, (each.statement for each in past))
        facts = state.database(name.database)
        return state.table(name), facts.charset if facts else None

    def untouched_tables(self, names: list[Name], at: Position) -> dict[Name, TableDefinition | Missing]:
        """Of these, the ones that are today as they were before the transaction at `at`."""
        state = self._read(filter(self.shows_whole, names))
        touched = {name for ddl in self._ddl(at, self._source.end()) for each in ddl.names for name in each}
        return {name: state.table(name) for name in names if touched.isdisjoint(_with_databases({name}))}

    def shows_whole(self, name: Name) -> bool:
        """An account with grants on single columns sees only those in the catalog."""
        return catalog.wait_for_ddl(self._source.database, name)

    def count_ddl(self, since: Position) -> int:
        return len(self._ddl(since, self._source.end()))

    def last_ddl(self, name: Name, at: Position) -> Position | None:
        """The last statement after `at` that changes the table, as far as the log has been read."""
        names = _with_databases({name})
        later = (each for each in reversed(self._known_ddl) if each.statement.position > at)
        for each in later:
            if _touches(each, names) and not all(map(is_idle, self._parser.outline(each.statement))):
                return each.statement.position
        return None

    def release(self, position: Position) -> None:
        """Lets go of what was read ahead, once the stream has passed it."""
        if self._known_range and self._known_range.end <= position:
            self._known_range, self._known_ddl = None, []

    def _read(self, names: Iterable[Name]) -> SchemaState:
        database = self._source.database
        state = SchemaState(self._scope)
        tables = [name for name in names if name.table and self._scope.watches(name.database)]
        for name in tables:
            catalog.wait_for_ddl(database, name)
        for db, charset in catalog.read_databases(database).items():
            state.put(self._scope.name(db, None), DatabaseFacts(charset))
        for name in tables:
            for _, found in catalog.read_tables(database, name.database, name.table):
                state.put(name, found)
            # DDL that the catalog already showed is in the log once its lock is released.
            catalog.wait_for_ddl(database, name)
        return state

    def _rewind(self, state: SchemaState, ddl: list[_Ddl], read_from: Position) -> None:
        for each in reversed(ddl):
            for operation in reversed(self._parser.outline(each.statement)):
                if each.statement.position < read_from:
                    rewind(state, operation)
                else:
                    for name in operation.names:
                        mark_unknown(state, name)
        state.take_changes()

    def _ddl(self, start: Position, end: Position) -> list[_Ddl]:
        """Remembers the range, so that a backlog is passed over once however many tables need it."""
        first, last = self._known_range or (start, start)
        if not first <= start <= last:
            first, last, self._known_ddl = start, start, []
            self._known_range = None
        if last < end:
            self._known_ddl += [
                _Ddl(statement, [operation.names for operation in operations])
                for statement in self._source.statements(last, end)
                if (operations := self._parser.outline(statement))
            ]
            self._known_range = _Range(first, end)
        return [each for each in self._known_ddl if each.statement.position >= start]


def catch_up(state: SchemaState, parser: Parser, statements: Iterable[Statement]) -> None:
    for statement in statements:
        for operation in parser.parse(statement):
            advance(state, operation)
        state.take_changes()


def _related(name: Name, ddl: list[_Ddl]) -> set[Name]:
    """The names that renames and copies lead to from `name`, and their databases."""
    neighbours = defaultdict(set)
    for each in ddl:
        for names in each.names:
            neighbours[names[0]].add(names[-1])
            neighbours[names[-1]].add(names[0])
    related, pending = {name}, [name]
    while pending:
        found = neighbours[pending.pop()] - related
        related |= found
        pending += found
    return _with_databases(related)


def _with_databases(names: set[Name]) -> set[Name]:
    return {*names, *(Name(each.database) for each in names), EVERY_DATABASE}


def _touches(ddl: _Ddl, names: set[Name]) -> bool:
    return any(not names.isdisjoint(each) for each in ddl.names)
