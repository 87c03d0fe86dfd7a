"""Declares the queues, exchanges and bindings that a pipeline names. What exists is used as it is.

The exceptions are queues that would lose messages: ours are converted, and others are refused.
"""

from collections import deque
from collections.abc import Collection

from cdc.config.declarations import ListenerSpec
from cdc.errors import FatalError
from cdc.transport.base import Topology
from cdc.transport.rabbitmq.connection import NOT_FOUND, ChannelError
from cdc.transport.rabbitmq.conversion import (
    convert_dead_letters_unless_blocked,
    convert_outdated,
    is_outdated,
)
from cdc.transport.rabbitmq.queues import DeclaredQueue, Queues, describe_queue


class RabbitTopology(Queues, Topology):
    def declare(self, queues: Collection[str] | None = None) -> list[str]:
        listeners = self._exchange_listeners(queues)
        queues = self.pipeline.queues() if queues is None else queues
        # Before any conversion, so that a start that is refused changes nothing.
        self._refuse_lossy([queue for queue in queues if self.backlog(queue)])
        convert_outdated(self, list(queues))
        convert_dead_letters_unless_blocked(self)
        created = [queue for queue in queues if self._declare_queue(queue)]
        self._refuse_lossy(created)  # the virtual host's default may have made streams of them
        self._declare_queue(self.dead_letters)
        for exchange, kind in {listener.exchange: listener.exchange_type for listener in listeners}.items():
            if exchange and not self.has_exchange(exchange):
                self.request("exchange_declare", exchange, kind, durable=True)
        self._bind(queues)
        return created

    def restore(self, lost: deque[str]) -> None:
        """A missing exchange is an outage: made here, it would take messages before it had queues."""
        queues, created = self.pipeline.queues(), []
        try:
            for queue in queues:
                if self._declare_queue(queue):
                    created.append(queue)
            self._bind(queues)
        except ChannelError as error:
            raise error.about_a_record() from None
        finally:
            lost += created

    def purge(self, queue: str) -> None:
        self.request("queue_purge", queue)

    def has_exchange(self, exchange: str) -> bool:
        return bool(self.request_unless(NOT_FOUND, "exchange_declare", exchange, passive=True))

    def refusal(self, queue: str, declared: DeclaredQueue) -> FatalError | None:
        """Why the queue must not be used, if it loses messages at any stop and cdc cannot convert it."""
        if declared.has_misread_limit and not is_outdated(self, queue, declared):
            return FatalError(
                f"The queue `{queue}` has x-delivery-limit = {declared.declared_limit}, which RabbitMQ 3 "
                "takes for 0: a message is dropped if its consumer stops before acknowledging it. "
                "cdc does not replace a queue that other programs may declare or bind.",
                f"Stop what publishes to it, let its consumers (or cdc's earlier release) empty it, run "
                f"`rabbitmqctl delete_queue -p {self.connection.address.path or '/'} {queue}`, "
                "and start again. Or upgrade RabbitMQ to 4.",
            )
        if declared.kind == "stream" and any(
            queue in each.input_queues() for each in self.pipeline.consumers
        ):
            return FatalError(
                f"The queue `{queue}` is a stream, so cdc would miss what arrives while it is stopped. "
                "It needs a classic or quorum queue.",
                "Delete the stream, and set `queue_type` in [rabbitmq].",
            )
        return None

    def _refuse_lossy(self, queues: list[str]) -> None:
        for queue in queues:
            if (declared := describe_queue(self.connection, queue)) and (
                refusal := self.refusal(queue, declared)
            ):
                raise refusal

    def _exchange_listeners(self, queues: Collection[str] | None) -> list[ListenerSpec]:
        return [
            listener
            for listener in self.pipeline.listeners
            if listener.declares_exchange
            and (queues is None or any(each in queues for each in listener.queues))
        ]

    def _bind(self, queues: Collection[str]) -> None:
        for binding in {
            (queue, listener.exchange, listener.binding_key)
            for listener in self._exchange_listeners(queues)
            for queue in listener.queues
            if queue in queues
        }:
            self.request("queue_bind", *binding)

    def _declare_queue(self, queue: str) -> bool:
        # Passively first: declaring with other arguments than a queue has is an error.
        if self.backlog(queue):
            return False
        self.create(queue)
        return True
