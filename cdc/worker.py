"""The daemon's long-running parts. Each has a thread, so an outage holds up only the one that meets it."""

import random
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Literal, NamedTuple, Self, TypeVar

import tenacity

from cdc.errors import CdcError, OutageError, Stopped, WorkerFailedError
from cdc.logs import log

T = TypeVar("T")
State = Literal["starting", "working", "waiting", "failed", "standby"]
CAPTURE = "capture"  # the name of its worker

_FIRST_BACKOFF_SECONDS, _LONGEST_BACKOFF_SECONDS = 0.2, 4
_REMINDER_SECONDS = 60
_SETTLED_SECONDS = 1


class Problem(NamedTuple):
    time: float
    message: str
    hint: str | None
    is_outage: bool


current_worker: "ContextVar[Worker | None]" = ContextVar("worker", default=None)


def beat() -> None:
    """For long work that is not handed a worker: beat for the one that owns this thread, if any does."""
    if worker := current_worker.get():
        worker.beat()


class Backoff:
    """Pauses that double up to a limit, with jitter. For failures that span several calls of tenacity."""

    def __init__(self, longest_seconds: float) -> None:
        self._ceiling = tenacity.wait_exponential(_FIRST_BACKOFF_SECONDS, longest_seconds)
        self._attempts = tenacity.RetryCallState(tenacity.Retrying(), None, (), {})

    def pause(self) -> float:
        ceiling = self._ceiling(self._attempts)
        self._attempts.prepare_for_next_attempt()
        return random.uniform(ceiling / 2, ceiling)

    def reset(self) -> None:
        self._attempts.attempt_number = 1


class Worker:
    """How a part is told to stop, what it says of itself, and how it retries. A command has one too."""

    def __init__(self, name: str, work: "Callable[[Worker], None]" = lambda worker: None) -> None:
        self.name, self._work = name, work
        self.stopping = threading.Event()
        self._thread: threading.Thread | None = None
        self.state: State = "starting"
        self.waiting_for: str | None = None
        self.hint: str | None = None  # how to end the last wait
        self.lacks_table = False  # a view reads one that does not exist
        self.backfill: tuple[int, int | None] | None = None  # a view's keys done, and about how many it has
        self.failure: WorkerFailedError | None = None  # while that is its state
        self.last_beat = time.monotonic()
        self.problems: deque[Problem] = deque(maxlen=10)
        self.retries = 0
        # Delivered and not yet acknowledged, so no longer in the depth that the broker gives for a queue.
        self.unacknowledged: Callable[[], int] = lambda: 0
        self._backoff = Backoff(_LONGEST_BACKOFF_SECONDS)
        self._last_reminder = self._working_since = 0.0

    def start(self, on_failure: "Callable[[Worker, Exception], None]") -> None:
        """Do the work on a thread, and again after each outage, until it ends or is told to stop."""

        def run() -> None:
            current_worker.set(self)
            try:
                with suppress(Stopped):
                    self.outlast_outages(lambda: self._work(self))
            except Exception as error:
                on_failure(self, error)

        thread = threading.Thread(target=run, name=self.name, daemon=True)
        thread.start()
        self._thread = thread

    @property
    def has_started(self) -> bool:
        return self._thread is not None

    def join(self, deadline: float) -> None:
        if self._thread:
            self._thread.join(max(deadline - time.monotonic(), 0))

    def beat(self) -> None:
        """Work went on, or a known wait did. The watchdog is fed only while every worker beats."""
        self.last_beat = time.monotonic()

    def working(self) -> None:
        """The worker is connected and doing its work."""
        self.beat()
        if self.state != "working":
            log.info("resumed" if self.state in ("waiting", "failed") else "working", job=self.name)
            self.state, self.waiting_for, self._working_since = "working", None, self.last_beat
            self.failure = None

    def standing_by(self, reason: str) -> None:
        self.beat()
        if self.state != "standby":
            log.warning("standing by", job=self.name, reason=reason)
            self.state, self.waiting_for = "standby", reason

    def waiting(self, outage: OutageError) -> None:
        """Say what the worker waits for: at once, then now and again."""
        self.beat()
        self.failure = outage if isinstance(outage, WorkerFailedError) else None
        state: State = "failed" if self.failure else "waiting"
        if self.waiting_for != outage.message or self.last_beat - self._last_reminder > _REMINDER_SECONDS:
            self._last_reminder = self.last_beat
            self.note(outage)
            say = log.error if state == "failed" else log.warning
            say(state, job=self.name, reason=outage.message, hint=outage.hint, exc_info=outage.__cause__)
        self.state, self.waiting_for, self.hint = state, outage.message, outage.hint

    def report(self, error: CdcError, **details: object) -> None:
        """Record an error that the worker outlives."""
        self.note(error)
        log.error(error.message, job=self.name, hint=error.hint, **details)

    def note(self, error: CdcError) -> None:
        """List it among the last errors that `cdc status` shows."""
        self.problems.append(Problem(time.time(), error.message, error.hint, isinstance(error, OutageError)))

    @contextmanager
    def containing_faults(self) -> Iterator[None]:
        """What would end the process becomes a `WorkerFailedError`, which is retried as an outage is."""
        try:
            yield
        except (OutageError, Stopped):
            raise
        except CdcError as error:
            raise WorkerFailedError(self.name, error.message, error.hint) from None
        except Exception as error:
            problem = f"`{self.name}` failed unexpectedly: {type(error).__name__}."
            raise WorkerFailedError(
                self.name, problem, "The log has the traceback. Nothing is lost."
            ) from error

    def sleep(self, seconds: float) -> None:
        if self.stopping.wait(seconds):
            raise Stopped
        self.beat()

    def outlast_outages(self, attempt: Callable[[], T], servers: Callable[[str], bool] | None = None) -> T:
        """Call `attempt` until no outage (of the given servers) ends it. Raises `Stopped` if told to stop."""
        return self.retrying(servers)(attempt)

    def retrying(self, servers: Callable[[str], bool] | None) -> tenacity.Retrying:
        """Keep it, where calls are frequent: each one that is dropped is work for the garbage collector."""

        def is_waited_out(error: BaseException) -> bool:
            return isinstance(error, OutageError) and (servers is None or servers(error.server))

        return tenacity.Retrying(
            retry=tenacity.retry_if_exception(is_waited_out),
            wait=self._pause,
            before_sleep=self._note_failure,
            sleep=self.sleep,
            reraise=True,
        )

    def _pause(self, retry: tenacity.RetryCallState) -> float:
        # An attempt can last for weeks, so the count restarts once the worker has worked for a while.
        if self.state == "working" and time.monotonic() - self._working_since > _SETTLED_SECONDS:
            self._backoff.reset()
        return self._backoff.pause()

    def _note_failure(self, retry: tenacity.RetryCallState) -> None:
        outage = retry.outcome and retry.outcome.exception()
        assert isinstance(outage, OutageError)
        self.retries += 1
        self.waiting(outage)


class Periodic:
    """Repeats a chore on a thread of its own. Its first error ends it, and `check` raises that."""

    def __init__(self, chore: Callable[[], None], seconds: float) -> None:
        self._chore, self._seconds = chore, seconds
        self._ending = threading.Event()
        self._error: Exception | None = None
        self._thread = threading.Thread(target=self._repeat, name=chore.__name__, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._ending.set()
        # A chore stuck on a dead link ends when its owner closes that link.
        self._thread.join(1)

    def check(self) -> None:
        if self._error:
            raise self._error

    def _repeat(self) -> None:
        try:
            while not self._ending.wait(self._seconds):
                self._chore()
        except Exception as error:
            self._error = error
