"""Changes that no message will carry are never passed over in silence: log, count, have views repair."""

import time
from collections.abc import Collection, Iterable

from cdc.binlog.transactions import Transaction
from cdc.capture import metrics
from cdc.config.declarations import ConsumerSpec, ListenerSpec, Pipeline
from cdc.errors import CdcError, ConfigError
from cdc.record import Record
from cdc.transport.backfills import BackfillRequest
from cdc.worker import Worker

_LOG_EVERY_SECONDS = 10
_CATCHING_UP = "Views repair themselves. To bring other consumers up to date, see `cdc sync LISTENER`."


class Gaps:
    def __init__(self, pipeline: Pipeline, worker: Worker | None) -> None:
        """With no worker nothing is reported, as for a range that has been read before."""
        self._pipeline, self._worker = pipeline, worker
        self._fed_by = [
            (each, {it.name for it in pipeline.listeners_feeding(each)}) for each in pipeline.consumers
        ]
        self._repairs: dict[str, BackfillRequest] = {}
        self._last_logged: dict[tuple[str, str], float] = {}

    def in_changes(
        self,
        cause: str,
        tables: str,
        problem: str,
        transaction: Transaction,
        listeners: Iterable[ListenerSpec],
    ) -> None:
        consumers = self.consumers_of(listeners)
        self._report(cause, tables, f"{tables}: {problem}", consumers, position=transaction.position_text)

    def in_feed(self, listener: ListenerSpec, problem: ConfigError, transaction: Transaction | None) -> None:
        """A consumer's own listener does not fit its table."""
        owner = listener.name.partition(".")[0]
        self._report(
            "broken_feed",
            listener.name,
            f"{problem.message} That table's changes for the consumer `{owner}` become dead letters.",
            [],
            f"{problem.hint or ''} Then run `cdc dead retry --source {listener.name}`.".strip(),
            position=transaction and transaction.position_text,
        )

    def consumers_of(self, listeners: Iterable[ListenerSpec]) -> list[ConsumerSpec]:
        names = {listener.name for listener in listeners}
        return [consumer for consumer, feeders in self._fed_by if feeders & names]

    def in_queues(self, queues: Collection[str]) -> None:
        for queue in queues:
            consumers = [each for each in self._pipeline.consumers if queue in each.input_queues()]
            problem = f"The queue `{queue}` was gone and has been declared again; its messages are lost."
            self._report("queue", queue, problem, consumers)

    def in_delivery(self, queue: str, view: str) -> None:
        problem = f"Messages in the queue `{queue}` never reached `{view}`; their keys are sent again."
        hint = "Look for a purge, a `max-length` or TTL policy, a removed binding, or a worker that hangs."
        self._report("queue", queue, problem, [], hint)

    def in_log(self, consumer: ConsumerSpec) -> None:
        problem = f"`{consumer.name}` was behind, and the binlog can no longer give all that it had missed."
        self._report("binlog", consumer.name, problem, [])

    def in_broker(self, consumer: ConsumerSpec) -> None:
        problem = f"An earlier release may have left messages for `{consumer.name}` in the broker."
        self._report("queue", consumer.name, problem, [consumer])

    def repair(self, consumers: Iterable[ConsumerSpec], request: BackfillRequest) -> None:
        for consumer in consumers:
            if queue := consumer.repair_queue():
                self._repairs[queue] = request.merged(self._repairs.get(queue))

    @property
    def has_repairs(self) -> bool:
        return bool(self._repairs)

    def take_repairs(self) -> list[Record]:
        """One request for each view, however many gaps there were since the last call."""
        repairs, self._repairs = self._repairs, {}
        return [request.as_record(queue) for queue, request in repairs.items()]

    def _report(
        self,
        cause: str,
        subject: str,
        problem: str,
        consumers: list[ConsumerSpec],
        hint: str = _CATCHING_UP,
        **details: object,
    ) -> None:
        if not self._worker:
            return
        metrics.GAPS.labels(cause).inc()
        self.repair(consumers, BackfillRequest(problem, True))
        # An application that writes in statement format would otherwise fill the log.
        now = time.monotonic()
        self._last_logged = {
            key: at for key, at in self._last_logged.items() if now - at < _LOG_EVERY_SECONDS
        }
        if self._last_logged.setdefault((cause, subject), now) == now:
            self._worker.report(CdcError(f"Gap. {problem}", hint), gap=cause, **details)
