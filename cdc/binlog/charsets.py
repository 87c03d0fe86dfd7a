"""Text in any of the servers' character sets, read and stored as the server converts it.

Python's codecs are corrected wherever the server differs from them. `charset_differences.json` maps a
character's bytes to the code points of it and of the characters after it, all in hexadecimal. A character
that is in neither it nor the codec has no Unicode equivalent, and the server shows it as `?`.
"""

import codecs
import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from cdc.errors import UnreadableEventError
from cdc.mysql.results import utf8, with_surrogates

# The collation numbers of each character set. MySQL and MariaDB never disagree on a number.
_COLLATIONS = {
    "armscii8": "32 64",
    "ascii": "11 65",
    "big5": "1 84",
    "binary": "63",
    "cp1250": "26 34 44 66 99",
    "cp1251": "14 23 50-52",
    "cp1256": "57 67",
    "cp1257": "29 58-59",
    "cp850": "4 80",
    "cp852": "40 81",
    "cp866": "36 68",
    "cp932": "95-96",
    "dec8": "3 69",
    "eucjpms": "97-98",
    "euckr": "19 85",
    "gb18030": "248-250",
    "gb2312": "24 86",
    "gbk": "28 87",
    "geostd8": "92-93",
    "greek": "25 70",
    "hebrew": "16 71",
    "hp8": "6 72",
    "keybcs2": "37 73",
    "koi8r": "7 74",
    "koi8u": "22 75",
    "latin1": "5 8 15 31 47-49 94",
    "latin2": "2 9 21 27 77",
    "latin5": "30 78",
    "latin7": "20 41-42 79",
    "macce": "38 43",
    "macroman": "39 53",
    "sjis": "13 88",
    "swe7": "10 82",
    "tis620": "18 89",
    "ucs2": "35 90 128-151 159 640-642 2560-2815",
    "ujis": "12 91",
    "utf16": "54-55 101-124 672-674 2816-3071",
    "utf16le": "56 62",
    "utf32": "60-61 160-183 736-738 3072-3327",
    "utf8mb3": "33 76 83 192-215 223 576-578 2048-2303",
    "utf8mb4": "45-46 224-247 255-323 608-610 2304-2559",
}
# MariaDB numbers the NO PAD twin of a collation 1024 higher.
_NO_PAD = range(1024, 1280)
_WIDEST = {
    **dict.fromkeys(("big5", "cp932", "euckr", "gb2312", "gbk", "sjis", "ucs2"), 2),
    **dict.fromkeys(("eucjpms", "ujis", "utf8mb3"), 3),
    **dict.fromkeys(("gb18030", "utf16", "utf16le", "utf32", "utf8mb4"), 4),
}


def _numbers(spans: str, base: int) -> Iterator[int]:
    """Those that a text such as "5 8 47-49" lists."""
    for span in spans.split():
        first, _, last = span.partition("-")
        yield from range(int(first, base), int(last or first, base) + 1)


@cache
def _charsets() -> dict[int, str]:
    return {number: name for name, spans in _COLLATIONS.items() for number in _numbers(spans, 10)}


def charset_of(collation: int) -> str | None:
    """None for a number that no supported server has."""
    return _charsets().get(collation - _NO_PAD.start if collation in _NO_PAD else collation)


def canonical_name(charset: str | None) -> str:
    return "utf8mb3" if charset == "utf8" else charset or "binary"


def widest_character(charset: str | None) -> int:
    """In bytes."""
    return _WIDEST.get(canonical_name(charset), 1)


Decoder = Callable[[bytes], str]

DIFFERENCES = Path(__file__).with_name("charset_differences.json")
SINGLE_BYTE_CODECS = {
    **{name: name for name in ("cp850", "cp852", "cp866", "cp1250", "cp1251", "cp1256", "cp1257")},
    **dict.fromkeys(("ascii", "armscii8", "geostd8", "swe7"), "ascii"),
    "dec8": "latin_1",
    "greek": "iso8859_7",
    "hebrew": "iso8859_8",
    "hp8": "hp_roman8",
    "keybcs2": "cp437",
    "koi8r": "koi8_r",
    "koi8u": "koi8_u",
    "latin1": "cp1252",
    "latin2": "iso8859_2",
    "latin5": "iso8859_9",
    "latin7": "iso8859_13",
    "macce": "mac_latin2",
    "macroman": "mac_roman",
    "tis620": "tis_620",
}
_SHIFT_JIS = rb"[\xa1-\xdf]|[\x81-\x9f\xe0-\xfc][\x40-\x7e\x80-\xfc]"
_EUC_JP = rb"[\x8e\xa1-\xfe][\xa1-\xfe]|\x8f[\xa1-\xfe]{2}"
_GBK = rb"[\x81-\xfe][\x40-\x7e\x80-\xfe]"
# The codec, and the characters beyond ASCII that the server takes as well formed.
MULTI_BYTE_CODECS = {
    "big5": ("big5", rb"[\xa1-\xf9][\x40-\x7e\xa1-\xfe]"),
    "cp932": ("cp932", _SHIFT_JIS),
    "eucjpms": ("euc_jp", _EUC_JP),
    "euckr": ("cp949", rb"[\x81-\xfe][\x41-\x5a\x61-\x7a\x81-\xfe]"),
    "gb18030": ("gb18030", _GBK + rb"|(?:[\x81-\xfe][0-9]){2}"),
    "gb2312": ("gb2312", rb"[\xa1-\xf7][\xa1-\xfe]"),
    "gbk": ("gbk", _GBK),
    "sjis": ("shift_jis", _SHIFT_JIS),
    "ujis": ("euc_jp", _EUC_JP),
}
UNICODE_CODECS = {"ucs2": "utf_16_be", "utf16": "utf_16_be", "utf16le": "utf_16_le", "utf32": "utf_32_be"}


@cache
def text_decoder(charset: str) -> Decoder:
    """The decoder raises UnicodeDecodeError for bytes that the server would not store."""
    if canonical_name(charset) in ("utf8mb3", "utf8mb4"):
        return utf8
    if charset in UNICODE_CODECS:
        return lambda raw: with_surrogates(raw, UNICODE_CODECS[charset])
    if charset in SINGLE_BYTE_CODECS:
        return _single_byte(charset)
    if charset in MULTI_BYTE_CODECS:
        return _multi_byte(charset)
    raise UnreadableEventError(f"cdc does not know the character set {charset}.")


def by_codec(character: bytes, codec: str) -> str:
    try:
        return character.decode(codec)
    except UnicodeDecodeError:
        return "?"


def differences_of(charset: str) -> dict[bytes, str]:
    differences = {}
    for start, spans in json.loads(DIFFERENCES.read_bytes()).get(charset, {}).items():
        for code, code_point in enumerate(_numbers(spans, 16), int(start, 16)):
            differences[code.to_bytes(len(start) // 2)] = chr(code_point)
    return differences


def _single_byte(charset: str) -> Decoder:
    codec, differences = SINGLE_BYTE_CODECS[charset], differences_of(charset)
    characters = (bytes([code]) for code in range(256))
    table = "".join(differences.get(character) or by_codec(character, codec) for character in characters)
    return lambda raw: codecs.charmap_decode(raw, "strict", table)[0]


def _multi_byte(charset: str) -> Decoder:
    codec, well_formed = MULTI_BYTE_CODECS[charset]
    differences = differences_of(charset)
    decode = codecs.getdecoder(codec)
    # The codec refuses most differences. These it reads, but as something else.
    misread = [re.escape(character) for character in differences if by_codec(character, codec) != "?"]
    may_misread = re.compile(b"|".join(misread)).search if misread else None
    split = re.compile(rb"[\x00-\x7f]+|" + well_formed).findall

    def decode_text(raw: bytes) -> str:
        if raw.isascii():
            return raw.decode()
        if not (may_misread and may_misread(raw)):
            try:
                return decode(raw)[0]
            except UnicodeDecodeError:
                pass
        pieces = split(raw)
        if sum(map(len, pieces)) != len(raw):
            raise UnicodeDecodeError(charset, b"", 0, 0, "ill-formed")
        return "".join([differences.get(piece) or by_codec(piece, codec) for piece in pieces])

    return decode_text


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
