"""Our own format, which is also a line of `cdc tail`."""

import time

import msgspec

from cdc.binlog.gtid import read_commit_micros
from cdc.binlog.table_schema import Row, TableSchema
from cdc.config.declarations import ListenerSpec
from cdc.listeners.change import RowChange
from cdc.listeners.sender import OrderedRecord, Sender, address_for
from cdc.record import Record


class JsonChange(msgspec.Struct, gc=False):
    id: str
    op: str
    database: str
    table: str
    key: Row | None
    before: Row | None
    after: Row | None
    time: str
    position: str
    gtid: str | None


def json_sender(listener: ListenerSpec, schema: TableSchema) -> Sender:
    database, table, key_names = schema.database, schema.table, schema.primary_key
    destination, routing_key = address_for(listener, schema, "application/json")
    id_ending = f"/{listener.name}/0"
    encode = msgspec.json.Encoder().encode

    def send(changes: list[RowChange]) -> list[OrderedRecord]:
        sent = []
        transaction, second = None, ""
        for change in changes:
            event, before, after = change.event, change.before, change.after
            if event.transaction is not transaction:
                transaction = event.transaction
                micros = str(read_commit_micros(transaction.opening)).zfill(7)
                if micros[:-6] != second:
                    second = micros[:-6]
                    second_text = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(int(second)))
                moment = f"{second_text}.{micros[-6:]}Z"
                position, gtid = transaction.position_text, transaction.gtid
            row = after or before
            key: Row | None = None
            if row and key_names:
                key = {}
                for name in key_names:
                    if name in row:
                        key[name] = row[name]
            change_id = f"{event.ids}{change.number}"
            body = JsonChange(
                change_id, event.operation, database, table, key, before, after, moment, position, gtid
            )
            record = Record(destination, encode(body), change_id + id_ending, routing_key)
            sent.append(OrderedRecord(event.order, record))
        return sent

    return send
