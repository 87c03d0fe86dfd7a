"""The grammar of the statements that make, change, empty and remove tables and databases."""

from cdc.binlog.table_schema import Column
from cdc.schema.operations import (
    INHERITED,
    UNCHANGED,
    Alter,
    AlterDatabase,
    ColumnClause,
    Create,
    CreateDatabase,
    Drop,
    Edits,
    Operation,
    Rename,
    Truncate,
    UnknownChange,
    Write,
)
from cdc.schema.sql.columns import SessionSettings, parse_charset
from cdc.schema.sql.definitions import parse_alter, parse_create
from cdc.schema.sql.tokens import TokenCursor
from cdc.schema.table import UncertainDdlError

_DATABASE_OPTIONS = ("DEFAULT", "CHARACTER", "CHAR SET", "COLLATE", "READ ONLY", "CHARSET")
# A MariaDB sequence is a table of one row.
_SEQUENCE = [
    Column(name, kind, unsigned=unsigned, nullable=False)
    for name, kind, unsigned in (
        ("next_not_cached_value", "bigint", False),
        ("minimum_value", "bigint", False),
        ("maximum_value", "bigint", False),
        ("start_value", "bigint", False),
        ("increment", "bigint", False),
        ("cache_size", "bigint", True),
        ("cycle_option", "tinyint", True),
        ("cycle_count", "bigint", False),
    )
]


def parse_ddl(cursor: TokenCursor, session: SessionSettings) -> list[Operation]:
    verb = cursor.take().word
    if verb == "CREATE":
        return _parse_create(cursor, session)
    if verb == "ALTER":
        return _parse_alter(cursor, session)
    if verb == "DROP":
        return _parse_drop(cursor, session)
    cursor.accept("TABLE", "TABLES")
    if verb == "OPTIMIZE":  # it moves the columns that MariaDB hides
        return [Alter(part.table(), Edits(session.dialect)) for part in cursor.split()]
    return [Truncate(cursor.table())] if verb == "TRUNCATE" else _parse_renames(cursor)


def _parse_create(cursor: TokenCursor, session: SessionSettings) -> list[Operation]:
    replaces = cursor.accept("OR REPLACE")
    kind = cursor.take().word
    if kind in ("UNIQUE", "FULLTEXT", "SPATIAL", "INDEX"):
        cursor.until(("ON",))
        cursor.expect("ON")
        is_hashable = kind == "UNIQUE" and session.dialect.mariadb
        edits = Edits(session.dialect, adds_hashable_key=is_hashable)
        return [Alter(cursor.table(), edits)]
    if_absent = cursor.accept("IF NOT EXISTS")
    operations: list[Operation]
    if kind in ("DATABASE", "SCHEMA"):
        name = cursor.qualify(cursor.name(), None)
        charset = _database_charset(cursor, session) or session.statement.server_charset
        operations = [CreateDatabase(name, charset, if_absent)]
    elif kind == "SEQUENCE":
        name = cursor.table()
        operations = [
            Create(name, Edits(session.dialect, [ColumnClause(column) for column in _SEQUENCE]), if_absent)
        ]
    else:
        name = cursor.table()
        operations = parse_create(cursor, name, if_absent, session)
    return [Drop(name), *operations] if replaces else operations


def _parse_alter(cursor: TokenCursor, session: SessionSettings) -> list[Operation]:
    if cursor.accept("DATABASE", "SCHEMA"):
        # Any other option is followed by its value.
        named = not any(map(cursor.sees, _DATABASE_OPTIONS)) and cursor.peek(1).word not in ("", "=")
        name = cursor.qualify(cursor.name() if named else None, None)
        charset = _database_charset(cursor, session)
        return [AlterDatabase(name, charset)] if charset else []
    drops_duplicates = cursor.until(("TABLE",)).holds("IGNORE")
    cursor.expect("TABLE")
    if_present = cursor.accept("IF EXISTS")
    name = cursor.table()
    _skip_wait(cursor)
    try:
        operations = parse_alter(cursor, name, session)
    except UncertainDdlError:
        return [UnknownChange(name)]
    for operation in operations:
        if isinstance(operation, Rename):
            operation.if_present = if_present
    return [Write(name), *operations] if drops_duplicates else operations


def _parse_drop(cursor: TokenCursor, session: SessionSettings) -> list[Operation]:
    kind = cursor.take().word
    cursor.accept("IF EXISTS")
    if kind in ("DATABASE", "SCHEMA"):
        return [Drop(cursor.qualify(cursor.name(), None))]
    if kind == "INDEX":
        index = cursor.name()
        cursor.expect("ON")
        edits = Edits(session.dialect, drops_key=index.upper() == "PRIMARY")
        edits.drops_hashable_key = session.dialect.mariadb
        return [Alter(cursor.table(), edits)]
    return [Drop(part.table()) for part in cursor.split()]


def _parse_renames(cursor: TokenCursor) -> list[Operation]:
    if_present = cursor.accept("IF EXISTS")
    renames: list[Operation] = []
    for pair in cursor.split():
        source = pair.table()
        _skip_wait(pair)
        pair.expect("TO")
        renames.append(Rename(source, pair.table(), if_present))
    return renames


def _database_charset(cursor: TokenCursor, session: SessionSettings) -> str | None:
    charset = None
    while cursor:
        if (found := parse_charset(cursor, session.dialect)) is None:
            cursor.skip()
        elif found != UNCHANGED:
            charset = found
    return session.statement.server_charset if charset == INHERITED else charset


def _skip_wait(cursor: TokenCursor) -> None:
    if cursor.accept("WAIT"):
        cursor.take()
    cursor.accept("NOWAIT")
