"""Keeps messages away from a delivery limit that cdc did not set and cannot lift.

A quorum queue counts each time that a message is delivered and not acknowledged, and drops it at the
limit. Every restart during an outage counts. A copy starts again from 0, at the end of the queue.
"""

from collections.abc import Sequence
from contextlib import suppress

from cdc.broker.copier import Copier
from cdc.broker.equivalence import describe_queue
from cdc.broker.inbox import Delivery, Subscription
from cdc.broker.link import Connection
from cdc.broker.publisher import Blocked, Undelivered

# Well below the default limit, as a policy may have set a lower one that AMQP does not show.
RENEWED_AFTER = 3
_ARRIVAL_SECONDS = 0.5


def subscribe(link: Connection, queues: Sequence[str], prefetch: int) -> Subscription:
    """Consume the queues, after renewing the messages that are close to a limit."""
    inbox = Subscription(link, [], prefetch)
    taken: list[Delivery] = []
    for queue in queues:
        inbox.consume(queue)
        declared = describe_queue(link, queue)
        if not (declared and declared.delivery_limit):
            continue
        most = min(RENEWED_AFTER, declared.delivery_limit)
        # Those that were delivered before come first.
        while arrived := inbox.take(prefetch, _ARRIVAL_SECONDS):
            ours = [each for each in arrived if each.queue == queue]
            worn = [each for each in ours if each.redeliveries >= most]
            renewed = {each.tag for each in worn} if renew(link, inbox, worn) else set()
            taken += [each for each in arrived if each.tag not in renewed]
            if len(renewed) < len(ours):
                break
    inbox.put_back(taken)
    return inbox


def renew(link: Connection, inbox: Subscription, deliveries: Sequence[Delivery]) -> bool:
    """Replace deliveries of one queue by copies. False if there are none, or the broker takes none now."""
    if deliveries:
        with suppress(Blocked, Undelivered), Copier(link.settings) as copier:
            copier.copy(deliveries, deliveries[0].queue)
            for delivery in deliveries:
                inbox.acknowledge(delivery, and_earlier=False)
            return True
    return False
