"""Keeps a view live, and backfills it beside the live updates when it is asked to or notices a loss."""

import time
from collections import Counter
from collections.abc import Callable, Iterable

from cdc.apply import metrics
from cdc.apply.consume import Batch, Handler, Outlet, consume
from cdc.apply.views.backfill import backfill, left_alone
from cdc.apply.views.query import MissingTableError
from cdc.apply.views.spec import ViewSpec
from cdc.apply.views.target import Rejected
from cdc.apply.views.view import FATES, View
from cdc.errors import WorkerFailedError
from cdc.logs import log
from cdc.record import Delivery
from cdc.transport.backfills import FIRST_START, BackfillRequest
from cdc.transport.base import Topology
from cdc.transport.dead_letters import DeadLetter
from cdc.worker import Worker

# A broker takes back a delivery that is held too long (30 minutes by default) and sends it again.
_LONG_PASS_SECONDS = 60
_LOSS_CHECK_SECONDS = 2
_PAST_THE_SECOND = 0.02
_BACKFILL_STOP_SECONDS = 1


class ViewHandler(Handler):
    """Refreshes the keys that records name, and those whose time has come."""

    def __init__(self, view: View) -> None:
        super().__init__(spec := view.spec, view.pipeline, view.worker)
        self.queues.remove(spec.repair_queue())
        self._spec, self._view = spec, view
        self._loss_checked_at = float("-inf")
        self._clock_read: str | None = None
        self._unsent = [BackfillRequest("times passed while it was stopped", False)] * bool(spec.refresh_at)
        self._backfill_worker = Worker(f"{view.worker.name}.backfill", self._backfill)
        self._backfill_worker.problems = view.worker.problems

    def close(self) -> None:
        self._backfill_worker.stopping.set()
        self._backfill_worker.join(time.monotonic() + _BACKFILL_STOP_SECONDS)
        self._view.close()

    def declare(self, topology: Topology, outlet: Outlet, has_consumed: bool) -> None:
        is_new = not has_consumed and topology.backlog(self._spec.repair_queue()) is None
        if (missing := topology.declare(self._spec.input_queues())) and not is_new:
            self.report_gap(missing)
            self._unsent.append(BackfillRequest("a queue was deleted", True))
        self._request_backfills(outlet)

    def handle(self, batch: Batch) -> None:
        view = self._view
        keys = batch.keys([self._spec.own_queue, *self._spec.queues])
        self._refresh([list(_canonical(batch, keys, view.query.key_type.canonical))], batch.dead)
        for join, queues in self._spec.join_queues():
            if values := batch.keys(queues):
                values = _canonical(batch, values, view.query.values_of(join).kind.equated)
                unusable: Rejected = {}
                self._refresh(view.keys_joined_to(join, list(values), unusable), batch.dead)
                for value, reason in unusable.items():
                    batch.reject(values[value], reason)

    def tick(self, outlet: Outlet) -> float:
        # Before the first backfill is asked for, so that no time falls between that and the clock's spans.
        pause = self._follow_the_clock(outlet) if self._spec.refresh_at else _LOSS_CHECK_SECONDS
        if time.monotonic() - self._loss_checked_at >= _LOSS_CHECK_SECONDS:
            self._view.claimant.hold()
            if loss := self._view.target.loss():
                self._unsent.append(loss)
                self._request_backfills(outlet)
                self._view.target.note_backfill()
            self._loss_checked_at = time.monotonic()
        if not self._backfill_worker.has_started:
            self._backfill_worker.start()
        return pause

    def failure_elsewhere(self) -> WorkerFailedError | None:
        return self._backfill_worker.failure

    def _request_backfills(self, outlet: Outlet) -> None:
        if self._unsent:
            outlet.publish([request.as_record(self._spec.repair_queue()) for request in self._unsent])
            self._unsent.clear()

    def _follow_the_clock(self, outlet: Outlet) -> float:
        """Refresh the rows whose time has come. Returns the wait for the server's next second."""
        query, started = self._view.query, time.monotonic()
        now = query.now()
        second, _, fraction = now.partition(".")
        # Both ends count: a row that ends at 12:00:00 is still there during that second.
        earlier, later = sorted((self._clock_read or second, second))
        dead: list[DeadLetter] = []
        try:
            self._refresh((page.keys for page in query.keys.walk(query.due_between(earlier, later))), dead)
        except MissingTableError:
            if not self._spec.optional:
                raise
        outlet.dead_letter(dead)
        self._clock_read = second
        return 1 + _PAST_THE_SECOND - float(f"0.{fraction}") - (time.monotonic() - started)

    def _refresh(self, pages: Iterable[list[str]], dead: list[DeadLetter]) -> None:
        for page in filter(None, pages):
            dead += _dead_letters(self._spec, self._view.refresh(page))
            metrics.KEYS.labels(self.name).inc(len(page))

    def _backfill(self, worker: Worker) -> None:
        with worker.containing_faults():
            consume(_BackfillHandler(self._view, worker))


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


def _dead_letters(spec: ViewSpec, rejected: Rejected) -> list[DeadLetter]:
    """One for each entry, so that a retry refreshes just that."""
    return [
        DeadLetter(
            source=spec.name,
            reason=reason,
            queue=spec.own_queue,
            body=key.encode(),
            content_type="text/plain",
        )
        for key, reason in rejected.items()
    ]


class _BackfillHandler(Handler):
    """A request is acknowledged when the work is done. Any process can take it, and one pass serves many."""

    linger_seconds = 0.2  # one event often brings several requests, and a pass can take minutes

    def __init__(self, live: View, worker: Worker) -> None:
        super().__init__(live.spec, live.pipeline, worker)
        self.queues = [live.spec.repair_queue()]
        self._live, self._is_adopted = live, live.target.is_adopted
        self._served: set[str] = set()
        self._begun: list[Delivery] = []  # the requests of a pass that an outage may interrupt
        self._done_up_to: str | None = None
        self._counts = Counter[str]()

    def declare(self, topology: Topology, outlet: Outlet, has_consumed: bool) -> None:
        if topology.declare(self.queues) and has_consumed:
            outlet.publish([BackfillRequest("its repair queue was deleted", True).as_record(self.queues[0])])

    def handle(self, batch: Batch) -> None:
        requests = {BackfillRequest.of(each) for each in batch.deliveries if each.id not in self._served}
        if self._is_adopted:
            requests.discard(FIRST_START)
        remove_extras, started = any(each.removes_extras for each in requests), time.monotonic()
        with self._live.another(self.worker) as view:
            if not requests or (not remove_extras and view.is_idle()):
                return
            if self._begun is not batch.deliveries:
                log.info("filling", view=self.name, reasons=sorted({each.reason for each in requests}))
                self._begun, self._done_up_to = batch.deliveries, None
                self._counts.clear()
            for step in backfill(view, remove_extras=remove_extras, after=self._done_up_to):
                batch.outlet.dead_letter(_dead_letters(view.spec, step.rejected))
                self._done_up_to = step.resume_after
                self._counts += step.counts
                self.worker.working()
                metrics.KEYS.labels(self.name).inc(step.page.size)
        seconds = time.monotonic() - started
        if seconds > _LONG_PASS_SECONDS:
            self._served = {delivery.id for delivery in batch.deliveries if delivery.id}
        metrics.BACKFILLS.labels(self.name).inc()
        counts = {fate: self._counts[fate] for fate in FATES}
        if counts["foreign"]:
            self.worker.report(left_alone(self.name, counts["foreign"]))
        log.info("filled", view=self.name, seconds=round(seconds, 1), **counts)
