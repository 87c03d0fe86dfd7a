"""Canal's TCP protocol, mostly as an independent client sees it."""

import signal
from contextlib import closing
from hashlib import sha1

import pytest

from cdc.canal.port import offering
from cdc.canal.protocol import PacketType
from cdc.canal.spec import CanalSpec
from cdc.config.declarations import Origin
from cdc.sandbox import free_port
from cdc.sandbox.server import accepts_connections
from tests.canal.client import Client, ClientError, ids
from tests.canal.wire import Wire
from tests.listeners import every_type
from tests.support.waiting import wait_for_value


@pytest.fixture
def client():
    with closing(Client()) as client:
        yield client


@pytest.fixture
def port(project, mysql, database, broker):
    mysql.execute(f"CREATE TABLE {database}.t (id INT PRIMARY KEY); CREATE TABLE {database}.other (id INT)")
    port = free_port()
    project.listeners(f'[canal.example]\ntable = "{database}.*"\nlisten = "127.0.0.1:{port}"')
    return port


@pytest.fixture
def insert(mysql, database):
    return lambda *ids, table="t": [
        mysql.execute(f"INSERT INTO {database}.{table} VALUES ({n})") for n in ids
    ]


def test_a_client_gets_rolls_back_acks_and_reconnects_with_nothing_lost(
    project, broker, port, client, insert
):
    queue = f"cdc.{project.name}.example"
    project.start()
    insert(1, 2, 3, 4)
    wait_for_value(lambda: broker.depth(queue), 4)
    client.join(port)
    first, second = client.get(1), client.get(1)
    assert (ids(first["entries"]), ids(second["entries"])) == ([1], [2])
    client.call("rollback", 0)
    client.call("ack", second["id"])  # it was rolled back, so this counts for nothing
    again, second, third = client.get(1), client.get(1), client.get(1)
    assert again["entries"] == first["entries"]
    client.call("ack", again["id"])
    client.call("ack", third["id"])  # out of turn: it must not cover the second
    client.call("disconnect")
    wait_for_value(lambda: broker.depth(queue), 2)

    insert(5, table="other")
    broker.publish(queue, "not ours")
    insert(6)
    client.join(port, table_filter=r"none\.such, DB_.*\.T")
    assert ids(client.take(3)) == [2, 4, 6]
    assert b"not ours" in broker.take(f"cdc.{project.name}.dead")[0].body

    # The same client again, while its old connection lingers with an unacknowledged batch.
    insert(7)
    assert ids(client.get()["entries"]) == [7]
    with closing(Client()) as newer:
        newer.join(port)
        assert client.is_offered_nothing()
        assert ids(newer.get()["entries"]) == [7]
    assert ids(client.take(1)) == [7]
    assert client.is_offered_nothing()


def test_a_client_outlives_capture_the_broker_and_a_reload(project, broker, proxy, port, client, insert):
    capture = project.start("--only", "capture")
    link = proxy(broker)
    server = project.start("--only", "example", env={"CDC_RABBITMQ__URL": link.url})
    client.join(port)
    insert(1)
    in_hand = client.get()
    assert capture.stop() == 0

    link.cut(refuse=True)
    server.wait_for_log("does not answer")
    client.call("ack", in_hand["id"])
    assert client.is_offered_nothing()
    insert(2)
    link.thaw()
    project.start("--only", "capture")
    assert ids(client.take(2)) == [1, 2]
    assert client.is_offered_nothing()

    file = project.path / "listeners/test.toml"
    file.write_text(file.read_text() + '\ntime_zone = "UTC"')
    server.signal(signal.SIGHUP)
    server.wait_for_log("reloaded")
    insert(3)
    assert ids(client.take(1)) == [3]

    assert client.is_offered_nothing()
    insert(4)
    client.get()
    server.kill()
    project.start("--only", "example")
    client.join(port)
    assert ids(client.take(1)) == [4]


def test_entries_are_canals(project, mysql, database, port, client):
    table = f"{database}.types"
    mysql.execute(every_type.create(table))
    project.start(env={"TZ": "Asia/Shanghai"})
    client.join(port)
    start = mysql.position()
    mysql.execute(f"""
        BEGIN; {every_type.insert(table)}; UPDATE {table} SET c0 = NULL, c1 = 1; COMMIT;
        DELETE FROM {table};
        DROP TABLE {database}.other;
        INSERT INTO {table} (id) VALUES (2);
        SET binlog_row_image = MINIMAL; UPDATE {table} SET c0 = 1
    """)
    entries = client.take(6)
    begin, end = "TRANSACTIONBEGIN", "TRANSACTIONEND"
    kinds = [begin, "INSERT", "UPDATE", end, begin, "DELETE", end, "ERASE", begin, "INSERT", end]
    assert [entry["type"] for entry in entries] == [*kinds, begin, "UPDATE", end]
    assert f"{entries[0]['logfileName']}:{entries[0]['logfileOffset']}" == start
    assert entries[3]["xid"].isdigit()
    assert (entries[1]["schemaName"], entries[1]["tableName"], entries[1]["eventType"]) == (
        database,
        "types",
        1,
    )

    def field(image, name):
        return {column: fields[name] for column, fields in image.items()}

    inserted, updated, deleted, nulls, partial = (entries[at]["rows"][0] for at in (1, 2, 5, 9, 12))
    assert field(inserted["after"], "value") == {"id": "1", **every_type.expected("canal")}
    assert field(inserted["after"], "sqlType") == {"id": 4, **every_type.expected("sql_type")}
    key = {"index": 0, "sqlType": 4, "isKey": True, "isNull": False, "value": "1", "mysqlType": "int"}
    assert (inserted["before"], inserted["after"]["id"]) == ({}, key | {"updated": True})
    assert field(updated["before"], "value") == field(inserted["after"], "value")
    assert [name for name, changed in field(updated["after"], "updated").items() if changed] == ["c0", "c1"]
    assert (updated["after"]["c0"]["isNull"], updated["after"]["c1"]["sqlType"]) == (True, -6)
    assert (field(deleted["before"], "value"), deleted["after"]) == (field(updated["after"], "value"), {})
    assert sum(field(nulls["after"], "isNull").values()) == len(every_type.CASES)
    assert (list(partial["before"]), field(partial["after"], "updated")) == (
        ["id"],
        {"id": False, "c0": True},
    )
    assert (entries[7]["isDdl"], entries[7]["tableName"], entries[7]["sql"][:10]) == (
        True,
        "other",
        "DROP TABLE",
    )


def test_a_snapshot_comes_as_inserts(project, database, port, client, insert):
    file = project.path / "listeners/test.toml"
    file.write_text(file.read_text().replace(".*", ".t"))
    insert(1, 2)
    project.start()
    project.cdc("sync", "example.changes", check=True)
    client.join(port)
    entries = client.take(2)
    assert [entry["type"] for entry in entries] == ["TRANSACTIONBEGIN", "INSERT", "TRANSACTIONEND"]
    assert ids(entries) == [1, 2]


def test_connections_are_bounded_and_a_removed_port_closes(monkeypatch, cleanup, tmp_path):
    monkeypatch.setattr("cdc.canal.port.MOST_CLIENTS", 2)
    monkeypatch.setattr("cdc.canal.port._LINGER_SECONDS", 0)
    monkeypatch.setattr("cdc.canal.port._LOGIN_SECONDS", 2)
    port = free_port()
    spec = CanalSpec(
        origin=Origin("shop", "canal", "example", tmp_path), table="a.b", listen=f"127.0.0.1:{port}"
    )
    with offering(spec):
        known = cleanup.enter_context(closing(Wire(port)))
        assert known.log_in() == (0, "")
        silent, one_too_many = (cleanup.enter_context(closing(Wire(port))) for _ in range(2))
        assert (len(silent.seed), one_too_many.seed) == (8, b"")
        assert silent.is_closed_by_server()
        assert known.subscribe(kind=PacketType.UNSUBSCRIPTION) == (0, "")
    assert known.is_closed_by_server()
    wait_for_value(lambda: accepts_connections(port), False)


def scrambled(password, seed):
    """As Canal's Java client sends it from 1.1.4 on."""
    hashed = sha1(password).digest()
    mask = sha1(seed + sha1(hashed).digest()).digest()
    return (int.from_bytes(hashed) ^ int.from_bytes(mask)).to_bytes(20).hex().encode()


def test_passwords_and_bad_requests(project, broker, client, cleanup):
    port = free_port()
    for name in ("example", "second"):
        keys = f'table = "a.b"\nlisten = "127.0.0.1:{port}"\nuser = "canal"\npassword = "pass-{name}"'
        project.listeners(f"[canal.{name}]\n{keys}", name)
    daemon = project.start("--only", "apply")
    client.join(port, user="canal", password="pass-example")
    client.join(port, "second", user="canal", password="pass-second")
    for destination, user, password, problem in [
        ("example", "canal", "", "password is wrong"),
        ("example", "other", "pass-example", "password is wrong"),
        ("example", "canal", "pass-second", r"no \[canal.example\]"),
        ("missing", "canal", "pass-example", r"no \[canal.missing\]"),
    ]:
        with pytest.raises(ClientError, match=problem):
            client.join(port, destination, user=user, password=password)

    def connect():
        return cleanup.enter_context(closing(Wire(port)))

    wire = connect()
    assert (wire.subscribe(), wire.is_closed_by_server()) == ((400, "authenticate first"), True)
    for data, problem in [(b"GET ", "the limit is 65536"), (b"\0\0\0\1\xff", "not a packet")]:
        wire = connect()
        wire.socket.sendall(data)
        assert problem in wire.answer()[1]
        assert wire.is_closed_by_server()

    wire = connect()
    assert wire.log_in(b"canal", scrambled(b"pass-example", wire.seed)) == (0, "")
    assert "regular expressions" in wire.subscribe(b"(")[1]
    assert wire.subscribe() == (0, "")
    assert wire.get(timeout=-1).batch_id == -1
    wire.acknowledge(-1)
    wire.acknowledge(0)
    assert wire.answer()[0] == 402
    assert wire.subscribe(kind=PacketType.UNSUBSCRIPTION) == (0, "")
    wire.acknowledge(1)
    assert wire.answer() == (400, "subscribe to the destination first")

    second = project.spawn("run", "--only", "example")
    assert (second.wait(), "cannot listen" in second.log) == (78, True)
    assert daemon.stop() == 0
    assert "pass-" not in daemon.log
    assert "Traceback" not in daemon.log
