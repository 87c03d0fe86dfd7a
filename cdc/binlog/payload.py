"""Unpacks a transaction that MySQL compressed into one event."""

import sys
from collections.abc import Iterator

from cdc.binlog.cursor import Cursor
from cdc.binlog.events import HEADER_BYTES, SIZE_AT, read_uint32
from cdc.errors import UnreadableEventError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_END_OF_FIELDS, _COMPRESSION_FIELD, _UNPACKED_SIZE_FIELD = 0, 2, 3
_ZSTD, _UNCOMPRESSED = 0, 255
_PIECE_BYTES = 256 << 10
_LARGEST_EVENT_BYTES = 1 << 30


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
    cursor, fields = Cursor(event, HEADER_BYTES), {}
    while (kind := cursor.packed()) != _END_OF_FIELDS:
        value = cursor.counted()
        if kind in (_COMPRESSION_FIELD, _UNPACKED_SIZE_FIELD):
            fields[kind] = Cursor(value).packed()
    return fields, cursor.offset
