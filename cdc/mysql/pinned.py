"""Connections that must all reach one server: a position means nothing on another."""

from collections.abc import Sequence
from typing import Any

from cdc.config.settings import MySQLSettings
from cdc.errors import OutageError
from cdc.mysql.database import Database
from cdc.mysql.server import Server

# They lie idle for as long as the watched tables do. This is the most that every platform allows.
_STAY_OPEN = "SET wait_timeout = 2147483"


class ServerChangedError(OutageError):
    pass


class PinnedDatabase(Database):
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

    def another(self, **options: Any) -> "PinnedDatabase":
        """A further connection to the server that this one has reached."""
        return PinnedDatabase(self.settings, self._identity, **options)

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
