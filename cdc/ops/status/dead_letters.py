"""Dead letters as the status page shows them. It needs no token, so it gets keys and reasons, and no body."""

import math
import threading
import time
from contextlib import closing
from datetime import datetime

import msgspec

from cdc.config.declarations import Pipeline
from cdc.config.views import views_of
from cdc.errors import CdcError
from cdc.transport.choice import AllDeadLetters
from cdc.transport.dead_letters import DeadLetter

_MOST_READ = 500  # they can be read only all at once, with their bodies
_MOST_SHOWN = 20
_KEPT_SECONDS = 10
_RETURN_SECONDS = 3  # for the broker to count them again, and for that count to be measured


class Letter(msgspec.Struct):
    id: str
    time: datetime
    summary: str


class Letters(msgspec.Struct):
    count: int | None
    newest: list[Letter] = []
    problem: str | None = None  # why they are not listed


class DeadLetterList:
    """Read only when a row of the page is open."""

    def __init__(self) -> None:
        self._by_source: dict[str, list[Letter]] = {}
        self._count, self._read_at = 0, -math.inf
        self._reading = threading.Lock()

    @property
    def borrowed(self) -> int:
        """A broker leaves them out of its count while they are being read."""
        return self._count if time.monotonic() - self._read_at < _RETURN_SECONDS else 0

    def of(self, source: str, pipeline: Pipeline, count: int | None) -> Letters:
        """`count` is that of the whole pipeline."""
        if count is None:
            return Letters(None, problem="They cannot be read just now.")
        if count > _MOST_READ:
            return Letters(None, problem=f"Too many to list here. Run `cdc dead list --source {source}`.")
        with self._reading:
            try:
                if count and (count != self._count or time.monotonic() - self._read_at > _KEPT_SECONDS):
                    self._read(pipeline, count)
            except CdcError as error:
                return Letters(None, problem=error.message)
            letters = self._by_source.get(source, []) if count else []
        return Letters(len(letters), letters[:_MOST_SHOWN])

    def _read(self, pipeline: Pipeline, count: int) -> None:
        self._count, self._read_at = count, math.inf
        try:
            with closing(AllDeadLetters(pipeline)) as queue:
                letters = list(queue.matching((), None))
        except BaseException:
            self._read_at = -math.inf
            raise
        self._by_source, self._read_at = {}, time.monotonic()
        key_queues = {view.own_queue for view in views_of(pipeline).values()}
        for letter in reversed(letters):
            owner = letter.source.partition(".")[0]  # a consumer's own listener is `name.part`
            shown = Letter(letter.id, letter.time, _summary(letter, key_queues))
            self._by_source.setdefault(owner, []).append(shown)


def _summary(letter: DeadLetter, key_queues: set[str]) -> str:
    if letter.position:
        subject = f"{letter.table} {letter.key}" if letter.key else letter.table
        return f"{subject} at {letter.position}: {letter.reason}"
    if letter.safe_reason is not None or (letter.queue in key_queues and not letter.message_id):
        return letter.summary
    return f"Its reason may quote a row. Run `cdc dead list {letter.id}`."  # an earlier release wrote it
