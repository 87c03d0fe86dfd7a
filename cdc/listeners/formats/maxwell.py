"""Maxwell's JSON, one message a row."""

from base64 import b64encode
from collections.abc import Callable
from typing import Any
from uuid import NAMESPACE_OID, uuid5

import msgspec
from msgspec import Raw

from cdc.binlog.table_schema import GEOMETRIES, Column, TableSchema
from cdc.config.declarations import ListenerSpec
from cdc.listeners.change import Event, RowChange
from cdc.listeners.java import jackson_json, java_hash, java_number
from cdc.listeners.partitioning import table_partition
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
    set_key = _key_setter(listener, schema) if listener.topic else None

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
            if set_key:
                set_key(records[-1], row.data)
        return records

    return event_by_event(send)


def _key_setter(listener: ListenerSpec, schema: TableSchema) -> Callable[[Record, dict[str, Any]], None]:
    """Maxwell's Kafka keys in its default form, `hash`, and its partitions by its default hash."""
    start = {"database": schema.database, "table": schema.table}
    fields = {name: f"pk.{name.lower()}" for name in schema.primary_key}
    padded = {each.name for each in schema.columns if each.type == "binary"}
    by_row = listener.partitioning == "primary_key"
    partition = table_partition(listener, schema)
    if by_row and not fields:
        partition = abs(java_hash(schema.database + schema.table))

    def set_key(record: Record, data: dict[str, Any]) -> None:
        key = {field: data.get(name) for name, field in fields.items()}
        for name in padded.intersection(fields):
            # Maxwell takes a BINARY as the binlog has it, without its padding.
            key[fields[name]] = data.get(name, b"").rstrip(b"\0")
        # Its UUID is random. This one is the same whenever the record is sent again.
        record.key = jackson_json(start | (key or {"_uuid": uuid5(NAMESPACE_OID, record.id)}))
        record.partition = partition
        if by_row and key:
            record.partition = abs(java_hash("".join(map(_java_text, key.values())) or "None"))

    return set_key


def _java_text(value: Any) -> str:
    match value:
        case float():
            return java_number(value)
        case bytes():
            return b64encode(value).decode()
        case Raw():
            return bytes(value).decode()
        case list():
            return f"[{', '.join(value)}]"
    return str(value)


def _converter(column: Column) -> Convert | None:
    if column.type == "decimal" and column.zerofill:
        return lambda text: Raw(without_zerofill(text))
    return _CONVERTERS.get(column.type)
