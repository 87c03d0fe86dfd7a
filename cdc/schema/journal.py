"""The stored history: chains, each a snapshot of every table followed by numbered entries.

Versions run on from one chain to the next, so a checkpoint's version names one state. A chain lies on
one server and covers one set of databases. Documents are written in an order that leaves a whole chain
after a crash: a snapshot's parts before its head, and newer entries after older ones.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from cdc.binlog.source import Source
from cdc.errors import FatalError, OutageError
from cdc.mysql.position import Position
from cdc.schema.schema_state import Fact, SchemaState
from cdc.state.store import DamagedStateError, Document, Store

_NAME = re.compile(r"schema-(\d{12})-(head|entries|part-\d+)")
_FACTS_PER_PART = 250
_PAGE_BYTES = 32_000  # the last page of entries is written whole for each new one
_LEAST_BYTES_TO_COMPACT = 256_000


class Mark(msgspec.Struct, frozen=True):
    """A place that can be told from its namesake after the logs are reset."""

    position: Position
    file_created: int


class HistoryEntry(msgspec.Struct, frozen=True):
    position: Position  # of the transaction; the facts hold for those after it
    facts: list[Fact]


class Head(Document):
    server: str
    databases: list[str]  # patterns
    start: Mark
    parts: int = 0


class SnapshotPart(Document):
    facts: list[Fact]


class EntryPage(Document):
    """Named for the version of its first entry, which may be yet to come."""

    entries: list[HistoryEntry]
    reached: Mark  # no entry is missing before this


@dataclass
class Chain:
    version: int  # of its snapshot
    head: Head
    reached: Mark
    entries: list[HistoryEntry] = field(default_factory=list)


class Journal:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._page: EntryPage | None = None
        self._page_version = 0
        self._entry_bytes = self._snapshot_bytes = 0

    def last_version(self) -> int:
        """No stored version is above this."""
        documents = self._documents()
        if not documents:
            return 0
        # A page holds fewer entries than bytes, and so need not be readable to be stepped over.
        return max(version + (_PAGE_BYTES if kind == "entries" else 0) for version, kind in documents)

    def heads(self) -> Iterator[tuple[int, Head]]:
        """Newest first."""
        for version, kind in reversed(self._documents()):
            if kind == "head" and (head := self._store.load(_name(version, kind), Head)):
                yield version, head

    def chain(self, version: int, head: Head) -> Chain:
        chain = Chain(version, head, head.start)
        documents = set(self._documents())
        while (first := version + len(chain.entries) + 1, "entries") in documents:
            if not (page := self._store.load(_name(first, "entries"), EntryPage)):
                break
            chain.entries += page.entries
            chain.reached = page.reached
            if not page.entries or (first - 1 + len(page.entries), "head") in documents:
                break
        return chain

    def snapshot(self, chain: Chain) -> list[Fact] | None:
        """None if a part is gone."""
        facts = []
        for number in range(chain.head.parts):
            if not (part := self._store.load(_name(chain.version, f"part-{number}"), SnapshotPart)):
                return None
            facts += part.facts
        self._snapshot_bytes = _size(facts)
        return facts

    def begin(self, version: int, head: Head, facts: list[Fact]) -> None:
        """Starts a chain."""
        parts = [facts[first : first + _FACTS_PER_PART] for first in range(0, len(facts), _FACTS_PER_PART)]
        for number, part in enumerate(parts):
            self._store.save(_name(version, f"part-{number}"), SnapshotPart(part))
        self._store.save(_name(version, "head"), replace(head, parts=len(parts)))
        self._snapshot_bytes, self._entry_bytes = _size(facts), 0
        self._page, self._page_version = EntryPage([], head.start), version + 1

    def resume(self, chain: Chain, version: int) -> None:
        """Takes up the chain at `version`, and deletes what a crash left beyond it."""
        documents = self._documents()
        pages = [first for first, kind in documents if kind == "entries" and chain.version < first <= version]
        kept, leftovers = chain.entries[: version - chain.version], chain.entries[version - chain.version :]
        whole = all(entry.position >= chain.reached.position for entry in leftovers)
        self._page_version = max(pages, default=version + 1)
        self._page = EntryPage(
            kept[self._page_version - chain.version - 1 :], chain.reached if whole else chain.head.start
        )
        self._entry_bytes = _entries_size(kept)
        for stored, kind in reversed(documents):
            if stored > version and (stored, kind) != (self._page_version, "entries"):
                self._store.delete(_name(stored, kind))
        if leftovers:
            self._write_page()

    def append(self, entries: list[HistoryEntry], reached: Mark | None) -> None:
        assert self._page
        page_bytes = _entries_size(self._page.entries)
        for entry in entries:
            if page_bytes > _PAGE_BYTES:
                self._write_page()
                self._page_version += len(self._page.entries)
                self._page.entries, page_bytes = [], 0
            self._page.entries.append(entry)
            page_bytes += _size(entry.facts)
        self._entry_bytes += _entries_size(entries)
        self._page.reached = reached or self._page.reached
        self._write_page()

    @property
    def is_overgrown(self) -> bool:
        """A new snapshot is due when the entries outweigh the last, so writing stays linear in the DDL."""
        return self._entry_bytes > max(self._snapshot_bytes, _LEAST_BYTES_TO_COMPACT)

    def prune(self, server: str, oldest: Position) -> None:
        """Deletes what precedes the newest snapshot that is older than the server's oldest log."""
        kept = None
        with suppress(DamagedStateError):  # an old head, which goes when a newer one is old enough
            heads = self.heads()
            kept = next(
                (v for v, head in heads if head.server == server and head.start.position < oldest), None
            )
        if kept:
            for version, kind in self._documents():
                if version < kept or (version == kept and kind == "entries"):
                    self._store.delete(_name(version, kind))

    def _write_page(self) -> None:
        assert self._page
        self._store.save(_name(self._page_version, "entries"), self._page)

    def _documents(self) -> list[tuple[int, str]]:
        names = map(_NAME.fullmatch, self._store.names("schema-"))
        return [(int(match[1]), match[2]) for match in names if match]


def _name(version: int, kind: str) -> str:
    return f"schema-{version:012}-{kind}"


def _size(facts: list[Fact]) -> int:
    return sum(len(fact.value) + len(fact.database) + len(fact.table or "") for fact in facts)


def _entries_size(entries: list[HistoryEntry]) -> int:
    return sum(_size(entry.facts) for entry in entries)


_BYTES_BETWEEN_MARKS = 16 << 20  # the most log that a replay passes over to catch up with the history


class StoredState(NamedTuple):
    head: Head
    facts: list[Fact]
    position: Position  # the facts hold before the transaction here


class Recorder:
    """Finds the stored state for a version or a position, and stores what follows it.

    Nothing is written before `save`.
    """

    def __init__(self, source: Source, store: Store, will_save: bool) -> None:
        self._source = source
        self.will_save = will_save
        self._journal = Journal(store)
        self.version = 0
        self._bootstrap_writes: list[Callable[[], None]] = []
        self._unsaved: list[HistoryEntry] = []
        self._last_entry: Position | None = None
        self._mark: Mark | None = None

    def resume(self, version: int, start: Position) -> StoredState | None:
        """The state that a checkpoint names. What is recorded next follows it."""
        self.version = version
        found = next(((first, head) for first, head in self._journal.heads() if first <= version), None)
        chain = found and self._journal.chain(*found)
        if not chain or chain.version + len(chain.entries) < version:
            return None
        if (facts := self._facts(chain, chain.entries[: version - chain.version])) is None:
            return None
        self._bootstrap_writes.append(partial(self._journal.resume, chain, version))
        return StoredState(chain.head, facts, start)

    def find_before(self, start: Position) -> StoredState | None:
        """The latest state at or before `start` from which the server's log leads on to it."""
        for chain in self._chains_from_before(start):
            reached = chain.reached.position
            if (
                self._source.has(reached)
                and self._source.file_created(reached.file) == chain.reached.file_created
            ):
                position = min(start, reached)
                facts = self._facts(chain, [entry for entry in chain.entries if entry.position < position])
                if facts is not None:
                    return StoredState(chain.head, facts, position)
        return None

    def begin(self, state: SchemaState, start: Position) -> None:
        """Starts a chain, with the state as it is now."""
        resumed = bool(self._bootstrap_writes)  # and so all that is stored past the version will be deleted
        self.version = max(self.version, 0 if resumed else self._journal.last_version()) + 1
        databases, facts = state.scope.databases, list(state.facts())
        self._bootstrap_writes.append(partial(self._write_snapshot, self.version, start, databases, facts))

    def record(self, position: Position, facts: list[Fact]) -> None:
        self.version += 1
        if self.will_save:
            self._unsaved.append(HistoryEntry(position, facts))
        self._last_entry = max(position, self._last_entry or position)

    def save(self, state: SchemaState, checkpoint: Position) -> None:
        while self._bootstrap_writes:
            self._bootstrap_writes[0]()
            del self._bootstrap_writes[0]
        marked = self._mark and self._mark.position
        new_file = not marked or marked.file != checkpoint.file
        if not (
            self._unsaved or new_file or (marked and checkpoint.offset - marked.offset > _BYTES_BETWEEN_MARKS)
        ):
            return
        mark = self._mark_at(checkpoint)
        self._journal.append(self._unsaved, mark if mark.file_created else None)
        self._unsaved = []
        if self._journal.is_overgrown and (not self._last_entry or self._last_entry < checkpoint):
            self._write_snapshot(self.version, checkpoint, state.scope.databases, list(state.facts()))
        if new_file:
            with suppress(OutageError):
                oldest = self._source.files()[0].file_start
                self._journal.prune(self._source.server.identity, min(oldest, checkpoint))

    def _write_snapshot(self, version: int, start: Position, databases: list[str], facts: list[Fact]) -> None:
        self._journal.begin(
            version, Head(self._source.server.identity, databases, self._mark_at(start)), facts
        )

    def _mark_at(self, position: Position) -> Mark:
        """With the server away or the file gone, the time is 0 and the mark will match no log."""
        created = self._mark.file_created if self._mark and self._mark.position.file == position.file else 0
        with suppress(OutageError, FatalError):
            created = created or self._source.file_created(position.file)
        self._mark = Mark(position, created)
        return self._mark

    def _chains_from_before(self, start: Position) -> Iterator[Chain]:
        for version, head in self._journal.heads():
            if head.server == self._source.server.identity and head.start.position <= start:
                yield self._journal.chain(version, head)

    def _facts(self, chain: Chain, entries: list[HistoryEntry]) -> list[Fact] | None:
        snapshot = self._journal.snapshot(chain)
        return None if snapshot is None else snapshot + [fact for entry in entries for fact in entry.facts]
