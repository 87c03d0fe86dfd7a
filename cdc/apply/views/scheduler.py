"""Runs all of a process's views on one transport, with two connections and a few threads between them."""

import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import count
from operator import attrgetter

from cdc.apply.views.jobs import Threads, Timers
from cdc.apply.views.live import LOOK_SECONDS, LiveView, Session
from cdc.apply.views.view import View
from cdc.config.declarations import Pipeline
from cdc.config.views import ViewSpec
from cdc.errors import OutageError
from cdc.freshness import notices
from cdc.transport.choice import connect
from cdc.worker import Backoff, Worker

_TICK_SECONDS = 0.5  # one idle view of each kind of target is looked at in this time
_STOP_SECONDS, _STANDBY_SECONDS = 1.2, 0.1
_LONGEST_RETRY_SECONDS = 4


class _Member(Worker):
    """What the daemon sees of one view. It starts and stops with all the others."""

    def __init__(self, name: str, scheduler: Worker) -> None:
        super().__init__(name)
        self.stopping, self._scheduler = scheduler.stopping, scheduler

    def start(self, on_failure: Callable[[Worker, Exception], None]) -> None:
        if not self._scheduler.has_started:
            self._scheduler.start(on_failure)

    @property
    def has_started(self) -> bool:
        return self._scheduler.has_started

    def join(self, deadline: float) -> None:
        self._scheduler.join(deadline)


class Scheduler:
    def __init__(
        self,
        specs: Sequence[ViewSpec],
        pipeline: Pipeline,
        open_view: Callable[[ViewSpec, Pipeline, Worker], View],
        are_probed: bool,
    ) -> None:
        self._worker = Worker("views", lambda worker: self._run())
        self.workers: list[Worker] = [_Member(spec.name, self._worker) for spec in specs]
        self._specs, self._pipeline, self._open_view, self._are_probed = (
            specs,
            pipeline,
            open_view,
            are_probed,
        )
        self._timers, self._threads = Timers(), defaultdict[type, Threads](Threads)
        self._views: dict[str, LiveView] = {}
        self._by_kind: defaultdict[type, list[LiveView]] = defaultdict(list)
        self._unopened: list[Worker] = []
        self._server: str | None = None
        self._backoff = Backoff(_LONGEST_RETRY_SECONDS)

    def _run(self) -> None:
        try:
            while True:
                try:
                    with self._worker.containing_faults(), ExitStack() as resources:
                        self._serve(resources)
                except OutageError as outage:
                    for worker in self.workers:
                        worker.retries += 1
                        worker.waiting(outage)
                    self._worker.sleep(self._backoff.pause())
        finally:
            self._close()

    def _serve(self, resources: ExitStack) -> None:
        taking, sending = (
            resources.enter_context(connect(self._pipeline, purpose, self._specs[0]))
            for purpose in ("views", "reports")
        )
        while not taking.is_available():
            for worker in self.workers:
                worker.standing_by("views run in the process that captures")
            self._worker.sleep(_STANDBY_SECONDS)
        self._open_views()
        session = Session(taking, sending, secrets.token_hex(6))
        taking.listen(notices.TO_ALL, self._on_notice)
        sending.notify(notices.TO_CAPTURE, notices.encode(notices.Question(list(self._views))))
        resources.callback(self._disconnect)
        for view in self._views.values():
            view.connect(session)
        for tick in count():
            self._timers.run_for(_TICK_SECONDS)
            self._worker.sleep(0)
            taking.check()
            sending.check()
            self._backoff.reset()
            for views in self._by_kind.values():
                oldest = min(views, key=attrgetter("looked_at"))
                if time.monotonic() - oldest.looked_at > LOOK_SECONDS - _TICK_SECONDS:
                    oldest.look_soon()
            if tick % 2:
                for worker in self._unopened:
                    worker.beat()
                for view in self._views.values():
                    view.tick()

    def _open_views(self) -> None:
        """One whose target has no section in the settings, say, fails alone."""
        self._unopened = []
        for spec, worker in zip(self._specs, self.workers, strict=True):
            try:
                with worker.containing_faults():
                    if spec.name not in self._views:
                        opened, threads = (
                            self._open_view(spec, self._pipeline, worker),
                            self._threads[type(spec)],
                        )
                        view = self._views[spec.name] = LiveView(
                            opened, threads, self._timers, self._are_probed
                        )
                        view.on_loss = partial(self._look_at_all, view)
                        self._by_kind[type(spec)].append(view)
            except OutageError as failure:
                worker.waiting(failure)
                self._unopened.append(worker)

    def _look_at_all(self, lost: LiveView) -> None:
        """What has emptied one view's target may well have emptied the others."""
        now = time.monotonic()
        for view in self._by_kind[type(lost.spec)]:
            if now - view.looked_at > _TICK_SECONDS:
                view.look_soon()

    def _on_notice(self, body: bytes) -> None:
        notice = notices.decode(body)
        if isinstance(notice, notices.Positions):
            if self._server != (server := notice.place.server) and self._views:
                # After a switchover the old server may live on, and its connections with it.
                self._server = server
                next(iter(self._views.values())).view.query.database.reset()
            for name in notice.views.keys() & self._views.keys():
                self._views[name].learn(notice.views[name])
        elif isinstance(notice, notices.Recheck):
            for name in self._views.keys() & notice.views:
                self._views[name].look_soon(and_report=True)

    def _disconnect(self) -> None:
        if self._worker.stopping.is_set():
            # While the connections are open, so that what is under way can still be acknowledged.
            deadline = time.monotonic() + _STOP_SECONDS
            for threads in self._threads.values():
                threads.close(deadline)
        for view in self._views.values():
            view.connect(None)

    def _close(self) -> None:
        for threads in self._threads.values():
            threads.close(0)
        for view in self._views.values():
            view.close()
