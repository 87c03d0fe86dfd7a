"""What must be known of a table, beyond its table map, to read its rows as `SELECT` would.

A known schema is checked against each table map. With FULL row metadata, the table map gives one.
"""

import re
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from cdc.binlog.charsets import canonical_name, charset_of, text_decoder, widest_character
from cdc.binlog.table_map import INTEGERS, LoggedColumn, TableMap, Wire
from cdc.errors import UnreadableEventError

# Values as a `json` message has them, except that binary ones are still bytes. A column that the
# event leaves out, or that nobody asked for, has no key: absent is not NULL.
Value = int | float | str | bytes | None
Row = dict[str, Value]

# As a table map numbers them. The last is another name for the one before it.
GEOMETRIES = (
    *("geometry", "point", "linestring", "polygon", "multipoint", "multilinestring", "multipolygon"),
    *("geomcollection", "geometrycollection"),
)
IMPLICIT_PERIOD = ("row_start", "row_end")  # of MariaDB's system versioning
# The column that Aliyun RDS adds to a table with no key. Its catalog hides it from most accounts.
ALIYUN_ROW_ID = "__#alibaba_rds_row_id#__"


class Column(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str
    type: str  # as information_schema's DATA_TYPE: "int", "varchar", "longblob", "inet6"
    length: int | None = None  # as declared: characters, bits, digits, or digits after the seconds
    scale: int | None = None
    unsigned: bool = False
    zerofill: bool = False
    nullable: bool = True
    charset: str | None = None  # MySQL's name for it; None for binary strings and all that is not text
    labels: tuple[str | None, ...] = ()  # of an ENUM or SET; None for one that could not be learnt

    @property
    def is_unsigned(self) -> bool:
        return self.unsigned or self.zerofill


class TableSchema(msgspec.Struct, frozen=True, omit_defaults=True):
    database: str
    table: str
    columns: tuple[Column, ...]  # all that information_schema lists, invisible and generated ones too
    primary_key: tuple[str, ...] = ()
    # MariaDB logs columns of its own after these: an implicit period, then hashes of long UNIQUE keys.
    row_end: str | None = None  # of a system-versioned table; not in `columns` if the period is implicit
    hashed_keys: bool = False  # whether there may be such hashes
    # Where in a row an implicit period starts and ends, if not right after `columns` and in that order.
    period_at: tuple[int, ...] = ()
    aliyun_row_id: bool = False  # whether that column may follow `columns`

    def __str__(self) -> str:
        return f"{self.database}.{self.table}"

    @property
    def has_implicit_period(self) -> bool:
        return self.row_end is not None and all(column.name != self.row_end for column in self.columns)

    def with_implicit_period(self) -> list[Column]:
        """The columns in the order of a logged row, up to its hashes."""
        columns = list(self.columns)
        if self.has_implicit_period:
            places = self.period_at or (len(columns), len(columns) + 1)
            for place, name in sorted(zip(places, IMPLICIT_PERIOD, strict=True)):
                columns.insert(place, Column(name, "timestamp", 6))
        return columns


# MariaDB logs these just as it logs a BINARY of the same length.
_LOGGED_AS_BINARY = {"inet4": 4, "inet6": 16, "uuid": 16}
_BLOB_PREFIXES = {1: "tiny", 2: "", 3: "medium", 4: "long"}
_VARCHARS = (Wire.VARCHAR, Wire.COMPRESSED_VARCHAR)
_BLOBS = (Wire.BLOB, Wire.COMPRESSED_BLOB)
_OLD_TEMPORALS = (Wire.OLD_TIME, Wire.OLD_DATETIME, Wire.OLD_TIMESTAMP)
_TEMPORALS = (Wire.TIME, Wire.DATETIME, Wire.TIMESTAMP)
_HASH_NAME = re.compile(r"DB_ROW_HASH_\d+")


def mismatch(table_map: TableMap, schema: TableSchema) -> str | None:
    """Why `schema` cannot be the one that the event was written with, or None if it can."""
    columns = schema.with_implicit_period()
    count = len(columns)
    if len(table_map.columns) < count or not _are_hidden(table_map.columns[count:], table_map, schema):
        return f"the event has {len(table_map.columns)} columns and the known definition has {count}"
    for number, (logged, column) in enumerate(zip(table_map.columns, columns, strict=False), 1):
        if difference := _difference(logged, column):
            return f"column {number} (`{column.name}`) {difference}"
    return None


def schema_from_event(table_map: TableMap, known: TableSchema | None) -> TableSchema | None:
    """The schema that an event with FULL metadata gives. `known` adds only what no event says."""
    if table_map.columns[0].name is None:
        return None
    declared = {column.name: column for column in known.columns} if known else {}
    logged = list(table_map.columns)
    row_end, hashed_keys, period_at = None, False, []
    if logged[-1].name == ALIYUN_ROW_ID and ALIYUN_ROW_ID not in declared:
        logged.pop()
    if table_map.mariadb:
        while logged and _is_hash(logged[-1]) and logged[-1].name not in declared:
            logged.pop()
            hashed_keys = True
        names = [column.name for column in logged]
        places = [names.index(name) for name in IMPLICIT_PERIOD if name in names]
        if _is_period([logged[place] for place in places]) and "row_end" not in declared:
            if known and known.row_end:
                period_at = places
                logged = [column for column in logged if column.name not in IMPLICIT_PERIOD]
            elif min(places) == len(logged) - 2:
                raise _unknowable(table_map, "row_end", "whether system versioning maintains it")
        if known and known.row_end in names:
            row_end = known.row_end
    columns = tuple(_column(table_map, column, declared.get(column.name or "")) for column in logged)
    # Versioning adds the row's end to every unique key.
    shown = {column.name for column in columns} - {row_end}
    key = tuple(
        name for index in table_map.primary_key if (name := table_map.columns[index].name or "") in shown
    )
    if period_at == [len(columns), len(columns) + 1]:
        period_at = []
    return TableSchema(
        table_map.database, table_map.table, columns, key, row_end, hashed_keys, tuple(period_at)
    )


def labels_of(logged: LoggedColumn, charset: str | None) -> tuple[str | None, ...]:
    """None for one that is not text in its character set, as CONVERT TO can leave it."""

    def text(label: bytes) -> str | None:
        with suppress(ValueError):
            return text_decoder(charset)(label) if charset else label.decode(errors="replace")
        return None

    return tuple(map(text, logged.labels or ()))


def _are_hidden(extra: tuple[LoggedColumn, ...], table_map: TableMap, schema: TableSchema) -> bool:
    if len(extra) == 1 and extra[0].wire is Wire.BIGINT and not table_map.mariadb:
        return extra[0].name == ALIYUN_ROW_ID if extra[0].name else schema.aliyun_row_id
    return not extra or (table_map.mariadb and schema.hashed_keys and all(map(_is_hash, extra)))


def _is_period(columns: list[LoggedColumn]) -> bool:
    return [(column.wire, column.size) for column in columns] == [(Wire.TIMESTAMP, 6)] * 2


def _is_hash(logged: LoggedColumn) -> bool:
    return logged.wire is Wire.BIGINT and (logged.name is None or bool(_HASH_NAME.fullmatch(logged.name)))


def _type_names(logged: LoggedColumn) -> tuple[str, ...]:
    """What the column may be declared as. Of strings, the text type is first and the binary one second."""
    if logged.wire is Wire.CHAR:
        return ("char", "binary", *_LOGGED_AS_BINARY)
    if logged.wire in _VARCHARS:
        return ("varchar", "varbinary")
    if logged.wire in _BLOBS:
        return tuple(_BLOB_PREFIXES[logged.size] + kind for kind in ("text", "blob"))
    if logged.wire is Wire.GEOMETRY:
        return GEOMETRIES
    return (logged.wire.name.removeprefix("OLD_").lower(),)


def _difference(logged: LoggedColumn, column: Column) -> str | None:
    if logged.name not in (None, column.name):
        return f"is named `{logged.name}` in the event"
    names = _type_names(logged)
    if column.type not in names:
        return f"is {names[0]} in the event, not {column.type}"
    has_sign = logged.wire is not Wire.YEAR and logged.unsigned is not None
    if has_sign and logged.unsigned != column.is_unsigned:
        return f"is {'unsigned' if logged.unsigned else 'signed'} in the event"
    charset = canonical_name(column.charset)
    if logged.collation is not None and charset_of(logged.collation) not in (None, charset):
        return f"has the character set {charset_of(logged.collation)} in the event, not {charset}"
    size = _logged_size(logged.wire, column)
    if size not in (None, logged.size):
        return f"has the size {logged.size} in the event, not {size}"
    if logged.wire is Wire.DECIMAL and logged.scale != (column.scale or 0):
        return f"has {logged.scale} decimal places in the event, not {column.scale or 0}"
    if logged.labels is not None and not _same_labels(logged, column):
        return "has other labels in the event"
    return None


def _logged_size(wire: Wire, column: Column) -> int | None:
    """The size that a table map has for `column`, where its type alone does not settle that."""
    if column.type in _LOGGED_AS_BINARY:
        return _LOGGED_AS_BINARY[column.type]
    if wire is Wire.CHAR or wire in _VARCHARS:
        header = wire is Wire.COMPRESSED_VARCHAR
        return (column.length or 0) * widest_character(column.charset) + header
    if wire is Wire.ENUM:
        return 1 if len(column.labels) < 256 else 2
    if wire is Wire.SET:
        return 8 if len(column.labels) > 32 else (len(column.labels) + 7) // 8
    if wire in (Wire.BIT, Wire.DECIMAL, *_TEMPORALS):
        return column.length or 0
    return None


def _same_labels(logged: LoggedColumn, column: Column) -> bool:
    """Binary labels are only counted: they need not be text, and a TableSchema holds text."""
    if len(logged.labels or ()) != len(column.labels):
        return False
    if canonical_name(column.charset) == "binary":
        return True
    pairs = zip(labels_of(logged, column.charset), column.labels, strict=True)
    return all(label is None or declared in (label, None) for label, declared in pairs)


def _column(table_map: TableMap, logged: LoggedColumn, declared: Column | None) -> Column:
    column = _as_logged(table_map, logged)
    if declared and declared.type in _type_names(logged):
        # A definition that differs only in what the event does say still tells the rest.
        if logged.wire is Wire.CHAR and not _difference(logged, declared):
            return replace(column, type=declared.type, length=declared.length)
        if logged.wire in (*INTEGERS, Wire.FLOAT, Wire.DOUBLE, Wire.YEAR, *_OLD_TEMPORALS):
            column = replace(column, length=declared.length, scale=declared.scale)
        if logged.wire is not Wire.CHAR:
            return replace(column, zerofill=declared.zerofill and column.unsigned)
    if logged.wire is Wire.DECIMAL and column.unsigned:
        raise _unknowable(table_map, column.name, "whether it is ZEROFILL")
    if table_map.mariadb and column.type == "binary" and column.length in _LOGGED_AS_BINARY.values():
        raise _unknowable(table_map, column.name, "whether it is BINARY, INET4, INET6 or UUID")
    if table_map.mariadb and logged.wire in _OLD_TEMPORALS:
        raise _unknowable(table_map, column.name, "how many digits follow its seconds")
    return column


def _as_logged(table_map: TableMap, logged: LoggedColumn) -> Column:
    name, wire, names = logged.name or "", logged.wire, _type_names(logged)
    unsigned = bool(logged.unsigned) and wire is not Wire.YEAR
    column = Column(name, names[0], unsigned=unsigned, nullable=logged.nullable)
    if wire is Wire.DECIMAL:
        return replace(column, length=logged.size, scale=logged.scale)
    if wire is Wire.BIT or wire in _TEMPORALS:
        return replace(column, length=logged.size)
    if wire is Wire.GEOMETRY and (logged.geometry or 0) < len(GEOMETRIES):
        return replace(column, type=GEOMETRIES[logged.geometry or 0])
    if wire is Wire.VECTOR:
        return replace(column, length=logged.dimensions)
    if wire in (*INTEGERS, Wire.DOUBLE, Wire.FLOAT) and logged.unsigned is None:
        raise _unknowable(table_map, name, "whether it is signed")
    if wire not in (Wire.CHAR, *_VARCHARS, *_BLOBS, Wire.ENUM, Wire.SET):
        return column
    charset = charset_of(logged.collation or 0)
    if charset is None:
        raise UnreadableEventError(
            f"The column `{name}` of {table_map.database}.{table_map.table} has the collation number "
            f"{logged.collation}, which cdc does not know."
        )
    column = replace(column, charset=None if charset == "binary" else charset)
    if wire in (Wire.ENUM, Wire.SET):
        return replace(column, labels=labels_of(logged, column.charset))
    header = wire is Wire.COMPRESSED_VARCHAR
    length = None if wire in _BLOBS else (logged.size - header) // widest_character(charset)
    return replace(column, type=names[charset == "binary"], length=length)


def _unknowable(table_map: TableMap, column: str, doubt: str) -> UnreadableEventError:
    return UnreadableEventError(
        f"Of the column `{column}` in {table_map.database}.{table_map.table}, the binlog does not say "
        f"{doubt}, and the table's definition at that point is not known."
    )
