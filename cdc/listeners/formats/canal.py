"""Canal's flat message, one for each rows event or statement.

The Canal port describes columns, values and statements in the same way.
"""

import re
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial, reduce
from operator import xor
from typing import Any
from zoneinfo import ZoneInfo

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from cdc.binlog.table_schema import Column, TableSchema
from cdc.config.declarations import ListenerSpec
from cdc.errors import UnreadableEventError
from cdc.listeners.change import Event, RowChange
from cdc.listeners.java import java_hash, java_number
from cdc.listeners.sender import Sender, address_for, event_by_event
from cdc.listeners.values import (
    BYTES,
    INTEGERS,
    Convert,
    changed_columns,
    converters,
    label_text,
    row_converter,
    set_members,
    without_zerofill,
)
from cdc.record import Record

# The operations and Canal's names for them. A snapshot's row passes for an insert.
ROW_EVENTS = {"insert": "INSERT", "read": "INSERT", "update": "UPDATE", "delete": "DELETE"}

_VARCHAR = 12
# java.sql.Types
_SQL_TYPES = {
    "tinyint": -6, "smallint": 5, "mediumint": 4, "int": 4, "bigint": -5, "decimal": 3, "float": 7,
    "double": 8, "bit": -7, "char": 1, "enum": 4, "set": -7, "date": 91, "time": 92, "datetime": 93,
    "timestamp": 93,
    **dict.fromkeys(("tinytext", "text", "mediumtext", "longtext"), 2005),
    **dict.fromkeys(BYTES, 2004),
}  # fmt: skip
# An unsigned value from this size on is given the next wider type.
_WIDER = {
    "tinyint": (1 << 7, 5), "smallint": (1 << 15, 4), "int": (1 << 31, -5), "bigint": (1 << 63, 3),
}  # fmt: skip
_STATEMENTS = {
    "CREATE": "CREATE", "ALTER": "ALTER", "DROP": "ERASE", "RENAME": "RENAME", "TRUNCATE": "TRUNCATE",
}  # fmt: skip
_FIRST_WORD = re.compile(
    r"(?:\s|/\*!\d*|/\*.*?\*/|(?:--|#)[^\n]*)*+(\w+)\b(?!\s+(?:DATABASE|SCHEMA)\b)", re.DOTALL | re.IGNORECASE
)
_RENAMES_FIRST = re.compile(
    r"\s+TABLE\s+(?:`[^`]*`|[^\s`])+\s+RENAME\b(?!\s+(?:COLUMN|INDEX|KEY)\b)", re.IGNORECASE
)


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
    id_ending, first_partition = f"/{listener.name}/0", 0 if listener.topic else None
    convert = row_converter(converters(schema, partial(text_converter, zone=listener.time_zone)))
    encode = msgspec.json.Encoder().encode
    sql_types = {column.name: sql_type(column) for column in schema.columns}
    widening = widening_columns(schema)
    blank = FlatMessage(database=schema.database, table=schema.table)
    blank_for_rows = replace(
        blank,
        mysql_type=Raw(encode({column.name: mysql_type(column) for column in schema.columns})),
        # Canal has them in the table's order, not the key's.
        pk_names=tuple(each.name for each in schema.columns if each.name in schema.primary_key) or None,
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
        message.id = micros = transaction.commit_micros
        message.es = micros // 1_000_000 * 1000
        message.ts = time.time_ns() // 1_000_000
        message.gtid = transaction.gtid or ""
        record_id = f"{ids}{changes[0].number}{id_ending}"
        if not listener.topic or message.is_ddl or listener.partitioning == "none":
            return [Record(destination, encode(message), record_id, routing_key, partition=first_partition)]
        return [
            Record(destination, encode(part), f"{ids}{changes[first].number}{id_ending}", partition=partition)
            for partition, first, part in _by_partition(message, listener)
        ]

    return event_by_event(send)


def _by_partition(message: FlatMessage, listener: ListenerSpec) -> Iterator[tuple[int, int, FlatMessage]]:
    """As canal.mq.partitionHash parts a message. Each part has its partition, and its first row's index."""
    data, old = message.data or [], message.old
    by_table = listener.partitioning == "table"
    start = java_hash(message.table if by_table else message.database)
    indexes: dict[int, list[int]] = {}
    for index, row in enumerate(data):
        hashes = () if by_table else (java_hash(row.get(name) or "") for name in message.pk_names or ())
        indexes.setdefault(abs(reduce(xor, hashes, start)) % (listener.partitions or 1), []).append(index)
    for partition, some in indexes.items():
        yield (
            partition,
            some[0],
            replace(message, data=[data[at] for at in some], old=old and [old[at] for at in some]),
        )


def statement_type(sql: str) -> str:
    word = _FIRST_WORD.match(sql)
    kind = _STATEMENTS.get(word[1].upper() if word else "", "QUERY")
    return "RENAME" if word and kind == "ALTER" and _RENAMES_FIRST.match(sql, word.end()) else kind


def sql_type(column: Column) -> int:
    return _SQL_TYPES.get(column.type, _VARCHAR)


def widening_columns(schema: TableSchema) -> dict[str, tuple[int, int]]:
    """For each column whose sqlType depends on its value: from which value on, and to which type."""
    return {each.name: _WIDER[each.type] for each in schema.columns if each.unsigned and each.type in _WIDER}


def mysql_type(column: Column) -> str:
    sizes = [str(size) for size in (column.length, column.scale) if size is not None]
    sizes += ["'" + ("?" if label is None else label).replace("'", "''") + "'" for label in column.labels]
    brackets = f"({','.join(sizes)})" if sizes else ""
    return column.type + brackets + " unsigned" * column.unsigned + " zerofill" * column.zerofill


def text_converter(column: Column, zone: ZoneInfo | None) -> Convert | None:
    """Canal gives every value as text."""
    match column.type:
        case "year":
            return "{:04}".format
        case kind if kind in INTEGERS:
            return str
        case kind if kind in BYTES:
            return lambda value: value.decode("latin-1")
        case "float" | "double":
            return java_number
        case "decimal" if column.zerofill:
            return without_zerofill
        case "timestamp":
            return partial(_in_zone, zone)
        case "enum":
            numbers = _LabelNumbers(column)
            return lambda label: str(numbers[label_text(label)])
        case "set":
            numbers = _LabelNumbers(column)
            return lambda labels: str(sum(1 << numbers[label] - 1 for label in set_members(labels)))
    return None


def _in_zone(zone: ZoneInfo | None, utc: str) -> str:
    if utc.startswith("0000"):
        return utc
    local = datetime.fromisoformat(utc).replace(tzinfo=UTC).astimezone(zone)
    return local.isoformat(" ")[:19] + utc[19:]


class _LabelNumbers(dict[str | None, int]):
    def __init__(self, column: Column) -> None:
        super().__init__({"": 0})
        self.update((label, number) for number, label in enumerate(column.labels, 1))
        self._name = column.name

    def __missing__(self, label: str) -> int:
        raise UnreadableEventError(f"The column `{self._name}` has a label whose number is not known.")
