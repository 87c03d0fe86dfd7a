"""Limits on the work that readers can cause. Any thread may use them."""

import threading
import time
from collections.abc import Hashable, Iterator
from contextlib import contextmanager

_BURST_SECONDS = 2


class TooManyRequestsError(Exception):
    """Refused at once, where waiting would hold a thread."""


class Allowance:
    """A token bucket."""

    def __init__(self, per_second: float) -> None:
        self._per_second = per_second
        self._left = self._most = max(1.0, _BURST_SECONDS * per_second)
        self._counted_at = time.monotonic()
        self._lock = threading.Lock()

    def spend(self, cost: int) -> bool:
        with self._lock:
            now = time.monotonic()
            self._left = min(self._most, self._left + (now - self._counted_at) * self._per_second)
            self._counted_at = now
            if self._left < cost:
                return False
            self._left -= cost
            return True

    def refund(self, cost: int) -> None:
        with self._lock:
            self._left += cost


class Turns:
    """Lets in a few threads at once, and those with the same key one after another."""

    def __init__(self, most: int) -> None:
        self._places = threading.Semaphore(most)
        self._taken: set[Hashable] = set()
        self._changed = threading.Condition()

    @contextmanager
    def take(self, key: Hashable) -> Iterator[None]:
        if not self._places.acquire(blocking=False):
            raise TooManyRequestsError
        with self._changed:
            self._changed.wait_for(lambda: key not in self._taken)
            self._taken.add(key)
        try:
            yield
        finally:
            with self._changed:
                self._taken.remove(key)
                self._changed.notify_all()
            self._places.release()
