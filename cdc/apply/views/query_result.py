"""What a view's query gave for some keys. It is held by column, as most of the work on it goes by column."""

from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from functools import partial
from typing import Any, NamedTuple, TypeVar

import msgspec
from pymysql.constants import FIELD_TYPE

from cdc.mysql.results import INTEGER_TYPES, ResultColumn, utf8

T = TypeVar("T")
Row = dict[str, Any]


def _json(text: bytes) -> Any:
    # MySQL 5.7 leaves these two unescaped in strings, and prints neither between them.
    return msgspec.json.decode(utf8(text).replace("\n", "\\n").replace("\x1f", "\\u001f"))


def _bits(count: int, raw: bytes) -> int:
    """Of MAX(flag), say, a server sends the digits and calls them bits."""
    number = int.from_bytes(raw)
    return int(raw) if raw.isdigit() and (len(raw) != (count + 7) // 8 or number >> count) else number


_CONVERTERS: dict[int, Callable[[bytes], Any]] = {
    **dict.fromkeys(INTEGER_TYPES, int),
    FIELD_TYPE.FLOAT: float,
    FIELD_TYPE.DOUBLE: float,
    FIELD_TYPE.NEWDECIMAL: lambda digits: Decimal(digits.decode()),
    FIELD_TYPE.JSON: _json,
}


class QueryResult(NamedTuple):
    asked: Sequence[str]
    keys: list[str]  # of each row. MySQL may also give rows of other spellings, or of a range's new keys.
    columns: dict[str, ResultColumn]

    def rows(self) -> list[Row]:
        values = zip(*map(typed, self.columns.values()), strict=True)
        return [dict(zip(self.columns, row, strict=True)) for row in values]

    def by_key(self, rows: Iterable[T]) -> dict[str, list[T]]:
        """Its rows, in whatever form, for each key that was asked for and in the query's order."""
        grouped: dict[str, list[T]] = {key: [] for key in self.asked}
        for key, row in zip(self.keys, rows, strict=True):
            if key in grouped:
                grouped[key].append(row)
        return grouped


def typed(column: ResultColumn) -> list[Any]:
    """Numbers and JSON are parsed. The rest is text, or bytes for binary types."""
    if column.type == FIELD_TYPE.BIT:
        return column.mapped(partial(_bits, column.length))
    return column.mapped(_CONVERTERS[column.type]) if column.type in _CONVERTERS else column.values()


def is_plain_text(column: ResultColumn) -> bool:
    return column.is_text and column.type not in _CONVERTERS
