"""From the bytes of a table-map event to what it says of each column."""

from collections.abc import Callable, Iterable
from enum import IntEnum
from typing import Any

import msgspec

from cdc.binlog.events import ByteCursor, MalformedError
from cdc.errors import UnreadableEventError

_NAMES_OFFSET = 8  # after the table id and the flags
_MOST_COLUMNS = 4096


class Wire(IntEnum):
    """A column's type as the binlog numbers it."""

    TINYINT = 1
    SMALLINT = 2
    INT = 3
    FLOAT = 4
    DOUBLE = 5
    OLD_TIMESTAMP = 7
    BIGINT = 8
    MEDIUMINT = 9
    DATE = 10
    OLD_TIME = 11
    OLD_DATETIME = 12
    YEAR = 13
    VARCHAR = 15
    BIT = 16
    TIMESTAMP = 17
    DATETIME = 18
    TIME = 19
    COMPRESSED_BLOB = 140
    COMPRESSED_VARCHAR = 141
    VECTOR = 242
    JSON = 245
    DECIMAL = 246
    ENUM = 247
    SET = 248
    BLOB = 252
    CHAR = 254
    GEOMETRY = 255


class LoggedColumn(msgspec.Struct, frozen=True):
    """None stands for what the event does not say."""

    wire: Wire
    # Bytes at most of a CHAR or VARCHAR, bytes of an ENUM or SET, bytes in the length of a BLOB and its
    # like, bits of a BIT, digits of a DECIMAL, or digits after the seconds.
    size: int = 0
    scale: int = 0
    nullable: bool = True
    unsigned: bool | None = None
    collation: int | None = None
    name: str | None = None
    labels: tuple[bytes, ...] | None = None  # in the column's character set
    visible: bool | None = None
    geometry: int | None = None
    dimensions: int | None = None


class TableMap(msgspec.Struct, frozen=True):
    """Holds no table id, so the maps of a table are equal for as long as its definition is."""

    database: str
    table: str
    mariadb: bool
    columns: tuple[LoggedColumn, ...]
    primary_key: tuple[int, ...] = ()  # indexes into `columns`; only with FULL metadata


_WIRES = {wire.value: wire for wire in Wire}
INTEGERS = {Wire.TINYINT, Wire.SMALLINT, Wire.MEDIUMINT, Wire.INT, Wire.BIGINT}
_SIGNED = INTEGERS | {Wire.FLOAT, Wire.DOUBLE, Wire.DECIMAL, Wire.YEAR}
_COLLATED = {Wire.CHAR, Wire.VARCHAR, Wire.BLOB, Wire.COMPRESSED_VARCHAR, Wire.COMPRESSED_BLOB, Wire.VECTOR}
_ONE_BYTE_SIZES = {
    Wire.FLOAT: range(4, 5),
    Wire.DOUBLE: range(8, 9),
    **dict.fromkeys((Wire.TIMESTAMP, Wire.DATETIME, Wire.TIME), range(7)),
    **dict.fromkeys((Wire.BLOB, Wire.COMPRESSED_BLOB, Wire.JSON, Wire.GEOMETRY, Wire.VECTOR), range(1, 5)),
}
_STRING_SIZES = {Wire.CHAR: range(1024), Wire.ENUM: (1, 2), Wire.SET: (1, 2, 3, 4, 8)}

_Facts = dict[str, Any]  # of one column: the arguments of its LoggedColumn


def table_name(body: bytes) -> tuple[str, str]:
    """The database and table. `body` is the event without its header and checksum."""
    return _names(ByteCursor(body, _NAMES_OFFSET))


def parse_table_map(body: bytes, mariadb: bool) -> TableMap:
    cursor = ByteCursor(body, _NAMES_OFFSET)
    database, table = _names(cursor)
    try:
        columns = _columns(cursor)
        primary_key = _add_optional_metadata(cursor, columns, mariadb)
    except MalformedError as error:
        raise UnreadableEventError(f"The table map of {database}.{table} cannot be read: {error}.") from None
    return TableMap(database, table, mariadb, tuple(LoggedColumn(**facts) for facts in columns), primary_key)


def _names(cursor: ByteCursor) -> tuple[str, str]:
    try:
        database, first_end = _name(cursor), cursor.integer()
        table, second_end = _name(cursor), cursor.integer()
        if first_end or second_end:
            raise MalformedError("a name in it does not end where its length says")
    except MalformedError as error:
        raise UnreadableEventError(f"A table map cannot be read: {error}.") from None
    return database, table


def _name(cursor: ByteCursor) -> str:
    try:
        return cursor.counted().decode()
    except UnicodeDecodeError:
        raise MalformedError("a name in it is not UTF-8") from None


def _columns(cursor: ByteCursor) -> list[_Facts]:
    codes = cursor.counted()
    if not 0 < len(codes) <= _MOST_COLUMNS:
        raise MalformedError(f"it has {len(codes)} columns")
    metadata = ByteCursor(cursor.counted())
    columns = [_column(code, metadata) for code in codes]
    if metadata:
        raise MalformedError("it has more metadata than its types take")
    nullable = cursor.integer((len(codes) + 7) // 8)
    for index, facts in enumerate(columns):
        facts["nullable"] = bool(nullable >> index & 1)
    return columns


def _column(code: int, metadata: ByteCursor) -> _Facts:
    wire = _WIRES.get(code)
    size, scale, possible = 0, 0, True
    if wire is None or wire in (Wire.ENUM, Wire.SET):
        raise MalformedError(f"a column has the type number {code}, which cdc does not know")
    if wire in _ONE_BYTE_SIZES:
        size = metadata.integer()
        possible = size in _ONE_BYTE_SIZES[wire]
    elif wire in (Wire.VARCHAR, Wire.COMPRESSED_VARCHAR):
        size = metadata.integer(2)
    elif wire is Wire.BIT:
        size = metadata.integer() + 8 * metadata.integer()
        possible = 1 <= size <= 64
    elif wire is Wire.DECIMAL:
        size, scale = metadata.take(2)
        possible = 1 <= size <= 65 and scale <= size
    elif wire is Wire.CHAR:
        # The first byte is the true type, with the two high bits of the size inverted into it.
        first, low = metadata.take(2)
        wire, size = _WIRES.get(first | 0x30, Wire.INT), (~first & 0x30) << 4 | low
        possible = size in _STRING_SIZES.get(wire, ())
    if not possible:
        raise MalformedError(f"a column of type number {code} has an impossible size")
    return {"wire": wire, "size": size, "scale": scale}


def _add_optional_metadata(cursor: ByteCursor, columns: list[_Facts], mariadb: bool) -> tuple[int, ...]:
    """Each field lists one fact for the columns of certain types. Returns the primary key."""

    def having(*wires: Wire) -> list[_Facts]:
        return [facts for facts in columns if facts["wire"] in wires]

    collated = having(*_COLLATED, Wire.GEOMETRY) if mariadb else having(*_COLLATED)
    labelled = having(Wire.ENUM, Wire.SET)
    fields: dict[int, tuple[str, list[_Facts], Callable[[ByteCursor, int], Iterable[object]]]] = {
        1: ("unsigned", having(*_SIGNED), _flags),
        2: ("collation", collated, _default_and_exceptions),
        3: ("collation", collated, _each(ByteCursor.packed)),
        4: ("name", columns, _each(_name)),
        5: ("labels", having(Wire.SET), _each(_labels)),
        6: ("labels", having(Wire.ENUM), _each(_labels)),
        7: ("geometry", having(Wire.GEOMETRY), _each(ByteCursor.packed)),
        10: ("collation", labelled, _default_and_exceptions),
        11: ("collation", labelled, _each(ByteCursor.packed)),
        12: ("visible", columns, _flags),
        13: ("dimensions", having(Wire.VECTOR), _each(ByteCursor.packed)),
    }
    primary_key: list[int] = []
    while cursor:
        kind, field = cursor.integer(), ByteCursor(cursor.counted())
        if kind in fields:
            fact, described, read = fields[kind]
            for facts, value in zip(described, read(field, len(described)), strict=True):
                facts[fact] = value
            if field:
                raise MalformedError(f"its metadata field {kind} describes more columns than there are")
        while kind in (8, 9) and field:
            primary_key.append(field.packed())
            if kind == 9:
                field.packed()  # the length of the indexed prefix
    if any(index >= len(columns) for index in primary_key):
        raise MalformedError("its primary key names a column that it does not have")
    if "name" in columns[0] and len({facts["name"] for facts in columns}) < len(columns):
        raise MalformedError("two of its columns have the same name")
    return tuple(primary_key)


def _each(read: Callable[[ByteCursor], object]) -> Callable[[ByteCursor, int], list[object]]:
    return lambda field, count: [read(field) for _ in range(count)]


def _flags(field: ByteCursor, count: int) -> list[bool]:
    bits = field.take((count + 7) // 8)
    return [bool(bits[index >> 3] & 0x80 >> (index & 7)) for index in range(count)]


def _default_and_exceptions(field: ByteCursor, count: int) -> list[int]:
    collations = [field.packed()] * count
    while field:
        index = field.packed()
        if index >= count:
            raise MalformedError("it gives a collation to a column that it does not have")
        collations[index] = field.packed()
    return collations


def _labels(field: ByteCursor) -> tuple[bytes, ...]:
    return tuple(field.counted() for _ in range(field.packed()))
