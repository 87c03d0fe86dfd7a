"""Walks a plan's routes: from the values of changed rows, or from the clock, to the keys to refresh."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise

from cdc.apply.views.isolation import Isolation
from cdc.apply.views.keys import KeyType, value_type
from cdc.apply.views.listing import TableKeys, ViewKeys
from cdc.apply.views.naming import Key, among
from cdc.apply.views.paging import KeyPage, paged
from cdc.apply.views.query import MissingTableError, QueryFailedError, ViewQuery
from cdc.apply.views.shards import ShardedQuery
from cdc.apply.views.target import Rejected, Target
from cdc.config.names import TablePattern
from cdc.config.views import Join
from cdc.listeners.watch import PASS, Probe
from cdc.mysql.database import quote_name, quote_table
from cdc.plan.catalog import ANY_DATABASE, SHARD, Column
from cdc.plan.clock import Deadline, Moment
from cdc.plan.model import KeySource
from cdc.plan.routes import Hop, Route, Way
from cdc.plan.sql import KeyedSql

_SOME_MOMENT = Moment("2000-01-01 00:00:00.000000", "2000-01-01 00:00:00.000000", "946684800")
_WIDEST_CHARSET = "utf8mb4"


class PassNeededError(Exception):
    """Nothing leads to the keys, so all must be looked at."""


class Lookups:
    def __init__(self, query: ViewQuery, target: Target) -> None:
        self._query, self._target, self._spec = query, target, query.spec

    def route(self, name: str) -> Route:
        """Raises `PassNeededError` for one that has no way, or that another plan has named."""
        if name == PASS:
            raise PassNeededError
        if name not in self._query.plan.routes:
            self._query.forget_plan()
        if not (route := self._query.plan.routes.get(name)) or route.way is Way.PASS:
            raise PassNeededError
        return route

    def probe(self) -> None:
        """Has the server judge each lookup, with no scan of a table."""
        for table, condition in self.conditions():
            next(table.matching(f"FALSE AND ({condition})"), None)

    def conditions(self) -> Iterator[tuple[TableKeys, str]]:
        """For no real value, of each join that the user declared and of each deadline."""
        for join in self._spec.join if self._spec.parameters else ():
            yield self._query.keys.tables[0], self.joined_to(join, [])
        for deadline in self._query.plan.deadlines:
            for route in (each for each in deadline.routes if each.way is not Way.PASS):
                source, condition = self.due_by(deadline, route, _SOME_MOMENT, _SOME_MOMENT)
                yield self._query.keys_of(source, None), condition

    def keys(
        self, route: Route, probes: Sequence[Probe], most: int | None, rejected: Rejected
    ) -> Iterator[list[str]]:
        """In pages. A value of a declared join that MySQL refuses goes to `rejected`."""
        if route.way is Way.JOIN:
            values = list(dict.fromkeys(probe.values[0] for probe in probes))
            yield from self.joined(self._spec.join[route.places[0] - 1], values, most, rejected)
        elif route.way is Way.PART:
            yield from self._stored_with(route, probes)
        elif route.way is Way.FIELD:
            if not self._target.can_search(route.entry_field):
                raise PassNeededError
            for page in self._target.keys_holding(route.entry_field, [probe.values[0] for probe in probes]):
                yield list(filter(self._query.key_type.is_canonical, page))
        else:
            places: defaultdict[tuple[str | None, str | None], list[Probe]] = defaultdict(list)
            for probe in probes:
                places[probe.database, probe.table].append(probe)
            for (database, table), some in places.items():
                if route.way is Way.KEYS:
                    yield from self._named(some, database, table)
                else:
                    yield from self._looked_up(route, [each.values for each in some], most, database, table)

    def joined(
        self, join: Join, texts: list[str], most: int | None, rejected: Rejected
    ) -> Iterator[list[str]]:
        query, values, spellings = self._query, self._values_of(join), dict[str, str]()
        for text in texts:
            try:
                spellings[values.kind.parts[0].equated(text)] = text
            except ValueError as error:
                rejected[text] = f"not a key: {error}"

        def walk(some: KeyPage) -> Iterator[list[str]]:
            return self._matching(
                query.plan.key_sources[0], self.joined_to(join, some.keys), most, None, None
            )

        isolation, refused = (
            Isolation(query, lambda: ViewKeys([values]), lambda it: next(walk(it), None)),
            Rejected(),
        )
        yield from isolation.in_parts(KeyPage(list(spellings)), walk, refused)
        rejected |= {spellings[value]: reason for value, reason in refused.items()}
        if join.field:
            # Entries whose rows went before the view was watching can be found only in the target.
            for page in self._target.keys_holding(join.field, list(spellings)):
                yield self.without_rows(page)

    def joined_to(self, join: Join, values: Sequence[str]) -> str:
        """A condition on the table of the keys: the rows that these values of the join's column lead to."""
        listed = self._values_of(join)
        (kind,) = listed.kind.parts
        if join.via:
            return kind.among(listed.columns[0], values)
        try:
            return KeyedSql(join.where or "", [join.column]).where(
                lambda _, column: kind.among(column, values)
            )
        except ValueError as error:
            raise self._spec.error(f"has a `join.where` that {error}.") from None

    def due(self, earlier: Moment, now: Moment) -> Iterator[list[str]]:
        """The keys whose entries the clock has changed between the two. Any call for a pass comes last."""
        plan = self._query.plan
        period = plan.period_seconds
        needs_pass = (plan.is_daily and earlier.dates != now.dates) or bool(
            period and int(earlier.unix) // period != int(now.unix) // period
        )
        for deadline in plan.deadlines:
            for route in deadline.routes:
                source, condition = self.due_by(deadline, route, earlier, now)
                if route.way is not Way.PASS:
                    yield from self._matching(source, condition, None, None, None)
                elif not needs_pass:
                    rows = f"SELECT 1 FROM {quote_table(source.table)} WHERE {condition} LIMIT 1"
                    shards = self._shards(None, None) if ANY_DATABASE in rows else [None]
                    needs_pass = any(self._query.select(self._query.bound(rows, it)).size for it in shards)
        if needs_pass:
            raise PassNeededError

    def due_by(self, deadline: Deadline, route: Route, earlier: Moment, now: Moment) -> tuple[KeySource, str]:
        return self._along(
            [Hop(deadline.table, (), route.sources), *route.hops], deadline.passed_between(earlier, now)
        )

    def lookup(self, route: Route, rows: Sequence[Sequence[str]]) -> tuple[KeySource, str]:
        """Where the keys are, and the condition that finds them."""
        first = route.hops[0]
        if not route.sources:
            return self._along(
                route.hops, " AND ".join(f"{quote_name(it.name)} IS NULL" for it in first.entered_by)
            )
        escape = self._query.database.connection().escape
        kinds: list[KeyType] = [value_type(column, escape) for column in route.sources]
        columns = list(map(_as_compared, first.entered_by, route.sources))
        return self._along(route.hops, among(kinds, columns, rows))

    def without_rows(self, keys: Sequence[str]) -> list[str]:
        """Those of the target's keys that no row has."""
        query, unusable = self._query, Rejected()

        def existing(page: KeyPage) -> set[str]:
            return query.keys.existing(page.keys)

        possible = KeyPage(list(filter(query.key_type.is_canonical, keys)))
        present = set(Isolation(query, lambda: query.keys, existing).in_parts(possible, existing, unusable))
        return [key for key in keys if key not in present and key not in unusable]

    def _along(self, hops: Sequence[Hop], condition: str) -> tuple[KeySource, str]:
        for hop, following in pairwise(hops):
            left, entered = (
                ", ".join(quote_name(it.name) for it in names)
                for names in (hop.left_by, following.entered_by)
            )
            condition = f"({entered}) IN (SELECT {left} FROM {quote_table(hop.table)} WHERE {condition})"
        return KeySource(hops[-1].table, hops[-1].left_by), condition

    def _looked_up(
        self,
        route: Route,
        rows: list[tuple[str, ...]],
        most: int | None,
        database: str | None,
        table: str | None,
    ) -> Iterator[list[str]]:
        try:
            yield from self._matching(*self.lookup(route, rows), most, database, table)
        except (QueryFailedError, MissingTableError, ValueError, ArithmeticError):
            # As for a shard that is gone. A pass needs no value, and fails if the view itself does.
            raise PassNeededError from None

    def _matching(
        self, source: KeySource, condition: str, most: int | None, database: str | None, table: str | None
    ) -> Iterator[list[str]]:
        query = self._query
        if not isinstance(query, ShardedQuery):
            yield from query.keys_of(source, None).matching(condition, most)
            return
        shards, found = self._shards(database, table), list[str]()
        is_in_shards = ANY_DATABASE in query.keys_of(source, None).statement(condition)
        for shard in shards if is_in_shards or self._spec.shard_part else shards[:1]:
            for page in query.keys_of(source, shard).matching(condition, most):
                found += (keys := query.whole_keys(page, shard))
                query.hints.note(keys, shard if source.table == SHARD else None)
                if len(found) > (most or query.page_size.keys):
                    yield found
                    found = []
        yield found

    def _named(self, probes: list[Probe], database: str | None, table: str | None) -> Iterator[list[str]]:
        query, is_new = self._query, dict[str, bool]()
        for probe in probes:
            with suppress(ValueError):  # then the value equals no key
                values = [
                    kind.equated(it) for kind, it in zip(query.own_key.parts, probe.values, strict=True)
                ]
                key = query.own_key.join(values)
                is_new[key] = is_new.get(key, False) or probe.is_new
        if not isinstance(query, ShardedQuery):
            yield list(is_new)
            return
        if database and table:
            keys = dict(
                zip(
                    query.whole_keys(list(is_new), shard := TablePattern(database, table)),
                    is_new.values(),
                    strict=True,
                )
            )
            query.hints.note(keys, shard)
            if self._spec.shard_part != "table" and (new := [key for key in keys if keys[key]]):
                query.hints.note(self._target.fetch(new), None)  # another shard has given it an entry
            yield list(keys)
        else:
            shards = self._shards(database, None) if self._spec.shard_part else [SHARD]
            yield from paged(
                dict.fromkeys(key for it in shards for key in query.whole_keys(list(is_new), it))
            )

    def _stored_with(self, route: Route, probes: Sequence[Probe]) -> Iterator[list[str]]:
        key, offset = self._query.key_type, bool(self._spec.shard_part)
        kinds = [key.parts[offset + place] for place in route.places]
        wanted = {
            tuple(kind.equated(it) for kind, it in zip(kinds, probe.values, strict=True)) for probe in probes
        }
        for page in self._target.stored_keys():
            keys = ((each, key.split(each)) for each in page if key.is_canonical(each))
            yield [each for each, parts in keys if tuple(parts[offset + it] for it in route.places) in wanted]

    def _shards(self, database: str | None, table: str | None) -> Sequence[TablePattern]:
        assert isinstance(self._query, ShardedQuery)
        if database and table:
            return [TablePattern(database, table)]
        return [each for each in self._query.shards() if database in (None, each.database)]

    def _values_of(self, join: Join) -> TableKeys:
        query, plan = self._query, self._query.plan
        name, column = (plan.key_sources[0].table, join.via) if join.via else (join.table, join.column)
        if (join.table, join.column.lower()) not in plan.declared_columns:
            query.select(
                f"SELECT {quote_name(join.column)} FROM {quote_table(join.table)} LIMIT 0"
            )  # which says why
        columns = (plan.declared_columns[name, column.lower()],)
        kind = Key([value_type(columns[0], query.database.connection().escape)])
        return TableKeys(query.select, query.page_size, KeySource(name, columns), kind)


def _as_compared(column: Column, other: Column) -> str:
    """Beside a literal, a column goes by its own collation. Beside a wider column, it goes by that one's."""
    name, own, theirs = quote_name(column.name), column.collation or "", other.collation or ""
    charsets = own.partition("_")[0], theirs.partition("_")[0]
    is_wider = charsets[1].startswith("utf") and (
        not charsets[0].startswith("utf") or charsets[1] == _WIDEST_CHARSET
    )
    if own and is_wider and charsets[0] != charsets[1]:
        return f"CONVERT({name} USING {charsets[1]}) COLLATE {theirs}"
    return name
