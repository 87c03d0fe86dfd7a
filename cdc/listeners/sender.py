"""What every way of writing records has in common: their order, and where they go."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import groupby
from operator import attrgetter
from typing import Literal
from zlib import crc32

import msgspec
from msgspec.structs import replace
from pydantic import Field

from cdc.binlog.table_schema import Row, TableSchema
from cdc.config.declarations import ListenerSpec
from cdc.listeners.change import Event, RowChange
from cdc.record import Destination, Record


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
    """One whose records come from code of its own. It gets whole rows, as a `format` does."""

    format: Literal["coded"] = Field(default="coded", exclude=True)  # type: ignore[assignment]

    @abstractmethod
    def sender(self, schema: TableSchema) -> Sender: ...


def address_for(listener: ListenerSpec, schema: TableSchema, content_type: str) -> tuple[Destination, str]:
    """The destination and the key of a table's records."""
    if listener.queue:
        return Destination(listener.queue, "queue", content_type), ""
    if listener.sink_kind:
        return listener.sink_destination(schema.database, schema.table), ""
    exchange, key = (
        listener.expanded(template, schema.database, schema.table)
        for template in (listener.exchange or "", listener.routing_template)
    )
    return Destination(exchange, "exchange", content_type, may_drop=listener.unroutable == "drop"), key


def partitioned(sender: Sender, queues: Sequence[str], key_names: list[str]) -> Sender:
    """`partitions`: spreads a table over several queues by primary key, keeping each key's order."""

    def partition(row: Row) -> int:
        # As text, so that an id keeps its queue when its column's type changes.
        return crc32(",".join([str(row.get(name)) for name in key_names]).encode()) % len(queues)

    @lru_cache(4096)
    def queue(destination: Destination, index: int) -> Destination:
        return replace(destination, name=queues[index])

    def send(changes: list[RowChange]) -> list[OrderedRecord]:
        sent: list[OrderedRecord] = []
        for change in changes:
            # A changed key concerns the queues of both keys, and a truncation all of them.
            indexes = {partition(row) for row in (change.before, change.after) if row} or range(len(queues))
            for each in sender([change]):
                for index in indexes:
                    record = replace(each.record, destination=queue(each.record.destination, index))
                    sent.append(OrderedRecord(each.order, record))
        return sent

    return send
