"""The labels of an ENUM or SET, as the catalog shows them and as DDL stores them.

information_schema cannot show every label. None stands for one that cannot be told.
"""

import re
from binascii import a2b_hex
from contextlib import suppress

from pymysql.constants import ER

from cdc.binlog.charsets import as_stored, encoded, text_decoder, widest_character
from cdc.binlog.table_schema import Column
from cdc.mysql.database import Database, QueryError, quote_name
from cdc.schema.operations import Dialect, Label

_LABEL = re.compile(r"[(,](x?)'((?:[^'\\]|''|\\.)*+)'", re.DOTALL)
_ESCAPE = re.compile(r"'(')|\\(.)", re.DOTALL)
_ESCAPED = {"0": "\0", "n": "\n", "r": "\r"}

# The temporary table behind this query inherits the column's type, so a number stored in it reads back
# as its label. MySQL keeps the type only if the NULL comes first.
_FROM_TYPE = """
    WITH RECURSIVE probe (step, label) AS (
        SELECT 0, NULL UNION ALL SELECT 0, {column} FROM {table} WHERE FALSE
        UNION ALL SELECT 1, {number} FROM probe WHERE step = 0
    ) SELECT HEX(label) FROM probe WHERE step = 1 AND label + 0 = {number}"""
_FROM_ROWS = """
    SELECT /*+ MAX_EXECUTION_TIME(5000) */ HEX({column}), {column} + 0 FROM {table}
    WHERE {column} {test} {number} LIMIT 1"""


def read_labels(database: Database, table: str, column: Column, declared: str) -> tuple[str | None, ...]:
    """`table` is quoted, and `declared` is the COLUMN_TYPE. A label that cannot be learnt is None."""
    may_be_masked = can_be_masked(column.charset)
    labels: list[str | None] = []
    for index, (in_hex, text) in enumerate(_LABEL.findall(declared)):
        if in_hex or (may_be_masked and "?" in text):
            labels.append(_ask(database, table, column, index))
        else:
            labels.append(_ESCAPE.sub(lambda match: match[1] or _ESCAPED.get(match[2], match[2]), text))
    # MySQL 5.7 cuts the list short at a label that utf8mb3 cannot hold.
    return tuple(labels) if declared.endswith("')") else (*labels, None)


def _ask(database: Database, table: str, column: Column, index: int) -> str | None:
    is_set = column.type == "set"
    number = 1 << index if is_set else index + 1
    parts = {"table": table, "column": quote_name(column.name), "number": number}
    with suppress(QueryError, UnicodeDecodeError):
        try:
            return _text(column, database.value(_FROM_TYPE.format(**parts)))
        except QueryError as error:
            if error.code != ER.PARSE_ERROR:
                raise
        # MySQL 5.7 has no WITH, and shows a label only in a row that holds it.
        for value, bits in database.query(_FROM_ROWS.format(**parts, test="&" if is_set else "=")):
            text = _text(column, value) or ""
            return text.split(",")[(int(bits) & (number - 1)).bit_count()] if is_set else text
    return None


def _text(column: Column, digits: str | bytes | None) -> str | None:
    """Labels travel in hex: one that is not valid text would break the connection."""
    return None if digits is None else text_decoder(column.charset or "utf8mb4")(a2b_hex(digits))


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
