"""Each view's query: whether MySQL takes it, can answer it from an index, and tells of all that it reads."""

import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from cdc.apply.views.keys import KeyType
from cdc.apply.views.paging import KeyPage
from cdc.apply.views.query_result import QueryResult
from cdc.apply.views.spec import ViewSpec
from cdc.apply.views.view import View, is_canonical
from cdc.config.declarations import Pipeline, TablePattern
from cdc.errors import CdcError
from cdc.findings import Finding, advice, findings_of, ok
from cdc.mysql.database import quote_name

_SAMPLE_KEYS = ("1", "2000-01-01", "2000-01-01 00:00:00", "AA==")
_ROWS_TRIED, _SAMPLE_SECONDS = 100, 5
_ROWS_WORTH_AN_INDEX = 10_000  # for a scan that is made once a second, however many changes there are


def check_view(view: View) -> Iterator[Finding]:
    spec, pipeline = view.spec, view.pipeline
    if view.is_idle():
        yield ok(f"`{spec.name}` is optional, and idle until its tables exist.")
        return
    yield from findings_of(_probe(view))
    yield from _unwatched(spec, pipeline)
    # Whatever stops an EXPLAIN has stopped the probe too, and been named there.
    with suppress(CdcError):
        yield from _scans(view)


def _probe(view: View) -> Iterator[Finding]:
    view.probe()
    yield ok(f"`{view.spec.name}`: MySQL accepts its query.")
    view.target.try_sample(_some_rows(view))


def _some_rows(view: View) -> QueryResult:
    """Those of the first keys. With none, the types of the columns are all there is to try."""
    query = view.query
    view.target.prepare_to_render()
    parts, deadline = [], time.monotonic() + _SAMPLE_SECONDS
    for found in view.in_parts(KeyPage(query.keys.some(_ROWS_TRIED)), query.read, {}):
        parts.append(found)
        if time.monotonic() > deadline:
            break
    if not parts:
        return QueryResult([], [], query.select(query.sql.for_no_key()).by_name())
    columns = {}
    for name, column in parts[0].columns.items():
        raw = [value for part in parts for value in part.columns[name].raw]
        columns[name] = column._replace(raw=raw, has_nulls=None in raw)
    keys = [key for part in parts for key in part.keys]
    return QueryResult(keys, keys, columns)


def _unwatched(spec: ViewSpec, pipeline: Pipeline) -> Iterator[Finding]:
    feeding = pipeline.listeners_feeding(spec)
    for table in (feed.table for feed in ((spec, *spec.join) if spec.live else spec.join)):
        if not any(listener.watches(table.database, table.table) for listener in feeding):
            yield advice(
                f"`{spec.name}` reads {table}, but hears of no change there, so it can go stale.",
                "Add a listener on that table that fills the `queues` named for it, or leave `queues` out.",
            )


def _scans(view: View) -> Iterator[Finding]:
    spec, query = view.spec, view.query
    own_table = quote_name(spec.table.database, spec.table.table)
    indexed = {
        str(row["Column_name"]).lower() for row in query.database.dicts(f"SHOW INDEX FROM {own_table}")
    }
    for step in _full_scans(view, query.statements(KeyPage([_some_key(view)]))[0]):
        table = dict(query.sql.tables).get(step["table"], spec.table)
        # In a join, the index that is missing can turn another table into the one scanned.
        if spec.key.lower() not in indexed:
            yield _index_advice(spec, "each change", spec.table, spec.key)
        elif not step["possible_keys"]:
            yield _index_advice(spec, "each change", table, None)

    def unindexed(condition: str) -> list[dict[str, Any]]:
        # On a small table MySQL may prefer a scan, so what counts is whether it has an index to use.
        steps = _full_scans(view, f"SELECT * FROM {own_table} WHERE {condition}")
        return [step for step in steps if not step["possible_keys"]]

    for join in spec.join:
        if unindexed(query.joined_to(join, [_sample(query.values_of(join).kind)])):
            yield _index_advice(spec, f"each change to {join.table}", spec.table, join.via)
    if spec.refresh_at:
        steps = unindexed(query.due_between("2000-01-01", "2000-01-01"))
        if any(int(step["rows"]) > _ROWS_WORTH_AN_INDEX for step in steps):
            yield advice(
                f"`{spec.name}` scans all of {spec.table} once a second, for `refresh_at`.",
                f"Give each of {', '.join(spec.refresh_at)} an index.",
            )


def _full_scans(view: View, sql: str) -> list[dict[str, Any]]:
    plan = view.query.database.dicts(f"EXPLAIN FORMAT=TRADITIONAL {sql}")
    # A name in angle brackets is a subquery's result.
    return [step for step in plan if step["type"] in ("ALL", "index") and not step["table"].startswith("<")]


def _index_advice(spec: ViewSpec, occasion: str, table: TablePattern, column: str | None) -> Finding:
    fix = f"Index the column by which the query finds rows of {table}."
    if column:
        fix = f"ALTER TABLE {quote_name(table.database, table.table)} ADD INDEX ({quote_name(column)});"
    return advice(f"`{spec.name}` scans all of {table} on {occasion}: no index fits.", fix)


def _some_key(view: View) -> str:
    """A real one if possible: for a key with no row, MySQL plans no further than the first table."""
    return next(iter(view.query.keys.some(1)), None) or _sample(view.query.key_type)


def _sample(kind: KeyType) -> str:
    return next((key for key in _SAMPLE_KEYS if is_canonical(kind, key)), _SAMPLE_KEYS[0])
