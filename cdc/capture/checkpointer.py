"""Moves the stored checkpoint, and only over what is confirmed or is stored as owed to a consumer."""

import threading
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from cdc.stages import reach
from cdc.state.checkpoint import Checkpoint, save_checkpoint
from cdc.state.snapshots import SnapshotProgress
from cdc.state.store import Store

# A write to a state table is itself a transaction in the log, so saving every step would never end.
_QUIET_BYTES = 1 << 20


class _Mark(NamedTuple):
    sent: int  # the checkpoint holds once this many messages are confirmed
    checkpoint: Checkpoint
    snapshot: SnapshotProgress | None
    transactions: int  # that concerned a listener, so far


class Checkpointer:
    def __init__(
        self,
        store: Store,
        saved: Checkpoint,
        confirmed: Callable[[], int],
        logs_itself: bool,
        with_positions: Callable[[Checkpoint], Checkpoint],
    ) -> None:
        self._with_positions = with_positions
        self.saved = saved
        self.saved_snapshot: SnapshotProgress | None = None
        self._store, self._confirmed_count, self._logs_itself = store, confirmed, logs_itself
        self._saved_sent = self._saved_transactions = 0
        self._marks: deque[_Mark] = deque()
        self._marking, self._saving = threading.Lock(), threading.Lock()

    def mark(
        self, sent: int, checkpoint: Checkpoint, snapshot: SnapshotProgress | None, transactions: int
    ) -> None:
        with self._marking:
            if self._marks and self._marks[-1].sent == sent:
                self._marks.pop()
            self._marks.append(_Mark(sent, checkpoint, snapshot, transactions))

    def confirmed(self) -> Checkpoint:
        with self._marking:
            marks = (
                mark.checkpoint for mark in reversed(self._marks) if mark.sent <= self._confirmed_count()
            )
            return next(marks, self.saved)

    def first_unconfirmed(self) -> Checkpoint | None:
        with self._marking:
            return next(
                (mark.checkpoint for mark in self._marks if mark.sent > self._confirmed_count()), None
            )

    def save(self, final: bool = False) -> None:
        with self._saving:
            with self._marking:
                confirmed = self._confirmed_count()
                while len(self._marks) > 1 and self._marks[1].sent <= confirmed:
                    self._marks.popleft()
                if not self._marks or self._marks[0].sent > confirmed:
                    return
                mark = self._marks[0]
            mark = mark._replace(checkpoint=self._with_positions(mark.checkpoint))
            if mark.checkpoint != self.saved and (final or not self._can_wait(mark)):
                save_checkpoint(self._store, mark.checkpoint)
                reach("checkpoint written", mark.sent - self._saved_sent)
                self._saved_sent, self.saved = mark.sent, mark.checkpoint
                self._saved_transactions = mark.transactions
            if mark.snapshot and mark.snapshot != self.saved_snapshot:
                mark.snapshot.save(self._store)
                self.saved_snapshot = mark.snapshot

    def _can_wait(self, mark: _Mark) -> bool:
        new, old = mark.checkpoint, self.saved
        return (
            self._logs_itself
            and (mark.sent, mark.transactions) == (self._saved_sent, self._saved_transactions)
            and (new.position.file, new.schema_version, new.listeners, new.queues, new.consumers)
            == (old.position.file, old.schema_version, old.listeners, old.queues, old.consumers)
            and new.position.offset - old.position.offset < _QUIET_BYTES
        )
