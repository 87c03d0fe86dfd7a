"""MariaDB's compression, of events and of COMPRESSED columns."""

import zlib

from cdc.binlog.cursor import Cursor, MalformedError

MOST_BYTES = 1 << 30  # no server takes a larger packet
_METHOD, _ZLIB, _NO_WRAPPER, _LENGTH_BYTES = 0xF0, 0x80, 0x08, 0x07


def inflate(data: bytes, most_bytes: int = MOST_BYTES) -> bytes:
    """`data` is a header byte, the true length, and the stream. Nothing past that length is inflated."""
    cursor = Cursor(data)
    header = cursor.integer()
    if header & _METHOD != _ZLIB:
        raise MalformedError("it is compressed by a method that cdc does not know")
    length = int.from_bytes(cursor.take(header & _LENGTH_BYTES))
    if length > min(most_bytes, MOST_BYTES):
        raise MalformedError(
            f"it would inflate to {length} bytes, which is more than a server can have written"
        )
    stream = zlib.decompressobj(-zlib.MAX_WBITS if header & _NO_WRAPPER else zlib.MAX_WBITS)
    try:
        inflated = stream.decompress(memoryview(data)[cursor.offset :], length + 1)
    except zlib.error:
        raise MalformedError("its compressed data is damaged") from None
    if len(inflated) != length or not stream.eof or stream.unused_data:
        raise MalformedError("its compressed data does not have the length that it states")
    return inflated


def inflate_column(stored: bytes, most_bytes: int) -> bytes:
    """A short value is stored plain, after a zero byte. An empty one has not even that."""
    return inflate(stored, most_bytes) if stored and stored[0] else stored[1:]
