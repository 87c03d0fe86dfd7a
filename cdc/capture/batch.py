"""Messages that wait to be sent together. A full batch is flushed, also in mid-transaction."""

from collections.abc import Callable, Iterator
from operator import attrgetter

from cdc.listeners.binding import Binding
from cdc.listeners.change import RowChange
from cdc.listeners.dispatch import Offer
from cdc.listeners.sender import OrderedRecord
from cdc.record import Record

_FULL_MESSAGES = 4000
_FULL_BYTES = 1 << 20

# Gives what is sent in place of a message that the broker would refuse.
Park = Callable[[Record, Binding, RowChange], Record]


class Batch:
    def __init__(self, on_full: Callable[[], None]) -> None:
        self.messages: list[Record] = []
        self._bytes = 0
        self._on_full = on_full
        self._largest_body = 1 << 62
        self._park: Park = lambda message, *_: message

    def limit_bodies(self, largest: int, park: Park) -> None:
        self._largest_body, self._park = largest, park

    def add(self, offers: list[Offer]) -> None:
        """Adds the messages for these changes in the log's order. If a listener fails, it adds none."""
        sent: list[OrderedRecord] = []
        for offer in offers:
            if changes := offer.binding.passing(offer.changes):
                sent += self._written(offer.binding, changes)
        if len(offers) > 1:
            sent.sort(key=attrgetter("order"))
        self.messages += [each.record for each in sent]
        if self._bytes > _FULL_BYTES or len(self.messages) > _FULL_MESSAGES:
            self._on_full()

    def clear(self) -> None:
        self.messages, self._bytes = [], 0

    def _written(self, binding: Binding, changes: list[RowChange]) -> list[OrderedRecord]:
        sent = binding.send(changes)
        sizes = [len(each.record.body) for each in sent]
        if sizes and max(sizes) > self._largest_body:
            return list(self._written_singly(binding, changes))
        self._bytes += sum(sizes)
        return sent

    def _written_singly(self, binding: Binding, changes: list[RowChange]) -> Iterator[OrderedRecord]:
        """Shows whose message is too large, and parts one that holds several rows."""
        for change in changes:
            for each in binding.send([change]):
                if len(each.record.body) > self._largest_body:
                    each.record = self._park(each.record, binding, change)
                self._bytes += len(each.record.body)
                yield each
