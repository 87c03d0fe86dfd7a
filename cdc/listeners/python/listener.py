"""`@listener`: a function in the place of `body` or `format`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Literal, TypedDict, TypeVar, Unpack

from pydantic import Field, model_validator

from cdc.binlog.gtid import read_commit_micros
from cdc.binlog.table_schema import TableSchema
from cdc.config.declarations import Operation
from cdc.errors import FatalError
from cdc.listeners.change import Event, RowChange
from cdc.listeners.python.change import Change, EventMetadata, Table
from cdc.listeners.python.functions import declaring, failing_line, without_data
from cdc.listeners.python.message import Encoder, InvalidMessageError, Returned
from cdc.listeners.python.natural import NATURAL
from cdc.listeners.sender import CodedListener, Sender, address_for, event_by_event
from cdc.listeners.values import converters, row_converter
from cdc.record import Record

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
    partitions: int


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
        convert = row_converter(converters(schema, lambda column: NATURAL.get(column.type)))
        table = Table(schema.database, schema.table, schema.primary_key, convert)
        encode = Encoder(*address_for(self, schema, "text/plain")).encode
        function, name = self.function, self.name

        def send(event: Event, changes: list[RowChange]) -> list[Record]:
            transaction, ids, operation = event.transaction, event.ids, event.operation
            if operation == "truncate" and not self.truncate:
                return []
            micros = read_commit_micros(transaction.opening)
            metadata = EventMetadata(operation, micros, transaction.position_text, transaction.gtid)
            messages = []
            try:
                for change in changes:
                    change_id = f"{ids}{change.number}"
                    returned = function(Change(change_id, table, metadata, change.before, change.after))
                    if returned is not None:
                        for count, record in enumerate(encode(returned)):
                            record.id = f"{change_id}/{name}/{count}"
                            messages.append(record)
            except (Exception, SystemExit) as error:
                raise self._failure(error, schema, transaction.position_text) from None
            return messages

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
