"""Foreign keys change rows that the binlog does not show. So the rows that set them off are watched."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from cdc.config.names import TablePattern
from cdc.plan.catalog import Column, ForeignKey, Table
from cdc.plan.routes import Route, Way, full_pass


class Cascade(NamedTuple):
    """What becomes of some rows of `table` when a row of `origin` is deleted, or `cause` changes in it."""

    origin: TablePattern
    cause: frozenset[str] | None  # None for a delete
    table: TablePattern
    changed: frozenset[str] | None  # None if the rows are deleted
    is_nulled: bool
    known: tuple[tuple[str, str], ...]  # columns of theirs, each with the origin's that had the same value
    foreign_key: ForeignKey | None  # the last on the way


def cascades_into(table: Table, table_of: Callable[[TablePattern], Table | None]) -> Iterator[Cascade]:
    children: defaultdict[TablePattern, list[tuple[TablePattern, ForeignKey]]] = defaultdict(list)
    ancestors = [table]
    for child in ancestors:
        for key in child.foreign_keys or ():
            parent = table_of(key.parent)
            children[parent.name if parent else key.parent].append((child.name, key))
            if parent and all(parent.name != each.name for each in ancestors):
                ancestors.append(parent)
    found: list[Cascade] = []
    for origin, keys in children.items():
        known = tuple((name, name) for name in sorted({it for _, key in keys for it in key.parent_columns}))
        causes = dict.fromkeys([None, *(frozenset(key.parent_columns) for _, key in keys)])
        found += (Cascade(origin, cause, origin, cause, False, known, None) for cause in causes)
    seen = set(found)
    for cascade in found:
        for name, key in children.get(cascade.table, ()):
            if (further := _passed_on(cascade, name, key)) and further not in seen:
                seen.add(further)
                found.append(further)
    return (each for each in found if each.foreign_key and each.table == table.name)


def _passed_on(cascade: Cascade, child: TablePattern, key: ForeignKey) -> Cascade | None:
    pairs, known = list(zip(key.columns, key.parent_columns, strict=True)), dict(cascade.known)
    if cascade.changed is None:
        action, changed = key.on_delete, None
    else:
        changed = frozenset(own for own, theirs in pairs if theirs in cascade.changed)
        action = key.on_update if changed else None
    if not action:
        return None
    is_nulled = action == "SET NULL"
    return cascade._replace(
        table=child,
        changed=frozenset(key.columns) if is_nulled else changed,
        is_nulled=is_nulled or (cascade.is_nulled and changed is not None),
        known=tuple((own, known[theirs]) for own, theirs in pairs if theirs in known),
        foreign_key=key,
    )


def routes_after(
    cascade: Cascade, child: Table, name: TablePattern, route: Route, origin: Table, fields: dict[str, str]
) -> list[Route]:
    """In place of a route that starts at the child's rows. `fields` are the entry's, by column."""
    assert cascade.foreign_key
    key = cascade.foreign_key
    fallback = [
        full_pass(f"the foreign key {key.name} of {child.name} changes rows that the binlog does not show")
    ]
    known = {child.columns[own]: origin.columns[it] for own, it in cascade.known if it in origin.columns}
    # A child may spell its parent's text otherwise, which matters in a key and not in a query.
    exact = {own: theirs for own, theirs in known.items() if own.is_exact}
    if route.way is Way.PASS:
        return [route]
    if set(route.sources) <= (exact if route.way is Way.KEYS else known).keys():
        return [Route(route.way, tuple(known[each] for each in route.sources), route.hops)]
    found: list[Route] = []
    if cascade.changed is not None:  # the rows are still there, with the new values
        changed = [child.columns[each] for each in sorted(cascade.changed)]
        if not cascade.is_nulled:
            if not known or not all(each.family for each in known):
                return fallback
            found.append(route.after(list(known.values()), name, list(known)))
        if cascade.is_nulled or any(origin.columns[each].nullable for each in cascade.cause or ()):
            found.append(route.after((), name, changed))
        if not any(each in changed or each.formula for each in route.sources):
            return found
    if route.way is Way.KEYS and (places := [at for at, each in enumerate(route.sources) if each in exact]):
        return [
            *found,
            Route(Way.PART, tuple(exact[route.sources[at]] for at in places), places=tuple(places)),
        ]
    for own in exact if cascade.changed is None else ():
        if own.family == "integer" and (field := fields.get(own.name.lower())):
            return [Route(Way.FIELD, (exact[own],), entry_field=field)]
    return fallback


def goes_by_parent(route: Route, key: ForeignKey, parent: Table | None) -> bool:
    """Then the parent's own change reaches every key that its children could."""
    if not (route.hops and parent and parent.primary_key) or route.hops[0].table != key.parent:
        return False
    pairs = {
        (_lower(own), _lower(theirs))
        for own, theirs in zip(route.sources, route.hops[0].entered_by, strict=True)
    }
    return pairs >= set(zip(key.columns, key.parent_columns, strict=True)) and parent.primary_key <= set(
        key.parent_columns
    )


def _lower(column: Column) -> str:
    return column.name.lower()
