"""Prints documents as the server does.

A member's text is five pieces: what leads up to its key, the key, what leads up to its value, the value,
and what closes it. The pieces of a container's members come before its last. Every piece is a span of
one source, which holds the documents, their scalars as text, and the punctuation.
"""

from itertools import pairwise

import msgspec
import numpy as np
from numpy.typing import NDArray

from cdc.binlog.events import MalformedError
from cdc.binlog.rows.json.members import (
    LARGE_ARRAY,
    LARGE_OBJECT,
    OPAQUE,
    SMALL_ARRAY,
    SMALL_OBJECT,
    STRING,
    Documents,
    Integers,
)
from cdc.binlog.rows.json.scalars import NEWLINE, QUOTE, Scalars, scalars_of
from cdc.mysql.results import utf8

_PIECES = 5
_COPIED_AT_ONCE = np.arange(1 << 15)  # bytes, each of which takes eight for its index
# Once glibc has seen so large a block freed, it keeps twice as much for reuse. Otherwise it returns each
# batch's arrays to the kernel, and a quarter of the time goes on faulting them in again.
bytes(4 << 20)

_BRACKETS = {
    SMALL_OBJECT: b"{}",
    LARGE_OBJECT: b"{}",
    SMALL_ARRAY: b"[]",
    LARGE_ARRAY: b"[]",
    STRING: QUOTE * 2,
}
_AROUND = [_BRACKETS.get(kind, b"") for kind in range(OPAQUE + 1)]
_BEFORE_KEY = [comma + quote for comma in (b"", b", ") for quote in (b"", QUOTE)]
_BEFORE_VALUE = [colon + around[:1] for around in _AROUND for colon in (b"", QUOTE + b": ")]
_AFTER_VALUE = [around[1:] for around in _AROUND]
_PUNCTUATION = b"".join({*_BEFORE_KEY, *_BEFORE_VALUE, *_AFTER_VALUE})
_RESTORED = bytes.maketrans(QUOTE + NEWLINE, b'"\n')


def _spans(marks: list[bytes]) -> Integers:
    """Starts and sizes in the punctuation, which is put at the end of the source. Starts count from there."""
    return np.array([[_PUNCTUATION.index(mark) - len(_PUNCTUATION) for mark in marks], [*map(len, marks)]])


_SPANS = [_spans(marks) for marks in (_BEFORE_KEY, _BEFORE_VALUE, _AFTER_VALUE)]


def texts(stored: list[bytes], server_version: tuple[int, ...]) -> list[str]:
    documents = Documents(stored)
    scalars = scalars_of(documents, before_8=server_version < (8,))
    shifts, ends = _pieces(documents, scalars)
    source = np.frombuffer(b"".join((documents.data, scalars.printed, _PUNCTUATION)), np.uint8)
    text = _copied(source, shifts, ends)
    kinds, printed = documents.members.kind, scalars.printed
    quotes = np.count_nonzero(documents.members.has_key) + np.count_nonzero(kinds == STRING)
    if np.count_nonzero(text >= ord(NEWLINE)) != 2 * quotes + printed.count(QUOTE) + printed.count(NEWLINE):
        raise MalformedError("a string in a JSON document is not UTF-8")
    bounds = [0, *ends[_PIECES * documents.extent[: documents.count].cumsum() - 1].tolist()]
    escapes = _escapes(text, server_version)
    return [_finished(text[start:end].tobytes(), escapes) for start, end in pairwise(bounds)]


def _pieces(documents: Documents, scalars: Scalars) -> tuple[Integers, Integers]:
    """In reading order: how much further on each lies in the source than in the text, and its end there."""
    members, (before_key, before_value, after_value) = documents.members, _SPANS
    kind = members.kind.astype(int)
    starts, sizes = np.empty((2, _PIECES * len(kind)), int)

    def put(places: Integers, spans: tuple[Integers, Integers] | Integers) -> None:
        starts[places], sizes[places] = spans

    # The containers around a member have yet to be closed.
    first = _PIECES * documents.rank - documents.depth
    put(first, before_key.take(2 * members.is_later + members.has_key, axis=1))
    put(first + 1, (members.key_at, members.key_size))
    put(first + 2, before_value.take(2 * kind + members.has_key, axis=1))
    put(first + 3, (scalars.at, scalars.size))
    put(first + _PIECES * documents.extent - 1, after_value.take(kind, axis=1))
    starts += sizes
    ends = sizes.cumsum(out=sizes)
    starts -= ends
    return starts, ends


def _copied(source: NDArray[np.uint8], shifts: Integers, ends: Integers) -> NDArray[np.uint8]:
    text = np.empty(ends[-1], np.uint8)
    for start in range(0, len(text), len(_COPIED_AT_ONCE)):
        part = text[start : start + len(_COPIED_AT_ONCE)]
        first, last = ends.searchsorted((start, start + len(part))).tolist()
        sizes = ends[first : last + 1] - start
        sizes[-1] = len(part)
        sizes[1:] -= sizes[:-1].copy()
        indexes = (shifts[first : last + 1] + start).repeat(sizes)
        indexes += _COPIED_AT_ONCE[: len(part)]
        part[:] = source.take(indexes)
    return text


def _escapes(text: NDArray[np.uint8], server_version: tuple[int, ...]) -> list[tuple[bytes, bytes]]:
    controls = np.bincount(text[text < (0x1F if server_version <= (5, 7, 20) else 0x20)]).nonzero()[0]
    codes = [*b'\\"', *controls.tolist()]
    return [(bytes([code]), msgspec.json.encode(chr(code))[1:-1]) for code in codes]


def _finished(text: bytes, escapes: list[tuple[bytes, bytes]]) -> str:
    for character, escape in escapes:
        text = text.replace(character, escape)
    return utf8(text.translate(_RESTORED))
