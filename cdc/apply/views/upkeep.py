"""Notices that a view's target is not whole, and sees that it is backfilled.

The target's memo is the one durable record of a backfill that is owed. It is written before the target's
mark and cleared after the pass, so whoever reads both knows whether the target is whole, after any crash.
"""

import secrets
import time
from collections import Counter, deque
from collections.abc import Callable
from functools import reduce

from msgspec.structs import replace

from cdc.apply import metrics
from cdc.apply.views.backfill import backfill, left_alone
from cdc.apply.views.target import Memo, Rejected, Target
from cdc.apply.views.view import FATES, View
from cdc.freshness.notices import MOST_STAMPS
from cdc.logs import log
from cdc.transport.backfills import FIRST_START, BackfillRequest
from cdc.transport.base import Locks

_LOST_PLACE = BackfillRequest("capture has lost its place, or has only now begun to feed it", True)
_QUICKEST_RESTORE_SECONDS = 0.02  # from the making of a copy until it is back


def losses(target: Target, memo: Memo | None, known_stamp: int) -> list[BackfillRequest]:
    """Call it just after `target.memo()`."""
    found = [loss] if (loss := target.loss()) else []
    if (memo and memo.identity != target.identity()) or 0 < target.stamp() < known_stamp:
        found.append(BackfillRequest("it was replaced, or restored from an older copy", True))
    return found


def is_whole(target: Target, known_stamp: int) -> bool:
    memo = target.memo()
    # The memo again: a worker may have written the mark, for a backfill that it has only just begun.
    return bool(memo and not (memo.backfill or losses(target, memo, known_stamp)) and target.memo() == memo)


class Upkeep:
    """`look` is for the thread that has the view, and `run_pass` for one other."""

    def __init__(self, view: View) -> None:
        self.is_whole = True  # as of the last look
        self.is_fed = False  # capture says that its first start for the view is over
        self.stamp = 0  # the highest that is known to have been in the target
        self.issued = deque[int](maxlen=MOST_STAMPS)  # that this worker has put there, and not yet reported
        self._stamped_at = float("-inf")
        self.owed: Memo | None = None  # this worker holds the lock, and must make that pass
        self._view, self._lock = view, f"{view.spec.name}.backfill"
        self._identity: str | None = None
        self._was_fed = False
        # What only this worker knows of, with the last backfill at the time. A later one serves it too.
        self._wanted: list[BackfillRequest] = []
        self._wanted_after: str | None = None
        self._unseen: list[BackfillRequest] = []
        self._done_id: str | None = None
        self._begun_id: str | None = None
        self._done_up_to: str | None = None
        self._counts = Counter[str]()

    def ask_for(self, request: BackfillRequest) -> None:
        self._unseen.append(request)

    def prepare_to_write(self, target: Target) -> None:
        """Else a copy with the present stamp could come back between the write and the next stamp."""
        if time.monotonic() - self._stamped_at > _QUICKEST_RESTORE_SECONDS:
            self.note_write(target)

    def note_write(self, target: Target) -> bool:
        """False if the target is older than it was."""
        known, self._stamped_at = self.stamp, time.monotonic()
        stamp = target.advance_stamp(known)
        self.stamp = max(self.stamp, stamp)
        if stamp > known:
            self.issued.append(stamp)
        return not 0 < stamp < known

    def look(self, locks: Locks, requests: list[BackfillRequest]) -> bool:
        """Returns whether the requests are now in the memo. If not, another worker has the lock."""
        self._view.claimant.hold()
        memo, found = self._inspect()
        self.is_whole = not (found or requests or (memo and memo.backfill))
        if self.is_whole and memo and not self.owed and (memo.is_fed or not self.is_fed):
            return True
        if not self.owed:
            if not locks.acquire(self._lock):
                return False
            self.owed = Memo(identity="")  # until it is released, whatever fails meanwhile
            memo, found = self._inspect()  # its last holder may have just finished
        memo = self._record(memo, found, requests)
        self.is_whole, self.owed = not memo.backfill, memo
        if self.is_whole:
            locks.release(self._lock)
            self.owed = None
        return True

    def run_pass(self, on_step: Callable[[Rejected], None]) -> bool:
        """Returns whether there was one to make. After an outage it goes on from where it was."""
        memo, name = self.owed, self._view.spec.name
        if not (memo and memo.backfill) or memo.backfill_id == self._done_id:
            return False
        started, removes_extras = time.monotonic(), memo.backfill.removes_extras
        with self._view.another() as view:
            if not removes_extras and view.is_idle():
                self._done_id = memo.backfill_id
                return True
            if self._begun_id != memo.backfill_id:
                log.info("filling", view=name, reasons=[memo.backfill.reason])
                self._begun_id, self._done_up_to, self._counts = memo.backfill_id, None, Counter()
                view.worker.backfill = None
            for step in backfill(view, remove_extras=removes_extras, after=self._done_up_to):
                self.note_write(view.target)
                on_step(step.rejected)
                self._done_up_to = step.resume_after
                self._counts += step.counts
                metrics.KEYS.labels(name).inc(step.page.size)
                done, total = view.worker.backfill or (0, view.query.keys.estimated_count())
                view.worker.backfill = done + step.page.size, total
        self._done_id, view.worker.backfill = memo.backfill_id, None
        metrics.BACKFILLS.labels(name).inc()
        counts = {fate: self._counts[fate] for fate in FATES}
        if counts["foreign"]:
            view.worker.report(left_alone(name, counts["foreign"]))
        log.info("filled", view=name, seconds=round(time.monotonic() - started, 1), **counts)
        return True

    def _inspect(self) -> tuple[Memo | None, list[BackfillRequest]]:
        # First, so that capture's word that it is fed never counts without the stamp that came with it.
        self._was_fed = self.is_fed
        target, known_stamp = self._view.target, self.stamp
        memo = target.memo()
        found = losses(target, memo, known_stamp)
        self.stamp = max(target.stamp(), self.stamp)
        if (last := memo.backfill_id if memo else None) != self._wanted_after:
            self._wanted_after, self._wanted = last, self._wanted if last is None else []
        if self._identity != (identity := target.identity()):
            target.memo()  # `loss` may have made it
            if sighted := target.loss_on_sight(is_first=self._identity is None):
                self._unseen += [] if memo and memo.backfill else [sighted]
            self._identity = identity
        self._wanted, self._unseen = self._wanted + self._unseen, []
        return memo, found + self._wanted

    def _record(
        self, stored: Memo | None, found: list[BackfillRequest], requests: list[BackfillRequest]
    ) -> Memo:
        target = self._view.target
        is_adopted = target.is_adopted and not found
        memo = stored or Memo(identity="", is_adopted=is_adopted, is_fed=not (found or is_adopted))
        reasons = found + [request for request in requests if request != FIRST_START]
        if FIRST_START in requests and (memo.is_fed or not memo.is_adopted):
            reasons.append(_LOST_PLACE if memo.is_fed else FIRST_START)
        is_fed = memo.is_fed or self._was_fed or FIRST_START in requests
        memo = replace(memo, identity=target.identity(), is_fed=is_fed)
        if memo.backfill and memo.backfill_id == self._done_id:
            memo = replace(memo, backfill=None)
            self.note_write(target)
        if reasons:
            request = reduce(BackfillRequest.merged, reasons).merged(memo.backfill)
            memo = replace(memo, backfill=request, backfill_id=secrets.token_hex(8), is_adopted=False)
        if memo != stored:
            target.store_memo(memo)
        if reasons or not stored:
            self._wanted, self._wanted_after = [], memo.backfill_id
            self.stamp = max(self.stamp, target.advance_stamp(self.stamp, force=True))
        if found:
            target.note_backfill()
            target.store_memo(memo)  # the target may have been emptied between the two
        return memo
