"""What goes wrong on pika's thread is not taken for an outage."""

import json
import struct
import sys

import pika
import pytest

from tests.broker.plugins import add_consumer
from tests.support.waiting import wait_for_value

WITH_A_FAULT = """
from pika.channel import Channel
from cdc.cli.main import main

def fail(*arguments, **options):
    raise ValueError("-".join(["a", "value"]))

Channel.{method} = fail
main()
"""


class RawHeaders(pika.BasicProperties):
    """Headers that pika would not write, between properties that must still be read."""

    def encode(self):
        flags = self.FLAG_CONTENT_TYPE | self.FLAG_HEADERS | self.FLAG_MESSAGE_ID
        table = struct.pack(">I", len(self.headers)) + self.headers
        return [struct.pack(">H", flags), b"\x03a/b", table, bytes([len(self.message_id)]), self.message_id]


def nested(depth):
    field = b""
    for _ in range(depth):
        field = b"\x01kF" + struct.pack(">I", len(field)) + field
    return field


@pytest.mark.parametrize("method", ["_on_deliver", "basic_ack"], ids=["handling a frame", "a request"])
def test_an_unexpected_exception_is_logged_without_its_text_and_exits_1(project, broker, method):
    project.command = [sys.executable, "-c", WITH_A_FAULT.format(method=method)]
    add_consumer(project, 'queues="keys"')
    daemon = project.start("--only", "act")
    broker.publish("keys", "1")
    assert daemon.wait(30) == 1
    lines = [json.loads(line) for line in daemon.log.splitlines()]
    assert any("in fail\n" in line.get("exception", "") for line in lines)
    assert lines[-1]["event"].endswith("failed unexpectedly: ValueError.")
    assert "a-value" not in daemon.log and "does not answer" not in daemon.log
    wait_for_value(lambda: broker.depth("keys"), 1)


def test_a_message_is_delivered_whatever_its_properties(project, broker):
    done = add_consumer(project, 'queues="keys"')
    project.start("--only", "act")
    with broker.channel() as channel:
        channel.confirm_delivery()
        channel.basic_publish("", "keys", "deep", RawHeaders(headers=nested(100), message_id=b"1"))
        channel.basic_publish("", "keys", b"\xff", RawHeaders(headers=nested(100), message_id=b"2\xff"))
    broker.publish("keys", "last")
    wait_for_value(done, ["deep", "last"], timeout=30)
    wait_for_value(lambda: broker.depth(f"cdc.{project.name}.dead"), 1)
    letter = json.loads(project.cdc("dead", "list", "--json").stdout)
    assert (letter["source"], letter["message_id"], letter["content_type"]) == ("act", "2", "a/b")
