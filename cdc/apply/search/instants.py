"""Rewrites a query so that it gives each TIMESTAMP in UTC.

The session keeps the server's time zone, for NOW(). A time printed in that zone does not tell its instant in
the hour that repeats, and MySQL converts to it in any function, derived table or UNION. So UNIX_TIMESTAMP
goes around the table's own column. A selected column gets a twin beside it, and stays as it is for WHERE,
HAVING and ORDER BY. A value inside JSON is replaced in place.
"""

from collections import defaultdict

from sqlglot import exp

from cdc.apply.search.lineage import Lineage, ValueOrigin, span_of
from cdc.apply.views.sql import Edit, Query
from cdc.mysql.database import quote_name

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
