"""Fills a view while writes go on: every key of its table is refreshed like any changed key."""

import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from queue import SimpleQueue
from threading import Thread
from typing import NamedTuple, TypeVar

from cdc.apply.views.table_keys import key_count
from cdc.apply.views.target import Rejected
from cdc.apply.views.view import Backfilled, View
from cdc.errors import CdcError

T = TypeVar("T")

# While one page is with MySQL and another with the target, a third is being built.
_LANES = 3


class Step(NamedTuple):
    keys: list[str]  # all of them, or the ends of a span
    rejected: Rejected
    counts: Counter[str]  # as in `Backfilled`
    resume_after: str | None  # all of the table up to this key is done

    @property
    def size(self) -> int:
        return key_count(self.keys)


def sync(
    view: View, *, remove_extras: bool, after: str | None = None, rate: float | None = None
) -> Iterator[Step]:
    """Does the work as it is iterated. `rate` is in keys a second."""
    target, keys = view.target, view.source.keys
    view.claimant.hold(adopt=view.adopts)
    # An extra is older than the sync, so a target that starts empty has none, and needs no deletions.
    is_empty = (remove_extras or target.takes_spans) and not any(target.stored_keys())
    walk = keys.spans if is_empty and target.takes_spans and rate is None else keys.walk
    # A rate limit cuts pages, and only the end of a whole one can resume the walk.
    page_ends: set[str] = set()

    def walked() -> Iterator[list[str]]:
        for page in walk(after=after):
            page_ends.add(page[-1])
            yield page

    if not target.on_demand:
        for page, done in in_lanes(view, paced(view, walked(), rate), View.backfill):
            if page[-1] in page_ends:
                after = page[-1]
                page_ends.remove(after)
            yield Step(page, *done, after)
    if (remove_extras and not is_empty) or target.on_demand:
        for page, done in in_lanes(view, unwalked_keys(view, view.stored_keys(), rate), _remove):
            yield Step(page, *done, after)
    if remove_extras:
        target.note_complete_pass()


def _remove(view: View, keys: list[str]) -> Backfilled:
    """Stored keys that have no row, or any of a view that is filled on demand."""
    authorship = view.authorship(keys)
    foreign = set(view.without_rows([key for key, is_ours in authorship.items() if not is_ours]))
    # An entry of others that has a row is replaced, as in any view. Only our own may simply be dropped.
    dropped = [key for key, is_ours in authorship.items() if is_ours and view.target.on_demand]
    view.refresh(dropped)
    done = view.backfill(authorship.keys() - foreign - set(dropped))
    done.counts["removed"] += len(dropped)
    done.counts["foreign"] += len(foreign)
    return done


def unwalked_keys(view: View, stored: Iterable[list[str]], rate: float | None) -> Iterator[list[str]]:
    """Those of the stored keys that a walk of the table does not visit."""
    for page in paced(view, stored, rate):
        view.worker.sleep(0)
        yield page if view.target.on_demand else view.without_rows(page)


def in_lanes(
    view: View, pages: Iterable[list[str]], work: Callable[[View, list[str]], T]
) -> Iterator[tuple[list[str], T]]:
    """Each page with the result of `work` on it, in order. A few run at once, on connections of their own."""
    waiting: SimpleQueue[tuple[list[str], Future[tuple[list[str], T]]] | None] = SimpleQueue()

    def serve(lane: View) -> None:
        with lane:
            for page, future in iter(waiting.get, None):
                try:
                    future.set_result((page, work(lane, page)))
                except Exception as error:
                    future.set_exception(error)

    # Not a ThreadPoolExecutor: a process could not exit while one of its threads waits for a frozen server.
    lanes = [View(view.spec, view.pipeline, view.worker, view.adopts) for _ in range(_LANES)]
    for lane in lanes:
        lane.source.page_size = view.source.page_size  # which the walk goes by
    threads = [
        Thread(target=serve, args=[lane], name=f"{view.spec.name} lane", daemon=True) for lane in lanes
    ]
    running: deque[Future[tuple[list[str], T]]] = deque()
    for thread in threads:
        thread.start()
    try:
        for page in filter(None, pages):
            running.append(Future())
            waiting.put((page, running[-1]))
            while running and (len(running) > _LANES or running[0].done()):
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    except KeyboardInterrupt:
        view.worker.stopping.set()
        raise
    finally:
        for _ in threads:
            waiting.put(None)
        for thread in threads:
            thread.join(0 if view.worker.stopping.is_set() else None)


def paced(view: View, pages: Iterable[list[str]], rate: float | None) -> Iterator[list[str]]:
    if rate is None:
        yield from pages
        return
    size = max(1, int(rate / 4))
    due = time.monotonic()
    for page in pages:
        for start in range(0, len(page), size):
            part = page[start : start + size]
            view.worker.sleep(max(0, due - time.monotonic()))
            due = time.monotonic() + len(part) / rate
            yield part


def left_alone(view: str, count: int) -> CdcError:
    entries = "1 entry" if count == 1 else f"{count:,} entries"
    return CdcError(
        f"The view `{view}` left {entries} alone that it did not write, and that MySQL does not have.",
        f"`cdc verify {view}` lists them. If they should go: cdc sync {view} --adopt",
    )
