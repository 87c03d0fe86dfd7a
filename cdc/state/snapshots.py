"""`cdc sync LISTENER` leaves a request in the store. Capture takes it up and records its progress there."""

import hashlib
import secrets
import time
from collections.abc import Callable

import msgspec

from cdc.config.declarations import ListenerSpec
from cdc.config.settings import Settings
from cdc.errors import CdcError
from cdc.logs import log
from cdc.mysql.database import Database
from cdc.state.lease import is_leased
from cdc.state.store import Document, Store, open_store

_PREFIX = "snapshot-"
_POLL_SECONDS = 0.1


class SnapshotProgress(Document, kw_only=True):
    """Covers only rows whose messages the broker has confirmed."""

    listener: str
    id: str = msgspec.field(default_factory=lambda: secrets.token_hex(4))
    rows: int = 0
    filtered_out: int = 0  # of those rows
    table: tuple[str, str] = ("", "")  # tables go in order; those before this one are done
    after_key: bytes | None = None  # the last key sent, as MessagePack; None once the table is done
    is_finished: bool = False
    error: str | None = None

    def save(self, store: Store) -> None:
        store.save(_name(self.listener), self)


def _name(listener: str) -> str:
    return _PREFIX + hashlib.sha256(listener.encode()).hexdigest()[:16]


def next_request(store: Store) -> SnapshotProgress | None:
    stored = (store.load(name, SnapshotProgress) for name in store.names(_PREFIX))
    return next((progress for progress in stored if progress and not progress.is_finished), None)


def request_snapshot(settings: Settings, listener: ListenerSpec, on_progress: Callable[[int], None]) -> int:
    """Waits until capture has sent the rows, and returns their number. An unfinished request is joined."""
    if listener.leaves or "insert" not in listener.on:
        log.warning("present rows count as inserts, and this listener takes none", listener=listener.name)
        return 0
    with Database(settings.mysql) as database:
        if not is_leased(database, settings):
            raise CdcError(
                f"The rows of `{listener.name}` are sent by capture, and it is not running.",
                "Start `cdc run`, then ask again.",
            )
        store, name = open_store(settings, database.query), _name(listener.name)
        progress = store.load(name, SnapshotProgress)
        if progress is None or progress.is_finished:
            progress = SnapshotProgress(listener=listener.name)
            progress.save(store)
        while not progress.is_finished:
            time.sleep(_POLL_SECONDS)
            progress = store.load(name, SnapshotProgress) or progress
            on_progress(progress.rows)
    if progress.error:
        raise CdcError(f"Capture could not send the rows of `{listener.name}`. {progress.error}")
    return progress.rows - progress.filtered_out
