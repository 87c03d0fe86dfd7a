"""Maxwell's JSON, one message a row."""

from typing import Any

import msgspec
from msgspec import Raw

from cdc.binlog.table_schema import GEOMETRIES, Column, TableSchema
from cdc.config.declarations import ListenerSpec
from cdc.listeners.change import Event, RowChange
from cdc.listeners.sender import Sender, address_for, event_by_event
from cdc.listeners.source_metadata import progress_of, xid
from cdc.listeners.values import (
    Convert,
    changed_columns,
    converters,
    row_converter,
    set_members,
    well_known_text,
    without_zerofill,
)
from cdc.record import Record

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


def maxwell_sender(listener: ListenerSpec, schema: TableSchema) -> Sender:
    database, table = schema.database, schema.table
    destination, routing_key = address_for(listener, schema, "application/json")
    id_ending = f"/{listener.name}/0"
    convert = row_converter(converters(schema, _converter))
    progress = progress_of(listener)
    encode = msgspec.json.Encoder().encode

    def send(event: Event, changes: list[RowChange]) -> list[Record]:
        transaction, ids, operation = event.transaction, event.ids, event.operation
        if operation == "truncate":
            return []
        seconds = transaction.commit_micros // 1_000_000
        if operation == "read":
            row = MaxwellRow(database, table, "bootstrap-insert", seconds)
        else:
            row = MaxwellRow(database, table, operation, seconds, xid(transaction))
            earlier, last = progress.rows_of_other_tables(event, schema), progress.last_row(event)
        records = []
        for change in changes:
            number, before, after = change.number, change.before, change.after
            if operation != "read":
                row.commit = number == last
                row.xoffset = None if row.commit else earlier + number
            row.data = convert(after or before or {})
            if before and after:
                row.old = (
                    convert({column: before[column] for column in changed_columns(before, after)}) or None
                )
            records.append(Record(destination, encode(row), f"{ids}{number}{id_ending}", routing_key))
        return records

    return event_by_event(send)


def _converter(column: Column) -> Convert | None:
    if column.type == "decimal" and column.zerofill:
        return lambda text: Raw(without_zerofill(text))
    return _CONVERTERS.get(column.type)
