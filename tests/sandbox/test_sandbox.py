import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pymysql
import pytest

from cdc.sandbox import FLAVORS, Elasticsearch, MySQL, Redis, SandboxError, packages
from cdc.sandbox.server import accepts_connections
from tests.support.waiting import wait_for_value, wait_until

OWNER = """
import sys
from cdc.sandbox import {kind}
with {kind}() as server:
    print(server.directory, flush=True)
    sys.stdin.read()
"""


def processes_in(folder):
    """The names of the processes whose working directory is in `folder`."""
    names = set()
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if str((process / "cwd").readlink()).startswith(folder):
                names.add((process / "comm").read_text().strip())
    return names


@pytest.mark.parametrize(
    ("kind", "programs", "number"),
    [
        ("RabbitMQ", {"beam.smp", "epmd"}, signal.SIGKILL),
        ("Redis", {"redis-server"}, signal.SIGTERM),
        ("Redis", {"redis-server"}, signal.SIGINT),
    ],
)
def test_no_process_or_file_outlives_the_owner(kind, programs, number):
    command = [sys.executable, "-c", OWNER.format(kind=kind)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as owner:
        folder = owner.stdout.readline().strip()
        assert programs <= processes_in(folder)
        owner.send_signal(number)
    wait_for_value(lambda: processes_in(folder), set())
    wait_until(lambda: not Path(folder).exists())


def test_servers_listen_on_loopback_only(mysql, rabbitmq, redis_server):
    ports = {mysql.port, redis_server.port, rabbitmq.port}
    ports |= {rabbitmq.management_port, rabbitmq.epmd_port, rabbitmq.distribution_port}
    listening = set()
    for table in Path("/proc/net").glob("tcp*"):
        for line in table.read_text().splitlines()[1:]:
            _, local, _, state, *_ = line.split()
            address, port = local.split(":")
            if state == "0A" and int(port, 16) in ports:
                listening.add((address, int(port, 16)))
    assert {port for _, port in listening} == ports
    assert {address for address, _ in listening} <= {"0100007F", "00000000000000000000000001000000"}


@pytest.mark.parametrize("flavor", FLAVORS)
def test_each_flavor_logs_rows_and_words_its_errors(mysql_flavor, flavor):
    server = mysql_flavor(flavor)
    [(version, *binlog)] = server.execute("SELECT @@version, @@log_bin, @@binlog_format")
    assert version.startswith(flavor.partition("-")[2])
    assert binlog == [1, "ROW"]
    with pytest.raises(pymysql.OperationalError, match="Unknown column"):
        server.execute("SELECT nothing")


def test_a_killed_server_returns_with_its_data(mysql, database):
    mysql.execute(f"CREATE TABLE {database}.t (name TEXT); INSERT INTO {database}.t VALUES (%s)", ["畅购🛒"])
    mysql.kill()
    assert not accepts_connections(mysql.port)
    mysql.start()
    assert mysql.execute(f"SELECT name FROM {database}.t") == [("畅购🛒",)]


def test_the_cdc_account_has_only_the_documented_grants(new_mysql):
    mysql = new_mysql()  # other tests add grants on the shared server
    with mysql.connect(user="cdc", password="cdc") as connection, connection.cursor() as cursor:
        cursor.execute("SHOW GRANTS")
        grant = "GRANT SELECT, REPLICATION SLAVE, REPLICATION CLIENT, SHOW VIEW ON *.* TO `cdc`@`%`"
        assert cursor.fetchall() == ((grant,),)


def test_servers_differ_in_id_and_uuid(mysql, new_mysql):
    [one], [other] = (server.execute("SELECT @@server_id, @@server_uuid") for server in (mysql, new_mysql()))
    assert one[0] != other[0]
    assert one[1] != other[1]


def test_a_server_that_cannot_start_shows_its_log():
    with pytest.raises(SandboxError, match="no-such-option"), MySQL("mysql-5.7", "--no-such-option"):
        pass


@pytest.mark.parametrize(("version", "hint"), [("2", "5.6, 6, 7"), ("5.6", "7 or later")])
def test_an_elasticsearch_that_cannot_be_had_is_refused(version, hint):
    with pytest.raises(SandboxError) as refusal:
        Elasticsearch(version, secured=True)
    assert hint in refusal.value.hint


def test_an_installed_server_starts_without_rattler(redis_server, monkeypatch):
    monkeypatch.setitem(sys.modules, "rattler", None)
    with Redis() as server:
        assert accepts_connections(server.port)


def test_a_missing_rattler_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "rattler", None)
    monkeypatch.setenv("BINLOG_CDC_CACHE", str(tmp_path))
    with pytest.raises(SandboxError, match="py-rattler"):
        Redis()


def test_an_interrupted_installation_is_redone_and_a_finished_one_is_not(tmp_path, monkeypatch):
    monkeypatch.setenv("BINLOG_CDC_CACHE", str(tmp_path))

    def interrupted(folder):
        (folder / "half").mkdir(parents=True)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        packages.cached("thing", interrupted)
    packages.cached("thing", Path.mkdir)
    assert list(packages.cached("thing", interrupted).iterdir()) == []
