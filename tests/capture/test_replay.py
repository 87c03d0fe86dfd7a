import os
import pty
import subprocess

import pytest

from tests.capture.purging import purge_old_logs
from tests.faults.numbers import Numbers
from tests.support.broker import texts
from tests.support.replication import GTID_OPTIONS


@pytest.fixture
def numbers(new_project, mysql_flavor, broker):
    mysql = mysql_flavor("mysql-8.4", *GTID_OPTIONS)
    return Numbers(new_project(mysql=mysql, rabbitmq=broker), mysql, broker)


def test_a_range_is_sent_again_with_the_same_ids_beside_a_running_daemon(numbers, broker):
    project, mysql = numbers.project, numbers.mysql
    project.listeners(f'[listener.other]\ntable = "{numbers.table}"\nqueue = "other"\nbody = "x"', "other")
    project.start()
    start = mysql.position()
    for _ in range(4):
        numbers.write()
        mysql.execute("FLUSH BINARY LOGS")
    originals = broker.take("numbers", 4)
    broker.take("other", 4)
    _, second, third, fourth = project.tail(start)
    numbers.wait_for_checkpoint_at_end()

    for bounds in (
        ("--from-position", second["position"], "--to-position", fourth["position"]),
        ("--from-gtid", second["gtid"], "--to-gtid", third["gtid"]),
        ("--from-time", second["time"], "--to-time", fourth["time"]),
    ):
        summary = project.cdc("replay", *bounds, "--listener", "numbers", check=True).stdout
        replayed = broker.drain("numbers")
        assert summary.startswith("Sent 2 messages for 2 rows")
        assert [each.properties.message_id for each in replayed] == [
            each.properties.message_id for each in originals[1:3]
        ]
        assert [each.properties.headers for each in replayed] == [{"x-cdc-replay": True}] * 2
    assert (broker.depth("other"), numbers.checkpoint()) == (0, mysql.position())

    no_broker = {"CDC_RABBITMQ__URL": "amqp://127.0.0.1:1"}
    dry = project.cdc("replay", "--from-position", start, "--dry-run", env=no_broker, check=True)
    assert dry.stdout.startswith("Would send 8 messages for 4 rows")
    assert broker.depth("numbers") == 0

    controller, terminal = pty.openpty()
    project.cdc(
        "replay",
        "--from-position",
        start,
        capture_output=False,
        stdout=subprocess.DEVNULL,
        stderr=terminal,
        env={"TERM": "xterm"},
    )
    assert b"Replaying" in os.read(controller, 65536)
    assert texts(broker.drain("numbers")) == ["1", "2", "3", "4"]
    os.close(terminal)
    os.close(controller)


def test_an_unusable_start_offers_the_nearest(new_project, new_mysql, broker):
    mysql = new_mysql("mysql-8.4", *GTID_OPTIONS)
    numbers = Numbers(new_project(mysql=mysql, rabbitmq=broker), mysql, broker)
    purged = mysql.position()
    [(source,)] = mysql.execute("FLUSH BINARY LOGS; SELECT @@server_uuid")
    file = mysql.position().split(":")[0]
    numbers.write()
    begin = mysql.position()
    numbers.write()
    purge_old_logs(mysql)
    offset = int(begin.split(":")[1])
    inner_event = mysql.execute(f"SHOW BINLOG EVENTS IN '{file}' FROM {offset} LIMIT 3")[2][1]
    for option, value, code, offer in (
        ("--from-position", f"{file}:{inner_event}", 1, f"before it is {begin}."),
        ("--from-position", f"{file}:{offset + 1}", 1, f"before it is {begin}."),
        ("--from-position", f"{file}:99999999", 1, mysql.position()),
        ("--from-position", begin.replace("binlog", "binlgo"), 1, f"Did you mean {begin}?"),
        ("--from-position", purged, 1, f"oldest usable position is {file}:4"),
        ("--from-position", file, 2, "FILE:POS"),
        ("--from-gtid", f"{source}:1", 1, f"oldest usable position is {file}:4"),
        ("--from-gtid", f"{source}:99", 1, f"latest is {source}:4"),
        ("--from-gtid", "7", 2, "UUID:NUMBER"),
        ("--from-time", "2001-01-01", 1, f"oldest usable position is {file}:4"),
        ("--from-time", "noon", 2, "not a time"),
    ):
        result = numbers.project.cdc("replay", option, value)
        assert (result.returncode, offer in result.stderr) == (code, True), result.stderr
    assert broker.depth("numbers") is None
