"""What becomes of text that the server converts to a column's character set."""

from contextlib import suppress
from functools import cache

from cdc.binlog.charsets.decoding import MULTI_BYTE_CODECS, SINGLE_BYTE_CODECS, differences_of, text_decoder
from cdc.binlog.charsets.names import widest_character

# Python's cp932 has the first five and the server's does not. The server stores the last as another.
_QUIRKS = {"cp932": "\x80\uf8f0\uf8f1\uf8f2\uf8f3\u6661"}


def as_stored(charset: str, text: str) -> str | None:
    """With `?` for each character that the set lacks. None if that cannot be told for certain."""
    if text.isascii() or widest_character(charset) == 4:
        return text
    stored = [_stored(charset, character) for character in text]
    return "".join(stored) if all(stored) else None


def _stored(charset: str, character: str) -> str:
    if charset in ("utf8mb3", "ucs2"):
        return character if character <= "\uffff" else "?"
    codec = MULTI_BYTE_CODECS[charset][0] if charset in MULTI_BYTE_CODECS else SINGLE_BYTE_CODECS.get(charset)
    if codec is None or character in _QUIRKS.get(charset, ""):
        return ""
    with suppress(UnicodeError):
        if text_decoder(charset)(character.encode(codec)) == character:
            return character
    return "" if character.isascii() or character in _beyond_the_codec(charset) else "?"


@cache
def _beyond_the_codec(charset: str) -> frozenset[str]:
    return frozenset(differences_of(charset).values())
