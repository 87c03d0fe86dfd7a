"""The last errors, kept in the state folder so that they can be read when the daemon is down.

Never in the state table: the error worth reading is often that MySQL was away.
"""

import re
import threading
import zlib
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from operator import attrgetter

from msgspec.structs import replace

from cdc.config.settings import Settings
from cdc.errors import CdcError
from cdc.ops.status.report import Error
from cdc.state.store import Document, FolderStore, restrict_to_owner, state_folder
from cdc.worker import Problem, Worker

_KEPT = 10
_PREFIX = "errors-"
_SERVER_FAULT = re.compile(r"(\w+ at |https?://)\S+ [^:]+")
_time = attrgetter("time")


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
        self._latest_seen: list[Problem] = []

    def collect(self, workers: Sequence[Worker]) -> None:
        if (latest := [each.problems[-1] for each in workers if each.problems]) == self._latest_seen:
            return  # it is called twice a second
        self._latest_seen = latest
        found = [
            Error(datetime.fromtimestamp(it.time, UTC), worker.name, it.message, it.hint, it.is_outage)
            for worker in workers
            for it in worker.problems.copy()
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


def cause_of(message: str) -> str:
    """Without the socket's own words, which differ among the parts that wait for one server."""
    return found[0] if (found := _SERVER_FAULT.match(message)) else message


def _newest(errors: list[Error]) -> list[Error]:
    """An outage is listed once, however many parts meet it, and outages leave half the room to the rest."""
    latest: dict[tuple[str, str], Error] = {}
    parts = defaultdict[str, set[str]](set)
    for each in sorted(errors, key=_time):
        latest[("", cause_of(each.message)) if each.is_outage else (each.part, each.message)] = each
        if each.is_outage:
            parts[cause_of(each.message)].update((each.part, *each.parts))
    newest = sorted(latest.values(), key=_time, reverse=True)
    others = [each for each in newest if not each.is_outage]
    outages = [
        replace(each, parts=tuple(sorted(parts[cause_of(each.message)]))) for each in newest if each.is_outage
    ]
    outages = outages[: max(_KEPT - len(others), _KEPT // 2)]
    return sorted(outages + others[: _KEPT - len(outages)], key=_time, reverse=True)
