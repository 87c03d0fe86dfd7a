"""One MySQL server as a source of transactions, and short passes over its log."""

from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Self

from cdc.binlog.assembler import Assembler
from cdc.binlog.events import FORMAT_DESCRIPTION, TIME_AT, TYPE_AT, read_uint32
from cdc.binlog.gtid import GtidSet, read_gtid
from cdc.binlog.replication import ReplicationSession
from cdc.binlog.statement import Statement
from cdc.binlog.transactions import Transaction
from cdc.config.settings import MySQLSettings
from cdc.errors import FatalError, UnreadableEventError
from cdc.mysql.position import FIRST_OFFSET, Position
from cdc.mysql.server import SameServerDatabase, Server, ask_about_logs, log_end, log_files
from cdc.worker import beat

_READ_SECONDS = 0.5


def _nothing(database: str, table: str) -> bool:
    return False


class Source:
    def __init__(self, settings: MySQLSettings) -> None:
        self.database = SameServerDatabase(settings)
        self.server = Server.describe(self.database)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.database.close()

    def end(self) -> Position:
        return log_end(self.database, self.server)

    def files(self) -> list[Position]:
        return log_files(self.database)

    def has(self, position: Position) -> bool:
        return any(end.file == position.file and position <= end for end in self.files())

    def file_created(self, file: str) -> int:
        """When the server began the file. After a reset, a file of the same name has another time."""
        with closing(ReplicationSession(self.database, Position(file, FIRST_OFFSET), None)) as session:
            while True:
                for event in session.read(_READ_SECONDS):
                    if event[TYPE_AT] == FORMAT_DESCRIPTION:
                        return read_uint32(event, TIME_AT)[0]

    def transactions(
        self,
        start: Position,
        end: Position,
        outline: bool = True,
        watches: Callable[[str, str], bool] = _nothing,
    ) -> Iterator[Transaction]:
        """Those that begin in the range. Unless in `outline`, only those with a statement or watched rows."""
        found: list[Transaction] = []
        for _ in self._pass(Assembler(start, watches, found.append, outline=outline), end):
            yield from (each for each in found if each.position < end)
            found.clear()

    def statements(self, start: Position, end: Position) -> Iterator[Statement]:
        for transaction in self.transactions(start, end, outline=False):
            yield from (transaction.statement(event) for _, event in transaction.entries)

    def prepared(self, start: Position, xid: str, watches: Callable[[str, str], bool]) -> Transaction | None:
        """The XA transaction prepared at `start`, if the server still has that part of its log."""
        if not self.has(start):
            return None
        found: list[Transaction] = []
        assembler = Assembler(start, watches, found.append)
        for _ in self._pass(assembler, Position(start.file, start.offset + 1)):
            pass
        # The same block may have held its commit too.
        committed = (transaction for transaction in found if transaction.position == start)
        return next(committed, assembler.prepared.get(xid))

    def gtids_before(self, file: str) -> GtidSet:
        events = ask_about_logs(self.database, "SHOW BINLOG EVENTS IN %s LIMIT 4", file)
        sets = (info for _, _, kind, _, _, info, *_ in events if kind in ("Previous_gtids", "Gtid_list"))
        return GtidSet(next(sets, ""))

    def executed_gtids(self) -> GtidSet:
        variable = "gtid_binlog_state" if self.server.is_mariadb else "gtid_executed"
        return GtidSet(self.database.value(f"SELECT @@global.{variable}"))

    def gtids_at(self, position: Position) -> GtidSet:
        """Read from the log: the server's own set trails its log's end by the commits under way."""
        gtids = self.gtids_before(position.file)
        for transaction in self.transactions(position.file_start, position):
            if transaction.gtid:
                gtids.add(read_gtid(transaction.opening))
        return gtids

    def _pass(self, assembler: Assembler, end: Position) -> Iterator[None]:
        if assembler.position >= end:
            return
        if not self.has(assembler.position):
            raise FatalError(f"{self.database.address} no longer has the log at {assembler.position}.")
        with closing(ReplicationSession(self.database, assembler.position, None)) as session:
            while assembler.position < end:
                beat()
                try:
                    assembler.feed(session.read(_READ_SECONDS))
                except UnreadableEventError as error:
                    yield
                    if assembler.position < end:
                        raise at_position(error, assembler.position) from None
                yield


def at_position(error: UnreadableEventError, position: Position, fix: str | None = None) -> FatalError:
    cause = error.message.rstrip(".")
    return FatalError(f"The transaction at {position} cannot be read: {cause}.", error.hint or fix)
