"""A committed transaction, with its watched rows and its statements still as events."""

import struct
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from cdc.binlog.events import ANONYMOUS_GTID
from cdc.binlog.gtid import read_commit_micros
from cdc.binlog.statement import Statement, parse_statement
from cdc.errors import CdcError
from cdc.mysql.position import Position

# A rows event with the table map it belongs to, or a statement with an empty one.
Entry = tuple[bytes, bytes]

_SIZES = struct.Struct("<II")


class Spool:
    """Holds a large transaction on disk until its end is seen, in place of a list of entries.

    Its file has no name, so nothing is left after a crash.
    """

    def __init__(self, entries: Iterable[Entry], folder: Path | None) -> None:
        self._folder = folder
        self._count = 0
        with self._disk_errors():
            self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115 (closed when dropped)
        for entry in entries:
            self.append(entry)

    def append(self, entry: Entry) -> None:
        with self._disk_errors():
            self._file.writelines((_SIZES.pack(*map(len, entry)), *entry))
        self._count += 1

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Entry]:
        offset = 0
        for _ in range(self._count):
            with self._disk_errors():
                self._file.seek(offset)  # another pass may be under way
                map_size, event_size = _SIZES.unpack(self._file.read(_SIZES.size))
                entry = self._file.read(map_size), self._file.read(event_size)
            offset += _SIZES.size + map_size + event_size
            yield entry

    @contextmanager
    def _disk_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise CdcError(
                f"A large transaction cannot be held in {self._folder or tempfile.gettempdir()}: "
                f"{error.strerror}.",
                "Give that folder as much free space as the transaction takes in the binlog.",
            ) from None


class Transaction(msgspec.Struct, gc=False):
    position_text: str  # where it begins
    gtid: str | None
    opening: bytes
    closing: bytes
    entries: list[Entry] | Spool
    checksum_bytes: int  # at the end of each entry's event
    size: int = 0  # of its entries, in bytes
    xa_commit: Position | None = None  # an XA transaction commits later than it begins
    unread_xid: str | None = None  # it was prepared before reading began, so its entries are missing

    @classmethod
    def made_up(cls, position_text: str) -> "Transaction":
        """For rows that no transaction stands behind. It bears the present time."""
        header = struct.pack("<IB14x", int(time.time()), ANONYMOUS_GTID)
        return cls(position_text, None, header, header, [], 0)

    @property
    def position(self) -> Position:
        file, _, offset = self.position_text.rpartition(":")
        return Position(file, int(offset))

    @property
    def commit_micros(self) -> int:
        return read_commit_micros(self.opening)

    def statement(self, event: bytes) -> Statement:
        return parse_statement(event, len(event) - self.checksum_bytes, self.position)
