"""Requests that a view be backfilled. Each is a record in the view's repair queue, so it outlives a crash."""

import uuid
from typing import NamedTuple

from cdc.record import Delivery, Destination, Record

REPAIR_HEADER = "x-cdc-repair"
_KEEPS_EXTRAS_HEADER = "x-cdc-fill-only"


class BackfillRequest(NamedTuple):
    reason: str
    removes_extras: bool  # entries may also be there that should not

    @classmethod
    def of(cls, delivery: Delivery) -> "BackfillRequest":
        reason = str(delivery.headers.get(REPAIR_HEADER, "asked for"))
        return cls(reason, reason != FIRST_START.reason and not delivery.headers.get(_KEEPS_EXTRAS_HEADER))

    def merged(self, other: "BackfillRequest | None") -> "BackfillRequest":
        """One that serves both. A first start alone may be passed over, so the other's reason is kept."""
        if not other:
            return self
        reason = other.reason if self == FIRST_START else self.reason
        return BackfillRequest(reason, self.removes_extras or other.removes_extras)

    def as_record(self, queue: str) -> Record:
        headers = (REPAIR_HEADER, self.reason), (_KEEPS_EXTRAS_HEADER, not self.removes_extras)
        return Record(Destination(queue), b"", uuid.uuid4().hex, headers=headers)


FIRST_START = BackfillRequest("first start", False)  # capture has just begun to feed the view
