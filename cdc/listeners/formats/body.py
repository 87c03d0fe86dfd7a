"""`body`: a template over a row's columns, sent as plain text."""

from base64 import b64encode
from collections.abc import Callable

import msgspec

from cdc.binlog.table_schema import Row, Value
from cdc.config.template import split_template
from cdc.listeners.change import RowChange
from cdc.listeners.columns import NamedColumns
from cdc.listeners.sender import OrderedRecord, Sender, address_for
from cdc.record import Record


def body_sender(template: str, columns: NamedColumns) -> Sender:
    listener = columns.listener
    render = _renderer(template, columns)
    destination, routing_key = address_for(listener, columns.schema, "text/plain")
    sends_old, sends_new, name = not listener.enters, not listener.leaves, listener.name

    def send(changes: list[RowChange]) -> list[OrderedRecord]:
        sent = []
        for change in changes:
            old = render(change.before) if sends_old and change.before is not None else None
            new = render(change.after) if sends_new and change.after is not None else None
            event = change.event
            if old is not None:
                record_id = f"{event.ids}{change.number}/{name}/0"
                sent.append(OrderedRecord(event.order, Record(destination, old, record_id, routing_key)))
            if new is not None and new != old:
                record_id = f"{event.ids}{change.number}/{name}/{'0' if old is None else '1'}"
                sent.append(OrderedRecord(event.order, Record(destination, new, record_id, routing_key)))
        return sent

    return send


def _renderer(template: str, columns: NamedColumns) -> Callable[[Row], bytes | None]:
    pieces, ending = split_template(template)
    fields = [(text, columns[name].name) for text, name in pieces]

    def render(row: Row) -> bytes | None:
        body = ""
        for text, name in fields:
            value = row[name]
            if value is None:
                return None
            body += text + (value if type(value) is str else _as_text(value))
        return (body + ending).encode()

    return render


def _as_text(value: Value) -> str:
    return b64encode(value).decode() if isinstance(value, bytes) else msgspec.json.encode(value).decode()
