"""How a query uses `{table}`, and so which shards must be asked about a key."""

from cdc.plan.catalog import ANY_DATABASE, ANY_TABLE, SHARD
from cdc.plan.model import KeySource, ShardUse
from cdc.plan.occurrences import Analysis, Occurrence
from cdc.plan.routes import Route, Way


def shard_use(
    sql: str, analysis: Analysis, routes: dict[Occurrence, list[Route]], sources: list[KeySource]
) -> ShardUse:
    if not (uses := [each for each in routes if each.name == SHARD]):
        return ShardUse()
    first, table = uses[0], uses[0].table
    if uses[1:]:  # joined to itself, within each shard
        key = sources[0].columns if [(it.table, it.joined) for it in sources] == [(SHARD, "")] else ()
    else:
        key = routes[first][0].sources if [route.way for route in routes[first]] == [Way.KEYS] else ()
    branch, *more = analysis.result.branches
    is_needed = first.block is branch.block and not (more or branch.always_has_a_row)
    has_primary_key = bool(table.primary_key) and table.primary_key <= {each.name.lower() for each in key}
    read = (name for name in table.columns if name in first.read or first.is_under_star)
    return ShardUse(
        key,
        is_needed and has_primary_key,
        first.alias if sql.count(ANY_DATABASE) == sql.count(ANY_TABLE) == 1 else None,
        tuple(
            table.columns[name].name
            for name in read
            if name in first.read or not table.columns[name].is_invisible
        ),
    )
