"""The broker goes away, blocks, refuses, or loses queues."""

import json

import pytest

from cdc.sandbox import RabbitMQ, free_port
from tests.faults.numbers import Numbers
from tests.support.broker import Broker, texts
from tests.support.waiting import wait_until

FANOUT = 'exchange = "fan"\nqueues = ["numbers", "other"]'


def test_a_restart_is_waited_out(numbers, rabbitmq):
    daemon = numbers.project.start()
    with numbers.writing():
        rabbitmq.stop()
        daemon.wait_for_log("RabbitMQ at")
        assert not daemon.is_ready()
        rabbitmq.start()
    numbers.assert_none_is_lost()


def test_a_connection_limit_is_waited_out(numbers, broker):
    numbers.project.start().stop()
    limit = f"vhost-limits/{broker.vhost}/max-connections"
    broker.api("PUT", limit, {"value": 0})
    daemon = numbers.project.start(wait=False)
    daemon.wait_for_log("connection limit")
    broker.api("DELETE", limit)
    numbers.assert_each_arrives_once()


def test_a_blocked_broker_holds_a_backlog_out_of_memory(numbers, rabbitmq, mysql):
    numbers.project.listeners(
        f'[listener.rows]\ntable = "{numbers.table}"\nqueue = "rows"\nformat = "json"', "rows"
    )
    daemon = numbers.project.start("--only", "capture")
    rabbitmq.ctl("set_vm_memory_high_watermark", "0")
    try:
        for _ in range(30):  # 150 MB of messages
            numbers.write(rows=100, filler=50_000)
        daemon.wait_for_log("blocking publishers")
        assert numbers.checkpoint() != mysql.position()
    finally:
        rabbitmq.ctl("set_vm_memory_high_watermark", "0.6")
    numbers.assert_each_arrives_once()
    assert daemon.peak_megabytes() < 100


def test_a_stop_outlasts_a_frozen_broker(numbers, broker, proxy):
    link = proxy(broker)
    numbers.project.use(rabbitmq=link)
    daemon = numbers.project.start()
    link.freeze()
    numbers.write(3)
    assert daemon.stop() == 0
    link.cut()
    link.thaw()
    numbers.project.start()
    numbers.assert_none_is_lost()


def test_a_broker_that_confirms_nothing_is_reported(numbers, broker, proxy):
    link = proxy(broker)
    numbers.project.use(rabbitmq=link)
    daemon = numbers.project.start()
    link.freeze("up")  # its heartbeats still arrive
    numbers.write(3)
    daemon.wait_for_log("confirmed nothing")
    link.thaw()
    numbers.assert_none_is_lost()


def test_a_deleted_queue_is_declared_again_and_returned_messages_are_resent(numbers, broker):
    daemon = numbers.project.start()
    numbers.assert_each_arrives_once()
    numbers.wait_for_checkpoint_at_end()
    broker.delete("numbers")
    numbers.write(5)
    numbers.assert_none_is_lost()
    assert "Gap" in daemon.log


def test_a_deleted_exchange_is_declared_again(numbers, broker):
    numbers.listen(FANOUT)
    numbers.project.start()
    with broker.channel() as channel:
        channel.exchange_delete("fan")
    numbers.write(5)
    numbers.assert_none_is_lost()


def test_one_deleted_queue_of_a_fanout_is_a_gap(numbers, broker):
    numbers.listen(FANOUT)
    daemon = numbers.project.start()
    broker.delete("other")
    daemon.wait_for_log("`other` was gone")
    numbers.assert_each_arrives_once()
    assert texts(broker.take("other")) == ["1"]


def test_an_unroutable_message_holds_the_checkpoint(numbers, broker):
    numbers.listen('exchange = "fan"')
    daemon = numbers.project.start()
    numbers.wait_for_checkpoint_at_end()
    before = numbers.checkpoint()
    numbers.write(3)
    daemon.wait_for_log("has no queue for exchange `fan`")
    assert numbers.checkpoint() == before
    broker.declare("numbers", exchange="fan")
    numbers.assert_none_is_lost()


def test_nacked_messages_are_resent(numbers, broker):
    broker.declare("numbers", {"x-max-length": 5, "x-overflow": "reject-publish"})
    daemon = numbers.project.start()
    numbers.write(12)
    daemon.wait_for_log("nack")
    assert set(numbers.receive_all()) == set(numbers.written)


@pytest.mark.parametrize("arguments", [{"x-queue-type": "quorum"}, {"x-message-ttl": 600_000}], ids=str)
def test_a_queue_with_other_arguments_is_used_as_it_is(numbers, broker, arguments):
    broker.declare("numbers", arguments)
    numbers.project.start()
    numbers.write(3)
    numbers.assert_each_arrives_once()


def test_quorum_queues_and_several_addresses(numbers, broker, proxy):
    first, second = proxy(broker), proxy(broker)
    numbers.project.configure(rabbitmq={"url": [first.url, second.url], "queue_type": "quorum"})
    numbers.project.start()
    numbers.write(3)
    assert second.connections == 0
    first.cut(refuse=True)
    numbers.assert_none_is_lost()
    assert broker.api("GET", f"queues/{broker.vhost}/numbers")["type"] == "quorum"


def test_a_row_over_the_limit_is_dead_lettered_and_the_stream_goes_on(numbers, mysql, broker):
    project = numbers.project
    project.listeners(f'[listener.rows]\ntable = "{numbers.table}"\nqueue = "rows"\nformat = "json"', "rows")
    project.start()
    position = mysql.position()
    mysql.execute(f"INSERT INTO {numbers.table} VALUES (0, REPEAT('x', 50000000))")
    numbers.written.append(0)
    numbers.assert_each_arrives_once()
    assert [message.json["key"] for message in broker.take("rows")] == [{"n": 1}]
    [letter] = map(json.loads, project.cdc("dead", "list", "--json").stdout.splitlines())
    assert (letter["source"], letter["position"], letter["key"]) == ("rows", position, {"n": 0})
    assert project.cdc("dead", "drop", letter["id"]).returncode == 0
    assert project.cdc("dead").stdout == "No dead letters.\n"


def test_tls_and_a_limit_that_the_broker_sets(new_project, mysql, database, certificates, cleanup):
    port = free_port()
    server = cleanup.enter_context(
        RabbitMQ(
            "max_message_size = 200000",
            f"listeners.ssl.1 = 127.0.0.1:{port}",
            f"ssl_options.cacertfile = {certificates.ca}",
            f"ssl_options.certfile = {certificates.cert}",
            f"ssl_options.keyfile = {certificates.key}",
            "ssl_options.verify = verify_peer",
            "ssl_options.fail_if_no_peer_cert = true",
        )
    )
    broker = Broker(server)
    project = new_project(
        mysql=mysql, rabbitmq=broker.url.replace("amqp:", "amqps:").replace(f":{server.port}", f":{port}")
    )
    numbers = Numbers(project, mysql, broker, database)
    project.listeners(
        f'[listener.rows]\ntable = "{numbers.table}"\nqueue = "rows"\nbody = "{{filler}}"', "rows"
    )
    identity = {"cert_file": certificates.client_cert, "key_file": certificates.client_key}
    project.configure(rabbitmq={"ca_file": certificates.other_ca, **identity})
    assert "cannot be verified" in project.cdc("run").stderr
    project.configure(rabbitmq={"ca_file": certificates.ca})
    project.start()

    mysql.execute(f"INSERT INTO {numbers.table} VALUES (-1, REPEAT('a', 150000)), (-2, REPEAT('b', 300000))")
    wait_until(lambda: "{'n': -2}" in project.cdc("dead", "list").stdout)
    assert set(texts(broker.drain("rows"))) == {"a" * 150_000}
    assert project.cdc("dead", "retry").returncode == 1
    server.stop()
    server.write(
        "rabbitmq.conf", (server.directory / "rabbitmq.conf").read_text().replace("200000", "400000")
    )
    server.start()
    retried = project.cdc("dead", "retry")
    assert retried.stdout == "Retried 1.\n", retried.stderr
    assert texts(broker.drain("rows")) == ["b" * 300_000]
    mysql.execute(f"INSERT INTO {numbers.table} VALUES (-3, REPEAT('c', 300000))")
    assert texts(broker.take("rows", timeout=30)) == ["c" * 300_000]
    assert project.cdc("dead").stdout == "No dead letters.\n"
