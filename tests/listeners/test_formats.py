"""The formats of Canal, Maxwell and Debezium, from SQL in to messages out."""

import json
import time
from decimal import Decimal

import pytest

from cdc.listeners.formats.canal import statement_type
from cdc.listeners.java import java_number
from cdc.listeners.values import well_known_text
from tests.listeners import every_type


def exact(message):
    return json.loads(message.body, parse_float=Decimal)


def declare(project, table, **listeners):
    for name, keys in listeners.items():
        destination = "" if "exchange" in keys else f'queue = "{name}"'
        project.listeners(f'[listener.{name}]\ntable = "{table}"\n{destination}\n{keys}', name)


def test_canal_and_maxwell_render_every_type(project, mysql, database, broker):
    table = f"{database}.t"
    mysql.execute(every_type.create(table))
    declare(
        project,
        table,
        canal='format = "canal"\ntime_zone = "Asia/Shanghai"',
        local='format = "canal"',
        maxwell='format = "maxwell"',
        strings='format = "debezium"\ndecimals = "string"',
    )
    project.start(env={"TZ": "Asia/Shanghai"})
    mysql.execute(f"{every_type.insert(table)}; INSERT INTO {table} (id) VALUES (2)")

    full, empty = (message.json for message in broker.take("canal", 2))
    assert (
        full["data"] == [{"id": "1", **every_type.expected("canal")}] == broker.take("local")[0].json["data"]
    )
    assert full["sqlType"] == {"id": 4, **every_type.expected("sql_type")}
    in_catalog = f"""SELECT column_name, column_type FROM information_schema.columns
        WHERE table_schema = '{database}'"""
    assert full["mysqlType"] == dict(mysql.execute(in_catalog))
    nulls = dict.fromkeys(every_type.BY_COLUMN)
    assert empty["data"] == [{"id": "2", **nulls}]

    full, empty = map(exact, broker.take("maxwell", 2))
    assert full["data"] == {"id": 1, **every_type.expected("maxwell")}
    assert empty["data"] == {"id": 2, **nulls}
    assert broker.take("strings")[0].json["after"]["c10"] == "9.50"


def test_messages_of_a_transaction_and_of_statements(project, mysql, database, broker):
    mysql.execute(f"""
        USE {database};
        CREATE TABLE sku (id INT PRIMARY KEY, name VARCHAR(20), price DECIMAL(6,2));
        CREATE TABLE log (line TEXT);
        INSERT INTO sku VALUES (7, 'pen', 9.5), (8, 'ink', 1)
    """)
    declare(project, f"{database}.*", canal='format = "canal"', maxwell='format = "maxwell"')
    declare(
        project,
        f"{database}.sku",
        sku='format = "maxwell"',
        no_ddl='format = "canal"\nddl = false',
        debezium='format = "debezium"\ntombstones = true',
    )
    daemon = project.start()
    start = mysql.position()
    mysql.execute(f"""
        USE {database};
        BEGIN;
        UPDATE sku SET price = IF(id = 7, 8, price), name = IF(id = 8, NULL, name);
        UPDATE sku SET id = 9 WHERE id = 8;
        INSERT INTO log VALUES ('done');
        COMMIT;
        DELETE FROM sku WHERE id = 9;
        /* tidy */ alter table log ADD n INT;
        RENAME TABLE log TO old_log;
        TRUNCATE sku
    """)
    messages = broker.take("canal", 7)
    assert messages[0].properties.content_type == "text/plain"
    first, moved, logged, deleted, *statements = (message.json for message in messages)
    assert abs(first.pop("ts") - 1000 * time.time()) < 300_000
    assert first.pop("es") == first.pop("id") // 1_000_000 * 1000
    assert first == {
        "data": [{"id": "7", "name": "pen", "price": "8.00"}, {"id": "8", "name": None, "price": "1.00"}],
        "database": database,
        "gtid": "",
        "isDdl": False,
        "mysqlType": {"id": "int", "name": "varchar(20)", "price": "decimal(6,2)"},
        "old": [{"price": "9.50"}, {"name": "ink", "price": "1.00"}],
        "pkNames": ["id"],
        "sql": "",
        "sqlType": {"id": 4, "name": 12, "price": 3},
        "table": "sku",
        "type": "UPDATE",
    }
    assert (moved["type"], moved["old"]) == ("UPDATE", [{"id": "8"}])
    assert (logged["type"], logged["pkNames"], logged["old"]) == ("INSERT", None, None)
    assert (deleted["type"], deleted["data"][0]["id"], deleted["old"]) == ("DELETE", "9", None)
    assert [
        (each["type"], each["table"], each["sql"], each["isDdl"], each["data"]) for each in statements
    ] == [
        ("ALTER", "log", "/* tidy */ alter table log ADD n INT", True, None),
        ("RENAME", "old_log", "RENAME TABLE log TO old_log", True, None),
        ("TRUNCATE", "sku", "TRUNCATE sku", True, None),
    ]
    assert broker.take("no_ddl", 4)[-1].json["type"] == "TRUNCATE"

    rows = broker.take("maxwell", 5)
    file, offset = start.split(":")
    events = mysql.execute(f"SHOW BINLOG EVENTS IN '{file}' FROM {offset}")
    xid = next(int(info.split("=")[1].split()[0]) for _, _, kind, _, _, info in events if kind == "Xid")
    assert rows[0].text == (
        f'{{"database":"{database}","table":"sku","type":"update","ts":{rows[0].json["ts"]},"xid":{xid},'
        '"xoffset":0,"data":{"id":7,"name":"pen","price":8.00},"old":{"price":9.50}}'
    )

    def marks(messages):
        return [(row.json["type"], row.json.get("xoffset"), row.json.get("commit")) for row in messages]

    updates = [("update", number, None) for number in range(3)]
    assert marks(rows) == [*updates, ("insert", None, True), ("delete", None, True)]
    # The last row that this listener gets is not the transaction's last.
    assert marks(broker.take("sku", 4)) == [*updates[:2], ("update", None, True), ("delete", None, True)]

    events = broker.take("debezium", 7)
    assert [(each.text == "default" or each.json["op"], each.properties.headers) for each in events[2:]] == [
        ("d", {"__debezium.newkey": '{"id":9}'}),
        (True, {"__debezium.newkey": '{"id":9}'}),
        ("c", {"__debezium.oldkey": '{"id":8}'}),
        ("d", None),
        (True, None),
    ]
    assert len({each.properties.message_id for each in events}) == 7

    mysql.execute(f"INSERT INTO {database}.sku VALUES (1, 'new', 1)")
    for name in ("no_ddl", "sku", "debezium"):
        broker.take(name)
        assert project.cdc("sync", name).returncode == 0
    assert broker.take("no_ddl")[0].json["type"] == "INSERT"
    assert list(broker.take("sku")[0].json.items())[2::2] == [
        ("type", "bootstrap-insert"),
        ("data", {"id": 1, "name": "new", "price": 1.0}),
    ]
    read = broker.take("debezium")[0].json
    assert (read["op"], read["before"], read["source"]["snapshot"]) == ("r", None, "true")
    assert daemon.stop() == 0
    assert [broker.depth(name) for name in ("no_ddl", "sku", "debezium")] == [0, 0, 0]


def test_routing_conventions_and_unbound_keys(project, mysql, database, broker):
    mysql.execute(f"CREATE TABLE {database}.a (id INT); CREATE TABLE {database}.b (id INT)")
    broker.declare("only_b", exchange="maxwell", exchange_type="topic", routing_key=f"{database}.b")
    for table in "ab":
        broker.declare(table, exchange=f"db1.{database}.{table}")
    declare(
        project,
        f"{database}.*",
        canal='format = "canal"\nexchange = "canal"\nexchange_type = "direct"\nqueues = "flat"',
        debezium='format = "debezium"\nexchange = "db1.{database}.{table}"',
        maxwell='format = "maxwell"\nexchange = "maxwell"',
    )
    daemon = project.start()
    mysql.execute(f"INSERT INTO {database}.a VALUES (1)")
    daemon.wait_for_log(f"has no queue for exchange `maxwell`, routing key `{database}.a`")
    daemon.kill()

    declare(project, f"{database}.*", maxwell='format = "maxwell"\nexchange = "maxwell"\nunroutable = "drop"')
    project.start()
    mysql.execute(f"INSERT INTO {database}.b VALUES (2)")
    assert broker.take("only_b")[0].json["data"] == {"id": 2}
    assert broker.take("flat")[0].routing_key == "example"
    assert [broker.take(table)[0].json["after"] for table in "ab"] == [{"id": 1}, {"id": 2}]


def test_waiting_for_an_exchange_does_not_repeat_the_changes_before_it(project, mysql, database, broker):
    mysql.execute(f"CREATE TABLE {database}.a (id INT); CREATE TABLE {database}.b (id INT)")
    declare(project, f"{database}.a", earlier='body = "{id}"')
    declare(project, f"{database}.b", later='format = "debezium"\nexchange = "db1.{table}"')
    assert project.start().stop() == 0
    mysql.execute(f"INSERT INTO {database}.a VALUES (1); INSERT INTO {database}.b VALUES (2)")
    daemon = project.start(wait=False)
    daemon.wait_for_log("no exchange 'db1.b'")
    daemon.wait_for_log('"capturing"', count=4)
    broker.declare("b", exchange="db1.b")
    assert broker.take("b")[0].json["after"] == {"id": 2}
    assert broker.depth("earlier") <= 2


@pytest.mark.parametrize(
    "text",
    [
        "POLYGON ((0 0, 4 0, 0 4, 0 0), (1 1, 2 1, 1 2, 1 1))",
        "MULTIPOINT ((1 2), (-0.0000001 100))",
        "MULTILINESTRING ((0 0, 1 1), (2 2, 3 3))",
        "MULTIPOLYGON (((0 0, 4 0, 0 4, 0 0)))",
        "GEOMETRYCOLLECTION (POINT (1 2), GEOMETRYCOLLECTION EMPTY)",
    ],
)
def test_a_stored_geometry_gives_back_its_text(mysql, text):
    assert well_known_text(mysql.execute("SELECT ST_GeomFromText(%s)", [text])[0][0]) == text


def test_numbers_are_written_as_java_writes_them():
    numbers = [0.0, 100.0, 0.001, 0.00099, 9999999.0, 1e7, -1.2345e20]
    assert [*map(java_number, numbers)] == [
        "0.0",
        "100.0",
        "0.001",
        "9.9E-4",
        "9999999.0",
        "1.0E7",
        "-1.2345E20",
    ]


def test_a_statement_is_classed_by_its_first_word():
    statements = ["-- a\n# b\n drop table t", "/*!40000 ALTER TABLE t DISABLE KEYS */", "DROP DATABASE d"]
    assert [*map(statement_type, statements)] == ["ERASE", "ALTER", "QUERY"]
