"""The stages that a change passes. A test hooks one from a plugin file, to inject a fault exactly there."""

from collections.abc import Callable
from typing import Literal

Stage = Literal[
    "published",  # capture has handed records to the transport, perhaps in mid-transaction
    "confirmed",  # the transport holds them safely
    "checkpoint written",
    "applied",  # a consumer's handler is done with a batch
    "acknowledged",  # the transport is being told so
]

# Each is called on the thread that reached the stage, with the number of records that it concerns.
hooks: list[Callable[[Stage, int], None]] = []


def reach(stage: Stage, records: int = 0) -> None:
    for hook in hooks:
        hook(stage, records)
