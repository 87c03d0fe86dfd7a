"""What becomes of text that the server converts to a column's character set."""

from contextlib import suppress
from functools import cache

from cdc.binlog.charsets.decoding import (
    MULTI_BYTE_CODECS,
    SINGLE_BYTE_CODECS,
    UNICODE_CODECS,
    differences_of,
    text_decoder,
)
from cdc.binlog.charsets.names import widest_character

# Python's cp932 has the first five and the server's does not. The server stores the last as another.
_QUIRKS = {"cp932": "\x80\uf8f0\uf8f1\uf8f2\uf8f3\u6661"}
_CODECS = {
    **dict.fromkeys(("utf8mb3", "utf8mb4"), "utf_8"),
    **{charset: codec for charset, (codec, _) in MULTI_BYTE_CODECS.items()},
    **SINGLE_BYTE_CODECS,
    **UNICODE_CODECS,
}


def encoded(charset: str, text: str) -> bytes | None:
    """The bytes that the server reads as this text. None if Python's codec does not find them."""
    with suppress(UnicodeError, KeyError):
        if text_decoder(charset)(raw := text.encode(_CODECS[charset])) == text:
            return raw
    return None


def as_stored(charset: str, text: str) -> str | None:
    """With `?` for each character that the set lacks. None if that cannot be told for certain."""
    if text.isascii() or widest_character(charset) == 4:
        return text
    stored = [_stored(charset, character) for character in text]
    return "".join(stored) if all(stored) else None


def _stored(charset: str, character: str) -> str:
    if charset in ("utf8mb3", "ucs2"):
        return character if character <= "\uffff" else "?"
    if charset not in _CODECS or character in _QUIRKS.get(charset, ""):
        return ""
    if encoded(charset, character):
        return character
    return "" if character.isascii() or character in _beyond_the_codec(charset) else "?"


@cache
def _beyond_the_codec(charset: str) -> frozenset[str]:
    return frozenset(differences_of(charset).values())
