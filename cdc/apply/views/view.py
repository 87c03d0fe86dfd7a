"""A view at work: the one way in which an entry is ever written."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Self, TypeVar

from cdc.apply.views.keys import KeyType
from cdc.apply.views.paging import paged
from cdc.apply.views.source import Source, Unanswerable
from cdc.apply.views.spec import AbsentTable, Join, ViewSpec
from cdc.apply.views.table_keys import Run, Span
from cdc.apply.views.target import Busy, Entry, Rejected, Render
from cdc.config.declarations import Pipeline
from cdc.config.model import suggestion
from cdc.errors import ConfigError
from cdc.job import Job

T = TypeVar("T")


class View:
    """Holds connections, which open on first use. One thread at a time may use it."""

    def __init__(self, spec: ViewSpec, pipeline: Pipeline, job: Job | None = None) -> None:
        self.spec = spec
        self.pipeline = pipeline
        self.job = job or Job(spec.name, threading.Event())
        self.source = Source(spec, pipeline.settings.mysql)
        self.target = spec.open_target(pipeline, self.source)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self.source.database.close()
        self.target.close()

    def is_idle(self) -> bool:
        """Whether it is optional and a table that it reads does not exist."""
        if self.spec.optional:
            try:
                self.source.field_names()
            except Unanswerable as error:
                return error.is_missing_table
        return False

    def probe(self) -> None:
        """Have the servers judge the declaration. Changes nothing."""
        self._refuse_sharing()
        if self.is_idle():
            return
        source = self.source
        try:
            source.keys.existing([])
            fields = source.field_names()
            source.read([])
            conditions = [source.joined_to(join, []) for join in self.spec.join]
            if self.spec.refresh_at:
                conditions.append(source.due_between("2000-01-01", "2000-01-01"))
            for condition in conditions:
                next(source.keys.walk(f"FALSE AND ({condition})"), None)  # judged, with no scan of the table
            unwatched = source.unwatched_tables()
        except Unanswerable as error:
            raise (AbsentTable if error.is_missing_table else ConfigError)(
                error.message, error.hint
            ) from None
        if unwatched:
            raise self.spec.error(
                f"reads {unwatched[0]}, and would not hear of its changes.",
                f'Add a `join` such as {{ table = "{unwatched[0]}", column = "id", via = "COLUMN" }}.',
            )
        if repeated := [name for name in fields if fields.count(name) > 1]:
            raise self.spec.error(f"selects two columns named `{repeated[0]}`.", "Rename one with AS.")
        require_fields(self.spec, [join.field for join in self.spec.join if join.field], fields)
        self.target.probe(fields)

    def entries(
        self, keys: Sequence[str], rejected: Rejected, render: Render | None = None
    ) -> dict[str, Entry]:
        """What the target should hold now. Keys that cannot have an entry go to `rejected`."""
        entries: dict[str, Entry] = {}
        render = render or self.target.render
        if isinstance(keys, Span):
            try:
                return render(self.source.read(keys)[0], rejected)
            except Unanswerable:
                keys = self.source.keys.within(keys)  # one of them may be to blame
        if not isinstance(keys, Run):
            kind = self.source.key_type
            # No change would ever name `01`, so it must have no entry.
            entries = {key: None for key in keys if not is_canonical(kind, key)}
            keys = [key for key in keys if key not in entries]
        for found in isolating(keys, self.source.read, rejected):
            entries |= render(found, rejected)
        return entries

    def refresh(self, keys: Iterable[str]) -> Rejected:
        """Make these entries equal to MySQL as it is now, or later."""
        rejected: Rejected = {}
        for page in [keys] if isinstance(keys, Run) else paged(keys, self.source.page_size):
            self._refresh_page(page, rejected)
        return rejected

    def keys_joined_to(self, join: Join, values: Sequence[str], rejected: Rejected) -> Iterator[list[str]]:
        """The keys whose entries these values of a join's column bear on, in pages."""
        source = self.source
        yield from isolating(values, lambda some: source.keys.walk(source.joined_to(join, some)), rejected)
        if join.field:
            # Entries whose rows went before the view was watching can be found only in the target.
            for page in self.target.keys_holding(join.field, values):
                yield self.without_rows(page)

    def stored_keys(self) -> Iterator[list[str]]:
        """The keys of the entries that the view owns, in pages."""
        for page in self.target.stored_keys():
            kind = self.source.key_type
            yield [key for key in page if not self.target.is_shared or _canonical(kind, key) is not None]

    def without_rows(self, keys: Sequence[str]) -> list[str]:
        """Those of the target's keys that no row of the view's table has."""
        kind, unusable = self.source.key_type, Rejected()
        possible = [key for key in keys if is_canonical(kind, key)]
        present = set().union(*isolating(possible, lambda some: [self.source.keys.existing(some)], unusable))
        return [key for key in keys if key not in present and key not in unusable]

    def _refuse_sharing(self) -> None:
        spec = self.spec
        for other in (each for each in self.pipeline.consumers if each.name != spec.name):
            if shared := set(spec.input_queues()).intersection(other.input_queues()):
                raise spec.error(
                    f"reads the queue `{min(shared)}`, as `{other.name}` does; each would miss messages.",
                    "Give each a queue of its own.",
                )
            if (
                isinstance(other, ViewSpec)
                and spec.destination()
                and spec.destination() == other.destination()
            ):
                raise spec.error(f"writes to {spec.destination()}, as `{other.name}` does.", "Change either.")

    def _refresh_page(self, pending: list[str], rejected: Rejected) -> None:
        def read(render: Render) -> dict[str, Entry]:
            nonlocal pending
            entries = self.entries(pending, rejected, render)
            if isinstance(pending, Span):
                pending = list(entries)  # another attempt must also reach those whose rows go meanwhile
            return entries

        def attempt() -> None:
            nonlocal pending
            while pending:
                self.job.sleep(0)
                outcome = self.target.update(pending, read)
                rejected.update(outcome.rejected)
                pending = list(outcome.again)
                if outcome.busy:
                    raise outcome.busy

        self.job.outlast_outages(attempt, lambda server: server == Busy.SERVER)


def isolating(
    keys: Sequence[str], ask: Callable[[Sequence[str]], Iterable[T]], rejected: Rejected
) -> Iterator[T]:
    """What `ask(keys)` gives. If MySQL refuses some key, halve the keys until that one stands alone."""
    try:
        yield from ask(keys) if keys else ()
    except Unanswerable as error:
        if not error.is_caused_by_data:
            raise
        if len(keys) == 1:
            rejected[keys[0]] = f"it {error.problem}"
            return
        list(ask([]))  # if this fails too, the fault is the query's and no key is to blame
        half = len(keys) // 2
        yield from isolating(keys[:half], ask, rejected)
        yield from isolating(keys[half:], ask, rejected)


def is_canonical(kind: KeyType, text: str) -> bool:
    return _canonical(kind, text) == text


def _canonical(kind: KeyType, text: str) -> str | None:
    try:
        return kind.canonical(text)
    except ValueError:
        return None


def require_fields(spec: ViewSpec, named: Iterable[str], fields: Sequence[str]) -> None:
    for name in named:
        if name not in fields:
            raise spec.error(f"names `{name}`, which its query does not select. {suggestion(name, fields)}")
