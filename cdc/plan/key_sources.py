"""Where to list the keys for which a query can have rows."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import product

from cdc.config.names import TablePattern
from cdc.mysql.database import quote_name, quote_table
from cdc.plan.catalog import Column
from cdc.plan.model import KeySource
from cdc.plan.occurrences import Analysis, Occurrence, Variable, holders
from cdc.plan.routes import Context, Route, Way, contexts

_Holder = tuple[object, TablePattern, Column]


def key_sources(
    analysis: Analysis, routes: dict[Occurrence, list[Route]], names: Sequence[str]
) -> tuple[list[KeySource], list[str]]:
    """Also gives the names whose values no table lists."""
    branches = analysis.result.branches
    anchors = [(context, context.anchors(names)) for branch in branches for context in contexts(branch.block)]
    found = [KeySource(its[0].name, context.key_in(its[0], names) or ()) for context, its in anchors if its]
    if len(found) == len(anchors) and not any(branch.always_has_a_row for branch in branches):
        return found, []
    # It may have rows for a key that one table lacks, so any that has such keys counts.
    found += (
        KeySource(it.name, route.sources)
        for it, own in routes.items()
        for route in own
        if route.way is Way.KEYS
    )
    compared, unlisted = defaultdict[str, list[_Holder]](list), []
    for column, key in analysis.compared:
        compared[key.name] += (its := holders(column)) or ()
        unlisted += [key.name] * (its is None)
    combinations = list(product(*(compared[name] for name in names)))
    found += (
        KeySource(each[0][1], _columns(each)) for each in combinations if len({it[0] for it in each}) == 1
    )
    for context in (context for context, its in anchors if not its and len(names) > 1):
        found += list(_joined(context, analysis, names)) or map(_crossed, combinations)
    return found, list(dict.fromkeys(unlisted))


def _joined(context: Context, analysis: Analysis, names: Sequence[str]) -> Iterator[KeySource]:
    """For a key whose parts are in several tables."""
    present = [each for each in analysis.occurrences if each.block in context.blocks]
    aliases = {each: f"t{number}" for number, each in enumerate(present)}
    parts = [
        [(it, column) for it in present for column in context.columns_like(Variable(None, name), it)]
        for name in names
    ]
    if not all(parts):
        return
    tables = ", ".join(f"{quote_table(each.name)} {alias}" for each, alias in aliases.items())
    ties = [
        f"{aliases[one]}.{quote_name(own.name)} = {aliases[other]}.{quote_name(theirs.name)}"
        for one in present
        for other, pairs in context.links(one).items()
        if aliases[one] < aliases[other]
        for theirs, own in pairs.items()
    ]
    owners, columns = zip(*(each[0] for each in parts), strict=True)
    joined = f"({tables}) JOIN (SELECT 1) one ON {' AND '.join(ties) or 'TRUE'}"
    yield KeySource(owners[0].name, columns, joined, tuple(aliases[each] for each in owners))


def _crossed(parts: Sequence[_Holder]) -> KeySource:
    """Each value of one part with each of the others, as nothing is known to tie them."""
    lists = (
        f"(SELECT DISTINCT {quote_name(column.name)} FROM {quote_table(table)}) t{number}"
        for number, (_, table, column) in enumerate(parts)
    )
    return KeySource(
        parts[0][1], _columns(parts), ", ".join(lists), tuple(f"t{at}" for at in range(len(parts)))
    )


def _columns(parts: Sequence[_Holder]) -> tuple[Column, ...]:
    return tuple(column for _, _, column in parts)
