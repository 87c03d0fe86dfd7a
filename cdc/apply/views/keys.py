"""Keys travel as text. A column's type says which texts are keys, and how each is written in SQL.

An entry holds the rows whose key is spelt exactly like its own. MySQL would also match `WEB_INDEX` to
`web_index`, but a change to that row names only the row's own spelling, and would leave the other stale.
"""

import base64
import re
from collections.abc import Callable, Iterator, Sequence
from datetime import date
from decimal import Decimal
from functools import lru_cache
from typing import Any, Protocol

from cdc.apply.views.paging import KeyPage, KeyRange, PageSize
from cdc.config.names import TablePattern
from cdc.mysql.database import keyset_page, quote_name
from cdc.mysql.results import Result, utf8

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
    kind = _kind_of(column_type)
    return kind(escape) if kind else None


@lru_cache(maxsize=256)
def _kind_of(column_type: str) -> type[KeyType] | None:
    return next((kind for pattern, kind in _TYPES.items() if re.match(rf"({pattern})\b", column_type)), None)


_SPREAD_POWERS = 20


class TableReader(Protocol):
    page_size: PageSize

    def select(self, sql: str) -> Result: ...
    def type_of(self, table: TablePattern, column: str) -> KeyType: ...


class TableKeys:
    """Walks the values of the view's key column, or of another that a join goes by."""

    def __init__(self, reader: TableReader, table: TablePattern, column: str) -> None:
        self._reader, self._column = reader, (table, column)
        self._table = quote_name(table.database, table.table)
        self._key = f"{self._table}.{quote_name(column)}"

    @property
    def kind(self) -> KeyType:
        return self._reader.type_of(*self._column)

    def walk(self, condition: str = "TRUE", after: str | None = None) -> Iterator[KeyPage]:
        """Those of the rows that meet `condition`. A page's last key resumes."""
        while keys := self._following(after, size := self._reader.page_size.keys, condition=condition):
            after, kind, is_last = keys[-1], self.kind, len(keys) < size
            if not is_last:
                # The page may have ended among spellings that MySQL equates, and `>` would skip the others.
                equal = f"({condition}) AND {kind.ordered(self._key)} = {kind.literal(after)}"
                keys += self._where(equal, "DISTINCT")
            keys = list(dict.fromkeys(keys))
            yield KeyPage(keys, KeyRange(keys[0], keys[-1], len(keys)) if condition == "TRUE" else None)
            if is_last:
                return

    def ranges(self, after: str | None = None) -> Iterator[KeyPage]:
        """As `walk`, but only a page's ends are fetched, wherever they are enough to count it."""
        if self._are_unique():
            while first := self._following(after, 1):
                size = self._reader.page_size.keys
                if not (last := self._following(after, 1, offset=size - 1)):
                    break
                after = last[0]
                yield KeyPage([], KeyRange(first[0], after, size))
        yield from self.walk(after=after)

    def within(self, keys: KeyRange) -> list[str]:
        kind = self.kind
        return self._where(f"{kind.between(self._key, keys)} ORDER BY {kind.ordered(self._key)}")

    def existing(self, keys: Sequence[str]) -> set[str]:
        """Those that a row of the table has."""
        return set(self._where(self.kind.among(self._key, keys), "DISTINCT")).intersection(keys)

    def some(self, rows: int) -> list[str]:
        """Those of whichever rows are quickest to find."""
        return list(dict.fromkeys(self._where(f"{self._key} IS NOT NULL LIMIT {rows}")))

    def spread(self) -> Iterator[str]:
        """A few from the start of the table, then from ever further in, and the highest."""
        present = f"{self._key} IS NOT NULL"
        for power in range(_SPREAD_POWERS):
            if not (found := self._where(f"{present} LIMIT 1 OFFSET {2**power - 1}")):
                break
            yield from found
        yield from self._where(f"{present} ORDER BY {self._key} DESC LIMIT 1")

    def estimated_count(self) -> int | None:
        """From the table's statistics, which know only of indexed columns."""
        counts = (index[0]["Cardinality"] for index in self._indexes())
        return int(next(counts, None) or 0) or None

    def _are_unique(self) -> bool:
        return any(len(index) == 1 and index[0]["Non_unique"] == "0" for index in self._indexes())

    def _indexes(self) -> list[list[dict[str, Any]]]:
        """The parts of each index that begins with the key."""
        indexes: dict[str, list[dict[str, Any]]] = {}
        for part in self._reader.select(f"SHOW INDEX FROM {self._table}").dicts():
            indexes.setdefault(part["Key_name"], []).append(part)
        return [parts for parts in indexes.values() if parts[0]["Column_name"] == self._column[1]]

    def _following(
        self, after: str | None, limit: int, offset: int = 0, condition: str = "TRUE"
    ) -> list[str]:
        kind = self.kind
        past = [] if after is None else [kind.literal(after)]
        return self._where(f"({condition}) AND {keyset_page([kind.ordered(self._key)], past, limit, offset)}")

    def _where(self, clauses: str, modifier: str = "") -> list[str]:
        kind = self.kind
        sql = f"SELECT {modifier} {kind.selected(self._key)} FROM {self._table} WHERE {clauses}"
        return kind.from_selected(self._reader.select(sql).columns[0].raw)
