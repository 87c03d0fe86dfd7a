"""The grammar of the statements that make, change, empty and remove tables and databases."""

from cdc.binlog.table_schema import Column
from cdc.schema.operations import (
    INHERITED,
    UNCHANGED,
    UNSTATED,
    Alter,
    AlterDatabase,
    ColumnClause,
    Create,
    CreateDatabase,
    Drop,
    Edits,
    Operation,
    PrimaryKey,
    Rename,
    Truncate,
    UnknownChange,
    Write,
)
from cdc.schema.sql.columns import SessionSettings, column_name, parse_charset, parse_column
from cdc.schema.sql.tokens import TokenCursor
from cdc.schema.table import ROW_ID, Name, UncertainDdlError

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
        operations = _parse_create_table(cursor, name, if_absent, session)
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
        operations = _parse_alter_table(cursor, name, session)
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


# In these modes the server leaves the options out of a definition that it writes: POSTGRESQL, ORACLE, MSSQL,
# DB2, MAXDB, NO_TABLE_OPTIONS, MYSQL323, MYSQL40 and ANSI.
_WITHOUT_TABLE_OPTIONS = sum(1 << bit for bit in (8, 9, 10, 11, 12, 14, 16, 17, 18))
_KEY_WORDS = {"PRIMARY", "UNIQUE", "FOREIGN", "CHECK", "INDEX", "KEY", "FULLTEXT", "SPATIAL"}
_PARTITIONING = ("PARTITION BY", "REMOVE PARTITIONING")
# These take the rest of the statement, commas and all.
_CLOSING_PHRASES = (*_PARTITIONING, "ORDER BY")
_LOSING_ROWS = {"DROP", "TRUNCATE", "DISCARD", "IMPORT", "EXCHANGE", "CONVERT"}
_OPTIONS = {
    "ALGORITHM", "AUTO_INCREMENT", "AUTOEXTEND_SIZE", "AVG_ROW_LENGTH", "CHECKSUM", "COMMENT",
    "COMPRESSION", "CONNECTION", "DATA", "DELAY_KEY_WRITE", "ENCRYPTION", "ENGINE", "ENGINE_ATTRIBUTE",
    "FORCE", "INDEX", "INSERT_METHOD", "KEY_BLOCK_SIZE", "LOCK", "MAX_ROWS", "MIN_ROWS", "PACK_KEYS",
    "PAGE_CHECKSUM", "ROW_FORMAT", "SECONDARY_ENGINE", "SECONDARY_LOAD", "SECONDARY_UNLOAD",
    "STATS_AUTO_RECALC", "STATS_PERSISTENT", "STATS_SAMPLE_PAGES", "STORAGE", "TABLESPACE", "TRANSACTIONAL",
    "UNION", "WITH", "WITHOUT", "DEFAULT", "CHARACTER", "CHAR", "CHARSET", "COLLATE", "PASSWORD",
    "SECONDARY_ENGINE_ATTRIBUTE", "SEQUENCE", "TABLE_CHECKSUM", "UPGRADE",
}  # fmt: skip


def _parse_create_table(
    cursor: TokenCursor, name: Name, if_absent: bool, session: SessionSettings
) -> list[Operation]:
    if cursor.accept("LIKE", "( LIKE"):
        return [Create(name, cursor.table(), if_absent)]
    if cursor.holds("SELECT") or cursor.holds("TABLE") or cursor.holds("VALUES") > cursor.holds("PARTITION"):
        return [Create(name, None, if_absent), Write(name)]
    edits = Edits(session.dialect)
    try:
        for element in cursor.group().split():
            _parse_element(element, edits, session)
        _parse_options(cursor.until(phrases=_CLOSING_PHRASES), edits)
        _parse_partitioning(cursor, edits)
    except UncertainDdlError:
        return [Create(name, None, if_absent)]
    if session.statement.may_be_rewritten and session.in_mode(_WITHOUT_TABLE_OPTIONS):
        edits.charset = edits.charset or UNSTATED
    if any(column.versioned for column in edits.columns):
        edits.versioned = True
    return [Create(name, edits, if_absent)]


def _parse_alter_table(cursor: TokenCursor, name: Name, session: SessionSettings) -> list[Operation]:
    edits = Edits(session.dialect)
    understood, redefines = True, False
    afterwards: list[Operation] = []
    for clause in cursor.until(phrases=_CLOSING_PHRASES).split():
        if clause.sees("CONVERT TABLE") or _is_about_partitions(clause):
            afterwards += _parse_partition_clause(clause, name)
            break  # any further commas are in its list of partitions
        if clause.word == "RENAME" and clause.peek(1).word not in ("COLUMN", "INDEX", "KEY"):
            clause.take()
            clause.accept("TO", "AS", "=")
            afterwards = [Rename(name, target)] if (target := clause.table()) != name else []
            continue
        if clause.accept("DISABLE KEYS", "ENABLE KEYS"):
            continue
        redefines = True
        try:
            _parse_clause(clause, name, edits, session)
        except UncertainDdlError:
            understood = False
    if not understood:
        return [UnknownChange(name), *afterwards]
    _parse_partitioning(cursor, edits)
    # Even with no edits: the catalog is to confirm that nothing changed.
    return [Alter(name, edits), *afterwards] if redefines or edits.partitioned is not None else afterwards


def _parse_partitioning(cursor: TokenCursor, edits: Edits) -> None:
    cursor.until(phrases=_PARTITIONING)
    if cursor:
        edits.partitioned = cursor.word == "PARTITION"


def _is_about_partitions(clause: TokenCursor) -> bool:
    second = clause.peek(1).word
    return second == "PARTITION" or (second == "TABLESPACE" and clause.word in ("DISCARD", "IMPORT"))


def _parse_partition_clause(clause: TokenCursor, name: Name) -> list[Operation]:
    verb = clause.take().word
    if verb not in _LOSING_ROWS:
        return []
    if clause.accept("TABLE"):
        return [Write(name), Drop(clause.table())]
    clause.until(("TABLE",))
    if not clause.accept("TABLE"):
        return [Write(name)]
    other = clause.table()
    return [Write(name), *([Create(other, name)] if verb == "CONVERT" else []), Write(other)]


def _parse_clause(clause: TokenCursor, name: Name, edits: Edits, session: SessionSettings) -> None:
    if clause.accept("ADD SYSTEM VERSIONING"):
        edits.versioned = True
    elif clause.accept("DROP SYSTEM VERSIONING"):
        edits.versioned = False
    elif clause.accept("ADD"):
        clause.accept("COLUMN")
        optional = clause.accept("IF NOT EXISTS")
        for element in clause.group().split() if clause.word == "(" else [clause]:
            _parse_element(element, edits, session, optional)
    elif clause.accept("DROP"):
        _parse_drop_clause(clause, edits, session)
    elif clause.word in ("MODIFY", "CHANGE", "RENAME"):
        _parse_redefinition(clause, edits, session)
    elif clause.accept("CONVERT TO"):
        _parse_conversion(clause, name, edits, session)
    elif clause.accept("ALTER"):  # a column's default or visibility, an index or a constraint
        clause.accept("COLUMN")
        if clause.name().lower() == ROW_ID and clause.accept("SET") and clause.word.endswith("VISIBLE"):
            edits.row_id_invisible = clause.word == "INVISIBLE"
    elif clause.word in _OPTIONS or clause.peek(1).word == "=":
        _parse_options(clause, edits)
    else:
        raise UncertainDdlError


def _parse_conversion(clause: TokenCursor, name: Name, edits: Edits, session: SessionSettings) -> None:
    statement = session.statement
    edits.convert_to = parse_charset(clause, session.dialect)
    if session.dialect.mariadb:
        if edits.convert_to == INHERITED:
            edits.convert_to = Name(name.database)
        return
    edits.charset = None  # in MySQL the later clause wins
    if edits.convert_to == INHERITED:  # the session's database, whichever the table is in
        of_database = clause.qualify(None, None) if statement.database else statement.server_charset
        edits.convert_to = statement.database_charset or of_database or Name("")


def _parse_element(
    cursor: TokenCursor, edits: Edits, session: SessionSettings, optional: bool = False
) -> None:
    """A column, a key or a constraint."""
    if cursor.accept("CONSTRAINT"):
        cursor.until(_KEY_WORDS)
    if cursor.accept("PRIMARY KEY"):
        optional = cursor.until(("(",)).holds("EXISTS")
        parts = cursor.group().split()
        has_period = any(part.peek(1).word == "WITHOUT" for part in parts)
        columns = tuple(part.name() for part in (parts[:-1] if has_period else parts))
        edits.keys.append(PrimaryKey(columns, optional, has_period))
    elif cursor.accept("PERIOD FOR", "PERIOD IF NOT EXISTS FOR"):
        if cursor.name().upper() != "SYSTEM_TIME":
            edits.period = tuple(part.name() for part in cursor.group().split())
    elif cursor.word in _KEY_WORDS or cursor.sees("VECTOR INDEX") or cursor.sees("VECTOR KEY"):
        edits.adds_hashable_key |= session.dialect.mariadb and cursor.word == "UNIQUE"
    else:
        column = parse_column(cursor, session)
        column.optional = optional
        _add_clause(column, edits, session)


def _parse_drop_clause(clause: TokenCursor, edits: Edits, session: SessionSettings) -> None:
    if clause.accept("PRIMARY KEY", "CONSTRAINT PRIMARY KEY"):
        edits.drops_key = True
    elif clause.accept("INDEX", "KEY", "CONSTRAINT"):
        clause.accept("IF EXISTS")
        edits.drops_key |= clause.name().upper() == "PRIMARY"
        edits.drops_hashable_key = session.dialect.mariadb
    elif clause.accept("PERIOD FOR", "PERIOD IF EXISTS FOR"):
        if clause.word != "SYSTEM_TIME":
            edits.period = edits.period or ()
    elif not clause.accept("FOREIGN KEY", "CHECK"):
        clause.accept("COLUMN")
        (edits.dropped_if_present if clause.accept("IF EXISTS") else edits.dropped).append(
            column_name(clause)
        )


def _parse_redefinition(clause: TokenCursor, edits: Edits, session: SessionSettings) -> None:
    verb = clause.take().word
    if not clause.accept("COLUMN") and verb == "RENAME":
        return  # an index
    optional = clause.accept("IF EXISTS")
    old_name = None if verb == "MODIFY" else column_name(clause)
    if verb == "RENAME":
        clause.expect("TO")
        column = ColumnClause(Column(clause.name(), ""), only_renames=True)
        if not session.statement.spells_for_certain(column.column.name):
            raise UncertainDdlError
    else:
        column = parse_column(clause, session)
    column.replaces = old_name or column.column.name
    column.optional = optional
    _add_clause(column, edits, session)


def _add_clause(column: ColumnClause, edits: Edits, session: SessionSettings) -> None:
    edits.columns.append(column)
    edits.adds_hashable_key |= session.dialect.mariadb and column.unique
    if column.primary:
        edits.keys.append(PrimaryKey((column.column.name,), column.optional))


def _parse_options(cursor: TokenCursor, edits: Edits) -> None:
    while cursor:
        if cursor.accept("WITH SYSTEM VERSIONING"):
            edits.versioned = True
        elif charset := parse_charset(cursor, edits.dialect):
            edits.charset = edits.charset or charset if charset == UNCHANGED else charset
        elif cursor.accept("ENGINE"):
            cursor.accept("=")
            edits.innodb = cursor.name().lower() in ("innodb", "innobase")
        else:
            cursor.accept("TABLESPACE =", "TABLESPACE", "=")  # what follows may look like a keyword
            cursor.skip()
