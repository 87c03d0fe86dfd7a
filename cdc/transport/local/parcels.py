"""Records that the binlog cannot give again, kept in the state: dead letters, and what a command sends.

A parcel is one document, which nobody changes but the one process that takes records out of it. Its name
holds its queue's hash, its time and its number of records, so a queue is counted without reading it.
"""

import hashlib
import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from cdc.config.settings import Settings
from cdc.mysql.database import Database
from cdc.record import Record
from cdc.state.store import Document, Store, open_store

PREFIX = "parcel-"


class Parcel(Document):
    records: list[Record]


@contextmanager
def opened_store(settings: Settings) -> Iterator[Store]:
    if not settings.state_table:
        yield open_store(settings, lambda sql, arguments: [])
        return
    with Database(settings.mysql) as database:
        yield open_store(settings, database.query)


def prefix_of(queue: str) -> str:
    return f"{PREFIX}{hashlib.sha256(queue.encode()).hexdigest()[:16]}-"


def store_parcel(store: Store, queue: str, records: Sequence[Record]) -> str:
    name = f"{prefix_of(queue)}{time.time_ns():020}-{secrets.token_hex(4)}-{len(records)}"
    store.save(name, Parcel(list(records)))
    return name


def count_parcelled(store: Store, queue: str) -> int:
    return sum(int(name.rpartition("-")[2]) for name in store.names(prefix_of(queue)))
