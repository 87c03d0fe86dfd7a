"""`@consumer`: a function that gets batches of keys or changes."""

import inspect
from collections.abc import Callable
from typing import Any, Self, TypeVar, Unpack

from pydantic import Field, model_validator

from cdc.apply.python.change_feed import ChangeFeed
from cdc.config.declarations import (
    BrokerName,
    ConsumerSpec,
    ListenerSpec,
    Selection,
    TableName,
    Template,
)
from cdc.config.model import OneOrMore
from cdc.listeners.python.listener import Names, SelectionKeys
from cdc.listeners.python.plugins import declaring

F = TypeVar("F", bound=Callable[[list[Any]], object])

_FEED_KEYS = (*Selection.model_fields, "body", "truncate")


class ConsumerKeys(SelectionKeys, total=False):
    queues: Names
    body: str
    batch_size: int
    parallel: bool


def consumer(**keys: Unpack[ConsumerKeys]) -> Callable[[F], F]:
    """Declares a function that gets a list of keys (`queues`, or `table` and `body`) or changes (`table`)."""
    return declaring("consumer", PythonConsumerSpec, dict(keys))


class PythonConsumerSpec(ConsumerSpec, Selection):
    function: Callable[[list[Any]], object] = Field(exclude=True)
    queues: OneOrMore[BrokerName] = ()
    table: OneOrMore[TableName] = ()
    body: Template | None = None
    truncate: bool = False
    # With more, a batch of which every item fails could outlast the broker's patience for its ack.
    batch_size: int = Field(default=100, ge=1, le=500)
    parallel: bool = False

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if bool(self.queues) == bool(self.table):
            raise ValueError("needs either `queues` or `table`, and not both")
        if self.queues and (extra := self.given(_FEED_KEYS)):
            raise ValueError(f"has `{min(extra)}`, which goes with `table`, not with `queues`")
        if self.body and self.given({"truncate"}):
            raise ValueError("has `truncate`, but a truncation has no key to send as `body`")
        if inspect.isgeneratorfunction(inspect.unwrap(self.function)):
            raise ValueError("has `yield`, so calling it would do nothing")
        return self

    @property
    def takes_changes(self) -> bool:
        return not (self.queues or self.body)

    def input_queues(self) -> list[str]:
        return list(self.queues or [self.private_queue()])

    def own_listeners(self) -> list[ListenerSpec]:
        if self.queues:
            return []
        model = ChangeFeed if self.takes_changes else ListenerSpec
        return [self.own_listener(model, "changes", queue=self.private_queue(), **self.given(_FEED_KEYS))]
