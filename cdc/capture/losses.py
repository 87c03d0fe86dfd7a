"""Looks after the queues between capture and its consumers, once a second.

A record is lost if no worker has reported it, none says that it holds any, and its queue is empty or has
given out later ones. A wrong guess costs a repeat, and never moves a position.
"""

import time
from collections.abc import Callable
from typing import NamedTuple

from cdc.capture.feeds import BrokerFeed, Sent, ViewFeed
from cdc.capture.gaps import Gaps
from cdc.capture.ledger import Ledger
from cdc.transport.base import Backlog, Publisher, Transport

_OVERDUE_SECONDS = 2
_DOUBTED_SECONDS = 3


class _Doubt(NamedTuple):
    about: object
    since: float


class QueueWatch:
    """`holding` says how many records this process's own worker of a consumer holds, if it has one."""

    def __init__(
        self,
        ledger: Ledger,
        control: Transport,
        window: Publisher,
        gaps: Gaps,
        holding: Callable[[str], int | None],
    ) -> None:
        self._ledger, self._topology, self._gaps, self._holding = ledger, control.topology, gaps, holding
        self._control, self._publishers = control, (window, ledger.publisher)
        self._sent_at_last_look = [0, 0]
        self._announced: dict[str, int] = {}
        self._doubts: dict[tuple[str, str], _Doubt] = {}

    def look(self) -> None:
        ledger = self._ledger
        self._control.check()
        counts = zip(self._publishers, self._sent_at_last_look, strict=True)
        is_confirmed = all(publisher.confirmed >= sent for publisher, sent in counts)
        self._sent_at_last_look = [publisher.sent for publisher in self._publishers]
        earlier, self._doubts = self._doubts, {}
        for feed in ledger.feeds.values():
            if isinstance(feed, BrokerFeed) and feed.behind:
                self._look_at_consumer(feed, is_confirmed)
            elif (
                isinstance(feed, ViewFeed) and not feed.is_local and is_confirmed and feed.unfinished_records
            ):
                self._look_at_view(feed, earlier)
        with ledger.editing():
            unheard = [name for name, feed in ledger.views.items() if feed.is_unheard]
            stamps = {name: feed.stamp for name, feed in ledger.views.items() if not feed.is_local}
        ledger.recheck(unheard)
        # The worker that knows a stamp may die, and the others must still see that a target has gone back.
        ledger.announce([name for name, _ in stamps.items() - self._announced.items()])
        self._announced = stamps

    def _look_at_consumer(self, feed: BrokerFeed, is_confirmed: bool) -> None:
        records, consumers = self._backlog(feed.spec.private_queue())
        is_held = consumers > 1 or (consumers == 1 and self._holding(feed.name) != 0)
        with self._ledger.editing([feed]):
            feed.look(is_confirmed and not records and not is_held)

    def _look_at_view(self, feed: ViewFeed, earlier: dict[tuple[str, str], _Doubt]) -> None:
        now = time.monotonic()
        if now - feed.held_at < _DOUBTED_SECONDS:
            return

        def has_lasted(queue: str, about: object) -> bool:
            doubt = earlier.get(key := (feed.name, queue))
            self._doubts[key] = doubt = doubt if doubt and doubt.about is about else _Doubt(about, now)
            return now - doubt.since >= _DOUBTED_SECONDS - 0.5

        with self._ledger.editing():
            overdue: list[Sent] = [sent for sent in feed.oldest_sent() if now - sent.at > _OVERDUE_SECONDS]
        for sent in overdue:
            records, consumers = self._backlog(sent.queue)
            overtaken_at = feed.overtaken.get(sent.queue, 0)
            with self._ledger.editing([feed]):
                feed.is_served = bool(consumers)
            if (not records or overtaken_at > sent.at) and has_lasted(sent.queue, sent):
                self._gaps.in_delivery(sent.queue, feed.name)
                self._ledger.resend(feed, sent.queue, overtaken_at if records else now - _DOUBTED_SECONDS)
                del self._doubts[feed.name, sent.queue]
        if (
            feed.unnumbered
            and not any(self._backlog(queue).records for queue in feed.spec.input_queues())
            and has_lasted("", feed)
        ):
            with self._ledger.editing([feed]):
                feed.unnumbered = None

    def _backlog(self, queue: str) -> Backlog:
        return self._topology.backlog(queue) or Backlog(0, 0)
