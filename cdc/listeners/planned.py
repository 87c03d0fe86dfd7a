"""Gives a pipeline the listeners that its views need. They depend on the catalog, so no file has them."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from cdc.config.declarations import ListenerSpec, Pipeline, TablePattern
from cdc.config.template import Slot, Template
from cdc.config.views import ViewSpec, views_of
from cdc.listeners.watch import Signal, Watch
from cdc.mysql.database import Database
from cdc.plan.catalog import ANY_DATABASE, SHARD, Catalog, in_shard

if TYPE_CHECKING:
    from cdc.plan.model import Plan, Trigger


def planned(pipeline: Pipeline, database: Database) -> Pipeline:
    return with_watches(pipeline, plans_of(views_of(pipeline), database))


def plans_of(views: Mapping[str, ViewSpec], database: Database) -> "dict[str, Plan]":
    if not views:
        return {}
    from cdc.plan.planner import plan_for  # with sqlglot, which a pipeline of listeners never loads

    catalog = Catalog(database)
    return {name: plan_for(spec, catalog) for name, spec in views.items()}


def with_watches(pipeline: Pipeline, plans: "Mapping[str, Plan]") -> Pipeline:
    views = views_of(pipeline)
    watches = [each for name, plan in plans.items() for each in watches_for(views[name], plan, pipeline)]
    return replace(pipeline, listeners=[*pipeline.listeners, *watches])


def watches_for(spec: ViewSpec, plan: "Plan", pipeline: Pipeline) -> Iterator[Watch]:
    """Each is named for what it does. So one that changes has a first start, and its view a backfill."""
    signals: defaultdict[TablePattern, list[Signal]] = defaultdict(list)
    for trigger in plan.triggers:
        signals[real_tables(spec, trigger.table)].append(_signal(spec, plan, trigger, pipeline))
    for table, own in signals.items():
        said = [(it.route, it.sources, it.columns and sorted(it.columns), it.operations) for it in own]
        name = f"{spec.name}.{hashlib.sha256(repr((str(table), said)).encode()).hexdigest()[:8]}"
        origin = replace(spec.origin, name=name)
        yield Watch.model_construct(
            origin=origin,
            table=(table,),
            queue=spec.own_queue,
            body="keys",
            optional=True,
            signals=tuple(own),
        )


def real_tables(spec: ViewSpec, table: TablePattern) -> TablePattern:
    return in_shard(table, spec.table) if spec.table else table


def carriers_of(spec: ViewSpec, trigger: "Trigger", pipeline: Pipeline) -> tuple[ListenerSpec, ...]:
    """The user's listeners that send this route's values by the view's or its join's `queues`."""
    route = trigger.route
    feed = spec.join[route.places[0] - 1] if route.way == "join" else spec if route.way == "keys" else None
    if not (feed and feed.queues and len(route.sources) == 1) or spec.is_sharded:
        return ()
    spellings = {None, spec.key_slots[0].spelling} if feed is spec else {None}
    wanted = [Template(("", ""), (Slot(route.sources[0].name.lower(), each),)) for each in spellings]
    return tuple(
        each
        for each in pipeline.listeners
        if set(feed.queues).intersection(each.destination_queues)
        and each.body
        and Template.parse(each.body.lower()) in wanted
        and each.watches(trigger.table.database, trigger.table.table)
    )


def _signal(spec: ViewSpec, plan: "Plan", trigger: "Trigger", pipeline: Pipeline) -> Signal:
    route, key = trigger.route, plan.key_sources[0].columns if plan.key_sources else ()
    is_the_key = (
        route.way == "keys"
        and len(key) == len(spec.key_slots) == 1
        and not (spec.is_sharded or spec.key_slots[0].spelling)
        and route.sources[0].family == key[0].family
    )
    return Signal(
        "" if is_the_key else route.name,
        tuple(column.name for column in route.sources),
        trigger.columns,
        trigger.operations,
        route.looks_in_target,
        (trigger.table.database == ANY_DATABASE) + (trigger.table == SHARD),
        carriers_of(spec, trigger, pipeline),
    )
