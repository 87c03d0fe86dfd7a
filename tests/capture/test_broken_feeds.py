"""A view or a consumer whose columns go away holds up nothing else, and misses nothing once fixed."""

import json
import signal

import pytest
import redis

from tests.faults.numbers import Numbers, refusal
from tests.support.waiting import wait_for_value, wait_until

GAP = '"gap": "broken_feed"'


@pytest.fixture
def numbers(project, mysql, database, broker):
    """A listener that must go on, beside the tables that break."""
    mysql.execute(f"""
        USE {database};
        CREATE TABLE item (id INT PRIMARY KEY, kind INT, price INT, stamp INT);
        CREATE TABLE kind (id INT PRIMARY KEY, code INT);
        INSERT INTO item VALUES (1, 1, 10, 0), (2, 1, 20, 0), (3, 1, 30, 0);
        INSERT INTO kind VALUES (1, 1)
    """)
    return Numbers(project, mysql, broker, database)


@pytest.fixture
def cache(redis_server):
    with redis.Redis.from_url(redis_server.url) as client:
        yield client


def declare_view(project, database, changed="stamp"):
    view = f"""
        [view.prices]
        table = "{database}.item"
        key = "id"
        changed = ["price", "{changed}"]
        redis = "{database}:{{id}}"
        shape = "row"
        query = "SELECT price FROM {database}.item WHERE id = :id"
        join = [{{ table = "{database}.kind", column = "code", via = "kind" }}]
    """
    project.listeners(view, "view")


def reload(daemon, outcome="reloaded"):
    count = daemon.log.count(outcome)
    daemon.signal(signal.SIGHUP)
    daemon.wait_for_log(outcome, count + 1)


@pytest.mark.parametrize(
    ("table", "column", "is_down"), [("item", "id", False), ("item", "stamp", True), ("kind", "code", False)]
)
def test_a_view_that_loses_a_column_holds_up_nothing_and_is_repaired(
    project, mysql, database, numbers, redis_server, cache, table, column, is_down
):
    def price():
        return json.loads(cache.get(f"{database}:1") or "{}").get("price")

    declare_view(project, database)
    daemon = project.start()
    wait_for_value(price, 10)
    assert daemon.stop() == 0
    # The view's worker stays away while it is broken, so that only a repair can bring it up to date.
    capture = None if is_down else project.start("--only", "capture")
    mysql.execute(f"ALTER TABLE {database}.{table} RENAME COLUMN {column} TO other")
    capture = capture or project.start("--only", "capture")
    mysql.execute(f"USE {database}; UPDATE item SET price = 11; UPDATE kind SET id = 7")
    numbers.assert_each_arrives_once()
    reload(capture)
    assert capture.stop() == 0
    project.start("--only", "capture")
    numbers.assert_each_arrives_once()

    mysql.execute(f"ALTER TABLE {database}.{table} RENAME COLUMN other TO {column}")
    project.start("--only", "apply")
    wait_for_value(price, 11)
    mysql.execute(f"UPDATE {database}.item SET price = 12")
    wait_for_value(price, 12)


def test_a_view_is_fixed_by_an_edit_and_a_wrong_edit_is_refused(
    project, mysql, database, numbers, redis_server, cache
):
    declare_view(project, database, changed="stmap")
    assert "Did you mean `stamp`?" in refusal(project)
    declare_view(project, database)
    daemon = project.start()
    mysql.execute(f"USE {database}; ALTER TABLE item RENAME COLUMN stamp TO seen; UPDATE item SET price = 11")
    wait_until(lambda: b"11" in (cache.get(f"{database}:1") or b""))
    declare_view(project, database, changed="sene")
    reload(daemon, "The reload was refused")
    declare_view(project, database, changed="seen")
    reload(daemon)
    mysql.execute(f"UPDATE {database}.item SET price = 12")
    wait_until(lambda: b"12" in (cache.get(f"{database}:1") or b""))
    assert project.cdc("check").returncode == 0


def test_what_a_broken_consumer_misses_is_kept_as_dead_letters(
    project, mysql, database, broker, numbers, redis_server, cache
):
    def declare(column):
        consumer = f"""
            [consumer.drop]
            table = "{database}.item"
            on = "update"
            where = {{ kind = 1 }}
            delete = "{database}:{{{column}}}"
        """
        project.listeners(consumer, "consumer")

    cache.mset({f"{database}:{n}": "stale" for n in (1, 2, 3, 4)})
    declare("id")
    daemon = project.start()
    mysql.execute(f"""
        USE {database};
        ALTER TABLE item RENAME COLUMN id TO code;
        INSERT INTO item VALUES (4, 2, 40, 0);
        BEGIN; UPDATE item SET price = 1 WHERE code = 1; UPDATE item SET price = 2 WHERE code = 2; COMMIT;
        XA START 'x'; UPDATE item SET price = 3 WHERE code = 3; XA END 'x'; XA PREPARE 'x';
        XA COMMIT 'x';
        UPDATE item SET price = 4 WHERE code = 4
    """)
    numbers.assert_each_arrives_once()
    assert "the consumer `drop` become dead letters" in daemon.log
    dead = f"cdc.{project.name}.dead"
    wait_for_value(lambda: broker.depth(dead), 3)
    assert "uses the column `id`" in project.cdc("dead", "retry", "--source", "drop.key1").stderr
    wait_for_value(lambda: broker.depth(dead), 3)

    declare("code")
    reload(daemon)
    project.cdc("dead", "retry", "--source", "drop.key1", check=True)
    wait_for_value(lambda: cache.keys(f"{database}:*"), [f"{database}:4".encode()])
    assert broker.depth(dead) == 0


def test_a_consumer_gets_no_column_that_a_rename_took_off_its_list(project, mysql, database, broker, numbers):
    plugin = f"""
        from cdc import consumer

        @consumer(table="{database}.i*", exclude_columns="{database}.item.price")
        def audit(changes): ...
    """
    project.listeners(plugin, "audit.py")
    assert project.start("--only", "capture").stop() == 0
    mysql.execute(f"USE {database}; RENAME TABLE item TO items; UPDATE items SET stamp = 1")
    project.start("--only", "capture")
    numbers.assert_each_arrives_once()
    wait_for_value(lambda: broker.depth(f"cdc.{project.name}.dead"), 1)
    assert broker.depth(f"cdc.{project.name}.audit") == 0
