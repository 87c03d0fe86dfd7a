"""Reads again what feeds have missed, on one thread and one connection to the log for them all."""

import time
from dataclasses import replace
from operator import attrgetter

from cdc.binlog.source import Source
from cdc.capture.broken_feeds import BrokenFeeds
from cdc.capture.feeds import BrokerFeed, CatchingUp, Feed, LocalFeed, Since, ViewFeed
from cdc.capture.gaps import Gaps
from cdc.capture.ledger import Ledger
from cdc.capture.reader import Reader, open_history
from cdc.capture.replay import replay
from cdc.capture.requirements import first_start_key
from cdc.capture.resume import checkpoint_at, resume_point
from cdc.errors import CdcError, FatalError, OutageError, Stopped
from cdc.logs import log
from cdc.mysql.position import Position
from cdc.record import Destination, Record
from cdc.state.checkpoint import Checkpoint, Place, Progress
from cdc.state.store import open_store
from cdc.transport.backfills import BackfillRequest
from cdc.transport.base import Topology
from cdc.worker import Worker

_NOWHERE = Record(Destination(""), b"", "")
_TURN_SECONDS = 10  # while others wait for theirs
_STALLED_SECONDS = 2  # a feed that makes no room for this long gives up its turn
_ROOM_POLL_SECONDS = 0.01


def restore_feeds(ledger: Ledger, start: Checkpoint, source: Source, topology: Topology, gaps: Gaps) -> None:
    """Have each feed owe what the checkpoint says that it had not finished."""
    now, places = Since(start.place, time.time()), dict[tuple[str, Position], Place | CdcError]()
    for feed in ledger.feeds.values():
        stored = (start.consumers or {}).get(feed.name, Progress(is_local=feed.is_local))
        since = None
        if (place := stored.behind) and (feed.is_local or stored.is_local or isinstance(feed, ViewFeed)):
            if (key := (place.server, place.position)) not in places:
                places[key] = _found_again(place, source)
            if isinstance(found := places[key], CdcError):
                since = _give_up(feed, found, source, now, gaps)
            elif found.position < start.position:
                since = Since(found, stored.behind_since or now.committed_at)
        if isinstance(feed, ViewFeed):
            feed.miss(since)
            feed.hold_up(since or now)
            if stored.backfill:
                feed.ask_for(BackfillRequest(*stored.backfill), since or now)
        elif isinstance(feed, LocalFeed):
            feed.missed = since
        elif isinstance(feed, BrokerFeed) and stored.is_local:
            _move_to_broker(ledger, feed, since, source, topology)
        elif isinstance(feed, BrokerFeed) and place:
            feed.behind = Since(place, stored.behind_since or now.committed_at)
        if start.consumers is None and start.listeners:
            _take_over_from_format_1(feed, now, topology, gaps)


def _found_again(place: Place, source: Source) -> Place | CdcError:
    try:
        return resume_point(source, Checkpoint.at(place)).place
    except FatalError as error:
        return error


def _give_up(feed: Feed, error: CdcError, source: Source, end: Since, gaps: Gaps) -> Since | None:
    """Its range cannot be read. Returns where a consumer can go on from, if that is before the end."""
    log.warning("cannot catch up from the binlog", consumer=feed.name, reason=error.message)
    gaps.in_log(feed.spec)
    if isinstance(feed, ViewFeed):
        feed.ask_for(BackfillRequest("The binlog no longer has changes that it had missed.", True), end)
        return None
    oldest = source.files()[0].file_start
    was_purged = "purged" in error.message and oldest < end.place.position
    return (
        Since(resume_point(source, checkpoint_at(source, oldest)).place, end.committed_at)
        if was_purged
        else None
    )


def _move_to_broker(
    ledger: Ledger, feed: BrokerFeed, since: Since | None, source: Source, topology: Topology
) -> None:
    """Before any live record. What the queue still holds from an earlier time has been read again since."""
    topology.purge(feed.spec.private_queue())
    if since:
        pipeline = replace(ledger.pipeline, listeners=ledger.feeders(feed), consumers=[feed.spec])
        replay(pipeline, source, since.place.position, ledger.place.position)
        feed.behind = since


def _take_over_from_format_1(feed: Feed, now: Since, topology: Topology, gaps: Gaps) -> None:
    """That release kept no positions. What was unfinished is in the broker's queues."""
    if feed.is_local:
        gaps.in_broker(feed.spec)
    elif any((backlog := topology.backlog(queue)) and backlog.records for queue in feed.spec.input_queues()):
        if isinstance(feed, ViewFeed):
            feed.unnumbered = now
        elif isinstance(feed, BrokerFeed):
            feed.behind = now


class CatchUp:
    """Call `take_turn` again and again. Views share a turn, and each consumer has its own."""

    def __init__(self, ledger: Ledger, gaps: Gaps, worker: Worker, largest_body: int) -> None:
        self._ledger, self._gaps, self._worker, self._largest_body = ledger, gaps, worker, largest_body
        self._feeds = [feed for feed in ledger.feeds.values() if isinstance(feed, CatchingUp)]
        self._members: list[CatchingUp] = []
        self._since: Since | None = None
        self._is_closed = False

    def close(self) -> None:
        self._is_closed = True

    def take_turn(self) -> None:
        while not self._is_closed and (due := self._due()):
            first = due[0]
            self._members = (
                [each for each in due if isinstance(each, ViewFeed)]
                if isinstance(first, ViewFeed)
                else [first]
            )
            self._feeds.sort(key=self._members.__contains__)
            with self._ledger.editing():
                ends = [member.begin_catch_up(self._ledger.place) for member in self._members]
                missed = [each.missed for each in self._members if each.missed]
            if not (any(ends) and missed):
                return
            self._since = min(missed, key=lambda since: since.place.position)
            try:
                self._read(self._since.place, max(filter(None, ends), key=attrgetter("position")))
            except Stopped:
                continue
            except OutageError as outage:
                self._worker.note(outage)
                return

    def send(self, records: list[Record], commit_micros: int | None) -> None:
        assert self._since
        self._wait_for_room()
        self._since = since = Since(
            self._since.place, commit_micros / 1e6 if commit_micros else self._since.committed_at
        )
        with self._ledger.editing(self._members):
            for route, some in self._ledger.routed(records):
                if isinstance(route.feed, CatchingUp) and route.feed in self._members:
                    route.feed.add_missed(route.queue, some, since)

    def keep_waiting(self) -> None:
        if self._is_closed or not self._members:
            raise Stopped

    def _due(self) -> list[CatchingUp]:
        with self._ledger.editing():
            return [feed for feed in self._feeds if feed.missed and feed.has_room()]

    def _wait_for_room(self) -> None:
        stalled_at = time.monotonic() + _STALLED_SECONDS
        while True:
            with self._ledger.editing():
                roomy = [member for member in self._members if member.has_room()]
            # A consumer that is slow would have to read a large transaction from its start at each turn.
            if (
                len(roomy) < len(self._members)
                and time.monotonic() > stalled_at
                and (roomy or self._others_wait())
            ):
                self._members = roomy
            self.keep_waiting()
            if len(roomy) == len(self._members):
                return
            if time.monotonic() > stalled_at + _TURN_SECONDS:  # the server drops a reader that stands still
                raise Stopped
            time.sleep(_ROOM_POLL_SECONDS)

    def _others_wait(self) -> bool:
        return any(feed not in self._members for feed in self._due())

    def _read(self, start: Place, end: Place) -> None:
        ledger = self._ledger
        wanted = {each.name for member in self._members for each in ledger.feeders(member)}
        listeners = [each for each in ledger.pipeline.listeners if each.name in wanted]
        pipeline = replace(ledger.pipeline, listeners=listeners, consumers=[])
        checkpoint = Checkpoint.at(start)
        checkpoint.listeners = tuple(map(first_start_key, listeners))
        with Source(pipeline.settings.mysql) as source:
            if source.server.identity != start.server:
                raise OutageError("mysql", "A catch-up waits for capture to follow a failover.")
            try:
                resume_point(source, checkpoint)  # which says so if the log is gone
                history = open_history(
                    pipeline, source, open_store(pipeline.settings, source.database.query), checkpoint
                )
                # The live reader has reported this range's gaps, counted its rows and sent its dead letters.
                gaps = Gaps(pipeline, None)
                with Reader(
                    pipeline, source, history, checkpoint, gaps, self, end=end.position, counts_rows=False
                ) as reader:
                    BrokenFeeds(source, history, gaps, reader).contain(pipeline)
                    reader.batch.limit_bodies(self._largest_body, lambda *_: _NOWHERE)
                    self._follow(reader, end)
            except FatalError as error:
                self._pass_over(error, source, end)

    def _follow(self, reader: Reader, end: Place) -> None:
        turn_ends = time.monotonic() + _TURN_SECONDS
        while True:
            self.keep_waiting()
            reader.read(timeout=1)
            if progress := reader.progress():
                self._reach(end if reader.has_ended else progress.place)
            if reader.has_ended or (time.monotonic() > turn_ends and self._others_wait()):
                return

    def _reach(self, place: Place) -> None:
        assert self._since
        start, self._since = self._since.place.position, Since(place, self._since.committed_at)
        with self._ledger.editing(self._members):
            for member in self._members:
                member.catch_up(start, self._since)

    def _pass_over(self, error: CdcError, source: Source, end: Place) -> None:
        assert self._since
        failed_at, last = self._since.place.position, Since(end, time.time())
        # Only those whose range begins where the reader stopped: the others may yet be read.
        for member in [
            each for each in self._members if each.missed and each.missed.place.position <= failed_at
        ]:
            if isinstance(member, LocalFeed):
                member.skip_to(_give_up(member, error, source, last, self._gaps) or last)
                with self._ledger.editing([member]):
                    if member.missed == last:
                        member.catch_up(end.position, last)
            else:
                with self._ledger.editing([member]):
                    _give_up(member, error, source, member.missed or last, self._gaps)
                    member.missed = None
