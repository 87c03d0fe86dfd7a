"""What the server stores for the labels of an ENUM or SET. None stands for one that cannot be told."""

from contextlib import suppress

from cdc.binlog.charsets import as_stored, encoded, text_decoder, widest_character
from cdc.schema.dialect import Dialect
from cdc.schema.operations import Label

_UNIT_BYTES = {"ucs2": 2, "utf16": 2, "utf16le": 2, "utf32": 4}


def stored_label(label: Label, charset: str, dialect: Dialect) -> str | None:
    if label.may_be_masked and can_be_masked(charset):
        return None
    if label.is_binary or charset == "binary":
        raw = label.raw and bytes(-len(label.raw) % _UNIT_BYTES.get(charset, 1)) + label.raw
        text = _decoded(raw, charset)
    else:
        text = label.text and as_stored(charset, label.text)
    return _reloaded(text if text is None or charset == "binary" else text.rstrip(" "), charset, dialect)


def can_be_masked(charset: str | None) -> bool:
    """The server shows definitions in utf8mb3, with `?` for what that cannot hold."""
    return charset in (None, "binary") or widest_character(charset) == 4


def converted_labels(
    labels: tuple[str | None, ...], old: str, new: str, dialect: Dialect
) -> tuple[str | None, ...]:
    """CONVERT TO keeps their bytes, which garbles them unless the two character sets agree."""
    if old == new:
        return labels
    if _UNIT_BYTES.get(old) != _UNIT_BYTES.get(new):
        return (None,) * len(labels)  # beyond recognition, and in each server's own way
    raws = (None if label is None else encoded(old, label) for label in labels)
    return tuple(_reloaded(_decoded(raw, new), new, dialect) for raw in raws)


def _decoded(raw: bytes | None, charset: str) -> str | None:
    with suppress(UnicodeDecodeError):
        if raw is not None:
            text = raw.decode() if charset == "binary" else text_decoder(charset)(raw)
            return text if charset != "utf8mb3" or as_stored(charset, text) == text else None
    return None


def _reloaded(text: str | None, charset: str, dialect: Dialect) -> str | None:
    """MySQL 5.7 reads a label back only up to a zero byte, unless it wrote it in hex."""
    return text.partition("\0")[0] if text and dialect.mysql_5 and charset not in _UNIT_BYTES else text
