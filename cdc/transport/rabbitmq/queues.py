"""Requests about single queues and exchanges, and what those that exist were declared with.

AMQP cannot describe one, but a second declaration is refused with the first difference, and changes nothing.
Policies do not show this way.
"""

import re
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from cdc.config.declarations import Pipeline
from cdc.errors import ConfigError
from cdc.transport.base import Backlog, Locks
from cdc.transport.dead_letters import dead_letter_queue
from cdc.transport.rabbitmq.connection import (
    NOT_FOUND,
    PRECONDITION_FAILED,
    RESOURCE_LOCKED,
    Channel,
    ChannelError,
    Connection,
)

QUEUE_TYPE, DELIVERY_LIMIT = "x-queue-type", "x-delivery-limit"
# The only way to say "no limit" to every version: RabbitMQ 3 takes -1 for 0, and 4 takes none for 20.
OUT_OF_REACH = 2**31 - 1
UNLIMITED_QUORUM: dict[str, object] = {QUEUE_TYPE: "quorum", DELIVERY_LIMIT: OUT_OF_REACH}


class Queues(Locks):
    """After a refusal, which closes its channel, the next request opens another."""

    def __init__(self, connection: Connection, pipeline: Pipeline) -> None:
        self.connection = connection
        self.pipeline = pipeline
        self.dead_letters = dead_letter_queue(pipeline.settings.name)
        self._prefix = f"cdc.{pipeline.settings.name}."
        self._channel: Channel | None = None
        self._one_at_a_time = threading.Lock()

    def is_private(self, queue: str) -> bool:
        """Whether cdc named it, so that no other program declares it or publishes to it."""
        return queue.startswith(self._prefix)

    def backlog(self, queue: str) -> Backlog | None:
        reply = self.request_unless(NOT_FOUND, "queue_declare", queue, passive=True)
        return reply and Backlog(reply.message_count, reply.consumer_count)

    def acquire(self, name: str) -> bool:
        """A lock is an exclusive queue."""
        lock = f"{self._prefix}{name}.lock"
        return bool(self.request_unless(RESOURCE_LOCKED, "queue_declare", lock, exclusive=True))

    def release(self, name: str) -> None:
        self.request("queue_delete", f"{self._prefix}{name}.lock")

    def create(self, queue: str) -> None:
        kind = "quorum" if queue == self.dead_letters else self.connection.settings.queue_type
        arguments: dict[str, object] = {QUEUE_TYPE: kind} if kind else {}
        if not self.is_private(queue):
            # Other programs must declare it with the same arguments, so it gets as few as will do.
            if kind == "quorum" and self.connection.major_version >= 4:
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
        except ChannelError as refusal:
            if refusal.code != code:
                raise
            return None

    def request(self, method: str, *arguments: object, **options: object) -> Any:
        with self._one_at_a_time:
            if not self._channel or self._channel.failure:
                self._channel = Channel(self.connection)
            return self._channel.request(getattr(self._channel.pika, method), *arguments, **options)


DEFAULT_DELIVERY_LIMIT = 20  # from RabbitMQ 4
# The broker cuts its refusal at 255 bytes, so after a long name the value is missing and must be tried.
_USUAL_VALUES: dict[str, list[object]] = {QUEUE_TYPE: ["classic", "stream"], DELIVERY_LIMIT: [None, -1]}


@dataclass(frozen=True)
class DeclaredQueue:
    kind: str  # classic, quorum or stream
    broker_version: int
    declared_limit: int | None = None
    has_other_arguments: bool = False
    is_lasting: bool = True  # durable, and does not delete itself

    @property
    def has_misread_limit(self) -> bool:
        """RabbitMQ 3 takes a negative limit, which means none from 4 on, for 0."""
        return self.broker_version < 4 and (self.declared_limit or 0) < 0

    @property
    def delivery_limit(self) -> int | None:
        """How often the broker delivers a message again before it drops it. None is for ever."""
        if self.kind != "quorum":
            return None
        if self.declared_limit is None:
            return DEFAULT_DELIVERY_LIMIT if self.broker_version >= 4 else None
        if self.has_misread_limit:
            return 0
        return self.declared_limit if 0 <= self.declared_limit < OUT_OF_REACH else None


def describe_queue(connection: Connection, queue: str) -> DeclaredQueue | None:
    """The queue must exist, or this makes it. None if the broker does not tell."""
    arguments = dict(UNLIMITED_QUORUM)
    untried: dict[str, Iterator[object]] = {}
    try:
        while refusal := _refusal(connection, "queue_declare", queue, arguments=_given(arguments)):
            name = _differing_property(refusal)
            if name in ("durable", "auto_delete"):
                return DeclaredQueue("classic", connection.major_version, is_lasting=False)
            if name is None:
                return None
            arguments[name] = next(untried.setdefault(name, _possible_values(name, refusal)))
    except (ConfigError, StopIteration):  # an account may use what it may not declare
        return None
    kind, limit = str(arguments.pop(QUEUE_TYPE) or "classic"), arguments.pop(DELIVERY_LIMIT)
    limit = limit if kind == "quorum" and isinstance(limit, int) else None
    return DeclaredQueue(kind, connection.major_version, limit, has_other_arguments=bool(arguments))


def exchange_difference(connection: Connection, exchange: str, kind: str) -> str | None:
    """The name of the first property that differs, such as `durable` or `type`."""
    try:
        refusal = _refusal(connection, "exchange_declare", exchange, exchange_type=kind)
    except ConfigError:
        return None
    return _differing_property(refusal) if refusal else None


def _refusal(connection: Connection, method: str, name: str, **options: object) -> str | None:
    channel = Channel(connection)
    try:
        channel.request(getattr(channel.pika, method), name, durable=True, **options)
    except ChannelError as refusal:
        return refusal.text
    channel.close()
    return None


def _differing_property(refusal: str) -> str | None:
    named = re.search(r"inequivalent arg '([^']+)'", refusal)
    return named[1] if named else None


def _possible_values(name: str, refusal: str) -> Iterator[object]:
    if current := re.search(r"current is (?:the value )?'([^']*)'", refusal):
        text = current[1]
        if re.fullmatch(r"-?\d+", text):
            yield int(text)
        if text in ("true", "false"):
            yield text == "true"
        yield text
    yield from _USUAL_VALUES.get(name, ())


def _given(arguments: dict[str, object]) -> dict[str, object]:
    return {name: value for name, value in arguments.items() if value is not None}
