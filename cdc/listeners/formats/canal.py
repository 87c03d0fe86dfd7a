"""Canal's flat message: one for each rows event or statement."""

import time
from functools import partial
from typing import Any

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from cdc.binlog.gtid import read_commit_micros
from cdc.binlog.table_schema import TableSchema
from cdc.config.declarations import ListenerSpec
from cdc.listeners.change import Event, RowChange
from cdc.listeners.formats.canal_values import (
    ROW_EVENTS,
    mysql_type,
    sql_type,
    statement_type,
    text_converter,
    widening_columns,
)
from cdc.listeners.sender import Sender, address_for, event_by_event
from cdc.listeners.values import changed_columns, converters, row_converter
from cdc.record import Record


class FlatMessage(msgspec.Struct, gc=False, rename="camel", kw_only=True):
    data: list[dict[str, Any]] | None = None
    database: str
    es: int = 0
    gtid: str = ""
    id: int = 0
    is_ddl: bool = False
    mysql_type: Raw | None = None
    old: list[dict[str, Any]] | None = None
    pk_names: tuple[str, ...] | None = None
    sql: str = ""
    sql_type: Raw | dict[str, int] | None = None
    table: str
    ts: int = 0
    type: str = ""


def canal_sender(listener: ListenerSpec, schema: TableSchema) -> Sender:
    destination, routing_key = address_for(listener, schema, "text/plain")
    id_ending = f"/{listener.name}/0"
    convert = row_converter(converters(schema, partial(text_converter, zone=listener.time_zone)))
    encode = msgspec.json.Encoder().encode
    sql_types = {column.name: sql_type(column) for column in schema.columns}
    widening = widening_columns(schema)
    blank = FlatMessage(database=schema.database, table=schema.table)
    blank_for_rows = replace(
        blank,
        mysql_type=Raw(encode({column.name: mysql_type(column) for column in schema.columns})),
        pk_names=schema.primary_key or None,
        sql_type=Raw(encode(sql_types)),
    )

    def of_rows(operation: str, changes: list[RowChange]) -> FlatMessage:
        message = replace(blank_for_rows, type=ROW_EVENTS[operation])
        message.data, old, changed = [], [], set()
        for change in changes:
            before, after = change.before, change.after
            row: dict[str, Any] = after or before or {}
            message.data.append(convert(row))
            if before is not None and after is not None:
                # As in Canal, a column that changed in an earlier row of the message stays in `old`.
                changed.update(changed_columns(before, after))
                old.append(convert({name: before[name] for name in sorted(changed)}))
        message.old = old or None
        if widening:
            wider = {name: kind for name, (least, kind) in widening.items() if (row.get(name) or 0) >= least}
            message.sql_type = sql_types | wider if wider else message.sql_type
        return message

    def of_statement(event: Event) -> FlatMessage:
        sql = event.transaction.statement(event.data).sql
        return replace(blank, is_ddl=True, sql=sql, type=statement_type(sql))

    def send(event: Event, changes: list[RowChange]) -> list[Record]:
        transaction, ids, operation = event.transaction, event.ids, event.operation
        message = of_rows(operation, changes) if operation in ROW_EVENTS else of_statement(event)
        # Canal's id counts batches, and is no more unique than this.
        message.id = micros = read_commit_micros(transaction.opening)
        message.es = micros // 1_000_000 * 1000
        message.ts = time.time_ns() // 1_000_000
        message.gtid = transaction.gtid or ""
        return [Record(destination, encode(message), f"{ids}{changes[0].number}{id_ending}", routing_key)]

    return event_by_event(send)
