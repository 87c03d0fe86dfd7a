"""Work that takes its turn on shared threads. A job gives its thread up while it waits out an outage."""

import heapq
import threading
import time
from collections.abc import Callable
from itertools import count

from cdc.errors import OutageError, Stopped
from cdc.pools import ThreadPool
from cdc.worker import Backoff, Worker, current_worker

_LONGEST_RETRY_SECONDS = 4
_SLOW_SECONDS = 1


class Threads:
    """Each kind of target has its own, so that one that hangs holds up no other."""

    def __init__(self) -> None:
        self.live = ThreadPool("live", 4)
        self.slow = ThreadPool("slow", 2)  # for the live work of a view whose last turn took long
        self.fan_outs = ThreadPool("fan-out", 2)
        self.backfills = ThreadPool("backfill", 2)

    def close(self, deadline: float) -> None:
        for pool in (self.live, self.slow, self.fan_outs, self.backfills):
            pool.close(deadline)


class Timers:
    def __init__(self) -> None:
        self._due: list[tuple[float, int, Callable[[], None]]] = []
        self._changed = threading.Condition()
        self._numbers = count()

    def later(self, seconds: float, call: Callable[[], None]) -> None:
        with self._changed:
            heapq.heappush(self._due, (time.monotonic() + seconds, next(self._numbers), call))
            self._changed.notify()

    def run_for(self, seconds: float) -> None:
        """Makes the calls, which must be quick, on this thread."""
        ends = time.monotonic() + seconds
        while (now := time.monotonic()) < ends:
            with self._changed:
                if not self._due or self._due[0][0] > now:
                    self._changed.wait(min(ends, self._due[0][0] if self._due else ends) - now)
                    continue
                *_, call = heapq.heappop(self._due)
            call()


class Job:
    """Never runs twice at once. `work` returns whether there is more to do."""

    def __init__(
        self,
        work: Callable[[], bool],
        worker: Worker,
        timers: Timers,
        on_turn: Callable[[], None],
        pool: ThreadPool,
        slow_pool: ThreadPool | None = None,
    ) -> None:
        self.outage: OutageError | None = None
        self.is_running = False
        self._work, self._worker, self._timers, self._on_turn = work, worker, timers, on_turn
        self._pool, self._pools = pool, (pool, slow_pool or pool)
        self._backoff = Backoff(_LONGEST_RETRY_SECONDS)
        self._lock = threading.Lock()
        self._is_due = self._is_wanted_again = False

    def wake(self) -> None:
        with self._lock:
            was_due, self._is_due, self._is_wanted_again = self._is_due, True, True
        if not was_due:
            self._submit()

    def _submit(self) -> None:
        if not self._worker.stopping.is_set():
            self._pool.submit(self._run)

    def _run(self) -> None:
        started, has_more = time.monotonic(), False
        self._is_wanted_again, self.is_running = False, True
        current_worker.set(self._worker)
        try:
            with self._worker.containing_faults():
                self._worker.sleep(0)
                has_more = self._work()
        except Stopped:
            return
        except OutageError as outage:
            self._worker.retries += 1
            self.outage = outage
        else:
            self.outage = None
            self._backoff.reset()
        finally:
            self.is_running = False
        self._pool = self._pools[time.monotonic() - started > _SLOW_SECONDS]
        self._on_turn()
        if self.outage:
            self._timers.later(self._backoff.pause(), self._submit)
            return
        with self._lock:
            self._is_due = is_due = has_more or self._is_wanted_again
        if is_due:
            self._submit()
