"""Offers decoded changes to the listeners of their tables.

Changes are gathered, table by table, and offered many at a time: with transactions of one row, a call
for each would cost more than the work in it.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import count, repeat

from msgspec.structs import replace

from cdc.binlog.rows import ENDED
from cdc.binlog.table_schema import Row, TableSchema
from cdc.binlog.transactions import Transaction
from cdc.capture.batch import Batch
from cdc.capture.decoding import Decoded
from cdc.capture.gaps import Gaps
from cdc.capture.watched import WatchedTable
from cdc.errors import FatalError
from cdc.listeners.change import Event, RowChange
from cdc.listeners.dispatch import Dispatch
from cdc.listeners.sender import by_event


class Router:
    def __init__(self, batch: Batch, gaps: Gaps) -> None:
        self.transaction: Transaction | None = None  # the last that was reached, or the one that failed
        self.last_change: tuple[TableSchema, RowChange] | None = None
        self.observer: Callable[[TableSchema, list[RowChange]], None] | None = None  # sees changes unfiltered
        self._batch, self._gaps = batch, gaps

    def route(self, chunk: list[Decoded]) -> None:
        """If a listener fails, the messages of all before that change are in the batch."""
        gathered: defaultdict[WatchedTable, list[RowChange]] = defaultdict(list)
        for table, event, rows in chunk:
            if len(rows[0]) < table.width or len(rows[-1]) < table.width or table.schema.row_end:
                self._offer_gathered(gathered)
                self._offer_irregular(table, list(_paired(event, rows)))
                continue
            if event.rows == 1 and event.operation == "update":
                gathered[table].append((event, event.first, rows[0], rows[1]))
            else:
                gathered[table] += _paired(event, rows)
            if not table.can_wait:
                self._offer_gathered(gathered)
        self._offer_gathered(gathered)

    def _offer_gathered(self, gathered: dict[WatchedTable, list[RowChange]]) -> None:
        if gathered:
            self._offer([(table, table.dispatch, changes) for table, changes in gathered.items()])
            gathered.clear()

    def _offer(self, offers: list[tuple[WatchedTable, Dispatch, list[RowChange]]]) -> None:
        table, _, changes = max(offers, key=lambda offer: offer[2][-1][0].order)
        self.transaction, self.last_change = changes[-1][0].transaction, (table.schema, changes[-1])
        if self.observer:
            for table, _, changes in offers:
                self.observer(table.schema, changes)
        try:
            self._batch.add([offer for _, dispatch, changes in offers for offer in dispatch.offers(changes)])
        except FatalError:
            # A listener failed. Go again, an event at a time, to send all that comes before its change.
            singly = [
                (event, dispatch, run) for _, dispatch, changes in offers for event, run in by_event(changes)
            ]
            for event, dispatch, run in sorted(singly, key=lambda each: each[0].order):
                self.transaction = event.transaction
                self._batch.add(dispatch.offers(run))

    def _offer_irregular(self, table: WatchedTable, changes: list[RowChange]) -> None:
        """Rows that lack columns, or those of a system-versioned table."""
        changes = [_as_select_sees_it(*change) for change in changes]
        present = set.intersection(*(set(row) for change in changes for row in change[2:] if row is not None))
        event = changes[0][0]
        concerned = (each for each in table.bindings if event.operation in each.listener.on)
        if lacking := [binding for binding in concerned if not binding.wanted <= present]:
            missing = ", ".join(sorted(set().union(*(binding.wanted for binding in lacking)) - present))
            problem = f"a row image lacks {missing}, because binlog_row_image was not FULL."
            listeners = [binding.listener for binding in lacking]
            self._gaps.in_changes("row_image", table.name, problem, event.transaction, listeners)
        able = Dispatch([binding for binding in table.bindings if binding.needed <= present])
        self._offer([(table, able, changes)])


def _paired(event: Event, rows: list[Row]) -> Iterator[RowChange]:
    if event.operation == "update":
        return zip(repeat(event), count(event.first), rows[::2], rows[1::2])
    if event.operation == "insert":
        return zip(repeat(event), count(event.first), repeat(None), rows)
    return zip(repeat(event), count(event.first), rows, repeat(None))


def _as_select_sees_it(event: Event, number: int, before: Row | None, after: Row | None) -> RowChange:
    if after is ENDED:  # a system-versioned table logs a delete as an update that ends the row
        return replace(event, operation="delete"), number, before, None
    # A partial image of an updated row leaves out columns that kept their value.
    return event, number, before, after if before is None or after is None else before | after
