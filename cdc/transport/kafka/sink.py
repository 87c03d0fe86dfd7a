"""A cluster's topics and publishers, and what `cdc check` says of them."""

from collections.abc import Callable, Iterator

from cdc.config.declarations import ListenerSpec
from cdc.errors import ConfigError
from cdc.findings import Finding, advice, ok, problem
from cdc.record import Destination, Headers
from cdc.transport.base import TransportError
from cdc.transport.kafka.client import Clients
from cdc.transport.kafka.publisher import KafkaPublisher, check_properties
from cdc.transport.kafka.settings import KafkaSettings
from cdc.transport.kafka.topics import Topic, Topics
from cdc.transport.sinks import Sink

_OVERHEAD_BYTES = 256  # of a batch with one record, and of cdc's own headers


class KafkaSink(Sink):
    limit_hint = "Raise the topic's max.message.bytes and any `max_message_size` in [kafka], reload cdc"

    def __init__(self, settings: KafkaSettings) -> None:
        self._clients = Clients(settings)
        self.name = self._clients.name
        check_properties(self._clients)
        self._topics = Topics(self._clients)
        self._known: dict[str, Topic] = {}
        self._publishers: list[KafkaPublisher] = []
        try:
            self._brokers = self._topics.count_brokers()
        except BaseException:
            self.close()
            raise

    def prepare(self, destination: Destination) -> int:
        return self._topic(destination).batch_bytes - _OVERHEAD_BYTES

    def publisher(
        self, headers: Headers = (), on_confirmed: Callable[[int], None] = lambda number: None
    ) -> KafkaPublisher:
        self._publishers.append(KafkaPublisher(self._clients, self._topic, headers, on_confirmed))
        return self._publishers[-1]

    def ping(self) -> None:
        self._topics.count_brokers()

    def close(self) -> None:
        while self._publishers:
            self._publishers.pop().close()
        self._topics.close()

    def findings(self, listeners: list[ListenerSpec]) -> Iterator[Finding]:
        settings = self._clients.settings
        yield ok(f"Connected to {settings.address}. Brokers: {self._brokers}.")
        missing = []
        for listener in listeners:
            for destination in listener.known_sink_destinations():
                if topic := self._topics.describe(destination.name):
                    yield from self._of_topic(destination.name, topic, listener)
                else:
                    missing.append(destination.name)
        if names := ", ".join(dict.fromkeys(missing)):
            yield (
                ok(f"cdc will create these topics: {names}.")
                if settings.create_topics
                else problem(f"These topics do not exist: {names}.", "Create them, or allow `create_topics`.")
            )

    def _topic(self, destination: Destination) -> Topic:
        if destination.name not in self._known:
            try:
                self._known[destination.name] = self._topics.ensure(destination)
            except ConfigError as refusal:
                raise TransportError.of(refusal) from None
        return self._known[destination.name]

    def _of_topic(self, name: str, topic: Topic, listener: ListenerSpec) -> Iterator[Finding]:
        yield ok(f"The topic `{name}` exists. Partitions: {topic.partitions}. Replicas: {topic.replicas}.")
        if listener.partitions not in (None, topic.partitions):
            yield advice(
                f"`{listener.name}` has partitions = {listener.partitions}, and the topic `{name}` has "
                f"{topic.partitions}. It is used as it is.",
                "Set `partitions` to the topic's number.",
            )
        if listener.format == "canal" and "compact" in topic.config.get("cleanup.policy", ""):
            yield problem(
                f"The topic `{name}` is compacted, which needs keys, and Canal's records have none.",
                "Set its cleanup.policy to delete, or use another `format`.",
            )
        if not (topic.config or self._clients.settings.max_message_size):
            yield advice(
                f"The account cannot read the settings of `{name}`, so cdc assumes a limit of 1 MiB.",
                "Grant the account DescribeConfigs on it, or set `max_message_size` in [kafka].",
            )
        if self._brokers > 1 and (topic.replicas == 1 or topic.config.get("min.insync.replicas") == "1"):
            yield advice(
                f"The topic `{name}` can confirm a record that only one broker has.",
                "Give it 3 replicas, and set its min.insync.replicas to 2.",
            )
