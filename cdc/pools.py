"""What many views share, so that a process's threads and connections do not grow with their number."""

import threading
import time
from collections.abc import Callable, Hashable
from functools import cached_property
from queue import SimpleQueue
from typing import Any, Generic, TypeVar, cast

T = TypeVar("T")


class Share(Generic[T]):
    """One user's hold on a client that all with the same settings use. The last to let go closes it."""

    _held: "dict[Hashable, tuple[Any, set[Share[Any]]]]" = {}  # noqa: RUF012
    _lock = threading.Lock()

    def __init__(self, make: Callable[[Any], T], settings: Hashable) -> None:
        self._key = make, settings

    @cached_property
    def client(self) -> T:
        """Held from its first use, so that an owner whose constructor fails keeps nothing open."""
        make, settings = self._key
        with self._lock:
            client, holders = self._held[self._key] = self._held.get(self._key) or (make(settings), set())
            holders.add(self)
        return cast(T, client)

    def close(self) -> None:
        with self._lock:
            client, holders = self._held.get(self._key, (None, set()))
            if self in holders:
                holders.remove(self)
                if not holders:
                    del self._held[self._key]
                    client.close()


class ThreadPool:
    """Starts threads as they are needed. Unlike an executor's, one that is stuck does not delay the exit."""

    def __init__(self, name: str, most: int) -> None:
        self._name, self._most = name, most
        self._tasks: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._unfinished = 0
        self._lock = threading.Lock()

    def submit(self, task: Callable[[], None]) -> None:
        """`task` must not raise."""
        with self._lock:
            self._unfinished += 1
            if len(self._threads) < min(self._unfinished, self._most):
                thread = threading.Thread(target=self._serve, name=self._name, daemon=True)
                thread.start()
                self._threads.append(thread)
        self._tasks.put(task)

    def close(self, deadline: float) -> None:
        """Waits for the tasks that it has, until the deadline."""
        with self._lock:
            self._most = 0
        for _ in self._threads:
            self._tasks.put(None)
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))

    def _serve(self) -> None:
        for task in iter(self._tasks.get, None):
            task()
            with self._lock:
                self._unfinished -= 1


class SingleFlight(Generic[T]):
    """Gives each caller the result of a call that began after it asked. Those who ask meanwhile share one."""

    def __init__(self, call: Callable[[], T]) -> None:
        self._call = call
        self._lock = threading.Lock()
        self._latest: tuple[float, T] | None = None

    def __call__(self, deadline: float) -> T:
        """Raises `TimeoutError` if another's call lasts past the deadline."""
        asked_at = time.monotonic()
        if not self._lock.acquire(timeout=max(deadline - asked_at, 0)):
            raise TimeoutError
        try:
            if not self._latest or self._latest[0] < asked_at:
                self._latest = time.monotonic(), self._call()
            return self._latest[1]
        finally:
            self._lock.release()
