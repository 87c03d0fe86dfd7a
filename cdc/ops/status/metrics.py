"""The report as Prometheus metrics. Capture and the consumers keep their own counters."""

from collections.abc import Iterator, Mapping
from typing import Any, get_args

import prometheus_client
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from cdc.ops.status.report import Report
from cdc.worker import State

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
    measured = {("mysql",): not binlog.problem, ("rabbitmq",): not broker.problem}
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
