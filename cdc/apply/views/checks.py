"""Each view's query: whether MySQL takes it, what its changes cost, and which indexes it lacks."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from cdc.apply.views.keys import KeyType, value_type
from cdc.apply.views.listing import TableKeys
from cdc.apply.views.paging import KeyPage
from cdc.apply.views.query_result import QueryResult
from cdc.apply.views.shards import ShardedQuery
from cdc.apply.views.view import View
from cdc.config.names import TablePattern
from cdc.errors import CdcError
from cdc.findings import Finding, advice, findings_of, ok, problem
from cdc.listeners.planned import real_tables
from cdc.mysql.database import QueryError, quote_name, quote_table
from cdc.plan.catalog import Column
from cdc.plan.routes import Way

_SAMPLE_KEYS = ("1", "2000-01-01", "AA==", "00", "00000000-0000-0000-0000-000000000000")
_ROWS_TRIED, _SAMPLE_SECONDS = 100, 5
_ROWS_WORTH_AN_INDEX = 10_000  # for a scan that is made once a second, however many changes there are
_SHARDS_NAMED = 3


def check_view(view: View) -> Iterator[Finding]:
    spec = view.spec
    if view.is_idle():
        yield ok(f"`{spec.name}` is optional, and idle until its tables exist.")
        return
    yield from (problems := list(findings_of(view.problems())))
    if not problems:
        yield ok(f"`{spec.name}`: MySQL accepts its query.")
    # Whatever stops these has been named above.
    with suppress(*[CdcError] * bool(problems)):
        yield from findings_of(_real_rows(view)) if not problems else ()
        yield from _odd_shards(view)
        yield from _costs(view)
    with suppress(CdcError):
        yield from _missing_indexes(view)


def _real_rows(view: View) -> Iterator[Finding]:
    """Those of the first keys. With none, the types of the columns are all there is to try."""
    query, target = view.query, view.target
    target.prepare_to_render()
    parts, unfit, deadline = list[QueryResult](), dict[str, str](), time.monotonic() + _SAMPLE_SECONDS
    for found in view.in_parts(KeyPage(keys := query.keys.some(_ROWS_TRIED)), query.read, unfit):
        parts.append(found)
        if time.monotonic() > deadline:
            break
    found = QueryResult.merged(parts) if parts else query.no_rows()
    target.try_sample(found)
    entries = target.render(found, unfit) if parts else {}
    if unfit:
        key, reason = next(iter(unfit.items()))
        # One odd row is a dead letter. If no key works, the query is at fault.
        yield (advice if any(entry not in (None, target.nothing) for entry in entries.values()) else problem)(
            f"`{view.spec.name}` can make no entry for {len(unfit)} of "
            f"{len(keys)} keys tried. For {key!r}, {reason}" + "." * (reason[-1] != "."),
            "Correct the query or the `shape`. Such a key becomes a dead letter.",
        )


def _odd_shards(view: View) -> Iterator[Finding]:
    if isinstance(query := view.query, ShardedQuery):
        refusals = {}
        for shard in query.shards():
            try:
                query.database.select(query.bound(query.sql.for_no_key(), shard))
            except QueryError as error:
                refusals[str(shard)] = error.message
        if refusals:
            yield problem(
                f"`{view.spec.name}` cannot read {len(refusals)} of the tables that "
                f"`{view.spec.table}` names, such as "
                f"{', '.join(list(refusals)[:_SHARDS_NAMED])}. {next(iter(refusals.values()))}",
                "Narrow `table` to the shards, or give each the columns of the others.",
            )


def _costs(view: View) -> Iterator[Finding]:
    spec, plan = view.spec, view.query.plan
    for doubt in plan.doubts:
        yield advice(
            f"`{spec.name}` {doubt.text}", doubt.fix or "See that `table` and `join` name all that it reads."
        )
    passing = {real_tables(spec, it.table): it for it in reversed(plan.triggers) if it.route.way is Way.PASS}
    for table, trigger in reversed(passing.items()):
        kind = "a change to" if len(trigger.operations) > 1 else f"some {trigger.operations[0]}s in"
        yield advice(
            f"`{spec.name}` is read whole after {kind} {table}: {trigger.route.reason}.",
            "Such passes are merged and paced, and write only what differs. `cdc explain VIEW` says more.",
        )
    if plan.period_seconds and not spec.refresh_every:
        yield advice(
            f"`{spec.name}` is read whole every {plan.period_seconds:g} s, as "
            "cdc cannot tell when it changes.",
            "Compare a column with NOW(), as in `ends > NOW() - INTERVAL 1 "
            'DAY`. Or set refresh_every = "1h".',
        )


def _missing_indexes(view: View) -> Iterator[Finding]:
    spec, query, plan = view.spec, view.query, view.query.plan
    if spec.parameters:
        listed = query.keys.tables[0]
        key = next(iter(listed.some(1)), None) or query.own_key.join(list(map(_sample, query.own_key.parts)))
        # In a join, the index that is missing can turn another table into the one scanned.
        is_indexed = _is_indexed(view, listed.source.table, listed.source.columns)
        for step in _full_scans(view, query.statements(KeyPage([key]))[0]):
            if not is_indexed:
                yield _index_advice(view, "each change", listed.source.table, listed.source.columns)
            elif not step["possible_keys"] and (table := dict(query.sql.tables).get(step["table"])):
                yield _index_advice(view, "each change", table, ())
    for trigger in plan.triggers:
        occasion = f"each change to {real_tables(spec, trigger.table)}"
        for hop in (it for it in trigger.route.hops if not _is_indexed(view, it.table, it.entered_by)):
            yield _index_advice(view, occasion, hop.table, hop.entered_by)
    for join in spec.join if spec.parameters else ():
        listed, column = query.keys.tables[0], plan.declared_columns[join.table, join.column.lower()]
        via = [plan.declared_columns[listed.source.table, join.via.lower()]] if join.via else []
        value = _sample(value_type([*via, column][0], str))
        if _unindexed(view, listed, view.lookups.joined_to(join, [value])):
            yield _index_advice(view, f"each change to {join.table}", listed.source.table, via)
    for deadline in plan.deadlines:
        rows = f"SELECT 1 FROM {quote_table(deadline.table)}"
        steps = _full_scans(view, f"{rows} WHERE ({deadline.value}) BETWEEN '2000-01-01' AND '2000-01-02'")
        if any(not step["possible_keys"] and int(step["rows"]) > _ROWS_WORTH_AN_INDEX for step in steps):
            yield advice(
                f"`{spec.name}` scans all of {real_tables(spec, deadline.table)} "
                "once a second, to follow the clock.",
                f"Compare a plain column with the clock, and index it. It is now {deadline.value}.",
            )


def _is_indexed(view: View, table: TablePattern, columns: Sequence[Column]) -> bool:
    parts = view.query.select(f"SHOW INDEX FROM {quote_table(table)}").dicts()
    return any(
        part["Seq_in_index"] == "1" and part["Column_name"] in [it.name for it in columns] for part in parts
    )


def _unindexed(view: View, table: TableKeys, condition: str) -> bool:
    # On a small table MySQL may prefer a scan, so what counts is whether it has an index to use.
    name = quote_table(table.source.table)
    return any(
        not step["possible_keys"] for step in _full_scans(view, f"SELECT * FROM {name} WHERE {condition}")
    )


def _full_scans(view: View, sql: str) -> list[dict[str, Any]]:
    try:
        plan = view.query.database.dicts(view.query.bound(f"EXPLAIN FORMAT=TRADITIONAL {sql}"))
    except QueryError:  # as for an SQL view that the account may not look into
        return []
    # A name in angle brackets is a subquery's result.
    return [step for step in plan if step["type"] in ("ALL", "index") and not step["table"].startswith("<")]


def _index_advice(view: View, occasion: str, table: TablePattern, columns: Sequence[Column]) -> Finding:
    table = real_tables(view.spec, table)
    fix = f"Index the column by which the query finds rows of {table}."
    if columns:
        names = ", ".join(quote_name(column.name) for column in columns)
        fix = f"ALTER TABLE {quote_table(table)} ADD INDEX ({names});"
    return advice(f"`{view.spec.name}` scans all of {table} on {occasion}: no index fits.", fix)


def _sample(kind: KeyType) -> str:
    for key in _SAMPLE_KEYS:
        with suppress(ValueError):
            if kind.canonical(key) == key:
                return key
    return _SAMPLE_KEYS[0]
