"""Maxwell's JSON, one message a row."""

from typing import Any

import msgspec
from msgspec import Raw

from cdc.binlog.gtid import read_commit_micros
from cdc.binlog.shape import GEOMETRIES, Column, Shape
from cdc.config.declarations import ListenerSpec
from cdc.listeners.change import Event, RowChange
from cdc.listeners.formats.wkt import well_known_text
from cdc.listeners.place import progress_of, xid
from cdc.listeners.sender import Sender, event_by_event, route_for
from cdc.listeners.values import (
    Convert,
    changed_columns,
    converters,
    row_converter,
    set_members,
    without_zerofill,
)
from cdc.message import Message

_CONVERTERS: dict[str, Convert] = {
    "decimal": Raw,  # a number with all of its digits
    "json": Raw,
    "set": set_members,
    **dict.fromkeys(GEOMETRIES, well_known_text),
}


class MaxwellRow(msgspec.Struct, gc=False, omit_defaults=True):
    database: str
    table: str
    type: str
    ts: int
    xid: int | None = None
    xoffset: int | None = None
    commit: bool = False
    data: dict[str, Any] | None = None
    old: dict[str, Any] | None = None


def maxwell_sender(listener: ListenerSpec, shape: Shape) -> Sender:
    database, table = shape.database, shape.table
    route = route_for(listener, shape, "application/json")
    id_ending = f"/{listener.name}/0"
    convert = row_converter(converters(shape, _converter))
    progress = progress_of(listener)
    encode = msgspec.json.Encoder().encode

    def send(event: Event, changes: list[RowChange]) -> list[Message]:
        transaction, ids, operation = event.transaction, event.ids, event.operation
        if operation == "truncate":
            return []
        seconds = read_commit_micros(transaction.opening) // 1_000_000
        if operation == "read":
            row = MaxwellRow(database, table, "bootstrap-insert", seconds)
        else:
            row = MaxwellRow(database, table, operation, seconds, xid(transaction))
            earlier, last = progress.follow(event, shape)
        messages = []
        for _, number, before, after in changes:
            if operation != "read":
                row.commit = number == last
                row.xoffset = None if row.commit else earlier + number
            row.data = convert(after or before or {})
            if before and after:
                row.old = (
                    convert({column: before[column] for column in changed_columns(before, after)}) or None
                )
            messages.append((route, encode(row), f"{ids}{number}{id_ending}"))
        return messages

    return event_by_event(send)


def _converter(column: Column) -> Convert | None:
    if column.type == "decimal" and column.zerofill:
        return lambda text: Raw(without_zerofill(text))
    return _CONVERTERS.get(column.type)
