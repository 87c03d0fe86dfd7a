"""Canal's TCP port. Its sockets belong to the process, so that a reload of listeners drops no client."""

import hmac
import re
import secrets
import select
import socket
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from hashlib import sha1
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError

from cdc.canal import protocol
from cdc.canal.destination import MOST_EVENTS, NO_BATCH, CanalDestination, Subscriber, supply
from cdc.canal.protocol import PacketType
from cdc.canal.spec import CanalSpec
from cdc.config.address import Address
from cdc.config.declarations import Pipeline
from cdc.logs import log
from cdc.worker import Worker

MAX_PACKET_BYTES = 64 << 10
_LOGIN_SECONDS = 10
_ATTACH_SECONDS = 3
# Clients sleep for a second after an empty batch, so even "answer now" waits this long for the broker.
_POLL_SECONDS = 0.05
_UNIT_SECONDS = dict(enumerate((1e-9, 1e-6, 1e-3, 1, 60, 3600, 86400)))
_GENERAL_ERROR, _NO_DESTINATION, _NO_BATCH_ID = 400, 401, 402

MOST_CLIENTS = 64
# A destination that a reload has not brought back after this long was removed.
_LINGER_SECONDS = 30
_ACCEPT_RETRY_SECONDS = 0.5
# Finds a client whose machine has vanished in about two minutes.
_KEEPALIVE = {"TCP_KEEPIDLE": 60, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 6, "TCP_NODELAY": 1}


class _RefusedError(Exception):
    def __init__(self, text: str, code: int = _GENERAL_ERROR) -> None:
        self.text, self.code = text, code


class _HangUpError(_RefusedError):
    """The connection cannot go on."""


class _Subscription(NamedTuple):
    destination: CanalDestination
    subscriber: Subscriber


class ClientSession:
    """One client's connection: the handshake, then one request after another."""

    def __init__(
        self, connection: socket.socket, client: str, destinations: Mapping[str, CanalDestination]
    ) -> None:
        self._socket, self._client, self._destinations = connection, client, destinations
        self._seed = secrets.token_bytes(8)
        self._login: Any = None
        self._deadline: float | None = time.monotonic() + _LOGIN_SECONDS
        self._subscriptions: dict[bytes, _Subscription] = {}

    def run(self) -> None:
        """Raises OSError or EOFError when the client goes."""
        try:
            self._send(PacketType.HANDSHAKE, protocol.Handshake(seeds=self._seed))
            while self._answer_next():
                pass
        finally:
            for name in list(self._subscriptions):
                self._leave(name)

    def _answer_next(self) -> bool:
        try:
            try:
                self._answer(protocol.Packet.FromString(self._receive_packet()))
            except DecodeError:
                raise _HangUpError("that is not a packet of Canal's protocol") from None
        except _RefusedError as refusal:
            log.warning("refused a Canal client", client=self._client, reason=refusal.text)
            self._send(PacketType.ACK, protocol.Ack(error_code=refusal.code, error_message=refusal.text))
            return not isinstance(refusal, _HangUpError)
        return True

    def _answer(self, packet: Any) -> None:
        if packet.type == PacketType.AUTHENTICATION:
            self._authenticate(protocol.ClientAuth.FromString(packet.body))
        elif self._login is None:
            raise _HangUpError("authenticate first")
        elif packet.type == PacketType.SUBSCRIPTION:
            self._subscribe(protocol.Sub.FromString(packet.body))
        elif packet.type == PacketType.UNSUBSCRIPTION:
            self._leave(protocol.Sub.FromString(packet.body).destination)
            self._send(PacketType.ACK, protocol.Ack(error_code=0))
        elif packet.type == PacketType.GET:
            self._get(protocol.Get.FromString(packet.body))
        elif packet.type == PacketType.CLIENT_ACK:
            self._acknowledge(protocol.Settle.FromString(packet.body))
        elif packet.type == PacketType.CLIENT_ROLLBACK:
            # Clients send one before they subscribe, and read no reply.
            if found := self._subscriptions.get(protocol.Settle.FromString(packet.body).destination):
                found.destination.roll_back(found.subscriber)
        else:
            raise _RefusedError(f"packet type {packet.type} is not supported")

    def _authenticate(self, login: Any) -> None:
        self._login = login
        if not any(self._may_read(each.spec) for each in list(self._destinations.values())):
            raise _HangUpError("the user or the password is wrong")
        self._deadline = None
        self._socket.settimeout(None)
        self._send(PacketType.ACK, protocol.Ack(error_code=0))

    def _may_read(self, spec: CanalSpec) -> bool:
        if spec.password is None:
            return True
        password, given = spec.password.get_secret_value().encode(), self._login.password
        hashed = sha1(password).digest()
        mask = sha1(self._seed + sha1(hashed).digest()).digest()
        scrambled = bytes(a ^ b for a, b in zip(hashed, mask, strict=True)).hex().encode()
        # Clients up to 1.1.3 send it as it is.
        is_right = hmac.compare_digest(given.lower(), scrambled) or hmac.compare_digest(given, password)
        return is_right and (spec.user is None or self._login.username == spec.user.encode())

    def _subscribe(self, request: Any) -> None:
        if not (request.destination and request.client_id):
            raise _RefusedError("the destination or the client id is missing", _NO_DESTINATION)
        name = request.destination.decode(errors="replace")
        destination = self._destinations.get(name)
        if not (destination and self._may_read(destination.spec)):
            raise _RefusedError(f"there is no [canal.{name[:64]}] on this port for this user")
        try:
            subscriber = Subscriber(request.filter.decode(errors="replace"))
        except (re.error, RecursionError, OverflowError) as error:
            raise _RefusedError(f"the filter is not a list of regular expressions: {error}") from None
        earlier = self._subscriptions.get(request.destination)
        self._subscriptions[request.destination] = _Subscription(destination, subscriber)
        destination.subscribe(subscriber, _ATTACH_SECONDS)
        if earlier:
            earlier.destination.unsubscribe(earlier.subscriber)
        log.info("a Canal client subscribed", client=self._client, destination=name)
        self._send(PacketType.ACK, protocol.Ack(error_code=0))

    def _leave(self, name: bytes) -> None:
        if found := self._subscriptions.pop(name, None):
            found.destination.unsubscribe(found.subscriber)

    def _subscription(self, request: Any) -> _Subscription:
        if not (found := self._subscriptions.get(request.destination)):
            raise _RefusedError("subscribe to the destination first")
        spec = found.destination.spec
        if self._destinations.get(spec.name) is not found.destination or not self._may_read(spec):
            raise _HangUpError("the destination was removed, or its password changed")
        return found

    def _get(self, request: Any) -> None:
        destination, subscriber = self._subscription(request)
        most = min(request.fetch_size, MOST_EVENTS) if request.fetch_size > 0 else MOST_EVENTS
        timeout = request.timeout if request.HasField("timeout") else -1
        unit = _UNIT_SECONDS.get(request.unit, 1e-3) if request.HasField("unit") else 1e-3
        deadline = time.monotonic() + timeout * unit if timeout else float("inf")
        while True:
            batch_id, entries = destination.get(subscriber, most, _POLL_SECONDS)
            # A client that waits says nothing, so a readable socket means that it has gone.
            if batch_id != NO_BATCH or time.monotonic() >= deadline or self._is_readable():
                break
        self._send(PacketType.MESSAGES, protocol.Messages(batch_id=batch_id, entries=entries))

    def _acknowledge(self, request: Any) -> None:
        destination, subscriber = self._subscription(request)
        if not request.batch_id:
            raise _RefusedError("the batch id is missing", _NO_BATCH_ID)
        destination.acknowledge(subscriber, request.batch_id)

    def _is_readable(self) -> bool:
        poll = select.poll()
        poll.register(self._socket, select.POLLIN)
        return bool(poll.poll(0))

    def _receive_packet(self) -> bytes:
        size = int.from_bytes(self._receive(4))
        if size > MAX_PACKET_BYTES:
            raise _HangUpError(f"a packet has {size} bytes, and the limit is {MAX_PACKET_BYTES}")
        return self._receive(size)

    def _receive(self, size: int) -> bytes:
        data = bytearray()
        while len(data) < size:
            if self._deadline:
                self._socket.settimeout(max(self._deadline - time.monotonic(), 0.001))
            if not (block := self._socket.recv(size - len(data))):
                raise EOFError
            data += block
        return bytes(data)

    def _send(self, kind: PacketType, body: Any) -> None:
        packet = protocol.Packet(version=1, type=kind, compression=1, body=body.SerializeToString())
        data = packet.SerializeToString()
        self._socket.sendall(len(data).to_bytes(4) + data)


_lock = threading.Lock()
_ports: dict[Address, "_Port"] = {}


class _Port:
    def __init__(self, address: Address) -> None:
        self.destinations: dict[str, CanalDestination] = {}
        self.offers: dict[str, object] = {}  # the latest for each destination
        self._clients: set[socket.socket] = set()
        self._is_closed = False
        family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        self._socket = socket.create_server((address.host, address.port), family=family)
        threading.Thread(target=self._accept, name=f"canal {address}", daemon=True).start()

    def close(self) -> None:
        self._is_closed = True
        for connection in (self._socket, *self._clients.copy()):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self._socket.close()

    def _accept(self) -> None:
        while not self._is_closed:
            try:
                connection, (host, port, *_) = self._socket.accept()
            except OSError:
                time.sleep(_ACCEPT_RETRY_SECONDS)  # closed, or out of file descriptors for now
                continue
            client = str(Address(host, port))
            if len(self._clients) >= MOST_CLIENTS:
                log.warning("refused a Canal client", client=client, reason=f"{MOST_CLIENTS} are connected")
                connection.close()
                continue
            self._clients.add(connection)
            threading.Thread(target=self._serve, args=(connection, client), daemon=True).start()

    def _serve(self, connection: socket.socket, client: str) -> None:
        try:
            with connection, suppress(OSError, EOFError):
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
                for option in _KEEPALIVE.keys() & vars(socket).keys():
                    connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), _KEEPALIVE[option])
                ClientSession(connection, client, self.destinations).run()
        finally:
            self._clients.discard(connection)


def serve(spec: CanalSpec, pipeline: Pipeline, worker: Worker) -> None:
    with offering(spec) as destination:
        supply(destination, pipeline, worker)


@contextmanager
def offering(spec: CanalSpec) -> Iterator[CanalDestination]:
    """Clients can subscribe to the destination from now until a while after the block ends."""
    offer = object()
    with _lock:
        port = _ports[spec.listen] = _ports.get(spec.listen) or _open(spec)
        destination = port.destinations.setdefault(spec.name, CanalDestination(spec))
        destination.spec, port.offers[spec.name] = spec, offer
    try:
        yield destination
    finally:
        timer = threading.Timer(_LINGER_SECONDS, _withdraw, (spec, offer))
        timer.daemon = True
        timer.start()


def _open(spec: CanalSpec) -> _Port:
    try:
        return _Port(spec.listen)
    except OSError as error:
        raise spec.error(
            f"cannot listen on {spec.listen}: {error.strerror}.",
            "Stop what has that port (Canal itself, or `cdc run` without `--only`), or change `listen`.",
        ) from None


def _withdraw(spec: CanalSpec, offer: object) -> None:
    with _lock:
        port = _ports.get(spec.listen)
        if port and port.offers.get(spec.name) is offer:
            del port.destinations[spec.name], port.offers[spec.name]
            if not port.destinations:
                _ports.pop(spec.listen).close()
