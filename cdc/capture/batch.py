"""Messages that wait to be sent together. A full batch is flushed, also in mid-transaction."""

from collections.abc import Callable, Iterator

from cdc.listeners.binding import Binding
from cdc.listeners.change import RowChange
from cdc.listeners.dispatch import Offer
from cdc.listeners.sender import Sent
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
        sent: list[Sent] = []
        for binding, changes in offers:
            if changes := binding.passing(changes):
                sent += self._written(binding, changes)
        if len(offers) > 1:
            sent.sort(key=lambda each: each[0].order)
        self.messages += [message for _, message in sent]
        if self._bytes > _FULL_BYTES or len(self.messages) > _FULL_MESSAGES:
            self._on_full()

    def clear(self) -> None:
        self.messages, self._bytes = [], 0

    def _written(self, binding: Binding, changes: list[RowChange]) -> list[Sent]:
        sent = binding.send(changes)
        sizes = [len(message.body) for _, message in sent]
        if sizes and max(sizes) > self._largest_body:
            return list(self._written_singly(binding, changes))
        self._bytes += sum(sizes)
        return sent

    def _written_singly(self, binding: Binding, changes: list[RowChange]) -> Iterator[Sent]:
        """Shows whose message is too large, and parts one that holds several rows."""
        for change in changes:
            for event, message in binding.send([change]):
                fitting = (
                    message
                    if len(message.body) <= self._largest_body
                    else self._park(message, binding, change)
                )
                self._bytes += len(fitting.body)
                yield event, fitting
