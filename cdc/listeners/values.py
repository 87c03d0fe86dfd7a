"""Turns decoded values into those of another format, a column at a time."""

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
