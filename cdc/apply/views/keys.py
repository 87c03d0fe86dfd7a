"""Keys travel as text. A column's type says which texts are keys, and how each is written in SQL.

An entry holds the rows whose key is spelt exactly like its own. MySQL would also match `WEB_INDEX` to
`web_index`, but a change to that row names only the row's own spelling, and would leave the other stale.
"""

import base64
import re
from collections.abc import Callable, Sequence
from datetime import date
from decimal import Decimal
from typing import Any

from cdc.apply.views.paging import KeyRange
from cdc.mysql.results import utf8

Escape = Callable[[Any], str]

_LEADING_NUMBER = re.compile(r"\s*([+-]?([0-9]{1,65}\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,2})?)")


class KeyType:
    """Text. The other types refine it."""

    def __init__(self, escape: Escape) -> None:
        self._escape = escape

    def canonical(self, text: str) -> str:
        """The key as a row would spell it. Raises ValueError if no row can have it."""
        return text

    def equated(self, text: str) -> str:
        """The key that MySQL takes for equal to a value of another column, which may have another type."""
        return self.canonical(text)

    def literal(self, key: str) -> str:
        return self._escape(key)

    def selected(self, column: str) -> str:
        """An expression whose values are equal only if they are the same key."""
        return f"CAST(CONVERT({column} USING utf8mb4) AS BINARY)"

    def from_selected(self, values: list[bytes]) -> list[str]:
        return list(map(utf8, values))

    def ordered(self, column: str) -> str:
        """An expression on which ORDER BY and `>` agree."""
        return column

    def among(self, column: str, keys: Sequence[str]) -> str:
        return f"{column} IN ({','.join(map(self.literal, keys)) or 'NULL'})"

    def between(self, column: str, keys: KeyRange) -> str:
        return f"{self.ordered(column)} BETWEEN {self.literal(keys.first)} AND {self.literal(keys.last)}"

    def exactly(self, column: str, key: str) -> str:
        return f"({column} = {self.literal(key)} AND {self.selected(column)} = {self.literal(key)})"


class _Enum(KeyType):
    def ordered(self, column: str) -> str:
        return f"CONCAT({column})"


class _Date(KeyType):
    def canonical(self, text: str) -> str:
        try:
            return date.fromisoformat(text).isoformat()
        except ValueError:
            raise ValueError("it is not a date") from None


class _Integer(KeyType):
    """Written as digits: beside a quoted one MySQL may compare as doubles, which 19-digit ids overflow."""

    def canonical(self, text: str) -> str:
        if not re.fullmatch(r"\s*[+-]?[0-9]{1,30}\s*", text):
            raise ValueError("it is not a whole number")
        return str(int(text))

    def equated(self, text: str) -> str:
        number = _LEADING_NUMBER.match(text)
        return str(int(Decimal(number[1]))) if number else self.canonical(text)

    def literal(self, key: str) -> str:
        return str(int(key))

    def selected(self, column: str) -> str:
        return column

    def from_selected(self, values: list[bytes]) -> list[str]:
        try:
            return [f"{int(value)}" for value in values]
        except ValueError:
            # The key is compared with a DECIMAL or with text, where 7.00 and '7,8' are 7, and 'x' is 0.
            texts = (value.decode("latin-1") for value in values)
            return [self.equated(text) if _LEADING_NUMBER.match(text) else "0" for text in texts]


class _Binary(KeyType):
    """Base64, as in messages."""

    def canonical(self, text: str) -> str:
        try:
            return self.from_selected([base64.b64decode(text, validate=True)])[0]
        except ValueError:
            raise ValueError("it is not base64") from None

    def literal(self, key: str) -> str:
        return f"x'{base64.b64decode(key).hex()}'"

    def selected(self, column: str) -> str:
        return column

    def from_selected(self, values: list[bytes]) -> list[str]:
        return [base64.b64encode(value).decode() for value in values]


_TYPES = {
    r"(tiny|small|medium|big)?int|year": _Integer,
    r"(var)?char|(tiny|medium|long)?text|uuid": KeyType,
    r"enum": _Enum,
    r"date": _Date,
    r"(var)?binary": _Binary,
}


def key_type(column_type: str, escape: Escape) -> KeyType | None:
    """For a type as SHOW COLUMNS prints it. None if a column of that type cannot be a key."""
    kinds = (kind for pattern, kind in _TYPES.items() if re.match(rf"({pattern})\b", column_type))
    return next((kind(escape) for kind in kinds), None)
