"""The replication connection: opened by mysql-replication, then read here in large blocks."""

import random
import select
import socket
import ssl
from typing import Any

import pymysql
from pymysql.constants import ER
from pymysqlreplication import BinLogStreamReader
from pymysqlreplication.event import RotateEvent

from cdc.binlog.events import END_AT, FORMAT_DESCRIPTION, HEARTBEATS, TYPE_AT, read_uint16, read_uint32
from cdc.errors import CdcError, OutageError, UnreadableEventError
from cdc.mysql.database import Database, QueryError
from cdc.mysql.position import FIRST_OFFSET, Position
from cdc.mysql.results import read_packet_header
from cdc.mysql.server import SameServerDatabase, missing_grant

_FULL_PACKET = 0xFFFFFF  # the event goes on in the next packet
_EMPTY_PACKET = bytes(3)  # ends an event that fills its last packet exactly
_ERROR_MARK = 0xFF


class PacketSplitter:
    """Cuts the blocks read from a replication connection into events. It does no I/O."""

    def __init__(self) -> None:
        # The error code (0 for a plain end) and text with which the server ended the stream.
        self.ending: tuple[int, str] | None = None
        self._unfinished: list[bytes] = []
        self._missing = 0
        self._event_parts: list[bytes] = []

    def split(self, block: bytes) -> list[bytes]:
        self._unfinished.append(block)
        self._missing -= len(block)
        if self._missing > 0:
            return []
        data = b"".join(self._unfinished)
        events: list[bytes] = []
        start, size, parts = 0, len(data), self._event_parts
        last_start = size - 5
        while start <= last_start:
            low, high, mark = read_packet_header(data, start)  # the mark is 0 for an event
            end = start + 4 + low
            if high or mark or parts or end > size:
                end += high << 16
                if end > size:
                    self._missing = end - size
                    break
                if not self._take_unusual(data, start, end, events):
                    break
            else:
                events.append(data[start + 5 : end])
            start = end
        if parts and data[start:-1] == _EMPTY_PACKET:
            self._take_unusual(data, start, start := size, events)
        self._unfinished = [data[start:]] if start < size else []
        return events

    def _take_unusual(self, data: bytes, start: int, end: int, events: list[bytes]) -> bool:
        """A large event, part of one, or the end of the stream, for which it returns False."""
        parts = self._event_parts
        if not parts and data[start + 4]:
            self.ending = _ending(data[start + 4 : end])
            return False
        parts.append(data[start + (4 if parts else 5) : end])
        if end - start - 4 < _FULL_PACKET:
            events.append(b"".join(parts))
            parts.clear()
        return True


def _ending(payload: bytes) -> tuple[int, str]:
    if len(payload) > 9 and payload[0] == _ERROR_MARK:
        return read_uint16(payload, 1)[0], payload[9:].decode(errors="replace")
    return 0, "the server ended the stream"


BLOCK_BYTES = 256 << 10
_HEARTBEAT_SECONDS = 1
_SILENCE_SECONDS = 8
_LARGEST_REQUESTABLE_OFFSET = 0xFFFFFFFF
_ER_FATAL_ERROR_READING_BINLOG = 1236

_SESSION = [
    # Said even when checksums are off now: an older file may have them.
    "SET @master_binlog_checksum = @@global.binlog_checksum,"
    " @source_binlog_checksum = @@global.binlog_checksum,"
    f" @source_heartbeat_period = {_HEARTBEAT_SECONDS * 10**9},"
    # While the broker holds us up, the server must wait and not hang up.
    " net_write_timeout = 86400"
]


class ReplicationSession:
    def __init__(self, control: SameServerDatabase, start: Position, server_id: int | None) -> None:
        """The server drops an older session with the same `server_id`. None picks a random one."""
        self.is_behind = False  # the last read left more to read
        self._control = control
        self._stream = control.another(session=_SESSION, timeout=_SILENCE_SECONDS)
        self._splitter = PacketSplitter()
        self._silent_seconds = 0.0
        self._first_block = b""
        # The request has 32 bits for the offset. Past that, read from the top and drop what precedes it.
        requested = start.offset if start.offset <= _LARGEST_REQUESTABLE_OFFSET else FIRST_OFFSET
        self._bytes_to_drop, self._dropped_to = start.offset - requested, requested
        try:
            with self._stream.translated_errors():
                self._open(Position(start.file, requested), server_id or random.randrange(1 << 30, 1 << 31))
        except QueryError as error:
            self.close()
            raise self._explain(error.code, error.message) from None

    def read(self, timeout: float) -> list[bytes]:
        """The next events, or none if nothing whole arrives in time."""
        if self._splitter.ending:
            raise self._explain(*self._splitter.ending)
        block, self._first_block = self._first_block or self._receive(timeout), b""
        self._silent_seconds = 0 if block else self._silent_seconds + timeout
        if self._silent_seconds > _SILENCE_SECONDS:
            raise self._explain(0, f"no heartbeat for {_SILENCE_SECONDS} s")
        events = self._splitter.split(block)
        return self._drop_early(events) if self._bytes_to_drop > 0 else events

    def close(self) -> None:
        self._stream.close()

    def _open(self, start: Position, server_id: int) -> None:
        with Database(self._control.settings) as library_control:
            unused = [library_control, self._stream]

            def connect(cursorclass: Any = pymysql.cursors.Cursor, **_: object) -> Any:
                # A third call is the library reconnecting by itself, which we do better.
                if not unused:
                    raise self._explain(0, "the connection closed")
                connection = unused.pop().connection()
                connection.cursorclass = cursorclass
                return connection

            opening = BinLogStreamReader(
                {},
                server_id,
                pymysql_wrapper=connect,
                log_file=start.file,
                log_pos=start.offset,
                resume_stream=True,
                blocking=True,
                slave_heartbeat=_HEARTBEAT_SECONDS,
                only_events=[RotateEvent],
                enable_logging=False,
            ).fetchone()
        if opening is None:
            raise self._explain(0, "the server ended the stream")
        connection: Any = self._stream.connection()
        # PyMySQL's buffer may already hold events. After this one read it is empty for good.
        self._first_block = connection._rfile.read1(BLOCK_BYTES)
        self._socket: socket.socket = connection._sock
        self._socket.setblocking(False)
        self._poll = select.poll()
        self._poll.register(self._socket, select.POLLIN)

    def _receive(self, timeout: float) -> bytes:
        if not self.is_behind and not self._poll.poll(timeout * 1000):
            return b""
        pieces: list[bytes] = []
        size = 0
        try:
            # TLS gives one record of at most 16 KiB a call.
            while size < BLOCK_BYTES and (piece := self._socket.recv(BLOCK_BYTES)):
                pieces.append(piece)
                size += len(piece)
            if not pieces:
                raise self._explain(0, "the connection closed")
        except (BlockingIOError, ssl.SSLWantReadError):
            pass
        except OSError as error:
            raise self._explain(0, str(error)) from None
        self.is_behind = size >= BLOCK_BYTES
        return b"".join(pieces)

    def _drop_early(self, events: list[bytes]) -> list[bytes]:
        kept = []
        for event in events:
            if self._bytes_to_drop <= 0 or event[TYPE_AT] == FORMAT_DESCRIPTION:
                kept.append(event)
            elif event[TYPE_AT] not in HEARTBEATS and (end := read_uint32(event, END_AT)[0]):
                step = (end - self._dropped_to) & 0xFFFFFFFF
                self._dropped_to += step
                self._bytes_to_drop -= step
        return kept

    def _explain(self, code: int, message: str) -> CdcError:
        if code in (ER.SPECIFIC_ACCESS_DENIED_ERROR, ER.ACCESS_DENIED_ERROR):
            return missing_grant(self._control, QueryError(code, "It cannot read the binlog"))
        if code == _ER_FATAL_ERROR_READING_BINLOG and "same server_" not in message:
            return UnreadableEventError(f"the server cannot send it ({message})")
        return OutageError("mysql", f"The binlog stream from {self._control.address} broke: {message}.")
