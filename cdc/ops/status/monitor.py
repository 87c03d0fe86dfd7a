"""The running daemon's report on itself."""

from datetime import UTC, datetime
from functools import cache

from prometheus_client import Counter

from cdc.apply import metrics as apply_metrics
from cdc.capture import metrics as capture_metrics
from cdc.capture.service import Capture
from cdc.config.declarations import Pipeline
from cdc.ops.status.errors import ErrorLog
from cdc.ops.status.gauges import Gauges
from cdc.ops.status.report import PartState, Process, Report
from cdc.ops.workers import are_ready
from cdc.worker import Worker

_ANSWER_SECONDS = 3


class Monitor:
    def __init__(self, pipeline: Pipeline, capture: Capture | None, errors: ErrorLog) -> None:
        self.pipeline = pipeline
        self.workers: list[Worker] = []
        self.reload_failed = False
        self._errors = errors
        self._started = datetime.now(UTC)
        self._live_position = capture.confirmed_position if capture else lambda: None
        self._gauges = Gauges(pipeline, self._live_position)

    def show(self, pipeline: Pipeline, workers: list[Worker]) -> None:
        self.workers = workers
        if pipeline is not self.pipeline:
            self.pipeline, old, self._gauges = pipeline, self._gauges, Gauges(pipeline, self._live_position)
            old.close()

    def report(self) -> Report:
        binlog, broker = self._gauges.take(_ANSWER_SECONDS)
        workers = self.workers
        process = Process(
            version=_version(),
            started=self._started,
            ready=are_ready(workers),
            reload_failed=self.reload_failed,
            parts=[
                PartState(
                    worker.name, worker.state, worker.waiting_for, worker.retries, worker.unacknowledged()
                )
                for worker in workers
            ],
            rows=sum(_totals(capture_metrics.ROWS).values()),
            confirmed=sum(_totals(capture_metrics.CONFIRMED).values()),
            consumed=_totals(apply_metrics.MESSAGES),
        )
        return Report(
            name=self.pipeline.settings.name,
            time=datetime.now(UTC),
            daemon=process,
            binlog=binlog,
            broker=broker,
            errors=self._errors.errors,
        )


def _totals(counter: Counter) -> dict[str, int]:
    """By the value of its one label, if it has one."""
    samples = (sample for family in counter.collect() for sample in family.samples)
    return {
        "".join(each.labels.values()): int(each.value) for each in samples if each.name.endswith("_total")
    }


@cache
def _version() -> str:
    from importlib.metadata import version

    return version("binlog-cdc")
