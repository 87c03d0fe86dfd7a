"""The event header, the type codes of MySQL and MariaDB (from 160), and the fields in an event's body."""

import struct
from collections.abc import Callable

HEADER_BYTES = 19
CHECKSUM_BYTES = 4
# The CRC32 of any bytes followed by their own CRC32.
CHECKSUM_RESIDUE = 0x2144DF1C

# Offsets in the header.
TIME_AT, TYPE_AT, SERVER_ID_AT, SIZE_AT, END_AT, FLAGS_AT = 0, 4, 5, 9, 13, 17
IN_USE_FLAG, IGNORABLE_FLAG = 0x01, 0x80

QUERY = 2
ROTATE = 4
FORMAT_DESCRIPTION = 15
XID = 16
EXECUTE_LOAD_QUERY = 18
TABLE_MAP = 19
INCIDENT = 26
GTID = 33
ANONYMOUS_GTID = 34
XA_PREPARE = 38
TRANSACTION_PAYLOAD = 40
TAGGED_GTID = 42
MARIADB_GTID = 162
COMPRESSED_QUERY = 165

HEARTBEATS = frozenset({27, 41})
OPENINGS = frozenset({GTID, ANONYMOUS_GTID, TAGGED_GTID, MARIADB_GTID})
OPERATIONS = {
    **dict.fromkeys((23, 30, 166, 169), "insert"),
    **dict.fromkeys((24, 31, 39, 167, 170), "update"),
    **dict.fromkeys((25, 32, 168, 171), "delete"),
}
# Stop, ignorable, previous GTIDs, binlog checkpoint, GTID list, start of encryption.
BETWEEN_TRANSACTIONS = frozenset({3, 28, 35, 161, 163, 164})
# A statement's variables and loaded file, the text behind rows, and Group Replication's bookkeeping.
ANNOTATIONS = frozenset({5, 9, 11, 13, 14, 17, 29, 36, 37, 160})

read_uint16: Callable[[bytes | bytearray, int], tuple[int]] = struct.Struct("<H").unpack_from
read_uint32: Callable[[bytes | bytearray, int], tuple[int]] = struct.Struct("<I").unpack_from
read_uint64: Callable[[bytes | bytearray, int], tuple[int]] = struct.Struct("<Q").unpack_from


_PACKED_WIDTHS = {252: 2, 253: 3, 254: 8}


class MalformedError(ValueError):
    """Bytes that no server writes. The message gives the cause, and never a row's value."""


class ByteCursor:
    """Reads the fields of an event in turn, and never past its end."""

    __slots__ = ("data", "end", "offset")

    def __init__(self, data: bytes, offset: int = 0, end: int | None = None) -> None:
        self.data = data
        self.offset = offset
        self.end = len(data) if end is None else min(end, len(data))

    def __bool__(self) -> bool:
        return self.offset < self.end

    def take(self, count: int) -> bytes:
        start = self.offset
        self.offset += count
        if not start <= self.offset <= self.end:
            raise MalformedError("it is cut short")
        return self.data[start : self.offset]

    def integer(self, width: int = 1) -> int:
        return int.from_bytes(self.take(width), "little")

    def packed(self) -> int:
        """MySQL's integer of one, three, four or nine bytes."""
        first = self.take(1)[0]
        if first < 251:
            return first
        if first not in _PACKED_WIDTHS:
            raise MalformedError("a length in it is not a number")
        return self.integer(_PACKED_WIDTHS[first])

    def counted(self) -> bytes:
        return self.take(self.packed())
