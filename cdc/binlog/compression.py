"""Compression: MySQL's of whole transactions (zstd), and MariaDB's of events and columns (zlib)."""

import sys
import zlib
from collections.abc import Iterator

from cdc.binlog.events import HEADER_BYTES, SIZE_AT, ByteCursor, MalformedError, read_uint32
from cdc.errors import UnreadableEventError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_END_OF_FIELDS, _COMPRESSION_FIELD, _UNPACKED_SIZE_FIELD = 0, 2, 3
_ZSTD, _UNCOMPRESSED = 0, 255
_PIECE_BYTES = 256 << 10
_LARGEST_EVENT_BYTES = 1 << 30  # no server takes a larger packet


def unpack_payload(event: bytes, end: int) -> Iterator[list[bytes]]:
    """The events inside, a few at a time, so that memory does not follow the transaction's size."""
    fields, start = _read_fields(event)
    method = fields.get(_COMPRESSION_FIELD)
    if method not in (_ZSTD, _UNCOMPRESSED):
        raise UnreadableEventError(
            f"its transaction is compressed by method {method}, and cdc knows only zstd"
        )
    pieces = _decompressed(memoryview(event)[start:end]) if method == _ZSTD else [event[start:end]]
    remaining = fields.get(_UNPACKED_SIZE_FIELD, end - start)
    data = bytearray()
    for piece in pieces:
        remaining -= len(piece)
        if remaining < 0:
            break
        data += piece
        inner, at = [], 0
        while at + HEADER_BYTES <= len(data):
            size = read_uint32(data, at + SIZE_AT)[0]
            if not HEADER_BYTES <= size <= _LARGEST_EVENT_BYTES:
                raise UnreadableEventError(f"a compressed transaction holds an event of {size} bytes")
            if at + size > len(data):
                break
            inner.append(bytes(data[at : at + size]))
            at += size
        del data[:at]
        yield inner
    if remaining or data:
        raise UnreadableEventError("a compressed transaction does not have the size that it states")


def _decompressed(packed: memoryview) -> Iterator[bytes]:
    # The server flushes the frame and may never end it, so the input running out is the end.
    decompressor = zstd.ZstdDecompressor()
    try:
        yield decompressor.decompress(packed, _PIECE_BYTES)
        while not (decompressor.eof or decompressor.needs_input):
            yield decompressor.decompress(b"", _PIECE_BYTES)
    except zstd.ZstdError as error:
        raise UnreadableEventError(f"a compressed transaction is damaged ({error})") from None


def _read_fields(event: bytes) -> tuple[dict[int, int], int]:
    cursor, fields = ByteCursor(event, HEADER_BYTES), {}
    while (kind := cursor.packed()) != _END_OF_FIELDS:
        value = cursor.counted()
        if kind in (_COMPRESSION_FIELD, _UNPACKED_SIZE_FIELD):
            fields[kind] = ByteCursor(value).packed()
    return fields, cursor.offset


_METHOD, _ZLIB, _NO_WRAPPER, _LENGTH_BYTES = 0xF0, 0x80, 0x08, 0x07


def inflate(data: bytes, most_bytes: int = _LARGEST_EVENT_BYTES) -> bytes:
    """`data` is a header byte, the true length, and the stream. Nothing past that length is inflated."""
    cursor = ByteCursor(data)
    header = cursor.integer()
    if header & _METHOD != _ZLIB:
        raise MalformedError("it is compressed by a method that cdc does not know")
    length = int.from_bytes(cursor.take(header & _LENGTH_BYTES))
    if length > min(most_bytes, _LARGEST_EVENT_BYTES):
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
