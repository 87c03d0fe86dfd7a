"""Gathers events into committed transactions. No sockets: events in, transactions out.

- A transaction is handed over only at its commit, without what was rolled back.
- `position` moves past it only once the handler has returned. So inside the handler, and after any
  error, `position`, `gtids` and `prepared` describe the log up to the start of that transaction.
- Rows of unwatched tables are checksummed and never parsed.
"""

import re
import struct
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from msgspec.structs import replace
from zlib_ng.zlib_ng import crc32

from cdc.binlog import events as codes
from cdc.binlog.compression import unpack_payload
from cdc.binlog.events import (
    ANONYMOUS_GTID,
    CHECKSUM_BYTES,
    CHECKSUM_RESIDUE,
    END_AT,
    FLAGS_AT,
    HEADER_BYTES,
    MARIADB_GTID,
    OPENINGS,
    OPERATIONS,
    QUERY,
    TABLE_MAP,
    TYPE_AT,
    XID,
    read_uint32,
)
from cdc.binlog.gtid import GtidSet, gtid_text, read_gtid
from cdc.binlog.statement import parse_statement
from cdc.binlog.table_map import table_name
from cdc.binlog.transactions import Entry, Spool, Transaction
from cdc.errors import UnreadableEventError
from cdc.mysql.position import Position

_SPILL_BYTES = 4 << 20
_ENTRY_OVERHEAD_BYTES = 100
_REMEMBERED_TABLE_MAPS = 20_000
_TABLE_ID_END = HEADER_BYTES + 6
_QUERY_VARIABLES_AT = HEADER_BYTES + 13
_MARIADB_FLAGS_AT, _MARIADB_STANDALONE = HEADER_BYTES + 12, 1
_read_query_sizes = struct.Struct("<27xB2xH").unpack_from
_read_xa_prepare = struct.Struct("<19x?iII").unpack_from
_CONTROL = re.compile(
    rb"(COMMIT$|ROLLBACK$|SAVEPOINT |ROLLBACK TO |XA (?:START|END|COMMIT|ROLLBACK) )(.*)", re.DOTALL
)


class Assembler:
    def __init__(
        self,
        start: Position,
        watches: Callable[[str, str], bool],
        on_commit: Callable[[Transaction], None],
        *,
        gtids: GtidSet | None = None,
        spool_folder: Path | None = None,
        outline: bool = False,
    ) -> None:
        """Passes over transactions already in `gtids`, and those with no entry.

        An `outline` has all of them as they stand in the log, each half of an XA transaction by itself.
        """
        self.gtids = GtidSet() if gtids is None else gtids
        self.prepared: dict[str, Transaction] = {}
        self.file_created: int | None = None
        self._watches, self._on_commit = watches, on_commit
        self._spool_folder, self._outline = spool_folder, outline
        self._file = start.file
        self._resume_from = start.offset
        self._read_to: int = start.offset
        self._checksum_bytes = 0
        self._known_maps: dict[bytes, tuple[bytes, bytes]] = {}
        self._maps: dict[bytes, bytes] = {}  # by table id; empty for an unwatched table
        self._opening = self._payload = b""
        self._has_begun = False
        self._entries: list[Entry] | Spool = []
        self._size = 0
        self._savepoints: dict[str, int] = {}
        self._undone: list[range] = []

    @property
    def position(self) -> Position:
        """Where it is safe to resume: rows cannot be read without the table map before them."""
        return Position(self._file, self._resume_from)

    def feed(self, events: list[bytes]) -> None:
        try:
            self._feed(events)
        except (IndexError, struct.error, ValueError) as error:
            raise UnreadableEventError(
                f"an event is cut short or malformed ({type(error).__name__})"
            ) from error
        # Keeps count inside a transaction of over 4 GiB. From 11.4, MariaDB gives such events the end 0.
        is_in_rows = self._opening and events and events[-1][TYPE_AT] in OPERATIONS
        if is_in_rows and read_uint32(events[-1], END_AT)[0]:
            self._read_past(events[-1])

    def _feed(self, events: list[bytes]) -> None:
        maps, tail = self._maps, self._checksum_bytes
        data_end = -tail or None
        for event in events:
            if not (tail and crc32(event) == CHECKSUM_RESIDUE):
                self._check_without_checksum(event)
            kind = event[TYPE_AT]
            if not self._opening:
                if kind in OPENINGS:
                    self._opening = event
                    self._has_begun = (
                        kind == MARIADB_GTID and not event[_MARIADB_FLAGS_AT] & _MARIADB_STANDALONE
                    )
                else:
                    self._between_transactions(event)
                    tail = self._checksum_bytes
                    data_end = -tail or None
            elif kind == TABLE_MAP:
                # Known by content: a restarted server gives the same ids to other tables.
                body = event[HEADER_BYTES:data_end]
                table_id, definition = self._known_maps.get(body) or self._learn_map(body)
                maps[table_id] = definition
            elif kind == XID:
                self._close(event)
            elif kind == QUERY:
                # A zero byte ends the name of the database, and the text follows.
                if event[-6 - tail : data_end] == b"\0BEGIN":
                    self._has_begun = True
                else:
                    database_size, variables_size = _read_query_sizes(event)
                    self._query(
                        event, event[_QUERY_VARIABLES_AT + variables_size + database_size + 1 : data_end]
                    )
            elif kind in OPERATIONS:
                table_map = maps.get(event[HEADER_BYTES:_TABLE_ID_END])
                if table_map:
                    self._hold(table_map, event)
                elif table_map is None:
                    raise UnreadableEventError("a rows event has no table map before it")
            else:
                self._rare_event(event)

    def _check_without_checksum(self, event: bytes) -> None:
        if read_uint32(event, codes.SIZE_AT)[0] != len(event) or len(event) < HEADER_BYTES:
            raise UnreadableEventError("an event does not have the size that it states")
        # A format description says itself whether it has one, and what the sender makes up may have none.
        is_exempt = event[TYPE_AT] == codes.FORMAT_DESCRIPTION or _is_made_up(event)
        if self._checksum_bytes and not is_exempt:
            raise UnreadableEventError("an event's checksum is wrong")

    def _learn_map(self, body: bytes) -> tuple[bytes, bytes]:
        if len(self._known_maps) >= _REMEMBERED_TABLE_MAPS:
            self._known_maps.clear()
        # Without its id and flags, which come and go, one table keeps one decoder.
        definition = bytes(8) + body[8:] if self._watches(*table_name(body)) else b""
        known = self._known_maps[body] = body[:6], definition
        return known

    def _hold(self, table_map: bytes, event: bytes) -> None:
        self._entries.append((table_map, event))
        self._size += len(event) + _ENTRY_OVERHEAD_BYTES
        if self._size > _SPILL_BYTES and isinstance(self._entries, list):
            self._entries = Spool(self._entries, self._spool_folder)

    def _query(self, event: bytes, sql: bytes) -> None:
        control = _CONTROL.match(sql)
        verb, name = (control[1].strip(), control[2]) if control else (b"", b"")
        match verb:
            case b"":
                self._hold(b"", event)
                if not self._has_begun:
                    self._close(event)
            case b"COMMIT":
                self._close(event)
            case b"ROLLBACK":
                self._undo(0)
                self._close(event)
            case b"SAVEPOINT":
                self._savepoints[_savepoint(name)] = len(self._entries)
            case b"ROLLBACK TO":
                # One set before anything was logged may itself be missing from the log.
                self._undo(self._savepoints.get(_savepoint(name), 0))
            case b"XA START":
                self._has_begun = True
            case b"XA COMMIT" | b"XA ROLLBACK":
                self._finish_prepared(event, name.decode().lower(), commit=verb == b"XA COMMIT")

    def _undo(self, first: int) -> None:
        while self._undone and self._undone[-1].start >= first:
            self._undone.pop()
        self._undone.append(range(first, len(self._entries)))

    def _rare_event(self, event: bytes) -> None:
        kind = event[TYPE_AT]
        if kind == codes.TRANSACTION_PAYLOAD and not self._payload:
            self._unpack(event)
        elif kind == codes.XA_PREPARE:
            self._prepare(event)
        elif kind in (codes.COMPRESSED_QUERY, codes.EXECUTE_LOAD_QUERY):
            statement = parse_statement(event, len(event) - self._checksum_bytes, self.position)
            self._query(event, statement.sql.encode(errors="replace"))
        elif kind == codes.ROTATE and _is_made_up(event):
            # The file ends in mid-transaction: the server crashed there, and rolled it back.
            self._forget_transaction()
            self._between_transactions(event)
        elif kind not in codes.ANNOTATIONS and not _is_made_up(event):
            _refuse_unless_ignorable(event, "inside")

    def _unpack(self, payload: bytes) -> None:
        outer_checksum_bytes, self._checksum_bytes, self._payload = self._checksum_bytes, 0, payload
        for events in unpack_payload(payload, len(payload) - outer_checksum_bytes):
            self._feed(events)
        if self._opening:
            raise UnreadableEventError("a compressed transaction has no end")
        self._checksum_bytes, self._payload = outer_checksum_bytes, b""

    def _prepare(self, event: bytes) -> None:
        one_phase, format_id, global_size, branch_size = _read_xa_prepare(event)
        names = event[HEADER_BYTES + 13 :][: global_size + branch_size]
        xid = f"x'{names[:global_size].hex()}',x'{names[global_size:].hex()}',{format_id}"

        def keep(transaction: Transaction) -> None:
            self.prepared[xid] = transaction

        self._close(event, None if one_phase else keep)

    def _finish_prepared(self, event: bytes, xid: str, commit: bool) -> None:
        def finish(ending: Transaction) -> None:
            # It keeps the position of its prepare, from which a replay sends it again.
            prepared = self.prepared.get(xid) or replace(ending, unread_xid=xid)
            if commit and (prepared.entries or prepared.unread_xid):
                self._on_commit(
                    replace(prepared, opening=ending.opening, closing=event, xa_commit=ending.position)
                )
            self.prepared.pop(xid, None)

        self._close(event, finish)

    def _close(self, event: bytes, handle_xa: Callable[[Transaction], None] | None = None) -> None:
        opening, entries = self._opening, self._entries
        gtid = None if opening[TYPE_AT] == ANONYMOUS_GTID else read_gtid(opening)
        if (entries or handle_xa or self._outline) and not (gtid and self.gtids.has_seen(gtid)):
            if self._undone:
                entries = Spool(_without_undone_rows(entries, self._undone), self._spool_folder)
            handle = handle_xa if handle_xa and not self._outline else self._on_commit
            position, name = f"{self._file}:{self._resume_from}", gtid and gtid_text(gtid)
            handle(Transaction(position, name, opening, event, entries, self._checksum_bytes, self._size))
        if gtid:
            self.gtids.add(gtid)
        self._resume_from = self._read_past(self._payload or event)
        self._forget_transaction()

    def _forget_transaction(self) -> None:
        self._opening = b""
        self._maps.clear()
        if self._size:
            self._entries, self._size = [], 0
        if self._savepoints or self._undone:
            self._savepoints, self._undone = {}, []

    def _read_past(self, event: bytes) -> int:
        end = read_uint32(event, END_AT)[0]
        if end < self._read_to:
            end = self._read_to + (end - self._read_to) % (1 << 32)  # the header has only 32 bits for it
        self._read_to = end
        return end

    def _between_transactions(self, event: bytes) -> None:
        kind = event[TYPE_AT]
        if kind == codes.ROTATE:
            end = len(event) - (CHECKSUM_BYTES if crc32(event) == CHECKSUM_RESIDUE else 0)
            self._file, self.file_created = event[HEADER_BYTES + 8 : end].decode(), None
            self._resume_from = self._read_to = codes.read_uint64(event, HEADER_BYTES)[0]
            return
        if kind == codes.FORMAT_DESCRIPTION:
            self._checksum_bytes = _checksum_bytes_declared_by(event)
            self.file_created = read_uint32(event, codes.TIME_AT)[0]
        elif _is_made_up(event):
            return
        elif kind not in codes.BETWEEN_TRANSACTIONS:
            _refuse_unless_ignorable(event, "outside")
        # What opens a file is sent again when a session starts in its middle.
        if read_uint32(event, END_AT)[0] - len(event) == self._read_to:
            self._resume_from = self._read_past(event)


def _checksum_bytes_declared_by(description: bytes) -> int:
    version, header_bytes = description[HEADER_BYTES], description[HEADER_BYTES + 56]
    if (version, header_bytes) != (4, HEADER_BYTES):
        raise UnreadableEventError("the file's format description is not that of binlog version 4")
    algorithm = description[-CHECKSUM_BYTES - 1]
    if not algorithm:
        return 0
    as_summed = bytearray(description)
    as_summed[FLAGS_AT] &= ~codes.IN_USE_FLAG
    if algorithm != 1 or crc32(as_summed) != CHECKSUM_RESIDUE:
        raise UnreadableEventError("the checksum of the file's format description is wrong")
    return CHECKSUM_BYTES


def _is_made_up(event: bytes) -> bool:
    """Heartbeats, and the rotation that opens each file, are in no file and have no time."""
    return event[TYPE_AT] in (codes.ROTATE, *codes.HEARTBEATS) and not read_uint32(event, codes.TIME_AT)[0]


def _refuse_unless_ignorable(event: bytes, where: str) -> None:
    if event[TYPE_AT] == codes.INCIDENT:
        raise UnreadableEventError("the server logged an incident: it made changes that it could not log")
    if not event[FLAGS_AT] & codes.IGNORABLE_FLAG:
        raise UnreadableEventError(f"cdc cannot read an event of type {event[TYPE_AT]} {where} a transaction")


def _savepoint(name: bytes) -> str:
    return name.decode(errors="replace").strip('`"').casefold()


def _without_undone_rows(entries: Iterable[Entry], undone: list[range]) -> Iterator[Entry]:
    """Statements stay: on a table with no transactions, theirs is a change that was not undone."""
    remaining = undone[::-1]
    for index, (table_map, event) in enumerate(entries):
        while remaining and index >= remaining[-1].stop:
            remaining.pop()
        if not (table_map and remaining and index in remaining[-1]):
            yield table_map, event
