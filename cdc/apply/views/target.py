"""Where a view's entries go. Every target passes the contract in tests/apply/test_targets.py."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

import msgspec

from cdc.apply.views.query_result import QueryResult, exact_json
from cdc.config.views import ViewSpec
from cdc.errors import ConfigError, FatalError, NewerFormatError, OutageError
from cdc.transport.backfills import BackfillRequest

T = TypeVar("T")

Entry = bytes | None  # as it is stored; None is "no entry"
Rejected = dict[str, str]  # keys that can never succeed as they are, with the reason
Render = Callable[[QueryResult, Rejected], dict[str, Entry]]
Read = Callable[[Render], Mapping[str, Entry]]


_FORMAT = 1  # of claims and memos
STAMP_LEAP = 1_000_000


class _Stored(msgspec.Struct, frozen=True, kw_only=True):
    """What a view keeps in its target, as JSON."""

    format: int = _FORMAT

    @classmethod
    def parse(cls, stored: bytes, place: str) -> Self:
        kind = cls.__name__.lower()
        try:
            parsed = msgspec.json.decode(stored, type=cls)
        except ValueError as error:
            hint = f"Remove it, and the view records its {kind} anew."
            raise FatalError(f"The {kind} in {place} cannot be read: {error}.", hint) from None
        if parsed.format > _FORMAT:
            raise NewerFormatError(f"The {kind} in {place}", parsed.format, _FORMAT)
        return parsed


class Claim(_Stored, frozen=True, kw_only=True):
    """Who keeps a target."""

    pipeline: str
    view: str
    place: str  # as the view names it. An index can have several names.
    address: str  # of MySQL, for people
    server: str  # its identity
    host: str | None = None
    ancestors: list[str] = []
    pipeline_id: str | None = None
    since: int = 0  # the view wrote nothing before this, in microseconds by MySQL's clock
    adopted: bool = False


class Memo(_Stored, frozen=True, kw_only=True):
    """Whether a target is whole. Only the worker that holds the view's lock writes it."""

    identity: str  # of the target when this was written. One that was restored from a backup has another.
    backfill: BackfillRequest | None = None  # that is owed or under way
    backfill_id: str | None = None  # of the last that was asked for
    is_adopted: bool = False  # someone else filled it, so a first start leaves it as it is
    is_fed: bool = False  # capture has had its first start for it. Another means that capture lost its place.


class InvalidEntryError(Exception):
    """A key's rows cannot be made into an entry. The text says why."""


class BusyError(OutageError):
    """The server asks for a pause. Even a one-off command waits for it."""

    SERVER = "a busy server"

    def __init__(self, message: str) -> None:
        super().__init__(self.SERVER, message)


@dataclass
class Outcome:
    again: set[str] = field(default_factory=set)  # to be read afresh and written again
    rejected: Rejected = field(default_factory=dict)
    busy: BusyError | None = None


def key_by_key(
    rows_by_key: Mapping[str, list[T]], entry_of: Callable[[list[T]], Entry], rejected: Rejected
) -> dict[str, Entry]:
    """`Target.render`, from a function that may raise `InvalidEntryError`."""
    entries = {}
    for key, rows in rows_by_key.items():
        try:
            entries[key] = entry_of(rows)
        except InvalidEntryError as error:
            rejected[key] = str(error)
    return entries


class Target(ABC):
    """Made of the declaration, the pipeline and the `ViewQuery`, with no server contacted yet.

    One thread at a time may use it. Other threads and processes write through their own.
    """

    spec: ViewSpec
    nothing: Entry = None  # the entry of a key with no rows
    holds_json = True  # else text
    on_demand = False  # a change only drops the entry; a reader loads it
    may_lack_entries = False  # a missing entry is no fault
    is_shared = True  # others keep things there, so an entry is the view's only if a row could have its key
    takes_ranges = False  # `update` needs no list of the keys, and a key with no rows has no entry
    is_adopted = False  # someone else made it
    is_in_a_pass = False  # it is given one page after another

    def fingerprint(self) -> str:
        """Changes when the entries would differ for the same rows."""
        return self.spec.fingerprint()

    def misfits(self, fields: Sequence[str]) -> Iterator[ConfigError]:
        """What keeps a query with these columns from making entries."""
        return iter(())

    @abstractmethod
    def probe(self, is_sound: bool) -> None:
        """Raise if the server will not do. The query may be run if it `is_sound`. Changes nothing."""

    def conflict_with(self, other: ViewSpec) -> str | None:
        """The fix, unless both views may write to the destination that they have in common."""
        return "Change either."

    def prepare_to_render(self) -> None:  # noqa: B027
        """Called before a read for `render`, outside `update`. It may change the view's query."""

    @abstractmethod
    def render(self, found: QueryResult, rejected: Rejected) -> dict[str, Entry]:
        """The entry of each key that was asked for. One whose rows make none goes to `rejected`."""

    @abstractmethod
    def update(self, keys: Sequence[str], read: Read) -> Outcome:
        """Call `read` and store what it returns. A key that it leaves out is left alone.

        However long this call pauses, it must never replace an entry from a `read` that began later.
        """

    def store(self, keys: Sequence[str], read: Read) -> Outcome:
        """`update`, even for a view that is filled on demand."""
        return self.update(keys, read)

    @abstractmethod
    def name_of(self, key: str) -> str:
        """Of its entry."""

    @abstractmethod
    def fetch(self, keys: Sequence[str]) -> dict[str, bytes]:
        """The stored entries of those keys that have one."""

    @abstractmethod
    def stored_keys(self) -> Iterator[list[str]]:
        """The keys of all that stands where the view's entries do, whoever wrote it, in pages."""

    @abstractmethod
    def authorship(self, keys: Sequence[str]) -> dict[str, bool]:
        """For those keys that have an entry other than `nothing`, whether the view wrote it."""

    @abstractmethod
    def claim(self) -> Claim | None:
        """As it is stored now."""

    @abstractmethod
    def store_claim(self, claim: Claim) -> None: ...

    def is_marked_by_another(self) -> bool:
        """Whether a release that recorded no claims filled it for some other view."""
        return False

    @abstractmethod
    def memo(self) -> Memo | None:
        """As it is stored now."""

    @abstractmethod
    def store_memo(self, memo: Memo) -> None: ...

    def identity(self) -> str:
        """As of the last `memo`. It changes if the target is restored from a backup, where that shows."""
        return ""

    def stamp(self) -> int:
        """It grows with each write, so that an older copy of the target shows. 0 if there is none."""
        return 0

    def advance_stamp(self, known: int, *, force: bool = False) -> int:
        """Raise it past `known`, and return it. One that is lower stays as evidence, unless forced.

        If it is forced or missing it rises by `STAMP_LEAP`, past those that other workers have been given.
        """
        return 0

    def make_visible(self) -> None:  # noqa: B027
        """Returns once readers find all that was written before."""

    @abstractmethod
    def loss(self) -> BackfillRequest | None:
        """Whether the target is new, emptied or was filled for another query. Asked often, so it is cheap."""

    def loss_on_sight(self, is_first: bool) -> BackfillRequest | None:
        """What else is asked, when a worker first meets a target of this `identity`."""
        return None

    @abstractmethod
    def note_backfill(self) -> None:
        """The backfill that the last `loss` called for is sure to happen: do not report that loss again."""

    def note_complete_pass(self) -> None:  # noqa: B027
        """Every key of the table, and every stored one, has been refreshed."""

    @abstractmethod
    def close(self) -> None: ...

    def try_sample(self, found: QueryResult) -> None:  # noqa: B027
        """For `cdc check`: raise if these real rows show that every entry would be refused."""

    def require_comparable(self) -> None:  # noqa: B027
        """For `verify`: raise if what `fetch` gives would not tell whether an entry is right."""

    def content(self, entry: bytes) -> Any:
        """What it means to a reader. JSON that differs only in spacing or order has the same."""
        if self.holds_json:
            with suppress(ValueError, ArithmeticError, RecursionError):
                if (content := exact_json.decode(entry)) is not None:
                    return content
        return entry.decode(errors="replace")

    def unchanged(self, entries: Mapping[str, Entry]) -> list[str]:
        """The keys of those that are stored just so."""
        stored = self.fetch([key for key, entry in entries.items() if entry is not None])
        return [key for key, entry in stored.items() if entry == entries[key]]

    def can_search(self, field: str) -> bool:
        """Whether `keys_holding` finds every entry that has a whole number there."""
        return False

    def keys_holding(self, field: str, values: Sequence[str]) -> Iterator[list[str]]:
        """The keys of stored entries whose field has one of these values, if the target can tell."""
        return iter(())
