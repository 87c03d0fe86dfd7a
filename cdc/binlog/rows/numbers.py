"""FLOAT, DOUBLE and DECIMAL."""

import math
import struct
from collections.abc import Callable
from decimal import ROUND_UP, Context
from functools import lru_cache

from cdc.binlog.events import MalformedError

_FLOAT = struct.Struct("<f")
_SMALLEST_NORMAL_FLOAT = 2.0**-126
_GROUP_DIGITS = 9
_GROUP_BYTES = (0, 1, 1, 2, 2, 3, 3, 4, 4, 4)  # by the digits in the group
_from_bytes = int.from_bytes  # looking it up on `int` takes as long as calling it


def finite(number: float) -> float:
    if not math.isfinite(number):
        raise MalformedError("a number is not finite")
    return number


def shortest_float(stored: float) -> float:
    """The shortest decimal that gives back these 32 bits."""
    bits = _FLOAT.pack(finite(stored))
    # Rounding to six digits also finds any shorter decimal, except where a FLOAT has fewer bits.
    for digits in range(6 if abs(stored) >= _SMALLEST_NORMAL_FLOAT else 1, 9):
        nearest = float(f"{stored:.{digits}g}")
        if _FLOAT.pack(nearest) == bits:
            return nearest
        # Above a power of two the gap is twice as wide, so a farther decimal may still fall in it.
        if abs(math.frexp(stored)[0]) == 0.5:
            above = float(Context(digits, ROUND_UP).create_decimal_from_float(stored))
            if _FLOAT.pack(above) == bits:
                return above
    return float(f"{stored:.9g}")


@lru_cache(maxsize=1024)
def decimal_reader(precision: int, scale: int, zerofill: bool = False) -> tuple[int, Callable[[bytes], str]]:
    """How many bytes the type takes, and the function from them to its text.

    Digits are stored in big-endian groups of nine, counted outwards from the point. The first bit is
    set on a positive number, and a negative one has every bit inverted.
    """
    whole_groups, leading = divmod(precision - scale, _GROUP_DIGITS)
    fraction_groups, trailing = divmod(scale, _GROUP_DIGITS)
    sizes = [
        size for size in (leading, *[_GROUP_DIGITS] * (whole_groups + fraction_groups), trailing) if size
    ]
    width = sum(_GROUP_BYTES[size] for size in sizes)
    groups, weight = [], 1  # from the last, so that reading can stop where the leading zeros begin
    for size in reversed(sizes):
        groups.append((8 * _GROUP_BYTES[size], (1 << 8 * _GROUP_BYTES[size]) - 1, 10**size, weight))
        weight *= 10**size
    sign_bit = 1 << 8 * width - 1
    least_digits = max(precision if zerofill else 0, scale + 1)
    whole, fraction = slice(-scale), slice(-scale, None)

    def read(raw: bytes) -> str:
        bits = _from_bytes(raw) - sign_bit
        sign = ""
        if bits < 0:
            sign, bits = "-", ~bits
        number = 0
        for shift, mask, limit, weight in groups:
            if (group := bits & mask) >= limit:
                raise MalformedError("a DECIMAL has too many digits")
            number += group * weight
            if not (bits := bits >> shift):
                break
        digits = f"{number}".zfill(least_digits)
        return f"{sign}{digits[whole]}.{digits[fraction]}" if scale else sign + digits

    return width, read
