"""Changes in a consumer's own queue: a `json` message, and what is needed to give its values their types."""

from base64 import b64decode
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import lru_cache, partial
from typing import Any

import msgspec

from cdc.binlog.table_schema import Column, TableSchema
from cdc.listeners.change import RowChange
from cdc.listeners.formats.json import JsonChange, json_sender
from cdc.listeners.python.change import EPOCH, PYTHON_TYPES, Change, EventMetadata, TypedTable
from cdc.listeners.sender import CodedListener, OrderedRecord, Sender
from cdc.listeners.values import BYTES, Convert, row_converter

FORMAT = 1
_CONVERTERS: dict[str, Convert] = {
    **PYTHON_TYPES,
    "bytes": b64decode,
    "set of bytes": lambda text: PYTHON_TYPES["set"](b64decode(text)),
}


class _TypedChange(JsonChange, gc=False):
    # JSON has no bytes, and a decoder must be told so.
    key: dict[str, Any] | None
    before: dict[str, Any] | None
    after: dict[str, Any] | None
    format: int
    types: tuple[tuple[str, str], ...]


_decode = msgspec.json.Decoder(_TypedChange).decode


class ChangeFeed(CodedListener):
    truncate: bool = False

    def sender(self, schema: TableSchema) -> Sender:
        as_json = json_sender(self, schema)
        types = [(column.name, kind) for column in schema.columns if (kind := _kind(column)) in _CONVERTERS]
        ending = b"," + msgspec.json.encode({"format": FORMAT, "types": types}).removeprefix(b"{")

        def send(changes: list[RowChange]) -> list[OrderedRecord]:
            sent = as_json([each for each in changes if self.truncate or each.event.operation != "truncate"])
            for each in sent:
                each.record.body = each.record.body[:-1] + ending
            return sent

        return send


def read_change(body: bytes) -> Callable[[], Change]:
    """A maker of fresh copies. Raises ValueError if it is not what `ChangeFeed` writes."""
    sent = _decode(body)
    if sent.format > FORMAT:
        raise ValueError(f"it has format {sent.format}, and this release reads {FORMAT}")
    table = _table(sent.database, sent.table, tuple(sent.key or ()), sent.types)
    micros = (datetime.fromisoformat(sent.time) - EPOCH) // timedelta(microseconds=1)
    metadata = EventMetadata(sent.op, micros, sent.position, sent.gtid)
    return partial(Change, sent.id, table, metadata, sent.before, sent.after)


def _kind(column: Column) -> str:
    if column.type in ("enum", "set") and column.charset is None:
        return "bytes" if column.type == "enum" else "set of bytes"
    return "bytes" if column.type in BYTES else column.type


@lru_cache(1024)
def _table(database: str, name: str, key: tuple[str, ...], types: tuple[tuple[str, str], ...]) -> TypedTable:
    by_name = {column: _CONVERTERS[kind] for column, kind in types if kind in _CONVERTERS}
    return TypedTable(database, name, key, row_converter(by_name))
