"""Gets from `SELECT` the same values that the binlog gives, for snapshots.

The connection must be `Database(text=True)` with `time_zone = '+00:00'`, and without
PAD_CHAR_TO_FULL_LENGTH in its `sql_mode`.
"""

from collections.abc import Callable
from typing import Any

from cdc.binlog.rows.numbers import shortest_float
from cdc.binlog.table_schema import Column, Value
from cdc.mysql.database import quote_name
from cdc.mysql.results import unpadded

_CONVERSIONS: dict[str, Callable[[Any], Value]] = {
    **dict.fromkeys(("tinyint", "smallint", "mediumint", "int", "bigint", "year"), int),
    "bit": int.from_bytes,
    "float": lambda text: shortest_float(float(text)),
    "double": lambda text: float(unpadded(text.encode())),
}
_EXPRESSIONS = {
    # Alone, a FLOAT is printed with six digits. Adding zero would lose the sign of a negative zero.
    "float": "{} * 1e0",
    # PyMySQL would take a VECTOR for ASCII text.
    "vector": "CAST({} AS BINARY)",
}


def select_expression(column: Column) -> str:
    """What to select for `column`. In a query that has arguments, double its % signs."""
    return _EXPRESSIONS.get(column.type, "{}").format(quote_name(column.name))


def selected_value(column: Column, selected: str | bytes | None) -> Value:
    convert = _CONVERSIONS.get(column.type)
    return convert(selected) if convert and selected is not None else selected
