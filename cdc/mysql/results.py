"""Reads result sets a column at a time. PyMySQL makes a dozen calls for each value.

Filling and verifying a view would otherwise spend most of their time there.
"""

import struct
from collections.abc import Callable, Iterator, Mapping
from io import BytesIO
from itertools import repeat
from operator import length_hint
from typing import Any, NamedTuple

import pymysql
from pymysql.connections import MySQLResult
from pymysql.constants import COMMAND

# By the code of a column's type. Each gets the bytes of a value.
Converters = Mapping[int, Callable[[bytes], Any]]

_NULL = b"\xfb"
_FIRST_SPECIAL_MARK = 0xFE  # the end of the rows, an error, or a huge value
_SHORT_SIZES = {bytes([size]): size for size in range(_NULL[0])}
_SIZE_BYTES = {b"\xfc": 2, b"\xfd": 3, b"\xfe": 8}
_read_header = struct.Struct("<HBxB").unpack_from  # the length in two parts, and the first byte


class Result(NamedTuple):
    names: list[str]
    columns: list[list[Any]]
    size: int  # of its rows, in bytes


def select(connection: "pymysql.Connection[Any]", sql: str, converters: Converters) -> Result:
    """Types that `converters` lacks are converted as the connection's cursors would."""
    private: Any = connection
    private._execute_command(COMMAND.COM_QUERY, sql)
    reading = _Reading(connection, converters)
    reading.read()
    private._result = reading
    if reading.server_status is not None:  # which tells how to escape text
        private.server_status = reading.server_status
    return Result([field[0] for field in reading.description or ()], reading.columns, reading.size)


class _Reading(MySQLResult):
    connection: Any
    description: Any
    converters: list[tuple[str | None, Any]]

    def __init__(self, connection: Any, own_converters: Converters) -> None:
        super().__init__(connection)
        self.columns: list[list[Any]] = []
        self.size = 0
        self._own_converters = own_converters

    def _read_rowdata_packet(self) -> None:
        payloads, width = list(self._payloads()), len(self.converters)
        rows, count = b"".join(payloads), len(payloads) * width
        del payloads
        self.size = len(rows)
        values, nulls = _values(rows, count)
        with_nulls = {index % width for index in nulls}
        for number, (field, (encoding, convert)) in enumerate(
            zip(self.description, self.converters, strict=True)
        ):
            own = self._own_converters.get(field[1])
            column = values[number::width]
            decode = bytes.decode if encoding else None  # the connection's character set is UTF-8
            for step in filter(None, (own,) if own else (decode, convert)):
                if number in with_nulls:
                    column = [None if value is None else step(value) for value in column]
                else:
                    column = list(map(step, column))
            self.columns.append(column)

    def _payloads(self) -> Iterator[bytes]:
        """Each row's packet. PyMySQL reads any that is special, or not whole in its buffer."""
        connection = self.connection
        while not self._check_packet_is_eof(packet := connection._read_packet()):  # type: ignore[attr-defined]
            yield packet.get_all_data()
            buffered, start, whole = connection._rfile.peek(), 0, []
            size = len(buffered)
            while start + 5 <= size:
                low, high, mark = _read_header(buffered, start)
                end = start + 4 + low
                if high or mark >= _FIRST_SPECIAL_MARK or end > size:
                    break
                whole.append(buffered[start + 4 : end])
                start = end
            connection._rfile.read(start)
            connection._next_seq_id = (connection._next_seq_id + len(whole)) % 256
            yield from whole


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
