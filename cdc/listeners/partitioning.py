"""The keys and partitions of records in a Kafka topic."""

import msgspec
from msgspec.structs import replace

from cdc.binlog.table_schema import Row, TableSchema
from cdc.config.declarations import ListenerSpec
from cdc.listeners.change import RowChange
from cdc.listeners.java import java_hash
from cdc.listeners.sender import OrderedRecord, Sender
from cdc.record import EVERY_PARTITION


def table_partition(listener: ListenerSpec, schema: TableSchema) -> int | None:
    """The partition of all the table's records, unless each one's key decides."""
    if not listener.topic:
        return None
    match listener.partitioning:
        case "none":
            return 0
        case "database":
            return abs(java_hash(schema.database))
        case "key" | "primary_key" if schema.primary_key:
            return None
    # Rows with no key stay together too: nothing else would keep them in order.
    return abs(java_hash(schema.table))


def keyed(sender: Sender, listener: ListenerSpec, schema: TableSchema) -> Sender:
    """Gives each record its row's primary key, as JSON. It keeps one that a Python listener has set."""
    key_names, partition = schema.primary_key, table_partition(listener, schema)
    own_key_partition = None if listener.partitioning == "key" else partition
    encode = msgspec.json.Encoder().encode

    def key_of(row: Row) -> str:
        return encode({name: row.get(name) for name in key_names}).decode() if key_names else ""

    def send(changes: list[RowChange]) -> list[OrderedRecord]:
        sent, remaining, ids = [], iter(changes), "\0"
        for each in sender(changes):
            record = each.record
            while not record.id.startswith(ids):
                change = next(remaining)
                ids = f"{change.event.ids}{change.number}/"
            before, after = change.before, change.after
            if record.key:
                record.partition = own_key_partition
            elif before is None and after is None:
                # A truncation concerns every key. It has one, because a compacted topic takes nothing else.
                record.key, record.partition = "{}", EVERY_PARTITION
            else:
                record.key, record.partition = key_of(after or before or {}), partition
                if before and after and (old_key := key_of(before)) != record.key:
                    sent.append(OrderedRecord(each.order, replace(record, key=old_key)))
            sent.append(each)
        return sent

    return send
