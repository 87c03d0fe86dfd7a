"""Debezium's change event, as JSON without schemas."""

import time
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace

from cdc.binlog.gtid import read_commit_micros
from cdc.binlog.table_schema import TableSchema
from cdc.config.declarations import ListenerSpec
from cdc.listeners.change import Event, RowChange
from cdc.listeners.formats.debezium_values import debezium_converter
from cdc.listeners.place import event_place, server_id
from cdc.listeners.sender import Sender, address_for, event_by_event
from cdc.listeners.values import converters, row_converter
from cdc.record import Headers, Record

_OPERATIONS = {"insert": "c", "update": "u", "delete": "d", "read": "r"}
_TOMBSTONE = b"default"  # what Debezium Server sends to RabbitMQ for a null value

Image = dict[str, Any]


class Source(msgspec.Struct, gc=False, kw_only=True):
    version: str = "3.6.3.Final"  # the release whose messages these are tested against
    connector: str = "mysql"
    name: str
    ts_ms: int = 0
    snapshot: str = "false"
    db: str
    sequence: None = None
    ts_us: int = 0
    ts_ns: int = 0
    table: str
    server_id: int = 0
    gtid: str | None = None
    file: str = ""
    pos: int = 0
    row: int = 0
    thread: None = None
    query: None = None


class Envelope(msgspec.Struct, gc=False):
    before: Image | None
    after: Image | None
    source: Source
    transaction: None
    op: str
    ts_ms: int
    ts_us: int
    ts_ns: int


def debezium_sender(listener: ListenerSpec, schema: TableSchema) -> Sender:
    destination, routing_key = address_for(listener, schema, "application/json")
    name, key_names, tombstones = listener.name, schema.primary_key, listener.tombstones
    by_name = converters(schema, partial(debezium_converter, decimals=listener.decimals))
    convert = row_converter(by_name)
    blank = Source(name=listener.origin.pipeline, db=schema.database, table=schema.table)
    encode = msgspec.json.Encoder().encode

    as_text = replace(destination, content_type="text/plain")

    def key_header(name: str, row: Image) -> Headers:
        return ((name, encode({column: row.get(column) for column in key_names}).decode()),)

    def deletion(envelope: Envelope, headers: Headers = ()) -> list[Record]:
        tombstone = Record(as_text, _TOMBSTONE, "", routing_key, headers)
        return [Record(destination, encode(envelope), "", routing_key, headers), *[tombstone] * tombstones]

    def key_change(envelope: Envelope, before: Image, after: Image) -> list[Record]:
        creation = encode(replace(envelope, op="c", before=None))
        return [
            *deletion(replace(envelope, op="d", after=None), key_header("__debezium.newkey", after)),
            Record(destination, creation, "", routing_key, key_header("__debezium.oldkey", before)),
        ]

    def send(event: Event, changes: list[RowChange]) -> list[Record]:
        ids, operation = event.ids, event.operation
        if operation == "truncate":
            return []
        source = _source(blank, event)
        now, op = time.time_ns(), _OPERATIONS[operation]
        messages = []
        for change in changes:
            number, before, after = change.number, change.before, change.after
            source.row = number - event.first
            if by_name:
                before, after = before and convert(before), after and convert(after)
            envelope = Envelope(before, after, source, None, op, now // 1_000_000, now // 1000, now)
            if before and after and _differ(key_names, before, after):
                parts = key_change(envelope, before, after)
            elif op == "d" and tombstones:
                parts = deletion(envelope)
            else:
                messages.append(Record(destination, encode(envelope), f"{ids}{number}/{name}/0", routing_key))
                continue
            messages += [replace(part, id=f"{ids}{number}/{name}/{n}") for n, part in enumerate(parts)]
        return messages

    return event_by_event(send)


def _source(blank: Source, event: Event) -> Source:
    source, transaction = replace(blank), event.transaction
    source.ts_us = micros = read_commit_micros(transaction.opening)
    source.ts_ms, source.ts_ns = micros // 1000, micros * 1000
    source.file, source.pos = event_place(event)
    source.server_id, source.gtid = server_id(transaction), transaction.gtid
    if event.operation == "read":
        source.snapshot = "true"
    return source


def _differ(names: tuple[str, ...], before: Image, after: Image) -> bool:
    for name in names:  # noqa: SIM110 (a generator would cost more than the comparison)
        if before.get(name) != after.get(name):
            return True
    return False
