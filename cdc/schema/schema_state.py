"""The tables of the watched databases at one place in the log. Each is kept encoded, to stay small."""

import re
from collections.abc import Iterable, Iterator

import msgspec

from cdc.config.declarations import TablePattern
from cdc.schema.table import EVERY_DATABASE, DatabaseFacts, Missing, Name, TableDefinition


class Scope:
    """Which databases are followed, and how the server compares their names."""

    def __init__(self, patterns: Iterable[TablePattern], ignores_case: bool) -> None:
        self._ignores_case = ignores_case
        self._patterns = {TablePattern(self.fold(p.database), self.fold(p.table)) for p in patterns}
        self.databases = sorted({pattern.database for pattern in self._patterns})
        self._watched: dict[str, bool] = {}
        # Quotes are doubled in SQL, so only what lies between them is sure to appear as it is.
        self._fragments = {max(re.split(r'[*`"]', name.lower()), key=len) for name in self.databases}

    def of_databases(self, databases: Iterable[str]) -> "Scope":
        return Scope((TablePattern(database, "*") for database in databases), self._ignores_case)

    def includes(self, other: "Scope") -> bool:
        """A `*` in the other's patterns is matched only by a `*` here, as it should be."""
        return all(map(self.watches, other.databases))

    def fold(self, name: str) -> str:
        return name.lower() if self._ignores_case else name

    def name(self, database: str, table: str | None) -> Name:
        return Name(self.fold(database), table and self.fold(table))

    def watches(self, database: str) -> bool:
        if (watched := self._watched.get(database)) is None:
            watched = any(pattern.matches_database(self.fold(database)) for pattern in self._patterns)
            self._watched[database] = watched
        return watched

    def is_listened_to(self, name: Name) -> bool:
        return any(pattern.matches(name.database, name.table or "") for pattern in self._patterns)

    def may_be_named_in(self, sql: str) -> bool:
        sql = sql.lower()
        return any(fragment in sql for fragment in self._fragments)


def _encode(value: TableDefinition | DatabaseFacts | Missing) -> msgspec.Raw:
    return msgspec.Raw(msgspec.json.encode(value))


_decode_table = msgspec.json.Decoder(TableDefinition | Missing).decode
_decode_database = msgspec.json.Decoder(DatabaseFacts).decode
_ABSENT = _encode(Missing.ABSENT)
_UNKNOWN = _encode(Missing.UNKNOWN)
UNKNOWN_DATABASE = DatabaseFacts(charset=None, complete=False)


class Fact(msgspec.Struct, frozen=True, array_like=True):
    """What one table or database is from now on."""

    database: str
    table: str | None
    value: msgspec.Raw  # a TableDefinition, DatabaseFacts or Missing


class SchemaState:
    """What lies outside the scope is unknown, and nothing is kept of it."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self._databases: dict[str, DatabaseFacts] = {}
        self._tables: dict[str, dict[str, msgspec.Raw]] = {}
        self._changes: list[Fact] = []

    def database(self, database: str) -> DatabaseFacts | None:
        """None if it does not exist."""
        return self._databases.get(database) if self.scope.watches(database) else UNKNOWN_DATABASE

    def databases(self) -> list[str]:
        return list(self._databases)

    def expand(self, name: Name) -> list[Name]:
        return list(map(Name, self._databases)) if name == EVERY_DATABASE else [name]

    def table(self, name: Name) -> TableDefinition | Missing:
        if encoded := self._tables.get(name.database, {}).get(name.table or ""):
            table: TableDefinition | Missing = _decode_table(encoded)
            return table
        database = self.database(name.database)
        return Missing.UNKNOWN if database and not database.complete else Missing.ABSENT

    def tables(self) -> Iterator[tuple[str, str]]:
        """Those that exist, or may."""
        for database, tables in self._tables.items():
            yield from ((database, table) for table, encoded in tables.items() if encoded != _ABSENT)

    def put(self, name: Name, value: TableDefinition | DatabaseFacts | Missing) -> None:
        """A database that becomes absent or unknown takes its tables with it."""
        if not self.scope.watches(name.database):
            return
        if name.table is not None and self.table(name) == value:
            return
        fact = Fact(name.database, name.table, _encode(value))
        self.restore(fact)
        self._changes.append(fact)

    def take_changes(self) -> list[Fact]:
        """What `put` has changed since the last call."""
        changes, self._changes = self._changes, []
        return changes

    def facts(self) -> Iterator[Fact]:
        """Restoring these in order gives an equal state."""
        for database, facts in self._databases.items():
            yield Fact(database, None, _encode(facts))
            yield from (Fact(database, table, value) for table, value in self._tables[database].items())

    def restore(self, fact: Fact) -> None:
        database = fact.database
        if not self.scope.watches(database):
            return
        if fact.table is None and fact.value in (_ABSENT, _UNKNOWN):
            self._databases.pop(database, None)
            self._tables.pop(database, None)
            if fact.value == _ABSENT:
                return
        elif fact.table is None:
            self._databases[database] = _decode_database(fact.value)
        complete = self._databases.setdefault(database, UNKNOWN_DATABASE).complete
        tables = self._tables.setdefault(database, {})
        if fact.table is not None and complete and fact.value == _ABSENT:
            tables.pop(fact.table, None)
        elif fact.table is not None:
            tables[fact.table] = fact.value
