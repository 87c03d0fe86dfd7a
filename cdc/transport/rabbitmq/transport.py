"""The transport's interfaces, each on channels of one connection."""

import secrets
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial

from cdc.config.declarations import Pipeline
from cdc.findings import Finding
from cdc.record import Headers
from cdc.transport.base import Transport, TransportError
from cdc.transport.rabbitmq.checks import check_broker
from cdc.transport.rabbitmq.connection import Channel, Connection
from cdc.transport.rabbitmq.dead_letters import RabbitDeadLetters
from cdc.transport.rabbitmq.publisher import RabbitPublisher
from cdc.transport.rabbitmq.settings import RabbitMQSettings
from cdc.transport.rabbitmq.subscription import RabbitSubscription, subscribe
from cdc.transport.rabbitmq.topology import RabbitTopology


class RabbitMQ(Transport):
    topology: RabbitTopology
    max_record_hint = "Raise max_message_size on the broker and in [rabbitmq]"

    def __init__(self, pipeline: Pipeline, purpose: str) -> None:
        super().__init__(pipeline)
        settings = pipeline.settings.section(RabbitMQSettings)
        self.max_record_bytes = settings.max_message_size
        self._connection = Connection(settings, purpose)
        self.topology = self.locks = RabbitTopology(self._connection, pipeline)
        self._topics: dict[str, Channel] = {}
        self._opening = threading.Lock()

    def publisher(
        self, headers: Headers = (), on_confirmed: Callable[[int], None] = lambda number: None
    ) -> RabbitPublisher:
        return RabbitPublisher(self._connection, headers, on_confirmed)

    def subscribe(self, queues: Sequence[str], prefetch: int) -> RabbitSubscription:
        return subscribe(self._connection, queues, prefetch)

    def notify(self, topic: str, body: bytes) -> None:
        channel = self._channel_for(topic)
        channel.check()
        self._connection.soon(partial(channel.pika.basic_publish, self._exchange(topic), "", body))

    def listen(self, topic: str, on_notice: Callable[[bytes], None]) -> None:
        channel, exchange = self._channel_for(topic), self._exchange(topic)
        queue = f"{exchange}.{secrets.token_hex(4)}"
        channel.request(channel.pika.queue_declare, queue, exclusive=True)
        channel.request(channel.pika.queue_bind, queue, exchange)
        lost = TransportError(f"The queue `{queue}` on {self._connection.address} was deleted.")
        self._connection.soon(partial(channel.pika.add_on_cancel_callback, lambda frame: channel.fail(lost)))
        channel.request(channel.pika.basic_consume, queue, lambda *got: on_notice(got[-1]), auto_ack=True)

    def dead_letters(self) -> closing[RabbitDeadLetters]:
        return closing(RabbitDeadLetters(self.topology))

    def findings(self) -> Iterator[Finding]:
        return check_broker(self.topology)

    def check(self) -> None:
        if self._connection.failure:
            raise self._connection.failure
        for channel in list(self._topics.values()):
            channel.check()

    def close(self) -> None:
        self._connection.close()

    def _exchange(self, topic: str) -> str:
        return f"cdc.{self.pipeline.settings.name}.{topic}"

    def _channel_for(self, topic: str) -> Channel:
        with self._opening:
            if topic not in self._topics:
                channel = Channel(self._connection)
                channel.request(channel.pika.exchange_declare, self._exchange(topic), "fanout", durable=True)
                self._topics[topic] = channel
            return self._topics[topic]
