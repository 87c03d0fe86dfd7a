"""What a view's query selects, as the server describes it, and the form of the query that an index needs."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cache

from pymysql.constants import FIELD_TYPE
from sqlglot import exp

from cdc.apply.search.lineage import Lineage, ValueOrigin, function_name, span_of
from cdc.apply.views.query import ViewQuery
from cdc.apply.views.query_result import QueryResult, is_plain_text
from cdc.binlog.table_schema import GEOMETRIES
from cdc.mysql.database import QueryError, quote_name
from cdc.mysql.results import ResultColumn
from cdc.plan.sql import Edit, Query

TWIN_PREFIX = "cdc_utc_"
_IN_UTC = "(TIMESTAMP'1970-01-01 00:00:00' + INTERVAL NULLIF(UNIX_TIMESTAMP({}), 0) SECOND)"


class Rewriting:
    """Raises LookupError where it cannot find its way in the text."""

    def __init__(self, query: Query, lineage: Lineage, *, enters_derived_tables: bool) -> None:
        self._query, self._lineage, self._enters_derived_tables = query, lineage, enters_derived_tables
        self._replaced: dict[tuple[int, int], str] = {}
        self._added: dict[int, str] = defaultdict(str)  # at the end of a SELECT's list
        self._inner_twins: dict[tuple[int, str], str] = {}

    def text(self) -> str:
        replaced = [(*span, text) for span, text in self._replaced.items()]
        return self._query.spliced([*replaced, *self._additions()])

    def wrap(self, origin: ValueOrigin, form: str) -> None:
        if span := span_of(origin.node):
            self._replaced[span] = form.format(origin.node.sql("mysql"))

    def put_in_utc(self, origin: ValueOrigin) -> None:
        if span := span_of(origin.node):
            self._replaced[span] = self._column_in_utc(origin.node)

    def add_twin(self, items: list[exp.Expr], twin: str, *, is_timestamp: bool = False) -> None:
        """`items` define one column, in each branch of a UNION."""
        if not items:
            raise LookupError
        for item in items:
            in_utc = self._item_in_utc(item, is_timestamp)
            self._added[self._query.end_of_list(item)] += f", {in_utc} AS {twin} "

    def _item_in_utc(self, item: exp.Expr, is_timestamp: bool) -> str:
        origins = list(self._lineage.origins(item, ""))
        stored = [each.node for each in origins if each.base_type == "timestamp"]
        if item.index is None:  # it stands for part of a `*`
            return self._column_in_utc(item) if stored or is_timestamp else item.sql("mysql")
        start, end = self._query.span_of(item)
        computed = [each for each in origins if not each.type]
        if (is_timestamp and not stored) or any(is_local_time(each, self._lineage) for each in computed):
            return _IN_UTC.format(self._query.spliced([], start, end))
        edits = [(*span, self._column_in_utc(each)) for each in stored if (span := span_of(each))]
        edits += [each for each in self._additions() if start < each[0] < end]
        return self._query.spliced(edits, start, end)

    def _column_in_utc(self, column: exp.Expr) -> str:
        assert isinstance(column, exp.Column)
        table, definitions = self._lineage.source_of(column)
        items = [each for each in definitions if isinstance(each, exp.Expr)]
        if not (items and self._enters_derived_tables):
            return _IN_UTC.format(column.sql("mysql"))
        place = self._query.end_of_list(items[0]), column.name.lower()
        if place not in self._inner_twins:
            self._inner_twins[place] = f"{TWIN_PREFIX}inner_{len(self._inner_twins)}"
            self.add_twin(items, self._inner_twins[place])
        return quote_name(table, self._inner_twins[place])

    def _additions(self) -> list[Edit]:
        return [(offset, offset, text) for offset, text in self._added.items()]


def with_outer_twins(text: str, twins: dict[str, str]) -> str:
    """Suits any query, but it must then be asked about one key at a time."""
    added = (f", {_IN_UTC.format(quote_name(name))} AS {twin}" for name, twin in twins.items())
    return f"SELECT cdc_rows.*{''.join(added)} FROM ({text}) cdc_rows" if twins else text


def is_local_time(origin: ValueOrigin, lineage: Lineage) -> bool:
    """A TIMESTAMP, or a time made from one, which the server may call a DATETIME or text."""
    node = origin.node
    if isinstance(node, exp.DateAdd | exp.DateSub | exp.TimestampAdd | exp.Nullif) or (
        isinstance(node, exp.Add | exp.Sub) and isinstance(node.expression, exp.Interval)
    ):
        return any(is_local_time(each, lineage) for each in lineage.origins(node.this, origin.path))
    return origin.base_type == "timestamp"


_DATE_CODES = {FIELD_TYPE.DATE, FIELD_TYPE.NEWDATE, FIELD_TYPE.DATETIME, FIELD_TYPE.TIMESTAMP}
_DATE_TYPES = {"date", "datetime", "timestamp"}
_UNMARKED_JSON = {"JSON_KEYS", "ST_ASGEOJSON"}  # MariaDB calls what these return text
_KEPT_SECONDS = 5


class SelectList:
    def __init__(self, view_query: ViewQuery) -> None:
        self._view_query = view_query
        self._query = view_query.sql  # as declared
        self._tree = self._query.syntax_tree()
        self._described_at = float("-inf")
        self._types_read: list[int] | None = None
        self._text = self._declared = self._query.spliced([])
        self._expressions: dict[str, list[exp.Expr]] = {}
        self._lineage = Lineage(None, self._view_query.column_types)
        self._is_mariadb = False
        self.columns: dict[str, ResultColumn] = {}  # with no rows
        self.origins: dict[str, list[ValueOrigin]] = {}  # by column
        self.json_texts: set[str] = set()  # columns that are JSON, and come as text
        self.twins: dict[str, str] = {}  # for a column, the one that has its time in UTC

    @property
    def is_rewritten(self) -> bool:
        return self._text != self._declared

    def describe(self) -> bool:
        """Ask the server now and then, as a column can be retyped at any time. Returns whether it did."""
        if time.monotonic() - self._described_at < _KEPT_SECONDS:
            return False
        self.columns = self._view_query.select(self._query.for_no_key()).by_name()
        self._lineage = lineage = Lineage(self._tree, cache(self._view_query.column_types))
        selected = lineage.selected()
        self._expressions = {name: selected.get(name.lower(), []) for name in self.columns}
        self.origins = {
            name: [origin for each in found for origin in lineage.origins(each, name)]
            for name, found in self._expressions.items()
        }
        self._is_mariadb = "MariaDB" in getattr(self._view_query.database.connection(), "server_version", "")
        self.json_texts = self._json_texts() if self._is_mariadb else set()
        self._described_at = time.monotonic()
        return True

    def note_read(self, found: QueryResult) -> None:
        """Rows of other types than the last ones end the life of the description."""
        types = [column.type for column in found.columns.values()]
        if self._types_read not in (None, types):
            self._described_at = float("-inf")
        self._types_read = types

    def paths(self) -> set[str]:
        """The names that the query itself gives to values."""
        return {*self.columns, *(each.path for found in self.origins.values() for each in found)}

    def date_paths(self) -> list[str]:
        """Those that can hold nothing but dates."""
        inner = [each for found in self.origins.values() for each in found if each.is_in_json]
        others = {each.path for each in inner if each.base_type not in _DATE_TYPES}
        return [
            *(name for name, column in self.columns.items() if column.type in _DATE_CODES),
            *(each.path for each in inner if each.path not in others and "*" not in each.path),
        ]

    def rewrite(self, dates: Collection[str]) -> bool:
        """Give the source a query that suits date fields at these paths. Returns whether it is another."""
        instants = [name for name in self.columns if name in dates and self._is_instant(name)]
        self.twins = {name: f"{TWIN_PREFIX}{number}" for number, name in enumerate(instants)}
        text = next(filter(self._is_accepted, self._forms(dates)))
        if text == self._text:
            return False
        self._view_query.use_query(text)
        self._text, self._types_read = text, None
        return True

    def _forms(self, dates: Collection[str]) -> Iterator[str]:
        """The best first. The server may refuse a twin, as beside a GROUP BY of the column's alias."""
        for is_deep in (True, False):
            with suppress(LookupError):
                rewriting = self._rewriting_of_json(dates, is_deep)
                for name, twin in self.twins.items():
                    is_timestamp = self.columns[name].type == FIELD_TYPE.TIMESTAMP
                    rewriting.add_twin(self._expressions[name], twin, is_timestamp=is_timestamp)
                yield rewriting.text()
        yield with_outer_twins(self._rewriting_of_json(dates, False).text(), self.twins)
        raise self._view_query.spec.error(
            "has a TIMESTAMP that cannot be read in UTC.", "Select UNIX_TIMESTAMP(column) * 1000 for it."
        )

    def _is_accepted(self, text: str) -> bool:
        if text != self._declared:
            try:
                self._view_query.database.select(
                    self._view_query.bound(Query(text, self._query.names).for_no_key())
                )
            except QueryError:
                return False
        return True

    def _rewriting_of_json(self, dates: Collection[str], is_deep: bool) -> Rewriting:
        rewriting = Rewriting(self._query, self._lineage, enters_derived_tables=is_deep)
        for origin in (each for found in self.origins.values() for each in found if each.is_in_json):
            kind, path = origin.base_type, origin.path
            is_date = path in dates or ("*" in path and any(fnmatchcase(each, path) for each in dates))
            if is_date and kind == "timestamp":
                rewriting.put_in_utc(origin)
            elif is_date and kind == "year":
                rewriting.wrap(origin, "IF({0}, MAKEDATE({0}, 1), NULL)")
            # MariaDB puts the bytes of these two into JSON as they are, which spoils it.
            elif self._is_mariadb and kind == "bit":
                rewriting.wrap(origin, "({} + 0)")
            elif self._is_mariadb and kind in GEOMETRIES:
                rewriting.wrap(origin, "JSON_EXTRACT(ST_AsGeoJSON({}), '$')")
        return rewriting

    def _is_instant(self, name: str) -> bool:
        return self.columns[name].type == FIELD_TYPE.TIMESTAMP or any(
            not each.is_in_json and is_local_time(each, self._lineage) for each in self.origins[name]
        )

    def _json_texts(self) -> set[str]:
        """COALESCE gives JSON only if both its arguments are JSON, and JSON_ARRAY quotes all else."""
        if not (texts := [name for name, column in self.columns.items() if is_plain_text(column)]):
            return set()
        tests = ", ".join(f"JSON_ARRAY(COALESCE({quote_name(name)}, JSON_ARRAY()))" for name in texts)
        nulls = f"(SELECT 1 AS cdc_one) cdc_one LEFT JOIN ({self._query.for_no_key()}) cdc_rows ON FALSE"
        try:
            (answers,) = self._view_query.database.query(
                self._view_query.bound(f"SELECT {tests} FROM {nulls}")
            )
        except QueryError:  # not every query can be a derived table
            answers = ("",) * len(texts)
        return {
            name
            for name, answer in zip(texts, answers, strict=True)
            if answer == "[[]]"
            or any(
                each.is_in_json or function_name(each.node) in _UNMARKED_JSON for each in self.origins[name]
            )
        }
