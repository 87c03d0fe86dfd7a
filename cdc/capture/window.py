"""Publishes batches with a bounded amount unconfirmed. A full window pauses the reader."""

import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from cdc.capture import metrics
from cdc.errors import CdcError, Stopped
from cdc.listeners.binding import Binding
from cdc.listeners.change import RowChange
from cdc.record import Headers, Record
from cdc.stages import reach
from cdc.transport.base import Transport
from cdc.transport.dead_letters import DeadLetter
from cdc.transport.sinks import Sinks
from cdc.worker import Worker

_WINDOW_RECORDS = 20_000
_WINDOW_BYTES = 8 << 20
_STOP_SECONDS = 5
_WAKE_SECONDS = 0.2


class _InFlight(NamedTuple):
    last_number: int
    sent_at: float
    commit_micros: int | None


class PublishWindow:
    def __init__(
        self, transport: Transport, sinks: Sinks, worker: Worker, server: str, headers: Headers = ()
    ) -> None:
        self.publisher = sinks.publisher(transport, headers, self._on_confirmed)
        self.before_sending: Callable[[], None] = lambda: None  # raises to forbid it
        self.is_retrying: Callable[[], bool] = lambda: False  # what was refused has yet to be confirmed
        self._transport, self._sinks, self._worker, self._server = transport, sinks, worker, server
        self._in_flight: deque[_InFlight] = deque()
        self._sizes: deque[int] = deque()  # of the batches that were in flight at the last look
        self._bytes = self._counted = 0
        self._give_up_at: float | None = None

    def send(self, records: list[Record], commit_micros: int | None) -> None:
        publisher = self.publisher
        self.keep_waiting()
        while self._is_full():
            self._wait_for(min(publisher.confirmed + 1, publisher.sent))
        self.before_sending()
        # Listed first, as its confirm may come before `publish` returns.
        self._in_flight.append(_InFlight(publisher.sent + len(records), time.time(), commit_micros))
        self._sizes.append(size := publisher.publish(records))
        self._bytes += size
        metrics.PUBLISHED.inc(len(records))
        reach("published", len(records))

    def drain(self) -> None:
        self._wait_for(self.publisher.sent)

    def keep_waiting(self) -> None:
        """Report how the transport is. Once a stop was asked for, allow a few more seconds."""
        self.publisher.check()
        if blockage := self.publisher.blockage():
            self._worker.waiting(blockage)
        elif self.is_retrying():
            self._worker.beat()
        else:
            self._worker.working()
        if self._worker.stopping.is_set():
            self._give_up_at = self._give_up_at or time.monotonic() + _STOP_SECONDS
            if time.monotonic() > self._give_up_at:
                raise Stopped

    def dead_letter(self, record: Record, binding: Binding, change: RowChange) -> Record:
        transaction = change.event.transaction
        letter = DeadLetter(
            source=binding.listener.name,
            reason=f"A message of {len(record.body)} bytes is over the broker's limit.",
            message_id=record.id,
            position=transaction.position_text,
            server=self._server,
            gtid=transaction.gtid,
            table=str(binding.schema),
            key=change.key(binding.shown),
        )
        metrics.DEAD_LETTERS.inc()
        sink = self._sinks.by_kind.get(record.destination.kind)
        hint = f"{sink.limit_hint if sink else self._transport.max_record_hint}, then run `cdc dead retry`."
        error = CdcError(f"{letter.reason} It is dead-lettered.", hint)
        self._worker.report(error, listener=letter.source, position=letter.position)
        return letter.as_record(self._transport.pipeline.settings.name)

    def _is_full(self) -> bool:
        while len(self._sizes) > len(self._in_flight):
            self._bytes -= self._sizes.popleft()
        return self.publisher.sent - self.publisher.confirmed > _WINDOW_RECORDS or self._bytes > _WINDOW_BYTES

    def _wait_for(self, number: int) -> None:
        while not self.publisher.wait(number, _WAKE_SECONDS):
            self.keep_waiting()

    def _on_confirmed(self, number: int) -> None:
        while self._in_flight and self._in_flight[0].last_number <= number:
            batch, now = self._in_flight.popleft(), time.time()
            metrics.CONFIRMED.inc(batch.last_number - self._counted)
            reach("confirmed", batch.last_number - self._counted)
            self._counted = batch.last_number
            metrics.CONFIRM_SECONDS.observe(now - batch.sent_at)
            if batch.commit_micros:
                metrics.END_TO_END_SECONDS.observe(max(now - batch.commit_micros / 1e6, 0))
