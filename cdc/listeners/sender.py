"""What every way of writing messages has in common."""

from abc import abstractmethod
from collections.abc import Callable
from itertools import groupby
from operator import attrgetter
from typing import Literal

import msgspec
from pydantic import Field

from cdc.binlog.table_schema import TableSchema
from cdc.config.declarations import ListenerSpec
from cdc.config.template import split_template
from cdc.listeners.change import Event, RowChange
from cdc.record import MAX_NAME_BYTES, Destination, Record


class OrderedRecord(msgspec.Struct, gc=False):
    order: int  # of its event, by which several listeners' records are put back in the log's order
    record: Record


# Turns one table's matching changes, of any number of transactions, into records in the same order. A
# statement ("truncate" or "ddl") comes as one change with no rows, to a sender whose schema has no columns.
Sender = Callable[[list[RowChange]], list[OrderedRecord]]


def by_event(changes: list[RowChange]) -> list[tuple[Event, list[RowChange]]]:
    return [(event, list(run)) for event, run in groupby(changes, attrgetter("event"))]


def event_by_event(send: Callable[[Event, list[RowChange]], list[Record]]) -> Sender:
    return lambda changes: [
        OrderedRecord(event.order, record) for event, run in by_event(changes) for record in send(event, run)
    ]


class CodedListener(ListenerSpec):
    """One whose messages come from code of its own. It gets whole rows, as a `format` does."""

    format: Literal["coded"] = Field(default="coded", exclude=True)  # type: ignore[assignment]

    @abstractmethod
    def sender(self, schema: TableSchema) -> Sender: ...


def address_for(listener: ListenerSpec, schema: TableSchema, content_type: str) -> tuple[Destination, str]:
    """The destination and the key of a table's records."""
    if listener.queue:
        return Destination(listener.queue, "queue", content_type), ""

    def filled(template: str) -> str:
        fields, ending = split_template(template)
        name = "".join(text + getattr(schema, field) for text, field in fields) + ending
        if len(name.encode()) > MAX_NAME_BYTES:
            raise listener.error(
                f"makes over {MAX_NAME_BYTES} bytes of `{template}` for {schema}.", "Shorten it."
            )
        return name

    exchange, key = filled(listener.exchange or ""), filled(listener.routing_template)
    return Destination(exchange, "exchange", content_type, may_drop=listener.unroutable == "drop"), key
