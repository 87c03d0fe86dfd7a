"""One connection to RabbitMQ. Its own thread keeps heartbeats going while the caller is busy."""

import re
import ssl
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Self

import pika
import pika.channel
from pika import ConnectionParameters, SelectConnection, exceptions, spec

from cdc.closing import Closing
from cdc.config.address import Address
from cdc.errors import CdcError, ConfigError, OutageError
from cdc.logs import log
from cdc.transport.base import RecordTooLargeError, RefusedError, TransportError, UndeliveredError
from cdc.transport.rabbitmq.settings import RabbitMQSettings

_FLAGS_BYTES, _TABLE_SIZE_BYTES = 2, 4


class _LenientProperties(spec.BasicProperties):
    """pika discards a message whose headers nest too deeply, and disconnects if it cannot decode them."""

    def decode(self, encoded: bytes, offset: int = 0) -> Self:
        try:
            super().decode(encoded, offset)
        except Exception:  # pika's decoding errors share no narrower base
            super().decode(_with_empty_headers(encoded[offset:]))
        # pika leaves as bytes what is not UTF-8, and a dead letter needs text.
        if isinstance(self.message_id, bytes):
            self.message_id = self.message_id.decode(errors="ignore")
        if isinstance(self.content_type, bytes):
            self.content_type = self.content_type.decode(errors="ignore")
        return self


def _with_empty_headers(encoded: bytes) -> bytes:
    flags, start = int.from_bytes(encoded[:_FLAGS_BYTES]), _FLAGS_BYTES
    for text_before in (_LenientProperties.FLAG_CONTENT_TYPE, _LenientProperties.FLAG_CONTENT_ENCODING):
        if flags & text_before:
            start += 1 + encoded[start]
    fields = start + _TABLE_SIZE_BYTES
    end = fields + int.from_bytes(encoded[start:fields])
    return encoded[:start] + bytes(_TABLE_SIZE_BYTES) + encoded[end:]


spec.props[_LenientProperties.INDEX] = _LenientProperties  # pika has no such setting for one connection


_HEARTBEAT_SECONDS = 10
_CONNECT_SECONDS = 5
_REPLY_SECONDS = 30
_CLOSE_SECONDS = 1

ACCESS_REFUSED, NOT_FOUND, RESOURCE_LOCKED, PRECONDITION_FAILED = 403, 404, 405, 406


class ChannelError(RefusedError):
    """The broker closed a channel over a request. The connection goes on."""

    def __init__(self, address: Address, code: int, text: str) -> None:
        super().__init__(f"RabbitMQ at {address} refused a request: {text}")
        self.code = code
        self.text = text

    def about_a_record(self) -> RefusedError:
        """What it means to someone who publishes."""
        # The broker does not announce its `max_message_size`, but names it when refusing a message.
        if limit := re.search(r"larger than .*max size (\d+)", self.text):
            return RecordTooLargeError(self.message, int(limit[1]))
        return UndeliveredError(self.message) if self.code == NOT_FOUND else self


class Connection(Closing):
    """Connects to the first address that answers. Once it fails it stays failed: make another."""

    pika: SelectConnection
    _thread: threading.Thread
    _released: bool

    def __init__(self, settings: RabbitMQSettings, purpose: str) -> None:
        self.settings = settings
        self.changed = threading.Condition()
        self.failure: CdcError | None = None
        self.blocked_by: str | None = None
        for address in settings.addresses:
            self.address, self.failure = address, None
            try:
                self._connect(purpose)
                return
            except CdcError as error:
                self.close()
                if not isinstance(error, OutageError):
                    raise
        raise self.failure or self._lost("it does not answer")

    @property
    def major_version(self) -> int:
        major = str((self.pika.server_properties or {}).get("version")).partition(".")[0]
        return int(major) if major.isdigit() else 0

    def soon(self, action: Callable[[], object]) -> None:
        """Run `action` on the connection's thread, where alone pika may be touched."""

        def unless_closed() -> None:
            # Whatever closed the channel or connection has already been recorded as its failure.
            with suppress(exceptions.ChannelWrongStateError, exceptions.ConnectionWrongStateError):
                action()

        if self.failure is None:
            self.pika.ioloop.add_callback_threadsafe(unless_closed)

    def wait(self, done: Callable[[], object], timeout: float) -> bool:
        """Wait for a condition that changes under `changed`. Raises if the connection fails first."""
        with self.changed:
            self.changed.wait_for(lambda: done() or self.failure, timeout)
            if done():
                return True
        if self.failure:
            raise self.failure
        return False

    def wait_for_reply(self, done: Callable[[], object]) -> None:
        if not self.wait(done, _REPLY_SECONDS):
            raise self._lost(f"no reply in {_REPLY_SECONDS} s")

    def notifying(self, callback: Callable[..., object]) -> Callable[..., None]:
        """Wrap a pika callback, so that waiting threads see what it changed."""

        def call(*arguments: object) -> None:
            with self.changed:
                callback(*arguments)
                self.changed.notify_all()

        return call

    def close(self) -> None:
        self.soon(self.pika.close)
        self._thread.join(_CLOSE_SECONDS)
        if self._thread.is_alive():
            # A blocked or frozen broker never answers the goodbye.
            self.soon(partial(self.pika._terminate_stream, exceptions.StreamLostError("abandoned")))
            self._thread.join(_CLOSE_SECONDS)
        if not self._thread.is_alive() and not self._released:
            self._released = True
            self.pika.ioloop.close()

    def _connect(self, purpose: str) -> None:
        opened: list[object] = []
        self._released = False
        self.pika = SelectConnection(
            self._parameters(purpose),
            on_open_callback=self.notifying(opened.append),
            on_open_error_callback=self.notifying(self._on_closed),
            on_close_callback=self.notifying(self._on_closed),
        )
        self.pika.add_on_connection_blocked_callback(self.notifying(self._on_blocked))
        self.pika.add_on_connection_unblocked_callback(self.notifying(self._on_blocked))
        self._thread = threading.Thread(target=self._serve, name=f"rabbitmq {purpose}", daemon=True)
        self._thread.start()
        self.wait_for_reply(lambda: opened)

    def _serve(self) -> None:
        try:
            self.pika.ioloop.start()
        except Exception as error:
            self.notifying(self._on_fault)(error)
            # Until the socket closes, the broker keeps our locks and deliveries from everyone else.
            with suppress(Exception):
                self.pika._terminate_stream(error)
                self.pika.ioloop.start()

    def _parameters(self, purpose: str) -> ConnectionParameters:
        address = self.address
        parameters = ConnectionParameters(
            host=address.host,
            port=address.port,
            virtual_host=address.path or "/",
            credentials=pika.PlainCredentials(address.user or "guest", address.password or "guest"),
            heartbeat=_HEARTBEAT_SECONDS,
            socket_timeout=_CONNECT_SECONDS,
            stack_timeout=_CONNECT_SECONDS * 2,
            client_properties={"connection_name": f"cdc {purpose}"},
        )
        # Whatever the broker holds must be readable: pika ends the connection over a larger body.
        parameters.max_inbound_message_body_size = parameters.MAX_INBOUND_MESSAGE_BODY_SIZE_LIMIT
        if address.scheme == "amqps":
            parameters.ssl_options = pika.SSLOptions(self.settings.tls_context(), address.host)
        return parameters

    def _on_blocked(self, connection: object, frame: Any) -> None:
        self.blocked_by = getattr(frame.method, "reason", None)

    def _on_closed(self, connection: Any, error: BaseException) -> None:
        # pika passes off whatever is raised while it handles a frame as a lost stream.
        cause = error.__cause__ if isinstance(error, exceptions.StreamLostError) else None
        if cause and not isinstance(cause, OSError | exceptions.InvalidFrameError):
            self._on_fault(cause)
        self.failure = self.failure or self._explain(error)
        connection.ioloop.stop()

    def _on_fault(self, error: BaseException) -> None:
        """A mistake in cdc or pika, which waiting does not cure."""
        name = type(error).__name__
        log.error("unexpected failure", exc_info=error)
        self.failure = self.failure or CdcError(
            f"The connection to RabbitMQ at {self.address} failed unexpectedly: {name}.",
            "The log has the traceback. Starting again loses nothing.",
        )

    def _explain(self, error: BaseException) -> CdcError:
        # pika calls any connection lost during login a "probable" refusal, so only the broker's words count.
        said = repr(error)
        if "connection limit" in said:
            return self._lost("its connection limit is reached")
        if "ACCESS_REFUSED" in said or "NOT_ALLOWED" in said:
            return ConfigError(
                f"RabbitMQ at {self.address} refused the user `{self.address.user or 'guest'}` "
                f"on the virtual host `{self.address.path or '/'}`.",
                "Check the user, password and virtual host in [rabbitmq] url.",
            )
        if ssl.SSLCertVerificationError.__name__ in said:
            return self.settings.certificate_error(f"RabbitMQ at {self.address}")
        if "ConnectionRefusedError" in said:
            return self._lost("connection refused")
        return self._lost(getattr(error, "reply_text", None) or type(error).__name__)

    def _lost(self, cause: str) -> TransportError:
        return TransportError(
            f"RabbitMQ at {self.address} does not answer: {cause}.",
            "Check that it is running, and the host and port in [rabbitmq] url.",
        )


class Channel:
    """A channel whose requests are made, and waited for, from another thread."""

    def __init__(self, connection: Connection, publishes: bool = False) -> None:
        self.connection, self._publishes = connection, publishes
        self.failure: CdcError | None = None
        self.on_failure: Callable[[], None] = lambda: None
        opened: list[pika.channel.Channel] = []

        def open_channel() -> None:
            channel = connection.pika.channel(on_open_callback=connection.notifying(opened.append))
            channel.add_on_close_callback(connection.notifying(self._on_closed))

        connection.soon(open_channel)
        connection.wait_for_reply(lambda: opened)
        self.pika = opened[0]

    def request(self, method: Callable[..., object], *arguments: object, **options: object) -> Any:
        """Call a method of `self.pika`, and return the broker's reply."""
        replies: list[Any] = []
        self.connection.soon(
            partial(method, *arguments, **options, callback=self.connection.notifying(replies.append))
        )
        self.connection.wait_for_reply(lambda: replies or self.failure)
        if not replies:
            self.check()
        return replies[0].method

    def wait(self, done: Callable[[], object], timeout: float) -> bool:
        self.connection.wait(lambda: done() or self.failure, timeout)
        if done():
            return True
        self.check()
        return False

    def check(self) -> None:
        if failure := self.failure or self.connection.failure:
            raise failure

    def fail(self, failure: CdcError) -> None:
        self.failure = self.failure or failure
        self.on_failure()

    def close(self) -> None:
        self.connection.soon(self.pika.close)

    def _on_closed(self, channel: object, reason: BaseException) -> None:
        if not isinstance(reason, exceptions.ChannelClosedByBroker):
            return
        if reason.reply_code == ACCESS_REFUSED and "exclusive" not in reason.reply_text:
            self.fail(
                ConfigError(
                    f"RabbitMQ at {self.connection.address} refused a request: {reason.reply_text}",
                    "Give the user configure, write and read permissions on the pipeline's queues and "
                    "exchanges (rabbitmqctl set_permissions). Names may not start with `amq.`.",
                )
            )
        else:
            error = ChannelError(self.connection.address, reason.reply_code, reason.reply_text)
            self.fail(error.about_a_record() if self._publishes else error)
