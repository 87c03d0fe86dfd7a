"""Holds a whole view against MySQL, page by page, and repairs it if asked.

An entry may differ only because its change is still on the way. So a difference is first a suspect, and
is reported if it is still the same once the view's position has passed the moment when it was found.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, Literal, NamedTuple, get_args

import msgspec

from cdc.apply import metrics
from cdc.apply.views.backfill import in_lanes, paced, unwalked_keys
from cdc.apply.views.naming import STRAY
from cdc.apply.views.paging import KeyPage, paged
from cdc.apply.views.target import Entry, Rejected
from cdc.apply.views.view import View
from cdc.errors import CdcError
from cdc.freshness.observer import Observer

Kind = Literal["missing", "stale", "extra", "unfit"]
KINDS: tuple[Kind, ...] = get_args(Kind)

_ABSENT: Any = object()
_FOREIGN = "this view did not write it, so only --adopt removes it"


class Difference(msgspec.Struct):
    key: str
    kind: Kind
    expected: Any = None
    found: Any = None
    reason: str | None = None  # why it cannot be made right
    repaired: bool = False
    foreign: bool = False  # it is another program's, so a repair leaves it

    def fields(self) -> dict[str, dict[str, Any]]:
        """For a stale entry, each differing field's `expected` and `found` value, where it has one."""
        return dict(_differing(self.expected, self.found, "")) if self.kind == "stale" else {}


class Comparison(NamedTuple):
    differences: dict[str, Difference]
    stored_keys: list[str]


def compare(view: View, page: KeyPage) -> Comparison:
    unfit, whole = Rejected(), Comparison({}, [])
    for part in view.in_parts(page, lambda some: [_compare(view, some)], unfit):
        whole.differences.update(part.differences)
        whole.stored_keys.extend(part.stored_keys)
    if unfit:
        stored = view.target.fetch(list(unfit))
        whole.differences.update(_unfit(view, unfit, stored))
        whole.stored_keys.extend(stored)
    return whole


def _compare(view: View, page: KeyPage) -> Comparison:
    target, unfit = view.target, Rejected()
    # MySQL first, as its limit on a page's size then bounds what is fetched too.
    entries = view.entries(page, unfit)
    stored = target.fetch(page.keys)
    differences = _unfit(view, unfit, stored)
    for key, entry in entries.items():
        if entry == (held := stored.get(key)) or (held is None and target.may_lack_entries):
            continue
        expected, found = _content(view, entry), _content(view, held)
        if any(_differing(expected, found, "")):
            kind: Kind = (
                "missing" if held is None else "extra" if entry in (None, target.nothing) else "stale"
            )
            differences[key] = Difference(key, kind, expected, found)
    _note_foreign(view, [each for each in differences.values() if each.found is not None])
    return Comparison(differences, list(stored))


def _content(view: View, entry: Entry) -> Any:
    return None if entry is None else view.target.content(entry)


def _unfit(view: View, unfit: Rejected, stored: dict[str, bytes]) -> dict[str, Difference]:
    return {
        key: Difference(key, "unfit", None, _content(view, stored.get(key)), why)
        for key, why in unfit.items()
        if key in stored or not view.target.may_lack_entries
    }


def _note_foreign(view: View, differences: list[Difference]) -> None:
    """Another's entry may be replaced by a row's, and is never removed."""
    authorship = view.authorship([each.key for each in differences])
    others = [each for each in differences if not authorship.get(each.key, True)]
    rowless = set(view.without_rows([each.key for each in others]))
    for each in others:
        if each.key in rowless or (each.kind == "extra" and each.expected is None):
            each.kind, each.foreign, each.reason = "extra", True, _FOREIGN


def _differing(expected: Any, found: Any, path: str) -> Iterator[tuple[str, dict[str, Any]]]:
    if isinstance(expected, list) and isinstance(found, list):
        expected, found = dict(enumerate(expected)), dict(enumerate(found))
    if isinstance(expected, dict) and isinstance(found, dict):
        for name in expected | found:
            inner = f"{path}[{name}]" if isinstance(name, int) else f"{path}.{name}" if path else name
            yield from _differing(expected.get(name, _ABSENT), found.get(name, _ABSENT), inner)
    elif expected != found or isinstance(expected, bool) != isinstance(found, bool):  # to Python, 1 is True
        sides = {"expected": expected, "found": found}
        yield path or "value", {side: value for side, value in sides.items() if value is not _ABSENT}


Suspects = dict[str, Difference]

_MOST_SUSPECTS = 10_000
_LONGEST_WAIT_SECONDS, _WAIT_SECONDS = 60, 1
_ROUNDS = 3  # a row that flips between two values could be caught on its way twice


class Verification:
    def __init__(self, view: View, *, repair: bool, rate: float | None = None) -> None:
        self._view = view
        self.repairs = repair
        self._rate = rate
        self.checked = 0
        self.found: Counter[str] = Counter()
        self.remaining: Counter[str] = Counter()
        self.counts: Counter[str] = Counter()  # of entries, by fate

    def differences(self, progress: Callable[[int], None] = lambda checked: None) -> Iterator[Difference]:
        """Does the work as it is iterated."""
        view = self._view
        view.target.require_comparable()
        if self.repairs:
            view.claimant.hold(adopt=view.adopts)
        suspects: Suspects = {}
        for page, comparison in self._comparisons():
            view.worker.sleep(0)
            self.checked += page.size
            progress(self.checked)
            suspects |= comparison.differences
            if len(suspects) >= _MOST_SUSPECTS:
                yield from self._judge(suspects)
                suspects = {}
        yield from self._judge(suspects)
        # An application's own keys must not keep an alert firing.
        foreign = self.counts["foreign"]
        drift = {kind: self.found[kind] for kind in KINDS} | {"extra": self.found["extra"] - foreign}
        for kind, count in (drift | {"foreign": foreign}).items():
            metrics.DRIFT.labels(view.spec.name, kind).set(count)
        metrics.VERIFIED_AT.labels(view.spec.name).set_to_current_time()

    def _comparisons(self) -> Iterator[tuple[KeyPage, Comparison]]:
        view = self._view
        if view.target.on_demand:
            yield from in_lanes(view, unwalked_keys(view, view.stored_keys(), self._rate), compare)
            return
        tally = Tally()
        for page, comparison in in_lanes(view, paced(view, view.query.keys.walk(), self._rate), compare):
            tally.add(comparison.stored_keys)
            yield page, comparison
        # Usually the walk has met every stored entry, and MySQL need not be asked about each again.
        for keys in view.stored_keys():
            view.worker.sleep(0)
            tally.subtract(keys)
        if not tally.is_even():
            doubtful = paged(key for page in view.stored_keys() for key in page if tally.doubts(key))
            yield from in_lanes(view, unwalked_keys(view, doubtful, self._rate), compare)

    def _judge(self, suspects: Suspects) -> Iterator[Difference]:
        confirmed = self._lasting(suspects)
        ours = {key: difference for key, difference in confirmed.items() if not difference.foreign}
        self.counts["foreign"] += len(confirmed) - len(ours)
        if self.repairs and ours:
            rejected = self._view.refresh(ours)
            unrepaired = self._lasting(self._compare([key for key in ours if key not in rejected]))
            for key, difference in ours.items():
                difference.reason = rejected.get(key, difference.reason)
                difference.repaired = key not in rejected and key not in unrepaired
                is_removed = difference.kind == "extra" or self._view.target.on_demand
                self.counts["removed" if is_removed else "written"] += key not in rejected
        for difference in confirmed.values():
            self.found[difference.kind] += 1
            self.remaining[difference.kind] += not difference.repaired
            difference.key = difference.key.removeprefix(STRAY)
            yield difference

    def _lasting(self, suspects: Suspects) -> Suspects:
        for _ in range(_ROUNDS):
            if not suspects:
                break
            has_caught_up = wait_for_changes_in_flight(self._view)
            differing = self._compare(list(suspects))
            # An entry that has been written since was written from a fresh read.
            suspects = {key: now for key, now in differing.items() if now.found == suspects[key].found}
            if not has_caught_up:
                break
        return suspects

    def _compare(self, keys: list[str]) -> Suspects:
        differing: Suspects = {}
        for page in paged(keys, self._view.query.page_size):
            differing |= compare(self._view, KeyPage(page)).differences
        return differing


_BUCKETS = 1 << 14


class Tally:
    """Compares two sets of keys in fixed memory: a bucket of hashes that both fill alike sums to zero."""

    def __init__(self) -> None:
        self._sums = [0] * _BUCKETS

    def add(self, keys: Iterable[str], sign: int = 1) -> None:
        sums = self._sums
        for number in map(hash, keys):
            # Made odd, because the empty string hashes to zero, which would count for nothing.
            sums[number % _BUCKETS] += sign * (number | 1)

    def subtract(self, keys: Iterable[str]) -> None:
        self.add(keys, -1)

    def is_even(self) -> bool:
        return not any(self._sums)

    def doubts(self, key: str) -> bool:
        """True for every key that only one of the sets has, and for those that share its bucket."""
        return bool(self._sums[hash(key) % _BUCKETS])


def wait_for_changes_in_flight(view: View) -> bool:
    """Whether the view has reached all that is committed now. False at once if nothing would move it."""
    name, deadline = view.spec.name, time.monotonic() + _LONGEST_WAIT_SECONDS
    with suppress(CdcError), Observer(view.pipeline) as observer:
        goal = observer.goal_now(deadline)
        while observer.wait(goal, [name], time.monotonic() + _WAIT_SECONDS * observer.is_capturing()):
            view.worker.sleep(0)
            found = observer.board.of(name)
            is_moving = found and found[1].state in ("working", "backfilling") and observer.is_capturing()
            if not is_moving or time.monotonic() > deadline:
                return False
        return True
    return False
