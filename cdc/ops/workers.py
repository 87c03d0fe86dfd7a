"""Which workers a daemon has, beside capture."""

from collections.abc import Sequence
from contextlib import nullcontext, suppress
from functools import partial

from cdc.apply.views.spec import AbsentTableError, views_of
from cdc.backends import backend_of
from cdc.capture.service import CAPTURE
from cdc.config.declarations import ConsumerSpec, Pipeline
from cdc.config.model import suggestion
from cdc.errors import UsageError
from cdc.ops.schedule import verify_on_schedule
from cdc.worker import Worker


def chosen_consumers(pipeline: Pipeline, only: Sequence[str]) -> list[ConsumerSpec]:
    names = [CAPTURE, "apply", *(consumer.name for consumer in pipeline.consumers)]
    for name in only:
        if name not in names:
            raise UsageError(f"--only {name} names nothing that can run.", suggestion(name, names))
    chosen = [each for each in pipeline.consumers if not only or "apply" in only or each.name in only]
    if only and CAPTURE not in only and not chosen:
        raise UsageError("--only apply has nothing to run: no view or consumer is declared.")
    return chosen


def apply_workers(pipeline: Pipeline, only: Sequence[str], are_probed: bool) -> list[Worker]:
    workers = []
    consumers = chosen_consumers(pipeline, only)
    for consumer in consumers:
        # A process of one consumer has nothing to keep running, and its exit tells the service manager.
        is_contained = list(only) != [consumer.name] or consumer.name in views_of(pipeline)
        workers.append(Worker(consumer.name, partial(_consume, consumer, pipeline, are_probed, is_contained)))
    if pipeline.settings.verify.every and any(each.name in views_of(pipeline) for each in consumers):
        workers.append(Worker("scheduled verify", partial(verify_on_schedule, pipeline)))
    return workers


def _consume(
    consumer: ConsumerSpec, pipeline: Pipeline, is_probed: bool, is_contained: bool, worker: Worker
) -> None:
    with worker.containing_faults() if is_contained else nullcontext():
        if not is_probed or worker.retries:
            # A restore may be under way, so a missing table is waited for.
            with suppress(AbsentTableError):
                backend_of(consumer).probe(consumer, pipeline)
        backend_of(consumer).run(consumer, pipeline, worker)


def are_ready(workers: Sequence[Worker]) -> bool:
    """A consumer that another process serves holds nothing up. A standby for capture is not ready."""
    active = [worker for worker in workers if worker.name == CAPTURE or worker.state != "standby"]
    return bool(active) and all(worker.state == "working" for worker in active)
