"""`cdc sync LISTENER` sends the present rows in between the live changes."""

import random
import threading

from tests.support.waiting import wait_until

ROWS = 6000


def test_no_row_is_older_than_a_change_sent_before_it(project, mysql, database, broker):
    table = f"{database}.t"
    mysql.execute(f"CREATE TABLE {table} (kind ENUM('z', 'a%'), id INT, version INT, PRIMARY KEY (kind, id))")
    mysql.execute(f"INSERT INTO {table} VALUES " + ",".join(f"({n % 2 + 1}, {n}, 0)" for n in range(ROWS)))
    project.listeners(f'[listener.rows]\ntable = "{table}"\nqueue = "rows"\nformat = "json"')
    assert "not running" in project.cdc("sync", "rows").stderr
    daemon = project.start()
    done, choice = threading.Event(), random.Random(1)

    def keep_writing():
        with mysql.connect() as connection:
            for _ in range(3000):
                first = choice.randrange(ROWS)
                connection.query(
                    f"UPDATE {table} SET version = version + 1 WHERE id BETWEEN {first} AND {first + 3}"
                )
                connection.query(f"DELETE FROM {table} WHERE kind = 1 AND id = {choice.randrange(ROWS)}")
                if done.is_set():
                    return

    writer = threading.Thread(target=keep_writing)
    writer.start()
    sync = project.spawn("sync", "rows")
    changes = []

    def receive(enough):
        changes.extend(message.json for message in broker.drain("rows"))
        return enough()

    wait_until(lambda: receive(lambda: any(change["op"] == "read" for change in changes)))
    assert daemon.stop() == 0
    project.start()
    assert sync.wait() == 0, sync.log
    done.set()
    writer.join()
    mysql.execute(f"INSERT INTO {table} VALUES (1, -1, 0)")
    wait_until(lambda: receive(lambda: changes[-1]["key"]["id"] == -1))

    copy = {}
    for change in changes:
        row, key = change["after"], change["key"]["id"]
        if change["op"] == "read":
            assert copy.get(key, row["version"]) == row["version"]
        copy[key] = row and row["version"]
    assert {key: version for key, version in copy.items() if version is not None} == dict(
        mysql.execute(f"SELECT id, version FROM {table}")
    )


def test_filters_and_wildcards_apply_and_a_table_needs_a_key(project, mysql, database, broker):
    mysql.execute(f"""
        USE {database};
        CREATE TABLE a (id VARBINARY(4) PRIMARY KEY, flag INT);
        INSERT INTO a VALUES ('a', 1), (0xFF27, 1), ('c', 0);
        CREATE TABLE b LIKE a; CREATE TABLE c LIKE a; INSERT INTO c VALUES ('d', 1)
    """)
    project.listeners(
        f'[listener.on]\ntable = "{database}.*"\nenters = {{ flag = 1 }}\nqueue = "q"\nbody = "{{id}}"'
    )
    project.start()
    project.cdc("sync", "on", check=True)
    assert [message.text for message in broker.drain("q")] == ["YQ==", "/yc=", "ZA=="]
    mysql.execute(f"CREATE TABLE {database}.keyless (id INT, flag INT)")
    assert "keyless has no primary key" in project.cdc("sync", "on").stderr


def test_present_rows_count_as_inserts(project, mysql, database, broker):
    mysql.execute(f"USE {database}; CREATE TABLE t (id INT PRIMARY KEY, flag INT)")
    mysql.execute(f"INSERT INTO {database}.t VALUES (1, 1), (2, 0)")
    expected = {
        'on = "delete"': [],
        'on = ["update", "delete"]': [],
        "leaves = { flag = 1 }": [],
        'on = "insert"\nchanged = "flag"': ["1", "2"],
        "where = { flag = 0 }": ["2"],
    }
    for n, keys in enumerate(expected):
        listener = f'[listener.l{n}]\ntable = "{database}.t"\nqueue = "q{n}"\nbody = "{{id}}"\n{keys}'
        project.listeners(listener, f"l{n}")
    project.start()
    for n, (keys, bodies) in enumerate(expected.items()):
        said = project.cdc("sync", f"l{n}", check=True).stdout
        assert [message.text for message in broker.drain(f"q{n}")] == bodies, keys
        assert f"sent {len(bodies)} present rows" in said


def test_a_zero_filled_number_is_sent_as_the_binlog_gives_it(project, mysql, database, broker):
    columns = "id INT(4) ZEROFILL PRIMARY KEY, price DECIMAL(6, 2) ZEROFILL, weight DOUBLE ZEROFILL"
    mysql.execute(f"CREATE TABLE {database}.t ({columns})")
    project.listeners(f'[listener.rows]\ntable = "{database}.t"\nqueue = "rows"\nformat = "json"')
    project.start()
    mysql.execute(f"INSERT INTO {database}.t VALUES (7, 1.5, -0e0)")
    broker.take("rows")
    assert project.cdc("sync", "rows").returncode == 0
    assert broker.take("rows")[0].json["after"] == {"id": 7, "price": "0001.50", "weight": 0}
