"""Publishes batches with a bounded amount unconfirmed. A full window pauses the reader."""

import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from cdc.broker.dead_letters import DeadLetter
from cdc.broker.link import Connection
from cdc.broker.publisher import Publisher
from cdc.capture import metrics
from cdc.errors import CdcError, OutageError, Stopped
from cdc.listeners.binding import Binding
from cdc.listeners.change import RowChange
from cdc.record import Record
from cdc.stages import reach
from cdc.worker import Worker

_WINDOW_MESSAGES = 20_000
_WINDOW_BYTES = 8 << 20
_SILENCE_SECONDS = 5
_STOP_SECONDS = 5
_WAKE_SECONDS = 0.2


class _InFlight(NamedTuple):
    last_number: int
    bytes_sent: int  # by this batch and all before it
    sent_at: float
    commit_micros: int | None


class PublishWindow:
    def __init__(
        self,
        link: Connection,
        worker: Worker,
        pipeline: str,
        server: str,
        headers: dict[str, bool] | None = None,
    ) -> None:
        self.publisher = Publisher(link, headers, self._on_confirmed)
        self.before_sending: Callable[[], None] = lambda: None  # raises to forbid it
        self._worker, self._pipeline, self._server = worker, pipeline, server
        self._in_flight: deque[_InFlight] = deque()
        self._bytes_sent = self._bytes_confirmed = self._counted = 0
        self._last_seen = 0, time.monotonic()  # the count of confirms, and when it was last in order
        self._give_up_at: float | None = None

    def send(self, messages: list[Record], commit_micros: int | None) -> None:
        publisher = self.publisher
        self.keep_waiting()
        while publisher.sent - publisher.confirmed > _WINDOW_MESSAGES or (
            self._bytes_sent - self._bytes_confirmed > _WINDOW_BYTES
        ):
            self._wait_for(publisher.confirmed + 1)
        self.before_sending()
        # Under the lock that confirms arrive under, so that none can come before its batch is listed.
        with publisher.link.changed:
            self._bytes_sent += publisher.publish(messages)
            self._in_flight.append(_InFlight(publisher.sent, self._bytes_sent, time.time(), commit_micros))
        metrics.PUBLISHED.inc(len(messages))
        reach("published", len(messages))

    def drain(self) -> None:
        self._wait_for(self.publisher.sent)

    def keep_waiting(self) -> None:
        """Report how the broker is. Once a stop was asked for, allow a few more seconds."""
        self.publisher.check()
        if blockage := self.publisher.blockage() or self._silence():
            self._worker.waiting(blockage)
        else:
            self._worker.working()
        if self._worker.stopping.is_set():
            self._give_up_at = self._give_up_at or time.monotonic() + _STOP_SECONDS
            if time.monotonic() > self._give_up_at:
                raise Stopped

    def park(self, message: Record, binding: Binding, change: RowChange) -> Record:
        transaction = change.event.transaction
        letter = DeadLetter(
            source=binding.listener.name,
            reason=f"A message of {len(message.body)} bytes is over the broker's limit.",
            message_id=message.id,
            position=transaction.position_text,
            server=self._server,
            gtid=transaction.gtid,
            table=str(binding.schema),
            key=change.key(binding.shown),
        )
        metrics.PARKED.inc()
        hint = "Raise max_message_size on the broker and in [rabbitmq], then run `cdc dead retry`."
        error = CdcError(f"{letter.reason} It is parked as a dead letter.", hint)
        self._worker.report(error, listener=letter.source, position=letter.position)
        return letter.parked(self._pipeline)

    def _silence(self) -> OutageError | None:
        now, confirmed = time.monotonic(), self.publisher.confirmed
        if confirmed == self.publisher.sent or confirmed != self._last_seen[0]:
            self._last_seen = confirmed, now
        elif now - self._last_seen[1] > _SILENCE_SECONDS:
            return OutageError(
                "rabbitmq",
                f"RabbitMQ at {self.publisher.link.address} has confirmed nothing for {_SILENCE_SECONDS} s.",
                "Look for a quorum queue that has lost its majority. Publishing resumes by itself.",
            )
        return None

    def _wait_for(self, number: int) -> None:
        while not self.publisher.wait(number, _WAKE_SECONDS):
            self.keep_waiting()

    def _on_confirmed(self, number: int) -> None:
        while self._in_flight and self._in_flight[0].last_number <= number:
            batch, now = self._in_flight.popleft(), time.time()
            self._bytes_confirmed = batch.bytes_sent
            metrics.CONFIRMED.inc(batch.last_number - self._counted)
            reach("confirmed", batch.last_number - self._counted)
            self._counted = batch.last_number
            metrics.CONFIRM_SECONDS.observe(now - batch.sent_at)
            if batch.commit_micros:
                metrics.END_TO_END_SECONDS.observe(max(now - batch.commit_micros / 1e6, 0))
