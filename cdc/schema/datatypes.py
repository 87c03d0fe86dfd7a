"""Column types as the server settles them: aliases, default sizes, and what a character set changes."""

from collections.abc import Sequence

from msgspec.structs import replace

from cdc.binlog.charsets import canonical_name, widest_character
from cdc.binlog.table_schema import GEOMETRIES, Column

CHARACTER_TYPES = {
    "char": "binary",
    "varchar": "varbinary",
    "tinytext": "tinyblob",
    "text": "blob",
    "mediumtext": "mediumblob",
    "longtext": "longblob",
    "enum": "enum",
    "set": "set",
}  # and what each becomes in the character set `binary`
TEXT_TWINS = {binary: text for text, binary in CHARACTER_TYPES.items()}
SIGNED_TYPES = {"tinyint", "smallint", "mediumint", "int", "bigint", "decimal", "float", "double"}
TYPES = {
    *CHARACTER_TYPES, *CHARACTER_TYPES.values(), *SIGNED_TYPES, *GEOMETRIES,
    "bit", "year", "date", "time", "datetime", "timestamp", "json", "vector", "inet4", "inet6", "uuid",
}  # fmt: skip
ALIASES = {
    "bool": "tinyint", "boolean": "tinyint", "int1": "tinyint", "int2": "smallint", "int3": "mediumint",
    "middleint": "mediumint", "int4": "int", "integer": "int", "int8": "bigint", "dec": "decimal",
    "numeric": "decimal", "fixed": "decimal", "float4": "float", "float8": "double", "character": "char",
    "varcharacter": "varchar", "geomcollection": "geometrycollection", "sql_tsi_year": "year",
}  # fmt: skip

_TEXT_BYTES = {"tinytext": 2**8 - 1, "text": 2**16 - 1, "mediumtext": 2**24 - 1, "longtext": 2**32 - 1}
_MAX_VARCHAR_BYTES = 2**16 - 3  # one less on MariaDB
_MAX_FLOAT_PRECISION = 24


def charset_name(name: str) -> str:
    """Of a character set or a collation."""
    return canonical_name(name.lower().partition("_")[0])


def sized(column: Column, sizes: Sequence[int]) -> Column:
    """Takes in the numbers that follow the type. Those that change no value are left out."""
    first = sizes[0] if sizes else None
    second = sizes[1] if len(sizes) > 1 else None
    match column.type:
        case "char" | "binary" | "varchar" | "varbinary":
            return replace(column, length=1 if first is None else first)
        case "bit":
            return replace(column, length=first or 1)
        case "decimal":
            return replace(column, length=first or 10, scale=second or 0)
        case "time" | "datetime" | "timestamp":
            return replace(column, length=first or None)
        case "float" | "double" if first and second is not None:
            return replace(column, length=first, scale=second)
        case "float" if first and first > _MAX_FLOAT_PRECISION:
            return replace(column, type="double")
        case "year" if first == 2:
            return replace(column, length=2)
    return column


def in_charset(column: Column, charset: str, text_characters: int | None, mariadb: bool = False) -> Column:
    """A column of a character type, given its character set. `text_characters` is the n of TEXT(n)."""
    width = widest_character(charset)
    if column.type == "varchar" and (column.length or 0) * width > _MAX_VARCHAR_BYTES - mariadb:
        text_characters = column.length  # outside strict mode the server makes it a TEXT
    if text_characters is not None:
        fitting = (kind for kind, size in _TEXT_BYTES.items() if text_characters * width <= size)
        column = replace(column, type=next(fitting, "longtext"), length=None)
    if charset == "binary":
        return replace(column, type=CHARACTER_TYPES[column.type], charset=None)
    return replace(column, charset=charset)


def converted(column: Column, charset: str, mariadb: bool) -> Column:
    """After CONVERT TO, which widens a TEXT so that it holds as many characters as before."""
    if column.charset is None:
        return column
    return in_charset(column, charset, _capacity(column) if column.type in _TEXT_BYTES else None, mariadb)


def sized_after(old: Column, column: Column) -> Column:
    """Under CONVERT TO, MySQL 8 sizes a TEXT or BLOB by the column that was there, whatever a clause says."""
    if not column.type.endswith(("text", "blob")) or column.type.startswith("long"):
        return column
    return in_charset(column, column.charset or "binary", _capacity(old))


def _capacity(column: Column) -> int:
    """In characters, as MySQL 8 counts them: it divides a length that is in characters once more."""
    if column.type == "json" or column.type in GEOMETRIES:
        return _TEXT_BYTES["longtext"]
    lengths = [len(label or "") for label in column.labels]
    size = (
        sum(lengths) + len(lengths) - 1 if column.type == "set" else max(lengths, default=column.length or 0)
    )
    size += bool(column.scale) + (not column.unsigned) if column.type == "decimal" else 0
    return _TEXT_BYTES.get(column.type.replace("blob", "text"), size) // widest_character(column.charset)
