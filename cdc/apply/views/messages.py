"""What a view's queues hold: keys, the values of a declared join, or probes; singly or in batches."""

from collections.abc import Generator, Iterator, Mapping
from contextlib import suppress
from functools import cached_property

import msgspec
from msgspec.structs import replace

from cdc.apply.consume import Batch
from cdc.apply.views.target import Rejected
from cdc.apply.views.view import View
from cdc.freshness.notices import KEYS_TYPE, PROBES, KeyBatch
from cdc.listeners.watch import PROBE_TYPE, Probe
from cdc.plan.routes import Route, Way
from cdc.record import Delivery

Lane = int | str  # the number of a feed, or the name of a route

_read_probe = msgspec.json.Decoder(Probe).decode


def lane_of(delivery: Delivery, feeds: Mapping[str, int]) -> Lane:
    with suppress(ValueError, IndexError):  # then it is no key either, and becomes a dead letter
        if delivery.content_type == PROBE_TYPE:
            return _read_probe(delivery.body).route
        if delivery.content_type == KEYS_TYPE:
            batch = KeyBatch.read(delivery.body)
            return _read_probe(batch.keys[0]).route if batch.feed == PROBES else batch.feed
    return feeds[delivery.queue]


class KeyMessages:
    """Deliveries of one lane. Those that cannot lead to a key end up in `dead`."""

    def __init__(self, view: View, deliveries: list[Delivery], lane: Lane) -> None:
        self._view, self._lane = view, lane
        self._batch = Batch(view.spec.name, [one for each in deliveries for one in self._singly(each)])
        self.dead = self._batch.dead

    @property
    def name_their_keys(self) -> bool:
        return self._route.way is Way.KEYS if self._route else self._lane == 0

    @property
    def look_in_target(self) -> bool:
        return bool(self._route and self._route.looks_in_target)

    def pages(self, most: int | None) -> Generator[list[str], None, None]:
        """Past `most` keys, a lookup may leave some out."""
        view, lane, rejected = self._view, self._lane, Rejected()
        if not (texts := self._batch.keys()):
            return
        if self._route:
            probes = {text: _read_probe(text) for text in texts}
            yield from view.lookups.keys(self._route, list(probes.values()), most, rejected)
            rejected = {
                text: rejected[it.values[0]]
                for text, it in probes.items()
                if rejected and it.values[0] in rejected
            }
        elif isinstance(lane, int) and lane and view.spec.parameters:
            yield from view.lookups.joined(view.spec.join[lane - 1], list(texts), most, rejected)
        else:
            yield list(dict.fromkeys(self._keys_in(list(texts), rejected)))
        for text, reason in rejected.items():
            self._batch.reject(texts[text], reason)

    @cached_property
    def _route(self) -> Route | None:
        return self._view.lookups.route(self._lane) if isinstance(self._lane, str) else None

    def _keys_in(self, texts: list[str], rejected: Rejected) -> Iterator[str]:
        key = self._view.query.key_type
        for text in texts:
            try:
                yield key.canonical(text) if key.parts else ""
            except ValueError as error:
                rejected[text] = f"not a key: {error}"

    def _singly(self, delivery: Delivery) -> list[Delivery]:
        with suppress(ValueError):
            if delivery.content_type == KEYS_TYPE:
                batch, queues = KeyBatch.read(delivery.body), self._view.spec.feed_queues()
                if batch.feed >= len(queues):  # of a join that is no longer declared
                    return []
                kind = PROBE_TYPE if batch.feed == PROBES else "text/plain"
                one = replace(delivery, queue=queues[max(batch.feed, 0)][0], id=None, content_type=kind)
                return [replace(one, body=key) for key in batch.keys]
        return [delivery]
