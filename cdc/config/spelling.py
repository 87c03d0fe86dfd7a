"""How a column's value becomes text: plainly, or as `{name:uuid}`, `{name:hex}` or `{name:lower}` asks."""

import re
from base64 import b64decode, b64encode
from collections.abc import Callable
from contextlib import suppress
from uuid import UUID

import msgspec

Value = int | float | str | bytes

_UUID_BYTES = 16


def plain(value: Value) -> str:
    if isinstance(value, str):
        return value
    return b64encode(value).decode() if isinstance(value, bytes) else msgspec.json.encode(value).decode()


def as_lower(value: Value) -> str:
    text = plain(value)
    # Letter by letter, as MySQL's LOWER() goes: Python would look at a sigma's place in its word.
    return text.lower() if text.isascii() else "".join([letter.lower()[0] for letter in text])


def as_hex(value: Value) -> str:
    if isinstance(value, int):
        return f"{value:x}"
    return (value if isinstance(value, bytes) else plain(value).encode()).hex()


def as_uuid(value: Value) -> str:
    """Bytes are taken in their order, as UUID_TO_BIN() stores them when it is given no flag."""
    if not isinstance(value, bytes):
        return as_lower(value)
    return str(UUID(bytes=value)) if len(value) == _UUID_BYTES else value.hex()


SPELLINGS: dict[str, Callable[[Value], str]] = {"uuid": as_uuid, "hex": as_hex, "lower": as_lower}


def respelt(message: str, spelling: str) -> str:
    """A message does not say its column's type. Binary comes as base64, so a number or a UUID is none."""
    if spelling == "hex" and re.fullmatch("-?[0-9]{1,20}", message):
        return as_hex(int(message))
    if spelling != "lower":
        with suppress(ValueError):
            raw = b64decode(message, validate=True)
            if spelling == "hex" or len(raw) == _UUID_BYTES:
                return SPELLINGS[spelling](raw)
    return SPELLINGS[spelling](message)
