"""A view's plan in words: what it watches and why, and what each kind of change costs."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from cdc.apply.views.view import View
from cdc.config.names import TablePattern
from cdc.listeners.planned import carriers_of, real_tables
from cdc.plan.catalog import Column
from cdc.plan.model import Trigger
from cdc.plan.routes import Route, Way

_PASS = "a pass, which reads the whole view and writes what differs"


def explanation(view: View) -> Iterator[str]:
    spec, plan = view.spec, view.query.plan
    yield f"{spec.name} writes to {spec.destination()}."
    if plan.key_sources:
        sources = (f"{_table(view, it.table)} ({_names(it.columns)})" for it in plan.key_sources)
        yield f"Its key is {':'.join(slot.name for slot in spec.key_slots)}, from {' and '.join(sources)}."
        yield (
            f"It reads {'many keys in one query' if view.query.sql.takes_many else 'one key in each query'}."
        )
    elif not spec.key_slots:
        yield "It has no key, so it is one entry."
    by_table: defaultdict[TablePattern, list[Trigger]] = defaultdict(list)
    for trigger in plan.triggers:
        by_table[_table(view, trigger.table)].append(trigger)
    for table, triggers in by_table.items():
        yield f"\n{table}"
        for trigger in triggers:
            yield f"  On {_changes(view, trigger)}, as {trigger.why}:"
            yield f"    {_cost(view, trigger.route)}"
            if carriers := carriers_of(spec, trigger, view.pipeline):
                queues = ", ".join(dict.fromkeys(it for each in carriers for it in each.destination_queues))
                yield f"    It travels by {queues}, where a listener sends it there."
    if plan.reads_clock:
        yield "\nThe clock"
    for deadline in plan.deadlines:
        yield (
            f"  When {deadline.readable_moment} passes {deadline.value} of a row "
            f"of {_table(view, deadline.table)}:"
        )
        yield from (f"    {_cost(view, route)}" for route in deadline.routes)
    if plan.is_daily:
        yield f"  When the date changes: {_PASS}."
    if plan.period_seconds:
        yield f"  Every {plan.period_seconds:g} s: {_PASS}."
    if plan.sql_views:
        yield f"\nIt reads the SQL views {', '.join(map(str, dict.fromkeys(plan.sql_views)))}."
    yield from (f"\nIt {doubt.text} {doubt.fix}".rstrip() for doubt in plan.doubts)
    yield "\nAn update of other columns costs nothing. DDL that can change a value causes a backfill."


def _changes(view: View, trigger: Trigger) -> str:
    known = view.query.plan.tables.get(trigger.table)
    spelt = {name: column.name for name, column in known.columns.items()} if known else {}
    columns = (
        "any column"
        if trigger.columns is None
        else ", ".join(spelt.get(it, it) for it in sorted(trigger.columns))
    )
    kinds = [
        f"update of {columns}" if each == "update" else each
        for each in trigger.operations
        if each != "update" or columns
    ]
    kinds.sort(key=lambda kind: kind.startswith("update"))
    return " or ".join(filter(None, (", ".join(kinds[:-1]), kinds[-1])))


def _cost(view: View, route: Route) -> str:
    sources = _names(route.sources)
    if route.way is Way.KEYS:
        return f"Refreshes the key in {sources}." if sources else "Refreshes the entry."
    if route.way is Way.LOOKUP:
        hops = ", then ".join(f"{_table(view, it.table)} by {_names(it.entered_by)}" for it in route.hops)
        return f"One query takes {sources or 'NULL'} to {hops}. Refreshes the keys that it finds."
    if route.way is Way.JOIN:
        join = view.spec.join[route.places[0] - 1]
        return f"One query takes {sources} to {join.via or join.where}. Refreshes the keys that it finds."
    if route.way is Way.PART:
        return f"Lists the stored keys, and refreshes those that hold {sources}."
    if route.way is Way.FIELD and view.target.can_search(route.entry_field):
        return f"One search finds the entries with {sources} in `{route.entry_field}`. Refreshes those."
    return f"Takes {_PASS}: {route.reason or f'the target cannot search by `{route.entry_field}`'}."


def _table(view: View, table: TablePattern) -> TablePattern:
    return real_tables(view.spec, table)


def _names(columns: Iterable[Column]) -> str:
    return ", ".join(column.name for column in columns)
