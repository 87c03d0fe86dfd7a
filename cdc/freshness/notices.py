"""What capture, workers and waiters tell each other. A notice that is lost only delays a position."""

from contextlib import suppress
from typing import Any

import msgspec

from cdc.errors import NewerFormatError
from cdc.record import Destination, Record
from cdc.state.checkpoint import Place, Progress

TO_CAPTURE, TO_ALL = "capture", "apply"  # topics. No view may have these names.
KEYS_TYPE = "application/vnd.cdc.keys+msgpack"
MOST_DEAD_KEYS = 100  # that are shown beside a position
MOST_STAMPS = 32  # of the latest, that are kept to find a repeat
_KEYS_FORMAT = 2
PROBES = -1  # in place of a feed's number. Only such a batch has format 2.


class KeyBatch(msgspec.Struct):
    """Distinct keys for a view, as one record in a private queue."""

    feed: int  # 0 for the view's own keys, the number of the join whose values they are, or `PROBES`
    keys: list[bytes]
    format: int = 1

    def __post_init__(self) -> None:
        self.format = max(self.format, _KEYS_FORMAT if self.feed == PROBES else 1)

    @classmethod
    def read(cls, body: bytes) -> "KeyBatch":
        """Raises ValueError if it is none."""
        batch = msgspec.msgpack.decode(body, type=cls)
        if batch.format > _KEYS_FORMAT:
            raise NewerFormatError("A batch of keys", batch.format, _KEYS_FORMAT)
        return batch

    def as_record(self, queue: Destination, record_id: str) -> Record:
        return Record(queue, msgspec.msgpack.encode(self), record_id)


class Report(msgspec.Struct, tag=True, omit_defaults=True):
    """From a worker, of one view."""

    view: str
    reporter: str
    state: str
    finished: dict[str, list[str]] = {}  # the ids of records, by queue
    is_holding: bool = False  # records that take a while, and are not lost
    stamp: int = 0
    issued: list[int] = []  # the stamps that its own writes got
    dead_keys: list[str] = []
    revived_keys: list[str] = []


class Question(msgspec.Struct, tag=True):
    """Capture answers with `Positions`: at once, and at each change for a moment after."""

    views: list[str]


class Positions(msgspec.Struct, tag=True):
    place: Place  # capture's own
    views: dict[str, Progress]


class Recheck(msgspec.Struct, tag=True):
    """Has workers look at these views' targets now, and report."""

    views: list[str]


Notice = Report | Question | Positions | Recheck

encode = msgspec.msgpack.Encoder().encode
_decoder: Any = msgspec.msgpack.Decoder(Notice)


def decode(body: bytes) -> Notice | None:
    """None for what another release, or another program, has sent."""
    with suppress(ValueError):
        notice: Notice = _decoder.decode(body)
        return notice
    return None
