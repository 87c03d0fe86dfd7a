"""What a plan needs to know of today's tables and SQL views."""

import re
import secrets
from functools import cached_property
from typing import NamedTuple

from pymysql.constants import ER

from cdc.config.names import TablePattern
from cdc.mysql.database import Database, QueryError, quote_table
from cdc.mysql.server import Server

# In a plan, these stand for whichever shard is at hand. No key can spell them, as they are never shown.
ANY_DATABASE, ANY_TABLE = (f"cdc_{part}_{secrets.token_hex(6)}" for part in ("database", "table"))
SHARD = TablePattern(ANY_DATABASE, ANY_TABLE)

_FIRST_TO_LOG_CASCADES = (9, 6)
_ABSENT = {ER.NO_SUCH_TABLE, ER.BAD_DB_ERROR, ER.WRONG_TABLE_NAME, ER.WRONG_DB_NAME, ER.UNKNOWN_TABLE}
_NAME = r"""(?:`(?:[^`]|``)+`|"(?:[^"]|"")+"|[\w$]+)"""
_NAMES = rf"\(({_NAME}(?:, ?{_NAME})*)\)"
_FOREIGN_KEY = re.compile(
    rf"^  CONSTRAINT ({_NAME}) FOREIGN KEY {_NAMES} REFERENCES ((?:{_NAME}\.)?{_NAME}) {_NAMES}(.*)$",
    re.MULTILINE,
)
_DEFINITION = re.compile(
    rf" VIEW (?:{_NAME}\.)?{_NAME} (?:{_NAMES} )?AS (?P<query>.*?)(?: WITH \w+ CHECK OPTION)?\Z", re.DOTALL
)
_ACTION = re.compile(r"ON (DELETE|UPDATE) (CASCADE|SET NULL)")
_FAMILIES = {
    r"(tiny|small|medium|big)?int|year": "integer",
    r"(var)?char|(tiny|medium|long)?text|uuid|inet[46]": "text",
    r"(var)?binary": "binary",
    r"enum|date|decimal|datetime": None,  # each is its own
}
_TABLE = """SELECT TABLE_SCHEMA, TABLE_NAME, TABLE_TYPE, ENGINE FROM information_schema.TABLES
    WHERE TABLE_SCHEMA = %s AND TABLE_NAME = %s"""
_COLUMNS = """SELECT COLUMN_NAME, COLUMN_TYPE, COLLATION_NAME, IS_NULLABLE, COLUMN_KEY, EXTRA,
    GENERATION_EXPRESSION FROM information_schema.COLUMNS
    WHERE TABLE_SCHEMA = %s AND TABLE_NAME = %s ORDER BY ORDINAL_POSITION"""
_LIKE = """SELECT TABLE_SCHEMA, TABLE_NAME FROM information_schema.TABLES
    WHERE TABLE_SCHEMA LIKE %s ESCAPE '|' AND TABLE_NAME LIKE %s ESCAPE '|'
    AND TABLE_TYPE NOT LIKE '%%VIEW'"""
_CHILDREN = """SELECT DISTINCT TABLE_SCHEMA, TABLE_NAME FROM information_schema.KEY_COLUMN_USAGE
    WHERE REFERENCED_TABLE_NAME IS NOT NULL"""


class Column(NamedTuple):
    name: str
    type: str  # as SHOW COLUMNS prints it
    collation: str | None = None
    nullable: bool = True
    formula: str = ""  # of a generated column
    is_invisible: bool = False

    @property
    def family(self) -> str | None:
        """Columns of one family compare as their values do. None if a value cannot be asked about."""
        for pattern, family in _FAMILIES.items():
            if found := re.match(rf"({pattern})\b", self.type):
                return family or found[0]
        return None

    @property
    def is_exact(self) -> bool:
        """Whether equal values are spelt alike. To MySQL, `web` equals `WEB` and `web `."""
        return self.family in ("integer", "binary", "date")


class ForeignKey(NamedTuple):
    """One that changes rows by itself. The names of columns are in lower case."""

    name: str
    columns: tuple[str, ...]
    parent: TablePattern
    parent_columns: tuple[str, ...]
    on_delete: str | None  # CASCADE or SET NULL
    on_update: str | None


class Table(NamedTuple):
    name: TablePattern  # as the server spells it
    columns: dict[str, Column]  # by their names in lower case
    primary_key: frozenset[str]
    engine: str | None  # None for an SQL view
    foreign_keys: tuple[ForeignKey, ...] | None  # None if the account may not see them
    definition: str = ""  # of an SQL view, if the account may see it


class Catalog:
    """Asks about each table once. `tables` is all that has been asked."""

    def __init__(self, database: Database) -> None:
        self.tables: dict[TablePattern, Table | None] = {}
        self._database = database
        self._shards: dict[TablePattern, list[TablePattern]] = {}

    def table(self, name: TablePattern) -> Table | None:
        if name not in self.tables:
            self.tables[name] = self._read(name)
        return self.tables[name]

    def shards(self, pattern: TablePattern) -> list[TablePattern]:
        if pattern not in self._shards:
            globs = (pattern.database, pattern.table)
            likes = [re.sub("[%_|]", r"|\g<0>", glob).replace("*", "%") for glob in globs]
            rows = sorted(self._database.query(_LIKE, likes))
            self._shards[pattern] = [TablePattern(*row) for row in rows if pattern.matches(*row)]
        return self._shards[pattern]

    @cached_property
    def children(self) -> set[TablePattern]:
        """All tables that have a foreign key. It is quicker to ask than to look at many."""
        return {TablePattern(*row) for row in self._database.query(_CHILDREN)}

    @cached_property
    def logs_cascades(self) -> bool:
        server = Server({"version": getattr(self._database.connection(), "server_version", "")})
        if server.is_mariadb or server.version < _FIRST_TO_LOG_CASCADES:
            return False
        return not int(self._database.value("SELECT @@innodb_native_foreign_keys"))

    def _read(self, name: TablePattern) -> Table | None:
        query, shown = self._database.query, None
        try:
            # First, as it waits for DDL that is in the binlog and not yet in information_schema.
            # MariaDB tells an account that can only read of foreign keys and SQL views in no other way.
            shown = query(f"SHOW CREATE TABLE {quote_table(name)}")[0][1]
        except QueryError as error:
            if error.code in _ABSENT:
                return None
        found = query(_TABLE, (name.database, name.table))
        # The comparison may ignore case where the server's own names do not.
        found = [row for row in found if row[:2] == (name.database, name.table)] or found
        if not found:
            return None
        *place, kind, engine = found[0]
        name, rows = TablePattern(*place), query(_COLUMNS, place)
        columns = {
            column.lower(): Column(
                column, _text(declared), collation, null == "YES", _text(formula or ""), "INVISIBLE" in extra
            )
            for column, declared, collation, null, _, extra, formula in rows
        }
        if kind == "VIEW":
            definition = said["query"] if (said := _DEFINITION.search(_text(shown or ""))) else ""
            return Table(name, columns, frozenset(), None, (), definition)
        key = frozenset(row[0].lower() for row in rows if _text(row[4]) == "PRI")
        foreign_keys = None if shown is None else _foreign_keys(_text(shown), name.database)
        return Table(name, columns, key, engine or "none", foreign_keys)


def _text(value: str | bytes) -> str:
    return value if isinstance(value, str) else value.decode(errors="replace")


def _foreign_keys(definition: str, database: str) -> tuple[ForeignKey, ...]:
    found = []
    for name, columns, parent, parent_columns, rest in _FOREIGN_KEY.findall(definition):
        if actions := dict(_ACTION.findall(rest)):
            own, theirs = (tuple(map(str.lower, _names(each))) for each in (columns, parent_columns))
            table = TablePattern(*[database, *_names(parent)][-2:])
            found.append(
                ForeignKey(_names(name)[0], own, table, theirs, actions.get("DELETE"), actions.get("UPDATE"))
            )
    return tuple(found)


def _names(listed: str) -> list[str]:
    names = re.findall(_NAME, listed)
    return [name[1:-1].replace(name[0] * 2, name[0]) if name[0] in '`"' else name for name in names]


def in_shard(name: TablePattern, shard: TablePattern) -> TablePattern:
    """The real table, or with the shards' pattern, all such tables."""
    if name.database != ANY_DATABASE:
        return name
    return shard if name == SHARD else TablePattern(shard.database, name.table)
