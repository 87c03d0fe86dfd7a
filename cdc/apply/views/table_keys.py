"""The keys that the rows of a view's table have."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from cdc.apply.views.keys import KeyType
from cdc.config.names import TablePattern
from cdc.mysql.database import quote_name

if TYPE_CHECKING:
    from cdc.apply.views.query import ViewQuery

_SPREAD_POWERS = 20


class Run(list[str]):
    """All of a table's keys from the first to the last, which MySQL can read as one range."""


class Span(Run):
    """Only the two ends of a run. Reading it gives the keys that have rows, and nothing of the others."""

    def __init__(self, first: str, last: str, size: int) -> None:
        super().__init__((first, last))
        self.size = size


def key_count(keys: Sequence[str]) -> int:
    return keys.size if isinstance(keys, Span) else len(keys)


class TableKeys:
    """The values of the view's key column, or of another that a join goes by."""

    def __init__(self, source: "ViewQuery", table: TablePattern, column: str) -> None:
        self._source, self._column = source, (table, column)
        self._table = quote_name(table.database, table.table)
        self._key = f"{self._table}.{quote_name(column)}"

    @property
    def kind(self) -> KeyType:
        return self._source.type_of(*self._column)

    def walk(self, condition: str = "TRUE", after: str | None = None) -> Iterator[list[str]]:
        """Those of the rows that meet `condition`, in pages. A page's last key resumes."""
        page_of = Run if condition == "TRUE" else list
        while True:
            size = self._source.page_size.keys
            page = self._following(after, f"LIMIT {size}", condition)
            if len(page) < size:
                if page:
                    yield page_of(dict.fromkeys(page))
                return
            after, kind = page[-1], self.kind
            # The page may have ended among spellings that MySQL equates, and `>` would skip the others.
            page += self._where(
                f"({condition}) AND {kind.ordered(self._key)} = {kind.literal(after)}", "DISTINCT"
            )
            yield page_of(dict.fromkeys(page))

    def spans(self, after: str | None = None) -> Iterator[list[str]]:
        """As `walk`, but only a page's ends are fetched, wherever they are enough to read and count it."""
        if self._source.reads_ranges and self._are_unique():
            while first := self._following(after, "LIMIT 1"):
                size = self._source.page_size.keys
                if not (last := self._following(after, f"LIMIT 1 OFFSET {size - 1}")):
                    break
                after = last[0]
                yield Span(first[0], after, size)
        yield from self.walk(after=after)

    def within(self, span: Span) -> Run:
        kind = self.kind
        return Run(self._where(f"{kind.between(self._key, span)} ORDER BY {kind.ordered(self._key)}"))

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
        for part in self._source.select(f"SHOW INDEX FROM {self._table}").dicts():
            indexes.setdefault(part["Key_name"], []).append(part)
        return [parts for parts in indexes.values() if parts[0]["Column_name"] == self._column[1]]

    def _following(self, after: str | None, limit: str, condition: str = "TRUE") -> list[str]:
        kind = self.kind
        ordered = kind.ordered(self._key)
        rest = "IS NOT NULL" if after is None else f"> {kind.literal(after)}"
        return self._where(f"({condition}) AND {ordered} {rest} ORDER BY {ordered} {limit}")

    def _where(self, clauses: str, modifier: str = "") -> list[str]:
        kind = self.kind
        sql = f"SELECT {modifier} {kind.selected(self._key)} FROM {self._table} WHERE {clauses}"
        return kind.from_selected(self._source.select(sql).columns[0].raw)
