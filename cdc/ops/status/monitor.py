"""The running daemon's report on itself, also as Prometheus metrics. Capture and consumers keep counters."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from functools import cache
from typing import Any, get_args

import prometheus_client
from msgspec.structs import replace
from prometheus_client import Counter
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from cdc.apply import metrics as apply_metrics
from cdc.capture import metrics as capture_metrics
from cdc.capture.service import Capture
from cdc.config.declarations import Pipeline
from cdc.freshness.board import Board
from cdc.ops.status.dead_letters import DeadLetterList
from cdc.ops.status.errors import ErrorLog
from cdc.ops.status.gauges import Gauges
from cdc.ops.status.history import History, lags_on
from cdc.ops.status.report import Backfill, PartState, Process, Report
from cdc.ops.status.verdict import judged
from cdc.worker import CAPTURE, State, Worker

_ANSWER_SECONDS = 3


class Monitor:
    def __init__(self, pipeline: Pipeline, capture: Capture | None, board: Board, errors: ErrorLog) -> None:
        self.pipeline = pipeline
        self.workers: list[Worker] = []
        self.reload_failed = False
        self.history, self.dead_letters = History(board), DeadLetterList()
        self._board, self._errors = board, errors
        self._started = datetime.now(UTC)
        self._live_position = capture.confirmed_position if capture else lambda: None
        self._gauges = Gauges(pipeline, self._live_position, self._board)

    def show(self, pipeline: Pipeline, workers: list[Worker]) -> None:
        self.workers = workers
        if pipeline is not self.pipeline:
            self.pipeline, old, self._gauges = (
                pipeline,
                self._gauges,
                Gauges(pipeline, self._live_position, self._board),
            )
            old.close()

    def report(self) -> Report:
        binlog, broker, views = self._gauges.take(_ANSWER_SECONDS)
        if broker.dead_letters is not None:
            broker = replace(broker, dead_letters=max(broker.dead_letters, self.dead_letters.borrowed))
        workers = self.workers
        process = Process(
            version=_version(),
            started=self._started,
            ready=are_ready(workers),
            reload_failed=self.reload_failed,
            parts=list(map(_state_of, workers)),
            rows=sum(_totals(capture_metrics.ROWS).values()),
            confirmed=sum(_totals(capture_metrics.CONFIRMED).values()),
            consumed=_totals(apply_metrics.MESSAGES),
            dead_lettered=_totals(apply_metrics.DEAD_LETTERS),
        )
        report = Report(
            name=self.pipeline.settings.name,
            time=datetime.now(UTC),
            daemon=process,
            binlog=binlog,
            broker=broker,
            views=views,
            errors=self._errors.errors,
        )
        return judged(report, self.pipeline, lags_on(self._board))


def _state_of(worker: Worker) -> PartState:
    backfill = worker.backfill
    return PartState(
        worker.name,
        worker.state,
        worker.waiting_for,
        worker.retries,
        worker.unacknowledged(),
        worker.hint if worker.state in ("waiting", "failed") else None,
        worker.lacks_table,
        Backfill(*backfill) if backfill else None,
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


def are_ready(workers: Sequence[Worker]) -> bool:
    """A consumer that another process serves holds nothing up. A standby for capture is not ready."""
    active = [worker for worker in workers if worker.name == CAPTURE or worker.state != "standby"]
    return bool(active) and all(worker.state == "working" for worker in active)


CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]


def exposition(report: Report) -> bytes:
    return prometheus_client.generate_latest(_Everything(report))


class _Everything(Collector):
    def __init__(self, report: Report) -> None:
        self._report = report

    def collect(self) -> Iterator[Metric]:
        yield from prometheus_client.REGISTRY.collect()
        yield from _of_servers(self._report)
        yield from _of_process(self._report)


def _of_servers(report: Report) -> Iterator[Metric]:
    binlog, broker = report.binlog, report.broker
    yield _gauge("cdc_lag_seconds", "Age of the oldest commit not yet confirmed", {(): binlog.lag_seconds})
    yield _gauge("cdc_lag_bytes", "Binlog past the confirmed position", {(): binlog.lag_bytes})
    yield _gauge("cdc_capturing", "1 if any process holds the pipeline's lease", {(): binlog.capturing})
    yield _gauge("cdc_dead_letters", "Messages in the dead-letter queue", {(): broker.dead_letters})
    depths = {(queue.name,): queue.messages for queue in broker.queues}
    yield _gauge("cdc_queue_messages", "Messages waiting for a consumer", depths, "queue")
    readers = {(queue.name,): queue.consumers for queue in broker.queues}
    yield _gauge("cdc_queue_consumers", "Consumers of a queue", readers, "queue")
    lags = {(view.name,): view.behind_seconds for view in report.views}
    yield _gauge("cdc_view_lag_seconds", "Age of the oldest commit that a view does not show", lags, "view")
    measured = {("mysql",): not binlog.problem, ("rabbitmq",): not broker.problem}
    measured |= {(sink.server,): not sink.problem for sink in broker.sinks}
    yield _gauge("cdc_measured", "1 if this scrape got its figures from the server", measured, "server")


def _of_process(report: Report) -> Iterator[Metric]:
    process = report.daemon
    assert process
    yield _gauge("cdc_info", "Always 1", {(report.name, process.version): 1}, "pipeline", "version")
    yield _gauge("cdc_ready", "1 while /readyz answers 200", {(): process.ready})
    yield _gauge("cdc_reload_failed", "1 if the last reload was refused", {(): process.reload_failed})
    states = {(part.name, state): part.state == state for part in process.parts for state in get_args(State)}
    yield _gauge("cdc_part_state", "1 for the state that a part is in", states, "part", "state")
    in_hand = {(part.name,): part.in_hand for part in process.parts}
    yield _gauge("cdc_messages_in_hand", "Messages taken from queues and not yet done", in_hand, "part")
    retries = CounterMetricFamily("cdc_retries", "Attempts that an outage ended", labels=["part"])
    for part in process.parts:
        retries.add_metric([part.name], part.retries)
    yield retries


def _gauge(name: str, meaning: str, values: Mapping[Any, float | None], *labels: str) -> Metric:
    """A figure that is not known is left out: 0 would look healthy."""
    gauge = GaugeMetricFamily(name, meaning, labels=labels)
    for label_values, value in values.items():
        if value is not None:
            gauge.add_metric(label_values, value)
    return gauge
