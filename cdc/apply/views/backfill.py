"""Backfills a view while writes go on: every key of its table is refreshed like any changed key."""

import time
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from queue import SimpleQueue
from threading import Lock, Thread
from typing import NamedTuple, TypeVar

from cdc.apply.views.paging import KeyPage
from cdc.apply.views.target import Rejected
from cdc.apply.views.view import Backfilled, View
from cdc.errors import CdcError
from cdc.logs import log
from cdc.state.store import DamagedStateError, Document, FolderStore, state_folder

T = TypeVar("T")

# While one page is with MySQL and another with the target, a third is being built.
_LANES = 3
_all_lanes = Lock()  # for one pass of a process at a time. Others beside it get one lane.


class Step(NamedTuple):
    page: KeyPage
    rejected: Rejected
    counts: Counter[str]  # as in `Backfilled`
    resume_after: str | None  # all of the table up to this key is done


def backfill(
    view: View, *, remove_extras: bool, after: str | None = None, rate: float | None = None
) -> Iterator[Step]:
    """Does the work as it is iterated. `rate` is in keys a second."""
    view.query.forget_plan()  # DDL may be the reason
    target, keys = view.target, view.query.keys
    view.claimant.hold(adopt=view.adopts)
    # An extra is older than the backfill, so a target that starts empty has none, and needs no deletions.
    is_empty = (remove_extras or target.takes_ranges) and not any(target.stored_keys())
    reads_ranges = is_empty and target.takes_ranges and view.query.reads_ranges and not rate
    if not target.on_demand:
        pages = keys.tables[0].ranges(after) if reads_ranges else keys.walk(after)
        for page, done in in_lanes(view, paced(view, pages, rate), View.backfill):
            after = after if page.resume is None else page.resume
            yield Step(page, *done, after)
    # A daemon that looks in the target for a cascade's rows cannot see those that this pass has yet to write.
    may_be_late = view.query.plan.looks_in_target
    if (remove_extras and (may_be_late or not is_empty)) or target.on_demand:
        for page, done in in_lanes(view, unwalked_keys(view, view.stored_keys(), rate), _remove):
            yield Step(page, *done, after)
    if remove_extras:
        target.note_complete_pass()


def _remove(view: View, page: KeyPage) -> Backfilled:
    """Stored keys that have no row, or any of a view that is filled on demand."""
    authorship = view.authorship(page.keys)
    foreign = set(view.without_rows([key for key, is_ours in authorship.items() if not is_ours]))
    # An entry of others that has a row is replaced, as in any view. Only our own may simply be dropped.
    dropped = [key for key, is_ours in authorship.items() if is_ours and view.target.on_demand]
    view.refresh(dropped)
    done = view.backfill(KeyPage(list(authorship.keys() - foreign - set(dropped))))
    done.counts["removed"] += len(dropped)
    done.counts["foreign"] += len(foreign)
    return done


def unwalked_keys(view: View, stored: Iterable[list[str]], rate: float | None) -> Iterator[KeyPage]:
    """Those of the stored keys that a walk of the table does not visit."""
    for page in paced(view, map(KeyPage, stored), rate):
        view.worker.sleep(0)
        yield page if view.target.on_demand else KeyPage(view.without_rows(page.keys))


def in_lanes(
    view: View, pages: Iterable[KeyPage], work: Callable[[View, KeyPage], T]
) -> Iterator[tuple[KeyPage, T]]:
    """Each page with the result of `work` on it, in order. A few run at once."""
    waiting: SimpleQueue[tuple[KeyPage, Future[tuple[KeyPage, T]]] | None] = SimpleQueue()

    def serve(lane: View) -> None:
        with lane:
            for page, future in iter(waiting.get, None):
                try:
                    future.set_result((page, work(lane, page)))
                except Exception as error:
                    future.set_exception(error)

    # Not a ThreadPoolExecutor: a process could not exit while one of its threads waits for a frozen server.
    threads: list[Thread] = []
    running: deque[Future[tuple[KeyPage, T]]] = deque()
    lanes = _LANES if _all_lanes.acquire(blocking=False) else 1
    try:
        for _ in range(lanes):
            lane = view.another()
            lane.query.page_size = view.query.page_size  # which the walk goes by
            lane.target.is_in_a_pass = True
            thread = Thread(target=serve, args=[lane], name=f"{view.spec.name} lane", daemon=True)
            thread.start()
            threads.append(thread)
        for page in (page for page in pages if page.size):
            running.append(Future())
            waiting.put((page, running[-1]))
            while running and (len(running) > lanes or running[0].done()):
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    except KeyboardInterrupt:
        view.worker.stopping.set()
        raise
    finally:
        if lanes > 1:
            _all_lanes.release()
        for _ in threads:
            waiting.put(None)
        for thread in threads:
            thread.join(0 if view.worker.stopping.is_set() else None)


def paced(view: View, pages: Iterable[KeyPage], rate: float | None) -> Iterator[KeyPage]:
    if rate is None:
        yield from pages
        return
    size = max(1, int(rate / 4))
    due = time.monotonic()
    for page in pages:
        for start in range(0, page.size, size):
            # Only the end of a whole page can resume the walk.
            part = KeyPage(
                page.keys[start : start + size], None, None if start + size < page.size else page.resume
            )
            view.worker.sleep(max(0, due - time.monotonic()))
            due = time.monotonic() + part.size / rate
            yield part


def left_alone(view: str, count: int) -> CdcError:
    entries = "1 entry" if count == 1 else f"{count:,} entries"
    return CdcError(
        f"The view `{view}` left {entries} alone that it did not write, and that MySQL does not have.",
        f"`cdc verify {view}` lists them. If they should go: cdc sync {view} --adopt",
    )


_SAVE_SECONDS = 1
_WITNESSES_ASKED = 100  # if none of them has an entry, the next save asks again


class SyncProgress(Document):
    declaration: str
    after: str
    keys_done: int
    witness: str | None  # a key that was written. If it is gone, so may be all that was done.


class ResumableBackfill:
    """Lets an interrupted `cdc sync` go on from where it was."""

    def __init__(self, view: View, *, restart: bool) -> None:
        self._view = view
        self._store = FolderStore(state_folder(view.pipeline.settings))
        self._name = f"sync.{view.spec.name.encode('punycode').decode()}".removesuffix("-")
        # One that did not adopt has passed over what this one must remove.
        self._declaration = view.target.fingerprint() + " adopt" * view.adopts
        self._saved = None if restart else self._load()
        self.keys_done = self._saved.keys_done if self._saved else 0

    def steps(self, rate: float | None) -> Generator[Step, None, None]:
        """Does the work as it is iterated."""
        view, saved = self._view, self._saved
        after, witness = (saved.after, saved.witness) if saved else (None, None)
        saved_at, may_save = time.monotonic(), True
        for step in backfill(view, remove_extras=True, after=after, rate=rate):
            self.keys_done += step.page.size
            yield step
            # A key that was refused must come up again, so nothing after it counts as done.
            may_save = may_save and not step.rejected
            if may_save and step.resume_after is not None and time.monotonic() - saved_at > _SAVE_SECONDS:
                written = step.page.keys[:_WITNESSES_ASKED] or [step.resume_after]
                witness = witness or next(iter(view.target.fetch(written)), None)
                may_save = self._save(
                    SyncProgress(self._declaration, step.resume_after, self.keys_done, witness)
                )
                saved_at = time.monotonic()
        with suppress(CdcError):
            self._store.delete(self._name)

    def _load(self) -> SyncProgress | None:
        try:
            saved = self._store.load(self._name, SyncProgress)
        except DamagedStateError:
            log.warning("starting from the beginning", damaged=self._store.describe(self._name))
            return None
        if saved and saved.declaration == self._declaration and saved.witness is not None:
            return saved if self._view.target.fetch([saved.witness]) else None
        return None

    def _save(self, progress: SyncProgress) -> bool:
        try:
            self._store.save(self._name, progress)
        except CdcError as error:
            log.warning("this sync cannot be resumed if it is interrupted", reason=error.message)
            return False
        return True
