"""Listeners and consumers written in Python, run by the daemon."""

import pickle
import subprocess
import sys
from datetime import UTC, datetime

import msgspec
import pytest

from cdc.sandbox import free_port
from tests.listeners import every_type
from tests.listeners.examples import EXAMPLES
from tests.support.broker import texts
from tests.support.project import REPOSITORY
from tests.support.waiting import wait_for_value, wait_until


@pytest.fixture
def table(mysql, database):
    mysql.execute(f"CREATE TABLE {database}.t (id INT PRIMARY KEY, name TEXT)")
    return f"{database}.t"


def test_the_goods_listener_in_python_sends_the_same_messages(new_project, mysql, database, broker):
    mysql.execute(f"""
        CREATE TABLE {database}.tb_spu (id VARCHAR(20) PRIMARY KEY, is_marketable CHAR(1), name TEXT);
        CREATE TABLE {database}.tb_ad (position TEXT)
    """)
    start = mysql.position()
    mysql.execute(f"""
        USE {database};
        INSERT INTO tb_spu VALUES ('1', '0', 'a'), ('2', '1', 'b');
        UPDATE tb_spu SET is_marketable = '1';
        UPDATE tb_spu SET name = 'c';
        UPDATE tb_spu SET id = '3' WHERE id = '1';
        UPDATE tb_spu SET is_marketable = NULL WHERE id = '2';
        DELETE FROM tb_spu
    """)
    sent = []
    for name, source in [
        ("shop.toml", (REPOSITORY / "listeners/shop.toml").read_text()),
        ("goods.py", EXAMPLES["listeners/goods.py"]),
    ]:
        project = new_project(mysql=mysql, rabbitmq=broker)
        project.listeners(
            source.replace("changgou_goods", database).replace("changgou_business", database), name
        )
        assert project.cdc("replay", "--from-position", start).returncode == 0
        sent.append([broker.drain(queue) for queue in ("search_add_queue", "search_del_queue")])
    assert [texts(messages) for messages in sent[0]] == [["2", "1", "3"], ["1", "2", "3"]]
    assert sent[1] == sent[0]


def test_listeners_and_consumers_get_python_types(project, mysql, database, broker):
    table = f"{database}.types"
    mysql.execute(every_type.create(table))
    project.listeners(
        f"""
        import pickle
        from pathlib import Path
        from cdc import consumer, listener

        def facts(change):
            names = "id op database table key before after changed time position gtid".split()
            return {{name: getattr(change, name) for name in names}}

        @listener(table="{table}", queue="spoilt")
        def spoil(change):
            change.row.clear()

        @listener(table="{table}", queue="facts", truncate=True)
        def tell(change):
            return pickle.dumps(facts(change))

        @consumer(table="{table}")
        def keep(changes):
            for change in changes:
                Path("draft").write_bytes(pickle.dumps(facts(change)))
                Path("draft").rename(change.op)
        """,
        "plugin.py",
    )
    project.start()
    start = mysql.position()
    mysql.execute(f"{every_type.insert(table)}; UPDATE {table} SET c0 = 0; TRUNCATE {table}")
    inserted, updated, truncated = (pickle.loads(message.body) for message in broker.take("facts", 3))
    row = {"id": 1, **every_type.expected("python")}
    assert inserted["after"] == updated["before"] == row
    assert [type(value) for value in inserted["after"].values()] == [type(value) for value in row.values()]
    assert (inserted["id"], inserted["position"], inserted["key"]) == (f"{start}/{table}/0", start, {"id": 1})
    assert abs(datetime.now(UTC) - inserted["time"]).total_seconds() < 300
    assert (inserted["changed"], updated["changed"]) == (set(row), {"c0"})
    assert (truncated["op"], truncated["before"], truncated["after"]) == ("truncate", None, None)
    wait_until((project.path / "update").exists)
    assert [pickle.loads((project.path / op).read_bytes()) for op in ("insert", "update")] == [
        inserted,
        updated,
    ]


def test_a_partial_row_image_shows_what_changed_and_invents_nothing(project, mysql, table, broker):
    for name in ("canal", "maxwell", "debezium"):
        project.listeners(f'[listener.{name}]\ntable = "{table}"\nqueue = "{name}"\nformat = "{name}"', name)
    project.listeners(
        f"""
        from cdc import listener

        @listener(table="{table}", queue="mine")
        def mine(change):
            return {{"old": change.before, "new": change.changed}}
        """,
        "plugin.py",
    )
    mysql.execute(f"INSERT INTO {table} VALUES (1, 'old')")
    start = mysql.position()
    mysql.execute(f"SET binlog_row_image = MINIMAL; UPDATE {table} SET name = 'new'")
    project.cdc("replay", "--from-position", start, check=True)
    mine, canal, maxwell, debezium = (
        broker.take(name)[0].json for name in ("mine", "canal", "maxwell", "debezium")
    )
    assert mine == {"old": {"id": 1}, "new": ["name"]}
    assert (canal["data"], canal["old"]) == ([{"id": "1", "name": "new"}], [{}])
    assert (maxwell["data"], "old" in maxwell) == ({"id": 1, "name": "new"}, False)
    assert (debezium["before"], debezium["after"]) == ({"id": 1}, {"id": 1, "name": "new"})


def test_a_listener_that_raises_stops_capture_and_loses_nothing(project, mysql, table, broker):
    source = f"""\
        from cdc import listener

        @listener(table="{table}", queue="numbers")
        def numbers(change):
            return int(change.row["name"])
    """
    project.listeners(source, "numbers.py")
    daemon = project.start()
    mysql.execute(f"INSERT INTO {table} VALUES (1, '1')")
    position = mysql.position()
    mysql.execute(f"INSERT INTO {table} VALUES (2, '2'), (3, 'private'); INSERT INTO {table} VALUES (4, '4')")
    assert daemon.wait() == 78
    assert f"numbers.py:5: listener `numbers` failed on a change of {table} at {position}" in daemon.log
    assert "ValueError" in daemon.log
    assert "private" not in daemon.log and "Traceback" not in daemon.log
    assert project.cdc("position").stdout.strip() == position

    project.listeners(source.replace("int(", "str("), "numbers.py")
    project.start()
    assert texts(broker.take("numbers", 4)) == ["1", "2", "private", "4"]


def test_a_consumer_is_retried_and_only_the_key_at_fault_is_dead_lettered(project, broker):
    project.listeners(
        f"""\
        from pathlib import Path
        import httpx
        from cdc import Reject, Retry, consumer

        flaky = [ValueError(), ValueError(), ValueError(), ValueError()]

        @consumer(queues="keys")
        def act(keys):
            if Path("down").exists():
                httpx.get("http://127.0.0.1:{free_port()}", trust_env=False, verify=False)
            if Path("busy").exists():
                raise Retry("it is busy")
            if "unwanted" in keys:
                raise Reject("no such shop")
            if "bug" in keys:
                {{}}["missing"]
            if keys == ["flaky"] and flaky:
                raise flaky.pop()
            with open("done", "a") as file:
                print(*keys, file=file)
        """,
        "plugin.py",
    )
    done, down, busy = (project.write(name, "") for name in ("done", "down", "busy"))
    broker.declare("keys")
    broker.publish("keys", "a", "unwanted", "b", "a", "bug", "c")
    daemon = project.start("--only", "act", wait=False)
    daemon.wait_for_log("plugin.py:10: consumer `act`: it raised ConnectError")
    down.unlink()
    daemon.wait_for_log("plugin.py:12: consumer `act`: it is busy")
    dead = f"cdc.{project.name}.dead"
    assert broker.depth(dead) == 0
    busy.unlink()
    letters = [msgspec.msgpack.decode(message.body) for message in broker.take(dead, 2)]
    assert [(letter["body"], letter["reason"].partition("plugin.py:")[2]) for letter in letters] == [
        (b"unwanted", "14: consumer `act`: no such shop"),
        (b"bug", "16: consumer `act`: it raised KeyError('missing')"),
    ]
    wait_until(lambda: "c" in done.read_text())
    broker.publish("keys", "flaky")
    wait_for_value(lambda: list(dict.fromkeys(done.read_text().split())), ["a", "b", "c", "flaky"])
    assert broker.depth(dead) == 0


def test_a_plugin_installed_from_a_separate_package_is_found(project, mysql, table, broker):
    project.write("package/pyproject.toml", EXAMPLES["pyproject.toml"])
    project.write("package/shop_plugins/__init__.py", "from . import names")
    project.write(
        "package/shop_plugins/names.py",
        f"""
        from cdc import listener

        @listener(table="{table}", queue="names")
        def names(change):
            return change.row["name"]
        """,
    )
    site = project.path / "site"
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-index", "--no-deps", "--no-build-isolation"]
    subprocess.run([*pip, "--target", site, project.path / "package"], check=True)
    start = mysql.position()
    mysql.execute(f"INSERT INTO {table} VALUES (1, 'found')")
    assert project.cdc("replay", "--from-position", start, env={"PYTHONPATH": str(site)}).returncode == 0
    assert texts(broker.drain("names")) == ["found"]

    (site / "shop_plugins/names.py").write_text("import gone")
    result = project.cdc("run", env={"PYTHONPATH": str(site)})
    assert result.returncode == 78
    assert "plugin `shop` cannot be loaded" in result.stderr and "names.py:1" in result.stderr
