"""Keys travel as text. A column's type says which texts are keys, and how each is written in SQL.

An entry holds the rows whose key is spelt exactly like its own. MySQL would also match `WEB_INDEX` to
`web_index`, but a change to that row names only the row's own spelling, and would leave the other stale.
"""

import base64
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from typing import Any

from cdc.config.spelling import SPELLINGS, Value, as_lower, plain
from cdc.mysql.results import utf8
from cdc.plan.catalog import Column

Escape = Callable[[Any], str]

_LEADING_NUMBER = re.compile(r"\s*([+-]?([0-9]{1,65}\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,2})?)")
_HOLDS_A_UUID = re.compile(r"binary\(16\)|varbinary|uuid|(var)?char\((3[6-9]|[4-9]\d|\d{3,})\)").match


class KeyType:
    """Text. The other types refine it."""

    pattern: str | None = None  # that each key matches, unless it may hold any character

    def __init__(self, escape: Escape) -> None:
        self._escape = escape

    def canonical(self, text: str) -> str:
        """The key as a row would spell it. Raises ValueError if no row can have it."""
        return text

    def equated(self, text: str) -> str:
        """The key that MySQL takes for equal to a value of another column, which may have another type."""
        return self.canonical(text)

    def value(self, key: str) -> Value:
        return key

    def literal(self, key: str) -> str:
        return self._escape(key)

    def selected(self, column: str) -> str:
        """An expression whose values are equal only if they are the same key."""
        return f"CAST(CONVERT({column} USING utf8mb4) AS BINARY)"

    def from_selected(self, values: list[bytes]) -> list[str]:
        return list(map(utf8, values))

    def compared(self, column: str) -> str:
        """An expression that equals the key's literal."""
        return column

    def ordered(self, column: str) -> str:
        """An expression on which ORDER BY and `>` agree."""
        return self.compared(column)

    def among(self, column: str, keys: Sequence[str]) -> str:
        return f"{self.compared(column)} IN ({','.join(map(self.literal, keys)) or 'NULL'})"

    def exactly(self, column: str, key: str) -> str:
        literal = self.literal(key)
        return f"({self.compared(column)} = {literal} AND {self.selected(column)} = {literal})"


class _Enum(KeyType):
    def ordered(self, column: str) -> str:
        return f"CONCAT({column})"


class _Lower(KeyType):
    """All spellings that differ only in case are one key."""

    def __init__(self, escape: Escape, column: Column) -> None:
        super().__init__(escape)
        self._ignores_case = (column.collation or "_ci").endswith("_ci") and column.family == "text"

    def canonical(self, text: str) -> str:
        return as_lower(text)

    def selected(self, column: str) -> str:
        return super().selected(f"LOWER({column})")

    def from_selected(self, values: list[bytes]) -> list[str]:
        return list(map(as_lower, super().from_selected(values)))

    def compared(self, column: str) -> str:
        return column if self._ignores_case else f"LOWER({column})"


class _Date(KeyType):
    pattern = r"\d{4}-\d\d-\d\d"

    def canonical(self, text: str) -> str:
        try:
            return date.fromisoformat(text).isoformat()
        except ValueError:
            raise ValueError("it is not a date") from None


class _Datetime(KeyType):
    pattern = r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d(?:\.\d+)?"

    def __init__(self, escape: Escape, column: Column) -> None:
        super().__init__(escape)
        self._digits = int(column.type.partition("(")[2][:1] or 0)

    def canonical(self, text: str) -> str:
        try:
            whole = datetime.fromisoformat(text).isoformat(" ", "microseconds")
        except ValueError:
            raise ValueError("it is not a date and time") from None
        return whole[: 20 + self._digits].rstrip(".")


class _Integer(KeyType):
    """Written as digits: beside a quoted one MySQL may compare as doubles, which 19-digit ids overflow."""

    pattern = r"-?\d+"

    def canonical(self, text: str) -> str:
        if not re.fullmatch(r"\s*[+-]?[0-9]{1,30}\s*", text):
            raise ValueError("it is not a whole number")
        return str(int(text))

    def equated(self, text: str) -> str:
        number = _LEADING_NUMBER.match(text)
        return str(int(Decimal(number[1]))) if number else self.canonical(text)

    def value(self, key: str) -> Value:
        return int(key)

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


class _Decimal(KeyType):
    """Only for a join's values."""

    def literal(self, key: str) -> str:
        return f"{Decimal(key):f}"


class _Binary(KeyType):
    """Base64, as in messages."""

    def canonical(self, text: str) -> str:
        try:
            return plain(base64.b64decode(text, validate=True))
        except ValueError:
            raise ValueError("it is not base64") from None

    def value(self, key: str) -> bytes:
        return base64.b64decode(key)

    def literal(self, key: str) -> str:
        return f"x'{self.value(key).hex()}'"

    def selected(self, column: str) -> str:
        return column

    def from_selected(self, values: list[bytes]) -> list[str]:
        return list(map(plain, values))


class _Spelt(KeyType):
    """Another type, in hexadecimal digits."""

    def __init__(self, base: KeyType, spelling: str) -> None:
        self._base, self._spelling = base, spelling
        self.pattern = r"-?[0-9a-f]*" if spelling == "hex" else r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"

    def canonical(self, text: str) -> str:
        with suppress(ValueError):
            return self.equated(self._unspelt(text))
        if isinstance(self._base, _Binary):  # as a listener with a plain `body` sends it
            with suppress(ValueError):
                return self.equated(text)
        raise ValueError("it is not a UUID" if self._spelling == "uuid" else "it is not hexadecimal")

    def equated(self, text: str) -> str:
        return SPELLINGS[self._spelling](self._base.value(self._base.equated(text)))

    def literal(self, key: str) -> str:
        return self._base.literal(self._unspelt(key))

    def selected(self, column: str) -> str:
        return self._base.selected(column)

    def from_selected(self, values: list[bytes]) -> list[str]:
        return list(map(self.equated, self._base.from_selected(values)))

    def ordered(self, column: str) -> str:
        return self._base.ordered(column)

    def _unspelt(self, key: str) -> str:
        if isinstance(self._base, _Integer):
            return str(int(key[:40], 16))
        raw = bytes.fromhex(key.replace("-", ""))
        return plain(raw) if isinstance(self._base, _Binary) else raw.decode()


_KEY_TYPES = {"integer": _Integer, "text": KeyType, "enum": _Enum, "date": _Date, "binary": _Binary}


def value_type(column: Column, escape: Escape) -> KeyType:
    """For a column that a route goes by."""
    return (_KEY_TYPES | {"decimal": _Decimal}).get(column.family or "", KeyType)(escape)


def key_type(column: Column, escape: Escape, spelling: str | None = None) -> KeyType:
    """Raises ValueError, whose text follows "has COLUMN, a TYPE,"."""
    if column.family == "datetime" and not spelling:
        return _Datetime(escape, column)
    if column.family not in _KEY_TYPES:
        raise ValueError("as a key; keys are integers, text, dates or binary")
    kind = value_type(column, escape)
    if spelling == "uuid" and not _HOLDS_A_UUID(column.type):
        raise ValueError("as a UUID, which needs BINARY(16), or text of 36 characters")
    if spelling == "lower" and column.family == "binary":
        raise ValueError("in lower case, which needs text; use `:hex`")
    if spelling == "hex" or (spelling and column.family == "binary"):
        return _Spelt(kind, spelling)
    return _Lower(escape, column) if spelling and column.family in ("text", "enum") else kind
