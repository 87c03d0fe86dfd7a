"""One long-running part of the daemon: how it is told to stop, what it says of itself, how it retries."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal, NamedTuple, TypeVar

import structlog
import tenacity

from cdc.errors import CdcError, OutageError, Stopped, WorkerFailedError

log = structlog.get_logger()

T = TypeVar("T")
State = Literal["starting", "working", "waiting", "failed", "standby"]

_LONGEST_BACKOFF_SECONDS = 4
_REMINDER_SECONDS = 60
_SETTLED_SECONDS = 1


class Problem(NamedTuple):
    time: float
    message: str
    hint: str | None


current_worker: "ContextVar[Worker | None]" = ContextVar("job", default=None)


def beat() -> None:
    """For long work that is not handed a job: beat for the one that owns this thread, if any does."""
    if worker := current_worker.get():
        worker.beat()


class Worker:
    def __init__(self, name: str, stopping: threading.Event | None = None) -> None:
        self.name = name
        self.stopping = stopping or threading.Event()
        self.state: State = "starting"
        self.waiting_for: str | None = None
        self.failure: WorkerFailedError | None = None  # while that is its state
        self.last_beat = time.monotonic()
        self.problems: deque[Problem] = deque(maxlen=10)
        self.retries = 0
        # Delivered and not yet acknowledged, so no longer in the depth that the broker gives for a queue.
        self.messages_in_hand: Callable[[], int] = lambda: 0
        self._failures_in_a_row = 0
        self._last_reminder = self._working_since = 0.0

    def beat(self) -> None:
        """Work went on, or a known wait did. The watchdog is fed only while every job beats."""
        self.last_beat = time.monotonic()

    def working(self) -> None:
        """The job is connected and doing its work."""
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
        """Say what the job waits for: at once, then now and again."""
        self.beat()
        self.failure = outage if isinstance(outage, WorkerFailedError) else None
        state: State = "failed" if self.failure else "waiting"
        if self.waiting_for != outage.message or self.last_beat - self._last_reminder > _REMINDER_SECONDS:
            self._last_reminder = self.last_beat
            self.note(outage)
            say = log.error if state == "failed" else log.warning
            say(state, job=self.name, reason=outage.message, hint=outage.hint, exc_info=outage.__cause__)
        self.state, self.waiting_for = state, outage.message

    def report(self, error: CdcError, **details: object) -> None:
        """Record an error that the job outlives."""
        self.note(error)
        log.error(error.message, job=self.name, hint=error.hint, **details)

    def note(self, error: CdcError) -> None:
        """List it among the last errors that `cdc status` shows."""
        self.problems.append(Problem(time.time(), error.message, error.hint))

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

        def is_waited_out(error: BaseException) -> bool:
            return isinstance(error, OutageError) and (servers is None or servers(error.server))

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(is_waited_out),
            wait=self._backoff,
            before_sleep=self._note_failure,
            sleep=self.sleep,
            reraise=True,
        )
        return retrying(attempt)

    def _backoff(self, retry: tenacity.RetryCallState) -> float:
        # An attempt can last for weeks, so the count restarts once the job has worked for a while.
        if self.state == "working" and time.monotonic() - self._working_since > _SETTLED_SECONDS:
            self._failures_in_a_row = 0
        self._failures_in_a_row += 1
        ceiling = min(0.1 * 2 ** min(self._failures_in_a_row, 10), _LONGEST_BACKOFF_SECONDS)
        return tenacity.wait_random(ceiling / 2, ceiling)(retry)

    def _note_failure(self, retry: tenacity.RetryCallState) -> None:
        outage = retry.outcome and retry.outcome.exception()
        assert isinstance(outage, OutageError)
        self.retries += 1
        self.waiting(outage)
