"""A view's plan, as plain data."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from cdc.config.names import TablePattern
from cdc.plan.catalog import Column, Table
from cdc.plan.clock import Deadline
from cdc.plan.routes import Route

EVERY_OPERATION = ("insert", "update", "delete")


class Trigger(NamedTuple):
    """Changes to a table, and the route that they take."""

    table: TablePattern  # it may stand for a shard
    route: Route
    columns: frozenset[str] | None  # an update counts if one of these differs. None is any.
    why: str
    operations: tuple[str, ...] = EVERY_OPERATION


class KeySource(NamedTuple):
    """Where keys can be listed: a table, or a join if no table has the whole key."""

    table: TablePattern
    columns: tuple[Column, ...]
    joined: str = ""  # what follows FROM, for a join
    qualifiers: tuple[str, ...] = ()  # of each column, for a join


class ShardUse(NamedTuple):
    key: tuple[Column, ...] = ()  # the columns of a shard that hold the view's key, if it has them
    is_unique: bool = False  # a key has at most one row in a shard, and without it the query has none
    alias: str | None = None  # None unless one subquery could stand for several shards
    columns: tuple[str, ...] = ()  # that such a subquery must select


class Doubt(NamedTuple):
    """What cannot be followed, or is a mistake. The text follows the view's name."""

    text: str
    fix: str
    is_about_sql: bool = False


@dataclass
class Plan:
    key_sources: list[KeySource] = field(default_factory=list)
    triggers: list[Trigger] = field(default_factory=list)
    deadlines: list[Deadline] = field(default_factory=list)
    period_seconds: float | None = None  # of a pass, for what only time can tell
    is_daily: bool = False  # a pass when the date changes
    refusals: list[Doubt] = field(default_factory=list)
    mistakes: list[Doubt] = field(default_factory=list)  # that do not keep a running view from working
    doubts: list[Doubt] = field(default_factory=list)  # accepted, as the declaration speaks for them
    # For each table, the columns whose definitions bear on the view. None is all, new ones too.
    columns: dict[TablePattern, set[str] | None] = field(default_factory=dict)
    declared_columns: dict[tuple[TablePattern, str], Column] = field(default_factory=dict)  # in lower case
    sql_views: list[TablePattern] = field(default_factory=list)
    absent: list[TablePattern] = field(default_factory=list)
    shards: ShardUse = field(default_factory=ShardUse)
    tables: dict[TablePattern, Table | None] = field(default_factory=dict)  # all that it was made from

    @cached_property
    def routes(self) -> dict[str, Route]:
        return {trigger.route.name: trigger.route for trigger in self.triggers}

    @property
    def looks_in_target(self) -> bool:
        """For the keys of rows that were deleted with no trace in the binlog."""
        return any(each.route.looks_in_target and each.operations == ("delete",) for each in self.triggers)

    @property
    def reads_clock(self) -> bool:
        return bool(self.deadlines or self.period_seconds or self.is_daily)
