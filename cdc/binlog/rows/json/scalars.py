"""The text of every scalar in some documents, as one version of the server prints it."""

import base64
import struct
from decimal import Decimal
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from cdc.binlog.events import MalformedError
from cdc.binlog.rows import temporal
from cdc.binlog.rows.json.members import (
    DOUBLE,
    INT16,
    LARGE_ARRAY,
    LITERAL,
    OPAQUE,
    STRING,
    Documents,
    Integers,
)
from cdc.binlog.rows.numbers import decimal_reader, finite
from cdc.binlog.table_map import Wire

# Stands for a quote of JSON's own while those within strings are escaped. UTF-8 has no such byte.
QUOTE = b"\xff"
NEWLINE = b"\xfe"  # likewise, for one that 5.7 leaves unescaped

_LITERALS = np.array([None, True, False])
_NUMBERS = {LITERAL: "u1", **dict(enumerate(("<i2", "<u2", "<i4", "<u4", "<i8", "<u8", "<f8"), INT16))}
_TEMPORALS = (Wire.DATE, Wire.OLD_TIME, Wire.OLD_DATETIME, Wire.OLD_TIMESTAMP)
_MOST_PLAIN_PLACES = 15  # from the point; a double beyond them is printed with an exponent


class Scalars(NamedTuple):
    """A string's text is in the documents' data. That of the others is in `printed`, which follows it."""

    at: Integers  # for each member; a container has no text
    size: Integers
    printed: bytes


def scalars_of(documents: Documents, before_8: bool) -> Scalars:
    kinds = documents.members.kind
    at, size = documents.members.at.copy(), np.zeros(len(kinds), int)  # as stored, to begin with
    values: list[Any] = []
    owners = []
    for kind in np.bincount(kinds).nonzero()[0].tolist():
        if kind <= LARGE_ARRAY:
            continue
        chosen = (kinds == kind).nonzero()[0]
        if kind == STRING:
            at[chosen], size[chosen] = _counted(documents, at[chosen])
            continue
        if kind == OPAQUE:  # a MySQL type that JSON lacks: its number, and counted bytes
            wires = documents.bytes[at[chosen]].tolist()
            starts, sizes = at[chosen], size[chosen] = _counted(documents, at[chosen] + 1)
            spans = map(slice, starts.tolist(), (starts + sizes).tolist())
            stored = zip(wires, map(documents.data.__getitem__, spans), strict=True)
            values += (msgspec.Raw(_opaque(wire, content, before_8)) for wire, content in stored)
        elif kind in _NUMBERS:
            numbers = documents.numbers(_NUMBERS[kind])[at[chosen]]
            size[chosen] = numbers.itemsize
            if kind == LITERAL:
                numbers = _LITERALS[numbers]
            values += _doubles(numbers, before_8) if kind == DOUBLE else numbers.tolist()
        else:
            raise MalformedError(f"a JSON value has the type number {kind}, which cdc does not know")
        owners.append(chosen)
    documents.check_bounds(at + size)
    # Printed as one list, and found again by its commas. None of them holds one.
    printed = msgspec.json.encode([0, *values, 0])
    if owners:
        commas, chosen = (np.frombuffer(printed, np.uint8) == ord(",")).nonzero()[0], np.concatenate(owners)
        at[chosen], size[chosen] = commas[:-1] + (len(documents.data) + 1), commas[1:] - commas[:-1] - 1
    return Scalars(at, size, printed)


def _counted(documents: Documents, at: Integers) -> tuple[Integers, Integers]:
    """The start and size of bytes that follow their length, which takes seven bits to a byte."""
    byte = documents.bytes[at].astype(int)
    at, size, longer = at + 1, byte & 0x7F, (byte > 0x7F).nonzero()[0]
    for shift in range(7, 42, 7):
        if not len(longer):
            documents.claim(size)
            return at, size
        byte = documents.bytes[at[longer]].astype(int)
        size[longer] |= (byte & 0x7F) << shift
        at[longer] += 1
        longer = longer[byte > 0x7F]
    raise MalformedError("a length in a JSON document does not end")


def _doubles(numbers: NDArray[np.float64], before_8: bool) -> list[Any]:
    """msgspec prints most as the server does, and several times faster than `repr`."""
    values: list[Any] = numbers.tolist()
    magnitude = abs(numbers)
    is_usual = (magnitude > 0.001) & (magnitude < 1e15) | (magnitude == 0)
    if before_8:  # which prints no ".0"
        for index in (is_usual & (np.where(is_usual, magnitude, 0) % 1 == 0)).nonzero()[0].tolist():
            values[index] = msgspec.Raw(f"{values[index]:.0f}")
    for index in (~is_usual).nonzero()[0].tolist():
        values[index] = msgspec.Raw(_extreme_double(values[index]))
    return values


def _extreme_double(number: float) -> str:
    exact = Decimal(repr(finite(number))).normalize()
    point, digits = exact.adjusted() + 1, len(exact.as_tuple().digits)
    if point > -_MOST_PLAIN_PLACES and (point <= _MOST_PLAIN_PLACES or digits > point):
        return f"{exact:f}"
    return f"{exact:e}".replace("+", "")


def _opaque(wire: int, content: bytes, before_8: bool) -> bytes:
    if wire == Wire.DECIMAL:
        width, read = decimal_reader(content[0], content[1])
        if content[1] > content[0] or width != len(content) - 2:
            raise MalformedError("a DECIMAL in a JSON document has the wrong size")
        return read(content[2:]).encode()
    if wire in _TEMPORALS:
        return QUOTE + _temporal(wire, *struct.unpack("<q", content)).encode() + QUOTE
    text = b"base64:type%d:%b" % (wire, base64.encodebytes(content).rstrip())
    return QUOTE + (text.replace(b"\n", NEWLINE) if before_8 else text) + QUOTE


def _temporal(wire: int, packed: int) -> str:
    whole, fraction = abs(packed) >> 24, temporal.fraction(abs(packed) & 0xFFFFFF, 6, 6)
    if wire == Wire.OLD_TIME:
        return f"{'-' * (packed < 0)}{temporal.packed_time(whole)}{fraction}"
    text = temporal.packed_datetime(whole) + fraction
    return text[:10] if wire == Wire.DATE else text
