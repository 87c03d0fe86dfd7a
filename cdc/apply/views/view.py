"""A view at work: the one way in which an entry is ever written."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from cdc.apply.views.claim import Claimant
from cdc.apply.views.keys import KeyType
from cdc.apply.views.paging import KeyPage, paged
from cdc.apply.views.query import Isolation, MissingTableError, QueryFailedError, ViewQuery
from cdc.apply.views.spec import AbsentTableError, Join, ViewSpec
from cdc.apply.views.target import BusyError, Entry, Rejected, Render, Target
from cdc.closing import Closing
from cdc.config.declarations import Pipeline
from cdc.config.model import suggestion
from cdc.errors import CdcError, ConfigError
from cdc.worker import Worker

# What a pass does with an entry. A foreign one is another program's, and stays though MySQL has none for it.
FATES = ("written", "removed", "foreign")


class Backfilled(NamedTuple):
    rejected: Rejected
    counts: Counter[str]  # of entries, by fate


class View(Closing):
    """Connects on first use. One thread at a time may use it."""

    def __init__(
        self,
        spec: ViewSpec,
        pipeline: Pipeline,
        open_target: Callable[[Any, Pipeline, ViewQuery], Target],
        worker: Worker | None = None,
        adopts: bool = False,
        is_background: bool = False,
    ) -> None:
        """One that `adopts` takes the target from its holder, and every entry there for its own."""
        self.spec, self.pipeline, self.adopts = spec, pipeline, adopts
        self.worker = worker or Worker(spec.name)
        self.query = query = ViewQuery(spec, pipeline.settings.mysql, is_background)
        self._open_target, self.target = open_target, open_target(spec, pipeline, query)
        self.claimant = Claimant(spec, pipeline, query.database, self.target)
        self.in_parts = Isolation(query, query.keys, self.entries).in_parts
        self._while_busy = self.worker.retrying(lambda server: server == BusyError.SERVER)

    def another(self) -> "View":
        """The same view, for another thread that makes a long pass."""
        return View(self.spec, self.pipeline, self._open_target, self.worker, self.adopts, True)

    def close(self) -> None:
        self.query.database.close()
        self.target.close()

    def is_idle(self) -> bool:
        """Whether it is optional and a table that it reads does not exist."""
        if self.spec.optional:
            try:
                self.query.field_names()
            except (MissingTableError, QueryFailedError) as error:
                return isinstance(error, MissingTableError)
        return False

    def probe(self) -> None:
        """Have the servers judge the declaration. Changes nothing."""
        self._refuse_sharing()
        if self.is_idle():
            return
        query = self.query
        try:
            query.keys.existing([])
            fields = query.field_names()
            query.read(KeyPage([]))
            conditions = [query.joined_to(join, []) for join in self.spec.join]
            if self.spec.refresh_at:
                conditions.append(query.due_between("2000-01-01", "2000-01-01"))
            for condition in conditions:
                next(query.keys.walk(f"FALSE AND ({condition})"), None)  # judged, with no scan of the table
            unwatched = query.unwatched_tables()
        except MissingTableError as error:
            raise AbsentTableError(error.message, error.hint) from None
        except QueryFailedError as error:
            raise ConfigError(error.message, error.hint) from None
        if unwatched:
            raise self.spec.error(
                f"reads {unwatched[0]}, and would not hear of its changes.",
                f'Add a `join` such as {{ table = "{unwatched[0]}", column = "id", via = "COLUMN" }}.',
            )
        if repeated := [name for name in fields if fields.count(name) > 1]:
            raise self.spec.error(f"selects two columns named `{repeated[0]}`.", "Rename one with AS.")
        require_fields(self.spec, [join.field for join in self.spec.join if join.field], fields)
        self.target.probe(fields)
        if not self.adopts:
            self.claimant.check()

    def entries(
        self, page: KeyPage, rejected: Rejected | None = None, render: Render | None = None
    ) -> dict[str, Entry]:
        """What the target should hold now. Keys whose rows make no entry go to `rejected`.

        Raises `QueryFailedError` if any of the keys fails the query: call it through `in_parts`.
        """
        entries: dict[str, Entry] = {}
        if not page.range:
            kind = self.query.key_type
            # No change would ever name `01`, so it must have no entry.
            entries = {key: None for key in page.keys if not is_canonical(kind, key)}
            page = KeyPage([key for key in page.keys if key not in entries])
        if render is None:
            self.target.prepare_to_render()
        try:
            for found in self.query.read(page) if page.size else ():
                entries |= (render or self.target.render)(found, {} if rejected is None else rejected)
        except CdcError:
            raise
        except Exception as error:  # what one odd row sets off must hold up only its key
            problem = f"has rows that cannot be made into an entry ({type(error).__name__})."
            raise QueryFailedError(
                self.spec, problem, "Look at what the query gives for that key."
            ) from error
        return entries

    def refresh(self, keys: Iterable[str]) -> Rejected:
        """Make these entries equal to MySQL as it is now, or later, whoever wrote them."""
        return self._write(KeyPage(list(keys)), None)

    def backfill(self, page: KeyPage) -> Backfilled:
        """As `refresh`, for keys that no change has named: an entry of others is not removed."""
        fates: dict[str, str] = {}
        rejected = self._write(page, fates)
        for key in rejected:
            fates.pop(key, None)
        return Backfilled(rejected, Counter(fates.values()))

    def authorship(self, keys: Sequence[str]) -> dict[str, bool]:
        """For those keys that have an entry, whether it is the view's to remove."""
        found = self.target.authorship(keys) if keys else {}
        return dict.fromkeys(found, True) if self.adopts else found

    def keys_joined_to(self, join: Join, values: list[str], rejected: Rejected) -> Iterator[list[str]]:
        """The keys whose entries these values of a join's column bear on, in pages."""
        query = self.query

        def walk(some: KeyPage) -> Iterator[list[str]]:
            return (page.keys for page in query.keys.walk(query.joined_to(join, some.keys)))

        isolation = Isolation(query, query.values_of(join), lambda some: next(walk(some), None))
        yield from isolation.in_parts(KeyPage(values), walk, rejected)
        if join.field:
            # Entries whose rows went before the view was watching can be found only in the target.
            for page in self.target.keys_holding(join.field, values):
                yield self.without_rows(page)

    def stored_keys(self) -> Iterator[list[str]]:
        """The keys of the stored entries that could be the view's, in pages."""
        for page in self.target.stored_keys():
            kind = self.query.key_type
            yield [key for key in page if not self.target.is_shared or _canonical(kind, key) is not None]

    def without_rows(self, keys: Sequence[str]) -> list[str]:
        """Those of the target's keys that no row of the view's table has."""
        query, unusable = self.query, Rejected()
        kind = query.key_type

        def existing(page: KeyPage) -> set[str]:
            return query.keys.existing(page.keys)

        possible = KeyPage([key for key in keys if is_canonical(kind, key)])
        present = set(Isolation(query, query.keys, existing).in_parts(possible, existing, unusable))
        return [key for key in keys if key not in present and key not in unusable]

    def _refuse_sharing(self) -> None:
        spec = self.spec
        for other in (each for each in self.pipeline.consumers if each.name != spec.name):
            if shared := set(spec.input_queues()).intersection(other.input_queues()):
                raise spec.error(
                    f"reads the queue `{min(shared)}`, as `{other.name}` does; each would miss messages.",
                    "Give each a queue of its own.",
                )
            if isinstance(other, ViewSpec) and spec.destination() == other.destination():
                raise spec.error(f"writes to {spec.destination()}, as `{other.name}` does.", "Change either.")

    def _write(self, whole: KeyPage, fates: dict[str, str] | None) -> Rejected:
        rejected: Rejected = {}
        for page in [whole] if whole.range else map(KeyPage, paged(whole.keys, self.query.page_size)):
            for refused in self.in_parts(page, lambda part: [self._write_page(part, fates)], rejected):
                rejected |= refused
        return rejected

    def _write_page(self, pending: KeyPage, fates: dict[str, str] | None) -> Rejected:
        rejected: Rejected = {}

        def read(render: Render) -> dict[str, Entry]:
            nonlocal pending
            entries = self.entries(pending, rejected, render)
            if not pending.is_listed:
                # Another attempt must also reach those whose rows go meanwhile.
                pending = KeyPage(list(entries))
            if fates is not None:
                self._spare_foreign(entries, fates)
            return entries

        def attempt() -> None:
            nonlocal pending
            self.claimant.hold()
            while pending.size:
                self.worker.sleep(0)
                outcome = (self.target.update if fates is None else self.target.store)(pending.keys, read)
                rejected.update(outcome.rejected)
                pending = KeyPage(list(outcome.again))
                if outcome.busy:
                    raise outcome.busy

        self._while_busy(attempt)
        return rejected

    def _spare_foreign(self, entries: dict[str, Entry], fates: dict[str, str]) -> None:
        """Takes the removals of others' entries out, and notes what becomes of each key."""
        empty = [key for key, entry in entries.items() if entry is None or entry == self.target.nothing]
        fates |= dict.fromkeys(entries.keys() - empty if empty else entries, "written")
        for key, is_ours in self.authorship(empty).items():
            if entries[key] is None and not is_ours:
                fates[key] = "foreign"
                del entries[key]
            else:
                fates[key] = "removed"


OpenView = Callable[[ViewSpec, Pipeline], View]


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
