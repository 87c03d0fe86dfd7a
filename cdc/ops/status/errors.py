"""The last errors, kept in the state folder so that they can be read when the daemon is down.

Never in the state table: the error worth reading is often that MySQL was away.
"""

import threading
import zlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime

from cdc.config.settings import Settings
from cdc.errors import CdcError
from cdc.ops.status.report import Error
from cdc.state.store import Document, FolderStore, restrict_to_owner, state_folder
from cdc.worker import Worker

_KEPT = 10
_PREFIX = "errors-"


class _Stored(Document):
    errors: list[Error]


class ErrorLog:
    def __init__(self, settings: Settings, only: Sequence[str]) -> None:
        restrict_to_owner(state_folder(settings))  # a worker may write nothing there for months
        self.errors = stored_errors(settings)
        self._store = FolderStore(state_folder(settings))
        # Processes that run different parts may share the folder.
        self._name = f"{_PREFIX}{zlib.crc32(' '.join(only).encode()):08x}"
        self._one_at_a_time = threading.Lock()

    def collect(self, workers: Iterable[Worker]) -> None:
        found = [
            Error(datetime.fromtimestamp(problem.time, UTC), worker.name, problem.message, problem.hint)
            for worker in workers
            for problem in worker.problems.copy()
        ]
        with self._one_at_a_time:
            if (errors := _newest([*self.errors, *found])) != self.errors:
                self.errors = errors
                # They are in the log too, and a full disk may be the very error.
                with suppress(CdcError):
                    self._store.save(self._name, _Stored(errors))


def stored_errors(settings: Settings) -> list[Error]:
    store, errors = FolderStore(state_folder(settings)), list[Error]()
    with suppress(CdcError):
        for name in store.names(_PREFIX):
            with suppress(CdcError):
                errors += stored.errors if (stored := store.load(name, _Stored)) else ()
    return _newest(errors)


def _newest(errors: list[Error]) -> list[Error]:
    """An error that repeats is listed once, so that a long outage does not push the others out."""
    latest = {(each.part, each.message): each for each in sorted(errors, key=lambda each: each.time)}
    return sorted(latest.values(), key=lambda each: each.time, reverse=True)[:_KEPT]
