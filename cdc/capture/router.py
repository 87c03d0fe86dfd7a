"""Offers decoded changes to the listeners of their tables.

Changes are gathered, table by table, and offered many at a time: with transactions of one row, a call
for each would cost more than the work in it.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import count, repeat
from operator import attrgetter

import msgspec
from msgspec.structs import replace

from cdc.binlog.rows import ENDED
from cdc.binlog.table_schema import Row, TableSchema
from cdc.binlog.transactions import Transaction
from cdc.capture.decoding import DecodedEvent, WatchedTable
from cdc.capture.gaps import Gaps
from cdc.capture.visibility import TableChange
from cdc.errors import FatalError
from cdc.listeners.binding import Binding, Dispatch, Offer
from cdc.listeners.change import Event, RowChange
from cdc.listeners.sender import OrderedRecord, by_event
from cdc.record import Destination, Record

_FULL_RECORDS = 4000
_FULL_BYTES = 1 << 20

# Gives what is sent in place of a record that the transport would refuse.
DeadLetterFor = Callable[[Record, Binding, RowChange], Record]


class RecordBatch:
    """Records that wait to be sent together. A full batch is flushed, also in mid-transaction."""

    def __init__(self, on_full: Callable[[], None]) -> None:
        self.records: list[Record] = []
        self._bytes = 0
        self._on_full = on_full
        self._largest_body = 1 << 62
        self._dead_letter: DeadLetterFor = lambda record, *_: record
        self.sink_limit: Callable[[Destination], int] | None = None  # each topic and stream has its own

    def limit_bodies(self, largest: int, dead_letter: DeadLetterFor) -> None:
        self._largest_body, self._dead_letter = largest, dead_letter

    def add(self, offers: list[Offer]) -> None:
        """Adds the records for these changes in the log's order. If a listener fails, it adds none."""
        sent: list[OrderedRecord] = []
        for offer in offers:
            if changes := offer.binding.passing(offer.changes):
                sent += self._written(offer.binding, changes)
        if len(offers) > 1:
            sent.sort(key=attrgetter("order"))
        self.records += [each.record for each in sent]
        if self._bytes > _FULL_BYTES or len(self.records) > _FULL_RECORDS:
            self._on_full()

    def clear(self) -> None:
        self.records, self._bytes = [], 0

    def _written(self, binding: Binding, changes: list[RowChange]) -> list[OrderedRecord]:
        sent = binding.send(changes)
        sizes = [len(each.record.body) for each in sent]
        if sent and self.sink_limit and binding.listener.sink_kind:
            limit = self.sink_limit(sent[0].record.destination)
            if max([each.record.size() for each in sent]) > limit:
                return list(self._written_singly(binding, changes, lambda it: it.size() > limit))
        elif sizes and max(sizes) > self._largest_body:
            return list(self._written_singly(binding, changes, lambda it: len(it.body) > self._largest_body))
        self._bytes += sum(sizes)
        return sent

    def _written_singly(
        self, binding: Binding, changes: list[RowChange], is_too_large: Callable[[Record], bool]
    ) -> Iterator[OrderedRecord]:
        """Shows whose record is too large, and parts one that holds several rows."""
        for change in changes:
            for each in binding.send([change]):
                if is_too_large(each.record):
                    each.record = self._dead_letter(each.record, binding, change)
                self._bytes += len(each.record.body)
                yield each


class _TableChanges(msgspec.Struct, gc=False):
    schema: TableSchema
    dispatch: Dispatch
    changes: list[RowChange]

    def last_order(self) -> int:
        return self.changes[-1].event.order


class Router:
    def __init__(self, batch: RecordBatch, gaps: Gaps) -> None:
        self.transaction: Transaction | None = None  # the last that was reached, or the one that failed
        self.last_change: TableChange | None = None
        self.observer: Callable[[TableSchema, list[RowChange]], None] | None = None  # sees changes unfiltered
        self._batch, self._gaps = batch, gaps

    def route(self, chunk: list[DecodedEvent]) -> None:
        """If a listener fails, the records of all before that change are in the batch."""
        gathered: defaultdict[WatchedTable, list[RowChange]] = defaultdict(list)
        for decoded in chunk:
            table, event, rows = decoded.table, decoded.event, decoded.rows
            if len(rows[0]) < table.width or len(rows[-1]) < table.width or table.schema.row_end:
                self._offer_gathered(gathered)
                self._offer_irregular(table, list(_paired(event, rows)))
                continue
            if event.rows == 1 and event.operation == "update":
                gathered[table].append(RowChange(event, event.first, rows[0], rows[1]))
            else:
                gathered[table] += _paired(event, rows)
            if not table.can_wait:
                self._offer_gathered(gathered)
        self._offer_gathered(gathered)

    def _offer_gathered(self, gathered: dict[WatchedTable, list[RowChange]]) -> None:
        if gathered:
            self._offer(
                [_TableChanges(table.schema, table.dispatch, changes) for table, changes in gathered.items()]
            )
            gathered.clear()

    def _offer(self, tables: list[_TableChanges]) -> None:
        latest = max(tables, key=_TableChanges.last_order)
        last = latest.changes[-1]
        self.transaction, self.last_change = last.event.transaction, TableChange(latest.schema, last)
        if self.observer:
            for table in tables:
                self.observer(table.schema, table.changes)
        try:
            self._batch.add([offer for table in tables for offer in table.dispatch.offers(table.changes)])
        except FatalError:
            # A listener failed. Go again, an event at a time, to send all that comes before its change.
            events = [replace(table, changes=run) for table in tables for _, run in by_event(table.changes)]
            for each in sorted(events, key=_TableChanges.last_order):
                self.transaction = each.changes[0].event.transaction
                self._batch.add(each.dispatch.offers(each.changes))

    def _offer_irregular(self, table: WatchedTable, changes: list[RowChange]) -> None:
        """Rows that lack columns, or those of a system-versioned table."""
        changes = [_as_select_sees_it(change) for change in changes]
        present = set.intersection(*(set(row) for change in changes for row in change.rows))
        event = changes[0].event
        concerned = (each for each in table.bindings if event.operation in each.listener.on)
        if lacking := [binding for binding in concerned if not binding.wanted <= present]:
            missing = ", ".join(sorted(set().union(*(binding.wanted for binding in lacking)) - present))
            problem = f"a row image lacks {missing}, because binlog_row_image was not FULL."
            listeners = [binding.listener for binding in lacking]
            self._gaps.in_changes("row_image", table.name, problem, event.transaction, listeners)
        able = Dispatch([binding for binding in table.bindings if binding.needed <= present])
        self._offer([_TableChanges(table.schema, able, changes)])


def _paired(event: Event, rows: list[Row]) -> Iterator[RowChange]:
    if event.operation == "update":
        return map(RowChange, repeat(event), count(event.first), rows[::2], rows[1::2])
    if event.operation == "insert":
        return map(RowChange, repeat(event), count(event.first), repeat(None), rows)
    return map(RowChange, repeat(event), count(event.first), rows, repeat(None))


def _as_select_sees_it(change: RowChange) -> RowChange:
    if change.after is ENDED:  # a system-versioned table logs a delete as an update that ends the row
        return replace(change, event=replace(change.event, operation="delete"), after=None)
    if change.before is None or change.after is None:
        return change
    # A partial image of an updated row leaves out columns that kept their value.
    return replace(change, after=change.before | change.after)
