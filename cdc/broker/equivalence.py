"""What a queue or exchange that exists was declared with.

AMQP cannot describe one, but a second declaration is refused with the first difference, and changes nothing.
Policies do not show this way.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from cdc.broker.link import Channel, Connection, Refused
from cdc.broker.queues import DELIVERY_LIMIT, OUT_OF_REACH, QUEUE_TYPE, UNLIMITED_QUORUM
from cdc.errors import ConfigError

DEFAULT_DELIVERY_LIMIT = 20  # from RabbitMQ 4
# The broker cuts its refusal at 255 bytes, so after a long name the value is missing and must be tried.
_USUAL_VALUES: dict[str, list[object]] = {QUEUE_TYPE: ["classic", "stream"], DELIVERY_LIMIT: [None, -1]}


@dataclass(frozen=True)
class DeclaredQueue:
    kind: str  # classic, quorum or stream
    broker_version: int
    declared_limit: int | None = None
    has_other_arguments: bool = False
    is_lasting: bool = True  # durable, and does not delete itself

    @property
    def has_misread_limit(self) -> bool:
        """RabbitMQ 3 takes a negative limit, which means none from 4 on, for 0."""
        return self.broker_version < 4 and (self.declared_limit or 0) < 0

    @property
    def delivery_limit(self) -> int | None:
        """How often the broker delivers a message again before it drops it. None is for ever."""
        if self.kind != "quorum":
            return None
        if self.declared_limit is None:
            return DEFAULT_DELIVERY_LIMIT if self.broker_version >= 4 else None
        if self.has_misread_limit:
            return 0
        return self.declared_limit if 0 <= self.declared_limit < OUT_OF_REACH else None


def describe_queue(link: Connection, queue: str) -> DeclaredQueue | None:
    """The queue must exist, or this makes it. None if the broker does not tell."""
    arguments = dict(UNLIMITED_QUORUM)
    untried: dict[str, Iterator[object]] = {}
    try:
        while refusal := _refusal(link, "queue_declare", queue, arguments=_given(arguments)):
            name = _differing_property(refusal)
            if name in ("durable", "auto_delete"):
                return DeclaredQueue("classic", link.major_version, is_lasting=False)
            if name is None:
                return None
            arguments[name] = next(untried.setdefault(name, _possible_values(name, refusal)))
    except (ConfigError, StopIteration):  # an account may use what it may not declare
        return None
    kind, limit = str(arguments.pop(QUEUE_TYPE) or "classic"), arguments.pop(DELIVERY_LIMIT)
    limit = limit if kind == "quorum" and isinstance(limit, int) else None
    return DeclaredQueue(kind, link.major_version, limit, has_other_arguments=bool(arguments))


def exchange_difference(link: Connection, exchange: str, kind: str) -> str | None:
    """The name of the first property that differs, such as `durable` or `type`."""
    try:
        refusal = _refusal(link, "exchange_declare", exchange, exchange_type=kind)
    except ConfigError:
        return None
    return _differing_property(refusal) if refusal else None


def _refusal(link: Connection, method: str, name: str, **options: object) -> str | None:
    channel = Channel(link)
    try:
        channel.request(getattr(channel.pika, method), name, durable=True, **options)
    except Refused as refusal:
        return refusal.text
    channel.close()
    return None


def _differing_property(refusal: str) -> str | None:
    named = re.search(r"inequivalent arg '([^']+)'", refusal)
    return named[1] if named else None


def _possible_values(name: str, refusal: str) -> Iterator[object]:
    if current := re.search(r"current is (?:the value )?'([^']*)'", refusal):
        text = current[1]
        if re.fullmatch(r"-?\d+", text):
            yield int(text)
        if text in ("true", "false"):
            yield text == "true"
        yield text
    yield from _USUAL_VALUES.get(name, ())


def _given(arguments: dict[str, object]) -> dict[str, object]:
    return {name: value for name, value in arguments.items() if value is not None}
