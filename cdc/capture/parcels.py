"""Delivers the records that commands, such as `replay` and `dead retry`, have left in the state."""

from contextlib import closing

from cdc.record import Record
from cdc.state.store import Store
from cdc.transport.base import Transport
from cdc.transport.local.parcels import PREFIX, Parcel, prefix_of
from cdc.transport.local.transport import Local

_MOST_RECORDS, _MOST_BYTES = 20_000, 4 << 20  # in one queue at a time


class Courier:
    """A parcel is deleted once its records are acknowledged, or a broker has confirmed them."""

    def __init__(self, local: Local, main: Transport, store: Store) -> None:
        self._hub, self._main, self._store = local.hub, main, store
        self._local_queues = set(local.pipeline.queues())
        self._queues = {prefix_of(queue): queue for queue in (*self._local_queues, *main.pipeline.queues())}
        self._out: dict[str, tuple[list[str], int]] = {}  # by queue, the parcels and their last record's tag

    def deliver(self) -> None:
        for queue, (_, tag) in list(self._out.items()):
            if self._hub.is_finished(queue, tag):
                for name in self._out.pop(queue)[0]:
                    self._store.delete(name)
        waiting: dict[str, list[str]] = {}
        for name in self._store.names(PREFIX):
            if (queue := self._queues.get(name[: len(prefix_of(""))], "")) and queue not in self._out:
                waiting.setdefault(queue, []).append(name)
        for queue, names in waiting.items():
            (self._put if queue in self._local_queues else self._forward)(queue, names)

    def _put(self, queue: str, names: list[str]) -> None:
        count = size = 0
        for number, name in enumerate(names, 1):
            records = self._records(name)
            self._out[queue] = names[:number], self._hub.put(queue, records)
            count, size = count + len(records), size + sum(len(record.body) for record in records)
            if count > _MOST_RECORDS or size > _MOST_BYTES:
                return

    def _forward(self, queue: str, names: list[str]) -> None:
        """The pipeline has been given a broker since."""
        with closing(self._main.publisher()) as publisher:
            for name in names:
                publisher.publish_and_wait(self._records(name))
                self._store.delete(name)

    def _records(self, name: str) -> list[Record]:
        return (self._store.load(name, Parcel) or Parcel([])).records
