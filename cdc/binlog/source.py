"""One MySQL server as a source of transactions, and short passes over its log."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import closing
from datetime import datetime

from cdc.binlog.assembler import Assembler
from cdc.binlog.events import FORMAT_DESCRIPTION, TIME_AT, TYPE_AT, read_uint32
from cdc.binlog.gtid import Gtid, GtidSet, gtid_text, read_gtid
from cdc.binlog.replication import ReplicationSession
from cdc.binlog.statement import Statement
from cdc.binlog.transactions import Transaction
from cdc.closing import Closing
from cdc.config.settings import MySQLSettings
from cdc.errors import CdcError, FatalError, UnreadableEventError
from cdc.mysql.database import QueryError
from cdc.mysql.position import FIRST_OFFSET, Position
from cdc.mysql.server import SameServerDatabase, Server, ask_about_logs, log_end, log_files
from cdc.worker import beat

_READ_SECONDS = 0.5


def _nothing(database: str, table: str) -> bool:
    return False


class Source(Closing):
    def __init__(self, settings: MySQLSettings) -> None:
        self.database = SameServerDatabase(settings)
        self.server = Server.describe(self.database)

    def close(self) -> None:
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


# As SHOW BINLOG EVENTS names the events that can follow the end of a transaction.
_STARTING_EVENTS = {
    "Gtid", "Anonymous_Gtid", "Gtid_tagged_log_event", "Format_desc", "Previous_gtids", "Gtid_list",
    "Binlog_checkpoint", "Rotate", "Stop",
}  # fmt: skip


def usable_position(source: Source, position: Position) -> Position:
    """The position itself if reading can start there. The error offers the nearest that will do."""
    files = source.files()
    end = next((end for end in files if end.file == position.file), None)
    if end is None:
        raise _no_such_file(position, files)
    if position > end:
        raise CdcError(f"{position} is past the end of that file.", f"The nearest usable position is {end}.")
    top = position.file_start
    if position <= top:
        return top
    if position == end or _starts_here(source, position):
        return position
    nearest = top
    for transaction in source.transactions(top, Position(position.file, position.offset + 1)):
        nearest = transaction.position
    if nearest == position:
        return position
    raise CdcError(
        f"{position} is inside a transaction; reading can start only between two.",
        f"The nearest usable position before it is {nearest}.",
    )


def position_after(source: Source, begin: Position) -> Position:
    """Where the transaction that follows the one at `begin` starts, or else the end of the log."""
    end = source.end()
    return next((each.position for each in source.transactions(begin, end) if each.position > begin), end)


def position_of_gtid(source: Source, gtid: Gtid) -> Position:
    files = source.files()
    later = bisect_left(files, True, key=lambda end: gtid in source.gtids_before(end.file))
    if later == 0:
        raise CdcError(f"The log that held {gtid_text(gtid)} has been purged.", _oldest_hint(files))
    end = files[later - 1]
    nearest = None
    for transaction in source.transactions(end.file_start, end):
        if transaction.gtid == gtid_text(gtid):
            return transaction.position
        nearest = transaction.gtid or nearest
    raise CdcError(
        f"{source.database.address} has no transaction {gtid_text(gtid)}.",
        f"Its latest is {nearest}." if nearest else "GTIDs may be off there: give a position or a time.",
    )


def position_after_gtids(source: Source, handled: GtidSet) -> Position:
    """Where the first transaction that is not in the set begins, or else the end of the log."""
    files = source.files()
    later = bisect_left(files, True, key=lambda end: bool(source.gtids_before(end.file) - handled))
    if later == 0:
        purged = source.gtids_before(files[0].file) - handled
        raise CdcError(f"{source.database.address} has no log of {purged}.", _oldest_hint(files))
    for transaction in source.transactions(files[later - 1].file_start, files[-1]):
        if not transaction.gtid or read_gtid(transaction.opening) not in handled:
            return transaction.position
    return files[-1]


def position_at_time(source: Source, moment: datetime) -> Position:
    """Where the first transaction that committed at or after `moment` begins, or else the end of the log."""
    files = source.files()
    seconds = moment.timestamp()
    later = bisect_left(files, int(seconds), key=lambda end: source.file_created(end.file))
    oldest = files[0].file_start
    if later == 0 and oldest.file_number > 1 and (began := source.file_created(oldest.file)) > seconds:
        since = datetime.fromtimestamp(began, moment.tzinfo).isoformat()
        raise CdcError(
            f"The log of {moment.isoformat()} is purged; it starts at {since}.", _oldest_hint(files)
        )
    for transaction in source.transactions(files[max(later - 1, 0)].file_start, files[-1]):
        # A time kept to the second may stand for any moment of that second.
        micros = transaction.commit_micros
        if micros + (0 if micros % 1_000_000 else 999_999) >= round(seconds * 1_000_000):
            return transaction.position
    return files[-1]


def _starts_here(source: Source, position: Position) -> bool:
    try:
        rows = source.database.query(
            "SHOW BINLOG EVENTS IN %s FROM %s LIMIT 1", (position.file, position.offset)
        )
    except QueryError:
        return False
    return any(kind in _STARTING_EVENTS for _, _, kind, *_ in rows)


def _no_such_file(position: Position, files: list[Position]) -> CdcError:
    oldest, latest = files[0], files[-1]
    same_number = [end.file for end in files if end.file_number == position.file_number]
    if same_number:
        meant = Position(same_number[0], position.offset)
        return CdcError(f"The server has no log named {position.file}.", f"Did you mean {meant}?")
    if position < oldest:
        return CdcError(f"The log {position.file} has been purged.", _oldest_hint(files))
    return CdcError(
        f"The server has no log named {position.file}.", f"The nearest usable position is {latest}."
    )


def _oldest_hint(files: list[Position]) -> str:
    return f"The oldest usable position is {files[0].file_start}."
