"""Consumers with `table` and `url`, through the real daemon."""

import json
from contextlib import closing

from tests.faults.sink_chaos import WebhookChaos
from tests.support.waiting import wait_for_value, wait_until


def test_changes_are_posted_in_order_and_only_a_refused_one_is_set_aside(
    project, mysql, database, http_target
):
    mysql.execute(f"CREATE TABLE {database}.t (id INT PRIMARY KEY, name LONGTEXT, pin INT)")
    project.listeners(f"""
        [consumer.crm]
        table = "{database}.t"
        url = "{http_target.url}/hook/s3cret?via=cdc"
        format = "maxwell"
        exclude_columns = "pin"
        headers = {{ Authorization = "Bearer t" }}
    """)
    taken, refused, outages = [], {"bad"}, [503]

    def receive(request):
        rows = [change["data"] for change in json.loads(request.body)]
        if taken and outages:  # in the middle of a batch
            return outages.pop()
        if refused.intersection(row["name"] for row in rows):
            return 422
        taken.extend(rows)
        return 204

    http_target.default = receive
    daemon = project.start()
    large = "REPEAT('x', 600000)"
    names = [large, large, "'a'", "'bad'", "'b'"]
    mysql.execute(
        f"INSERT INTO {database}.t VALUES {', '.join(f'({n}, {it}, 7)' for n, it in enumerate(names))}"
    )
    wait_for_value(lambda: [row["id"] for row in taken], [0, 1, 2, 4])
    assert (taken[-1], outages) == ({"id": 4, "name": "b"}, [])
    assert max(len(request.body) for request in http_target.requests) < 1_000_000
    assert {
        (each.method, each.target, each.headers["Content-Type"], each.headers["Authorization"])
        for each in http_target.requests
    } == {("POST", "/hook/s3cret?via=cdc", "application/json", "Bearer t")}

    letter = json.loads(wait_until(lambda: project.cdc("dead", "list", "--json").stdout))
    assert (letter["source"], json.loads(letter["body"])["data"]["id"]) == ("crm", 3)
    refused.clear()
    project.cdc("dead", "retry", check=True)
    wait_for_value(lambda: taken[4:], [{"id": 3, "name": "bad"}])
    project.cdc("sync", "crm.changes", check=True)
    wait_for_value(lambda: [row["id"] for row in taken[5:]], list(range(5)))
    assert "answered 503" in daemon.log
    assert "s3cret" not in daemon.log
    assert '"bad"' not in daemon.log


def test_it_goes_through_rabbitmq_if_there_is_one(project, mysql, database, broker, http_target):
    mysql.execute(f"CREATE TABLE {database}.t (id INT PRIMARY KEY)")
    project.listeners(f'[consumer.crm]\ntable = "{database}.t"\nurl = "{http_target.url}"')
    project.start()
    mysql.execute(f"INSERT INTO {database}.t VALUES (1)")
    [request] = http_target.wait_for()
    assert [(change["op"], change["after"]) for change in json.loads(request.body)] == [("insert", {"id": 1})]
    assert f"cdc.{project.name}.crm" in broker.queues()


def test_chaos_loses_and_reorders_nothing(project, mysql, http_target):
    with closing(WebhookChaos(project, mysql, http_target, seed=7)) as chaos:
        verdict = chaos.run(["cut_broker", "kill_before_confirms", "crash_broker", "restart_broker"])
    assert (verdict.lost, verdict.invented, verdict.out_of_order) == (0, 0, 0)
