"""`@consumer`: a function that gets batches of keys or changes, and the listener that feeds it changes."""

import inspect
from base64 import b64decode
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import lru_cache, partial
from typing import Any, Self, TypeVar, Unpack

import msgspec
from pydantic import Field, model_validator

from cdc.binlog.table_schema import Column, TableSchema
from cdc.config.declarations import BrokerName, ConsumerSpec, ListenerSpec, Selection, TableName, Template
from cdc.config.model import OneOrMore
from cdc.listeners.change import RowChange
from cdc.listeners.formats.json import JsonChange, json_sender
from cdc.listeners.python.change import EPOCH, PYTHON_TYPES, Change, EventMetadata, TypedTable
from cdc.listeners.python.listener import Names, SelectionKeys
from cdc.listeners.python.plugins import declaring
from cdc.listeners.sender import CodedListener, OrderedRecord, Sender
from cdc.listeners.values import BYTES, Convert, row_converter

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


FORMAT = 1
_CONVERTERS: dict[str, Convert] = {
    **PYTHON_TYPES,
    "bytes": b64decode,
    "set of bytes": lambda text: PYTHON_TYPES["set"](b64decode(text)),
}


class _TypedChange(JsonChange, gc=False):
    # JSON has no bytes, and a decoder must be told so.
    key: dict[str, Any] | None
    before: dict[str, Any] | None
    after: dict[str, Any] | None
    format: int
    types: tuple[tuple[str, str], ...]


_decode = msgspec.json.Decoder(_TypedChange).decode


class ChangeFeed(CodedListener):
    """Sends a `json` message, and what is needed to give its values their types."""

    truncate: bool = False

    def sender(self, schema: TableSchema) -> Sender:
        as_json = json_sender(self, schema)
        types = [(column.name, kind) for column in schema.columns if (kind := _kind(column)) in _CONVERTERS]
        ending = b"," + msgspec.json.encode({"format": FORMAT, "types": types}).removeprefix(b"{")

        def send(changes: list[RowChange]) -> list[OrderedRecord]:
            sent = as_json([each for each in changes if self.truncate or each.event.operation != "truncate"])
            for each in sent:
                each.record.body = each.record.body[:-1] + ending
            return sent

        return send


def read_change(body: bytes) -> Callable[[], Change]:
    """A maker of fresh copies. Raises ValueError if it is not what `ChangeFeed` writes."""
    sent = _decode(body)
    if sent.format > FORMAT:
        raise ValueError(f"it has format {sent.format}, and this release reads {FORMAT}")
    table = _table(sent.database, sent.table, tuple(sent.key or ()), sent.types)
    micros = (datetime.fromisoformat(sent.time) - EPOCH) // timedelta(microseconds=1)
    metadata = EventMetadata(sent.op, micros, sent.position, sent.gtid)
    return partial(Change, sent.id, table, metadata, sent.before, sent.after)


def _kind(column: Column) -> str:
    if column.type in ("enum", "set") and column.charset is None:
        return "bytes" if column.type == "enum" else "set of bytes"
    return "bytes" if column.type in BYTES else column.type


@lru_cache(1024)
def _table(database: str, name: str, key: tuple[str, ...], types: tuple[tuple[str, str], ...]) -> TypedTable:
    by_name = {column: _CONVERTERS[kind] for column, kind in types if kind in _CONVERTERS}
    return TypedTable(database, name, key, row_converter(by_name))
