"""The verdict as a function of the report, so that every combination of states can be tried."""

from datetime import UTC, datetime
from itertools import product
from typing import get_args

import pytest
from msgspec.structs import replace

from cdc.errors import CdcError, OutageError
from cdc.load import load_pipeline, load_settings
from cdc.mysql.replica import Replica
from cdc.ops.status.errors import ErrorLog
from cdc.ops.status.report import Binlog, Broker, PartState, Process, Queue, Report, SinkState, ViewState
from cdc.ops.status.verdict import judged
from cdc.worker import State, Worker

NOW = datetime(2027, 1, 1, tzinfo=UTC)
PART_STATES = (None, *get_args(State))  # None: it does not run in this process
VIEW_STATES = ("fresh", "behind", "backfilling", "waiting", "failed", "stopped", "unknown")
LEVEL = Binlog(capturing=True, lag_seconds=0, lag_bytes=0)


@pytest.fixture
def declare(new_project):
    def load(text, **servers):
        project = new_project(mysql="mysql://cdc@127.0.0.1", redis="redis://127.0.0.1", **servers)
        project.listeners(text)
        return load_pipeline(load_settings(project.path / "cdc.toml"))

    return load


def report(binlog=LEVEL, broker=None, views=(), has_daemon=True, **states):
    parts = [PartState(name, state, f"{name} waits", 0, 0) for name, state in states.items() if state]
    counts = {"rows": 0, "confirmed": 0, "consumed": {}}
    daemon = Process(version="1", started=NOW, ready=True, reload_failed=False, parts=parts, **counts)
    return Report(
        name="shop",
        time=NOW,
        daemon=daemon if has_daemon else None,
        binlog=binlog,
        broker=broker or Broker(dead_letters=0),
        views=list(views),
        errors=[],
    )


def test_only_a_view_that_keeps_up_behind_a_working_capture_is_healthy(declare):
    pipeline = declare(
        '[view.v]\nredis = "v:{id}"\nquery = "SELECT a FROM d.t WHERE id = :id"', rabbitmq="amqp://127.0.0.1"
    )
    queue = pipeline.consumers[0].own_queue
    binlogs = [Binlog(capturing=held, lag_seconds=lag) for held in (True, False) for lag in (0, 6, 61)]
    healthy = 0
    for binlog, capture, worker, readers, state, behind in product(
        [*binlogs, Binlog(problem="MySQL is away.")],
        PART_STATES,
        PART_STATES,
        (0, 1),
        VIEW_STATES,
        (0, 6, 61),
    ):
        broker, view = Broker(queues=[Queue(queue, 0, readers)]), ViewState("v", state, behind)
        result = judged(report(binlog, broker, [view], capture=capture, v=worker), pipeline, {})
        is_well = bool(
            binlog.capturing
            and binlog.lag_seconds == behind == 0
            and {capture, worker} <= {None, "working", "standby"}
            and (worker or readers)
            and state in ("fresh", "behind")
        )
        (row,) = result.outputs
        assert [result.verdict.level == "ok", row.level == "ok", not result.problems] == [is_well] * 3, result
        assert all(problem.parts and problem.fix for problem in result.problems)
        healthy += is_well
    assert healthy


def test_a_lease_with_no_daemon_that_answers_is_not_healthy(declare):
    result = judged(report(has_daemon=False), declare(""), {})
    assert result.verdict.level == "warning" and "No daemon answers" in result.problems[0].message


def test_a_standby_gives_its_reason(declare):
    result = judged(report(capture="standby"), declare(""), {})
    assert (result.verdict.level, result.capture.detail) == ("ok", "This process stands by: capture waits.")


def test_a_local_consumer_that_falls_behind_and_a_sink_that_is_away(declare):
    pipeline = declare("""
        [consumer.crm]
        table = "d.t"
        url = "http://127.0.0.1/hook"
        [listener.log]
        table = "d.t"
        stream = "log"
        format = "json"
    """)
    late = judged(report(capture="working", crm="working"), pipeline, {"crm": 6})
    assert (late.verdict.text, late.problems[0].parts) == ("1 consumer is behind", ["crm"])
    broker = Broker(sinks=[SinkState("redis", "127.0.0.1:6379", "Redis is away.")])
    cut = judged(report(broker=broker, capture="working", crm="working"), pipeline, {"crm": 6})
    assert cut.verdict.text == "1 listener is held up"
    assert [each.name for each in cut.outputs] == ["log", "crm"]


def test_outages_do_not_push_out_other_advice(declare):
    log, workers = ErrorLog(declare("").settings, ()), [Worker(f"view{number}") for number in range(25)]
    workers[0].note(CdcError("Gap.", "See `cdc sync`."))
    for worker in workers:
        worker.note(OutageError("mysql", f"{worker.name} lacks its table."))
    for worker in workers:
        worker.note(OutageError("redis", f"Redis at 127.0.0.1:6379 does not answer: reset for {worker.name}"))
    log.collect(workers)
    assert len(log.errors) == 10 and log.errors[-1].message == "Gap."
    assert [len(each.parts) for each in log.errors if "Redis" in each.message] == [25]


def test_a_replica_that_does_not_follow_its_primary_is_not_healthy(declare):
    pipeline = declare("")
    for replica, level in [
        (Replica(True, True, 0), "ok"),
        (Replica(True), "ok"),
        (Replica(True, True, 30), "warning"),
        (Replica(True, True, 300), "critical"),
        (Replica(True, False, 0), "critical"),
        (Replica(False), "critical"),
    ]:
        found = judged(report(replace(LEVEL, replica=replica), capture="working"), pipeline, {})
        assert found.verdict.level == level, replica
