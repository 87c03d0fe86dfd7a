"""Holds a whole view against MySQL, page by page, and repairs it if asked.

An entry may differ only because its change is still on the way. So a difference is first a suspect, and
is reported once the pipeline has caught up and the stored entry has stayed wrong, and the same, for a while.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from cdc.apply import metrics
from cdc.apply.views.backfill import in_lanes, paced, unwalked_keys
from cdc.apply.views.compare import KINDS, Comparison, Difference, compare
from cdc.apply.views.in_flight import wait_for_changes_in_flight
from cdc.apply.views.paging import KeyPage, paged
from cdc.apply.views.view import View

Suspects = dict[str, Difference]

_MOST_SUSPECTS = 10_000
_QUIET_SECONDS = 3
_QUIET_LOOKS = 3
_LOOK_SECONDS = 0.25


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
            yield difference

    def _lasting(self, suspects: Suspects) -> Suspects:
        if not suspects or not wait_for_changes_in_flight(self._view):
            return self._unchanged(suspects)
        # A batch in a worker's hands cannot be seen. While it goes on clearing suspects, keep waiting.
        quiet_since, quiet_looks = time.monotonic(), 0
        while suspects and (quiet_looks < _QUIET_LOOKS or time.monotonic() - quiet_since < _QUIET_SECONDS):
            self._view.worker.sleep(_LOOK_SECONDS)
            count, suspects = len(suspects), self._unchanged(suspects)
            quiet_looks += 1
            if len(suspects) < count:
                quiet_since, quiet_looks = time.monotonic(), 0
        return suspects

    def _unchanged(self, suspects: Suspects) -> Suspects:
        """An entry that has been written since was written from a fresh read."""
        differing = self._compare(list(suspects))
        return {key: now for key, now in differing.items() if now.found == suspects[key].found}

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
