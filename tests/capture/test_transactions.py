"""How transactions stand in the log, on each kind of server."""

import json
import secrets
from datetime import UTC, datetime

import pytest

from cdc.sandbox.mysql import FLAVORS
from tests.faults.numbers import Numbers, refusal
from tests.support.replication import GTID_OPTIONS


def numbers_in(changes):
    return [change["after"]["n"] for change in changes]


# MySQL 9 has GTIDs on, and they forbid a transaction that touches MyISAM.
@pytest.mark.parametrize("flavor", [flavor for flavor in FLAVORS if flavor != "mysql-9"])
def test_only_what_was_committed_is_sent(new_project, mysql_flavor, flavor):
    mysql, database = mysql_flavor(flavor), f"db_{secrets.token_hex(4)}"
    mysql.execute(f"CREATE DATABASE {database}; USE {database}; CREATE TABLE t (n INT PRIMARY KEY)")
    mysql.execute(f"CREATE TABLE {database}.plain (n INT) ENGINE = MyISAM")
    start, began = mysql.position(), datetime.now(UTC).replace(microsecond=0)
    with mysql.connect(database=database) as slow:
        for statement in ("XA START 'late', 'b', 7", "INSERT INTO t VALUES (9)", "XA END 'late', 'b', 7"):
            slow.query(statement)
        prepare = mysql.position()
        slow.query("XA PREPARE 'late', 'b', 7")
        mysql.execute(f"""
            USE {database};
            BEGIN; INSERT INTO t VALUES (-1); ROLLBACK;
            INSERT INTO plain VALUES (1);
            BEGIN;
                INSERT INTO t VALUES (3); SAVEPOINT a; INSERT INTO t VALUES (-2); SAVEPOINT b;
                INSERT INTO plain VALUES (2); INSERT INTO t VALUES (-3); ROLLBACK TO b;
                INSERT INTO t VALUES (-4); ROLLBACK TO A; INSERT INTO t VALUES (4);
            COMMIT;
            XA START 'no'; INSERT INTO t VALUES (-5); XA END 'no'; XA PREPARE 'no'; XA ROLLBACK 'no';
            XA START 'one'; INSERT INTO t VALUES (5); XA END 'one'; XA COMMIT 'one' ONE PHASE;
            FLUSH BINARY LOGS;
            CREATE TABLE copy SELECT 6 AS n
        """)
        slow.query("XA COMMIT 'late', 'b', 7")
    changes = new_project(mysql=mysql).tail(start, "--table", f"{database}.*")
    assert numbers_in(changes) == [1, 2, 3, 4, 5, 6, 9]
    assert changes[-1]["position"] == prepare
    assert [change["id"].rpartition("/")[2] for change in changes[2:4]] == ["0", "1"]
    assert all(began <= datetime.fromisoformat(change["time"]) <= datetime.now(UTC) for change in changes)


@pytest.mark.parametrize("flavor", ["mysql-5.7", "mysql-9", "mariadb-10.11"])
def test_a_prepared_transaction_waits_across_restarts(new_project, mysql_flavor, broker, flavor):
    mysql = mysql_flavor(flavor)
    numbers = Numbers(new_project(mysql=mysql, rabbitmq=broker), mysql, broker)

    def prepare(name):
        sql, written = numbers.insert_sql()
        mysql.execute(f"XA START '{name}'; {sql}; XA END '{name}'; XA PREPARE '{name}'")
        return written

    prepare("unseen")
    daemon = numbers.project.start()
    committed, _ = prepare("yes"), prepare("no")
    numbers.assert_each_arrives_once()
    daemon.stop()
    daemon = numbers.project.start()
    mysql.execute("XA ROLLBACK 'no'; XA COMMIT 'yes'")
    numbers.written += committed
    numbers.assert_each_arrives_once()
    assert "Gap" not in daemon.log
    mysql.execute("XA COMMIT 'unseen'")
    daemon.wait_for_log("never seen")


def test_compressed_transactions_and_events_over_16_mb(project, mysql, database):
    mysql.execute(f"CREATE TABLE {database}.t (n INT PRIMARY KEY, v LONGTEXT)")
    start = mysql.position()
    mysql.execute(f"""
        USE {database};
        INSERT INTO t VALUES (1, REPEAT('a', 17000000));
        SET binlog_transaction_compression = ON;
        BEGIN; INSERT INTO t VALUES (2, 'b'), (3, REPEAT('c', 6000000));
        INSERT INTO t VALUES (4, 'd'); COMMIT;
        XA START 'z'; INSERT INTO t VALUES (5, 'e'); XA END 'z'; XA PREPARE 'z'; XA COMMIT 'z';
        INSERT INTO t VALUES (6, 'f')
    """)
    file, offset = start.split(":")
    assert "Transaction_payload" in {
        row[2] for row in mysql.execute(f"SHOW BINLOG EVENTS IN '{file}' FROM {offset}")
    }
    changes = project.tail(start, "--table", f"{database}.t")
    assert [change["after"]["v"] for change in changes] == [
        "a" * 17_000_000,
        "b",
        "c" * 6_000_000,
        "d",
        "e",
        "f",
    ]
    assert project.tail(changes[-1]["position"], "--table", f"{database}.t") == changes[-1:]


@pytest.mark.parametrize("flavor", ["mysql-8.0", "mariadb-10.11"])
def test_checksums_may_be_switched_under_a_running_daemon(new_project, mysql_flavor, broker, flavor):
    mysql = mysql_flavor(flavor)
    numbers = Numbers(new_project(mysql=mysql, rabbitmq=broker), mysql, broker)
    start = mysql.position()
    numbers.project.start()
    try:
        numbers.write()
        mysql.execute("SET GLOBAL binlog_checksum = NONE")
        numbers.assert_each_arrives_once()
        assert numbers_in(numbers.project.tail(start)) == numbers.written
    finally:
        mysql.execute("SET GLOBAL binlog_checksum = CRC32")
    numbers.assert_each_arrives_once()


def test_a_bad_checksum_stops_capture_just_before_its_transaction(new_project, new_mysql, broker):
    mysql = new_mysql()
    numbers = Numbers(new_project(mysql=mysql, rabbitmq=broker), mysql, broker)
    numbers.project.start().stop()
    numbers.write(2)
    damaged = mysql.position()
    mysql.execute(f"INSERT INTO {numbers.table} VALUES (-1, 'intact')")
    after = mysql.position()
    with (mysql.data_directory / damaged.split(":")[0]).open("r+b") as log:
        log.seek(log.read().rindex(b"intact"))
        log.write(b"broken")
    said = refusal(numbers.project)
    assert f"transaction at {damaged} cannot be read: an event's checksum is wrong" in said
    assert numbers.checkpoint() == damaged
    numbers.project.cdc("position", "set", after, check=True)
    numbers.project.start()
    numbers.assert_each_arrives_once()


def test_a_damaged_document_in_a_backlog_stops_capture_just_before_its_transaction(
    new_project, new_mysql, broker
):
    mysql = new_mysql()
    mysql.execute("SET GLOBAL binlog_checksum = NONE")
    numbers = Numbers(new_project(mysql=mysql, rabbitmq=broker), mysql, broker)
    mysql.execute(f"ALTER TABLE {numbers.table} ADD j JSON DEFAULT (JSON_ARRAY(n))")
    numbers.project.listeners(
        f'[listener.rows]\ntable = "{numbers.table}"\nqueue = "rows"\nformat = "json"', "rows"
    )
    numbers.project.start().stop()
    numbers.write(2)
    damaged = mysql.position()
    mysql.execute(f"INSERT INTO {numbers.table} (n, j) VALUES (-1, JSON_ARRAY('intact'))")
    numbers.write(2)
    with (mysql.data_directory / damaged.split(":")[0]).open("r+b") as log:
        log.seek(log.read().rindex(b"\6intact"))
        log.write(b"\7")
    said = refusal(numbers.project)
    assert f"transaction at {damaged} cannot be read" in said
    assert "in the column `j`" in said
    assert numbers.checkpoint() == damaged
    assert [json.loads(each.body)["after"]["j"] for each in broker.drain("rows")] == ["[1]", "[2]"]


@pytest.mark.parametrize("server", [("mysql-8.4", *GTID_OPTIONS), ("mysql-9",)], ids=["8.4", "9"])
def test_gtids_and_tagged_gtids_name_their_changes(new_project, mysql_flavor, server):
    mysql, database = mysql_flavor(*server), f"db_{secrets.token_hex(4)}"
    mysql.execute(f"CREATE DATABASE {database}; CREATE TABLE {database}.t (n INT)")
    source, start, began = "aaaaaaaa-00ff-80c1-fe7f-bbbbbbbbbbbb", mysql.position(), datetime.now(UTC)
    number = secrets.randbelow(1 << 40) + 1
    gtids = [f"{source}:{number}", f"{source}:{database}:1", f"{source}:{database}:{2**63 - 2}"]
    for gtid in gtids:
        mysql.execute(f"SET gtid_next = '{gtid}'; INSERT INTO {database}.t VALUES (1)")
    changes = new_project(mysql=mysql).tail(start, "--table", f"{database}.t")
    assert [(each["gtid"], each["id"]) for each in changes] == [
        (gtid, f"{gtid}/{database}.t/0") for gtid in gtids
    ]
    assert all(began <= datetime.fromisoformat(change["time"]) <= datetime.now(UTC) for change in changes)
