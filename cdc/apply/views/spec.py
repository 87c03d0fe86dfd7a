"""What every `[view.NAME]` declares: a table, its key column, and a query from a key to rows."""

import hashlib
from abc import abstractmethod
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from cdc.config.declarations import BrokerName, ConsumerSpec, ListenerSpec, Pipeline, TableName, TablePattern
from cdc.config.model import Model, OneOrMore
from cdc.errors import ConfigError


class AbsentTableError(ConfigError):
    """A mistake on a first start. Later it may be a restore under way, which is waited for."""


def _refuse_wildcard(table: TablePattern) -> TablePattern:
    if table.is_wildcard:
        raise ValueError(f"is `{table}`; a view needs one table, with no `*`")
    return table


OneTable = Annotated[TableName, AfterValidator(_refuse_wildcard)]


class Feed(Model):
    """A table whose changes the view hears of: through `queues` that exist anyway, or else its own."""

    table: OneTable
    queues: OneOrMore[BrokerName] = ()
    changed: OneOrMore[str] = ()

    @model_validator(mode="after")
    def _check_changed(self) -> Self:
        if self.queues and self.changed:
            raise ValueError("has `changed` beside `queues`; put it on the listener that fills those queues")
        return self


class Join(Feed):
    """Another table that the query reads. Its `column` leads to rows of the view's table."""

    column: str
    via: str | None = None
    where: str | None = None
    field: str | None = None

    @model_validator(mode="after")
    def _check_way(self) -> Self:
        if (self.via is None) == (self.where is None):
            raise ValueError(f"needs either `via` or `where`, to say which rows `{self.column}` leads to")
        return self


class ViewSpec(ConsumerSpec, Feed):
    key: str = Field(min_length=1)
    query: str = Field(min_length=1)
    join: OneOrMore[Join] = ()
    refresh_at: OneOrMore[str] = ()
    live: bool = True  # if not, a consumer asks for each refresh, as through nginx's /ad_update

    @model_validator(mode="after")
    def _check_queues(self) -> Self:
        if not self.live and (self.queues or self.changed):
            raise ValueError("has `live = false`, so it hears of no changes; remove `queues` and `changed`")
        queues = self.input_queues()
        if repeated := [queue for queue in queues if queues.count(queue) > 1]:
            raise ValueError(f"names the queue `{repeated[0]}` twice; a queue carries one kind of key")
        return self

    @abstractmethod
    def destination(self) -> str:
        """In words, what it owns and no other view may write to."""

    def fingerprint(self, *more: object) -> str:
        """Changes when the declaration is edited so that the entries would differ."""
        return hashlib.sha256(repr((*self._entries_depend_on(), *more)).encode()).hexdigest()[:16]

    def _entries_depend_on(self) -> tuple[object, ...]:
        return str(self.table), self.key, self.query.strip()

    @property
    def own_queue(self) -> str:
        """Carries the view's own keys."""
        return self.private_queue()

    def join_queues(self) -> list[tuple[Join, tuple[str, ...]]]:
        return [
            (join, join.queues or (self.private_queue(f"join{number}"),))
            for number, join in enumerate(self.join, 1)
        ]

    def feed_queues(self) -> list[tuple[str, ...]]:
        return [(self.own_queue, *self.queues), *(queues for _, queues in self.join_queues())]

    def repair_queue(self) -> str:
        return self.private_queue("repair")

    def input_queues(self) -> list[str]:
        joined = (queue for _, queues in self.join_queues() for queue in queues)
        # The repair queue is declared last, so its presence shows that the others have existed.
        return [self.own_queue, *self.queues, *joined, self.repair_queue()]

    def own_listeners(self) -> list[ListenerSpec]:
        feeds: list[tuple[str, Feed, str, str]] = (
            [("rows", self, self.key, self.own_queue)] if self.live else []
        )
        for number, (join, queues) in enumerate(self.join_queues(), 1):
            feeds.append((f"join{number}", join, join.column, queues[0]))
        return [
            self.own_listener(
                ListenerSpec,
                part,
                table=feed.table,
                # A row that moves to another key changes two entries, whatever else stays the same.
                changed=feed.changed and (*feed.changed, column),
                queue=queue,
                body=f"{{{column}}}",
            )
            for part, feed, column, queue in feeds
            if not feed.queues
        ]


def views_of(pipeline: Pipeline) -> dict[str, ViewSpec]:
    return {spec.name: spec for spec in pipeline.consumers if isinstance(spec, ViewSpec)}


def is_followed(spec: ViewSpec, pipeline: Pipeline) -> bool:
    """Whether capture tells it of each table's changes, and so can say how far it has got."""
    filled = (
        {queue for listener in pipeline.listeners for queue in listener.destination_queues}
        if any(feed.queues for feed in (spec, *spec.join))
        else set()
    )
    return spec.live and all(filled.intersection(feed.queues) for feed in (spec, *spec.join) if feed.queues)
