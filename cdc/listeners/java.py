"""Java's ways with numbers, hashes and JSON. The other tools' keys and partitions depend on every byte."""

import re
import struct
from decimal import Decimal
from typing import Any

import msgspec

_encode = msgspec.json.Encoder().encode
# An escape, or a character that is two in UTF-16.
_SPELT_OTHERWISE = re.compile(r"\\u....|\\.|[\U00010000-\U0010ffff]")


def java_number(number: float) -> str:
    if not number or 1e-3 <= abs(number) < 1e7:
        return repr(number)
    digits, _, exponent = f"{Decimal(repr(number)).normalize():E}".partition("E")
    return f"{digits if '.' in digits else digits + '.0'}E{int(exponent)}"


def java_hash(text: str) -> int:
    """`String.hashCode`."""
    code = 0
    for unit in text.encode() if text.isascii() else _utf16(text):
        code = (31 * code + unit) & 0xFFFFFFFF
    return code - (code >> 31 << 32)


def jackson_json(fields: dict[str, Any]) -> str:
    """As the Jackson library writes a flat object."""
    for name, value in fields.items():
        if type(value) is float:
            fields = fields | {name: msgspec.Raw(java_number(value))}
    text = _encode(fields).decode()
    return text if text.isascii() and "\\" not in text else _SPELT_OTHERWISE.sub(_respelt, text)


def _respelt(found: re.Match[str]) -> str:
    if found[0].startswith("\\"):
        return found[0][:2] + found[0][2:].upper()
    return "".join(f"\\u{unit:04X}" for unit in _utf16(found[0]))


def _utf16(text: str) -> list[int]:
    return [unit for (unit,) in struct.iter_unpack(">H", text.encode("utf-16-be"))]
