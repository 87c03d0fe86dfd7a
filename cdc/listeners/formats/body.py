"""`body`: a template over a row's columns, sent as plain text."""

from collections.abc import Callable

from cdc.binlog.table_schema import Row
from cdc.config.spelling import SPELLINGS, plain
from cdc.config.template import Template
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
    parsed = Template.parse(template)
    fields = [
        (text, columns[slot.name].name, SPELLINGS[slot.spelling] if slot.spelling else plain)
        for text, slot in zip(parsed.texts, parsed.slots, strict=False)
    ]
    ending = parsed.texts[-1]

    def render(row: Row) -> bytes | None:
        body = ""
        for text, name, spelt in fields:
            if (value := row[name]) is None:
                return None
            body += text + spelt(value)
        return (body + ending).encode()

    return render
