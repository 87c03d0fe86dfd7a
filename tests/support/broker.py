"""A virtual host of a test's own, and short ways to look into it."""

import json
import secrets
from contextlib import contextmanager
from typing import NamedTuple

import httpx
import pika
from pika.exceptions import ChannelClosedByBroker

from cdc.sandbox import RabbitMQ
from tests.support.waiting import wait_until

NOT_FOUND = 404


class Message(NamedTuple):
    body: bytes
    properties: pika.BasicProperties
    exchange: str
    routing_key: str

    @property
    def text(self):
        return self.body.decode()

    @property
    def json(self):
        return json.loads(self.body)


class RabbitMQ3(RabbitMQ):
    """For `servers.get`, which passes no keywords."""

    def __init__(self, *settings):
        super().__init__(*settings, version="3.13")


class Broker:
    """Each call makes its own connection, so all of them work across a restart of the server."""

    def __init__(self, server, default_queue_type=None):
        self.server = server
        self.vhost = f"test-{secrets.token_hex(4)}"
        self.url = server.url.removesuffix("%2F") + self.vhost
        self.api(
            "PUT", f"vhosts/{self.vhost}", default_queue_type and {"default_queue_type": default_queue_type}
        )

    def close(self):
        self.server.thaw()
        if self.server.is_running():
            self.api("DELETE", f"vhosts/{self.vhost}")

    def api(self, method, path, body=None):
        """Calls the management API: users, permissions, policies, bindings. It has no statistics."""
        url = f"{self.server.management_url}/api/{path}"
        options = {"auth": ("guest", "guest"), "timeout": 60, "trust_env": False, "verify": False}
        reply = httpx.request(method, url, json=body, **options).raise_for_status()
        return reply.json() if reply.content else None

    @contextmanager
    def channel(self):
        with pika.BlockingConnection(pika.URLParameters(self.url)) as connection:
            yield connection.channel()

    def queues(self):
        """But for locks and listeners to notices, which last as long as their connection."""
        return sorted(
            each["name"] for each in self.api("GET", f"queues/{self.vhost}") if not each["exclusive"]
        )

    def type_of(self, queue):
        return self.api("GET", f"queues/{self.vhost}/{queue}")["type"]

    def survives_redelivery(self, queue, times=25):
        """Whether a new message in this empty queue outlasts that many consumers that never acknowledge."""
        self.publish(queue, "again")
        with self.channel() as channel:
            for _ in range(times):
                # The broker answers one channel's requests in order.
                if not (delivery := channel.basic_get(queue)[0]):
                    return False
                channel.basic_reject(delivery.delivery_tag, requeue=True)
            return channel.basic_get(queue, auto_ack=True)[2] == b"again"

    def declare(self, queue, arguments=None, exchange=None, exchange_type="fanout", routing_key=""):
        """A durable queue, bound to a durable `exchange` if one is named."""
        with self.channel() as channel:
            channel.queue_declare(queue, durable=True, arguments=arguments)
            if exchange:
                channel.exchange_declare(exchange, exchange_type, durable=True)
                channel.queue_bind(queue, exchange, routing_key)

    def delete(self, queue):
        with self.channel() as channel:
            channel.queue_delete(queue)

    def publish(self, routing_key, *bodies, exchange="", **properties):
        """Sends persistent, confirmed messages. With no `exchange`, `routing_key` is the queue."""
        basic = pika.BasicProperties(**{"delivery_mode": 2, "content_type": "text/plain", **properties})
        with self.channel() as channel:
            channel.confirm_delivery()
            for body in bodies:
                channel.basic_publish(exchange, routing_key, body, basic, mandatory=True)

    def depth(self, queue):
        """Messages ready for delivery, or None if there is no such queue."""
        with self.channel() as channel:
            try:
                return channel.queue_declare(queue, passive=True).method.message_count
            except ChannelClosedByBroker as error:
                if error.reply_code != NOT_FOUND:
                    raise
                return None

    def wait_until_consumed(self):
        """Waits until cdc's own queues, but for the dead letters, are empty, and all is acknowledged."""

        def is_consumed():
            for queue in self.queues():
                if queue.startswith("cdc.") and not queue.endswith(".dead"):
                    assert not self.depth(queue), f"{queue} is not empty"
            # A channel's count is exact, and a quorum queue's is seconds old.
            channels = self.server.ctl("list_channels", "vhost", "messages_unacknowledged").splitlines()
            counts = [int(line.split()[1]) for line in channels if line.startswith(self.vhost)]
            assert not any(counts), f"{sum(counts)} messages are unacknowledged"
            return True

        wait_until(is_consumed)

    def take(self, queue, count=1, timeout=60):
        """Waits for `count` messages and removes exactly those."""

        def enough():
            depth = self.depth(queue)
            assert (depth or 0) >= count, f"{queue} holds {depth} of {count} messages"
            return True

        wait_until(enough, timeout)
        return self._remove(queue, count)

    def drain(self, queue):
        """Removes and returns what the queue holds now."""
        depth = self.depth(queue)
        assert depth is not None, f"there is no queue {queue}"
        return self._remove(queue, depth)

    def _remove(self, queue, count):
        messages = []
        if count:
            with self.channel() as channel:
                channel.basic_qos(prefetch_count=min(count, 1000))
                for delivery, properties, body in channel.consume(queue, inactivity_timeout=60):
                    assert delivery, f"{queue} gave only {len(messages)} of {count} messages"
                    messages.append(Message(body, properties, delivery.exchange, delivery.routing_key))
                    if len(messages) == count:
                        # Closing the channel puts back, in order, any that were sent beyond these.
                        channel.basic_ack(delivery.delivery_tag, multiple=True)
                        break
                    if len(messages) % 500 == 0:
                        channel.basic_ack(delivery.delivery_tag, multiple=True)
        return messages


def texts(messages):
    return [message.text for message in messages]
