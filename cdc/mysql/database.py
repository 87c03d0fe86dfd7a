"""Connections through PyMySQL. Its failures leave here as our own."""

import ssl
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from io import BufferedReader
from typing import Any, NamedTuple

import pymysql
from pymysql.constants import CLIENT, ER

from cdc.closing import Closing
from cdc.config.names import TablePattern
from cdc.config.settings import MySQLSettings
from cdc.errors import CdcError, ConfigError, OutageError
from cdc.mysql.results import Limit, OverrunError, Result, select

Arguments = Sequence[Any] | Mapping[str, Any] | None

_CONNECT_SECONDS = 5
_EXIT_SECONDS = 2
_NO_LIMIT = Limit()
_READ_BYTES = 64 << 10
_NO_DECODERS: dict[Any, Any] = pymysql.converters.encoders
_LOGIN_REFUSED = {ER.ACCESS_DENIED_ERROR, ER.HOST_NOT_PRIVILEGED, 1698, 1820, 1862, 3118}
_TLS_REFUSED = {ER.HANDSHAKE_ERROR, 2026, 3159}
_INTERRUPTED = {ER.OUT_OF_RESOURCES, ER.QUERY_INTERRUPTED}
# Out of resources, not ready, shutting down, killed, timed out as idle; and from 2000 the client's own.
_SERVER_AWAY = {
    0, 1040, 1047, 1053, 1129, 1135, 1152, 1158, 1159, 1160, 1161, 1203, 1226, 1927, 3032, 3168, 3169, 4031,
}  # fmt: skip
# Classes of SQLSTATE: syntax, names and privileges; and bad values, with a stored function's own errors.
_ABOUT_NAMES, _ABOUT_VALUES = "42", ("22", "45")
# Sort memory, a full table, locks, a subquery with two rows, collations, time limits, endless recursion.
_WITH_FIXED_TEXT = {1038, 1114, 1205, 1213, 1242, 1267, 1270, 1271, 1969, 3024, 3636}


class QueryError(CdcError):
    """The server is there and refused a statement."""

    def __init__(self, code: int, message: str, sqlstate: str | None = None) -> None:
        super().__init__(f"MySQL error {code}: {message}")
        self.code = code
        self._class = (sqlstate or "")[:2]

    @property
    def is_about_a_value(self) -> bool:
        return self._class in _ABOUT_VALUES

    @property
    def may_quote_a_row(self) -> bool:
        return self.code not in _WITH_FIXED_TEXT and self._class != _ABOUT_NAMES

    @property
    def without_values(self) -> str:
        if self.may_quote_a_row:
            return f"MySQL error {self.code}; its text can quote a row, and is left out."
        return self.message


class QueryInterruptedError(OutageError):
    """The server, or someone at it, stopped a statement. It may be shutting down."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__("mysql", message, "Look for what stops cdc's queries, and at MySQL's error log.")
        self.code = code


class _Statement(NamedTuple):
    settings: MySQLSettings
    thread_id: int
    opening: str  # of its text. After a restart or a failover, the id alone could be anyone's.


# A server goes on with a statement whose client has left, so each is remembered until it has ended.
_running: dict[object, _Statement] = {}
_abandoned: dict[object, _Statement] = {}


def quote_name(*parts: str) -> str:
    """An identifier such as `shop`.`tb_ad`. In a query that has arguments, double its % signs."""
    return ".".join(f"`{part.replace('`', '``')}`" for part in parts)


def quote_table(name: TablePattern) -> str:
    return quote_name(name.database, name.table)


def keyset_page(order: Sequence[str], after: Sequence[str], limit: int, offset: int = 0) -> str:
    """What follows WHERE, for the rows `after` these literals in this order. With none, the first rows."""
    past = f"{order[0]} IS NOT NULL"
    # Spelt out column by column: 5.7 uses no index for (a, b) > (x, y).
    for number, (name, literal) in enumerate(reversed(list(zip(order, after, strict=False)))):
        past = f"({name} > {literal} OR {name} = {literal} AND {past})" if number else f"{name} > {literal}"
    return f"{past} ORDER BY {', '.join(order)} LIMIT {limit} OFFSET {offset}"


class Database(Closing):
    """A connection in autocommit mode and utf8mb4, opened on first use and again after an outage.

    `session` statements run on each opening. With `text`, values come as the server prints them
    (bytes for binary types). One thread at a time may use it.
    """

    def __init__(
        self, settings: MySQLSettings, *, session: Sequence[str] = (), timeout: float = 30, text: bool = False
    ) -> None:
        self.settings = settings
        self.address = settings.address
        self._session = session
        self._timeout = timeout
        self._text = text
        self._connection: pymysql.Connection[Any] | None = None

    def select(self, sql: str, arguments: Arguments = None, limit: Limit = _NO_LIMIT) -> Result:
        """Raises `OverrunError` past the limit, once the statement is stopped on the server."""
        connection: Any = self.connection()
        sql, ticket = connection.cursor().mogrify(sql, arguments), object()
        _running[ticket] = _Statement(self.settings, connection.thread_id(), sql.lstrip()[:20])
        try:
            with self.translated_errors():
                seconds = limit.deadline - time.monotonic()
                connection._read_timeout = min(max(seconds, 0.01), self._timeout)
                return select(connection, sql, limit)
        except QueryError:
            raise
        except BaseException as error:
            self.close()
            _abandoned[ticket] = _running[ticket]
            if isinstance(error, OverrunError | OutageError) and time.monotonic() > limit.deadline:
                error = OverrunError()
            if isinstance(error, OverrunError):
                self.connection()
            raise error from None
        finally:
            connection._read_timeout = self._timeout
            del _running[ticket]

    def query(self, sql: str, arguments: Arguments = None) -> list[tuple[Any, ...]]:
        return self.select(sql, arguments).rows()

    def value(self, sql: str, arguments: Arguments = None) -> Any:
        rows = self.query(sql, arguments)
        return rows[0][0] if rows else None

    def dicts(self, sql: str, arguments: Arguments = None) -> list[dict[str, Any]]:
        return self.select(sql, arguments).dicts()

    def literal(self, value: object) -> str:
        return str(self.connection().escape(value))

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            with suppress(pymysql.Error):
                connection.close()

    def connection(self) -> "pymysql.Connection[Any]":
        if self._connection is None:
            with self.translated_errors():
                self._connection = self._connect_as_settings_allow()
                self._stop_abandoned_statements(self._connection)
        return self._connection

    def _stop_abandoned_statements(self, connection: "pymysql.Connection[Any]") -> None:
        here = {ticket: each for ticket, each in _abandoned.copy().items() if each.settings == self.settings}
        if not here:
            return
        with suppress(pymysql.Error):  # a proxy may refuse, and stops them itself
            processes = select(connection, "SHOW PROCESSLIST", _NO_LIMIT).dicts()
            texts = {int(process["Id"]): str(process["Info"]) for process in processes}
            for statement in here.values():
                if texts.get(statement.thread_id, "").startswith(statement.opening):
                    with suppress(pymysql.Error):  # it has just ended
                        select(connection, f"KILL {statement.thread_id}", _NO_LIMIT)
        for ticket in here:
            _abandoned.pop(ticket, None)

    def _connect_as_settings_allow(self) -> "pymysql.Connection[Any]":
        try:
            return self._connect(self.settings.tls_mode)
        except pymysql.OperationalError as error:
            # Early 5.7 offers TLS, but only in versions that today's OpenSSL has dropped.
            failed_in_tls = isinstance(getattr(error, "original_exception", None), ssl.SSLError)
            if self.settings.tls_mode == "preferred" and failed_in_tls:
                return self._connect("off")
            raise

    def _connect(self, mode: str) -> "pymysql.Connection[Any]":
        connection = pymysql.Connection(
            host=self.address.host,
            port=self.address.port,
            user=self.address.user or "",
            password=(self.address.password or "").encode(),
            charset="utf8mb4",
            autocommit=True,
            connect_timeout=_CONNECT_SECONDS,
            read_timeout=_CONNECT_SECONDS * 2,
            write_timeout=self._timeout,
            conv=_NO_DECODERS if self._text else None,
            ssl=None if mode == "off" else self.settings.tls_context(verify=mode == "verified"),
            ssl_disabled=mode == "off",
            defer_connect=True,
        )
        if mode == "preferred":
            # PyMySQL's own way to prefer TLS loads the system's CA bundle for each connection.
            connection._ssl_required = False  # type: ignore[attr-defined]
            connection.client_flag &= ~CLIENT.SSL
        connection.connect()
        private: Any = connection
        private._read_timeout = self._timeout
        # Its own buffer takes a few dozen rows, and each refill lets another thread in.
        private._rfile = BufferedReader(private._rfile.detach(), _READ_BYTES)
        with connection.cursor() as cursor:
            for statement in self._session:
                cursor.execute(statement)
        return connection

    @contextmanager
    def translated_errors(self) -> Iterator[None]:
        try:
            yield
        except (pymysql.Error, OSError) as error:
            translated = self._translate(error)
            if not isinstance(translated, QueryError):
                self.close()
            raise translated from None

    def _translate(self, error: Exception) -> CdcError:
        has_code = isinstance(error, pymysql.Error) and len(error.args) == 2
        code, message = error.args if has_code else (0, str(error))
        cause = getattr(error, "original_exception", error)
        if code in _LOGIN_REFUSED:
            return ConfigError(
                f"MySQL at {self.address} refused the account `{self.address.user}`: {message}.",
                "Check the user and password in [mysql] url.",
            )
        if code in _TLS_REFUSED or _is_tls_refusal(cause):
            return ConfigError(
                f"MySQL at {self.address} and cdc do not agree on TLS: {message}",
                f"Check `tls` (now {self.settings.tls_mode!r}) and `ca_file` in [mysql].",
            )
        if code in _INTERRUPTED:
            return QueryInterruptedError(code, f"MySQL at {self.address} stopped a statement: {message}")
        if code in _SERVER_AWAY or 2000 <= code < 3000:
            return OutageError(
                "mysql",
                f"MySQL at {self.address} does not answer: {message or 'the connection is closed'}",
                "Check that it is running, and the host and port in [mysql] url.",
            )
        return QueryError(code, message, getattr(error, "sqlstate", None))


def stop_unfinished_statements() -> None:
    """For a process that is about to exit. A server that does not answer is not waited for."""
    _abandoned.update(_running)

    def stop(settings: MySQLSettings) -> None:
        with suppress(CdcError), Database(settings) as database:
            database.connection()

    if statement := next(iter(_abandoned.copy().values()), None):
        thread = threading.Thread(target=stop, args=[statement.settings], daemon=True)
        thread.start()
        thread.join(_EXIT_SECONDS)


def _is_tls_refusal(error: BaseException) -> bool:
    """Other TLS errors are what a broken link looks like from inside the tunnel."""
    return isinstance(error, ssl.SSLCertVerificationError) or "HANDSHAKE_FAILURE" in str(error)
