"""Each MySQL grant that the manual gives is enough, for an account that has nothing else."""

import json
import re

import pytest
import redis

from tests.faults.numbers import Numbers
from tests.support.project import REPOSITORY
from tests.support.waiting import wait_for_value

READER = "SELECT, SHOW VIEW, REPLICATION SLAVE, REPLICATION CLIENT ON *.*"
STATE = "CREATE, SELECT, INSERT, DELETE ON cdc.*"
RETENTION = "EXECUTE ON PROCEDURE mysql.rds_show_configuration"  # in test_managed_mysql.py
REPLICATION = "REPLICATION SLAVE, REPLICATION CLIENT ON *.*"


def test_these_are_all_the_grants_in_the_manual():
    files = [REPOSITORY / "README.md", REPOSITORY / "deploy/grants.sql", *REPOSITORY.glob("docs/*.md")]
    granted = {each for file in files for each in re.findall(r"GRANT (.+?) TO '", file.read_text())}
    assert granted == {READER, STATE, RETENTION}


def account(mysql, name, *grants):
    mysql.execute(f"CREATE USER {name} IDENTIFIED BY 'x'; CREATE DATABASE IF NOT EXISTS cdc")
    mysql.execute(";".join(f"GRANT {grant} TO {name}" for grant in grants))
    return f"mysql://{name}:x@{mysql.host}:{mysql.port}"


@pytest.mark.parametrize(
    ("flavor", "is_narrowed"),
    [("mysql-8.4", False), ("mysql-8.4", True), ("mysql-5.7", True), ("mariadb-10.11", True)],
)
def test_a_grant_serves_every_command(new_project, mysql_flavor, broker, redis_server, flavor, is_narrowed):
    """The narrowed account has SELECT on one database only, and keeps its state in a table."""
    mysql, project = mysql_flavor(flavor), new_project(rabbitmq=broker, redis=redis_server)
    numbers = Numbers(project, mysql, broker)
    grants = (REPLICATION, f"SELECT ON {numbers.database}.*", STATE) if is_narrowed else (READER,)
    project.use(mysql=account(mysql, project.name, *grants))
    project.configure(state_table="cdc.granted" if is_narrowed else None)
    view = f"""
        [view.cache]
        table = "{numbers.table}"
        key = "n"
        redis = "{project.name}:{{n}}"
        query = "SELECT n FROM {numbers.table} WHERE n = :n"
    """
    project.listeners(view, "view")

    def succeeds(*arguments):
        result = project.cdc(*arguments)
        assert result.returncode == 0, result.stdout + result.stderr

    succeeds("check")
    daemon, start = project.start(), mysql.position()
    mysql.execute(f"ALTER TABLE {numbers.table} ADD extra ENUM('a') FIRST")
    numbers.assert_each_arrives_once()
    with redis.Redis.from_url(redis_server.url) as cache:
        wait_for_value(lambda: json.loads(cache.get(f"{project.name}:1") or "[]"), [{"n": 1}])
    for command in ("status", "sync", "sync numbers", "verify", f"replay --from-position {start}"):
        succeeds(*command.split())
    assert len(project.tail(start)) == 1
    assert daemon.stop() == 0
    succeeds("position", "set", "now")


def test_a_table_that_may_no_longer_be_read_does_not_stop_capture(project, mysql, database, broker):
    numbers = Numbers(project, mysql, broker, database)
    project.use(mysql=account(mysql, project.name, REPLICATION, f"SELECT ON {numbers.table}"))
    project.start()
    mysql.execute(f"REVOKE SELECT ON {numbers.table} FROM {project.name}")
    numbers.assert_each_arrives_once()
