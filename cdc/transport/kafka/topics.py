"""Looks topics up, and creates those that are missing. One that exists is used as it is."""

import time
from concurrent.futures import Future
from typing import NamedTuple, TypeVar

from confluent_kafka import KafkaError, KafkaException, TopicCollection
from confluent_kafka.admin import AdminClient, ConfigResource, ResourceType  # type: ignore[attr-defined]
from confluent_kafka.cimpl import NewTopic

from cdc.record import Destination
from cdc.transport.base import UndeliveredError
from cdc.transport.kafka.client import Clients
from cdc.worker import current_worker

T = TypeVar("T")

_ANSWER_SECONDS = 10
_POLL_SECONDS = 0.05
_DEFAULT_LIMIT = 1 << 20  # Kafka's own, where the account may not read a topic's
_UNANSWERED = (KafkaError._TIMED_OUT, KafkaError._TRANSPORT, KafkaError.REQUEST_TIMED_OUT)


class Topic(NamedTuple):
    partitions: int
    replicas: int
    config: dict[str, str]  # empty if the account may not read it
    batch_bytes: int  # the largest batch of records that it takes


class Topics:
    def __init__(self, clients: Clients) -> None:
        self._clients = clients
        self._admin = clients.make(AdminClient, clients.settings.properties)

    def close(self) -> None:
        self._admin.__exit__(None, None, None)

    def count_brokers(self) -> int:
        return len(self._answer(self._admin.describe_cluster(request_timeout=_ANSWER_SECONDS)).nodes)

    def describe(self, name: str) -> Topic | None:
        """None if there is no such topic."""
        try:
            asked = self._admin.describe_topics(TopicCollection([name]), request_timeout=_ANSWER_SECONDS)
            partitions = self._answer(asked[name]).partitions
            config = self._config(name)
        except KafkaException as error:
            if error.args[0].code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
                return None
            raise self._clients.refused(f"the topic `{name}`", error.args[0]) from None
        limits = (int(config.get("max.message.bytes", 0)), self._clients.settings.max_message_size)
        limit = min(filter(None, limits), default=_DEFAULT_LIMIT)
        return Topic(len(partitions), len(partitions[0].replicas), config, limit)

    def ensure(self, destination: Destination) -> Topic:
        if topic := self.describe(name := destination.name):
            return topic
        if not self._clients.settings.create_topics:
            raise UndeliveredError(
                f"{self._clients.name} has no topic `{name}`.",
                "Create it, or take `create_topics = false` out of [kafka].",
            )
        # -1 leaves a number to the broker's settings.
        wanted = NewTopic(name, destination.partitions or -1, -1)
        try:
            self._answer(self._admin.create_topics([wanted], request_timeout=_ANSWER_SECONDS)[name])
        except KafkaException as error:
            if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                raise self._clients.refused(f"to create the topic `{name}`", error.args[0]) from None
        # Brokers hear of a new topic a moment after the controller has made it.
        deadline = time.monotonic() + _ANSWER_SECONDS
        while not (topic := self.describe(name)):
            if time.monotonic() > deadline:
                raise self._clients.silence(f"does not show the new topic `{name}`")
            time.sleep(_POLL_SECONDS)
        return topic

    def _config(self, name: str) -> dict[str, str]:
        resource = ConfigResource(ResourceType.TOPIC, name)
        try:
            asked = self._admin.describe_configs([resource], request_timeout=_ANSWER_SECONDS)
            return {key: entry.value for key, entry in self._answer(asked[resource]).items()}
        except KafkaException as error:
            if error.args[0].code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
                raise
            return {}

    def _answer(self, future: Future[T]) -> T:
        """Raises `KafkaException` only for what the cluster itself has said."""
        while True:
            if worker := current_worker.get():
                worker.sleep(0)  # which raises if it is told to stop
            try:
                answer = future.result(_POLL_SECONDS)
            except TimeoutError:
                self._admin.poll(0)
                if refusal := self._clients.refusal():
                    raise refusal from None
            except KafkaException as error:
                if error.args[0].code() >= 0 and error.args[0].code() not in _UNANSWERED:
                    raise
                self._admin.poll(0)
                raise self._clients.failure("does not answer") from None
            else:
                self._clients.forget_complaint()
                return answer
