"""The listeners that feed views. One watches a table for a view, as that view's plan says."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from operator import itemgetter
from typing import NamedTuple

import msgspec

from cdc.binlog.table_schema import Row
from cdc.config.declarations import ListenerSpec
from cdc.config.spelling import plain
from cdc.errors import ConfigError
from cdc.listeners.change import RowChange
from cdc.listeners.columns import NamedColumns
from cdc.listeners.filters import build_filters
from cdc.listeners.sender import OrderedRecord, Sender
from cdc.record import Destination, Record

PROBE_TYPE = "application/vnd.cdc.probe+json"
LATE = "late "  # what the key of a record starts with, if its probe looks in the target
PASS = "pass"  # a route that every view has
_LONGEST_PROBE = 4096
_ABSENT = object()


class Probe(msgspec.Struct, array_like=True, omit_defaults=True):
    """Values of a changed row, for a worker to turn into keys."""

    route: str
    values: tuple[str, ...] = ()
    database: str | None = None  # the change concerns only the shards in it
    table: str | None = None  # or only this shard
    is_new: bool = False  # there, so another shard may have the same key


class Signal(NamedTuple):
    """Which changes count, and what is sent for them."""

    route: str  # empty if the one source is the view's key, which is sent as it is
    sources: tuple[str, ...]
    columns: frozenset[str] | None  # in lower case. An update counts if one differs; None is any.
    operations: tuple[str, ...]
    is_late: bool = False
    shard_parts: int = 0  # how much of the table's name tells the shard
    carriers: tuple[ListenerSpec, ...] = ()  # users' listeners that send the same value to the view


class Watch(ListenerSpec):
    signals: tuple[Signal, ...]


def watch_sender(watch: Watch, columns: NamedColumns) -> Sender:
    senders = [_sender(watch, each, columns) for each in watch.signals if columns.schema.columns]
    return (
        senders[0] if len(senders) == 1 else lambda changes: [it for send in senders for it in send(changes)]
    )


def _sender(watch: Watch, signal: Signal, columns: NamedColumns) -> Sender:
    names = {column.name.lower(): column.name for column in columns.schema.columns}
    if not all(name.lower() in names for name in signal.sources):
        # The plan is for the table as later DDL has made it, or for none that works.
        signal = Signal(PASS, (), None, signal.operations, is_late=True)
    body_of = _body_maker(signal, [columns[name].name for name in signal.sources], columns)
    counts, carried = _counting(signal, names, columns), _carried(signal, columns)
    destination = Destination(watch.queue or "", "queue", PROBE_TYPE if signal.route else "text/plain")
    key = LATE * signal.is_late + signal.route
    too_long = Record(
        Destination(destination.name, "queue", PROBE_TYPE), _encode(Probe(PASS)), "", LATE + PASS
    )

    def send(changes: list[RowChange]) -> list[OrderedRecord]:
        sent = []
        olds_carried, news_carried = carried(changes := counts(changes))
        for change in changes:
            event, before, after = change.event, change.before, change.after
            old = body_of(before, False) if before is not None else None
            new = body_of(after, False) if after is not None else None
            if new == old:
                old, new = None, None if change in olds_carried else new
            elif new is not None and after is not None and signal.shard_parts:
                new = body_of(after, True)
            for body in (None if change in olds_carried else old, None if change in news_carried else new):
                if body is not None:
                    fits = len(body) <= _LONGEST_PROBE or not signal.route
                    record = Record(destination, body, event.ids, key) if fits else too_long
                    sent.append(OrderedRecord(event.order, record))
        return sent

    return send


def _body_maker(
    signal: Signal, sources: list[str], columns: NamedColumns
) -> Callable[[Row, bool], bytes | None]:
    """NULL equals nothing, so a row with one leads to no key."""
    if not signal.route:
        (source,) = sources
        return lambda row, _: None if (value := row[source]) is None else plain(value).encode()
    shard = (columns.schema.database, columns.schema.table)[: signal.shard_parts]
    database, table = (*shard, None, None)[:2]

    def probe(row: Row, is_new: bool) -> bytes | None:
        values = [plain(value) for name in sources if (value := row[name]) is not None]
        if len(values) < len(sources):
            return None
        return _encode(Probe(signal.route, tuple(values), database, table, is_new))

    return probe


def _counting(
    signal: Signal, names: dict[str, str], columns: NamedColumns
) -> Callable[[list[RowChange]], list[RowChange]]:
    operations = frozenset(signal.operations)
    if signal.columns is None or signal.columns >= names.keys():
        return lambda changes: [change for change in changes if change.event.operation in operations]
    compared = [names[name] for name in sorted(signal.columns & names.keys())]
    columns.compared.update(compared)
    values: Callable[[Row], object] = itemgetter(*compared) if compared else lambda row: None

    def differs(before: Row, after: Row) -> bool:
        try:
            return values(before) != values(after)
        except KeyError:  # a partial image leaves out what did not change
            return any(before.get(name, _ABSENT) != after.get(name, _ABSENT) for name in compared)

    return lambda changes: [
        change
        for change in changes
        if change.event.operation in operations
        and (change.before is None or change.after is None or differs(change.before, change.after))
    ]


def _carried(
    signal: Signal, columns: NamedColumns
) -> Callable[[list[RowChange]], tuple[set[RowChange], ...]]:
    """The changes whose old value a carrier sends, and those whose new one."""
    carriers = []
    for listener in signal.carriers:
        with suppress(ConfigError):  # it stops capture by itself
            filters = build_filters(own := NamedColumns(listener, columns.schema))
            columns.used |= own.used
            carriers.append((listener, filters))

    def carried(changes: list[RowChange]) -> tuple[set[RowChange], ...]:
        olds, news = set[RowChange](), set[RowChange]()
        for listener, filters in carriers:
            passing: Iterable[RowChange] = changes
            for each in filters:
                passing = each(list(passing))
            olds.update(() if listener.enters else passing)
            news.update(() if listener.leaves else passing)
        return olds, news

    return carried


_encode = msgspec.json.Encoder().encode
