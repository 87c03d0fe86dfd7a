"""Column types as the server settles them: aliases, default sizes, and what a character set changes."""

from collections.abc import Sequence

from msgspec.structs import replace

from cdc.binlog.charsets import canonical_name, widest_character
from cdc.binlog.shape import GEOMETRIES, Column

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
_MAX_VARCHAR_BYTES = 2**16 - 1
_MAX_FLOAT_PRECISION = 24


def charset_name(name: str) -> str:
    """Of a character set or a collation."""
    return canonical_name(name.lower().partition("_")[0])


def sized(column: Column, sizes: Sequence[int]) -> Column:
    """Takes in the numbers that follow the type. Those that change no value are left out."""
    first = sizes[0] if sizes else None
    second = sizes[1] if len(sizes) > 1 else None
    match column.type:
        case "char" | "binary" | "varchar" | "varbinary" | "bit":
            return replace(column, length=1 if first is None else first)
        case "decimal":
            return replace(column, length=first or 10, scale=second or 0)
        case "time" | "datetime" | "timestamp":
            return replace(column, length=first or None)
        case "float" | "double" if second is not None:
            return replace(column, length=first, scale=second)
        case "float" if first and first > _MAX_FLOAT_PRECISION:
            return replace(column, type="double")
        case "year" if first == 2:
            return replace(column, length=2)
    return column


def in_charset(column: Column, charset: str, text_characters: int | None = None) -> Column:
    """A column of a character type, given its character set. `text_characters` is the n of TEXT(n)."""
    width = widest_character(charset)
    if column.type == "varchar" and (column.length or 0) * width > _MAX_VARCHAR_BYTES:
        text_characters = column.length  # outside strict mode the server makes it a TEXT
    if text_characters:
        fitting = (kind for kind, size in _TEXT_BYTES.items() if text_characters * width <= size)
        column = replace(column, type=next(fitting, "longtext"), length=None)
    if charset == "binary":
        return replace(column, type=CHARACTER_TYPES[column.type], charset=None)
    return replace(column, charset=charset)


def converted(column: Column, charset: str) -> Column:
    """After CONVERT TO, which widens a TEXT so that it holds as many characters as before."""
    if column.charset is None:
        return column
    characters = _TEXT_BYTES.get(column.type, 0) // widest_character(column.charset)
    return in_charset(column, charset, characters)
