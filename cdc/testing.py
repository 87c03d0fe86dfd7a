"""Feeds a Python listener changes, written as plain dicts, through its real filters. It needs no server.

    assert testing.update(goods_up, {"id": 7, "is_marketable": "0"}, {"is_marketable": "1"}).texts == ["7"]

Give values as the listener gets them: a `Decimal`, a `datetime`, a `set`, a dict or list for JSON.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any, NamedTuple

import msgspec

from cdc.binlog.table_schema import Column, Row, TableSchema, Value
from cdc.binlog.transactions import Transaction
from cdc.config.declarations import NOT_NULL, ListenerSpec, TablePattern
from cdc.errors import UsageError
from cdc.listeners.binding import Binding
from cdc.listeners.change import Event, RowChange
from cdc.listeners.conditions import NULL_WORDS
from cdc.listeners.filters import impossible_values
from cdc.listeners.python.change import Change
from cdc.listeners.python.listener import ListenerFailedError
from cdc.listeners.python.listener import listener as declare
from cdc.listeners.python.plugins import declared_by
from cdc.record import Record

__all__ = ["Sent", "SentMessages", "change", "delete", "insert", "read", "update"]

Values = Mapping[str, Any]
Listener = Callable[..., object]
Key = Sequence[str] | str | None

_POSITION = "binlog.000001:4"


class Sent(NamedTuple):
    exchange: str  # or the topic or stream. Empty with `queue`, whose name is then the routing key.
    routing_key: str  # in a topic, the record's key
    body: bytes
    content_type: str
    headers: dict[str, str | int | bool]

    @property
    def text(self) -> str:
        return self.body.decode()

    @property
    def json(self) -> Any:
        return msgspec.json.decode(self.body)


class SentMessages(list[Sent]):
    @property
    def texts(self) -> list[str]:
        return [message.text for message in self]


def insert(listener: Listener, row: Values, *, table: str | None = None, key: Key = None) -> SentMessages:
    """`table` is by default the listener's first. `key` is by default `id`, if the row has that."""
    return _run_listener(listener, "insert", None, row, table, key)


def update(
    listener: Listener, before: Values, after: Values, *, table: str | None = None, key: Key = None
) -> SentMessages:
    """A column that only one of the rows has did not change."""
    return _run_listener(listener, "update", {**after, **before}, {**before, **after}, table, key)


def delete(listener: Listener, row: Values, *, table: str | None = None, key: Key = None) -> SentMessages:
    return _run_listener(listener, "delete", row, None, table, key)


def read(listener: Listener, row: Values, *, table: str | None = None, key: Key = None) -> SentMessages:
    """A row of a snapshot (`cdc sync LISTENER`)."""
    return _run_listener(listener, "read", None, row, table, key)


def change(
    before: Values | None, after: Values | None, *, table: str = "test.test", key: Key = None
) -> Change:
    """For a consumer's batch. With no `before` it is an insert, and with no `after` a delete."""
    made: list[Change] = []
    keep = declare(name="change", table=table, queue="-")(lambda change: made.append(change))
    if before is not None and after is not None:
        update(keep, before, after, key=key)
    else:
        _run_listener(keep, "delete" if after is None else "insert", before, after, table, key)
    return made[0]


def _run_listener(
    function: Listener,
    operation: str,
    before: Values | None,
    after: Values | None,
    table: str | None,
    key: Key,
) -> SentMessages:
    declared = (each.checked("test") for each in declared_by(function))
    listeners = [each for each in declared if isinstance(each, ListenerSpec)]
    if not listeners:
        raise UsageError(f"{function!r} has no @listener. To test a consumer, call it with a list.")
    name = TablePattern.parse(table or listeners[0].table[0])
    schema = _schema(name, [row for row in (after, before) if row is not None], key, listeners)
    event = Event(Transaction.made_up(_POSITION), operation, f"{_POSITION}/{schema}/")
    change = RowChange(event, 0, _decoded(before, schema), _decoded(after, schema))
    sent = SentMessages()
    for listener in listeners:
        if listener.watches(name.database, name.table):
            for problem in impossible_values(listener, schema).values():
                raise problem
            sent += _send(Binding(listener, schema), [change])
    return sent


def _send(binding: Binding, changes: list[RowChange]) -> list[Sent]:
    try:
        sent = binding.send(binding.passing(changes))
    except ListenerFailedError as failure:
        raise failure.__context__ or failure from None  # a test's rows are no secret
    return [_as_sent(each.record) for each in sent]


def _as_sent(record: Record) -> Sent:
    place = record.destination
    exchange, routing_key = ("", place.name) if place.kind == "queue" else (place.name, record.key)
    return Sent(exchange, routing_key, record.body, place.content_type, dict(record.headers))


def _schema(name: TablePattern, rows: list[Values], key: Key, listeners: list[ListenerSpec]) -> TableSchema:
    compared: defaultdict[str, list[str]] = defaultdict(list)
    for column, values in (each for listener in listeners for each in listener.conditions):
        compared[column.lower()] += [str(value) for value in values if value not in (None, NOT_NULL)]
    columns = tuple(_column(each, [row[each] for row in rows], compared[each.lower()]) for each in rows[0])
    if key is None:
        key = ["id"] if "id" in rows[0] else []
    return TableSchema(name.database, name.table, columns, (key,) if isinstance(key, str) else tuple(key))


def _column(name: str, values: list[Any], compared_with: list[str]) -> Column:
    """The column that would hold these values."""
    match next((value for value in values if value is not None), None):
        case None if compared_with and all(value.upper() in NULL_WORDS for value in compared_with):
            return Column(name, "date")  # any type that cannot hold those words as text
        case str() | None:
            return Column(name, "varchar", charset="utf8mb4")
        case int():
            return Column(name, "bigint", unsigned=any(value >= 1 << 63 for value in values if value))
        case float():
            return Column(name, "double")
        case Decimal():
            places = [len(f"{Decimal(value):f}".partition(".")[2]) for value in values if value is not None]
            places += [len(value.partition(".")[2]) for value in compared_with]
            return Column(name, "decimal", 65, max(places))
        case bytes():
            return Column(name, "blob")
        case datetime() as moment:
            return Column(name, "timestamp" if moment.tzinfo else "datetime", length=6)
        case date():
            return Column(name, "date")
        case timedelta():
            return Column(name, "time", length=6)
        case set() | frozenset():
            members = {each for value in compared_with for each in value.split(",")} - NULL_WORDS.keys()
            labels = sorted(members.union(*filter(None, values)))
            return Column(name, "set", charset="utf8mb4", labels=tuple(labels))
        case dict() | list():
            return Column(name, "json")
        case other:
            raise UsageError(f"`{name}` is a {type(other).__name__}, which no MySQL column gives.")


def _decoded(row: Values | None, schema: TableSchema) -> Row | None:
    return None if row is None else {each.name: _as_decoded(row[each.name], each) for each in schema.columns}


def _as_decoded(value: Any, column: Column) -> Value:
    """As capture would read it from the binlog, which is what conditions are held against."""
    if value is None:
        return None
    match column.type:
        case "decimal":
            return f"{Decimal(value):.{column.scale}f}"
        case "timestamp":
            return str(value.astimezone(UTC).replace(tzinfo=None).isoformat(" ", "microseconds"))
        case "datetime" if isinstance(value, datetime):
            return value.isoformat(" ", "microseconds")
        case "datetime" | "date":
            return str(value)
        case "time":
            minutes, seconds = divmod(abs(value), timedelta(minutes=1))
            sign, fraction = "-" * (value < timedelta()), f".{seconds.microseconds:06}"
            return f"{sign}{minutes // 60:02}:{minutes % 60:02}:{seconds.seconds:02}{fraction}"
        case "set":
            return ",".join(sorted(value))
        case "json":
            return msgspec.json.encode(value).decode()
    plain: Value = int(value) if isinstance(value, bool) else value
    return plain
