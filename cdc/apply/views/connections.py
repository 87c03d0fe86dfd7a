"""The MySQL connections of all of a process's views. Each is borrowed for one statement."""

import hashlib
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from cdc.apply.views.paging import KEY_SECONDS
from cdc.config.settings import MySQLSettings
from cdc.errors import OutageError
from cdc.mysql.database import Database, QueryInterruptedError
from cdc.mysql.results import Limit, Result
from cdc.pools import Share
from cdc.worker import beat

# Capture's lease, log, catalog, visibility, address and snapshot; three to catch up; two for status; waiters.
_OTHER_CONNECTIONS = 12
_KEPT_FOR_LIVE_CHANGES = 2
_BEAT_SECONDS, _LOCK_SECONDS = 1, 5


def _at_most(variable: str, limit: int) -> str:
    return f"CAST(IF(@@{variable} > 0, LEAST(CEIL(@@{variable}), {limit}), {limit}) AS UNSIGNED)"


# The time zone is left as the server's own, so NOW() means what it means to the application.
# The server's own time limit is for when this process dies, and so cannot stop its query.
_SESSION = (
    "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED, READ ONLY",
    "SET SESSION group_concat_max_len = 16777216"
    f" /*!50708 , max_execution_time = {_at_most('max_execution_time', 2000 * KEY_SECONDS)} */"
    f" /*M! , max_statement_time = {_at_most('max_statement_time', 2 * KEY_SECONDS)} */",
)


class _Pool:
    def __init__(self, settings: MySQLSettings) -> None:
        size = settings.max_connections - _OTHER_CONNECTIONS
        self.resets = 0
        self._settings = settings
        self._places = threading.Semaphore(size)
        self._background_places = threading.Semaphore(max(size - _KEPT_FOR_LIVE_CHANGES, 1))
        self._idle: list[Database] = []
        self._lock = threading.Lock()

    @contextmanager
    def lend(self, is_background: bool) -> Iterator[Database]:
        with _taken(self._background_places) if is_background else nullcontext(), _taken(self._places):
            with self._lock:
                resets, idle = self.resets, self._idle.pop() if self._idle else None
            database = idle or Database(self._settings, session=_SESSION, timeout=KEY_SECONDS, text=True)
            try:
                yield database
            except OutageError as outage:
                if outage.server == "mysql" and not isinstance(outage, QueryInterruptedError):
                    self.close()  # the others are likely to be dead too
                raise
            finally:
                with self._lock:
                    if resets == self.resets:
                        self._idle.append(database)
                    else:
                        database.close()

    def close(self) -> None:
        """Those that are lent out close when they come back. New ones open as they are needed."""
        with self._lock:
            self.resets += 1
            while self._idle:
                self._idle.pop().close()


@contextmanager
def _taken(places: threading.Semaphore) -> Iterator[None]:
    while not places.acquire(timeout=_BEAT_SECONDS):
        beat()
    try:
        yield
    finally:
        places.release()


class PooledDatabase(Database):
    """A long pass runs in the background, and leaves some connections to live changes."""

    def __init__(self, settings: MySQLSettings, is_background: bool) -> None:
        super().__init__(settings)
        self.waited_seconds = 0.0  # for a connection, in all
        self._share, self._is_background = Share(_Pool, settings), is_background

    @property
    def resets(self) -> int:
        """After each, the address may lead to another server."""
        return self._share.client.resets

    def reset(self) -> None:
        self._share.client.close()

    def select(self, sql: str, arguments: Any = None, limit: Limit = Limit()) -> Result:  # noqa: B008
        asked_at = time.monotonic()
        with self._share.client.lend(self._is_background) as database:
            # The wait is no fault of the query's.
            self.waited_seconds += (waited := time.monotonic() - asked_at)
            return database.select(sql, arguments, Limit(limit.deadline + waited, limit.size))

    @contextmanager
    def locked(self, name: str) -> Iterator[None]:
        """For a moment, against all processes. The lock goes with its connection."""
        name = f"cdc:{hashlib.sha256(name.encode()).hexdigest()[:32]}"
        with self._share.client.lend(self._is_background) as database:
            if database.value("SELECT GET_LOCK(%s, %s)", (name, _LOCK_SECONDS)) != "1":
                raise OutageError(
                    "mysql", f"Another worker keeps the lock `{name}`.", "Look for one that hangs."
                )
            try:
                yield
            finally:
                database.query("DO RELEASE_LOCK(%s)", (name,))

    def connection(self) -> Any:
        """Only to ask what the server is and how it escapes text: others use it meanwhile."""
        with self._share.client.lend(self._is_background) as database:
            return database.connection()

    def close(self) -> None:
        self._share.close()
