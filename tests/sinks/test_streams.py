"""Listeners with `stream`, through the real daemon."""

import json
from contextlib import closing

import pytest
import redis

from tests.faults.sink_chaos import StreamChaos
from tests.support.waiting import wait_for_value, wait_until


@pytest.fixture
def client(redis_server):
    with redis.Redis.from_url(redis_server.url, decode_responses=True) as client:
        yield client


def entries(client, stream, count):
    wait_until(lambda: client.xlen(stream) >= count)
    return [fields for _, fields in client.xrange(stream)]


def test_changes_replays_and_present_rows_reach_streams_with_no_broker(project, mysql, database, client):
    mysql.execute(f"CREATE TABLE {database}.t (id INT PRIMARY KEY)")
    whole, last = f"{database}:t", f"{database}:last"
    project.listeners(f"""
        [listener.whole]
        table = "{database}.t"
        stream = "{{database}}:{{table}}"
        format = "json"

        [listener.last]
        table = "{database}.t"
        stream = "{last}"
        max_length = 3
        body = "{{id}}"
    """)
    client.set(last, "taken")
    checked = project.cdc("check")
    assert checked.returncode != 0
    for said in (f"The key `{last}` is a string", "appendonly is off", "The streams of whole grow"):
        assert said in checked.stdout

    start, daemon = mysql.position(), project.start()
    mysql.execute(f"INSERT INTO {database}.t VALUES (1), (2), (3), (4), (5)")
    daemon.wait_for_log("that is not a stream")
    assert client.getdel(last) == "taken"
    assert [each["body"] for each in entries(client, last, 3)] == ["3", "4", "5"]
    wait_for_value(lambda: project.cdc("position").stdout.strip(), mysql.position())
    sent = entries(client, whole, 5)[-5:]
    assert [json.loads(each["body"])["key"] for each in sent] == [{"id": n} for n in range(1, 6)]
    assert [each["id"] for each in sent] == [f"{json.loads(each['body'])['id']}/whole/0" for each in sent]

    client.delete(whole)
    project.cdc("replay", "--from-position", start, "--listener", "whole", check=True)
    assert entries(client, whole, 5) == [each | {"headers": '{"x-cdc-replay":true}'} for each in sent]
    project.cdc("sync", "whole", check=True)
    assert [json.loads(each["body"])["op"] for each in entries(client, whole, 10)[5:]] == ["read"] * 5


def test_chaos_loses_and_reorders_nothing(project, mysql, redis_server):
    with closing(StreamChaos(project, mysql, redis_server, seed=7)) as chaos:
        verdict = chaos.run(["cut_broker", "kill_before_confirms", "freeze_broker_link", "kill_daemon"])
    assert (verdict.lost, verdict.invented, verdict.out_of_order) == (0, 0, 0)
