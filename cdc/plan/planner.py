"""Makes a view's plan. What the user declared adds to what the SQL shows, and takes nothing away."""

import re
import threading
from collections.abc import Sequence

from cdc.config.model import suggestion
from cdc.config.names import TablePattern
from cdc.config.sql_text import found_in
from cdc.config.views import Join, ViewSpec
from cdc.mysql.database import quote_name, quote_table
from cdc.plan.cascades import cascades_into, goes_by_parent, routes_after
from cdc.plan.catalog import ANY_DATABASE, SHARD, Catalog, Column, Table, in_shard
from cdc.plan.clock import DEFAULT_PERIOD_SECONDS, NOW, Deadline, as_deadline, needs_only_the_date
from cdc.plan.key_sources import key_sources
from cdc.plan.model import Doubt, KeySource, Plan, Trigger
from cdc.plan.occurrences import Analysis, Block, Occurrence, UnreadableQueryError
from cdc.plan.routes import Context, Hop, Route, Way, contexts, full_pass
from cdc.plan.shards import shard_use
from cdc.plan.sql import CLOCK_CALL, with_any_shard

_VOLATILE = (
    r"(?<!\.)(?:RAND|RANDOM_BYTES|UUID|UUID_SHORT|SYS_GUID|CONNECTION_ID|LAST_INSERT_ID|FOUND_ROWS|ROW_COUNT"
    r"|NEXTVAL|LASTVAL|LOAD_FILE|GET_LOCK|IS_FREE_LOCK|IS_USED_LOCK)\s*\(|(?<!@)@\w+"
)
_NAME = r"`(?:[^`]|``)+`|[\w$]+"
_QUALIFIED = rf"(?P<database>{_NAME})\s*\.\s*(?P<table>{_NAME})"
_UNLOGGED_DATABASES = ("information_schema", "performance_schema")
_UNLOGGED_ENGINES = ("FEDERATED", "MRG_MYISAM", "CONNECT", "SPIDER")
_DECLARE = (
    "Name every table that it reads, with `table`, `key` and `join`. "
    'Or set refresh_every = "5m", to refresh all of it on that period.'
)
_KEPT_PLANS = 5000

_plans: dict[object, tuple[object, Plan]] = {}
_lock = threading.Lock()


class _AbsentError(Exception):
    """A table that the query names."""


def plan_for(spec: ViewSpec, catalog: Catalog) -> Plan:
    """The last one, if the catalog still shows the tables that it was made from."""
    inputs = spec.model_dump_json(include={"query", "key", "changed", "refresh_at", "refresh_every", "live"})
    key = inputs, spec.table, spec.join, spec.shard_part, catalog.logs_cascades
    shards = catalog.shards(spec.table) if spec.table and spec.is_sharded else []
    # Shards are alike, but for their foreign keys.
    databases = {each.database for each in shards}
    said = shards[:1], {each for each in catalog.children if each.database in databases} if shards else ()
    known = _plans.get(key)
    if known and known[0] == said and all(catalog.table(n) == t for n, t in known[1].tables.items()):
        return known[1]
    plan = _Planner(spec, catalog, shards).plan
    with _lock:
        _plans[key] = said, plan
        if len(_plans) > _KEPT_PLANS:
            del _plans[next(iter(_plans))]
    return plan


class _Planner:
    def __init__(self, spec: ViewSpec, catalog: Catalog, shards: list[TablePattern]) -> None:
        self.plan = Plan()
        self._spec, self._catalog, self._shards = spec, catalog, shards
        self._parameters, self._sql = spec.parameters, with_any_shard(spec.query)
        self._clocks: list[str] = []  # functions that no deadline accounts for
        self._own_table = SHARD if spec.is_sharded else spec.table
        # A released view has `table` and `key`, and vouches that `join` has all else.
        self._is_by_hand = bool(spec.table and (spec.key or not spec.parameters))
        self._is_opaque = False  # it may read any column of the tables that it declares
        self._fields_of: dict[tuple[TablePattern, Route], dict[str, str]] = {}
        analysis = self._analysis()
        self._note_volatile(self._sql)
        self._add_declared_key()
        if analysis:
            self._follow(analysis)
        self._add_declared_feeds(analysis)
        self._finish()

    def _table(self, name: TablePattern) -> Table | None:
        if name.database == ANY_DATABASE and self._spec.table:
            name = in_shard(name, self._shards[0] if self._shards else self._spec.table)
        self.plan.tables[name] = table = self._catalog.table(name) if name.database else None
        return table

    def _spelt(self, name: TablePattern) -> TablePattern:
        """As the binlog has it."""
        return table.name if name.database != ANY_DATABASE and (table := self._table(name)) else name

    def _read_table(self, name: TablePattern) -> Table:
        if name.database.lower() in _UNLOGGED_DATABASES:
            raise UnreadableQueryError(f"reads {name}, whose changes are not in the binlog")
        if not (table := self._table(name)):
            self.plan.absent += [name] * bool(name.database)
            raise _AbsentError
        if table.engine is None:
            self.plan.sql_views.append(table.name)
            self._note_volatile(table.definition)
        if str(table.engine).upper() in _UNLOGGED_ENGINES:
            self._doubt(f"reads {table.name}, whose changes are not in the binlog.")
        return table

    def _analysis(self) -> Analysis | None:
        try:
            return Analysis(self._sql, self._read_table)
        except UnreadableQueryError as error:
            self._doubt(f"{error}, so cdc cannot tell what it depends on.")
        except _AbsentError:
            pass  # the query fails, and says so
        self._is_opaque = True
        self._watch_all_named(self._sql, set())
        return None

    def _watch_all_named(self, sql: str, seen: set[TablePattern]) -> None:
        """For SQL that is not understood: each table whose name stands in it."""
        self._clocks += (call["function"] or call["keyword"] for call in found_in(sql, CLOCK_CALL))
        for found in found_in(re.sub(r"/\*M?!", " ", sql), _QUALIFIED):
            name = TablePattern(
                *(found[part].strip("`").replace("``", "`") for part in ("database", "table"))
            )
            if name not in seen:
                seen.add(name)
                self._watch_whole(name, seen)

    def _watch_whole(self, name: TablePattern, seen: set[TablePattern]) -> None:
        if not (table := self._table(name)):
            return
        if table.engine is None:
            self.plan.sql_views.append(table.name)
            self._watch_all_named(table.definition, seen)
            if not table.definition:
                self._clocks.append("NOW")  # so a pass on a period makes up for what is not declared
                self._doubt(
                    f"reads the SQL view {table.name}, whose definition it may not see.", _grant(table)
                )
        elif name not in (self._own_table, *(join.table for join in self._spec.join)) or not self._is_by_hand:
            self._watch(name, table, [full_pass("cdc cannot read the query")], None, "the query reads it")

    def _note_volatile(self, sql: str) -> None:
        for found in found_in(sql, _VOLATILE):
            used = found[0].rstrip("( ") + "()" * found[0].endswith("(")
            self._doubt(f"uses {used}, whose value changes with no write.")

    def _doubt(self, text: str, first_fix: str = "") -> None:
        self._is_opaque = True
        is_accepted = self._is_by_hand or self._spec.refresh_every
        doubts = self.plan.doubts if is_accepted else self.plan.refusals
        fix = _DECLARE.replace("Name", "Or name") if first_fix else _DECLARE
        doubt = Doubt(text, first_fix if is_accepted else f"{first_fix} {fix}".strip(), is_about_sql=True)
        if doubt not in doubts:
            doubts.append(doubt)

    def _columns(
        self, name: TablePattern, wanted: Sequence[str], is_needed: bool = True
    ) -> tuple[Column, ...] | None:
        """That the declaration names."""
        if not (table := self._table(name)):
            self.plan.absent.append(name)
            return None
        missing = [each for each in wanted if each.lower() not in table.columns]
        for each in missing:
            nearest = suggestion(each, (column.name for column in table.columns.values()))
            (self.plan.refusals if is_needed else self.plan.mistakes).append(
                Doubt(f"names `{each}`, which {table.name} lacks.", nearest)
            )
        found = {(name, it.lower()): table.columns[it.lower()] for it in wanted if it not in missing}
        self.plan.declared_columns |= found
        return None if missing else tuple(found.values())

    def _add_declared_key(self) -> None:
        spec, name = self._spec, self._own_table
        if not (name and spec.parameters and (table := self._table(name))):
            return
        has_key = spec.key or table.columns.keys() >= set(spec.parameters)
        if has_key and (columns := self._columns(name, spec.key or spec.parameters)):
            self.plan.key_sources.append(KeySource(self._spelt(name), columns))

    def _follow(self, analysis: Analysis) -> None:
        for name in analysis.functions:
            self._doubt(f"calls the stored function `{name}`, and cdc cannot tell what that reads.")
        for each in analysis.occurrences:
            each.name = self._spelt(each.name)
        cached: dict[Block, list[Context]] = {}

        def contexts_of(block: Block) -> list[Context]:
            return cached.get(block) or cached.setdefault(block, contexts(block))

        routes = {each: self._routes(each, contexts_of(each.block)) for each in analysis.occurrences}
        for each, own in routes.items():
            if each.table.engine is None:
                self._watch_whole(each.name, set())
                continue
            fields = self._fields(each, analysis, contexts_of(each.block))
            self._fields_of |= {(each.name, route): fields for route in own}
            is_whole = each.is_under_star and each.read >= each.table.columns.keys()
            why = f"the query reads it as `{each.alias}`" if each.alias else "the query reads it"
            self._watch(each.name, each.table, own, None if is_whole else each.read, why, fields)
            self._bears(each.name, None if each.is_under_star else analysis.unqualified)
        self._clocks += (call.expressions[0].name for call in analysis.other_clocks)
        for comparison in analysis.clock_comparisons:
            if (found := as_deadline(comparison)) and found[0].table.engine:
                self.plan.deadlines.append(Deadline(found[0].name, *found[1:], routes[found[0]]))
            else:
                self._clocks += re.findall(r"'([A-Z_]{3,})'", comparison.moment.sql())
        if self._parameters:
            self._add_key_sources(analysis, routes)
        self.plan.shards = shard_use(self._sql, analysis, routes, self.plan.key_sources)

    def _routes(self, occurrence: Occurrence, alternatives: list[Context]) -> list[Route]:
        found = [context.routes(occurrence, self._parameters) for context in alternatives]
        if all(found):
            return list(dict.fromkeys(route for routes in found for route in routes))
        return [full_pass(f"no equality leads from {occurrence.alias or occurrence.table.name} to the key")]

    def _fields(
        self, occurrence: Occurrence, analysis: Analysis, alternatives: list[Context]
    ) -> dict[str, str]:
        """By column, fields that show which entries a row is in, where its deletion can only end them."""
        (branch, *others), (context, *more) = analysis.result.branches, alternatives
        if others or more or not branch.is_plain or occurrence.block is not branch.block:
            return {}
        return {
            column.name.lower(): output.name
            for output in branch.outputs
            if output.variable and output.name != "_id"
            for column in context.columns_like(output.variable, occurrence)
        }

    def _watch(
        self,
        name: TablePattern,
        table: Table,
        routes: list[Route],
        read: set[str] | None,
        why: str,
        fields: dict[str, str] | None = None,
    ) -> None:
        if not self._spec.live and name == self._key_table:
            return
        read = None if read is None else self._with_formulas(table, read)
        self._bears(name, read)
        columns = None if read is None else frozenset(read)
        self.plan.triggers += (Trigger(name, route, columns, why) for route in routes)
        if table.foreign_keys is None:
            grant = f"GRANT SELECT ON {quote_table(table.name)} to the account."
            self._doubt(f"may not see the foreign keys of {table.name}.", grant)
        if not self._catalog.logs_cascades:
            places = [name]
            if name.database == ANY_DATABASE:
                places = [
                    it for shard in self._shards if (it := in_shard(name, shard)) in self._catalog.children
                ]
            for real in filter(None, map(self._table, dict.fromkeys(places))):
                self._watch_cascades(name, real, routes, columns, fields or {})

    @property
    def _key_table(self) -> TablePattern | None:
        return self.plan.key_sources[0].table if self.plan.key_sources else self._own_table

    def _watch_cascades(
        self,
        name: TablePattern,
        table: Table,
        routes: list[Route],
        read: frozenset[str] | None,
        fields: dict[str, str],
    ) -> None:
        for cascade in cascades_into(table, self._table):
            key, origin = cascade.foreign_key, self._table(cascade.origin)
            assert key
            self._bears(name, {*key.columns})
            self._bears(cascade.origin, {*(cascade.cause or ()), *(it for _, it in cascade.known)})
            if cascade.changed is not None and read is not None and not cascade.changed & read:
                continue
            operation = "delete" if cascade.cause is None else "update"
            why = f"it cascades to {table.name}, by the foreign key {key.name}"
            for route in routes:
                if not origin:
                    self.plan.absent.append(cascade.origin)
                    found = [full_pass(f"the account does not see {cascade.origin}")]
                elif goes_by_parent(route, key, self._table(key.parent)):
                    continue
                else:
                    found = routes_after(cascade, table, name, route, origin, fields)
                self.plan.triggers += (
                    Trigger(cascade.origin, it, cascade.cause, why, (operation,)) for it in found
                )

    def _with_formulas(self, table: Table, read: set[str]) -> set[str]:
        """A generated column changes with those that it is made of."""
        found = [name for name in sorted(read) if name in table.columns]
        for name in found:
            formula = table.columns[name].formula
            self._clocks += (call["function"] or call["keyword"] for call in found_in(formula, CLOCK_CALL))
            self._note_volatile(formula)
            words = {word.strip("`").lower() for word in re.findall(_NAME, formula)}
            found += (each for each in sorted(words & table.columns.keys()) if each not in found)
        return set(found)

    def _bears(self, name: TablePattern, columns: set[str] | None) -> None:
        known = self.plan.columns.get(name, set())
        self.plan.columns[name] = None if known is None or columns is None else known | columns

    def _add_key_sources(self, analysis: Analysis, routes: dict[Occurrence, list[Route]]) -> None:
        found, unlisted = key_sources(analysis, routes, self._parameters)
        if unlisted and not self.plan.key_sources:
            self._refuse_unlisted(unlisted)
        self.plan.key_sources = list(dict.fromkeys(self.plan.key_sources + found))
        if not self._spec.live:
            self.plan.triggers = [each for each in self.plan.triggers if each.table != self._key_table]

    def _refuse_unlisted(self, names: Sequence[str]) -> None:
        text = (
            f"compares {' and '.join(f'`:{name}`' for name in names)} with no table's "
            "column, so its keys cannot be listed."
        )
        fix = (
            "Compare it with a column of a table or an SQL view. Or name a `table` and `key` that list them."
        )
        if (doubt := Doubt(text, fix, True)) not in self.plan.refusals:
            self.plan.refusals.append(doubt)

    def _add_declared_feeds(self, analysis: Analysis | None) -> None:
        spec, plan = self._spec, self.plan
        read = {each.name: each for each in analysis.occurrences} if analysis else {}

        def watch(name: TablePattern, route: Route, changed: tuple[str, ...], why: str) -> None:
            table, name = self._table(name), self._spelt(name)
            self._columns(name, changed, is_needed=False)
            columns = {each.lower() for each in (*changed, *(column.name for column in route.sources))}
            for trigger in plan.triggers if name in read else ():
                columns |= (trigger.columns or set()) if trigger.table == name else set()
            is_known = not self._is_opaque and (name in read or changed)
            if table and table.engine:
                fields = self._fields_of.get((name, route))
                self._watch(name, table, [route], columns if is_known else None, why, fields)

        for name in filter(None, [self._own_table, *(join.table for join in spec.join)] if analysis else ()):
            if not self._table(name):
                text = f"names {name}, which does not exist, or which the account may not see."
                plan.mistakes.append(Doubt(text, "Correct the name, or grant SELECT on the table."))
        declared = next((each for each in plan.key_sources[:1] if not each.joined), None)
        if self._own_table and not self._table(self._own_table):
            plan.absent.append(self._own_table)
        elif self._own_table and not self._parameters:
            watch(self._own_table, Route(Way.KEYS), spec.changed, "it is the view's `table`")
        elif declared and (
            spec.changed or (self._own_table and declared.table == self._spelt(self._own_table))
        ):
            watch(declared.table, Route(Way.KEYS, declared.columns), spec.changed, "it has the view's keys")
        for number, join in enumerate(spec.join, 1):
            if columns := self._columns(join.table, [join.column]):
                route = self._route_of(join, Route(Way.JOIN, columns, places=(number,)), declared)
                watch(join.table, route, join.changed, "the view has a `join` for it")
        if declared:
            routes = [Route(Way.KEYS, declared.columns)]
            plan.deadlines += (Deadline(declared.table, value, NOW, routes) for value in spec.refresh_at)
        elif spec.refresh_at and self._own_table:
            plan.deadlines += (
                Deadline(self._own_table, it, NOW, [Route(Way.KEYS)]) for it in spec.refresh_at
            )
        elif spec.refresh_at and not plan.absent:
            plan.refusals.append(
                Doubt("has `refresh_at`, and no table that it is about.", "Name one: `table`.")
            )

    def _route_of(self, join: Join, route: Route, source: KeySource | None) -> Route:
        """A `via` that the SQL shows too is walked once."""
        if not self._parameters:
            return Route(Way.KEYS)
        if join.via and source and (via := self._columns(source.table, [join.via])):
            known = [each.route for each in self.plan.triggers if each.table == join.table]
            direct = Route(Way.KEYS, route.sources)
            if via == source.columns and direct in known and not (join.queues or join.field):
                return direct
            same = Route(Way.LOOKUP, route.sources, (Hop(source.table, via, source.columns),))
            self.plan.triggers = [
                each._replace(route=route) if (each.table, each.route) == (join.table, same) else each
                for each in self.plan.triggers
            ]
        return route

    def _finish(self) -> None:
        plan, spec = self.plan, self._spec
        for name in dict.fromkeys(plan.absent):
            self._bears(name, None)
            plan.triggers.append(Trigger(name, full_pass("the table is new"), None, "it does not exist yet"))
        merged: dict[object, Trigger] = {}
        for each in plan.triggers:
            known = merged.setdefault(place := (each.table, each.route, each.operations), each)
            both = None if known.columns is None or each.columns is None else known.columns | each.columns
            merged[place] = known._replace(columns=both)
        plan.triggers = list(merged.values())
        plan.deadlines = _distinct(plan.deadlines)
        plan.is_daily = bool(self._clocks) and needs_only_the_date(self._clocks)
        plan.period_seconds = spec.refresh_every
        if self._clocks and not plan.is_daily:
            plan.period_seconds = spec.refresh_every or DEFAULT_PERIOD_SECONDS
        if self._parameters and not (plan.key_sources or plan.absent or plan.refusals):
            self._refuse_unlisted(self._parameters)


def _distinct(deadlines: list[Deadline]) -> list[Deadline]:
    merged: dict[object, Deadline] = {}
    for each in deadlines:
        known = merged.setdefault(place := (each.table, each.value.strip("`").lower(), each.moment), each)
        merged[place] = known._replace(routes=list(dict.fromkeys([*known.routes, *each.routes])))
    return list(merged.values())


def _grant(view: Table) -> str:
    return f"Grant the account SHOW VIEW on {quote_name(view.name.database)}.*."
