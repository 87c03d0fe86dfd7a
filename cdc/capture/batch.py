"""Records that wait to be sent together. A full batch is flushed, also in mid-transaction."""

from collections.abc import Callable, Iterator
from operator import attrgetter

from cdc.listeners.binding import Binding, Offer
from cdc.listeners.change import RowChange
from cdc.listeners.sender import OrderedRecord
from cdc.record import Record

_FULL_RECORDS = 4000
_FULL_BYTES = 1 << 20

# Gives what is sent in place of a record that the transport would refuse.
DeadLetterFor = Callable[[Record, Binding, RowChange], Record]


class RecordBatch:
    def __init__(self, on_full: Callable[[], None]) -> None:
        self.records: list[Record] = []
        self._bytes = 0
        self._on_full = on_full
        self._largest_body = 1 << 62
        self._dead_letter: DeadLetterFor = lambda record, *_: record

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
        if sizes and max(sizes) > self._largest_body:
            return list(self._written_singly(binding, changes))
        self._bytes += sum(sizes)
        return sent

    def _written_singly(self, binding: Binding, changes: list[RowChange]) -> Iterator[OrderedRecord]:
        """Shows whose record is too large, and parts one that holds several rows."""
        for change in changes:
            for each in binding.send([change]):
                if len(each.record.body) > self._largest_body:
                    each.record = self._dead_letter(each.record, binding, change)
                self._bytes += len(each.record.body)
                yield each
