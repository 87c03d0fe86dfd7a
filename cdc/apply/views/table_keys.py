"""The keys that the rows of a view's table have."""

from collections.abc import Iterator, Sequence
from typing import Any, Protocol

from cdc.apply.views.keys import KeyType
from cdc.apply.views.paging import KeyPage, KeyRange, PageSize
from cdc.config.names import TablePattern
from cdc.mysql.database import keyset_page, quote_name
from cdc.mysql.results import Result

_SPREAD_POWERS = 20


class TableReader(Protocol):
    page_size: PageSize

    def select(self, sql: str) -> Result: ...
    def type_of(self, table: TablePattern, column: str) -> KeyType: ...


class TableKeys:
    """The values of the view's key column, or of another that a join goes by."""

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
