"""A Kafka broker as a test sees it: behind a link that can be cut, and with its topics' records."""

import json
from typing import NamedTuple

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaException, TopicPartition
from confluent_kafka.admin import (
    AclBinding,
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewTopic,
    OffsetSpec,
)
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    load_pem_private_key,
)

from cdc.sandbox import free_port
from cdc.sandbox.kafka import Kafka
from tests.support.proxy import Proxy
from tests.support.waiting import wait_until

PASSWORD = "kafka-s3cret"
_PLAIN = "org.apache.kafka.common.security.plain.PlainLoginModule"
_SCRAM = "org.apache.kafka.common.security.scram.ScramLoginModule"


class Received(NamedTuple):
    partition: int
    key: str | None
    value: bytes | None
    headers: dict

    @property
    def json(self):
        return None if self.value is None else json.loads(self.value)


class Cluster(Kafka):
    """`link` is a proxy with a `url`. With `certificates`, `secure_url` needs TLS and SASL."""

    def __init__(self, *settings, certificates=None, **options):
        super().__init__(*settings, **options)
        self.link = Proxy(behind := free_port())
        self.link.url = f"kafka://{self.host}:{self.link.port}"
        self.add_listener("LINKED", "PLAINTEXT", behind, self.link.port)
        if certificates:
            self._secure(certificates)
        self._connection = {"bootstrap.servers": f"{self.host}:{self.port}", "log_level": 0}
        self._admin = None

    def close(self):
        self._admin = None
        self.link.close()
        super().close()

    @property
    def admin(self):
        if self._admin is None:
            self._admin = AdminClient(self._connection | {"reconnect.backoff.max.ms": 200})
        return self._admin

    def create(self, topic, partitions=1, **config):
        """Write `max_message_bytes` for max.message.bytes."""
        config = {name.replace("_", "."): str(value) for name, value in config.items()}
        self.admin.create_topics([NewTopic(topic, partitions, config=config)])[topic].result()
        wait_until(lambda: self.partitions(topic))

    def configure(self, topic, name, value):
        entry = ConfigEntry(name, str(value), incremental_operation=AlterConfigOpType.SET)
        resource = ConfigResource("topic", topic, incremental_configs=[entry])
        self.admin.incremental_alter_configs([resource])[resource].result()
        asked = ConfigResource("topic", topic)
        wait_until(lambda: self.admin.describe_configs([asked])[asked].result()[name].value == str(value))

    def grant(self, user, topic, operation):
        binding = AclBinding("topic", topic, "literal", f"User:{user}", "*", operation, "allow")
        self.admin.create_acls([binding])[binding].result()

    def topics(self):
        try:
            return self.admin.list_topics(timeout=60).topics
        except KafkaException as error:  # just after a restart. A wait takes this for "not yet".
            raise AssertionError(error) from None

    def partitions(self, topic):
        found = self.topics().get(topic)
        return len(found.partitions) if found else 0

    def count(self, topic):
        """Of all the records that it has ever taken."""
        ends = {
            TopicPartition(topic, number): OffsetSpec.latest() for number in range(self.partitions(topic))
        }
        answers = self.admin.list_offsets(ends, request_timeout=60).values() if ends else ()
        assert not any(each.exception() for each in answers), "a partition has no leader yet"
        return sum(each.result().offset for each in answers)

    def read(self, topic, count):
        """All of its records, once it has `count` or more. By partition, and each in its order."""
        total = wait_until(lambda: (found := self.count(topic)) >= count and found, timeout=120)
        partitions, received = range(self.partitions(topic)), []
        options = {"group.id": "tests", "enable.auto.commit": False, "fetch.wait.max.ms": 20}
        with Consumer(self._connection | options) as consumer:
            consumer.assign([TopicPartition(topic, number, OFFSET_BEGINNING) for number in partitions])

            def has_all():
                while messages := consumer.consume(10_000, 0.05):
                    received.extend(_received(each) for each in messages if not each.error())
                return len(received) >= total

            wait_until(has_all, timeout=120)
        return sorted(received, key=lambda each: each.partition)

    def _secure(self, certificates):
        self.add_listener("SECURE", "SASL_SSL", port := free_port())
        self.secure_url = f"kafkas://{self.host}:{port}"
        keystore = self.write("keystore.pem", _as_pkcs8(certificates.key) + certificates.cert.read_text())
        self.settings += [
            "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users=User:ANONYMOUS",  # all but those who come through this listener
            "ssl.keystore.type=PEM",
            f"ssl.keystore.location={keystore}",
            "ssl.truststore.type=PEM",
            f"ssl.truststore.location={certificates.ca}",
            "listener.name.secure.ssl.client.auth=required",
            "sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-512",
            f'listener.name.secure.plain.sasl.jaas.config={_PLAIN} required user_cdc="{PASSWORD}";',
            f"listener.name.secure.scram-sha-512.sasl.jaas.config={_SCRAM} required;",
        ]


def _as_pkcs8(key_file):
    """Java reads no other form."""
    key = load_pem_private_key(key_file.read_bytes(), None)
    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()


def _received(message):
    key, headers = message.key(), {name: value.decode() for name, value in message.headers() or ()}
    return Received(message.partition(), key and key.decode(), message.value(), headers)
