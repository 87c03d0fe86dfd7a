"""Values as Debezium's MySQL connector gives them with its default settings."""

from array import array
from collections.abc import Callable
from datetime import date, datetime, timedelta
from functools import partial
from typing import Any

import msgspec

from cdc.binlog.table_schema import GEOMETRIES, Column
from cdc.listeners.formats.wkt import SRID_BYTES
from cdc.listeners.values import Convert, duration, label_text, without_zerofill

_EPOCH = datetime(1970, 1, 1)
_EPOCH_DAY = _EPOCH.toordinal()
_MICROSECOND, _MILLISECOND = timedelta(microseconds=1), timedelta(milliseconds=1)
_DECIMALS: dict[str, Convert] = {"string": without_zerofill, "double": float}


def debezium_converter(column: Column, decimals: str) -> Convert | None:
    match column.type:
        case "bigint" if column.unsigned:
            return lambda number: number - (number >> 63 << 64)  # it overflows a Java long
        case "float" if column.scale is not None:
            return lambda number: array("f", [number])[0]  # FLOAT(M,D) is widened to a double
        case "decimal":
            return _DECIMALS.get(decimals, _unscaled)
        case "bit" if column.length == 1:
            return bool
        case "bit":
            return partial(int.to_bytes, length=((column.length or 1) + 7) // 8, byteorder="little")
        case "enum" | "set" if column.charset is None:
            return label_text
        case "json":
            return partial(msgspec.json.format, indent=-1)
        case "date":
            return _unless_zero(lambda text: date.fromisoformat(text).toordinal() - _EPOCH_DAY, column)
        case "time":
            return lambda text: duration(text) // _MICROSECOND
        case "datetime":
            unit = _MICROSECOND if (column.length or 0) > 3 else _MILLISECOND
            return _unless_zero(lambda text: (datetime.fromisoformat(text) - _EPOCH) // unit, column)
        case "timestamp":
            zero = None if column.nullable else "1970-01-01T00:00:00Z"
            return lambda text: zero if text.startswith("0000") else f"{text.replace(' ', 'T')}Z"
        case "point":
            return _point
        case kind if kind in GEOMETRIES:
            return _geometry
    return None


def _unless_zero(convert: Callable[[str], int], column: Column) -> Convert:
    def convert_or_replace(text: str) -> int | None:
        try:
            return convert(text)
        except ValueError:
            return None if column.nullable else 0

    return convert_or_replace


def _unscaled(decimal: str) -> bytes:
    number = int(decimal.replace(".", ""))
    return number.to_bytes((number if number >= 0 else ~number).bit_length() // 8 + 1, signed=True)


def _geometry(stored: bytes) -> dict[str, Any]:
    return {"wkb": stored[SRID_BYTES:], "srid": int.from_bytes(stored[:SRID_BYTES], "little") or None}


def _point(stored: bytes) -> dict[str, Any]:
    x, y = memoryview(stored)[-16:].cast("d")
    return {"x": x, "y": y, **_geometry(stored)}
