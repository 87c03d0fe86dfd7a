"""The MySQL side of a view: the present rows of any of its keys."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from pymysql.constants import ER, FIELD_TYPE

from cdc.apply.views.connections import PooledDatabase
from cdc.apply.views.keys import KeyType, key_type
from cdc.apply.views.listing import TableKeys, ViewKeys
from cdc.apply.views.naming import Key
from cdc.apply.views.paging import KEY_SECONDS, KeyPage, PageSize
from cdc.apply.views.query_result import QueryResult, as_json
from cdc.config.names import TablePattern
from cdc.config.settings import MySQLSettings
from cdc.config.views import ViewSpec
from cdc.errors import OutageError, WorkerFailedError
from cdc.mysql.database import QueryError, QueryInterruptedError, quote_name, quote_table
from cdc.mysql.results import Limit, OverrunError, Result, utf8
from cdc.plan.catalog import Catalog, Column
from cdc.plan.model import KeySource, Plan
from cdc.plan.planner import plan_for
from cdc.plan.sql import Query, with_any_shard

_PLAN_KEPT_SECONDS = 5
_MISSING_TABLE = {ER.NO_SUCH_TABLE, ER.BAD_DB_ERROR}
_FIX = "Correct the declaration, or the table. Names need their database, as in shop.product."
_SHARD_NAME = Column("shard", "text")


class MissingTableError(OutageError):
    """A restore or a migration may be half done."""


class QueryFailedError(WorkerFailedError):
    """For some keys, or for all. `problem` quotes no row."""

    def __init__(self, spec: ViewSpec, problem: str, hint: str | None = None) -> None:
        super().__init__("mysql", f"{spec.origin} {problem}", hint or _FIX)
        self.problem = problem


class PageOverrunError(QueryFailedError):
    """The query took too long, or gave too much."""


@dataclass
class Shared:
    """What all the threads of one view know of it."""

    planned: tuple[Plan, Key, Key] | None = None
    stands_until: float = 0
    extras: dict[str, Any] = field(default_factory=dict)


class ViewQuery:
    """One thread at a time may use it."""

    def __init__(self, spec: ViewSpec, settings: MySQLSettings, shared: Shared | None) -> None:
        """One that is given `shared` works in the background."""
        self.spec, self.shared = spec, shared or Shared()
        self.page_size = PageSize()
        self._is_patient = False
        self.database = PooledDatabase(settings, shared is not None)
        self.use_query(with_any_shard(spec.query))

    def use_query(self, text: str) -> None:
        """The declared query, or a target's rewriting of it."""
        try:
            self.sql = Query(text, self.spec.parameters)
        except ValueError as error:
            raise self.spec.error(f"has a `query` that {error}.") from None

    def draft_plan(self) -> Plan:
        """As the catalog is now, whether or not the view can work by it."""
        with self.errors():
            return plan_for(self.spec, Catalog(self.database))

    def doubt(self, keys: Iterable[str]) -> None:
        """These have failed before, so they get no short cut."""

    def forget_plan(self) -> None:
        self.shared.stands_until = 0

    @property
    def plan(self) -> Plan:
        return self._planned()[0]

    @property
    def known_plan(self) -> Plan:
        """However old it is."""
        return (self.shared.planned or self._planned())[0]

    @property
    def key_type(self) -> Key:
        return self._planned()[1]

    @property
    def own_key(self) -> Key:
        """The parts that the query takes."""
        return self._planned()[2]

    @property
    def keys(self) -> ViewKeys:
        return ViewKeys([self.keys_of(source, None) for source in self.plan.key_sources])

    def keys_of(self, source: KeySource, shard: TablePattern | None) -> TableKeys:
        return TableKeys(self.select, self.page_size, source, self.own_key)

    def bound(self, sql: str, shard: TablePattern | None = None) -> str:
        """With a real shard's name, where it has a stand-in."""
        return sql

    @property
    def reads_ranges(self) -> bool:
        sources = self.plan.key_sources
        return len(sources) == 1 and self.sql.key_column == (
            sources[0].table,
            sources[0].columns[0].name.lower(),
        )

    def _planned(self) -> tuple[Plan, Key, Key]:
        shared = self.shared
        # Asked again now and then, since a column can be retyped under a running daemon.
        if not shared.planned or time.monotonic() > shared.stands_until:
            self.require_usable(plan := self.draft_plan())
            escape = self.database.connection().escape
            columns = plan.key_sources[0].columns if plan.key_sources else ()
            parts: list[KeyType] = []
            for slot, column in zip(
                reversed(self.spec.key_slots), [*reversed(columns), _SHARD_NAME], strict=False
            ):
                try:
                    parts.insert(0, key_type(column, escape, slot.spelling))
                except ValueError as error:
                    raise QueryFailedError(
                        self.spec, f"has `{column.name}`, a {column.type}, {error}."
                    ) from None
            shared.planned = plan, Key(parts), Key(parts[bool(self.spec.shard_part) :])
            shared.stands_until = time.monotonic() + _PLAN_KEPT_SECONDS
        return shared.planned

    def require_usable(self, plan: Plan) -> None:
        if plan.refusals or (self.spec.parameters and not plan.key_sources):
            self.field_names()  # the server's own objection says more
            for table in plan.absent:
                self.select(f"SELECT 1 FROM {quote_table(table)} LIMIT 0")
            for each in plan.refusals:
                raise QueryFailedError(self.spec, each.text, each.fix)
            raise MissingTableError(
                "mysql", f"{self.spec.origin} reads a table that has only just been made."
            )

    def statements(self, page: KeyPage) -> list[str]:
        """The SQL that `read` sends for these keys."""
        key = self.own_key
        if not self.sql.takes_many:
            return [self._for_one(key, key.split(each)) for each in page.keys]
        if (keys := page.range) and self.reads_ranges:
            table = self.keys.tables[0]
            return [self.sql.for_many(lambda columns: table.between(columns[0], keys), self._key_of(key))]
        return [self.sql.for_many(lambda columns: key.among(columns, page.keys), self._key_of(key))]

    def _for_one(self, key: Key, values: list[str]) -> str:
        return self.sql.where(
            lambda part, column: key.parts[part].exactly(column, values[part]),
            lambda part: key.parts[part].literal(values[part]),
        )

    def _key_of(self, key: Key) -> Callable[[list[str]], list[str]] | None:
        """Each row's key is asked for as further columns, unless the query gives it anyway."""
        return None if self.sql.place_of_key is not None and self.reads_ranges else key.selected

    def read(self, page: KeyPage) -> list[QueryResult]:
        """What each of its statements finds."""
        return self.read_with(page, self.bound)

    def read_with(self, page: KeyPage, bind: Callable[[str], str]) -> list[QueryResult]:
        key = self.own_key
        is_added = self._key_of(key) is not None
        results = self._within_limit(list(map(bind, self.statements(page))), page.size)
        if not self.sql.takes_many:
            return [
                self._found([each], [each] * len(result.columns[0].raw), result)
                for each, result in zip(page.keys, results, strict=True)
            ]
        (result,) = results
        if is_added:
            selected = result.columns[-len(key.parts) :]
            del result.names[-len(key.parts) :], result.columns[-len(key.parts) :]
        else:
            selected = [result.columns[self.sql.place_of_key or 0]]
        owners = key.from_selected([column.raw for column in selected])
        return [self._found(page.keys if page.is_listed else owners, owners, result)]

    def no_rows(self) -> QueryResult:
        """For the names and types of the columns. An aggregate has one row even so."""
        result = self.select(self.sql.for_no_key())
        return self._found([], [""] * len(result.columns[0].raw), result).only([])

    def _found(self, asked: list[str], keys: list[str], result: Result) -> QueryResult:
        columns = result.by_name()
        for name in self.spec.json_columns:
            try:
                if (column := columns.get(name)) and column.type != FIELD_TYPE.JSON:
                    columns[name] = as_json(column)
            except (ValueError, RecursionError):
                hint = "Correct that text, or take the column out of `json`."
                raise QueryFailedError(self.spec, f"has text in `{name}` that is not JSON.", hint) from None
        return QueryResult(asked, keys, columns)

    @contextmanager
    def patiently(self) -> Iterator[None]:
        """Reads get all the time that one key may take."""
        self._is_patient = True
        try:
            yield
        finally:
            self._is_patient = False

    def field_names(self) -> list[str]:
        """Runs the query for no key at all, so the server judges it."""
        with self.errors(reads_rows=False):
            return self.database.select(self.bound(self.sql.for_no_key())).names

    def select(self, sql: str) -> Result:
        with self.errors():
            return self.database.select(self.bound(sql))

    def _within_limit(self, statements: list[str], keys: int) -> list[Result]:
        started, size, results = time.monotonic(), 0, []
        limit = Limit(started + KEY_SECONDS) if self._is_patient else self.page_size.limit(keys)
        waited_before = self.database.waited_seconds
        try:
            with self.errors():
                for sql in statements:
                    deadline = limit.deadline + self.database.waited_seconds - waited_before
                    results.append(self.database.select(sql, limit=Limit(deadline, limit.size - size)))
                    size += results[-1].size
        except OverrunError:
            self.page_size.note_overrun(keys)
            problem = f"has a query that takes more than {limit.deadline - started:.0f} s."
            raise PageOverrunError(
                self.spec, problem, "`cdc check` names the indexes that it lacks."
            ) from None
        waited = self.database.waited_seconds - waited_before
        self.page_size.note_read(keys, size, time.monotonic() - started - waited)
        return results

    def column_types(self, database: str, table: str) -> dict[str, str]:
        shown = self.select(f"SHOW COLUMNS FROM {quote_name(database, table)}")
        names, types = (column.mapped(utf8) for column in shown.columns[:2])
        return dict(zip(names, types, strict=True))

    @contextmanager
    def errors(self, reads_rows: bool = True) -> Iterator[None]:
        try:
            yield
        except (QueryError, QueryInterruptedError) as error:
            self.forget_plan()
            if isinstance(error, QueryInterruptedError) and not reads_rows:
                raise
            if error.code in _MISSING_TABLE:
                problem = f"{self.spec.origin} cannot be read. {error.message}"
                raise MissingTableError("mysql", problem, _FIX) from None
            if (
                isinstance(error, QueryError)
                and error.may_quote_a_row
                and (reads_rows or error.is_about_a_value)
            ):
                hint = "Run the query for that key to see it."
                raise QueryFailedError(self.spec, f"cannot be read. {error.without_values}", hint) from None
            raise QueryFailedError(self.spec, f"cannot be read. {error.message}") from None
