"""Requests about single queues. After a refusal, which closes its channel, the next opens another."""

from typing import Any

from cdc.broker.link import NOT_FOUND, PRECONDITION_FAILED, RESOURCE_LOCKED, Channel, Connection, Refused
from cdc.config.declarations import Pipeline

QUEUE_TYPE, DELIVERY_LIMIT = "x-queue-type", "x-delivery-limit"
# The only way to say "no limit" to every version: RabbitMQ 3 takes -1 for 0, and 4 takes none for 20.
OUT_OF_REACH = 2**31 - 1
UNLIMITED_QUORUM: dict[str, object] = {QUEUE_TYPE: "quorum", DELIVERY_LIMIT: OUT_OF_REACH}


def dead_letter_queue(pipeline: str) -> str:
    return f"cdc.{pipeline}.dead"


class Queues:
    def __init__(self, link: Connection, pipeline: Pipeline) -> None:
        self.link = link
        self.pipeline = pipeline
        self.dead_letters = dead_letter_queue(pipeline.settings.name)
        self._prefix = f"cdc.{pipeline.settings.name}."
        self._channel = Channel(link)

    def is_private(self, queue: str) -> bool:
        """Whether cdc named it, so that no other program declares it or publishes to it."""
        return queue.startswith(self._prefix)

    def inspect(self, queue: str) -> tuple[int, int] | None:
        """The number of ready messages and of consumers, or None if there is no such queue."""
        reply = self.request_unless(NOT_FOUND, "queue_declare", queue, passive=True)
        return reply and (reply.message_count, reply.consumer_count)

    def claim(self, name: str) -> bool:
        """Become the one process that holds `name`, until this link closes."""
        lock = f"{self._prefix}{name}.lock"
        return bool(self.request_unless(RESOURCE_LOCKED, "queue_declare", lock, exclusive=True))

    def create(self, queue: str) -> None:
        kind = "quorum" if queue == self.dead_letters else self.link.settings.queue_type
        arguments: dict[str, object] = {QUEUE_TYPE: kind} if kind else {}
        if not self.is_private(queue):
            # Other programs must declare it with the same arguments, so it gets as few as will do.
            if kind == "quorum" and self.link.major_version >= 4:
                arguments[DELIVERY_LIMIT] = -1
        elif kind == "quorum":
            arguments = UNLIMITED_QUORUM
        elif kind is None:
            # AMQP cannot ask for the virtual host's default type, but only a quorum queue takes a limit.
            limit = {DELIVERY_LIMIT: OUT_OF_REACH}
            if self.request_unless(
                PRECONDITION_FAILED, "queue_declare", queue, durable=True, arguments=limit
            ):
                return
            arguments = {QUEUE_TYPE: "classic"}
        self.request("queue_declare", queue, durable=True, arguments=arguments)

    def request_unless(self, code: int, method: str, *arguments: object, **options: object) -> Any:
        try:
            return self.request(method, *arguments, **options)
        except Refused as refusal:
            if refusal.code != code:
                raise
            return None

    def request(self, method: str, *arguments: object, **options: object) -> Any:
        if self._channel.failure:
            self._channel = Channel(self.link)
        return self._channel.request(getattr(self._channel.pika, method), *arguments, **options)
