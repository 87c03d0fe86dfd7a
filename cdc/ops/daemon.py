"""Starts the workers, swaps them on a reload, and stops them.

The main thread only takes signals and keeps watch, so nothing that a server does can delay a stop.
"""

import signal
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import closing, nullcontext, suppress
from functools import partial
from queue import Empty, SimpleQueue

from cdc import backends
from cdc.capture.service import Capture
from cdc.config.declarations import ConsumerSpec, Pipeline
from cdc.config.model import suggestion
from cdc.config.settings import Settings
from cdc.config.views import ViewSpec
from cdc.errors import CdcError, UsageError
from cdc.freshness.board import Board
from cdc.load import load_pipeline
from cdc.logs import configure_logs, log
from cdc.ops import preflight
from cdc.ops.http import HttpPort
from cdc.ops.schedule import verify_on_schedule
from cdc.ops.status.errors import ErrorLog
from cdc.ops.status.monitor import Monitor
from cdc.ops.systemd import Systemd
from cdc.transport.choice import Transports
from cdc.worker import CAPTURE, Worker

_WATCH_SECONDS = 0.5
_CAPTURE_STOP_SECONDS = 10
# A consumer stuck in a call can be left: it has acknowledged nothing that is not done.
_CONSUMER_STOP_SECONDS = 2
_RELOAD_STEP_SECONDS = 15


class Daemon:
    def __init__(self, settings: Settings, reread: Callable[[], Settings], only: Sequence[str]) -> None:
        self._reread, self._only = reread, only
        self._pipeline = load_pipeline(settings)
        self._board = Board()
        self._capture = (
            Capture(self._pipeline, self._board, self._holding) if not only or CAPTURE in only else None
        )
        self._capture_workers = [self._capture.worker] if self._capture else []
        self._apply_workers: list[Worker] = []
        # It holds the errors of starting and reloading.
        self._worker = Worker("daemon", lambda worker: self._conduct())
        self._errors = ErrorLog(settings, only)
        self._monitor = Monitor(self._pipeline, self._capture, self._board, self._errors)
        self._http = HttpPort(
            self._monitor,
            self._board,
            applies=bool(set(only) != {CAPTURE} or chosen_consumers(self._pipeline, only)),
        )
        self._systemd = Systemd()
        self._signals: SimpleQueue[int] = SimpleQueue()  # unlike an Event, safe inside a signal handler
        self._reload_wanted = threading.Event()
        self._failure: Exception | None = None

    def run(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda number, frame: self._signals.put(number))
        with closing(self._http):
            self._worker.start(self._fail)
            self._keep_watch()
            self._stop()
        if self._failure:
            raise self._failure

    def _keep_watch(self) -> None:
        while True:
            with suppress(Empty):
                if self._signals.get(timeout=_WATCH_SECONDS) != signal.SIGHUP:
                    return
                self._reload_wanted.set()
            if workers := self._monitor.workers:
                self._systemd.watch(workers)
            if self._capture and self._capture.worker.state == "working":
                self._monitor.history.sample()
            self._errors.collect([self._worker, *workers])

    def _stop(self) -> None:
        log.info("stopping")
        self._systemd.stopping()
        self._worker.stopping.set()
        workers, began = [*self._capture_workers, *self._apply_workers], time.monotonic()
        for worker in workers:
            worker.stopping.set()
        for worker in workers:
            worker.join(began + (_CAPTURE_STOP_SECONDS if worker.name == CAPTURE else _CONSUMER_STOP_SECONDS))
        self._errors.collect([self._worker, *workers])

    def _fail(self, worker: Worker, error: Exception) -> None:
        if not isinstance(error, CdcError):
            log.error("unexpected failure", job=worker.name, exc_info=error)
            error = CdcError(
                f"`{worker.name}` failed unexpectedly: {type(error).__name__}.",
                "The log has the traceback. Starting again loses nothing.",
            )
        worker.note(error)
        self._failure = self._failure or error
        self._signals.put(signal.SIGTERM)

    def _conduct(self) -> None:
        try:
            self._start()
        except CdcError as error:
            return self._fail(self._worker, error)  # even an outage: only a first start lets one get here
        while True:
            self._systemd.ready()
            self._reload_wanted.wait()
            self._reload_wanted.clear()
            self._systemd.reloading()
            self._reload()

    def _start(self) -> None:
        pipeline = self._pipeline
        is_first = self._capture is not None and preflight.has_never_started(pipeline.settings)
        if is_first:
            preflight.admit_first_start(pipeline, chosen_consumers(pipeline, self._only))
            log.info("first start: beginning at the binlog's end", pipeline=pipeline.settings.name)
        self._apply_workers = apply_workers(pipeline, self._only, are_probed=is_first)
        self._show_workers()
        self._http.serve(pipeline)
        # Capture goes first: it tells a lost queue from a new one, and fixes where views start.
        self._launch(self._capture_workers)
        self._launch(self._apply_workers)

    def _reload(self) -> None:
        log.info("reloading")
        try:
            pipeline = load_pipeline(self._reread())
            consumers = chosen_consumers(pipeline, self._only)
            preflight.admit_reload(self._pipeline, pipeline, consumers, captures=self._capture is not None)
            self._http.serve(pipeline)
        except Exception as error:
            self._refuse_reload(error)
            return
        configure_logs(pipeline.settings.log.level, pipeline.settings.log.format)
        old_workers, deadline = self._apply_workers, time.monotonic() + _RELOAD_STEP_SECONDS
        for worker in old_workers:
            worker.stopping.set()
        for worker in old_workers:
            worker.join(deadline)
        if capture := self._capture:
            # Capture changes over by itself, under the lease that it holds, so no standby steps in.
            capture.wanted = pipeline
            self._wait(lambda: capture.running is pipeline or capture.worker.state != "working")
        self._pipeline, self._apply_workers = pipeline, apply_workers(pipeline, self._only, are_probed=False)
        self._launch(self._apply_workers, _RELOAD_STEP_SECONDS)
        self._errors.collect(old_workers)
        self._monitor.reload_failed = False
        self._show_workers()
        log.info("reloaded", listeners=len(pipeline.listeners), consumers=len(pipeline.consumers))

    def _refuse_reload(self, error: Exception) -> None:
        self._monitor.reload_failed = True
        refusal = "The reload was refused, and the old listeners stay."
        if isinstance(error, CdcError):
            self._worker.report(CdcError(f"{refusal} {error.message}", error.hint))
        else:
            self._worker.report(CdcError(refusal), exc_info=error)

    def _launch(self, workers: list[Worker], seconds: float = float("inf")) -> None:
        self._worker.sleep(0)
        for worker in workers:
            worker.start(self._fail)
        self._wait(lambda: all(worker.state != "starting" for worker in workers), seconds)

    def _wait(self, done: Callable[[], bool], seconds: float = _RELOAD_STEP_SECONDS) -> None:
        deadline = time.monotonic() + seconds
        while not done() and time.monotonic() < deadline:
            self._worker.sleep(0.01)
            for worker in self._apply_workers:
                if not worker.has_started:
                    worker.beat()  # it waits for capture, whose own beats count

    def _holding(self, consumer: str) -> int | None:
        workers = (each for each in self._apply_workers if each.name == consumer and each.state == "working")
        return next((worker.unacknowledged() for worker in workers), None)

    def _show_workers(self) -> None:
        self._monitor.show(self._pipeline, [*self._capture_workers, *self._apply_workers])


def chosen_consumers(pipeline: Pipeline, only: Sequence[str]) -> list[ConsumerSpec]:
    names = [CAPTURE, "apply", *(consumer.name for consumer in pipeline.consumers)]
    for name in only:
        if name not in names:
            raise UsageError(f"--only {name} names nothing that can run.", suggestion(name, names))
    named = [each for each in pipeline.consumers if not only or "apply" in only or each.name in only]
    names = [each.name for each in named]
    is_local, captures = Transports(pipeline).is_local, not only or CAPTURE in only
    chosen = [each for each in pipeline.consumers if (captures if is_local(each) else each.name in names)]
    if not (captures or named):
        raise UsageError("--only apply has nothing to run: no view or consumer is declared.")
    for each in named if not captures else ():
        if is_local(each) and (each.name in only or not chosen):
            raise UsageError(
                f"`{each.name}` uses no broker, so it runs in capture's process and in no other.",
                "Leave out --only. To share views among workers, add [rabbitmq].",
            )
    return chosen


def apply_workers(pipeline: Pipeline, only: Sequence[str], are_probed: bool) -> list[Worker]:
    consumers, is_local = chosen_consumers(pipeline, only), Transports(pipeline).is_local
    views, by_name = [each for each in consumers if isinstance(each, ViewSpec)], dict[str, Worker]()
    for specs in filter(
        None, ([each for each in views if is_local(each) == local] for local in (True, False))
    ):
        from cdc.apply.views.scheduler import Scheduler

        by_name |= {
            each.name: each for each in Scheduler(specs, pipeline, backends.open_view, are_probed).workers
        }
    workers = []
    for each in consumers:
        # A process of one consumer has nothing to keep running, and its exit tells the service manager.
        is_contained = list(only) != [each.name]
        workers.append(
            by_name.get(each.name)
            or Worker(each.name, partial(_consume, each, pipeline, are_probed, is_contained))
        )
    if pipeline.settings.verify.every and views:
        workers.append(Worker("scheduled verify", partial(verify_on_schedule, pipeline)))
    return workers


def _consume(
    consumer: ConsumerSpec, pipeline: Pipeline, is_probed: bool, is_contained: bool, worker: Worker
) -> None:
    with worker.containing_faults() if is_contained else nullcontext():
        if not is_probed or worker.retries:
            backends.probe(consumer, pipeline)
        backends.run(consumer, pipeline, worker)
