"""Turns decoded values into those of another format, a column at a time."""

import struct
from collections.abc import Callable, Mapping
from datetime import timedelta
from decimal import Decimal
from typing import Any

from cdc.binlog.table_schema import GEOMETRIES, Column, Row, TableSchema

Convert = Callable[[Any], Any]  # never given NULL
ConvertRow = Callable[[Row], dict[str, Any]]

INTEGERS = frozenset({"tinyint", "smallint", "mediumint", "int", "bigint", "year", "bit"})
BINARY = frozenset({"binary", "varbinary", "tinyblob", "blob", "mediumblob", "longblob"})
BYTES = BINARY | {*GEOMETRIES, "vector"}
_WKB_KINDS = (
    "", "POINT", "LINESTRING", "POLYGON", "MULTIPOINT", "MULTILINESTRING", "MULTIPOLYGON",
    "GEOMETRYCOLLECTION",
)  # fmt: skip
SRID_BYTES = 4


def converters(schema: TableSchema, choose: Callable[[Column], Convert | None]) -> dict[str, Convert]:
    """By name, for the columns whose values `choose` does not leave as they are."""
    return {column.name: convert for column in schema.columns if (convert := choose(column))}


def row_converter(by_name: Mapping[str, Convert]) -> ConvertRow:
    """Its result is a copy: other listeners get the same row."""
    pairs = tuple(by_name.items())

    def convert_row(row: Row) -> dict[str, Any]:
        row = row.copy()
        for name, convert in pairs:
            if (value := row.get(name)) is not None:
                row[name] = convert(value)
        return row

    return convert_row


def changed_columns(before: Mapping[str, Any], after: Mapping[str, Any]) -> list[str]:
    return [name for name, value in before.items() if value != after[name]]


def without_zerofill(decimal: str) -> str:
    return f"{Decimal(decimal):f}"


def label_text(label: str | bytes) -> str:
    """An ENUM or SET in the character set `binary` is decoded to bytes."""
    return label if isinstance(label, str) else label.decode(errors="replace")


def set_members(labels: str | bytes) -> list[str]:
    return label_text(labels).split(",") if labels else []


def duration(time: str) -> timedelta:
    hours, minutes, seconds = time.removeprefix("-").split(":")
    length = timedelta(0, int(hours) * 3600 + int(minutes) * 60 + float(seconds))
    return -length if time[0] == "-" else length


def well_known_text(stored: bytes) -> str:
    """Spaced as Maxwell's library does it. MySQL stores the SRID and then little-endian well-known binary."""
    offset = SRID_BYTES

    def read(layout: str) -> tuple[int, ...]:
        nonlocal offset
        values = struct.unpack_from(layout, stored, offset)
        offset += struct.calcsize(layout)
        return values

    def listed(depth: int) -> str:
        if not depth:
            return " ".join(f"{Decimal(repr(number)).normalize():f}" for number in read("<dd"))
        return _in_brackets([listed(depth - 1) for _ in range(*read("<I"))])

    def geometry(named: bool) -> str:
        (code,) = read("<xI")
        kind = _WKB_KINDS[code]
        if kind == "POINT":
            text = f"({listed(0)})"
        elif kind in ("LINESTRING", "POLYGON"):
            text = listed(1 if kind == "LINESTRING" else 2)
        else:
            text = _in_brackets([geometry(kind == "GEOMETRYCOLLECTION") for _ in range(*read("<I"))])
        return f"{kind} {text}" if named else text

    return geometry(named=True)


def _in_brackets(parts: list[str]) -> str:
    return f"({', '.join(parts)})" if parts else "EMPTY"
