"""Stands between the reader and the publisher. It hands views their keys, and owns every position.

A position moves only over work that a worker has reported, so no queue needs to be durable: what a queue
loses is never reported, and is sent again.
"""

import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import NamedTuple

from msgspec.structs import replace

from cdc.capture import metrics
from cdc.capture.feeds import BrokerFeed, Feed, LocalFeed, Since, ViewFeed
from cdc.capture.window import PublishWindow
from cdc.config.declarations import ListenerSpec, Pipeline
from cdc.freshness import notices
from cdc.freshness.board import Board
from cdc.record import SINK_KINDS, Record
from cdc.state.checkpoint import Checkpoint, Place, Progress
from cdc.transport.base import Transport, TransportError
from cdc.transport.choice import Transports
from cdc.transport.local.transport import Local

_KEYS_BYTES = 4 << 20  # of all views together
_WATCHED_SECONDS = 1.5


class Route(NamedTuple):
    """A way by which records reach a feed."""

    feed: Feed
    queue: str
    key: str | None = None  # if only those with this key go there

    def of(self, records: list[Record]) -> list[Record]:
        return records if self.key is None else [record for record in records if record.key == self.key]


class Ledger:
    """Any thread may change a feed, inside `editing`."""

    def __init__(
        self,
        pipeline: Pipeline,
        start: Checkpoint,
        board: Board,
        window: PublishWindow,
        transport: Transport,
    ) -> None:
        transports = Transports(pipeline)
        self.pipeline, self.place = pipeline, start.place
        self.local = Local(transports.local)
        self.publisher = transport.publisher(on_confirmed=self._on_confirmed)
        self.feeds: dict[str, Feed] = {}
        self._board, self._window, self._transport = board, window, transport
        self._lock = threading.RLock()
        self._local_queues, self._confirmed = transports.local_queues, 0
        self.local.declare()
        for queue in self._local_queues:
            self.local.purge(queue)  # its consumer's stored position is before all of that
        for spec in pipeline.consumers:
            if spec.repair_queue():
                stored = (start.consumers or {}).get(spec.name, Progress())
                self.feeds[spec.name] = ViewFeed(spec, transports.is_local(spec), stored)
            elif transports.is_local(spec):
                self.feeds[spec.name] = LocalFeed(spec, self.local.hub)
            elif all(map(spec.is_private, spec.input_queues())):
                self.feeds[spec.name] = BrokerFeed(spec)
        self.views = {name: feed for name, feed in self.feeds.items() if isinstance(feed, ViewFeed)}
        self.routes = cache(self._routes)
        self._readers: defaultdict[str, list[Feed]] = defaultdict(list)
        for feed in self.feeds.values():
            for queue in feed.spec.input_queues():
                self._readers[queue].append(feed)
        self._progress: dict[str, Progress] = {}
        self._sizes: dict[str, int] = {}
        self._unmarked: set[Feed] = set()
        self._watched: dict[str, float] = {}  # views that another process waits for, and until when
        self._is_open = False

    def open(self, control: Transport) -> None:
        """Once the feeds are as the checkpoint has them, and the reader has handed over its first records."""
        for transport in [self.local, *[control] * (not isinstance(control, Local))] if self.views else ():
            transport.listen(notices.TO_CAPTURE, self._on_notice)
        if self.views:
            self._tell(notices.Recheck([]))  # the first notice waits for the broker, which no later one may
        with self.editing(self.feeds.values()):
            self._is_open = True
        self._board.replace(self.place, self._progress)
        self._board.is_live = True
        self.announce(self.views)
        self.recheck(list(self.views))

    def close(self) -> None:
        with self._lock:
            self._is_open = self._board.is_live = False
        self.local.close()

    @contextmanager
    def editing(self, feeds: Iterable[Feed] = ()) -> Iterator[None]:
        """Afterwards their records go out, and their positions are known."""
        with self._lock:
            yield
            self._settle(feeds)

    def send(self, records: list[Record], commit_micros: int | None) -> None:
        if self.feeds:
            self._window.before_sending()
            since = Since(self.place, commit_micros / 1e6 if commit_micros else time.time())
            routed = list(self.routed(records))
            with self.editing(feeds := {route.feed for route, _ in routed}):
                for route, some in routed:
                    route.feed.add(route.queue, some, since)
                self._unmarked |= feeds
            if kept := {route.queue for route, _ in routed if _keeps(route)}:
                records = [
                    each
                    for each in records
                    if each.destination.name not in kept or each.destination.kind in SINK_KINDS
                ]
        if records:
            self._window.send(records, commit_micros)
        elif commit_micros:
            metrics.END_TO_END_SECONDS.observe(max(time.time() - commit_micros / 1e6, 0))

    def keep_waiting(self) -> None:
        self.publisher.check()
        self._window.keep_waiting()

    def mark(self, place: Place) -> None:
        """All before it has been handed over."""
        with self._lock:
            has_moved, self.place = place.position != self.place.position, place
            while self._unmarked:
                self._unmarked.pop().mark(place)
            if has_moved and self._is_open:
                self._publish_positions({})

    def with_positions(self, checkpoint: Checkpoint) -> Checkpoint:
        """As it is to be stored. What is unfinished past the checkpoint is read again anyway."""
        with self.editing(feed for feed in self.feeds.values() if isinstance(feed, LocalFeed)):
            pass
        consumers = {
            name: replace(each, behind=None)
            if each.behind and each.behind.position >= checkpoint.position
            else each
            for name, each in self._progress.copy().items()
        }
        return replace(checkpoint, consumers=consumers)

    def routed(self, records: list[Record]) -> Iterator[tuple[Route, list[Record]]]:
        """Each route's records, in their order."""
        by_place: defaultdict[str, list[Record]] = defaultdict(list)
        for record in records:
            by_place[record.destination.name].append(record)
        for name, some in by_place.items():
            for kind in {record.destination.kind for record in some}:
                for route in self.routes(kind, name):
                    if its_own := route.of([record for record in some if record.destination.kind == kind]):
                        yield route, its_own

    def feeders(self, feed: Feed) -> list[ListenerSpec]:
        """With those that send to an exchange which another has bound its queue to."""
        direct = self.pipeline.listeners_feeding(feed.spec)
        names, exchanges = {each.name for each in direct}, {each.exchange for each in direct} - {None}
        return [each for each in self.pipeline.listeners if each.name in names or each.exchange in exchanges]

    def takes_rows(self, listener: ListenerSpec) -> bool:
        with self._lock:
            feeds = self._readers.get(listener.queue or "", ())
            return all(feed.takes_rows for feed in feeds if isinstance(feed, LocalFeed))

    def resend(self, feed: ViewFeed, queue: str, sent_before: float) -> None:
        with self.editing([feed]):
            self._publish(feed.give_up_on(queue, sent_before))

    def announce(self, views: Iterable[str]) -> None:
        with self._lock:
            if progress := {name: self._progress[name] for name in views if name in self.views}:
                self._tell(notices.Positions(self.place, progress))

    def recheck(self, views: list[str]) -> None:
        if views:
            self._tell(notices.Recheck(views))

    def _routes(self, kind: str, name: str) -> list[Route]:
        if kind == "queue":
            return [Route(feed, name) for feed in self._readers.get(name, ())]
        routes = (
            Route(
                feed,
                queue,
                None if each.exchange_type == "fanout" or each.binding_key == "#" else each.binding_key,
            )
            for each in self.pipeline.listeners
            if kind == "exchange" and each.exchange == name
            for queue in each.queues
            for feed in self._readers.get(queue, ())
        )
        return list(dict.fromkeys(routes))

    def _settle(self, feeds: Iterable[Feed]) -> None:
        changed = {}
        for feed in feeds:
            if isinstance(feed, ViewFeed):
                self._sizes[feed.name] = feed.size
                if self._is_open:
                    self._publish(list(feed.take_records()))
            if feed.missed:
                self._unmarked.add(feed)
            changed[feed.name] = feed.progress()
        if any(self._sizes.get(name, 0) > _KEYS_BYTES // len(self._sizes) for name in changed if self._sizes):
            while sum(self._sizes.values()) > _KEYS_BYTES:
                largest = self.views[max(self._sizes, key=self._sizes.__getitem__)]
                largest.let_go()
                self._sizes[largest.name] = 0
                self._unmarked.add(largest)
        self._progress |= changed
        if changed and self._is_open:
            self._publish_positions(changed)

    def _publish_positions(self, changed: dict[str, Progress]) -> None:
        self._board.update(self.place, changed)
        if self._watched:
            now = time.monotonic()
            self._watched = {name: until for name, until in self._watched.items() if until > now}
            self.announce(self._watched)

    def _publish(self, records: list[Record]) -> None:
        for record in records:
            if (queue := record.destination.name) in self._local_queues:
                self.local.hub.put(queue, [record])
                metrics.CONFIRMED.inc()
            else:
                with suppress(TransportError):  # capture's own thread meets it, and starts again
                    self.publisher.publish([record])
            metrics.PUBLISHED.inc()

    def _on_confirmed(self, number: int) -> None:
        metrics.CONFIRMED.inc(number - self._confirmed)
        self._confirmed = number

    def _tell(self, notice: notices.Notice) -> None:
        self.local.notify(notices.TO_ALL, body := notices.encode(notice))
        if not isinstance(self._transport, Local):
            with suppress(TransportError):
                self._transport.notify(notices.TO_ALL, body)

    def _on_notice(self, body: bytes) -> None:
        notice = notices.decode(body)
        with self._lock:
            if not self._is_open:
                return
            if isinstance(notice, notices.Question):
                self._watched |= dict.fromkeys(notice.views, time.monotonic() + _WATCHED_SECONDS)
                self.announce(self._watched)
            elif isinstance(notice, notices.Report) and (feed := self.views.get(notice.view)):
                feed.note(notice, Since(self.place, time.time()))
                self._settle([feed])
                if notice.dead_keys or notice.revived_keys:
                    self.announce([feed.name])


def _keeps(route: Route) -> bool:
    """Whether the feed takes those records, and does not just follow them through the broker."""
    return not isinstance(route.feed, BrokerFeed) and route.feed.spec.is_private(route.queue)
