"""Listeners with `topic`, through the real daemon."""

import json
import signal
import sys
from contextlib import closing

import pytest
from confluent_kafka.admin import ScramCredentialInfo, ScramMechanism, UserScramCredentialUpsertion

from cdc.errors import CdcError
from cdc.load import load_pipeline, load_settings
from cdc.mysql.position import Position
from cdc.record import Destination, Record
from cdc.transport.sinks import Sinks
from tests.faults.sink_chaos import KAFKA_SETTINGS, KafkaChaos
from tests.support.kafka import PASSWORD, Cluster
from tests.support.waiting import wait_for_value, wait_until

# The daemon with its promise broken: every record counts as confirmed as soon as it is sent.
HASTY_DAEMON = """
from cdc.transport.sinks import _JointPublisher
from cdc.cli.main import main
_JointPublisher.confirmed = property(lambda publisher: publisher.sent)
main()
"""


@pytest.fixture
def table(mysql, database):
    mysql.execute(f"CREATE TABLE {database}.Sku (id INT PRIMARY KEY, name LONGTEXT)")
    return f"{database}.Sku"


def listener(name, table, **keys):
    lines = (f"{key} = {json.dumps(value)}" for key, value in {"table": table, **keys}.items())
    return "\n".join([f"[listener.{name}]", *lines, ""])


def dead_letters(project):
    return [
        json.loads(line) for line in project.cdc("dead", "list", "--json", check=True).stdout.splitlines()
    ]


def test_each_kind_of_message_has_its_keys_and_partitions(project, mysql, database, table, kafka):
    project.listeners(
        listener("whole", table, topic="{database}.json", format="json", partitions=3)
        + listener("names", table, topic="{database}.body", body="{name}", on="insert")
        + listener(
            "secret", table, topic="{database}.secret", format="json", exclude_columns="id", on="insert"
        )
        + listener("canal", table, topic="{database}_{table}", format="canal")
        + listener(
            "hashed",
            table,
            topic="{database}.hashed",
            format="canal",
            partition_by="primary_key",
            partitions=2,
            on="insert",
        )
    )
    project.listeners(
        f"""
        from cdc import Message, listener

        @listener(table="{table}", on="insert", topic="{database}.python")
        def coded(change):
            return [change.after["name"], Message("own", routing_key="mine", headers={{"n": 1}})]
        """,
        "coded.py",
    )
    project.start()
    mysql.execute(f"""
        INSERT INTO {table} VALUES (1, 'a'), (2, 'b'), (3, 'c'); UPDATE {table} SET id = 4 WHERE id = 3;
        TRUNCATE {table}
    """)

    whole = kafka.read(f"{database}.json", 8)
    assert sorted((each.key, each.json["op"]) for each in whole) == [
        *[(f'{{"id":{n}}}', "insert") for n in (1, 2, 3)],
        *[(f'{{"id":{n}}}', "update") for n in (3, 4)],
        *[("{}", "truncate")] * 3,
    ]
    assert {each.partition: each.json["op"] for each in whole} == dict.fromkeys(range(3), "truncate")
    assert all(each.headers == {"x-cdc-id": f"{each.json['id']}/whole/0"} for each in whole)
    names = {(f'{{"id":{n}}}', name) for n, name in enumerate([b"a", b"b", b"c"], 1)}
    assert {(each.key, each.value) for each in kafka.read(f"{database}.body", 3)} == names
    secret = kafka.read(f"{database}.secret", 3)
    assert [(each.key, each.partition) for each in secret] == [(None, secret[0].partition)] * 3
    coded = kafka.read(f"{database}.python", 6)
    assert {(each.key, each.value) for each in coded} == {*names, ("mine", b"own")}
    assert {each.headers["n"] for each in coded if each.key == "mine"} == {"1"}
    assert [(each.partition, each.key, each.json["type"]) for each in kafka.read(f"{database}_sku", 3)] == [
        (0, None, kind) for kind in ("INSERT", "UPDATE", "TRUNCATE")
    ]
    # Canal's hash of "1" and of "3" is odd, and that of "2" even, before the database's is mixed in.
    hashed = kafka.read(f"{database}.hashed", 2)
    is_odd = sum(database.encode()) % 2
    assert {each.partition ^ is_odd: [row["id"] for row in each.json["data"]] for each in hashed} == {
        0: ["2"],
        1: ["1", "3"],
    }


def test_commands_work_with_no_broker(project, mysql, database, table, kafka):
    topic = f"{database}.rows"
    kafka.create(topic, max_message_bytes=3000)
    project.listeners(
        listener("rows", table, topic=topic, format="json")
        + listener("new", table, topic=f"{topic}2", body="{id}")
    )
    said = project.cdc("check", check=True).stdout
    assert f"The topic `{topic}` exists. Partitions: 1." in said
    assert f"cdc will create these topics: {topic}2." in said
    assert f"{topic}2" not in kafka.topics()
    start, daemon = mysql.position(), project.start()
    wait_for_value(lambda: kafka.partitions(f"{topic}2"), 5)

    # Together, the small rows are over the topic's limit too. Random text does not compress.
    rows = ", ".join(f"({n}, TO_BASE64(RANDOM_BYTES(1000)))" for n in range(2, 8))
    mysql.execute(f"INSERT INTO {table} VALUES (1, REPEAT('x', 3000)), {rows}")
    assert [each.json["key"]["id"] for each in kafka.read(topic, 6)] == list(range(2, 8))
    [letter] = wait_until(lambda: dead_letters(project))
    assert (letter["source"], letter["key"]) == ("rows", {"id": 1})
    assert "max.message.bytes" in daemon.log
    assert "stays a dead letter" in project.cdc("dead", "retry").stderr
    kafka.configure(topic, "max.message.bytes", 100_000)
    project.cdc("dead", "retry", check=True)
    assert (kafka.read(topic, 7)[-1].json["key"], dead_letters(project)) == ({"id": 1}, [])

    project.cdc("replay", "--from-position", start, "--listener", "rows", check=True)
    first = kafka.read(topic, 14)
    assert {each.headers["x-cdc-id"] for each in first[7:]} == {
        each.headers["x-cdc-id"] for each in first[:7]
    }
    assert {each.headers["x-cdc-replay"] for each in first[7:]} == {"true"}
    daemon.signal(signal.SIGHUP)  # for the topic's new limit
    daemon.wait_for_log("reloaded")
    project.cdc("sync", "rows", check=True)
    assert [(each.key, each.json["op"]) for each in kafka.read(topic, 21)[14:]] == [
        (f'{{"id":{n}}}', "read") for n in range(1, 8)
    ]

    sink = {"server": "kafka", "address": f"127.0.0.1:{kafka.link.port}", "problem": None}
    wait_for_value(lambda: json.loads(project.cdc("status", "--json").stdout)["broker"]["sinks"], [sink])
    assert daemon.stop() == 0
    assert kafka.count(topic) == 21


def test_the_checkpoint_waits_for_kafka_beside_a_queue_and_a_view(
    project, mysql, database, table, kafka, broker, redis_server
):
    # One name for a topic and an exchange: neither may get the other's records.
    project.listeners(
        listener("topic", table, topic=database, body="{id}", partitions=1)
        + listener("fanout", table, exchange=database, queues="ids", body="{id}")
        + f'[view.names]\nredis = "{database}:{{id}}"\ntable = "{table}"\nkey = "id"\n'
        + f'query = "SELECT name FROM {table} WHERE id = :id"\n'
    )
    daemon = project.start()
    mysql.execute(f"INSERT INTO {table} VALUES (1, 'a')")
    kafka.read(database, 1)
    wait_for_value(lambda: project.cdc("position").stdout.strip(), before := mysql.position())

    kafka.link.cut(refuse=True)
    mysql.execute(f"INSERT INTO {table} VALUES (2, 'b')")
    assert [message.text for message in broker.take("ids", 2)] == ["1", "2"]
    project.cdc("wait", "--timeout", "60s", check=True)
    daemon.wait_for_log("has confirmed nothing")
    status = project.cdc("status")
    assert (status.returncode, "no answer at" in status.stdout) == (1, True)
    assert 'cdc_measured{server="kafka"} 0.0' in daemon.get("/metrics").text
    assert daemon.stop() == 0
    assert project.cdc("position").stdout.strip() == before

    kafka.link.thaw()
    project.start()
    wait_for_value(lambda: project.cdc("position").stdout.strip(), mysql.position())
    assert list(dict.fromkeys(each.value for each in kafka.read(database, 2))) == [b"1", b"2"]


def test_a_topic_that_is_missing_or_refuses_holds_the_checkpoint(project, mysql, database, table, kafka):
    project.configure(kafka={"create_topics": False})
    project.listeners(listener("rows", f"{database}.*", topic="{database}.{table}", format="canal"))
    topic, daemon = f"{database}.sku", project.start()
    mysql.execute(f"INSERT INTO {table} VALUES (1, 'a')")
    daemon.wait_for_log(f"has no topic `{topic}`")
    kafka.create(topic, cleanup_policy="compact")
    daemon.wait_for_log("A compacted topic needs keys")
    kafka.configure(topic, "cleanup.policy", "delete")
    assert kafka.read(topic, 1)[0].json["data"] == [{"id": "1", "name": "a"}]


def test_tls_sasl_and_an_account_that_may_only_write(project, kafka, certificates):
    scram = ScramCredentialInfo(ScramMechanism.SCRAM_SHA_512, 4096)
    user = UserScramCredentialUpsertion("salted", scram, PASSWORD.encode())
    kafka.admin.alter_user_scram_credentials([user])["salted"].result()
    project.listeners(listener("t", "shop.t", topic=project.name, body="{id}", partitions=1))
    right = {
        "url": kafka.secure_url.replace("://", "://cdc@"),
        "password": PASSWORD,
        "ca_file": certificates.ca,
        "cert_file": certificates.client_cert,
        "key_file": certificates.client_key,
    }

    def send(**changes):
        """Returns the refusal, if there is one."""
        project.configure(kafka=None)
        project.configure(kafka=right | changes)
        try:
            with Sinks(load_pipeline(load_settings(project.path / "cdc.toml"))) as sinks:
                record = Record(Destination(project.name, "topic"), b"safe", "id")
                sinks.by_kind["topic"].publisher().publish_and_wait([record])
        except CdcError as error:
            return f"{error.message} {error.hint}"

    kafka.create(project.name)
    assert "Grant the account" in send()
    for user in ("cdc", "salted"):
        kafka.grant(user, project.name, "write")  # and so Describe, but not DescribeConfigs
    wait_for_value(send, None)
    wait_for_value(lambda: send(user="salted", sasl_mechanism="SCRAM-SHA-512"), None)
    assert kafka.count(project.name) == 2
    assert "refused the user" in (said := send(password="wrong-s3cret"))
    assert "s3cret" not in said
    assert "SASL SCRAM-SHA-256" in send(sasl_mechanism="SCRAM-SHA-256")
    assert "cannot be verified" in send(ca_file=certificates.other_ca)
    assert "refuses `compression.codec`" in (said := send(properties={"compression.codec": "s3cret"}))
    assert "s3cret" not in said
    assert "refuses `max.in.flight`" in send(properties={"max.in.flight": 9})


def test_without_the_client_library_the_error_names_the_extra(project, mysql, table, kafka):
    project.listeners(listener("t", table, topic="t", body="{id}"))
    hide = "import sys; sys.modules['confluent_kafka'] = None; from cdc.cli.main import main; main()"
    project.command = [sys.executable, "-c", hide]
    result = project.cdc("run")
    assert (result.returncode, "`kafka` extra" in result.stderr, "Traceback" in result.stderr) == (
        78,
        True,
        False,
    )


def test_chaos_loses_nothing_and_keeps_each_keys_order(project, mysql, cleanup):
    kafka = cleanup.enter_context(Cluster(*KAFKA_SETTINGS))  # its own, as it is restarted
    faults = [
        "kill_daemon",
        "cut_broker",
        "freeze_broker_link",
        "kill_before_confirms",
        "restart_broker",
        "cut_mysql",
    ]
    with closing(KafkaChaos(project, mysql, kafka, seed=7)) as chaos:
        verdict = chaos.run(faults)
    assert (verdict.lost, verdict.invented, verdict.out_of_order) == (0, 0, 0)


def test_the_checker_catches_a_checkpoint_that_moves_early(project, mysql, kafka):
    project.command = [sys.executable, "-c", HASTY_DAEMON]
    with closing(KafkaChaos(project, mysql, kafka, seed=7)) as chaos:

        def lose_what_is_checkpointed():
            kafka.link.freeze()
            chaos._let_writes_pass(20)
            end = Position.parse(mysql.position())
            wait_until(lambda: Position.parse(project.cdc("position").stdout.strip()) >= end)
            chaos.kill_before_confirms()

        chaos.lose_what_is_checkpointed = lose_what_is_checkpointed
        assert chaos.run(["lose_what_is_checkpointed"]).lost > 0
