"""The parts of the daemon. Each has a job and a thread, so an outage holds up only the part that meets it."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from functools import partial

from cdc.apply.schedule import verify_on_schedule
from cdc.apply.views.spec import AbsentTableError, views_of
from cdc.config.declarations import ConsumerSpec, Pipeline
from cdc.config.model import suggestion
from cdc.errors import Stopped, UsageError
from cdc.worker import Worker, current_worker

CAPTURE = "capture"


class Part:
    def __init__(self, worker: Worker, work: Callable[[], None]) -> None:
        self.worker = worker
        self._work = work
        self._thread: threading.Thread | None = None

    def start(self, on_failure: Callable[[Worker, Exception], None]) -> None:
        def run() -> None:
            current_worker.set(self.worker)
            try:
                with suppress(Stopped):
                    self.worker.outlast_outages(self._work)
            except Exception as error:
                on_failure(self.worker, error)

        thread = threading.Thread(target=run, name=self.worker.name, daemon=True)
        thread.start()
        self._thread = thread

    @property
    def has_started(self) -> bool:
        return self._thread is not None

    def join(self, deadline: float) -> None:
        if self._thread:
            self._thread.join(max(deadline - time.monotonic(), 0))


def chosen_consumers(pipeline: Pipeline, only: Sequence[str]) -> list[ConsumerSpec]:
    names = [CAPTURE, "apply", *(consumer.name for consumer in pipeline.consumers)]
    for name in only:
        if name not in names:
            raise UsageError(f"--only {name} names nothing that can run.", suggestion(name, names))
    chosen = [each for each in pipeline.consumers if not only or "apply" in only or each.name in only]
    if only and CAPTURE not in only and not chosen:
        raise UsageError("--only apply has nothing to run: no view or consumer is declared.")
    return chosen


def apply_parts(pipeline: Pipeline, only: Sequence[str], are_probed: bool) -> list[Part]:
    """All but capture."""
    parts = []
    consumers = chosen_consumers(pipeline, only)
    for consumer in consumers:
        worker = Worker(consumer.name)
        # A process of one consumer has nothing to keep running, and its exit tells the service manager.
        is_contained = list(only) != [consumer.name] or consumer.name in views_of(pipeline)
        parts.append(Part(worker, partial(_consume, consumer, pipeline, worker, are_probed, is_contained)))
    if pipeline.settings.verify.every and any(each.name in views_of(pipeline) for each in consumers):
        worker = Worker("scheduled verify")
        parts.append(Part(worker, partial(verify_on_schedule, pipeline, worker)))
    return parts


def _consume(
    consumer: ConsumerSpec, pipeline: Pipeline, worker: Worker, is_probed: bool, is_contained: bool
) -> None:
    with worker.containing_faults() if is_contained else nullcontext():
        if not is_probed or worker.retries:
            # A restore may be under way, so a missing table is waited for.
            with suppress(AbsentTableError):
                consumer.probe(pipeline)
        consumer.run(pipeline, worker)


def are_ready(workers: Sequence[Worker]) -> bool:
    """A consumer that another process serves holds nothing up. A standby for capture is not ready."""
    active = [worker for worker in workers if worker.name == CAPTURE or worker.state != "standby"]
    return bool(active) and all(worker.state == "working" for worker in active)
