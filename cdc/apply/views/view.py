"""A view at work: the one way in which an entry is ever written."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from cdc.apply.views.claim import Claimant
from cdc.apply.views.isolation import Isolation
from cdc.apply.views.lookups import Lookups
from cdc.apply.views.naming import STRAY
from cdc.apply.views.paging import KeyPage, paged
from cdc.apply.views.query import MissingTableError, QueryFailedError, Shared, ViewQuery
from cdc.apply.views.shards import ShardedQuery
from cdc.apply.views.target import BusyError, Entry, Rejected, Render, Target
from cdc.closing import Closing
from cdc.config.declarations import Pipeline
from cdc.config.model import suggestion
from cdc.config.views import AbsentTableError, ViewSpec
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
        shared: Shared | None = None,
    ) -> None:
        """One that `adopts` takes the target from its holder, and every entry there for its own."""
        self.spec, self.pipeline, self.adopts = spec, pipeline, adopts
        self.worker = worker or Worker(spec.name)
        self.skips_unchanged = False  # a backfill writes only what differs
        self.query = query = (ShardedQuery if spec.is_sharded else ViewQuery)(
            spec, pipeline.settings.mysql, shared
        )
        self._open_target, self.target = open_target, open_target(spec, pipeline, query)
        self.claimant = Claimant(spec, pipeline, query.database, self.target)
        self.in_parts = Isolation(query, lambda: query.keys, self.entries).in_parts
        self.lookups = Lookups(query, self.target)
        self._while_busy = self.worker.retrying(lambda server: server == BusyError.SERVER)

    def another(self, spec: ViewSpec | None = None) -> "View":
        """The same view, for another thread that makes a long pass. Or another of the same kind."""
        shared = self.query.shared if spec is None else Shared()
        view = View(spec or self.spec, self.pipeline, self._open_target, self.worker, self.adopts, shared)
        view.skips_unchanged = self.skips_unchanged
        return view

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

    def probe(self, *, is_new: bool = True) -> None:
        """Have the servers judge the declaration. Changes nothing."""
        for problem in self.problems(is_new=is_new):
            raise problem

    def problems(self, *, is_new: bool = True) -> Iterator[ConfigError]:
        """All that can be told apart. Raises if a server is away."""
        spec, query = self.spec, self.query
        yield from _attempt(self._refuse_sharing)
        if self.is_idle():
            return
        fields: list[str] = []
        yield from (rejection := list(_attempt(lambda: fields.extend(query.field_names()))))
        # What the server does not take, cdc need not be able to read.
        plan = query.draft_plan()
        refusals = [each for each in plan.refusals if not (rejection and each.is_about_sql)]
        yield from (spec.error(each.text, each.fix) for each in refusals + plan.mistakes * is_new)
        if not (rejection or refusals):
            yield from _attempt(self._try_statements)
        if not rejection:
            for name in dict.fromkeys(name for name in fields if fields.count(name) > 1):
                yield spec.error(f"selects two columns named `{name}`.", "Rename one with AS.")
            yield from unselected(
                spec, [*filter(None, (it.field for it in spec.join)), *spec.json_columns], fields
            )
            yield from self.target.misfits(fields)
        yield from _attempt(lambda: self.target.probe(is_sound=not (rejection or refusals)))
        if not self.adopts:
            yield from _attempt(self.claimant.check)

    def _try_statements(self) -> None:
        self.query.keys.existing([])
        self.query.read(KeyPage([]))
        self.lookups.probe()

    def entries(
        self, page: KeyPage, rejected: Rejected | None = None, render: Render | None = None
    ) -> dict[str, Entry]:
        """What the target should hold now. Keys whose rows make no entry go to `rejected`.

        Raises `QueryFailedError` if any of the keys fails the query: call it through `in_parts`.
        """
        entries: dict[str, Entry] = {}
        if not page.range:
            is_canonical = self.query.key_type.is_canonical
            # No change would ever name `01`, so it must have no entry.
            entries = {key: None for key in page.keys if not is_canonical(key)}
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

    def stored_keys(self) -> Iterator[list[str]]:
        """The keys of the stored entries that could be the view's, in pages."""
        for page in self.target.stored_keys():
            yield [key for key in page if not self.target.is_shared or self._could_be_a_key(key)]

    def _could_be_a_key(self, text: str) -> bool:
        try:
            return text[:1] == STRAY or self.query.key_type.canonical(text) is not None
        except ValueError:
            return False

    def without_rows(self, keys: Sequence[str]) -> list[str]:
        return self.lookups.without_rows(keys)

    def _refuse_sharing(self) -> None:
        spec = self.spec
        for other in (each for each in self.pipeline.consumers if each.name != spec.name):
            if shared := set(spec.input_queues()).intersection(other.input_queues()):
                raise spec.error(
                    f"reads the queue `{min(shared)}`, as `{other.name}` does; each would miss messages.",
                    "Give each a queue of its own.",
                )
            is_beside = isinstance(other, ViewSpec) and spec.destination() == other.destination()
            if is_beside and isinstance(other, ViewSpec) and (fix := self.target.conflict_with(other)):
                raise spec.error(f"writes to {spec.destination()}, as `{other.name}` does.", fix)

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
                if self.skips_unchanged:
                    for key in self.target.unchanged(entries):
                        del entries[key]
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


def _attempt(work: Callable[[], object]) -> Iterator[ConfigError]:
    try:
        work()
    except MissingTableError as error:
        yield AbsentTableError(error.message, error.hint)
    except QueryFailedError as error:
        yield ConfigError(error.message, error.hint)
    except ConfigError as error:
        yield error


def unselected(spec: ViewSpec, named: Iterable[str], fields: Sequence[str]) -> Iterator[ConfigError]:
    for name in (name for name in named if name not in fields):
        yield spec.error(f"names `{name}`, which its query does not select. {suggestion(name, fields)}")
