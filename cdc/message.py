"""A message on its way to the broker."""

import msgspec

MAX_NAME_BYTES = 255  # AMQP's limit on names, routing keys and message ids


class Route(msgspec.Struct, frozen=True, cache_hash=True):
    """What many messages share. Build it once: the publisher encodes each route only once."""

    exchange: str
    routing_key: str
    content_type: str = "text/plain"
    headers: tuple[tuple[str, str | int | bool], ...] = ()
    mandatory: bool = True  # False lets the broker drop what no queue is bound to
    is_key_computed: bool = False  # a plugin made the routing key, perhaps of a row's values


# Route, body and message id. A plain tuple, because one is built for every change.
Message = tuple[Route, bytes, str]

# A message with this header asks a view to compare itself with MySQL. The value says why.
REPAIR_HEADER = "x-cdc-repair"
FIRST_START = "first start"  # asks only for a fill: capture has just begun to feed the view
REPLAY_HEADER = "x-cdc-replay"
