"""The parts of the daemon. Each has a job and a thread, so an outage holds up only the part that meets it."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from functools import partial

from cdc.apply.schedule import verify_on_schedule
from cdc.apply.views.spec import AbsentTable, views_of
from cdc.config.declarations import ConsumerSpec, Pipeline
from cdc.config.model import suggestion
from cdc.errors import Stopped, UsageError
from cdc.job import Job, this_threads_job

CAPTURE = "capture"


class Part:
    def __init__(self, job: Job, work: Callable[[], None]) -> None:
        self.job = job
        self._work = work
        self._thread: threading.Thread | None = None

    def start(self, on_failure: Callable[[Job, Exception], None]) -> None:
        def run() -> None:
            this_threads_job.set(self.job)
            try:
                with suppress(Stopped):
                    self.job.outlast_outages(self._work)
            except Exception as error:
                on_failure(self.job, error)

        thread = threading.Thread(target=run, name=self.job.name, daemon=True)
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
        job = Job(consumer.name)
        # A process of one consumer has nothing to keep running, and its exit tells the service manager.
        is_contained = list(only) != [consumer.name] or consumer.name in views_of(pipeline)
        parts.append(Part(job, partial(_consume, consumer, pipeline, job, are_probed, is_contained)))
    if pipeline.settings.verify.every and any(each.name in views_of(pipeline) for each in consumers):
        job = Job("scheduled verify")
        parts.append(Part(job, partial(verify_on_schedule, pipeline, job)))
    return parts


def _consume(
    consumer: ConsumerSpec, pipeline: Pipeline, job: Job, is_probed: bool, is_contained: bool
) -> None:
    with job.containing_faults() if is_contained else nullcontext():
        if not is_probed or job.retries:
            # A restore may be under way, so a missing table is waited for.
            with suppress(AbsentTable):
                consumer.probe(pipeline)
        consumer.run(pipeline, job)


def are_ready(jobs: Sequence[Job]) -> bool:
    """A consumer that another process serves holds nothing up. A standby for capture is not ready."""
    active = [job for job in jobs if job.name == CAPTURE or job.state != "standby"]
    return bool(active) and all(job.state == "working" for job in active)
