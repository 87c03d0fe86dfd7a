"""One clear message and a non-zero exit, with no traceback and no password."""

import json
import socket

import pytest

from cdc.sandbox import free_port
from tests.support.waiting import wait_for_value

PASSWORD = "hun@ter#2/"
NEEDING_MYSQL = [
    ["run"],
    ["check"],
    ["status"],
    ["tail", "--no-follow"],
    ["replay", "--from-time", "1m"],
    ["position", "set", "now"],
    ["sync"],
    ["verify"],
]


def assert_refused(result, *words):
    said = result.stdout + result.stderr
    assert result.returncode in (1, 78), said
    assert all(word in said for word in words), said
    assert "Traceback" not in said
    assert "ter#2" not in said and "ter%232" not in said


def with_password(url):
    scheme, _, rest = url.partition("://")
    return f"{scheme}://cdc:{PASSWORD}@{rest.rpartition('@')[2]}"


@pytest.mark.parametrize("command", NEEDING_MYSQL, ids=lambda command: command[0])
def test_every_command_names_a_wrong_mysql_password(pipeline, mysql, redis_server, cached_view, command):
    pipeline.listeners(cached_view(), "view")
    pipeline.use(mysql=with_password(mysql.url))
    assert_refused(pipeline.cdc(*command), "refused the account `cdc`")


@pytest.mark.parametrize("command", [["run"], ["dead", "list"]], ids=lambda command: command[0])
def test_a_wrong_broker_password_is_named(pipeline, broker, command):
    pipeline.use(rabbitmq=with_password(broker.url))
    assert_refused(pipeline.cdc(*command), "refused the user `cdc`")


@pytest.mark.parametrize(
    ("section", "scheme"), [("mysql", "mysql"), ("rabbitmq", "amqp"), ("redis", "redis")]
)
def test_an_absent_server_is_an_error_on_the_first_start(
    pipeline, redis_server, cached_view, section, scheme
):
    pipeline.listeners(cached_view(), "view")
    address = f"127.0.0.1:{free_port()}"
    pipeline.use(**{section: with_password(f"{scheme}://{address}")})
    result = pipeline.cdc("run")
    assert_refused(result, f"{address} does not answer")
    assert not list(pipeline.path.glob("state/*/checkpoint.json"))
    last = json.loads(result.stderr.splitlines()[-1])
    assert (last["level"], last["exit_code"]) == ("error", 1)
    assert f"[{section}] url" in last["hint"]


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ('table = "{database}.tt"\nbody = "{{id}}"', "Did you mean `{database}.t`?"),
        ('table = "{database}.t"\nbody = "{{nmae}}"', "Did you mean `name`?"),
        ('table = "{database}.t"\nbdoy = "{{id}}"', "Did you mean `body`?"),
    ],
    ids=["table", "column", "key"],
)
def test_a_wrong_name_in_a_listener_gets_the_nearest(pipeline, database, keys, said):
    pipeline.listeners(f'[listener.t]\nqueue = "q"\n{keys.format(database=database)}')
    result = pipeline.cdc("run", env={"CDC_LOG__FORMAT": "text"})
    assert_refused(result, "Error: ", "test.toml", said.format(database=database))
    assert result.returncode == 78


def test_a_query_mistyped_after_the_first_start_fails_its_view(pipeline, redis_server, cached_view):
    pipeline.listeners(cached_view(), "view")
    assert pipeline.start().stop() == 0
    pipeline.listeners(cached_view("nmae"), "view")
    daemon = pipeline.start(wait=False)
    daemon.wait_for_log("Unknown column 'nmae'")
    wait_for_value(lambda: daemon.get("/readyz").json(), {"capture": "working", "names": "failed"})
    assert "Traceback" not in daemon.log


def test_a_binlog_that_is_not_in_row_format_is_refused(pipeline, mysql, cleanup):
    cleanup.callback(mysql.execute, "SET GLOBAL binlog_format = 'ROW'")
    mysql.execute("SET GLOBAL binlog_format = 'MIXED'")
    for command in (["run"], ["tail", "--no-follow"]):
        assert_refused(pipeline.cdc(*command), "binlog_format is MIXED", "binlog_format=ROW")


def test_a_binlog_that_is_off_is_refused_and_hides_no_other_problem(project, broker, new_mysql):
    server = new_mysql("mysql-8.4", "--skip-log-bin")
    project.use(mysql=server)
    project.listeners('[listener.t]\ntable = "absent.t"\nqueue = "q"\nbody = "{id}"')
    for command in (["run"], ["tail", "--no-follow"], ["position", "set", "now"]):
        assert_refused(project.cdc(*command), "The binlog is off", "log_bin")
    assert_refused(project.cdc("check"), "The binlog is off", "watches absent.t", "2 problems")


def test_a_port_in_use_is_named(pipeline):
    host, _, port = pipeline.settings["http"]["listen"].partition(":")
    with socket.create_server((host, int(port))):
        assert_refused(pipeline.cdc("run"), f"cannot listen on {host}:{port}", "CDC_HTTP__LISTEN")


def test_a_password_with_url_characters_works(pipeline, mysql, database, cleanup):
    cleanup.callback(mysql.execute, f"DROP USER {database}")
    mysql.execute(f"CREATE USER {database} IDENTIFIED BY '{PASSWORD}'")
    mysql.execute(f"GRANT SELECT, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {database}")
    pipeline.use(mysql=f"mysql://{database}:{PASSWORD}@{mysql.host}:{mysql.port}")
    start = mysql.position()
    mysql.execute(f"INSERT INTO {database}.t VALUES (1, 'a')")
    assert [change["key"] for change in pipeline.tail(start)] == [{"id": 1}]
