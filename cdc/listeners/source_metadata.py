"""Where the changes being sent stand in the log and in their transaction. Other tools' formats say so."""

from functools import lru_cache
from weakref import WeakValueDictionary

from cdc.binlog import events
from cdc.binlog.events import END_AT, HEADER_BYTES, OPERATIONS, TYPE_AT, read_uint32, read_uint64
from cdc.binlog.table_map import table_name
from cdc.binlog.table_schema import TableSchema
from cdc.binlog.transactions import Transaction
from cdc.config.declarations import ListenerSpec
from cdc.listeners.change import Event


def event_position(event: Event) -> tuple[str, int]:
    """The file and offset of the event, or else of its transaction."""
    file, _, offset = event.transaction.position_text.rpartition(":")
    # A snapshot is in no file, and an event inside a compressed transaction has no offset.
    start = read_uint32(event.data, END_AT)[0] - len(event.data) if event.data else 0
    return file, start if start > 0 else int(offset)


def server_id(transaction: Transaction) -> int:
    return read_uint32(transaction.opening, events.SERVER_ID_AT)[0]


def xid(transaction: Transaction) -> int | None:
    closing = transaction.closing
    return read_uint64(closing, HEADER_BYTES)[0] if closing and closing[TYPE_AT] == events.XID else None


class TransactionProgress:
    """One listener's way through a transaction, over all of its tables."""

    def __init__(self, listener: ListenerSpec) -> None:
        self._listener = listener
        self._watches = lru_cache(2000)(listener.watches)
        self._watches_map = lru_cache(2000)(lambda table_map: listener.watches(*table_name(table_map)))
        self._opening = b""  # stands for the transaction, which would hold its spool file open
        self._last_event = b""

    def rows_of_other_tables(self, event: Event, schema: TableSchema) -> int:
        """How many came before this event."""
        if not event.rows_before:
            return 0
        own = schema.database, schema.table
        return sum(rows for name, rows in event.rows_before.items() if name != own and self._watches(*name))

    def last_row(self, event: Event) -> int | None:
        """The number of the last row of all, if it is in this event."""
        transaction, last_number = event.transaction, event.first + event.rows - 1
        if len(transaction.entries) == 1:
            return last_number
        if transaction.opening is not self._opening:
            self._opening = transaction.opening
            for table_map, data in transaction.entries:
                if (
                    table_map
                    and OPERATIONS[data[TYPE_AT]] in self._listener.on
                    and self._watches_map(table_map)
                ):
                    self._last_event = data
        return last_number if event.data == self._last_event else None


# A listener's senders share one. It holds the listener, so the id is not reused while it lives.
_PROGRESS: WeakValueDictionary[int, TransactionProgress] = WeakValueDictionary()


def progress_of(listener: ListenerSpec) -> TransactionProgress:
    return _PROGRESS.setdefault(id(listener), TransactionProgress(listener))
