"""A view over shards. Its query means what it would over all their rows, and goes only to those with the key.

Asking a thousand shards about a key is slow. So a change or a walk leaves a hint of where it met the key,
and where an entry is one row, that shard's row is taken. The others are asked if it has none, or if
there is a sign that the key is in two.
"""

import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice

from cdc.apply.views.listing import TableKeys, ViewKeys, resumed
from cdc.apply.views.paging import KeyPage, paged
from cdc.apply.views.query import MissingTableError, ViewQuery
from cdc.apply.views.query_result import QueryResult
from cdc.config.names import TablePattern
from cdc.mysql.database import quote_name, quote_table
from cdc.plan.catalog import ANY_DATABASE, ANY_TABLE, SHARD, Catalog
from cdc.plan.model import KeySource

_MOST_HINTS = 40_000  # the pages that a pass has under way
_VALUES_A_STATEMENT, _SHARDS_A_STATEMENT = 20_000, 200
_SEEN_BITS = 1 << 26

Shards = tuple[TablePattern, ...]


class Hints:
    """Any thread may use it."""

    def __init__(self) -> None:
        self._shards: dict[str, TablePattern | None] = {}  # None for a key that may be in several
        self._lock = threading.Lock()

    def note(self, keys: Iterable[str], shard: TablePattern | None) -> None:
        with self._lock:
            known = self._shards
            for key in keys:
                known[key] = shard if known.pop(key, shard) == shard else None
            for key in list(islice(known, max(len(known) - _MOST_HINTS, 0))):
                del known[key]

    def of(self, key: str) -> TablePattern | None:
        return self._shards.get(key)

    def settle(self, key: str, shards: Shards) -> None:
        with self._lock:
            if len(shards) > 1:
                self._shards[key] = None
            else:
                self._shards.pop(key, None)


class _Seen:
    """A Bloom filter. It is wrong about one key in 300 at five million, which costs only time."""

    def __init__(self) -> None:
        self._bits = bytearray(_SEEN_BITS // 8)

    def add(self, key: str) -> bool:
        """Whether it may have been added before."""
        number, bits, was_there = hash(key), self._bits, True
        for bit in (number % _SEEN_BITS, (number >> 19) % _SEEN_BITS, (number >> 38) % _SEEN_BITS):
            if not bits[bit >> 3] >> (bit & 7) & 1:
                bits[bit >> 3] |= 1 << (bit & 7)
                was_there = False
        return was_there


class ShardedQuery(ViewQuery):
    @property
    def hints(self) -> Hints:
        hints: Hints = self.shared.extras.setdefault("hints", Hints())
        return hints

    @property
    def keys(self) -> ViewKeys:
        return _ShardedKeys(self) if self.spec.parameters or self.spec.shard_part else ViewKeys([])

    @property
    def reads_ranges(self) -> bool:
        return False

    def shards(self) -> list[TablePattern]:
        """As they are now."""
        assert self.spec.table
        with self.errors():
            if not (shards := Catalog(self.database).shards(self.spec.table)):
                raise MissingTableError(
                    "mysql", f"{self.spec.origin} has no shard: no table is {self.spec.table}."
                )
        self.shared.extras["sample"] = shards[0]
        return shards

    def bound(self, sql: str, shard: TablePattern | None = None) -> str:
        if ANY_DATABASE not in sql:
            return sql
        shard = shard or self.shared.extras.get("sample") or self.shards()[0]
        for stand_in, name in ((f"{ANY_DATABASE}.{ANY_TABLE}", str(shard)), (ANY_DATABASE, shard.database)):
            if f"'{stand_in}'" in sql:
                sql = sql.replace(f"'{stand_in}'", self.database.literal(name))
        sql = sql.replace(quote_name(ANY_DATABASE), quote_name(shard.database))
        return sql.replace(quote_name(ANY_TABLE), quote_name(shard.table))

    def doubt(self, keys: Iterable[str]) -> None:
        self.hints.note(keys, None)

    def forget_plan(self) -> None:
        super().forget_plan()
        self.shared.extras.pop("sample", None)

    def keys_of(self, source: KeySource, shard: TablePattern | None) -> TableKeys:
        """Their keys lack the shard's own part."""
        return TableKeys(
            lambda sql: self.select(self.bound(sql, shard)), self.page_size, source, self.own_key
        )

    def whole_keys(self, keys: list[str], shard: TablePattern) -> list[str]:
        if not (part := self.spec.shard_part):
            return keys
        label = str(shard) if part == "table" else shard.database
        return [self.key_type.join([label, *self.own_key.split(key)]) for key in keys]

    def by_place(self, keys: Iterable[str]) -> dict[str, dict[str, str]]:
        """By the shard's part of each key, if it has one: its other parts, and the whole key."""
        found: defaultdict[str, dict[str, str]] = defaultdict(dict)
        for key in keys:
            label, *values = self.key_type.split(key) if self.spec.shard_part else ("", key)
            found[label][self.own_key.join(values) if self.spec.shard_part else key] = key
        return found

    def shards_at(self, label: str, shards: Sequence[TablePattern]) -> list[TablePattern]:
        part = self.spec.shard_part
        return [
            each for each in shards if not part or label == (str(each) if part == "table" else each.database)
        ]

    def located(
        self, source: KeySource, keys: list[str], shards: Sequence[TablePattern]
    ) -> dict[str, Shards]:
        """The shards that have rows of each key."""
        found: defaultdict[str, Shards] = defaultdict(tuple)
        listed = self.keys_of(source, None)
        one = listed.statement(self.own_key.among(listed.columns, keys), "DISTINCT {},")
        step = max(1, min(_VALUES_A_STATEMENT // max(len(keys), 1), _SHARDS_A_STATEMENT))
        for first in range(0, len(shards) if keys else 0, step):
            parts = enumerate(shards[first : first + step], first)
            sql = " UNION ALL ".join(self.bound(one.replace("{}", str(at), 1), shard) for at, shard in parts)
            places, *columns = self.select(sql).columns
            for place, key in zip(
                places.raw, self.own_key.from_selected([it.raw for it in columns]), strict=True
            ):
                found[key] += (shards[int(place)],)
        return found

    def read(self, page: KeyPage) -> list[QueryResult]:
        parts: list[QueryResult] = []
        rest, plan = page.keys, self.plan
        if self.spec.holds_one_row and plan.shards.is_unique:
            hinted: defaultdict[TablePattern | None, list[str]] = defaultdict(list)
            for key in rest:
                hinted[self.hints.of(key)].append(key)
            for shard in filter(None, hinted):
                for keys in self.by_place(hinted[shard]).values():
                    with suppress(MissingTableError):  # the shard has been dropped since
                        parts += self._read_in((shard,), keys)
            answered = {key for part in parts for key in part.keys}
            rest = [key for key in rest if key not in answered]
        everywhere = self.shards() if rest or not parts else []
        for label, keys in self.by_place(rest).items():
            if shards := tuple(self.shards_at(label, everywhere)):
                for where, some in self._grouped(keys, shards).items():
                    parts += self._read_in(where, some)
        empty = QueryResult([], [], {}) if parts else self.no_rows()
        return [QueryResult.merged(parts or [empty])._replace(asked=page.keys)]

    def _grouped(self, keys: dict[str, str], shards: Shards) -> dict[Shards, dict[str, str]]:
        if len(shards) == 1 or not (columns := self.plan.shards.key):
            return {shards: keys}
        found = self.located(KeySource(SHARD, columns), list(keys), shards)
        groups: defaultdict[Shards, dict[str, str]] = defaultdict(dict)
        for own, key in keys.items():
            self.hints.settle(key, where := found.get(own, ()))
            # Any shard will do for a key that is in none: COUNT(*) has a row even so.
            groups[where or shards[:1]][own] = key
        return groups

    def _read_in(self, shards: Shards, keys: dict[str, str]) -> Iterator[QueryResult]:
        page, as_one = KeyPage(list(keys)), len(shards) > 1 and self.plan.shards.alias is not None
        binders = (
            [partial(self._in_union, shards, page.keys)]
            if as_one
            else [partial(self.bound, shard=it) for it in shards]
        )
        for found in (found for bind in binders for found in self.read_with(page, bind)):
            # MySQL may also give rows of other spellings, which another shard may be asked about.
            rows = [row for row, key in enumerate(found.keys) if key in keys]
            yield found.only(rows)._replace(keys=[keys[found.keys[row]] for row in rows])

    def _in_union(self, shards: Shards, keys: list[str], sql: str) -> str:
        plan = self.plan
        columns = ", ".join(map(quote_name, plan.shards.columns)) or "1"
        key = [quote_name(column.name) for column in plan.shards.key]
        condition = self.own_key.among(key, keys) if key else "TRUE"
        rows = (f"SELECT {columns} FROM {quote_table(it)} WHERE {condition}" for it in shards)
        alias = "" if plan.shards.alias else " cdc_shards"
        return sql.replace(quote_name(ANY_DATABASE, ANY_TABLE), f"({' UNION ALL '.join(rows)}){alias}")


class _ShardedKeys(ViewKeys):
    def __init__(self, query: ShardedQuery) -> None:
        self._query, self._sources = query, query.plan.key_sources
        self.tables = [query.keys_of(source, None) for source in self._sources]

    def walk(self, after: str | None = None) -> Iterator[KeyPage]:
        query, places = self._query, self._places()
        if not self._sources:  # each shard has one entry
            labels = dict.fromkeys(key for shard in query.shards() for key in query.whole_keys([""], shard))
            yield from map(KeyPage, paged(labels))
        seen = _Seen() if query.spec.shard_part != "table" else None
        tables = {label: query.keys_of(*place) for label, place in places.items()}
        for label, table, start in resumed(tables, after):
            shard = places[label][1]
            for page in table.walk(after=start):
                keys = query.whole_keys(page.keys, shard)
                query.hints.note(keys, shard if table.source.table == SHARD else None)
                query.hints.note([key for key in keys if seen.add(key)] if seen else (), None)
                yield KeyPage(keys, None, f"{label}\n{page.resume}")

    def existing(self, keys: Sequence[str]) -> set[str]:
        query, found = self._query, set[str]()
        everywhere = query.shards()
        for label, own in query.by_place(keys).items():
            if (shards := query.shards_at(label, everywhere)) and not self._sources:
                found.update(own.values())
            for source in self._sources if shards else ():
                located = query.located(source, list(own), shards if _is_sharded(source) else shards[:1])
                found.update(own[key] for key in located if key in own)
        return found

    def some(self, rows: int) -> list[str]:
        return next((page.keys[:rows] for page in self.walk() if page.keys), [])

    def spread(self) -> Iterator[str]:
        query = self._query
        for source, shard in self._places().values():
            yield from query.whole_keys(list(query.keys_of(source, shard).spread()), shard)

    def estimated_count(self) -> int | None:
        """As if all shards were like the first."""
        return (super().estimated_count() or 0) * len(self._query.shards()) or None

    def _places(self) -> dict[str, tuple[KeySource, TablePattern]]:
        shards, each_counts = self._query.shards(), self._query.spec.shard_part
        return {
            f"{number} {shard}": (source, shard)
            for number, source in enumerate(self._sources)
            for shard in (shards if _is_sharded(source) or each_counts else shards[:1])
        }


def _is_sharded(source: KeySource) -> bool:
    return source.table.database == ANY_DATABASE or ANY_DATABASE in source.joined
