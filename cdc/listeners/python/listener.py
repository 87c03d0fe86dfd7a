"""`@listener`: a function in the place of `body` or `format`, and how what it returns becomes records."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any, Literal, TypedDict, TypeVar, Unpack

import msgspec
from msgspec.structs import replace
from pydantic import Field, model_validator

from cdc.binlog.table_schema import TableSchema
from cdc.config.declarations import Operation
from cdc.errors import FatalError
from cdc.listeners.change import Event, RowChange
from cdc.listeners.python.change import PYTHON_TYPES, Change, EventMetadata, TypedTable
from cdc.listeners.python.plugins import declaring, failing_line, without_data
from cdc.listeners.sender import CodedListener, Sender, address_for, event_by_event
from cdc.listeners.values import converters, row_converter
from cdc.record import MAX_NAME_BYTES, Destination, Headers, Record

Body = str | bytes | int | float | Decimal | dict[str, Any]

_MAX_HEADERS_BYTES = 32 << 10  # they must fit in one frame, or the broker closes the connection
_LONG = range(-1 << 63, 1 << 63)


class Message(msgspec.Struct, frozen=True):
    """A body with a routing key, headers or a content type of its own. A dict or a list is sent as JSON."""

    body: Body | list[Any]
    routing_key: str | None = None
    headers: Mapping[str, str | int | bool] | None = None
    content_type: str | None = None


Returned = Message | Body | Iterable[Message | Body | None] | None


class InvalidMessageError(Exception):
    """Its text holds no row data."""


class MessageEncoder:
    """Makes records that have no id yet."""

    def __init__(self, destination: Destination, key: str) -> None:
        self._text, self._key = destination, key
        self._json = replace(destination, content_type="application/json")
        self._binary = replace(destination, content_type="application/octet-stream")

    def encode(self, returned: object) -> list[Record]:
        if type(returned) is str:
            return [Record(self._text, returned.encode(), "", self._key)]
        if isinstance(returned, set | frozenset):
            returned = sorted(returned, key=str)  # so that each has the same id on a redelivery
        if isinstance(returned, Iterable) and not isinstance(returned, str | bytes | dict):
            return [self._one(each) for each in returned if each is not None]
        return [self._one(returned)]

    def _one(self, value: object) -> Record:
        if isinstance(value, str):
            destination, body = self._text, value.encode()
        elif isinstance(value, dict | list):
            destination, body = self._json, _json(value)
        elif isinstance(value, Message):
            return _redirected(self._one(value.body), value)
        elif isinstance(value, bytes):
            destination, body = self._binary, value
        elif isinstance(value, int | float | Decimal) and not isinstance(value, bool):
            destination, body = self._text, format(value, "f" if isinstance(value, Decimal) else "").encode()
        else:
            raise InvalidMessageError(
                f"it returned a {type(value).__name__}, not text, bytes, a number, a dict or a Message"
            )
        return Record(destination, body, "", self._key)


def _json(value: object) -> bytes:
    try:
        return msgspec.json.encode(value)
    except TypeError as error:
        raise InvalidMessageError(f"it returned what JSON cannot hold ({error})") from None


def _redirected(record: Record, message: Message) -> Record:
    if message.routing_key is not None:
        if (kind := record.destination.kind) not in ("exchange", "topic"):
            raise InvalidMessageError(
                f"its message has a `routing_key`, which goes with `exchange` or `topic`, not with `{kind}`"
            )
        record.key = _short_text(message.routing_key, "routing key")
        record.destination = replace(record.destination, has_private_keys=True)
    if message.content_type is not None:
        content_type = _short_text(message.content_type, "content type")
        record.destination = replace(record.destination, content_type=content_type)
    if message.headers:
        record.headers = _headers(message.headers)
    return record


def _short_text(text: object, role: str) -> str:
    if not isinstance(text, str) or len(text.encode()) > MAX_NAME_BYTES:
        raise InvalidMessageError(
            f"its message has a {role} that is not text of up to {MAX_NAME_BYTES} bytes"
        )
    return text


def _headers(headers: Mapping[str, str | int | bool]) -> Headers:
    size = 0
    for name, value in headers.items():
        if not (isinstance(value, str) or (type(value) in (int, bool) and value in _LONG)):
            raise InvalidMessageError(
                "its message has a header that is not text, a boolean or a 64-bit integer"
            )
        if name in ("CC", "BCC"):
            raise InvalidMessageError(
                "its message has a header `CC` or `BCC`, which RabbitMQ keeps for routing"
            )
        size += len(f"{_short_text(name, 'header name')}{value}".encode()) + 10
    if size > _MAX_HEADERS_BYTES:
        raise InvalidMessageError(
            f"its message has {size} bytes of headers, and the limit is {_MAX_HEADERS_BYTES}"
        )
    return tuple(headers.items())


F = TypeVar("F", bound=Callable[[Change], Returned])
Names = str | Sequence[str]
Wanted = str | float | Mapping[Literal["null"], bool] | None
Condition = Mapping[str, Wanted | Sequence[Wanted]]


class SelectionKeys(TypedDict, total=False):
    name: str
    table: Names
    on: Operation | Sequence[Operation]
    changed: Names
    where: Condition
    enters: Condition
    leaves: Condition
    columns: Names
    exclude_columns: Names
    truncate: bool
    optional: bool


class ListenerKeys(SelectionKeys, total=False):
    queue: str
    exchange: str
    exchange_type: Literal["fanout", "direct", "topic"]
    routing_key: str
    queues: Names
    unroutable: Literal["wait", "drop"]
    topic: str
    partitions: int
    partition_by: Literal["key", "table", "database", "none"]
    stream: str
    max_length: int


def listener(**keys: Unpack[ListenerKeys]) -> Callable[[F], F]:
    """Declares a function that gets each matching change and returns its messages. The keys are TOML's."""
    return declaring("listener", PythonListener, dict(keys))


class ListenerFailedError(FatalError):
    """Its `__context__` is the user's error, whose text may hold row data."""


class PythonListener(CodedListener):
    function: Callable[[Change], Returned] = Field(exclude=True)
    # Off unless asked for: a change with no row would surprise most functions.
    truncate: bool = False

    @model_validator(mode="before")
    @classmethod
    def _refuse_other_content(cls, keys: dict[str, object]) -> dict[str, object]:
        if extra := keys.keys() & {"body", "format"}:
            raise ValueError(f"is a function, which takes the place of `{min(extra)}`")
        return keys

    @property
    def binding_key(self) -> str:
        # Each message may have a routing key of its own.
        return "#" if self.exchange_type == "topic" else super().binding_key

    def sender(self, schema: TableSchema) -> Sender:
        convert = row_converter(converters(schema, lambda column: PYTHON_TYPES.get(column.type)))
        table = TypedTable(schema.database, schema.table, schema.primary_key, convert)
        encode = MessageEncoder(*address_for(self, schema, "text/plain")).encode
        function, name = self.function, self.name

        def send(event: Event, changes: list[RowChange]) -> list[Record]:
            transaction, ids, operation = event.transaction, event.ids, event.operation
            if operation == "truncate" and not self.truncate:
                return []
            micros = transaction.commit_micros
            metadata = EventMetadata(operation, micros, transaction.position_text, transaction.gtid)
            records = []
            try:
                for change in changes:
                    change_id = f"{ids}{change.number}"
                    returned = function(Change(change_id, table, metadata, change.before, change.after))
                    if returned is not None:
                        for count, record in enumerate(encode(returned)):
                            record.id = f"{change_id}/{name}/{count}"
                            records.append(record)
            except (Exception, SystemExit) as error:
                raise self._failure(error, schema, transaction.position_text) from None
            return records

        return event_by_event(send)

    def _failure(self, error: BaseException, schema: TableSchema, position: str) -> ListenerFailedError:
        if isinstance(error, InvalidMessageError):
            place, problem = self.origin.place, str(error)
        else:
            place, problem = failing_line(error, self.origin.file), f"it raised {without_data(error)}"
        return ListenerFailedError(
            f"{place}: listener `{self.name}` failed on a change of {schema} at {position}: {problem}.",
            "Correct the listener and start cdc again: it goes on from that transaction, so nothing is lost. "
            f"To see the change, run `cdc tail --table {schema} --from-position {position}`.",
        )
