"""Fills and repairs inside the daemon, beside the live updates.

A request is a message in the view's repair queue, acknowledged when the work is done. So it outlives a
crash, any worker can take it, and requests that pile up are served by one pass.
"""

import time
import uuid
from collections import Counter

import structlog

from cdc.apply import metrics
from cdc.apply.consume import Batch, Consumer
from cdc.apply.views.spec import ViewSpec
from cdc.apply.views.sync import left_alone, sync
from cdc.apply.views.target import Loss, Rejected
from cdc.apply.views.view import FATES, View
from cdc.broker.dead_letters import DeadLetter
from cdc.broker.inbox import Delivery
from cdc.broker.topology import Topology
from cdc.config.declarations import Pipeline
from cdc.record import FIRST_START, REPAIR_HEADER, Destination, Record
from cdc.worker import Worker

log = structlog.get_logger()

_FILL_ONLY_HEADER = "x-cdc-fill-only"
# The broker takes back a delivery that is held too long (30 minutes by default) and sends it again.
_LONG_PASS_SECONDS = 60


def refill_request(spec: ViewSpec, loss: Loss) -> Record:
    headers = ((REPAIR_HEADER, loss.reason), (_FILL_ONLY_HEADER, not loss.leaves_extras))
    return Record(Destination(spec.repair_queue()), b"", uuid.uuid4().hex, headers=headers)


def dead_letters(spec: ViewSpec, rejected: Rejected) -> list[DeadLetter]:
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


class Refiller(Consumer):
    linger_seconds = 0.2  # one event often brings several requests, and a pass can take minutes

    def __init__(self, spec: ViewSpec, pipeline: Pipeline, worker: Worker, is_adopted: bool) -> None:
        super().__init__(spec, pipeline, worker)
        self.queues = [spec.repair_queue()]
        self._spec = spec
        self._is_adopted = is_adopted
        self._served: set[str] = set()
        self._interrupted: tuple[list[Delivery], str | None] = ([], None)
        self._counts = Counter[str]()

    def declare(self, topology: Topology) -> None:
        if topology.declare(self.queues) and self.has_consumed:
            self.publish([refill_request(self._spec, Loss("its repair queue was deleted", True))])

    def handle(self, batch: Batch) -> None:
        losses = [loss for delivery in batch.deliveries if (loss := self._loss_told_by(delivery))]
        remove_extras = any(loss.leaves_extras for loss in losses)
        started = time.monotonic()
        with View(self._spec, self.pipeline, self.worker) as view:
            if not losses or (not remove_extras and view.is_idle()):
                return
            in_hand, after = self._interrupted
            if in_hand is not batch.deliveries:
                log.info("filling", view=self.name, reasons=sorted({loss.reason for loss in losses}))
                self._interrupted = in_hand, after = batch.deliveries, None
                self._counts.clear()
            for step in sync(view, remove_extras=remove_extras, after=after):
                self.park(dead_letters(self._spec, step.rejected))
                self._interrupted = in_hand, step.resume_after
                self._counts += step.counts
                self.worker.working()
                metrics.KEYS.labels(self.name).inc(step.size)
        seconds = time.monotonic() - started
        if seconds > _LONG_PASS_SECONDS:
            self._served = {delivery.message_id for delivery in batch.deliveries if delivery.message_id}
        metrics.REFILLS.labels(self.name).inc()
        counts = {fate: self._counts[fate] for fate in FATES}
        if counts["foreign"]:
            self.worker.report(left_alone(self.name, counts["foreign"]))
        log.info("filled", view=self.name, seconds=round(seconds, 1), **counts)

    def _loss_told_by(self, delivery: Delivery) -> Loss | None:
        headers = delivery.headers or {}
        reason = str(headers.get(REPAIR_HEADER, "asked for"))
        if delivery.message_id in self._served or (reason == FIRST_START and self._is_adopted):
            return None
        return Loss(reason, reason != FIRST_START and not headers.get(_FILL_ONLY_HEADER))
