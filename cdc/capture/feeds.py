"""What capture owes each view and consumer, and so how far each has got. No sockets: the ledger sends.

A feed's position is the place before its oldest unfinished change. What it cannot hold in memory it lets
go, and remembers as a range of the binlog that it has missed and that is read again for it.
"""

import secrets
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count, groupby, islice
from operator import attrgetter
from typing import NamedTuple

from cdc.config.declarations import ConsumerSpec
from cdc.freshness.notices import KEYS_TYPE, MOST_DEAD_KEYS, MOST_STAMPS, PROBES, KeyBatch, Report
from cdc.listeners.watch import LATE
from cdc.mysql.position import Position
from cdc.record import Delivery, Destination, Record, short_id
from cdc.state.checkpoint import Place, Progress
from cdc.transport.backfills import BackfillRequest
from cdc.transport.local.hub import Hub

SNAPSHOT_ID = "sync-"  # what the ids of a snapshot's records start with

_BATCH_KEYS, _BATCH_BYTES = 500, 256 << 10
_BATCHES_OUT = 8  # of each lane. While so many are unfinished, further keys wait and their repeats merge.
_CATCH_UP_KEYS = 10_000
_ITEM_BYTES = 100  # what a dict and an object cost beside a key's own bytes
_QUEUE_BYTES, _RECORD_BYTES = 6 << 20, 400
_GATHERING, _SEALED, _READY = range(3)  # see `ViewFeed._release_late_probes`
_REPORT_SECONDS = 3  # a worker repeats any news but "working" each second


class Since(NamedTuple):
    place: Place
    committed_at: float


def earliest(*all_since: Since | None) -> Since | None:
    return min(filter(None, all_since), key=lambda since: since.place.position, default=None)


class Feed(ABC):
    def __init__(self, spec: ConsumerSpec, is_local: bool) -> None:
        self.spec, self.name, self.is_local = spec, spec.name, is_local
        self.missed: Since | None = None

    @abstractmethod
    def add(self, queue: str, records: list[Record], since: Since) -> None:
        """From the live stream."""

    @abstractmethod
    def unfinished(self) -> Since | None: ...

    def mark(self, place: Place) -> None:  # noqa: B027
        """Capture has handed over all before this place. Called after each `add`."""

    def progress(self) -> Progress:
        place, committed_at = self.unfinished() or (None, None)
        return Progress(place, committed_at, self.is_local)


class CatchingUp(Feed):
    @abstractmethod
    def has_room(self) -> bool:
        """For more of what it has missed."""

    @abstractmethod
    def begin_catch_up(self, place: Place) -> Place | None:
        """Where the range that it has missed ends, if that can be read now. Capture is at `place`."""

    @abstractmethod
    def add_missed(self, queue: str, records: list[Record], since: Since) -> None: ...

    @abstractmethod
    def catch_up(self, start: Position, reached: Since) -> None:
        """It has been given all from `start` up to there."""


class _Lane(NamedTuple):
    queue: str  # as the declaration knows the feed
    is_catching_up: bool
    route: str = ""  # of its probes. With none, it has keys.
    stage: int = _READY


@dataclass
class Sent:
    """Records that a worker has yet to report."""

    queue: str
    since: Since
    at: float
    record: Record | None = None  # to be sent again if it is lost. A user's queue gets nothing of ours.
    lane: _Lane | None = None
    first_at: float = field(default_factory=time.monotonic)


class ViewFeed(CatchingUp):
    """The order of a view's keys does not matter, so live ones go ahead of those that it has missed."""

    def __init__(self, spec: ConsumerSpec, is_local: bool, stored: Progress) -> None:
        super().__init__(spec, is_local)
        self.stamp, self.dead_keys = stored.stamp, dict.fromkeys(stored.dead_keys)
        self.is_served = True  # as far as is known, it has a worker
        self.held_at = float("-inf")  # when a worker last said that it holds records
        self.overtaken: dict[str, float] = {}  # by queue, when the latest of the finished records was sent
        self.unnumbered: Since | None = None  # its queues hold what an earlier release sent
        self.batches: dict[str, Sent] = {}
        self.tracked: dict[str, dict[int, Sent]] = {}  # by a user's queue, and the hash of a record's id
        self._feeds = spec.feed_numbers()
        self._waiting: dict[_Lane, dict[bytes, Since]] = {}
        self._longest_key, self._sealed_at = 0, 0.0
        self._missed_until: Place | None = None
        self._backfill: tuple[BackfillRequest, Since] | None = None
        self._backfill_sent: BackfillRequest | None = None
        # The workers that are held up, with their state and when they said so.
        self._states = {} if stored.state in ("working", "stopped") else {"": (stored.state, float("-inf"))}
        self._held_up: Since | None = None
        self._issued = deque[int](maxlen=MOST_STAMPS)
        self._ids = map(f"keys/{secrets.token_hex(6)}/{{}}".format, count())

    @property
    def size(self) -> int:
        """In bytes, roughly."""
        waiting = sum(map(len, self._waiting.values())) * (_ITEM_BYTES + self._longest_key)
        return waiting + sum(map(len, self.tracked.values())) * _ITEM_BYTES

    @property
    def state(self) -> str:
        states = {state for state, _ in self._states.values()}
        worst = (each for each in ("failed", "waiting", "backfilling") if each in states)
        return next(worst, "working") if self.is_served else "stopped"

    @property
    def unfinished_records(self) -> bool:
        return bool(self.batches or self.tracked or self.unnumbered)

    @property
    def is_unheard(self) -> bool:
        """Whether a worker that was held up has gone silent. Only another's word lets the position move."""
        return any(time.monotonic() - at > _REPORT_SECONDS for _, at in self._states.values())

    def add(self, queue: str, records: list[Record], since: Since) -> None:
        if queue == self.spec.repair_queue():
            for record in records:
                self.ask_for(
                    BackfillRequest.of(Delivery(queue, b"", None, None, dict(record.headers), 0)), since
                )
        elif self.spec.is_private(queue):
            self._wait(queue, False, records, since)
        else:
            ids, sent = (
                (hash(short_id(record.id)) for record in records),
                Sent(queue, since, time.monotonic()),
            )
            tracked = self.tracked.setdefault(queue, {})
            for number in ids:
                tracked.setdefault(number, sent)

    def ask_for(self, request: BackfillRequest, since: Since) -> None:
        self._backfill = (
            (self._backfill[0].merged(request), self._backfill[1]) if self._backfill else (request, since)
        )

    def take_records(self) -> Iterator[Record]:
        """Those that may go out now."""
        if self._backfill and not self._backfill_sent:
            (self._backfill_sent, since), self._backfill = self._backfill, None
            yield self._sent(self._backfill_sent.as_record(self.spec.repair_queue() or ""), since, None)
        self._release_late_probes()
        for lane, keys in self._waiting.items():
            is_due = keys and lane.stage == _READY
            room = _BATCHES_OUT - sum(each.lane == lane for each in self.batches.values()) if is_due else 0
            most = max(1, min(_BATCH_KEYS, _BATCH_BYTES // (self._longest_key + 1)))
            while keys and room:
                room, some = room - 1, list(islice(keys, most))
                since, *_ = map(keys.pop, some)
                queue = lane.queue if self.spec.is_private(lane.queue) else self.spec.private_queue()
                batch = KeyBatch(PROBES if lane.route else self._feeds[lane.queue], some)
                yield self._sent(
                    batch.as_record(Destination(queue, "queue", KEYS_TYPE), next(self._ids)), since, lane
                )

    def note(self, report: Report, now: Since) -> None:
        self._note_state(report, now)
        self.stamp = max(self.stamp, report.stamp)
        if not self.is_local:
            # A worker that knew of none of the lost writes goes on counting, and soon hides the evidence.
            if any(stamp in self._issued for stamp in report.issued):
                self.ask_for(BackfillRequest("it was restored from an older copy", True), now)
                self._issued.clear()
            self._issued += report.issued
        for key in report.revived_keys:
            self.dead_keys.pop(key, None)
        self.dead_keys |= dict.fromkeys(report.dead_keys[: MOST_DEAD_KEYS - len(self.dead_keys)])
        for queue, ids in report.finished.items():
            tracked = self.tracked.get(queue)
            for record_id in ids:
                if (
                    sent := tracked.pop(hash(record_id), None)
                    if tracked
                    else self.batches.pop(record_id, None)
                ):
                    self.overtaken[queue] = max(sent.at, self.overtaken.get(queue, 0))
                    if sent.record and not sent.lane:
                        self._backfill_sent = None

    def oldest_sent(self) -> list[Sent]:
        """Of each queue."""
        oldest = {queue: next(iter(tracked.values())) for queue, tracked in self.tracked.items() if tracked}
        latest_first = sorted(self.batches.values(), key=lambda sent: -sent.at)
        return list((oldest | {sent.queue: sent for sent in latest_first}).values())

    def give_up_on(self, queue: str, sent_before: float) -> list[Record]:
        """The queue has lost records. Returns those to send again."""
        if tracked := self.tracked.pop(queue, None):
            self.miss(next(iter(tracked.values())).since)
        lost = [sent for sent in self.batches.values() if sent.queue == queue and sent.at <= sent_before]
        for sent in lost:
            sent.at = time.monotonic()
        return [sent.record for sent in lost if sent.record]

    def let_go(self) -> None:
        """Of the keys that it holds."""
        self.miss(earliest(*self._oldest_held()))
        self._waiting, self.tracked, self._longest_key = {}, {}, 0

    def miss(self, since: Since | None) -> None:
        self.missed, self._missed_until = earliest(self.missed, since), None

    def hold_up(self, since: Since) -> None:
        self._held_up = since if self._states else None

    def mark(self, place: Place) -> None:
        self._missed_until = self._missed_until or place

    def has_room(self) -> bool:
        return sum(len(keys) for lane, keys in self._waiting.items() if lane.is_catching_up) < _CATCH_UP_KEYS

    def begin_catch_up(self, place: Place) -> Place | None:
        return self._missed_until

    def add_missed(self, queue: str, records: list[Record], since: Since) -> None:
        self._wait(queue, True, records, since)

    def catch_up(self, start: Position, reached: Since) -> None:
        if self.missed and start <= self.missed.place.position <= reached.place.position:
            is_done = self._missed_until and reached.place.position >= self._missed_until.position
            self.missed = None if is_done else reached

    def unfinished(self) -> Since | None:
        sent = (each.since for each in self.batches.values())
        backfill = self._backfill and self._backfill[1]
        return earliest(self.missed, self.unnumbered, self._held_up, backfill, *sent, *self._oldest_held())

    def progress(self) -> Progress:
        place, committed_at = self.unfinished() or (None, None)
        backfill = self._backfill[0].merged(self._backfill_sent) if self._backfill else self._backfill_sent
        return Progress(
            place, committed_at, self.is_local, self.state, backfill, self.stamp, tuple(self.dead_keys)
        )

    def _release_late_probes(self) -> None:
        """These look in the target, so whatever was read before their change must have been written.

        They wait for all that was sent before them. Those that come meanwhile gather and merge, and are next.
        """
        for stage in (_SEALED, _GATHERING, _SEALED):
            late = [lane for lane, keys in self._waiting.items() if keys and lane.route.startswith(LATE)]
            if not late:
                return
            if any(lane.stage > stage for lane in late) or (stage == _SEALED and self._is_writing_older()):
                continue
            for lane in (lane for lane in late if lane.stage == stage):
                self._waiting[lane._replace(stage=stage + 1)] = self._waiting.pop(lane)
                self._sealed_at = time.monotonic() if stage == _GATHERING else self._sealed_at

    def _is_writing_older(self) -> bool:
        tracked = (next(iter(each.values())) for each in self.tracked.values() if each)
        return bool(self._backfill or self._backfill_sent or self.state == "backfilling") or any(
            sent.first_at <= self._sealed_at for sent in (*self.batches.values(), *tracked)
        )

    def _wait(self, queue: str, is_catching_up: bool, records: list[Record], since: Since) -> None:
        # A user's listener may have a key of its own.
        routed = groupby(records, attrgetter("key")) if self.spec.is_private(queue) else [("", iter(records))]
        for route, some in routed:
            stage = _GATHERING if route.startswith(LATE) else _READY
            self._wait_in(_Lane(queue, is_catching_up, route, stage), list(some), since)

    def _wait_in(self, lane: _Lane, records: list[Record], since: Since) -> None:
        keys = self._waiting.setdefault(lane, {})
        if keys and since.place.position < next(reversed(keys.values())).place.position:
            # The range is being read again from further back, and the first key must be the oldest.
            self._waiting[lane] = keys = dict.fromkeys(
                keys, earliest(since, next(iter(keys.values()))) or since
            )
        for record in records:
            keys.setdefault(record.body, since)
        self._longest_key = max(self._longest_key, *(len(record.body) for record in records))

    def _sent(self, record: Record, since: Since, lane: _Lane | None) -> Record:
        self.batches[record.id] = Sent(record.destination.name, since, time.monotonic(), record, lane)
        return record

    def _oldest_held(self) -> Iterable[Since]:
        yield from (next(iter(keys.values())) for keys in self._waiting.values() if keys)
        yield from (next(iter(tracked.values())).since for tracked in self.tracked.values() if tracked)

    def _note_state(self, report: Report, now: Since) -> None:
        heard_at = time.monotonic()
        self.is_served = True
        if report.is_holding:
            self.held_at = heard_at
        self._states = {
            reporter: (state, at)
            for reporter, (state, at) in (self._states | {report.reporter: (report.state, heard_at)}).items()
            if state != "working" and heard_at - at < _REPORT_SECONDS
        }
        self._held_up = (self._held_up or self.unfinished() or now) if self._states else None


class LocalFeed(CatchingUp):
    """A consumer in this process, which needs every record in order.

    While it catches up, live records are held back from the place where its range ends. If those grow too
    many as well, they are let go and the range grows.
    """

    def __init__(self, spec: ConsumerSpec, hub: Hub) -> None:
        super().__init__(spec, is_local=True)
        (self._queue,), self._hub = spec.input_queues(), hub
        self._queued: deque[tuple[int, Since, int]] = deque()  # each batch's last tag, start and size
        self._queued_bytes = self._held_bytes = 0
        self._held: list[tuple[list[Record], Since]] | None = None
        self._held_from: Place | None = None
        self._since_mark = 0  # live records, whatever became of them
        # Counted from `missed`: the records that it has had, and those that the catch-up has come to.
        self._had = self._seen = 0
        self._last_row_tag = 0

    @property
    def takes_rows(self) -> bool:
        """A snapshot's rows are in no log, so each chunk must be finished before its progress is stored."""
        return not self.missed and self._hub.is_finished(self._queue, self._last_row_tag)

    def add(self, queue: str, records: list[Record], since: Since) -> None:
        if records[0].id.startswith(SNAPSHOT_ID):
            self._last_row_tag = self._put(records, since)
            return
        if not self.missed and self._bytes_queued() < _QUEUE_BYTES:
            self._put(records, since)
        elif not self.missed:
            self.missed, self._had = since, self._since_mark
        elif self._held is not None and self._held_bytes < _QUEUE_BYTES:
            self._held.append((records, since))
            self._held_bytes += _size(records)
        else:
            self._held = self._held_from = None
        self._since_mark += len(records)

    def mark(self, place: Place) -> None:
        self._since_mark = 0

    def has_room(self) -> bool:
        return self._bytes_queued() < _QUEUE_BYTES // 2

    def begin_catch_up(self, place: Place) -> Place | None:
        if self._held is None and not self._since_mark:
            self._held, self._held_from, self._held_bytes = [], place, 0
        self._seen = 0
        return self._held_from

    def add_missed(self, queue: str, records: list[Record], since: Since) -> None:
        new = records[max(self._had - self._seen, 0) :]
        self._seen += len(records)
        if new and self.missed:
            self._had = self._seen
            self._put(new, Since(self.missed.place, since.committed_at))

    def catch_up(self, start: Position, reached: Since) -> None:
        if self._held is not None and self._held_from and reached.place.position >= self._held_from.position:
            for records, since in self._held:
                self._put(records, since)
            self.missed = self._held = self._held_from = None
        elif self._seen >= self._had:
            self.missed, self._had, self._seen = reached, 0, 0

    def skip_to(self, since: Since) -> None:
        """The log before it is gone."""
        self.missed, self._had = since, 0

    def unfinished(self) -> Since | None:
        return self._queued[0][1] if self._bytes_queued() else self.missed

    def _put(self, records: list[Record], since: Since) -> int:
        tag = self._hub.put(self._queue, records)
        self._queued.append((tag, since, size := _size(records)))
        self._queued_bytes += size
        return tag

    def _bytes_queued(self) -> int:
        while self._queued and self._hub.is_finished(self._queue, self._queued[0][0]):
            self._queued_bytes -= self._queued.popleft()[2]
        return self._queued_bytes


class BrokerFeed(Feed):
    """A consumer whose records the broker keeps. Its position serves if the broker is taken away."""

    def __init__(self, spec: ConsumerSpec) -> None:
        super().__init__(spec, is_local=False)
        self.behind: Since | None = None
        self._since_quiet: Since | None = None
        self._was_quiet = False

    def add(self, queue: str, records: list[Record], since: Since) -> None:
        self.behind, self._since_quiet = self.behind or since, self._since_quiet or since

    def look(self, is_quiet: bool) -> None:
        """Quiet is all confirmed, none waiting and none held. It takes two looks: one may be in transit."""
        if is_quiet and self._was_quiet:
            self.behind = self._since_quiet
        self._was_quiet = is_quiet
        if is_quiet:
            self._since_quiet = None

    def unfinished(self) -> Since | None:
        return self.behind


def _size(records: Sequence[Record]) -> int:
    return sum(len(record.body) for record in records) + _RECORD_BYTES * len(records)
