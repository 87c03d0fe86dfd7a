"""Python's codecs, corrected wherever the server differs from them.

`differences.json` maps a character's bytes to the code points of it and of the characters after it,
all in hexadecimal. A character that is in neither it nor the codec has no Unicode equivalent, and
the server shows it as `?`.
"""

import codecs
import json
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path

from cdc.binlog.charsets.names import canonical_name
from cdc.errors import UnreadableEventError
from cdc.mysql.text import utf8, with_surrogates

Decoder = Callable[[bytes], str]

DIFFERENCES = Path(__file__).with_name("differences.json")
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
        code = int(start, 16)
        for span in spans.split():
            first, _, last = span.partition("-")
            for code_point in range(int(first, 16), int(last or first, 16) + 1):
                differences[code.to_bytes(len(start) // 2)] = chr(code_point)
                code += 1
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
