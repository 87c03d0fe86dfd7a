"""Runs reports/*.sql under two daemons: one that is running, and one that is down until the end.

-- on: mysql-5.7                             the servers
-- expect: {"key": {...}, "after": {...}}    one for each insert
"""

import json
import re
from pathlib import Path

import pytest

LISTENER = '[listener.all]\ntable = "w_1.*"\nqueue = "{}"\nformat = "json"\noptional = true'


def reports():
    for path in sorted(Path(__file__).with_name("reports").glob("*.sql")):
        sql = path.read_text(encoding="utf-8")
        for flavor in re.search(r"-- on: (.*)", sql)[1].split():
            yield pytest.param(flavor, sql, id=f"{path.stem}-{flavor}")


@pytest.mark.parametrize(("flavor", "sql"), list(reports()))
def test_rows_are_right_live_and_after_a_restart(new_project, broker, mysql_flavor, cleanup, flavor, sql):
    server = mysql_flavor(flavor)
    server.execute("CREATE DATABASE w_1")
    cleanup.callback(server.execute, "DROP DATABASE w_1")
    projects = {queue: new_project(mysql=server, rabbitmq=broker) for queue in ("live", "down")}
    for queue, project in projects.items():
        project.listeners(LISTENER.format(queue))
    daemons = {queue: project.start(wait=False) for queue, project in projects.items()}
    for daemon in daemons.values():
        daemon.wait_until_ready()
    assert daemons["down"].stop() == 0
    server.execute(f"USE w_1;\n{sql}")
    daemons["down"] = projects["down"].start()

    expected = [json.loads(text) for text in re.findall(r"-- expect: (.*)", sql)]
    for queue, daemon in daemons.items():
        changes = [message.json for message in broker.take(queue, len(expected))]
        found = [{"key": change["key"], "after": change["after"]} for change in changes]
        assert json.dumps(found) == json.dumps(expected)
        assert "catalog" not in daemon.log  # the DDL alone gave the columns
