"""Keeps a view live: refreshes the keys that messages name or whose time has come, and notices losses."""

import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

from cdc.apply import metrics
from cdc.apply.consume import Batch, Consumer
from cdc.apply.views.query import MissingTableError
from cdc.apply.views.refill import Refiller, dead_letters, refill_request
from cdc.apply.views.spec import ViewSpec
from cdc.apply.views.target import Loss, Rejected
from cdc.apply.views.view import View
from cdc.broker.dead_letters import DeadLetter
from cdc.broker.inbox import Delivery
from cdc.broker.topology import Topology
from cdc.config.declarations import Pipeline
from cdc.errors import Stopped, WorkerFailedError
from cdc.worker import Worker

_LOSS_CHECK_SECONDS = 2
_PAST_THE_SECOND = 0.02
_REFILL_STOP_SECONDS = 1


class ViewWorker(Consumer):
    def __init__(self, spec: ViewSpec, pipeline: Pipeline, worker: Worker) -> None:
        super().__init__(spec, pipeline, worker)
        self.queues.remove(spec.repair_queue())
        self._spec = spec
        self._view = View(spec, pipeline, worker)
        self._loss_checked_at = float("-inf")
        self._clock_read: str | None = None
        self._untold = [Loss("times passed while it was stopped", False)] if spec.refresh_at else []
        self._backfill_worker = Worker(f"{worker.name}.refill")
        self._backfill_worker.problems = worker.problems
        self._refill_thread = threading.Thread(
            target=self._refill, name=self._backfill_worker.name, daemon=True
        )

    def run(self) -> None:
        try:
            super().run()
        finally:
            self._backfill_worker.stopping.set()
            if self._refill_thread.ident:
                self._refill_thread.join(_REFILL_STOP_SECONDS)
            self._view.close()

    def declare(self, topology: Topology) -> None:
        is_new = not self.has_consumed and topology.inspect(self._spec.repair_queue()) is None
        if (missing := topology.declare(self._spec.input_queues())) and not is_new:
            self.report_gap(missing)
            self._untold.append(Loss("a queue was deleted", True))
        self._request_refills()

    def handle(self, batch: Batch) -> None:
        view = self._view
        keys = batch.keys([self._spec.own_queue, *self._spec.queues])
        self._refresh([list(_canonical(batch, keys, view.source.key_type.canonical))], batch.dead)
        for join, queues in self._spec.join_queues():
            if values := batch.keys(queues):
                values = _canonical(batch, values, view.source.values_of(join).kind.equated)
                unusable: Rejected = {}
                self._refresh(view.keys_joined_to(join, list(values), unusable), batch.dead)
                for value, reason in unusable.items():
                    batch.reject(values[value], reason)

    def tick(self) -> float:
        # Before the first fill is asked for, so that no time falls between that and the clock's spans.
        pause = self._follow_the_clock() if self._spec.refresh_at else _LOSS_CHECK_SECONDS
        if time.monotonic() - self._loss_checked_at >= _LOSS_CHECK_SECONDS:
            self._view.claimant.hold()
            if loss := self._view.target.loss():
                self._untold.append(loss)
                self._request_refills()
                self._view.target.note_refill()
            self._loss_checked_at = time.monotonic()
        if not self._refill_thread.ident:
            self._refill_thread.start()
        return pause

    def failure_elsewhere(self) -> WorkerFailedError | None:
        return self._backfill_worker.failure

    def _request_refills(self) -> None:
        if self._untold:
            self.publish([refill_request(self._spec, loss) for loss in self._untold])
            self._untold.clear()

    def _follow_the_clock(self) -> float:
        """Refresh the rows whose time has come. Returns the wait for the server's next second."""
        source, started = self._view.source, time.monotonic()
        now = source.now()
        second, _, fraction = now.partition(".")
        # Both ends count: a row that ends at 12:00:00 is still there during that second.
        earlier, later = sorted((self._clock_read or second, second))
        dead: list[DeadLetter] = []
        try:
            self._refresh(source.keys.walk(source.due_between(earlier, later)), dead)
        except MissingTableError:
            if not self._spec.optional:
                raise
        self.park(dead)
        self._clock_read = second
        return 1 + _PAST_THE_SECOND - float(f"0.{fraction}") - (time.monotonic() - started)

    def _refresh(self, pages: Iterable[list[str]], dead: list[DeadLetter]) -> None:
        for page in filter(None, pages):
            dead += dead_letters(self._spec, self._view.refresh(page))
            metrics.KEYS.labels(self.name).inc(len(page))

    def _refill(self) -> None:
        worker = self._backfill_worker

        def attempt() -> None:
            with worker.containing_faults():
                Refiller(self._spec, self.pipeline, worker, self._view.target.is_adopted).run()

        with suppress(Stopped):
            worker.outlast_outages(attempt)


def _canonical(
    batch: Batch, keys: dict[str, list[Delivery]], as_key: Callable[[str], str]
) -> dict[str, list[Delivery]]:
    found: dict[str, list[Delivery]] = {}
    for text, deliveries in keys.items():
        try:
            found.setdefault(as_key(text), []).extend(deliveries)
        except ValueError as error:
            batch.reject(deliveries, f"not a key: {error}")
    return found
