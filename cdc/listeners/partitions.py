"""`partitions`: spreads a table over several queues by primary key, keeping each key's order."""

from functools import lru_cache
from zlib import crc32

from msgspec.structs import replace

from cdc.binlog.table_schema import Row
from cdc.listeners.change import RowChange
from cdc.listeners.columns import NamedColumns
from cdc.listeners.sender import OrderedRecord, Sender
from cdc.record import Destination


def partitioned(sender: Sender, columns: NamedColumns) -> Sender:
    queues = columns.listener.destination_queues
    key_names = [columns[name].name for name in columns.schema.primary_key]

    def partition(row: Row) -> int:
        # As text, so that an id keeps its queue when its column's type changes.
        return crc32(",".join([str(row.get(name)) for name in key_names]).encode()) % len(queues)

    @lru_cache(4096)
    def queue(destination: Destination, index: int) -> Destination:
        return replace(destination, name=queues[index])

    def send(changes: list[RowChange]) -> list[OrderedRecord]:
        sent: list[OrderedRecord] = []
        for change in changes:
            # A changed key concerns the queues of both keys, and a truncation all of them.
            indexes = {partition(row) for row in (change.before, change.after) if row} or range(len(queues))
            for each in sender([change]):
                for index in indexes:
                    record = replace(each.record, destination=queue(each.record.destination, index))
                    sent.append(OrderedRecord(each.order, record))
        return sent

    return send
