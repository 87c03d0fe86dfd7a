"""One Kafka broker that is its own KRaft controller."""

import secrets

from cdc.sandbox.maven import QUICK_START, artifacts, java_home
from cdc.sandbox.server import Server, free_port

ARTIFACTS = ("org.apache.kafka:kafka_2.13:4.1.1", "org.slf4j:slf4j-simple:1.7.36")
_READY = "Kafka Server started"


class Kafka(Server):
    """`settings` are further lines of server.properties."""

    url_form = "kafka://{host}:{port}"

    def __init__(self, *settings: str, heap: str = "512m", quick_start: bool = True) -> None:
        self.java, self.jars = java_home() / "bin/java", artifacts(*ARTIFACTS)
        super().__init__("kafka")
        self.settings = list(settings)
        self.java_options = [f"-Xmx{heap}", *(QUICK_START if quick_start else ())]
        self._controller = f"{self.host}:{free_port()}"
        # By name: the protocol, the port, and the port that clients are told.
        self._listeners = {"PLAINTEXT": ("PLAINTEXT", self.port, self.port)}
        self._starts = 0
        # All that `kafka-storage format` must leave, without the cost of another JVM.
        self.write("data/meta.properties", f"version=1\nnode.id=1\ncluster.id={secrets.token_hex(10)}AA\n")

    def add_listener(self, name: str, protocol: str, port: int, advertised_port: int | None = None) -> None:
        """From the next start. Clients go on to the advertised port, so a proxy needs its own listener."""
        self._listeners[name] = protocol, port, advertised_port or port

    def command(self) -> list[str]:
        file = self.write("server.properties", "\n".join([*self._properties(), *self.settings]) + "\n")
        self._starts = self.log.count(_READY) if (self.directory / "server.log").exists() else 0
        scratch = f"-Djava.io.tmpdir={self.directory}"
        return [
            str(self.java),
            *self.java_options,
            scratch,
            "-cp",
            f"{self.jars}/*",
            "kafka.Kafka",
            str(file),
        ]

    def is_ready(self) -> bool:
        # Its ports open long before it serves them.
        return self.log.count(_READY) > self._starts

    def _properties(self) -> list[str]:
        bound = [f"CONTROLLER://{self._controller}"]
        advertised, protocols = [], ["CONTROLLER:PLAINTEXT"]
        for name, (protocol, port, advertised_port) in self._listeners.items():
            bound.append(f"{name}://{self.host}:{port}")
            advertised.append(f"{name}://{self.host}:{advertised_port}")
            protocols.append(f"{name}:{protocol}")
        return [
            "process.roles=broker,controller",
            "node.id=1",
            f"controller.quorum.voters=1@{self._controller}",
            "controller.listener.names=CONTROLLER",
            f"listeners={','.join(bound)}",
            f"advertised.listeners={','.join(advertised)}",
            f"listener.security.protocol.map={','.join(protocols)}",
            f"log.dirs={self.directory}/data",
            "log.cleaner.dedupe.buffer.size=8388608",
            # The defaults of these need three brokers.
            "offsets.topic.replication.factor=1",
            "transaction.state.log.replication.factor=1",
            "transaction.state.log.min.isr=1",
            "offsets.topic.num.partitions=1",
            "group.initial.rebalance.delay.ms=0",
        ]
