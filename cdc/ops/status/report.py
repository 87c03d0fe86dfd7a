"""The report, as `cdc status --json` prints it. A figure that could not be measured is null."""

from datetime import datetime
from typing import Literal

import msgspec

from cdc.mysql.replica import Replica

Level = Literal["ok", "warning", "critical"]


class Binlog(msgspec.Struct, kw_only=True):
    position: str | None = None  # confirmed by the broker; null before the first start
    end: str | None = None
    lag_bytes: int | None = None
    lag_seconds: float | None = None
    capturing: bool | None = None  # whether any process, here or elsewhere, holds the lease
    replica: Replica | None = None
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


class Backfill(msgspec.Struct):
    keys_done: int
    keys_estimated: int | None  # from the table's statistics


class PartState(msgspec.Struct):
    name: str
    state: str
    waiting_for: str | None
    retries: int
    in_hand: int  # messages taken from queues and not yet done
    hint: str | None = None  # how to end its wait
    lacks_table: bool = False
    backfill: Backfill | None = None


class Error(msgspec.Struct, frozen=True):
    time: datetime
    part: str
    message: str
    hint: str | None
    is_outage: bool = False
    parts: tuple[str, ...] = ()  # all that met this outage. `part` is the latest of them.
    is_ongoing: bool = False


class Process(msgspec.Struct, kw_only=True):
    version: str
    started: datetime
    ready: bool
    reload_failed: bool
    parts: list[PartState]
    rows: int
    confirmed: int
    consumed: dict[str, int]
    dead_lettered: dict[str, int] = {}


class Verdict(msgspec.Struct):
    level: Level
    text: str


class CaptureState(msgspec.Struct):
    state: str  # capturing, behind, standby, starting, waiting, stopped, or unknown
    level: Level
    detail: str


class Problem(msgspec.Struct):
    level: Level
    parts: list[str]  # that it holds up
    message: str
    fix: str


class Output(msgspec.Struct):
    """A view, consumer or listener."""

    name: str
    kind: str
    state: str
    level: Level = "ok"
    detail: str | None = None
    behind_seconds: float | None = None
    waiting: int | None = None  # messages, in its queues or unacknowledged
    backfill: Backfill | None = None


class Report(msgspec.Struct, kw_only=True):
    name: str
    time: datetime
    daemon: Process | None  # null if none answers at [http] listen
    binlog: Binlog
    broker: Broker
    views: list[ViewState] = []
    errors: list[Error]  # newest first
    # The rest is worked out from the above, by `verdict.judged`.
    verdict: Verdict | None = None
    capture: CaptureState | None = None
    problems: list[Problem] = []  # worst first
    outputs: list[Output] = []  # troubled ones first
