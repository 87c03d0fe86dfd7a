"""Lists a view's keys from the tables that have them."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from cdc.apply.views.naming import Key
from cdc.apply.views.paging import KeyPage, KeyRange, PageSize, paged
from cdc.mysql.database import keyset_page, quote_name, quote_table
from cdc.mysql.results import Result
from cdc.plan.model import KeySource

_SPREAD_POWERS = 20
_KEYS_AT_ONCE = 20_000  # of a lookup, which may have to be worked out whole for each part of it


class TableKeys:
    """The values of some columns of one table: the view's key, or what a join goes by."""

    def __init__(
        self, select: Callable[[str], Result], page_size: PageSize, source: KeySource, kind: Key
    ) -> None:
        self.kind, self.source = kind, source
        self._select, self._page_size = select, page_size
        self._table = quote_table(source.table)
        qualifiers = source.qualifiers or [self._table] * len(source.columns)
        self.columns = [
            f"{at}.{quote_name(it.name)}" for at, it in zip(qualifiers, source.columns, strict=True)
        ]
        self._order = [part.ordered(column) for part, column in zip(kind.parts, self.columns, strict=True)]

    def walk(self, condition: str = "TRUE", after: str | None = None, size: int = 0) -> Iterator[KeyPage]:
        """Those of the rows that meet `condition`, in order."""
        while keys := self._following(after, wanted := size or self._page_size.keys, condition=condition):
            after, is_last = keys[-1], len(keys) < wanted
            if not is_last and not all(column.is_exact for column in self.source.columns):
                # The page may have ended among spellings that MySQL equates, and `>` would skip the others.
                equal = (
                    f"{it} = {value}" for it, value in zip(self._order, self._literals(after), strict=True)
                )
                keys += self._where(f"({condition}) AND {' AND '.join(equal)}", "DISTINCT")
            keys = list(dict.fromkeys(keys))
            is_a_range = condition == "TRUE" and len(self.columns) == 1
            yield KeyPage(keys, KeyRange(keys[0], after, len(keys)) if is_a_range else None, after)
            if is_last:
                return

    def ranges(self, after: str | None = None) -> Iterator[KeyPage]:
        """As `walk`, but only a page's ends are fetched, wherever they are enough to count it."""
        if any(len(index) == 1 and index[0]["Non_unique"] == "0" for index in self._indexes()):
            while first := self._following(after, 1):
                size = self._page_size.keys
                if not (last := self._following(after, 1, offset=size - 1)):
                    break
                after = last[0]
                yield KeyPage([], KeyRange(first[0], after, size), after)
        yield from self.walk(after=after)

    def matching(self, condition: str, most: int | None = None) -> Iterator[list[str]]:
        """As `walk`, in no order, so that MySQL may choose any index. Past `most`, some may be left out."""
        keys = self._where(f"({condition}) LIMIT {(most or _KEYS_AT_ONCE) + 1}", "DISTINCT")
        if most or len(keys) <= _KEYS_AT_ONCE:
            yield from paged(keys)
        else:
            del keys
            for page in self.walk(condition, size=_KEYS_AT_ONCE):
                yield from paged(page.keys)

    def between(self, column: str, keys: KeyRange) -> str:
        (kind,) = self.kind.parts
        return f"{kind.ordered(column)} BETWEEN {kind.literal(keys.first)} AND {kind.literal(keys.last)}"

    def within(self, keys: KeyRange) -> list[str]:
        return self._where(f"{self.between(self.columns[0], keys)} ORDER BY {self._order[0]}")

    def existing(self, keys: Sequence[str]) -> set[str]:
        """Those that a row of the table has."""
        return set(self._where(self.kind.among(self.columns, keys), "DISTINCT")).intersection(keys)

    def some(self, rows: int) -> list[str]:
        """Those of whichever rows are quickest to find."""
        return list(dict.fromkeys(self._where(f"TRUE LIMIT {rows}")))

    def spread(self) -> Iterator[str]:
        """A few from the start of the table, then from ever further in, and the highest."""
        for power in range(_SPREAD_POWERS):
            if not (found := self._where(f"TRUE LIMIT 1 OFFSET {2**power - 1}")):
                break
            yield from found
        yield from self._where(f"TRUE ORDER BY {self.columns[0]} DESC LIMIT 1")

    def estimated_count(self) -> int | None:
        """From the table's statistics, which know only of indexed columns."""
        counts = (index[: len(self.columns)][-1]["Cardinality"] for index in self._indexes())
        return int(next(counts, None) or 0) or None

    def statement(self, clauses: str, modifier: str = "") -> str:
        present = "".join(f"{column} IS NOT NULL AND " for column in self.columns)
        selected = ", ".join(self.kind.selected(self.columns)) or "1"
        return (
            f"SELECT {modifier} {selected} FROM {self.source.joined or self._table} WHERE {present}{clauses}"
        )

    def _indexes(self) -> list[list[dict[str, Any]]]:
        """The parts of each index that begins with the key."""
        indexes: dict[str, list[dict[str, Any]]] = {}
        for part in self._select(f"SHOW INDEX FROM {self._table}").dicts():
            indexes.setdefault(part["Key_name"], []).append(part)
        return [it for it in indexes.values() if it[0]["Column_name"] == self.source.columns[0].name]

    def _literals(self, key: str) -> list[str]:
        return [
            kind.literal(value) for kind, value in zip(self.kind.parts, self.kind.split(key), strict=True)
        ]

    def _following(
        self, after: str | None, limit: int, offset: int = 0, condition: str = "TRUE"
    ) -> list[str]:
        past = [] if after is None else self._literals(after)
        return self._where(f"({condition}) AND {keyset_page(self._order, past, limit, offset)}")

    def _where(self, clauses: str, modifier: str = "") -> list[str]:
        result = self._select(self.statement(clauses, modifier))
        return self.kind.from_selected([column.raw for column in result.columns])


class ViewKeys:
    """Those of any of several tables, as a UNION has. With no tables, the one key of a view that has none."""

    def __init__(self, tables: Sequence[TableKeys]) -> None:
        self.tables = tables

    def walk(self, after: str | None = None) -> Iterator[KeyPage]:
        """A page's `resume` goes on after it."""
        if len(self.tables) == 1:
            yield from self.tables[0].walk(after=after)
        elif not self.tables:
            yield KeyPage([""])
        else:
            for place, table, start in resumed({str(at): it for at, it in enumerate(self.tables)}, after):
                for page in table.walk(after=start):
                    met = ViewKeys(self.tables[: int(place)]).existing(page.keys) if int(place) else set()
                    if keys := [key for key in page.keys if key not in met]:
                        yield KeyPage(keys, None, f"{place}\n{page.resume}")

    def existing(self, keys: Sequence[str]) -> set[str]:
        if not self.tables:
            return {""}.intersection(keys)
        found: set[str] = set()
        for number, table in enumerate(self.tables):
            if (rest := [key for key in keys if key not in found]) or not number:
                found |= table.existing(rest)
        return found

    def some(self, rows: int) -> list[str]:
        return next(filter(None, (table.some(rows) for table in self.tables)), []) if self.tables else [""]

    def spread(self) -> Iterator[str]:
        return (key for table in self.tables for key in table.spread())

    def within(self, keys: KeyRange) -> list[str]:
        return self.tables[0].within(keys)

    def estimated_count(self) -> int | None:
        return sum(table.estimated_count() or 0 for table in self.tables) or None


def resumed(tables: dict[str, TableKeys], after: str | None) -> Iterator[tuple[str, TableKeys, str | None]]:
    """Each that a walk has not finished, with its label and the key to go on after."""
    label, _, key = (after or "").partition("\n")
    labels = list(tables)
    for each in labels[labels.index(label) if label in tables else 0 :]:
        yield each, tables[each], key if each == label else None
