"""The Query event: a statement's text, and the session settings that decide what it means."""

import re
from contextlib import suppress

import msgspec

from cdc.binlog import events
from cdc.binlog.charsets import charset_of, text_decoder
from cdc.binlog.compression import inflate
from cdc.errors import UnreadableEventError
from cdc.mysql.position import Position

_THREAD_SPECIFIC = 4
_LOAD_HEADER_SIZE = 13

_FLAGS, _SQL_MODE, _CHARSETS, _DATABASE_CHARSET = 0, 1, 4, 8
_TOUCHED_DATABASES, _EXPLICIT_DEFAULTS, _ALTER_PHASE = 12, 16, 130
_STATUS_SIZES = {
    0: 4, 1: 8, 3: 4, 4: 6, 7: 2, 8: 2, 9: 8, 10: 4, 13: 3, 16: 1, 17: 8, 18: 2, 19: 1, 20: 1,
    128: 3, 129: 8, 130: 1,
}  # fmt: skip
_STATUS_STRINGS = {5: 1, 6: 1, 11: 2}  # how many counted strings follow
_TOO_MANY_DATABASES = 254
_MARIADB_EXPLICIT_DEFAULTS = 1 << 24
_ALTER_STARTED_OR_UNDONE = 2 | 8

_UTF8_CLIENTS = (None, "utf8mb3", "utf8mb4", "binary")
# For CREATE ... SELECT, for a copy of a temporary table and where it generates a key, the server logs a
# definition of its own, in UTF-8 whatever the client's set is. A dump looks the same.
_LAID_OUT_BY_SERVER = re.compile(rb"CREATE (OR REPLACE )?TABLE [^\n]* \(\n  ")


class Statement(msgspec.Struct, frozen=True):
    position: Position  # where its transaction begins
    database: str  # the session's default; empty for none
    sql: str  # may hold passwords and row data
    sql_mode: int = 0
    client_charset: str = "utf8mb4"
    connection_charset: str = "utf8mb4"  # literals pass through it
    server_charset: str | None = None  # what a new database gets
    database_charset: str | None = None  # the session's, where it is not that of its default database
    explicit_defaults_for_timestamp: bool = True
    error_code: int = 0  # a statement that failed part-way is logged if it changed something
    tentative: bool = False  # MariaDB's two-phase ALTER logs the text at its start and at a rollback too
    uses_temporary_table: bool = False
    touched_databases: tuple[str, ...] = ()  # read or written, by triggers too; only MySQL tells
    charset_in_doubt: bool = False
    may_be_rewritten: bool = False  # the text may be the server's own

    def __repr__(self) -> str:
        return f"<statement at {self.position}>"

    def spells_for_certain(self, text: str) -> bool:
        """Whether the server read this part of `sql` as the same characters."""
        return text.isascii() or not (self.charset_in_doubt or "\ufffd" in text)


def parse_statement(event: bytes, end: int, position: Position) -> Statement:
    """`event` begins with its header, and its data stops at `end`."""
    try:
        return _parse(events.ByteCursor(event, events.FLAGS_AT, end), position)
    except events.MalformedError as error:
        raise UnreadableEventError(f"A query event cannot be read: {error}.") from None


def _parse(cursor: events.ByteCursor, position: Position) -> Statement:
    event_flags = cursor.integer(2)
    kind = cursor.data[events.TYPE_AT]
    cursor.take(8)  # the thread and the duration
    name_size, error_code, status_size = cursor.integer(), cursor.integer(2), cursor.integer(2)
    cursor.take(_LOAD_HEADER_SIZE if kind == events.EXECUTE_LOAD_QUERY else 0)
    status, touched = _read_status(events.ByteCursor(cursor.take(status_size)))
    database = cursor.take(name_size).decode(errors="replace")
    if cursor.integer():
        raise events.MalformedError("its database name does not end where its length says")
    text = cursor.take(cursor.end - cursor.offset)
    if kind == events.COMPRESSED_QUERY:
        text = inflate(text)
    charsets = status.get(_CHARSETS, 0)
    client_charset = charset_of(charsets & 0xFFFF)
    sql, charset_in_doubt = _decode(text, client_charset)
    return Statement(
        position,
        database,
        sql,
        sql_mode=status.get(_SQL_MODE, 0),
        client_charset=client_charset or "utf8mb4",
        connection_charset=charset_of(charsets >> 16 & 0xFFFF) or "utf8mb4",
        server_charset=charset_of(charsets >> 32),
        database_charset=charset_of(status.get(_DATABASE_CHARSET, 0)),
        explicit_defaults_for_timestamp=bool(
            status.get(_EXPLICIT_DEFAULTS, status.get(_FLAGS, 0) & _MARIADB_EXPLICIT_DEFAULTS)
        ),
        error_code=error_code,
        tentative=bool(status.get(_ALTER_PHASE, 0) & _ALTER_STARTED_OR_UNDONE),
        uses_temporary_table=bool(event_flags & _THREAD_SPECIFIC),
        touched_databases=tuple(touched),
        charset_in_doubt=charset_in_doubt,
        may_be_rewritten=_may_be_rewritten(text),
    )


def _may_be_rewritten(text: bytes) -> bool:
    layout = _LAID_OUT_BY_SERVER.match(text)
    return bool(layout and text.startswith((b"`", b'"'), layout.end()))


def _read_status(cursor: events.ByteCursor) -> tuple[dict[int, int], list[str]]:
    """The numeric variables, and the databases. Servers write new kinds last, so one ends the list."""
    values: dict[int, int] = {}
    databases = []
    while cursor and _ALTER_PHASE not in values:  # its tail varies, and nothing after it is needed
        code = cursor.integer()
        if code in _STATUS_SIZES:
            values[code] = cursor.integer(_STATUS_SIZES[code])
        elif code in _STATUS_STRINGS:
            for _ in range(_STATUS_STRINGS[code]):
                cursor.take(cursor.integer())
        elif code == _TOUCHED_DATABASES:
            count = cursor.integer()
            for _ in range(0 if count == _TOO_MANY_DATABASES else count):
                name = cursor.take(cursor.data.find(0, cursor.offset) - cursor.offset)
                databases.append(name.decode(errors="replace"))
                cursor.take(1)
        else:
            break
    return values, databases


def _decode(text: bytes, charset: str | None) -> tuple[str, bool]:
    """The text, and whether what is not ASCII in it may have been meant otherwise."""
    if charset in _UTF8_CLIENTS or text.isascii():
        return text.decode(errors="replace"), charset is None
    with suppress(UnicodeDecodeError):
        if _LAID_OUT_BY_SERVER.match(text):
            return text.decode(), True
    with suppress(UnicodeDecodeError):  # as a binary literal may be
        return text_decoder(charset)(text), False
    return text.decode(errors="replace"), True
