"""`[canal.NAME]`, where NAME is the destination that clients ask for, and what capture puts in its queue.

The port makes the protobuf of that, which spares capture the work.
"""

from typing import Annotated, Any, Self

import msgspec
from msgspec import Raw
from pydantic import Field, SecretStr, model_validator

from cdc.binlog.events import HEADER_BYTES
from cdc.binlog.table_schema import TableSchema
from cdc.config.address import Address
from cdc.config.declarations import CanalOptions, ConsumerSpec, ListenerSpec, Selection
from cdc.config.settings import HostAndPort
from cdc.listeners.change import Event, RowChange
from cdc.listeners.formats.canal import ROW_EVENTS, statement_type
from cdc.listeners.sender import CodedListener, Sender, address_for, event_by_event
from cdc.listeners.source_metadata import event_position, progress_of, server_id, xid
from cdc.record import Record


class CanalSpec(ConsumerSpec, Selection, CanalOptions):
    listen: HostAndPort = Address("127.0.0.1", 11111)
    user: str | None = None
    password: Annotated[SecretStr, Field(min_length=1)] | None = None

    @model_validator(mode="after")
    def _check_access(self) -> Self:
        if not (self.listen.is_loopback or self.password):
            raise ValueError(
                f"listens on {self.listen}, which other machines can reach, so it needs `password`"
            )
        if self.user is not None and not self.password:
            raise ValueError("has `user` and no `password`")
        return self

    def input_queues(self) -> list[str]:
        return [self.private_queue()]

    def own_listeners(self) -> list[ListenerSpec]:
        keys = self.given((*Selection.model_fields, *CanalOptions.model_fields))
        return [self.own_listener(EventFeed, "changes", queue=self.private_queue(), **keys)]


FORMAT = 1
_TABLE_ID = slice(HEADER_BYTES, HEADER_BYTES + 6)


class QueuedChange(msgspec.Struct, gc=False, array_like=True, forbid_unknown_fields=True):
    number: int
    before: dict[str, Any] | None
    after: dict[str, Any] | None


class QueuedEvent(msgspec.Struct, gc=False, omit_defaults=True):
    """A rows event or a statement."""

    format: int
    # Left encoded, as the key to what the port has worked out for it.
    schema: Raw = msgspec.field(name="shape")
    type: str  # Canal's name for it
    file: str
    offset: int
    begin: int  # the offset of its transaction
    size: int
    server_id: int
    seconds: int
    gtid: str | None
    xid: int | None
    changes: list[QueuedChange] = []
    ends_transaction: bool = False
    sql: str | None = None
    default_database: str = ""  # of the statement's session
    table_id: int = 0  # the server's, in a rows event


_decode = msgspec.msgpack.Decoder(QueuedEvent).decode


def read_event(body: bytes) -> QueuedEvent:
    """Raises ValueError if it is not what `EventFeed` writes."""
    event = _decode(body)
    if event.format > FORMAT:
        raise ValueError(f"it has format {event.format}, and this release reads {FORMAT}")
    return event


class EventFeed(CodedListener):
    @property
    def dialect(self) -> str:
        return "canal"

    def sender(self, schema: TableSchema) -> Sender:
        destination, routing_key = address_for(self, schema, "application/msgpack")
        encode = msgspec.msgpack.Encoder().encode
        encoded_schema, progress = Raw(encode(schema)), progress_of(self)

        def send(event: Event, changes: list[RowChange]) -> list[Record]:
            transaction = event.transaction
            queued = QueuedEvent(
                FORMAT,
                encoded_schema,
                ROW_EVENTS.get(event.operation, ""),
                *event_position(event),
                transaction.position.offset,
                len(event.data),
                server_id(transaction),
                transaction.commit_micros // 1_000_000,
                transaction.gtid,
                xid(transaction),
            )
            if queued.type:
                queued.changes = [QueuedChange(each.number, each.before, each.after) for each in changes]
                queued.table_id = int.from_bytes(event.data[_TABLE_ID], "little")
                is_snapshot = event.operation == "read"
                queued.ends_transaction = is_snapshot or progress.last_row(event) == changes[-1].number
            else:
                statement = transaction.statement(event.data)
                queued.sql, queued.default_database = statement.sql, statement.database
                queued.type = statement_type(queued.sql)
            record_id = f"{event.ids}{changes[0].number}/{self.name}/0"
            return [Record(destination, encode(queued), record_id, routing_key)]

        return event_by_event(send)
