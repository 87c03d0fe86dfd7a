"""The transport's interfaces, each on channels of one connection."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing

from cdc.config.declarations import Pipeline
from cdc.findings import Finding
from cdc.record import Headers
from cdc.transport.base import Transport
from cdc.transport.rabbitmq.checks import check_broker
from cdc.transport.rabbitmq.connection import Connection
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

    def publisher(
        self, headers: Headers = (), on_confirmed: Callable[[int], None] = lambda number: None
    ) -> RabbitPublisher:
        return RabbitPublisher(self._connection, headers, on_confirmed)

    def subscribe(self, queues: Sequence[str], prefetch: int) -> RabbitSubscription:
        return subscribe(self._connection, queues, prefetch)

    def dead_letters(self) -> closing[RabbitDeadLetters]:
        return closing(RabbitDeadLetters(self.topology))

    def findings(self) -> Iterator[Finding]:
        return check_broker(self.topology)

    def check(self) -> None:
        if self._connection.failure:
            raise self._connection.failure

    def close(self) -> None:
        self._connection.close()
