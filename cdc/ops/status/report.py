"""The report, as `cdc status --json` prints it. A figure that could not be measured is null."""

from datetime import datetime
from typing import Any

import msgspec

from cdc.config.declarations import Pipeline


class Binlog(msgspec.Struct, kw_only=True):
    position: str | None = None  # confirmed by the broker; null before the first start
    end: str | None = None
    lag_bytes: int | None = None
    lag_seconds: float | None = None
    capturing: bool | None = None  # whether any process, here or elsewhere, holds the lease
    problem: str | None = None


class Queue(msgspec.Struct):
    name: str
    messages: int | None  # waiting for a consumer; null if there is no such queue yet
    consumers: int | None


class SinkState(msgspec.Struct):
    server: str  # kafka or redis
    address: str
    problem: str | None = None


class Broker(msgspec.Struct, kw_only=True):
    queues: list[Queue] = []
    sinks: list[SinkState] = []  # the servers of topics and streams
    dead_letters: int | None = None
    problem: str | None = None


class ViewState(msgspec.Struct):
    name: str
    state: str  # fresh, behind, backfilling, waiting, failed, stopped, or unknown
    behind_seconds: float | None = None
    position: str | None = None  # every commit before it shows in the target
    dead_keys: tuple[str, ...] = ()  # but for these


class PartState(msgspec.Struct):
    name: str
    state: str
    waiting_for: str | None
    retries: int
    in_hand: int  # messages taken from queues and not yet done


class Error(msgspec.Struct, frozen=True):
    time: datetime
    part: str
    message: str
    hint: str | None


class Process(msgspec.Struct, kw_only=True):
    version: str
    started: datetime
    ready: bool
    reload_failed: bool
    parts: list[PartState]
    rows: int
    confirmed: int
    consumed: dict[str, int]


class Report(msgspec.Struct, kw_only=True):
    name: str
    time: datetime
    daemon: Process | None  # null if none answers at [http] listen
    binlog: Binlog
    broker: Broker
    views: list[ViewState] = []
    errors: list[Error]  # newest first


def layout(pipeline: Pipeline) -> dict[str, Any]:
    """The pipeline as the status page draws it: tables, listeners, queues and consumers."""
    filled = {queue for listener in pipeline.listeners for queue in listener.destination_queues}

    def is_drawn(queue: str) -> bool:
        """A view's queues for repairs and retries carry no table's changes."""
        return queue in filled or not queue.startswith(f"cdc.{pipeline.settings.name}.")

    return {
        "listeners": [
            {
                "name": listener.name,
                "tables": [str(table) for table in listener.table],
                "exchange": listener.exchange,
                "sink": listener.topic or listener.stream,
                "queues": listener.destination_queues,
            }
            for listener in pipeline.listeners
        ],
        "consumers": [
            {
                "name": consumer.name,
                "kind": consumer.origin.kind,
                "queues": [queue for queue in consumer.input_queues() if is_drawn(queue)],
            }
            for consumer in pipeline.consumers
        ],
    }
