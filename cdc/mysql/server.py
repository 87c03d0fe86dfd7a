"""What a server says about itself and its binlog, and connections that keep to one server."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from pymysql.constants import ER

from cdc.config.settings import MySQLSettings
from cdc.errors import ConfigError, OutageError
from cdc.mysql.database import Database, QueryError
from cdc.mysql.position import Position

GRANTS = "SELECT, SHOW VIEW, REPLICATION SLAVE, REPLICATION CLIENT"

_ENCRYPTION_HEADER_BYTES = 512  # counted in a file's size, and not in its positions
_VARIABLES = (
    "version", "server_id", "server_uuid", "log_bin", "binlog_format", "binlog_row_image", "gtid_mode",
    "lower_case_table_names", "log_slave_updates", "binlog_row_metadata", "hostname", "port",
)  # fmt: skip


@dataclass(frozen=True)
class Server:
    variables: dict[str, str]

    @classmethod
    def describe(cls, database: Database) -> "Server":
        return cls(dict(database.query("SHOW GLOBAL VARIABLES WHERE Variable_name IN %s", [_VARIABLES])))

    @property
    def is_mariadb(self) -> bool:
        return "mariadb" in self.variables["version"].lower()

    @property
    def version(self) -> tuple[int, ...]:
        return tuple(map(int, re.findall(r"\d+", self.variables["version"])[:3]))

    @property
    def identity(self) -> str:
        """Positions mean something only on the server with this identity."""
        return self.variables.get("server_uuid") or f"server_id {self.variables['server_id']}"

    @property
    def host(self) -> str | None:
        """Tells MariaDB servers apart, as most have the same `server_id`."""
        return f"{self.variables['hostname']}:{self.variables['port']}" if self.is_mariadb else None

    @property
    def has_gtids(self) -> bool:
        return self.is_mariadb or self.variables.get("gtid_mode") == "ON"


def ancestors(database: Database, server: Server) -> set[str]:
    """The identities of the servers whose transactions this one has, as far as its GTIDs tell."""
    if server.is_mariadb:
        gtids = database.value("SELECT CONCAT(@@gtid_binlog_state, ',', @@gtid_current_pos)")
        return {f"server_id {number}" for number in re.findall(r"-(\d+)-", gtids)}
    return set(re.findall(r"[0-9a-f-]{36}(?=:)", database.value("SELECT @@global.gtid_executed")))


def clock_micros(database: Database) -> int:
    """The server's clock since 1970, which no change of zone moves."""
    return int(database.value("SELECT TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))"))


class LogStatus(NamedTuple):
    end: Position
    only_databases: set[str]  # if there are any, no other is logged
    ignored_databases: set[str]
    gtids: str  # MariaDB does not say


def log_status(database: Database, server: Server) -> LogStatus:
    renamed = not server.is_mariadb and server.version >= (8, 2)
    sql = "SHOW BINARY LOG STATUS" if renamed else "SHOW MASTER STATUS"
    file, size, only, ignored, *gtids = ask_about_logs(database, sql)[0]
    return LogStatus(Position(file, int(size)), _names(only), _names(ignored), "".join(gtids))


def _names(listed: str | None) -> set[str]:
    return set(filter(None, (listed or "").split(",")))


def log_end(database: Database, server: Server) -> Position:
    return log_status(database, server).end


def log_files(database: Database) -> list[Position]:
    """The end of each file that the server still has, oldest first."""
    return [
        Position(file, int(size) - (_ENCRYPTION_HEADER_BYTES if encrypted == ["Yes"] else 0))
        for file, size, *encrypted in ask_about_logs(database, "SHOW BINARY LOGS")
    ]


def ask_about_logs(database: Database, sql: str, *arguments: object) -> list[tuple[Any, ...]]:
    try:
        rows = database.query(sql, arguments or None)
    except QueryError as error:
        if error.code == ER.SPECIFIC_ACCESS_DENIED_ERROR:
            raise missing_grant(database, error) from None
        if error.code != ER.NO_BINARY_LOGGING:
            raise
        rows = []
    if not rows:
        raise binlog_off(database)
    return rows


def current_account(database: Database) -> tuple[str, str]:
    """The user and the host, as a GRANT must name them."""
    user, _, host = database.value("SELECT CURRENT_USER()").rpartition("@")
    return user, host


def missing_grant(database: Database, error: QueryError) -> ConfigError:
    user, host = current_account(database)
    return ConfigError(
        f"The account `{user}` lacks a privilege on {database.address}. {error.message}",
        f"GRANT {GRANTS} ON *.* TO '{user}'@'{host}';",
    )


def binlog_off(database: Database) -> ConfigError:
    return ConfigError(
        f"The binlog is off on {database.address}; cdc needs it on.",
        "Set `log_bin=binlog`, `binlog_format=ROW` and a `server_id` in my.cnf, and restart MySQL.",
    )


# They lie idle for as long as the watched tables do. This is the most that every platform allows.
_STAY_OPEN = "SET wait_timeout = 2147483"


class ServerChangedError(OutageError):
    pass


class SameServerDatabase(Database):
    """The address can move between two openings. The first decides which server is meant."""

    def __init__(
        self,
        settings: MySQLSettings,
        identity: str | None = None,
        *,
        session: Sequence[str] = (),
        **options: Any,
    ) -> None:
        super().__init__(settings, session=(_STAY_OPEN, *session), **options)
        self._identity = identity

    def another(self, **options: Any) -> "SameServerDatabase":
        """A further connection to the server that this one has reached."""
        return SameServerDatabase(self.settings, self._identity, **options)

    def connection(self) -> Any:
        is_new = self._connection is None
        connection = super().connection()
        if is_new:
            found = Server.describe(self).identity
            self._identity = self._identity or found
            if found != self._identity:
                self.close()
                raise ServerChangedError("mysql", f"{self.address} now leads to another server, {found}.")
        return connection
