"""What a transport carries."""

import hashlib
from typing import Any, Literal

import msgspec

MAX_NAME_BYTES = 255  # of a destination's name, a key or a header's name

Headers = tuple[tuple[str, str | int | bool], ...]

REPLAY_HEADER = "x-cdc-replay"
ID_HEADER = "x-cdc-id"  # in Kafka, whose records have no id of their own

SinkKind = Literal["topic", "stream"]
SINK_KINDS = ("topic", "stream")
EVERY_PARTITION = -1


def short_id(record_id: str) -> str:
    """As a consumer gets it."""
    encoded = record_id.encode()
    return record_id if len(encoded) <= MAX_NAME_BYTES else hashlib.sha256(encoded).hexdigest()


class Destination(msgspec.Struct, frozen=True, cache_hash=True, omit_defaults=True):
    """What many records share. Build it once: a publisher encodes it once."""

    name: str
    kind: Literal["queue", "exchange"] | SinkKind = "queue"  # the key by which a listener names it
    content_type: str = "text/plain"
    may_drop: bool = False  # it is no fault if nobody is there to get a record
    has_private_keys: bool = False  # a plugin makes them, perhaps of a row's values, so no log shows them
    partitions: int | None = None  # of a topic, if it has to be created
    max_length: int | None = None  # of a stream


class Record(msgspec.Struct, gc=False, omit_defaults=True):
    destination: Destination
    body: bytes
    id: str  # the same whenever it is sent again
    key: str = ""  # a destination that leads to several readers chooses among them by this
    headers: Headers = ()
    # In a topic: a number to take modulo its partitions, or EVERY_PARTITION. With none, the key decides.
    partition: int | None = None
    is_tombstone: bool = False  # in a topic, its value is null

    def size(self) -> int:
        """With all that a sink may count against its limit."""
        headers = (
            sum(len(f"{name}{value}".encode()) + 10 for name, value in self.headers) if self.headers else 0
        )
        return len(self.body) + len((self.key + self.id).encode()) + headers


class Delivery(msgspec.Struct):
    """A record as a consumer gets it. Another program may have sent it, with no id."""

    queue: str
    body: bytes
    id: str | None
    content_type: str | None
    headers: dict[str, Any]
    tag: int  # grows with each that its subscription gives
    original: Any = None  # what else the transport needs to know of it
