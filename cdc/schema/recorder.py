"""Finds the stored state for a version or a position, and stores what follows it."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from cdc.binlog.source import Source
from cdc.errors import FatalError, OutageError
from cdc.mysql.position import FIRST_OFFSET, Position
from cdc.schema.inventory import Fact, Inventory
from cdc.schema.journal import Chain, Entry, Head, Journal, Mark
from cdc.state.store import Store

_BYTES_BETWEEN_MARKS = 16 << 20  # the most log that a replay passes over to catch up with the history


class Recollection(NamedTuple):
    head: Head
    facts: list[Fact]
    position: Position  # the facts hold before the transaction here


class Recorder:
    """Nothing is written before `save`."""

    def __init__(self, source: Source, store: Store, will_save: bool) -> None:
        self._source = source
        self.will_save = will_save
        self._journal = Journal(store)
        self.version = 0
        self._opening_writes: list[Callable[[], None]] = []
        self._unsaved: list[Entry] = []
        self._last_entry: Position | None = None
        self._mark: Mark | None = None

    def resume(self, version: int, start: Position) -> Recollection | None:
        """The state that a checkpoint names. What is recorded next follows it."""
        self.version = version
        found = next(((first, head) for first, head in self._journal.heads() if first <= version), None)
        chain = found and self._journal.chain(*found)
        if not chain or chain.version + len(chain.entries) < version:
            return None
        if (facts := self._facts(chain, chain.entries[: version - chain.version])) is None:
            return None
        self._opening_writes.append(partial(self._journal.resume, chain, version))
        return Recollection(chain.head, facts, start)

    def recall(self, start: Position) -> Recollection | None:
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
                    return Recollection(chain.head, facts, position)
        return None

    def begin(self, inventory: Inventory, start: Position) -> None:
        """Starts a chain, with the inventory as it is now."""
        resumed = bool(self._opening_writes)  # and so all that is stored past the version will be deleted
        self.version = max(self.version, 0 if resumed else self._journal.last_version()) + 1
        databases, facts = inventory.scope.databases, list(inventory.facts())
        self._opening_writes.append(partial(self._write_snapshot, self.version, start, databases, facts))

    def record(self, position: Position, facts: list[Fact]) -> None:
        self.version += 1
        if self.will_save:
            self._unsaved.append(Entry(position, facts))
        self._last_entry = max(position, self._last_entry or position)

    def save(self, inventory: Inventory, checkpoint: Position) -> None:
        while self._opening_writes:
            self._opening_writes[0]()
            del self._opening_writes[0]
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
            self._write_snapshot(self.version, checkpoint, inventory.scope.databases, list(inventory.facts()))
        if new_file:
            with suppress(OutageError):
                oldest = Position(self._source.files()[0].file, FIRST_OFFSET)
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

    def _facts(self, chain: Chain, entries: list[Entry]) -> list[Fact] | None:
        snapshot = self._journal.snapshot(chain)
        return None if snapshot is None else snapshot + [fact for entry in entries for fact in entry.facts]
