"""For each type of column: how far its value reaches in a row image, and what turns it into a Value."""

import socket
from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec

from cdc.binlog.charsets import canonical_name, text_decoder
from cdc.binlog.compression import inflate_column
from cdc.binlog.events import MalformedError
from cdc.binlog.rows import temporal
from cdc.binlog.rows.numbers import decimal_reader, finite, shortest_float
from cdc.binlog.table_map import LoggedColumn, Wire
from cdc.binlog.table_schema import Column, Value, labels_of
from cdc.errors import UnreadableEventError
from cdc.mysql.results import utf8

Convert = Callable[[Any], Value]

_INTEGER_WIDTHS = {Wire.TINYINT: 1, Wire.SMALLINT: 2, Wire.MEDIUMINT: 3, Wire.INT: 4, Wire.BIGINT: 8}
_SIGNED_CODES = {1: "b", 2: "h", 4: "i", 8: "q"}
_TEMPORALS: dict[Wire, Callable[[int], temporal.Reader]] = {
    Wire.DATETIME: temporal.datetime_reader,
    Wire.TIMESTAMP: temporal.timestamp_reader,
    Wire.TIME: temporal.time_reader,
    Wire.OLD_DATETIME: temporal.old_datetime_reader,
    Wire.OLD_TIMESTAMP: temporal.old_timestamp_reader,
    Wire.OLD_TIME: temporal.old_time_reader,
}


class Field(msgspec.Struct, frozen=True):
    """A value of `width` bytes, or else one that follows a little-endian length of `prefix` bytes.

    `convert` gets the bytes, or the number that the struct `code` makes of them. None keeps them.
    """

    width: int = 0
    prefix: int = 0
    code: str = ""
    convert: Convert | None = None
    is_flag: bool = False  # one UTF-8 character at most


def field_of(logged: LoggedColumn, column: Column, mariadb: bool) -> Field:
    wire = logged.wire
    convert: Convert
    if wire in _INTEGER_WIDTHS:
        return _integer(_INTEGER_WIDTHS[wire], signed=not column.is_unsigned)
    if wire in _TEMPORALS:
        # The table map has no digits for the old formats.
        width, read = _TEMPORALS[wire](logged.size or column.length or 0)
        return Field(width, convert=read)
    match wire:
        case Wire.FLOAT:
            # A negative number that is too small is stored as -0, which MariaDB shows as 0.
            convert = (lambda number: shortest_float(number + 0.0)) if mariadb else shortest_float
            return Field(4, code="f", convert=convert)
        case Wire.DOUBLE:
            # DOUBLE(M,D) stores a number that can be one bit off the decimal that it shows.
            places = column.scale
            convert = finite if places is None else lambda number: round(finite(number), places)
            return Field(8, code="d", convert=convert)
        case Wire.DECIMAL:
            width, read = decimal_reader(logged.size, logged.scale, column.zerofill)
            return Field(width, convert=read)
        case Wire.BIT:
            return Field((logged.size + 7) // 8, convert=int.from_bytes)
        case Wire.YEAR:
            convert = (lambda stored: stored % 100) if column.length == 2 else temporal.year
            return Field(1, code="B", convert=convert)
        case Wire.DATE:
            return Field(3, convert=temporal.date)
        case Wire.ENUM | Wire.SET:
            return _labelled(logged, column)
        case Wire.JSON | Wire.GEOMETRY | Wire.VECTOR:
            return Field(prefix=logged.size)
    return _string(logged, column)


def _integer(width: int, signed: bool) -> Field:
    if width not in _SIGNED_CODES:
        return Field(width, convert=partial(int.from_bytes, byteorder="little", signed=signed))
    return Field(width, code=_SIGNED_CODES[width] if signed else _SIGNED_CODES[width].upper())


def _labelled(logged: LoggedColumn, column: Column) -> Field:
    labels: tuple[Any, ...]
    comma: Any
    if canonical_name(column.charset) == "binary":
        declared = tuple(None if label is None else label.encode() for label in column.labels)
        labels, comma = logged.labels or declared, b","
    else:
        labels, comma = labels_of(logged, column.charset) or column.labels, ","
    # Index 0 is what a value that is no label becomes, outside strict mode.
    labels = (comma[:0], *labels)

    def known_label(index: int) -> Any:
        if labels[index] is None:
            raise UnreadableEventError(
                f"A row holds label {index} of the column `{column.name}`, which the catalog does not show.",
                "Start cdc again: it learns the label from a row that holds it. If CONVERT TO has garbled "
                "the label, declare the column again, then run `cdc position set now`.",
            )
        return labels[index]

    label_at = known_label if None in labels else labels.__getitem__
    if logged.wire is Wire.ENUM:
        return Field(logged.size, code="BH"[logged.size - 1], convert=label_at)

    # An ALTER on MySQL 5.7 can set the last bit of a SET that has no such label. SELECT ignores it.
    meaningful = (1 << max(63, len(labels) - 1)) - 1

    def members(raw: bytes) -> Any:
        bits = int.from_bytes(raw, "little") & meaningful
        chosen: list[Any] = []
        while bits:
            lowest = bits & -bits
            label = label_at(lowest.bit_length())
            # The server writes no comma until there is some text to put it after.
            if label or chosen:
                chosen.append(label)
            bits ^= lowest
        return comma.join(chosen)

    return Field(logged.size, convert=members)


def _string(logged: LoggedColumn, column: Column) -> Field:
    is_blob = logged.wire in (Wire.BLOB, Wire.COMPRESSED_BLOB)
    prefix = logged.size if is_blob else 1 if logged.size < 256 else 2
    charset = canonical_name(column.charset)
    decode = None if charset == "binary" else text_decoder(charset)
    if logged.wire in (Wire.COMPRESSED_BLOB, Wire.COMPRESSED_VARCHAR):
        inflate = partial(inflate_column, most_bytes=256**prefix if is_blob else logged.size)
        return Field(prefix=prefix, convert=(lambda stored: decode(inflate(stored))) if decode else inflate)
    if logged.wire is Wire.CHAR and decode is None:
        return Field(prefix=prefix, convert=partial(_padded, logged.size, _PRINTED.get(column.type, bytes)))
    return Field(prefix=prefix, convert=decode, is_flag=decode is utf8 and not is_blob and column.length == 1)


def _padded(size: int, convert: Convert, raw: bytes) -> Value:
    """The binlog leaves out the zero bytes at the end of a BINARY."""
    if len(raw) > size:
        raise MalformedError("a value is longer than its column")
    return convert(raw.ljust(size, b"\0"))


def _uuid(raw: bytes) -> str:
    digits = raw.hex()
    return f"{digits[:8]}-{digits[8:12]}-{digits[12:16]}-{digits[16:20]}-{digits[20:]}"


def _inet6(raw: bytes) -> str:
    """MariaDB shortens the first of the longest runs of zeros, even a run of one."""
    groups = [format(int(group, 16), "x") for group in raw.hex(":", 2).split(":")]
    zeros = "".join("0" if group == "0" else " " for group in groups)
    run = max(zeros.split(), key=len, default="")
    if not run:
        return ":".join(groups)
    start = zeros.index(run)
    if start == 0 and (len(run) == 6 or (len(run) == 5 and groups[5] == "ffff")):
        groups[6:] = [socket.inet_ntoa(raw[12:])]
    return ":".join(groups[:start]) + "::" + ":".join(groups[start + len(run) :])


_PRINTED: dict[str, Convert] = {"inet4": socket.inet_ntoa, "inet6": _inet6, "uuid": _uuid}
