"""What librdkafka's clients are made from, and what their complaints mean."""

import logging
import re
from collections.abc import Callable
from typing import Any, TypeVar

from confluent_kafka import KafkaError, KafkaException

from cdc.errors import CdcError, ConfigError
from cdc.transport.base import TransportError, UndeliveredError
from cdc.transport.kafka.settings import KafkaSettings

T = TypeVar("T")

_HINTS = {
    "uthorization failed": "Grant the account Describe and Write on its topics, and Create on new ones.",
    "Local: Unknown": "If it was deleted, its records are gone. `cdc sync LISTENER` sends the present rows.",
    "size too large": "Set `max_message_size` in [kafka] to the topic's max.message.bytes.",
    "validate record": "A compacted topic needs keys. Canal's format and keyless tables give none.",
}


class Clients:
    """Makes clients of one cluster, and keeps the last reason why one of them could not reach it."""

    def __init__(self, settings: KafkaSettings) -> None:
        self.settings = settings
        self.name = f"Kafka at {settings.address}"
        self._complaint: KafkaError | None = None

    def make(self, kind: Callable[[dict[str, Any]], T], properties: dict[str, Any]) -> T:
        try:
            return kind(self._connection() | properties)
        except KafkaException as error:
            # Its text may quote a value, and that may be a secret.
            found = re.search(r'(?:property:? "|^[^"]*?`)([a-z0-9._]+)["`]', error.args[0].str())
            raise ConfigError(
                f"The Kafka client refuses {f'`{found[1]}`' if found else 'the settings'} in [kafka].",
                "`properties` takes the names and values in librdkafka's CONFIGURATION.md.",
            ) from None

    def refusal(self) -> ConfigError | None:
        """Why trying again cannot help, if that is so. A client complains while it is polled."""
        code, said = (self._complaint.code(), self._complaint.str()) if self._complaint else (None, "")
        if code == KafkaError._SSL and "certificate verify failed" in said:
            return self.settings.certificate_error(self.name)
        # A link that breaks during the exchange has the same code.
        if code == KafkaError._AUTHENTICATION and re.search("Authentication failed|Unsupported SASL", said):
            return ConfigError(
                f"{self.name} refused the user, the password or SASL {self.settings.sasl_mechanism}.",
                "Check the user, `password` and `sasl_mechanism` in [kafka].",
            )
        return None

    def silence(self, problem: str) -> TransportError:
        said = self._complaint and re.sub(r" \(after \d+ms.*", "", self._complaint.str())
        return TransportError(
            f"{self.name} {problem}.",
            "Check that it is running, that its advertised listeners can be reached from here, and whether "
            f"it needs kafkas:// or a user in [kafka] url.{f' The client last said: {said}' if said else ''}",
        )

    def refused(self, what: str, error: KafkaError) -> UndeliveredError:
        """A producer that has given up tells the cause only in its text."""
        said = re.sub(r" \(broker \d+ PID.*", "", error.str())
        hints = (hint for words, hint in _HINTS.items() if words in said)
        return UndeliveredError(
            f"{self.name} refuses {what}: {said}.", next(hints, "If this lasts, see the broker's log.")
        )

    def failure(self, problem: str) -> CdcError:
        return self.refusal() or self.silence(problem)

    def forget_complaint(self) -> None:
        self._complaint = None

    def _on_error(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN and not self.refusal():
            self._complaint = error

    def _connection(self) -> dict[str, Any]:
        settings = self.settings
        has_tls = settings.address.scheme == "kafkas"
        properties: dict[str, Any] = {
            "bootstrap.servers": ",".join(map(str, settings.url)),
            "client.id": "cdc",
            "security.protocol": "sasl_" * bool(settings.login) + ("ssl" if has_tls else "plaintext"),
            "socket.keepalive.enable": True,
            "reconnect.backoff.max.ms": 1000,
            "allow.auto.create.topics": False,  # a broker would not give them a listener's `partitions`
            "enable.metrics.push": False,
            "log_level": 0,
            "logger": logging.getLogger("confluent_kafka"),  # or it writes to stderr, in a format of its own
            "error_cb": self._on_error,
        }
        if settings.login:
            properties["sasl.mechanism"] = settings.sasl_mechanism
            properties["sasl.username"], properties["sasl.password"] = (
                settings.login,
                settings.address.password,
            )
        if has_tls:
            settings.tls_context()  # for its clear error about unreadable files
            key_file = settings.key_file or settings.cert_file
            files = {"ca": settings.ca_file or "probe", "certificate": settings.cert_file, "key": key_file}
            properties |= {f"ssl.{role}.location": str(file) for role, file in files.items() if file}
        return properties
