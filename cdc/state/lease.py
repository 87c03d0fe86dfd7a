"""Lets one process at a time capture for a pipeline.

The lease is a named lock in MySQL, held by one connection. The server frees it at once when the holder
dies, and after LEASE_SECONDS of silence when it is frozen or cut off. State in a table is written
through that same connection, which is never opened again: a former leader that wakes cannot write.
"""

import threading
import time
from contextlib import ExitStack
from typing import Any, Self

import filelock

from cdc.config.settings import Settings
from cdc.errors import OutageError
from cdc.mysql.database import Arguments, Database
from cdc.state.store import (
    FILE_MODE,
    create_private_folder,
    disk_errors,
    give_to_folders_owner,
    restrict_to_owner,
    state_folder,
)
from cdc.worker import Periodic

LEASE_SECONDS = 8

_held_here: set[str] = set()


class Lease:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._database = Database(
            settings.mysql, session=[f"SET wait_timeout = {LEASE_SECONDS}"], timeout=LEASE_SECONDS
        )
        self._one_at_a_time = threading.Lock()
        self._lost: OutageError | None = None
        self._renewed_at = 0.0
        self._renewal = Periodic(self._renew, 1)
        self._held = ExitStack()

    def __enter__(self) -> Self:
        self._held.callback(self._give_up)
        return self

    def __exit__(self, *exception: object) -> None:
        self._held.close()

    def acquire(self, seconds: float) -> bool:
        folder, name = state_folder(self._settings), _lock_name(self._settings)
        with ExitStack() as attempt:
            if self._settings.state_table:
                restrict_to_owner(folder)  # it still holds the last errors
            else:
                # A frozen daemon loses its lock in MySQL, but could still write the files when it wakes.
                with disk_errors(folder):
                    create_private_folder(folder)
                    lock = filelock.FileLock(folder / "lock", mode=FILE_MODE, thread_local=False)
                    if not _acquired(lock, seconds):
                        return False
                    give_to_folders_owner(folder / "lock")
                attempt.callback(lock.release)
            if self.query("SELECT GET_LOCK(%s, %s)", (name, seconds)) != [(1,)]:
                return False
            self._held.push(attempt.pop_all())
        _held_here.add(name)
        self._held.callback(_held_here.discard, name)
        self._held.enter_context(self._renewal)
        return True

    def check(self) -> None:
        """Raises if it is lost. After a freeze the renewal may not know yet, so the server is asked."""
        self._renewal.check()
        if time.monotonic() - self._renewed_at > LEASE_SECONDS / 2:
            self._renew()

    def query(self, sql: str, arguments: Arguments = None) -> list[tuple[Any, ...]]:
        with self._one_at_a_time:
            if self._lost:
                raise self._lost
            try:
                return self._database.query(sql, arguments)
            except OutageError as outage:
                self._lost = outage
                raise

    def _renew(self) -> None:
        asked_at = time.monotonic()
        self.query("DO 0")
        self._renewed_at = asked_at

    def _give_up(self) -> None:
        self._lost = OutageError("mysql", "The lease has ended.")
        # A renewal that hangs on a dead link closes the connection itself when it times out.
        if self._one_at_a_time.acquire(timeout=1):
            self._database.close()
            self._one_at_a_time.release()


def is_leased(database: Database, settings: Settings) -> bool:
    return database.value("SELECT IS_USED_LOCK(%s)", [_lock_name(settings)]) is not None


def is_leased_elsewhere(settings: Settings) -> bool:
    if settings.mysql_section is None or _lock_name(settings) in _held_here:
        return False
    with Database(settings.mysql) as database:
        return is_leased(database, settings)


def _lock_name(settings: Settings) -> str:
    return f"cdc.{settings.name}"


def _acquired(lock: filelock.BaseFileLock, seconds: float) -> bool:
    try:
        lock.acquire(seconds)
    except filelock.Timeout:
        return False
    return True
