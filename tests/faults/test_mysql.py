"""MySQL restarts, loses links or logs, or holds a commit back."""

import threading
from contextlib import suppress
from pathlib import Path

import pymysql
import pytest

from tests.capture.purging import purge_old_logs
from tests.faults.numbers import Numbers, refusal
from tests.support.broker import texts
from tests.support.replication import GTID_OPTIONS
from tests.support.waiting import wait_until


def test_table_ids_that_a_restart_reuses_are_not_mixed_up(numbers_on, new_mysql):
    mysql = new_mysql()
    numbers = numbers_on(mysql)
    other = f"{numbers.database}.other"
    mysql.execute(f"CREATE TABLE {other} LIKE {numbers.table}")
    mysql.stop()
    mysql.start()
    daemon = numbers.project.start()
    numbers.write(2)
    numbers.assert_each_arrives_once()
    daemon.freeze()  # so that it reads across the restart in one session
    mysql.kill()
    mysql.start()
    mysql.execute(f"INSERT INTO {other} (n) VALUES (-1)")
    numbers.write(2)
    daemon.thaw()
    numbers.assert_none_is_lost()


def test_a_killed_or_half_open_dump_connection_is_noticed(numbers, mysql, proxy):
    link = proxy(mysql)
    numbers.project.use(mysql=link)
    daemon = numbers.project.start()
    for (thread,) in mysql.execute(
        "SELECT id FROM information_schema.processlist WHERE command = 'Binlog Dump'"
    ):
        with suppress(pymysql.OperationalError):  # that of a short pass ends by itself
            mysql.execute(f"KILL {thread}")
    daemon.wait_for_log("resumed")
    numbers.assert_each_arrives_once()
    link.freeze()
    numbers.write(3)
    daemon.wait_for_log('"waiting"', count=2)
    link.thaw()
    numbers.assert_none_is_lost()


def test_idle_connections_outlive_the_servers_wait_timeout(numbers, mysql):
    mysql.execute("SET GLOBAL wait_timeout = 1")
    try:
        daemon = numbers.project.start()
        numbers.assert_each_arrives_once()
        with mysql.connect() as idle:
            alive = f"SELECT 1 FROM information_schema.processlist WHERE id = {idle.thread_id()}"
            wait_until(lambda: not mysql.execute(alive))
    finally:
        mysql.execute("SET GLOBAL wait_timeout = DEFAULT")
    numbers.assert_each_arrives_once()
    assert '"waiting"' not in daemon.log


def test_an_encrypted_log_is_read_to_its_true_end(numbers_on, new_mysql):
    keyring = ("--early-plugin-load=keyring_file.so", "--keyring-file-data=./keys")
    mysql = new_mysql("mysql-8.0", *keyring, "--binlog-encryption=ON")
    numbers = numbers_on(mysql)
    start = mysql.position()
    numbers.write(2)
    bounds = ("--from-position", start, "--to-time", "2100-01-01")
    result = numbers.project.cdc("replay", *bounds, "--dry-run", timeout=30)
    assert f"2 rows, from {start} to {mysql.position()}." in result.stdout, result.stderr


def test_the_checkpoint_keeps_up_with_purges_and_never_jumps_a_gap(numbers_on, new_mysql):
    mysql = new_mysql()
    numbers = numbers_on(mysql)
    project = numbers.project

    daemon = project.start()
    mysql.execute("FLUSH BINARY LOGS; CREATE DATABASE unwatched; FLUSH BINARY LOGS")
    numbers.wait_for_checkpoint_at_end()
    daemon.kill()
    purge_old_logs(mysql)
    daemon = project.start()
    numbers.assert_each_arrives_once()
    daemon.stop()

    lost_from = numbers.checkpoint()
    mysql.execute(f"INSERT INTO {numbers.table} (n) VALUES (-1); FLUSH BINARY LOGS")
    purge_old_logs(mysql)
    numbers.write()
    oldest = f"{mysql.position().split(':')[0]}:4"
    said = refusal(project)
    assert lost_from in said
    assert f"cdc position set {oldest}" in said
    project.cdc("position", "set", oldest, check=True)
    project.start()
    numbers.assert_each_arrives_once()


def test_reset_logs_are_not_mistaken_for_the_old_ones(numbers_on, new_mysql):
    mysql = new_mysql()
    mysql.execute("RESET BINARY LOGS AND GTIDS")
    [(began,)] = mysql.execute("SELECT UNIX_TIMESTAMP()")
    numbers = numbers_on(mysql)
    numbers.project.start().stop()
    wait_until(lambda: mysql.execute("SELECT UNIX_TIMESTAMP()")[0][0] > began)
    mysql.execute("RESET BINARY LOGS AND GTIDS")
    assert "were reset" in refusal(numbers.project)
    numbers.write(20)  # the new file is now longer than the checkpoint's offset
    assert "were reset" in refusal(numbers.project)


@pytest.mark.parametrize(
    ("flavor", "options"), [("mysql-8.4", ()), ("mysql-8.4", GTID_OPTIONS), ("mariadb-10.11", ())], ids=str
)
def test_nothing_is_sent_before_its_commit_can_be_read(numbers_on, new_mysql, broker, flavor, options):
    if flavor == "mysql-8.4":
        options, prefix = (*options, "--plugin-load-add=semisync_source.so"), "rpl_semi_sync_source"
    else:
        options, prefix = ("--rpl-semi-sync-master-wait-point=AFTER_SYNC",), "rpl_semi_sync_master"
    mysql = new_mysql(flavor, *options)
    numbers = numbers_on(mysql)
    keyless = f"{numbers.database}.keyless"
    inexact = f"{numbers.database}.keyless_float"
    mysql.execute(
        f"CREATE TABLE {keyless} (n INT); CREATE TABLE {inexact} (n INT, f FLOAT DEFAULT 0.1 PRIMARY KEY)"
    )
    numbers.project.listeners(
        f'[listener.keyless]\ntable = "{keyless}*"\nqueue = "numbers"\nbody = "{{n}}"', "k"
    )
    numbers.project.start()
    for table in (numbers.table, keyless, inexact):
        # With no replica to answer, the commit is in the log for this long before it can be read.
        mysql.execute(f"SET GLOBAL {prefix}_timeout = 1800; SET GLOBAL {prefix}_enabled = ON")
        writer = threading.Thread(target=mysql.execute, args=[f"INSERT INTO {table} (n) VALUES (7)"])
        writer.start()
        assert texts(broker.take("numbers")) == ["7"]
        assert mysql.execute(f"SELECT n FROM {table}") == [(7,)]
        writer.join()
        mysql.execute(f"SET GLOBAL {prefix}_enabled = OFF")


def test_a_later_lock_on_the_row_does_not_hold_its_message(numbers, mysql, broker):
    daemon = numbers.project.start()
    daemon.freeze()
    numbers.write()
    with mysql.connect(autocommit=False) as holder:
        holder.query(f"SELECT * FROM {numbers.table} WHERE n = 1 FOR UPDATE")
        daemon.thaw()
        assert texts(broker.take("numbers")) == ["1"]


def test_tls_is_verified(numbers_on, new_mysql, certificates):
    mysql = new_mysql("mysql-8.4", *certificates.mysql_options(), "--require-secure-transport")
    numbers = numbers_on(mysql)
    numbers.project.configure(mysql={"tls": "off"})
    assert "TLS" in refusal(numbers.project)
    numbers.project.configure(mysql={"tls": None, "ca_file": certificates.other_ca})
    assert "TLS" in refusal(numbers.project)
    numbers.project.configure(mysql={"ca_file": certificates.ca})
    numbers.project.start()
    numbers.write(3, rows=5000)
    numbers.assert_each_arrives_once()


def test_caching_sha2_password_without_tls(numbers, mysql):
    mysql.execute("FLUSH PRIVILEGES")  # empties the server's cache, so that the password goes by RSA
    numbers.project.configure(mysql={"tls": "off"})
    numbers.project.start()
    numbers.assert_each_arrives_once()


def test_the_disk_that_a_large_transaction_took_is_given_back(numbers, broker):
    daemon = numbers.project.start()
    numbers.write(rows=100, filler=50_000)
    broker.take("numbers", 100)

    def holds_no_spool():
        with suppress(FileNotFoundError):  # one was closed meanwhile
            files = [str(each.readlink()) for each in Path(f"/proc/{daemon.pid}/fd").iterdir()]
            return not any(numbers.project.name in file and "(deleted)" in file for file in files)

    wait_until(holds_no_spool, timeout=15)


def test_a_million_row_transaction_keeps_memory_flat(project, mysql, database, broker):
    numbers = Numbers(
        project, mysql, broker, database, 'queue = "numbers"\nwhere = { n = [-1, -1000000, 1] }'
    )
    daemon = project.start("--only", "capture")
    mysql.execute(
        f"USE {database}; SET cte_max_recursion_depth = 1000; INSERT INTO numbers "
        "WITH RECURSIVE s (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM s WHERE n < 999) "
        "SELECT -1 - a.n * 1000 - b.n, REPEAT('x', 100) FROM s a, s b"
    )
    assert sorted(numbers.receive_all()) == [-1_000_000, -1, 1]
    assert daemon.peak_megabytes() < 100
