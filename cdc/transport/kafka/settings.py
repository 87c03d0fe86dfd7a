"""`[kafka]`."""

from importlib.util import find_spec
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, ByteSize, Field, PlainValidator, model_validator

from cdc.config.address import Address
from cdc.config.settings import Several, url_with
from cdc.errors import ConfigError
from cdc.transport.sinks import Sink, SinkSection

# What the guarantees rest on, by librdkafka's names.
FIXED_PROPERTIES = {
    "acks": "all",
    "enable.idempotence": "true",
    # Else a batch that fails for good lets later ones of its partition through.
    "enable.gapless.guarantee": "true",
    # An outage is waited out, and capture's window bounds what waits.
    "message.timeout.ms": "0",
    "queue.buffering.max.messages": "0",
    "delivery.report.only.error": False,
    "partitioner": "murmur2_random",  # Java's default
}
_OTHER_NAMES = ("request.required.acks", "delivery.timeout.ms", "transactional.id", "message.max.bytes")


def _as_property(value: object) -> str:
    if not isinstance(value, str | int | float):
        raise ValueError(
            'needs text, a number, true or false. A name with dots goes in quotes: "linger.ms" = 5'
        )
    return str(value).lower() if isinstance(value, bool) else str(value)


def _check_properties(properties: dict[str, str]) -> dict[str, str]:
    for name in properties:
        if name.removeprefix("topic.") in (*FIXED_PROPERTIES, *_OTHER_NAMES):
            raise ValueError(
                f"has `{name}`, which cdc sets so that no change is lost or reordered; take it out"
            )
    return properties


class KafkaSettings(SinkSection):
    SECTION = "kafka"
    EXAMPLE_URL = "kafka://127.0.0.1:9092"
    SINK = "cdc.transport.kafka.sink:KafkaSink"

    url: Several[Annotated[Address, url_with(kafka=9092, kafkas=9093)]] = Field(min_length=1)
    user: str | None = None
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = "PLAIN"
    create_topics: bool = True
    max_message_size: ByteSize | None = Field(default=None, ge=1024, le=1_000_000_000)
    properties: Annotated[
        dict[str, Annotated[str, PlainValidator(_as_property)]], AfterValidator(_check_properties)
    ] = Field(default_factory=dict, repr=False)

    @model_validator(mode="after")
    def _check_access(self) -> Self:
        if len({url.scheme for url in self.url}) > 1:
            raise ValueError("has both kafka:// and kafkas:// in `url`; all brokers need the same")
        if any(url.path for url in self.url):
            raise ValueError("has a path in `url`; a topic is named by its listener")
        if bool(self.login) != bool(self.address.password):
            raise ValueError("has a user or a password alone; SASL needs both")
        if self.address.scheme == "kafka" and (self.ca_file or self.cert_file):
            raise ValueError("has files for TLS, and a `url` without it; start that with kafkas://")
        return self

    @property
    def address(self) -> Address:
        return self._with_password(self.url[0])

    @property
    def login(self) -> str | None:
        return self.user or self.address.user

    def connect(self) -> Sink:
        if not find_spec("confluent_kafka"):
            raise ConfigError(
                "A listener with `topic` needs the package confluent-kafka, which is not installed.",
                "Install binlog-cdc with its `kafka` extra, or run: pip install confluent-kafka",
            )
        return super().connect()
