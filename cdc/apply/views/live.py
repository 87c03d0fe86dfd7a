"""Keeps one view live: refreshes the keys that records name or whose time has come, and reports to capture.

It has several jobs, so that a small change never waits for a large one: live keys, the clock, fan-outs with
passes, and backfills.
"""

import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from functools import partial
from typing import Any, NamedTuple

from cdc.apply import metrics
from cdc.apply.consume import Outlet, report_lost_queues
from cdc.apply.views.backfill import backfill
from cdc.apply.views.jobs import Job, Threads, Timers
from cdc.apply.views.lookups import PassNeededError
from cdc.apply.views.messages import KeyMessages, Lane, lane_of
from cdc.apply.views.query import MissingTableError
from cdc.apply.views.target import Rejected
from cdc.apply.views.upkeep import Upkeep
from cdc.apply.views.view import View
from cdc.config.views import AbsentTableError
from cdc.errors import OutageError, WorkerFailedError
from cdc.freshness import notices
from cdc.listeners.watch import PASS
from cdc.plan.clock import READ_CLOCK, Moment
from cdc.record import Delivery
from cdc.stages import reach
from cdc.state.checkpoint import Progress
from cdc.transport.backfills import FIRST_START, BackfillRequest
from cdc.transport.base import Subscription, Transport, TransportError
from cdc.transport.dead_letters import DeadLetter

LOOK_SECONDS = 2
_BATCH_RECORDS = 1000
_SMALL_FAN_OUT = 500  # keys
_LINGER_SECONDS = 0.2  # one event often brings several requests, and a pass can take minutes
_LOCKED_SECONDS = 0.5
_HOLDING_SECONDS = 1
_PAST_THE_SECOND = 0.02


class Session(NamedTuple):
    """A broker reads no acknowledgements on a connection that it has blocked, so sending has its own."""

    taking: Transport
    sending: Transport
    reporter: str


class _Taken(NamedTuple):
    subscription: Subscription
    deliveries: list[Delivery]
    lane: Lane = 0


class LiveView:
    def __init__(self, view: View, threads: Threads, timers: Timers, is_probed: bool) -> None:
        self.view, self.spec, self.worker = view, view.spec, view.worker
        self.looked_at = float("-inf")
        self.on_loss: Callable[[], None] = lambda: None
        self._timers, self._is_probed = timers, is_probed
        self._upkeep = Upkeep(view)
        self._feeds = self.spec.feed_numbers()
        self._session: Session | None = None
        self._locking: Session | None = None  # a lock goes with its connection
        self._subscribed: tuple[Session, Subscription] | None = None
        self._has_subscribed = self._has_looked = False
        self._must_look = self._must_report = True
        self._batch: _Taken | None = None
        self._fan_outs: deque[_Taken] = deque()
        self._requests: list[Delivery] = []
        self._dead_keys: set[str] = set()
        self._passes: list[_Taken] = []  # that the next pass serves
        self._pass_due = 0.0
        self._moment: Moment | None = None  # up to which the clock has been followed
        self._clock_view: View | None = None
        self._moved_at, self._reported_state = time.monotonic(), ""
        self._showing, self._reporting = threading.Lock(), threading.RLock()
        job = partial(Job, worker=self.worker, timers=timers, on_turn=self._show_state)
        self._live = job(self._take_turn, pool=threads.live, slow_pool=threads.slow)
        self._fan_out = job(self._take_fan_out, pool=threads.fan_outs)
        self._backfill = job(self._make_backfill, pool=threads.backfills)
        self._pass = job(self._make_paced_pass, pool=threads.backfills)
        self._clock = job(self._follow_the_clock, pool=threads.live, slow_pool=threads.slow)
        self._jobs = self._live, self._fan_out, self._backfill, self._pass, self._clock
        self.worker.unacknowledged = lambda: self._subscribed[1].unacknowledged() if self._subscribed else 0

    def close(self) -> None:
        for view in filter(None, (self.view, self._clock_view)):
            view.close()

    def connect(self, session: Session | None) -> None:
        self._session = session
        if session:
            self.look_soon()

    def look_soon(self, *, and_report: bool = False) -> None:
        self.looked_at = time.monotonic()
        self._must_look, self._must_report = True, self._must_report or and_report
        self._live.wake()

    def learn(self, progress: Progress) -> None:
        """What capture knows, which other workers and earlier runs have told it."""
        upkeep = self._upkeep
        upkeep.stamp, self._dead_keys = max(upkeep.stamp, progress.stamp), set(progress.dead_keys)
        if not upkeep.is_fed and progress.backfill != FIRST_START:
            upkeep.is_fed = True
            self.look_soon()

    def tick(self) -> None:
        """Once a second."""
        if not self._live.is_running:
            self.worker.beat()
        if self._subscribed:
            is_slow = self.worker.unacknowledged() and time.monotonic() - self._moved_at > _HOLDING_SECONDS
            is_holding = bool(is_slow or self._fan_outs or self._passes or self._requests)
            if is_holding or self._state != "working":
                self._show_state()
                self._report(is_holding=is_holding)

    def _take_turn(self) -> bool:
        if not (session := self._session):
            return False
        if not self._is_probed:
            with suppress(AbsentTableError):  # a restore may be under way, so the table is waited for
                self.view.probe(is_new=False)
            self._is_probed = True
        subscription = self._subscription(session)
        try:
            plan = self.view.query.known_plan
            if not self._moment and plan.reads_clock:
                self._start_the_clock()
            self.worker.lacks_table = bool(plan.absent) and self.view.is_idle()
        except MissingTableError:
            self.worker.lacks_table = True
        if self._must_look:
            self._look(session, subscription)
        try:
            self._batch = self._batch or _Taken(subscription, subscription.take(_BATCH_RECORDS, 0))
        except TransportError:
            self._subscribed = None
            subscription.close()
            raise
        if has_any := bool(self._batch.deliveries):
            with metrics.BATCH_SECONDS.labels(self.spec.name).time():
                self._settle(self._batch)
            self._must_look |= time.monotonic() - self.looked_at > LOOK_SECONDS
        self._batch = None
        return has_any

    def _subscription(self, session: Session) -> Subscription:
        if self._subscribed and self._subscribed[0] is session:
            return self._subscribed[1]
        # All that was taken before comes again.
        self._batch, self._requests, self._fan_outs, self._passes = None, [], deque(), []
        if session is not self._locking:
            self._locking, self._subscribed, self._upkeep.owed = session, None, None
        topology, queues = session.taking.topology, self.spec.input_queues()
        is_new = not self._has_subscribed and topology.backlog(self.spec.repair_queue()) is None
        if (missing := topology.declare(queues)) and not is_new:
            report_lost_queues(self.worker, missing)
            self._upkeep.ask_for(BackfillRequest("a queue was deleted", True))
        # Twice a batch, so that the next one arrives while this one is worked on.
        subscription = session.taking.subscribe(queues, prefetch=2 * _BATCH_RECORDS)
        subscription.on_arrival = self._live.wake
        self._subscribed, self._has_subscribed = (session, subscription), True
        self._must_look = self._must_report = True
        return subscription

    def _look(self, session: Session, subscription: Subscription) -> None:
        upkeep, was_whole = self._upkeep, self._upkeep.is_whole
        self._must_look = False  # first, so that a wish that comes meanwhile is not lost
        try:
            is_recorded = upkeep.look(session.taking.locks, list(map(BackfillRequest.of, self._requests)))
        except BaseException:
            self._must_look = True
            raise
        self.looked_at, had_looked, self._has_looked = time.monotonic(), self._has_looked, True
        if had_looked and was_whole and not (upkeep.is_whole or self._requests):
            self.on_loss()
        if not is_recorded:
            self._timers.later(_LOCKED_SECONDS, self._look_again_if_due)
        elif self._requests:
            requests, self._requests = self._requests, []
            self._finish(_Taken(subscription, requests))
        if upkeep.owed:
            self._timers.later(_LINGER_SECONDS, self._backfill.wake)

    def _look_again_if_due(self) -> None:
        if time.monotonic() - self.looked_at >= _LOCKED_SECONDS:  # else a later look has set its own timer
            self.look_soon()

    def _settle(self, taken: _Taken) -> None:
        """Each step takes its deliveries out, so an outage repeats only the step that it interrupted."""
        deliveries = taken.deliveries
        if requests := [each for each in deliveries if each.queue not in self._feeds]:
            self._requests, self._must_look = self._requests + requests, True
            deliveries[:] = [each for each in deliveries if each.queue in self._feeds]
        by_lane: defaultdict[Lane, list[Delivery]] = defaultdict(list)
        for delivery in deliveries:
            by_lane[lane_of(delivery, self._feeds)].append(delivery)
        for lane, some in sorted(by_lane.items(), key=lambda each: each[0] != 0):
            if not self._apply(self.view, part := _Taken(taken.subscription, some, lane), _SMALL_FAN_OUT):
                self._fan_outs.append(part)
                self._fan_out.wake()
            tags = {delivery.tag for delivery in some}
            deliveries[:] = [each for each in deliveries if each.tag not in tags]

    def _take_fan_out(self) -> bool:
        if fan_outs := self._fan_outs:
            with self.view.another() as view:
                self._apply(view, fan_outs[0], None)
            fan_outs.popleft()
        return bool(self._fan_outs)

    def _apply(self, view: View, taken: _Taken, most: int | None) -> bool:
        """Does nothing, and returns False, if they lead to more than `most` keys, or need the target."""
        messages = KeyMessages(view, taken.deliveries, taken.lane)
        try:
            pages = messages.pages(most)
            if most is not None and not messages.name_their_keys:
                if messages.look_in_target:
                    return False
                with closing(pages):
                    few: dict[str, None] = {}
                    for page in pages:
                        if len(few := few | dict.fromkeys(page)) > most:
                            return False
                pages = (page for page in [list(few)])
            for page in filter(None, pages):
                self._refresh(view, page)
        except PassNeededError:
            self._passes.append(taken)
            self._pass.wake()
            return True
        reach("applied", len(taken.deliveries))
        self._outlet().dead_letter(messages.dead)
        self._finish(taken)
        return True

    def _refresh(self, view: View, keys: list[str]) -> None:
        self._upkeep.prepare_to_write(view.target)
        view.query.doubt(dead_before := self._dead_keys.intersection(keys))
        rejected = view.refresh(keys)
        if not self._upkeep.note_write(view.target):
            self._upkeep.is_whole = False
            self.look_soon()
        self._note_fates(rejected, dead_before)
        metrics.KEYS.labels(self.spec.name).inc(len(keys))

    def _note_fates(self, rejected: Rejected, dead_before: Iterable[str] = ()) -> None:
        # One letter for each entry, so that a retry refreshes just that.
        letter = partial(
            DeadLetter, source=self.spec.name, queue=self.spec.own_queue, content_type="text/plain"
        )
        if rejected:
            self._outlet().dead_letter(
                [letter(reason=why, body=key.encode()) for key, why in rejected.items()]
            )
        if (revived := [key for key in dead_before if key not in rejected]) or rejected:
            dead = list(rejected)[: max(notices.MOST_DEAD_KEYS - len(self._dead_keys), 0)]
            self._dead_keys = self._dead_keys.union(dead).difference(revived)
            self._report(dead_keys=dead, revived_keys=revived)

    def _make_backfill(self) -> bool:
        locking, dead_before, rejected = self._locking, set(self._dead_keys), set[str]()

        def on_step(refused: Rejected) -> None:
            if self._session is not locking:
                raise TransportError("The backfill waits for its lock, which went with the connection.")
            self._note_fates(refused)
            rejected.update(dead_before.intersection(refused))

        if self._upkeep.run_pass(on_step):
            self._note_fates({}, dead_before - rejected)
            self.look_soon()
        return False

    def _make_paced_pass(self) -> bool:
        """One serves all that have asked before it. It then rests for as long as it took."""
        passes, started = self._passes, time.monotonic()
        if not (served := passes[:]):
            return False
        if started < self._pass_due:
            self._timers.later(self._pass_due - started, self._pass.wake)
            return False
        dead_before, still_dead = set(self._dead_keys), set[str]()
        with self.view.another() as view:
            view.skips_unchanged = True
            for step in () if view.is_idle() else backfill(view, remove_extras=True):
                if not self._upkeep.note_write(view.target):
                    self.look_soon()
                self._note_fates({key: why for key, why in step.rejected.items() if key not in dead_before})
                still_dead.update(dead_before.intersection(step.rejected))
        self._note_fates({}, dead_before - still_dead)
        metrics.PASSES.labels(self.spec.name).inc()
        self._pass_due = 2 * time.monotonic() - started
        del passes[: len(served)]
        for taken in (each for each in served if each.deliveries):
            reach("applied", len(taken.deliveries))
            self._finish(taken)
        return bool(self._passes)

    def _start_the_clock(self) -> None:
        self._moment = Moment(*self.view.query.select(READ_CLOCK).rows()[0])
        self._upkeep.ask_for(BackfillRequest("times passed while it was stopped", False))
        self._must_look = True
        self._clock.wake()

    def _follow_the_clock(self) -> bool:
        """Refresh the entries whose time has come, and come again at the server's next second."""
        view = self._clock_view = self._clock_view or self.view.another()
        started, earlier = time.monotonic(), self._moment
        assert earlier
        now = Moment(*view.query.select(READ_CLOCK).rows()[0])
        try:
            for page in filter(None, view.lookups.due(earlier, now)):
                self._refresh(view, page)
        except PassNeededError:
            if (subscribed := self._subscribed) and len(self._passes) < 2:
                self._passes.append(_Taken(subscribed[1], [], PASS))
                self._pass.wake()
            elif not subscribed:
                self._upkeep.ask_for(BackfillRequest("times passed while it was stopped", False))
        except MissingTableError:
            if not self.spec.optional:
                raise
        self._moment = now
        due = started + 1 + _PAST_THE_SECOND - float(f"0.{now.local.partition('.')[2]}")
        self._timers.later(due - time.monotonic(), self._clock.wake)
        return False

    def _finish(self, taken: _Taken) -> None:
        finished: defaultdict[str, list[str]] = defaultdict(list)
        for delivery in taken.deliveries:
            finished[delivery.queue].append(delivery.id or "")
        # Before the acknowledgement: a process that dies between the two must not look like a loss.
        self._report(finished=finished)
        taken.subscription.acknowledge(taken.deliveries)
        self._moved_at = time.monotonic()
        reach("acknowledged", len(taken.deliveries))
        metrics.MESSAGES.labels(self.spec.name).inc(len(taken.deliveries))

    def _outlet(self) -> Outlet:
        if not (session := self._session):
            raise TransportError("The transport is away.")
        return Outlet(session.sending, self.spec.name, self.worker)

    @property
    def _outage(self) -> OutageError | None:
        return next(filter(None, (job.outage for job in self._jobs)), None)

    @property
    def _state(self) -> str:
        if outage := self._outage:
            return "failed" if isinstance(outage, WorkerFailedError) else "waiting"
        if not self._has_looked:
            return "waiting"
        return "working" if self._upkeep.is_whole else "backfilling"

    def _show_state(self) -> None:
        with self._showing:
            if outage := self._outage:
                self.worker.waiting(outage)
            elif self._session and self._has_looked:
                self.worker.working()
        if self._state != self._reported_state or (self._must_report and not self._must_look):
            self._report()

    def _report(self, **news: Any) -> None:
        if (session := self._session) and (self._has_looked or self._outage or news.get("is_holding")):
            with self._reporting, suppress(OutageError):  # the scheduler finds that the connection has failed
                self._reported_state, self._must_report = self._state, self._must_report and self._must_look
                issued = self._upkeep.issued
                news["issued"] = [issued.popleft() for _ in range(len(issued))]
                report = notices.Report(
                    self.spec.name, session.reporter, self._reported_state, stamp=self._upkeep.stamp, **news
                )
                session.sending.notify(notices.TO_CAPTURE, notices.encode(report))
