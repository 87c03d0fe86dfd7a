"""Queued events as the entries that a Canal client reads. No sockets."""

from functools import lru_cache, partial
from typing import Any
from zoneinfo import ZoneInfo

import msgspec

from cdc.binlog.table_schema import Row, TableSchema
from cdc.canal.protocol import EVENT_TYPES, Boundary, Entry, EntryType, RowChange, RowData
from cdc.canal.spec import QueuedEvent
from cdc.listeners.formats.canal import mysql_type, sql_type, text_converter, widening_columns
from cdc.listeners.values import changed_columns, converters, row_converter

_MYSQL = 2


class RowTemplate:
    """A table's columns as protobuf, worked out once for each schema."""

    def __init__(self, schema: TableSchema, zone: ZoneInfo | None) -> None:
        self.schema, self.name = schema, str(schema)
        self._convert = row_converter(converters(schema, partial(text_converter, zone=zone)))
        self._widening = widening_columns(schema)
        self._indexes = {column.name: index for index, column in enumerate(schema.columns)}
        # Copying a message is many times quicker than building one.
        self._removed, self._inserted = RowData(), RowData()
        for index, column in enumerate(schema.columns):
            fields = {"index": index, "name": column.name, "is_key": column.name in schema.primary_key}
            fields |= {"sql_type": sql_type(column), "mysql_type": mysql_type(column), "is_null": False}
            self._removed.before.add(**fields, updated=False)
            self._inserted.after.add(**fields, updated=True)

    def write_row(self, data: Any, before: Row | None, after: Row | None) -> None:
        if before is None:
            data.CopyFrom(self._inserted)
            self._write_columns(data.after, after or {})
            return
        data.CopyFrom(self._removed)
        self._write_columns(data.before, before)
        if after is None:
            return
        if len(before) < len(self._indexes):
            data.after.extend(self._removed.before)
            self._write_columns(data.after, after)
            for column in data.after:
                column.updated = column.name not in before or before[column.name] != after[column.name]
            return
        data.after.extend(data.before)
        changed = {name: after[name] for name in changed_columns(before, after)}
        for name, text in self._convert(changed).items():
            column = data.after[self._indexes[name]]
            column.updated, column.is_null, column.value = True, text is None, text or ""
            if name in self._widening:
                column.sql_type = self._sql_type(name, changed[name])

    def _write_columns(self, columns: Any, row: Row) -> None:
        texts = self._convert(row)
        for column, name in zip(columns, self._indexes, strict=True):
            if (text := texts.get(name)) is None:
                column.is_null = True
            else:
                column.value = text
        for name in self._widening:
            columns[self._indexes[name]].sql_type = self._sql_type(name, row.get(name))
        if len(row) < len(self._indexes):
            # What a partial row image leaves out is absent, not NULL.
            for name in reversed(self._indexes):
                if name not in row:
                    del columns[self._indexes[name]]

    def _sql_type(self, name: str, value: Any) -> int:
        least, wider = self._widening[name]
        return wider if (value or 0) >= least else sql_type(self.schema.columns[self._indexes[name]])


@lru_cache(2000)
def template_for(encoded_schema: bytes, zone: ZoneInfo | None) -> RowTemplate:
    return RowTemplate(msgspec.msgpack.decode(encoded_schema, type=TableSchema), zone)


class EntryWriter:
    """Writes one run of events, and puts each transaction's rows between a BEGIN and an END."""

    def __init__(self) -> None:
        self._open: QueuedEvent | None = None

    def write(self, event: QueuedEvent, template: RowTemplate) -> list[bytes]:
        entry = _change(event, template)
        entries = []
        # A filter may have dropped the event that would have ended the last one.
        if self._open and (
            (self._open.file, self._open.begin) != (event.file, event.begin) or event.sql is not None
        ):
            entries.append(_boundary(self._open, EntryType.END))
            self._open = None
        if event.sql is not None:
            return [*entries, entry]
        if not self._open:
            entries.append(_boundary(event, EntryType.BEGIN))
        entries.append(entry)
        if event.ends_transaction:
            entries.append(_boundary(event, EntryType.END))
        self._open = None if event.ends_transaction else event
        return entries


def _change(event: QueuedEvent, template: RowTemplate) -> bytes:
    change = RowChange(event_type=EVENT_TYPES[event.type], is_ddl=event.sql is not None)
    if event.sql is None:
        change.table_id = event.table_id
    else:
        change.sql, change.ddl_database = event.sql, event.default_database
    for each in event.changes:
        template.write_row(change.rows.add(), each.before, each.after)
    entry = _entry(event, EntryType.ROWS, change)
    header = entry.header
    header.database, header.table = template.schema.database, template.schema.table
    header.event_type, header.event_length = change.event_type, event.size
    if event.changes:
        header.properties.add(key="rowsCount", value=str(len(event.changes)))
    return bytes(entry.SerializeToString())


def _boundary(event: QueuedEvent, kind: EntryType) -> bytes:
    value = Boundary()
    if kind is EntryType.END and event.xid is not None:
        value.transaction_id = str(event.xid)
    entry = _entry(event, kind, value)
    entry.header.offset = event.offset + event.size if kind is EntryType.END else event.begin
    return bytes(entry.SerializeToString())


def _entry(event: QueuedEvent, kind: EntryType, value: Any) -> Any:
    entry = Entry(type=kind, value=value.SerializeToString())
    header = entry.header
    header.version, header.encoding, header.source_type = 1, "UTF-8", _MYSQL
    header.file, header.offset, header.server_id = event.file, event.offset, event.server_id
    header.execute_time = event.seconds * 1000
    if event.gtid:
        header.gtid = event.gtid
    return entry
