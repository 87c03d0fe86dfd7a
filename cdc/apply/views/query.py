"""The MySQL side of a view: the present rows of any of its keys."""

import random
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import TypeVar

from pymysql.constants import ER

from cdc.apply.bisection import bisect
from cdc.apply.views.connections import PooledDatabase
from cdc.apply.views.keys import Escape, KeyType, TableKeys, key_type
from cdc.apply.views.paging import KEY_SECONDS, KeyPage, PageSize
from cdc.apply.views.query_result import QueryResult
from cdc.apply.views.spec import Join, ViewSpec
from cdc.apply.views.sql import KeyedSql, Query
from cdc.apply.views.target import Rejected
from cdc.config.declarations import TablePattern
from cdc.config.model import suggestion
from cdc.config.settings import MySQLSettings
from cdc.errors import OutageError, WorkerFailedError
from cdc.mysql.database import QueryError, QueryInterruptedError, quote_name
from cdc.mysql.results import Limit, OverrunError, Result, utf8
from cdc.worker import beat

S = TypeVar("S", bound=KeyedSql)


_COLUMNS_KEPT_SECONDS = 5
_MISSING_TABLE = {ER.NO_SUCH_TABLE, ER.BAD_DB_ERROR}
_FIX = "Correct the declaration, or the table. Names need their database, as in shop.product."


class MissingTableError(OutageError):
    """A restore or a migration may be half done."""


class QueryFailedError(WorkerFailedError):
    """For some keys, or for all. `problem` quotes no row."""

    def __init__(self, spec: ViewSpec, problem: str, hint: str | None = None) -> None:
        super().__init__("mysql", f"{spec.origin} {problem}", hint or _FIX)
        self.problem = problem


class PageOverrunError(QueryFailedError):
    """The query took too long, or gave too much."""


class ViewQuery:
    """One thread at a time may use it."""

    def __init__(self, spec: ViewSpec, settings: MySQLSettings, is_background: bool) -> None:
        self.spec = spec
        self.page_size = PageSize()
        self._is_patient = False
        self.database = PooledDatabase(settings, is_background)
        self.use_query(spec.query)
        self.keys = TableKeys(self, spec.table, spec.key)
        self._table = quote_name(spec.table.database, spec.table.table)
        self._columns: dict[TablePattern, tuple[float, dict[str, str], Escape]] = {}

    def use_query(self, text: str) -> None:
        """The declared query, or a target's rewriting of it."""
        spec = self.spec
        self.sql = self._parsed(Query, "query", text, spec.key)
        self.reads_ranges = self.sql.takes_many and self.sql.compares(
            spec.table.database, spec.table.table, spec.key
        )
        # Each row's key is asked for as one more column, unless the query gives it anyway.
        self._key_place = self.sql.place_of_key() if self.reads_ranges else None

    @property
    def key_type(self) -> KeyType:
        return self.keys.kind

    def values_of(self, join: Join) -> TableKeys:
        if join.via:
            return TableKeys(self, self.spec.table, join.via)
        return TableKeys(self, join.table, join.column)

    def statements(self, page: KeyPage) -> list[str]:
        """The SQL that `read` sends for these keys."""
        kind = self.key_type
        if not self.sql.takes_many:
            return [self.sql.where(partial(kind.exactly, key=key)) for key in page.keys]
        condition = partial(kind.among, keys=page.keys)
        if page.range and self.reads_ranges:
            condition = partial(kind.between, keys=page.range)
        if self._key_place is None:
            return [self.sql.for_many(condition, kind.selected)]
        return [self.sql.where(condition)]

    def read(self, page: KeyPage) -> list[QueryResult]:
        """What each of its statements finds."""
        results = self._within_limit(self.statements(page), page.size)
        if not self.sql.takes_many:
            return [
                QueryResult([key], [key] * len(result.columns[0].raw), result.by_name())
                for key, result in zip(page.keys, results, strict=True)
            ]
        (result,) = results
        if self._key_place is None:
            result.names.pop()
            selected = result.columns.pop()
        else:
            selected = result.columns[self._key_place]
        owners = self.key_type.from_selected(selected.raw)
        return [QueryResult(page.keys if page.is_listed else owners, owners, result.by_name())]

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
        with self._errors(reads_rows=False):
            return self.database.select(self.sql.for_no_key()).names

    def unwatched_tables(self) -> list[str]:
        """Tables that the query names and the declaration does not. Those under an SQL view are unseen."""
        watched = {str(feed.table).lower() for feed in (self.spec, *self.spec.join)}
        is_stored = """SELECT 1 FROM information_schema.tables
            WHERE table_schema = %s AND table_name = %s AND table_type <> 'VIEW'"""
        others = {table for _, table in self.sql.tables if str(table).lower() not in watched}
        return sorted(
            str(each) for each in others if self.database.value(is_stored, (each.database, each.table))
        )

    def joined_to(self, join: Join, values: Sequence[str]) -> str:
        """A condition on the view's table: the rows that these values of the join's column lead to."""
        kind = self.values_of(join).kind
        if join.via:
            return kind.among(f"{self._table}.{quote_name(join.via)}", values)
        sql = self._parsed(KeyedSql, "join.where", join.where or "", join.column)
        return sql.where(lambda column: kind.among(column, values))

    def due_between(self, earlier: str, later: str) -> str:
        """A condition on the view's table: a time in `refresh_at` lies in this span."""
        return " OR ".join(f"({when}) BETWEEN '{earlier}' AND '{later}'" for when in self.spec.refresh_at)

    def now(self) -> str:
        """The server's wall clock, to the microsecond."""
        return str(self.select("SELECT NOW(6)").rows()[0][0])

    def select(self, sql: str) -> Result:
        with self._errors():
            return self.database.select(sql)

    def _within_limit(self, statements: list[str], keys: int) -> list[Result]:
        started, size, results = time.monotonic(), 0, []
        limit = Limit(started + KEY_SECONDS) if self._is_patient else self.page_size.limit(keys)
        waited_before = self.database.waited_seconds
        try:
            with self._errors():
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

    def type_of(self, table: TablePattern, column: str) -> KeyType:
        read_at, columns, escape = self._columns.get(table, (0.0, {}, str))
        # Asked again now and then, since a column can be retyped under a running daemon.
        if not columns or time.monotonic() - read_at > _COLUMNS_KEPT_SECONDS:
            types = self.column_types(table.database, table.table)
            columns, escape = (
                {name.lower(): kind for name, kind in types.items()},
                self.database.connection().escape,
            )
            self._columns[table] = time.monotonic(), columns, escape
        if (column_type := columns.get(column.lower())) is None:
            raise QueryFailedError(
                self.spec, f"names `{column}`, which {table} lacks. {suggestion(column, columns)}"
            )
        if (kind := key_type(column_type, escape)) is None:
            raise QueryFailedError(
                self.spec,
                f"has {table}.{column}, a {column_type}, as a key; keys are integers, text, dates or binary.",
            )
        return kind

    def _parsed(self, kind: type[S], key: str, text: str, name: str) -> S:
        try:
            return kind(text, name)
        except ValueError as error:
            raise self.spec.error(f"has a `{key}` that {error}.") from None

    @contextmanager
    def _errors(self, reads_rows: bool = True) -> Iterator[None]:
        try:
            yield
        except (QueryError, QueryInterruptedError) as error:
            self._columns.clear()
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


T = TypeVar("T")

_NEIGHBOURS_TRIED = 20


class Isolation:
    """Tells a key whose query fails from a query that fails for every key.

    No list of errors can: the same one comes from a huge row and from a full disk. So a key is to blame
    only if it fails alone, twice, while the query works for another key before and after.
    `values` are those of the column that keys come from. `trial` asks about some, and changes nothing.
    """

    def __init__(self, query: ViewQuery, values: TableKeys, trial: Callable[[KeyPage], object]) -> None:
        self._query, self._values, self._trial = query, values, trial
        self._witness: list[str] = []  # the last that worked

    def in_parts(
        self, page: KeyPage, work: Callable[[KeyPage], Iterable[T]], rejected: Rejected
    ) -> Iterator[T]:
        """What `work` gives for all of the keys but those to blame, which go to `rejected`."""
        try:
            beat()
            yield from work(page) if page.size else ()
            return
        except QueryFailedError as error:
            self._query.field_names()  # if this fails too, no key is to blame
            first_failure = error
        keys = self._values.within(page.range) if page.range and not page.is_listed else page.keys

        def on_part(part: list[str]) -> Iterable[T]:
            if part is keys:
                raise first_failure  # that attempt has been made
            beat()
            return work(KeyPage(part))

        def alone(key: str, failure: QueryFailedError) -> Iterator[T]:
            with self._query.patiently():
                self._require_witness(key, keys, failure)
                try:
                    yield from work(KeyPage([key]))
                except QueryFailedError as again:
                    self._require_witness(key, keys, again)
                    rejected[key] = f"it {again.problem}"

        yield from bisect(keys, on_part, alone, QueryFailedError, self._largest_part)

    def _largest_part(self, failure: QueryFailedError) -> int | None:
        return self._query.page_size.keys if isinstance(failure, PageOverrunError) else None

    def _require_witness(self, key: str, neighbours: Sequence[str], failure: QueryFailedError) -> None:
        """Raise unless the query works for another key that has a row, or there is no such key."""
        deadline, tried = time.monotonic() + KEY_SECONDS, {key}
        for other in self._candidates(neighbours):
            if other not in tried and time.monotonic() < deadline:
                tried.add(other)
                beat()
                with suppress(QueryFailedError):
                    self._trial(KeyPage([other]))
                    self._witness = [other]
                    return
        if len(tried) > 1:
            problem = f"{failure.problem.rstrip('.')}. That is so for the key {key!r}, and each other tried."
            raise QueryFailedError(self._query.spec, problem, failure.hint)

    def _candidates(self, neighbours: Sequence[str]) -> Iterator[str]:
        yield from self._values.existing(self._witness)
        yield from self._values.spread()
        with suppress(QueryFailedError):  # one of them may be no value that the column can hold
            yield from self._values.existing(
                random.sample(neighbours, min(len(neighbours), _NEIGHBOURS_TRIED))
            )
