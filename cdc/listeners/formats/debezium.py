"""Debezium's change event, as JSON without schemas."""

import time
from array import array
from collections.abc import Callable
from datetime import date, datetime, timedelta
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace

from cdc.binlog.table_schema import GEOMETRIES, Column, TableSchema
from cdc.config.declarations import ListenerSpec
from cdc.listeners.change import Event, RowChange
from cdc.listeners.java import jackson_json
from cdc.listeners.partitioning import table_partition
from cdc.listeners.sender import Sender, address_for, event_by_event
from cdc.listeners.source_metadata import event_position, server_id
from cdc.listeners.values import (
    SRID_BYTES,
    Convert,
    converters,
    duration,
    label_text,
    row_converter,
    without_zerofill,
)
from cdc.record import Headers, Record

_OPERATIONS = {"insert": "c", "update": "u", "delete": "d", "read": "r"}
_TOMBSTONE = b"default"  # what Debezium Server sends to RabbitMQ for a null value
_EPOCH = datetime(1970, 1, 1)
_EPOCH_DAY = _EPOCH.toordinal()
_MICROSECOND, _MILLISECOND = timedelta(microseconds=1), timedelta(milliseconds=1)
_DECIMALS: dict[str, Convert] = {"string": without_zerofill, "double": float}

Image = dict[str, Any]


class SourceInfo(msgspec.Struct, gc=False, kw_only=True):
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
    source: SourceInfo
    transaction: None
    op: str
    ts_ms: int
    ts_us: int
    ts_ns: int


def debezium_sender(listener: ListenerSpec, schema: TableSchema) -> Sender:
    destination, routing_key = address_for(listener, schema, "application/json")
    name, key_names, in_topic = listener.name, schema.primary_key, bool(listener.topic)
    tombstones = in_topic if listener.tombstones is None else listener.tombstones
    has_key, partition = in_topic and bool(key_names), table_partition(listener, schema)
    by_name = converters(schema, partial(debezium_converter, decimals=listener.decimals))
    convert = row_converter(by_name)
    blank = SourceInfo(name=listener.origin.pipeline, db=schema.database, table=schema.table)
    encode = msgspec.json.Encoder().encode

    as_text = replace(destination, content_type="text/plain")

    def key_of(row: Image) -> Image:
        return {column: row.get(column) for column in key_names}

    def key_header(name: str, row: Image) -> Headers:
        return ((name, encode(key_of(row)).decode()),)

    def record_key(envelope: Envelope) -> str:
        return jackson_json(key_of(envelope.after or envelope.before or {}))

    def record(envelope: Envelope, headers: Headers) -> Record:
        key = record_key(envelope) if has_key else routing_key
        return Record(destination, encode(envelope), "", key, headers, partition)

    def deletion(envelope: Envelope, headers: Headers = ()) -> list[Record]:
        deleted = record(envelope, headers)
        tombstone = replace(deleted, destination=as_text, body=_TOMBSTONE, is_tombstone=in_topic)
        return [deleted, *[tombstone] * tombstones]

    def key_change(envelope: Envelope, before: Image, after: Image) -> list[Record]:
        return [
            *deletion(replace(envelope, op="d", after=None), key_header("__debezium.newkey", after)),
            record(replace(envelope, op="c", before=None), key_header("__debezium.oldkey", before)),
        ]

    def send(event: Event, changes: list[RowChange]) -> list[Record]:
        ids, operation = event.ids, event.operation
        if operation == "truncate":
            return []
        source = _source(blank, event)
        now, op = time.time_ns(), _OPERATIONS[operation]
        records = []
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
                key = record_key(envelope) if has_key else routing_key
                records.append(
                    Record(destination, encode(envelope), f"{ids}{number}/{name}/0", key, (), partition)
                )
                continue
            records += [replace(part, id=f"{ids}{number}/{name}/{n}") for n, part in enumerate(parts)]
        return records

    return event_by_event(send)


def _source(blank: SourceInfo, event: Event) -> SourceInfo:
    source, transaction = replace(blank), event.transaction
    source.ts_us = micros = transaction.commit_micros
    source.ts_ms, source.ts_ns = micros // 1000, micros * 1000
    source.file, source.pos = event_position(event)
    source.server_id, source.gtid = server_id(transaction), transaction.gtid
    if event.operation == "read":
        source.snapshot = "true"
    return source


def _differ(names: tuple[str, ...], before: Image, after: Image) -> bool:
    for name in names:  # noqa: SIM110 (a generator would cost more than the comparison)
        if before.get(name) != after.get(name):
            return True
    return False


def debezium_converter(column: Column, decimals: str) -> Convert | None:
    """Values as Debezium's MySQL connector gives them with its default settings."""
    match column.type:
        case "bigint" if column.unsigned:
            return lambda number: number - (number >> 63 << 64)  # it overflows a Java long
        case "float" if column.scale is not None:
            return lambda number: array("f", [number])[0]  # FLOAT(M,D) is widened to a double
        case "decimal":
            return _DECIMALS.get(decimals, _unscaled)
        case "bit" if column.length == 1:
            return bool
        case "bit":
            return partial(int.to_bytes, length=((column.length or 1) + 7) // 8, byteorder="little")
        case "enum" | "set" if column.charset is None:
            return label_text
        case "json":
            return partial(msgspec.json.format, indent=-1)
        case "date":
            return _unless_zero(lambda text: date.fromisoformat(text).toordinal() - _EPOCH_DAY, column)
        case "time":
            return lambda text: duration(text) // _MICROSECOND
        case "datetime":
            unit = _MICROSECOND if (column.length or 0) > 3 else _MILLISECOND
            return _unless_zero(lambda text: (datetime.fromisoformat(text) - _EPOCH) // unit, column)
        case "timestamp":
            zero = None if column.nullable else "1970-01-01T00:00:00Z"
            return lambda text: zero if text.startswith("0000") else f"{text.replace(' ', 'T')}Z"
        case "point":
            return _point
        case kind if kind in GEOMETRIES:
            return _geometry
    return None


def _unless_zero(convert: Callable[[str], int], column: Column) -> Convert:
    def convert_or_replace(text: str) -> int | None:
        try:
            return convert(text)
        except ValueError:
            return None if column.nullable else 0

    return convert_or_replace


def _unscaled(decimal: str) -> bytes:
    number = int(decimal.replace(".", ""))
    return number.to_bytes((number if number >= 0 else ~number).bit_length() // 8 + 1, signed=True)


def _geometry(stored: bytes) -> dict[str, Any]:
    return {"wkb": stored[SRID_BYTES:], "srid": int.from_bytes(stored[:SRID_BYTES], "little") or None}


def _point(stored: bytes) -> dict[str, Any]:
    x, y = memoryview(stored)[-16:].cast("d")
    return {"x": x, "y": y, **_geometry(stored)}
