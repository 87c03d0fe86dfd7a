"""Sorts statements by their first words, so that only those that can matter are tokenized.

DDL goes on to its grammar. Of a statement-format INSERT, UPDATE, DELETE or LOAD, only the tables that it
may change are read.
"""

import re
from collections.abc import Iterator

from cdc.binlog.statement import Statement
from cdc.schema.operations import Alter, Dialect, Operation, Rename, Truncate, UnknownChange, Write, is_idle
from cdc.schema.schema_state import Scope
from cdc.schema.sql.columns import SessionSettings
from cdc.schema.sql.ddl import parse_ddl
from cdc.schema.sql.tokens import TokenCursor, tokenize
from cdc.schema.table import EVERY_DATABASE, Name, UncertainDdlError

_DML_HEAD = 4096  # characters in which the targets are looked for: the rest can be megabytes of values
_DML = ("INSERT ", "REPLACE ", "UPDATE ", "DELETE ", "LOAD ", "WITH ")
_CALLS = ("SELECT ", "DO ", "CALL ")  # logged only when a stored function in them changes rows
_DDL = re.compile(
    r"""(?: CREATE\ (OR\ REPLACE\ )? (TABLE|DATABASE|SCHEMA|SEQUENCE|UNIQUE|FULLTEXT|SPATIAL\ INDEX|INDEX)
          | ALTER\ ((ONLINE|IGNORE)\ )* (TABLE|DATABASE|SCHEMA)
          | DROP\ (TABLES?|DATABASE|SCHEMA|SEQUENCE|INDEX)
          | (RENAME|OPTIMIZE)\ TABLES?
          | TRUNCATE )\ """,
    re.VERBOSE,
)
_DDL_WORDS = 5
_CREATE_HEAD = re.compile(r"CREATE TABLE (?:[\w\s.]|`[^`]*`)++\((?=\s*+[\w`])(?!\s*LIKE\b)", re.IGNORECASE)
_STATEMENT_SETTINGS = re.compile(r"""(?:'[^']*'|"[^"]*"|[^'"])*?\bFOR\b""", re.IGNORECASE)
_DEPENDS_ON_MODE = re.compile(r'["\\[]|\b(?:REAL|DATE|TIMESTAMP|BLOB)\b', re.IGNORECASE)


def _hides_its_mode(statement: Statement, sql: str) -> bool:
    """Behind SET STATEMENT, `sql` was parsed in the session's sql_mode, and the event has the new one."""
    prefix = statement.sql[: statement.sql.find(sql)].lower()
    return "statement" in prefix and "sql_mode" in prefix and bool(_DEPENDS_ON_MODE.search(sql))


class Parser:
    def __init__(self, scope: Scope, dialect: Dialect) -> None:
        self._scope = scope
        self._dialect = dialect
        opener = r"/\*M?!\d*" if dialect.mariadb else r"/\*!\d*"
        self._word = re.compile(rf"(?:\s|{opener}|\*/|/\*.*?\*/|(?:--\s|#)[^\n]*)*+(\w+)", re.DOTALL)

    def parse(self, statement: Statement) -> list[Operation]:
        """Nothing for a statement that cannot touch a watched database."""
        start, words = self._opening(statement.sql)
        if _DDL.match(words):
            return self._parse_ddl(statement, statement.sql[start:])
        if words.startswith(_CALLS):
            return [Write(EVERY_DATABASE)]
        if words.startswith(_DML):
            return [Write(name) for name in self._targets(statement, start)]
        return []

    def outline(self, statement: Statement) -> list[Operation]:
        """Enough to undo its changes to schemas, which spares reading the columns of a new table."""
        start, words = self._opening(statement.sql)
        if not _DDL.match(words):
            return []
        sql = statement.sql[start:]
        head = _CREATE_HEAD.match(sql)
        operations = self._parse_ddl(statement, head[0] if head else sql)
        return [operation for operation in operations if not isinstance(operation, Write | Truncate)]

    def _opening(self, sql: str, at: int = 0) -> tuple[int, str]:
        """Where the statement proper begins, and its first words, each followed by a space."""
        found: list[re.Match[str]] = []
        while len(found) < _DDL_WORDS and (match := self._word.match(sql, at)):
            found.append(match)
            at = match.end()
        words = "".join(f"{match[1].upper()} " for match in found)
        if words.startswith("SET STATEMENT ") and (
            settings := _STATEMENT_SETTINGS.match(sql, found[1].end())
        ):
            return self._opening(sql, settings.end())
        return (found[0].start(1) if found else 0), words

    def _may_matter(self, statement: Statement) -> bool:
        return self._scope.watches(statement.database) or self._scope.may_be_named_in(statement.sql)

    def _parse_ddl(self, statement: Statement, sql: str) -> list[Operation]:
        if statement.tentative or not self._may_matter(statement):
            return []
        cursor, whole = self._tokenize(statement, sql)
        try:
            operations = parse_ddl(cursor, SessionSettings(statement, self._dialect))
        except UncertainDdlError:
            return [UnknownChange(EVERY_DATABASE)]
        if statement.error_code:  # it failed part-way
            names = [name for operation in operations for name in operation.names]
            return [*map(UnknownChange, names), *map(Write, names)]
        # A temporary table may be hiding a real one of the same name.
        may_be_hidden = statement.uses_temporary_table and any(
            isinstance(o, Alter | Rename) and not is_idle(o) for o in operations
        )
        if may_be_hidden or not whole or _hides_its_mode(statement, sql):
            return [UnknownChange(name) for operation in operations for name in operation.names]
        return operations

    def _targets(self, statement: Statement, start: int) -> Iterator[Name]:
        head = statement.sql[start : start + _DML_HEAD]
        # A database that was touched without being named was reached through a trigger, view or function.
        for database in statement.touched_databases:
            if (
                self._scope.watches(database)
                and database != statement.database
                and database not in statement.sql
            ):
                yield self._scope.name(database, None)
        if self._may_matter(statement):
            cursor, whole = self._tokenize(statement, head)
            try:
                yield from _parse_targets(cursor, whole and len(head) < _DML_HEAD)
            except UncertainDdlError:
                yield EVERY_DATABASE

    def _tokenize(self, statement: Statement, sql: str) -> tuple[TokenCursor, bool]:
        def qualify(database: str | None, table: str | None) -> Name:
            return self._scope.name(database or statement.database, table)

        tokens, whole = tokenize(sql, statement.sql_mode, self._dialect.mariadb)
        return TokenCursor(tokens, qualify), whole


_MODIFIERS = ("LOW_PRIORITY", "HIGH_PRIORITY", "DELAYED", "QUICK", "IGNORE", "HISTORY")
_SEPARATORS = {",", "JOIN", "STRAIGHT_JOIN"}
_AFTER_TABLES = {"SET", "WHERE", "ORDER", "LIMIT", "RETURNING"}


def _parse_targets(cursor: TokenCursor, whole: bool) -> list[Name]:
    """Of a join, all its tables. Unless `whole`, the cursor holds only the start of the statement."""
    if cursor.accept("WITH"):
        cursor.until(("UPDATE", "DELETE"))
    verb = cursor.take().word
    while cursor.accept(*_MODIFIERS):
        pass
    if verb == "LOAD":
        cursor.until(("INTO",))
        cursor.expect("INTO TABLE")
        targets = [cursor.table()]
    elif verb in ("INSERT", "REPLACE"):
        cursor.accept("INTO")
        targets = [cursor.table()]
    elif verb == "UPDATE":
        targets = list(_joined_tables(cursor.until(("SET",))))
    else:
        targets = _deleted_from(cursor)
    if not (whole or cursor.peek(1).text):
        raise UncertainDdlError
    return targets


def _deleted_from(cursor: TokenCursor) -> list[Name]:
    """What stands before FROM or USING may be aliases, so the tables come from what follows."""
    if cursor.accept("FROM"):
        listed = cursor.until({"USING", *_AFTER_TABLES})
        if not cursor.accept("USING"):
            return [listed.table()]
    else:
        cursor.until(("FROM",))
        cursor.expect("FROM")
    return list(_joined_tables(cursor.until(("WHERE",))))


def _joined_tables(cursor: TokenCursor) -> Iterator[Name]:
    while cursor:
        cursor.accept("LATERAL", "{ OJ")
        if cursor.word == "(":
            nested = cursor.group()
            if nested.word not in ("SELECT", "WITH", "VALUES", "TABLE"):
                yield from _joined_tables(nested)
        elif cursor.peek(1).word != "(":  # else a table function
            yield cursor.table()
        cursor.until(_SEPARATORS, ("FOR JOIN",))
        while cursor.accept("FOR JOIN"):
            cursor.until(_SEPARATORS, ("FOR JOIN",))
        cursor.accept(*_SEPARATORS)
