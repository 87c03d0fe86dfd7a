"""Today's tables, from information_schema. Whether they are also yesterday's is for the caller to judge."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from cdc.binlog.table_schema import ALIYUN_ROW_ID, Column, TableSchema
from cdc.mysql.database import Database, QueryError, quote_name
from cdc.schema.datatypes import ALIASES, charset_name, sized
from cdc.schema.labels import read_labels
from cdc.schema.table import IMPLICIT_ROW_END, ROW_ID, Name, RowId, TableDefinition

_TABLES_PER_QUERY = 250  # bounds memory on servers with thousands of tables
_NEVER_LOGGED = ("information_schema", "performance_schema")
_SIZES = re.compile(r"\w+\((\d+)(?:,(\d+))?\)")

_DATABASES = "SELECT SCHEMA_NAME, DEFAULT_CHARACTER_SET_NAME FROM information_schema.SCHEMATA"
_TABLES = """
    SELECT TABLE_NAME, TABLE_TYPE, TABLE_COLLATION, ENGINE
    FROM information_schema.TABLES WHERE TABLE_SCHEMA = %s AND TABLE_TYPE NOT LIKE '%%VIEW'"""
_COLUMNS = """
    SELECT TABLE_NAME, ORDINAL_POSITION, COLUMN_NAME, DATA_TYPE, COLUMN_TYPE, IS_NULLABLE,
        CHARACTER_SET_NAME, EXTRA,
        CASE WHEN GENERATION_EXPRESSION = 'ROW START' THEN 'start'
            WHEN GENERATION_EXPRESSION = 'ROW END' THEN 'end' END
    FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = %s AND TABLE_NAME IN %s"""
_UNIQUE_KEYS = """
    SELECT TABLE_NAME, SEQ_IN_INDEX, INDEX_NAME, COLUMN_NAME FROM information_schema.STATISTICS
    WHERE TABLE_SCHEMA = %s AND TABLE_NAME IN %s AND NON_UNIQUE = 0"""
_PARTITIONED = """
    SELECT DISTINCT TABLE_NAME FROM information_schema.PARTITIONS
    WHERE TABLE_SCHEMA = %s AND TABLE_NAME IN %s AND PARTITION_NAME IS NOT NULL"""
_LOCKED_TABLES = """
    SELECT OBJECT_SCHEMA, OBJECT_NAME FROM performance_schema.metadata_locks
    WHERE OBJECT_TYPE = 'TABLE' AND LOCK_TYPE = 'EXCLUSIVE' AND LOCK_STATUS = 'GRANTED'"""


class _ListedTable(NamedTuple):
    name: str
    type: str
    collation: str | None
    engine: str | None


def read_schema(database: Database, db: str, table: str) -> TableSchema | None:
    """None for a view, and for a table that does not exist."""
    return next((found.schema(db, name) for name, found in read_tables(database, db, table)), None)


def list_tables(database: Database) -> list[tuple[str, str]]:
    """The database and name of all that the account sees, without views."""
    sql = "SELECT TABLE_SCHEMA, TABLE_NAME FROM information_schema.TABLES WHERE TABLE_TYPE NOT LIKE '%VIEW'"
    return [(db, table) for db, table in database.query(sql)]


def read_databases(database: Database) -> dict[str, str]:
    """The default character set of each."""
    rows = database.query(_DATABASES)
    return {name: charset_name(charset) for name, charset in rows if name not in _NEVER_LOGGED}


def read_tables(
    database: Database, db: str, only: str | None = None
) -> Iterator[tuple[str, TableDefinition]]:
    mariadb = "mariadb" in database.value("SELECT VERSION()").lower()
    with suppress(QueryError):  # only MySQL 8.0.30 and later generate keys, and can hide them
        database.query("SET SESSION show_gipk_in_create_table_and_information_schema = ON")
    sql, arguments = (_TABLES, [db]) if only is None else (_TABLES + " AND TABLE_NAME = %s", [db, only])
    listed = [_ListedTable(*row) for row in database.query(sql, arguments)]
    for first in range(0, len(listed), _TABLES_PER_QUERY):
        yield from _read_batch(database, db, listed[first : first + _TABLES_PER_QUERY], mariadb)


def locked_tables(database: Database, wanted: Callable[[str], bool]) -> list[Name]:
    """Those that DDL is changing at this moment, as far as performance_schema tells."""
    with suppress(QueryError):
        return [Name(db, table) for db, table in database.query(_LOCKED_TABLES) if wanted(db)]
    return []


def wait_for_ddl(database: Database, name: Name) -> bool:
    """DDL reaches the log and information_schema at different times. SHOW waits for the lock that spans both.

    False if there is no such table, or the account may not see all its columns.
    """
    with suppress(QueryError):
        database.query(f"SHOW CREATE TABLE {quote_name(name.database, name.table or '')}")
        return True
    return False


def is_aliyun_rds(database: Database) -> bool:
    return bool(database.query(r"SHOW GLOBAL VARIABLES LIKE 'rds\_%'"))


def _read_batch(
    database: Database, db: str, listed: Sequence[_ListedTable], mariadb: bool
) -> Iterator[tuple[str, TableDefinition]]:
    arguments = [db, [table.name for table in listed]]
    columns: dict[str, list[Column]] = defaultdict(list)
    periods: dict[str, dict[str, str]] = defaultdict(dict)
    row_ids = {}
    for table, _, name, kind, declared, nullable, charset, extra, period_part in sorted(
        database.query(_COLUMNS, arguments), key=_by_number
    ):
        if name == ALIYUN_ROW_ID:
            continue
        column = _column(name, kind, declared, nullable == "YES", charset)
        if column.type in ("enum", "set"):
            column = replace(column, labels=read_labels(database, quote_name(db, table), column, declared))
        columns[table].append(column)
        if period_part:
            periods[table][period_part] = name
        if name.lower() == ROW_ID:
            row_ids[table] = RowId("INVISIBLE" in extra, "auto_increment" in extra)
    keys: dict[str, list[str]] = defaultdict(list)
    with_unique_key = set()
    for table, _, index, name in sorted(database.query(_UNIQUE_KEYS, arguments), key=_by_number):
        if index == "PRIMARY":
            keys[table].append(name)
        else:
            with_unique_key.add(table)
    # It is slow to ask, and matters only beside that column.
    partitioned = set(database.query(_PARTITIONED, [db, list(row_ids)]) if row_ids else ())
    for table, kind, collation, engine in listed:
        if table in columns:  # else dropped meanwhile, or damaged
            row_end = periods[table].get("end", IMPLICIT_ROW_END) if kind == "SYSTEM VERSIONED" else None
            yield (
                table,
                TableDefinition(
                    tuple(columns[table]),
                    tuple(name for name in keys[table] if name not in (row_end, ALIYUN_ROW_ID)),
                    charset_name(collation) if collation else None,
                    row_end,
                    hashed_keys=mariadb and table in with_unique_key,
                    row_start=periods[table].get("start"),
                    row_id=row_ids.get(table),
                    innodb=engine == "InnoDB",
                    partitioned=(table,) in partitioned,
                    confirmed=True,
                ),
            )


def _by_number(row: tuple[str, ...]) -> int:
    _, number, *_ = row
    return int(number)  # text, on a connection that converts nothing


def _column(name: str, kind: str, declared: str, nullable: bool, charset: str | None) -> Column:
    options = declared.rpartition(")")[2]
    column = Column(
        name,
        ALIASES.get(kind, kind),
        unsigned="unsigned" in options and kind != "year",
        zerofill="zerofill" in options and kind != "year",
        nullable=nullable,
        charset=charset_name(charset) if charset and charset != "binary" else None,
    )
    sizes = _SIZES.match(declared)
    return sized(column, [int(size) for size in sizes.groups() if size] if sizes else [])
