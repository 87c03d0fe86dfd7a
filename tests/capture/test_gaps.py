"""Changes that the binlog does not row-log are logged, counted, and repaired in the views."""

import json

import pytest
import redis

from tests.faults.numbers import Numbers
from tests.support.waiting import wait_for_value, wait_until

TABLE = """
    CREATE TABLE t (id INT PRIMARY KEY, slot CHAR(1), v INT) PARTITION BY RANGE (id)
    (PARTITION low VALUES LESS THAN (10), PARTITION high VALUES LESS THAN MAXVALUE)
"""


@pytest.fixture
def cached(project, mysql, database, broker, redis_server):
    mysql.execute(f"USE {database}; {TABLE}")
    project.listeners(f"""
        [listener.slots]
        table = "{database}.t"
        exchange = "slots"
        queues = ["slots", "other"]
        body = "{{slot}}"

        [view.cache]
        table = "{database}.t"
        key = "slot"
        queues = ["slots"]
        redis = "{database}_{{slot}}"
        query = "SELECT v FROM {database}.t WHERE slot = :slot ORDER BY id"
    """)
    with redis.Redis.from_url(redis_server.url) as client:
        yield lambda: [row["v"] for row in json.loads(client.get(f"{database}_a") or "[]")]


def test_each_kind_of_gap_is_reported_and_mended(project, mysql, database, broker, cached):
    daemon = project.start()
    steps = [
        ("INSERT INTO t VALUES (1, 'a', 1), (20, 'a', 2)", None, [1, 2]),
        ("SET binlog_row_image = MINIMAL; UPDATE t SET v = 3 WHERE id = 1", "row_image", [3, 2]),
        ("SET binlog_format = STATEMENT; UPDATE t SET v = v + 1", "unitemised", [4, 3]),
        ("ALTER TABLE t DROP PARTITION low", "unitemised", [3]),
        ("TRUNCATE t", "truncated", []),
        ("INSERT INTO t VALUES (21, 'a', 5)", None, [5]),
        (
            "CREATE TABLE s LIKE t; INSERT INTO s VALUES (21, 'a', 6); RENAME TABLE t TO o, s TO t",
            "replaced",
            [6],
        ),
        (f"DROP TABLE t; {TABLE}", "dropped", []),
    ]
    for sql, cause, values in steps:
        mysql.execute(f"USE {database}; {sql}")
        wait_for_value(cached, values)
        if cause:
            daemon.wait_for_log(f'"gap": "{cause}"')
    assert 'cdc_gaps_total{cause="unitemised"} 2.0' in daemon.get("/metrics").text
    assert [message.text for message in broker.drain("other")] == ["a", "a", "a"]


def test_a_restored_dump_is_followed(project, mysql, database, cached):
    daemon = project.start()
    mysql.execute(f"INSERT INTO {database}.t VALUES (1, 'a', 1)")
    wait_for_value(cached, [1])
    mysql.execute(f"DROP DATABASE {database}")
    daemon.wait_for_log('"gap": "dropped"')
    mysql.execute(f"""
        CREATE DATABASE {database} CHARACTER SET gbk; USE {database};
        CREATE TABLE t (v VARCHAR(9), id BIGINT UNSIGNED PRIMARY KEY, slot VARCHAR(300));
        INSERT INTO t VALUES ('新', 1, 'a')
    """)
    wait_for_value(cached, ["新"])


def test_a_view_repairs_what_its_lost_queue_held(project, mysql, database, broker, cached):
    capture = project.start("--only", "capture")
    project.start("--only", "apply").stop()
    mysql.execute(f"INSERT INTO {database}.t VALUES (1, 'a', 1)")
    wait_until(lambda: broker.depth("slots"))
    broker.delete("slots")
    capture.wait_for_log("`slots` was gone")
    project.start("--only", "apply")
    wait_for_value(cached, [1])


def test_views_mend_what_a_moved_checkpoint_passed_over(project, mysql, database, cached):
    daemon = project.start()
    mysql.execute(f"INSERT INTO {database}.t VALUES (1, 'a', 1)")
    wait_for_value(cached, [1])
    daemon.stop()
    mysql.execute(f"UPDATE {database}.t SET v = 2")
    project.cdc("position", "set", "now", check=True)
    # A start that fails before it has asked for the repair must leave that to the next.
    damaged = project.write(f"state/{project.name}/snapshot-0.json", "?")
    assert "is damaged" in project.cdc("run", "--only", "capture").stderr
    damaged.unlink()
    project.start()
    wait_for_value(cached, [2])


def test_a_lost_queue_is_reported_and_mended_if_a_replay_is_first_to_miss_it(
    project, mysql, database, broker, cached
):
    capture = project.start("--only", "capture")
    apply = project.start("--only", "apply")
    mysql.execute(f"INSERT INTO {database}.t VALUES (1, 'a', 1)")
    wait_for_value(cached, [1])
    apply.stop()
    mysql.execute(f"UPDATE {database}.t SET v = 2")
    wait_until(lambda: project.cdc("position").stdout.strip() == mysql.position())
    capture.stop()
    broker.delete("slots")
    assert "`slots` was gone" in project.cdc("replay", "--from-position", mysql.position(), check=True).stderr
    assert broker.depth(f"cdc.{project.name}.cache.repair")
    project.start("--only", "apply")
    wait_for_value(cached, [2])


def test_a_queue_with_a_new_name_is_no_gap(project, mysql, broker):
    numbers = Numbers(project, mysql, broker, destination='queue = "old"')
    project.start().stop()
    numbers.listen('queue = "numbers"')
    daemon = project.start()
    numbers.assert_each_arrives_once()
    assert "Gap" not in daemon.log
