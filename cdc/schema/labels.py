"""The labels of an ENUM or SET, including those that information_schema cannot show."""

import re
from binascii import a2b_hex
from contextlib import suppress

from pymysql.constants import ER

from cdc.binlog.charsets import text_decoder
from cdc.binlog.table_schema import Column
from cdc.mysql.database import Database, QueryError, quote_name
from cdc.schema.label_storage import can_be_masked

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
