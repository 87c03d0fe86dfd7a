"""Reads result sets a column at a time. PyMySQL makes a dozen calls for each value.

A backfill or `verify` would otherwise spend most of their time there.
"""

import re
import struct
import time
from collections.abc import Callable, Iterator
from io import BytesIO
from itertools import repeat
from operator import length_hint
from typing import Any, NamedTuple

import pymysql
from pymysql.connections import MySQLResult
from pymysql.constants import COMMAND, FIELD_TYPE

_NULL = b"\xfb"
_FIRST_SPECIAL_MARK = 0xFE  # the end of the rows, an error, or a huge value
_SHORT_SIZES = {bytes([size]): size for size in range(_NULL[0])}
_SIZE_BYTES = {b"\xfc": 2, b"\xfd": 3, b"\xfe": 8}
INTEGER_TYPES = {getattr(FIELD_TYPE, name) for name in ("TINY", "SHORT", "INT24", "LONG", "LONGLONG", "YEAR")}
_NUMBER_TYPES = {*INTEGER_TYPES, FIELD_TYPE.NEWDECIMAL, FIELD_TYPE.FLOAT, FIELD_TYPE.DOUBLE}
_PADDING = re.compile(rb" 00*(?=[-0-9])")  # even a negative zero has it
# Of a packet: the length in two parts and, past the sequence number, the first byte.
read_packet_header = struct.Struct("<HBxB").unpack_from


class ResultColumn(NamedTuple):
    raw: list[Any]  # the bytes that the server sent, or None for NULL
    has_nulls: bool
    type: int  # its code
    is_text: bool  # else binary. Numbers and dates come as text too.
    length: int  # as declared
    parse: Callable[[Any], Any] | None  # the connection's own for this type

    def mapped(self, convert: Callable[[bytes], Any]) -> list[Any]:
        """NULL stays None."""
        if self.has_nulls:
            return [None if value is None else convert(value) for value in self.raw]
        return list(map(convert, self.raw))

    def values(self) -> list[Any]:
        """As the connection's cursors would give them."""
        decoded = self.mapped(utf8) if self.is_text else self.raw
        return self._replace(raw=decoded).mapped(self.parse) if self.parse else decoded


class Result(NamedTuple):
    names: list[str]
    columns: list[ResultColumn]
    size: int  # of its rows, in bytes

    def rows(self) -> list[tuple[Any, ...]]:
        return list(zip(*map(ResultColumn.values, self.columns), strict=True))

    def dicts(self) -> list[dict[str, Any]]:
        return [dict(zip(self.names, row, strict=True)) for row in self.rows()]

    def by_name(self) -> dict[str, ResultColumn]:
        """For views, to which a number is a number: ZEROFILL's padding is taken off."""
        return dict(zip(self.names, map(_without_zerofill, self.columns), strict=True))


class Limit(NamedTuple):
    deadline: float = float("inf")  # by the monotonic clock
    size: float = float("inf")  # of the rows, in bytes


class OverrunError(Exception):
    """A statement passed its limit, and was abandoned."""


def select(connection: "pymysql.Connection[Any]", sql: str, limit: Limit) -> Result:
    private: Any = connection
    private._execute_command(COMMAND.COM_QUERY, sql)
    reading = _Reading(connection, limit)
    reading.read()
    private._result = reading
    if reading.server_status is not None:  # which tells how to escape text
        private.server_status = reading.server_status
    # The connection keeps its last result, and must not keep the rows with it.
    columns, reading.columns = reading.columns, []
    return Result([field[0] for field in reading.description or ()], columns, reading.size)


class _Reading(MySQLResult):
    connection: Any
    description: Any
    fields: list[Any]
    converters: list[tuple[str | None, Any]]

    def __init__(self, connection: Any, limit: Limit) -> None:
        super().__init__(connection)
        self._limit = limit
        self.columns: list[ResultColumn] = []
        self.size = 0

    def _read_rowdata_packet(self) -> None:
        payloads, width = list(self._payloads()), len(self.fields)
        rows, count = b"".join(payloads), len(payloads) * width
        del payloads
        self.size = len(rows)
        values, nulls = _values(rows, count)
        with_nulls = {index % width for index in nulls}
        for number, (field, (encoding, parse)) in enumerate(zip(self.fields, self.converters, strict=True)):
            kind = field.type_code, bool(encoding), field.length, parse
            self.columns.append(ResultColumn(values[number::width], number in with_nulls, *kind))

    def _payloads(self) -> Iterator[bytes]:
        """Each row's packet. PyMySQL reads any that is special, or not whole in its buffer."""
        connection, received = self.connection, 0
        while not self._check_packet_is_eof(packet := connection._read_packet()):  # type: ignore[attr-defined]
            yield (payload := packet.get_all_data())
            buffered, start, whole = connection._rfile.peek(), 0, []
            size = len(buffered)
            while start + 5 <= size:
                low, high, mark = read_packet_header(buffered, start)
                end = start + 4 + low
                if high or mark >= _FIRST_SPECIAL_MARK or end > size:
                    break
                whole.append(buffered[start + 4 : end])
                start = end
            connection._rfile.read(start)
            connection._next_seq_id = (connection._next_seq_id + len(whole)) % 256
            yield from whole
            received += len(payload) + start
            if received > self._limit.size or time.monotonic() > self._limit.deadline:
                raise OverrunError


def unpadded(number: bytes) -> bytes:
    return _PADDING.sub(b" ", b" " + number)[1:]


def _without_zerofill(column: ResultColumn) -> ResultColumn:
    # Not by the ZEROFILL flag, which an expression over such a column may lack.
    if column.type not in _NUMBER_TYPES or not _PADDING.search(b" " + b" ".join(filter(None, column.raw))):
        return column
    return column._replace(raw=column.mapped(unpadded))


def _values(rows: bytes, count: int) -> tuple[list[Any], list[int]]:
    """Each value follows its size. Also returns which of them are NULL."""
    read, remaining = BytesIO(rows).read, repeat(1, count)
    nulls: list[int] = []

    def unusual_size(first: bytes) -> int:
        if first == _NULL:
            nulls.append(count - length_hint(remaining) - 1)
            return 0
        return int.from_bytes(read(_SIZE_BYTES[first]), "little")

    # Reads a byte, looks up the size, and reads that many. No line of Python runs for most values.
    values: list[Any] = list(map(read, map(_Sizes(unusual_size).__getitem__, map(read, remaining))))
    for index in nulls:
        values[index] = None
    return values, nulls


class _Sizes(dict[bytes, int]):
    """By a value's first byte."""

    def __init__(self, unusual: Callable[[bytes], int]) -> None:
        super().__init__(_SHORT_SIZES)
        self._unusual = unusual

    def __missing__(self, first: bytes) -> int:
        return self._unusual(first)


def utf8(raw: bytes) -> str:
    """Text as the servers keep it."""
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return with_surrogates(raw, "utf_8")


def with_surrogates(raw: bytes, codec: str) -> str:
    """Servers store surrogates, which JSON cannot hold. A pair is its character and a lone one is U+FFFD."""
    units = raw.decode(codec, "surrogatepass").encode("utf-16", "surrogatepass")
    return units.decode("utf-16", "replace")
